//! The one thread that does what neither the main thread nor a blocked worker can: it starts and
//! retires workers, fires timers and emits warnings. It runs no task's code or destructor, and
//! parks until it is needed.

mod manager;
mod monitor;
mod poller;
mod thread;

pub(crate) use manager::WorkerManager;
pub(crate) use thread::{Supervisor, SupervisorHandle};
