//! Loom models of the combining mutex and the weighted `Arc`.

use std::sync::Arc;

use super::{AtomicBool, CombiningGuard, CombiningMutex, Relaxed, WeightedArc, model, spawn};

#[test]
fn request_racing_the_holder() {
    model(5, || {
        let shared = Arc::new((CombiningMutex::<bool>::default(), AtomicBool::new(false)));
        let copy_flag = |flag: &AtomicBool, mut copy: CombiningGuard<'_, bool>| {
            *copy |= flag.load(Relaxed);
        };
        let other = shared.clone();
        let holder = spawn(move || {
            // Loom fails a `try_lock` only if something else races while the lock is held.
            let hold_lock = |_: &mut bool| {
                other.1.load(Relaxed);
                loom::thread::yield_now();
            };
            other.0.update_value(hold_lock, |copy| copy_flag(&other.1, copy));
        });
        shared.1.store(true, Relaxed);
        shared.0.request_operation(|copy| copy_flag(&shared.1, copy));
        holder.join().unwrap();
        assert!(shared.0.update_value(|copy| *copy, |_| ()));
    });
}

/// One thread may take and drop a reference that the other has just added to the count.
#[test]
fn weighted_references_racing_a_refill() {
    model(4, || {
        let drop_counter = Arc::new(());
        let handle = Arc::new(WeightedArc::new(drop_counter.clone()));
        let shared = handle.clone();
        let other = spawn(move || {
            drop(shared.take_reference());
            shared.take_reference()
        });
        drop(handle.take_reference());
        let last = other.join().unwrap();
        let reader = spawn(move || assert_eq!(Arc::strong_count(&last), 2));
        drop(handle);
        reader.join().unwrap();
        assert_eq!(Arc::strong_count(&drop_counter), 1);
    });
}
