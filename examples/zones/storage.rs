//! The zones' access to the database pool. All zones share it, and so share one key order.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use tickpool::{
    BatchWriter, RetryPolicy, Submitter, TaskError, TaskHandle, TaskOptions, ThreadPool,
    task_with_retry,
};

use crate::connection::{Connection, run_attempt};
use crate::writes::{Character, Write, get_key};

const RETRY_POLICY: RetryPolicy =
    RetryPolicy::exponential(Duration::from_millis(10), Duration::from_millis(500));

#[derive(Clone)]
pub struct Storage {
    /// The pool's state is `()`. Results reach a zone through handles, so nothing ticks the pool.
    db: Submitter<(), Connection>,
    writer: BatchWriter<Write, anyhow::Error>,
    /// `TaskStats::write_count` differs from this, because it includes failed attempts.
    committed_write_count: Arc<AtomicU64>,
}

impl Storage {
    pub fn new(db: &ThreadPool<(), Connection>, max_batch_size: usize) -> Self {
        let committed_write_count = Arc::new(AtomicU64::new(0));
        let counter = committed_write_count.clone();
        let writer = db.batch_writer(RETRY_POLICY, max_batch_size, move |worker, writes| {
            run_attempt(worker, async |database| database.apply_writes(writes).await)?;
            counter.fetch_add(writes.len() as u64, Relaxed);
            Ok(())
        });
        Self { db: db.submitter(), writer: writer.named("save"), committed_write_count }
    }

    /// The key makes this read see every earlier write of `player`, from any zone.
    pub async fn load_character(&self, player: i32) -> Result<Option<Character>> {
        let load = task_with_retry(RETRY_POLICY, move |worker| {
            run_attempt(worker, async |database| database.load_character(player).await)
        });
        let options = TaskOptions::new().key(get_key(player));
        self.db.spawn_with(load.named("load"), options)?.await?
    }

    pub fn add_write(&self, write: Write) -> Result<()> {
        let options = write.make_options();
        Ok(self.writer.add_write(write, options)?)
    }

    /// The handle completes when `write` is committed or rejected. Dropping it cancels nothing.
    pub fn spawn_write(&self, write: Write) -> Result<TaskHandle<Result<()>>> {
        let options = write.make_options();
        Ok(self.writer.spawn_write(write, options)?)
    }

    /// Blocks until each of `writes` is committed, replaced or rejected.
    pub fn commit_writes(&self, writes: Vec<Write>) -> Result<()> {
        let mut commits = Vec::new();
        for write in writes {
            commits.push((format!("{write:?}"), self.spawn_write(write)?));
        }
        for (description, commit) in commits {
            match commit.wait() {
                Ok(Ok(())) | Err(TaskError::Superseded) => {}
                Ok(Err(error)) => log::warn!("rejected {description}: {error:#}"),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    pub fn get_committed_write_count(&self) -> u64 {
        self.committed_write_count.load(Relaxed)
    }

    pub fn take_unwritten(&self) -> Vec<Write> {
        self.writer.take_unwritten()
    }
}
