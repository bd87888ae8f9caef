//! Every primitive that a protocol relies on comes from here, so that loom checks the shipped code.

mod combining_mutex;
mod counter;
#[cfg(all(test, tickpool_loom))]
mod models;
mod parker;
#[cfg_attr(not(tickpool_loom), path = "real.rs")]
#[cfg_attr(tickpool_loom, path = "modelled.rs")]
mod primitives;
mod waiters;
mod weighted_arc;

pub(crate) use combining_mutex::{CombiningGuard, CombiningMutex};
pub(crate) use counter::Counter;
pub(crate) use crossbeam_utils::CachePadded;
pub(crate) use parker::Parker;
pub(crate) use primitives::*;
pub(crate) use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
pub(crate) use waiters::Waiters;
pub(crate) use weighted_arc::{CountedRef, WeightedArc};

/// Whether this is a loom build, in which sizes shrink and nothing spins.
pub(crate) const MODELLED: bool = cfg!(tickpool_loom);
