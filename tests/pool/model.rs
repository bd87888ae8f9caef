//! Random mixes of options, against a simple model.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tickpool::{
    CancelToken, Config, Priority, RetryPolicy, Task, TaskError, TaskGroup, TaskState, Worker,
    task_with_retry, task_with_worker,
};

use crate::support::*;

const STEP: Duration = Duration::from_millis(1);
const STEPS: u32 = 40;

/// Times are in steps.
#[derive(Clone)]
struct Plan {
    number: u32,
    keys: Vec<u64>,
    is_in_group: bool,
    holds_keys: bool,
    priority: Priority,
    due: u32,
    deadline: Option<u32>,
    token: Option<usize>,
    panics: bool,
    /// The delay before each retry.
    retries: Vec<u32>,
}

struct Scenario {
    /// The tasks added at each step.
    added: Vec<Vec<Plan>>,
    /// When each token is cancelled.
    cancelled_at: [u32; 4],
}

impl Scenario {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let cancelled_at = [(); 4].map(|()| random.u32(..2 * STEPS));
        let mut numbers = 0..;
        let mut make_plans = |now: u32| -> Vec<Plan> {
            let plan = |number| {
                let mut pick_optional =
                    |upper_bound: u32| (random.u32(..3) == 0).then(|| random.u32(..upper_bound));
                let retries: Vec<_> =
                    [pick_optional(4), pick_optional(4)].into_iter().flatten().collect();
                Plan {
                    number,
                    keys: [pick_optional(4), pick_optional(6)]
                        .into_iter()
                        .flatten()
                        .map(u64::from)
                        .collect(),
                    is_in_group: pick_optional(1).is_some(),
                    holds_keys: !retries.is_empty() || pick_optional(1).is_some(),
                    priority: [Priority::Normal, Priority::Low, Priority::High]
                        [pick_optional(3).unwrap_or(0) as usize],
                    due: now + pick_optional(6).unwrap_or(0),
                    deadline: pick_optional(12).map(|wait| now + wait),
                    token: pick_optional(4).map(|token| token as usize),
                    panics: pick_optional(4) == Some(0),
                    retries,
                }
            };
            numbers.by_ref().take(((seed + u64::from(now)) % 7) as usize).map(plan).collect()
        };
        Self { added: (0..STEPS).map(&mut make_plans).collect(), cancelled_at }
    }

    /// The expected outcomes of each step. A step adds, cancels, and ticks.
    fn predict_outcomes(&self) -> Vec<Outcomes> {
        let mut waiting = Vec::<Plan>::new();
        let mut steps = Vec::new();
        for now in 0.. {
            if now >= STEPS && waiting.is_empty() {
                break;
            }
            waiting.extend(self.added.get(now as usize).into_iter().flatten().cloned());
            let mut outcomes = Outcomes::new();
            let mut keys_in_use = Vec::<u64>::new();
            waiting.retain_mut(|plan| {
                let outcome = if plan.token.is_some_and(|token| self.cancelled_at[token] <= now) {
                    Err(TaskError::Cancelled)
                } else if plan.deadline.is_some_and(|deadline| deadline <= now) {
                    Err(TaskError::DeadlineExpired)
                } else {
                    let is_blocked =
                        plan.due > now || plan.keys.iter().any(|key| keys_in_use.contains(key));
                    if is_blocked || plan.holds_keys {
                        keys_in_use.extend(&plan.keys);
                    }
                    if is_blocked {
                        return true;
                    } else if plan.panics {
                        Err(make_panic_error("planned"))
                    } else if let Some(delay) = plan.retries.pop() {
                        plan.due = now + delay;
                        return true;
                    } else {
                        Ok(())
                    }
                };
                outcomes.push((plan.number, outcome));
                false
            });
            steps.push(outcomes);
        }
        steps
    }

    fn run_steps(&self, pool: &mut Pool, steps: usize, advance: impl Fn(&Pool)) -> Vec<Outcomes> {
        let tokens = [(); 4].map(|()| CancelToken::new());
        let start = pool.now();
        let group = TaskGroup::with_max_running(1);
        let step = |now: u32| {
            for plan in self.added.get(now as usize).into_iter().flatten() {
                let mut options =
                    TaskOptions::new().priority(plan.priority).delay(STEP * (plan.due - now));
                options = options.keys(plan.keys.iter().copied());
                if plan.is_in_group {
                    options = options.group(&group);
                }
                if let Some(deadline) = plan.deadline {
                    options = options.deadline(start + STEP * deadline);
                }
                if let Some(token) = plan.token {
                    options = options.cancel_on(&tokens[token]);
                }
                pool.add_task_with(plan.clone(), options).unwrap();
            }
            for (token, cancelled_at) in tokens.iter().zip(self.cancelled_at) {
                if cancelled_at == now {
                    token.cancel();
                }
            }
            let outcomes = tick_once(pool);
            advance(pool);
            outcomes
        };
        (0..steps as u32).map(step).collect()
    }
}

