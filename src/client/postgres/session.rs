//! One connection with its prepared statements.
//!
//! Every statement runs in a transaction whose `COMMIT` is sent only after the server has responded.
//! A backend that stalls therefore either holds the row locks, for which a retry waits, or never
//! commits. An autocommitted statement could take effect after later writes of its keys.

use std::collections::HashMap;
use std::future::poll_fn;
use std::task::Poll;

use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Error, Row, Statement};

use super::failure::Failure;

pub(super) type Parameter<'p> = &'p (dyn ToSql + Sync);

/// One SQL statement with the values of its parameters `$1`, `$2` and so on.
#[derive(Debug)]
pub struct SqlStatement<'p> {
    sql: &'static str,
    parameters: Vec<Parameter<'p>>,
}

impl<'p> SqlStatement<'p> {
    /// `sql` is a constant, because each connection prepares it once and keeps it.
    pub fn new(sql: &'static str, parameters: &[Parameter<'p>]) -> Self {
        Self { sql, parameters: parameters.to_vec() }
    }
}

pub(super) struct Session {
    client: Client,
    /// The prepared statements, by their SQL.
    statements: HashMap<&'static str, Statement>,
}

impl Session {
    pub(super) fn new(client: Client) -> Self {
        Self { client, statements: HashMap::new() }
    }

    pub(super) fn client_mut(&mut self) -> &mut Client {
        &mut self.client
    }

    async fn prepare_statement(&mut self, sql: &'static str) -> Result<Statement, Failure> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        // No parameter has been sent yet, so no write can be the cause of an error.
        let statement = self.client.prepare(sql).await.map_err(Failure::Transient)?;
        self.statements.insert(sql, statement.clone());
        Ok(statement)
    }

    pub(super) async fn query_rows(
        &mut self,
        sql: &'static str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, Failure> {
        let statement = self.prepare_statement(sql).await?;
        let transaction = self.client.transaction().await?;
        let rows = transaction.query(&statement, parameters).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    pub(super) async fn execute_transaction<'p>(
        &mut self,
        statements: impl IntoIterator<Item = SqlStatement<'p>>,
    ) -> Result<(), Failure> {
        let mut prepared = Vec::new();
        for SqlStatement { sql, parameters } in statements {
            prepared.push((self.prepare_statement(sql).await?, parameters));
        }
        let transaction = self.client.transaction().await?;
        // The client sends a request when it is first polled, so this loop fixes the order.
        let mut responses = Vec::new();
        for (statement, parameters) in &prepared {
            let mut response = Box::pin(transaction.execute(statement, parameters));
            let poll: Poll<Result<u64, Error>> =
                poll_fn(|context| Poll::Ready(response.as_mut().poll(context))).await;
            match poll {
                Poll::Pending => responses.push(response),
                Poll::Ready(Ok(_)) => {}
                Poll::Ready(Err(error)) => return Err(error.into()),
            }
        }
        // In order, because every statement after a failed one reports only an aborted transaction.
        for response in responses {
            response.await?;
        }
        Ok(transaction.commit().await?)
    }
}
