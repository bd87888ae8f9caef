//! A ticker's statistics.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::histogram::{Histogram, Percentiles};
use crate::clock::Time;

/// The rate is measured over the ticks of this period, or over the last two if they are further apart.
const RATE_WINDOW: Duration = Duration::from_secs(2);
/// Samples count half as much after each such interval, as a pool's do.
const DECAY_INTERVAL: Duration = Duration::from_secs(30);

/// A [`Ticker`](crate::Ticker)'s statistics. It prints as one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TickerStats {
    /// Ticks that have started.
    pub tick_count: u64,
    /// Ticks that were skipped.
    pub skipped_count: u64,
    /// The rate over the last 2 s.
    pub ticks_per_second: f64,
    /// From the start of a tick until the loop next waited. Samples count half as much after 30 s.
    pub tick_duration: Percentiles,
    /// The longest tick.
    #[serde(with = "crate::seconds")]
    pub max_tick_duration: Duration,
    /// From when a tick was due until it started.
    pub lateness: Percentiles,
}

impl fmt::Display for TickerStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Percentiles { p50, p95, p99, .. } = self.tick_duration;
        write!(
            f,
            "{:.1} ticks/s, {} run, {} skipped | duration p50 {p50:.1?} p95 {p95:.1?} p99 {p99:.1?} \
             max {:.1?} | late {}",
            self.ticks_per_second,
            self.tick_count,
            self.skipped_count,
            self.max_tick_duration,
            self.lateness
        )
    }
}

#[derive(Default)]
pub(crate) struct TickRecorder {
    tick_count: u64,
    skipped_count: u64,
    recent_starts: VecDeque<Time>,
    durations: Histogram,
    lateness: Histogram,
    decayed_at: Option<Time>,
    /// When `metrics` was last updated, and with what.
    #[cfg(feature = "metrics")]
    published: Option<(Time, TickerStats)>,
}

impl TickRecorder {
    /// Returns the tick's number.
    pub(crate) fn record_start(&mut self, due: Time, now: Time, skipped_count: u64) -> u64 {
        self.skipped_count += skipped_count;
        self.lateness.record(now.nanos_since(due));
        self.recent_starts.push_back(now);
        while self.recent_starts.len() > 2 && now.since(self.recent_starts[0]) > RATE_WINDOW {
            self.recent_starts.pop_front();
        }
        self.tick_count += 1;
        self.tick_count - 1
    }

    pub(crate) fn record_end(&mut self, started_at: Time, now: Time) {
        if now.since(*self.decayed_at.get_or_insert(now)) >= DECAY_INTERVAL {
            self.decayed_at = Some(now);
            self.durations.decay();
            self.lateness.decay();
        }
        self.durations.record(now.nanos_since(started_at));
    }

    /// Publishes at most as often as a pool does.
    #[cfg(feature = "metrics")]
    pub(crate) fn publish_metrics(&mut self, ticker_name: &str, now: Time) {
        let previous = match self.published {
            Some((time, _)) if now.since(time) < crate::threads::MONITOR_INTERVAL => return,
            Some((_, previous)) => previous,
            None => TickerStats::default(),
        };
        let stats = self.get_stats();
        self.published = Some((now, stats));
        super::metrics::publish_ticker_metrics(ticker_name, &stats, &previous);
    }

    pub(crate) fn get_stats(&self) -> TickerStats {
        TickerStats {
            tick_count: self.tick_count,
            skipped_count: self.skipped_count,
            ticks_per_second: self.compute_rate(),
            tick_duration: Histogram::get_percentiles([&self.durations]),
            max_tick_duration: self.durations.get_max(),
            lateness: Histogram::get_percentiles([&self.lateness]),
        }
    }

    fn compute_rate(&self) -> f64 {
        match (self.recent_starts.front(), self.recent_starts.back()) {
            (Some(&first), Some(&last)) if first < last => {
                (self.recent_starts.len() - 1) as f64 / last.since(first).as_secs_f64()
            }
            _ => 0.0,
        }
    }
}
