//! Times tickpool beside its peers. `docs/performance.md` describes the method.

mod catalogue;
mod cgroup;
mod chart;
mod driver;
mod experiment;
mod kinds;
mod peers;
mod report;
mod system;
mod workloads;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use cgroup::QuotaGuard;
use experiment::{Experiment, Side};

/// Everything below this line of the manual's page is written by `--write`.
const RESULTS: &str = "## Results\n";

/// Times tickpool beside its peers, and prints a table of ratios.
#[derive(Parser)]
struct Arguments {
    /// Run only the rows whose group or label contains one of these.
    filters: Vec<String>,
    /// Interleaved rounds for each row.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Run only the peers whose name contains this.
    #[arg(long, default_value = "")]
    peer: String,
    /// Rewrite the results in docs/performance.md, and the chart.
    #[arg(long, conflicts_with_all = ["filters", "peer"])]
    write: bool,
    #[arg(long, hide = true)]
    spin: bool,
}

impl Arguments {
    /// Removes the peers that were not selected from `experiment`, and returns whether to run it.
    fn select_contenders(&self, group: &str, experiment: &mut Experiment) -> bool {
        experiment.contenders.retain(|it| {
            !matches!(it.side, Side::Peer | Side::PeerPerCore) || it.name.contains(&self.peer)
        });
        let matches = |text: &str| self.filters.iter().any(|filter| text.contains(filter));
        let is_named = matches(group) || experiment.metrics.iter().any(|it| matches(&it.label));
        experiment.contenders.iter().any(|it| it.side == Side::Peer)
            && (is_named || self.filters.is_empty())
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if arguments.spin {
        system::BusyProcesses::spin_forever();
        return Ok(());
    }
    let (mut markdown, mut rows) = (String::new(), Vec::new());
    let mut print = |text: String| {
        print!("{text}");
        markdown += &text;
    };
    print(report::describe_setup(arguments.rounds.into())? + report::TABLE_HEADER);
    for (group, mut experiments) in catalogue::list_experiments() {
        experiments.retain_mut(|experiment| arguments.select_contenders(group, experiment));
        if !experiments.is_empty() {
            print(report::format_group(group));
        }
        for experiment in experiments {
            match experiment.quota.map(QuotaGuard::apply_quota).transpose() {
                Ok(_quota) => {
                    for row in experiment.run_rounds(arguments.rounds.into()) {
                        print(report::format_row(&row));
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
    }
    ensure!(!rows.is_empty(), "no row matches");

    if arguments.write {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
        let page = fs::read_to_string(docs.join("performance.md"))?;
        let (prose, _) = page.split_once(RESULTS).context("the page has no results section")?;
        fs::write(docs.join("performance.md"), format!("{prose}{RESULTS}\n{markdown}"))?;
        chart::draw_chart(&rows, &docs.join("performance.svg"))?;
    }
    Ok(())
}
