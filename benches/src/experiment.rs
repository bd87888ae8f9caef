//! Runs contenders in interleaved rounds, and compares their medians.

use std::rc::Rc;
use std::time::Duration;

use crate::cgroup::Quota;
use crate::driver::{Driver, PeerDriver, Submission, TickpoolDriver};
use crate::kinds::TaskKind;
use crate::peers::{Peer, for_each_peer};
use crate::system::{count_cores, wait_for_other_threads};

/// The goal for rows on which all pools should be equally fast.
pub const PARITY: Goal = Goal::Speedup(0.9);
pub const DEFAULT_ROUND_COUNT: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Nanoseconds,
    Bytes,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Tickpool,
    /// tickpool, with each tick's tasks added through `batch`.
    Batched,
    /// Another pool, or another way to use tickpool.
    Peer,
    /// A peer with one thread for each core, where that has a row of its own.
    PeerPerCore,
    /// tickpool in the same loop, with no backlog.
    NoBacklog,
}

#[derive(Clone, Copy)]
pub enum Goal {
    /// The reference's figure, divided by tickpool's, is at least this.
    Speedup(f64),
    /// tickpool's figure, divided by the reference's, is at most this.
    Slowdown(f64),
    /// tickpool's figure is at most this.
    Limit(f64),
    /// The row is only informative.
    Unspecified,
}

/// One row of the table. A lower figure is better.
#[derive(Clone)]
pub struct Metric {
    pub label: String,
    /// Which of a round's figures it shows.
    pub figure_index: usize,
    /// The side whose figure it judges.
    pub subject: Side,
    /// The side whose best figure the subject is compared with.
    pub reference: Side,
    pub unit: Unit,
    pub goal: Goal,
}

impl Metric {
    pub fn new(label: impl Into<String>, figure_index: usize, goal: Goal) -> Self {
        Self {
            label: label.into(),
            figure_index,
            subject: Side::Tickpool,
            reference: Side::Peer,
            unit: Unit::Nanoseconds,
            goal,
        }
    }

    /// For the first of a round's figures.
    pub fn with_goal(label: impl Into<String>, goal: Goal) -> Self {
        Self::new(label, 0, goal)
    }
}

pub struct Contender {
    pub side: Side,
    pub name: String,
    default_round_count: usize,
    run_round: Box<dyn Fn() -> Vec<f64>>,
}

/// Gets a function that makes a fresh pool, and returns one round's figures.
pub type Workload = Rc<dyn Fn(&dyn Fn() -> Box<dyn Driver>) -> Vec<f64>>;

impl Contender {
    pub fn new(
        side: Side,
        name: impl Into<String>,
        run_round: impl Fn() -> Vec<f64> + 'static,
    ) -> Self {
        Self {
            side,
            name: name.into(),
            default_round_count: DEFAULT_ROUND_COUNT,
            run_round: Box::new(run_round),
        }
    }

    pub fn with_default_round_count(self, default_round_count: usize) -> Self {
        Self { default_round_count, ..self }
    }

    pub fn with_driver<D: Driver + 'static>(
        side: Side,
        name: impl Into<String>,
        workload: &Workload,
        make_driver: impl Fn() -> D + 'static,
    ) -> Self {
        let workload = workload.clone();
        Self::new(side, name, move || workload(&|| Box::new(make_driver())))
    }

    pub fn for_tickpool<K: TaskKind>(
        thread_limit: usize,
        kind: fn() -> K,
        workload: &Workload,
    ) -> Self {
        Self::with_driver(Side::Tickpool, "tickpool", workload, move || {
            TickpoolDriver::new(thread_limit, kind(), Submission::Individual)
        })
    }

    pub fn for_peers<K: TaskKind>(
        side: Side,
        thread_count: usize,
        kind: fn() -> K,
        workload: &Workload,
    ) -> Vec<Self> {
        for_each_peer!(P => {
            let name = format!("{}, {thread_count}", P::NAME);
            Self::with_driver(side, name, workload, move || PeerDriver::<P, K>::new(thread_count, kind()))
        })
    }
}

/// The thread counts that a careful user of a peer would try.
pub fn get_thread_counts() -> Vec<usize> {
    let mut counts = vec![8, count_cores(), (count_cores() - 1).max(1)];
    counts.sort_unstable();
    counts.dedup();
    counts
}

pub struct Experiment {
    pub metrics: Vec<Metric>,
    pub contenders: Vec<Contender>,
    pub quota: Option<Quota>,
}

