//! The head of the queue.

use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::sync::Arc;

use super::prefetch::prefetch_for_use;
use super::producer::{Cleanup, Producer};
use super::segment::{CLAIMED_EARLY, SLOT_COUNT, Segment, Slot};
use super::slot_box::SlotBox;
use crate::sync::{Acquire, Relaxed, SeqCst};

pub(crate) fn new_queue<T: Send + 'static>() -> (Arc<Producer<T>>, Consumer<T>) {
    Consumer::with_first_index(0)
}

/// Claims values in the order of their indices, up to the tail as it was last refreshed.
pub(crate) struct Consumer<T: Send + 'static> {
    producer: Arc<Producer<T>>,
    /// Passed to the producer on drop, since other threads may still be adding values.
    head: ManuallyDrop<Head<T>>,
    /// Reading the real tail takes its cache line from the producers, so it is read in batches.
    cached_tail: u64,
}

/// A segment on which the consumer holds `reference_count` references.
struct HeldSegment<T> {
    segment: NonNull<Segment<T>>,
    /// The index after its last slot.
    end_index: u64,
    reference_count: usize,
}

struct Head<T> {
    /// The next index to claim. It is in `current`, or equals its `end_index`.
    index: u64,
    current: HeldSegment<T>,
    /// Slots below `index` that were not filled when the head passed them, oldest first.
    stalled: Vec<(NonNull<Slot<T>>, u64)>,
    /// Segments below `index` that a producer may still be reading.
    retired: Vec<HeldSegment<T>>,
    /// The segment of the last early claim and its end index. Valid only if it is after `current`.
    early_cursor: (NonNull<Segment<T>>, u64),
}

// SAFETY: the head owns references to its segments, and only moves values out of them.
unsafe impl<T: Send> Send for Head<T> {}

#[derive(Clone, Copy)]
enum Source {
    Head,
    /// An index into `Head::stalled`.
    Stalled(usize),
}

/// # Safety
/// The consumer holds a reference to the segment of `slot`.
#[inline(always)]
unsafe fn load_stamp<T>(slot: NonNull<Slot<T>>) -> u64 {
    // SAFETY: that reference keeps the slot allocated.
    unsafe { slot.as_ref() }.stamp.load(SeqCst)
}

/// # Safety
/// The consumer holds a reference to `segment`, and the tail has entered the next one.
unsafe fn get_next_segment<T>(segment: NonNull<Segment<T>>) -> NonNull<Segment<T>> {
    // SAFETY: that reference keeps the segment allocated.
    let next = unsafe { &(*segment.as_ptr()).next };
    NonNull::new(next.load(Acquire)).expect("the tail has entered the next segment")
}

impl<T> Head<T> {
    /// Finds the oldest filled slot below `tail_index`, without claiming it.
    #[inline(always)]
    fn find_slot(
        &mut self,
        tail_index: u64,
        has_readers: impl Fn() -> bool,
    ) -> Option<(NonNull<Slot<T>>, u64, Source)> {
        // A stalled slot goes first, because a later one may come from the same producer.
        for (stalled_index, &(slot, index)) in self.stalled.iter().enumerate() {
            // SAFETY: an unclaimed slot's own reference belongs to the consumer.
            if unsafe { load_stamp(slot) } == index + 1 {
                return Some((slot, index, Source::Stalled(stalled_index)));
            }
        }
        while self.index < tail_index {
            if self.index == self.current.end_index {
                self.leave_segment(tail_index, has_readers());
            }
            let slot = Segment::get_slot(self.current.segment, self.index);
            // SAFETY: the consumer holds a reference to the current segment.
            let stamp = unsafe { load_stamp(slot) };
            if stamp == self.index + 1 {
                return Some((slot, self.index, Source::Head));
            } else if stamp != (self.index + 1) | CLAIMED_EARLY {
                self.stalled.push((slot, self.index));
            }
            self.index += 1;
        }
        None
    }

