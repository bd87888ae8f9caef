//! `BatchWriter`, beside a hand-written batching thread and one task for each write.

mod database;
mod queues;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

pub use database::Mix;

use super::loops::measure_median;
use crate::experiment::{Contender, Experiment, Metric, Side, to_nanos};
use database::{CommitTime, Database, Write, generate_writes};
use queues::{BatchingThread, KeyedTasks, PlainTasks, WriteQueue, Writer};

const DISK_COMMIT: CommitTime =
    CommitTime { per_commit: Duration::from_millis(2), per_row: Duration::from_micros(10) };
const INSTANT_COMMIT: CommitTime =
    CommitTime { per_commit: Duration::ZERO, per_row: Duration::ZERO };
const BACKLOG_SIZE: usize = 20_000;
const WRITES_PER_FRAME: usize = 1000;
/// Only a lost write takes this long.
const TIMEOUT: Duration = Duration::from_secs(60);

struct Session<Q> {
    queue: Q,
    database: Arc<Database>,
    writes: Box<dyn Iterator<Item = Write>>,
    added_count: usize,
}

/// Both times start just before the first write is added.
struct Timings {
    until_added: Duration,
    until_stored: Duration,
}

impl<Q: WriteQueue> Session<Q> {
    fn new(mix: Mix, commit_time: CommitTime) -> Self {
        let database = Arc::new(Database::new(commit_time));
        let writes = Box::new(generate_writes(mix));
        Self { queue: Q::new(database.clone()), database, writes, added_count: 0 }
    }

    /// Adds the next `write_count` writes, and waits until all are stored in key order.
    fn store_writes(&mut self, write_count: usize) -> Timings {
        let writes: Vec<_> = self.writes.by_ref().take(write_count).collect();
        self.added_count += write_count;
        let start = Instant::now();
        for &write in &writes {
            self.queue.add_write(write);
        }
        let until_added = start.elapsed();
        loop {
            thread::sleep(Duration::from_millis(3));
            self.queue.run_tick();
            if let Some(stored_at) = self.database.check_completion(self.added_count) {
                return Timings { until_added, until_stored: stored_at - start };
            }
            assert!(start.elapsed() < TIMEOUT, "a write was not stored within {TIMEOUT:?}");
        }
    }
}

/// The time per write to store a backlog.
pub fn compare_backlogs(metric: Metric, mix: Mix) -> Experiment {
    fn make_contender<Q: WriteQueue>(side: Side, mix: Mix) -> Contender {
        Contender::new(side, Q::NAME, move || {
            let timings = Session::<Q>::new(mix, DISK_COMMIT).store_writes(BACKLOG_SIZE);
            vec![to_nanos(timings.until_stored) / BACKLOG_SIZE as f64]
        })
    }
    let writer = make_contender::<Writer>(Side::Tickpool, mix);
    Experiment::new([metric], vec![writer, make_contender::<BatchingThread>(Side::Peer, mix)])
}

/// The time until one write in an idle pool is committed.
pub fn compare_lone_writes(metric: Metric) -> Experiment {
    fn make_contender<Q: WriteQueue>(side: Side) -> Contender {
        Contender::new(side, Q::NAME, || {
            let mut session = Session::<Q>::new(Mix::Players, DISK_COMMIT);
            vec![measure_median(|| session.store_writes(1).until_stored)]
        })
    }
    let writer = make_contender::<Writer>(Side::Tickpool);
    Experiment::new([metric], vec![writer, make_contender::<PlainTasks>(Side::Peer)])
}

/// The main thread's time to add one write. Commits take no time, so that both keep up.
pub fn compare_additions(metric: Metric) -> Experiment {
    fn make_contender<Q: WriteQueue>(side: Side) -> Contender {
        Contender::new(side, Q::NAME, || {
            let mut session = Session::<Q>::new(Mix::Players, INSTANT_COMMIT);
            let frame_nanos = measure_median(|| session.store_writes(WRITES_PER_FRAME).until_added);
            vec![frame_nanos / WRITES_PER_FRAME as f64]
        })
    }
    let writer = make_contender::<Writer>(Side::Tickpool);
    Experiment::new([metric], vec![writer, make_contender::<KeyedTasks>(Side::Peer)])
}
