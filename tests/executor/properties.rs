//! Random programs of the context's own futures, against the bounds of a tick.

use std::pin::Pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_lite::future::{or, poll_fn, zip};
use tickpool::{CancelToken, FunctionHandle, ManualClock, TickContext, TickExecutor, shutdown_all};

use crate::support::*;

/// A program has fewer steps than this, so only a loop that never yields reaches it in one poll.
const MAX_STEPS_PER_POLL: usize = 1000;
const MAX_DEPTH: u32 = 3;

/// Every step waits for at least one tick.
#[derive(Debug)]
enum Step {
    Sleep(Duration),
    /// Awaits the same sleep repeatedly, by reference.
    RepeatedSleep(Duration),
    Interval(Duration),
    Timeout(Duration, Rc<Step>),
    Race(Rc<Step>, Rc<Step>),
    Zip(Rc<Step>, Rc<Step>),
    Join(Rc<Step>),
    /// Awaits a handle whose function has finished by then.
    JoinFinished,
    CancelBeforeSpawn(Rc<Step>),
    CancelAfterSleep(Duration, Rc<Step>),
}

struct World {
    seed: u64,
    clock: ManualClock,
    /// When the current tick began.
    tick_time: Option<Instant>,
    last_poll_start: Option<Instant>,
    steps_in_poll: usize,
    completed_step_count: usize,
}

fn generate_duration(rng: &mut Rng) -> Duration {
    rng.choice([Duration::ZERO, Duration::from_nanos(1), millis(1), millis(7)]).unwrap()
}

fn generate_step(rng: &mut Rng, depth: u32) -> Rc<Step> {
    let duration = generate_duration(rng);
    let variant_index = rng.u32(..if depth == 0 { 4 } else { 10 });
    let mut generate_child = || generate_step(rng, depth - 1);
    Rc::new(match variant_index {
        0 => Step::Sleep(duration),
        1 => Step::RepeatedSleep(duration),
        2 => Step::Interval(duration.max(Duration::from_nanos(1))),
        3 => Step::JoinFinished,
        4 => Step::Timeout(duration, generate_child()),
        5 => Step::Race(generate_child(), generate_child()),
        6 => Step::Zip(generate_child(), generate_child()),
        7 => Step::Join(generate_child()),
        8 => Step::CancelBeforeSpawn(generate_child()),
        _ => Step::CancelAfterSleep(duration, generate_child()),
    })
}

/// Takes 100 µs on the manual clock, and fails instead of hanging.
fn simulate_work(context: &TickContext<World>) {
    let now = context.now();
    context.with_state(|world| {
        world.clock.advance(Duration::from_micros(100));
        world.steps_in_poll += 1;
        assert!(world.steps_in_poll < MAX_STEPS_PER_POLL, "seed {}", world.seed);
        assert!(world.tick_time.is_none_or(|time| time == now), "seed {}", world.seed);
    });
}

fn spawn_recorded(
    context: &TickContext<World>,
    token: &CancelToken,
    future: impl Future<Output = ()> + 'static,
) -> FunctionHandle<()> {
    let mut future = Box::pin(future);
    context.spawn_cancellable(token, async move |context| {
        poll_fn(|poll_context| {
            context.with_state(|world| {
                world.last_poll_start = Some(world.clock.now());
                world.steps_in_poll = 0;
            });
            future.as_mut().poll(poll_context)
        })
        .await
    })
}

fn run_step(context: &TickContext<World>, step: &Rc<Step>) -> Pin<Box<dyn Future<Output = ()>>> {
    let context = context.clone();
    let step = step.clone();
    Box::pin(async move {
        let token = CancelToken::new();
        let spawn_child = |child| spawn_recorded(&context, &token, run_step(&context, child));
        simulate_work(&context);
        match &*step {
            Step::Sleep(duration) => context.sleep(*duration).await,
            Step::RepeatedSleep(duration) => {
                let mut sleep = context.sleep(*duration);
                for _ in 0..3 {
                    (&mut sleep).await;
                }
            }
            Step::Interval(period) => {
                let mut interval = context.interval(*period);
                let mut previous_time = context.now();
                for _ in 0..3 {
                    interval.tick().await;
                    assert!(context.now() > previous_time);
                    previous_time = context.now();
                    simulate_work(&context);
                }
            }
            Step::Timeout(duration, child) => {
                _ = context.timeout(*duration, run_step(&context, child)).await;
            }
            Step::Race(left, right) => {
                or(run_step(&context, left), run_step(&context, right)).await
            }
            Step::Zip(left, right) => {
                zip(run_step(&context, left), run_step(&context, right)).await;
            }
            Step::Join(child) => spawn_child(child).await.unwrap(),
            Step::JoinFinished => {
                let handle = spawn_recorded(&context, &token, async {});
                while !handle.is_finished() {
                    context.sleep(Duration::ZERO).await;
                    simulate_work(&context);
                }
                handle.await.unwrap();
            }
            Step::CancelBeforeSpawn(child) => {
                token.cancel();
                spawn_child(child).await.unwrap_err();
            }
            Step::CancelAfterSleep(duration, child) => {
                let handle = spawn_child(child);
                context.sleep(*duration).await;
                token.cancel();
                _ = handle.await;
            }
        }
        context.with_state(|world| world.completed_step_count += 1);
    })
}

#[test]
fn no_program_keeps_a_tick_from_returning_or_exceeds_the_budget_by_more_than_one_poll() {
    let (first_seed, program_count) = get_stress_settings(200);
    for seed in first_seed..first_seed + program_count {
        let mut rng = Rng::with_seed(seed);
        let clock = ManualClock::new();
        let mut executor = TickExecutor::with_clock(&clock);
        let mut world = World {
            seed,
            clock: clock.clone(),
            tick_time: None,
            last_poll_start: None,
            steps_in_poll: 0,
            completed_step_count: 0,
        };
        for _ in 0..rng.u32(1..8) {
            let context = executor.context();
            let step = generate_step(&mut rng, MAX_DEPTH);
            spawn_recorded(&executor.context(), &CancelToken::new(), async move {
                loop {
                    run_step(&context, &step).await;
                }
            });
        }
        for _ in 0..200 {
            clock.advance(generate_duration(&mut rng));
            let start = clock.now();
            let budget = generate_duration(&mut rng);
            let function_count = executor.pending_count();
            world.tick_time = Some(start);
            world.last_poll_start = None;
            let report = executor.tick_within(&mut world, budget);
            assert!(report.polled <= function_count, "seed {seed}");
            if let Some(last_poll_start) = world.last_poll_start
                && report.polled > 1
            {
                assert!(last_poll_start - start < budget, "seed {seed}");
            }
        }
        assert!(world.completed_step_count > 0, "seed {seed}");
        world.tick_time = None;
        shutdown_all(&mut world, millis(20), &mut [&mut executor]);
        assert_eq!((executor.pending_count(), executor.next_timer()), (0, None), "seed {seed}");
    }
}
