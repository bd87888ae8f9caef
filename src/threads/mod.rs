//! Starting, parking and waking threads, for the pool and the check queue.

mod background;
mod deadline_parker;
mod exit_hook;
mod lists;
#[cfg(all(test, tickpool_loom))]
mod models;
#[cfg(all(test, not(tickpool_loom)))]
mod tests;
mod worker_set;

pub(crate) use background::BackgroundThread;
pub(crate) use deadline_parker::{
    DeadlineParker, MONITOR_INTERVAL, SATURATED_POLL_INTERVAL, SHORT_RUN_CHECK_INTERVAL,
    TIMER_RESOLUTION,
};
pub(crate) use exit_hook::ThreadExitHook;
pub(crate) use lists::{ThreadLists, WorkerHandle};
pub(crate) use worker_set::{LOCK_BOUND_RUN_NANOS, WakeHint, WorkSource, WorkerSet};

use std::io;
use std::thread::{self, JoinHandle};

/// Starts a named thread. A `stack_size` of 0 means Rust's default.
pub(crate) fn spawn_thread(
    name: String,
    stack_size: usize,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let builder = thread::Builder::new().name(name);
    if stack_size == 0 { builder.spawn(body) } else { builder.stack_size(stack_size).spawn(body) }
}
