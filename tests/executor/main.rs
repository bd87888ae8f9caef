//! Async functions inside the tick.

mod budget;
mod functions;
mod memory;
mod properties;
mod shutdown;
#[path = "../support/mod.rs"]
mod support;
mod timers;

use tickpool::{ManualClock, TickExecutor};

type Events = Vec<&'static str>;

fn make_executor() -> (TickExecutor<Events>, ManualClock) {
    let clock = ManualClock::new();
    (TickExecutor::with_clock(&clock), clock)
}

fn run_tick(executor: &mut TickExecutor<Events>) -> Events {
    let mut events = Events::new();
    executor.tick(&mut events);
    events
}
