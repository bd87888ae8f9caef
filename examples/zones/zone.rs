//! One zone: a thread with its own world, `Ticker` and executor.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use tickpool::{CancelToken, TickExecutor, Ticker};

use crate::Options;
use crate::session::run_session;
use crate::storage::Storage;
use crate::writes::{Character, Write};

const TICK_PERIOD: Duration = Duration::from_millis(20);
/// How much of a tick the async functions may take.
const TICK_BUDGET: Duration = Duration::from_millis(10);

/// The state that only this zone's thread accesses.
pub struct World {
    pub storage: Storage,
    pub characters: HashMap<i32, Character>,
    /// Takes the ID of a player who leaves this zone.
    pub next_zone: Sender<i32>,
}

impl World {
    pub fn save_character(&mut self, player: i32) -> Result<()> {
        let Some(character) = self.characters.get_mut(&player) else { return Ok(()) };
        character.version += 1;
        self.storage.add_write(Write::Snapshot { player, character: *character })?;
        log::debug!("accepted snapshot {} of player {player}", character.version);
        Ok(())
    }

    /// Does not wait for the save, because the next zone's read is ordered after it.
    pub fn move_to_next_zone(&mut self, player: i32) -> Result<()> {
        self.save_character(player)?;
        self.characters.remove(&player);
        // This fails only if that zone has stopped, and the player has been saved.
        _ = self.next_zone.send(player);
        Ok(())
    }
}

/// Ticks until `stop` is cancelled. `arrivals` has the IDs of the players who enter this zone.
pub fn run_zone(
    name: String,
    mut world: World,
    arrivals: Receiver<i32>,
    options: &Options,
    stop: &CancelToken,
) -> Result<()> {
    let mut ticker = Ticker::new(TICK_PERIOD).named(name.clone());
    let mut executor = TickExecutor::new();
    let player_count = options.players;
    let action_interval = Duration::from_millis(options.action_interval.get());
    while !stop.is_cancelled() {
        ticker.wait_for_tick();
        for player in arrivals.try_iter() {
            executor
                .spawn(move |context| run_session(context, player, player_count, action_interval));
        }
        executor.tick_within(&mut world, TICK_BUDGET);
        for character in world.characters.values_mut() {
            character.position += fastrand::i32(-1..=1);
        }
    }

    // The pool is still running, so the sessions get the commits that they await. If they time out
    // instead, their writes stay in the pool.
    executor.shutdown(&mut world, Duration::from_secs(options.shutdown_timeout));
    let players: Vec<_> = world.characters.keys().copied().collect();
    for player in players {
        world.save_character(player)?;
    }
    println!("{name}: {}", ticker.stats());
    Ok(())
}
