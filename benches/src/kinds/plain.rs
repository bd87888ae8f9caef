//! Tasks without options.

use std::thread;
use std::time::Duration;

use tickpool::{TaskOptions, task};

use super::{TaskKind, TaskSink};
use crate::driver::World;
use crate::peers::{Peer, PeerLink};
use crate::system::Load;

/// A closure that calls this function.
#[derive(Clone, Copy)]
pub struct PlainTask<F>(pub F);

impl<F: Fn() + Copy + Send + 'static> PlainTask<F> {
    #[inline]
    fn make_job(self, number: u64) -> impl FnOnce() -> u64 + Send {
        move || {
            (self.0)();
            number
        }
    }
}

impl<F: Fn() + Copy + Send + 'static> TaskKind for PlainTask<F> {
    type Message = u64;

    #[inline]
    fn add_task(&mut self, pool: &mut impl TaskSink, number: u64) {
        let task = task(self.make_job(number)).on_completed(World::record_result);
        pool.submit_task(task, TaskOptions::new());
    }

    #[inline]
    fn spawn_task(&mut self, link: &PeerLink<impl Peer, u64>, number: u64) {
        link.spawn(self.make_job(number));
    }
}

pub fn make_empty() -> impl TaskKind {
    PlainTask(|| ())
}

pub fn make_computing<const MICROS: u64>() -> impl TaskKind {
    let load = Load::from_duration(Duration::from_micros(MICROS));
    PlainTask(move || load.run())
}

/// Each task blocks for 2 ms.
pub fn make_blocking() -> impl TaskKind {
    PlainTask(|| thread::sleep(Duration::from_millis(2)))
}
