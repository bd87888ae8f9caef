//! Runs a batch of checks on every core, including the caller's.
//!
//! The caller runs checks as it adds them, until the serial phase in `control` ends. It then writes
//! them into the arena of an `epoch` and increments `published`. Any thread claims a range of
//! published checks, runs or drops each, and adds their count to `completed`.
//!
//! **Why the borrows and the arena stay valid.** A worker accesses them only between claiming a range
//! and completing it, and an epoch ends only once everything published is complete. A worker that
//! wakes later finds nothing to claim, and the counters themselves are in an `Arc`.

mod chunk;
mod control;
mod epoch;
#[cfg(all(test, tickpool_loom))]
mod models;
mod queue;
mod registry;
mod round;

pub use control::Control;
pub use queue::CheckQueue;
