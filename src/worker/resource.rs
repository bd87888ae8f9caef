//! Building a worker's resource, with the factory's error type erased.

use std::any::Any;
use std::fmt::{self, Display};
use std::time::Duration;

use crate::error::StartError;
use crate::registry::Registry;
use crate::task::{RetryPolicy, Worker};
use crate::unwind;

/// A brief fault costs little, and a database that is down gets a connection attempt every 2 s.
pub(crate) const FACTORY_RETRY_POLICY: RetryPolicy =
    RetryPolicy::exponential(Duration::from_millis(10), Duration::from_secs(2));

pub(crate) struct ResourceFactory<W>(Box<dyn Fn() -> Result<W, BuildFailure> + Send + Sync>);

pub(crate) struct BuildFailure {
    message: String,
    /// The factory's own error, unless it panicked.
    error: Option<Box<dyn Any + Send>>,
}

impl<W> ResourceFactory<W> {
    pub(crate) fn new<E: Display + Send + 'static>(
        build: impl Fn() -> Result<W, E> + Send + Sync + 'static,
    ) -> Self {
        Self(Box::new(move || {
            build().map_err(|error| BuildFailure {
                // The alternate form includes the causes of an `anyhow::Error`.
                message: format!("{error:#}"),
                error: Some(Box::new(error)),
            })
        }))
    }

    pub(crate) fn build_worker<S>(
        &self,
        registry: &Registry<S, W>,
    ) -> Result<Worker<W>, BuildFailure> {
        let result = self.build_resource();
        registry.counters.record_factory_call(&result);
        Ok(Worker::new(result?, registry.clock.clone(), registry.lifecycle.clone()))
    }

    fn build_resource(&self) -> Result<W, BuildFailure> {
        unwind::catch_panic(&*self.0).map_err(|payload| BuildFailure {
            message: unwind::into_message(payload),
            error: None,
        })?
    }
}

impl BuildFailure {
    /// `E` is the type that the factory was made with.
    pub(crate) fn into_start_error<E: 'static>(self) -> StartError<E> {
        match self.error.and_then(|error| error.downcast().ok()) {
            Some(error) => StartError::Resource(*error),
            None => StartError::ResourcePanicked { message: self.message },
        }
    }
}

impl Display for BuildFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.error.is_some() { "failed" } else { "panicked" };
        write!(f, "the resource factory {verb}: {:?}", self.message)
    }
}
