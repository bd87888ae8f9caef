//! The pool, through its public interface. Tests that need their own process are separate binaries.

mod basics;
mod cancel;
mod deadline;
mod deterministic;
mod errors;
mod faults;
mod groups;
mod handles;
mod keys;
mod model;
mod observe;
mod outage;
mod replacement;
mod resources;
mod saves;
mod scale;
mod shutdown;
mod signals;
#[path = "../support/mod.rs"]
mod support;
mod threads;
mod tick;
mod ticker;
mod timers;
