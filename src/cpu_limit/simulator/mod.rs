//! Drives the shipped policy on simulated machines, with seeded loads.

mod machine;
mod scenario;

use std::cell::Cell;

use super::Rule;
use machine::{Machine, Measurements};
use scenario::{KindRole, MILLISECOND, SIMULATED_NANOS, Scenario};

const DEFAULT_SCENARIO_COUNT: u64 = 60;

thread_local!(static DISABLED_RULE: Cell<Option<Rule>> = const { Cell::new(None) });

pub(super) fn get_disabled_rule() -> Option<Rule> {
    DISABLED_RULE.get()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Violation {
    /// A kind had waiting tasks and started none for longer than the scenario's bound.
    UnboundedWait,
    /// A kind that needs less than its fair share did not keep up.
    FallingBehind,
    /// Short requests that block waited for tasks that compute.
    SlowRequests,
    LateTick,
}

fn find_violations(scenario: &Scenario, measured: &Measurements) -> Vec<Violation> {
    let mut violations = Vec::new();
    let max_wait = scenario.get_wait_bound();
    assert!(max_wait < SIMULATED_NANOS * 3 / 4, "a longer bound could not be exceeded");
    for (plan, kind) in scenario.kinds.iter().zip(&measured.kinds) {
        if kind.longest_stall > max_wait {
            violations.push(Violation::UnboundedWait);
        }
        if !scenario.has_spare_cpu() {
            continue;
        }
        if plan.role != KindRole::Backlog && kind.longest_wait > max_wait {
            violations.push(Violation::FallingBehind);
        }
        if plan.role == KindRole::Request && kind.get_median_wait() > 2 * MILLISECOND {
            violations.push(Violation::SlowRequests);
        }
    }
    if scenario.has_spare_cpu()
        && scenario.core_count > scenario.ticks.len()
        && 10 * measured.late_tick_count > measured.tick_count
    {
        violations.push(Violation::LateTick);
    }
    violations
}

fn list_scenarios() -> impl Iterator<Item = (u64, Scenario)> {
    let count = std::env::var("TICKPOOL_SIMULATED_LOADS").map(|text| text.parse().unwrap());
    (0..count.unwrap_or(DEFAULT_SCENARIO_COUNT)).map(|seed| (seed, Scenario::generate(seed)))
}

#[test]
fn every_wait_is_bounded_light_kinds_keep_up_and_ticks_have_their_cores() {
    let mut failed_seeds = Vec::new();
    for (seed, scenario) in list_scenarios() {
        let measured = Machine::run_scenario(&scenario, seed);
        let violations = find_violations(&scenario, &measured);
        if !violations.is_empty() {
            println!("seed {seed}: {violations:?}\n{scenario:?}\n{measured:?}\n");
            failed_seeds.push(seed);
        }
    }
    assert_eq!(failed_seeds, []);
}

#[test]
fn the_simulator_notices_each_disabled_rule() {
    for (rule, expected) in [
        (Rule::Permits, Violation::LateTick),
        (Rule::Leases, Violation::FallingBehind),
        (Rule::FairOrder, Violation::UnboundedWait),
        (Rule::Exemptions, Violation::SlowRequests),
        (Rule::Quota, Violation::LateTick),
        (Rule::Progress, Violation::UnboundedWait),
    ] {
        DISABLED_RULE.set(Some(rule));
        let is_noticed = list_scenarios().any(|(seed, scenario)| {
            find_violations(&scenario, &Machine::run_scenario(&scenario, seed)).contains(&expected)
        });
        assert!(is_noticed, "{rule:?}");
    }
}
