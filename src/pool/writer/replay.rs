//! Stores the writes that an earlier process left unwritten.

use std::collections::VecDeque;

use super::{BatchWriter, Commit};
use crate::error::Refusal;
use crate::task::{TaskError, TaskOptions};

/// Why [`BatchWriter::replay_writes`] stopped. Some writes may not be stored, so keep all of them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The pool is shut down, or other tasks fill it.
    #[error("the write at index {index} was refused: {reason}")]
    Refused {
        /// The write's index.
        index: usize,
        /// Why it was refused.
        reason: Refusal,
    },
    /// A write was not committed, rejected or replaced.
    #[error("the write at index {index} failed: {error}")]
    Failed {
        /// The write's index.
        index: usize,
        /// Why it failed.
        error: TaskError,
    },
    /// Writes that may be valid used up the `max_attempts` of the writer's policy.
    #[error("{write_count} writes used up max_attempts without a permanent error")]
    AttemptsExhausted {
        /// How many did.
        write_count: u64,
    },
}

impl<D, E> BatchWriter<D, E> {
    /// Adds `writes` in order, and blocks until each is committed, replaced or rejected. Call it at
    /// the start with what [`take_unwritten`](Self::take_unwritten) returned in the previous process.
    /// There may be more writes than `max_pending`.
    ///
    /// Returns the index and the error of each write that was rejected as invalid, which has been logged
    /// too. During an outage it blocks for as long as the writer's policy retries.
    pub fn replay_writes(
        &self,
        writes: impl IntoIterator<Item = D>,
        make_options: impl Fn(&D) -> TaskOptions,
    ) -> Result<Vec<(usize, E)>, ReplayError> {
        let initial_exhausted_count = self.0.get_exhausted_count();
        let mut commits = VecDeque::new();
        let mut rejections = Vec::new();
        for (index, mut write) in writes.into_iter().enumerate() {
            let commit = loop {
                let options = make_options(&write);
                let refused = match self.spawn_write(write, options) {
                    Ok(commit) => break commit,
                    Err(refused) => refused,
                };
                // A write stops counting as pending before its handle has the result.
                let Some((oldest_index, oldest)) = commits.pop_front_if(|_| refused.is_full())
                else {
                    return Err(ReplayError::Refused { index, reason: refused.reason() });
                };
                rejections.extend(wait_for_commit(oldest_index, oldest)?);
                write = refused.into_task();
            };
            commits.push_back((index, commit));
        }
        for (index, commit) in commits {
            rejections.extend(wait_for_commit(index, commit)?);
        }
        match self.0.get_exhausted_count() - initial_exhausted_count {
            0 => Ok(rejections),
            write_count => Err(ReplayError::AttemptsExhausted { write_count }),
        }
    }
}

/// Returns the write's rejection, if it has one.
fn wait_for_commit<E>(index: usize, commit: Commit<E>) -> Result<Option<(usize, E)>, ReplayError> {
    match commit.wait() {
        Ok(Ok(())) | Err(TaskError::Superseded) => Ok(None),
        Ok(Err(rejection)) => Ok(Some((index, rejection))),
        Err(error) => Err(ReplayError::Failed { index, error }),
    }
}
