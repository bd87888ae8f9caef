//! Panics at every call into user code, and tasks of unusual size or alignment.

use std::assert_matches;
use std::hint::black_box;
use std::panic::resume_unwind;

use tickpool::{CancelToken, Config, Task, TaskError, TaskState, ThreadPool, Worker, task};

use crate::support::*;

fn make_panicking_guard() -> OnDrop<impl Fn() + Send + Sync> {
    OnDrop(|| panic_quietly("in drop"))
}

/// Checks that `pool` can still run `workers` tasks at once.
fn assert_capacity(pool: &mut Pool, workers: u32) {
    let latch = Latch::default();
    pool.add_tasks((0..workers).map(|n| make_task(n, latch.make_waiter()))).unwrap();
    latch.wait_for_arrivals(workers as usize);
    latch.open();
    assert_eq!(sort_outcomes(shut_down_pool(pool)), list_completed(0..workers));
}

#[test]
fn a_panic_fails_only_its_own_task() {
    let mut pool = make_pool(8);
    pool.add_tasks((0..8).map(|n| make_task(n, move || assert_ne!(n, 3, "the fourth")))).unwrap();
    let (succeeded, failed): (Outcomes, Outcomes) =
        tick_until(&mut pool, 8).into_iter().partition(|outcome| outcome.1.is_ok());
    assert_eq!(sort_outcomes(succeeded), list_completed([0, 1, 2, 4, 5, 6, 7]));
    assert_matches!(
        &failed[..],
        [(3, Err(TaskError::Panicked { message }))] if message.contains("the fourth")
    );
    assert_eq!((pool.stats().panicked, pool.stats().completed, pool.stats().failed()), (1, 7, 1));
    assert_capacity(&mut pool, 8);
}

