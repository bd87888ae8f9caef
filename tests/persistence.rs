//! Snapshots, deltas and trades against a store that stalls, fails and drops its connections, in a
//! pool that is shut down at a random moment.
//!
//! `TICKPOOL_STRESS_POOLS` sets the length of the run and `TICKPOOL_STRESS_SEED` its choices.

mod support;

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use support::*;
use tickpool::{Config, Priority, RetryPolicy, ThreadPool, Worker, write_with_retry};

const KEY_COUNT: u64 = 5;
const POLICY: RetryPolicy = RetryPolicy::exponential(Duration::from_micros(100), millis(20));

#[derive(Clone, Debug)]
struct Write {
    number: usize,
    keys: Vec<u64>,
    is_snapshot: bool,
}

struct Store {
    random: Rng,
    /// One attempt in this many triggers each kind of fault.
    fault_interval: u32,
    down_until: Instant,
    /// Connections from an earlier generation are broken.
    generation: u32,
    stored: Vec<Write>,
}

fn attempt_write(
    store: &Mutex<Store>,
    worker: &mut Worker<u32>,
    write: &Write,
) -> Result<(), &'static str> {
    let mut state = store.lock().unwrap();
    let fault_interval = state.fault_interval;
    let duration = Duration::from_micros(state.random.u64(..3000));
    match state.random.u32(..fault_interval) {
        0 => state.down_until = Instant::now() + duration,
        1 => state.generation += 1,
        2 => return Err("deadlock detected"),
        3 => {
            drop(state);
            thread::sleep(duration);
            state = store.lock().unwrap();
        }
        _ => {}
    }
    if Instant::now() < state.down_until || *worker.resource() != state.generation {
        worker.rebuild_resource();
        return Err("connection reset");
    }
    state.stored.push(write.clone());
    Ok(())
}

/// The failures that callbacks have received, in order.
#[derive(Default)]
struct Reports {
    failed: Vec<Write>,
    superseded: Vec<usize>,
}

/// Returns how many writes were stored, and how many were reported as failed.
fn run_pool(seed: u64) -> [usize; 2] {
    let mut random = Rng::with_seed(seed);
    let fault_interval = random.u32(6..60);
    let down_until = Instant::now();
    let store = Arc::new(Mutex::new(Store {
        random: random.fork(),
        fault_interval,
        down_until,
        generation: 0,
        stored: Vec::new(),
    }));
    let shared = store.clone();
    let max_create = random.usize(1..=4);
    let connect = move || {
        let state = shared.lock().unwrap();
        if Instant::now() < state.down_until {
            Err("connection refused")
        } else {
            Ok(state.generation)
        }
    };
    let config = Config::default()
        .max_create(max_create)
        .max_pending(random.usize(20..200))
        .protect_tick(random.bool());
    let mut pool = ThreadPool::with_resource(config, connect).unwrap();
    let mut accepted = Vec::<Write>::new();
    let mut reports = Reports::default();
    for _ in 0..random.usize(..150) {
        let kind = random.u8(..6);
        let first_key = random.u64(..KEY_COUNT);
        let mut keys = vec![first_key];
        if kind == 0 {
            keys.push(random.u64(..KEY_COUNT));
        }
        let write = Write { number: accepted.len(), keys, is_snapshot: kind >= 3 };
        let priority = [Priority::Low, Priority::Normal, Priority::High][random.usize(..3)];
        let options = with_priority(priority).keys(write.keys.iter().copied());
        let options = if write.is_snapshot { options.replace_pending() } else { options };
        let store = store.clone();
        let task = write_with_retry(POLICY, write.clone(), move |worker, write| {
            attempt_write(&store, worker, write)
        });
        let task = task.on_completed(|reports: &mut Reports, result| match result {
            Ok(()) => {}
            Err(failure) if failure.is_superseded() => reports.superseded.push(failure.data.number),
            Err(failure) => reports.failed.push(failure.data),
        });
        if pool.add_task_with(task, options).is_ok() {
            accepted.push(write);
        }
        match random.u8(..30) {
            0 => thread::sleep(Duration::from_micros(300)),
            1..4 => drop(pool.tick(&mut reports)),
            _ => {}
        }
    }
    let report = pool.shutdown(&mut reports, Duration::from_micros(random.u64(..200).pow(2)));

    // A write that was still running is named with its keys, and precedes the reported ones.
    let mut late_reports = Reports::default();
    wait_until(|| {
        pool.tick(&mut late_reports);
        pool.stats().pending_tasks == 0
    });
    for write in &late_reports.failed {
        assert!(
            report
                .still_running
                .iter()
                .any(|task| write.keys.iter().all(|key| task.keys.contains(key))),
            "seed {seed}"
        );
    }
    let stored = &store.lock().unwrap().stored;
    for key in 0..KEY_COUNT {
        let has_key = |write: &&Write| write.keys.contains(&key);
        let accepted: Vec<_> = accepted.iter().filter(has_key).collect();
        let is_superseded = |write: &Write| reports.superseded.contains(&write.number);
        for (index, write) in accepted.iter().enumerate().filter(|(_, write)| is_superseded(write))
        {
            assert!(write.is_snapshot && accepted[index + 1].is_snapshot, "seed {seed}: {write:?}");
        }
        let expected =
            accepted.iter().filter(|write| !is_superseded(write)).map(|write| write.number);
        let actual = stored
            .iter()
            .chain(&late_reports.failed)
            .chain(&reports.failed)
            .filter(has_key)
            .map(|write| write.number);
        assert_eq!(Vec::from_iter(actual), Vec::from_iter(expected), "seed {seed}, key {key}");
    }
    [stored.len(), reports.failed.len()]
}

#[test]
fn the_stored_and_then_the_reported_writes_are_the_accepted_sequence() {
    let (first_seed, pool_count) = get_stress_settings(400);
    let counts = (0..pool_count).map(|index| run_pool(first_seed.wrapping_add(index)));
    let [stored_count, failed_count] =
        counts.fold([0, 0], |sum, counts| [sum[0] + counts[0], sum[1] + counts[1]]);
    println!(
        "{pool_count} pools from seed {first_seed}: {stored_count} writes stored, {failed_count} reported"
    );
    assert!(pool_count < 100 || stored_count > 0 && failed_count > 0);
}