impl Task<Outcomes> for Plan {
    fn process(&mut self, _: &mut Worker) {
        if self.panics {
            panic_quietly("planned");
        }
    }

    fn present(&mut self, outcomes: &mut Outcomes) -> TaskState {
        let Some(delay) = self.retries.pop() else {
            outcomes.push((self.number, Ok(())));
            return TaskState::Completed;
        };
        TaskState::RetryAfter(STEP * delay)
    }

    fn holds_keys_until_presented(&self) -> bool {
        self.holds_keys
    }

    fn on_failed(&mut self, outcomes: &mut Outcomes, error: TaskError) {
        outcomes.push((self.number, Err(error)));
    }
}

#[test]
fn a_deterministic_pool_matches_the_outcomes_and_times_of_the_model() {
    for seed in 0..300 {
        let scenario = Scenario::new(seed);
        let expected = scenario.predict_outcomes();
        let [first, second] = [(); 2].map(|()| {
            let mut pool = make_deterministic_pool();
            if seed % 2 == 1 {
                pool.shuffle_order(seed);
            }
            scenario.run_steps(&mut pool, expected.len(), |pool| pool.advance(STEP))
        });
        assert_eq!(first, second, "seed {seed} does not repeat");
        assert_eq!(
            first.into_iter().map(sort_outcomes).collect::<Vec<_>>(),
            expected,
            "seed {seed}"
        );
    }
}

#[test]
fn a_threaded_pool_gives_each_task_one_possible_outcome_in_key_order() {
    for seed in 0..40 {
        let scenario = Scenario::new(seed);
        let mut pool = make_pool(4);
        let mut outcomes =
            scenario.run_steps(&mut pool, STEPS as usize, |_| std::thread::yield_now()).concat();
        outcomes.extend(shut_down_pool(&mut pool));
        let plans = scenario.added.concat();
        assert!(
            sort_outcomes(outcomes.clone())
                .iter()
                .map(|outcome| outcome.0)
                .eq(0..plans.len() as u32),
            "seed {seed}"
        );

        let mut by_key = HashMap::<u64, VecDeque<u32>>::new();
        for (number, outcome) in outcomes {
            let plan = &plans[number as usize];
            let (is_possible, ran) = match outcome {
                Ok(()) => (!plan.panics, true),
                Err(TaskError::Panicked { .. }) => (plan.panics, true),
                Err(TaskError::Cancelled) => {
                    (plan.token.is_some_and(|token| scenario.cancelled_at[token] < STEPS), false)
                }
                Err(error) => {
                    (error == TaskError::DeadlineExpired && plan.deadline.is_some(), false)
                }
            };
            assert!(is_possible, "seed {seed}, task {number}");
            for &key in plan.keys.iter().filter(|_| ran) {
                by_key.entry(key).or_default().push_back(number);
            }
        }
        assert!(by_key.values().all(|order| order.iter().is_sorted()), "seed {seed}");
    }
}

/// A task with one key and a retry policy. Times are in steps.
#[derive(Clone, Copy)]
struct Save {
    number: u32,
    key: u64,
    is_snapshot: bool,
    due: u32,
    /// How many attempts fail before one succeeds.
    failure_count: u32,
    has_failed: bool,
}

