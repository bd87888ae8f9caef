//! The quota reader of Miri and of systems without cgroups. It never finds a quota.

use std::time::Duration;

use super::quota::CpuQuota;

pub(crate) struct QuotaReader(());

impl QuotaReader {
    pub(crate) fn new() -> Self {
        Self(())
    }

    pub(crate) fn refresh_quota(&mut self) -> Option<CpuQuota> {
        None
    }

    pub(crate) fn read_usage(&mut self) -> Option<Duration> {
        None
    }
}
