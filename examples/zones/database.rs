//! The SQL statements, which run on a worker.

use tickpool::{PostgresClient, PostgresError, SqlStatement, Worker};

use crate::writes::{Character, GUILD_BANK, Write};

type DatabaseWorker = Worker<PostgresClient>;

const OPEN_ACCOUNTS: &str = "
    INSERT INTO accounts (id) SELECT generate_series(0, $1 - 1) UNION SELECT $2
    ON CONFLICT DO NOTHING";
const LOAD: &str = "SELECT version, position FROM characters WHERE player = $1";
const SNAPSHOT: &str = "
    INSERT INTO characters VALUES ($1, $2, $3)
    ON CONFLICT (player) DO UPDATE SET version = $2, position = $3 WHERE characters.version < $2";
/// If the ledger already has this `id`, `inserted` is empty and no balance changes.
const TRANSFER: &str = "
    WITH inserted AS (
        INSERT INTO transfers (id, payer, recipient, gold) VALUES ($1, $2, $3, $4)
        ON CONFLICT (id) DO NOTHING RETURNING gold
    )
    UPDATE accounts
    SET gold = accounts.gold + CASE id WHEN $2 THEN -inserted.gold ELSE inserted.gold END
    FROM inserted WHERE id IN ($2, $3)";

/// Creates the tables and accounts that do not exist yet.
pub fn create_schema(worker: &mut DatabaseWorker, player_count: i32) -> Result<(), PostgresError> {
    worker.call_client(async |client| client.batch_execute(include_str!("schema.sql")).await)?;
    worker.execute_transaction([SqlStatement::new(OPEN_ACCOUNTS, &[&player_count, &GUILD_BANK])])
}

pub fn load_character(
    worker: &mut DatabaseWorker,
    player: i32,
) -> Result<Option<Character>, PostgresError> {
    let rows = worker.query_rows(LOAD, &[&player])?;
    Ok(rows.first().map(|row| Character { version: row.get(0), position: row.get(1) }))
}

/// Commits all of `writes`, or none.
pub fn apply_writes(worker: &mut DatabaseWorker, writes: &[Write]) -> Result<(), PostgresError> {
    let statements = writes.iter().map(|write| match write {
        Write::Snapshot { player, character: Character { version, position } } => {
            SqlStatement::new(SNAPSHOT, &[player, version, position])
        }
        Write::Transfer { id, payer, recipient, gold } => {
            SqlStatement::new(TRANSFER, &[id, payer, recipient, gold])
        }
    });
    worker.execute_transaction(statements)
}
