//! A worker's PostgreSQL connection, which tells the pool what each error means.

use std::collections::HashMap;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Error, Row, Socket, Statement};

use super::async_client::AsyncClient;
use super::error::ClientError;
use crate::task::Worker;

/// The SQLSTATE classes of errors that the data causes: a data exception, a constraint violation,
/// and an exception that PL/pgSQL raises.
const PERMANENT_ERROR_CLASSES: [&str; 3] = ["22", "23", "P0"];

/// Why a call to a [`PostgresClient`] failed.
pub type PostgresError = ClientError<Error>;

type Parameter<'p> = &'p (dyn ToSql + Sync);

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

/// A worker's resource for PostgreSQL, on [`tokio_postgres`]. It requires the feature `postgres`.
///
/// A task uses it through the methods that it gives to [`Worker`]: `execute_transaction`,
/// `query_rows` and `call_client`. Each call has the timeout of [`connect`](Self::connect), and tells
/// the pool what its error means:
///
/// - A data exception, a constraint violation and a PL/pgSQL exception are permanent, as after
///   [`Worker::stop_retrying`]. These are the SQLSTATE classes 22, 23 and P0.
/// - After any other error the worker reconnects, and a task with a retry policy is attempted again.
///   That includes wrong SQL and a parameter of the wrong type, so a faulty release loses no write.
///
/// ```no_run
/// use std::time::Duration;
/// use tickpool::tokio_postgres::NoTls;
/// use tickpool::{Config, PostgresClient, RetryPolicy, SqlStatement, TaskOptions, ThreadPool};
///
/// const RENAME: &str = "UPDATE players SET name = $2 WHERE id = $1";
///
/// let url = "postgres://USER:PASSWORD@HOST/DATABASE";
/// let connect = move || PostgresClient::connect(url, NoTls, Duration::from_secs(2));
/// let db = ThreadPool::<(), _>::with_resource(Config::default(), connect)?;
/// let policy = RetryPolicy::exponential(Duration::from_millis(10), Duration::from_secs(1));
/// let writer = db.batch_writer(policy, 100, |worker, writes: &[(i64, String)]| {
///     let statements = writes.iter().map(|(id, name)| SqlStatement::new(RENAME, &[id, name]));
///     worker.execute_transaction(statements)
/// });
/// writer.spawn_write((7, "player 7".to_owned()), TaskOptions::new().key(7))?.wait()??;
/// # anyhow::Ok(())
/// ```
#[derive(Debug)]
pub struct PostgresClient(AsyncClient<Session>);

impl PostgresClient {
    /// Connects to `url`, which has either form that [`tokio_postgres::Config`] reads. `tls` is
    /// [`NoTls`](tokio_postgres::NoTls), or a connector from a crate such as `postgres-native-tls`.
    ///
    /// `timeout` limits this call and each later one. The session's `statement_timeout` and
    /// `idle_in_transaction_session_timeout` are set to twice that, so the server ends a call that the
    /// client has abandoned, and releases its locks.
    ///
    /// # Panics
    /// Inside another tokio runtime. A pool's worker is not in one.
    pub fn connect<T>(url: &str, tls: T, timeout: Duration) -> Result<Self, PostgresError>
    where
        T: MakeTlsConnect<Socket, Stream: Send + 'static>,
    {
        // PostgreSQL's range, in which 0 would mean no timeout.
        let server_millis = (2 * timeout.as_millis()).clamp(1, i32::MAX as u128);
        let settings = format!(
            "SET statement_timeout = {server_millis}; \
             SET idle_in_transaction_session_timeout = {server_millis}"
        );
        let open_session = async {
            let (client, connection) = tokio_postgres::connect(url, tls).await?;
            // It performs the socket's I/O. If it fails, so does the client's next call.
            tokio::spawn(connection);
            client.batch_execute(&settings).await?;
            Ok(Session { client, statements: HashMap::new() })
        };
        AsyncClient::connect(timeout, open_session).map(Self)
    }
}

impl Worker<PostgresClient> {
    /// Commits all of `statements` in their order, or none. They are pipelined, so they take one
    /// round trip together. An attempt that fails may still have been committed.
    pub fn execute_transaction<'p>(
        &mut self,
        statements: impl IntoIterator<Item = SqlStatement<'p>>,
    ) -> Result<(), PostgresError> {
        self.call_session(async |session| session.execute_transaction(statements).await)
    }

    /// Runs one statement, which each connection prepares once, and returns its rows.
    pub fn query_rows(
        &mut self,
        sql: &'static str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, PostgresError> {
        self.call_session(async |session| {
            let statement = session.prepare_statement(sql).await?;
            session.client.query(&statement, parameters).await
        })
    }

    /// Runs any other use of the client, such as a schema's script or a transaction that reads. A
    /// `Transaction` that `call` drops is rolled back.
    pub fn call_client<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, PostgresError> {
        self.call_session(async |session| call(&mut session.client).await)
    }

    fn call_session<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, PostgresError> {
        let result = self.resource().0.run_call(call);
        match &result {
            Ok(_) => {}
            Err(ClientError::Client(error)) if is_permanent_error(error) => self.stop_retrying(),
            // The connection may be closed, in the middle of a call, or have outdated statements.
            Err(_) => self.rebuild_resource(),
        }
        result
    }
}

fn is_permanent_error(error: &Error) -> bool {
    error.code().is_some_and(|state| {
        PERMANENT_ERROR_CLASSES.iter().any(|class| state.code().starts_with(class))
    })
}

struct Session {
    client: Client,
    /// The prepared statements, by their SQL.
    statements: HashMap<&'static str, Statement>,
}

impl Session {
    async fn prepare_statement(&mut self, sql: &'static str) -> Result<Statement, Error> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        self.statements.insert(sql, statement.clone());
        Ok(statement)
    }

    async fn execute_transaction<'p>(
        &mut self,
        statements: impl IntoIterator<Item = SqlStatement<'p>>,
    ) -> Result<(), Error> {
        let mut prepared = Vec::new();
        for SqlStatement { sql, parameters } in statements {
            prepared.push((self.prepare_statement(sql).await?, parameters));
        }
        let transaction = self.client.transaction().await?;
        // The client sends a request when it is first polled, so this loop fixes the order.
        let mut responses = Vec::new();
        for (statement, parameters) in &prepared {
            let mut response = Box::pin(transaction.execute(statement, parameters));
            match poll_fn(|context| Poll::Ready(response.as_mut().poll(context))).await {
                Poll::Pending => responses.push(response),
                Poll::Ready(result) => _ = result?,
            }
        }
        // In order, because every statement after a failed one reports only an aborted transaction.
        for response in responses {
            response.await?;
        }
        transaction.commit().await
    }
}
