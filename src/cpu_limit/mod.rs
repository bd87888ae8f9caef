//! How many tasks may compute at once, for the whole process. `docs/architecture.md` states the rule.
//!
//! The policy makes no system call and reads no clock of its own, so `simulator` drives the same code
//! that pools do. It has two halves, which share only the atomics of `shared`:
//!
//! - Each pool's `fair_queue` runs under that pool's scheduler lock, and takes `permits`.
//! - The `sampler` runs outside of every such lock. It turns CPU clocks, `tick_usage` and the
//!   `quota_bucket` into the number of permits, and ends the leases of tasks that do not compute.
//!
//! `limit`, `account` and `tick_thread` connect the policy to the operating system.

mod account;
mod fair_queue;
mod limit;
#[cfg(all(test, tickpool_loom))]
mod models;
mod permits;
mod profile;
mod quota_bucket;
mod sampler;
mod shared;
#[cfg(all(test, not(tickpool_loom)))]
mod simulator;
#[cfg(all(test, not(tickpool_loom)))]
mod tests;
mod tick_thread;
mod tick_usage;
mod token_bucket;

pub(crate) use account::CpuAccount;
pub(crate) use fair_queue::{Charge, FairQueue, FlowId, Grant};
pub(crate) use limit::{CpuLimit, PoolRegistration};
pub(crate) use permits::Lease;
pub(crate) use profile::{RunUsage, WAKE_UP_COST_NANOS};
pub(crate) use sampler::SAMPLE_INTERVAL;
pub(crate) use tick_thread::{lend_core_until, record_tick};
pub(crate) use tick_usage::TickSource;

/// The rules of the policy. The simulator disables each in turn, and expects to notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    Permits,
    Leases,
    FairOrder,
    Exemptions,
    Quota,
    Progress,
}

impl Rule {
    #[inline]
    fn is_enabled(self) -> bool {
        cfg_select! {
            all(test, not(tickpool_loom)) => simulator::get_disabled_rule() != Some(self),
            _ => true,
        }
    }
}
