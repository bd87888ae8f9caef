//! Statistics: the public snapshots, and the counters behind them.

mod activity;
mod by_name;
mod counters;
mod histogram;
#[cfg(feature = "metrics")]
mod metrics;
mod snapshot;
mod throttle;
mod time_gauge;

pub(crate) use activity::Activity;
pub use activity::{RunningTask, ThreadInfo, ThreadState};
pub use by_name::TaskStats;
pub(crate) use by_name::{NameIndex, OVERFLOW_NAME};
pub(crate) use counters::PoolCounters;
pub(crate) use histogram::Histogram;
pub use histogram::Percentiles;
#[cfg(feature = "metrics")]
pub(crate) use metrics::{PoolMetrics, publish_ticker_metrics};
pub use snapshot::{KeyQueue, Stats, WaitingCounts};
pub(crate) use throttle::Throttle;
