use std::time::Duration;

use super::make_time;
use crate::cpu_limit::TickSource::{self, Pool, Signal, Ticker};
use crate::cpu_limit::tick_usage::{TickCounters, TickUsage};

/// A thread whose first sample has been taken. Times are in microseconds.
#[derive(Default)]
struct TickThread {
    usage: TickUsage,
    counters: TickCounters,
    resolution: Duration,
    now: u64,
    cpu_time: u64,
}

impl TickThread {
    /// It has ticked a pool before, so that no count is the same as its growth.
    fn start(resolution: Duration) -> Self {
        let mut thread = Self { resolution, ..Self::default() };
        thread.run_for(0, 5000, &[(Pool, 7), (Signal, 5)]);
        thread
    }

    fn run_for(&mut self, wall_time: u64, cpu_time: u64, ticks: &[(TickSource, u64)]) {
        self.now += wall_time;
        self.cpu_time += cpu_time;
        for &(source, count) in ticks {
            self.counters.tick_counts[source as usize].add(count);
        }
        let read_cpu_time = || Some(Duration::from_micros(self.cpu_time));
        self.usage.update_usage(
            &self.counters,
            read_cpu_time,
            self.resolution,
            make_time(self.now),
        );
    }

    fn is_busy_after(&self, micros: u64) -> bool {
        self.usage.is_busy(make_time(self.now + micros))
    }
}

fn is_busy(wall_time: u64, cpu_time: u64, ticks: &[(TickSource, u64)]) -> bool {
    let mut thread = TickThread::start(Duration::ZERO);
    thread.run_for(wall_time, cpu_time, ticks);
    thread.is_busy_after(0)
}

#[test]
fn a_thread_is_busy_until_it_has_been_measured_for_three_milliseconds_and_one_clock_step() {
    assert!(is_busy(2999, 0, &[]));
    assert!(!is_busy(3000, 0, &[]));
    let mut thread = TickThread::start(Duration::from_millis(16));
    thread.run_for(15_000, 0, &[]);
    assert!(thread.is_busy_after(0));
    thread.run_for(1000, 0, &[]);
    assert!(!thread.is_busy_after(0));
}

#[test]
fn a_thread_is_busy_above_200_microseconds_a_tick_and_two_percent_of_a_core() {
    assert!(is_busy(10_000, 601, &[(Pool, 2), (Signal, 1)]));
    assert!(!is_busy(10_000, 600, &[(Pool, 2), (Signal, 1)]));
    assert!(is_busy(100_000, 2001, &[(Pool, 1)]));
    assert!(!is_busy(100_000, 2000, &[(Pool, 1)]));
}

#[test]
fn the_count_of_a_ticker_takes_precedence_over_that_of_the_pools() {
    assert!(is_busy(10_000, 3000, &[(Ticker, 13), (Pool, 100)]));
}

#[test]
fn a_thread_that_polls_is_busy_unless_most_ticks_follow_a_signal() {
    assert!(is_busy(10_000, 4001, &[(Pool, 1000)]));
    assert!(!is_busy(10_000, 4000, &[(Pool, 1000)]));
    assert!(is_busy(10_000, 5000, &[(Pool, 500), (Signal, 500)]));
    assert!(!is_busy(10_000, 5000, &[(Pool, 499), (Signal, 501)]));
}

#[test]
fn a_thread_stays_busy_for_50_times_its_cpu_time_and_at_most_250_milliseconds() {
    for (cpu_time, busy_time) in [(1000, 50_000), (6000, 250_000)] {
        let mut thread = TickThread::start(Duration::ZERO);
        thread.run_for(10_000, cpu_time, &[(Pool, 1)]);
        thread.run_for(10_000, 0, &[]);
        assert!(thread.is_busy_after(busy_time - 10_001));
        assert!(!thread.is_busy_after(busy_time - 10_000));
    }
}

#[test]
fn a_long_sample_without_a_tick_counts_as_no_measurement() {
    assert!(is_busy(250_001, 0, &[]));
    assert!(!is_busy(250_000, 0, &[]));
    assert!(!is_busy(250_001, 0, &[(Pool, 1)]));
}
