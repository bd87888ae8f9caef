//! Loom models of the pool. No timeout fires here, so a lost wake-up shows as a deadlock.

use std::sync::Arc;
use std::time::Duration;

use loom::thread::{JoinHandle, yield_now};

use super::Submitter;
use super::presenter::Presenter;
use crate::clock::{Clock, ManualClock, Time};
use crate::completion::ReadyHooks;
use crate::error::Refusal;
use crate::lifecycle::{Event, ShutdownPolicy};
use crate::registry::{Registry, apply_event};
use crate::scheduler::Intake;
use crate::stats::WorkerRecord;
use crate::sync::{Parker, model, spawn};
use crate::task::TaskBox;
use crate::threads::{ThreadLists, WorkSource};
use crate::worker::{ResourceFactory, WorkerContext, run_worker};
use crate::{CancelToken, Config, Priority, Task, TaskGroup, TaskOptions, TaskState, Worker, task};

/// A pool without a supervisor, whose state counts the tasks that have ended.
struct ModelPool {
    submitter: Submitter<u32>,
    presenter: Presenter<u32, ()>,
    registry: Arc<Registry<u32, ()>>,
    hooks: Arc<ReadyHooks>,
    workers: Vec<JoinHandle<()>>,
}

impl ModelPool {
    fn new(config: Config) -> Self {
        let hooks = Arc::default();
        let (registry, finished) =
            Registry::new(config, Clock::Manual(ManualClock::new()), 2, &hooks);
        // With the supervisor due at once, no request for a later time adds interleavings.
        registry.supervisor.unpark_by(Time::ZERO);
        Self {
            submitter: Submitter::new(registry.clone()),
            presenter: Presenter::new(finished, registry.clone()),
            registry,
            hooks,
            workers: Vec::new(),
        }
    }

    fn start_worker(&mut self) {
        let registry = self.registry.clone();
        let handle = registry.workers.update_lists(ThreadLists::register_worker);
        // Loom does not see `boxcar` publish a record, so the record must exist before the thread.
        registry.counters.get_record(handle.index());
        self.workers.push(spawn(move || {
            assert!(run_worker(&registry, &make_factory(), &handle, || ()).is_ok());
        }));
    }

    fn begin_shutdown(&self) {
        let policy = ShutdownPolicy::for_shutdown(&[], Time::ZERO, Time::NEVER);
        self.registry.lifecycle.set_policy(policy);
        apply_event(&self.registry, Event::Shutdown);
    }

    fn wait_for_parked_workers(&self) {
        while self.registry.workers.update_lists(|lists| lists.free_count()) < self.workers.len() {
            yield_now();
        }
    }

    fn stop_workers(&mut self) {
        self.registry.workers.update_lists(|lists| lists.stop_workers_above(0));
        self.workers.drain(..).for_each(|worker| worker.join().unwrap());
    }

    /// Returns the number of tasks that ended.
    fn present_results(&mut self) -> u32 {
        let mut ended_count = 0;
        self.presenter.present_results(Some(&mut ended_count), None);
        ended_count
    }
}

fn make_factory() -> ResourceFactory<()> {
    ResourceFactory::new(|| Ok::<_, !>(()))
}

fn run_claimed_task(
    registry: &Registry<u32, ()>,
    context: &mut WorkerContext<'_, u32, ()>,
    task: TaskBox<u32, ()>,
) {
    let mut worker = make_factory().build_worker(registry).ok().expect("the factory cannot fail");
    context.run_task(task, &mut worker, Intake::Fresh);
}

/// Runs one task on the current thread, as an awake worker would.
fn run_one_task(registry: &Registry<u32, ()>) {
    let record = WorkerRecord::default();
    let mut context = WorkerContext::new(registry, &record);
    let task = context.poll_work().expect("a task is runnable");
    run_claimed_task(registry, &mut context, task);
    context.count_waiting();
}

fn make_counted_task() -> impl Task<u32> {
    task(|| ()).on_completed(|ended_count: &mut u32, _| *ended_count += 1)
}

