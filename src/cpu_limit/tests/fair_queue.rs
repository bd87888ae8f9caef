use std::sync::Arc;
use std::time::Duration;

use super::{make_time, make_usage};
use crate::cpu_limit::permits::{Capacity, Lease, Permit};
use crate::cpu_limit::shared::{NOT_WAITING, PoolShare, ProcessShare};
use crate::cpu_limit::{Charge, FairQueue, FlowId};
use crate::task::Priority::{self, High, Low, Normal};

/// The virtual time at which a test starts.
const START: u64 = 1_000_000;
const REGULAR: Option<Permit> = Some(Permit::Regular);

/// One pool's queue, and one worker. Times are in microseconds.
struct Fixture {
    queue: FairQueue,
    process: Arc<ProcessShare>,
    pool: Arc<PoolShare>,
    lease: Lease,
    kind_count: u16,
    now: u64,
}

impl Fixture {
    fn new(permit_count: usize) -> Self {
        let process = Arc::new(ProcessShare::default());
        let pool = Arc::new(PoolShare::default());
        let mut queue = FairQueue::default();
        queue.attach(process.clone(), pool.clone());
        process.virtual_time.set(START);
        let fixture = Self { queue, process, pool, lease: Lease::default(), kind_count: 0, now: 0 };
        fixture.set_capacity(permit_count, permit_count);
        fixture
    }

    fn set_capacity(&self, regular_count: usize, total_count: usize) {
        self.process.permits.set_capacity(Capacity { regular_count, total_count });
    }

    fn make_unmeasured_flow(&mut self, priority: Priority) -> FlowId {
        self.kind_count += 1;
        FlowId::new(self.kind_count, priority)
    }

    /// A flow of a new kind, which has run once without the limit and so was not charged.
    fn make_flow(&mut self, priority: Priority, cpu_time: u64, wall_time: u64) -> FlowId {
        let flow = self.make_unmeasured_flow(priority);
        let now = make_time(self.now);
        let grant = self.queue.request_start(flow, None, now).unwrap();
        let charge = self.queue.start_run(flow, grant, None, now).unwrap();
        self.queue.end_run(charge, make_usage(cpu_time, wall_time), now);
        flow
    }

    fn make_cpu_flow(&mut self, priority: Priority, cpu_time: u64) -> FlowId {
        self.make_flow(priority, cpu_time, cpu_time)
    }

    fn add_flow(&mut self, flow: FlowId) {
        self.queue.add_flow(flow, make_time(self.now));
    }

    /// Starts a task of `flow` while no flow waits.
    fn try_start(&mut self, flow: FlowId) -> Option<Charge> {
        let now = make_time(self.now);
        let grant = self.queue.request_start(flow, Some(&self.lease), now)?;
        self.queue.start_run(flow, grant, Some(&self.lease), now)
    }

    /// Starts a task of the waiting flow that is chosen. The flow keeps waiting.
    fn start_next(&mut self) -> Option<(FlowId, Charge)> {
        let now = make_time(self.now);
        let (flow, grant) = self.queue.choose_flow(true, Some(&self.lease), now)?;
        Some((flow, self.queue.start_run(flow, grant, Some(&self.lease), now).unwrap()))
    }

    fn end_run(&mut self, charge: Charge, cpu_time: u64, wall_time: u64) {
        self.queue.end_run(charge, make_usage(cpu_time, wall_time), make_time(self.now));
    }

    fn has_startable_flow(&self) -> bool {
        self.queue.has_startable_flow(true, make_time(self.now))
    }

    /// The lowest virtual time of the waiting flows.
    fn get_waiting_time(&self) -> u64 {
        self.queue.publish_demand(true);
        self.pool.waiting_time.get()
    }
}

#[test]
fn an_idle_flow_gets_a_credit_by_its_priority() {
    for (priority, credit) in [(Low, 0), (Normal, 500), (High, 1000)] {
        let mut fixture = Fixture::new(1);
        let flow = fixture.make_unmeasured_flow(priority);
        fixture.add_flow(flow);
        assert_eq!(fixture.get_waiting_time(), START - credit);
    }
}

