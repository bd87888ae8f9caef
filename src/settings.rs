//! A running pool's configuration.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::to_nanos;
use crate::config::Config;
use crate::sync::Counter;

#[derive(Default)]
pub(crate) struct Settings {
    config: Mutex<Arc<Config>>,
    // Copies of what workers and ticks need, so that they never take the mutex.
    idle_timeout_nanos: Counter,
    slow_task_nanos: Counter,
    protects_tick: Counter,
}

impl Settings {
    pub(crate) fn get_config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    pub(crate) fn set_config(&self, config: Config) {
        let mut current = self.config.lock();
        let slow_task = if config.slow_task.is_zero() { Duration::MAX } else { config.slow_task };
        self.idle_timeout_nanos.set(to_nanos(config.timeout));
        self.slow_task_nanos.set(to_nanos(slow_task));
        self.protects_tick.set(config.protect_tick.into());
        *current = Arc::new(config);
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        Duration::from_nanos(self.idle_timeout_nanos.get())
    }

    /// `u64::MAX` if no task counts as slow.
    #[inline]
    pub(crate) fn slow_task_nanos(&self) -> u64 {
        self.slow_task_nanos.get()
    }

    #[inline]
    pub(crate) fn protects_tick(&self) -> bool {
        self.protects_tick.get() != 0
    }
}
