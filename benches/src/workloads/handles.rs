//! A frame of tasks whose results go to handles, beside the peers' handles.

use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tickpool::task;

use super::loops::run_frames;
use crate::driver::{Driver, World, make_pool};
use crate::experiment::{Contender, Experiment, Metric, Side, get_thread_counts};
use crate::peers::{Bevy, Peer, ThreadPool, TokioBlocking};

/// Polls every outstanding handle in each drain.
struct HandleDriver<F, H> {
    spawn_task: F,
    try_take: fn(&mut H) -> Option<u64>,
    handles: Vec<H>,
}

impl<F: Fn(u64) -> H, H> HandleDriver<F, H> {
    fn new(spawn_task: F, try_take: fn(&mut H) -> Option<u64>) -> Self {
        Self { spawn_task, try_take, handles: Vec::new() }
    }
}

impl<F: Fn(u64) -> H, H> Driver for HandleDriver<F, H> {
    fn add_tasks(&mut self, numbers: Range<u64>) {
        self.handles.extend(numbers.map(&self.spawn_task));
    }

    fn drain_results(&mut self, world: &mut World) {
        self.handles.retain_mut(|handle| {
            let Some(number) = (self.try_take)(handle) else { return true };
            world.record_number(number);
            false
        });
    }
}

fn poll_once<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
    match Pin::new(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

pub fn compare_handles(metric: Metric, task_count: u64) -> Experiment {
    let workload = &run_frames(task_count);
    let mut contenders = vec![Contender::with_driver(Side::Tickpool, "tickpool", workload, || {
        let pool = make_pool::<()>(8);
        HandleDriver::new(
            move |number| pool.spawn(task(move || number)).unwrap(),
            |it| it.try_take()?.ok(),
        )
    })];
    for count in get_thread_counts() {
        contenders.extend([
            Contender::with_driver(
                Side::Peer,
                format!("tokio blocking, {count}"),
                workload,
                move || {
                    let peer = TokioBlocking::new(count);
                    HandleDriver::new(
                        move |number| peer.0.runtime().spawn_blocking(move || number),
                        |it| poll_once(it)?.ok(),
                    )
                },
            ),
            Contender::with_driver(
                Side::Peer,
                format!("bevy_tasks, {count}"),
                workload,
                move || {
                    let peer = Bevy::new(count);
                    HandleDriver::new(move |number| peer.0.spawn(async move { number }), poll_once)
                },
            ),
            Contender::with_driver(
                Side::Peer,
                format!("threadpool and oneshot, {count}"),
                workload,
                move || {
                    let peer = ThreadPool::new(count);
                    let spawn_task = move |number| {
                        let (sender, receiver) = oneshot::channel();
                        peer.spawn(move || sender.send(number).unwrap());
                        receiver
                    };
                    HandleDriver::new(spawn_task, |receiver| receiver.try_recv().ok())
                },
            ),
        ]);
    }
    Experiment::new([metric], contenders)
}
