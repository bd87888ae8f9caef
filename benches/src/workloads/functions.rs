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
        let start = read_thread_cpu_time();
        let mut sleep_cost = Duration::ZERO;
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
    let pool = make_pool::<()>(8);
    let mut executor = TickExecutor::<World>::new();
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
        executor.tick(&mut world);
        while world.count < function_count {
            pause();
            executor.tick(&mut world);
        }
        world
    })
}

/// How tokio's `LocalSet` is driven.
#[derive(Clone, Copy, PartialEq)]
enum Polling {
    BetweenPauses,
    UntilDone,
}

#[derive(Default)]
struct SharedState {
    world: RefCell<World>,
    step_count: Cell<u64>,
}

fn run_on_tokio(function_count: u64, thread_count: usize, polling: Polling) -> Vec<f64> {
    let peer = TokioBlocking::new(thread_count);
    measure_functions(function_count, |pause| {
        let set = LocalSet::new();
        let shared = Rc::new(SharedState::default());
        for mut number in 0..function_count {
            let shared = shared.clone();
            set.spawn_local(async move {
                for _ in 0..3 {
                    shared.step_count.update(|step_count| step_count + 1);
                    number = spawn_blocking(move || number).await.unwrap();
                }
                shared.step_count.update(|step_count| step_count + 1);
                shared.world.borrow_mut().record_number(number);
            });
        }
        // One poll of the set runs only some of the woken functions.
        let poll_woken = async || {
            let mut step_count = None;
            while step_count.replace(shared.step_count.get()) != Some(shared.step_count.get()) {
                yield_now().await;
            }
        };
        if polling == Polling::BetweenPauses {
            set.block_on(peer.0.runtime(), poll_woken());
            while shared.world.borrow().count < function_count {
                pause();
                set.block_on(peer.0.runtime(), poll_woken());
            }
        }
        peer.0.runtime().block_on(set);
        shared.world.take()
    })
}

pub fn compare_functions(metric: Metric, function_count: u64) -> Experiment {
    let mut contenders =
        vec![Contender::new(Side::Tickpool, "tickpool", move || run_on_tickpool(function_count))];
    for count in get_thread_counts() {
        contenders.extend([Polling::BetweenPauses, Polling::UntilDone].map(|polling| {
            let name = format!("tokio LocalSet, {count}");
            Contender::new(Side::Peer, name, move || run_on_tokio(function_count, count, polling))
        }));
    }
    Experiment::new([metric], contenders)
}
