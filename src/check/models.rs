//! Loom models of a round. Checks write to loom's cells, so an access outside the round is caught.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::Control;
use super::registry::RoundRegistry;
use crate::sync::{Parker, UnsafeCell, model, spawn};

struct BorrowedCounter(UnsafeCell<u32>);

// SAFETY: loom fails the model if two accesses race.
unsafe impl Sync for BorrowedCounter {}

impl BorrowedCounter {
    fn new() -> Self {
        Self(UnsafeCell::new(0))
    }

    /// Returns the previous count.
    fn increment(&self) -> u32 {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe { value.replace(*value + 1) })
    }
}

fn run_with_worker(body: impl FnOnce(&Arc<RoundRegistry>)) {
    let registry = Arc::new(RoundRegistry::new(1, 1, 2));
    let shared = registry.clone();
    let handle = registry.register_worker();
    let worker = spawn(move || shared.run_worker(&handle));
    body(&registry);
    registry.stop_workers();
    worker.join().unwrap();
}

/// The producer waits for its check, so only a worker can run it. After the first round, that worker
/// may be about to park.
#[test]
fn round_start() {
    model(2, || {
        run_with_worker(|registry| {
            Control::<()>::run_round(registry, |control| Ok(control.add([|| Ok(())]))).unwrap();
            let counter = BorrowedCounter::new();
            let has_run = Parker::default();
            let verdict = Control::<()>::run_round(registry, |control| {
                counter.increment();
                control.add([|| {
                    counter.increment();
                    has_run.unpark();
                    Ok(())
                }]);
                while !has_run.park(None) {}
                Ok(())
            });
            assert_eq!((verdict, counter.increment()), (Ok(()), 2));
        });
    });
}

#[test]
fn round_end() {
    model(2, || {
        run_with_worker(|registry| {
            for _ in 0..2 {
                let counters = [BorrowedCounter::new(), BorrowedCounter::new()];
                let verdict = Control::<()>::run_round(registry, |control| {
                    control.add([|| {
                        counters[0].increment();
                        Ok(())
                    }]);
                    control.add([|| {
                        counters[1].increment();
                        Ok(())
                    }]);
                    Ok(())
                });
                assert_eq!(
                    (verdict, counters.map(|counter| counter.increment())),
                    (Ok(()), [1, 1])
                );
            }
        });
    });
}

/// Three checks exceed `MAX_EAGER_CHECK_COUNT`, so the caller runs one and then wakes the worker.
#[test]
fn the_earliest_failure_wins() {
    model(2, || {
        run_with_worker(|registry| {
            let verdict = Control::run_round(registry, |control| {
                control.add(
                    (0..3).map(|number| move || if number == 0 { Ok(()) } else { Err(number) }),
                );
                Err::<(), _>(3)
            });
            assert_eq!(verdict, Err(1));
        });
    });
}