/// The saves that wait for each key.
#[derive(Default)]
struct SaveModel {
    queues: HashMap<u64, VecDeque<Save>>,
    outcomes: Outcomes,
    replaced_in_back_off_count: usize,
}

impl SaveModel {
    fn add_save(&mut self, mut save: Save) {
        let queue = self.queues.entry(save.key).or_default();
        if let Some(previous) = queue.pop_back_if(|last| last.is_snapshot && save.is_snapshot) {
            save.due = save.due.min(previous.due);
            self.outcomes.push((previous.number, Err(TaskError::Superseded)));
            self.replaced_in_back_off_count += usize::from(previous.has_failed);
        }
        queue.push_back(save);
    }

    fn run_saves(&mut self, now: u32) {
        for queue in self.queues.values_mut() {
            while let Some(mut save) = queue.pop_front_if(|save| save.due <= now) {
                if save.failure_count == 0 {
                    self.outcomes.push((save.number, Ok(())));
                } else {
                    save.failure_count -= 1;
                    save.has_failed = true;
                    save.due = now + 1;
                    queue.push_front(save);
                }
            }
        }
    }

    fn count_pending(&self) -> usize {
        self.queues.values().map(VecDeque::len).sum()
    }
}

fn add_save(pool: &Pool, save: Save, now: u32) {
    // With any jitter, the back-off ends before the next step.
    let policy = RetryPolicy::exponential(STEP / 2, STEP / 2);
    let options = with_key(save.key).delay(STEP * (save.due - now));
    let options = if save.is_snapshot { options.replace_pending() } else { options };
    let mut attempt_count = 0;
    let attempt = task_with_retry(policy, move |_| {
        attempt_count += 1;
        if attempt_count > save.failure_count { Ok(()) } else { Err("planned") }
    });
    let task = attempt.on_completed(move |outcomes: &mut Outcomes, result| {
        outcomes.push((save.number, result.map(Result::unwrap)));
    });
    pool.add_task_with(task, options).unwrap();
}

#[test]
fn replacement_back_off_delays_and_factory_outages_match_the_model() {
    let mut replaced_in_back_off_count = 0;
    let mut factory_failure_count = 0;
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_factory_down = Arc::new(AtomicBool::new(false));
        let shared_flag = is_factory_down.clone();
        let connect = move || if shared_flag.load(SeqCst) { Err("refused") } else { Ok(()) };
        let mut pool = Pool::deterministic_with_resource(Config::default(), connect).unwrap();
        if seed % 2 == 1 {
            pool.shuffle_order(seed);
        }
        let mut model = SaveModel::default();
        let mut numbers = 0..;
        let mut outage_end = 0;
        let mut now = 0;
        while now < STEPS || model.count_pending() > 0 {
            let save_count = if now < STEPS { random.usize(..4) } else { 0 };
            for number in numbers.by_ref().take(save_count) {
                let save = Save {
                    number,
                    key: random.u64(..4),
                    is_snapshot: random.u8(..3) != 0,
                    due: now + random.u32(..12).saturating_sub(6),
                    failure_count: random.u32(..8).saturating_sub(3),
                    has_failed: false,
                };
                model.add_save(save);
                add_save(&pool, save, now);
            }
            is_factory_down.store(now < outage_end, SeqCst);
            if now >= outage_end {
                model.run_saves(now);
            }
            assert_eq!(
                sort_outcomes(tick_once(&mut pool)),
                sort_outcomes(std::mem::take(&mut model.outcomes)),
                "seed {seed}, step {now}"
            );
            assert_eq!(pool.stats().pending_tasks, model.count_pending(), "seed {seed}");
            if now >= outage_end && random.u8(..10) == 0 {
                let disconnect = task_with_worker(|worker: &mut Worker| worker.rebuild_resource());
                let _handle = pool.spawn(disconnect).unwrap();
                assert_eq!(pool.run_tasks(), 1, "seed {seed}, step {now}");
                outage_end = now + random.u32(2..8);
            }
            pool.advance(STEP);
            now += 1;
        }
        replaced_in_back_off_count += model.replaced_in_back_off_count;
        factory_failure_count += pool.stats().factory_failures;
    }
    assert!(replaced_in_back_off_count > 0 && factory_failure_count > 0);
}
