//! The process's permits, and the lease by which one worker holds one.
//!
//! A permit is counted in `Permits::counts` before a lease's state names it, and is uncounted by
//! whoever takes it out of that state. So the worker and the sampler never both release one permit,
//! and a count is never too low.

use crate::clock::Time;
use crate::sync::{AcqRel, Acquire, AtomicU8, AtomicU64, CachePadded, Counter};

/// The width of each field of `Permits::counts`, which is enough for a million threads.
const COUNT_BITS: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Permit {
    /// For a core that no tick thread needs.
    Regular,
    /// For the core of a sleeping `Ticker`.
    Borrowed,
    /// For the one short task that may run without a core.
    Exempt,
}

impl Permit {
    /// What one such permit adds to `Permits::counts`.
    #[inline]
    fn get_unit(self) -> u64 {
        1 << (self as u32 * COUNT_BITS)
    }

    #[inline]
    fn extract_count(self, counts: u64) -> u64 {
        (counts >> (self as u32 * COUNT_BITS)) % (1 << COUNT_BITS)
    }
}

// | `Lease::state`        | Meaning                                   | The sampler may set |
// |-----------------------|-------------------------------------------|---------------------|
// | `IDLE`                | The worker runs no task                   |                     |
// | `UNCOUNTED`           | Its task holds no permit                  | `Regular`           |
// | `Permit as u8`        | It holds that permit                      | `UNCOUNTED`         |
const UNCOUNTED: u8 = 3;
const IDLE: u8 = 4;

#[inline]
fn decode_permit(state: u8) -> Option<Permit> {
    [Permit::Regular, Permit::Borrowed, Permit::Exempt].get(usize::from(state)).copied()
}

/// One worker's permit. Only that worker writes the times, and the sampler reads them.
pub(crate) struct Lease {
    state: AtomicU8,
    ends_at: Counter,
    /// When the worker last started a task on a regular permit.
    granted_at: Counter,
    /// The longest recent CPU time of the running task's kind.
    longest_run_nanos: Counter,
    /// The worker's own last reading of its CPU clock, and the time of that reading.
    cpu_nanos: Counter,
    read_at: Counter,
}

impl Default for Lease {
    fn default() -> Self {
        Self {
            state: AtomicU8::new(IDLE),
            ends_at: Counter::default(),
            granted_at: Counter::default(),
            longest_run_nanos: Counter::default(),
            cpu_nanos: Counter::default(),
            read_at: Counter::default(),
        }
    }
}

impl Lease {
    #[inline]
    pub(super) fn get_permit(&self) -> Option<Permit> {
        decode_permit(self.state.load(Acquire))
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.state.load(Acquire) == IDLE
    }

    #[inline]
    pub(super) fn set_term(&self, ends_at: Time, longest_run_nanos: u64) {
        self.ends_at.set(ends_at.as_nanos());
        self.longest_run_nanos.set(longest_run_nanos);
    }

    #[inline]
    pub(super) fn record_grant(&self, now: Time) {
        self.granted_at.set(now.as_nanos());
    }

    pub(super) fn set_reading(&self, time: Time, cpu_nanos: u64) {
        self.read_at.set(time.as_nanos());
        self.cpu_nanos.set(cpu_nanos);
    }

    #[inline]
    pub(super) fn get_reading(&self) -> (Time, u64) {
        (Time::from_nanos(self.read_at.get()), self.cpu_nanos.get())
    }

    pub(super) fn ends_at(&self) -> Time {
        Time::from_nanos(self.ends_at.get())
    }

    pub(super) fn granted_at(&self) -> Time {
        Time::from_nanos(self.granted_at.get())
    }

    pub(super) fn longest_run_nanos(&self) -> u64 {
        self.longest_run_nanos.get()
    }
}

/// How many permits there are.
#[derive(Clone, Copy)]
pub(super) struct Capacity {
    pub(super) regular_count: usize,
    /// The regular and the borrowed ones together.
    pub(super) total_count: usize,
}

