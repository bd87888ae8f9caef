//! The writes of the "Writes" group, and a simulated database that checks them.

use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PLAYER_COUNT: usize = 2000;
const BANK_KEY: usize = PLAYER_COUNT;
const KEY_COUNT: usize = PLAYER_COUNT + 1;

/// A key, and how many earlier writes have it.
#[derive(Clone, Copy, Debug)]
struct Access {
    key: usize,
    version: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Write([Option<Access>; 2]);

impl Write {
    pub fn keys(self) -> impl Iterator<Item = u64> {
        self.accesses().map(|access| access.key as u64)
    }

    fn accesses(self) -> impl Iterator<Item = Access> {
        self.0.into_iter().flatten()
    }
}

#[derive(Clone, Copy)]
pub enum Mix {
    /// 10% are trades between two players, 5% are deposits, and the rest have one player's key.
    Players,
    /// Each has a player's key and the bank's.
    Deposits,
}

/// An endless sequence of writes, which is the same in every run.
pub fn generate_writes(mix: Mix) -> impl Iterator<Item = Write> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut versions = vec![0; KEY_COUNT];
    std::iter::repeat_with(move || {
        let player = random.usize(..PLAYER_COUNT);
        let second_key = match (mix, random.u8(..100)) {
            (Mix::Deposits, _) | (Mix::Players, 0..5) => Some(BANK_KEY),
            (Mix::Players, 5..15) => Some((player + random.usize(1..PLAYER_COUNT)) % PLAYER_COUNT),
            (Mix::Players, _) => None,
        };
        let mut make_access = |key: usize| {
            let version = versions[key];
            versions[key] += 1;
            Access { key, version }
        };
        Write([Some(make_access(player)), second_key.map(make_access)])
    })
}

/// How long a commit blocks.
#[derive(Clone, Copy)]
pub struct CommitTime {
    pub per_commit: Duration,
    pub per_row: Duration,
}

pub struct Database {
    commit_time: CommitTime,
    state: Mutex<State>,
}

struct State {
    /// For each key, the writes whose commit has started.
    started_counts: Vec<u32>,
    /// For each key, the writes whose commit has ended.
    stored_counts: Vec<u32>,
    stored_count: usize,
    last_stored_at: Instant,
    /// Counted, because a pool would catch a panic.
    order_violation_count: usize,
}

impl Database {
    pub fn new(commit_time: CommitTime) -> Self {
        let state = State {
            started_counts: vec![0; KEY_COUNT],
            stored_counts: vec![0; KEY_COUNT],
            stored_count: 0,
            last_stored_at: Instant::now(),
            order_violation_count: 0,
        };
        Self { commit_time, state: state.into() }
    }

    pub fn commit_writes(&self, writes: &[Write]) {
        let list_accesses = || writes.iter().flat_map(|write| write.accesses());
        {
            let state = &mut *self.state.lock();
            // No other commit may be in progress on these keys.
            state.order_violation_count += list_accesses()
                .filter(|it| state.started_counts[it.key] != state.stored_counts[it.key])
                .count();
            for Access { key, version } in list_accesses() {
                state.order_violation_count += usize::from(state.started_counts[key] != version);
                state.started_counts[key] += 1;
            }
        }
        thread::sleep(self.commit_time.per_commit + self.commit_time.per_row * writes.len() as u32);
        let mut state = self.state.lock();
        for access in list_accesses() {
            state.stored_counts[access.key] += 1;
        }
        state.stored_count += writes.len();
        state.last_stored_at = Instant::now();
    }

    /// When the last commit ended, once `write_count` writes are stored.
    ///
    /// # Panics
    /// If a write was repeated, or stored out of its keys' order.
    pub fn check_completion(&self, write_count: usize) -> Option<Instant> {
        let state = self.state.lock();
        assert_eq!(state.order_violation_count, 0, "writes were stored out of key order");
        (state.stored_count == write_count).then_some(state.last_stored_at)
    }
}
