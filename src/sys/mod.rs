//! What the CPU limit needs from the operating system. Everything here only reads.

#[cfg(target_os = "linux")]
mod cgroup;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(any(target_os = "linux", target_os = "macos", windows)), path = "unsupported.rs")]
mod platform;
mod quota;

pub(crate) use platform::ThreadClock;
pub(crate) use quota::CpuQuota;

use std::time::Duration;

/// The cores on which the current thread may run, whatever the CPU quota is.
pub(crate) fn count_cores() -> usize {
    cfg_select! {
        target_os = "linux" => platform::count_affinity_cores().unwrap_or_else(get_parallelism),
        _ => get_parallelism(),
    }
}

fn get_parallelism() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The strictest CPU quota of the process.
pub(crate) fn read_cpu_quota() -> Option<CpuQuota> {
    cfg_select! {
        target_os = "linux" => cgroup::read_quota(std::path::Path::new("/")),
        _ => None,
    }
}

/// The CPU time of all threads of the process. It is needed only where there can be a quota.
pub(crate) fn read_process_cpu_time() -> Option<Duration> {
    cfg_select! {
        target_os = "linux" => platform::read_clock(libc::CLOCK_PROCESS_CPUTIME_ID),
        _ => None,
    }
}

/// How often the current thread has blocked, as opposed to being preempted, if the system says.
pub(crate) fn count_voluntary_switches() -> Option<u64> {
    cfg_select! {
        target_os = "linux" => platform::count_voluntary_switches(),
        _ => None,
    }
}

#[cfg(all(test, target_os = "linux", not(tickpool_loom)))]
mod tests {
    use std::sync::mpsc::{self, TryRecvError};
    use std::thread;
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_spinning_thread_gains_cpu_time_and_a_blocked_one_is_not_runnable() {
        const CPU_TIME: Duration = Duration::from_millis(50);
        thread::scope(|scope| {
            let [(spinner, _spinner_guard), (sleeper, _sleeper_guard)] =
                [true, false].map(|spins| {
                    let ((guard, stop), (sender, clock)) = (mpsc::channel::<!>(), mpsc::channel());
                    scope.spawn(move || {
                        sender.send(ThreadClock::for_current_thread().unwrap()).unwrap();
                        while spins && stop.try_recv() == Err(TryRecvError::Empty) {}
                        assert!(stop.recv().is_err());
                    });
                    (clock.recv().unwrap(), guard)
                });
            let (start, switch_count) = (Instant::now(), count_voluntary_switches().unwrap());
            while spinner.read_cpu_time().unwrap() < CPU_TIME
                || sleeper.is_runnable() != Some(false)
            {
                assert!(start.elapsed() < Duration::from_secs(60));
                thread::sleep(Duration::from_millis(1));
            }
            assert!(sleeper.read_cpu_time().unwrap() < CPU_TIME / 2);
            assert_eq!(spinner.is_runnable(), Some(true));
            assert!(read_process_cpu_time().unwrap() >= CPU_TIME);
            assert!(count_voluntary_switches().unwrap() > switch_count);
        });
    }
}
