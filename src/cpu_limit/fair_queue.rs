//! Decides which of one pool's kinds of task starts next, and on what permit.
//!
//! The tasks of one kind and priority are a flow. A flow's virtual time is its CPU time in microseconds,
//! weighted by its priority, and the lowest goes first. Every step takes time logarithmic in the number of flows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Rule;
use super::permits::{Lease, Permit};
use super::profile::{CpuProfile, RunUsage, SHORT_RUN_NANOS};
use super::sampler::{MAX_LEASE, SAMPLE_INTERVAL};
use super::shared::{NOT_WAITING, PoolShare, ProcessShare};
use super::token_bucket::TokenBucket;
use crate::clock::{Time, to_nanos};
use crate::task::Priority;

/// How much more CPU time counts at each lower priority. It gives a lower priority the same share
/// as the scheduler's starvation limit does.
const PRIORITY_WEIGHT: u64 = 64;
/// A pool keeps its permits until it is this far ahead of another for each of them. A handover costs a
/// wake-up, and the order between pools is only renewed with each sample.
const POOL_LEAD_MICROS: u64 = 2000;
/// Time used out of order counts up to this lead, so that it cannot become a long wait for a regular
/// permit. It must exceed one common long run, or such a flow would stay ahead of that run's.
const MAX_EXEMPT_LEAD_MICROS: u64 = 100_000;
/// A flow that has started nothing for this long loses its lead. One long run of low priority would
/// otherwise make its next task wait for minutes.
const AGING_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest run that is assumed of a kind that has not been measured. Few server tasks take longer.
const UNMEASURED_LONGEST_NANOS: u64 = 500_000_000;
/// A task on a sleeping tick thread's core must be expected to end this long before the tick. It
/// covers the worker's wake-up and the variation between runs.
const TICK_MARGIN_NANOS: u64 = 500_000;
/// A flow that has waited this long, which is a tick at 50 Hz, has a standing backlog.
const MAX_BURST_DURATION: Duration = Duration::from_millis(20);
/// Without a regular permit, this many of each set's first flows are tried. The rest wait for a
/// regular permit, so the bound can only make a task start later, never keep it from starting.
const MAX_EXAMINED_FLOWS: usize = 4;

/// A higher priority sorts first, which decides between equal virtual times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FlowId {
    priority: std::cmp::Reverse<Priority>,
    kind_index: u16,
}

impl FlowId {
    #[inline]
    pub(crate) fn new(kind_index: u16, priority: Priority) -> Self {
        Self { priority: std::cmp::Reverse(priority), kind_index }
    }

    /// A dense index, for tables by flow.
    #[inline]
    pub(crate) fn get_index(self) -> usize {
        3 * usize::from(self.kind_index) + self.priority.0 as usize
    }

    #[inline]
    fn weigh_nanos(self, cpu_nanos: u64) -> u64 {
        match self.priority.0 {
            Priority::Low => cpu_nanos * PRIORITY_WEIGHT / 1000,
            Priority::Normal => cpu_nanos / 1000,
            Priority::High => cpu_nanos / PRIORITY_WEIGHT / 1000,
        }
    }

    /// How far behind the others a flow that was idle may be: none, half or all of one short run.
    #[inline]
    fn get_credit_micros(self) -> u64 {
        self.priority.0 as u64 * SHORT_RUN_NANOS / 2 / 1000
    }
}

#[derive(Clone, Copy, Default)]
struct Flow {
    virtual_time: u64,
    /// When it last started a task.
    served_at: Time,
    /// While tasks wait: since when, and the index of the set that lists the flow.
    waiting: Option<(Time, usize)>,
}

#[derive(Clone, Default)]
struct Kind {
    profile: CpuProfile,
    has_started: bool,
    /// By priority.
    flows: [Flow; 3],
}

/// Why a task may start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Grant(Reason);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Reason {
    Permit(Permit),
    Blocking,
    Overdue,
    /// The limit does not apply to the pool.
    #[default]
    Unlimited,
}

