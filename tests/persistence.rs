//! Snapshots, deltas and trades, as batched writes and as ordinary keyed tasks, against a store that
//! stalls, fails, rejects rows and drops its connections, in a pool that is shut down at a random
//! moment.
//!
//! `TICKPOOL_STRESS_POOLS` sets the length of the run and `TICKPOOL_STRESS_SEED` its choices.

mod support;

use std::collections::{BTreeMap, HashSet};
use std::slice;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use support::*;
use tickpool::{
    Config, Priority, RetryPolicy, TaskError, ThreadPool, Worker, WriteError, write_with_retry,
};

const KEY_COUNT: u64 = 5;
const POLICY: RetryPolicy = RetryPolicy::exponential(Duration::from_micros(100), millis(20));
const INVALID_ROW: &str = "constraint violated";

#[derive(Clone, Debug)]
struct Write {
    number: usize,
    keys: Vec<u64>,
    is_snapshot: bool,
    is_batched: bool,
    is_invalid: bool,
}

impl Write {
    fn new(number: usize, batched_percentage: u8, random: &mut Rng) -> Self {
        let kind = random.u8(..6);
        let key_count = if kind == 0 { 2 } else { 1 };
        Self {
            number,
            keys: (0..key_count).map(|_| random.u64(..KEY_COUNT)).collect(),
            is_snapshot: kind >= 3,
            is_batched: random.u8(..100) < batched_percentage,
            is_invalid: random.u8(..25) == 0,
        }
    }

    fn make_options(&self, random: &mut Rng) -> TaskOptions {
        let priority = [Priority::Low, Priority::Normal, Priority::High][random.usize(..3)];
        let delay = match random.u32(..400) {
            0 => HOUR,
            1..40 => Duration::from_micros(random.u64(..2000)),
            _ => Duration::ZERO,
        };
        let options = with_priority(priority).keys(self.keys.iter().copied()).delay(delay);
        if self.is_snapshot { options.replace_pending() } else { options }
    }
}

struct Store {
    random: Rng,
    /// One attempt in this many triggers each kind of fault.
    fault_interval: u32,
    down_until: Instant,
    /// Until then the resource factory fails, although open connections work.
    refuses_connections_until: Instant,
    /// Connections from an earlier generation are broken.
    generation: u32,
    attempted_numbers: HashSet<usize>,
    stored: Vec<Write>,
}

fn open_connection(store: &Mutex<Store>) -> Result<u32, &'static str> {
    let state = store.lock().unwrap();
    if Instant::now() < state.down_until.max(state.refuses_connections_until) {
        return Err("connection refused");
    }
    Ok(state.generation)
}

fn attempt_transaction(
    store: &Mutex<Store>,
    worker: &mut Worker<u32>,
    writes: &[Write],
) -> Result<(), &'static str> {
    let mut state = store.lock().unwrap();
    state.attempted_numbers.extend(writes.iter().map(|write| write.number));
    let fault_interval = state.fault_interval;
    let duration = Duration::from_micros(state.random.u64(..3000));
    match state.random.u32(..fault_interval) {
        0 => state.down_until = Instant::now() + duration,
        1 => {
            state.generation += 1;
            if state.random.bool() {
                state.refuses_connections_until = Instant::now() + duration;
            }
        }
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
    if writes.iter().any(|write| write.is_invalid) {
        worker.stop_retrying();
        return Err(INVALID_ROW);
    }
    state.stored.extend_from_slice(writes);
    Ok(())
}

/// The writes that were not stored, as callbacks, handles and `take_unwritten` report them.
#[derive(Default)]
struct Reports {
    /// Ordinary tasks that the shutdown failed, in callback order.
    failed: Vec<Write>,
    /// From `take_unwritten`.
    unwritten: Vec<Write>,
    superseded: Vec<usize>,
    rejected: Vec<usize>,
}

/// How often each case has occurred, to show that a run has covered it.
type Coverage = BTreeMap<&'static str, usize>;

