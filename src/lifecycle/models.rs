//! Loom models of a pool's phase, and of the admissions that race its changes.

use std::sync::Arc;

use super::{Event, Lifecycle, Phase, ShutdownPolicy};
use crate::admission::Admission;
use crate::clock::Time;
use crate::context::{PoolId, ThreadContext};
use crate::error::Refusal;
use crate::sync::{model, spawn};
use crate::threads::DeadlineParker;

/// The components of a pool that read or change its phase.
struct ModelPool {
    pool_id: PoolId,
    lifecycle: Arc<Lifecycle>,
    admission: Admission,
    supervisor: Arc<DeadlineParker>,
}

impl ModelPool {
    fn new() -> Arc<Self> {
        let lifecycle = Arc::<Lifecycle>::default();
        let supervisor = Arc::<DeadlineParker>::default();
        let admission = Admission::new(lifecycle.clone(), supervisor.clone());
        admission.set_max_pending(usize::MAX);
        Arc::new(Self { pool_id: PoolId::allocate(), lifecycle, admission, supervisor })
    }

    /// Returns whether the phase has changed.
    fn apply_event(&self, event: Event) -> bool {
        self.lifecycle.apply_event(event, self.admission.ended_count())
    }

    fn begin_drop(&self) {
        self.lifecycle.set_policy(ShutdownPolicy::for_drop(self.pool_id, Time::ZERO));
        assert!(self.apply_event(Event::Drop));
    }
}

/// A task is either refused, or included in the count that the shutdown reads.
#[test]
fn admission_racing_shutdown() {
    model(4, || {
        let pool = ModelPool::new();
        let producers =
            [pool.clone(), pool.clone()].map(|pool| spawn(move || pool.admission.try_admit(None)));
        pool.lifecycle.set_policy(ShutdownPolicy::for_shutdown(&[], Time::ZERO, Time::NEVER));
        assert!(pool.apply_event(Event::Shutdown));
        let pending_count = pool.admission.pending_count();
        let mut task_numbers = Vec::new();
        for producer in producers {
            match producer.join().unwrap() {
                Ok(task_number) => task_numbers.push(task_number),
                Err(refusal) => assert_eq!(refusal, Refusal::ShutDown),
            }
        }
        task_numbers.sort_unstable();
        assert_eq!(task_numbers, Vec::from_iter(0..pending_count));
        assert_eq!(pool.lifecycle.get_phase(), Phase::Closing);
    });
}

/// A dropped pool either refuses a follow-up task, or stays in a phase that runs it.
#[test]
fn follow_up_racing_drained() {
    model(4, || {
        let pool = ModelPool::new();
        pool.begin_drop();
        let shared = pool.clone();
        let producer = spawn(move || {
            let _context = ThreadContext::Task(shared.pool_id).enter();
            shared.admission.try_admit(None).is_ok()
        });
        pool.apply_event(Event::Drained);
        let is_accepted = producer.join().unwrap();
        let expected_phase = if is_accepted { Phase::Dropped } else { Phase::Abandoned };
        assert_eq!(pool.lifecycle.get_phase(), expected_phase);
        assert_eq!(pool.admission.pending_count(), u64::from(is_accepted));
    });
}

/// Either the supervisor sees that the last task has ended, or that task's worker unparks it.
#[test]
fn last_task_racing_drop() {
    model(4, || {
        let pool = ModelPool::new();
        pool.admission.try_admit(None).unwrap();
        let shared = pool.clone();
        let worker = spawn(move || shared.admission.end_tasks(1));
        pool.begin_drop();
        let run_step = || (!pool.apply_event(Event::Drained)).then_some(Time::NEVER);
        while pool.supervisor.run_and_park(run_step) {}
        assert_eq!(pool.lifecycle.get_phase(), Phase::Abandoned);
        worker.join().unwrap();
    });
}

/// The phase after `first` and then `second`, and whether each of them has changed it.
fn apply_in_order(initial: Phase, first: Event, second: Event) -> (Phase, bool, bool) {
    let intermediate = initial.apply_event(first);
    let last = intermediate.apply_event(second);
    (last, intermediate != initial, last != intermediate)
}

fn check_racing_events(earlier_events: &'static [Event], first: Event, second: Event) {
    model(4, move || {
        let lifecycle = Arc::<Lifecycle>::default();
        lifecycle.try_accept(|_, _| Ok::<_, !>(())).unwrap();
        for &event in earlier_events {
            assert!(lifecycle.apply_event(event, 1));
        }
        let initial = lifecycle.get_phase();
        let shared = lifecycle.clone();
        let other = spawn(move || shared.apply_event(second, 1));
        let is_first_applied = lifecycle.apply_event(first, 1);
        let is_second_applied = other.join().unwrap();
        let phase = lifecycle.get_phase();
        assert!(
            apply_in_order(initial, first, second) == (phase, is_first_applied, is_second_applied)
                || apply_in_order(initial, second, first)
                    == (phase, is_second_applied, is_first_applied),
            "from {initial:?}, {first:?} returned {is_first_applied} and {second:?} returned \
             {is_second_applied}, and the phase is {phase:?}"
        );
        assert_eq!(lifecycle.accepted_count(), 1);
    });
}

/// In every phase, any two events have the results of one of their two sequential orders.
#[test]
fn racing_events_are_linearizable() {
    use Event::{Deadline, Drained, Drop, GraceEnded, Reported, Shutdown};

    const EVENTS: [Event; 6] = [Shutdown, Deadline, GraceEnded, Reported, Drop, Drained];
    const PATH_TO_EACH_PHASE: [&[Event]; Phase::ALL.len()] = [
        &[],
        &[Shutdown],
        &[Shutdown, Deadline],
        &[Shutdown, Deadline, GraceEnded],
        &[Shutdown, Deadline, GraceEnded, Reported],
        &[Drop],
        &[Drop, Drained],
    ];
    for earlier_events in PATH_TO_EACH_PHASE {
        for first in EVENTS {
            for second in EVENTS {
                check_racing_events(earlier_events, first, second);
            }
        }
    }
}