/// What a run was charged as it started. Its measured cost replaces that when it ends.
#[derive(Clone, Copy, Default)]
pub(crate) struct Charge {
    flow: FlowId,
    reason: Reason,
    estimated_nanos: u64,
}

#[derive(Default)]
pub(crate) struct FairQueue {
    /// By kind index. It grows on demand.
    kinds: Vec<Kind>,
    /// The waiting flows by virtual time, in sets by [`get_set_index`](Self::get_set_index).
    waiting: [BTreeSet<(u64, FlowId)>; 4],
    next_aging: Time,
    process: Arc<ProcessShare>,
    pool: Arc<PoolShare>,
}

impl FairQueue {
    /// No flow may be waiting, as none is while the limit has never applied.
    pub(super) fn attach(&mut self, process: Arc<ProcessShare>, pool: Arc<PoolShare>) {
        self.process = process;
        self.pool = pool;
    }

    /// Whether any thread of the process is ticking and is not nearly idle.
    pub(crate) fn has_busy_tick_thread(&self) -> bool {
        self.process.busy_tick_count.get() > 0
    }

    /// The median time of a run of `flow`, if it should return sooner than a worker could wake.
    #[inline]
    pub(crate) fn get_short_run_nanos(&self, flow: FlowId) -> Option<u64> {
        let profile = &self.kinds.get(usize::from(flow.kind_index))?.profile;
        profile.is_faster_than_wake_up().then(|| profile.median_nanos())
    }

    #[inline]
    fn get_profile(&self, flow: FlowId) -> &CpuProfile {
        &self.get_kind(flow).profile
    }

    #[inline]
    fn get_kind(&self, flow: FlowId) -> &Kind {
        &self.kinds[usize::from(flow.kind_index)]
    }

    #[inline]
    fn get_flow(&self, flow: FlowId) -> &Flow {
        &self.get_kind(flow).flows[flow.priority.0 as usize]
    }

    #[inline]
    fn get_flow_mut(&mut self, flow: FlowId) -> &mut Flow {
        &mut self.kinds[usize::from(flow.kind_index)].flows[flow.priority.0 as usize]
    }

    /// Flows that may be exempt as blocking are apart, so that no backlog hides them. Those of low
    /// priority come last, since at times they can get no worker.
    fn get_set_index(&self, flow: FlowId) -> usize {
        let is_low = flow.priority.0 == Priority::Low;
        2 * usize::from(is_low) + usize::from(self.get_profile(flow).is_short_and_blocking())
    }

    #[inline]
    fn get_sets(&self, allows_low: bool) -> &[BTreeSet<(u64, FlowId)>] {
        if allows_low { &self.waiting } else { &self.waiting[..2] }
    }

    #[inline]
    fn find_first(&self, allows_low: bool) -> Option<(u64, FlowId)> {
        self.get_sets(allows_low).iter().filter_map(BTreeSet::first).min().copied()
    }

    #[inline]
    fn get_current_time(&self) -> u64 {
        self.pool.virtual_time.get().max(self.process.virtual_time.get())
    }

    #[inline]
    fn get_pool_lead(&self) -> u64 {
        POOL_LEAD_MICROS * self.process.permits.regular_capacity().max(1) as u64
    }

    /// Raises the virtual time of a flow that has no waiting task, so that idleness earns little.
    #[inline]
    fn activate_flow(&mut self, flow: FlowId) {
        if usize::from(flow.kind_index) >= self.kinds.len() {
            self.kinds.resize(usize::from(flow.kind_index) + 1, Kind::default());
        }
        let minimum = self.get_current_time().saturating_sub(flow.get_credit_micros());
        let state = self.get_flow_mut(flow);
        state.virtual_time = state.virtual_time.max(minimum);
    }

    /// Notes that `flow` has its first waiting task.
    pub(crate) fn add_flow(&mut self, flow: FlowId, now: Time) {
        self.activate_flow(flow);
        self.list_flow(flow, now);
    }

