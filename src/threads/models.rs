//! Loom models of the supervisor's parker, and of its takeover from a worker that runs short tasks.

use std::sync::Arc;

use super::{DeadlineParker, ThreadLists, WakeHint, WorkSource, WorkerSet};
use crate::clock::Time;
use crate::sync::{AtomicBool, AtomicUsize, SeqCst, model, spawn};

/// The owner sees the timer in its step, sees the deadline before it parks, or is unparked.
#[test]
fn deadline_request_racing_park() {
    model(4, || {
        let shared = Arc::new((DeadlineParker::default(), AtomicBool::new(false)));
        let (other, (parker, has_timer)) = (shared.clone(), &*shared);

        let requester = spawn(move || {
            other.1.store(true, SeqCst);
            other.0.unpark_by(Time::ZERO);
        });
        while parker.run_and_park(|| (!has_timer.load(SeqCst)).then_some(Time::NEVER)) {}
        requester.join().unwrap();
    });
}

/// A count of queued tasks, which all appear to be short.
struct ShortTasks<'t>(&'t AtomicUsize);

impl WorkSource for ShortTasks<'_> {
    type Work = ();

    fn poll_work(&mut self) -> Option<()> {
        self.0.try_update(SeqCst, SeqCst, |count| count.checked_sub(1)).ok().map(drop)
    }

    fn get_hint(&self) -> WakeHint {
        WakeHint::Short { has_backlog: true, useful_worker_count: 1 }
    }

    fn count_waiting(&mut self) -> usize {
        self.0.load(SeqCst)
    }
}

/// However the revocation interleaves with the worker's own changes, the worker is counted exactly
/// once, so a producer requests a worker afterwards.
#[test]
fn revocation_racing_a_short_run() {
    model(4, || {
        let workers = Arc::new(WorkerSet::new(2, Arc::default()));
        let (handle, shared) =
            (workers.update_lists(ThreadLists::register_worker), workers.clone());
        let mut tasks = ShortTasks(&AtomicUsize::new(2));
        workers.find_work(&handle, &mut tasks).unwrap();
        let supervisor = spawn(move || shared.revoke_short_runs(|_| true));
        workers.find_work(&handle, &mut tasks).unwrap();
        workers.stop_searching(&handle, &mut tasks);
        supervisor.join().unwrap();
        workers.notify_worker();
        assert!(workers.is_worker_requested());
    });
}
