//! The results as Markdown.

use std::fs;

use anyhow::{Context, Result};

use crate::experiment::{Goal, Row, Side, Unit};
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

pub const TABLE_HEADER: &str = "\n| Row | tickpool | Best peer, threads | No backlog | Result | Goal |\n| --- | --- | --- | --- | --- | --- |\n";

pub fn format_amount(figure: f64, unit: Unit) -> String {
    let (figure, suffix) = match unit {
        Unit::Bytes => (figure, "B"),
        _ if figure < 1e3 => (figure, "ns"),
        _ if figure < 1e6 => (figure / 1e3, "µs"),
        _ => (figure / 1e6, "ms"),
    };
    format!("{figure:.*} {suffix}", usize::from(figure < 100.0))
}

pub fn format_group(group: &str) -> String {
    format!("| *{group}* | | | | | |\n")
}

pub fn format_row(row: &Row) -> String {
    let format = |figure| format_amount(figure, row.metric.unit);
    let get_best =
        |side| row.get_best(side).expect("the row has a contender of each side that it names");
    let (_, figure) = get_best(row.metric.subject);
    let (peer_side, result, is_met, goal) = match row.metric.goal {
        Goal::Speedup(side, goal) => {
            let speedup = get_best(side).1 / figure;
            (
                side,
                format!("{speedup:.2}x the peer's speed"),
                speedup >= goal,
                format!("{goal}x or more"),
            )
        }
        Goal::Slowdown(goal) => {
            let slowdown = figure / get_best(Side::NoBacklog).1;
            (
                Side::Peer,
                format!("{slowdown:.2}x the time"),
                slowdown <= goal,
                format!("{goal}x or less"),
            )
        }
        Goal::Limit(goal) => {
            (Side::Peer, format(figure), figure <= goal, format!("{} or less", format(goal)))
        }
    };
    let result = if is_met { result } else { format!("**{result}, missed**") };
    let peer = row
        .get_best(peer_side)
        .map_or_default(|(name, figure)| format!("{} ({name})", format(figure)));
    let no_backlog = row
        .get_best(Side::NoBacklog)
        .filter(|it| it.1.is_finite())
        .map_or_default(|it| format(it.1));
    format!(
        "| {} | {} | {peer} | {no_backlog} | {result} | {goal} |\n",
        row.metric.label,
        format(figure)
    )
}

/// The hardware and versions that the figures come from.
pub fn describe_setup(rounds: usize) -> Result<String> {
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
        "Medians of {rounds} rounds on {} cores of an {}, with Linux {} and Rust {}.\nPeers: {}.\n",
        count_cores(),
        model.unwrap_or("unnamed processor"),
        kernel.join("."),
        rustc.split(' ').nth(1).unwrap_or_default(),
        versions.join(", "),
    ))
}
