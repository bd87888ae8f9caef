//! The optional features.
#![cfg(any(feature = "metrics", feature = "tracing"))]

mod support;

use support::*;

#[cfg(feature = "metrics")]
#[test]
fn the_prometheus_exporter_shows_pools_that_share_a_name_as_their_sum() {
    use tickpool::{Ticker, task};

    let exporter =
        metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
    let wait_for_line =
        |expected: &str| wait_until(|| exporter.render().lines().any(|line| line == expected));
    let mut pools = [5, 3].map(|task_count| {
        let (pool, latch) = make_blocked_pool(make_config().thread_name("measured"));
        pool.add_tasks((0..task_count).map(|_| task(|| ()).named("sa\"ve"))).unwrap();
        (pool, latch)
    });
    wait_for_line(r#"tickpool_buffered_tasks{pool="measured"} 8"#);
    wait_for_line(r#"tickpool_waiting_tasks{pool="measured",cause="worker"} 8"#);
    pools[0].0.add_task(make_task(0, || panic_quietly("counted"))).unwrap();
    pools.iter().for_each(|(_, latch)| latch.open());
    wait_for_line(r#"tickpool_finished_tasks{pool="measured"} 11"#);
    tick_once(&mut pools[0].0);
    wait_for_line(r#"tickpool_completed_total{pool="measured"} 6"#);
    shut_down_pool(&mut pools[1].0);
    drop(pools);
    let mut later = Pool::new(make_config().thread_name("measured")).unwrap();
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
    for name in output.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(output.contains(&format!("# HELP {name} ")), "{name} has no description");
    }
}

#[cfg(feature = "tracing")]
mod spans {
    use tickpool::{Submitter, ThreadPool, task};
    use tracing::subscriber::with_default;
    use tracing::{Event, Span, Subscriber, info_span};
    use tracing_subscriber::layer::{Context, SubscriberExt};
    use tracing_subscriber::registry::LookupSpan;
    use tracing_subscriber::{Layer, Registry, registry};

    use super::*;

    #[test]
    fn the_span_of_the_add_covers_every_stage() {
        let get_span = || Span::current().metadata().map(|it| it.name());
        let mut pool = ThreadPool::new(make_config().max_create(1)).unwrap();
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
            (add_task(get_span), handle).1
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

        let (mut pool, event_count) = (make_pool(1), Counter::default());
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
            let (_entered, inner) = (info_span!("autosave").entered(), submitter.clone());
            let repeat = move |max_depth: &mut usize, _| {
                let depth = Span::current().with_subscriber(|(id, dispatch)| {
                    dispatch.downcast_ref::<Registry>().unwrap().span(id).unwrap().scope().count()
                });
                *max_depth = depth.unwrap_or(0).max(*max_depth);
                remaining
                    .checked_sub(1)
                    .into_iter()
                    .for_each(|it| repeat_in_span(inner.clone(), it));
            };
            submitter.add_task(task(|| ()).on_completed(repeat)).unwrap();
        }

        let (mut pool, mut max_depth) = (ThreadPool::deterministic(make_config()).unwrap(), 0);
        with_default(registry(), || repeat_in_span(pool.submitter(), 2000));
        assert!(pool.shutdown(&mut max_depth, HOUR).is_clean());
        assert_eq!((max_depth, pool.stats().completed), (32, 2001));
    }
}
