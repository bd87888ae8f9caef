//! Runs tasks: on a worker thread, or on the calling thread in a deterministic pool.

mod inline;
mod processor;
mod resource;
mod thread;

pub(crate) use inline::InlineWorker;
pub(crate) use resource::{BuildFailure, ResourceFactory};
pub(crate) use thread::WorkerEnvironment;