fn make_signalling_task(signal: &Arc<Parker>) -> impl Task<u32> {
    let signal = signal.clone();
    task(move || signal.unpark())
}

fn wait_for_signal(signal: &Parker) {
    while !signal.park(None) {}
}

#[test]
fn add_racing_park() {
    model(3, || {
        let (mut pool, has_run) = (ModelPool::new(Config::default()), Arc::default());
        pool.start_worker();
        pool.submitter.add_task(make_counted_task()).unwrap();
        pool.submitter.add_task(make_signalling_task(&has_run)).unwrap();
        wait_for_signal(&has_run);
        pool.stop_workers();
    });
}

/// The command that expedites a task may be seen before the task is in view, or after it has run.
#[test]
fn urgent_add_racing_a_claim() {
    model(2, || {
        let (mut pool, has_run) = (ModelPool::new(Config::default()), Arc::default());
        pool.start_worker();
        pool.submitter.add_task_with(make_counted_task(), TaskOptions::new().key(1)).unwrap();
        let urgent = TaskOptions::new().priority(Priority::High);
        pool.submitter.add_task_with(make_counted_task(), urgent.clone()).unwrap();
        pool.submitter.add_task_with(make_signalling_task(&has_run), urgent.keys([1, 2])).unwrap();
        wait_for_signal(&has_run);
        pool.stop_workers();
        assert_eq!((pool.registry.completion.finished_count(), pool.present_results()), (3, 2));
    });
}

/// The first task waits for the second, and one notification must wake both workers.
#[test]
fn a_blocking_task_wakes_the_next_worker() {
    model(2, || {
        let mut pool = ModelPool::new(Config::default());
        let [second_has_run, first_has_run] = [(); 2].map(|()| Arc::<Parker>::default());
        (0..2).for_each(|_| pool.start_worker());
        pool.wait_for_parked_workers();
        let (awaited, signal, mut batch) =
            (second_has_run.clone(), first_has_run.clone(), pool.submitter.batch());
        batch.add_task(task(move || (wait_for_signal(&awaited), signal.unpark()))).unwrap();
        batch.add_task(make_signalling_task(&second_has_run)).unwrap();
        drop(batch);
        wait_for_signal(&first_has_run);
        pool.stop_workers();
    });
}

/// A worker that is asked to stop after it was woken must leave a request for another.
#[test]
fn add_racing_retirement() {
    model(3, || {
        let mut pool = ModelPool::new(Config::default());
        pool.start_worker();
        pool.submitter.add_task(make_counted_task()).unwrap();
        pool.stop_workers();
        assert!(pool.present_results() == 1 || pool.registry.workers.is_worker_requested());
    });
}

#[test]
fn add_racing_shutdown() {
    model(3, || {
        let pool = ModelPool::new(Config::default());
        let submitter = pool.submitter.clone();
        let producer = spawn(move || submitter.add_task(make_counted_task()).is_ok());
        pool.begin_shutdown();
        let pending_count = pool.registry.admission.pending_count();
        assert_eq!(pending_count, u64::from(producer.join().unwrap()));
    });
}

#[test]
fn two_producers_racing_for_the_last_capacity() {
    model(3, || {
        let pool = ModelPool::new(Config::default().max_pending(1));
        let submitter = pool.submitter.clone();
        let producer = spawn(move || submitter.add_task(make_counted_task()).is_ok());
        assert_ne!(pool.submitter.add_task(make_counted_task()).is_ok(), producer.join().unwrap());
    });
}

#[test]
fn finish_racing_tick() {
    model(3, || {
        let (mut pool, is_ready) = (ModelPool::new(Config::default()), Arc::<Parker>::default());
        let (signal, registry) = (is_ready.clone(), pool.registry.clone());
        pool.hooks.push(Box::new(move || signal.unpark()));
        pool.registry.completion.signal().add_listener();
        (0..2).for_each(|_| pool.submitter.add_task(make_counted_task()).unwrap());
        run_one_task(&registry);
        let (worker, mut ended_count) = (spawn(move || run_one_task(&registry)), 0);
        while ended_count < 2 {
            wait_for_signal(&is_ready);
            ended_count += pool.present_results();
        }
        worker.join().unwrap();
    });
}