#[test]
fn a_run_is_charged_its_estimate_and_then_its_measured_time_weighted_by_priority() {
    for (priority, estimate, cost) in
        [(Low, 409_600, 819_200), (Normal, 6400, 12_800), (High, 100, 200)]
    {
        let mut fixture = Fixture::new(1);
        let flow = fixture.make_cpu_flow(priority, 6400);
        fixture.add_flow(flow);
        let start_time = fixture.get_waiting_time();
        let (_, charge) = fixture.start_next().unwrap();
        assert_eq!(fixture.get_waiting_time(), start_time + estimate);
        assert_eq!(fixture.pool.virtual_time.get(), start_time);
        fixture.end_run(charge, 12_800, 12_800);
        assert_eq!(fixture.get_waiting_time(), start_time + cost + 1);
    }
}

#[test]
fn flows_get_equal_cpu_time_whatever_their_run_length() {
    let mut fixture = Fixture::new(1);
    let flows = [2000, 10_000].map(|cpu_time| (fixture.make_cpu_flow(Normal, cpu_time), cpu_time));
    for (flow, _) in flows {
        fixture.add_flow(flow);
    }
    let mut run_counts = [0; 2];
    for _ in 0..60 {
        let (flow, charge) = fixture.start_next().unwrap();
        let index = usize::from(flow != flows[0].0);
        run_counts[index] += 1;
        fixture.end_run(charge, flows[index].1, flows[index].1);
    }
    assert_eq!(run_counts, [50, 10]);
}

#[test]
fn without_the_limit_waiting_flows_take_turns() {
    let mut fixture = Fixture::new(0);
    let flow = fixture.make_cpu_flow(Normal, 5000);
    fixture.add_flow(flow);
    let (_, grant) = fixture.queue.choose_flow(true, None, make_time(0)).unwrap();
    let charge = fixture.queue.start_run(flow, grant, None, make_time(0)).unwrap();
    fixture.end_run(charge, 9000, 9000);
    assert_eq!(fixture.get_waiting_time(), START - 500 + 5001);
}

#[test]
fn low_priority_flows_are_left_out_while_they_can_get_no_worker() {
    for wall_time in [100, 5000] {
        let mut fixture = Fixture::new(1);
        let [low, normal] =
            [Low, Normal].map(|priority| fixture.make_flow(priority, 100, wall_time));
        fixture.add_flow(low);
        assert!(fixture.has_startable_flow());
        assert!(!fixture.queue.has_startable_flow(false, make_time(0)));
        fixture.add_flow(normal);
        assert!(fixture.queue.has_startable_flow(false, make_time(0)));
    }
}

#[test]
fn a_lease_lasts_for_twice_the_median_and_at_most_two_milliseconds() {
    for (cpu_time, term) in [(300, 600), (5000, 2000)] {
        let mut fixture = Fixture::new(1);
        let flow = fixture.make_cpu_flow(Normal, cpu_time);
        fixture.try_start(flow).unwrap();
        assert_eq!(fixture.lease.get_permit(), REGULAR);
        assert_eq!(fixture.lease.ends_at(), make_time(term));
        assert_eq!(fixture.lease.granted_at(), make_time(0));
        assert_eq!(fixture.lease.longest_run_nanos(), 1000 * cpu_time);
    }
}

#[test]
fn the_spare_capacity_is_known_only_while_a_permit_is_free() {
    let mut fixture = Fixture::new(3);
    let flow = fixture.make_cpu_flow(Normal, 5000);
    fixture.try_start(flow).unwrap();
    assert_eq!(fixture.queue.get_spare_capacity(), Some(3));
    fixture.set_capacity(1, 1);
    assert_eq!(fixture.queue.get_spare_capacity(), None);
    fixture.queue.release_permit(&fixture.lease);
    assert_eq!(fixture.queue.get_spare_capacity(), Some(1));
}

#[test]
fn a_grant_is_refused_if_another_pool_has_taken_the_permit() {
    let mut fixture = Fixture::new(1);
    let flow = fixture.make_cpu_flow(Normal, 5000);
    let grant = fixture.queue.request_start(flow, Some(&fixture.lease), make_time(0)).unwrap();
    assert!(fixture.process.permits.try_acquire(&Lease::default(), Permit::Regular));
    assert!(fixture.queue.start_run(flow, grant, Some(&fixture.lease), make_time(0)).is_none());
}

