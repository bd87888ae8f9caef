//! Keeps the writes that a shutdown left unstored in a file, for the next start to replay.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Creates the file atomically, unless `writes` is empty.
pub fn store_writes<D: Debug + Serialize>(path: &Path, writes: &[D]) -> Result<()> {
    if writes.is_empty() {
        return Ok(());
    }
    let store = || -> io::Result<()> {
        let temporary_path = path.with_added_extension("tmp");
        let mut file = File::create(&temporary_path)?;
        file.write_all(&serde_json::to_vec(writes)?)?;
        file.sync_all()?;
        fs::rename(&temporary_path, path)
    };
    store()
        .with_context(|| format!("cannot write {}, so these are lost: {writes:?}", path.display()))
}

/// If the file exists, passes its writes to `commit` and then removes it. A crash between the two
/// steps repeats the writes, so they must be idempotent.
pub fn replay_writes<D: DeserializeOwned>(
    path: &Path,
    commit: impl FnOnce(Vec<D>) -> Result<()>,
) -> Result<()> {
    let replay = || -> Result<()> {
        if path.try_exists()? {
            let writes: Vec<D> = serde_json::from_slice(&fs::read(path)?)?;
            let write_count = writes.len();
            commit(writes)?;
            fs::remove_file(path)?;
            println!("Replayed {write_count} writes from {}.", path.display());
        }
        Ok(())
    };
    replay().with_context(|| format!("cannot replay {}", path.display()))
}
