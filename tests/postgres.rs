//! `PostgresClient`, on the server in `TICKPOOL_POSTGRES_URL`. `scripts/test-postgres` starts one and
//! runs these tests.

mod support;

use std::time::Duration;

use support::*;
use tickpool::tokio_postgres::error::SqlState;
use tickpool::tokio_postgres::types::FromSqlOwned;
use tickpool::tokio_postgres::{Client, Error, NoTls};
use tickpool::{
    BatchWriter, ClientError, Config, PostgresClient, PostgresError, RetryPolicy, SqlStatement,
    ThreadPool, Worker, task_with_retry, task_with_worker,
};

const POLICY: RetryPolicy = RetryPolicy::exponential(millis(1), millis(20));
const CREATE_TABLE: &str =
    "CREATE TABLE notes (number serial, text text NOT NULL CHECK (text <> 'invalid'))";
const INSERT_NOTE: &str = "INSERT INTO notes (text) VALUES ($1)";
const LIST_NOTES: &str = "SELECT text FROM notes ORDER BY number";
const GET_BACKEND: &str = "SELECT pg_backend_pid()";

/// A pool with one connection, whose tables are in a schema of their own.
struct Database(ThreadPool<(), PostgresClient>);

impl Database {
    fn connect(schema: &str, timeout: Duration) -> Self {
        let url = std::env::var("TICKPOOL_POSTGRES_URL").expect("TICKPOOL_POSTGRES_URL is not set");
        let url = format!("{url}?options=-csearch_path%3D{schema}&application_name={schema}");
        let connect = move || PostgresClient::connect(&url, NoTls, timeout);
        Self(ThreadPool::with_resource(Config::default().max_create(1), connect).unwrap())
    }

    fn create(schema: &str) -> Self {
        let database = Self::connect(schema, TIMEOUT);
        database.execute_script(&format!("CREATE SCHEMA {schema}; {CREATE_TABLE}"));
        database
    }

    fn call_client<T: Send + 'static>(
        &self,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, PostgresError> {
        let task = task_with_worker(|worker: &mut Worker<PostgresClient>| worker.call_client(call));
        self.0.spawn(task).unwrap().wait().unwrap()
    }

    fn execute_script(&self, sql: &str) {
        let sql = sql.to_owned();
        self.call_client(async move |client| client.batch_execute(&sql).await).unwrap();
    }

    fn query_column<T: FromSqlOwned>(&self, sql: &'static str) -> Vec<T> {
        let task = task_with_worker(move |worker: &mut Worker<PostgresClient>| {
            worker.query_rows(sql, &[])
        });
        let rows = self.0.spawn(task).unwrap().wait().unwrap().unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }

    fn make_writer(&self) -> BatchWriter<String, PostgresError> {
        self.0.batch_writer(POLICY, 1000, |worker, notes: &[String]| {
            worker.execute_transaction(notes.iter().map(|it| SqlStatement::new(INSERT_NOTE, &[it])))
        })
    }
}

fn get_sql_state(error: &PostgresError) -> Option<&SqlState> {
    match error {
        ClientError::Client(error) => error.code(),
        _ => None,
    }
}

#[test]
#[ignore = "it needs a server"]
fn statements_keep_their_order_and_parameters_stay_text() {
    let database = Database::create("ordered");
    let notes: Vec<_> =
        (0..3000).map(|number| format!("{number}'); DROP TABLE notes; --\n$1")).collect();
    let rejections = database.make_writer().replay_writes(notes.clone(), |_| with_key(1)).unwrap();
    assert!(rejections.is_empty());
    assert_eq!(database.query_column::<String>(LIST_NOTES), notes);
    let count_prepared =
        "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE 'INSERT%'";
    assert_eq!(database.query_column::<i64>(count_prepared), [1]);
}

