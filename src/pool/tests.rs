//! Tests that must reach inside the pool.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use crate::{CancelToken, Config, Priority, Task, TaskOptions, ThreadPool, Worker, task};

const TIMEOUT: Duration = Duration::from_secs(60);

/// The scheduler calls `name` under its lock, so this task holds that lock until it is released.
struct LockHolder(Mutex<Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>>);

impl Task<u32> for LockHolder {
    fn process(&mut self, _: &mut Worker) {}

    fn name(&self) -> &'static str {
        if let Some((locked, release)) = self.0.lock().unwrap().take() {
            locked.send(()).unwrap();
            release.recv_timeout(TIMEOUT).unwrap();
        }
        "lock holder"
    }
}

#[test]
fn adding_and_ticking_go_on_while_other_threads_hold_the_scheduler_and_the_lists() {
    let mut pool = ThreadPool::new(Config::default()).unwrap();
    let make_task = || task(|| ()).on_completed(|ended_count: &mut u32, _| *ended_count += 1);
    let (token, keyed, mut ended_count) = (CancelToken::new(), TaskOptions::new().key(1), 0);
    let ready = pool.ready();
    pool.add_task_with(make_task(), keyed.clone()).unwrap();
    ready.recv_timeout(TIMEOUT).unwrap();

    let (locked, is_locked) = mpsc::channel();
    let [(release_scheduler, scheduler_released), (release_lists, lists_released)] =
        [(); 2].map(|()| mpsc::channel());
    pool.add_task(LockHolder(Mutex::new(Some((locked.clone(), scheduler_released))))).unwrap();
    is_locked.recv().unwrap();
    let workers = pool.environment().workers.clone();
    let hold_lists = move |_: &mut _| (locked.send(()), lists_released.recv_timeout(TIMEOUT)).1;
    let holder = std::thread::spawn(move || workers.update_lists(hold_lists));
    is_locked.recv().unwrap();

    pool.add_task(make_task()).unwrap();
    pool.add_task_with(make_task(), keyed.clone().priority(Priority::High)).unwrap();
    pool.add_task_with(make_task(), keyed.delay(TIMEOUT).cancel_on(&token)).unwrap();
    token.cancel();
    pool.tick(&mut ended_count);
    assert_eq!((ended_count, pool.stats().accepted, pool.stats_by_name().len()), (1, 5, 1));
    let sent = [release_scheduler, release_lists].map(|release| release.send(()));
    assert_eq!(
        (sent, holder.join().unwrap()),
        ([Ok(()); 2], Ok(())),
        "the main thread waited for a lock"
    );

    assert!(pool.shutdown(&mut ended_count, TIMEOUT).is_clean());
    assert_eq!(ended_count, 4);
}
