//! What users pass to a pool, and what they get back.

mod callback;
mod cancel;
mod closure;
mod definition;
mod group;
mod handle;
mod handle_waits;
mod job;
mod options;
mod queued;
mod retry;
#[cfg(feature = "tracing")]
mod span;
mod thread_bound;
mod work;
mod worker;
mod write;

pub use callback::WithCallback;
pub use cancel::CancelToken;
pub(crate) use cancel::{CancelListener, TokenRef};
pub use closure::{Closure, task, task_with_worker};
pub use definition::{Task, TaskError, TaskState};
pub(crate) use group::GroupListener;
pub use group::TaskGroup;
pub use handle::TaskHandle;
pub(crate) use handle::{attach_handle, take_is_handle_awaited};
pub(crate) use handle_waits::{HandleOrigin, HandleWaits};
pub(crate) use job::fits_inline;
pub(crate) use options::KeyList;
pub use options::{Priority, TaskOptions};
pub(crate) use queued::{QueuedTask, TaskBox, TaskFlags};
pub use retry::{RetryPolicy, task_with_retry};
pub(crate) use thread_bound::{ThreadBound, drop_abandoned_values};
pub use work::Work;
pub use worker::Worker;
pub(crate) use worker::{Continuation, ShutdownDeadline};
pub use write::{FailedWrite, WriteError, WriteTask, write_with_retry};
