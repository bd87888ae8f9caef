//! A check queue's settings.

use serde::{Deserialize, Serialize};

use super::error::check_range;
use super::{ConfigError, MAX_THREADS, impl_section_config};
use crate::sys::{self, CpuQuota};

/// The settings of a [`CheckQueue`](crate::CheckQueue), which
/// [`XmlConfig::check_queue`](crate::XmlConfig::check_queue) reads from a `<check_queue>` section.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CheckQueueConfig {
    /// Workers beside the caller, from 0 to 4096. Default: one fewer than there are cores, or
    /// than the CPU quota rounded up.
    pub threads: usize,
    /// The most checks that a thread takes at once. Default 128.
    pub batch_size: usize,
}

impl_section_config!(CheckQueueConfig { threads: usize, batch_size: usize });

impl Default for CheckQueueConfig {
    fn default() -> Self {
        Self {
            threads: count_default_workers(sys::count_cores(), sys::read_cpu_quota()),
            batch_size: 128,
        }
    }
}

impl CheckQueueConfig {
    /// Checks the settings, as making a queue does.
    pub fn validate(&self) -> Result<(), ConfigError> {
        check_range("threads", self.threads, 0..=MAX_THREADS)?;
        check_range("batch_size", self.batch_size, 1..=usize::MAX)
    }
}

/// A round is short compared with a quota's period, so a fractional CPU quota is rounded up.
fn count_default_workers(core_count: usize, quota: Option<CpuQuota>) -> usize {
    let cpu_count = quota.map_or(core_count, |quota| quota.cpu_count().ceil() as usize);
    (cpu_count.clamp(1, core_count) - 1).min(MAX_THREADS)
}

#[cfg(all(test, not(tickpool_loom)))]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_default_worker_count_rounds_a_quota_up() {
        let period = Duration::from_millis(100);
        let counts = [50, 100, 150, 250, 6400].map(|millis| {
            count_default_workers(
                16,
                Some(CpuQuota { runtime: Duration::from_millis(millis), period }),
            )
        });
        assert_eq!((counts, count_default_workers(16, None)), ([0, 0, 1, 2, 15], 15));
    }
}
