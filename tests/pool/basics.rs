//! Task submission and completion.

use std::cell::Cell;
use std::rc::Rc;
use std::thread;

use tickpool::{AddTaskError, Config, Refusal, Submitter, Task, TaskState, ThreadPool, task};

use crate::support::*;

#[test]
fn process_runs_on_a_named_worker_and_the_callback_on_the_ticking_thread() {
    let mut pool = ThreadPool::new(Config::default().thread_name("paths")).unwrap();
    let name = task(|| thread::current().name().unwrap().to_owned());
    pool.add_task(
        name.on_completed(|seen: &mut Option<_>, name| {
            *seen = Some((name, thread::current().id()))
        }),
    )
    .unwrap();
    let mut seen = None;
    pool.shutdown(&mut seen, TIMEOUT);
    let (name, presenter) = seen.unwrap();
    assert!(name.unwrap().starts_with("paths-"));
    assert_eq!(presenter, thread::current().id());
}

#[test]
fn one_worker_keeps_the_order_of_plain_and_other_tasks() {
    let (mut pool, latch) = make_blocked_pool(Config::default());
    for number in 0..2000 {
        let options =
            if number % 7 < 3 { TaskOptions::new().key(number.into()) } else { TaskOptions::new() };
        pool.add_task_with(make_empty_task(number), options).unwrap();
    }
    latch.open();
    assert_eq!(tick_until(&mut pool, 2000), list_completed(0..2000));
}

#[test]
fn tasks_from_many_threads_each_end_once() {
    let mut pool = make_pool(4);
    let outcomes = thread::scope(|scope| {
        for producer in 0..4 {
            let submitter = pool.submitter();
            scope.spawn(move || {
                submitter.add_tasks((0..10_000).map(|n| make_empty_task(4 * n + producer))).unwrap()
            });
        }
        tick_until(&mut pool, 40_000)
    });
    assert_eq!(sort_outcomes(outcomes), list_completed(0..40_000));
    assert_eq!(pool.stats().pending_tasks, 0);
}

#[test]
fn a_task_continues_on_the_main_thread_once_a_tick() {
    let mut pool = make_deterministic_pool();
    let job = make_scripted(1, [TaskState::ContinueOnMain; 2]);
    let runs = job.runs.clone();
    pool.add_task(job).unwrap();
    let reports = [(); 4].map(|()| pool.tick(&mut Outcomes::new()));
    assert_eq!(
        reports.map(|report| (report.presented, report.remaining)),
        [(1, 1), (1, 1), (1, 0), (0, 0)]
    );
    assert_eq!(runs.get(), 1);
}

#[test]
fn a_task_continues_on_a_worker_even_in_a_full_pool() {
    let mut pool = Pool::new(Config::default().max_pending(1)).unwrap();
    let job = make_scripted(1, [TaskState::ContinueOnWorker; 3]);
    let runs = job.runs.clone();
    pool.add_task(job).unwrap();
    assert_eq!(tick_until(&mut pool, 1), list_completed([1]));
    assert_eq!(runs.get(), 4);
}

#[test]
fn a_full_pool_returns_the_task() {
    let mut pool = Pool::new(Config::default().max_pending(3)).unwrap();
    pool.add_task(make_empty_task(0)).unwrap();
    pool.add_task_with(make_empty_task(1), TaskOptions::new().key(1)).unwrap();
    pool.add_task(make_empty_task(2)).unwrap();

    let plain = pool.add_task(make_empty_task(3)).unwrap_err();
    let keyed = pool.add_task_with(make_empty_task(4), TaskOptions::new().key(4)).unwrap_err();
    assert!(plain.is_full() && !plain.is_shut_down());
    assert_eq!(keyed.to_string(), "the thread pool is full");
    assert_eq!(Refusal::from(pool.spawn(task(|| ())).unwrap_err()), Refusal::Full);

    assert_eq!(sort_outcomes(tick_until(&mut pool, 3)), list_completed(0..3));
    pool.add_task(plain.into_task()).unwrap();
    pool.add_task(keyed.into_task()).unwrap();
    assert_eq!(sort_outcomes(shut_down_pool(&mut pool)), list_completed(3..5));
    assert_eq!((pool.stats().accepted, pool.stats().refused), (5, 3));
}

#[test]
fn racing_producers_never_exceed_max_pending() {
    let (mut pool, latch) = make_blocked_pool(Config::default().max_pending(1001));
    let accepted = Counter::default();
    thread::scope(|scope| {
        for producer in 0..4 {
            let pool = &pool;
            let accepted = &accepted;
            let make_options = move || {
                if producer % 2 == 0 {
                    TaskOptions::new()
                } else {
                    TaskOptions::new().key(producer)
                }
            };
            scope.spawn(move || {
                for _ in (0..2000)
                    .filter(|&n| pool.add_task_with(make_empty_task(n), make_options()).is_ok())
                {
                    accepted.increment();
                }
            });
        }
    });
    assert_eq!(accepted.get(), 1000);
    latch.open();
    assert_eq!(shut_down_pool(&mut pool).len(), 1000);
}

#[test]
fn a_callback_may_exceed_max_pending_and_a_task_may_not() {
    let mut pool = Pool::new(Config::default().max_pending(1)).unwrap();
    let in_task = pool.submitter();
    let in_callback = pool.submitter();
    let job = task(move || in_task.add_task(make_empty_task(9)).map_err(Refusal::from));
    pool.add_task(job.on_completed(move |_, result| {
        assert_eq!(result, Ok(Err(Refusal::Full)));
        in_callback.add_tasks((0..5).map(make_empty_task)).unwrap();
    }))
    .unwrap();
    assert_eq!(sort_outcomes(tick_until(&mut pool, 5)), list_completed(0..5));
    pool.add_task(make_empty_task(0)).unwrap();
    assert!(pool.add_task(make_empty_task(1)).is_err(), "the exemption ends with the tick");
}

