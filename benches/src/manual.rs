//! Writes the results that a user would decide by into the manual.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::chart::draw_chart;
use crate::experiment::Row;
use crate::report::Table;

/// Everything below this line of the page is replaced.
const RESULTS_HEADING: &str = "## Results\n";

/// A row is published if its label starts with one of these. They include the losses.
const PUBLISHED_PREFIXES: &[&str] = &[
    "10 ms tasks: tick p95",
    "10 ms tasks: database request",
    "10 ms tasks: time per",
    "quota of 1 CPU, 10 ms tasks: tick p95",
    "quota of 1 CPU, 10 ms tasks: database request",
    "quota of 1 CPU, 10 ms tasks: time per",
    "backlog of 500 ms tasks:",
    "backlog of 10 ms tasks on a busy host:",
    "backlog that computes and then blocks:",
    "quota of 0.5 CPUs, backlog of 2 ms tasks:",
    "two servers share a quota",
    "writes with trades and a bank:",
    "writes that are all deposits:",
    "one write in an idle pool:",
    "server frame of 300:",
    "server frame of 5000:",
    "key backlog:",
    "10000 async functions:",
    "frame of 5000 empty tasks:",
    "burst of 2000 empty tasks, thread limit 8:",
    "memory per pending keyed task",
    "wake-up:",
    "10 µs tasks,",
    "100 µs tasks,",
    "1000000 limited groups:",
    "1000000 due timers:",
    "round of 3030 checks of 1 µs",
    "`for_each` over 5000 entities of 100 ns",
];

/// Fails if a prefix matches none of `labels`, as it does after a row has been renamed.
pub fn check_published_labels(labels: &[&str]) -> Result<()> {
    for prefix in PUBLISHED_PREFIXES {
        let has_match = labels.iter().any(|label| label.starts_with(prefix));
        ensure!(has_match, "no row's label starts with the published prefix {prefix:?}");
    }
    Ok(())
}

/// Rewrites the results in `performance.md`, and the chart. `setup` precedes the table.
pub fn write_results(setup: &str, groups: &[(&str, Vec<Row>)]) -> Result<()> {
    let mut table = Table::Manual.format_header();
    for (group, rows) in groups {
        let published: Vec<_> = rows.iter().filter(|row| is_published(row)).collect();
        if !published.is_empty() {
            table += &Table::Manual.format_group(group);
            table.extend(published.into_iter().map(|row| Table::Manual.format_row(row)));
        }
    }
    let docs_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let page_path = docs_directory.join("performance.md");
    let page = fs::read_to_string(&page_path)?;
    let (prose, _) = page.split_once(RESULTS_HEADING).context("the page has no results section")?;
    fs::write(page_path, format!("{prose}{RESULTS_HEADING}\n{setup}\n{table}"))?;
    let rows: Vec<_> = groups.iter().flat_map(|(_, rows)| rows).collect();
    draw_chart(&rows, &docs_directory.join("performance.svg"))
}

fn is_published(row: &Row) -> bool {
    PUBLISHED_PREFIXES.iter().any(|prefix| row.metric.label.starts_with(prefix))
}
