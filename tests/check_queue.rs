//! Rounds of checks.

mod support;

use std::collections::HashSet;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use support::*;
use tickpool::{CheckQueue, Config, Control};

fn make_queues() -> [CheckQueue; 3] {
    [(0, 128), (1, 1), (5, 16)]
        .map(|(workers, batch_size)| CheckQueue::new(workers, batch_size).unwrap())
}

#[derive(Clone, Copy, PartialEq)]
enum CheckResult {
    Passes,
    Fails,
    Panics,
}

fn run_check(number: usize, result: CheckResult) -> Result<(), usize> {
    match result {
        CheckResult::Passes => Ok(()),
        CheckResult::Fails => Err(number),
        CheckResult::Panics => resume_unwind(Box::new(number)),
    }
}

fn catch_verdict(round: impl FnOnce() -> Result<(), usize>) -> Result<Result<(), usize>, usize> {
    catch_unwind(AssertUnwindSafe(round)).map_err(|payload| *payload.downcast().unwrap())
}

#[test]
fn the_result_always_matches_a_serial_loop() {
    let queues = make_queues();
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        // Earlier rounds of the same type of check cost nothing in some seeds, and much in others.
        let max_cost = [1, 40, 120][random.usize(..3)];
        let length = random.usize(..400);
        let failure_interval = random.u32(2..600);
        let result = |sample| {
            [CheckResult::Fails, CheckResult::Panics]
                .get(sample as usize)
                .copied()
                .unwrap_or(CheckResult::Passes)
        };
        let plans: Vec<_> = (0..length)
            .map(|number| {
                (number, result(random.u32(..failure_interval)), random.u32(..max_cost).pow(2))
            })
            .collect();
        let last = result(random.u32(..6));
        let expected = catch_verdict(|| {
            plans
                .iter()
                .try_for_each(|plan| run_check(plan.0, plan.1))
                .and_then(|()| run_check(length, last))
        });

        let created_count = Counter::default();
        let dropped = Counter::default();
        let ran = Mutex::new(Vec::new());
        let check = |&(number, result, cost): &(usize, CheckResult, u32)| {
            created_count.increment();
            let capture = dropped.make_drop_guard();
            let ran = &ran;
            move || {
                for step in 0..cost {
                    black_box((step, &capture));
                }
                ran.lock().unwrap().push(number);
                run_check(number, result)
            }
        };
        let verdict = catch_verdict(|| {
            queues[seed as usize % 3].run(|control| {
                for addition in plans.chunks(random.usize(1..60)) {
                    match random.u32(..7) {
                        0..3 => control.add(addition.iter().map(check)),
                        3..6 => control.add(
                            addition.iter().filter(|_| true).map(|plan| Box::new(check(plan))),
                        ),
                        _ => addition.iter().for_each(|plan| control.add([check(plan)])),
                    }
                    if random.u32(..10) == 0 && control.wait().is_err() {
                        break;
                    }
                }
                run_check(length, last)
            })
        });
        assert_eq!((verdict, dropped.get()), (expected, created_count.get()), "seed {seed}");
        let mut ran = ran.into_inner().unwrap();
        ran.sort();
        let required_count = plans
            .iter()
            .position(|plan| plan.1 != CheckResult::Passes)
            .map_or(length, |first| first + 1);
        assert!(
            ran[..required_count].iter().copied().eq(0..required_count)
                && ran.windows(2).all(|pair| pair[0] < pair[1]),
            "seed {seed}"
        );
    }
    assert!(queues.iter().all(CheckQueue::is_idle));
}

#[test]
fn without_workers_checks_run_on_the_caller_and_stop_at_the_first_failure() {
    let caller = thread::current().id();
    let ran = Counter::default();
    let check = || if ran.increment() < 5 { Ok(()) } else { Err(thread::current().id()) };
    assert_eq!(run_round(&CheckQueue::new(0, 128).unwrap(), [check; 100]), Err(caller));
    assert_eq!(ran.get(), 6);
}

#[test]
fn a_named_worker_starts_while_the_iterator_is_still_producing() {
    let queue = CheckQueue::new(1, 128).unwrap();
    let names = Mutex::new(Vec::new());
    let check = || {
        run_passing_check(|| {
            names.lock().unwrap().push(thread::current().name().map(str::to_owned))
        })
    };
    let sequential_checks = (0..3).map(|created_count| {
        wait_until(|| names.lock().unwrap().len() == created_count);
        check
    });
    run_round(&queue, sequential_checks).unwrap();
    assert_eq!(names.into_inner().unwrap()[0].as_deref(), Some("checkqueue-0"));
}

