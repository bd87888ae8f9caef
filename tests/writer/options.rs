//! `TaskOptions` and `max_pending`, applied to writes.

use std::sync::{Arc, Mutex};

use tickpool::{BatchWriter, CancelToken, Config, Priority, TaskError, TaskGroup};

use crate::database::*;
use crate::support::*;

fn with_snapshot_key(key: u64) -> TaskOptions {
    with_key(key).replace_pending()
}

#[test]
fn a_snapshot_replaces_the_pending_one_of_its_key() {
    let (mut pool, database, writer) = make_fixture(100);
    let mut commits = [0, 1, 2].map(|it| writer.spawn_write(it, with_snapshot_key(1)).unwrap());
    run_until_idle(&mut pool);
    assert_eq!(
        commits.each_mut().map(|commit| commit.try_take().unwrap()),
        [Err(TaskError::Superseded), Err(TaskError::Superseded), Ok(Ok(()))]
    );
    assert_eq!(database.take_attempts(), [[2]]);
    assert_eq!((pool.stats().superseded, get_writer_stats(&pool).superseded_count), (2, 2));
}

#[test]
fn a_snapshot_replaces_no_write_with_other_keys_and_no_delta() {
    let (mut pool, database, writer) = make_fixture(100);
    let option_list = [
        with_snapshot_key(1),
        with_snapshot_key(1).key(2),
        with_snapshot_key(1),
        with_key(1),
        with_snapshot_key(1),
        TaskOptions::new().replace_pending(),
        TaskOptions::new().replace_pending(),
    ];
    for (write, options) in (0..).zip(option_list) {
        writer.add_write(write, options).unwrap();
    }
    run_until_idle(&mut pool);
    assert_eq!(database.get_sorted_rows(), Vec::from_iter(0..7));
}

#[test]
fn a_snapshot_replaces_nothing_of_another_writer_or_task_with_the_same_name() {
    let (mut pool, database, first_writer) = make_fixture(100);
    let first_writer = first_writer.named("save");
    let second_writer = database.make_writer(&pool, 100).named("save");
    first_writer.add_write(0, with_snapshot_key(1)).unwrap();
    second_writer.add_write(1, with_snapshot_key(1)).unwrap();
    let save = tickpool::task(|| "saved").named("save");
    let mut handle = pool.spawn_with(save, with_snapshot_key(1)).unwrap();
    second_writer.add_write(2, with_snapshot_key(1)).unwrap();
    run_until_idle(&mut pool);
    assert_eq!((database.get_rows(), handle.try_take()), (vec![0, 1, 2], Some(Ok("saved"))));
}

#[test]
fn a_snapshot_replaces_only_the_same_enum_variant() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Save {
        Position(u32),
        Inventory(u32),
    }
    use Save::{Inventory, Position};

    let mut pool = make_deterministic_pool();
    let rows = Arc::new(Mutex::new(Vec::new()));
    let shared_rows = rows.clone();
    let writer: BatchWriter<Save, ()> = pool.batch_writer(POLICY, 100, move |_, saves| {
        shared_rows.lock().unwrap().extend_from_slice(saves);
        Ok(())
    });
    for save in [Inventory(0), Inventory(1), Position(2), Position(3), Inventory(4)] {
        writer.add_write(save, with_snapshot_key(1)).unwrap();
    }
    run_until_idle(&mut pool);
    assert_eq!(*rows.lock().unwrap(), [Inventory(1), Position(3), Inventory(4)]);
}

#[test]
fn a_snapshot_does_not_replace_one_that_a_read_must_see() {
    let (mut pool, database, writer) = make_fixture(100);
    writer.add_write(0, with_snapshot_key(1)).unwrap();
    let mut read = database.spawn_read(&pool, with_key(1));
    writer.add_write(1, with_snapshot_key(1)).unwrap();
    run_until_idle(&mut pool);
    assert_eq!((read.try_take(), database.get_rows()), (Some(Ok(vec![0])), vec![0, 1]));
}

#[test]
fn a_delayed_snapshot_replaces_one_in_back_off_and_keeps_its_due_time() {
    let (mut pool, database, writer) = make_fixture(100);
    database.set_fault(0, Fault::Locked);
    let mut commit = writer.spawn_write(0, with_snapshot_key(1)).unwrap();
    run_until_idle(&mut pool);
    writer.add_write(1, with_snapshot_key(1).delay(HOUR)).unwrap();
    run_until_idle(&mut pool);
    assert_eq!(commit.try_take(), Some(Err(TaskError::Superseded)));
    assert_eq!(database.take_attempts(), [[0]]);
    run_after_back_off(&mut pool);
    assert_eq!(database.take_attempts(), [[1]]);
}

#[test]
fn a_snapshot_replaces_one_whose_running_attempt_fails() {
    let pool = make_pool(2);
    let database = Database::default();
    let writer = database.make_writer(&pool, 100);
    let latch = database.block_write(0);
    database.set_fault(0, Fault::Locked);
    let first_commit = writer.spawn_write(0, with_snapshot_key(1)).unwrap();
    latch.wait_for_arrivals(1);
    let second_commit = writer.spawn_write(1, with_snapshot_key(1)).unwrap();
    latch.open();
    assert_eq!(wait_for_result(first_commit), Err(TaskError::Superseded));
    assert_eq!((wait_for_result(second_commit), database.get_rows()), (Ok(Ok(())), vec![1]));
}

