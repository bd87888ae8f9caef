//! One pool, from its start to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tickpool::{
    CancelToken, CheckQueue, Config, Priority, Refusal, Submitter, Task, TaskError, TaskHandle,
    TaskState, ThreadPool, Worker, task,
};

use crate::ledger::{KEYS_PER_PRODUCER, Ledger, Tag, Termination, WorkerGuard};
use crate::support::{TIMEOUT, TaskOptions, panic_quietly, run_round, wait_until};
use crate::writes::{self, Commit, Writer};

type Pool = Submitter<(), WorkerGuard>;

fn pick_short_time(random: &mut Rng) -> Duration {
    Duration::from_micros(500 * random.u64(..4))
}

/// With any padding it no longer fits a slot.
struct StressTask<const PADDING: usize> {
    tag: Tag,
    random: Rng,
    pool: Pool,
    _padding: [u8; PADDING],
}

impl<const PADDING: usize> StressTask<PADDING> {
    fn add_follow_up(&mut self) {
        if let Some(tag) = self.tag.ledger.issue_tag([None; 2], false) {
            let ledger = tag.ledger.clone();
            let number = tag.number;
            let stress_task = StressTask {
                tag,
                random: self.random.fork(),
                pool: self.pool.clone(),
                _padding: [0; 64],
            };
            ledger
                .get_entry(number)
                .accepted
                .store(self.pool.add_task(stress_task).is_ok(), SeqCst);
        }
    }
}

impl<const PADDING: usize> Task<(), WorkerGuard> for StressTask<PADDING> {
    fn process(&mut self, worker: &mut Worker<WorkerGuard>) {
        let sample = self.random.u32(..2000);
        self.tag.record_run(|| {
            if sample == 0 {
                thread::sleep(Duration::from_micros(200))
            }
        });
        match sample {
            1..4 => panic_quietly("in process"),
            4 => worker.rebuild_resource(),
            5..60 => self.add_follow_up(),
            _ => {}
        }
    }

    fn present(&mut self, (): &mut ()) -> TaskState {
        let holds_keys = self.holds_keys_until_presented();
        self.tag.record_presentation(holds_keys);
        // A task that has released its keys would be overtaken if it continued.
        match self.random.u32(if holds_keys { 0 } else { 41 }..1000) {
            0..20 => return TaskState::ContinueOnMain,
            20..40 => return TaskState::ContinueOnWorker,
            40 => return TaskState::RetryAfter(pick_short_time(&mut self.random)),
            41..60 => self.add_follow_up(),
            _ => {}
        }
        self.tag.record_outcome();
        TaskState::Completed
    }

    fn holds_keys_until_presented(&self) -> bool {
        self.tag.number.is_multiple_of(2)
    }

    fn on_failed(&mut self, (): &mut (), _: TaskError) {
        self.tag.record_outcome();
    }
}

struct Producer {
    pool: Pool,
    ledger: Arc<Ledger>,
    random: Rng,
    first_key: usize,
    /// On average, one task in this many has each option.
    option_interval: u32,
    token: CancelToken,
    handles: Vec<(usize, TaskHandle<()>)>,
    writer: Writer,
    /// The share of tasks that are batched writes.
    write_percentage: u8,
    commits: Vec<(usize, Commit)>,
}

impl Producer {
    /// Returns `None` once there is nothing more to add.
    fn add_random_task(&mut self, capacity_timeout: Duration) -> Option<Result<(), Refusal>> {
        let mut sample_option =
            |multiplier: u32| self.random.u32(..self.option_interval * multiplier) == 0;
        let [
            has_key,
            has_priority,
            has_token,
            has_deadline,
            has_handle,
            has_delay,
            cancels,
            is_trade,
            is_in_group,
            replaces,
        ] = [1, 1, 2, 4, 2, 30, 40, 1, 2, 1].map(&mut sample_option);
        let first = self.random.usize(..KEYS_PER_PRODUCER);
        let second = (first + self.random.usize(1..KEYS_PER_PRODUCER)) % KEYS_PER_PRODUCER;
        let keys = [(has_key, first), (has_key && is_trade, second)]
            .map(|(has_key, key)| has_key.then_some((self.first_key + key) as u16));
        let tag = self.ledger.issue_tag(keys, is_in_group)?;
        let entry = self.ledger.get_entry(tag.number);
        let number = tag.number;

        let mut options = TaskOptions::new().keys(keys.into_iter().flatten().map(u64::from));
        if is_in_group {
            options = options.group(&self.ledger.group);
        }
        if replaces {
            options = options.replace_pending();
        }
        if has_priority {
            options =
                options.priority(if self.random.bool() { Priority::High } else { Priority::Low });
        }
        if has_token {
            options = options.cancel_on(&self.token);
        }
        if has_deadline {
            options = options.deadline(Instant::now() + pick_short_time(&mut self.random));
        }
        if has_delay {
            options = options.delay(pick_short_time(&mut self.random));
        }
        let is_write = self.random.u8(..100) < self.write_percentage;
        let is_invalid = is_write && writes::find_fault(number).is_some();
        entry.may_be_cancelled.store(has_token || has_deadline || replaces || is_invalid, SeqCst);

        let added = if is_write {
            let commit = self.writer.spawn_write(tag, options);
            commit.map(|commit| self.commits.push((number, commit))).map_err(Refusal::from)
        } else if has_handle {
            let handle = self.pool.spawn_with(task(move || tag.record_run(|| ())), options);
            handle.map(|handle| self.handles.push((number, handle))).map_err(Refusal::from)
        } else {
            let stress_task = StressTask {
                tag,
                random: self.random.fork(),
                pool: self.pool.clone(),
                _padding: [],
            };
            self.pool.add_task_within(stress_task, options, capacity_timeout).map_err(Refusal::from)
        };
        entry.accepted.store(added.is_ok(), SeqCst);
        if cancels {
            std::mem::take(&mut self.token).cancel();
        }
        (added != Err(Refusal::ShutDown)).then_some(added)
    }

