//! The fixed-rate loop.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use crossbeam_channel::{Receiver, Select};

use crate::clock::{Clock, ManualClock, Time, to_nanos};
use crate::cpu_limit::{self, TickSource};
use crate::stats::{TickRecorder, TickerStats};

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
    name: String,
    period: Duration,
    max_catch_up: u64,
    clock: Clock,
    /// When the latest tick was due. `None` until the first tick, which starts at once.
    last_due: Option<Time>,
    /// When the current tick started. `None` once its duration has been recorded.
    started_at: Option<Time>,
    recorder: Box<TickRecorder>,
}

/// One tick, from [`Ticker::wait_for_tick`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TickInfo {
    /// When it was due. That is a whole number of periods after the previous tick was due.
    pub scheduled_at: Instant,
    /// How many ticks have started before it. Skipped ticks are not counted.
    pub number: u64,
    /// How many ticks were skipped directly before it, because the loop was late.
    pub skipped_count: u64,
}

impl Ticker {
    /// A ticker that skips the ticks that it has missed.
    ///
    /// # Panics
    /// If `period` is zero.
    pub fn new(period: Duration) -> Self {
        assert_valid_period(period);
        Self {
            name: "main".to_owned(),
            period,
            max_catch_up: 0,
            clock: Clock::System,
            last_due: None,
            started_at: None,
            recorder: Box::default(),
        }
    }

    /// Runs all missed ticks back to back instead of skipping them, as a fixed-step simulation
    /// needs. [`max_catch_up`](Self::max_catch_up) bounds their number.
    #[must_use]
    pub fn catch_up(self) -> Self {
        self.max_catch_up(u64::MAX)
    }

    /// Runs up to `tick_count` missed ticks back to back, and skips any older ones. After a stall,
    /// the late tick is followed by at most that many that are overdue already. The default is 0.
    #[must_use]
    pub fn max_catch_up(self, tick_count: u64) -> Self {
        Self { max_catch_up: tick_count, ..self }
    }

    /// Sets the `ticker` label of its `metrics` series. The default is `main`.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// For tests: each wait advances `clock` instead of sleeping.
    #[must_use]
    pub fn with_clock(self, clock: &ManualClock) -> Self {
        Self { clock: Clock::Manual(clock.clone()), ..self }
    }

    /// Changes the rate. The next tick is due one `period` after the last one was due, and
    /// [`TickInfo::number`] and the statistics continue.
    ///
    /// # Panics
    /// If `period` is zero.
    pub fn set_period(&mut self, period: Duration) {
        assert_valid_period(period);
        self.period = period;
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
    /// let mut ticker = Ticker::new(Duration::from_secs(60));
    /// let ready = pool.ready();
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
            #[cfg(feature = "metrics")]
            self.recorder.publish_metrics(&self.name, now);
        }
        let due = self.last_due.map_or(now, |last_due| last_due.after(self.period));
        if now < due && !self.sleep_until(due, ready) {
            return None;
        }
        Some(self.start_tick(due))
    }

    /// The ticker's statistics.
    pub fn stats(&self) -> TickerStats {
        self.recorder.get_stats()
    }

    /// Returns `false` if a message ended the wait.
    fn sleep_until(&self, due: Time, ready: &[&Receiver<()>]) -> bool {
        if self.clock.is_simulated() {
            let has_message = ready.iter().any(|channel| channel.try_recv().is_ok());
            if !has_message {
                self.clock.advance_to(due);
            }
            return !has_message;
        }
        let _lent_core = cpu_limit::lend_core_until(due);
        !wait_for_message(ready, due.to_instant())
    }

    fn start_tick(&mut self, due: Time) -> TickInfo {
        let now = self.clock.now();
        let period_nanos = to_nanos(self.period);
        let missed_count = now.nanos_since(due) / period_nanos;
        let skipped_count = missed_count.saturating_sub(self.max_catch_up);
        let due = due.after(Duration::from_nanos(skipped_count * period_nanos));
        self.last_due = Some(due);
        self.started_at = Some(now);
        if !self.clock.is_simulated() {
            cpu_limit::record_tick(TickSource::Ticker);
        }
        let number = self.recorder.record_start(due, now, skipped_count);
        TickInfo { scheduled_at: due.to_instant(), number, skipped_count }
    }
}

#[track_caller]
fn assert_valid_period(period: Duration) {
    assert!(!period.is_zero(), "a Ticker's period must be above zero");
}

/// Returns whether one of `channels` had a message before `deadline`.
fn wait_for_message(channels: &[&Receiver<()>], deadline: Instant) -> bool {
    if !channels.is_empty() {
        let mut select = Select::new();
        for channel in channels {
            select.recv(channel);
        }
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
            .field("name", &self.name)
            .field("period", &self.period)
            .field("stats", &self.stats())
            .finish()
    }
}
