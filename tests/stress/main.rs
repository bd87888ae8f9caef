//! Mixes everything that a pool can do, pool after pool, and audits a ledger after each.
//!
//! `TICKPOOL_STRESS_POOLS` sets the length of the run and `TICKPOOL_STRESS_SEED` its choices.

mod ledger;
mod lifetime;
#[path = "../support/mod.rs"]
mod support;
mod writes;

use std::fs;
use std::time::Instant;

use support::wait_until;

/// The value of `field` in `/proc/self/status`, or `None` on other systems.
fn read_status(field: &str) -> Option<u64> {
    let status =
        cfg!(target_os = "linux").then(|| fs::read_to_string("/proc/self/status").unwrap())?;
    status.split_once(field)?.1.split_whitespace().next()?.parse().ok()
}

#[test]
fn every_task_is_accounted_for() {
    let (seed, pools) = support::get_stress_settings(60);
    println!("seed {seed}");
    let checks = tickpool::CheckQueue::new(2, 16).unwrap();
    let start = Instant::now();
    let threads = read_status("Threads:");
    let mut tasks = 0;
    let mut resident = Vec::new();
    for number in 1..=pools {
        tasks += lifetime::run_pool(seed.wrapping_add(number - 1), &checks);
        wait_until(|| read_status("Threads:") <= threads);
        if number % pools.div_ceil(10) == 0 {
            let mib = read_status("VmRSS:").unwrap_or(0) / 1024;
            println!(
                "{number} pools, {tasks} tasks accepted, {mib} MiB resident, {:.0?}",
                start.elapsed()
            );
            resident.push(mib);
        }
    }
    // Resident memory reaches a steady state only in a long run.
    if pools >= 5000 {
        let [early, late] =
            [&resident[..5], &resident[5..]].map(|half| *half.iter().max().unwrap());
        assert!(late <= early + early / 2, "resident memory grows: {resident:?}");
    }
}