#[derive(Default)]
pub(super) struct Permits {
    /// The number of held permits of each type, packed by [`Permit::get_unit`].
    counts: CachePadded<AtomicU64>,
    regular_capacity: Counter,
    total_capacity: Counter,
}

impl Permits {
    pub(super) fn set_capacity(&self, capacity: Capacity) {
        self.regular_capacity.set(capacity.regular_count as u64);
        self.total_capacity.set(capacity.total_count as u64);
    }

    #[inline]
    pub(super) fn regular_capacity(&self) -> usize {
        self.regular_capacity.get() as usize
    }

    #[inline]
    fn has_capacity(&self, counts: u64, permit: Permit) -> bool {
        let regular_count = Permit::Regular.extract_count(counts);
        let has_core =
            regular_count + Permit::Borrowed.extract_count(counts) < self.total_capacity.get();
        match permit {
            Permit::Regular => has_core && regular_count < self.regular_capacity.get(),
            Permit::Borrowed => has_core,
            Permit::Exempt => Permit::Exempt.extract_count(counts) == 0,
        }
    }

    /// Whether a worker that holds `held` could exchange it for `permit`.
    #[inline]
    pub(super) fn is_available(&self, permit: Permit, held: Option<Permit>) -> bool {
        let counts = self.counts.load(Acquire);
        // The sampler may have uncounted `held` since the caller read it.
        let own = held.filter(|held| held.extract_count(counts) > 0);
        self.has_capacity(counts - own.map_or(0, Permit::get_unit), permit)
    }

    /// Keeps or takes `permit` for the worker of `lease`. After a refusal, that worker is idle.
    #[inline]
    pub(super) fn try_acquire(&self, lease: &Lease, permit: Permit) -> bool {
        if lease.get_permit() == Some(permit) {
            return true;
        }
        self.release(lease);
        let add_permit =
            |counts| self.has_capacity(counts, permit).then(|| counts + permit.get_unit());
        let is_acquired = self.counts.try_update(AcqRel, Acquire, add_permit).is_ok();
        if is_acquired {
            self.replace_state(lease, permit as u8);
        }
        is_acquired
    }

    /// Takes a regular permit, beyond the capacity if need be.
    pub(super) fn force_acquire(&self, lease: &Lease) {
        self.counts.fetch_add(Permit::Regular.get_unit(), AcqRel);
        self.replace_state(lease, Permit::Regular as u8);
    }

    /// Starts a task without a permit. The sampler gives it one if it computes.
    pub(super) fn start_uncounted(&self, lease: &Lease) {
        self.replace_state(lease, UNCOUNTED);
    }

    #[inline]
    pub(super) fn release(&self, lease: &Lease) {
        if !lease.is_idle() {
            self.replace_state(lease, IDLE);
        }
    }

    fn replace_state(&self, lease: &Lease, state: u8) {
        if let Some(previous) = decode_permit(lease.state.swap(state, AcqRel)) {
            self.counts.fetch_sub(previous.get_unit(), AcqRel);
        }
    }

    /// For the sampler: ends `lease`, if it still holds `permit`.
    pub(super) fn expire(&self, lease: &Lease, permit: Permit) {
        if lease.state.compare_exchange(permit as u8, UNCOUNTED, AcqRel, Acquire).is_ok() {
            self.counts.fetch_sub(permit.get_unit(), AcqRel);
        }
    }

    /// For the sampler: gives a regular permit to a task that computes without one.
    pub(super) fn recount(&self, lease: &Lease) {
        self.counts.fetch_add(Permit::Regular.get_unit(), AcqRel);
        if lease.state.compare_exchange(UNCOUNTED, Permit::Regular as u8, AcqRel, Acquire).is_err()
        {
            self.counts.fetch_sub(Permit::Regular.get_unit(), AcqRel);
        }
    }
}
