//! Simulates the network: players who connect, act at random and disconnect.

use std::time::Duration;

use anyhow::Result;
use tickpool::{TickContext, TickExecutor};

use crate::database::GUILD_BANK;
use crate::login::connect_player;
use crate::world::World;

const MAX_ACTION_INTERVAL: Duration = Duration::from_secs(2);

pub fn spawn_clients(
    executor: &TickExecutor<World>,
    player_count: u32,
    max_session_duration: Duration,
) {
    for player in 0..player_count {
        executor.spawn(async move |context| {
            run_client(context, player, player_count, max_session_duration).await
        });
    }
}

async fn run_client(
    context: TickContext<World>,
    player: u32,
    player_count: u32,
    max_session_duration: Duration,
) -> Result<()> {
    let arrival_millis =
        if player.is_multiple_of(10) { fastrand::u64(..1000) } else { fastrand::u64(1000..1100) };
    context.sleep(Duration::from_millis(arrival_millis)).await;
    if context.with_state(|world| world.is_closed) {
        return Ok(());
    }
    connect_player(&context, player, format!("password {player}"))?;
    let disconnect_time = context.now() + max_session_duration.mul_f32(0.5 + fastrand::f32() / 2.0);
    // A shutdown waits for a `sleep`, and not for an `interval`.
    let mut actions = context.interval(MAX_ACTION_INTERVAL.mul_f32(0.25 + 0.75 * fastrand::f32()));
    while context.now() < disconnect_time {
        actions.tick().await;
        // A refused action has not happened, and a real client would be told so.
        _ = context.with_state(|world| match fastrand::u8(..3) {
            0 => world.add_item(player, fastrand::u32(..20)),
            1 => world.transfer_gold(player, fastrand::u32(..player_count), fastrand::u32(1..200)),
            _ => world.transfer_gold(player, GUILD_BANK, fastrand::u32(1..10)),
        });
    }
    Ok(context.with_state(|world| world.disconnect_player(player))?)
}
