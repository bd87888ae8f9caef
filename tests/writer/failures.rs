//! Single writes that are invalid, panic or keep failing.

use tickpool::{Config, TaskError, ThreadPool};

use crate::database::*;
use crate::support::*;

/// Fails each of 16 writes in turn with `fault`. Only that write may end with `get_expected(write)`.
fn verify_splitting(fault: Fault, get_expected: impl Fn(u32) -> CommitResult, counts: [u64; 2]) {
    for key_count in [1, 3, 16] {
        for bad_write in 0..16 {
            let (mut pool, database, writer) = make_fixture(16);
            database.set_fault(bad_write, fault);
            let commits = spawn_writes(&writer, 0..16, |write| write % key_count);
            run_until_idle(&mut pool);

            let context = format!("{key_count} keys, bad write {bad_write}");
            for (write, mut commit) in (0..).zip(commits) {
                let expected = if write == bad_write { get_expected(write) } else { Ok(Ok(())) };
                assert_eq!(commit.try_take(), Some(expected), "{context}");
            }
            let expected_rows = Vec::from_iter((0..16).filter(|&write| write != bad_write));
            assert_eq!(database.get_sorted_rows(), expected_rows, "{context}");
            assert_key_order(&database.get_rows(), |write| write % key_count);
            let stats = pool.stats();
            assert_eq!(([stats.rejected, stats.panicked], stats.completed), (counts, 15));
            assert_eq!(get_writer_stats(&pool).failure_count, 1, "{context}");
        }
    }
}

#[test]
fn a_batch_is_split_until_the_invalid_write_is_rejected_alone() {
    verify_splitting(Fault::Invalid, |write| Ok(Err(DatabaseError::InvalidRow(write))), [1, 0]);
}

#[test]
fn a_batch_is_split_until_the_write_that_panics_fails_alone() {
    verify_splitting(Fault::Panic, |_| Err(make_panic_error("in the transaction")), [0, 1]);
}

#[test]
fn an_invalid_write_costs_attempts_logarithmic_in_the_batch_size() {
    const LEVEL_COUNT: usize = 8;
    const WRITE_COUNT: u32 = 1 << LEVEL_COUNT;
    for key_count in [1, 2, 3, 10, WRITE_COUNT] {
        // Each level has two halves. Interleaved keys can divide a half further.
        let attempts_per_level = if key_count == 1 || key_count == WRITE_COUNT { 2 } else { 4 };
        for bad_write in [0, 1, 2, 77, 128, 255] {
            let (mut pool, database, writer) = make_fixture(WRITE_COUNT as usize);
            database.set_fault(bad_write, Fault::Invalid);
            add_writes(&writer, 0..WRITE_COUNT, |write| write % key_count);
            run_until_idle(&mut pool);
            assert_eq!(pool.stats().completed, u64::from(WRITE_COUNT - 1));
            let sizes = Vec::from_iter(database.take_attempts().iter().map(Vec::len));
            assert!(
                sizes.len() <= 1 + attempts_per_level * LEVEL_COUNT,
                "{key_count} keys, bad write {bad_write}: {sizes:?}"
            );
        }
    }
}

#[test]
fn many_invalid_writes_are_not_an_outage() {
    let (mut pool, database, writer) = make_fixture(8);
    (0..20).for_each(|write| database.set_fault(write, Fault::Invalid));
    add_writes(&writer, 0..21, |write| write);
    run_until_idle(&mut pool);
    assert_eq!((database.get_rows(), pool.stats().rejected), (vec![20], 20));
}

