//! Tells an outage of a `BatchWriter`'s database from writes that fail by themselves.
//!
//! One write that keeps failing makes many attempts fail, as its batch is split. But most of those
//! batches begin with a write that has begun a failed batch before. So only failures with a new first
//! write are counted, and any success resets the count.

use parking_lot::Mutex;

use super::back_off::BackOff;
use super::gate::{GateId, GateKind, GateState};
use super::retry::RetryPolicy;
use super::worker::Worker;
use crate::clock::Time;
use crate::lifecycle::ShutdownPolicy;

/// Splitting a batch around one failing write counts at most two failures between two successes.
const OUTAGE_FAILURE_COUNT: u32 = 3;

/// During an outage it lets one write start after each back-off.
pub struct WriterGate(Mutex<State>);

struct State {
    failure_count: u32,
    back_off: BackOff,
    is_probing: bool,
}

impl WriterGate {
    pub(crate) fn new(policy: RetryPolicy) -> Self {
        let state = State { failure_count: 0, back_off: BackOff::new(policy), is_probing: false };
        Self(state.into())
    }

    pub(crate) fn id(&self) -> GateId {
        GateId::new(GateKind::Writer, self)
    }

    pub(crate) fn get_state(&self, shutdown: Option<&ShutdownPolicy>, now: Time) -> GateState {
        let state = self.0.lock();
        let retry_time = state.back_off.get_retry_time(shutdown);
        if state.is_probing {
            GateState::Closed
        } else if now < retry_time {
            GateState::ClosedFor(retry_time.since(now))
        } else {
            GateState::Open
        }
    }

    pub(crate) fn is_in_outage(&self) -> bool {
        self.0.lock().back_off.is_failing()
    }

    pub(crate) fn begin_attempt(&self) {
        let mut state = self.0.lock();
        state.is_probing = state.back_off.is_failing();
    }

    pub(crate) fn record_success(&self) {
        let mut state = self.0.lock();
        state.failure_count = 0;
        state.back_off.record_success();
        state.is_probing = false;
    }

    /// For a permanent error or a panic, which says nothing about the database.
    pub(crate) fn record_invalid_write(&self) {
        self.0.lock().is_probing = false;
    }

    /// For an error that is retried. Returns whether the writer is in an outage.
    pub(crate) fn record_failure<W>(&self, has_new_leader: bool, worker: &mut Worker<W>) -> bool {
        let mut state = self.0.lock();
        state.is_probing = false;
        state.failure_count = state.failure_count.saturating_add(has_new_leader.into());
        if state.failure_count >= OUTAGE_FAILURE_COUNT {
            worker.start_back_off(&mut state.back_off);
        }
        state.back_off.is_failing()
    }
}

impl std::fmt::Debug for WriterGate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WriterGate").finish_non_exhaustive()
    }
}