#[test]
fn add_tasks_returns_all_that_it_did_not_add() {
    let mut pool = Pool::deterministic(Config::default().max_pending(4)).unwrap();
    let refused = pool.add_tasks((0..7).map(make_empty_task).collect::<Vec<_>>()).unwrap_err();
    assert_eq!(tick_once(&mut pool), list_completed(0..4));
    pool.add_tasks(refused.into_task()).unwrap();
    assert_eq!(tick_once(&mut pool), list_completed(4..7));
}

#[test]
fn a_boxed_task_is_a_task() {
    let mut pool = make_deterministic_pool();
    let tasks: [Box<dyn Task<Outcomes>>; 2] =
        [Box::new(make_empty_task(0)), Box::new(make_task(1, || panic_quietly("boxed")))];
    pool.add_tasks(tasks).unwrap();
    assert_eq!(tick_once(&mut pool), [(0, Ok(())), (1, Err(make_panic_error("boxed")))]);
}

#[test]
fn auto_traits_hold_whatever_the_state_resource_and_task() {
    fn assert_shareable<T: Send + Sync + std::fmt::Debug>() {}
    assert_shareable::<ThreadPool<Rc<()>, Rc<()>>>();
    assert_shareable::<Submitter<Rc<()>, Rc<()>>>();
    assert_shareable::<AddTaskError<Cell<u8>>>();

    let mut pool = ThreadPool::<()>::deterministic(Config::default()).unwrap();
    pool.shutdown(&mut (), TIMEOUT);
    let not_sync = Cell::new(1);
    let error = anyhow::Error::from(pool.add_task(task(move || not_sync.get())).unwrap_err());
    assert_eq!(error.to_string(), "the thread pool is shut down");
}

#[test]
fn a_local_callback_waits_for_its_own_thread() {
    let mut pool = ThreadPool::new(Config::default()).unwrap();
    let seen = Rc::new(Cell::new(0));
    let inner = seen.clone();
    pool.add_task(task(|| 7).on_completed_local(move |(), result| inner.set(result.unwrap())))
        .unwrap();
    wait_until(|| pool.stats().finished_tasks == 1);

    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(pool.tick(&mut ()).remaining, 1)).join().unwrap()
    });
    assert_eq!(seen.get(), 0);
    pool.tick(&mut ());
    assert_eq!((seen.get(), Rc::strong_count(&seen)), (7, 1));
}

#[test]
fn a_local_callback_is_dropped_on_its_own_thread() {
    let owner_thread = thread::current().id();
    let drops = Rc::new(Cell::new(0));
    let add_local_task = |pool: &ThreadPool| {
        let drops = drops.clone();
        let guard = OnDrop(move || {
            drops.set(drops.get() + u32::from(thread::current().id() == owner_thread))
        });
        pool.add_task(task(|| ()).on_completed_local(move |(), _| drop(guard))).unwrap();
    };
    let first = ThreadPool::new(Config::default()).unwrap();
    let second = ThreadPool::new(Config::default()).unwrap();
    add_local_task(&first);
    thread::spawn(move || drop(first)).join().unwrap();
    assert_eq!(drops.get(), 0);
    add_local_task(&second);
    assert_eq!(drops.get(), 1);
    drop(second);
    assert_eq!(drops.get(), 2);
}

#[test]
fn a_failed_task_with_a_local_callback_waits_for_its_own_thread() {
    let mut pool = ThreadPool::new(Config::default()).unwrap();
    let seen = Rc::new(Cell::new(None));
    let inner = seen.clone();
    let failing = task(|| panic_quietly("elsewhere"));
    pool.add_task(failing.on_completed_local(move |(), result| inner.set(result.err()))).unwrap();
    wait_until(|| pool.stats().finished_tasks == 1);
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(pool.tick(&mut ()).remaining, 1)).join().unwrap()
    });
    pool.tick(&mut ());
    assert_eq!((seen.take(), pool.stats().panicked), (Some(make_panic_error("elsewhere")), 1));
}

#[test]
fn the_exemption_of_callbacks_ends_at_twice_max_pending_plus_65536() {
    let mut source = make_deterministic_pool();
    let stalled = Pool::deterministic(Config::default().max_pending(1000)).unwrap();
    let submitter = stalled.submitter();
    let add_until_full =
        move |_: &mut Outcomes, _| while submitter.add_task(task(|| ())).is_ok() {};
    source.add_task(task(|| ()).on_completed(add_until_full)).unwrap();
    tick_once(&mut source);
    assert_eq!(stalled.stats().pending_tasks, 2 * 1000 + 65_536);
}

#[test]
fn a_batch_wakes_the_workers_when_it_is_dropped() {
    let mut pool =
        Pool::new(Config::default().init_create(0).max_create(1).max_pending(100)).unwrap();
    let mut batch = pool.batch();
    (0..100).for_each(|n| batch.add_task_with(make_empty_task(n), with_key(1)).unwrap());
    assert!(batch.add_task(make_empty_task(100)).unwrap_err().is_full());
    drop(batch);
    assert_eq!(tick_until(&mut pool, 100), list_completed(0..100));
}