fn run_pool(seed: u64, coverage: &mut Coverage) {
    let mut random = Rng::with_seed(seed);
    let store = Arc::new(Mutex::new(Store {
        random: random.fork(),
        fault_interval: random.u32(6..60),
        down_until: Instant::now(),
        refuses_connections_until: Instant::now(),
        generation: 0,
        attempted_numbers: HashSet::new(),
        stored: Vec::new(),
    }));
    let config = Config::default()
        .max_create(random.usize(1..=4))
        .max_pending(random.usize(20..200))
        .protect_tick(random.u8(..4) != 0);
    let shared_store = store.clone();
    let mut pool =
        ThreadPool::with_resource(config, move || open_connection(&shared_store)).unwrap();
    let shared_store = store.clone();
    let writer = pool.batch_writer(POLICY, random.usize(1..20), move |worker, writes| {
        attempt_transaction(&shared_store, worker, writes)
    });
    let batched_percentage = [0, 50, 90, 100][random.usize(..4)];
    let mut accepted = Vec::<Write>::new();
    let mut commits = Vec::new();
    let mut reports = Reports::default();
    for _ in 0..random.usize(..150) {
        let write = Write::new(accepted.len(), batched_percentage, &mut random);
        let options = write.make_options(&mut random);
        let is_accepted = if write.is_batched {
            let commit = writer.spawn_write(write.clone(), options);
            commit.map(|commit| commits.push((write.number, commit))).is_ok()
        } else {
            let store = store.clone();
            let task = write_with_retry(POLICY, write.clone(), move |worker, write| {
                attempt_transaction(&store, worker, slice::from_ref(write))
            });
            let task = task.on_completed(|reports: &mut Reports, result| match result {
                Ok(()) => {}
                Err(failure) if failure.is_superseded() => {
                    reports.superseded.push(failure.data.number)
                }
                Err(failure) if matches!(failure.error, WriteError::Rejected(_)) => {
                    reports.rejected.push(failure.data.number);
                }
                Err(failure) => reports.failed.push(failure.data),
            });
            pool.add_task_with(task, options).is_ok()
        };
        if is_accepted {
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
    let timely_failures = std::mem::take(&mut reports.failed);
    wait_until(|| {
        pool.tick(&mut reports);
        pool.stats().pending_tasks == 0
    });
    for write in &reports.failed {
        let has_keys = |keys: &[u64]| write.keys.iter().all(|key| keys.contains(key));
        assert!(report.still_running.iter().any(|task| has_keys(&task.keys)), "seed {seed}");
    }
    reports.failed.extend(timely_failures);
    reports.unwritten = writer.take_unwritten();

    let store = store.lock().unwrap();
    for (number, mut commit) in commits {
        let result = commit.wait_timeout(TIMEOUT).expect("the write had no result within TIMEOUT");
        let is_in = |writes: &[Write]| writes.iter().any(|write| write.number == number);
        assert_eq!(
            (is_in(&store.stored), is_in(&reports.unwritten)),
            (result == Ok(Ok(())), result == Err(TaskError::ShutDown)),
            "seed {seed}: write {number} ended with {result:?}"
        );
        match result {
            Ok(Ok(())) | Err(TaskError::ShutDown) => {}
            Ok(Err(INVALID_ROW)) => reports.rejected.push(number),
            Err(TaskError::Superseded) => reports.superseded.push(number),
            _ => panic!("seed {seed}: write {number} ended with {result:?}"),
        }
    }
    assert!(reports.rejected.iter().all(|&number| accepted[number].is_invalid), "seed {seed}");
    for key in 0..KEY_COUNT {
        verify_key(key, &accepted, &store.stored, &reports, seed);
    }

    let was_attempted = |number: &&usize| store.attempted_numbers.contains(number);
    for (case, count) in [
        ("stored by a task", store.stored.iter().filter(|write| !write.is_batched).count()),
        ("stored in a batch", store.stored.iter().filter(|write| write.is_batched).count()),
        ("failed by the shutdown", reports.failed.len()),
        ("unwritten", reports.unwritten.len()),
        ("rejected", reports.rejected.len()),
        ("replaced after an attempt", reports.superseded.iter().filter(was_attempted).count()),
        ("factory failures", pool.stats().factory_failures as usize),
    ] {
        *coverage.entry(case).or_default() += count;
    }
}

/// The stored writes of `key` must be a prefix of the accepted ones, and the others be reported in order.
fn verify_key(key: u64, accepted: &[Write], stored: &[Write], reports: &Reports, seed: u64) {
    let context = format!("seed {seed}, key {key}");
    let list_numbers = |writes: &[Write]| -> Vec<usize> {
        writes.iter().filter(|write| write.keys.contains(&key)).map(|write| write.number).collect()
    };
    let mut expected = list_numbers(accepted);
    for (index, number) in expected.iter().enumerate() {
        if reports.superseded.contains(number) {
            let write = &accepted[*number];
            let next = &accepted[expected[index + 1]];
            assert!(
                write.is_snapshot && next.is_snapshot && write.is_batched == next.is_batched,
                "{context}: {write:?} was replaced, and precedes {next:?}"
            );
        }
    }
    expected.retain(|it| !reports.superseded.contains(it) && !reports.rejected.contains(it));
    let stored = list_numbers(stored);
    assert!(expected.starts_with(&stored), "{context}: stored {stored:?} of {expected:?}");
    let (unwritten, failed): (Vec<usize>, Vec<usize>) =
        expected[stored.len()..].iter().partition(|&&number| accepted[number].is_batched);
    assert_eq!(list_numbers(&reports.unwritten), unwritten, "{context}");
    assert_eq!(list_numbers(&reports.failed), failed, "{context}");
}

#[test]
fn the_stored_and_then_the_reported_writes_are_the_accepted_sequence() {
    let (first_seed, pool_count) = get_stress_settings(400);
    let mut coverage = Coverage::new();
    for index in 0..pool_count {
        run_pool(first_seed.wrapping_add(index), &mut coverage);
    }
    println!("{pool_count} pools from seed {first_seed}: {coverage:?}");
    assert!(pool_count < 100 || coverage.values().all(|&count| count > 0), "{coverage:?}");
}
