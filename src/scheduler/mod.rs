//! Decides which task may start: priorities, keys, groups, timers, cancellation and the CPU limit.
//!
//! Every task enters through a slot of the buffered queue, and everything else through `commands`.
//! Both are lock-free. Workers and the supervisor take one mutex, under which the `dispatcher`
//! claims a task from the `inbox`. A task that can start runs in its slot. The `router` puts any
//! other in the one queue of `waiting` for whatever it lacks.

mod cancellation;
mod commands;
mod cpu_gate;
mod dispatcher;
mod groups;
mod inbox;
mod keys;
mod kinds;
mod locked;
mod nodes;
mod outcomes;
mod permit_queues;
mod priority_queue;
mod router;
mod runs;
mod shutdown_rules;
mod timestamps;
mod waiting;

pub(crate) use dispatcher::{Run, RunReport, Runner};
pub(crate) use locked::{Scheduler, SchedulerLimits, SchedulerParts};
pub(crate) use runs::SlowRuns;
