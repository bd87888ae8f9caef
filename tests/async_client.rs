//! `AsyncClient`, with clients that need no server.

mod support;

use std::future::pending;
use std::time::Duration;
use std::{fmt, io};

use support::*;
use tickpool::{AsyncClient, ClientError, Config, ThreadPool, Worker, task_with_worker};
use tokio::sync::mpsc;

/// The client is its own number, in the order of the connections.
type NumberedClient = AsyncClient<usize>;

fn make_numbered_pool(timeout: Duration) -> ThreadPool<(), NumberedClient> {
    let connections = Counter::default();
    let connect =
        move || AsyncClient::connect(timeout, async { io::Result::Ok(connections.increment()) });
    ThreadPool::with_resource(Config::default().max_create(1), connect).unwrap()
}

fn call_client<C, T: Send + 'static>(
    pool: &ThreadPool<(), AsyncClient<C>>,
    call: impl AsyncFnOnce(&mut C) -> io::Result<T> + Send + 'static,
) -> Result<T, ClientError<io::Error>> {
    let task = task_with_worker(|worker: &mut Worker<AsyncClient<C>>| worker.call_client(call));
    pool.spawn(task).unwrap().wait().unwrap()
}

#[test]
fn a_call_can_use_timers_and_spawned_tasks() {
    let pool = make_numbered_pool(TIMEOUT);
    let result = call_client(&pool, async |_| {
        tokio::time::sleep(millis(1)).await;
        Ok(tokio::spawn(async { 7 }).await?)
    });
    assert_eq!(result.unwrap(), 7);
}

#[test]
fn a_timeout_rebuilds_the_client_and_an_error_does_not() {
    let pool = make_numbered_pool(millis(20));
    let get_number = || call_client(&pool, async |number| Ok(*number)).unwrap();

    let error = call_client(&pool, async |_| Err::<(), _>(io::Error::other("locked"))).unwrap_err();
    assert!(matches!(error, ClientError::Client(_)));
    assert_eq!(get_number(), 0);

    let error = call_client::<_, ()>(&pool, async |_| pending().await).unwrap_err();
    assert_eq!(error.to_string(), "the server did not respond within 20ms");
    assert_eq!(get_number(), 1);
}

#[test]
fn a_connection_attempt_times_out_although_its_blocking_call_has_not_returned() {
    let latch = Latch::default();
    let lookup_ends = Counter::default();
    let look_up_host = {
        let (wait, count_end) = (latch.make_waiter(), lookup_ends.make_drop_guard());
        move || {
            let _guard = count_end;
            wait();
        }
    };
    let result = AsyncClient::connect(millis(20), async {
        let lookup = tokio::task::spawn_blocking(look_up_host);
        latch.wait_for_arrivals(1);
        lookup.await
    });
    assert!(matches!(result, Err(ClientError::TimedOut(_))));
    assert_eq!(lookup_ends.get(), 0);
    latch.open();
}

#[test]
fn the_connection_receives_the_last_message_of_a_call_without_a_further_call() {
    let received = Counter::default();
    let counter = received.clone();
    let connect = move || {
        let counter = counter.clone();
        AsyncClient::connect(TIMEOUT, async {
            let (sender, mut receiver) = mpsc::unbounded_channel::<()>();
            tokio::spawn(async move {
                while receiver.recv().await.is_some() {
                    counter.increment();
                }
            });
            io::Result::Ok(sender)
        })
    };
    let pool = ThreadPool::with_resource(Config::default(), connect).unwrap();
    call_client(&pool, async |sender| sender.send(()).map_err(io::Error::other)).unwrap();
    assert_eq!(received.get(), 1);
}

#[test]
fn a_start_error_gives_every_cause() {
    #[derive(Debug)]
    struct ConnectError(io::Error);

    impl fmt::Display for ConnectError {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("cannot connect")
        }
    }

    impl std::error::Error for ConnectError {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    let make_error = || ConnectError(io::Error::other("refused"));
    let expected = "cannot build a worker's resource: cannot connect: refused";

    let connect = move || NumberedClient::connect(TIMEOUT, async { Err(make_error()) });
    let error = ThreadPool::<(), _>::with_resource(Config::default(), connect).unwrap_err();
    assert_eq!(error.to_string(), expected);

    let connect = move || anyhow::Result::<()>::Err(make_error().into());
    let error = ThreadPool::<(), _>::with_resource(Config::default(), connect).unwrap_err();
    assert_eq!(error.to_string(), expected);
}
