//! Lets a worker drive the async client, on a runtime of its own and with a timeout.

use std::time::Duration;

use anyhow::{Context, Result};
use tickpool::Worker;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, Config, Error, NoTls};

use crate::database::Database;

/// The client enforces it, because a frozen server does not enforce its `statement_timeout`.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// A worker's resource. The runtime has no threads, so it runs only during a call.
pub struct Connection<C = Database> {
    client: C,
    runtime: Runtime,
}

impl<C> Connection<C> {
    /// Connects, and passes the client to `initialize`. `timeout` covers both steps.
    pub fn open(
        config: &Config,
        timeout: Duration,
        initialize: impl AsyncFnOnce(Client) -> Result<C, Error>,
    ) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let client = block_with_timeout(&runtime, timeout, async {
            let (client, driver) = config.connect(NoTls).await?;
            // It performs the socket's I/O. If it fails, so does the client's next call.
            tokio::spawn(driver);
            // Releases the row locks of a transaction whose client has become unreachable.
            client.batch_execute("SET idle_in_transaction_session_timeout = '10s'").await?;
            initialize(client).await
        })?;
        Ok(Self { client, runtime })
    }
}

/// Runs one attempt of a query or a batch, and tells the pool what its error means.
pub fn run_attempt<T>(
    worker: &mut Worker<Connection>,
    call: impl AsyncFnOnce(&mut Database) -> Result<T, Error>,
) -> Result<T> {
    let Connection { client, runtime } = worker.resource();
    let result = block_with_timeout(runtime, CALL_TIMEOUT, call(client));
    if let Err(error) = &result {
        log::debug!("an attempt failed: {error:#}");
        if is_invalid_data(error) {
            worker.stop_retrying();
        } else {
            // The connection is closed, or the server may still be executing a timed-out call.
            worker.rebuild_resource();
        }
    }
    result
}

fn block_with_timeout<T>(
    runtime: &Runtime,
    timeout: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T> {
    // A tokio timer can be created only inside its runtime.
    let result = runtime.block_on(async { tokio::time::timeout(timeout, call).await });
    Ok(result.with_context(|| format!("PostgreSQL did not respond within {timeout:?}"))??)
}

/// SQLSTATE class 22 is a data exception, and class 23 a constraint violation.
fn is_invalid_data(error: &anyhow::Error) -> bool {
    let state = error.downcast_ref::<Error>().and_then(Error::code);
    state.is_some_and(|state| matches!(state.code().get(..2), Some("22" | "23")))
}
