//! What the recent runs of one kind of task cost.

/// A kind whose median CPU time is at most this is short: it delays a tick by no more than timer
/// jitter does. It is also the estimate for a kind that has not been measured.
pub(super) const SHORT_RUN_NANOS: u64 = 1_000_000;
/// A wake-up takes about this long. A shorter task is not worth one, nor a reading of the CPU clock.
pub(crate) const WAKE_UP_COST_NANOS: u64 = 30_000;
/// Enough runs for a median that ignores outliers, and few enough to follow a change within a tick.
const HISTORY_LENGTH: usize = 9;
/// A summary costs as much as a very short task, so one in this many of their histories gets one.
const SKIPPED_HISTORY_COUNT: usize = 8;

#[derive(Clone, Copy, Default)]
pub(crate) struct RunUsage {
    pub(crate) cpu_nanos: u64,
    pub(crate) wall_nanos: u64,
}

#[derive(Clone)]
pub(crate) struct CpuProfile {
    /// A ring buffer.
    history: [RunUsage; HISTORY_LENGTH],
    run_count: usize,
    length: usize,
    // A summary of `history`.
    median_nanos: u64,
    longest_nanos: u64,
    is_blocking: bool,
    is_faster_than_wake_up: bool,
}

impl Default for CpuProfile {
    fn default() -> Self {
        Self {
            history: [RunUsage::default(); HISTORY_LENGTH],
            run_count: 0,
            length: 0,
            median_nanos: SHORT_RUN_NANOS,
            longest_nanos: 0,
            is_blocking: false,
            is_faster_than_wake_up: false,
        }
    }
}

impl CpuProfile {
    #[inline]
    pub(super) fn record_run(&mut self, usage: RunUsage) {
        self.history[self.run_count % HISTORY_LENGTH] = usage;
        self.run_count = (self.run_count + 1) % (HISTORY_LENGTH * SKIPPED_HISTORY_COUNT);
        self.length = HISTORY_LENGTH.min(self.length + 1);
        let is_unchanged = self.is_faster_than_wake_up && usage.wall_nanos < WAKE_UP_COST_NANOS;
        if !is_unchanged || self.run_count == 0 {
            self.update_summary();
        }
    }

    fn update_summary(&mut self) {
        let runs = &self.history[..self.length];
        let mut cpu_times = self.history.map(|run| run.cpu_nanos);
        cpu_times[..self.length].sort_unstable();
        self.median_nanos = cpu_times[(self.length - 1) / 2];
        self.longest_nanos = cpu_times[self.length - 1];
        let blocked_count = runs.iter().filter(|run| run.wall_nanos > 2 * run.cpu_nanos).count();
        self.is_blocking = 2 * blocked_count > self.length;
        let total_wall_nanos: u64 = runs.iter().map(|run| run.wall_nanos).sum();
        self.is_faster_than_wake_up = total_wall_nanos < WAKE_UP_COST_NANOS * self.length as u64;
    }

    #[inline]
    pub(crate) fn median_nanos(&self) -> u64 {
        self.median_nanos
    }

    /// `None` until a run has been measured.
    #[inline]
    pub(super) fn longest_nanos(&self) -> Option<u64> {
        (self.length > 0).then_some(self.longest_nanos)
    }

    #[inline]
    pub(super) fn is_short(&self) -> bool {
        self.median_nanos <= SHORT_RUN_NANOS
    }

    /// Whether it is short, and most recent runs were off the CPU for most of their time.
    #[inline]
    pub(super) fn is_short_and_blocking(&self) -> bool {
        self.is_blocking && self.is_short()
    }

    /// Whether a run should return sooner than another worker could wake.
    #[inline]
    pub(crate) fn is_faster_than_wake_up(&self) -> bool {
        self.is_faster_than_wake_up
    }
}
