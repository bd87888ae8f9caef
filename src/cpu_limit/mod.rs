//! How many CPU-bound tasks may run now, for the whole process.
//!
//! A `CpuProfile` finds out whether a kind of task computes. If it does, its worker needs a permit
//! from the one `CpuLimit`, whose `policy` keeps a core for each busy tick thread and stays within
//! the CPU quota. No thread's priority or affinity changes.

mod account;
mod limit;
mod policy;
mod profile;
mod quota_budget;
#[cfg(all(test, not(tickpool_loom)))]
mod tests;
mod tick_threads;

pub(crate) use account::CpuAccount;
pub(crate) use limit::{
    CoreReservation, CpuLimit, CpuListener, POLL_INTERVAL, PROBE_POLL_INTERVAL, PermitRequest,
};
pub(crate) use profile::{CpuProfile, RunUsage, SHORT_RUN_NANOS, TINY_RUN_NANOS};
pub(crate) use tick_threads::{TickSource, record_tick, set_sleeping_until};
