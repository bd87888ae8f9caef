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
        if let Err(error) = log_in(&context, player, password, &session).await {
            context.with_state(|world| world.counters.failed_login_count += 1);
            return Err(error);
        }
        let mut autosaves = context.interval(AUTOSAVE_INTERVAL);
        loop {
            autosaves.tick().await;
            // If the pool is full, the next autosave covers this one.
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
    let cpu = context.with_state(|world| world.cpu.clone());
    let db = context.with_state(|world| world.db.clone());
    let make_options = || TaskOptions::new().priority(Priority::High).cancel_on(session);

    let hash = task(move || hash_password(&password, player)).named("password");
    let hash = cpu.spawn_with(hash, make_options())?.await?;
    // The key makes this query wait for the writes of the player's previous session.
    let account = run_query(&db, make_options().key(player.into()), move |database| {
        database.open_account(player, hash)
    });
    let gold = account.await?.with_context(|| format!("wrong password for player {player}"))?;
    ensure!(
        context.with_state(|world| world.characters.len()) < MAX_ONLINE_COUNT,
        "the server is full"
    );

    let snapshot = run_query(&db, make_options(), move |database| database.load_snapshot(player));
    let inventory = run_query(&db, make_options(), move |database| database.load_inventory(player));
    let (snapshot, inventory) = zip(snapshot, inventory).await;
    let snapshot = snapshot?;
    let inventory = inventory?;
    context.with_state(|world| {
        let (version, position) = snapshot.unwrap_or_else(|| (0, world.map.pick_open_cell()));
        let character = Character { position, path: Some(Vec::new()), gold, inventory, version };
        world.characters.insert(player, character);
        world.counters.login_count += 1;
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
    let options = options.deadline(db.now() + QUERY_TIMEOUT);
    Ok(db.spawn_with(task.named("login query"), options)?.await??)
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
        let snapshot = Write::Snapshot { player: 7, version: 3, position: (4, 5) };
        database.apply_writes(&[snapshot, Write::Item { id: 1, player: 7, item: 9 }]).unwrap();
        let connect = move || Database::connect(&path, Default::default());
        let mut db = ThreadPool::deterministic_with_resource(Config::default(), connect).unwrap();
        let mut cpu = ThreadPool::deterministic(Config::default()).unwrap();
        db.shuffle_order(seed);
        let mut world = World::new(&cpu, &db);
        let mut executor = TickExecutor::new();

        executor.spawn(async |context| connect_player(&context, 7, "secret".into()));
        executor.tick(&mut world);
        for _ in 0..step_count {
            // A step is one poll of the function, or one task.
            if executor.tick(&mut world).polled == 0 && !cpu.run_next_task() {
                db.run_next_task();
            }
        }
        let is_logged_in = world.characters.contains_key(&7);
        if let Some(character) = world.characters.get(&7) {
            assert_eq!((character.version, character.position, character.gold), (3, (4, 5), 1000));
            assert_eq!(character.inventory, [(9, 1)].into());
        }
        world.disconnect_player(7).unwrap();

        let members = &mut [&mut executor as _, &mut cpu as _, &mut db as _];
        assert!(shutdown_all(&mut world, Duration::from_secs(60), members).is_clean());
        assert!(world.characters.is_empty() && world.sessions.is_empty());
        assert_eq!(world.counters.login_count, u32::from(is_logged_in));
        assert_eq!(world.counters.failed_login_count, 0);
        assert_eq!(database.load_snapshot(7), Ok(Some((3 + u32::from(is_logged_in), (4, 5)))));
        is_logged_in
    }

    #[test]
    fn a_disconnect_after_any_step_leaves_no_partially_loaded_character() {
        for seed in 0..4 {
            // Four tasks, a poll after each, and the first poll.
            let min_step_count = (0..20).position(|count| disconnect_after_steps(seed, count));
            assert_eq!(min_step_count, Some(9));
        }
    }
}
