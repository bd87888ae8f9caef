//! Allocations and memory in use, seen through a counting allocator. The tests run one at a time.
#![allow(unsafe_code)]

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use support::*;
use tickpool::{CancelToken, CheckQueue, Config, TaskState, ThreadPool, XmlConfig, task};

static BYTES_IN_USE: AtomicUsize = AtomicUsize::new(0);
thread_local!(static BYTES_ALLOCATED: Cell<usize> = const { Cell::new(0) });

struct CountingAllocator;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES_IN_USE.fetch_add(layout.size(), Relaxed);
        BYTES_ALLOCATED.set(BYTES_ALLOCATED.get() + layout.size());
        // SAFETY: the caller upholds the contract of `GlobalAlloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        BYTES_IN_USE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller upholds the contract of `GlobalAlloc`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const MIB: usize = 1 << 20;

/// Waits for exclusive use of the allocator's count, and returns the growth in memory since.
fn start_measuring() -> (MutexGuard<'static, ()>, impl Fn() -> usize) {
    let guard = lock_process();
    let before = BYTES_IN_USE.load(Relaxed);
    (guard, move || BYTES_IN_USE.load(Relaxed).saturating_sub(before))
}

fn measure_allocated_bytes(work: impl FnOnce()) -> usize {
    let before = BYTES_ALLOCATED.get();
    work();
    BYTES_ALLOCATED.get() - before
}

#[test]
fn a_warm_pool_allocates_nothing_on_the_main_thread_for_tasks_of_56_bytes() {
    let _guard = start_measuring();
    let token = CancelToken::new();
    let deadline = Instant::now() + HOUR;
    for has_options in [false, true] {
        let mut pool = ThreadPool::new(Config::default().max_create(1)).unwrap();
        let mut run_frame = |task_count: u64| {
            let mut sum = 0;
            measure_allocated_bytes(|| {
                for number in 0..task_count {
                    let input = [number; 6];
                    let bonus = 1 + number;
                    let job = task(move || input).on_completed(move |sum: &mut u64, result| {
                        *sum += bonus - result.unwrap()[5]
                    });
                    if has_options {
                        pool.add_task_with(
                            job,
                            with_key(number).deadline(deadline).cancel_on(&token),
                        )
                        .unwrap()
                    } else {
                        pool.add_task(job).unwrap()
                    }
                }
                wait_until(|| {
                    pool.tick(&mut sum);
                    sum == task_count
                });
            })
        };
        run_frame(4000);
        // Occasionally a producer finds the free list locked by the supervisor, and does not wait.
        let frames = [(); 50].map(|()| run_frame(1000));
        assert!(frames.iter().filter(|&&bytes| bytes > 0).count() <= 1, "{frames:?}");
    }
}

#[test]
fn a_pending_keyed_task_takes_at_most_200_bytes() {
    let (_guard, get_growth_bytes) = start_measuring();
    for (task_count, key_count) in [(100_000, 100), (100_000, 100_000), (300_000, 30_000)] {
        let mut pool = make_deterministic_pool();
        (0..task_count)
            .for_each(|n| pool.add_task_with(task(|| ()), with_key(n % key_count)).unwrap());
        pool.hold_workers();
        // These examine every task, and free the segments that tasks have moved out of.
        for _ in 0..2 {
            tick_once(&mut pool);
        }
        assert_eq!(pool.stats().waiting.key as u64, task_count - key_count);
        assert!(
            get_growth_bytes() as u64 <= 200 * task_count,
            "{key_count} keys: {} B",
            get_growth_bytes() as u64 / task_count
        );
    }
}

#[test]
fn a_spike_is_freed_even_if_one_task_in_a_thousand_stays_pending() {
    let (_guard, get_growth_bytes) = start_measuring();
    let (mut pool, latch) = make_blocked_pool(Config::default());
    for round in 0..2 {
        for number in 0..200_000 {
            let steps = [TaskState::RetryAfter(HOUR), TaskState::ContinueOnMain];
            match number % 1000 {
                0 => pool.add_task(make_scripted(number, steps)).unwrap(),
                _ => pool.add_task(task(|| ())).unwrap(),
            }
        }
        assert!(get_growth_bytes() > 12 * MIB);
        latch.open();
        wait_until(|| {
            tick_once(&mut pool);
            pool.stats().pending_tasks == 200 * (round + 1)
        });
    }
    wait_until(|| get_growth_bytes() < 2 * MIB);
}

