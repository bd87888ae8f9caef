//! What the current thread tells the sampler about its ticks. Nothing here blocks.

use std::mem::DropGuard;
use std::sync::{Arc, LazyLock, Weak};

use crossbeam_channel::{Receiver, Sender};

use super::limit::CpuLimit;
use super::sampler::SampledThread;
use super::tick_usage::{TickCounters, TickSource};
use crate::clock::Time;
use crate::sys::ThreadClock;

type TickThread = SampledThread<ThreadClock, TickCounters>;
type Channel<T> = (Sender<T>, Receiver<T>);

/// A channel, because a tick must not block on the sampler's mutex.
static NEW_THREADS: LazyLock<Channel<Weak<TickThread>>> =
    LazyLock::new(crossbeam_channel::unbounded);

thread_local! {
    static CURRENT: Option<Arc<TickThread>> = ThreadClock::for_current_thread().map(|clock| {
        let thread = Arc::new(TickThread { clock, state: TickCounters::default() });
        send_thread(&thread);
        thread
    });
}

fn send_thread(thread: &Arc<TickThread>) {
    NEW_THREADS.0.send(Arc::downgrade(thread)).expect("the receiver is static");
}

#[inline]
fn update_current(update: impl FnOnce(&Arc<TickThread>)) {
    // A thread that is exiting has no tick to protect.
    let _ = CURRENT.try_with(|thread| thread.as_ref().map(update));
}

pub(super) fn register_current_thread() {
    update_current(send_thread);
}

pub(super) fn take_new_threads() -> impl Iterator<Item = Weak<TickThread>> {
    NEW_THREADS.1.try_iter()
}

/// Counts one tick of the current thread, which makes it a tick thread.
#[inline]
pub(crate) fn record_tick(source: TickSource) {
    update_current(|thread| thread.state.tick_counts[source as usize].add_exclusive(1));
}

/// Lends the current thread's core to the workers until `time`, or until the guard is dropped.
pub(crate) fn lend_core_until(time: Time) -> impl Drop {
    update_current(|thread| thread.state.sleeping_until.set(time.as_nanos()));
    if let Some(limit) = CpuLimit::global().filter(|limit| limit.has_waiting_pool()) {
        limit.offer_core();
    }
    DropGuard::new((), |()| update_current(|thread| thread.state.sleeping_until.set(0)))
}

/// The current thread does not count as a tick thread until the guard is dropped.
pub(super) fn suspend_protection() -> impl Drop {
    update_current(|thread| thread.state.shutdown_depth.add(1));
    DropGuard::new((), |()| update_current(|thread| thread.state.shutdown_depth.subtract(1)))
}
