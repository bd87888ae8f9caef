//! Loom models of the queue. A segment has two slots here.

use std::iter;

use super::{Consumer, new_queue};
use crate::sync::{Parker, model, spawn};

fn pop_all(consumer: &mut Consumer<u32>) -> Vec<u32> {
    consumer.refresh_tail();
    iter::from_fn(|| consumer.pop_value()).collect()
}

/// The first producer stops between reserving its slot and filling it.
#[test]
fn a_stalled_producer() {
    model(4, || {
        let (producer, mut consumer) = new_queue();
        let resume = std::sync::Arc::<Parker>::default();
        let shared = producer.clone();
        let resumed = resume.clone();
        let stalled = spawn(move || {
            shared.push(|| {
                while !resumed.park(None) {}
                1
            });
            shared.push(|| 3);
        });
        producer.push(|| 2);
        assert_eq!(pop_all(&mut consumer), [2], "the value behind the stalled slot was not popped");
        resume.unpark();
        let mut values = pop_all(&mut consumer);
        stalled.join().unwrap();
        values.extend(pop_all(&mut consumer));
        assert_eq!(values, [1, 3]);
    });
}

/// One producer may be anywhere in `enter_segment` while segments are recycled.
#[test]
fn segment_reuse_under_a_late_producer() {
    model(3, || {
        let (producer, mut consumer) = new_queue();
        for value in 1..=2 {
            producer.push(|| value);
        }
        let shared = producer.clone();
        let late = spawn(move || shared.push(|| 0));
        let mut values = Vec::new();
        for value in 3..=7 {
            producer.push(|| value);
            values.extend(pop_all(&mut consumer));
        }
        late.join().unwrap();
        values.extend(pop_all(&mut consumer));
        assert_eq!(values.len(), 8);
        assert!(values.into_iter().filter(|&value| value != 0).eq(1..=7));
    });
}

/// Another thread writes to a claimed slot and releases it while segments are recycled.
#[test]
fn segment_reuse_under_a_slow_worker() {
    model(3, || {
        let (producer, mut consumer) = new_queue();
        for value in 1..=3 {
            producer.push(|| value);
        }
        consumer.refresh_tail();
        let claimed = [consumer.claim_early(2).unwrap(), consumer.pop().unwrap()];
        let worker = spawn(move || {
            claimed.map(|mut value| {
                *value *= 10;
                value.into_inner()
            })
        });
        let mut values = Vec::new();
        for value in 4..=9 {
            producer.push(|| value);
            values.extend(pop_all(&mut consumer));
        }
        assert_eq!((worker.join().unwrap(), values), ([30, 10], vec![2, 4, 5, 6, 7, 8, 9]));
    });
}
