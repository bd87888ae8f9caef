//! The writer that stores saves in batches, and the keys that order them.

use std::time::Duration;

use tickpool::{BatchWriter, Refusal, RetryPolicy, TaskOptions, ThreadPool};

use crate::database::{self, Database, Write};
use crate::world::World;

pub const RETRY_POLICY: RetryPolicy =
    RetryPolicy::exponential(Duration::from_millis(10), Duration::from_millis(500));
pub const WRITER_NAME: &str = "save";
const MAX_BATCH_SIZE: usize = 100;

pub type Writer = BatchWriter<Write, rusqlite::Error>;

pub fn create_writer(db: &ThreadPool<World, Database>) -> Writer {
    let writer = db.batch_writer(RETRY_POLICY, MAX_BATCH_SIZE, |worker, writes: &[Write]| {
        database::run_attempt(worker, |database| database.apply_writes(writes))
    });
    writer.named(WRITER_NAME)
}

/// The write is ordered after every earlier one of the accounts that it changes.
pub fn add_write(writer: &Writer, write: Write) -> Result<(), Refusal> {
    let options = match write {
        Write::Snapshot { player, .. } => TaskOptions::new().key(player.into()).replace_pending(),
        Write::Item { player, .. } => TaskOptions::new().key(player.into()),
        Write::Transfer { from, to, .. } => TaskOptions::new().keys([from.into(), to.into()]),
    };
    Ok(writer.add_write(write, options)?)
}
