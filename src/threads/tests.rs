//! The wake protocol with an injected core count.

use std::cell::RefCell;
use std::sync::Arc;

use super::{ThreadLists, WorkSource, WorkerHandle, WorkerSet};
use crate::clock::Time;

/// A queue of tasks that never end.
struct Backlog(usize);

impl WorkSource for Backlog {
    type Work = ();

    fn poll_work(&mut self) -> Option<()> {
        self.0 = self.0.checked_sub(1)?;
        Some(())
    }

    fn count_waiting(&mut self) -> usize {
        self.0
    }
}

fn make_parked_workers(core_count: usize, count: usize) -> (WorkerSet, Vec<Arc<WorkerHandle>>) {
    let workers = WorkerSet::new(core_count, Arc::default());
    let handles = Vec::from_fn(count, |_| workers.update_lists(ThreadLists::register_worker));
    for handle in &handles {
        workers.update_lists(|lists| lists.push_free(handle, Time::ZERO));
    }
    (workers, handles)
}

/// In one step, each worker that was unparked in the previous step takes a task. Returns the
/// number of steps until every task has started, and the number of workers woken.
fn count_wake_up_steps(core_count: usize, task_count: usize) -> (usize, usize) {
    let (workers, handles) = make_parked_workers(core_count, 64);
    let mut backlog = Backlog(task_count);
    let mut step_count = 0;
    workers.notify_worker();
    while backlog.0 > 0 {
        let is_unparked =
            |handle: &&Arc<WorkerHandle>| handle.parker.park(Some(Default::default()));
        let unparked: Vec<_> = handles.iter().filter(is_unparked).collect();
        assert!(!unparked.is_empty(), "{} tasks are stranded", backlog.0);
        unparked.iter().for_each(|handle| workers.find_work(handle, &mut backlog).unwrap());
        step_count += 1;
    }
    (step_count, 64 - workers.update_lists(|lists| lists.free_count()))
}

#[test]
fn sixty_four_workers_start_in_a_logarithmic_number_of_steps() {
    let (step_count, woken_count) = count_wake_up_steps(64, 64);
    assert!(step_count <= 7 && woken_count == 64, "{step_count} steps, {woken_count} workers");
    assert_eq!(count_wake_up_steps(64, 5).1, 5, "no more workers wake than there are tasks");
    assert_eq!(count_wake_up_steps(2, 64), (64, 64));
}

#[test]
fn workers_above_the_spinner_limit_poll_once_and_park() {
    struct Empty<'a>(&'a RefCell<usize>, &'a WorkerSet);

    impl WorkSource for Empty<'_> {
        type Work = ();

        fn poll_work(&mut self) -> Option<()> {
            *self.0.borrow_mut() += 1;
            None
        }

        fn count_waiting(&mut self) -> usize {
            0
        }

        fn on_park(&mut self, _: Time) {
            self.1.update_lists(|lists| lists.stop_workers_above(0));
        }
    }

    let count_polls = |searching_count| {
        let (workers, handles) = make_parked_workers(64, searching_count);
        let poll_count = RefCell::new(0);
        (0..searching_count).for_each(|_| assert!(workers.wake_additional_worker()));
        assert!(workers.find_work(&handles[0], &mut Empty(&poll_count, &workers)).is_none());
        poll_count.into_inner()
    };
    assert_eq!([4, 5].map(count_polls), [4, 1]);
}
