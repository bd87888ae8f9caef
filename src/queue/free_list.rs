//! Caches empty segments for reuse.

use crate::sync::{MODELLED, Mutex};

/// This many segments, which hold 8192 values, are never freed.
const MIN_CAPACITY: usize = if MODELLED { 1 } else { 64 };

/// The memory of a single spike is freed as it drains. A recurring load raises the capacity, which
/// [`trim`](Self::trim) lowers again once it goes unused. No method blocks on the mutex.
pub(super) struct FreeList<T>(Mutex<State<T>>);

struct State<T> {
    boxes: Vec<Box<T>>,
    /// The capacity above `MIN_CAPACITY`.
    extra_capacity: usize,
    /// Boxes freed recently because the list was full. Each later miss converts one to capacity.
    overflow_count: usize,
    has_overflowed_since_trim: bool,
    /// The shortest length since the last trim: that many boxes were never needed.
    low_water_mark: usize,
}

impl<T> FreeList<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State {
            boxes: Vec::with_capacity(MIN_CAPACITY),
            extra_capacity: 0,
            overflow_count: 0,
            has_overflowed_since_trim: false,
            low_water_mark: 0,
        }))
    }

    pub(super) fn pop(&self) -> Option<Box<T>> {
        let mut state = self.0.try_lock()?;
        let cached = state.boxes.pop();
        state.low_water_mark = state.low_water_mark.min(state.boxes.len());
        if cached.is_none() && state.overflow_count > 0 {
            state.overflow_count -= 1;
            state.extra_capacity += 1;
        }
        cached
    }

    /// Caches `value`, or frees it if the list is full or locked.
    pub(super) fn push(&self, value: Box<T>) {
        let Some(mut state) = self.0.try_lock() else { return };
        if state.boxes.len() < MIN_CAPACITY + state.extra_capacity {
            state.boxes.push(value);
        } else {
            state.overflow_count += 1;
            state.has_overflowed_since_trim = true;
        }
    }

    /// Frees the boxes that were not needed since the last call. Returns whether to call again.
    pub(super) fn trim(&self) -> bool {
        let Some(mut state) = self.0.try_lock() else { return true };
        let length = state.boxes.len();
        let kept_count = (length - state.low_water_mark).max(MIN_CAPACITY).min(length);
        let unused = state.boxes.split_off(kept_count);
        state.extra_capacity = state.extra_capacity.saturating_sub(unused.len());
        if !unused.is_empty() {
            state.boxes.shrink_to(MIN_CAPACITY);
        }
        state.low_water_mark = kept_count;
        if !std::mem::take(&mut state.has_overflowed_since_trim) {
            state.overflow_count = 0;
        }
        let should_repeat = kept_count > MIN_CAPACITY || state.overflow_count > 0;
        // Freeing `unused` is slow, and meanwhile producers would fail to lock and allocate.
        drop(state);
        should_repeat
    }
}
