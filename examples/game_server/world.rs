//! The state that only the main thread accesses, and the changes to it that are written.

use std::collections::HashMap;
use std::sync::Arc;

use tickpool::{CancelToken, Refusal, Submitter, ThreadPool};

use crate::chunks::Terrain;
use crate::database::{Database, GUILD_BANK, Write};
use crate::movement::{Cell, Map};
use crate::saves::{Writer, add_write, create_writer};

#[derive(Debug, Default)]
pub struct Counters {
    pub login_count: u32,
    pub failed_login_count: u32,
    pub move_count: u64,
    pub illegal_move_count: u32,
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
    pub writer: Writer,
    pub map: Arc<Map>,
    pub terrain: Terrain,
    /// One for each connected player. It is cancelled when the player disconnects.
    pub sessions: HashMap<u32, CancelToken>,
    /// The players that have logged in.
    pub characters: HashMap<u32, Character>,
    pub counters: Counters,
    pub is_closed: bool,
}

impl World {
    pub fn new(cpu: &ThreadPool<World>, db: &ThreadPool<World, Database>) -> Self {
        Self {
            cpu: cpu.submitter(),
            db: db.submitter(),
            writer: create_writer(db),
            map: Arc::new(Map::generate()),
            terrain: Terrain::default(),
            sessions: HashMap::new(),
            characters: HashMap::new(),
            counters: Counters::default(),
            is_closed: false,
        }
    }

    /// Ends the player's login or autosaves, and adds the last save.
    pub fn disconnect_player(&mut self, player: u32) -> Result<(), Refusal> {
        self.save_player(player)?;
        self.characters.remove(&player);
        if let Some(session) = self.sessions.remove(&player) {
            session.cancel();
        }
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
        add_write(&self.writer, Write::Snapshot { player, version, position })?;
        log::debug!("accepted save {version} of player {player}");
        Ok(())
    }

    /// The world changes only once the write has been accepted, so a refusal needs no undo.
    pub fn add_item(&mut self, player: u32, item: u32) -> Result<(), Refusal> {
        if let Some(character) = self.characters.get_mut(&player) {
            add_write(&self.writer, Write::Item { id: fastrand::i64(..), player, item })?;
            *character.inventory.entry(item).or_default() += 1;
        }
        Ok(())
    }

    /// A trade, or a deposit if `to` is the guild bank. It does nothing if it is not valid.
    pub fn transfer_gold(&mut self, from: u32, to: u32, gold: u32) -> Result<(), Refusal> {
        let has_recipient = to == GUILD_BANK || to != from && self.characters.contains_key(&to);
        if has_recipient && self.characters.get(&from).is_some_and(|payer| payer.gold >= gold) {
            add_write(&self.writer, Write::Transfer { id: fastrand::i64(..), from, to, gold })?;
            self.characters.entry(from).and_modify(|payer| payer.gold -= gold);
            self.characters.entry(to).and_modify(|recipient| recipient.gold += gold);
        }
        Ok(())
    }
}
