use super::make_usage;
use crate::cpu_limit::profile::CpuProfile;

/// Each run is its CPU time and its wall time, in microseconds.
fn make_profile(runs: impl IntoIterator<Item = (u64, u64)>) -> CpuProfile {
    let mut profile = CpuProfile::default();
    for (cpu_micros, wall_micros) in runs {
        profile.record_run(make_usage(cpu_micros, wall_micros));
    }
    profile
}

#[test]
fn the_median_and_the_longest_time_cover_the_last_nine_runs() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut profile = CpuProfile::default();
    assert_eq!((profile.median_nanos(), profile.longest_nanos()), (1_000_000, None));
    let mut times = Vec::new();
    for _ in 0..200 {
        let micros = random.u64(100..10_000);
        profile.record_run(make_usage(micros, micros));
        times.push(1000 * micros);
        let mut recent = times[times.len().saturating_sub(9)..].to_vec();
        recent.sort_unstable();
        assert_eq!(profile.median_nanos(), recent[(recent.len() - 1) / 2]);
        assert_eq!(profile.longest_nanos(), recent.last().copied());
    }
}

#[test]
fn a_kind_is_short_up_to_a_median_of_one_millisecond() {
    assert!(make_profile([(1000, 1000)]).is_short());
    assert!(!make_profile([(1001, 1001)]).is_short());
}

#[test]
fn a_short_kind_is_blocking_if_most_runs_are_mostly_off_the_cpu() {
    let blocked = (100, 201);
    let computing = (100, 200);
    let is_blocking = |runs: &[_]| make_profile(runs.to_vec()).is_short_and_blocking();
    assert!(is_blocking(&[blocked]));
    assert!(!is_blocking(&[computing]));
    assert!(!is_blocking(&[blocked, computing]));
    assert!(is_blocking(&[blocked, blocked, blocked, computing, computing]));
    assert!(!is_blocking(&[(2000, 10_000)]));
}

#[test]
fn a_kind_is_faster_than_a_wake_up_below_a_mean_wall_time_of_30_microseconds() {
    assert!(!make_profile([]).is_faster_than_wake_up());
    assert!(make_profile([(1, 29); 3]).is_faster_than_wake_up());
    assert!(!make_profile([(1, 30); 3]).is_faster_than_wake_up());
    assert!(!make_profile([(1, 1), (1, 59)]).is_faster_than_wake_up());
    assert!(make_profile([(1, 58), (1, 1)]).is_faster_than_wake_up());
}

#[test]
fn the_summary_of_a_very_short_kind_is_renewed_every_72_runs() {
    let get_median = |run_count: usize| {
        let later_runs = std::iter::repeat_n((20, 20), run_count - 1);
        make_profile([(1, 1)].into_iter().chain(later_runs)).median_nanos()
    };
    assert_eq!(get_median(71), 1000);
    assert_eq!(get_median(72), 20_000);
}
