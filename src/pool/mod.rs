//! The public `ThreadPool` and `Submitter`, which join the components below them.
//!
//! A task's path is `submitter`, `admission`, `scheduler`, `worker`, `completion` and `presenter`.

mod components;
mod engine;
mod lifecycle;
#[cfg(all(test, tickpool_loom))]
mod models;
mod presenter;
mod submitter;
#[cfg(all(test, not(tickpool_loom)))]
mod tests;
mod thread_pool;

pub use presenter::TickReport;
pub use submitter::{Submitter, TaskBatch, Unadded};
pub use thread_pool::ThreadPool;
