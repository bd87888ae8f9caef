//! Three zone threads that share one pool of PostgreSQL connections, and one order of writes.
//!
//! `cargo run --release --features postgres --example zones -- postgres://USER:PASSWORD@HOST/DATABASE`
//! creates its tables in that database. `RUST_LOG=zones=debug` shows every write.

mod database;
mod session;
#[path = "../common/spill_file.rs"]
mod spill_file;
mod storage;
mod writes;
mod zone;

use std::collections::HashMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use tickpool::tokio_postgres::NoTls;
use tickpool::{CancelToken, Config, PostgresClient, ShutdownTimeout, TaskStats, ThreadPool};

use storage::Storage;
use zone::World;

const ZONE_COUNT: usize = 3;
const STATUS_INTERVAL: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const URL_FORMAT: &str = "postgres://USER:PASSWORD@HOST/DATABASE";

/// Three zones with simulated players, on PostgreSQL. Ctrl-C or SIGTERM saves them and stops it.
#[derive(Parser)]
struct Options {
    /// The connection URL, as in postgres://USER:PASSWORD@HOST/DATABASE. Required.
    url: Option<String>,
    /// How many players there are, in all zones together.
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(i32).range(2..=100_000))]
    players: i32,
    /// Milliseconds between a player's actions. Each is a snapshot, a trade and a guild deposit.
    #[arg(long, default_value = "500")]
    action_interval: NonZero<u64>,
    /// Seconds until the server stops by itself.
    #[arg(long, default_value_t = 7)]
    duration: u64,
    /// The most writes in one transaction.
    #[arg(long, default_value = "100")]
    max_batch_size: NonZero<usize>,
    /// Seconds for which a shutdown waits for the zones' commits, and then again for the pool.
    #[arg(long, default_value_t = 10)]
    shutdown_timeout: u64,
    /// Holds the writes that are left at shutdown, until the next start replays them.
    #[arg(long, default_value = "zones.spill")]
    spill_file: PathBuf,
}

fn main() -> Result<()> {
    let options = Options::parse();
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("warn"));
    let mut db = start_pool(&options)?;
    let storage = Storage::new(db.submitter(), options.max_batch_size.get());
    storage.create_schema(options.players).context("cannot create the tables")?;
    let start = Instant::now();
    spill_file::replay_writes(&options.spill_file, |writes| storage.replay_writes(&writes))?;

    // Until here a signal may end the process, since the spill file has every pending write.
    let stop = CancelToken::new();
    let stop_on_signal = stop.clone();
    ctrlc::set_handler(move || stop_on_signal.cancel())?;
    let zones_result = run_zones(&options, &db, &storage, &stop);

    // The zones have stopped, so the pool has their last saves. The grace period lets a blocked
    // call time out and return its writes.
    let timeout = Duration::from_secs(options.shutdown_timeout);
    let report =
        db.shutdown(&mut (), ShutdownTimeout::with_grace_period(timeout, 5 * CALL_TIMEOUT));
    let unwritten = storage.take_unwritten();
    spill_file::store_writes(&options.spill_file, &unwritten)?;

    let rows = db.stats_by_name();
    println!("\n{}\n", TaskStats::format_table(&rows));
    let write_count: u64 = rows.iter().map(|row| row.committed_count).sum();
    let write_rate = write_count as f64 / start.elapsed().as_secs_f64();
    println!("Committed {write_count} writes, {write_rate:.0} writes a second.");
    zones_result?;
    ensure!(report.still_running.is_empty(), "writes may be lost: {report:?}");
    ensure!(
        unwritten.is_empty(),
        "the shutdown timed out: {} writes are in {}, and the next start replays them",
        unwritten.len(),
        options.spill_file.display()
    );
    Ok(())
}

fn start_pool(options: &Options) -> Result<ThreadPool<(), PostgresClient>> {
    // No message includes the URL, because it may contain a password.
    let url = options.url.clone().with_context(|| {
        format!("the PostgreSQL connection URL is missing: pass {URL_FORMAT} as an argument")
    })?;
    let connect = move || PostgresClient::connect(&url, NoTls, CALL_TIMEOUT);
    ThreadPool::with_resource(Config::default().thread_name("db"), connect)
        .with_context(|| format!("cannot open the connection URL, whose format is {URL_FORMAT}"))
}

/// Returns when every zone has stopped, after a signal, `--duration` or the failure of one zone.
fn run_zones(
    options: &Options,
    db: &ThreadPool<(), PostgresClient>,
    storage: &Storage,
    stop: &CancelToken,
) -> Result<()> {
    let (senders, receivers): (Vec<_>, Vec<_>) =
        (0..ZONE_COUNT).map(|_| crossbeam_channel::unbounded()).unzip();
    for (player, sender) in (0..options.players).zip(senders.iter().cycle()) {
        sender.send(player)?;
    }
    thread::scope(|scope| {
        let mut zones = Vec::new();
        for (index, arrivals) in receivers.into_iter().enumerate() {
            let name = format!("zone-{index}");
            let next_zone = senders[(index + 1) % ZONE_COUNT].clone();
            let world = World { storage: storage.clone(), characters: HashMap::new(), next_zone };
            let builder = thread::Builder::new().name(name.clone());
            let run = move || zone::run_zone(name, world, arrivals, options, stop);
            zones.push(builder.spawn_scoped(scope, run).inspect_err(|_| stop.cancel())?);
        }

        let start = Instant::now();
        while start.elapsed().as_secs() < options.duration
            && !stop.is_cancelled()
            && !zones.iter().any(|zone| zone.is_finished())
        {
            thread::sleep(STATUS_INTERVAL);
            println!("{:4.1?} {}", start.elapsed(), db.stats());
        }
        stop.cancel();
        // Every zone is joined first, because `scope` would resume the panic of one that is not.
        let results: Vec<_> = zones.into_iter().map(|zone| zone.join()).collect();
        for result in results {
            result.map_err(|_| anyhow!("a zone thread panicked"))??;
        }
        Ok(())
    })
}
