//! How a pool ends, by a shutdown or by a drop.
//!
//! - `phase` is the state machine: its one transition function, and what each phase permits. Every
//!   other component asks the phase, and has no shutdown state of its own.
//! - `policy` holds the deadlines. A drop is a shutdown with another policy.
//! - `state` stores both for one pool.
//! - `sequence` is `shutdown_all`, which takes its members through the phases, and `drain` is its
//!   first step.
//!
//! A new step of shutdown is a new `Phase` and `Event` in `phase`, and a line in `sequence`.

mod drain;
#[cfg(all(test, tickpool_loom))]
mod models;
mod participant;
mod phase;
mod policy;
mod report;
mod sequence;
mod state;

pub(crate) use drain::STALL_INTERVAL;
pub use participant::Stoppable;
pub(crate) use participant::{Member, NextWork, Participant};
pub(crate) use phase::{Event, Phase};
pub(crate) use policy::ShutdownPolicy;
pub use report::{RunningTask, ShutdownReport};
pub use sequence::{ShutdownTimeout, shutdown_all};
pub(crate) use state::Lifecycle;
