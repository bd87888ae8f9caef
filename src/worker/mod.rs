//! Runs tasks: on a worker thread, or on the calling thread in a deterministic pool.

mod context;
mod inline;
mod recording;
mod resource;
mod thread;

#[cfg(test)]
pub(crate) use context::WorkerContext;
pub(crate) use inline::InlineWorker;
pub(crate) use resource::{BuildFailure, FACTORY_RETRY_POLICY, ResourceFactory};
pub(crate) use thread::run_worker;
