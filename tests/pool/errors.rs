//! How failures and their errors appear in the statistics and the log.

use std::fmt::{self, Debug};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tickpool::{
    Config, RetryPolicy, Submitter, TaskStats, ThreadPool, task, task_with_retry, write_with_retry,
};

use crate::support::*;

const POLICY: RetryPolicy = RetryPolicy::exponential(millis(10), millis(80));

/// Returns `last_error` and the warning's text for a task whose attempts fail with `make_error`.
fn report_error<E: Debug + Send + 'static>(
    task_name: &'static str,
    make_error: fn() -> E,
) -> (String, String) {
    find_log_lines("");
    let mut pool = make_deterministic_pool();
    let save = task_with_retry(POLICY.max_attempts(2), move |_| Err::<(), _>(make_error()));
    let handle = pool.spawn(save.named(task_name)).unwrap();
    shut_down_pool(&mut pool);
    assert!(handle.wait().unwrap().is_err());
    let warning = wait_for_log_line(&format!("retries task {task_name:?}"));
    let (_, logged_text) = warning.split_once("so far: ").unwrap();
    (pool.stats_by_name().remove(0).last_error.unwrap(), logged_text.to_owned())
}

#[test]
fn a_task_whose_last_attempt_returns_an_error_counts_as_rejected_and_failed() {
    for mut pool in [Pool::new(Config::default()).unwrap(), make_deterministic_pool()] {
        let policy = POLICY.max_attempts(3);
        let make_save = || task_with_retry(policy, |_| Err::<(), _>("disk full")).named("save");
        let _handle = pool.spawn(make_save()).unwrap();
        pool.add_task(make_save()).unwrap();
        pool.add_task(make_save().on_completed(|_, _| ())).unwrap();
        let write = write_with_retry(POLICY, (), |worker, ()| {
            worker.stop_retrying();
            Err::<(), _>("constraint")
        });
        pool.add_task(write.named("save").on_completed(|_, _| ())).unwrap();
        shut_down_pool(&mut pool);

        let stats = pool.stats();
        assert_eq!((stats.completed, stats.rejected, stats.failed()), (0, 4, 4));
        let row = pool.stats_by_name().remove(0);
        assert_eq!((row.run_count, row.retry_count, row.failure_count), (10, 6, 4));
    }
}

#[test]
fn a_retry_that_succeeds_and_an_error_without_a_retry_policy_count_as_completed() {
    let mut pool = make_deterministic_pool();
    let attempts = Counter::default();
    let save = task_with_retry(POLICY, move |_| (attempts.increment() == 2).ok_or("busy"));
    pool.add_task(save).unwrap();
    pool.add_task(task(|| Err::<(), _>("no such player")).on_completed(|_, _| ())).unwrap();
    shut_down_pool(&mut pool);
    assert_eq!((pool.stats().completed, pool.stats().failed()), (2, 0));
}

#[test]
fn superseded_saves_do_not_count_as_failed() {
    let mut pool = make_deterministic_pool();
    for number in 0..114 {
        pool.add_task_with(make_empty_task(number), with_key(7).replace_pending()).unwrap();
    }
    shut_down_pool(&mut pool);
    let stats = pool.stats();
    assert_eq!((stats.superseded, stats.completed, stats.failed()), (113, 1, 0));
    let row = pool.stats_by_name().remove(0);
    assert_eq!((row.superseded_count, row.failure_count), (113, 0));
}

#[test]
fn a_retried_error_is_logged_once_in_30_seconds_and_kept_as_last_error() {
    find_log_lines("");
    let mut pool = Pool::deterministic(Config::default().thread_name("full disk")).unwrap();
    let start = pool.now();
    for _ in 0..100 {
        let submitter = pool.submitter();
        let save = task_with_retry(POLICY.max_attempts(32), move |_| {
            Err::<(), _>(format!("disk full at {:?}", submitter.now() - start))
        });
        pool.add_task(save.named("save").on_completed(|_, _| ())).unwrap();
    }
    for second in 0..=30 {
        tick_once(&mut pool);
        let rows = pool.stats_by_name();
        let expected = format!("\"disk full at {:?}\"", Duration::from_secs(second));
        assert!(TaskStats::format_table(&rows).to_string().ends_with(&expected));
        assert_eq!(rows[0].last_error, Some(expected));
        pool.advance(Duration::from_secs(1));
    }
    wait_for_log_line("disk full at 30s");
    assert_eq!(
        find_log_lines("\"full disk\" retries"),
        [
            r#"WARN pool "full disk" retries task "save", 1 times so far: "disk full at 0ns""#,
            r#"WARN pool "full disk" retries task "save", 3001 times so far: "disk full at 30s""#,
        ]
    );
}

