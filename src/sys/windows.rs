//! Windows' thread clocks. They count cycles, because `GetThreadTimes` charges a whole timer
//! interval to whichever thread the timer interrupts.
#![allow(unsafe_code)]

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use windows_sys::Win32::System::Threading::{
    GetCurrentThreadId, OpenThread, THREAD_QUERY_LIMITED_INFORMATION,
};
use windows_sys::Win32::System::WindowsProgramming::QueryThreadCycleTime;

/// Long enough that the cost of reading the two clocks is about 1% of it.
const CALIBRATION_INTERVAL: Duration = Duration::from_micros(200);
/// The median of this many intervals ignores those in which the thread was preempted.
const CALIBRATION_INTERVAL_COUNT: usize = 9;

/// The CPU clock of one thread, readable from any other.
pub(crate) struct ThreadClock {
    thread: OwnedHandle,
    cycles_per_second: f64,
}

impl ThreadClock {
    /// How stale a reading of another running thread can be. Microsoft documents no bound. The
    /// kernel adds up cycles at each context switch and timer interrupt, so this is the longest
    /// timer interval.
    pub(crate) const RESOLUTION: Duration = Duration::from_micros(15_625);

    /// `None` if `QueryThreadCycleTime` fails, as it does in Wine 8, or does not advance. The first
    /// call in a process spins for about 2 ms to calibrate.
    pub(crate) fn for_current_thread() -> Option<Self> {
        static CYCLES_PER_SECOND: OnceLock<Option<f64>> = OnceLock::new();
        // SAFETY: `OpenThread` takes no pointer, and returns null or a handle that the caller owns.
        let handle = unsafe {
            let raw = OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, GetCurrentThreadId());
            HandleOrNull::from_raw_handle(raw)
        };
        let thread = OwnedHandle::try_from(handle).ok()?;
        let calibrate = || measure_cycle_rate(|| read_cycle_count(&thread));
        let cycles_per_second = (*CYCLES_PER_SECOND.get_or_init(calibrate))?;
        Some(Self { thread, cycles_per_second })
    }

    /// Once the thread has exited, this stays at its final value.
    pub(crate) fn read_cpu_time(&self) -> Option<Duration> {
        let cycle_count = read_cycle_count(&self.thread)?;
        Duration::try_from_secs_f64(cycle_count as f64 / self.cycles_per_second).ok()
    }

    /// Windows has no documented query for the state of a single thread.
    pub(crate) fn is_runnable(&self) -> Option<bool> {
        None
    }
}

fn read_cycle_count(thread: &OwnedHandle) -> Option<u64> {
    let mut cycle_count = 0;
    // SAFETY: the handle is open, and the only write is to `cycle_count`.
    let status = unsafe { QueryThreadCycleTime(thread.as_raw_handle(), &raw mut cycle_count) };
    (status != 0).then_some(cycle_count)
}

/// The cycles per second of real time that `read_counter` counts while the current thread spins.
///
/// The rate is constant on x86 processors with an invariant timestamp counter. Elsewhere it may
/// follow the core's frequency, and CPU times are then wrong by the same factor.
fn measure_cycle_rate(read_counter: impl Fn() -> Option<u64>) -> Option<f64> {
    let mut rates = [0.0; CALIBRATION_INTERVAL_COUNT];
    for rate in &mut rates {
        let start = Instant::now();
        let start_count = read_counter()?;
        while start.elapsed() < CALIBRATION_INTERVAL {}
        let cycle_count = read_counter()?.saturating_sub(start_count);
        *rate = cycle_count as f64 / start.elapsed().as_secs_f64();
    }
    rates.sort_by(f64::total_cmp);
    let median = rates[CALIBRATION_INTERVAL_COUNT / 2];
    (median > 0.0).then_some(median)
}

#[cfg(all(test, not(tickpool_loom)))]
mod tests {
    use super::*;

    #[test]
    fn calibration_measures_the_rate_of_a_counter() {
        let start = Instant::now();
        let rate = measure_cycle_rate(|| Some(start.elapsed().as_nanos() as u64 * 4)).unwrap();
        assert!((3.6e9..4.1e9).contains(&rate), "measured {rate} Hz for a counter of 4 GHz");
    }

    #[test]
    fn calibration_rejects_a_failing_or_constant_counter() {
        assert_eq!(measure_cycle_rate(|| None), None);
        assert_eq!(measure_cycle_rate(|| Some(7)), None);
    }
}
