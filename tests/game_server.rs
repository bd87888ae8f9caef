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
    messages
        .filter_map(|message| Some(message.ok()?["executable"].as_str()?.to_owned()))
        .last()
        .unwrap()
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
    let mut child = command.spawn().unwrap();
    let mut accepted = HashMap::new();
    let mut is_signalled = false;
    for line in BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap) {
        let Some((_, save)) = line.split_once("accepted save ") else { continue };
        let (version, player) = save.split_once(" of player ").unwrap();
        let version: u32 = version.parse().unwrap();
        let player: u32 = player.parse().unwrap();
        accepted.insert(player, version);
        let get_stored_version =
            || query_pairs(directory, "SELECT id, version FROM players").remove(&player);
        if !is_signalled && version >= get_stored_version().unwrap_or(0) + 3 {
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
        // The second replay simulates a start that crashed before it removed the file.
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
fn a_shutdown_retries_writes_until_a_short_outage_ends() {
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

/// Rows and spill entries in the formats of version 0.1.0, taken from one of its runs.
const V0_1_DATABASE: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE players (id INTEGER PRIMARY KEY, version INTEGER, state TEXT);
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, password_hash BLOB, gold INTEGER DEFAULT 1000);
    CREATE TABLE inventory (player INTEGER, item INTEGER, count INTEGER, PRIMARY KEY (player, item));
    CREATE TABLE applied_writes (id INTEGER PRIMARY KEY);
    INSERT INTO players VALUES (0, 3, '[111,79]'), (1, 2, '[122,79]'), (2, 2, '[46,82]');
    INSERT INTO accounts VALUES
        (0, X'F61E56DD42F6DCD35677CC8AD67BD1ED1A92B79C023887779F34D0B5C657D8DC', 989),
        (1, X'753D431B733075FB7F8DE6BEB3DAC0B34A0186D456ACF1152FF6472C49ECA16D', 1280),
        (2, X'B5DFE8A3D35BBCCDEA86B2E68AC3916F31C69414BAB1DC24208ECB5B54136C61', 714),
        (4294967295, zeroblob(32), 1017);
    INSERT INTO inventory VALUES (0, 4, 1), (1, 9, 1), (2, 19, 1);
    INSERT INTO applied_writes VALUES (-9180408901334715140);";
/// The last transfer has the ID in `applied_writes`, as if its commit had reported an error.
const V0_1_SPILL_FILE: &str = r#"[
    {"Transfer":{"id":1059504028926714424,"from":1,"to":4294967295,"gold":7}},
    {"Snapshot":{"player":1,"version":4,"position":[39,62]}},
    {"Item":{"id":8999064110964260173,"player":2,"item":14}},
    {"Transfer":{"id":7250185063018370623,"from":0,"to":2,"gold":88}},
    {"Transfer":{"id":-9180408901334715140,"from":2,"to":4294967295,"gold":5}}]"#;

#[test]
fn the_database_and_spill_file_of_version_0_1_open_without_loss() {
    let directory = TempDir::new().unwrap();
    open_database(&directory).execute_batch(V0_1_DATABASE).unwrap();
    fs::write(directory.path().join("game_server.db.spill"), V0_1_SPILL_FILE).unwrap();

    let (is_success, output) = run_server(&directory, "--players=0 --duration=0");
    assert!(is_success && output.contains("Replayed 5 writes"), "{output}");
    let expected_gold = [(0, 901), (1, 1273), (2, 802), (u32::MAX, 1024)];
    assert_eq!(query_pairs(&directory, "SELECT id, gold FROM accounts"), expected_gold.into());
    let positions = query_pairs(&directory, "SELECT state ->> 0, state ->> 1 FROM players");
    assert_eq!(positions, [(111, 79), (39, 62), (46, 82)].into());
    let owners = query_pairs(&directory, "SELECT item, player FROM inventory WHERE count = 1");
    assert_eq!(owners, [(4, 0), (9, 1), (19, 2), (14, 2)].into());
    assert_nothing_is_lost(&directory, &[(0, 3), (1, 4), (2, 2)].into());

    // Each player's stored password hash is accepted, and its saves continue from the stored version.
    let (is_success, output) = run_server(&directory, "--players=3 --duration=3");
    assert!(is_success && output.contains("login_count: 3, failed_login_count: 0"), "{output}");
    assert!(query_pairs(&directory, "SELECT id, version FROM players")[&1] > 4);
}

#[test]
fn rejected_writes_fail_the_run_and_other_writes_are_stored() {
    let directory = TempDir::new().unwrap();
    let schema = "CREATE TABLE inventory (player, item, count CHECK (count = 0))";
    open_database(&directory).execute_batch(schema).unwrap();
    let (is_success, output) = run_server(&directory, "--players=100 --duration=4");
    assert!(!is_success && output.contains("the database rejected"), "{output}");
    assert_eq!(query_pairs(&directory, "SELECT id, version FROM players").len(), 100);
    assert!(!directory.path().join("game_server.db.spill").exists(), "a replay would fail too");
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
