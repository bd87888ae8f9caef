//! The parameters of a mixed load.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::work::Work;
use crate::workloads::pacer::Pacing;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Scenario {
    pub pacing: Pacing,
    /// How long each tick computes.
    pub logic_time: Duration,
    pub background: Work,
    pub background_arrival: Arrival,
    pub background_routing: Routing,
    pub request: Work,
    pub request_arrival: Arrival,
    pub request_outliers: Outliers,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Arrival {
    /// Each tick replaces the tasks that have ended.
    Backlog,
    PerTick(usize),
    /// One task in each period of this many ticks.
    TickInterval(usize),
}

/// The pool and the names of the background tasks.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Routing {
    OwnPool {
        name_count: usize,
    },
    /// They have the requests' pool, type and name.
    AsRequests,
}

/// The requests that do other work than the rest.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Outliers {
    None,
    /// The request of one tick of the warm-up.
    DuringWarmUp(Work),
    OneIn(usize, Work),
}

impl Scenario {
    /// 6 ms of logic on a `Ticker`, one 1 ms blocking request a tick, and a backlog of `background`.
    pub fn with_backlog(background: Work) -> Self {
        Self {
            pacing: Pacing::Ticker,
            logic_time: Duration::from_millis(6),
            background,
            background_arrival: Arrival::Backlog,
            background_routing: Routing::OwnPool { name_count: 1 },
            request: Work::Block(Duration::from_millis(1)),
            request_arrival: Arrival::PerTick(1),
            request_outliers: Outliers::None,
        }
    }
}
