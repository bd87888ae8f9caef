//! The SQLite schema and statements. Each worker of the `db` pool has one connection.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use rusqlite::{
    Connection, ErrorCode, OptionalExtension, Result, Transaction, TransactionBehavior,
};
use serde::{Deserialize, Serialize};
use tickpool::Worker;

use crate::movement::Cell;
use crate::outage::Outage;

pub const STATEMENT_TIMEOUT: Duration = Duration::from_millis(250);
/// The account that every player deposits into.
pub const GUILD_BANK: u32 = u32::MAX;

/// Every account opens with 1000 gold, and gold only moves between accounts.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS players (id INTEGER PRIMARY KEY, version INTEGER, state TEXT);
    CREATE TABLE IF NOT EXISTS accounts (id INTEGER PRIMARY KEY, password_hash BLOB, gold INTEGER DEFAULT 1000);
    CREATE TABLE IF NOT EXISTS inventory (player INTEGER, item INTEGER, count INTEGER, PRIMARY KEY (player, item));
    CREATE TABLE IF NOT EXISTS applied_writes (id INTEGER PRIMARY KEY);";

/// Applying a write twice has the effect of applying it once, because an attempt that reports an
/// error may have been committed. A snapshot has a version for that, and the others a random `id`.
#[derive(Debug, Deserialize, Serialize)]
pub enum Write {
    Snapshot { player: u32, version: u32, position: Cell },
    Item { id: i64, player: u32, item: u32 },
    Transfer { id: i64, from: u32, to: u32, gold: u32 },
}

pub struct Database {
    connection: Connection,
    outage: Outage,
}

impl Database {
    pub fn create(path: &Path) -> Result<Self> {
        let database = Self::connect(path, Outage::default())?;
        database.connection.execute_batch(SCHEMA)?;
        // These fail if the file is read-only, or if its tables have other columns.
        database.open_account(GUILD_BANK, [0; 32])?;
        database.load_snapshot(GUILD_BANK)?;
        database.load_inventory(GUILD_BANK)?;
        Ok(database)
    }

    pub fn connect(path: &Path, outage: Outage) -> Result<Self> {
        outage.simulate_call()?;
        let connection = Connection::open(path)?;
        connection.busy_timeout(STATEMENT_TIMEOUT)?;
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(Self { connection, outage })
    }

    /// Creates the account if it is new. Returns its gold, or `None` if the password is wrong.
    pub fn open_account(&self, player: u32, password_hash: [u8; 32]) -> Result<Option<u32>> {
        let row = (player, password_hash);
        self.connection
            .prepare_cached("INSERT OR IGNORE INTO accounts (id, password_hash) VALUES (?, ?)")?
            .execute(row)?;
        let mut query = self
            .connection
            .prepare_cached("SELECT gold FROM accounts WHERE id = ? AND password_hash = ?")?;
        query.query_row(row, |row| row.get(0)).optional()
    }

    /// The version and position of the player's last snapshot.
    pub fn load_snapshot(&self, player: u32) -> Result<Option<(u32, Cell)>> {
        let mut query = self
            .connection
            .prepare_cached("SELECT version, state ->> 0, state ->> 1 FROM players WHERE id = ?")?;
        query.query_row([player], |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?)))).optional()
    }

    /// The count of each item.
    pub fn load_inventory(&self, player: u32) -> Result<HashMap<u32, u32>> {
        let mut query =
            self.connection.prepare_cached("SELECT item, count FROM inventory WHERE player = ?")?;
        query.query_map([player], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    /// Commits all of `writes`, or none.
    pub fn apply_writes(&mut self, writes: &[Write]) -> Result<()> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for write in writes {
            apply_write(&transaction, write)?;
        }
        transaction.commit()
    }

    pub fn flush_to_disk(&self) -> Result<()> {
        self.connection.query_row("PRAGMA wal_checkpoint(FULL)", [], |_| Ok(()))
    }
}

fn apply_write(transaction: &Transaction, write: &Write) -> Result<()> {
    let prepare = |sql| transaction.prepare_cached(sql);
    if let Write::Item { id, .. } | Write::Transfer { id, .. } = write
        && prepare("INSERT OR IGNORE INTO applied_writes VALUES (?)")?.execute([id])? == 0
    {
        return Ok(());
    }
    match *write {
        Write::Snapshot { player, version, position: (x, y) } => prepare(
            "INSERT INTO players VALUES (?1, ?2, json_array(?3, ?4))
             ON CONFLICT DO UPDATE SET version = ?2, state = excluded.state WHERE version < ?2",
        )?
        .execute((player, version, x, y))?,
        Write::Item { player, item, .. } => prepare(
            "INSERT INTO inventory VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET count = count + 1",
        )?
        .execute((player, item))?,
        Write::Transfer { from, to, gold, .. } => {
            prepare("UPDATE accounts SET gold = gold + iif(id = ?1, -?3, ?3) WHERE id IN (?1, ?2)")?
                .execute((from, to, gold))?
        }
    };
    Ok(())
}

/// Runs one attempt of a query or a batch, and tells the pool what its error means.
pub fn run_attempt<T>(
    worker: &mut Worker<Database>,
    call: impl FnOnce(&mut Database) -> Result<T>,
) -> Result<T> {
    let database = worker.resource();
    let result = database.outage.simulate_call().and_then(|()| call(database));
    result.inspect_err(|error| match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {}
        None | Some(ErrorCode::ConstraintViolation) => worker.stop_retrying(),
        Some(_) => worker.rebuild_resource(),
    })
}
