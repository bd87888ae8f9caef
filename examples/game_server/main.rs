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
use world::World;

const TICKS_PER_SECOND: u32 = 50;
/// How much of a tick the callbacks of each pool, and the async functions, may take.
const BUDGET: Duration = Duration::from_millis(2);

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
    let settings = match options.config.is_empty() {
        true => XmlConfig::from_xml_str(include_str!("../../config/thread_pool.xml"))?,
        false => XmlConfig::from_xml_files(&options.config)?,
    };
    let db_config = match settings.pool_names().any(|name| name == "db") {
        true => settings.named_pool("db")?,
        false => settings.pool()?.thread_name("db"),
    };

    let (path, spill_path) =
        (options.database.clone(), options.database.with_added_extension("spill"));
    let describe_failure = || format!("the database {} is unusable", options.database.display());
    let mut database = Database::create(&path).with_context(describe_failure)?;
    saves::replay_spill_file(&spill_path, &mut database).with_context(describe_failure)?;
    let mut db =
        ThreadPool::with_resource(db_config, move || Database::connect(&path, options.outage))?;
    let mut cpu = ThreadPool::new(settings.pool()?)?;
    let checks = CheckQueue::from_config(settings.check_queue()?)?;

    let (mut world, mut executor) =
        (World::new(cpu.submitter(), db.submitter()), TickExecutor::new());
    executor.spawn(chunks::stream_chunks);
    clients::spawn_clients(
        &executor,
        options.players,
        Duration::from_secs(options.duration.into()),
    );
    let mut ticker = Ticker::new(Duration::from_secs(1) / TICKS_PER_SECOND);
    let (ticks_per_second, start) =
        (u64::from(TICKS_PER_SECOND), ticker.wait_for_tick().scheduled_at);
    while start.elapsed().as_secs() < options.duration.into() && !IS_INTERRUPTED.load(Relaxed) {
        cpu.tick_within(&mut world, BUDGET);
        db.tick_within(&mut world, BUDGET);
        executor.tick_within(&mut world, BUDGET);
        movement::move_characters(&mut world, &checks);
        if ticker.wait_for_tick().number.is_multiple_of(ticks_per_second / 2) {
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
    saves::write_spill_file(&spill_path, &world.unwritten)?;

    let by_name = [cpu.stats_by_name(), db.stats_by_name()].concat();
    println!("\n{}\n{:?}\n\n{}", ticker.stats(), world.counters, TaskStats::format_table(&by_name));
    let (spilled_count, counters) = (world.unwritten.len(), world.counters);
    ensure!(report.still_running.is_empty(), "{}: {report:?}", describe_failure());
    ensure!(
        spilled_count == 0,
        "{}: {spilled_count} writes are in {}",
        describe_failure(),
        spill_path.display()
    );
    ensure!(
        counters.logins > 0 || counters.failed_logins == 0,
        "{}: every login failed",
        describe_failure()
    );
    println!("Every write is in the database.");
    Ok(())
}

fn print_status(time: Duration, world: &World, pools: [Stats; 2]) {
    let [cpu, db] = pools.map(|Stats { busy_threads, all_threads, pending_tasks, oldest_waiting, .. }| {
        format!("{busy_threads}/{all_threads} busy, {pending_tasks:5} pending, oldest {oldest_waiting:5.0?}")
    });
    println!("{time:4.1?} {:5} online | cpu {cpu} | db {db}", world.characters.len());
}
