//! The writes that a shutdown has failed, until the user takes them.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::task::KeyList;

struct UnwrittenWrite<D> {
    /// The scheduler's, which follows the key order and wraps.
    sequence_number: u32,
    keys: KeyList,
    data: D,
}

struct State<D> {
    writes: Vec<UnwrittenWrite<D>>,
    /// For each key, the sequence number of the last write that has been taken.
    last_taken: FxHashMap<u64, u32>,
}

pub(super) struct UnwrittenWrites<D>(Mutex<State<D>>);

impl<D> Default for UnwrittenWrites<D> {
    fn default() -> Self {
        Self(Mutex::new(State { writes: Vec::new(), last_taken: FxHashMap::default() }))
    }
}

fn get_distance(from: u32, to: u32) -> i32 {
    to.wrapping_sub(from).cast_signed()
}

impl<D> UnwrittenWrites<D> {
    pub(super) fn count_writes(&self) -> usize {
        self.0.lock().writes.len()
    }

    /// Returns `data` if replaying it could overwrite a later write that has been taken.
    pub(super) fn add_write(&self, data: D, sequence_number: u32, keys: &[u64]) -> Result<(), D> {
        let mut state = self.0.lock();
        let mut taken_numbers = keys.iter().filter_map(|key| state.last_taken.get(key));
        if taken_numbers.any(|&taken| get_distance(sequence_number, taken) > 0) {
            return Err(data);
        }
        state.writes.push(UnwrittenWrite { sequence_number, keys: keys.into(), data });
        Ok(())
    }

    pub(super) fn take_writes(&self) -> Vec<D> {
        let mut state = self.0.lock();
        let mut writes = std::mem::take(&mut state.writes);
        let origin = writes.first().map_or(0, |write| write.sequence_number);
        writes.sort_by_key(|write| get_distance(origin, write.sequence_number));
        for write in &writes {
            state.last_taken.extend(write.keys.iter().map(|&key| (key, write.sequence_number)));
        }
        writes.into_iter().map(|write| write.data).collect()
    }
}
