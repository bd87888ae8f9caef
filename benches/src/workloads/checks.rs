//! Rounds of checks and parallel loops, beside rayon, micropool and forte, which walk a slice.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use tickpool::{CheckQueue, CheckQueueConfig, task};

use super::loops::measure_median;
use crate::driver::make_pool;
use crate::experiment::{Contender, Experiment, Metric, Side};
use crate::peers::{Peer, Rayon};
use crate::system::{Load, count_cores, measure_time};

const CHECKS_PER_ADDITION: usize = 30;

static FORTE: forte::ThreadPool = forte::ThreadPool::new();

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Additions of 30 fallible checks.
    Round,
    ForEach,
    /// The same, beside a tickpool that has a backlog of 2 ms CPU tasks.
    ForEachBesideBacklog,
}

/// Runs `measure` while a pool always has CPU tasks waiting.
fn run_beside_backlog(measure: impl FnOnce() -> f64) -> f64 {
    let pool = make_pool::<()>(8);
    let is_stopped = Arc::new(AtomicBool::new(false));
    let load = Load::from_duration(Duration::from_millis(2));
    for is_stopped in vec![is_stopped.clone(); 1000 * count_cores()] {
        pool.add_task(task(move || (!is_stopped.load(Relaxed)).then(|| load.run()))).unwrap();
    }
    let nanos = measure();
    is_stopped.store(true, Relaxed);
    nanos
}

fn split_with_forte(
    worker: &forte::Worker,
    items: &mut [u64],
    chunk_size: usize,
    check: &(impl Fn(&mut u64) -> Result<(), u64> + Sync),
) -> Result<(), u64> {
    if items.len() <= chunk_size {
        return items.iter_mut().try_for_each(check);
    }
    let (left, right) = items.split_at_mut(items.len() / 2);
    let (left, right) = worker.join(
        |worker| split_with_forte(worker, left, chunk_size, check),
        |worker| split_with_forte(worker, right, chunk_size, check),
    );
    left.and(right)
}

pub fn compare_checks(
    metric: Metric,
    shape: Shape,
    item_count: usize,
    check_nanos: u64,
) -> Experiment {
    match check_nanos {
        0 => compare_with_work(metric, shape, item_count, || ()),
        _ => {
            let load = Load::from_duration(Duration::from_nanos(check_nanos));
            compare_with_work(metric, shape, item_count, move || load.run())
        }
    }
}

/// Each check counts its runs in its item. Every pool has its default number of threads.
fn compare_with_work(
    metric: Metric,
    shape: Shape,
    item_count: usize,
    work: impl Fn() + Copy + Send + Sync + 'static,
) -> Experiment {
    let check = move |item: &mut u64| {
        work();
        *item += 1;
        if *black_box(item) == u64::MAX { Err(0) } else { Ok(()) }
    };
    let measure_rounds = move |run_round: &dyn Fn(&mut [u64]) -> Result<(), u64>| {
        let mut items = vec![0; item_count];
        let mut round_count = 0;
        let mut measure = || {
            measure_median(|| {
                thread::sleep(Duration::from_millis(1));
                round_count += 1;
                measure_time(|| run_round(&mut items).unwrap())
            })
        };
        let nanos = if shape == Shape::ForEachBesideBacklog {
            run_beside_backlog(measure)
        } else {
            measure()
        };
        assert!(items.iter().all(|&run_count| run_count == round_count));
        vec![nanos]
    };
    let mut contenders = vec![
        Contender::new(Side::Tickpool, "tickpool", move || {
            let queue = CheckQueue::from_config(CheckQueueConfig::default()).unwrap();
            measure_rounds(&|items| match shape {
                Shape::Round => queue.run(|control| {
                    for addition in items.chunks_mut(CHECKS_PER_ADDITION) {
                        control.add(addition.iter_mut().map(|item| move || check(item)));
                    }
                    Ok(())
                }),
                Shape::ForEach | Shape::ForEachBesideBacklog => {
                    queue.for_each(items, |item| check(item).unwrap());
                    Ok(())
                }
            })
        }),
        Contender::new(Side::Peer, "rayon", move || {
            use rayon::prelude::*;
            let pool = Rayon::new(count_cores()).0;
            measure_rounds(&|items| pool.install(|| items.par_iter_mut().try_for_each(check)))
        }),
    ];
    for chunk_size in [item_count.div_ceil(count_cores()), 128] {
        contenders.push(Contender::new(Side::Peer, "micropool", move || {
            use micropool::iter::*;
            let pool = micropool::ThreadPoolBuilder::default().build();
            measure_rounds(&|items| {
                items
                    .par_iter_mut()
                    .with_thread_pool(pool.split_per(chunk_size))
                    .try_for_each(check)
            })
        }));
    }
    contenders.push(Contender::new(Side::Peer, "forte", move || {
        FORTE.resize_to_available();
        let figures = measure_rounds(&|items| {
            FORTE.with_worker(|worker| split_with_forte(worker, items, 32, &check))
        });
        FORTE.depopulate();
        figures
    }));
    Experiment::new([metric], contenders)
}
