//! Decides which task may start.
//!
//! - `inbox` is the lock-free way in, for new tasks and for commands.
//! - `lock` is the one mutex, and what follows its release. Workers and the supervisor take it.
//! - `state` is what the mutex guards, and the steps that a task takes through it.
//! - `waiting` holds each task that cannot start in the one queue for what it lacks. A new reason
//!   for a task to wait is a `Wait` there, and a check in `state/routing.rs`.

mod effects;
mod inbox;
mod lock;
mod run;
mod sharded_map;
mod state;
mod timestamps;
mod waiting;

pub(crate) use inbox::{Inbox, InboxSender};
pub(crate) use lock::Scheduler;
pub(crate) use run::{Claimant, Intake, RunState};
pub(crate) use state::SchedulerLimits;
