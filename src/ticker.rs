//! The fixed-rate loop.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crossbeam_channel::{Receiver, Select};
use serde::Serialize;

use crate::clock::{Clock, ManualClock, Time, to_nanos};
use crate::cpu_limit::{self, CpuLimit, TickSource};
use crate::stats::{Histogram, Percentiles};

/// The rate is measured over the ticks of this period, or over the last two if they are further apart.
const RATE_WINDOW: Duration = Duration::from_secs(2);
/// Samples count half as much after each such interval, as a pool's do.
const DECAY_INTERVAL: Duration = Duration::from_secs(30);

/// Paces a loop at a fixed rate, without drift.
///
/// While it sleeps, the CPU limit lends this thread's core to tasks that should end before the next
/// tick, so a pool gets more done beside a `Ticker` than beside a plain `sleep`.
///
/// ```
/// use std::time::Duration;
/// use tickpool::Ticker;
///
/// let mut ticker = Ticker::new(Duration::from_millis(5));
/// let first = ticker.wait_for_tick();
/// let second = ticker.wait_for_tick();
/// let period_count = 1 + second.skipped_count as u32;
/// assert_eq!(second.scheduled_at - first.scheduled_at, Duration::from_millis(5) * period_count);
/// println!("{}", ticker.stats());
/// ```
pub struct Ticker {
    period: Duration,
    catches_up: bool,
    clock: Clock,
    /// `None` until the first tick, which starts at once.
    next_due: Option<Time>,
    /// When the current tick started. `None` once its duration has been recorded.
    started_at: Option<Time>,
    recorder: Box<TickRecorder>,
}

/// One tick, from [`Ticker::wait_for_tick`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TickInfo {
    /// When it was due. That is a whole number of periods after the first tick.
    pub scheduled_at: Instant,
    /// How many ticks have started before it. Skipped ticks are not counted.
    pub number: u64,
    /// How many ticks were skipped directly before it, because the loop was late.
    pub skipped_count: u64,
}

/// A [`Ticker`]'s statistics. It prints as one line.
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

impl Ticker {
    /// A ticker that skips the ticks that it has missed.
    ///
    /// # Panics
    /// If `period` is zero.
    pub fn new(period: Duration) -> Self {
        assert!(!period.is_zero(), "a Ticker's period must be above zero");
        let recorder = Box::new(TickRecorder { name: "main", ..TickRecorder::default() });
        Self {
            period,
            catches_up: false,
            clock: Clock::System,
            next_due: None,
            started_at: None,
            recorder,
        }
    }

    /// Runs missed ticks back to back instead of skipping them, as a fixed-step simulation needs.
    #[must_use]
    pub fn catch_up(self) -> Self {
        Self { catches_up: true, ..self }
    }

    /// Sets the `ticker` label of its `metrics` series. The default is `main`.
    #[must_use]
    pub fn named(mut self, name: &'static str) -> Self {
        self.recorder.name = name;
        self
    }

    /// For tests: each wait advances `clock` instead of sleeping.
    #[must_use]
    pub fn with_clock(self, clock: &ManualClock) -> Self {
        Self { clock: Clock::Manual(clock.clone()), ..self }
    }

    /// Sleeps until the next tick is due. The first call returns at once.
    pub fn wait_for_tick(&mut self) -> TickInfo {
        self.wait_for_tick_or_ready(&[]).expect("only a channel ends the wait early")
    }

    /// Sleeps until the next tick is due, or returns `None` earlier once one of `ready` has a
    /// message, which it consumes. A tick that is due goes first. The channels come from
    /// [`ThreadPool::ready`](crate::ThreadPool::ready) and
    /// [`TickExecutor::ready`](crate::TickExecutor::ready).
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickpool::{Config, ThreadPool, Ticker, task};
    ///
    /// let mut pool = ThreadPool::new(Config::default())?;
    /// let (mut ticker, ready) = (Ticker::new(Duration::from_secs(60)), pool.ready());
    /// let mut is_loaded = false;
    /// while !is_loaded {
    ///     if ticker.wait_for_tick_or_ready(&[&ready]).is_some() {
    ///         pool.add_task(task(|| ()).on_completed(|is_loaded: &mut bool, _| *is_loaded = true))?;
    ///     }
    ///     pool.tick(&mut is_loaded);
    /// }
    /// assert_eq!(ticker.stats().tick_count, 1);
    /// # anyhow::Ok(())
    /// ```
    pub fn wait_for_tick_or_ready(&mut self, ready: &[&Receiver<()>]) -> Option<TickInfo> {
        let now = self.clock.now();
        if let Some(started_at) = self.started_at.take() {
            self.recorder.record_end(started_at, now);
        }
        let due = *self.next_due.get_or_insert(now);
        (now >= due || self.sleep_until(due, ready)).then(|| self.start_tick(due))
    }

