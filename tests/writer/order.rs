//! How batches form, and their order against each other and against ordinary tasks.

use fastrand::Rng;
use tickpool::{Config, Priority, TaskStats};

use crate::database::*;
use crate::support::*;

#[test]
fn a_lone_write_starts_without_any_delay() {
    let (mut pool, database, writer) = make_fixture(100);
    let mut commit = writer.spawn_write(7, with_key(1)).unwrap();
    assert_eq!(commit.try_take(), None);
    assert_eq!(tick_once(&mut pool), []);
    assert_eq!(commit.try_take(), Some(Ok(Ok(()))));
    assert_eq!(database.take_attempts(), [[7]]);
}

#[test]
fn batches_take_the_oldest_writes_up_to_max_batch_size() {
    let writes = Vec::from_iter(0..1000);
    for max_batch_size in [1, 2, 7, 999, 1000, usize::MAX] {
        for key_count in [1, 3, 1000] {
            let (mut pool, database, writer) = make_fixture(max_batch_size);
            add_writes(&writer, 0..1000, |write| write % key_count);
            run_until_idle(&mut pool);
            let attempts = database.take_attempts();
            let expected = Vec::from_iter(writes.chunks(max_batch_size));
            let context = format!("max_batch_size {max_batch_size}, {key_count} keys");
            assert_eq!(attempts[0], expected[0], "{context}");
            assert!(attempts.iter().all(|batch| batch.len() <= max_batch_size), "{context}");
            assert_eq!(database.get_sorted_rows(), writes, "{context}");
            assert_key_order(&database.get_rows(), |write| write % key_count);
            if key_count != 3 {
                assert_eq!(attempts, expected, "{context}");
            }
        }
    }
}

#[test]
fn the_writes_that_one_commit_unblocks_fill_the_next_batch() {
    let (mut pool, database, writer) = make_fixture(500);
    add_writes(&writer, 0..2000, |write| write % 500);
    run_until_idle(&mut pool);
    assert_eq!(Vec::from_iter(database.take_attempts().iter().map(Vec::len)), [500; 4]);
}

#[test]
#[should_panic = "a BatchWriter's max_batch_size must be at least 1, found 0"]
fn a_max_batch_size_of_zero_panics() {
    make_fixture(0);
}

#[test]
fn writes_without_keys_are_batched() {
    let (mut pool, database, writer) = make_fixture(3);
    for write in 0..5 {
        writer.add_write(write, TaskOptions::new()).unwrap();
    }
    run_until_idle(&mut pool);
    assert_eq!(database.take_attempts(), [vec![0, 1, 2], vec![3, 4]]);
}

#[test]
fn a_batch_includes_the_writes_that_it_unblocks() {
    let (mut pool, database, writer) = make_fixture(100);
    let key_lists = [vec![1], vec![2], vec![1, 2], vec![2, 3], vec![3], vec![1, 1]];
    for (write, keys) in (0..).zip(key_lists) {
        writer.add_write(write, TaskOptions::new().keys(keys)).unwrap();
    }
    run_until_idle(&mut pool);
    assert_eq!(database.take_attempts(), [[0, 1, 2, 3, 4, 5]]);
}

#[test]
fn a_read_sees_exactly_the_earlier_writes_of_its_key() {
    let (mut pool, database, writer) = make_fixture(100);
    add_writes(&writer, 0..3, |_| 1);
    let mut read = database.spawn_read(&pool, with_priority(Priority::High).key(1));
    add_writes(&writer, 3..6, |_| 1);
    run_until_idle(&mut pool);
    assert_eq!(read.try_take(), Some(Ok(vec![0, 1, 2])));
    assert_eq!(database.take_attempts(), [[0, 1, 2], [3, 4, 5]]);
}

#[test]
fn a_trade_stays_out_of_a_batch_while_a_task_holds_its_other_key() {
    let (mut pool, database, writer) = make_fixture(100);
    pool.add_task_with(make_empty_task(0), with_key(2).delay(HOUR)).unwrap();
    writer.add_write(0, with_key(1)).unwrap();
    writer.add_write(1, with_key(1).key(2)).unwrap();
    writer.add_write(2, with_key(1)).unwrap();
    writer.add_write(3, with_key(3)).unwrap();
    run_until_idle(&mut pool);
    assert_eq!(database.take_attempts(), [[0, 3]]);
    pool.advance(HOUR);
    run_until_idle(&mut pool);
    assert_eq!(database.take_attempts(), [[1, 2]]);
}

#[test]
fn two_writers_share_the_key_order_and_no_batch() {
    let (mut pool, database, first_writer) = make_fixture(100);
    let second_writer = database.make_writer(&pool, 100);
    add_writes(&first_writer, 0..1, |_| 1);
    add_writes(&first_writer.clone(), 1..2, |_| 1);
    add_writes(&second_writer, 2..4, |_| 1);
    add_writes(&first_writer, 4..6, |_| 1);
    add_writes(&second_writer, 6..7, |_| 2);
    run_until_idle(&mut pool);
    let mut attempts = database.take_attempts();
    attempts.iter_mut().for_each(|batch| batch.sort_unstable());
    attempts.sort();
    assert_eq!(attempts, [vec![0, 1], vec![2, 3, 6], vec![4, 5]]);
    assert_key_order(&database.get_rows(), |write| write / 6);
}

