//! Runs a closure as late as possible before a thread exits.

use std::cell::Cell;

struct ExitGuard(Cell<Option<Box<dyn FnOnce()>>>);

impl Drop for ExitGuard {
    fn drop(&mut self) {
        if let Some(callback) = self.0.take() {
            callback();
        }
    }
}

thread_local!(static EXIT_GUARD: ExitGuard = const { ExitGuard(Cell::new(None)) });

/// `std` drops thread-locals in the reverse order of their first use. It does not guarantee that,
/// so only latency may depend on this type.
pub(crate) struct ThreadExitHook(());

impl ThreadExitHook {
    pub(crate) fn install() -> Self {
        EXIT_GUARD.with(|_| Self(()))
    }

    /// Runs `callback` after the thread-locals first used since `install` have been dropped.
    pub(crate) fn set_callback(self, callback: impl FnOnce() + 'static) {
        EXIT_GUARD.with(|guard| guard.0.set(Some(Box::new(callback))));
    }
}