#[test]
fn each_lost_write_is_logged_once() {
    find_log_lines("");
    let (mut pool, database, writer) = make_fixture(8);
    let writer = writer.named("logged losses");
    database.set_fault(2, Fault::Invalid);
    database.set_fault(5, Fault::Panic);
    add_writes(&writer, 0..8, |_| 1);
    run_until_idle(&mut pool);
    let lines = find_log_lines(r#"ERROR writer "logged losses" did not store a write"#);
    assert_eq!(lines.len(), 2, "{lines:?}");
    assert!(lines[0].contains("InvalidRow(2)"), "{lines:?}");
    assert!(lines[1].contains("in the transaction"), "{lines:?}");
    assert_eq!(get_writer_stats(&pool).last_error.as_deref(), Some("InvalidRow(2)"));
}

#[test]
fn no_batch_uses_a_resource_after_a_panic_in_it() {
    let connection_count = Counter::default();
    let connect = move || Ok::<_, String>(connection_count.increment());
    let mut pool = ThreadPool::deterministic_with_resource(Config::default(), connect).unwrap();
    let database = Database::default();
    let shared_database = database.clone();
    let (sender, connections) = std::sync::mpsc::channel();
    let writer = pool.batch_writer(POLICY, 2, move |worker, writes| {
        sender.send(*worker.resource()).unwrap();
        shared_database.store_batch(worker, writes)
    });
    database.set_fault(0, Fault::Panic);
    add_writes(&writer, 0..2, |_| 1);
    run_until_idle(&mut pool);
    assert_eq!(database.take_attempts(), [vec![0, 1], vec![0], vec![1]]);
    assert_eq!(Vec::from_iter(connections.try_iter()), [0, 1, 2]);
}

#[test]
fn a_write_that_keeps_failing_delays_only_its_own_keys() {
    for bad_write in 0..32 {
        let (mut pool, database, writer) = make_fixture(32);
        let get_key = |write| write % 8;
        let is_blocked = |write| write >= bad_write && get_key(write) == get_key(bad_write);
        database.set_fault(bad_write, Fault::Locked);
        for round in 1..=10 {
            add_writes(&writer, 32 * (round - 1)..32 * round, get_key);
            run_until_idle(&mut pool);
            let expected = Vec::from_iter((0..32 * round).filter(|&write| !is_blocked(write)));
            assert_eq!(database.get_sorted_rows(), expected, "bad write {bad_write}");
            // It fails several times with no success in between.
            (0..4).for_each(|_| run_after_back_off(&mut pool));
        }
        database.clear_faults();
        run_after_back_off(&mut pool);
        assert_eq!(database.get_sorted_rows(), Vec::from_iter(0..320));
        assert_key_order(&database.get_rows(), get_key);
    }
}

#[test]
fn a_snapshot_that_keeps_failing_and_being_replaced_delays_only_its_own_key() {
    let (mut pool, database, writer) = make_fixture(8);
    for write in 0..10 {
        database.set_fault(write, Fault::Locked);
        writer.add_write(write, with_key(1).replace_pending()).unwrap();
        run_after_back_off(&mut pool);
    }
    writer.add_write(10, with_key(2)).unwrap();
    run_until_idle(&mut pool);
    assert_eq!(database.get_rows(), [10]);
}

#[test]
fn several_writes_that_keep_failing_do_not_starve_the_others() {
    let (mut pool, database, writer) = make_fixture(8);
    (0..5).for_each(|write| database.set_fault(write, Fault::Locked));
    add_writes(&writer, 0..100, |write| write);
    // At worst each failing write is the probe of one back-off.
    (0..=6).for_each(|_| run_after_back_off(&mut pool));
    assert_eq!(database.get_sorted_rows(), Vec::from_iter(5..100));
}

#[test]
fn max_attempts_counts_only_the_attempts_of_a_write_alone() {
    let mut pool = make_deterministic_pool();
    let database = Database::default();
    let writer = database.make_writer_with_policy(&pool, POLICY.max_attempts(3), 8);
    database.set_fault(2, Fault::Locked);
    let mut commits = spawn_writes(&writer, 0..8, |_| 1);
    (0..3).for_each(|_| run_after_back_off(&mut pool));
    assert_eq!(commits[2].try_take(), Some(Ok(Err(DatabaseError::LockedRow(2)))));
    assert_eq!(database.take_attempts().iter().filter(|batch| **batch == [2]).count(), 3);
    assert_eq!((database.get_rows(), pool.stats().rejected), (vec![0, 1, 3, 4, 5, 6, 7], 1));
}

#[test]
fn every_write_is_dropped_once_whatever_its_outcome() {
    let mut pool = make_deterministic_pool();
    let database = Database::default();
    let drop_count = Counter::default();
    database.set_fault(2, Fault::Invalid);
    database.set_fault(3, Fault::Panic);
    database.set_fault(5, Fault::Locked);
    let writer = pool.batch_writer(POLICY, 8, move |worker, writes: &[(u32, _)]| {
        database.store_batch(worker, &Vec::from_iter(writes.iter().map(|write| write.0)))
    });
    let mut commits = Vec::from_iter((0..7).map(|write| {
        let options = if write < 2 { with_key(1).replace_pending() } else { with_key(1) };
        writer.spawn_write((write, drop_count.make_drop_guard()), options).unwrap()
    }));
    run_until_idle(&mut pool);
    assert_eq!((commits[0].try_take(), drop_count.get()), (Some(Err(TaskError::Superseded)), 5));
    shut_down_pool(&mut pool);
    assert_eq!(drop_count.get(), 5);
    assert_eq!(writer.take_unwritten().len(), 2);
    drop((pool, writer));
    assert_eq!(drop_count.get(), 7);
}

#[test]
fn a_write_that_has_failed_alone_joins_no_batch_of_new_writes() {
    let (mut pool, database, writer) = make_fixture(100);
    database.set_fault(0, Fault::Locked);
    writer.add_write(0, with_key(0)).unwrap();
    run_until_idle(&mut pool);
    writer.add_write(1, with_key(1)).unwrap();
    run_after_back_off(&mut pool);
    assert_eq!(database.take_attempts(), [[0], [1], [0]]);
}