#[test]
fn a_failure_without_a_callback_is_logged_on_one_line() {
    find_log_lines("");
    let mut pool = make_deterministic_pool();
    pool.add_task(task(|| panic_quietly("two\nlines")).named("forgotten")).unwrap();
    tick_once(&mut pool);
    assert_eq!(
        find_log_lines("forgotten"),
        [r#"ERROR task "forgotten" failed: "the task panicked: two\nlines""#]
    );
}

#[test]
fn a_panic_in_a_payload_destructor_is_suppressed() {
    let mut pool = make_pool(1);
    pool.add_task(make_task(0, || {
        resume_unwind(Box::new(OnDrop(|| resume_unwind(Box::new(make_panicking_guard())))))
    }))
    .unwrap();
    assert_eq!(
        tick_until(&mut pool, 1),
        [(0, Err(make_panic_error("(the panic's payload is not text)")))]
    );
    assert_capacity(&mut pool, 1);
}

#[test]
fn a_task_that_panics_when_dropped_has_ended_once() {
    struct PanicsOnDrop<F: Fn()>(#[allow(dead_code)] OnDrop<F>);
    impl<F: Fn() + Send + 'static> Task<Outcomes> for PanicsOnDrop<F> {
        fn process(&mut self, _: &mut Worker) {}
        fn present(&mut self, outcomes: &mut Outcomes) -> TaskState {
            outcomes.push((9, Ok(())));
            TaskState::Completed
        }
    }
    let mut pool = make_pool(1);
    let mut outcomes = Outcomes::new();
    pool.add_task(PanicsOnDrop(make_panicking_guard())).unwrap();
    wait_until(|| pool.stats().finished_tasks == 1);
    assert_eq!(catch_panic_message(|| pool.tick(&mut outcomes)), "in drop");
    assert_eq!((outcomes, pool.stats().pending_tasks), (list_completed([9]), 0));

    let runs = Counter::default();
    pool.add_tasks([PanicsOnDrop(make_panicking_guard()), PanicsOnDrop(make_panicking_guard())])
        .unwrap();
    pool.add_task(task(runs.make_incrementer())).unwrap();
    drop(pool);
    assert_eq!(runs.get(), 1);
}

#[test]
fn destructor_panics_outside_the_tick_are_suppressed() {
    let (mut pool, latch) = make_blocked_pool(Config::default());
    let token = CancelToken::new();
    drop(pool.spawn(task(make_panicking_guard)).unwrap());
    let capture = make_panicking_guard();
    let cancelled =
        pool.spawn_with(task(move || drop(capture)), TaskOptions::new().cancel_on(&token)).unwrap();
    token.cancel();
    assert_eq!(cancelled.wait(), Err(TaskError::Cancelled));
    latch.open();
    assert_capacity(&mut pool, 1);

    let mut pool = ThreadPool::with_resource(Config::default().max_create(1), || {
        Ok::<_, String>(make_panicking_guard())
    })
    .unwrap();
    pool.add_task(make_task(0, || panic_quietly("rebuild"))).unwrap();
    pool.add_task(make_empty_task(1)).unwrap();
    assert_eq!(shut_down_pool(&mut pool), [(0, Err(make_panic_error("rebuild"))), (1, Ok(()))]);
}

#[test]
fn a_panicking_waker_affects_no_other_waker_or_task() {
    let mut pool = make_pool(1);
    let wakes = Counter::default();
    pool.on_ready(|| panic_quietly("in the waker"));
    pool.on_ready(wakes.make_incrementer());
    pool.add_task(make_empty_task(0)).unwrap();
    wait_until(|| wakes.get() == 1);
    assert_eq!(tick_once(&mut pool), list_completed([0]));
    assert_capacity(&mut pool, 1);
}

#[test]
fn tasks_of_any_size_and_alignment_keep_their_data() {
    #[repr(align(4096))]
    struct Page(u8);
    #[repr(align(16))]
    struct Vector(u8);
    struct PayloadTask<T>(T, fn(&T) -> u8);
    impl<T: Send + 'static> Task<Vec<u8>> for PayloadTask<T> {
        fn process(&mut self, _: &mut Worker) {
            assert!(black_box(&raw const self.0).is_aligned());
        }
        fn present(&mut self, seen: &mut Vec<u8>) -> TaskState {
            seen.push(self.1(&self.0));
            TaskState::Completed
        }
    }
    let mut pool = ThreadPool::new(Config::default().max_create(1)).unwrap();
    pool.add_task(task(|| ()).on_completed(|seen: &mut Vec<u8>, _| seen.push(0))).unwrap();
    pool.add_task(PayloadTask(Vector(1), |vector| vector.0)).unwrap();
    pool.add_task(PayloadTask(Page(2), |page| page.0)).unwrap();
    pool.add_task(PayloadTask([3_u8; 40], |bytes| bytes[39])).unwrap();
    pool.add_task(PayloadTask([4_u8; 41], |bytes| bytes[40])).unwrap();
    pool.add_task(PayloadTask([5_u8; 50_000], |bytes| bytes[49_999])).unwrap();
    let mut seen = Vec::new();
    pool.shutdown(&mut seen, TIMEOUT);
    assert_eq!(seen, [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_panicking_logger_loses_no_task() {
    find_log_lines("");
    let mut pool = make_pool(2);
    let slow = task(|| ())
        .named(LOGGER_PANIC_TEXT)
        .on_completed(|_, _| std::thread::sleep(std::time::Duration::from_millis(2)));
    pool.add_task_with(slow, TaskOptions::new().key(1)).unwrap();
    wait_until(|| pool.stats().finished_tasks == 1);
    let budget = std::time::Duration::from_millis(1);
    assert_eq!(
        catch_panic_message(|| pool.tick_within(&mut Outcomes::new(), budget)),
        "in the logger"
    );
    assert_eq!(pool.stats().pending_tasks, 0);

    // Now the supervisor's lines panic too.
    pool.reconfigure(Config::default().thread_name(LOGGER_PANIC_TEXT)).unwrap();
    let latch = Latch::default();
    (0..8).for_each(|n| {
        pool.add_task_with(make_task(n, latch.make_waiter()), TaskOptions::new().key(n.into()))
            .unwrap()
    });
    latch.wait_for_arrivals(8);
    latch.open();
    assert_eq!(sort_outcomes(tick_until(&mut pool, 8)), list_completed(0..8));
}