/// It holds its key until it is presented.
struct KeyHolder;

impl Task<u32> for KeyHolder {
    fn process(&mut self, _: &mut Worker) {}

    fn present(&mut self, _: &mut u32) -> TaskState {
        TaskState::Completed
    }
}

/// The tick wakes a worker for a released key only if it sees that a task waits for one.
#[test]
fn key_release_racing_a_waiter() {
    model(3, || {
        let mut pool = ModelPool::new(Config::default());
        pool.submitter.add_task_with(KeyHolder, TaskOptions::new().key(1)).unwrap();
        run_one_task(&pool.registry);
        pool.submitter.add_task_with(make_counted_task(), TaskOptions::new().key(1)).unwrap();
        let registry = pool.registry.clone();
        registry.workers.renew_request(|| false);
        let examiner = spawn(move || registry.scheduler.drain_inbox(u64::MAX));
        pool.present_results();
        assert!(examiner.join().unwrap() == 1 || pool.registry.workers.is_worker_requested());
    });
}

#[test]
fn waiting_for_capacity_racing_tick() {
    model(3, || {
        let mut pool = ModelPool::new(Config::default().max_pending(1));
        pool.submitter.add_task(make_counted_task()).unwrap();
        run_one_task(&pool.registry);
        let (submitter, options) = (pool.submitter.clone(), TaskOptions::new());
        let producer = spawn(move || {
            submitter.add_task_within(make_counted_task(), options, Duration::MAX).is_ok()
        });
        pool.present_results();
        assert!(producer.join().unwrap());
    });
}

/// No task ends, so only the change of phase can wake the producer.
#[test]
fn waiting_for_capacity_racing_shutdown() {
    model(3, || {
        let pool = ModelPool::new(Config::default().max_pending(1));
        pool.submitter.add_task(make_counted_task()).unwrap();
        let submitter = pool.submitter.clone();
        let producer = spawn(move || {
            let result =
                submitter.add_task_within(make_counted_task(), TaskOptions::new(), Duration::MAX);
            result.map_err(|error| error.reason())
        });
        pool.begin_shutdown();
        assert_eq!(producer.join().unwrap(), Err(Refusal::ShutDown));
    });
}

/// Either the scheduler sees that the token is cancelled, or the token sees the scheduler.
#[test]
fn cancel_racing_examination() {
    model(3, || {
        let (mut pool, token) = (ModelPool::new(Config::default()), CancelToken::new());
        let options = TaskOptions::new().delay(Duration::from_secs(1)).cancel_on(&token);
        pool.submitter.add_task_with(make_counted_task(), options).unwrap();
        let canceller = spawn(move || token.cancel());
        pool.registry.scheduler.drain_inbox(u64::MAX);
        canceller.join().unwrap();
        pool.registry.scheduler.drain_inbox(u64::MAX);
        assert_eq!(pool.present_results(), 1);
    });
}

#[test]
fn group_permit_racing_between_pools() {
    model(2, || {
        let [first, mut second] = [(); 2].map(|()| ModelPool::new(Config::default()));
        let (options, has_run) =
            (TaskOptions::new().group(&TaskGroup::with_max_running(1)), Arc::default());
        first.submitter.add_task_with(make_counted_task(), options.clone()).unwrap();
        let record = WorkerRecord::default();
        let mut context = WorkerContext::new(&first.registry, &record);
        let task = context.poll_work().unwrap();
        second.submitter.add_task_with(make_signalling_task(&has_run), options).unwrap();
        second.start_worker();
        run_claimed_task(&first.registry, &mut context, task);
        context.release_work();
        wait_for_signal(&has_run);
        second.stop_workers();
    });
}
