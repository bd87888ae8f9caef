//! One pool's phase and policy.

use std::sync::OnceLock;

use super::phase::{Event, Phase};
use super::policy::ShutdownPolicy;
use crate::sync::{AtomicBool, AtomicU64, CachePadded, Relaxed, SeqCst, store_load_barrier};

const PHASE_BITS: u32 = Phase::ALL.len().next_power_of_two().ilog2();

#[derive(Default)]
pub(crate) struct Lifecycle {
    /// The number of accepted tasks above the phase. One compare-and-swap changes either, so a task
    /// is either refused or counted by whoever changes the phase.
    state: CachePadded<AtomicU64>,
    /// Set before the phase first changes.
    policy: OnceLock<ShutdownPolicy>,
    /// `OnceLock` is only `Acquire`, which is too weak for a write-then-read pairing.
    has_policy: AtomicBool,
}

#[inline(always)]
fn unpack_state(state: u64) -> (Phase, u64) {
    let index = (state % (1 << PHASE_BITS)) as usize;
    // The first test lets the compiler drop the lookup from `add_task`.
    let phase = if index == 0 { Phase::Open } else { Phase::ALL[index] };
    (phase, state >> PHASE_BITS)
}

impl Lifecycle {
    /// Producers write this cache line for every task, so a worker must not read it for every task.
    #[inline]
    pub(crate) fn get_phase(&self) -> Phase {
        unpack_state(self.state.load(SeqCst)).0
    }

    pub(crate) fn accepted_count(&self) -> u64 {
        unpack_state(self.state.load(SeqCst)).1
    }

    /// `None` while the pool is open.
    #[inline]
    pub(crate) fn get_policy(&self) -> Option<&ShutdownPolicy> {
        self.policy.get()
    }

    /// Only the first call has an effect.
    pub(crate) fn set_policy(&self, policy: ShutdownPolicy) {
        self.policy.get_or_init(|| policy);
        self.has_policy.store(true, SeqCst);
    }

    /// While the pool is open, it does not read the cache line that producers write.
    #[inline]
    pub(crate) fn is_dropped(&self) -> bool {
        self.has_policy.load(SeqCst) && !self.get_phase().presents_results()
    }

    /// Counts one more accepted task, if `check` allows it for the phase and the count so far.
    /// Returns that count.
    #[inline(always)]
    pub(crate) fn try_accept<E>(
        &self,
        check: impl Fn(Phase, u64) -> Result<(), E>,
    ) -> Result<u64, E> {
        loop {
            let state = self.state.load(SeqCst);
            let (phase, accepted_count) = unpack_state(state);
            check(phase, accepted_count)?;
            let next = state + (1 << PHASE_BITS);
            if self.state.compare_exchange(state, next, SeqCst, Relaxed).is_ok() {
                return Ok(accepted_count);
            }
        }
    }

    /// Applies `event`, and returns whether the phase has changed. `Event::Drained` applies only if
    /// `ended_count` tasks are all that have been accepted.
    pub(crate) fn apply_event(&self, event: Event, ended_count: u64) -> bool {
        let change = self.state.try_update(SeqCst, SeqCst, |state| {
            let (phase, accepted_count) = unpack_state(state);
            let next = phase.apply_event(event);
            let applies = event != Event::Drained || accepted_count == ended_count;
            (applies && next != phase).then_some(accepted_count << PHASE_BITS | next as u64)
        });
        store_load_barrier();
        change.is_ok()
    }
}
