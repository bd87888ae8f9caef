//! What the CPU limit needs from the operating system. Everything here only reads.

mod quota;
#[cfg(all(test, not(tickpool_loom)))]
mod tests;

// Miri implements no CPU clock, and its isolation forbids opening files.
cfg_select! {
    all(target_os = "linux", not(miri)) => {
        mod cgroup;
        mod linux;
        mod quota_reader;
        mod usage;
        pub(crate) use linux::ThreadClock;
        pub(crate) use quota_reader::QuotaReader;
    }
    _ => {
        mod no_quota;
        pub(crate) use no_quota::QuotaReader;
        cfg_select! {
            all(target_os = "macos", not(miri)) => {
                mod macos;
                pub(crate) use macos::ThreadClock;
            }
            all(windows, not(miri)) => {
                mod windows;
                pub(crate) use windows::ThreadClock;
            }
            _ => {
                mod no_clock;
                pub(crate) use no_clock::ThreadClock;
            }
        }
    }
}

pub(crate) use quota::CpuQuota;

/// The cores on which the current thread may run, whatever the CPU quota is.
pub(crate) fn count_cores() -> usize {
    #[cfg(all(target_os = "linux", not(miri)))]
    if let Some(core_count) = linux::count_affinity_cores() {
        return core_count;
    }
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The strictest CPU quota of the process. `None` if there is none, or if the reading fails.
pub(crate) fn read_cpu_quota() -> Option<CpuQuota> {
    QuotaReader::new().refresh_quota()
}
