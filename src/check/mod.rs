//! Runs a batch of checks on every core, with the caller helping.
//!
//! The caller runs checks as it adds them, until `control`'s rule calls the workers. From then on it
//! writes them into the arena of an `epoch` and raises `published`. Any thread claims a range of
//! published checks, runs or drops each, and raises `completed`.
//!
//! **Why the borrows and the arena stay valid.** A worker accesses them only between claiming a range
//! and completing it, and an epoch ends only once everything published is complete. A worker that
//! comes late finds nothing to claim, and the counters themselves are in an `Arc`.

mod control;
mod epoch;
#[cfg(all(test, tickpool_loom))]
mod models;
mod queue;
mod registry;
mod round;
mod run;

pub use control::Control;
pub use queue::CheckQueue;
