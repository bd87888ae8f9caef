//! The main thread takes none of the workers' locks.

use std::sync::mpsc;
use std::time::Duration;

use crate::{CancelToken, Config, Priority, TaskOptions, ThreadPool, task};

const TIMEOUT: Duration = Duration::from_secs(60);

#[test]
fn adding_and_ticking_continue_while_other_threads_hold_the_scheduler_and_the_lists() {
    let mut pool = ThreadPool::new(Config::default()).unwrap();
    let make_task = || task(|| ()).on_completed(|ended_count: &mut u32, _| *ended_count += 1);
    let token = CancelToken::new();
    let keyed = TaskOptions::new().key(1);
    let mut ended_count = 0;
    let ready = pool.ready();
    pool.add_task_with(make_task(), keyed.clone()).unwrap();
    ready.recv_timeout(TIMEOUT).unwrap();

    let (locked, is_locked) = mpsc::channel();
    let [(release_scheduler, scheduler_released), (release_lists, lists_released)] =
        [(); 2].map(|()| mpsc::channel());
    let registry = pool.registry().clone();
    let scheduler_locked = locked.clone();
    let scheduler_holder = std::thread::spawn(move || {
        registry.scheduler.hold_lock(|| {
            scheduler_locked.send(()).unwrap();
            scheduler_released.recv_timeout(TIMEOUT)
        })
    });
    is_locked.recv().unwrap();
    let workers = pool.registry().workers.clone();
    let lists_holder = std::thread::spawn(move || {
        workers.update_lists(|_| {
            locked.send(()).unwrap();
            lists_released.recv_timeout(TIMEOUT)
        })
    });
    is_locked.recv().unwrap();

    pool.add_task(make_task()).unwrap();
    pool.add_task_with(make_task(), keyed.clone().priority(Priority::High)).unwrap();
    pool.add_task_with(make_task(), keyed.delay(TIMEOUT).cancel_on(&token)).unwrap();
    token.cancel();
    pool.tick(&mut ended_count);
    assert_eq!((ended_count, pool.stats().accepted, pool.stats_by_name().len()), (1, 4, 1));
    let sent = [release_scheduler, release_lists].map(|release| release.send(()));
    let results = [scheduler_holder, lists_holder].map(|holder| holder.join().unwrap());
    assert_eq!((sent, results), ([Ok(()); 2], [Ok(()); 2]), "the main thread waited for a lock");

    assert!(pool.shutdown(&mut ended_count, TIMEOUT).is_clean());
    assert_eq!(ended_count, 4);
}
