//! Time as whole nanoseconds, from the system's clock or a manual one.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crate::sync::{Counter, MODELLED};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds since the process first read the clock. Arithmetic saturates at [`Time::NEVER`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(u64);

impl Time {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// The system's time, whatever clock a pool uses.
    #[inline]
    pub(crate) fn now() -> Self {
        // Loom replays executions, so they must not depend on the time.
        if MODELLED { Self::ZERO } else { Self::from_instant(Instant::now()) }
    }

    #[inline]
    pub(crate) fn from_instant(instant: Instant) -> Self {
        Self(to_nanos(instant.saturating_duration_since(*ORIGIN)))
    }

    pub(crate) fn to_instant(self) -> Instant {
        *ORIGIN + self.since(Self::ZERO)
    }

    pub(crate) const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub(crate) const fn as_nanos(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) fn after(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(to_nanos(duration)))
    }

    /// The next multiple of `resolution`.
    pub(crate) fn round_up(self, resolution: Duration) -> Self {
        self.0.checked_next_multiple_of(to_nanos(resolution)).map_or(Self::NEVER, Self)
    }

    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    #[inline]
    pub(crate) fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// Saturates at `u64::MAX`.
#[inline]
pub(crate) const fn to_nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos() as u64)
}

/// A clock that advances only on request: for tests, and as game time that can pause (see
/// [`TickExecutor::with_clock`](crate::TickExecutor::with_clock)). Clones are the same clock, so
/// deterministic pools and an executor can share one.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Counter>);

impl ManualClock {
    /// A clock that starts at the current time.
    pub fn new() -> Self {
        let clock = Self(Arc::default());
        clock.advance_to(Time::now());
        clock
    }

    /// The clock's current time.
    pub fn now(&self) -> Instant {
        Time(self.0.get()).to_instant()
    }

    /// Moves the clock forward by `duration`.
    pub fn advance(&self, duration: Duration) {
        self.advance_to(Time(self.0.get()).after(duration));
    }

    pub(crate) fn advance_to(&self, time: Time) {
        self.0.raise_to(time.0);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    System,
    Manual(ManualClock),
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> Time {
        match self {
            Self::System => Time::now(),
            Self::Manual(clock) => Time(clock.0.get()),
        }
    }

    /// Whether time passes only on request.
    #[inline]
    pub(crate) fn is_simulated(&self) -> bool {
        matches!(self, Self::Manual(_))
    }

    /// Moves simulated time forward to `time`. Real time gets there by itself.
    pub(crate) fn advance_to(&self, time: Time) {
        if let Self::Manual(clock) = self {
            clock.advance_to(time);
        }
    }

    /// A source of jitter, which repeats from run to run if time does.
    pub(crate) fn make_random(&self) -> fastrand::Rng {
        if self.is_simulated() { fastrand::Rng::with_seed(0) } else { fastrand::Rng::new() }
    }
}