#[test]
fn a_delayed_write_joins_no_batch_early_and_blocks_its_key() {
    let (mut pool, database, writer) = make_fixture(100);
    writer.add_write(0, with_key(1)).unwrap();
    writer.add_write(1, with_key(1).delay(HOUR)).unwrap();
    writer.add_write(2, with_key(1)).unwrap();
    writer.add_write(3, with_key(2).delay(2 * HOUR)).unwrap();
    run_until_idle(&mut pool);
    assert_eq!(database.take_attempts(), [[0]]);
    pool.advance(HOUR - millis(1));
    assert_eq!(pool.run_tasks(), 0);
    pool.advance(millis(1));
    run_until_idle(&mut pool);
    assert_eq!(database.take_attempts(), [[1, 2]]);
    pool.advance(HOUR);
    run_until_idle(&mut pool);
    assert_eq!(database.take_attempts(), [[3]]);
}

#[test]
fn cancelled_and_expired_writes_are_left_out_of_their_batch() {
    for key_count in [1, 4] {
        let (mut pool, database, writer) = make_fixture(100);
        let token = CancelToken::new();
        let option_list = [
            TaskOptions::new(),
            TaskOptions::new().cancel_on(&token),
            TaskOptions::new().deadline(pool.now() + HOUR),
            TaskOptions::new().deadline(pool.now() + 2 * HOUR),
        ];
        let commits = Vec::from_iter((0..).zip(option_list).map(|(write, options)| {
            writer.spawn_write(write, options.key(u64::from(write % key_count))).unwrap()
        }));
        token.cancel();
        pool.advance(HOUR);
        run_until_idle(&mut pool);
        assert_eq!(
            Vec::from_iter(commits.into_iter().map(wait_for_result)),
            [Ok(Ok(())), Err(TaskError::Cancelled), Err(TaskError::DeadlineExpired), Ok(Ok(()))]
        );
        assert_eq!(database.take_attempts(), [[0, 3]]);
    }
}

#[test]
fn cancelling_a_write_in_back_off_releases_its_key() {
    let (mut pool, database, writer) = make_fixture(100);
    let token = CancelToken::new();
    database.set_fault(0, Fault::Locked);
    let mut commit = writer.spawn_write(0, with_key(1).cancel_on(&token)).unwrap();
    writer.add_write(1, with_key(1)).unwrap();
    run_until_idle(&mut pool);
    assert_eq!(database.get_rows(), []);
    token.cancel();
    run_until_idle(&mut pool);
    assert_eq!(commit.try_take(), Some(Err(TaskError::Cancelled)));
    assert_eq!(database.get_rows(), [1]);
}

#[test]
fn a_high_priority_write_is_in_the_first_batch() {
    let (mut pool, database, writer) = make_fixture(2);
    writer.add_write(0, with_priority(Priority::Low).key(0)).unwrap();
    add_writes(&writer, 1..4, |write| write);
    writer.add_write(4, with_priority(Priority::High).key(4)).unwrap();
    run_until_idle(&mut pool);
    assert_eq!(database.take_attempts(), [vec![4, 1], vec![2, 3], vec![0]]);
}

#[test]
fn each_write_of_a_batch_takes_one_permit_of_its_group() {
    for key_count in [1, 7] {
        let (mut pool, database, writer) = make_fixture(100);
        let group = TaskGroup::with_max_running(3);
        for write in 0..7 {
            writer.add_write(write, with_key(u64::from(write % key_count)).group(&group)).unwrap();
        }
        assert_eq!(group.pending_count(), 7);
        run_until_idle(&mut pool);
        assert_eq!(database.take_attempts(), [vec![0, 1, 2], vec![3, 4, 5], vec![6]]);
        assert_eq!(group.pending_count(), 0);
    }
}

#[test]
fn failed_batches_return_their_group_permits() {
    let (mut pool, database, writer) = make_fixture(100);
    let group = TaskGroup::with_max_running(4);
    database.set_fault(1, Fault::Invalid);
    database.set_fault(2, Fault::Panic);
    database.set_fault(3, Fault::Locked);
    for writes in [0..4, 4..8] {
        database.take_attempts();
        for write in writes {
            writer.add_write(write, with_key(write.into()).group(&group)).unwrap();
        }
        run_until_idle(&mut pool);
    }
    assert_eq!((database.take_attempts(), group.pending_count()), (vec![vec![4, 5, 6, 7]], 1));
}

#[test]
fn a_full_pool_returns_the_write_until_a_commit_frees_capacity() {
    let mut pool = Pool::deterministic(Config::default().max_pending(3)).unwrap();
    let database = Database::default();
    let writer = database.make_writer(&pool, 100);
    add_writes(&writer, 0..3, |_| 1);
    let add_error = writer.add_write(3, with_key(1)).unwrap_err();
    let spawn_error = writer.spawn_write(4, with_key(1)).unwrap_err();
    assert!(add_error.is_full() && spawn_error.is_full());
    run_until_idle(&mut pool);
    add_writes(&writer, [add_error.into_task(), spawn_error.into_task()], |_| 1);
    run_until_idle(&mut pool);
    assert_eq!((database.get_rows(), pool.stats().refused), (vec![0, 1, 2, 3, 4], 2));
}

#[test]
fn a_write_whose_delay_has_ended_joins_the_batch_of_its_key() {
    let (mut pool, database, writer) = make_fixture(100);
    writer.add_write(0, with_key(1)).unwrap();
    writer.add_write(1, with_key(1).delay(HOUR)).unwrap();
    pool.advance(HOUR);
    run_until_idle(&mut pool);
    assert_eq!(database.take_attempts(), [[0, 1]]);
}
