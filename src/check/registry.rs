//! The list of open rounds, from which workers claim checks.
//!
//! Publishing a check is a plain store, which wakes no thread. Instead, while any round is adding
//! checks and a worker is free, one worker polls for them.

use std::sync::Arc;
use std::time::Duration;

use bumpalo::Bump;

use super::round::{BatchRunner, Round};
use crate::cpu_limit::{CpuAccount, CpuLimit};
use crate::sync::{
    AcqRel, Acquire, AtomicUsize, Mutex, Thread, current_thread, park_briefly, spin_for,
};
use crate::threads::{ThreadLists, WorkSource, WorkerHandle, WorkerSet};

/// The polling worker spins at this interval for about the latency of one wake-up.
const SPIN_INTERVAL: Duration = Duration::from_micros(2);
const SPIN_COUNT: u32 = if crate::sync::MODELLED { 0 } else { 16 };
/// It then parks with exponential back-off up to this interval, since the producer may be blocked.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct RoundRegistry {
    workers: WorkerSet,
    state: Mutex<State>,
    open_count: AtomicUsize,
    /// One for each round that has used workers at the same time.
    arenas: parking_lot::Mutex<Vec<Bump>>,
    worker_count: usize,
    batch_size: usize,
}

#[derive(Default)]
struct State {
    /// Each round, and whether its owner is still adding checks.
    rounds: Vec<(Arc<Round>, bool)>,
    poller: Option<Thread>,
}

impl State {
    fn is_any_producing(&self) -> bool {
        self.rounds.iter().any(|&(_, is_producing)| is_producing)
    }

    fn count_unclaimed(&self) -> usize {
        self.rounds.iter().map(|(round, _)| round.count_unclaimed()).sum()
    }
}

pub(super) enum Assignment {
    /// It holds no checks yet, since the worker that this one wakes next may preempt it.
    RunBatches(BatchRunner),
    Poll,
}

impl RoundRegistry {
    pub(super) fn new(worker_count: usize, batch_size: usize, core_count: usize) -> Self {
        Self {
            workers: WorkerSet::new(core_count, Arc::default()),
            state: Mutex::default(),
            open_count: AtomicUsize::new(0),
            arenas: parking_lot::Mutex::default(),
            worker_count,
            batch_size,
        }
    }

    pub(super) fn worker_count(&self) -> usize {
        self.worker_count
    }

    pub(super) fn batch_size(&self) -> usize {
        self.batch_size
    }

    pub(super) fn is_idle(&self) -> bool {
        self.open_count.load(Acquire) == 0
    }

    /// Counts a round as open until the guard is dropped.
    pub(super) fn open_round(&self) -> impl Drop {
        self.open_count.fetch_add(1, AcqRel);
        std::mem::DropGuard::new((), |()| {
            self.open_count.fetch_sub(1, AcqRel);
        })
    }

    pub(super) fn take_arena(&self) -> Bump {
        self.arenas.lock().pop().unwrap_or_default()
    }

    pub(super) fn return_arena(&self, arena: Bump) {
        self.arenas.lock().push(arena);
    }

    /// Makes workers run the checks that `round` publishes from now on.
    pub(super) fn add_round(&self, round: Arc<Round>) {
        self.notify_workers(|state| {
            state.rounds.push((round, true));
            true
        });
    }

    /// Records that `round` will publish no further check.
    pub(super) fn end_production(&self, round: &Arc<Round>) {
        self.notify_workers(|state| {
            for (other, is_producing) in &mut state.rounds {
                if Arc::ptr_eq(other, round) {
                    *is_producing = false;
                }
            }
            // The owner takes one check itself.
            round.count_unclaimed() > 1
        });
    }

    pub(super) fn remove_round(&self, round: &Arc<Round>) {
        self.state.lock().rounds.retain(|(other, _)| !Arc::ptr_eq(other, round));
    }

    /// `update` returns whether a worker is needed. The poller, if there is one, wakes the others.
    fn notify_workers(&self, update: impl FnOnce(&mut State) -> bool) {
        let mut state = self.state.lock();
        let is_needed = update(&mut state);
        let poller = state.poller.clone();
        drop(state);
        match poller {
            Some(poller) => poller.unpark(),
            None if is_needed => self.workers.notify_worker(),
            None => {}
        }
    }

    pub(super) fn register_worker(&self) -> Arc<WorkerHandle> {
        self.workers.update_lists(ThreadLists::register_worker)
    }

    pub(super) fn stop_workers(&self) {
        self.workers.update_lists(|lists| lists.stop_workers_above(0));
    }

    /// The main loop of a worker thread. Returns after `stop_workers`.
    pub(super) fn run_worker(mut self: &Self, handle: &WorkerHandle) {
        let cpu = CpuLimit::global().and_then(CpuAccount::new);
        self.workers.start_worker(handle, &mut self);
        while let Some(assignment) = self.workers.find_work(handle, &mut self) {
            match assignment {
                Assignment::RunBatches(mut runner) => {
                    let _core = cpu.as_ref().map(CpuAccount::occupy_core);
                    runner.run_batches();
                }
                Assignment::Poll => self.poll_rounds(),
            }
        }
    }

    /// Returns once there is a check to claim, or no round is adding any.
    fn poll_rounds(&self) {
        for poll_count in 0_u32.. {
            let mut state = self.state.lock();
            if !state.is_any_producing() || state.count_unclaimed() > 0 {
                state.poller = None;
                return;
            }
            drop(state);
            match poll_count.checked_sub(SPIN_COUNT) {
                None => spin_for(SPIN_INTERVAL),
                Some(park_count) => {
                    park_briefly(MAX_POLL_INTERVAL.min(SPIN_INTERVAL * (1 << park_count.min(16))))
                }
            }
        }
    }
}

impl WorkSource for &RoundRegistry {
    type Work = Assignment;

    fn poll_work(&mut self) -> Option<Assignment> {
        let mut state = self.state.lock();
        let assignment = match state.rounds.iter().find(|(round, _)| round.count_unclaimed() > 0) {
            Some((round, _)) => Assignment::RunBatches(BatchRunner::new(round.clone())),
            None if state.poller.is_none() && state.is_any_producing() => {
                state.poller = Some(current_thread());
                Assignment::Poll
            }
            None => return None,
        };
        Some(assignment)
    }

    fn count_waiting(&mut self) -> usize {
        let state = self.state.lock();
        state.count_unclaimed() + usize::from(state.poller.is_none() && state.is_any_producing())
    }
}
