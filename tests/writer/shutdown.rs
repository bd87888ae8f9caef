//! What a shutdown or a drop stores, and what it leaves in `take_unwritten`.

use std::time::Duration;

use tickpool::{
    CancelToken, ShutdownReport, ShutdownTimeout, TaskError, WriteError, write_with_retry,
};

use crate::database::*;
use crate::support::*;

#[test]
fn a_shutdown_stores_the_accepted_writes_and_returns_later_ones() {
    for mut pool in [make_deterministic_pool(), make_pool(3)] {
        let database = Database::default();
        let writer = database.make_writer(&pool, 8);
        add_writes(&writer, 0..100, |write| write % 5);
        assert!(pool.shutdown(&mut Outcomes::new(), TIMEOUT).is_clean());
        assert_eq!(database.get_sorted_rows(), Vec::from_iter(0..100));
        let error = writer.add_write(100, with_key(1)).unwrap_err();
        assert!(error.is_shut_down());
        assert_eq!((error.into_task(), writer.take_unwritten()), (100, vec![]));
    }
}

#[test]
fn a_shutdown_shortens_the_back_off_of_an_outage() {
    let mut pool = make_deterministic_pool();
    let database = Database::default();
    let policy = tickpool::RetryPolicy::exponential(HOUR, HOUR);
    let writer = database.make_writer_with_policy(&pool, policy, 8);
    database.set_down(true);
    add_writes(&writer, 0..100, |write| write);
    run_until_idle(&mut pool);
    database.set_down(false);
    assert!(pool.shutdown(&mut Outcomes::new(), TIMEOUT).is_clean());
    assert_eq!(database.get_sorted_rows(), Vec::from_iter(0..100));
}

#[test]
fn a_shutdown_during_an_outage_leaves_the_writes_in_the_order_added() {
    for key_count in [1, 7, 100] {
        let (mut pool, database, writer) = make_fixture(8);
        database.set_down(true);
        let commits = spawn_writes(&writer, 0..100, |write| write % key_count);
        run_until_idle(&mut pool);
        assert_eq!(writer.take_unwritten(), []);
        assert_eq!(pool.shutdown(&mut Outcomes::new(), TIMEOUT).shut_down, 100);
        assert_eq!(writer.take_unwritten(), Vec::from_iter(0..100));
        assert_eq!(writer.take_unwritten(), []);
        assert!(commits.into_iter().all(|it| wait_for_result(it) == Err(TaskError::ShutDown)));
    }
}

#[test]
fn a_drop_during_an_outage_leaves_the_writes_in_the_order_added() {
    for key_count in [1, 7, 100] {
        let (pool, database, writer) = make_fixture(8);
        database.set_down(true);
        add_writes(&writer, 0..100, |write| write % key_count);
        drop(pool);
        assert_eq!(writer.take_unwritten(), Vec::from_iter(0..100));
    }
}

#[test]
fn a_drop_stores_the_accepted_writes_and_skips_their_delays() {
    for pool in [make_deterministic_pool(), make_pool(3)] {
        let database = Database::default();
        let writer = database.make_writer(&pool, 8);
        for write in 0..20 {
            writer.add_write(write, with_key(1).delay(HOUR * (write % 2))).unwrap();
        }
        drop(pool);
        assert_eq!((database.get_rows(), writer.take_unwritten()), (Vec::from_iter(0..20), vec![]));
    }
}

#[test]
fn rejected_cancelled_and_replaced_writes_are_not_unwritten() {
    let (mut pool, database, writer) = make_fixture(8);
    let token = CancelToken::new();
    database.set_fault(1, Fault::Invalid);
    database.set_fault(2, Fault::Panic);
    database.set_fault(3, Fault::Locked);
    add_writes(&writer, 0..4, |_| 1);
    writer.add_write(4, with_key(1).cancel_on(&token)).unwrap();
    writer.add_write(5, with_key(1).deadline(pool.now() + millis(1))).unwrap();
    writer.add_write(6, with_key(1).replace_pending()).unwrap();
    writer.add_write(7, with_key(1).replace_pending()).unwrap();
    token.cancel();
    shut_down_pool(&mut pool);
    assert_eq!((database.get_rows(), writer.take_unwritten()), (vec![0], vec![3, 7]));
}

#[test]
fn nothing_runs_on_a_key_after_a_shutdown_has_failed_a_write_of_it() {
    let (mut pool, database, writer) = make_fixture(8);
    writer.add_write(0, with_key(1).delay(HOUR)).unwrap();
    writer.add_write(1, with_key(2)).unwrap();
    writer.add_write(2, with_key(1).key(2)).unwrap();
    writer.add_write(3, with_key(2)).unwrap();
    let mut read = database.spawn_read(&pool, with_key(2));
    writer.add_write(4, with_key(3)).unwrap();
    shut_down_pool(&mut pool);
    assert_eq!((database.get_sorted_rows(), writer.take_unwritten()), (vec![1, 4], vec![0, 2, 3]));
    assert_eq!(read.try_take(), Some(Err(TaskError::ShutDown)));
}

