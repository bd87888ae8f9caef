//! Loom models of a group's permits. Time does not advance here, so no reservation expires.

use std::sync::Arc;

use super::{GateState, Listener, Notice, Notices, TaskGroup};
use crate::sync::{AtomicUsize, Parker, SeqCst, model, spawn};

/// A notice unparks the pool's only worker.
#[derive(Default)]
struct ModelListener(Parker);

impl Listener for ModelListener {
    fn notify(&self, notice: Notice) {
        assert!(matches!(notice, Notice::GateOpened(_)));
        self.0.unpark();
    }
}

/// Uses `group` as a pool's scheduler does.
struct ModelPool {
    group: TaskGroup,
    listener: Arc<ModelListener>,
}

impl ModelPool {
    fn new(group: &TaskGroup) -> Self {
        Self { group: group.clone(), listener: Arc::default() }
    }

    fn get_listener(&self) -> Arc<dyn Listener> {
        self.listener.clone()
    }

    fn try_acquire_permit(&self) -> bool {
        self.group.acquire_permit(&self.get_listener()) == GateState::Open
    }

    /// Retries only after a notice, so a lost notice shows as a deadlock.
    fn wait_for_permit(&self) {
        while !self.try_acquire_permit() {
            while !self.listener.0.park(None) {}
        }
    }

    fn release_permit(&self) {
        let mut notices = Notices::new();
        self.group.release_permit(&self.get_listener(), &mut notices);
        for (listener, notice) in notices {
            listener.notify(notice);
        }
    }
}

/// Two pools run two tasks each, while a third holds all of `max_running` permits but one.
fn check_group_limit(max_running: usize) {
    model(3, move || {
        let group = TaskGroup::with_max_running(max_running);
        let holder = ModelPool::new(&group);
        for _ in 1..max_running {
            assert!(holder.try_acquire_permit());
        }
        let running_count = Arc::new(AtomicUsize::new(max_running - 1));
        let workers = [ModelPool::new(&group), ModelPool::new(&group)].map(|pool| {
            let running_count = running_count.clone();
            spawn(move || {
                for _ in 0..2 {
                    pool.wait_for_permit();
                    assert!(running_count.fetch_add(1, SeqCst) < max_running);
                    running_count.fetch_sub(1, SeqCst);
                    pool.release_permit();
                }
            })
        });
        for worker in workers {
            worker.join().unwrap();
        }
    });
}

#[test]
fn two_pools_never_exceed_the_group_limit() {
    check_group_limit(1);
    check_group_limit(2);
}

/// A pool either gets the released permit, or is notified and gets it at its next attempt.
#[test]
fn group_release_racing_a_refusal() {
    model(4, || {
        let group = TaskGroup::with_max_running(1);
        let holder = ModelPool::new(&group);
        let contender = ModelPool::new(&group);
        assert!(holder.try_acquire_permit());
        let releaser = spawn(move || holder.release_permit());
        contender.wait_for_permit();
        releaser.join().unwrap();
    });
}

/// The pool that does not get the first release must be notified of the second.
#[test]
fn group_release_racing_two_refusals() {
    model(3, || {
        let group = TaskGroup::with_max_running(1);
        let holder = ModelPool::new(&group);
        assert!(holder.try_acquire_permit());
        let workers = [ModelPool::new(&group), ModelPool::new(&group)].map(|pool| {
            spawn(move || {
                pool.wait_for_permit();
                pool.release_permit();
            })
        });
        holder.release_permit();
        for worker in workers {
            worker.join().unwrap();
        }
    });
}

/// A release reserves the permit for the refused pool, so the releasing one cannot take it again.
#[test]
fn reserved_permit_racing_the_releasing_pool() {
    model(4, || {
        let group = TaskGroup::with_max_running(1);
        let holder = ModelPool::new(&group);
        let contender = ModelPool::new(&group);
        assert!(holder.try_acquire_permit());
        assert!(!contender.try_acquire_permit());
        let worker = spawn(move || contender.wait_for_permit());
        holder.release_permit();
        assert!(!holder.try_acquire_permit());
        worker.join().unwrap();
    });
}