    /// Notes that `flow` has no waiting task any more.
    pub(crate) fn remove_flow(&mut self, flow: FlowId) {
        let state = self.get_flow_mut(flow);
        let (_, set_index) = state.waiting.take().expect("the flow is waiting");
        let entry = (state.virtual_time, flow);
        self.waiting[set_index].remove(&entry);
    }

    fn list_flow(&mut self, flow: FlowId, waiting_since: Time) {
        let set_index = self.get_set_index(flow);
        let state = self.get_flow_mut(flow);
        state.waiting = Some((waiting_since, set_index));
        let entry = (state.virtual_time, flow);
        self.waiting[set_index].insert(entry);
    }

    #[inline(always)]
    fn set_virtual_time(&mut self, flow: FlowId, virtual_time: u64) {
        let state = self.get_flow_mut(flow);
        let virtual_time =
            if Rule::FairOrder.is_enabled() { virtual_time } else { state.virtual_time };
        match state.waiting {
            None => state.virtual_time = virtual_time,
            Some((waiting_since, _)) => self.relist_flow(flow, virtual_time, waiting_since),
        }
    }

    #[inline(never)]
    fn relist_flow(&mut self, flow: FlowId, virtual_time: u64, waiting_since: Time) {
        self.remove_flow(flow);
        self.get_flow_mut(flow).virtual_time = virtual_time;
        self.list_flow(flow, waiting_since);
    }

    /// How soon the sampler must run, while flows are waiting.
    pub(crate) fn get_sample_interval(&self) -> Duration {
        SAMPLE_INTERVAL.max(Duration::from_nanos(self.process.sample_interval_nanos.get()))
    }

    /// Applies `AGING_TIMEOUT`. It visits the waiting flows a few times a second.
    #[inline]
    pub(crate) fn age_flows(&mut self, now: Time) {
        if now < self.next_aging {
            return;
        }
        self.next_aging = now.after(AGING_TIMEOUT / 8);
        let current_time = self.get_current_time();
        let is_aged = |&(time, flow): &(u64, FlowId)| {
            time > current_time && now.since(self.get_flow(flow).served_at) >= AGING_TIMEOUT
        };
        let aged: Vec<_> = self.waiting.iter().flatten().copied().filter(is_aged).collect();
        for (_, flow) in aged {
            self.set_virtual_time(flow, current_time);
        }
    }

    /// Tells the other pools what this one is waiting with.
    pub(crate) fn publish_demand(&self, allows_low: bool) {
        let waiting_time = self.find_first(allows_low).map_or(NOT_WAITING, |(time, _)| time);
        let was_waiting = self.pool.waiting_time.get() != NOT_WAITING;
        let is_waiting = waiting_time != NOT_WAITING;
        self.pool.waiting_time.set(waiting_time);
        if is_waiting != was_waiting {
            let change = u64::from(is_waiting).wrapping_sub(u64::from(was_waiting));
            self.process.waiting_pool_count.add(change);
        }
    }

    /// Whether a task of `flow` may start, if no flow of the pool is waiting. `lease` is that of the
    /// worker that asks, and `None` means that the limit does not apply.
    #[inline]
    pub(crate) fn request_start(
        &mut self,
        flow: FlowId,
        lease: Option<&Lease>,
        now: Time,
    ) -> Option<Grant> {
        self.activate_flow(flow);
        let Some(lease) = lease else { return Some(Grant(Reason::Unlimited)) };
        let held = lease.get_permit();
        self.grant_in_order(flow, held, now).or_else(|| self.grant_out_of_order(flow, held, now))
    }

    /// The waiting flow whose next task may start. `lease` is as in
    /// [`request_start`](Self::request_start).
    pub(crate) fn choose_flow(
        &self,
        allows_low: bool,
        lease: Option<&Lease>,
        now: Time,
    ) -> Option<(FlowId, Grant)> {
        match lease {
            Some(lease) => self.find_startable(allows_low, lease.get_permit(), now),
            None => Some((self.find_first(allows_low)?.1, Grant(Reason::Unlimited))),
        }
    }

