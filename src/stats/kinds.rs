//! Groups tasks by type and name. A task is classified as it is added, so that `Task::name` never
//! runs under the scheduler's lock.

use std::any::TypeId;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxBuildHasher;

use super::by_name::{NameCounters, NameTable, OVERFLOW_NAME};
use super::intern_table::InternTable;
use crate::sync::Relaxed;

/// Later kinds share one entry, which bounds the memory however many names there are.
const MAX_KIND_COUNT: usize = 1024;
const CACHE_SIZE: usize = 64;
/// How many entries of the cache a kind may use.
const CACHE_WAYS: usize = 4;
/// That shared entry.
const OVERFLOW_INDEX: u16 = 0;

pub(crate) struct TaskKind {
    type_id: TypeId,
    name: &'static str,
    /// `None` only in the shared entry, whose row is not made until it is needed.
    counters: Option<Arc<NameCounters>>,
    /// What its last run answered, for diagnostics.
    holds_keys_until_presented: AtomicBool,
}

impl TaskKind {
    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn holds_keys_until_presented(&self) -> bool {
        self.holds_keys_until_presented.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set_holds_keys(&self, holds_keys: bool) {
        if self.holds_keys_until_presented() != holds_keys {
            self.holds_keys_until_presented.store(holds_keys, Relaxed);
        }
    }
}

/// It is written once. Only the thread that claims it does so, so that no thread waits.
#[derive(Default)]
struct CacheEntry {
    is_claimed: AtomicBool,
    kind: OnceLock<(TypeId, &'static str, u16)>,
}

impl CacheEntry {
    #[inline(always)]
    fn get_index(&self, type_id: TypeId, name: &'static str) -> Option<u16> {
        let &(own_type_id, own_name, kind_index) = self.kind.get()?;
        (own_type_id == type_id && std::ptr::eq(own_name, name)).then_some(kind_index)
    }
}

pub(crate) struct TaskKinds {
    kinds: InternTable<TaskKind>,
    /// By the name's address, so that most tasks need no hash of its text.
    cache: [CacheEntry; CACHE_SIZE + CACHE_WAYS],
    names: NameTable,
}

impl Default for TaskKinds {
    fn default() -> Self {
        let kinds = InternTable::new(MAX_KIND_COUNT + 1);
        let make_overflow = || {
            Some(TaskKind {
                type_id: TypeId::of::<!>(),
                name: OVERFLOW_NAME,
                counters: None,
                holds_keys_until_presented: false.into(),
            })
        };
        assert_eq!(kinds.intern(0, |_| true, make_overflow), Some(OVERFLOW_INDEX));
        let cache = std::array::from_fn(|_| CacheEntry::default());
        Self { kinds, cache, names: NameTable::default() }
    }
}

impl TaskKinds {
    pub(crate) fn names(&self) -> &NameTable {
        &self.names
    }

    #[inline(always)]
    pub(crate) fn get_kind(&self, kind_index: u16) -> &TaskKind {
        self.kinds.get(kind_index)
    }

    #[inline(always)]
    pub(crate) fn get_counters(&self, kind_index: u16) -> &NameCounters {
        match &self.get_kind(kind_index).counters {
            Some(counters) => counters,
            None => self.names.get_overflow_row(),
        }
    }

    /// Whether the tasks of two kinds are known to have one name.
    pub(crate) fn have_same_name(&self, a: u16, b: u16) -> bool {
        a != OVERFLOW_INDEX && (a == b || self.get_kind(a).name == self.get_kind(b).name)
    }

    #[inline(always)]
    pub(crate) fn find_kind(&self, type_id: TypeId, name: &'static str) -> u16 {
        let hash = FxBuildHasher.hash_one((type_id, name.as_ptr().addr()));
        let entries = &self.cache[hash as usize % CACHE_SIZE..][..CACHE_WAYS];
        entries[0]
            .get_index(type_id, name)
            .unwrap_or_else(|| self.search_cache(type_id, name, entries))
    }

    #[cold]
    fn search_cache(&self, type_id: TypeId, name: &'static str, entries: &[CacheEntry]) -> u16 {
        entries.iter().find_map(|entry| entry.get_index(type_id, name)).unwrap_or_else(|| {
            let kind_index = self.intern_kind(type_id, name);
            let claim = |it: &&CacheEntry| {
                !it.is_claimed.load(Relaxed) && !it.is_claimed.swap(true, Relaxed)
            };
            if let Some(entry) = entries.iter().find(claim) {
                entry.kind.get_or_init(|| (type_id, name, kind_index));
            }
            kind_index
        })
    }

    /// The kind of a task that was of `kind_index`, and now has `name`.
    pub(crate) fn rename_kind(&self, kind_index: u16, name: &'static str) -> u16 {
        self.find_kind(self.get_kind(kind_index).type_id, name)
    }

    fn intern_kind(&self, type_id: TypeId, name: &'static str) -> u16 {
        let make_kind = || {
            (!self.kinds.is_full()).then(|| TaskKind {
                type_id,
                name,
                counters: Some(self.names.intern_name(name).clone()),
                holds_keys_until_presented: false.into(),
            })
        };
        let is_match = |kind: &TaskKind| kind.type_id == type_id && kind.name == name;
        let hash = FxBuildHasher.hash_one((type_id, name));
        self.kinds.intern(hash, is_match, make_kind).unwrap_or(OVERFLOW_INDEX)
    }
}
