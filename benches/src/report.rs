//! The results as Markdown.

use std::fs;

use anyhow::{Context, Result};

use crate::experiment::{DEFAULT_ROUND_COUNT, Goal, Metric, Row, Side, Unit};
use crate::system::count_cores;

const PEERS: [&str; 8] = [
    "rayon",
    "threadpool",
    "rusty_pool",
    "tokio",
    "bevy_tasks",
    "crossbeam-channel",
    "micropool",
    "forte",
];

pub fn format_amount(figure: f64, unit: Unit) -> String {
    let (figure, suffix) = match unit {
        Unit::Bytes => (figure, "B"),
        _ if figure < 1e3 => (figure, "ns"),
        _ if figure < 1e6 => (figure / 1e3, "µs"),
        _ => (figure / 1e6, "ms"),
    };
    format!("{figure:.*} {suffix}", usize::from(figure < 100.0))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    /// With each row's goal, and a mark where it is missed.
    Console,
    Manual,
}

impl Table {
    pub fn format_header(self) -> String {
        let titles = ["Row", "tickpool", "Best alternative", "No backlog", "Result", "Goal"];
        self.format_cells(titles) + &self.format_cells(["---"; 6])
    }

    pub fn format_group(self, group: &str) -> String {
        self.format_cells([&format!("*{group}*"), "", "", "", "", ""])
    }

    pub fn format_row(self, row: &Row) -> String {
        let Metric { ref label, subject, reference, unit, goal, .. } = row.metric;
        let format = |figure| format_amount(figure, unit);
        let (_, figure) = row.get_best(subject).expect("every row has its subject");
        let slowdown = row.get_best(reference).map(|(_, reference)| figure / reference);
        let comparison = slowdown.map_or_default(|slowdown| match (unit, goal) {
            (Unit::Bytes, _) => format!("{slowdown:.2}x the memory"),
            (_, Goal::Slowdown(_)) if reference == Side::NoBacklog => {
                format!("{slowdown:.2}x the time with no backlog")
            }
            (_, Goal::Slowdown(_) | Goal::Limit(_)) => format!("{slowdown:.2}x the time"),
            _ => format!("{:.2}x the speed", slowdown.recip()),
        });
        let (is_met, goal_text) = match goal {
            Goal::Speedup(goal) => {
                (slowdown.is_some_and(|it| it.recip() >= goal), format!("{goal:.2}x or more"))
            }
            Goal::Slowdown(goal) => {
                (slowdown.is_some_and(|it| it <= goal), format!("{goal:.2}x or less"))
            }
            Goal::Limit(goal) => (figure <= goal, format!("{} or less", format(goal))),
            Goal::Unspecified => (true, String::new()),
        };
        let goal_text = if is_met { goal_text } else { format!("**{goal_text}, missed**") };
        let alternative = row
            .get_best(if reference == Side::NoBacklog { Side::Peer } else { reference })
            .map_or_default(|(name, figure)| format!("{} ({name})", format(figure)));
        let no_backlog = row
            .get_best(Side::NoBacklog)
            .filter(|(_, figure)| figure.is_finite())
            .map_or_default(|(_, figure)| format(figure));
        self.format_cells([
            label,
            &format(figure),
            &alternative,
            &no_backlog,
            &comparison,
            &goal_text,
        ])
    }

    /// The last of `cells` is the goal.
    fn format_cells(self, cells: [&str; 6]) -> String {
        let visible_cells = match self {
            Self::Console => &cells[..],
            Self::Manual => &cells[..5],
        };
        format!("| {} |\n", visible_cells.join(" | "))
    }
}

/// The hardware and versions that the figures come from.
pub fn describe_setup(round_count: Option<usize>) -> Result<String> {
    let rounds = match round_count {
        Some(round_count) => format!("{round_count} rounds"),
        None => format!("{DEFAULT_ROUND_COUNT} rounds (for mixed loads, the worse of 2)"),
    };
    let cpu_info = fs::read_to_string("/proc/cpuinfo")?;
    let model =
        cpu_info.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let kernel: Vec<_> = kernel.trim().split('.').take(2).collect();
    let rustc = std::process::Command::new("rustc").arg("--version").output()?.stdout;
    let rustc = String::from_utf8(rustc)?;
    let versions = PEERS.map(|peer| {
        let (_, entry) = include_str!("../Cargo.lock")
            .split_once(&format!("name = \"{peer}\"\nversion = \""))?;
        Some(format!("{peer} {}", entry.split('"').next()?))
    });
    let versions =
        versions.into_iter().collect::<Option<Vec<_>>>().context("a peer is not in Cargo.lock")?;
    Ok(format!(
        "Medians of {rounds} on {} cores of an {}, with Linux {} and Rust {}.\nPeers: {}.\n",
        count_cores(),
        model.unwrap_or("unnamed processor"),
        kernel.join("."),
        rustc.split(' ').nth(1).unwrap_or_default(),
        versions.join(", "),
    ))
}
