//! The optional features.
#![cfg(any(feature = "metrics", feature = "tracing"))]

mod support;

use support::*;

#[cfg(feature = "metrics")]
mod exporter {
    use std::sync::{Mutex, Once};

    use metrics::{Key, KeyName, Metadata, NoopRecorder, Recorder, SharedString, Unit};
    use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
    use tickpool::{Config, ManualClock, RetryPolicy, Ticker, task, task_with_retry};

    use super::*;

    static CURRENT_RECORDER: Mutex<Option<Box<dyn Recorder + Send>>> = Mutex::new(None);

    /// Forwards to `CURRENT_RECORDER`, because a process can set its global recorder only once.
    struct ForwardingRecorder;

    fn with_recorder<R>(access: impl FnOnce(&dyn Recorder) -> R) -> R {
        access(CURRENT_RECORDER.lock().unwrap().as_deref().unwrap_or(&NoopRecorder))
    }

    impl Recorder for ForwardingRecorder {
        fn describe_counter(&self, key: KeyName, unit: Option<Unit>, text: SharedString) {
            with_recorder(|recorder| recorder.describe_counter(key, unit, text));
        }

        fn describe_gauge(&self, key: KeyName, unit: Option<Unit>, text: SharedString) {
            with_recorder(|recorder| recorder.describe_gauge(key, unit, text));
        }

        fn describe_histogram(&self, key: KeyName, unit: Option<Unit>, text: SharedString) {
            with_recorder(|recorder| recorder.describe_histogram(key, unit, text));
        }

        fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> metrics::Counter {
            with_recorder(|recorder| recorder.register_counter(key, metadata))
        }

        fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> metrics::Gauge {
            with_recorder(|recorder| recorder.register_gauge(key, metadata))
        }

        fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> metrics::Histogram {
            with_recorder(|recorder| recorder.register_histogram(key, metadata))
        }
    }

