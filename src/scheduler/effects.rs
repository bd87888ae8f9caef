//! What the scheduler decides under its lock and does after releasing it, because it can wake a
//! thread or run a user's code.

use crate::clock::Time;
use crate::completion::Outcome;
use crate::task::Notices;

pub(super) struct Effects<S: 'static, W: 'static> {
    /// The tasks that have failed and that no tick presents.
    pub(super) unpresented: Vec<Outcome<S, W>>,
    pub(super) notices: Notices,
    pub(super) needs_worker: bool,
    /// When the supervisor is next needed.
    pub(super) wake_time: Time,
}

impl<S, W> Default for Effects<S, W> {
    fn default() -> Self {
        Self {
            unpresented: Vec::new(),
            notices: Vec::new(),
            needs_worker: false,
            wake_time: Time::NEVER,
        }
    }
}
