//! The steps of a shutdown, for one or several pools and executors under one deadline.

use std::time::Duration;

use super::drain::drain_members;
use super::participant::Stoppable;
use super::phase::Event;
use super::report::ShutdownReport;
use crate::clock::Time;
use crate::unwind::FirstPanic;

/// How long [`shutdown_all`] may take. A `Duration` converts to one with no grace period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShutdownTimeout {
    timeout: Duration,
    grace_period: Duration,
}

impl ShutdownTimeout {
    /// Tasks start and are retried until `timeout` has passed. Those that are running then get
    /// `grace_period` more to return, before the waiting ones fail. Waiting tasks with a handle fail
    /// at the deadline, and no task is accepted after it.
    ///
    /// Make it longer than the database's own timeout. A write that is blocked at the deadline then
    /// reaches its callback in key order, with its data, instead of being reported as still running.
    pub const fn with_grace_period(timeout: Duration, grace_period: Duration) -> Self {
        Self { timeout, grace_period }
    }
}

impl From<Duration> for ShutdownTimeout {
    fn from(timeout: Duration) -> Self {
        Self::with_grace_period(timeout, Duration::ZERO)
    }
}

/// Shuts down several pools and executors as one, under one deadline.
///
/// Each member refuses outside work, but accepts the tasks that any member's tasks, callbacks and
/// async functions add, so a chain may cross between them in any direction. All are ticked until
/// nothing is pending or `timeout` has passed. The deadline then has the same effect as in
/// [`ThreadPool::shutdown`](crate::ThreadPool::shutdown), and the report covers all members. A
/// [`ShutdownTimeout`] adds a grace period for the tasks that are running at the deadline.
///
/// ```
/// use std::time::Duration;
/// use tickpool::{Config, ThreadPool, shutdown_all, task};
///
/// let (mut cpu, mut db) = (ThreadPool::new(Config::default())?, ThreadPool::new(Config::default())?);
/// let writer = db.submitter();
/// cpu.add_task(task(|| "packed").on_completed(move |_: &mut Vec<_>, row| {
///     let write = task(move || row.unwrap()).on_completed(|rows: &mut Vec<_>, it| rows.extend(it));
///     writer.add_task(write).unwrap();
/// }))?;
///
/// let mut rows = Vec::new();
/// let report = shutdown_all(&mut rows, Duration::from_secs(30), &mut [&mut db, &mut cpu]);
/// assert!(report.is_clean() && rows == ["packed"]);
/// # anyhow::Ok(())
/// ```
///
/// # Panics
/// If a callback panics, the shutdown is completed first and the panic then resumes.
pub fn shutdown_all<S>(
    state: &mut S,
    timeout: impl Into<ShutdownTimeout>,
    members: &mut [&mut dyn Stoppable<S>],
) -> ShutdownReport {
    let ShutdownTimeout { timeout, grace_period } = timeout.into();
    let mut members: Vec<_> = members.iter_mut().map(|member| member.as_member().0).collect();
    members.sort_by_key(|member| member.finishes_last());
    let peers: Vec<_> = members.iter().map(|member| member.id()).collect();
    let deadlines: Vec<_> = members.iter().map(|it| it.clock().now().after(timeout)).collect();
    let _guard = members.iter().find_map(|member| member.suspend_protection());
    let mut report = ShutdownReport::default();
    let mut panic = FirstPanic::default();

    // Every member takes each step before any takes the next.
    for (member, &deadline) in members.iter_mut().zip(&deadlines) {
        member.begin_shutdown(&peers, deadline);
    }
    drain_members(state, &mut members, &deadlines, &mut panic);
    for member in &mut members {
        member.apply_event(Event::Deadline);
    }
    let grace_end = Time::now().after(grace_period);
    for member in &mut members {
        member.wait_for_running(grace_end);
    }
    for member in &mut members {
        member.apply_event(Event::GraceEnded);
    }
    for (member, &deadline) in members.iter_mut().zip(&deadlines) {
        member.finish_shutdown(state, deadline, &mut report, &mut panic);
    }
    for member in &mut members {
        member.apply_event(Event::Reported);
    }
    panic.resume();
    report
}