#[test]
fn slow_checks_run_in_parallel_round_after_round_even_on_few_cores() {
    let queue = CheckQueue::new(5, 128).unwrap();
    for _ in 0..10 {
        let arrival_count = Counter::default();
        let check = || {
            arrival_count.increment();
            thread::sleep(Duration::from_micros(100));
            run_passing_check(|| wait_until(|| arrival_count.get() == 6))
        };
        assert_eq!(run_round(&queue, [check; 6]), Ok(()));
    }
}

#[test]
fn slow_checks_use_workers_regardless_of_the_cost_of_earlier_rounds() {
    let queue = CheckQueue::new(1, 4).unwrap();
    let count_threads_used = |delay: Duration, checks: usize| {
        let threads = Mutex::new(HashSet::new());
        let check = || {
            if !delay.is_zero() {
                thread::sleep(delay);
                threads.lock().unwrap().insert(thread::current().id());
            }
            Ok::<_, ()>(())
        };
        run_round(&queue, (0..checks).map(|_| check)).unwrap();
        threads.into_inner().unwrap().len()
    };
    for _ in 0..50 {
        count_threads_used(Duration::ZERO, 1000);
    }
    assert_eq!(count_threads_used(Duration::from_millis(10), 50), 2);
}

#[test]
fn no_thread_takes_more_than_batch_size() {
    let queue = CheckQueue::new(1, 3).unwrap();
    let done = &Counter::default();
    let check = |number| {
        move || {
            run_passing_check(|| {
                if number == 500 {
                    wait_until(|| done.get() >= 997);
                } else {
                    done.increment();
                }
            })
        }
    };
    run_round(&queue, (0..1000).map(check)).unwrap();
    assert_eq!(done.get(), 999);
}

#[test]
fn wait_returns_the_current_result_and_the_round_stays_open() {
    for queue in make_queues() {
        let ran = Counter::default();
        let produced = Counter::default();
        let verdict = queue.run(|control| {
            assert!(!queue.is_idle());
            control.add(
                [|| {
                    ran.increment();
                    Ok(())
                }; 50],
            );
            assert_eq!((control.wait(), ran.get()), (Ok(()), 50));
            assert!(!control.has_failed());
            control.add([|| Err("forged")]);
            assert_eq!(control.wait(), Err(&"forged"));
            assert!(control.has_failed());
            control.add(std::iter::repeat_with(|| {
                produced.increment();
                || Err("later")
            }));
            assert_eq!(control.wait(), Err(&"forged"));
            Ok(())
        });
        assert_eq!((verdict, produced.get()), (Err("forged"), 0));
        assert_eq!(queue.run(|_| Ok::<_, ()>(7)), Ok(7));
    }
}

#[test]
fn the_round_ends_before_borrows_expire_on_return_error_or_panic() {
    fn add_writes<'env>(control: &mut Control<'env, &'static str>, slots: &'env mut [u32]) {
        control.add(slots.iter_mut().map(|slot| move || run_passing_check(|| *slot += 1)));
    }
    let exits: [fn() -> Result<(), &'static str>; 3] =
        [|| Ok(()), || Err("early"), || panic_quietly("in the closure")];
    for (queue, exit) in make_queues().iter().flat_map(|queue| exits.map(|exit| (queue, exit))) {
        let mut slots = vec![0; 100_000];
        let round = || {
            queue.run(|control| {
                add_writes(control, &mut slots);
                exit()
            })
        };
        assert_eq!(catch_unwind(AssertUnwindSafe(round)).ok(), catch_unwind(exit).ok());
        assert!(slots.iter().all(|&slot| slot == 1) && queue.is_idle());
    }
}

#[test]
fn concurrent_and_nested_rounds_have_independent_results() {
    fn run_nested_rounds(queue: &CheckQueue, depth: usize, id: usize) -> Result<(), usize> {
        queue.run(|control| {
            control.add((0..3).map(|n| {
                move || {
                    if depth == 0 {
                        Err(id + n)
                    } else {
                        run_nested_rounds(queue, depth - 1, id + n)
                    }
                }
            }));
            assert_eq!(run_round(queue, [|| Err("inner")]), Err("inner"));
            Ok(())
        })
    }
    for queue in &make_queues() {
        thread::scope(|scope| {
            for id in [100, 200, 300] {
                scope.spawn(move || {
                    (0..50).for_each(|_| assert_eq!(run_nested_rounds(queue, 3, id), Err(id)))
                });
            }
        });
    }
}

