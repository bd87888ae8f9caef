//! The executor's allocations, counted for each thread.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::future::pending;

use tickpool::TickExecutor;

thread_local! {
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
    static ALLOCATION_COUNT: Cell<usize> = const { Cell::new(0) };
}

struct CountingAllocator;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size().cast_signed());
        ALLOCATION_COUNT.set(ALLOCATION_COUNT.get() + 1);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size().cast_signed());
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn the_memory_of_a_million_ended_functions_is_freed_although_the_last_one_remains() {
    let mut executor = TickExecutor::<()>::new();
    let initial_bytes = LIVE_BYTES.get();
    for _ in 0..1_000_000 {
        executor.spawn(async |_| ());
    }
    executor.spawn(async |_| pending::<()>().await);
    for _ in 0..1000 {
        executor.tick(&mut ());
    }
    let retained_bytes = LIVE_BYTES.get() - initial_bytes;
    assert_eq!(executor.pending_count(), 1);
    assert!(retained_bytes < 1 << 20, "{retained_bytes} bytes are retained");
}

#[test]
fn a_function_costs_one_allocation() {
    let mut executor = TickExecutor::<()>::new();
    let mut count_allocations = |function_count| {
        let initial_count = ALLOCATION_COUNT.get();
        for _ in 0..function_count {
            executor.spawn(async |_| ());
        }
        executor.tick(&mut ());
        ALLOCATION_COUNT.get() - initial_count
    };
    count_allocations(10_000);
    assert_eq!(count_allocations(100), 100);
}
