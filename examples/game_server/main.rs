//! A small game server that keeps its tick, and every save, through a database outage.
//!
//! Try `--outage stall` or `--outage break`. `RUST_LOG=info` shows the pools growing, and
//! `RUST_LOG=debug` every save.

mod chunks;
mod clients;
mod database;
mod login;
mod movement;
mod outage;
mod saves;
#[path = "../common/spill_file.rs"]
mod spill_file;
mod world;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tickpool::{
    CheckQueue, ShutdownTimeout, Stats, TaskStats, ThreadPool, TickExecutor, Ticker, XmlConfig,
    shutdown_all,
};

use database::Database;
use outage::Outage;
use world::{Counters, World};

const TICKS_PER_SECOND: u32 = 50;
/// How much of a tick the callbacks of each pool, and the async functions, may take.
const TICK_BUDGET: Duration = Duration::from_millis(2);

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A game server with simulated players. Ctrl-C or SIGTERM saves them all and stops it.
#[derive(Parser)]
struct Options {
    /// XML files with settings, each of which overrides the ones before it.
    config: Vec<PathBuf>,
    /// How many players connect. Most do so at once, after one second.
    #[arg(long, default_value_t = 1000)]
    players: u32,
    /// Seconds until the server stops by itself.
    #[arg(long, default_value_t = 7)]
    duration: u32,
    /// The SQLite file. Writes that are left at shutdown go to this path with `.spill` appended.
    #[arg(long, default_value = "game_server.db")]
    database: PathBuf,
    /// Seconds for which a shutdown retries writes.
    #[arg(long, default_value_t = 10)]
    shutdown_timeout: u32,
    #[command(flatten)]
    outage: Outage,
}

fn main() -> Result<()> {
    let options = Options::parse();
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("warn"));
    ctrlc::set_handler(|| IS_INTERRUPTED.store(true, Relaxed))?;
    let settings = if options.config.is_empty() {
        XmlConfig::from_xml_str(include_str!("../../config/thread_pool.xml"))?
    } else {
        XmlConfig::from_xml_files(&options.config)?
    };
    let db_config = if settings.pool_names().any(|name| name == "db") {
        settings.named_pool("db")?
    } else {
        settings.pool()?.thread_name("db")
    };

    let path = options.database.clone();
    let spill_path = path.with_added_extension("spill");
    let describe_failure = || format!("the database {} is unusable", options.database.display());
    let mut database = Database::create(&path).with_context(describe_failure)?;
    spill_file::replay_writes(&spill_path, |writes| {
        database.apply_writes(&writes)?;
        Ok(database.flush_to_disk()?)
    })
    .with_context(describe_failure)?;
    let mut db =
        ThreadPool::with_resource(db_config, move || Database::connect(&path, options.outage))?;
    let mut cpu = ThreadPool::new(settings.pool()?)?;
    let checks = CheckQueue::from_config(settings.check_queue()?)?;

    let mut world = World::new(&cpu, &db);
    let mut executor = TickExecutor::new();
    executor.spawn(chunks::stream_chunks);
    let duration = Duration::from_secs(options.duration.into());
    clients::spawn_clients(&executor, options.players, duration);
    let mut ticker = Ticker::new(Duration::from_secs(1) / TICKS_PER_SECOND);
    let start = ticker.wait_for_tick().scheduled_at;
    while start.elapsed() < duration && !IS_INTERRUPTED.load(Relaxed) {
        cpu.tick_within(&mut world, TICK_BUDGET);
        db.tick_within(&mut world, TICK_BUDGET);
        executor.tick_within(&mut world, TICK_BUDGET);
        movement::move_characters(&mut world, &checks);
        if ticker.wait_for_tick().number.is_multiple_of(u64::from(TICKS_PER_SECOND / 2)) {
            print_status(start.elapsed(), &world, [cpu.stats(), db.stats()]);
        }
    }

    // An async function may exceed `max_pending`, so a full pool refuses none of the last saves.
    executor.spawn(async |context| context.with_state(World::disconnect_all));
    while !world.is_closed {
        executor.tick(&mut world);
    }
    let timeout = Duration::from_secs(options.shutdown_timeout.into());
    let timeout = ShutdownTimeout::with_grace_period(timeout, 10 * database::STATEMENT_TIMEOUT);
    let report = shutdown_all(&mut world, timeout, &mut [&mut executor, &mut cpu, &mut db]);
    let unwritten = world.writer.take_unwritten();
    spill_file::store_writes(&spill_path, &unwritten)?;

    let by_name = [cpu.stats_by_name(), db.stats_by_name()].concat();
    println!("\n{}\n{:?}\n\n{}", ticker.stats(), world.counters, TaskStats::format_table(&by_name));
    let failure = describe_failure();
    ensure!(report.still_running.is_empty(), "{failure}: {report:?}");
    ensure!(
        unwritten.is_empty(),
        "{failure}: {} writes are in {}",
        unwritten.len(),
        spill_path.display()
    );
    if let Some(saves) = by_name.iter().find(|row| row.name == saves::WRITER_NAME) {
        ensure!(saves.failure_count == 0, "the database rejected {} writes", saves.failure_count);
    }
    let Counters { login_count, failed_login_count, .. } = world.counters;
    ensure!(login_count > 0 || failed_login_count == 0, "{failure}: every login failed");
    println!("Every write is in the database.");
    Ok(())
}

fn print_status(elapsed: Duration, world: &World, pools: [Stats; 2]) {
    let [cpu, db] = pools.map(|Stats { busy_threads, all_threads, pending_tasks, oldest_waiting, .. }| {
        format!("{busy_threads}/{all_threads} busy, {pending_tasks:5} pending, oldest {oldest_waiting:5.0?}")
    });
    println!("{elapsed:4.1?} {:5} online | cpu {cpu} | db {db}", world.characters.len());
}
