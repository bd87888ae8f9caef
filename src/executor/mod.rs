//! Async functions that run on the main thread, inside a tick.

mod budget;
mod context;
mod functions;
mod handle;
mod output;
mod sleep;
mod state_slot;
mod tick_executor;
mod timers;
mod waits;
mod wake_queue;

pub use context::TickContext;
pub use handle::FunctionHandle;
pub use output::FunctionOutput;
pub use sleep::{Interval, Sleep, TimedOut};
pub use tick_executor::{ExecutorReport, TickExecutor};
