//! A tick loop with background tasks and requests, with and without the CPU limit.

mod scenario;
mod server;
mod work;

pub use scenario::{Arrival, Outliers, Routing, Scenario};
pub use server::run_server;
pub use work::Work;

use crate::cgroup::Quota;
use crate::experiment::{Contender, Experiment, Goal, Metric, Side};
use crate::subprocess::{Job, run_in_children};
use crate::system::BusyProcesses;

/// What else runs on the machine, and which quota applies.
#[derive(Clone, Copy)]
pub enum Host {
    Idle,
    /// One busy process for each core.
    Busy,
    Quota(Quota),
    /// Two servers run in one cgroup.
    SharedQuota(Quota),
}

pub struct Goals {
    pub tick_p95: Goal,
    pub throughput: Goal,
    pub request_p90: Goal,
}

/// Gives the worst server's latencies, and the time per background task of all servers together.
fn run_on_host(host: Host, job: Job) -> Vec<f64> {
    let _busy_processes = matches!(host, Host::Busy).then(BusyProcesses::start);
    let servers = run_in_children(job, if matches!(host, Host::SharedQuota(_)) { 2 } else { 1 });
    let get_figures = |index: usize| servers.iter().map(move |figures| figures[index]);
    vec![
        get_figures(0).fold(0.0, f64::max),
        get_figures(1).map(f64::recip).sum::<f64>().recip(),
        get_figures(2).fold(0.0, f64::max),
    ]
}

pub fn compare_mixed(name: &str, scenario: Scenario, host: Host, goals: Goals) -> Experiment {
    let make_round =
        |protect_tick| move || run_on_host(host, Job::Mixed { scenario, protect_tick });
    // A run takes 3 s, so there are fewer rounds than usual. The median of two is the worse one.
    let contenders = vec![
        Contender::new(Side::Tickpool, "tickpool", make_round(true)).with_default_round_count(2),
        Contender::new(Side::Peer, "`protect_tick(false)`", make_round(false))
            .with_default_round_count(1),
    ];
    let metrics = [
        Metric::new(format!("{name}: tick p95"), 0, goals.tick_p95),
        Metric::new(format!("{name}: time per background task"), 1, goals.throughput),
        Metric::new(format!("{name}: request p90"), 2, goals.request_p90),
    ];
    let quota = match host {
        Host::Idle | Host::Busy => None,
        Host::Quota(quota) | Host::SharedQuota(quota) => Some(quota),
    };
    Experiment { quota, ..Experiment::new(metrics, contenders) }
}
