//! Async code awaits a pool's results, and nobody calls `tick`.

use tickpool::{Config, TaskOptions, ThreadPool, task};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let pool = ThreadPool::<()>::new(Config::default())?;

    let mut sessions = tokio::task::JoinSet::new();
    for player in 1..=3 {
        let pool = pool.submitter();
        sessions.spawn(async move {
            let load = task(move || format!("the inventory of player {player}"));
            anyhow::Ok(pool.spawn_with(load, TaskOptions::new().key(player))?.await?)
        });
    }
    for loaded in sessions.join_all().await {
        println!("loaded {}", loaded?);
    }
    Ok(())
}
