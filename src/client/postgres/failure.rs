//! Which of PostgreSQL's errors the data causes.

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, SqlState};

/// The SQLSTATE classes of a data exception, a constraint violation, and a PL/pgSQL exception.
const PERMANENT_CLASSES: [&str; 3] = ["22", "23", "P0"];
/// The prefixes of the server's routines that refuse a value which is too large for an index. Their
/// SQLSTATE is also that of a database which refuses every write to avoid a wraparound.
const INDEX_SIZE_ROUTINES: [&str; 2] = ["_bt_check_third_page", "index_form_tuple"];

pub(super) enum Failure {
    /// Another attempt with the same data would fail too.
    Permanent(Error),
    Transient(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.as_db_error().is_some_and(is_caused_by_data) {
            Self::Permanent(error)
        } else {
            Self::Transient(error)
        }
    }
}

fn is_caused_by_data(error: &DbError) -> bool {
    if *error.code() == SqlState::PROGRAM_LIMIT_EXCEEDED {
        let routine = error.routine().unwrap_or_default();
        return INDEX_SIZE_ROUTINES.iter().any(|prefix| routine.starts_with(prefix));
    }
    PERMANENT_CLASSES.iter().any(|class| error.code().code().starts_with(class))
}
