//! The SQL statements, on an async client.

use futures_util::future::try_join_all;
use tokio_postgres::{Client, Error, Statement};

use crate::writes::{Character, GUILD_BANK, Write};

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
pub async fn create_schema(client: &Client, player_count: i32) -> Result<(), Error> {
    client.batch_execute(include_str!("schema.sql")).await?;
    let open_accounts = "
        INSERT INTO accounts (id) SELECT generate_series(0, $1 - 1) UNION SELECT $2
        ON CONFLICT DO NOTHING";
    client.execute(open_accounts, &[&player_count, &GUILD_BANK]).await?;
    Ok(())
}

pub struct Database {
    client: Client,
    load: Statement,
    snapshot: Statement,
    transfer: Statement,
}

impl Database {
    pub async fn prepare_statements(client: Client) -> Result<Self, Error> {
        let load = client.prepare(LOAD).await?;
        let snapshot = client.prepare(SNAPSHOT).await?;
        let transfer = client.prepare(TRANSFER).await?;
        Ok(Self { client, load, snapshot, transfer })
    }

    pub async fn load_character(&self, player: i32) -> Result<Option<Character>, Error> {
        let row = self.client.query_opt(&self.load, &[&player]).await?;
        Ok(row.map(|row| Character { version: row.get(0), position: row.get(1) }))
    }

    /// Commits all of `writes`, or none.
    pub async fn apply_writes(&mut self, writes: &[Write]) -> Result<(), Error> {
        let transaction = self.client.transaction().await?;
        let statements = writes.iter().map(async |write| match write {
            Write::Snapshot { player, character: Character { version, position } } => {
                transaction.execute(&self.snapshot, &[player, version, position]).await
            }
            Write::Transfer { id, payer, recipient, gold } => {
                transaction.execute(&self.transfer, &[id, payer, recipient, gold]).await
            }
        });
        // The client pipelines the statements in the order of their first poll, so they take one
        // round trip together.
        if let Err(error) = try_join_all(statements).await {
            // A dropped transaction would stay open until this worker next runs its runtime.
            transaction.rollback().await?;
            return Err(error);
        }
        transaction.commit().await
    }
}
