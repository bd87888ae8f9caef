//! A limit on CPU time, as containers have.

use std::time::Duration;

/// The process may use `runtime` of CPU time in each `period`, and is then suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CpuQuota {
    pub(crate) runtime: Duration,
    pub(crate) period: Duration,
}

impl CpuQuota {
    /// The quota as a number of CPUs, which may be a fraction.
    pub(crate) fn cpu_count(self) -> f64 {
        self.runtime.div_duration_f64(self.period)
    }
}
