//! Windows' thread clocks.
#![allow(unsafe_code)]

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::time::Duration;

use windows_sys::Win32::System::Threading::{
    GetCurrentThreadId, OpenThread, THREAD_QUERY_LIMITED_INFORMATION,
};
use windows_sys::Win32::System::WindowsProgramming::QueryThreadCycleTime;

/// `GetThreadTimes` advances only every 15.6 ms, so cycles are counted instead. Their rate is that
/// of the timestamp counter, 2 to 4 GHz. The CPU limit's thresholds tolerate that error.
const CYCLES_PER_MICROSECOND: u128 = 2500;

/// The CPU clock of one thread, readable from any other.
pub(crate) struct ThreadClock(OwnedHandle);

impl ThreadClock {
    pub(crate) fn for_current_thread() -> Option<Self> {
        // SAFETY: `OpenThread` takes no pointer, and returns null or a handle that the caller owns.
        let handle = unsafe {
            let raw = OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, GetCurrentThreadId());
            HandleOrNull::from_raw_handle(raw)
        };
        handle.try_into().ok().map(Self)
    }

    pub(crate) fn read_cpu_time(&self) -> Option<Duration> {
        let mut cycle_count = 0;
        // SAFETY: the handle is open, and the only write is to `cycle_count`.
        let status = unsafe { QueryThreadCycleTime(self.0.as_raw_handle(), &raw mut cycle_count) };
        let nanos = u128::from(cycle_count) * 1000 / CYCLES_PER_MICROSECOND;
        (status != 0).then(|| Duration::from_nanos(nanos as u64))
    }

    /// Windows has no cheap query for a thread's state.
    pub(crate) fn is_runnable(&self) -> Option<bool> {
        None
    }
}
