//! A thread for user code that may be slow and that nothing waits for: loggers and destructors.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::context::{self, PoolId};
use crate::unwind;

/// The thread exits after this long without a job, so that an idle pool does not keep it.
const IDLE_TIMEOUT: Duration = Duration::from_millis(100);

/// Runs jobs in order on a thread that exists only while there are any.
pub(crate) struct BackgroundThread {
    pool_id: PoolId,
    /// `None` in a deterministic pool, which runs each job on the calling thread.
    thread_name: Option<String>,
    state: Mutex<State>,
    job_added: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    thread: Option<JoinHandle<()>>,
    is_running: bool,
    is_closed: bool,
}

impl BackgroundThread {
    pub(crate) fn new(pool_id: PoolId, thread_name: Option<String>) -> Self {
        Self { pool_id, thread_name, state: Mutex::default(), job_added: Condvar::new() }
    }

    /// Queues `job`. It runs on the calling thread after `close`, or if no thread can be started.
    pub(crate) fn run_job(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        if let Some(name) =
            self.thread_name.as_ref().filter(|_| !state.is_running && !state.is_closed)
        {
            let this = self.clone();
            let previous = state.thread.take();
            let body = move || {
                previous.map(JoinHandle::join);
                this.run_jobs();
            };
            state.thread = thread::Builder::new().name(name.clone()).spawn(body).ok();
            state.is_running = state.thread.is_some();
        }
        if state.is_running {
            state.jobs.push_back(Box::new(job));
            self.job_added.notify_one();
        } else {
            drop(state);
            unwind::suppress_panic(job);
        }
    }

    pub(crate) fn log_message(self: &Arc<Self>, level: log::Level, message: impl Display) {
        if level <= log::max_level() {
            let message = message.to_string();
            self.run_job(move || log::log!(target: "tickpool", level, "{message}"));
        }
    }

    /// Waits until every queued job has run and the thread has exited.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let thread = state.thread.take();
        drop(state);
        self.job_added.notify_one();
        thread.map(JoinHandle::join);
    }

    fn run_jobs(&self) {
        context::set_owning_pool(self.pool_id);
        let mut state = self.state.lock();
        loop {
            let is_idle = |state: &mut State| state.jobs.is_empty() && !state.is_closed;
            self.job_added.wait_while_for(&mut state, is_idle, IDLE_TIMEOUT);
            let Some(job) = state.jobs.pop_front() else { break };
            MutexGuard::unlocked(&mut state, || unwind::suppress_panic(job));
        }
        state.jobs.shrink_to_fit();
        state.is_running = false;
    }
}
