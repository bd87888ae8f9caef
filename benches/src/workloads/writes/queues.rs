//! The ways to store writes in key order.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use std::{iter, thread};

use crossbeam_channel::Sender;
use tickpool::{BatchWriter, RetryPolicy, TaskOptions, ThreadPool, task};

use super::database::{Database, Write};
use crate::driver::make_pool;

const MAX_BATCH_SIZE: usize = 100;
const WORKER_COUNT: usize = 8;

pub trait WriteQueue {
    const NAME: &str;

    fn new(database: Arc<Database>) -> Self;

    fn add_write(&self, write: Write);

    /// What the main loop must do regularly. It is never part of the main thread's measured time.
    fn run_tick(&mut self) {}
}

pub struct Writer {
    writer: BatchWriter<Write, Infallible>,
    _pool: ThreadPool<()>,
}

impl WriteQueue for Writer {
    const NAME: &str = "tickpool";

    fn new(database: Arc<Database>) -> Self {
        let pool = make_pool(WORKER_COUNT);
        let policy = RetryPolicy::exponential(Duration::from_millis(10), Duration::from_secs(1));
        let writer = pool.batch_writer(policy, MAX_BATCH_SIZE, move |_, writes: &[Write]| {
            database.commit_writes(writes);
            Ok(())
        });
        Self { writer, _pool: pool }
    }

    fn add_write(&self, write: Write) {
        self.writer.add_write(write, TaskOptions::new().keys(write.keys())).unwrap();
    }
}

/// One thread that drains a channel into batches.
pub struct BatchingThread(Sender<Write>);

impl WriteQueue for BatchingThread {
    const NAME: &str = "batching thread";

    fn new(database: Arc<Database>) -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        thread::spawn(move || {
            let mut batch = Vec::new();
            for first in &receiver {
                batch.extend(iter::once(first).chain(receiver.try_iter()).take(MAX_BATCH_SIZE));
                database.commit_writes(&batch);
                batch.clear();
            }
        });
        Self(sender)
    }

    fn add_write(&self, write: Write) {
        self.0.send(write).unwrap();
    }
}

/// One keyed task for each write.
pub struct KeyedTasks {
    pool: ThreadPool<()>,
    /// Leaked, so that a task pays for no reference count.
    database: &'static Database,
}

impl WriteQueue for KeyedTasks {
    const NAME: &str = "keyed task";

    fn new(database: Arc<Database>) -> Self {
        Self { pool: make_pool(WORKER_COUNT), database: Box::leak(Box::new(database)) }
    }

    fn add_write(&self, write: Write) {
        let database = self.database;
        let commit = task(move || database.commit_writes(&[write]));
        self.pool.add_task_with(commit, TaskOptions::new().keys(write.keys())).unwrap();
    }

    fn run_tick(&mut self) {
        self.pool.tick(&mut ());
    }
}

/// One task without keys for each write. It keeps the order only while one write is pending.
pub struct PlainTasks(KeyedTasks);

impl WriteQueue for PlainTasks {
    const NAME: &str = "plain task";

    fn new(database: Arc<Database>) -> Self {
        Self(KeyedTasks::new(database))
    }

    fn add_write(&self, write: Write) {
        let KeyedTasks { ref pool, database } = self.0;
        pool.add_task(task(move || database.commit_writes(&[write]))).unwrap();
    }

    fn run_tick(&mut self) {
        self.0.run_tick();
    }
}
