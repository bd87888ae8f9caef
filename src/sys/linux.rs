//! Linux's thread clocks, thread states and CPU affinity.
#![allow(unsafe_code)]

use std::time::Duration;
use std::{fs, mem};

/// The CPU clock of one thread, readable from any other.
pub(crate) struct ThreadClock {
    clock_id: libc::clockid_t,
    thread_id: libc::pid_t,
}

impl ThreadClock {
    pub(crate) fn for_current_thread() -> Option<Self> {
        let mut clock_id = 0;
        // SAFETY: `pthread_self` is a live thread, and the only write is to `clock_id`.
        let (status, thread_id) = unsafe {
            (libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock_id), libc::gettid())
        };
        (status == 0).then_some(Self { clock_id, thread_id })
    }

    /// `None` once the thread has exited.
    pub(crate) fn read_cpu_time(&self) -> Option<Duration> {
        read_clock(self.clock_id)
    }

    /// Whether the thread is running or waiting for a core, as opposed to blocked.
    pub(crate) fn is_runnable(&self) -> Option<bool> {
        let stat = fs::read(format!("/proc/self/task/{}/stat", self.thread_id)).ok()?;
        // The state follows the thread's name, which is in parentheses and may contain any byte.
        let name_end = stat.iter().rposition(|&byte| byte == b')')?;
        Some(*stat.get(name_end + 2)? == b'R')
    }
}

pub(super) fn read_clock(clock_id: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec::default();
    // SAFETY: the only write is to `time`. An invalid `clock_id` gives an error.
    let status = unsafe { libc::clock_gettime(clock_id, &raw mut time) };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

pub(super) fn count_voluntary_switches() -> Option<u64> {
    // SAFETY: `rusage` is plain integers, for which zero is valid, and the only write is to it.
    let (status, usage) = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage), usage)
    };
    (status == 0).then_some(usage.ru_nvcsw as u64)
}

/// `std`'s `available_parallelism` would also apply the quota, rounded down.
pub(super) fn count_affinity_cores() -> Option<usize> {
    // SAFETY: a `cpu_set_t` of zeroes is the empty set, and the kernel writes at most its size.
    let (status, core_count) = unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        (libc::sched_getaffinity(0, size_of_val(&set), &raw mut set), libc::CPU_COUNT(&set))
    };
    (status == 0 && core_count > 0).then_some(core_count as usize)
}
