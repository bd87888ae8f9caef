//! The public `ThreadPool`, `Submitter` and `BatchWriter`, which join the components below them.
//!
//! A task's path is `submitter`, `admission`, `scheduler`, `worker`, `completion` and `presenter`.

mod driver;
mod ending;
mod engine;
#[cfg(all(test, tickpool_loom))]
mod models;
mod presenter;
mod submitter;
#[cfg(all(test, not(tickpool_loom)))]
mod tests;
mod thread_pool;
mod writer;

pub use presenter::TickReport;
pub use submitter::{Submitter, TaskBatch, Unadded};
pub use thread_pool::ThreadPool;
pub use writer::{BatchWriter, ReplayError};
