//! How a token or a group tells a pool or an executor that waiting tasks are affected.

use std::sync::Arc;

use super::cancel::TokenRef;
use super::gate::GateId;

pub(crate) enum Notice {
    Cancelled(TokenRef),
    GateOpened(GateId),
}

pub(crate) trait Listener: Send + Sync {
    /// It may wake a thread, so it is never called under a scheduler's lock. It must not block.
    fn notify(&self, notice: Notice);
}

/// Notices that wait for a scheduler's lock to be released.
pub(crate) type Notices = Vec<(Arc<dyn Listener>, Notice)>;
