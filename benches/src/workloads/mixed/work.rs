//! What the tasks of a mixed load do.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::system::Load;

/// Work runs in steps of at most this long, so that an unfinished task counts in part, and so that
/// a run can end promptly.
const MAX_STEP_TIME: Duration = Duration::from_millis(1);
const BUFFERS_PER_STEP: usize = 16;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Work {
    Compute(Duration),
    /// Computes, and allocates buffers of 64 B to 8 KiB that the main thread frees.
    Allocate(Duration),
    Block(Duration),
    ComputeThenBlock(Duration, Duration),
    BlockThenCompute(Duration, Duration),
}

impl Work {
    /// The times for which it blocks, computes and blocks again.
    fn get_phases(self) -> [Duration; 3] {
        match self {
            Self::Compute(time) | Self::Allocate(time) => [Duration::ZERO, time, Duration::ZERO],
            Self::Block(time) => [time, Duration::ZERO, Duration::ZERO],
            Self::ComputeThenBlock(compute, block) => [Duration::ZERO, compute, block],
            Self::BlockThenCompute(block, compute) => [block, compute, Duration::ZERO],
        }
    }

    pub(super) fn get_duration(self) -> Duration {
        self.get_phases().into_iter().sum()
    }

    pub(super) fn count_steps(self) -> u32 {
        let [_, compute_time, _] = self.get_phases();
        (compute_time.div_duration_f64(MAX_STEP_TIME).ceil() as u32).max(1)
    }

    /// Calls `on_step` after each step, and returns early once `is_stopped` is set.
    pub(super) fn run_steps(self, is_stopped: &AtomicBool, on_step: impl Fn()) -> Vec<Vec<u8>> {
        let [initial_sleep, compute_time, final_sleep] = self.get_phases();
        let step = Load::from_duration(compute_time / self.count_steps());
        let sleep_unless_stopped = |time| {
            if !is_stopped.load(Relaxed) {
                thread::sleep(time);
            }
        };
        let mut buffers = Vec::new();
        sleep_unless_stopped(initial_sleep);
        for _ in (0..self.count_steps()).take_while(|_| !is_stopped.load(Relaxed)) {
            step.run();
            if let Self::Allocate(_) = self {
                let sizes = (0..BUFFERS_PER_STEP).map(|index| 64 << (index % 8));
                buffers.extend(sizes.map(|size| black_box(vec![1; size])));
            }
            on_step();
        }
        sleep_unless_stopped(final_sleep);
        buffers
    }
}
