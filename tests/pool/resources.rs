//! A resource for each worker.

use std::assert_matches;
use std::rc::Rc;
use std::thread::{self, ThreadId};

use tickpool::{Config, StartError, TaskError, ThreadPool, Worker, task, task_with_worker};

use crate::support::*;

/// Not `Send`. `serial` is the index of the factory call that created it.
struct Connection {
    serial: Rc<usize>,
    owner_thread: ThreadId,
    closed_on_owner: Counter,
}

impl Drop for Connection {
    fn drop(&mut self) {
        if thread::current().id() == self.owner_thread {
            self.closed_on_owner.increment();
        }
    }
}

/// A factory that fails for the serials in `failing`, and its call count and close count.
fn make_factory(
    failing: std::ops::Range<usize>,
) -> (impl Fn() -> Result<Connection, String> + Send + Sync, Counter, Counter) {
    let call_count = Counter::default();
    let close_count = Counter::default();
    let counts = (call_count.clone(), close_count.clone());
    let connect = move || match call_count.increment() {
        serial if failing.contains(&serial) && serial % 3 == 2 => panic_quietly("no driver"),
        serial if failing.contains(&serial) => Err(format!("attempt {serial} refused")),
        serial => Ok(Connection {
            serial: serial.into(),
            owner_thread: thread::current().id(),
            closed_on_owner: close_count.clone(),
        }),
    };
    (connect, counts.0, counts.1)
}

fn get_serial(worker: &mut Worker<Connection>) -> usize {
    *worker.resource().serial
}

#[test]
fn each_worker_builds_uses_and_drops_its_own_resource() {
    let (connect, call_count, close_count) = make_factory(0..0);
    let mut pool = ThreadPool::<Outcomes, _>::with_resource(
        Config::default().init_create(3).max_create(3),
        connect,
    )
    .unwrap();
    assert_eq!(call_count.get(), 3);
    let is_on_owner =
        |worker: &mut Worker<Connection>| worker.resource().owner_thread == thread::current().id();
    let handles: Vec<_> =
        (0..100).map(|_| pool.spawn(task_with_worker(is_on_owner)).unwrap()).collect();
    assert!(handles.into_iter().all(|handle| handle.wait().unwrap()));
    shut_down_pool(&mut pool);
    assert_eq!((call_count.get(), close_count.get()), (3, 3));
}

#[test]
fn a_failure_at_the_start_is_the_constructors_error() {
    let (connect, call_count, close_count) = make_factory(1..2);
    let error =
        ThreadPool::<(), _>::with_resource(Config::default().init_create(3), connect).unwrap_err();
    assert_matches!(error, StartError::Resource(text) if text == "attempt 1 refused");
    assert_eq!(close_count.get(), call_count.get() - 1);

    let error =
        ThreadPool::<(), _>::with_resource(Config::default().init_create(3), make_factory(2..3).0)
            .unwrap_err();
    assert_eq!(error.to_string(), "the resource factory panicked: no driver");
    assert!(
        ThreadPool::<(), _>::deterministic_with_resource(Config::default(), make_factory(0..1).0)
            .is_err()
    );
}

#[test]
fn a_failure_during_growth_is_logged_and_retried_while_tasks_wait() {
    find_log_lines("");
    let config = Config::default().pre_create(1).thread_name("flaky");
    let pool = ThreadPool::<(), _>::with_resource(config, make_factory(1..5).0).unwrap();
    let latch = Latch::default();
    pool.add_task(task(latch.make_waiter())).unwrap();
    latch.wait_for_arrivals(1);
    assert_eq!(
        pool.spawn(task_with_worker(get_serial)).unwrap().wait_timeout(TIMEOUT),
        Some(Ok(5))
    );
    latch.open();
    wait_until(|| find_log_lines("\"flaky\" failed to start a worker").len() == 4);
    let lines = find_log_lines("\"flaky\" failed to start a worker");
    assert!(lines[0].contains("attempt 1 refused"), "{lines:?}");
    for (line, max_millis) in lines.iter().zip([10, 20, 40, 80]) {
        let delay = line.rsplit(' ').next().unwrap().strip_suffix("ms").unwrap();
        assert!((max_millis / 2..=max_millis).contains(&delay.parse().unwrap()), "{lines:?}");
    }
    assert_eq!((pool.stats().factory_failures, pool.stats().is_factory_failing), (4, false));
    wait_for_log_line("\"flaky\" has started a worker again");
    assert_eq!(find_log_lines("\"flaky\" grows").len(), 1);
}

