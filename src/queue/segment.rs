//! Slots, and the reference-counted blocks that contain them.

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::free_list::FreeList;
use crate::sync::{AcqRel, AtomicPtr, AtomicU64, AtomicUsize, MODELLED, Relaxed, UnsafeCell};

pub(super) const SLOT_COUNT: u64 = if MODELLED { 2 } else { 128 };

/// How far ahead of the slot in use a thread prefetches.
const PREFETCH_BYTES: usize = 1024;

// A slot's stamp is never reset, because a stamp from an earlier use has a lower index.
//
// | Stamp                         | Meaning for the slot at `index`                    |
// |-------------------------------|----------------------------------------------------|
// | `index + 1`                   | Filled                                             |
// | `(index + 1) | CLAIMED_EARLY` | Claimed before the head reached it                 |
// | `UNSTAMPED`                   | Never filled, or allocated outside of any segment  |
// | any other                     | Not filled yet                                     |
pub(super) const UNSTAMPED: u64 = 0;
pub(super) const CLAIMED_EARLY: u64 = 1 << 63;

#[repr(C)]
pub(super) struct Slot<T> {
    pub(super) stamp: AtomicU64,
    pub(super) value: UnsafeCell<MaybeUninit<T>>,
}

/// `slots` comes first and is aligned, so that slots of 128 bytes share no cache line.
#[repr(C, align(128))]
pub(super) struct Segment<T> {
    slots: [Slot<T>; SLOT_COUNT as usize],
    /// The index of `slots[0]`. Written only while no other thread can reach the segment.
    pub(super) first_index: UnsafeCell<u64>,
    pub(super) next: AtomicPtr<Segment<T>>,
    reference_count: AtomicUsize,
    /// `None` while the segment is in that list, which would otherwise own itself.
    free_list: Option<Arc<FreeList<Segment<T>>>>,
}

// SAFETY: a segment in the free list holds no value, and the rest of it is plain data.
unsafe impl<T: Send> Send for Segment<T> {}

impl<T> Segment<T> {
    pub(super) const PREFETCH_DISTANCE: u64 = PREFETCH_BYTES.div_ceil(size_of::<Slot<T>>()) as u64;

    /// An empty segment that starts at `first_index`, with all of its references.
    pub(super) fn allocate(free_list: &Arc<FreeList<Self>>, first_index: u64) -> NonNull<Self> {
        let mut segment = free_list.pop().unwrap_or_else(Self::new_boxed);
        // SAFETY: the box is the only pointer to this segment.
        segment.first_index.with_mut(|field| unsafe { *field = first_index });
        segment.next.store(ptr::null_mut(), Relaxed);
        segment.reference_count.store(SLOT_COUNT as usize + 1, Relaxed);
        segment.free_list = Some(free_list.clone());
        Box::into_non_null(segment)
    }

    fn new_boxed() -> Box<Self> {
        let mut segment = Box::<Self>::new_uninit();
        let raw = segment.as_mut_ptr();
        // SAFETY: every field is written in place before `assume_init`. Building the segment on the
        // stack instead would copy 16 KiB.
        unsafe {
            (&raw mut (*raw).first_index).write(UnsafeCell::new(0));
            (&raw mut (*raw).next).write(AtomicPtr::new(ptr::null_mut()));
            (&raw mut (*raw).reference_count).write(AtomicUsize::new(0));
            (&raw mut (*raw).free_list).write(None);
            for offset in 0..SLOT_COUNT as usize {
                (&raw mut (*raw).slots[offset]).write(Slot {
                    stamp: AtomicU64::new(UNSTAMPED),
                    value: UnsafeCell::new(MaybeUninit::uninit()),
                });
            }
            segment.assume_init()
        }
    }

    /// The slot for `index`. The pointer keeps the provenance of the whole segment.
    #[inline(always)]
    pub(super) fn get_slot(segment: NonNull<Self>, index: u64) -> NonNull<Slot<T>> {
        let offset = (index % SLOT_COUNT) as usize;
        // SAFETY: `slots` is the first field, so the result is a small offset from a non-null
        // allocation, and is not null.
        unsafe { NonNull::new_unchecked(segment.cast::<Slot<T>>().as_ptr().wrapping_add(offset)) }
    }

    /// The slot to prefetch while that of `index` is in use, unless it is in the next segment.
    #[inline(always)]
    pub(super) fn get_slot_ahead(segment: NonNull<Self>, index: u64) -> Option<*const Slot<T>> {
        let distance = Self::PREFETCH_DISTANCE;
        (index % SLOT_COUNT + distance < SLOT_COUNT)
            .then(|| Self::get_slot(segment, index + distance).as_ptr().cast_const())
    }

    /// The inverse of [`get_slot`](Self::get_slot).
    ///
    /// # Safety
    /// `slot` came from `get_slot` with `index`, and its segment is still allocated.
    #[inline(always)]
    pub(super) unsafe fn from_slot(slot: NonNull<Slot<T>>, index: u64) -> NonNull<Self> {
        // SAFETY: the offset leads back to the start of the same allocation.
        unsafe { slot.sub((index % SLOT_COUNT) as usize).cast() }
    }

    /// Releases `count` references, and recycles the segment if they were the last.
    ///
    /// # Safety
    /// The caller owns those references, and the corresponding slots hold no value.
    #[inline]
    pub(super) unsafe fn release_references(segment: NonNull<Self>, count: usize) {
        // SAFETY: the caller's references keep the segment alive until this decrement.
        let reference_count = unsafe { &(*segment.as_ptr()).reference_count };
        if reference_count.fetch_sub(count, AcqRel) == count {
            // SAFETY: the segment came from a box in `allocate`, and no other reference is left.
            Self::recycle(unsafe { Box::from_non_null(segment) });
        }
    }

    #[cold]
    fn recycle(mut self: Box<Self>) {
        // Tells loom that recycling is a write, which must not race with a producer's read.
        self.first_index.with_mut(|_| ());
        if let Some(free_list) = self.free_list.take() {
            free_list.push(self);
        }
    }
}
