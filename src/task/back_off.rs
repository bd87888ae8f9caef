//! A `RetryPolicy` for something that fails as a whole: a resource factory, or a `BatchWriter`.

use std::time::Duration;

use super::retry::RetryPolicy;
use crate::clock::Time;
use crate::lifecycle::ShutdownPolicy;

pub(crate) struct BackOff {
    initial_policy: RetryPolicy,
    policy: RetryPolicy,
    /// The start and the end of the latest back-off. `None` after a success.
    interval: Option<(Time, Time)>,
}

impl BackOff {
    pub(crate) const fn new(policy: RetryPolicy) -> Self {
        Self { initial_policy: policy, policy, interval: None }
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.interval.is_some()
    }

    /// When the next attempt may start.
    pub(crate) fn get_retry_time(&self, shutdown: Option<&ShutdownPolicy>) -> Time {
        match (self.interval, shutdown) {
            (None, _) => Time::ZERO,
            (Some((_, end)), None) => end,
            (Some((start, end)), Some(shutdown)) => shutdown.shorten_back_off(start, end),
        }
    }

    /// Starts the next back-off, and returns its length. Attempts that were started together fail
    /// together, so it returns `None` during a back-off.
    pub(crate) fn record_failure(
        &mut self,
        shutdown: Option<&ShutdownPolicy>,
        random: &mut fastrand::Rng,
        now: Time,
    ) -> Option<Duration> {
        if now < self.get_retry_time(shutdown) {
            return None;
        }
        // Never zero, so that simulated time must advance between two attempts.
        let delay = self.policy.take_delay(random).max(Duration::from_nanos(1));
        self.interval = Some((now, now.after(delay)));
        Some(self.get_retry_time(shutdown).since(now))
    }

    pub(crate) fn record_success(&mut self) {
        *self = Self::new(self.initial_policy);
    }
}
