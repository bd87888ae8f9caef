//! Runs a workload in a child process of this program.
//!
//! The CPU limit's state is process-wide, so only a new process is independent of earlier runs. A
//! process can also exit without draining a backlog.

use std::env;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::system::Load;
use crate::workloads::{mixed, scaling};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Job {
    Mixed { scenario: mixed::Scenario, protect_tick: bool },
    Scaling { dimension: scaling::Dimension, count: u64 },
}

#[derive(Serialize, Deserialize)]
struct ChildInput {
    job: Job,
    /// The parent's, so that a `Load` is the same amount of work in every process.
    calibration: Duration,
}

/// Runs `job` in `process_count` concurrent processes, and returns the figures of each.
pub fn run_in_children(job: Job, process_count: usize) -> Vec<Vec<f64>> {
    let input = ChildInput { job, calibration: Load::get_calibration() };
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg("--child").arg(serde_json::to_string(&input).unwrap()).stdout(Stdio::piped());
    let children = Vec::from_fn(process_count, |_| command.spawn().unwrap());
    // Every child exits before any result is checked, so that a panic can remove their cgroup.
    let outputs: Vec<_> = children.into_iter().map(|child| child.wait_with_output()).collect();
    let parse_figures = |output: std::process::Output| {
        assert!(output.status.success(), "a child process ended with {}", output.status);
        serde_json::from_slice(&output.stdout).unwrap()
    };
    outputs.into_iter().map(Result::unwrap).map(parse_figures).collect()
}

/// The body of a child process. `input` is the value of `--child`.
pub fn run_child(input: &str) -> Result<()> {
    let ChildInput { job, calibration } = serde_json::from_str(input)?;
    Load::set_calibration(calibration);
    let figures = match job {
        Job::Mixed { scenario, protect_tick } => {
            mixed::run_server(scenario, tickpool::Config::default().protect_tick(protect_tick))
        }
        Job::Scaling { dimension, count } => scaling::run_backlog(dimension, count),
    };
    println!("{}", serde_json::to_string(&figures)?);
    Ok(())
}
