//! An append-only hash table that any thread can search and extend without a lock.

use std::sync::atomic::AtomicU16;

use crate::sync::{AcqRel, Acquire};

const VACANT: u16 = u16::MAX;

pub(super) struct InternTable<T> {
    /// A thread that loses a race leaves an entry here which no slot refers to.
    entries: boxcar::Vec<T>,
    /// Indices into `entries`, by open addressing.
    slots: Box<[AtomicU16]>,
}

impl<T> InternTable<T> {
    /// The callers keep the table near `capacity` entries, and it has twice as many slots.
    pub(super) fn new(capacity: usize) -> Self {
        let slots = (0..2 * capacity).map(|_| AtomicU16::new(VACANT)).collect();
        Self { entries: boxcar::Vec::new(), slots }
    }

    pub(super) fn is_full(&self) -> bool {
        self.entries.count() >= self.slots.len() / 2
    }

    #[inline(always)]
    pub(super) fn get(&self, index: u16) -> &T {
        &self.entries[usize::from(index)]
    }

    /// Finds the entry that `is_match` accepts, or adds the one that `make_entry` returns, if any.
    pub(super) fn intern(
        &self,
        hash: u64,
        is_match: impl Fn(&T) -> bool,
        make_entry: impl Fn() -> Option<T>,
    ) -> Option<u16> {
        let mut added = None;
        for offset in 0..self.slots.len() {
            let slot = &self.slots[(hash as usize).wrapping_add(offset) % self.slots.len()];
            let mut index = slot.load(Acquire);
            if index == VACANT {
                let own = match added {
                    Some(own) => own,
                    None => *added.insert(self.entries.push(make_entry()?) as u16),
                };
                index = slot.compare_exchange(VACANT, own, AcqRel, Acquire).err().unwrap_or(own);
            }
            if is_match(self.get(index)) {
                return Some(index);
            }
        }
        None
    }

    /// In the order added.
    pub(super) fn list_entries(&self) -> Vec<&T> {
        let indices = self.slots.iter().map(|slot| slot.load(Acquire));
        let mut indices: Vec<_> = indices.filter(|&index| index != VACANT).collect();
        indices.sort_unstable();
        indices.into_iter().map(|index| self.get(index)).collect()
    }
}
