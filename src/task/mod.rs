//! What users pass to a pool, and what they get back.

mod back_off;
mod batched_write;
mod callback;
mod cancel;
mod closure;
mod definition;
mod error_text;
mod gate;
mod group;
mod group_permits;
mod handle;
mod handle_waits;
mod job;
mod listener;
#[cfg(all(test, tickpool_loom))]
mod models;
mod options;
mod queued;
mod retry;
#[cfg(feature = "tracing")]
mod span;
mod thread_bound;
mod work;
mod worker;
mod write;
mod writer_gate;

pub(crate) use back_off::BackOff;
pub(crate) use batched_write::BatchedWrite;
pub use callback::WithCallback;
pub use cancel::CancelToken;
pub(crate) use cancel::TokenRef;
pub use closure::{Closure, task, task_with_worker};
pub(crate) use definition::Delivery;
pub use definition::{Task, TaskError, TaskState};
pub(crate) use error_text::format_error;
pub(crate) use gate::{GateId, GateKind, GateState};
pub use group::TaskGroup;
pub use handle::TaskHandle;
pub(crate) use handle::{AwaitedHandle, ResultSender, attach_handle, take_awaited_handle};
pub(crate) use handle_waits::{HandleOrigin, HandleWaits};
pub(crate) use job::fits_inline;
pub(crate) use listener::{Listener, Notice, Notices};
pub(crate) use options::KeyList;
pub use options::{Priority, TaskOptions};
pub(crate) use queued::{QueuedTask, TaskBox, TaskFlags, catch_name};
pub use retry::{RetryPolicy, task_with_retry};
pub(crate) use thread_bound::{ThreadBound, drop_abandoned_values};
pub use work::Work;
pub(crate) use worker::AttemptFailure;
pub use worker::Worker;
pub use write::{FailedWrite, WriteError, WriteTask, write_with_retry};
pub(crate) use writer_gate::WriterGate;