    /// The ticker's statistics.
    pub fn stats(&self) -> TickerStats {
        self.recorder.get_stats()
    }

    /// Returns `false` if a message ended the wait.
    fn sleep_until(&self, due: Time, ready: &[&Receiver<()>]) -> bool {
        if let Clock::Manual(clock) = &self.clock {
            return !ready.iter().any(|it| it.try_recv().is_ok())
                && (clock.advance_to(due), true).1;
        }
        cpu_limit::set_sleeping_until(due);
        CpuLimit::global().notify_core_released();
        let has_message = wait_for_message(ready, due.to_instant());
        cpu_limit::set_sleeping_until(Time::ZERO);
        !has_message
    }

    fn start_tick(&mut self, due: Time) -> TickInfo {
        let (now, period_nanos) = (self.clock.now(), to_nanos(self.period));
        let skipped_count = if self.catches_up { 0 } else { now.nanos_since(due) / period_nanos };
        let due = due.after(Duration::from_nanos(skipped_count * period_nanos));
        (self.next_due, self.started_at) = (Some(due.after(self.period)), Some(now));
        if self.clock.as_manual().is_none() {
            cpu_limit::record_tick(TickSource::Ticker);
        }
        let number = self.recorder.record_start(due, now, skipped_count);
        TickInfo { scheduled_at: due.to_instant(), number, skipped_count }
    }
}

/// Returns whether one of `channels` had a message before `deadline`.
fn wait_for_message(channels: &[&Receiver<()>], deadline: Instant) -> bool {
    if !channels.is_empty() {
        let mut select = Select::new();
        channels.iter().for_each(|channel| _ = select.recv(channel));
        while let Ok(operation) = select.select_deadline(deadline) {
            let index = operation.index();
            match operation.recv(channels[index]) {
                Ok(()) => return true,
                // Its pool is gone, and must not turn the loop into a busy one.
                Err(_) => select.remove(index),
            }
        }
    }
    thread::sleep(deadline.saturating_duration_since(Instant::now()));
    false
}

impl fmt::Debug for Ticker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticker")
            .field("period", &self.period)
            .field("stats", &self.stats())
            .finish()
    }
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
struct TickRecorder {
    name: &'static str,
    tick_count: u64,
    skipped_count: u64,
    recent_starts: VecDeque<Time>,
    durations: Histogram,
    max_duration: Duration,
    lateness: Histogram,
    decayed_at: Option<Time>,
    /// When `metrics` was last updated, and the two counts then.
    #[cfg(feature = "metrics")]
    published: (Option<Time>, u64, u64),
}

impl TickRecorder {
    /// Returns the tick's number.
    fn record_start(&mut self, due: Time, now: Time, skipped_count: u64) -> u64 {
        self.skipped_count += skipped_count;
        self.lateness.record(now.nanos_since(due));
        self.recent_starts.push_back(now);
        while self.recent_starts.len() > 2 && now.since(self.recent_starts[0]) > RATE_WINDOW {
            self.recent_starts.pop_front();
        }
        self.tick_count += 1;
        self.tick_count - 1
    }

    fn record_end(&mut self, started_at: Time, now: Time) {
        if now.since(*self.decayed_at.get_or_insert(now)) >= DECAY_INTERVAL {
            self.decayed_at = Some(now);
            [&self.durations, &self.lateness].into_iter().for_each(Histogram::decay);
        }
        self.durations.record(now.nanos_since(started_at));
        self.max_duration = self.max_duration.max(now.since(started_at));
        #[cfg(feature = "metrics")]
        if self.published.0.is_none_or(|time| now.since(time) >= crate::threads::MONITOR_INTERVAL) {
            let (stats, (_, tick_count, skipped_count)) = (self.get_stats(), self.published);
            self.published = (Some(now), stats.tick_count, stats.skipped_count);
            let new_counts = [stats.tick_count - tick_count, stats.skipped_count - skipped_count];
            crate::stats::publish_ticker_metrics(
                self.name,
                new_counts,
                stats.ticks_per_second,
                stats.tick_duration,
            );
        }
    }

    fn get_stats(&self) -> TickerStats {
        let (first, last) = (self.recent_starts.front(), self.recent_starts.back());
        let span =
            first.zip(last).map(|(first, last)| last.since(*first)).filter(|it| !it.is_zero());
        TickerStats {
            tick_count: self.tick_count,
            skipped_count: self.skipped_count,
            ticks_per_second: span
                .map_or(0.0, |it| (self.recent_starts.len() - 1) as f64 / it.as_secs_f64()),
            tick_duration: Histogram::get_percentiles([&self.durations]),
            max_tick_duration: self.max_duration,
            lateness: Histogram::get_percentiles([&self.lateness]),
        }
    }
}
