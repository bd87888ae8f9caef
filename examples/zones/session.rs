//! A simulated player's session in one zone, as one async function.

use std::time::Duration;

use anyhow::Result;
use tickpool::TickContext;

use crate::storage::Storage;
use crate::writes::{GUILD_BANK, Write};
use crate::zone::World;

pub async fn run_session(
    context: TickContext<World>,
    player: i32,
    player_count: i32,
    action_interval: Duration,
) -> Result<()> {
    let storage = context.with_state(|world| world.storage.clone());
    let character = storage.load_character(player).await?.unwrap_or_default();
    context.with_state(|world| world.characters.insert(player, character));

    // A shutdown waits for a `sleep`, and not for an `interval`.
    let mut actions = context.interval(action_interval);
    for _ in 0..fastrand::u32(1..10) {
        actions.tick().await;
        context.with_state(|world| world.save_character(player))?;
        // The other player may be in any zone.
        let other_player = (player + fastrand::i32(1..player_count)) % player_count;
        let trade = start_transfer(&storage, player, other_player, fastrand::i32(1..=20))?;
        let deposit = start_transfer(&storage, player, GUILD_BANK, 1)?;
        trade.await?;
        deposit.await?;
    }
    context.with_state(|world| world.move_to_next_zone(player))
}

/// Adds the write now. The future awaits its commit, and only then would a real server tell the
/// client that the transfer has happened.
fn start_transfer(
    storage: &Storage,
    payer: i32,
    recipient: i32,
    gold: i32,
) -> Result<impl Future<Output = Result<()>>> {
    let id = fastrand::i64(..);
    let commit = storage.spawn_write(Write::Transfer { id, payer, recipient, gold })?;
    log::debug!("accepted transfer {id} of player {payer}");
    Ok(async move {
        match commit.await? {
            Ok(()) => log::debug!("acknowledged transfer {id} of player {payer}"),
            Err(error) => log::debug!("rejected transfer {id} of player {payer}: {error}"),
        }
        Ok(())
    })
}
