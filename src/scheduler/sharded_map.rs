//! A hash map in many small parts, so that growing, shrinking or scanning one is quick. One map of a
//! million entries would hold the scheduler's lock for milliseconds.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

const SHARD_BITS: u32 = 6;
/// Enough to tell the shards' sizes apart, and few enough for the square to fit.
const HASH_BITS: u32 = 16;
pub(super) const SHARD_COUNT: usize = 1 << SHARD_BITS;
/// A shard keeps the capacity for this many entries, so a frame's keys cause no allocation.
const KEPT_CAPACITY: usize = 112;

pub(super) struct ShardedMap<V>(Box<[FxHashMap<u64, V>; SHARD_COUNT]>);

impl<V> Default for ShardedMap<V> {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| FxHashMap::default())))
    }
}

/// Fibonacci hashing, which is independent of the hash within a shard. The curve `(2x + x²) / 3` makes
/// the first shard twice as large as the last. Equal shards would all grow at the same moment.
#[inline]
fn get_shard_index(key: u64) -> usize {
    let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - HASH_BITS);
    let curved = hash * ((2 << HASH_BITS) + hash) / 3;
    (curved >> (2 * HASH_BITS - SHARD_BITS)) as usize
}

impl<V> ShardedMap<V> {
    #[inline]
    pub(super) fn get(&self, key: u64) -> Option<&V> {
        self.0[get_shard_index(key)].get(&key)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.0[get_shard_index(key)].get_mut(&key)
    }

    #[inline]
    pub(super) fn entry(&mut self, key: u64) -> Entry<'_, u64, V> {
        self.0[get_shard_index(key)].entry(key)
    }

    #[inline]
    pub(super) fn insert(&mut self, key: u64, value: V) {
        self.0[get_shard_index(key)].insert(key, value);
    }

    #[inline]
    pub(super) fn remove(&mut self, key: u64) -> Option<V> {
        let shard = &mut self.0[get_shard_index(key)];
        let value = shard.remove(&key);
        if shard.capacity() > 2 * KEPT_CAPACITY.max(4 * shard.len()) {
            shard.shrink_to(KEPT_CAPACITY.max(2 * shard.len()));
        }
        value
    }

    pub(super) fn iter_shard(&self, shard_index: usize) -> impl Iterator<Item = (u64, &V)> {
        self.0[shard_index].iter().map(|(&key, value)| (key, value))
    }
}

#[cfg(test)]
#[cfg(not(tickpool_loom))]
mod tests {
    use super::*;

    const KEY_COUNT: u64 = 100_000;

    fn make_map() -> ShardedMap<()> {
        let mut map = ShardedMap::default();
        for key in 0..KEY_COUNT {
            map.insert(key, ());
        }
        map
    }

    #[test]
    fn the_first_shard_is_twice_as_large_as_the_last() {
        let lengths = make_map().0.map(|shard| shard.len());
        let ratio = lengths[0] as f64 / lengths[SHARD_COUNT - 1] as f64;
        assert!((1.9..2.1).contains(&ratio), "{lengths:?}");
        assert_eq!(lengths.iter().max(), lengths.first());
    }

    #[test]
    fn a_shard_shrinks_with_its_entries_down_to_the_kept_capacity() {
        let mut map = make_map();
        for key in 0..KEY_COUNT {
            assert_eq!(map.remove(key), Some(()));
            let shard = &map.0[get_shard_index(key)];
            assert!(shard.capacity() >= KEPT_CAPACITY / 2);
            assert!(shard.capacity() <= (2 * KEPT_CAPACITY).max(8 * shard.len()));
        }
    }
}
