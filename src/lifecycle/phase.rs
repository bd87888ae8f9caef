//! The state machine of a pool's life.
//!
//! ```text
//!          Shutdown           Deadline          GraceEnded           Reported
//!   Open ----------> Closing ----------> Halted ----------> Failing ----------> Stopped
//!     | Drop            | Drop              | Drop             | Drop              | Drop
//!     +--> Dropped <----+                   v                  v                   v
//!             +------------------------> Abandoned <-----------+-------------------+
//!               Drained or Deadline
//! ```

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    /// Tasks still run and are presented, until the shutdown's deadline.
    Closing,
    /// The grace period. Running tasks may return, and waiting ones keep their order.
    Halted,
    /// Waiting tasks fail, and the report is being made.
    Failing,
    /// The report has been made. Tasks that it names as running may still end.
    Stopped,
    /// Tasks still run, but no tick will come.
    Dropped,
    /// No task starts, and no tick will come.
    Abandoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Shutdown,
    /// The shutdown's timeout has passed, or a dropped pool has stopped retrying its workers.
    Deadline,
    GraceEnded,
    Reported,
    Drop,
    /// No task is pending.
    Drained,
}

impl Phase {
    /// Indexed by `Phase as usize`.
    pub(super) const ALL: [Self; 7] = [
        Self::Open,
        Self::Closing,
        Self::Halted,
        Self::Failing,
        Self::Stopped,
        Self::Dropped,
        Self::Abandoned,
    ];

    /// The one transition function. An event that does not apply changes nothing.
    pub(super) fn apply_event(self, event: Event) -> Self {
        match (self, event) {
            (Self::Open, Event::Shutdown) => Self::Closing,
            (Self::Closing, Event::Deadline) => Self::Halted,
            (Self::Halted, Event::GraceEnded) => Self::Failing,
            (Self::Failing, Event::Reported) => Self::Stopped,
            (Self::Open | Self::Closing, Event::Drop) => Self::Dropped,
            (Self::Halted | Self::Failing | Self::Stopped, Event::Drop) => Self::Abandoned,
            (Self::Dropped, Event::Drained | Event::Deadline) => Self::Abandoned,
            (phase, _) => phase,
        }
    }

    /// Whether anyone may add tasks. Otherwise the `ShutdownPolicy` applies.
    #[inline]
    pub(crate) fn is_open(self) -> bool {
        self == Self::Open
    }

    /// Whether follow-ups are accepted, tasks start, and the pool keeps its workers.
    #[inline]
    pub(crate) fn starts_tasks(self) -> bool {
        matches!(self, Self::Open | Self::Closing | Self::Dropped)
    }

    /// Whether `replace_pending` applies. After the deadline, two snapshots may be adjacent only because
    /// a write between them has failed.
    #[inline]
    pub(crate) fn replaces_snapshots(self) -> bool {
        self.starts_tasks()
    }

    /// Whether a task that is not running fails. One that `ends_on_worker` fails sooner, because a
    /// running task may be waiting for its handle.
    pub(crate) fn fails_waiting_task(self, ends_on_worker: bool) -> bool {
        match self {
            Self::Open | Self::Closing | Self::Dropped => false,
            Self::Halted => ends_on_worker,
            Self::Failing | Self::Stopped | Self::Abandoned => true,
        }
    }

    /// Whether a run's outcome waits if a later task of its keys has failed. The report names that
    /// run instead, so that the failures which it covers are in key order.
    #[inline]
    pub(crate) fn defers_late_outcomes(self) -> bool {
        self == Self::Failing
    }

    /// Whether every task has ended, except those that a report has named as running.
    pub(crate) fn has_ended(self) -> bool {
        matches!(self, Self::Stopped | Self::Abandoned)
    }

    /// Whether a tick may still come.
    #[inline]
    pub(crate) fn presents_results(self) -> bool {
        !matches!(self, Self::Dropped | Self::Abandoned)
    }
}

#[cfg(all(test, not(tickpool_loom)))]
mod tests {
    use super::Event::*;
    use super::*;

    #[test]
    fn no_event_restores_what_a_phase_has_ended() {
        for (index, phase) in Phase::ALL.into_iter().enumerate() {
            assert_eq!(phase as usize, index);
            for event in [Shutdown, Deadline, GraceEnded, Reported, Drop, Drained] {
                let next = phase.apply_event(event);
                assert!(phase.is_open() || !next.is_open());
                assert!(phase.starts_tasks() || !next.starts_tasks());
                assert!(phase.presents_results() || !next.presents_results());
                assert!(next.fails_waiting_task(false) || !phase.fails_waiting_task(false));
            }
            assert!(!phase.apply_event(Drop).presents_results());
        }
    }
}
