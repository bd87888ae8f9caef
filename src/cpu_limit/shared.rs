//! The atomics through which the sampler and the pools' fair queues communicate.

use super::permits::Permits;
use super::profile::SHORT_RUN_NANOS;
use super::token_bucket::TokenBucket;
use crate::sync::{CachePadded, Counter};

/// The share of a core that short tasks may compute for without a permit. It is enough for a
/// server's occasional short tasks, and costs a tick that shares its core with them a tenth.
const SHORT_EXEMPTION_PERCENT: u64 = 10;
/// The same for tasks that mostly block. It allows over ten thousand database requests a second, and
/// a wrong guess still leaves time for the tick and other kinds on a host with one core.
const BLOCKING_EXEMPTION_PERCENT: u64 = 50;
/// Two leases, so that one request which computes for long does not hold up the next. More would let
/// short tasks that only look blocked start together, preempt each other and keep looking so.
const BLOCKING_CAPACITY_NANOS: u64 = 4_000_000;

/// Stands for the virtual time of a pool in which nothing waits.
pub(super) const NOT_WAITING: u64 = u64::MAX;

/// One for the process.
pub(super) struct ProcessShare {
    pub(super) permits: Permits,
    pub(super) short_bucket: CachePadded<TokenBucket>,
    pub(super) blocking_bucket: CachePadded<TokenBucket>,
    /// When the first of the sleeping tick threads needs its core again, in nanoseconds.
    pub(super) lent_until: Counter,
    /// The highest `PoolShare::virtual_time`.
    pub(super) virtual_time: Counter,
    /// How soon a further sample could let a waiting task start.
    pub(super) sample_interval_nanos: Counter,
    pub(super) busy_tick_count: Counter,
    pub(super) waiting_pool_count: Counter,
}

impl Default for ProcessShare {
    fn default() -> Self {
        Self {
            permits: Permits::default(),
            short_bucket: TokenBucket::new(SHORT_EXEMPTION_PERCENT, SHORT_RUN_NANOS).into(),
            blocking_bucket: TokenBucket::new(BLOCKING_EXEMPTION_PERCENT, BLOCKING_CAPACITY_NANOS)
                .into(),
            lent_until: Counter::default(),
            virtual_time: Counter::default(),
            sample_interval_nanos: Counter::default(),
            busy_tick_count: Counter::default(),
            waiting_pool_count: Counter::default(),
        }
    }
}

/// One for each pool.
pub(super) struct PoolShare {
    // Written by the pool.
    /// The virtual time of the flow that it last gave a regular permit.
    pub(super) virtual_time: Counter,
    /// The lowest virtual time of its waiting flows.
    pub(super) waiting_time: Counter,
    // Written by the sampler.
    /// The lowest `waiting_time` of the other pools.
    pub(super) competing_time: Counter,
    /// 1 if the pool may start one task whatever the limit says. It takes the value as it does so.
    pub(super) overdue_count: Counter,
}

impl Default for PoolShare {
    fn default() -> Self {
        Self {
            virtual_time: Counter::default(),
            waiting_time: Counter::new(NOT_WAITING),
            competing_time: Counter::new(NOT_WAITING),
            overdue_count: Counter::default(),
        }
    }
}
