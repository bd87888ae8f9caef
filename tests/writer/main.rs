//! `BatchWriter`, through its public interface.

mod database;
mod failures;
mod options;
mod order;
mod outage;
mod replay;
mod shutdown;
#[path = "../support/mod.rs"]
mod support;
mod threads;