#[test]
fn a_pool_yields_once_it_leads_another_by_two_milliseconds_for_each_permit() {
    let mut fixture = Fixture::new(3);
    let flow = fixture.make_cpu_flow(Low, 5000);
    fixture.add_flow(flow);
    fixture.pool.competing_time.set(START - 6000);
    assert!(fixture.has_startable_flow());
    fixture.pool.competing_time.set(START - 6001);
    assert!(!fixture.has_startable_flow());
}

#[test]
fn a_flow_whose_pool_had_no_worker_keeps_at_most_two_such_leads() {
    let mut fixture = Fixture::new(3);
    let flow = fixture.make_cpu_flow(Normal, 5000);
    fixture.add_flow(flow);
    fixture.process.virtual_time.set(2 * START);
    fixture.start_next().unwrap();
    assert_eq!(fixture.get_waiting_time(), 2 * START - 12_000 + 5000);
}

#[test]
fn an_overdue_pool_starts_one_task_beyond_the_limit() {
    let mut fixture = Fixture::new(0);
    let flow = fixture.make_cpu_flow(Normal, 5000);
    assert!(fixture.try_start(flow).is_none());
    fixture.pool.overdue_count.set(1);
    let grant = fixture.queue.request_start(flow, Some(&fixture.lease), make_time(0)).unwrap();
    assert!(fixture.try_start(flow).is_some());
    assert_eq!((fixture.lease.get_permit(), fixture.lease.granted_at()), (REGULAR, make_time(0)));
    assert!(fixture.try_start(flow).is_none());
    assert!(fixture.queue.start_run(flow, grant, Some(&Lease::default()), make_time(0)).is_none());
}

#[test]
fn a_sleeping_tick_thread_lends_its_core_to_a_measured_run_that_ends_with_a_margin() {
    for (lent_time, total_count, expected) in
        [(5501, 1, Some(Permit::Borrowed)), (5500, 1, None), (5501, 0, None)]
    {
        let mut fixture = Fixture::new(0);
        let flow = fixture.make_cpu_flow(Normal, 5000);
        fixture.set_capacity(0, total_count);
        fixture.process.lent_until.set(make_time(lent_time).as_nanos());
        fixture.try_start(flow);
        assert_eq!(fixture.lease.get_permit(), expected);
    }
}

#[test]
fn time_that_is_used_out_of_order_counts_up_to_a_lead_of_100_milliseconds() {
    let mut fixture = Fixture::new(0);
    fixture.set_capacity(0, 1);
    fixture.process.lent_until.set(u64::MAX);
    let flow = fixture.make_cpu_flow(Normal, 30_000);
    fixture.add_flow(flow);
    for _ in 0..10 {
        fixture.start_next().unwrap();
    }
    assert_eq!(fixture.get_waiting_time(), START + 100_000 + 30_000);
}

/// How many runs of `flow` start one after the other at one moment, up to 100.
fn count_starts(fixture: &mut Fixture, flow: FlowId, cpu_time: u64, wall_time: u64) -> usize {
    let mut start_count = 0;
    while start_count < 100
        && let Some(charge) = fixture.try_start(flow)
    {
        fixture.end_run(charge, cpu_time, wall_time);
        start_count += 1;
    }
    start_count
}

#[test]
fn each_exemption_lasts_until_its_bucket_is_empty() {
    // A blocking kind is short too, and has both exemptions.
    for (wall_time, expected) in [(100, 10), (5000, 40 + 10)] {
        let mut fixture = Fixture::new(0);
        let flow = fixture.make_flow(Normal, 100, wall_time);
        assert_eq!(count_starts(&mut fixture, flow, 100, wall_time), expected);
    }
}

#[test]
fn a_blocking_kind_takes_no_permit_although_one_is_free() {
    let mut fixture = Fixture::new(1);
    let flow = fixture.make_flow(Normal, 100, 5000);
    fixture.try_start(flow).unwrap();
    assert_eq!((fixture.lease.get_permit(), fixture.lease.is_idle()), (None, false));
}

#[test]
fn no_backlog_hides_a_blocking_kind() {
    let mut fixture = Fixture::new(0);
    for _ in 0..10 {
        let flow = fixture.make_cpu_flow(High, 5000);
        fixture.add_flow(flow);
    }
    assert!(!fixture.has_startable_flow());
    let request = fixture.make_flow(Normal, 100, 5000);
    fixture.add_flow(request);
    assert_eq!(fixture.start_next().unwrap().0, request);
}

