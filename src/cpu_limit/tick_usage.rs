//! Measures whether a thread that ticks needs a core to itself.

use std::time::Duration;

use crate::clock::{Time, to_nanos};
use crate::sync::Counter;

/// A thread is measured over at least this long: a few of its wake-ups, yet less than a tick.
const MIN_MEASURED_TIME: Duration = Duration::from_millis(3);
/// A fair scheduler runs bursts this short at once, even on a core that a worker is using.
const MAX_IDLE_NANOS_PER_TICK: u64 = 200_000;
/// A thread that polls gets more than this share of a core even when workers compete with it.
const POLLING_SHARE: f64 = 0.4;
/// A thread counts as busy until the time that it has used is this share of the time since.
const IDLE_SHARE: f64 = 0.02;
/// That lasts at most this long, which is more than two periods of the slowest common rate, 10 Hz.
/// A longer sample without a tick says nothing about what the thread does now.
const MEMORY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(crate) enum TickSource {
    Pool,
    /// A pool's tick after its ready signal has fired.
    Signal,
    /// A loop may tick several pools, so a `Ticker`'s count takes precedence.
    Ticker,
}

/// What a tick thread says about itself. Only that thread writes it.
#[derive(Default)]
pub(super) struct TickCounters {
    /// By [`TickSource`].
    pub(super) tick_counts: [Counter; 3],
    /// In nanoseconds. It is in the past unless a `Ticker` is asleep.
    pub(super) sleeping_until: Counter,
    /// How many shutdowns the thread is inside of. Such a thread has no tick to protect.
    pub(super) shutdown_depth: Counter,
}

#[derive(Clone, Copy)]
struct Sample {
    time: Time,
    cpu_nanos: u64,
    tick_count: u64,
    /// How many of those ticks followed a ready signal.
    signalled_count: u64,
}

/// What the samples of one thread show. A thread counts as busy until it has been measured.
#[derive(Default)]
pub(super) struct TickUsage {
    previous: Option<Sample>,
    busy_until: Option<Time>,
}

impl TickUsage {
    /// Measures the thread, if enough time has passed for a clock with `resolution`.
    pub(super) fn update_usage(
        &mut self,
        counters: &TickCounters,
        read_cpu_time: impl FnOnce() -> Option<Duration>,
        resolution: Duration,
        now: Time,
    ) {
        let min_time = MIN_MEASURED_TIME.max(resolution);
        if self.previous.is_some_and(|previous| now.since(previous.time) < min_time) {
            return;
        }
        let Some(cpu_time) = read_cpu_time() else { return };
        let [pool_count, signalled_count, ticker_count] =
            counters.tick_counts.each_ref().map(Counter::get);
        let tick_count = if ticker_count > 0 { ticker_count } else { pool_count + signalled_count };
        let sample =
            Sample { time: now, cpu_nanos: to_nanos(cpu_time), tick_count, signalled_count };
        if let Some(previous) = self.previous.replace(sample) {
            self.compare_samples(previous, sample);
        }
    }

    fn compare_samples(&mut self, previous: Sample, sample: Sample) {
        let wall_time = sample.time.since(previous.time);
        let cpu_nanos = sample.cpu_nanos.saturating_sub(previous.cpu_nanos);
        let tick_count = sample.tick_count.saturating_sub(previous.tick_count);
        if wall_time > MEMORY && tick_count == 0 {
            self.busy_until = None;
            return;
        }
        let share = cpu_nanos as f64 / to_nanos(wall_time) as f64;
        let has_long_ticks = cpu_nanos > MAX_IDLE_NANOS_PER_TICK * tick_count.max(1);
        // A thread that waits for the signal spins briefly before it parks, but does not poll.
        let signalled_count = sample.signalled_count - previous.signalled_count;
        let is_polling = share > POLLING_SHARE && 2 * signalled_count <= tick_count;
        let busy_until = self.busy_until.get_or_insert(Time::ZERO);
        if is_polling || has_long_ticks && share > IDLE_SHARE {
            let duration = Duration::from_nanos(cpu_nanos).div_f64(IDLE_SHARE).min(MEMORY);
            *busy_until = sample.time.after(duration).max(*busy_until);
        }
    }

    pub(super) fn is_busy(&self, now: Time) -> bool {
        self.busy_until.is_none_or(|time| now < time)
    }
}