    #[inline(always)]
    fn claim_slot(
        &mut self,
        tail_index: u64,
        has_readers: impl Fn() -> bool,
    ) -> Option<SlotBox<T>> {
        let (slot, index, source) = self.find_slot(tail_index, has_readers)?;
        match source {
            Source::Head => {
                if index + Segment::<T>::PREFETCH_DISTANCE < tail_index
                    && let Some(ahead) = Segment::get_slot_ahead(self.current.segment, index)
                {
                    prefetch_for_use(ahead);
                }
                self.index += 1;
            }
            Source::Stalled(stalled_index) => drop(self.stalled.remove(stalled_index)),
        }
        // SAFETY: the slot is filled, and `find_slot` will not return it again.
        Some(unsafe { SlotBox::from_slot(slot) })
    }

    #[cold]
    fn leave_segment(&mut self, tail_index: u64, has_readers: bool) {
        let next = HeldSegment {
            // SAFETY: the head is at the end of the current segment and below the tail.
            segment: unsafe { get_next_segment(self.current.segment) },
            end_index: self.current.end_index + SLOT_COUNT,
            reference_count: 1,
        };
        self.retired.push(mem::replace(&mut self.current, next));
        if !has_readers {
            self.release_retired();
        }
        self.prefetch_first_slots(tail_index);
    }

    /// Prefetches the slots that no earlier claim has prefetched, so that their misses overlap.
    #[inline]
    fn prefetch_first_slots(&self, tail_index: u64) {
        let end = (self.index + Segment::<T>::PREFETCH_DISTANCE)
            .min(self.current.end_index)
            .min(tail_index);
        (self.index..end).for_each(|index| {
            prefetch_for_use(Segment::get_slot(self.current.segment, index).as_ptr())
        });
    }

    fn release_retired(&mut self) {
        for held in self.retired.drain(..) {
            // SAFETY: the consumer owns these references, and no producer is reading the segment.
            unsafe { Segment::release_references(held.segment, held.reference_count) };
        }
    }
}

impl<T: Send> Cleanup for Head<T> {
    fn free_segments(&mut self, tail_index: u64) {
        while self.claim_slot(tail_index, || false).is_some() {}
        self.release_retired();
        let unused_slot_count = (self.current.end_index - tail_index) as usize;
        let reference_count = self.current.reference_count + unused_slot_count;
        // SAFETY: no producer is left, so the slots from `tail_index` on will never be reserved.
        unsafe { Segment::release_references(self.current.segment, reference_count) };
    }
}

