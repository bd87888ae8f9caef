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
mod ticker;
mod time_gauge;
mod worker_record;

pub use by_name::TaskStats;
pub(crate) use counters::{PoolCounters, SlowRuns};
pub use histogram::Percentiles;
pub(crate) use kinds::TaskKinds;
#[cfg(feature = "metrics")]
pub(crate) use metrics::PoolMetrics;
pub use snapshot::{KeyQueue, Stats, WaitingCounts};
pub(crate) use throttle::Throttle;
pub(crate) use ticker::TickRecorder;
pub use ticker::TickerStats;
pub(crate) use worker_record::WorkerRecord;
pub use worker_record::{ThreadInfo, ThreadState};