    /// Whether a worker that holds no permit could start a waiting task.
    pub(crate) fn has_startable_flow(&self, allows_low: bool, now: Time) -> bool {
        self.find_startable(allows_low, None, now).is_some()
    }

    /// The number of regular permits, if any of them is free.
    #[inline]
    pub(crate) fn get_spare_capacity(&self) -> Option<usize> {
        let permits = &self.process.permits;
        permits.is_available(Permit::Regular, None).then(|| permits.regular_capacity())
    }

    fn find_startable(
        &self,
        allows_low: bool,
        held: Option<Permit>,
        now: Time,
    ) -> Option<(FlowId, Grant)> {
        let (_, first) = self.find_first(allows_low)?;
        if let Some(grant) = self.grant_in_order(first, held, now) {
            return Some((first, grant));
        }
        let sets = self.get_sets(allows_low).iter();
        let examined = sets.flat_map(|set| set.iter().take(MAX_EXAMINED_FLOWS));
        let startable = examined.filter_map(|&(virtual_time, flow)| {
            Some((virtual_time, flow, self.grant_out_of_order(flow, held, now)?))
        });
        let (_, flow, grant) = startable.min_by_key(|&(time, flow, _)| (time, flow))?;
        Some((flow, grant))
    }

    /// For the flow that is first in its pool.
    #[inline]
    fn grant_in_order(&self, flow: FlowId, held: Option<Permit>, now: Time) -> Option<Grant> {
        let max_time = self.pool.competing_time.get().saturating_add(self.get_pool_lead());
        if self.is_exempt_as_blocking(flow, now) {
            // A permit would stay unused until the next sample.
            Some(Grant(Reason::Blocking))
        } else if self.get_flow(flow).virtual_time <= max_time
            && self.process.permits.is_available(Permit::Regular, held)
        {
            Some(Grant(Reason::Permit(Permit::Regular)))
        } else if self.pool.overdue_count.get() > 0 {
            Some(Grant(Reason::Overdue))
        } else {
            None
        }
    }

    /// Everything that depends on an estimate. It can only let a task start sooner.
    fn grant_out_of_order(&self, flow: FlowId, held: Option<Permit>, now: Time) -> Option<Grant> {
        if self.is_exempt_as_blocking(flow, now) {
            Some(Grant(Reason::Blocking))
        } else if self.can_borrow_core(flow, held, now) {
            Some(Grant(Reason::Permit(Permit::Borrowed)))
        } else if self.is_exempt_as_burst(flow, held, now) {
            Some(Grant(Reason::Permit(Permit::Exempt)))
        } else {
            None
        }
    }

    fn can_borrow_core(&self, flow: FlowId, held: Option<Permit>, now: Time) -> bool {
        let ends_in_time =
            |nanos| now.as_nanos() + nanos + TICK_MARGIN_NANOS < self.process.lent_until.get();
        self.get_profile(flow).longest_nanos().is_some_and(ends_in_time)
            && self.process.permits.is_available(Permit::Borrowed, held)
    }

    #[inline]
    fn is_exempt_as_blocking(&self, flow: FlowId, now: Time) -> bool {
        self.get_profile(flow).is_short_and_blocking()
            && self.process.blocking_bucket.has_tokens(now)
            && Rule::Exemptions.is_enabled()
    }

    fn is_exempt_as_burst(&self, flow: FlowId, held: Option<Permit>, now: Time) -> bool {
        let kind = self.get_kind(flow);
        // A kind whose first task is still running is probably not short.
        let is_unmeasured = kind.has_started && kind.profile.longest_nanos().is_none();
        let waiting = self.get_flow(flow).waiting;
        kind.profile.is_short()
            && !is_unmeasured
            && waiting.is_none_or(|(since, _)| now.since(since) < MAX_BURST_DURATION)
            && self.process.short_bucket.has_tokens(now)
            && self.process.permits.is_available(Permit::Exempt, held)
            && Rule::Exemptions.is_enabled()
    }