impl<T: Send + 'static> Consumer<T> {
    fn with_first_index(index: u64) -> (Arc<Producer<T>>, Self) {
        let (producer, segment) = Producer::new(index);
        let head = Head {
            index,
            current: HeldSegment { segment, end_index: index + SLOT_COUNT, reference_count: 1 },
            stalled: Vec::with_capacity(4),
            retired: Vec::with_capacity(4),
            early_cursor: (segment, 0),
        };
        let producer = Arc::new(producer);
        (producer.clone(), Self { producer, head: ManuallyDrop::new(head), cached_tail: index })
    }

    /// Makes every value that has been pushed so far visible to `pop`.
    #[inline]
    pub(crate) fn refresh_tail(&mut self) {
        let was_empty = self.len() == 0;
        self.cached_tail = self.producer.tail_index();
        if was_empty {
            self.head.prefetch_first_slots(self.cached_tail);
        }
    }

    #[inline]
    pub(crate) fn cached_tail(&self) -> u64 {
        self.cached_tail
    }

    #[inline]
    pub(crate) fn head_index(&self) -> u64 {
        self.head.index
    }

    /// How many slots are between the head and the cached tail.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        (self.cached_tail - self.head.index) as usize
    }

    /// Whether the head has passed a slot that has not been claimed yet.
    pub(crate) fn has_stalled(&self) -> bool {
        !self.head.stalled.is_empty()
    }

    /// The oldest value and its index. `pop` may return an older one that is filled meanwhile.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<(&T, u64)> {
        let (slot, index, _) =
            self.head.find_slot(self.cached_tail, || self.producer.has_readers())?;
        // SAFETY: the slot is filled and unclaimed, and cannot be claimed while `self` is borrowed.
        let value = unsafe { slot.as_ref().value.with(|value| (*value).assume_init_ref()) };
        Some((value, index))
    }

    /// Claims the oldest value, and leaves it in its slot.
    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<SlotBox<T>> {
        self.head.claim_slot(self.cached_tail, || self.producer.has_readers())
    }

    /// As [`pop`](Self::pop), but moves the value out. This needs no atomic operation.
    #[inline(always)]
    pub(crate) fn pop_value(&mut self) -> Option<T> {
        let claimed = self.pop()?;
        if claimed.get_segment() != Some(self.head.current.segment) {
            return Some(claimed.into_inner());
        }
        self.head.current.reference_count += 1;
        Some(claimed.leak_slot())
    }

    /// Passes up to `max_count` values to `receive`, as that many calls of
    /// [`pop_value`](Self::pop_value) would, with less work for each.
    #[inline(always)]
    pub(crate) fn pop_values(&mut self, max_count: u64, mut receive: impl FnMut(T)) {
        let Some(first) = self.pop_value() else { return };
        receive(first);
        let head = &mut *self.head;
        let end = (head.index + max_count - 1).min(self.cached_tail).min(head.current.end_index);
        while head.index < end && head.stalled.is_empty() {
            let slot = Segment::get_slot(head.current.segment, head.index);
            // SAFETY: the consumer holds a reference to the current segment.
            if unsafe { load_stamp(slot) } != head.index + 1 {
                break;
            }
            head.index += 1;
            head.current.reference_count += 1;
            // SAFETY: the slot is filled, and the head has passed it and taken over its reference.
            receive(unsafe { SlotBox::from_slot(slot) }.leak_slot());
        }
    }

    /// Claims the value at `index` ahead of older ones. Returns `None` if the head has passed it,
    /// or if it is not filled or is claimed already.
    pub(crate) fn claim_early(&mut self, index: u64) -> Option<SlotBox<T>> {
        if index >= self.cached_tail {
            self.refresh_tail();
        }
        let head = &mut *self.head;
        if !(head.index..self.cached_tail).contains(&index) {
            return None;
        }
        let (mut segment, mut end_index) = head.early_cursor;
        if end_index <= head.current.end_index || end_index - SLOT_COUNT > index {
            segment = head.current.segment;
            end_index = head.current.end_index;
        }
        while end_index <= index {
            // SAFETY: the consumer holds a reference to every segment from the current one on, and
            // `index` is below the tail.
            segment = unsafe { get_next_segment(segment) };
            end_index += SLOT_COUNT;
        }
        head.early_cursor = (segment, end_index);
        let slot = Segment::get_slot(segment, index);
        // SAFETY: the consumer holds a reference to `segment`. If the stamp matches, the slot is
        // filled and unclaimed, and the new stamp makes the head skip it.
        unsafe {
            if load_stamp(slot) != index + 1 {
                return None;
            }
            slot.as_ref().stamp.store((index + 1) | CLAIMED_EARLY, Relaxed);
            Some(SlotBox::from_slot(slot))
        }
    }
}

impl<T: Send + 'static> Drop for Consumer<T> {
    fn drop(&mut self) {
        // SAFETY: `head` is not used again.
        self.producer.set_cleanup(Box::new(unsafe { ManuallyDrop::take(&mut self.head) }));
    }
}

#[cfg(all(test, not(tickpool_loom)))]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn values_are_claimed_once_and_in_order_beyond_32_bit_indices() {
        let (producer, mut consumer) = Consumer::with_first_index((1 << 32) - SLOT_COUNT);
        let mut random = fastrand::Rng::with_seed(1);
        let mut expected = BTreeSet::new();
        let drop_counter = Arc::new(());
        let mut claimed = Vec::new();
        for _ in 0..20_000 {
            consumer.refresh_tail();
            match random.u8(..10) {
                0..6 => {
                    let index = producer.tail_index();
                    expected.insert(producer.push(|| (index, drop_counter.clone())));
                }
                6 => {
                    let index = random.u64(consumer.head_index() - 1..=producer.tail_index());
                    let value = consumer.claim_early(index);
                    assert_eq!(value.as_ref().map(|value| value.0), expected.take(&index));
                    claimed.extend(value);
                }
                7 => assert_eq!(consumer.pop_value().map(|value| value.0), expected.pop_first()),
                _ => {
                    let value = consumer.pop().map(SlotBox::move_to_heap);
                    assert_eq!(value.as_ref().map(|value| value.0), expected.pop_first());
                }
            }
        }
        drop((producer, consumer));
        assert_eq!(Arc::strong_count(&drop_counter), claimed.len() + 1);
    }
}
