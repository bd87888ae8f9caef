//! A running pool's configuration.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::to_nanos;
use crate::config::Config;
use crate::sync::Counter;

pub(crate) struct Settings {
    config: Mutex<Arc<Config>>,
    /// A copy of `config.timeout` in nanoseconds, so that workers never take the mutex.
    idle_timeout: Counter,
}

impl Settings {
    pub(crate) fn new(config: Config) -> Self {
        let settings = Self { config: Mutex::default(), idle_timeout: Counter::default() };
        settings.set_config(config);
        settings
    }

    pub(crate) fn get_config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    pub(crate) fn set_config(&self, config: Config) {
        let mut current = self.config.lock();
        self.idle_timeout.set(to_nanos(config.timeout));
        *current = Arc::new(config);
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        Duration::from_nanos(self.idle_timeout.get())
    }
}
