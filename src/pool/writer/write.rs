//! One write as a task, and the attempt to store a batch of them.

use std::any::Any;
use std::fmt::Debug;
use std::sync::OnceLock;
use std::time::Duration;
use std::{iter, mem};

use super::unwritten::UnwrittenWrites;
use crate::sync::{CountedRef, Counter};
use crate::task::{
    AttemptFailure, BatchedWrite, Delivery, ResultSender, RetryPolicy, Task, TaskError, Worker,
    WriterGate, format_error,
};
use crate::unwind;

type Store<W, D, E> = dyn Fn(&mut Worker<W>, &[D]) -> Result<(), E> + Send + Sync;

/// What the writes of one `BatchWriter` share.
pub(super) struct Writer<W, D, E> {
    pub(super) store: Box<Store<W, D, E>>,
    pub(super) policy: RetryPolicy,
    pub(super) max_batch_size: usize,
    pub(super) gate: WriterGate,
    pub(super) default_name: &'static str,
    pub(super) name: OnceLock<&'static str>,
    pub(super) unwritten: UnwrittenWrites<D>,
    /// The writes that were rejected only because `policy` had no more attempts.
    pub(super) exhausted_count: Counter,
}

impl<W, D, E> Writer<W, D, E> {
    #[inline]
    pub(super) fn get_name(&self) -> &'static str {
        self.name.get().unwrap_or(&self.default_name)
    }
}

impl<W, D, E> Drop for Writer<W, D, E> {
    fn drop(&mut self) {
        let count = self.unwritten.count_writes();
        if count > 0 {
            let name = self.get_name();
            unwind::suppress_panic(|| {
                log::error!(target: "tickpool", "writer {name:?} lost {count} writes: a shutdown left them unstored, and nobody called take_unwritten");
            });
        }
    }
}

/// What most writes never need. It is boxed, so that data of up to 48 bytes fits in a task's slot.
struct Extension<E> {
    sender: Option<ResultSender<Result<(), E>>>,
    /// For its attempts alone.
    policy: RetryPolicy,
    max_batch_size: usize,
    /// Whether it has been the first write of a batch whose error was retried.
    has_led_failure: bool,
    was_split: bool,
    rejection: Option<E>,
    /// Why it was lost. That is logged as it is dropped, which the supervisor never does.
    loss_text: Option<String>,
}

pub(super) struct QueuedWrite<W, D, E> {
    /// `None` during an attempt, and once it has been stored or kept as unwritten.
    data: Option<D>,
    writer: CountedRef<Writer<W, D, E>>,
    extension: Option<Box<Extension<E>>>,
}

impl<W: 'static, D: 'static, E: Debug + 'static> QueuedWrite<W, D, E> {
    #[inline]
    pub(super) fn new(data: D, writer: CountedRef<Writer<W, D, E>>) -> Self {
        Self { data: Some(data), writer, extension: None }
    }

    pub(super) fn with_sender(mut self, sender: ResultSender<Result<(), E>>) -> Self {
        self.get_extension().sender = Some(sender);
        self
    }

    fn get_extension(&mut self) -> &mut Extension<E> {
        self.extension.get_or_insert_with(|| {
            Box::new(Extension {
                sender: None,
                policy: self.writer.policy,
                max_batch_size: self.writer.max_batch_size,
                has_led_failure: false,
                was_split: false,
                rejection: None,
                loss_text: None,
            })
        })
    }

    /// Tells the writer's gate of a failed batch that this write led. Returns whether the writer is
    /// in an outage.
    fn record_failure(&mut self, is_invalid: bool, worker: &mut Worker<W>) -> bool {
        if is_invalid {
            self.writer.gate.record_invalid_write();
            return false;
        }
        let is_new_leader = !mem::replace(&mut self.get_extension().has_led_failure, true);
        self.writer.gate.record_failure(is_new_leader, worker)
    }

    /// What follows an attempt in which this write was alone, and that returned `error`.
    fn judge_error(&mut self, error: E, is_outage: bool, worker: &mut Worker<W>) -> AttemptFailure {
        let extension = self.get_extension();
        match extension.policy.judge_failure(worker) {
            AttemptFailure::RetryAfter(delay) => {
                unwind::suppress_panic(|| drop(error));
                // The writer's back-off ends with the outage, and one of the write's own would not.
                let delay = delay.max(Duration::from_nanos(1));
                AttemptFailure::RetryAfter(if is_outage { Duration::ZERO } else { delay })
            }
            failure => {
                extension.loss_text = Some(format!("it was rejected: {}", format_error(&error)));
                extension.rejection = Some(error);
                self.writer.exhausted_count.add(u64::from(!worker.is_error_permanent()));
                failure
            }
        }
    }
}

