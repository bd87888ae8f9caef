//! Runs the thread clock of the current system on real threads.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use super::*;

const _: () = {
    const fn require_send<T: Send>() {}
    const fn require_sync<T: Sync>() {}
    require_send::<QuotaReader>();
    require_send::<ThreadClock>();
    require_sync::<ThreadClock>();
};

#[test]
#[cfg_attr(
    any(miri, not(any(target_os = "linux", target_os = "macos"))),
    ignore = "needs thread states"
)]
fn a_spinning_thread_gains_cpu_time_and_a_blocked_one_is_not_runnable() {
    const CPU_TIME: Duration = Duration::from_millis(50);
    thread::scope(|scope| {
        let [(spinner, _spinner_guard), (sleeper, _sleeper_guard)] = [true, false].map(|spins| {
            let (guard, stop) = mpsc::channel::<!>();
            let (sender, clock) = mpsc::channel();
            // The name imitates the state field that follows it in Linux's `stat` file.
            let builder = thread::Builder::new().name("a) R (b) R".into());
            let run = move || {
                sender.send(ThreadClock::for_current_thread().unwrap()).unwrap();
                while spins && stop.try_recv() == Err(TryRecvError::Empty) {}
                assert!(stop.recv().is_err());
            };
            builder.spawn_scoped(scope, run).unwrap();
            (clock.recv().unwrap(), guard)
        });
        let start = Instant::now();
        while spinner.read_cpu_time().unwrap() < CPU_TIME || sleeper.is_runnable() != Some(false) {
            assert!(start.elapsed() < Duration::from_secs(60));
            thread::sleep(Duration::from_millis(1));
        }
        assert!(sleeper.read_cpu_time().unwrap() < CPU_TIME / 2);
        assert_eq!(spinner.is_runnable(), Some(true));
    });
}