#[test]
#[ignore = "it needs a server"]
fn invalid_data_fails_only_its_own_write_and_keeps_the_connection() {
    let database = Database::create("invalid");
    database.execute_script(
        "CREATE FUNCTION raise_error() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN RAISE EXCEPTION ''refused''; END';
         CREATE TRIGGER refusal BEFORE INSERT ON notes FOR EACH ROW WHEN (NEW.text = 'raises')
             EXECUTE FUNCTION raise_error()",
    );
    let backend = database.query_column::<i32>(GET_BACKEND);
    let notes = ["a", "invalid", "b", "\0", "c", "raises", "d"].map(String::from);
    let rejections = database.make_writer().replay_writes(notes, |_| with_key(1)).unwrap();
    let states: Vec<_> =
        rejections.iter().map(|(index, error)| (*index, get_sql_state(error))).collect();
    let expected = [
        (1, Some(&SqlState::CHECK_VIOLATION)),
        (3, Some(&SqlState::CHARACTER_NOT_IN_REPERTOIRE)),
        (5, Some(&SqlState::RAISE_EXCEPTION)),
    ];
    assert_eq!(states, expected);
    assert_eq!(database.query_column::<String>(LIST_NOTES), ["a", "b", "c", "d"]);
    assert_eq!(database.query_column::<i32>(GET_BACKEND), backend);
}

#[test]
#[ignore = "it needs a server"]
fn a_parameter_of_the_wrong_type_commits_nothing() {
    let database = Database::create("mistyped");
    let insert_notes = task_with_worker(|worker: &mut Worker<PostgresClient>| {
        worker.execute_transaction([
            SqlStatement::new(INSERT_NOTE, &[&"text"]),
            SqlStatement::new(INSERT_NOTE, &[&7]),
        ])
    });
    let error = database.0.spawn(insert_notes).unwrap().wait().unwrap().unwrap_err();
    assert!(error.to_string().contains("`i32` and the Postgres type `text`"), "{error}");
    assert_eq!(database.query_column::<String>(LIST_NOTES), [""; 0]);
}

#[test]
#[ignore = "it needs a server"]
fn a_write_to_a_missing_table_is_retried_until_the_table_exists() {
    let observer = Database::create("missing");
    observer.execute_script("DROP TABLE notes");
    let database = Database::connect("missing", TIMEOUT);
    let commit = database.make_writer().spawn_write("a".to_owned(), with_key(1)).unwrap();
    let get_last_error = || database.0.stats_by_name().pop()?.last_error;
    wait_until(|| get_last_error().is_some());
    assert!(get_last_error().unwrap().contains("relation \"notes\" does not exist"));
    observer.execute_script(CREATE_TABLE);
    commit.wait().unwrap().unwrap();
    assert_eq!(observer.query_column::<String>(LIST_NOTES), ["a"]);
}

#[test]
#[ignore = "it needs a server"]
fn a_dropped_transaction_releases_its_locks_without_a_further_call() {
    let observer = Database::create("dropped");
    // The server's own timeout must not be what ends the transaction.
    let database = Database::connect("dropped", HOUR);
    let insert_note = async |client: &mut Client| {
        let transaction = client.transaction().await?;
        transaction.execute(INSERT_NOTE, &[&"a"]).await
    };
    assert_eq!(database.call_client(insert_note).unwrap(), 1);
    observer.execute_script("BEGIN; LOCK notes; COMMIT");
    assert_eq!(observer.query_column::<String>(LIST_NOTES), [""; 0]);
}

#[test]
#[ignore = "it needs a server"]
fn the_server_ends_a_call_that_has_timed_out_and_the_worker_reconnects() {
    let observer = Database::create("observer");
    let database = Database::connect("abandoned", Duration::from_secs(2));
    let sleep = async |client: &mut Client| client.batch_execute("SELECT pg_sleep(3600)").await;
    assert!(matches!(database.call_client(sleep), Err(ClientError::TimedOut(_))));
    assert_eq!(database.query_column::<i32>("SELECT 7"), [7]);
    let count_backends =
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'abandoned'";
    wait_until(|| observer.query_column::<i64>(count_backends) == [1]);
}