#[test]
fn control_characters_in_an_error_are_escaped() {
    let make_error = || fmt::from_fn(|f| f.write_str("a\r\nERROR b\u{1b}[0m\0\u{2028}\"é\""));
    let expected = r#"a\r\nERROR b\u{1b}[0m\0\u{2028}"é""#;
    assert_eq!(report_error("escaped error", make_error), (expected.into(), expected.into()));
}

#[test]
fn a_long_error_is_truncated_to_about_400_bytes() {
    for (last_error, logged_text) in [
        report_error("long error", || "表".repeat(100_000)),
        report_error("long escaped error", || {
            fmt::from_fn(|f| f.write_str(&"\u{1b}".repeat(100_000)))
        }),
        report_error("endless error", || {
            fmt::from_fn(|f| {
                loop {
                    f.write_str("cause: ")?;
                }
            })
        }),
    ] {
        assert!((400..420).contains(&last_error.len()), "{last_error}");
        assert!(last_error.ends_with('…'), "{last_error}");
        assert_eq!(logged_text, last_error);
    }
}

#[test]
fn an_error_that_panics_when_formatted_does_not_end_the_retries() {
    let make_error = || {
        fmt::from_fn(|f| {
            f.write_str("partial")?;
            panic_quietly("in Debug")
        })
    };
    assert_eq!(report_error("panicking error", make_error), ("partial…".into(), "partial…".into()));
}

#[test]
fn an_error_is_formatted_on_a_worker_and_outside_the_scheduler_lock() {
    struct LockingError {
        submitter: Submitter<Outcomes>,
        thread_names: mpsc::Sender<String>,
    }

    impl Debug for LockingError {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            // This query takes the scheduler's lock.
            let queues = self.submitter.longest_key_queues(1);
            self.thread_names.send(thread::current().name().unwrap().to_owned()).unwrap();
            queues.fmt(f)
        }
    }

    let mut pool = Pool::new(Config::default().thread_name("formatting")).unwrap();
    let submitter = pool.submitter();
    let (sender, receiver) = mpsc::channel();
    let save = task_with_retry(POLICY.max_attempts(3), move |_| {
        Err::<(), _>(LockingError { submitter: submitter.clone(), thread_names: sender.clone() })
    });
    pool.add_task(save.on_completed(|_, _| ())).unwrap();
    shut_down_pool(&mut pool);
    let names = Vec::from_iter(receiver.try_iter());
    assert_eq!(names.len(), 3);
    assert!(names.iter().all(|name| name.starts_with("formatting-")), "{names:?}");
}

#[test]
fn the_statistics_show_a_failing_factory_after_every_worker_has_exited() {
    let is_available = Flag::default();
    is_available.set(true);
    let database = is_available.clone();
    let connect = move || database.get().ok_or("connection refused");
    let pool = ThreadPool::<(), ()>::with_resource(Config::default(), connect).unwrap();
    assert_eq!((pool.stats().is_factory_failing, pool.stats().factory_failures), (false, 0));

    is_available.set(false);
    // A new thread name replaces every worker.
    pool.reconfigure(pool.config().thread_name("reconnecting")).unwrap();
    wait_until(|| pool.stats().all_threads == 0 && pool.stats().is_factory_failing);
    let mut login = pool.spawn(task(|| 7)).unwrap();
    let failure_count = pool.stats().factory_failures;
    wait_until(|| pool.stats().factory_failures > failure_count);
    let line = pool.stats().to_string();
    assert!(line.contains("resource factory failing"), "{line}");

    is_available.set(true);
    assert_eq!(login.wait_timeout(TIMEOUT), Some(Ok(7)));
    wait_until(|| !pool.stats().is_factory_failing);
    assert!(!pool.stats().to_string().contains("factory"));
}