#[test]
fn statistics_count_batches_and_writes_under_the_first_name() {
    let (mut pool, _, writer) = make_fixture(4);
    let writer = writer.named("ledger").named("ignored");
    add_writes(&writer, 0..10, |_| 1);
    assert_eq!(pool.stats().pending_tasks, 10);
    run_until_idle(&mut pool);
    let stats = get_writer_stats(&pool);
    assert_eq!(
        (stats.name, stats.run_count, stats.write_count, stats.max_batch_size),
        ("ledger", 3, 10, 4)
    );
    let table = TaskStats::format_table(&[stats]).to_string();
    assert!(table.ends_with("ledger | 10 writes committed, batch size mean 3.3 max 4"), "{table}");
    let totals = pool.stats();
    assert_eq!((totals.accepted, totals.completed, totals.pending_tasks), (10, 10, 0));
    assert_eq!(format!("{writer:?}"), r#"BatchWriter("ledger")"#);
}

#[test]
fn statistics_show_the_commit_time_of_each_batch() {
    let clock = tickpool::ManualClock::new();
    let mut pool = Pool::deterministic_with_clock(Config::default(), &clock).unwrap();
    let writer = pool.batch_writer(POLICY, 4, move |_, writes: &[u32]| {
        clock.advance(millis(writes.len() as u64));
        Ok(())
    });
    add_writes(&writer, 0..10, |_| 1);
    run_until_idle(&mut pool);
    let stats = get_writer_stats(&pool);
    assert_eq!((stats.total_run_time, stats.max_run_time), (millis(10), millis(4)));
    assert!((millis(3)..millis(5)).contains(&stats.run_time.p50), "{stats:?}");
}

/// Adds random writes, trades and reads, and checks each read and each key against the order added.
fn verify_random_mix(mut pool: Pool, seed: u64, run_tasks: impl Fn(&mut Pool)) {
    const KEY_COUNT: u64 = 6;
    let mut random = Rng::with_seed(seed);
    let database = Database::default();
    let max_batch_size = random.usize(1..20);
    let writers = [(); 2].map(|()| database.make_writer(&pool, max_batch_size));
    let mut expected = vec![Vec::new(); KEY_COUNT as usize];
    let mut reads = Vec::new();
    for write in 0..200 {
        let priority = random.choice([Priority::Low, Priority::Normal, Priority::High]).unwrap();
        let key_count = random.usize(1..=2);
        let keys = random.choose_multiple(0..KEY_COUNT, key_count);
        let options = with_priority(priority).keys(keys.iter().copied());
        if random.u8(..8) == 0 {
            let key = keys[0] as usize;
            reads.push((key, expected[key].len(), database.spawn_read(&pool, options)));
            continue;
        }
        if random.u8(..20) == 0 {
            database.set_fault(write, random.choice([Fault::Invalid, Fault::Panic]).unwrap());
        } else {
            keys.iter().for_each(|&key| expected[key as usize].push(write));
        }
        writers[usize::from(random.u8(..8) == 0)].add_write(write, options).unwrap();
        if random.u8(..30) == 0 {
            run_tasks(&mut pool);
        }
    }
    shut_down_pool(&mut pool);
    let filter_rows = |mut rows: Vec<u32>, key: usize| {
        rows.retain(|row| expected[key].contains(row));
        rows
    };
    for (key, write_count, read) in reads {
        let rows = filter_rows(wait_for_result(read).unwrap(), key);
        assert_eq!(rows, expected[key][..write_count], "seed {seed}, key {key}");
    }
    for (key, writes) in expected.iter().enumerate() {
        assert_eq!(&filter_rows(database.get_rows(), key), writes, "seed {seed}, key {key}");
    }
    let attempts = database.take_attempts();
    assert!(attempts.iter().all(|batch| batch.len() <= max_batch_size), "seed {seed}");
}

#[test]
fn random_writes_and_reads_keep_the_key_order_in_a_deterministic_pool() {
    for seed in 0..100 {
        let mut pool = make_deterministic_pool();
        if seed % 2 == 1 {
            pool.shuffle_order(seed);
        }
        verify_random_mix(pool, seed, |pool| {
            pool.run_next_task();
        });
    }
}

#[test]
fn random_writes_and_reads_keep_the_key_order_with_threads() {
    for seed in 0..50 {
        verify_random_mix(make_pool(4), seed, |_| std::thread::yield_now());
    }
}

#[test]
fn a_trade_does_not_join_a_batch_ahead_of_a_read_on_its_other_key() {
    let (mut pool, database, writer) = make_fixture(100);
    writer.add_write(0, with_key(1).key(2)).unwrap();
    let read = database.spawn_read(&pool, with_key(2));
    writer.add_write(1, with_key(1).key(2)).unwrap();
    run_until_idle(&mut pool);
    assert_eq!(wait_for_result(read), Ok(vec![0]));
    assert_eq!(database.take_attempts(), [[0], [1]]);
}

#[test]
fn batches_and_ordinary_tasks_take_turns() {
    let (mut pool, database, writer) = make_fixture(1);
    add_writes(&writer, 0..3, |write| write);
    let reads = Vec::from_fn(3, |_| database.spawn_read(&pool, TaskOptions::new()));
    run_until_idle(&mut pool);
    let row_counts = reads.into_iter().map(|read| wait_for_result(read).unwrap().len());
    assert_eq!(Vec::from_iter(row_counts), [1, 2, 3]);
}
