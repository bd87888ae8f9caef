//! Statistics: the public snapshots, and the counters behind them.

mod by_name;
mod counters;
mod histogram;
mod intern_table;
mod kinds;
#[cfg(feature = "metrics")]
mod metrics;
mod snapshot;
mod throttle;
mod time_gauge;
mod worker_record;

pub use by_name::TaskStats;
pub(crate) use counters::{PoolCounters, SlowRuns};
pub(crate) use histogram::Histogram;
pub use histogram::Percentiles;
pub(crate) use kinds::TaskKinds;
#[cfg(feature = "metrics")]
pub(crate) use metrics::{PoolMetrics, publish_ticker_metrics};
pub use snapshot::{KeyQueue, Stats, WaitingCounts};
pub(crate) use throttle::Throttle;
pub(crate) use worker_record::WorkerRecord;
pub use worker_record::{ThreadInfo, ThreadState};
