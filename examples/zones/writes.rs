//! What the zones store, and the keys that order it.

use serde::{Deserialize, Serialize};
use tickpool::TaskOptions;

/// The account that all players share. Players are numbered from 0.
pub const GUILD_BANK: i32 = -1;

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Character {
    /// The version of its latest snapshot.
    pub version: i64,
    pub position: i32,
}

/// Every write is idempotent, because an attempt that times out may still be committed. A snapshot
/// has a version for that, and a transfer a random `id`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Write {
    Snapshot { player: i32, character: Character },
    Transfer { id: i64, payer: i32, recipient: i32, gold: i32 },
}

impl Write {
    /// A write has the key of every row that it changes. Concurrent batches therefore change
    /// disjoint rows, and cannot deadlock in the database.
    pub fn make_options(&self) -> TaskOptions {
        match *self {
            Self::Snapshot { player, .. } => {
                TaskOptions::new().key(get_key(player)).replace_pending()
            }
            Self::Transfer { payer, recipient, .. } => {
                TaskOptions::new().keys([get_key(payer), get_key(recipient)])
            }
        }
    }
}

pub fn get_key(account: i32) -> u64 {
    account.cast_unsigned().into()
}