    fn collect_handles(self) {
        for (number, commit) in self.commits {
            writes::record_commit(&self.ledger, number, commit);
        }
        for (number, mut handle) in self.handles {
            let outcomes = handle.wait_timeout(TIMEOUT).into_iter().count();
            self.ledger.get_entry(number).outcomes.fetch_add(outcomes as u8, SeqCst);
        }
    }
}

fn make_random_config(random: &mut Rng, ledger: &Ledger) -> Config {
    let max_create = random.usize(1..=8);
    ledger.worker_limit.fetch_max(max_create, SeqCst);
    let config =
        Config::default().max_create(max_create).init_create(random.usize(..=max_create.min(2)));
    let max_pending = if random.u8(..4) == 0 { random.usize(50..1000) } else { 1 << 20 };
    config
        .pre_create(random.usize(1..4))
        .timeout(pick_short_time(random))
        .max_pending(max_pending)
        .protect_tick(random.u8(..4) != 0)
}

fn verify_check_round(checks: &CheckQueue, random: &mut Rng) {
    let length = random.u32(..300);
    let first_failure = random.u32(..600);
    let check = |number| move || if number < first_failure { Ok(()) } else { Err(number) };
    assert_eq!(
        run_round(checks, (0..length).map(check)),
        (0..length).try_for_each(|value| check(value)())
    );
}

/// Returns how many tasks the pool accepted.
pub fn run_pool(seed: u64, checks: &CheckQueue) -> u64 {
    let mut random = Rng::with_seed(seed);
    let tasks = if random.u8(..4) == 0 { random.usize(..20) } else { random.usize(..40_000) };
    let producers = random.usize(1..=4);
    let ledger = Ledger::new(tasks, producers);
    let shared_ledger = ledger.clone();
    let mut pool = ThreadPool::with_resource(make_random_config(&mut random, &ledger), move || {
        Ok::<_, String>(shared_ledger.register_worker())
    })
    .unwrap();
    let submitter = pool.submitter();
    let ready = if random.bool() { Some(pool.ready()) } else { None };
    let option_interval = [3, 20, 10_000][random.usize(..3)];
    let writer = writes::make_writer(&submitter, &mut random);
    let write_percentage = [0, 10, 50, 90][random.usize(..4)];
    let mut producers = (0..producers).map(|number| Producer {
        pool: submitter.clone(),
        ledger: ledger.clone(),
        random: Rng::with_seed(seed ^ (number as u64 + 1) << 32),
        first_key: number * KEYS_PER_PRODUCER,
        option_interval,
        token: CancelToken::new(),
        handles: Vec::new(),
        writer: writer.clone(),
        write_percentage,
        commits: Vec::new(),
    });
    let mut main_producer = producers.next().unwrap();
    let spawn = |mut producer: Producer| {
        thread::spawn(move || {
            while producer.add_random_task(Duration::from_millis(5)).is_some() {}
            producer.collect_handles();
        })
    };
    let others: Vec<_> = producers.map(spawn).collect();

    // Some pools end while their producers are still adding.
    let frames = if random.u8(..5) == 0 { random.u32(..30) } else { u32::MAX };
    for _ in 0..frames {
        let is_done = (0..random.u32(1..500))
            .any(|_| main_producer.add_random_task(Duration::ZERO).is_none());
        match random.u8(..60) {
            0 => pool.reconfigure(make_random_config(&mut random, &ledger)).unwrap(),
            1..4 => verify_check_round(checks, &mut random),
            4..8 => drop((pool.stats(), pool.threads())),
            8..20 => {
                if let Some(ready) = &ready {
                    let _ = ready.recv_timeout(pick_short_time(&mut random));
                }
            }
            20..30 => drop(pool.tick_within(&mut (), pick_short_time(&mut random) / 20)),
            _ => drop(pool.tick(&mut ())),
        }
        if is_done {
            break;
        }
    }

    let ending = random.u8(..4);
    if ending == 0 {
        // Only ticks, which wake no worker, so a lost wake-up causes a timeout.
        wait_until(|| {
            pool.tick(&mut ());
            pool.stats().pending_tasks == 0
        });
    }
    match ending {
        0 | 1 => assert!(pool.shutdown(&mut (), TIMEOUT).is_clean(), "seed {seed}"),
        2 => {
            pool.shutdown(&mut (), pick_short_time(&mut random));
            wait_until(|| {
                pool.tick(&mut ());
                pool.stats().pending_tasks == 0
            });
        }
        _ => {}
    }
    drop(pool);
    main_producer.collect_handles();
    others.into_iter().for_each(|producer| producer.join().unwrap());
    writes::replay_unwritten(&writer);
    // Every tag, worker guard and the factory hold the ledger.
    wait_until(|| Arc::strong_count(&ledger) == 1);

    let termination = if ending == 3 { Termination::Dropped } else { Termination::ShutDown };
    let accepted = ledger.verify_counts(termination, seed);
    let stats = submitter.stats();
    assert_eq!(
        (stats.accepted, stats.completed + stats.failed() + stats.superseded, stats.pending_tasks),
        (accepted, accepted, 0),
        "seed {seed}"
    );
    assert_eq!(
        (stats.all_threads, stats.threads_started, stats.held_tasks),
        (0, stats.threads_retired, 0),
        "seed {seed}"
    );
    accepted
}
