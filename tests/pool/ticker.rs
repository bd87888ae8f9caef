//! The fixed-rate loop, on a manual clock.

use std::time::Duration;

use tickpool::{Config, ManualClock, Ticker};

use crate::support::*;

/// Runs one tick for each of `work_millis`. Returns when each was due, and how many were skipped.
fn run_ticks(ticker: Ticker, work_millis: &[u64]) -> (Vec<(u128, u64)>, Ticker) {
    let clock = ManualClock::new();
    let mut ticker = ticker.with_clock(&clock);
    let start = clock.now();
    let run_tick = |&work: &u64| {
        let tick = ticker.wait_for_tick();
        assert!(clock.now() >= tick.scheduled_at);
        clock.advance(millis(work));
        ((tick.scheduled_at - start).as_millis(), tick.skipped_count)
    };
    (work_millis.iter().map(run_tick).collect(), ticker)
}

#[test]
fn missed_ticks_are_skipped_and_counted_without_drift() {
    let (ticks, ticker) = run_ticks(Ticker::new(millis(50)), &[7, 60, 175, 3, 3]);
    assert_eq!(ticks, [(0, 0), (50, 0), (100, 0), (250, 2), (300, 0)]);
    let stats = ticker.stats();
    assert_eq!(
        (stats.tick_count, stats.skipped_count, stats.max_tick_duration),
        (5, 2, millis(175))
    );
}

#[test]
fn missed_ticks_can_be_caught_up() {
    let (ticks, _) = run_ticks(Ticker::new(millis(50)).catch_up(), &[175, 1, 1, 1, 1]);
    assert_eq!(ticks, [0, 50, 100, 150, 200].map(|due| (due, 0)));
}

#[test]
fn max_catch_up_bounds_the_ticks_that_follow_a_stall() {
    let make_ticker = || Ticker::new(millis(50)).max_catch_up(2);
    let (ticks, _) = run_ticks(make_ticker(), &[60_010, 1, 1, 1, 1]);
    assert_eq!(ticks, [(0, 0), (59_900, 1197), (59_950, 0), (60_000, 0), (60_050, 0)]);
    let (ticks, _) = run_ticks(make_ticker(), &[160, 1, 1, 1, 1]);
    assert_eq!(ticks, [0, 50, 100, 150, 200].map(|due| (due, 0)));
}

#[test]
fn a_new_period_counts_from_the_last_tick_and_keeps_the_number() {
    let clock = ManualClock::new();
    let mut ticker = Ticker::new(HOUR).with_clock(&clock);
    let start = clock.now();
    let ticks = [50, 50, 20, 20, 100].map(|period| {
        ticker.set_period(millis(period));
        let tick = ticker.wait_for_tick();
        assert_eq!(clock.now(), tick.scheduled_at);
        clock.advance(millis(7));
        (tick.number, (tick.scheduled_at - start).as_millis())
    });
    assert_eq!(ticks, [(0, 0), (1, 50), (2, 70), (3, 90), (4, 190)]);
}

#[test]
#[should_panic = "period must be above zero"]
fn set_period_rejects_zero() {
    Ticker::new(HOUR).set_period(Duration::ZERO);
}

#[test]
fn no_percentile_exceeds_the_longest_tick() {
    let clock = ManualClock::new();
    let mut ticker = Ticker::new(millis(50)).with_clock(&clock);
    let tick_duration = Duration::from_micros(2150);
    for _ in 0..100 {
        ticker.wait_for_tick();
        clock.advance(tick_duration);
    }
    let stats = ticker.stats();
    assert_eq!(
        [stats.tick_duration.p50, stats.tick_duration.p99, stats.max_tick_duration],
        [tick_duration; 3]
    );
}

#[test]
fn the_rate_and_the_percentiles_follow_the_loop() {
    let work = Vec::from_fn(201, |tick| if tick % 25 == 0 { 40 } else { 6 });
    let stats = run_ticks(Ticker::new(millis(50)), &work).1.stats();
    let ratios = [
        stats.tick_duration.p95.div_duration_f64(millis(6)),
        stats.tick_duration.p99.div_duration_f64(millis(40)),
    ];
    assert!(ratios.iter().all(|ratio| (0.87..1.13).contains(ratio)), "{stats}");
    assert!(stats.to_string().starts_with("20.0 ticks/s, 201 run, 0 skipped"), "{stats}");
}

#[test]
fn a_result_ends_the_wait_early_and_a_dropped_pool_does_not() {
    let pool = Pool::new(Config::default()).unwrap();
    let mut ticker = Ticker::new(HOUR);
    let ready = pool.ready();
    pool.add_task(make_empty_task(0)).unwrap();
    assert_eq!(ticker.wait_for_tick_or_ready(&[&ready]).map(|tick| tick.number), Some(0));
    assert_eq!(ticker.wait_for_tick_or_ready(&[&ready]), None);

    drop(pool);
    let mut ticker = Ticker::new(millis(5));
    let [first, second] =
        [(); 2].map(|()| ticker.wait_for_tick_or_ready(&[&ready]).unwrap().scheduled_at);
    assert!(second >= first + millis(5) && std::time::Instant::now() >= second);
}
