use std::time::Duration;

use super::make_time;
use crate::cpu_limit::quota_bucket::{QuotaBucket, Usage};
use crate::cpu_limit::token_bucket::TokenBucket;
use crate::sys::CpuQuota;

const TWO_CPUS: CpuQuota =
    CpuQuota { runtime: Duration::from_millis(200), period: Duration::from_millis(100) };

/// The microseconds until a bucket of 10% and 1 ms has tokens, after `charges` at one moment. Each is
/// a CPU time and its prepaid part.
fn find_token_delay(charges: &[(u64, u64)]) -> u64 {
    let bucket = TokenBucket::new(10, 1_000_000);
    for (cpu_micros, prepaid_micros) in charges {
        bucket.charge_tokens(1000 * cpu_micros, 1000 * prepaid_micros, make_time(0));
    }
    (0..100_000).find(|&micros| bucket.has_tokens(make_time(micros))).unwrap()
}

#[test]
fn a_token_bucket_refills_at_its_rate() {
    assert_eq!(find_token_delay(&[(999, 0)]), 0);
    assert_eq!(find_token_delay(&[(1000, 0)]), 1);
    assert_eq!(find_token_delay(&[(800, 0), (700, 0)]), 5001);
}

#[test]
fn a_token_bucket_refunds_what_was_prepaid() {
    assert_eq!(find_token_delay(&[(1500, 0), (1200, 1500)]), 2001);
}

#[test]
fn the_debt_of_a_token_bucket_is_at_most_its_capacity() {
    assert_eq!(find_token_delay(&[(500_000, 0)]), 10_001);
}

/// A bucket of `quota` after `samples`. Each is a time, and the totals of the cgroup and of the
/// process's tasks, in milliseconds.
fn make_quota_bucket(
    quota: CpuQuota,
    has_busy_tick: bool,
    samples: &[(u64, u64, u64)],
) -> QuotaBucket {
    let mut bucket = QuotaBucket::default();
    for &(millis, cgroup_millis, task_millis) in samples {
        let usage = Usage {
            by_cgroup: Duration::from_millis(cgroup_millis),
            by_own_tasks: Duration::from_millis(task_millis),
        };
        bucket.record_usage(quota, usage, has_busy_tick, make_time(1000 * millis));
    }
    bucket
}

#[track_caller]
fn assert_debt(bucket: &QuotaBucket, debt_millis: f64, refill_rate: f64) {
    assert!(!bucket.has_tokens());
    let refill_millis = 1000.0 * bucket.get_refill_time().as_secs_f64();
    let expected = debt_millis / refill_rate;
    assert!((refill_millis - expected).abs() < 0.001, "{refill_millis} ms, expected {expected} ms");
}

#[test]
fn usage_before_the_first_sample_is_not_charged() {
    let bucket = make_quota_bucket(TWO_CPUS, true, &[(0, 5000, 0)]);
    assert!(bucket.has_tokens());
    assert_eq!(bucket.get_refill_time(), Duration::ZERO);
}

#[test]
fn a_quota_bucket_refills_at_98_percent_and_is_drained_by_the_cgroup() {
    let make_bucket = |samples| make_quota_bucket(TWO_CPUS, true, samples);
    assert!(make_bucket(&[(0, 7, 0), (10, 26, 0)]).has_tokens());
    assert_debt(&make_bucket(&[(0, 7, 0), (10, 57, 0)]), 50.0 - 19.6, 1.96);
    assert_debt(&make_bucket(&[(0, 7, 0), (10, 57, 0), (20, 57, 0)]), 50.0 - 39.2, 1.96);
}

#[test]
fn the_credit_is_at_most_one_millisecond_and_the_debt_one_runtime() {
    let make_bucket = |samples| make_quota_bucket(TWO_CPUS, true, samples);
    assert_debt(&make_bucket(&[(0, 0, 0), (1000, 0, 0), (1000, 3, 0)]), 2.0, 1.96);
    assert_debt(&make_bucket(&[(0, 0, 0), (10, 9000, 0)]), 200.0, 1.96);
}

/// The tasks use half a CPU for 2 s, and then the cgroup runs into `debt_millis` at once.
fn make_overshoot(quota: CpuQuota, has_busy_tick: bool, debt_millis: u64) -> QuotaBucket {
    let overshoot = (2000, debt_millis + 1, 1000);
    make_quota_bucket(quota, has_busy_tick, &[(0, 0, 0), (2000, 0, 1000), overshoot, overshoot])
}

#[test]
fn beside_a_busy_tick_the_reserve_covers_the_deepest_debt_within_its_bounds() {
    assert_debt(&make_overshoot(TWO_CPUS, true, 10), 10.0, 1.96 - 0.1);
    assert_debt(&make_overshoot(TWO_CPUS, true, 1), 1.0, 1.96 - 0.03 * 0.5);
    assert_debt(&make_overshoot(TWO_CPUS, true, 90), 90.0, 1.96 - 0.4 * 0.5);
    assert_debt(&make_overshoot(TWO_CPUS, false, 10), 10.0, 1.96 - 0.03 * 0.5);
}

#[test]
fn the_refill_rate_is_at_least_half_of_the_quota() {
    let quota = CpuQuota { runtime: Duration::from_millis(30), ..TWO_CPUS };
    assert_debt(&make_overshoot(quota, true, 25), 25.0, 0.15);
}

#[test]
fn the_deepest_debt_and_the_share_of_tasks_decay_within_seconds() {
    let decay = (-0.5_f64).exp();
    for (has_busy_tick, reserve) in [(true, 0.1 * decay), (false, 0.03 * 0.5 * decay)] {
        let samples =
            [(0, 0, 0), (2000, 0, 1000), (2000, 11, 1000), (2500, 11, 1000), (2500, 14, 1000)];
        assert_debt(&make_quota_bucket(TWO_CPUS, has_busy_tick, &samples), 2.0, 1.96 - reserve);
    }
}