    #[inline]
    fn get_bucket(&self, reason: Reason) -> Option<&TokenBucket> {
        match reason {
            Reason::Blocking => Some(&self.process.blocking_bucket),
            Reason::Permit(Permit::Exempt) => Some(&self.process.short_bucket),
            _ => None,
        }
    }

    /// Takes what `grant` names, and charges `flow` its estimate. Returns `None` if a worker of
    /// another pool took the permit first.
    #[inline]
    pub(crate) fn start_run(
        &mut self,
        flow: FlowId,
        Grant(reason): Grant,
        lease: Option<&Lease>,
        now: Time,
    ) -> Option<Charge> {
        let profile = self.get_profile(flow);
        let estimated_nanos = profile.median_nanos();
        let charge = Charge { flow, reason, estimated_nanos };
        let Some(lease) = lease else {
            // Flows that were waiting when the limit was lifted still take turns.
            if self.get_flow(flow).waiting.is_some() {
                let cost = flow.weigh_nanos(estimated_nanos) + 1;
                self.set_virtual_time(flow, self.get_flow(flow).virtual_time + cost);
            }
            return Some(charge);
        };
        let term = Duration::from_nanos(2 * estimated_nanos).min(MAX_LEASE);
        lease
            .set_term(now.after(term), profile.longest_nanos().unwrap_or(UNMEASURED_LONGEST_NANOS));
        let permits = &self.process.permits;
        match reason {
            Reason::Permit(permit) if permits.try_acquire(lease, permit) => {}
            Reason::Overdue if self.pool.overdue_count.take() > 0 => permits.force_acquire(lease),
            Reason::Blocking | Reason::Unlimited => permits.start_uncounted(lease),
            Reason::Permit(_) | Reason::Overdue => return None,
        }
        if let Some(bucket) = self.get_bucket(reason) {
            bucket.charge_tokens(estimated_nanos, 0, now);
        }
        let current_time = self.get_current_time();
        // Only a flow whose pool had no worker can be further behind than this.
        let earliest_time = current_time.saturating_sub(2 * self.get_pool_lead());
        let state = self.get_flow_mut(flow);
        state.served_at = now;
        let mut start_time = state.virtual_time.max(earliest_time);
        if matches!(reason, Reason::Permit(Permit::Regular) | Reason::Overdue) {
            lease.record_grant(now);
            self.pool.virtual_time.set(start_time.max(self.pool.virtual_time.get()));
        } else {
            start_time = start_time.min(current_time + MAX_EXEMPT_LEAD_MICROS);
        }
        self.set_virtual_time(flow, start_time + flow.weigh_nanos(estimated_nanos));
        self.kinds[usize::from(flow.kind_index)].has_started = true;
        Some(charge)
    }

    /// Replaces the estimate in `charge` with the measured cost.
    #[inline]
    pub(crate) fn end_run(&mut self, charge: Charge, usage: RunUsage, now: Time) {
        let Charge { flow, reason, estimated_nanos } = charge;
        self.kinds[usize::from(flow.kind_index)].profile.record_run(usage);
        if reason == Reason::Unlimited {
            return;
        }
        if let Some(bucket) = self.get_bucket(reason) {
            // Beyond one lease, the sampler has counted the run like any other.
            bucket.charge_tokens(usage.cpu_nanos.min(to_nanos(MAX_LEASE)), estimated_nanos, now);
        }
        // Every run costs something, so that a flow cannot stay first for ever.
        let charged_time = self.get_flow(flow).virtual_time + flow.weigh_nanos(usage.cpu_nanos) + 1;
        self.set_virtual_time(flow, charged_time.saturating_sub(flow.weigh_nanos(estimated_nanos)));
    }

    /// For a worker that starts no task now.
    #[inline]
    pub(crate) fn release_permit(&self, lease: &Lease) {
        self.process.permits.release(lease);
    }
}

impl Drop for FairQueue {
    fn drop(&mut self) {
        self.waiting = Default::default();
        self.publish_demand(true);
    }
}