/// A metric's median for each contender.
pub struct Row {
    pub metric: Metric,
    pub figures: Vec<(Side, String, f64)>,
}

impl Experiment {
    pub fn new(metrics: impl Into<Vec<Metric>>, contenders: Vec<Contender>) -> Self {
        Self { metrics: metrics.into(), contenders, quota: None }
    }

    /// tickpool and every peer, all limited to `thread_count`.
    pub fn with_equal_limits<K: TaskKind>(
        metric: Metric,
        thread_count: usize,
        kind: fn() -> K,
        workload: Workload,
    ) -> Self {
        let mut contenders = vec![Contender::for_tickpool(thread_count, kind, &workload)];
        contenders.extend(Contender::for_peers(Side::Peer, thread_count, kind, &workload));
        Self::new([metric], contenders)
    }

    /// tickpool with its defaults, and every peer with each of `kinds` and each thread count.
    pub fn with_tuned_peers<K: TaskKind>(
        metric: Metric,
        kinds: &[fn() -> K],
        workload: Workload,
    ) -> Self {
        let mut contenders = vec![Contender::for_tickpool(8, kinds[0], &workload)];
        for thread_count in get_thread_counts() {
            for &kind in kinds {
                contenders.extend(Contender::for_peers(Side::Peer, thread_count, kind, &workload));
            }
        }
        Self::new([metric], contenders)
    }

    /// Adds a row for the same workload with `batch`.
    pub fn add_batched_row<K: TaskKind>(mut self, kind: fn() -> K, workload: &Workload) -> Self {
        let label = format!("{}, with `batch`", self.metrics[0].label);
        self.metrics.push(Metric { label, subject: Side::Batched, ..self.metrics[0].clone() });
        let make_driver = move || TickpoolDriver::new(8, kind(), Submission::Batched);
        self.contenders.push(Contender::with_driver(
            Side::Batched,
            "tickpool",
            workload,
            make_driver,
        ));
        self
    }

    /// Adds a row for another of the figures that the workload gives.
    pub fn add_row(mut self, metric: Metric) -> Self {
        self.metrics.push(metric);
        self
    }

    /// `round_count` overrides each contender's default.
    ///
    /// After the first round, a peer that is over twice the best of its side on every metric is not
    /// run again. It keeps the figures of that round.
    pub fn run_rounds(&self, round_count: Option<usize>) -> Vec<Row> {
        let mut results = vec![Vec::<Vec<f64>>::new(); self.contenders.len()];
        let mut active: Vec<_> = (0..results.len()).collect();
        for round in 0.. {
            active.retain(|&index| {
                round < round_count.unwrap_or(self.contenders[index].default_round_count)
            });
            if active.is_empty() {
                break;
            }
            for &index in &active {
                results[index].push((self.contenders[index].run_round)());
                wait_for_other_threads();
            }
            if round == 0 {
                active.retain(|&index| self.is_competitive(index, &results));
            }
            active.rotate_left(1);
        }
        let make_row = |metric: &Metric| {
            let get_figure = |(contender, rounds): (&Contender, &Vec<Vec<f64>>)| {
                let figures = rounds.iter().map(|round| round[metric.figure_index]).collect();
                (contender.side, contender.name.clone(), get_quantile(figures, 0.5))
            };
            Row {
                metric: metric.clone(),
                figures: self.contenders.iter().zip(&results).map(get_figure).collect(),
            }
        };
        self.metrics.iter().map(make_row).collect()
    }

    fn is_competitive(&self, index: usize, results: &[Vec<Vec<f64>>]) -> bool {
        self.metrics.iter().any(|metric| {
            let get_figure = |index: usize| results[index][0][metric.figure_index];
            let mut same_side = (0..results.len())
                .filter(|&other| self.contenders[other].side == self.contenders[index].side);
            same_side.all(|other| get_figure(index) <= 2.0 * get_figure(other))
        })
    }
}

impl Row {
    pub fn get_best(&self, side: Side) -> Option<(&str, f64)> {
        let figures = self.figures.iter().filter(|figure| figure.0 == side);
        figures.map(|figure| (&*figure.1, figure.2)).min_by(|a, b| a.1.total_cmp(&b.1))
    }
}

pub fn get_quantile(mut figures: Vec<f64>, quantile: f64) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[((figures.len() as f64 * quantile) as usize).min(figures.len() - 1)]
}

pub fn to_nanos(time: Duration) -> f64 {
    time.as_nanos() as f64
}
