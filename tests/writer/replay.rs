//! `replay_writes`.

use tickpool::{Config, Refusal, ReplayError};

use crate::database::*;
use crate::support::*;

#[test]
fn a_replay_stores_more_writes_than_max_pending_in_key_order_and_returns_the_rejections() {
    for max_pending in [1, 10, 10_000] {
        let pool = Pool::new(Config::default().max_pending(max_pending)).unwrap();
        let database = Database::default();
        database.set_fault(3, Fault::Invalid);
        database.set_fault(199, Fault::Invalid);
        let writer = database.make_writer(&pool, 8);
        let rejections = writer.replay_writes(0..200, |&write| with_key((write % 5).into()));
        let expected = [3, 199].map(|write| (write as usize, DatabaseError::InvalidRow(write)));
        assert_eq!(rejections.unwrap(), expected);
        assert_eq!(database.get_rows().len(), 198);
        assert_key_order(&database.get_rows(), |write| write % 5);
        assert_eq!(get_writer_stats(&pool).committed_count, 198);
    }
}

#[test]
fn a_replaced_snapshot_is_no_failure() {
    let pool = make_pool(4);
    let database = Database::default();
    let latch = database.block_write(0);
    let writer = database.make_writer(&pool, 1);
    let writes = (0..10).chain(std::iter::from_fn(|| {
        wait_until(|| pool.stats().superseded >= 8);
        latch.open();
        None
    }));
    assert_eq!(writer.replay_writes(writes, |_| with_key(1).replace_pending()), Ok(vec![]));
    assert_eq!(database.get_rows().last(), Some(&9));
}

#[test]
fn a_replay_stops_at_a_write_that_fails_or_is_refused() {
    let mut pool = Pool::new(Config::default().max_pending(1)).unwrap();
    let database = Database::default();
    database.set_fault(1, Fault::Panic);
    let writer = database.make_writer(&pool, 8);
    let replay_writes = || writer.replay_writes(0..2, |_| with_key(1));
    let error = make_panic_error("in the transaction");
    assert_eq!(replay_writes(), Err(ReplayError::Failed { index: 1, error }));

    // It counts as pending until a tick.
    pool.add_task(make_empty_task(0)).unwrap();
    assert_eq!(replay_writes(), Err(ReplayError::Refused { index: 0, reason: Refusal::Full }));

    shut_down_pool(&mut pool);
    assert_eq!(replay_writes(), Err(ReplayError::Refused { index: 0, reason: Refusal::ShutDown }));
}

#[test]
fn a_replay_fails_if_valid_writes_use_up_their_attempts() {
    let pool = make_pool(2);
    let database = Database::default();
    let writer = database.make_writer_with_policy(&pool, POLICY.max_attempts(1), 8);
    let replay_writes = || writer.replay_writes(0..3, |_| with_key(1));
    database.set_down(true);
    assert_eq!(replay_writes(), Err(ReplayError::AttemptsExhausted { write_count: 3 }));
    database.set_down(false);
    assert_eq!((replay_writes(), database.get_rows()), (Ok(vec![]), vec![0, 1, 2]));
}