#[test]
fn swapping_two_controls_loses_no_check() {
    let queue = CheckQueue::new(1, 4).unwrap();
    let ran = Counter::default();
    let check = || {
        ran.increment();
        Ok::<_, ()>(())
    };
    let round = queue.run(|outer| {
        outer.add([check; 10]);
        queue.run(|inner| {
            inner.add([check; 20]);
            std::mem::swap(outer, inner);
            Ok(())
        })
    });
    assert_eq!((round, ran.get(), queue.is_idle()), (Ok(()), 30, true));
}

#[test]
fn unusual_layouts_and_panicking_drops_do_not_change_the_result() {
    #[repr(align(4096))]
    struct Page([u8; 100_000]);
    for queue in make_queues() {
        let verdict = queue.run(|control| {
            control.add(std::iter::repeat_n(|| Ok(()), 200_000));
            let page = |page: Page| {
                move || {
                    (black_box(&raw const page).is_aligned() && page.0[99_999] == 7)
                        .then_some(())
                        .ok_or(0)
                }
            };
            control.add((0..3).map(|_| page(Page([7; 100_000]))));
            control.add([|| Err(1)]);
            let guard = OnDrop(|| panic_quietly("in drop"));
            control.add(std::iter::once(guard).map(|guard| {
                move || {
                    drop(guard);
                    Err(2)
                }
            }));
            Ok(())
        });
        assert_eq!(verdict, Err(1));
    }
}

#[test]
fn the_caller_runs_only_its_own_checks_beside_a_busy_pool() {
    let (mut pool, latch) = make_blocked_pool(Config::default());
    let runs = Counter::default();
    pool.add_task(make_task(0, runs.make_incrementer())).unwrap();
    assert_eq!(run_round(&make_queues()[1], [|| Ok::<_, ()>(()); 1000]), Ok(()));
    assert_eq!(runs.get(), 0);
    latch.open();
    assert_eq!(shut_down_pool(&mut pool), list_completed([0]));
}

#[test]
fn a_producer_can_wait_for_its_own_earlier_check_in_every_round() {
    let queue = CheckQueue::new(1, 128).unwrap();
    for check_count in [1, 3, 9, 100, 5000].repeat(4) {
        let run_count = Counter::default();
        let verdict = queue.run(|control| {
            for addition in 1..=2 {
                control
                    .add((0..check_count).map(|_| || run_passing_check(|| run_count.increment())));
                wait_until(|| run_count.get() == addition * check_count);
            }
            Ok(())
        });
        assert_eq!(verdict, Ok(()));
    }
}

#[test]
fn an_infinite_iterator_stops_within_one_epoch_of_a_failure() {
    for queue in make_queues() {
        for failing in [0, 10, 10, 10, 1000, 30_000] {
            let produced_count = Counter::default();
            let make_check = |number: usize| {
                produced_count.increment();
                let heap_data = [number; 16].to_vec();
                move || (heap_data[0] != failing).ok_or(number)
            };
            assert_eq!(run_round(&queue, (0..).map(make_check)), Err(failing));
            assert!(produced_count.get() <= failing + 8192 + 1);
        }
    }
}

#[test]
fn for_each_visits_every_item_once_and_runs_two_slow_ones_in_parallel() {
    for queue in make_queues() {
        let mut positions = vec![0; 20_000];
        let step = 2;
        queue.for_each(&mut positions, |position| *position += step);
        queue.for_each(
            positions.iter_mut().enumerate().filter(|entry| entry.0 % 2 == 0),
            |(_, position)| *position += 1,
        );
        assert!(positions.chunks(2).all(|pair| pair == [3, 2]));
        let panic_at = |index| {
            if index >= 700 {
                panic_quietly(["first", "later"][usize::from(index > 700)])
            }
        };
        assert_eq!(catch_panic_message(|| queue.for_each(0..1000, panic_at)), "first");
    }
    let queue = CheckQueue::new(1, 128).unwrap();
    let barrier = std::sync::Barrier::new(2);
    let leader_count = Counter::default();
    queue.for_each([(); 2], |()| {
        if barrier.wait().is_leader() {
            leader_count.increment();
        }
    });
    assert_eq!(leader_count.get(), 1);
}
