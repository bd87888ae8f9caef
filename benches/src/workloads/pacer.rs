//! The 50 Hz schedule of the server loops.

use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tickpool::Ticker;

pub const TICK_PERIOD: Duration = Duration::from_millis(20);

/// How a loop waits for its next tick. Only a `Ticker` tells the CPU limit when that is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Pacing {
    Ticker,
    Sleep,
}

pub struct Pacer {
    pacing: Pacing,
    ticker: Ticker,
    due_at: Instant,
}

impl Pacer {
    pub fn new(pacing: Pacing) -> Self {
        Self { pacing, ticker: Ticker::new(TICK_PERIOD), due_at: Instant::now() }
    }

    /// Waits for the next tick and runs `body`. Returns the time from the due time to the end.
    pub fn run_tick(&mut self, body: impl FnOnce()) -> Duration {
        match self.pacing {
            Pacing::Ticker => {
                // A skipped tick was due too, and counts as that much later.
                let info = self.ticker.wait_for_tick();
                self.due_at = info.scheduled_at - TICK_PERIOD * info.skipped_count as u32;
            }
            Pacing::Sleep => thread::sleep(self.due_at.saturating_duration_since(Instant::now())),
        }
        body();
        let latency = self.due_at.elapsed();
        self.due_at += TICK_PERIOD.max(latency);
        latency
    }
}
