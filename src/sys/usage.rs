//! The counters of the CPU time that is charged to a quota.
//!
//! The kernel adds a running thread's time to them at each context switch and scheduler tick, so
//! they can lag by 1 to 10 ms for each running thread.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::linux::read_process_cpu_time;

#[derive(Clone, Copy)]
pub(super) enum UsageFormat {
    /// v1: one number of nanoseconds.
    CpuacctUsage,
    /// v2: the first line is `usage_usec` and a number of microseconds.
    CpuStat,
}

pub(super) enum UsageCounter {
    /// The file stays open, so that a reading is one system call and needs no free descriptor.
    Cgroup(File, UsageFormat),
    Process,
}

impl UsageCounter {
    /// `None` once the cgroup has been removed.
    pub(super) fn read_cpu_time(&self) -> Option<Duration> {
        let Self::Cgroup(file, format) = self else { return read_process_cpu_time() };
        // A read at offset 0 makes the kernel generate the contents again.
        let mut buffer = [0; 64];
        let length = file.read_at(&mut buffer, 0).ok()?;
        let (line, _) = str::from_utf8(&buffer[..length]).ok()?.split_once('\n')?;
        Some(match format {
            UsageFormat::CpuacctUsage => Duration::from_nanos(line.parse().ok()?),
            UsageFormat::CpuStat => {
                Duration::from_micros(line.strip_prefix("usage_usec ")?.parse().ok()?)
            }
        })
    }
}
