//! Catches panics in user code.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};

pub(crate) type Payload = Box<dyn Any + Send>;

/// For unwind safety, callers treat state that `work` accessed as inconsistent after a panic.
#[inline(always)]
pub(crate) fn catch_panic<R>(work: impl FnOnce() -> R) -> Result<R, Payload> {
    panic::catch_unwind(AssertUnwindSafe(work))
}

/// Runs `work` and drops its panic payload, if any. The panic hook has already reported the panic.
pub(crate) fn suppress_panic(work: impl FnOnce()) {
    if let Err(payload) = catch_panic(work) {
        drop_payload(payload);
    }
}

/// Drops `payload`, whose `Drop` may panic with another payload. Leaks it after 8 such panics.
#[cold]
pub(crate) fn drop_payload(mut payload: Payload) {
    for _ in 0..8 {
        match catch_panic(|| drop(payload)) {
            Ok(()) => return,
            Err(next) => payload = next,
        }
    }
    std::mem::forget(payload);
}

#[cold]
pub(crate) fn get_message(payload: &Payload) -> String {
    let text = payload.downcast_ref::<&str>().copied();
    let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(the panic's payload is not text)").to_owned()
}

#[cold]
pub(crate) fn into_message(payload: Payload) -> String {
    let message = get_message(&payload);
    drop_payload(payload);
    message
}

/// Holds the first of several panics until the surrounding state is consistent again.
#[derive(Default)]
pub(crate) struct FirstPanic(Option<Payload>);

impl FirstPanic {
    #[inline(always)]
    pub(crate) fn catch<R>(&mut self, work: impl FnOnce() -> R) -> Option<R> {
        catch_panic(work).map_err(|payload| self.store_payload(payload)).ok()
    }

    #[cold]
    pub(crate) fn store_payload(&mut self, payload: Payload) {
        match self.0 {
            None => self.0 = Some(payload),
            Some(_) => drop_payload(payload),
        }
    }

    #[inline(always)]
    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub(crate) fn resume(self) {
        if let Some(payload) = self.0 {
            panic::resume_unwind(payload);
        }
    }
}
