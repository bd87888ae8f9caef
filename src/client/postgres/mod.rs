//! A worker's PostgreSQL connection, which tells the pool what each error means.

mod failure;
mod session;

use std::time::Duration;

use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Error, Row, Socket};

use failure::Failure;
pub use session::SqlStatement;
use session::{Parameter, Session};

use super::async_client::AsyncClient;
use super::error::ClientError;
use crate::task::{Worker, format_error};

/// Why a call to a [`PostgresClient`] failed.
pub type PostgresError = ClientError<Error>;

/// A worker's resource for PostgreSQL, on [`tokio_postgres`]. It requires the feature `postgres`.
///
/// A task uses it through the methods that it gives to [`Worker`]: `execute_transaction`,
/// `query_rows` and `call_client`. Each call has the timeout of [`connect`](Self::connect), and tells
/// the pool what its error means:
///
/// - An error that the data causes is permanent, as after [`Worker::stop_retrying`]. These are the
///   SQLSTATE classes 22, 23 and P0, and a value that is too large for an index.
/// - After any other error the worker reconnects, and a task with a retry policy is attempted again.
///   That includes SQL that the server cannot prepare, and a parameter of the wrong type.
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
    /// client has abandoned, and releases its locks. If `url` has several hosts, add
    /// `load_balance_hosts=random`, because a frozen host uses up the whole timeout.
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
        let config = parse_url(url)?;
        let open_session = async {
            let (client, connection) = config.connect(tls).await?;
            // It performs the socket's I/O. If it fails, the client reports only a closed connection.
            tokio::spawn(async {
                if let Err(error) = connection.await {
                    let text = format_error(&ClientError::Client(error));
                    log::warn!(target: "tickpool", "a PostgreSQL connection has failed: {text}");
                }
            });
            client.batch_execute(&settings).await?;
            Ok(Session::new(client))
        };
        AsyncClient::connect(timeout, open_session).map(Self)
    }
}

fn parse_url(url: &str) -> Result<Config, PostgresError> {
    let url = url.trim();
    url.parse().map_err(|error| match url.split_once("://") {
        None | Some(("postgres" | "postgresql", _)) => ClientError::Client(error),
        // `error` may quote the URL with its password, as the name of an unknown option.
        Some(_) => ClientError::InvalidScheme,
    })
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

    /// Runs one statement in a transaction of its own, and returns its rows.
    pub fn query_rows(
        &mut self,
        sql: &'static str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, PostgresError> {
        self.call_session(async |session| session.query_rows(sql, parameters).await)
    }

    /// Runs any other use of the client, such as a schema's script or a transaction that reads. A
    /// `Transaction` that `call` drops is rolled back. Write only inside one: an autocommitted
    /// statement that has timed out can take effect after later writes of its keys.
    pub fn call_client<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, PostgresError> {
        self.call_session(async |session| Ok(call(session.client_mut()).await?))
    }

    fn call_session<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Session) -> Result<T, Failure>,
    ) -> Result<T, PostgresError> {
        let error = match self.resource().0.run_call(async |session| Ok(call(session).await)) {
            Ok(Ok(output)) => return Ok(output),
            Ok(Err(Failure::Permanent(error))) => {
                self.stop_retrying();
                return Err(ClientError::Client(error));
            }
            Ok(Err(Failure::Transient(error))) => ClientError::Client(error),
            Err(timeout) => timeout,
        };
        // The task may have handled a permanent error of an earlier call.
        self.resume_retrying();
        // The connection may be closed, in the middle of a call, or have outdated statements.
        self.rebuild_resource();
        Err(error)
    }
}
