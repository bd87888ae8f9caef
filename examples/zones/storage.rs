//! The zones' access to the database pool. All zones share it, and so share one key order.

use std::time::Duration;

use anyhow::Result;
use tickpool::{
    BatchWriter, PostgresClient, PostgresError, RetryPolicy, Submitter, TaskHandle, TaskOptions,
    task_with_retry,
};

use crate::database;
use crate::writes::{Character, Write, get_key};

const RETRY_POLICY: RetryPolicy =
    RetryPolicy::exponential(Duration::from_millis(10), Duration::from_millis(500));
/// A start fails soon if the schema cannot be created, as for lack of a privilege.
const SCHEMA_POLICY: RetryPolicy = RETRY_POLICY.max_attempts(5);

#[derive(Clone)]
pub struct Storage {
    /// The pool's state is `()`. Results reach a zone through handles, so nothing ticks the pool.
    db: Submitter<(), PostgresClient>,
    writer: BatchWriter<Write, PostgresError>,
}

impl Storage {
    pub fn new(db: Submitter<(), PostgresClient>, max_batch_size: usize) -> Self {
        let writer = db.batch_writer(RETRY_POLICY, max_batch_size, |worker, writes| {
            database::apply_writes(worker, writes).inspect_err(log_failure)
        });
        Self { db, writer: writer.named("save") }
    }

    pub fn create_schema(&self, player_count: i32) -> Result<()> {
        let create = task_with_retry(SCHEMA_POLICY, move |worker| {
            database::create_schema(worker, player_count)
        });
        Ok(self.db.spawn(create.named("schema"))?.wait()??)
    }

    /// The key makes this read see every earlier write of `player`, from any zone.
    pub async fn load_character(&self, player: i32) -> Result<Option<Character>> {
        let load = task_with_retry(RETRY_POLICY, move |worker| {
            database::load_character(worker, player).inspect_err(log_failure)
        });
        let options = TaskOptions::new().key(get_key(player));
        Ok(self.db.spawn_with(load.named("load"), options)?.await??)
    }

    pub fn add_write(&self, write: Write) -> Result<()> {
        Ok(self.writer.add_write(write, write.make_options())?)
    }

    /// The handle completes when `write` is committed or rejected. Dropping it cancels nothing.
    pub fn spawn_write(&self, write: Write) -> Result<TaskHandle<Result<(), PostgresError>>> {
        Ok(self.writer.spawn_write(write, write.make_options())?)
    }

    /// Blocks until each of `writes` is committed, replaced or rejected.
    pub fn replay_writes(&self, writes: &[Write]) -> Result<()> {
        let rejections = self.writer.replay_writes(writes.iter().copied(), Write::make_options)?;
        for (index, error) in rejections {
            log::warn!("rejected {:?}: {error}", writes[index]);
        }
        Ok(())
    }

    pub fn take_unwritten(&self) -> Vec<Write> {
        self.writer.take_unwritten()
    }
}

/// The pool's own warning about retries is rate-limited.
fn log_failure(error: &PostgresError) {
    log::debug!("an attempt failed: {error}");
}
