//! Errors from starting a pool and from adding a task.

use std::any::Any;
use std::{error, fmt, io};

use parking_lot::Mutex;

use crate::config::ConfigError;

/// Why a pool or a check queue could not be made. `E` is the error of a pool's resource factory.
///
/// Its `source` is the `io::Error` behind a refused thread or an unreadable file, or the factory's
/// error if that is an `io::Error` or a boxed error. `E` need not implement `Error`, as `String` and
/// `anyhow::Error` do not, so match on [`Resource`](Self::Resource) for any other type.
#[derive(Debug)]
#[non_exhaustive]
pub enum StartError<E = !> {
    /// A setting is out of range.
    Config(ConfigError),
    /// The system refused a thread.
    Thread(io::Error),
    /// The resource factory returned this error.
    Resource(E),
    /// The resource factory panicked.
    ResourcePanicked {
        /// The panic's message.
        message: String,
    },
}

impl<E> From<ConfigError> for StartError<E> {
    fn from(error: ConfigError) -> Self {
        Self::Config(error)
    }
}

impl<E: fmt::Display> fmt::Display for StartError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Config(error) => error.fmt(f),
            Self::Thread(error) => write!(f, "cannot start a thread: {error}"),
            // The alternate form includes the causes of an `anyhow::Error`.
            Self::Resource(error) => write!(f, "cannot build a worker's resource: {error:#}"),
            Self::ResourcePanicked { message } => {
                write!(f, "the resource factory panicked: {message}")
            }
        }
    }
}

impl<E: fmt::Debug + fmt::Display + 'static> error::Error for StartError<E> {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::Config(error) => error.source(),
            Self::Thread(error) => Some(error),
            Self::Resource(error) => match (error as &dyn Any).downcast_ref::<io::Error>() {
                Some(error) => Some(error),
                None => Some(
                    &**(error as &dyn Any).downcast_ref::<Box<dyn error::Error + Send + Sync>>()?,
                ),
            },
            Self::ResourcePanicked { .. } => None,
        }
    }
}

/// Why a task was refused: an [`AddTaskError`] without its task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// [`max_pending`](crate::Config::max_pending) tasks have not ended yet. If slow destructors keep
    /// more than 1024 failed tasks alive, the excess counts too.
    #[error("the thread pool is full")]
    Full,
    /// The pool is shutting down, or has.
    #[error("the thread pool is shut down")]
    ShutDown,
}

/// A refused task, which is returned to its caller.
///
/// ```
/// use tickpool::{Config, ThreadPool, task};
///
/// let mut pool = ThreadPool::<()>::deterministic(Config::default().max_pending(1))?;
/// pool.add_task(task(|| "first"))?;
/// let refused = pool.add_task(task(|| "second")).unwrap_err();
/// assert!(refused.is_full());
///
/// pool.tick(&mut ());
/// pool.add_task(refused.into_task())?;
/// # anyhow::Ok(())
/// ```
pub struct AddTaskError<T> {
    reason: Refusal,
    /// Never locked. It makes the error `Sync` for a task that is not.
    task: Mutex<T>,
}

impl<T> AddTaskError<T> {
    pub(crate) fn new(reason: Refusal, task: T) -> Self {
        let task = Mutex::new(task);
        Self { reason, task }
    }

    /// The reason alone, which fits an error enum that cannot hold the task's type.
    pub fn reason(&self) -> Refusal {
        self.reason
    }

    /// Whether the reason is [`Refusal::Full`].
    pub fn is_full(&self) -> bool {
        self.reason == Refusal::Full
    }

    /// Whether the reason is [`Refusal::ShutDown`].
    pub fn is_shut_down(&self) -> bool {
        self.reason == Refusal::ShutDown
    }

    /// The task, which has not run.
    pub fn into_task(self) -> T {
        self.task.into_inner()
    }
}

impl<T> From<AddTaskError<T>> for Refusal {
    fn from(error: AddTaskError<T>) -> Self {
        error.reason
    }
}

impl<T> fmt::Debug for AddTaskError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AddTaskError").field("reason", &self.reason).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for AddTaskError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)
    }
}

impl<T> error::Error for AddTaskError<T> {}
