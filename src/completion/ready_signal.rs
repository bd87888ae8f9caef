//! Tells a sleeping main loop, once between ticks, that there is something to present.
//!
//! A tick arms the signal and then reads the finished list. A worker appends to the list and then
//! reads the signal. So either the tick sees the result, or the signal fires.

use std::sync::{Arc, OnceLock, Weak};

use crossbeam_channel::{Receiver, Sender};

use crate::sync::{
    AcqRel, Acquire, AtomicBool, AtomicUsize, CachePadded, Relaxed, Release, SeqCst, fence,
    store_load_barrier,
};
use crate::unwind;

/// Users' waker hooks. The pool owns them, so that one that holds a `Submitter` makes no cycle.
pub(crate) type ReadyHooks = boxcar::Vec<Box<dyn Fn() + Send + Sync>>;

#[derive(Default)]
pub(crate) struct ReadySignal {
    is_armed: CachePadded<AtomicBool>,
    /// Without a listener the signal is never armed, and costs a worker one load.
    has_listener: AtomicBool,
    channel: OnceLock<(Sender<()>, Receiver<()>)>,
    /// Threads in the middle of a send, during which a receive would spin.
    sender_count: AtomicUsize,
    hooks: Weak<ReadyHooks>,
}

impl ReadySignal {
    pub(crate) fn new(hooks: &Arc<ReadyHooks>) -> Self {
        Self { hooks: Arc::downgrade(hooks), ..Self::default() }
    }

    pub(crate) fn get_receiver(&self) -> Receiver<()> {
        self.channel.get_or_init(|| crossbeam_channel::bounded(1)).1.clone()
    }

    /// Arms the signal now and at every tick. The caller checks for earlier results afterwards.
    pub(crate) fn add_listener(&self) {
        self.has_listener.store(true, Relaxed);
        self.arm();
    }

    fn arm(&self) {
        self.is_armed.swap(true, SeqCst);
        fence(SeqCst);
    }

    /// A tick's first step: discards an unread message, and arms the signal again.
    #[inline]
    pub(crate) fn rearm(&self) {
        if self.has_fired() {
            if let Some((_, receiver)) = self.channel.get()
                && self.sender_count.load(Acquire) == 0
            {
                let _ = receiver.try_recv();
            }
            self.arm();
        }
    }

    #[inline]
    pub(crate) fn has_fired(&self) -> bool {
        self.has_listener.load(Relaxed) && !self.is_armed.load(SeqCst)
    }

    /// Fires if armed, and returns whether it did. Call it after the `SeqCst` store of a result.
    #[inline(always)]
    pub(crate) fn fire(&self) -> bool {
        store_load_barrier();
        self.is_armed.load(SeqCst) && self.notify_listeners()
    }

    #[cold]
    fn notify_listeners(&self) -> bool {
        self.sender_count.fetch_add(1, AcqRel);
        let was_armed = self.is_armed.swap(false, SeqCst);
        if was_armed && let Some((sender, _)) = self.channel.get() {
            // If the channel is full, the earlier message covers this result too.
            let _ = sender.try_send(());
        }
        self.sender_count.fetch_sub(1, Release);
        if was_armed && let Some(hooks) = self.hooks.upgrade() {
            unwind::suppress_panic(move || {
                hooks.iter().for_each(|(_, hook)| unwind::suppress_panic(hook))
            });
        }
        was_armed
    }
}