    /// Replaces the exporter with one that has no series. To a pool that has published already,
    /// that is the same as a late installation, and as the expiry of every series.
    fn install_exporter() -> PrometheusHandle {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| assert!(metrics::set_global_recorder(ForwardingRecorder).is_ok()));
        let recorder = PrometheusBuilder::new().build_recorder();
        let handle = recorder.handle();
        *CURRENT_RECORDER.lock().unwrap() = Some(Box::new(recorder));
        handle
    }

    #[track_caller]
    fn wait_for_series(exporter: &PrometheusHandle, expected_line: &str) {
        wait_until(|| exporter.render().lines().any(|line| line == expected_line));
    }

    #[test]
    fn the_prometheus_exporter_shows_pools_that_share_a_name_as_their_sum() {
        let _guard = lock_process();
        let exporter = install_exporter();
        let wait_for_line = |expected| wait_for_series(&exporter, expected);
        let mut pools = [5, 3].map(|task_count| {
            let (pool, latch) = make_blocked_pool(Config::default().thread_name("measured"));
            pool.add_tasks((0..task_count).map(|_| task(|| ()).named("sa\"ve"))).unwrap();
            (pool, latch)
        });
        wait_for_line(r#"tickpool_buffered_tasks{pool="measured"} 8"#);
        wait_for_line(r#"tickpool_waiting_tasks{pool="measured",cause="worker"} 8"#);
        pools[0].0.add_task(make_task(0, || panic_quietly("counted"))).unwrap();
        for (_, latch) in &pools {
            latch.open();
        }
        wait_for_line(r#"tickpool_finished_tasks{pool="measured"} 11"#);
        tick_once(&mut pools[0].0);
        wait_for_line(r#"tickpool_completed_total{pool="measured"} 6"#);
        shut_down_pool(&mut pools[1].0);
        drop(pools);
        let mut later = Pool::new(Config::default().thread_name("measured")).unwrap();
        later.add_task(task(|| ()).named("sa\"ve")).unwrap();
        shut_down_pool(&mut later);

        let mut ticker = Ticker::new(millis(1)).named("zone");
        ticker.wait_for_tick();
        ticker.wait_for_tick();
        let output = exporter.render();
        for expected in [
            r#"tickpool_completed_total{pool="measured"} 11"#,
            r#"tickpool_failed_total{pool="measured",cause="panicked"} 1"#,
            r#"tickpool_task_runs_total{pool="measured",task="sa\"ve"} 9"#,
            r#"tickpool_all_threads{pool="measured"} 0"#,
            r#"tickpool_ticks_total{ticker="zone"} 1"#,
        ] {
            assert!(output.lines().any(|line| line == expected), "{expected} is not in:\n{output}");
        }
        for name in
            output.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        {
            assert!(output.contains(&format!("# HELP {name} ")), "{name} has no description");
        }
    }

    #[test]
    fn an_exporter_that_missed_earlier_publications_shows_the_true_sums() {
        let _guard = lock_process();
        let mut pools = [5, 3].map(|task_count| {
            let (pool, latch) = make_blocked_pool(Config::default().thread_name("late"));
            pool.add_tasks((0..task_count).map(make_empty_task)).unwrap();
            (pool, latch)
        });
        for _ in 0..2 {
            let exporter = install_exporter();
            wait_for_series(&exporter, r#"tickpool_all_threads{pool="late"} 2"#);
            wait_for_series(&exporter, r#"tickpool_buffered_tasks{pool="late"} 8"#);
            wait_for_series(&exporter, r#"tickpool_accepted_total{pool="late"} 10"#);
        }
        for ((pool, latch), thread_count) in pools.iter_mut().zip([1, 0]) {
            let exporter = install_exporter();
            latch.open();
            shut_down_pool(pool);
            wait_for_series(
                &exporter,
                &format!(r#"tickpool_all_threads{{pool="late"}} {thread_count}"#),
            );
        }
    }

    #[test]
    fn a_failing_factory_and_rejected_and_superseded_tasks_have_their_own_series() {
        let _guard = lock_process();
        let exporter = install_exporter();
        let is_available = Flag::default();
        let database = is_available.clone();
        let config = Config::default().init_create(0).thread_name("outage");
        let mut pool = Pool::with_resource(config, move || database.get().ok_or("down")).unwrap();
        let policy = RetryPolicy::exponential(millis(1), millis(1)).max_attempts(1);
        for _ in 0..3 {
            let save = task_with_retry(policy, |_| Err::<(), _>("constraint"));
            pool.add_task_with(save, with_key(7).replace_pending()).unwrap();
        }
        wait_for_series(&exporter, r#"tickpool_failing_factories{pool="outage"} 1"#);
        wait_until(|| {
            tick_once(&mut pool);
            pool.stats().superseded == 2
        });
        is_available.set(true);
        wait_for_series(&exporter, r#"tickpool_failing_factories{pool="outage"} 0"#);
        shut_down_pool(&mut pool);
        let failure_count = pool.stats().factory_failures;
        for expected in [
            &format!(r#"tickpool_factory_failures_total{{pool="outage"}} {failure_count}"#),
            r#"tickpool_failed_total{pool="outage",cause="rejected"} 1"#,
            r#"tickpool_superseded_total{pool="outage"} 2"#,
            r#"tickpool_completed_total{pool="outage"} 0"#,
        ] {
            wait_for_series(&exporter, expected);
        }
    }

    #[test]
    fn tickers_that_share_a_run_time_name_are_summed_for_a_late_exporter() {
        let _guard = lock_process();
        let zone_id = 7;
        let mut tickers = [(); 2].map(|()| {
            Ticker::new(HOUR).named(format!("zone {zone_id}")).with_clock(&ManualClock::new())
        });
        for ticker in &mut tickers {
            for _ in 0..5 {
                ticker.wait_for_tick();
            }
        }
        let exporter = install_exporter();
        tickers[0].wait_for_tick();
        // A tick is published once it has ended: five of the first ticker, and four of the second.
        let output = exporter.render();
        let expected = r#"tickpool_ticks_total{ticker="zone 7"} 9"#;
        assert!(output.lines().any(|line| line == expected), "{output}");
    }
}

#[cfg(feature = "tracing")]
mod spans {
    use tickpool::{Config, Submitter, ThreadPool, task};
    use tracing::subscriber::with_default;
    use tracing::{Event, Span, Subscriber, info_span};
    use tracing_subscriber::layer::{Context, SubscriberExt};
    use tracing_subscriber::registry::LookupSpan;
    use tracing_subscriber::{Layer, Registry, registry};

    use super::*;

    #[test]
    fn the_span_of_the_add_covers_every_stage() {
        let get_span = || Span::current().metadata().map(|it| it.name());
        let mut pool = ThreadPool::new(Config::default().max_create(1)).unwrap();
        let add_task = |work: fn() -> Option<&'static str>| {
            let record = move |seen: &mut Vec<_>, it: Result<_, _>| {
                seen.push((it.ok().flatten(), get_span()))
            };
            pool.add_task(task(work).on_completed(record)).unwrap();
        };
        let handle = with_default(registry(), || {
            let handle = info_span!("login").in_scope(|| {
                add_task(get_span);
                add_task(|| panic_quietly("traced"));
                pool.spawn(task(get_span)).unwrap()
            });
            add_task(get_span);
            handle
        });
        let mut seen = Vec::new();
        pool.shutdown(&mut seen, TIMEOUT);
        assert_eq!(seen, [(Some("login"), Some("login")), (None, Some("login")), (None, None)]);
        assert_eq!(handle.wait(), Ok(Some("login")));
    }

    #[test]
    fn events_reach_a_scoped_dispatcher() {
        struct EventCounter(Counter);

        impl<S: Subscriber> Layer<S> for EventCounter {
            fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
                self.0.increment();
            }
        }

        let mut pool = Pool::new(Config::default()).unwrap();
        let event_count = Counter::default();
        with_default(registry().with(EventCounter(event_count.clone())), || {
            pool.add_task(
                task(|| tracing::info!("on the worker"))
                    .on_completed(|_, _| tracing::info!("in the tick")),
            )
            .unwrap();
        });
        shut_down_pool(&mut pool);
        assert_eq!(event_count.get(), 2);
    }

    #[test]
    fn a_function_that_repeats_itself_through_a_callback_nests_its_spans_to_a_bounded_depth() {
        fn repeat_in_span(submitter: Submitter<usize>, remaining: u32) {
            let _entered = info_span!("autosave").entered();
            let inner = submitter.clone();
            let repeat = move |max_depth: &mut usize, _| {
                let depth = Span::current().with_subscriber(|(id, dispatch)| {
                    dispatch.downcast_ref::<Registry>().unwrap().span(id).unwrap().scope().count()
                });
                *max_depth = depth.unwrap_or(0).max(*max_depth);
                if remaining > 0 {
                    repeat_in_span(inner.clone(), remaining - 1);
                }
            };
            submitter.add_task(task(|| ()).on_completed(repeat)).unwrap();
        }

        let mut pool = ThreadPool::deterministic(Config::default()).unwrap();
        let mut max_depth = 0;
        with_default(registry(), || repeat_in_span(pool.submitter(), 2000));
        assert!(pool.shutdown(&mut max_depth, HOUR).is_clean());
        assert_eq!((max_depth, pool.stats().completed), (32, 2001));
    }
}