#[test]
fn writes_that_nobody_takes_are_logged_with_their_count() {
    find_log_lines("");
    for name in ["untaken writes", "taken writes"] {
        let (mut pool, database, writer) = make_fixture(8);
        let writer = writer.named(name);
        database.set_down(true);
        add_writes(&writer, 0..12, |write| write % 3);
        shut_down_pool(&mut pool);
        if name == "taken writes" {
            assert_eq!(writer.take_unwritten().len(), 12);
        }
    }
    assert_eq!(find_log_lines(r#"ERROR writer "untaken writes" lost 12 writes"#).len(), 1);
    assert_eq!(find_log_lines(r#"ERROR writer "taken writes""#), [""; 0]);
}

/// Shuts down while a batch of writes 0 and 1, on keys 1 and 2, is blocked in its transaction.
/// Write 2 waits for key 1.
fn shut_down_during_batch(name: &'static str) -> (Pool, Database, Writer, Latch) {
    let (mut pool, blocker) = make_blocked_pool(tickpool::Config::default());
    let database = Database::default();
    let writer = database.make_writer(&pool, 2).named(name);
    let latch = database.block_write(0);
    add_writes(&writer, 0..3, |write| 1 + write % 2);
    blocker.open();
    latch.wait_for_arrivals(1);
    let ShutdownReport { shut_down, still_running, .. } =
        pool.shutdown(&mut Outcomes::new(), Duration::ZERO);
    let running = Vec::from_iter(still_running.into_iter().map(|task| (task.name, task.keys)));
    assert_eq!((shut_down, running), (1, vec![(name, vec![1, 2])]));
    (pool, database, writer, latch)
}

#[test]
fn a_running_batch_that_commits_late_is_not_unwritten() {
    let (pool, database, writer, latch) = shut_down_during_batch("late commit");
    assert_eq!(writer.take_unwritten(), [2]);
    latch.open();
    wait_until(|| pool.stats().pending_tasks == 0);
    assert_eq!((database.get_rows(), writer.take_unwritten()), (vec![0, 1], vec![]));
}

#[test]
fn a_running_batch_that_fails_late_precedes_the_later_writes() {
    let (pool, database, writer, latch) = shut_down_during_batch("late failure");
    database.set_down(true);
    latch.open();
    wait_until(|| pool.stats().pending_tasks == 0);
    assert_eq!(writer.take_unwritten(), [0, 1, 2]);
}

#[test]
fn a_late_failure_is_not_returned_if_a_later_write_of_its_key_was_taken() {
    find_log_lines("");
    let (pool, database, writer, latch) = shut_down_during_batch("late write");
    assert_eq!(writer.take_unwritten(), [2]);
    database.set_down(true);
    latch.open();
    wait_until(|| pool.stats().pending_tasks == 0);
    assert_eq!(writer.take_unwritten(), [1]);
    let line = wait_for_log_line(r#"ERROR writer "late write" did not store a write"#);
    assert!(line.contains("later writes of its keys [1] had been taken"), "{line}");
}

#[test]
fn a_snapshot_is_not_replaced_across_a_write_that_the_shutdown_failed() {
    let mut pool = make_pool(2);
    let writer = Database::default().make_writer(&pool, 8);
    let latch = Latch::default();
    let add_snapshot = |number: u32| {
        let latch = latch.clone();
        let save = write_with_retry(POLICY, number, move |_, _| {
            latch.wait();
            Err::<(), _>(DatabaseError::ConnectionRefused)
        });
        let save = save.on_completed(move |outcomes: &mut Outcomes, result| {
            let WriteError::Aborted { cause, .. } = result.unwrap_err().error else {
                panic!("snapshot {number} was rejected");
            };
            outcomes.push((number, Err(cause)));
        });
        pool.add_task_with(save, with_key(1).replace_pending()).unwrap();
    };
    add_snapshot(0);
    latch.wait_for_arrivals(1);
    let commit = writer.spawn_write(1, with_key(1)).unwrap();
    add_snapshot(2);
    let opener = std::thread::spawn(move || {
        assert_eq!(wait_for_result(commit), Err(TaskError::ShutDown));
        latch.open();
    });
    let mut outcomes = Outcomes::new();
    pool.shutdown(&mut outcomes, ShutdownTimeout::with_grace_period(Duration::ZERO, TIMEOUT));
    opener.join().unwrap();
    assert_eq!(outcomes, [0, 2].map(|number| (number, Err(TaskError::ShutDown))));
    assert_eq!(writer.take_unwritten(), [1]);
}
