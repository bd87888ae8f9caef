//! Adds writes to the `db` pool, and keeps those that fail in a spill file for the next start.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tickpool::{Refusal, RetryPolicy, TaskOptions, write_with_retry};

use crate::database::{self, Database, GUILD_BANK, Write};
use crate::world::World;

pub const RETRY_POLICY: RetryPolicy =
    RetryPolicy::exponential(Duration::from_millis(10), Duration::from_millis(500));

/// The write is ordered after every earlier one of the accounts that it changes, and is retried
/// until it succeeds or the shutdown's deadline passes.
pub fn add_write(world: &World, write: Write) -> Result<(), Refusal> {
    let (name, options) = match write {
        Write::Snapshot { player, .. } => {
            ("save", TaskOptions::new().key(player.into()).replace_pending())
        }
        Write::Item { player, .. } => ("inventory", TaskOptions::new().key(player.into())),
        Write::Transfer { from, to, .. } => {
            let name = if to == GUILD_BANK { "guild deposit" } else { "trade" };
            (name, TaskOptions::new().keys([from.into(), to.into()]))
        }
    };
    let task = write_with_retry(RETRY_POLICY, write, |worker, write| {
        database::run_attempt(worker, |database| database.apply_write(write))
    });
    let task = task.named(name).on_completed(|world: &mut World, result| match result {
        Ok(()) => world.counters.writes += 1,
        Err(failure) if failure.is_superseded() => world.counters.superseded_saves += 1,
        Err(failure) => {
            log::debug!("{:?} goes to the spill file: {}", failure.data, failure.error);
            world.unwritten.push(failure.data);
        }
    });
    Ok(world.db.add_task_with(task, options)?)
}

/// The file appears complete or not at all.
pub fn write_spill_file(path: &Path, writes: &[Write]) -> Result<()> {
    if writes.is_empty() {
        return Ok(());
    }
    let (temporary_path, json) = (path.with_added_extension("tmp"), serde_json::to_vec(writes)?);
    fs::write(&temporary_path, json)
        .and_then(|()| File::options().write(true).open(&temporary_path)?.sync_all())
        .and_then(|()| fs::rename(&temporary_path, path))
        .with_context(|| format!("cannot write {}, so these are lost: {writes:?}", path.display()))
}

pub fn replay_spill_file(path: &Path, database: &mut Database) -> Result<()> {
    let mut replay = || {
        if path.try_exists()? {
            let writes: Vec<Write> = serde_json::from_slice(&fs::read(path)?)?;
            writes.iter().try_for_each(|write| database.apply_write(write))?;
            database.flush_to_disk()?;
            fs::remove_file(path)?;
            println!("Replayed {} writes from {}.", writes.len(), path.display());
        }
        anyhow::Ok(())
    };
    replay().with_context(|| format!("cannot replay {}", path.display()))
}
