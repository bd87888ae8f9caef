//! Async functions that run on the main thread, inside a tick.

mod context;
mod functions;
mod handle;
mod state_slot;
mod tick_executor;
mod timers;

pub use context::TickContext;
pub use handle::{FunctionHandle, FunctionOutput};
pub use tick_executor::{ExecutorReport, TickExecutor};
pub use timers::{Interval, Sleep, TimedOut};
