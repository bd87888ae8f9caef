//! The writes that a shutdown has failed, until the user takes them.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::task::KeyList;

struct UnwrittenWrite<D> {
    /// The scheduler's, which follows the key order.
    sequence_number: u64,
    keys: KeyList,
    data: D,
}

struct State<D> {
    writes: Vec<UnwrittenWrite<D>>,
    /// For each key, the lowest sequence number that is still safe to replay.
    min_numbers: FxHashMap<u64, u64>,
}

pub(super) struct UnwrittenWrites<D>(Mutex<State<D>>);

impl<D> Default for UnwrittenWrites<D> {
    fn default() -> Self {
        Self(Mutex::new(State { writes: Vec::new(), min_numbers: FxHashMap::default() }))
    }
}

impl<D> UnwrittenWrites<D> {
    pub(super) fn count_writes(&self) -> usize {
        self.0.lock().writes.len()
    }

    /// Returns `data` if replaying it could overwrite a later write that has been taken, or if an
    /// earlier write of its keys was refused for that reason.
    pub(super) fn add_write(&self, data: D, sequence_number: u64, keys: &[u64]) -> Result<(), D> {
        let mut state = self.0.lock();
        if keys
            .iter()
            .filter_map(|key| state.min_numbers.get(key))
            .any(|&min| sequence_number < min)
        {
            state.min_numbers.extend(keys.iter().map(|&key| (key, u64::MAX)));
            return Err(data);
        }
        state.writes.push(UnwrittenWrite { sequence_number, keys: keys.into(), data });
        Ok(())
    }

    pub(super) fn take_writes(&self) -> Vec<D> {
        let mut state = self.0.lock();
        let mut writes = std::mem::take(&mut state.writes);
        writes.sort_by_key(|write| write.sequence_number);
        for write in &writes {
            state.min_numbers.extend(write.keys.iter().map(|&key| (key, write.sequence_number)));
        }
        writes.into_iter().map(|write| write.data).collect()
    }
}
