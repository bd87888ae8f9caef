//! macOS's thread clocks and thread states.
#![allow(unsafe_code)]

use std::mem;
use std::time::Duration;

/// The CPU clock of one thread, readable from any other.
pub(crate) struct ThreadClock(libc::mach_port_t);

impl ThreadClock {
    /// How stale a reading of another running thread can be. XNU's `thread_read_times` omits the
    /// time since the thread's last context switch or kernel entry. For a thread that only
    /// computes, that is at most the scheduler's quantum.
    pub(crate) const RESOLUTION: Duration = Duration::from_millis(10);

    pub(crate) fn for_current_thread() -> Option<Self> {
        // SAFETY: `pthread_self` is a live thread. The port is borrowed, so it is never released.
        Some(Self(unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) }))
    }

    /// In whole microseconds. `None` once the thread has exited, until its port name is reused.
    pub(crate) fn read_cpu_time(&self) -> Option<Duration> {
        let info = self.read_info()?;
        let times = [info.user_time, info.system_time].into_iter();
        Some(
            times
                .map(|time| Duration::new(time.seconds as u64, time.microseconds as u32 * 1000))
                .sum(),
        )
    }

    /// Whether the thread is running or waiting for a core, as opposed to blocked. XNU reports
    /// both as `TH_STATE_RUNNING`.
    pub(crate) fn is_runnable(&self) -> Option<bool> {
        Some(self.read_info()?.run_state == libc::TH_STATE_RUNNING)
    }

    fn read_info(&self) -> Option<libc::thread_basic_info> {
        let flavor = libc::THREAD_BASIC_INFO as libc::thread_flavor_t;
        let mut count = libc::THREAD_BASIC_INFO_COUNT;
        // SAFETY: the structure is plain integers, for which zero is valid, and the kernel writes at
        // most `count` of them. An invalid port gives an error.
        let (status, info) = unsafe {
            let mut info: libc::thread_basic_info = mem::zeroed();
            (libc::thread_info(self.0, flavor, (&raw mut info).cast(), &raw mut count), info)
        };
        (status == libc::KERN_SUCCESS).then_some(info)
    }
}
