//! The permits of one group, and the turns of the pools that share it.
//!
//! A task takes a permit as it starts, and a release notifies every waiting pool. That alone would let
//! the releasing pool win every time, since its worker is awake. So a release also reserves the permit
//! for the pool that has waited longest. The reservation must end, because that pool's workers may
//! all be waiting for a task of this group in another pool.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::gate::GateState;
use super::listener::Listener;
use crate::clock::Time;

/// A pool's first reservation. It doubles each time that the pool misses one and asks again, so a
/// pool gets its turn however long its other tasks are.
const FIRST_RESERVATION: Duration = Duration::from_millis(25);

/// A pool that has been refused since it last got a permit.
struct Contender {
    pool: Weak<dyn Listener>,
    /// Whether it has been refused since its last turn.
    is_waiting: bool,
    next_reservation: Duration,
}

#[derive(Default)]
pub(super) struct GroupPermits {
    held_count: usize,
    /// In the order of their turns.
    contenders: Vec<Contender>,
    reservation: Option<(Weak<dyn Listener>, Time)>,
}

fn is_same_pool(a: &Weak<dyn Listener>, b: &Arc<dyn Listener>) -> bool {
    std::ptr::addr_eq(a.as_ptr(), Arc::as_ptr(b))
}

impl GroupPermits {
    pub(super) fn acquire_permit(&mut self, limit: usize, pool: &Arc<dyn Listener>) -> GateState {
        self.reservation.take_if(|(owner, end)| is_same_pool(owner, pool) || *end < Time::now());
        let index = self.contenders.iter().position(|other| is_same_pool(&other.pool, pool));
        if self.held_count + usize::from(self.reservation.is_some()) < limit {
            self.held_count += 1;
            if let Some(index) = index {
                self.contenders.remove(index);
            }
            return GateState::Open;
        }
        match index {
            Some(index) => self.contenders[index].is_waiting = true,
            None => self.contenders.push(Contender {
                pool: Arc::downgrade(pool),
                is_waiting: true,
                next_reservation: FIRST_RESERVATION,
            }),
        }
        match &self.reservation {
            Some((_, end)) => GateState::ClosedFor(end.since(Time::now())),
            None => GateState::Closed,
        }
    }

    /// Returns the other pools that wait.
    pub(super) fn release_permit(&mut self, pool: &Arc<dyn Listener>) -> Vec<Arc<dyn Listener>> {
        self.held_count -= 1;
        self.contenders.retain(|other| other.pool.strong_count() > 0);
        let others = self.contenders.iter().filter(|other| !is_same_pool(&other.pool, pool));
        let waiting = others.filter(|other| other.is_waiting);
        let notified: Vec<_> = waiting.filter_map(|other| other.pool.upgrade()).collect();
        if !notified.is_empty() {
            self.start_next_turn();
        }
        notified
    }

    /// Ends the turns of a pool whose waiting tasks have all failed, so that nothing is reserved for it.
    pub(super) fn remove_contender(&mut self, pool: &Arc<dyn Listener>) {
        self.contenders.retain(|other| !is_same_pool(&other.pool, pool));
        self.reservation.take_if(|(owner, _)| is_same_pool(owner, pool));
    }

    fn start_next_turn(&mut self) {
        let now = Time::now();
        if self.reservation.as_ref().is_none_or(|&(_, end)| end < now)
            && let Some(index) = self.contenders.iter().position(|other| other.is_waiting)
        {
            let mut next = self.contenders.remove(index);
            self.reservation = Some((next.pool.clone(), now.after(next.next_reservation)));
            next.is_waiting = false;
            next.next_reservation = next.next_reservation.saturating_mul(2);
            self.contenders.push(next);
        }
    }
}
