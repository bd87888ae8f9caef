//! The thread pool that a game server embeds in its tick loop.
//!
//! Slow work goes to a [`ThreadPool`], and its result comes back to the main thread inside
//! [`tick`](ThreadPool::tick), where it can change the world without locks. A [`CheckQueue`]
//! validates a batch on all cores within one tick.
//!
//! ```
//! use std::time::Duration;
//! use tickpool::{Config, ThreadPool, Ticker, task};
//!
//! let mut pool = ThreadPool::new(Config::default())?;
//! let (mut ticker, mut world) = (Ticker::new(Duration::from_millis(20)), Vec::new());
//!
//! let generate = task(|| "a dungeon");
//! pool.add_task(generate.on_completed(|world: &mut Vec<_>, level| world.extend(level)))?;
//!
//! while world.is_empty() {
//!     ticker.wait_for_tick();
//!     pool.tick(&mut world);
//! }
//! pool.shutdown(&mut world, Duration::from_secs(30));
//! # anyhow::Ok(())
//! ```
//!
//! # Promises
//!
//! 1. **One outcome.** Every accepted task ends exactly once, with a result or a [`TaskError`]. A
//!    refused task comes back in an [`AddTaskError`].
//! 2. **No stranded task.** A task starts promptly, with no further call, unless it waits for a key,
//!    a delay, a limit or a CPU.
//! 3. **The main thread never waits.** `add_task` and `tick` create no thread, run no `process`,
//!    and block on no lock that a worker takes.
//! 4. **Idle is free.** An idle pool never wakes.
//! 5. **A panic in `process` costs one task.**
//! 6. **A round of checks gives a plain loop's verdict.**
//! 7. **Keys keep their order**, through retries and shutdown.
//! 8. **The tick stays on time** beside a backlog of CPU tasks, with or without a CPU quota.
//!
//! # Where to look
//!
//! | To | See |
//! | --- | --- |
//! | Run the main loop | [`Ticker`], [`ThreadPool::tick_within`], [`ThreadPool::ready`] |
//! | Write a task | [`task`], [`Task`], [`ThreadPool::spawn`] |
//! | Order, replace, limit or cancel tasks | [`TaskOptions`], [`TaskGroup`], [`CancelToken`] |
//! | Write to a database | [`ThreadPool::with_resource`], [`BatchWriter`], [`task_with_retry`] |
//! | Write a login as an async function | [`TickExecutor`] |
//! | Add tasks from callbacks or other threads | [`Submitter`] |
//! | Stop | [`ThreadPool::shutdown`], [`TickExecutor::shutdown`], [`shutdown_all`] |
//! | Set limits | [`Config`], [`XmlConfig`], [`ThreadPool::reconfigure`] |
//! | See what a pool is doing | [`Stats`], [`TaskStats`], [`ThreadPool::threads`] |
//! | Test without threads | [`ThreadPool::deterministic`], [`ManualClock`] |
//!
//! # Features
//!
//! - `metrics` publishes the statistics through the `metrics` facade.
//! - `postgres` adds `PostgresClient`, a worker's connection on tokio-postgres, and exports that crate.
//! - `tokio` adds `AsyncClient`, which drives any other async client on a worker.
//! - `tracing` runs each task inside the span that was current when it was added.

mod admission;
mod check;
#[cfg(feature = "tokio")]
mod client;
mod clock;
mod completion;
mod config;
mod context;
mod cpu_limit;
mod error;
mod executor;
mod lifecycle;
mod pool;
mod queue;
mod registry;
mod scheduler;
mod seconds;
mod settings;
mod stats;
mod supervisor;
mod sync;
mod sys;
mod task;
mod threads;
mod ticker;
mod unwind;
mod worker;

pub use check::{CheckQueue, Control};
#[cfg(feature = "tokio")]
pub use client::{AsyncClient, ClientError};
#[cfg(feature = "postgres")]
pub use client::{PostgresClient, PostgresError, SqlStatement};
pub use clock::ManualClock;
pub use config::{CheckQueueConfig, Config, ConfigError, XmlConfig};
pub use error::{AddTaskError, Refusal, StartError};
pub use executor::{
    ExecutorReport, FunctionHandle, FunctionOutput, Interval, Sleep, TickContext, TickExecutor,
    TimedOut,
};
pub use lifecycle::{RunningTask, ShutdownReport, ShutdownTimeout, Stoppable, shutdown_all};
pub use pool::{BatchWriter, ReplayError, Submitter, TaskBatch, ThreadPool, TickReport, Unadded};
pub use stats::{
    KeyQueue, Percentiles, Stats, TaskStats, ThreadInfo, ThreadState, TickerStats, WaitingCounts,
};
pub use task::{
    CancelToken, Closure, FailedWrite, Priority, RetryPolicy, Task, TaskError, TaskGroup,
    TaskHandle, TaskOptions, TaskState, WithCallback, Work, Worker, WriteError, WriteTask, task,
    task_with_retry, task_with_worker, write_with_retry,
};
pub use ticker::{TickInfo, Ticker};
#[cfg(feature = "postgres")]
pub use tokio_postgres;

/// Has `cargo test` run the manual's programs.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/persistence.md")]
#[cfg_attr(feature = "postgres", doc = include_str!("../docs/zones.md"))]
#[doc = include_str!("../docs/configuration.md")]
#[doc = include_str!("../docs/observability.md")]
struct Manual;