impl<W: 'static, D: 'static, E: Debug + 'static> BatchedWrite<W> for QueuedWrite<W, D, E> {
    fn writer_gate(&self) -> &WriterGate {
        &self.writer.gate
    }

    fn max_batch_size(&self) -> usize {
        self.extension.as_ref().map_or(self.writer.max_batch_size, |it| it.max_batch_size)
    }

    fn can_replace(&self, previous: &dyn BatchedWrite<W>) -> bool {
        let get_variant = |write: &Self| write.data.as_ref().map(mem::discriminant);
        (previous as &dyn Any).downcast_ref::<Self>().is_some_and(|previous| {
            previous.writer.gate.id() == self.writer.gate.id()
                && get_variant(previous) == get_variant(self)
        })
    }

    fn inherit_failures(&mut self, previous: &dyn BatchedWrite<W>) {
        if let Some(previous) = (previous as &dyn Any).downcast_ref::<Self>()
            && let Some(previous) = &previous.extension
        {
            let extension = self.get_extension();
            extension.max_batch_size = previous.max_batch_size;
            extension.has_led_failure = previous.has_led_failure;
        }
    }

    fn was_split(&self) -> bool {
        self.extension.as_ref().is_some_and(|extension| extension.was_split)
    }

    fn run_batch(
        &mut self,
        others: &mut [&mut dyn BatchedWrite<W>],
        worker: &mut Worker<W>,
    ) -> Option<AttemptFailure> {
        let others = others.iter_mut().map(|write| {
            (*write as &mut dyn Any).downcast_mut::<Self>().expect("the writes have one writer")
        });
        let mut writes: Vec<&mut Self> = iter::once(self).chain(others).collect();
        let data: Vec<D> = writes.iter_mut().filter_map(|write| write.data.take()).collect();
        let writer = &writes[0].writer;
        let attempt = || worker.run_attempt(|worker| (writer.store)(worker, &data));
        let error = match unwind::catch_panic(attempt) {
            Ok(Ok(())) => {
                writer.gate.record_success();
                unwind::suppress_panic(|| drop(data));
                return None;
            }
            Ok(Err(error)) => Some(error),
            Err(payload) => {
                worker.record_panic(payload);
                None
            }
        };
        let panic = worker.take_failure();
        let is_invalid = panic.is_some() || worker.is_error_permanent();
        let is_outage = writes[0].record_failure(is_invalid, worker);
        let write_count = writes.len();
        for (write, data) in writes.iter_mut().zip(data) {
            write.data = Some(data);
            let extension = write.get_extension();
            extension.was_split = write_count > 1;
            extension.max_batch_size = write_count.div_ceil(2);
        }
        match (&mut writes[..], error) {
            ([write], Some(error)) => Some(write.judge_error(error, is_outage, worker)),
            ([_], None) => panic,
            (_, error) => {
                unwind::suppress_panic(|| drop(error));
                Some(AttemptFailure::RetryAfter(Duration::ZERO))
            }
        }
    }

    fn keep_unwritten(&mut self, sequence_number: u64, keys: &[u64]) {
        let Some(data) = self.data.take() else { return };
        if let Err(data) = self.writer.unwritten.add_write(data, sequence_number, keys) {
            self.data = Some(data);
            let text = format!("it failed after later writes of its keys {keys:?} had been taken");
            self.get_extension().loss_text = Some(text);
        }
    }
}

impl<S, W: 'static, D: Send + 'static, E: Debug + Send + 'static> Task<S, W>
    for QueuedWrite<W, D, E>
{
    fn process(&mut self, _: &mut Worker<W>) {
        unreachable!("a write runs in a batch");
    }

    #[inline]
    fn name(&self) -> &'static str {
        self.writer.get_name()
    }

    fn deliver(&mut self, Delivery(error): Delivery) {
        if let Some(error) = &error
            && !matches!(error, TaskError::Superseded | TaskError::ShutDown)
        {
            self.get_extension().loss_text = Some(format_error(&format_args!("{error}")));
        }
        if let Some(extension) = &mut self.extension
            && let Some(sender) = &extension.sender
        {
            let result = extension.rejection.take().map_or(Ok(()), Err);
            sender.send_result(error.map_or(Ok(result), Err));
        }
    }

    fn is_replayable(&self) -> bool {
        true
    }

    fn as_write(&mut self) -> Option<&mut dyn BatchedWrite<W>> {
        Some(self)
    }
}

impl<W, D, E> Drop for QueuedWrite<W, D, E> {
    fn drop(&mut self) {
        if let Some(text) = self.extension.as_ref().and_then(|it| it.loss_text.as_ref()) {
            let name = self.writer.get_name();
            log::error!(target: "tickpool", "writer {name:?} did not store a write: {text}");
        }
    }
}
