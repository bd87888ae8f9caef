//! A gate is something that a task must pass at the moment that it starts. A task that waits for one
//! holds nothing of it, so there is never anything to take back.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GateKind {
    /// A `TaskGroup` with a limit.
    Group,
    /// A `BatchWriter`, which closes during an outage.
    Writer,
}

impl GateKind {
    pub(crate) const ALL: [Self; 2] = [Self::Group, Self::Writer];
}

/// Unique among the live gates: an aligned address, whose lowest bit is the [`GateKind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GateId(u64);

impl GateId {
    #[inline]
    pub(super) fn new<T>(kind: GateKind, gate: &T) -> Self {
        const { assert!(align_of::<T>() > 1) };
        Self(std::ptr::from_ref(gate).addr() as u64 | kind as u64)
    }

    #[inline]
    pub(crate) fn get_kind(self) -> GateKind {
        GateKind::ALL[self.0 as usize % 2]
    }

    #[inline]
    pub(crate) fn as_number(self) -> u64 {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GateState {
    Open,
    /// The end of a running task opens it.
    Closed,
    /// It may also open by itself, after this long.
    ClosedFor(Duration),
}
