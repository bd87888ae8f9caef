//! Loom models of the permit protocol.

use std::sync::Arc;

use super::permits::{Capacity, Lease, Permit, Permits};
use crate::sync::{model, spawn};

fn make_one_permit() -> Arc<Permits> {
    let permits = Permits::default();
    permits.set_capacity(Capacity { regular_count: 1, total_count: 1 });
    Arc::new(permits)
}

#[test]
fn two_workers_racing_for_the_last_permit() {
    model(4, || {
        let permits = make_one_permit();
        let shared = permits.clone();
        let other = spawn(move || shared.try_acquire(&Lease::default(), Permit::Borrowed));
        let is_acquired = permits.try_acquire(&Lease::default(), Permit::Regular);
        assert_ne!(is_acquired, other.join().unwrap());
    });
}

/// However the sampler's changes interleave with the worker's, exactly one permit is left.
#[test]
fn sampler_racing_a_release() {
    model(4, || {
        let permits = make_one_permit();
        let lease = Arc::new(Lease::default());
        assert!(permits.try_acquire(&lease, Permit::Regular));
        let shared_permits = permits.clone();
        let shared_lease = lease.clone();
        let sampler = spawn(move || {
            shared_permits.expire(&shared_lease, Permit::Regular);
            shared_permits.recount(&shared_lease);
        });
        permits.start_uncounted(&lease);
        permits.release(&lease);
        sampler.join().unwrap();
        assert!(permits.try_acquire(&Lease::default(), Permit::Regular));
        assert!(!permits.try_acquire(&Lease::default(), Permit::Regular));
    });
}

/// The count is never too low, so releasing a recounted lease cannot free another worker's permit.
#[test]
fn recount_racing_an_acquisition() {
    model(4, || {
        let permits = make_one_permit();
        assert!(permits.try_acquire(&Lease::default(), Permit::Regular));
        let lease = Arc::new(Lease::default());
        permits.start_uncounted(&lease);
        let shared_permits = permits.clone();
        let shared_lease = lease.clone();
        let sampler = spawn(move || shared_permits.recount(&shared_lease));
        permits.release(&lease);
        assert!(!permits.try_acquire(&lease, Permit::Regular));
        sampler.join().unwrap();
    });
}
