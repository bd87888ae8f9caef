//! Covers the `unsafe` modules through the public API, at sizes that Miri can run. `scripts/miri`
//! runs these tests with isolation on.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tickpool::{
    CancelToken, CheckQueue, Config, Priority, TaskError, TaskOptions, ThreadPool, TickExecutor,
    Ticker, task,
};

/// Miri's clock advances with each interpreted instruction.
const TIMEOUT: Duration = Duration::from_secs(3600);

type Outcomes = Vec<Result<usize, TaskError>>;

fn make_pool<S>() -> ThreadPool<S> {
    ThreadPool::new(Config::default().max_create(2)).unwrap()
}

#[test]
fn two_producers_fill_more_than_one_queue_segment() {
    const TASK_COUNT: usize = 140;
    let mut pool = make_pool::<Vec<usize>>();
    thread::scope(|scope| {
        for first_number in 0..2 {
            let submitter = pool.submitter();
            scope.spawn(move || {
                for number in (first_number..TASK_COUNT).step_by(2) {
                    // A high-priority task leaves the queue out of order.
                    let priority = if number % 30 == 0 { Priority::High } else { Priority::Normal };
                    let job = task(move || Box::new(number)).on_completed(
                        |numbers: &mut Vec<usize>, result| numbers.push(*result.unwrap()),
                    );
                    submitter.add_task_with(job, TaskOptions::new().priority(priority)).unwrap();
                }
            });
        }
    });
    let mut numbers = Vec::new();
    assert!(pool.shutdown(&mut numbers, TIMEOUT).is_clean());
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..TASK_COUNT));
}

#[test]
fn inline_large_overaligned_and_panicking_tasks_drop_their_captures() {
    #[repr(align(64))]
    struct Overaligned(usize);

    fn add_work(pool: &ThreadPool<Outcomes>, work: impl FnOnce() -> usize + Send + 'static) {
        let job = task(work).on_completed(Outcomes::push);
        pool.add_task_with(job, TaskOptions::new().key(1)).unwrap();
    }

    let mut pool = make_pool();
    let shared = Arc::new(1);
    let [inline, large, overaligned, panicking] = [(); 4].map(|()| shared.clone());
    let padding = [2; 32];
    let aligned = Overaligned(3);
    add_work(&pool, move || *inline);
    add_work(&pool, move || padding[*large]);
    add_work(&pool, move || std::convert::identity(aligned).0 * *overaligned);
    add_work(&pool, move || std::panic::resume_unwind(Box::new(*panicking)));
    let mut outcomes = Outcomes::new();
    pool.shutdown(&mut outcomes, TIMEOUT);
    assert!(matches!(outcomes[..], [Ok(1), Ok(2), Ok(3), Err(TaskError::Panicked { .. })]));
    assert_eq!(Arc::strong_count(&shared), 1);
}

#[test]
fn a_cancel_token_may_be_dropped_before_its_tasks() {
    let mut pool = make_pool();
    let token = CancelToken::new();
    for number in 0..4 {
        let options = TaskOptions::new().cancel_on(&token).delay(TIMEOUT);
        pool.add_task_with(task(move || number).on_completed(Outcomes::push), options).unwrap();
    }
    let clone = token.clone();
    let canceller = thread::spawn(move || clone.cancel());
    drop(token);
    canceller.join().unwrap();
    let mut outcomes = Outcomes::new();
    pool.shutdown(&mut outcomes, TIMEOUT);
    assert_eq!(outcomes, vec![Err(TaskError::Cancelled); 4]);
}

#[test]
fn checks_borrow_from_the_caller_and_report_the_first_failure() {
    let queue = CheckQueue::new(2, 2).unwrap();
    let mut items = Vec::from_iter(0..24);
    queue.for_each(&mut items, |item| {
        thread::yield_now();
        *item *= 2;
    });
    assert_eq!(items, Vec::from_iter((0..48).step_by(2)));

    for (limit, expected) in [(48, Ok(())), (20, Err(Box::new(20)))] {
        let verdict = queue.run(|control| {
            for chunk in items.chunks(5) {
                control.add(chunk.iter().map(|item| {
                    let copy = Box::new(*item);
                    move || if *item < limit { Ok(()) } else { Err(copy) }
                }));
            }
            Ok(())
        });
        assert_eq!(verdict, expected);
    }
}

#[test]
fn async_functions_borrow_the_state_in_successive_ticks() {
    let pool = make_pool::<()>();
    let mut executor = TickExecutor::<Vec<usize>>::new();
    for number in [1, 2] {
        let submitter = pool.submitter();
        executor.spawn(async move |context| {
            context.with_state(|numbers| numbers.push(number));
            let product = submitter.spawn(task(move || number * 10)).unwrap().await.unwrap();
            context.with_state(|numbers| numbers.push(product));
        });
    }
    let mut ticker = Ticker::new(Duration::from_millis(20));
    let mut numbers = Vec::new();
    while executor.pending_count() > 0 {
        ticker.wait_for_tick();
        executor.tick(&mut numbers);
    }
    numbers.sort_unstable();
    assert_eq!(numbers, [1, 2, 10, 20]);
}