#[test]
#[ignore = "it needs a server"]
fn a_value_that_is_too_large_for_an_index_is_invalid_data() {
    let database = Database::create("indexed");
    database.execute_script("CREATE INDEX ON notes (text)");
    // Random text cannot be compressed. The server has one limit for a B-tree, and one for any index.
    let mut random = fastrand::Rng::with_seed(1);
    let notes =
        [4000, 40_000, 1].map(|length| (0..length).map(|_| random.alphanumeric()).collect());
    let rejections = database.make_writer().replay_writes(notes, |_| with_key(1)).unwrap();
    assert_eq!(Vec::from_iter(rejections.iter().map(|(index, _)| *index)), [0, 1]);
}

/// The number of attempts that a task makes, up to two.
fn count_attempts(
    database: &Database,
    attempt: fn(&mut Worker<PostgresClient>) -> Result<(), PostgresError>,
) -> usize {
    let attempts = Counter::default();
    let count_attempt = attempts.make_incrementer();
    let task = task_with_retry(POLICY.max_attempts(2), move |worker| {
        count_attempt();
        attempt(worker)
    });
    database.0.spawn(task).unwrap().wait().unwrap().unwrap_err();
    attempts.get()
}

#[test]
#[ignore = "it needs a server"]
fn a_data_exception_in_the_sql_itself_is_retried() {
    let database = Database::create("literal");
    let insert_note = |worker: &mut Worker<PostgresClient>| {
        let sql = "INSERT INTO notes VALUES ('not a number', $1)";
        worker.execute_transaction([SqlStatement::new(sql, &[&"a"])])
    };
    assert_eq!(count_attempts(&database, insert_note), 2);
}

#[test]
#[ignore = "it needs a server"]
fn the_last_error_of_an_attempt_decides_whether_it_is_retried() {
    fn insert_invalid_note(worker: &mut Worker<PostgresClient>) -> Result<(), PostgresError> {
        worker.execute_transaction([SqlStatement::new(INSERT_NOTE, &[&"invalid"])])
    }

    let database = Database::create("handled");
    assert_eq!(count_attempts(&database, insert_invalid_note), 1);
    let handle_error = |worker: &mut Worker<PostgresClient>| {
        insert_invalid_note(worker).unwrap_err();
        worker.query_rows("SELECT pg_terminate_backend(pg_backend_pid())", &[]).map(drop)
    };
    assert_eq!(count_attempts(&database, handle_error), 2);
}

#[test]
#[ignore = "it needs a server"]
fn a_query_that_has_timed_out_is_not_committed_when_the_server_continues_it() {
    let observer = Database::create("stalled");
    let database = Database::connect("stalled", Duration::from_secs(2));
    observer.execute_script("SELECT pg_advisory_lock(1)");
    let insert_note = task_with_worker(|worker: &mut Worker<PostgresClient>| {
        worker
            .query_rows("INSERT INTO notes (text) SELECT 'late' FROM pg_advisory_xact_lock(1)", &[])
    });
    let result = database.0.spawn(insert_note).unwrap().wait().unwrap();
    assert!(matches!(result, Err(ClientError::TimedOut(_))));
    // The second call returns once the abandoned statement's transaction has ended.
    observer.execute_script("SELECT pg_advisory_unlock(1)");
    observer.execute_script("SELECT pg_advisory_lock(1)");
    assert_eq!(observer.query_column::<String>(LIST_NOTES), [""; 0]);
}

#[test]
fn an_invalid_url_is_refused_with_its_cause_and_without_its_password() {
    for (url, expected) in [
        ("postgre://game:secret@127.0.0.1/game?sslmode=disable", "must begin with postgres://"),
        ("'postgres://game:secret@127.0.0.1/game?sslmode=disable'", "must begin with postgres://"),
        (
            " postgres://game:secret@127.0.0.1/game?sslmode=maybe\n",
            "invalid value for option `sslmode`",
        ),
        ("host=127.0.0.1 password=secret prot=1", "unknown option `prot`"),
    ] {
        let text = PostgresClient::connect(url, NoTls, TIMEOUT).unwrap_err().to_string();
        assert!(text.contains(expected) && !text.contains("secret"), "{text}");
    }
}
