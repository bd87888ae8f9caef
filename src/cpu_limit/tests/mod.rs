//! The exact rules of each part of the policy. `simulator` tests what they achieve together.

mod buckets;
mod fair_queue;
mod permits;
mod profile;
mod sampler;
mod tick_usage;

use std::time::Duration;

use super::RunUsage;
use crate::clock::Time;

/// The time `micros` after a test's start, which is not zero.
fn make_time(micros: u64) -> Time {
    Time::ZERO.after(Duration::from_secs(100) + Duration::from_micros(micros))
}

fn make_usage(cpu_micros: u64, wall_micros: u64) -> RunUsage {
    RunUsage { cpu_nanos: 1000 * cpu_micros, wall_nanos: 1000 * wall_micros }
}
