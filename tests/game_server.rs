//! The example server, as an operator runs it.
#![cfg(unix)]

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use rusqlite::Connection;
use tempfile::TempDir;

static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let arguments = ["build", "--example=game_server", "--all-features", "--message-format=json"];
    let build = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    let messages =
        serde_json::Deserializer::from_slice(&build.stdout).into_iter::<serde_json::Value>();
    messages.filter_map(|it| Some(it.ok()?["executable"].as_str()?.to_owned())).last().unwrap()
});

fn make_command(directory: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(&*PROGRAM);
    command.current_dir(directory).args(arguments.split(' '));
    command
}

/// Returns whether the server succeeded, and all that it printed.
fn run_server(directory: &TempDir, arguments: &str) -> (bool, String) {
    let Output { status, stdout, stderr } = make_command(directory, arguments).output().unwrap();
    (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

fn open_database(directory: &TempDir) -> Connection {
    Connection::open(directory.path().join("game_server.db")).unwrap()
}

fn query_pairs(directory: &TempDir, sql: &str) -> HashMap<u32, u32> {
    let database = open_database(directory);
    let mut query = database.prepare(sql).unwrap();
    query.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap().map(Result::unwrap).collect()
}

/// Sends `signal` once a player has added three saves that the database has not stored. Returns
/// whether the server succeeded, and the version of each player's last accepted save.
fn interrupt_during_outage(
    directory: &TempDir,
    arguments: &str,
    signal: &str,
) -> (bool, HashMap<u32, u32>) {
    let mut command = make_command(directory, &format!("--players=100 --duration=600 {arguments}"));
    command
        .env("RUST_LOG", "game_server::world=debug")
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let (mut child, mut accepted, mut is_signalled) =
        (command.spawn().unwrap(), HashMap::new(), false);
    for line in BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap) {
        let Some((_, save)) = line.split_once("accepted save ") else { continue };
        let (version, player) = save.split_once(" of player ").unwrap();
        let (version, player): (u32, u32) = (version.parse().unwrap(), player.parse().unwrap());
        accepted.insert(player, version);
        let get_stored =
            || query_pairs(directory, "SELECT id, version FROM players").remove(&player);
        if !is_signalled && version >= get_stored().unwrap_or(0) + 3 {
            let kill = format!("kill {signal} {}", child.id());
            is_signalled = Command::new("sh").args(["-c", &kill]).status().unwrap().success();
        }
    }
    assert!(is_signalled);
    (child.wait().unwrap().success(), accepted)
}

fn assert_nothing_is_lost(directory: &TempDir, accepted: &HashMap<u32, u32>) {
    assert_eq!(&query_pairs(directory, "SELECT id, version FROM players"), accepted);
    let gold = query_pairs(directory, "SELECT id, gold FROM accounts");
    assert_eq!(gold.values().sum::<u32>(), 1000 * gold.len() as u32);
    assert!(gold[&u32::MAX] > 1000, "the guild bank has had deposits");
    assert!(!directory.path().join("game_server.db.spill").exists());
}

#[test]
fn writes_that_an_outage_leaves_at_shutdown_are_replayed_by_the_next_start() {
    for kind in ["stall", "break"] {
        let directory = TempDir::new().unwrap();
        let arguments = format!("--outage={kind} --outage-duration=600 --shutdown-timeout=1");
        let (is_success, accepted) = interrupt_during_outage(&directory, &arguments, "-TERM");
        let spill_path = directory.path().join("game_server.db.spill");
        let spill = fs::read_to_string(&spill_path).unwrap();
        assert!(!is_success && spill.contains("Transfer"));

        let mut balances = Vec::new();
        // The second replay stands for a start that crashed before it removed the file.
        for _ in 0..2 {
            fs::write(&spill_path, &spill).unwrap();
            let (is_success, output) = run_server(&directory, "--players=0 --duration=0");
            assert!(is_success && output.contains("Replayed"), "{output}");
            assert_nothing_is_lost(&directory, &accepted);
            balances.push(query_pairs(&directory, "SELECT id, gold FROM accounts"));
        }
        assert_eq!(balances[0], balances[1]);
    }
}

#[test]
fn a_shutdown_outlasts_a_short_outage() {
    let directory = TempDir::new().unwrap();
    let arguments = "--outage=break --outage-duration=6 --shutdown-timeout=60";
    let (is_success, accepted) = interrupt_during_outage(&directory, arguments, "-INT");
    assert!(is_success);
    assert_nothing_is_lost(&directory, &accepted);
}

#[test]
fn a_database_with_only_the_players_table_opens_even_with_tiny_pools() {
    let directory = TempDir::new().unwrap();
    let schema = "CREATE TABLE players (id INTEGER PRIMARY KEY, version INTEGER, state TEXT);
                  INSERT INTO players VALUES (0, 700, '[3,4]');";
    open_database(&directory).execute_batch(schema).unwrap();
    let settings = "<thread_pool><max_pending>4</max_pending></thread_pool>";
    fs::write(directory.path().join("tiny.xml"), settings).unwrap();
    let (is_success, output) = run_server(&directory, "tiny.xml --players=100 --duration=3");
    assert!(is_success && output.contains("login query"), "{output}");
    assert!(query_pairs(&directory, "SELECT id, version FROM players")[&0] > 700);
}

#[test]
fn an_unusable_database_or_setting_is_named() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("text.db"), "not a database".repeat(100)).unwrap();
    fs::write(
        directory.path().join("bad.xml"),
        "<thread_pool><max_create>0</max_create></thread_pool>",
    )
    .unwrap();
    open_database(&directory).execute_batch("CREATE TABLE players (name TEXT)").unwrap();
    for (arguments, expected) in [
        ("--database=text.db", "the database text.db is unusable"),
        ("--database=missing/players.db", "the database missing/players.db is unusable"),
        ("--duration=1", "the database game_server.db is unusable"),
        ("bad.xml", "bad.xml, line 1: <max_create>"),
    ] {
        let (is_success, output) = run_server(&directory, arguments);
        assert!(!is_success && output.contains(expected), "{output}");
    }
}
