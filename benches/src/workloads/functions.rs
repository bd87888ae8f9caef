//! Async functions that each await three tasks, beside tokio's `LocalSet` and `spawn_blocking`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use tickpool::{TickExecutor, task};
use tokio::task::{LocalSet, spawn_blocking, yield_now};

use super::loops::measure_median;
use crate::driver::{World, make_pool};
use crate::experiment::{Contender, Experiment, Metric, Side, get_thread_counts};
use crate::peers::{Peer, TokioBlocking};
use crate::system::read_thread_cpu_time;

const TICK_PAUSE: Duration = Duration::from_millis(2);

/// The main thread's CPU time per function, less that of the sleeps, which are the same for all.
/// `run_functions` calls its argument between ticks.
fn measure_functions(
    function_count: u64,
    mut run_functions: impl FnMut(&mut dyn FnMut()) -> World,
) -> Vec<f64> {
    let nanos = measure_median(|| {
        let (start, mut sleep_cost) = (read_thread_cpu_time(), Duration::ZERO);
        let world = run_functions(&mut || {
            let before = read_thread_cpu_time();
            thread::sleep(TICK_PAUSE);
            sleep_cost += read_thread_cpu_time() - before;
        });
        world.check_sum(function_count);
        read_thread_cpu_time() - start - sleep_cost
    });
    vec![nanos / function_count as f64]
}

fn run_on_tickpool(function_count: u64) -> Vec<f64> {
    let (pool, mut executor) = (make_pool::<()>(8), TickExecutor::<World>::new());
    let submitter = Rc::new(pool.submitter());
    measure_functions(function_count, |pause| {
        let mut world = World::default();
        for mut number in 0..function_count {
            let submitter = submitter.clone();
            executor.spawn(async move |context| {
                for _ in 0..3 {
                    number = submitter.spawn(task(move || number)).unwrap().await.unwrap();
                }
                context.with_state(|world| world.record_number(number));
            });
        }
        while (executor.tick(&mut world), world.count < function_count).1 {
            pause();
        }
        world
    })
}

/// With `is_ticked`, the set is driven between pauses. Otherwise it runs until all are done.
fn run_on_tokio(function_count: u64, thread_count: usize, is_ticked: bool) -> Vec<f64> {
    let peer = TokioBlocking::new(thread_count);
    measure_functions(function_count, |pause| {
        let (set, shared) =
            (LocalSet::new(), Rc::new((RefCell::new(World::default()), Cell::new(0_u64))));
        for mut number in 0..function_count {
            let shared = shared.clone();
            set.spawn_local(async move {
                for _ in 0..3 {
                    shared.1.update(|step_count| step_count + 1);
                    number = spawn_blocking(move || number).await.unwrap();
                }
                shared.1.update(|step_count| step_count + 1);
                shared.0.borrow_mut().record_number(number);
            });
        }
        // One poll of the set runs only some of the woken functions.
        let poll_woken = async || {
            let mut step_count = None;
            while step_count.replace(shared.1.get()) != Some(shared.1.get()) {
                yield_now().await;
            }
        };
        while is_ticked
            && (
                set.block_on(peer.0.runtime(), poll_woken()),
                shared.0.borrow().count < function_count,
            )
                .1
        {
            pause();
        }
        peer.0.runtime().block_on(set);
        shared.0.take()
    })
}

pub fn compare_functions(metric: Metric, function_count: u64) -> Experiment {
    let mut contenders =
        vec![Contender::new(Side::Tickpool, "tickpool", move || run_on_tickpool(function_count))];
    for count in get_thread_counts() {
        contenders.extend([true, false].map(|is_ticked| {
            let name = format!("tokio LocalSet, {count}");
            Contender::new(Side::Peer, name, move || run_on_tokio(function_count, count, is_ticked))
        }));
    }
    Experiment::new([metric], contenders)
}
