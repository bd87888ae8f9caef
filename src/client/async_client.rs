//! Drives a tokio-based client on a worker, with a timeout for each call.

use std::fmt;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use super::error::ClientError;
use crate::task::Worker;

/// A worker's resource for a client that needs tokio. It requires the feature `tokio`.
///
/// It owns the client and a runtime without threads, which runs only during
/// [`connect`](Self::connect) and during a task's `worker.call_client`. Each of those has a timeout,
/// because a frozen server enforces none.
///
/// ```
/// use std::{io, time::Duration};
/// use tickpool::{AsyncClient, Config, ThreadPool, Worker, task_with_worker};
/// # struct Cache;
/// # impl Cache {
/// #     async fn connect() -> io::Result<Self> { Ok(Self) }
/// #     async fn get(&mut self, _: &str) -> io::Result<u32> { Ok(7) }
/// # }
///
/// let connect = || AsyncClient::connect(Duration::from_secs(2), Cache::connect());
/// let pool = ThreadPool::<(), _>::with_resource(Config::default(), connect)?;
/// let read = task_with_worker(|worker: &mut Worker<AsyncClient<Cache>>| {
///     worker.call_client(async |cache| cache.get("rank").await)
/// });
/// assert_eq!(pool.spawn(read)?.wait()??, 7);
/// # anyhow::Ok(())
/// ```
pub struct AsyncClient<C> {
    /// Declared first, so that it is dropped while its runtime exists.
    client: C,
    runtime: CallRuntime,
}

impl<C> AsyncClient<C> {
    /// Runs `connect`, which may use `tokio::spawn` for the connection's own future. `timeout` limits
    /// it, and each later call. Enable the features of tokio that the client needs, such as `net`.
    ///
    /// # Panics
    /// Inside another tokio runtime. A pool's worker is not in one.
    pub fn connect<E>(
        timeout: Duration,
        connect: impl Future<Output = Result<C, E>>,
    ) -> Result<Self, ClientError<E>> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime =
            CallRuntime { runtime: Some(runtime.map_err(ClientError::Runtime)?), timeout };
        Ok(Self { client: runtime.run_call(connect)?, runtime })
    }

    pub(super) fn run_call<T, E>(
        &mut self,
        call: impl AsyncFnOnce(&mut C) -> Result<T, E>,
    ) -> Result<T, ClientError<E>> {
        // The `async` block defers `call` itself, which may already use the runtime.
        self.runtime.run_call(async { call(&mut self.client).await })
    }
}

impl<C> Worker<AsyncClient<C>> {
    /// Blocks until `call` returns, or drops it at the client's timeout. After a timeout the client
    /// is rebuilt, since the server may still be executing the call.
    ///
    /// The meaning of the client's own errors is unknown here. Call
    /// [`stop_retrying`](Self::stop_retrying) for invalid data, and
    /// [`rebuild_resource`](Self::rebuild_resource) for a lost connection.
    pub fn call_client<T, E>(
        &mut self,
        call: impl AsyncFnOnce(&mut C) -> Result<T, E>,
    ) -> Result<T, ClientError<E>> {
        let result = self.resource().run_call(call);
        if let Err(ClientError::TimedOut(_)) = result {
            self.rebuild_resource();
        }
        result
    }
}

impl<C> fmt::Debug for AsyncClient<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncClient")
            .field("timeout", &self.runtime.timeout)
            .finish_non_exhaustive()
    }
}

struct CallRuntime {
    /// `None` only during the drop.
    runtime: Option<Runtime>,
    timeout: Duration,
}

impl CallRuntime {
    fn run_call<T, E>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, ClientError<E>> {
        let runtime = self.runtime.as_ref().expect("it has not been dropped");
        runtime.block_on(async {
            let result = tokio::time::timeout(self.timeout, call).await;
            // The connection's task sends what the call has queued last, such as the rollback of a
            // dropped transaction. Its row locks would otherwise be held until the next call.
            tokio::task::yield_now().await;
            result.map_err(|_| ClientError::TimedOut(self.timeout))?.map_err(ClientError::Client)
        })
    }
}

impl Drop for CallRuntime {
    /// A plain drop would wait for blocking calls, such as the DNS lookup of a timed-out `connect`.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
