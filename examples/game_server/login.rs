//! A player's session as one async function: the login, and then the autosaves.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_lite::future::zip;
use tickpool::{CancelToken, Priority, Submitter, TaskOptions, TickContext, task, task_with_retry};

use crate::database::{self, Database};
use crate::saves::RETRY_POLICY;
use crate::world::{Character, World};

const MAX_ONLINE_COUNT: usize = 10_000;
const AUTOSAVE_INTERVAL: Duration = Duration::from_secs(1);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// A real server needs far more rounds.
const HASH_ROUND_COUNT: u32 = 256;

/// Starts a session, which replaces the player's earlier one.
pub fn connect_player(context: &TickContext<World>, player: u32, password: String) -> Result<()> {
    let session = CancelToken::new();
    context.with_state(|world| {
        ensure!(!world.is_closed, "the server is stopping");
        world.disconnect_player(player)?;
        Ok(world.sessions.insert(player, session.clone()))
    })?;
    // After a disconnect the function is never polled again, so it contains no check for one.
    context.spawn_cancellable(&session.clone(), async move |context| -> Result<()> {
        let login = log_in(&context, player, password, &session).await;
        login.inspect_err(|_| context.with_state(|world| world.counters.failed_logins += 1))?;
        let mut autosaves = context.interval(AUTOSAVE_INTERVAL);
        loop {
            autosaves.tick().await;
            _ = context.with_state(|world| world.save_player(player));
        }
    });
    Ok(())
}

async fn log_in(
    context: &TickContext<World>,
    player: u32,
    password: String,
    session: &CancelToken,
) -> Result<()> {
    let (cpu, db) = context.with_state(|world| (world.cpu.clone(), world.db.clone()));
    let options = || TaskOptions::new().priority(Priority::High).cancel_on(session);

    let hash = task(move || hash_password(&password, player)).named("password");
    let hash = cpu.spawn_with(hash, options())?.await?;
    // The key makes this query wait for the writes of the player's previous session.
    let account =
        run_query(&db, options().key(player.into()), move |it| it.open_account(player, hash));
    let gold = account.await?.with_context(|| format!("wrong password for player {player}"))?;
    ensure!(
        context.with_state(|world| world.characters.len()) < MAX_ONLINE_COUNT,
        "the server is full"
    );

    let snapshot = run_query(&db, options(), move |it| it.load_snapshot(player));
    let inventory = run_query(&db, options(), move |it| it.load_inventory(player));
    let (snapshot, inventory) = zip(snapshot, inventory).await;
    let (snapshot, inventory) = (snapshot?, inventory?);
    context.with_state(|world| {
        let (version, position) = snapshot.unwrap_or_else(|| (0, world.map.pick_open_cell()));
        let character = Character { position, path: Some(Vec::new()), gold, inventory, version };
        world.characters.insert(player, character);
        world.counters.logins += 1;
    });
    Ok(())
}

fn hash_password(password: &str, player: u32) -> [u8; 32] {
    pbkdf2::pbkdf2_hmac_array::<sha2::Sha256, 32>(
        password.as_bytes(),
        &player.to_le_bytes(),
        HASH_ROUND_COUNT,
    )
}

async fn run_query<T: Send + 'static>(
    db: &Submitter<World, Database>,
    options: TaskOptions,
    query: impl Fn(&mut Database) -> rusqlite::Result<T> + Send + 'static,
) -> Result<T> {
    let task = task_with_retry(RETRY_POLICY, move |worker| database::run_attempt(worker, &query));
    Ok(db
        .spawn_with(task.named("login query"), options.deadline(db.now() + QUERY_TIMEOUT))?
        .await??)
}

#[cfg(test)]
mod tests {
    use tickpool::{Config, ThreadPool, TickExecutor, shutdown_all};

    use super::*;
    use crate::database::Write;

    /// Runs `step_count` steps of a login in the order that `seed` picks, and then disconnects the
    /// player. Returns whether the login had completed.
    fn disconnect_after_steps(seed: u64, step_count: usize) -> bool {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("test.db");
        let mut database = Database::create(&path).unwrap();
        database.apply_write(&Write::Snapshot { player: 7, version: 3, position: (4, 5) }).unwrap();
        database.apply_write(&Write::Item { id: 1, player: 7, item: 9 }).unwrap();
        let connect = move || Database::connect(&path, Default::default());
        let mut db = ThreadPool::deterministic_with_resource(Config::default(), connect).unwrap();
        let mut cpu = ThreadPool::deterministic(Config::default()).unwrap();
        db.shuffle_order(seed);
        let (mut world, mut executor) =
            (World::new(cpu.submitter(), db.submitter()), TickExecutor::new());

        executor.spawn(async |context| connect_player(&context, 7, "secret".into()));
        executor.tick(&mut world);
        for _ in 0..step_count {
            // A step is one poll of the function, or one task.
            _ = executor.tick(&mut world).polled > 0 || cpu.run_next_task() || db.run_next_task();
        }
        let has_entered = world
            .characters
            .get(&7)
            .inspect(|it| {
                assert_eq!((it.version, it.position, it.gold), (3, (4, 5), 1000));
                assert_eq!(it.inventory, [(9, 1)].into());
            })
            .is_some();
        world.disconnect_player(7).unwrap();

        let members = &mut [&mut executor as _, &mut cpu as _, &mut db as _];
        assert!(shutdown_all(&mut world, Duration::from_secs(60), members).is_clean());
        assert!(world.characters.is_empty() && world.sessions.is_empty());
        assert_eq!((world.counters.logins, world.counters.failed_logins), (has_entered.into(), 0));
        assert_eq!(database.load_snapshot(7), Ok(Some((3 + u32::from(has_entered), (4, 5)))));
        has_entered
    }

    #[test]
    fn a_disconnect_after_any_step_leaves_no_half_entered_character() {
        for seed in 0..4 {
            // Four tasks, a poll after each, and the first poll.
            let first_complete = (0..20).position(|count| disconnect_after_steps(seed, count));
            assert_eq!(first_complete, Some(9));
        }
    }
}
