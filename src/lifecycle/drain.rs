//! Ticks a shutdown's members until none has pending work, or time, left.
//!
//! Each member has the whole timeout on its own clock. While any member waits for something
//! that takes real time, simulated clocks follow real time. Otherwise they jump to their next timer.

use std::thread;
use std::time::Duration;

use super::participant::{NextWork, Participant};
use crate::clock::Time;
use crate::sync::park;
use crate::unwind::FirstPanic;

/// The pause between two checks for progress that nothing notifies a shutdown of.
pub(crate) const STALL_INTERVAL: Duration = Duration::from_micros(100);
/// In simulated time, a tick that lowers the number of pending tasks is free. Any other takes this
/// long, which is less than a round trip through a real worker.
const MIN_SIMULATED_TICK: Duration = Duration::from_micros(10);
/// It takes at least this fraction of the time so far, so that an endless task reaches any deadline.
const SIMULATED_TICK_DIVISOR: u32 = 5000;

type Members<'m, 'p, S> = [&'p mut (dyn Participant<S> + 'm)];

pub(super) fn drain_members<S>(
    state: &mut S,
    members: &mut Members<'_, '_, S>,
    deadlines: &[Time],
    panic: &mut FirstPanic,
) {
    let waiters: Vec<_> = members.iter().map(|member| member.get_waiters()).collect();
    let _registrations: Vec<_> = waiters.iter().map(|waiters| waiters.register_thread()).collect();
    let mut lowest_pending = count_pending(members, deadlines);
    let mut simulated_time = Duration::ZERO;
    while count_pending(members, deadlines) > 0 {
        let previous_ended_count = count_ended(members);
        for member in members.iter_mut() {
            panic.catch(|| member.run_tick(state));
        }
        let tick_time = MIN_SIMULATED_TICK.max(simulated_time / SIMULATED_TICK_DIVISOR);
        let wait = find_wait(members, deadlines, tick_time);
        // Read last, so that any later progress unparks this thread.
        let pending_count = count_pending(members, deadlines);
        if pending_count < lowest_pending || pending_count == 0 {
            lowest_pending = pending_count;
            continue;
        }
        let step = match wait {
            Wait::Simulated(step) => step,
            Wait::Real(timeout) => {
                let start = Time::now();
                if !timeout.is_zero() {
                    park(Some(timeout));
                } else if count_ended(members) == previous_ended_count {
                    thread::sleep(STALL_INTERVAL);
                }
                Time::now().since(start)
            }
        };
        simulated_time = simulated_time.saturating_add(step);
        advance_clocks(members, deadlines, step);
    }
}

fn count_ended<S>(members: &Members<'_, '_, S>) -> u64 {
    members.iter().map(|member| member.ended_count()).sum()
}

/// The pending work of the members that have time left. All ended counts are read before any accepted
/// count, so a task that adds one to another member and then ends cannot make the sum 0.
fn count_pending<S>(members: &Members<'_, '_, S>, deadlines: &[Time]) -> u64 {
    let with_time = members.iter().zip(deadlines).filter(|&(it, &end)| it.clock().now() < end);
    let ended_counts: Vec<_> = with_time.map(|(it, _)| (it, it.ended_count())).collect();
    ended_counts.iter().map(|(it, ended)| it.accepted_count().saturating_sub(*ended)).sum()
}

enum Wait {
    Real(Duration),
    Simulated(Duration),
}

/// How long it is until any member needs a tick or reaches its deadline.
fn find_wait<S>(members: &mut Members<'_, '_, S>, deadlines: &[Time], tick_time: Duration) -> Wait {
    let mut real_wait = Duration::MAX;
    let mut simulated_wait = Duration::MAX;
    let mut has_real_work = false;
    for (member, &deadline) in members.iter_mut().zip(deadlines) {
        let clock = member.clock();
        let now = clock.now();
        if now >= deadline {
            continue;
        }
        let wait = match member.get_next_work() {
            NextWork::Now => Duration::ZERO,
            NextWork::At(time) => time.min(deadline).since(now),
        };
        if clock.is_simulated() {
            simulated_wait = simulated_wait.min(wait);
        } else {
            real_wait = real_wait.min(wait);
        }
        has_real_work |= member.waits_in_real_time();
    }
    if has_real_work || simulated_wait == Duration::MAX {
        Wait::Real(real_wait.min(simulated_wait))
    } else if simulated_wait.is_zero() {
        Wait::Simulated(tick_time)
    } else {
        Wait::Simulated(simulated_wait)
    }
}

fn advance_clocks<S>(members: &Members<'_, '_, S>, deadlines: &[Time], step: Duration) {
    // Members may share a clock, so every target is computed before any clock moves.
    let targets: Vec<_> = members.iter().map(|member| member.clock().now().after(step)).collect();
    for ((member, target), &deadline) in members.iter().zip(targets).zip(deadlines) {
        member.clock().advance_to(target.min(deadline));
    }
}
