//! Times tickpool beside its peers. `docs/performance.md` describes the method.

mod catalogue;
mod cgroup;
mod chart;
mod driver;
mod experiment;
mod kinds;
mod manual;
mod peers;
mod report;
mod subprocess;
mod system;
mod workloads;

use std::num::NonZero;

use anyhow::{Result, ensure};
use clap::Parser;

use cgroup::QuotaGuard;
use experiment::{Experiment, Side};
use report::Table;

/// Times tickpool beside its peers, and prints a table of ratios.
#[derive(Parser)]
struct Arguments {
    /// Run only the rows whose group or label contains one of these.
    filters: Vec<String>,
    /// Interleaved rounds for each row; 1 for a quick run. By default 3, and fewer for mixed loads.
    #[arg(long)]
    rounds: Option<NonZero<usize>>,
    /// Run only the peers whose name contains this.
    #[arg(long, default_value = "")]
    peer: String,
    /// Rewrite the results in docs/performance.md, and the chart.
    #[arg(long, conflicts_with_all = ["filters", "peer"])]
    write: bool,
    #[arg(long, hide = true)]
    spin: bool,
    #[arg(long, hide = true)]
    child: Option<String>,
}

impl Arguments {
    /// Removes the peers that were not selected from `experiment`, and returns whether to run it.
    fn select_contenders(&self, group: &str, experiment: &mut Experiment) -> bool {
        experiment.contenders.retain(|it| {
            !matches!(it.side, Side::Peer | Side::PeerPerCore) || it.name.contains(&self.peer)
        });
        let matches = |text: &str| self.filters.iter().any(|filter| text.contains(filter));
        let is_named = matches(group) || experiment.metrics.iter().any(|it| matches(&it.label));
        (self.peer.is_empty() || experiment.contenders.iter().any(|it| it.side == Side::Peer))
            && (is_named || self.filters.is_empty())
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if arguments.spin {
        system::BusyProcesses::spin_forever();
        return Ok(());
    }
    if let Some(input) = &arguments.child {
        return subprocess::run_child(input);
    }
    let catalogue = catalogue::list_experiments();
    let metrics = catalogue.iter().flat_map(|(_, group)| group).flat_map(|it| &it.metrics);
    manual::check_published_labels(&metrics.map(|it| &*it.label).collect::<Vec<_>>())?;

    let round_count = arguments.rounds.map(NonZero::get);
    let setup = report::describe_setup(round_count)?;
    print!("{setup}\n{}", Table::Console.format_header());
    let mut results = Vec::new();
    for (group, mut experiments) in catalogue {
        experiments.retain_mut(|experiment| arguments.select_contenders(group, experiment));
        if !experiments.is_empty() {
            print!("{}", Table::Console.format_group(group));
        }
        let mut rows = Vec::new();
        for experiment in experiments {
            match experiment.quota.map(QuotaGuard::apply_quota).transpose() {
                Ok(_quota_guard) => {
                    for row in experiment.run_rounds(round_count) {
                        print!("{}", Table::Console.format_row(&row));
                        rows.push(row);
                    }
                }
                Err(error) => {
                    let label = &experiment.metrics[0].label;
                    eprintln!(
                        "skipped {label:?} and its related rows: cannot create a cgroup with a CPU quota: {error}"
                    );
                    ensure!(!arguments.write, "--write needs every row");
                }
            }
        }
        results.push((group, rows));
    }
    ensure!(results.iter().any(|(_, rows)| !rows.is_empty()), "no row matches");
    if arguments.write {
        manual::write_results(&setup, &results)?;
    }
    Ok(())
}
