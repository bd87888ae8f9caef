//! Follows the process's CPU quota, and the CPU time that is charged to it.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::cgroup::{find_strictest_cgroup, is_file_unavailable};
use super::quota::CpuQuota;
use super::usage::UsageCounter;

#[cfg(all(test, not(tickpool_loom)))]
mod tests;

pub(crate) struct QuotaReader {
    /// The directory that contains `proc`.
    root: PathBuf,
    quota: Option<CpuQuota>,
    counter: UsageCounter,
    /// The last successful reading of `counter`.
    last_reading: Option<Duration>,
    /// The sum of the increases of every counter so far.
    total_usage: Duration,
}

impl QuotaReader {
    /// Reads nothing until `refresh_quota` is called.
    pub(crate) fn new() -> Self {
        Self {
            root: "/".into(),
            quota: None,
            counter: UsageCounter::Process,
            last_reading: None,
            total_usage: Duration::ZERO,
        }
    }

    /// The strictest quota of the process's current cgroup and its ancestors. If the reading fails,
    /// as it does without a free file descriptor, the last quota and its usage counter stay.
    pub(crate) fn refresh_quota(&mut self) -> Option<CpuQuota> {
        if let Ok((quota, counter)) = self.open_cgroup() {
            // Accumulates the old counter's last increase. The counter is replaced even if its path
            // is the same, because the cgroup may have been removed and created again.
            self.read_usage();
            self.last_reading = counter.read_cpu_time();
            self.counter = counter;
            self.quota = quota;
        }
        self.quota
    }

    /// The CPU time used by the cgroup that has the quota, or by the process if that cgroup has no
    /// usage counter. Its origin is arbitrary. It never decreases, and does not jump when the
    /// counter changes. After a failed reading, the next one includes the missed time.
    pub(crate) fn read_usage(&mut self) -> Option<Duration> {
        let reading = self.counter.read_cpu_time()?;
        if let Some(previous) = self.last_reading.replace(reading) {
            // A write to `cpuacct.usage` resets it to 0.
            self.total_usage += reading.saturating_sub(previous);
        }
        Some(self.total_usage)
    }

    fn open_cgroup(&self) -> io::Result<(Option<CpuQuota>, UsageCounter)> {
        let Some(cgroup) = find_strictest_cgroup(&self.root)? else {
            return Ok((None, UsageCounter::Process));
        };
        let counter = match cgroup.usage_file.map(|(path, format)| (File::open(path), format)) {
            Some((Ok(file), format)) => UsageCounter::Cgroup(file, format),
            Some((Err(error), _)) if !is_file_unavailable(&error) => return Err(error),
            _ => UsageCounter::Process,
        };
        Ok((Some(cgroup.quota), counter))
    }
}