#[test]
fn a_slow_factory_does_not_stop_growth() {
    let call_count = Counter::default();
    let latch = Latch::default();
    let blocker = latch.clone();
    let connect = move || {
        if call_count.increment() == 0 {
            blocker.wait();
        }
        Ok::<_, String>(())
    };
    let pool =
        ThreadPool::<(), _>::with_resource(Config::default().init_create(0).pre_create(1), connect)
            .unwrap();
    assert_eq!(pool.spawn(task(|| 1)).unwrap().wait_timeout(TIMEOUT), Some(Ok(1)));
    latch.open();
}

#[test]
fn a_resource_is_rebuilt_after_a_panic_and_on_request() {
    for is_deterministic in [false, true] {
        let (connect, _, close_count) = make_factory(3..4);
        let config = Config::default().max_create(1);
        let mut pool = if is_deterministic {
            ThreadPool::<Outcomes, _>::deterministic_with_resource(config, connect)
        } else {
            ThreadPool::with_resource(config, connect)
        }
        .unwrap();
        let steps: [fn(&mut Worker<Connection>); 6] = [
            |_| (),
            |_| (),
            |_| panic_quietly("half done"),
            Worker::rebuild_resource,
            Worker::rebuild_resource,
            |_| (),
        ];
        let handles = steps.map(|step| {
            pool.spawn(task_with_worker(move |worker| {
                step(worker);
                get_serial(worker)
            }))
            .unwrap()
        });
        shut_down_pool(&mut pool);
        assert_eq!(
            handles.map(|handle| handle.wait().ok()),
            [Some(0), Some(0), None, Some(1), Some(2), Some(4)]
        );
        drop(pool);
        assert_eq!(close_count.get(), 4);
    }
}

#[test]
fn a_factory_that_always_fails_hangs_neither_shutdown_nor_drop() {
    for shuts_down in [true, false] {
        let mut pool = ThreadPool::<(), _>::with_resource(
            Config::default().init_create(0),
            make_factory(0..usize::MAX).0,
        )
        .unwrap();
        let handle = pool.spawn(task(|| ())).unwrap();
        if shuts_down {
            assert_eq!(pool.shutdown(&mut (), std::time::Duration::from_millis(20)).shut_down, 1);
        }
        drop(pool);
        assert_eq!(handle.wait(), Err(TaskError::ShutDown));
    }
}

#[test]
fn a_dropped_pool_retries_its_factory_until_it_succeeds() {
    let run_count = Counter::default();
    let available_at = std::time::Instant::now() + millis(200);
    let connect = move || (std::time::Instant::now() >= available_at).ok_or("connection refused");
    let pool =
        ThreadPool::<(), ()>::with_resource(Config::default().init_create(0), connect).unwrap();
    pool.add_tasks((0..100).map(|_| task(run_count.make_incrementer()))).unwrap();
    drop(pool);
    assert_eq!(run_count.get(), 100);
}

#[test]
fn a_resource_whose_drop_blocks_is_named_in_the_report_and_the_others_are_closed() {
    let latch = Latch::default();
    let drop_count = Counter::default();
    let blocker = latch.clone();
    let counter = drop_count.clone();
    let connect = move || {
        let blocker = blocker.clone();
        let counter = counter.clone();
        let is_blocked = thread::current().name() == Some("closing-1");
        Ok::<_, String>(OnDrop(move || {
            if is_blocked {
                blocker.wait();
            } else {
                counter.increment();
            }
        }))
    };
    let config = Config::default().init_create(3).thread_name("closing");
    let mut pool = ThreadPool::<(), _>::with_resource(config, connect).unwrap();
    let report = pool.shutdown(&mut (), millis(1500));
    assert_eq!(
        (report.is_clean(), report.stuck_workers, drop_count.get()),
        (false, vec!["closing-1".to_owned()], 2)
    );
    latch.open();
}

#[test]
fn a_start_error_exposes_its_source() {
    use std::error::Error;
    use std::io;

    let refuse = || Err::<(), _>(io::Error::from(io::ErrorKind::ConnectionRefused));
    let error = ThreadPool::<(), _>::with_resource(Config::default(), refuse).unwrap_err();
    assert_eq!(
        error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(),
        io::ErrorKind::ConnectionRefused
    );
    let error = Pool::new(Config::default().stack_size(usize::MAX / 4)).unwrap_err();
    assert!(error.source().unwrap().is::<io::Error>());
}
