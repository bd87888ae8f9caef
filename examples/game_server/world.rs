//! The state that only the main thread accesses, and the changes to it that are written.

use std::collections::HashMap;
use std::sync::Arc;

use tickpool::{CancelToken, Refusal, Submitter};

use crate::chunks::Terrain;
use crate::database::{Database, GUILD_BANK, Write};
use crate::movement::{Cell, Map};
use crate::saves::add_write;

#[derive(Debug, Default)]
pub struct Counters {
    pub logins: u32,
    pub failed_logins: u32,
    pub writes: u32,
    pub superseded_saves: u32,
    pub moves: u64,
    pub illegal_moves: u32,
}

pub struct Character {
    pub position: Cell,
    /// The remaining steps, the next one last. `None` while the pool is searching for a path.
    pub path: Option<Vec<Cell>>,
    pub gold: u32,
    pub inventory: HashMap<u32, u32>,
    /// The version of its latest snapshot.
    pub version: u32,
}

pub struct World {
    pub cpu: Submitter<World>,
    pub db: Submitter<World, Database>,
    pub map: Arc<Map>,
    pub terrain: Terrain,
    /// One for each connected player. It is cancelled when the player disconnects.
    pub sessions: HashMap<u32, CancelToken>,
    /// The players that have logged in.
    pub characters: HashMap<u32, Character>,
    /// The writes that have failed, in the order of their keys.
    pub unwritten: Vec<Write>,
    pub counters: Counters,
    pub is_closed: bool,
}

impl World {
    pub fn new(cpu: Submitter<World>, db: Submitter<World, Database>) -> Self {
        let (terrain, sessions, characters, unwritten, counters) = Default::default();
        let map = Arc::new(Map::generate());
        Self { cpu, db, map, terrain, sessions, characters, unwritten, counters, is_closed: false }
    }

    /// Ends the player's login or autosaves, and adds the last save.
    pub fn disconnect_player(&mut self, player: u32) -> Result<(), Refusal> {
        self.save_player(player)?;
        self.characters.remove(&player);
        self.sessions.remove(&player).iter().for_each(CancelToken::cancel);
        Ok(())
    }

    pub fn disconnect_all(&mut self) -> Result<(), Refusal> {
        self.is_closed = true;
        let players: Vec<_> = self.sessions.keys().copied().collect();
        players.into_iter().try_for_each(|player| self.disconnect_player(player))
    }

    pub fn save_player(&mut self, player: u32) -> Result<(), Refusal> {
        let Some(character) = self.characters.get_mut(&player) else { return Ok(()) };
        character.version += 1;
        let Character { version, position, .. } = *character;
        add_write(self, Write::Snapshot { player, version, position })?;
        log::debug!("accepted save {version} of player {player}");
        Ok(())
    }

    /// The world changes only once the write has been accepted, so a refusal needs no undo.
    pub fn add_item(&mut self, player: u32, item: u32) -> Result<(), Refusal> {
        if self.characters.contains_key(&player) {
            add_write(self, Write::Item { id: fastrand::i64(..), player, item })?;
            self.characters
                .entry(player)
                .and_modify(|it| *it.inventory.entry(item).or_default() += 1);
        }
        Ok(())
    }

    /// A trade, or a deposit if `to` is the guild bank. It does nothing if it is not valid.
    pub fn transfer_gold(&mut self, from: u32, to: u32, gold: u32) -> Result<(), Refusal> {
        let has_recipient = to == GUILD_BANK || to != from && self.characters.contains_key(&to);
        if has_recipient && self.characters.get(&from).is_some_and(|it| it.gold >= gold) {
            add_write(self, Write::Transfer { id: fastrand::i64(..), from, to, gold })?;
            self.characters.entry(from).and_modify(|it| it.gold -= gold);
            self.characters.entry(to).and_modify(|it| it.gold += gold);
        }
        Ok(())
    }
}
