//! Linux's CPU clocks, thread states and CPU affinity.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::Read;
use std::mem;
use std::path::PathBuf;
use std::time::Duration;

/// The CPU clock of one thread, readable from any other.
pub(crate) struct ThreadClock {
    clock_id: libc::clockid_t,
    stat_path: PathBuf,
}

impl ThreadClock {
    /// How stale a reading of another running thread can be. The kernel's `task_sched_runtime`
    /// includes the current time slice, in nanoseconds.
    pub(crate) const RESOLUTION: Duration = Duration::ZERO;

    pub(crate) fn for_current_thread() -> Option<Self> {
        let mut clock_id = 0;
        // SAFETY: `pthread_self` is a live thread, and the only write is to `clock_id`.
        if unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock_id) } != 0 {
            return None;
        }
        // glibc computes `clock_id` without the kernel, so a sandbox may still reject it.
        read_clock(clock_id)?;
        // SAFETY: the system call takes no argument. glibc has a wrapper only from version 2.30.
        let thread_id = unsafe { libc::syscall(libc::SYS_gettid) };
        Some(Self { clock_id, stat_path: format!("/proc/self/task/{thread_id}/stat").into() })
    }

    /// `None` once the thread has exited, until another thread of the process reuses its ID.
    pub(crate) fn read_cpu_time(&self) -> Option<Duration> {
        read_clock(self.clock_id)
    }

    /// Whether the thread is running or waiting for a core, as opposed to blocked. `None` without
    /// `/proc` or a free file descriptor, and once the thread has exited.
    pub(crate) fn is_runnable(&self) -> Option<bool> {
        // The line begins `ID (name) state`. The name has up to 15 bytes, which may include `)`.
        let mut buffer = [0; 64];
        let length = File::open(&self.stat_path).ok()?.read(&mut buffer).ok()?;
        let prefix = &buffer[..length];
        let name_end = prefix.iter().rposition(|&byte| byte == b')')?;
        Some(*prefix.get(name_end + 2)? == b'R')
    }
}

/// The CPU time of all threads of the process.
pub(super) fn read_process_cpu_time() -> Option<Duration> {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn read_clock(clock_id: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec::default();
    // SAFETY: the only write is to `time`. An invalid `clock_id` gives an error.
    let status = unsafe { libc::clock_gettime(clock_id, &raw mut time) };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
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