#[test]
fn a_running_task_pins_no_more_than_its_segment() {
    let (_guard, get_growth_bytes) = start_measuring();
    let mut pool = make_pool(2);
    let latch = Latch::default();
    pool.add_task(task(latch.make_waiter())).unwrap();
    for _ in 0..200 {
        pool.add_tasks((0..1000).map(make_empty_task)).unwrap();
        tick_until(&mut pool, 1000);
    }
    assert!(get_growth_bytes() < MIB);
    latch.open();
}

#[test]
fn finished_keys_cancelled_timers_and_dropped_handles_leak_no_memory() {
    let (_guard, get_growth_bytes) = start_measuring();
    let mut pool = make_pool(2);
    let token = CancelToken::new();
    for number in 0..100_000 {
        pool.add_task_with(task(|| ()), TaskOptions::new().key(number / 2)).unwrap();
        pool.add_task_with(task(|| ()), TaskOptions::new().delay(HOUR).cancel_on(&token)).unwrap();
        drop(pool.spawn(task(|| [0_u8; 100])).unwrap());
    }
    assert!(get_growth_bytes() > 20 * MIB);
    token.cancel();
    wait_until(|| {
        tick_once(&mut pool);
        pool.stats().pending_tasks == 0
    });
    wait_until(|| get_growth_bytes() < 4 * MIB);
    drop(pool);
    assert!(get_growth_bytes() < 16 * 1024, "{}", get_growth_bytes());
}

#[test]
fn producers_that_outrun_the_workers_use_bounded_memory() {
    let (_guard, get_growth_bytes) = start_measuring();
    let (pool, latch) = make_blocked_pool(Config::default().max_pending(1000));
    let accepted = (0..500_000)
        .filter(|&n| pool.add_task(make_empty_task(n)).is_ok() | pool.spawn(task(|| ())).is_ok())
        .count();
    assert!(accepted == 500 && get_growth_bytes() < MIB);
    latch.open();
}

#[test]
fn checks_are_not_boxed_and_memory_follows_the_outstanding_ones() {
    let (_guard, get_growth_bytes) = start_measuring();
    let queue = CheckQueue::new(1, 128).unwrap();
    let round = |checks: u64| {
        let check = |n: u64| move || if n < checks { Ok(()) } else { Err(n) };
        assert_eq!(run_round(&queue, (0..checks).map(check)), Ok(()));
    };
    (0..3).for_each(|_| round(3000));
    assert!(measure_allocated_bytes(|| round(3000)) < 2000);
    for waits in [false, true] {
        let verdict = queue.run(|control| {
            for start in (0..1_000_000_u64).step_by(2000) {
                control.add((start..start + 2000).map(|n| move || (n < u64::MAX).ok_or(n)));
                if waits {
                    assert!(control.wait().is_ok());
                }
                assert!(get_growth_bytes() < MIB);
            }
            Ok(())
        });
        assert_eq!(verdict, Ok(()));
    }
}

#[test]
fn reading_settings_allocates_in_proportion_to_the_file() {
    let _guard = start_measuring();
    type MakeFragment = fn(usize) -> String;
    let shapes: [(&str, MakeFragment, &str); 6] = [
        (
            "<r>",
            |n| format!("<thread_pool name='{n:07}'><timeout>1</timeout></thread_pool>"),
            "</r>",
        ),
        ("<r>", |_| "<a/>\n".into(), "</r>"),
        ("<thread_pool>", |_| "<a/>".into(), "</thread_pool>"),
        ("<thread_pool><thread_name>", |_| "&amp;<!---->".into(), "</thread_name></thread_pool>"),
        ("<thread_pool", |n| format!(" xmlns:a{n:07}=''"), "/>"),
        ("<r>", |_| "& ".into(), "</r>"),
    ];
    for (start, make_fragment, end) in shapes {
        let [small, large] = [1 << 18, (4 << 20) - 100].map(|length| {
            let fragments: String =
                (0..length / make_fragment(0).len()).map(make_fragment).collect();
            let xml = format!("{start}{fragments}{end}");
            measure_allocated_bytes(|| drop(XmlConfig::from_xml_str(&xml))) / length
        });
        assert!(
            large <= 2 * small + 1 && large < 150,
            "{start}{}: {small}, {large}",
            make_fragment(0)
        );
    }
}
