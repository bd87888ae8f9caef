//! Claims from a deterministic pool as a thread of a real one does, so that tasks can stay in the
//! buffered queue. A deterministic pool's own tick examines them all first.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::scheduler::Intake;
use crate::threads::{WakeHint, WorkSource};
use crate::worker::WorkerContext;
use crate::{Config, ManualClock, Priority, TaskOptions, ThreadPool, Worker, task};

const DELAY: Duration = Duration::from_millis(10);

struct Fixture {
    pool: ThreadPool,
    clock: ManualClock,
    run_order: Arc<Mutex<Vec<u32>>>,
    run_time: Duration,
}

impl Fixture {
    /// Each task takes `run_time` on the pool's clock.
    fn new(run_time: Duration) -> Self {
        let clock = ManualClock::new();
        let pool = ThreadPool::deterministic_with_clock(Config::default(), &clock).unwrap();
        Self { pool, clock, run_order: Arc::default(), run_time }
    }

    fn add_tasks(&self, numbers: impl IntoIterator<Item = u32>, options: TaskOptions) {
        for number in numbers {
            let clock = self.clock.clone();
            let run_order = self.run_order.clone();
            let run_time = self.run_time;
            let run = move || {
                run_order.lock().push(number);
                clock.advance(run_time);
            };
            self.pool.add_task_with(task(run), options.clone()).unwrap();
        }
    }

    /// Examines the tasks below `end_index`, and returns how many could start.
    fn examine_tasks(&self, end_index: u64) -> usize {
        self.pool.registry().scheduler.drain_inbox(end_index)
    }

    /// Runs one task, if one can start, and returns the hint of its claim.
    fn run_next_task(&self, intake: Intake) -> Option<WakeHint> {
        let registry = self.pool.registry();
        let mut context = WorkerContext::new(registry, registry.counters.get_record(0));
        let task = context.claim_task(intake)?;
        let mut worker = Worker::new((), registry.clock.clone(), registry.lifecycle.clone());
        context.run_task(task, &mut worker, intake);
        context.release_work();
        Some(context.get_hint())
    }

    /// Returns the numbers of the tasks that have run since the last call.
    fn run_all_tasks(&self, intake: Intake) -> Vec<u32> {
        while self.run_next_task(intake).is_some() {}
        std::mem::take(&mut self.run_order.lock())
    }
}

#[test]
fn an_unblocked_task_follows_the_tasks_that_are_buffered_and_precedes_later_ones() {
    let fixture = Fixture::new(Duration::ZERO);
    fixture.add_tasks(0..2, TaskOptions::new().key(7));
    fixture.add_tasks(2..5, TaskOptions::new());
    fixture.examine_tasks(2);
    fixture.run_next_task(Intake::Fresh);
    fixture.examine_tasks(0);
    fixture.add_tasks([5], TaskOptions::new());
    assert_eq!(fixture.run_all_tasks(Intake::Fresh), [0, 2, 3, 4, 1, 5]);
}

#[test]
fn a_high_priority_task_with_a_key_is_found_beyond_the_cached_tail() {
    let fixture = Fixture::new(Duration::ZERO);
    fixture.add_tasks(0..2, TaskOptions::new());
    fixture.examine_tasks(0);
    fixture.add_tasks([2], TaskOptions::new().key(7));
    fixture.add_tasks([3], TaskOptions::new().key(7).priority(Priority::High));
    assert_eq!(fixture.run_all_tasks(Intake::Cached), [2, 3, 0, 1]);
}

#[test]
fn a_low_priority_task_does_not_overtake_one_beyond_the_cached_tail() {
    let fixture = Fixture::new(Duration::ZERO);
    fixture.add_tasks([0], TaskOptions::new().priority(Priority::Low));
    fixture.examine_tasks(u64::MAX);
    fixture.add_tasks([1], TaskOptions::new());
    assert_eq!(fixture.run_all_tasks(Intake::Cached), [1, 0]);
}

#[test]
fn a_claim_fires_due_timers_unless_its_intake_is_closed() {
    let fixture = Fixture::new(Duration::ZERO);
    fixture.add_tasks([0], TaskOptions::new().delay(DELAY));
    assert_eq!(fixture.examine_tasks(u64::MAX), 0);
    fixture.clock.advance(DELAY);
    assert!(fixture.run_next_task(Intake::Closed).is_none());
    assert_eq!(fixture.run_all_tasks(Intake::Fresh), [0]);
}

#[test]
fn a_claim_leaves_most_of_a_flood_of_timers_for_later_ones() {
    for are_examined in [false, true] {
        let fixture = Fixture::new(Duration::ZERO);
        fixture.add_tasks([0], TaskOptions::new());
        fixture.add_tasks(1..=1000, TaskOptions::new().delay(DELAY));
        fixture.examine_tasks(if are_examined { u64::MAX } else { 1 });
        fixture.clock.advance(DELAY);
        fixture.run_next_task(Intake::Fresh);
        assert!(fixture.pool.stats().waiting.delay > 900);
        assert_eq!(fixture.run_all_tasks(Intake::Fresh).len(), 1001);
    }
}

#[test]
fn a_timer_is_armed_although_tasks_of_high_priority_are_waiting() {
    let fixture = Fixture::new(Duration::ZERO);
    fixture.add_tasks([0], TaskOptions::new().delay(DELAY));
    fixture.add_tasks(1..=3, TaskOptions::new().priority(Priority::High));
    fixture.run_next_task(Intake::Fresh);
    assert_eq!(
        fixture.pool.registry().scheduler.get_next_timer().to_instant(),
        fixture.clock.now() + DELAY
    );
}

#[test]
fn only_tasks_that_could_start_are_counted_as_startable() {
    let fixture = Fixture::new(Duration::ZERO);
    fixture.add_tasks(0..3, TaskOptions::new().key(7));
    fixture.add_tasks(3..5, TaskOptions::new().delay(DELAY));
    fixture.add_tasks(5..7, TaskOptions::new().priority(Priority::Low));
    assert_eq!(fixture.examine_tasks(u64::MAX), 3);
    assert_eq!(fixture.pool.registry().scheduler.count_startable(), 3);
}

#[test]
fn a_long_task_asks_for_another_worker_if_there_is_a_backlog() {
    let fixture = Fixture::new(DELAY);
    fixture.add_tasks(0..2, TaskOptions::new());
    assert!(matches!(
        fixture.run_next_task(Intake::Fresh),
        Some(WakeHint::Long { has_backlog: true })
    ));
    assert!(matches!(
        fixture.run_next_task(Intake::Fresh),
        Some(WakeHint::Long { has_backlog: false })
    ));
}

#[test]
fn short_tasks_are_worth_one_more_worker_for_each_240_microseconds_of_backlog() {
    // Tasks under 1 µs are limited by the scheduler's lock.
    for (run_nanos, backlog_count, expected) in
        [(10_000, 0, 1), (10_000, 47, 2), (10_000, 48, 3), (999, 900, 1)]
    {
        let fixture = Fixture::new(Duration::from_nanos(run_nanos));
        fixture.add_tasks(0..backlog_count + 2, TaskOptions::new());
        fixture.run_next_task(Intake::Fresh);
        let Some(WakeHint::Short { has_backlog, useful_worker_count }) =
            fixture.run_next_task(Intake::Fresh)
        else {
            panic!("a run of {run_nanos} ns is short");
        };
        assert_eq!((has_backlog, useful_worker_count), (backlog_count > 0, expected));
    }
}