#[test]
fn short_tasks_are_exempt_one_at_a_time_and_for_20_milliseconds_of_a_backlog() {
    let mut fixture = Fixture::new(0);
    let flow = fixture.make_cpu_flow(Normal, 100);
    fixture.add_flow(flow);
    fixture.now = 19_999;
    fixture.start_next().unwrap();
    assert_eq!(fixture.lease.get_permit(), Some(Permit::Exempt));
    assert!(!fixture.has_startable_flow());
    fixture.queue.release_permit(&fixture.lease);
    assert!(fixture.has_startable_flow());
    fixture.now = 20_000;
    assert!(!fixture.has_startable_flow());
}

#[test]
fn only_the_first_task_of_an_unmeasured_kind_is_exempt() {
    let mut fixture = Fixture::new(0);
    let flow = fixture.make_unmeasured_flow(Normal);
    let charge = fixture.try_start(flow).unwrap();
    assert_eq!(fixture.lease.longest_run_nanos(), 500_000_000);
    fixture.now = 1_000_000;
    assert!(fixture.try_start(flow).is_none());
    fixture.end_run(charge, 100, 100);
    assert!(fixture.try_start(flow).is_some());
}

#[test]
fn a_flow_loses_its_lead_after_one_second_without_a_start() {
    let mut fixture = Fixture::new(1);
    let flow = fixture.make_cpu_flow(Low, 100_000);
    fixture.add_flow(flow);
    fixture.start_next().unwrap();
    // The flows are visited every 125 ms.
    for (now, lead) in [(875_000, 6_400_000), (999_999, 6_400_000), (1_000_000, 0)] {
        fixture.queue.age_flows(make_time(now));
        assert_eq!(fixture.get_waiting_time(), START + lead);
    }
}

#[test]
fn aging_takes_no_credit_from_a_flow() {
    let mut fixture = Fixture::new(1);
    let flow = fixture.make_unmeasured_flow(High);
    fixture.add_flow(flow);
    fixture.queue.age_flows(make_time(0));
    assert_eq!(fixture.get_waiting_time(), START - 1000);
}

#[test]
fn a_pool_counts_as_waiting_until_its_last_flow_or_its_queue_is_gone() {
    let mut fixture = Fixture::new(0);
    let flow = fixture.make_cpu_flow(Low, 5000);
    let process = fixture.process.clone();
    let get_demand =
        |fixture: &Fixture| (fixture.get_waiting_time(), process.waiting_pool_count.get());
    fixture.add_flow(flow);
    assert_eq!([get_demand(&fixture), get_demand(&fixture)], [(START, 1); 2]);
    fixture.queue.remove_flow(flow);
    assert_eq!(get_demand(&fixture), (NOT_WAITING, 0));
    fixture.add_flow(flow);
    assert_eq!(get_demand(&fixture), (START, 1));
    drop(fixture.queue);
    assert_eq!(process.waiting_pool_count.get(), 0);
}

#[test]
fn the_queue_reports_what_the_sampler_has_published() {
    let fixture = Fixture::new(1);
    assert!(!fixture.queue.has_busy_tick_thread());
    assert_eq!(fixture.queue.get_sample_interval(), Duration::from_millis(1));
    fixture.process.busy_tick_count.set(1);
    fixture.process.sample_interval_nanos.set(3_000_000);
    assert!(fixture.queue.has_busy_tick_thread());
    assert_eq!(fixture.queue.get_sample_interval(), Duration::from_millis(3));
}

#[test]
fn only_a_kind_that_is_faster_than_a_wake_up_has_a_short_run_time() {
    let mut fixture = Fixture::new(1);
    let flows = [20, 30].map(|cpu_time| fixture.make_cpu_flow(Normal, cpu_time));
    assert_eq!(flows.map(|flow| fixture.queue.get_short_run_nanos(flow)), [Some(20_000), None]);
}

#[test]
fn flow_indices_are_dense() {
    let flows =
        (0..4).flat_map(|kind| [Low, Normal, High].map(|priority| FlowId::new(kind, priority)));
    assert!(flows.map(FlowId::get_index).eq(0..12));
}
