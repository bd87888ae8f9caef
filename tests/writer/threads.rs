//! Concurrent batches, and writers that several threads share.

use std::thread;

use tickpool::{Config, TickExecutor, task};

use crate::database::*;
use crate::support::*;

#[test]
fn batches_on_disjoint_keys_run_concurrently() {
    let pool = make_pool(4);
    let database = Database::default();
    let writer = database.make_writer(&pool, 100);
    let latches = [0, 1, 2].map(|write| {
        let latch = database.block_write(write);
        writer.add_write(write, with_key(write.into())).unwrap();
        latch.wait_for_arrivals(1);
        latch
    });
    let blocked_commit = writer.spawn_write(3, with_key(0).key(1)).unwrap();
    assert_eq!(wait_for_result(writer.spawn_write(4, with_key(4)).unwrap()), Ok(Ok(())));
    assert_eq!(database.get_rows(), [4]);
    latches[1].open();
    wait_until(|| database.get_rows() == [4, 1]);
    latches[0].open();
    assert_eq!(wait_for_result(blocked_commit), Ok(Ok(())));
    assert_eq!(database.get_rows(), [4, 1, 0, 3]);
    latches[2].open();
}

#[test]
fn a_backlog_is_spread_over_the_workers() {
    let pool = make_pool(3);
    let database = Database::default();
    let writer = database.make_writer(&pool, 10);
    let latches = Vec::from_iter((0..100).map(|write| database.block_write(write)));
    add_writes(&writer, 0..100, |write| write);
    wait_until(|| latches.iter().map(Latch::arrival_count).sum::<usize>() == 3);
    latches.iter().for_each(Latch::open);
    wait_until(|| pool.stats().pending_tasks == 0);
    assert_eq!(database.get_sorted_rows(), Vec::from_iter(0..100));
}

#[test]
fn writes_that_arrive_during_a_commit_form_the_next_batch() {
    let pool = make_pool(4);
    let database = Database::default();
    let writer = database.make_writer(&pool, 100);
    let latch = database.block_write(0);
    add_writes(&writer, [0], |_| 1);
    latch.wait_for_arrivals(1);
    add_writes(&writer, 1..50, |_| 1);
    latch.open();
    wait_until(|| pool.stats().pending_tasks == 0);
    assert_eq!(database.take_attempts(), [vec![0], Vec::from_iter(1..50)]);
}

#[test]
fn a_key_of_a_running_batch_blocks_a_read() {
    let (pool, blocker) = make_blocked_pool(Config::default());
    let database = Database::default();
    let writer = database.make_writer(&pool, 100);
    let latch = database.block_write(0);
    add_writes(&writer, 0..3, |write| write);
    blocker.open();
    latch.wait_for_arrivals(1);
    pool.reconfigure(pool.config().max_create(3)).unwrap();
    let read = database.spawn_read(&pool, with_key(2));
    assert_eq!(wait_for_result(database.spawn_read(&pool, with_key(3))), Ok(vec![]));
    latch.open();
    assert_eq!(wait_for_result(read), Ok(vec![0, 1, 2]));
}

#[test]
fn zones_await_commits_in_their_own_executors_without_a_pool_tick() {
    const ZONE_COUNT: u32 = 3;
    const PLAYERS_PER_ZONE: u32 = 8;
    const WRITES_PER_PLAYER: u32 = 20;
    const BANK_KEY: u64 = u64::MAX;

    let mut pool = make_pool(3);
    let database = Database::default();
    let writer = database.make_writer(&pool, 16);
    let run_zone = |zone: u32| {
        let mut executor = TickExecutor::<u32>::new();
        for player in zone * PLAYERS_PER_ZONE..(zone + 1) * PLAYERS_PER_ZONE {
            let writer = writer.clone();
            let database = database.clone();
            let submitter = pool.submitter();
            executor.spawn(async move |context| {
                for write in player * WRITES_PER_PLAYER..(player + 1) * WRITES_PER_PLAYER {
                    let options = with_key(player.into());
                    let options = if write % 4 == 0 { options.key(BANK_KEY) } else { options };
                    let commit = writer.spawn_write(write, options).unwrap();
                    let database = database.clone();
                    let read = task(move || database.get_rows().contains(&write));
                    let read = submitter.spawn_with(read, with_key(player.into())).unwrap();
                    assert_eq!((commit.await, read.await), (Ok(Ok(())), Ok(true)));
                    context.with_state(|commit_count| *commit_count += 1);
                }
            });
        }
        let mut commit_count = 0;
        while executor.pending_count() > 0 {
            assert!(executor.wait_until_woken(TIMEOUT), "no function was woken within TIMEOUT");
            executor.tick(&mut commit_count);
        }
        assert_eq!(commit_count, PLAYERS_PER_ZONE * WRITES_PER_PLAYER);
    };
    thread::scope(|scope| {
        for zone in 0..ZONE_COUNT {
            scope.spawn(move || run_zone(zone));
        }
    });
    let write_count = ZONE_COUNT * PLAYERS_PER_ZONE * WRITES_PER_PLAYER;
    assert_eq!(database.get_sorted_rows(), Vec::from_iter(0..write_count));
    assert_key_order(&database.get_rows(), |write| write / WRITES_PER_PLAYER);
    assert!(pool.shutdown(&mut Outcomes::new(), TIMEOUT).is_clean());
}
