//! A simulated database outage. A real server does not need this file.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::{Error, Result, ffi};

use crate::database::STATEMENT_TIMEOUT;

static FIRST_CONNECTION_TIME: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone, Copy, clap::ValueEnum)]
enum OutageKind {
    /// Every call blocks until its timeout.
    Stall,
    /// Every connection breaks, and no new one can be opened.
    Break,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Outage {
    /// Makes the database fail for some seconds.
    #[arg(long)]
    outage: Option<OutageKind>,
    /// Seconds until the outage starts.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    outage_start: u32,
    /// Seconds that the outage lasts.
    #[arg(long, default_value_t = 2)]
    outage_duration: u32,
}

impl Outage {
    /// Behaves as a call to the database would at this moment.
    pub fn simulate_call(self) -> Result<()> {
        let start = Duration::from_secs(self.outage_start.into());
        let window = start..start + Duration::from_secs(self.outage_duration.into());
        let code = match self.outage.filter(|_| window.contains(&FIRST_CONNECTION_TIME.elapsed())) {
            None => return Ok(()),
            Some(OutageKind::Stall) => {
                thread::sleep(STATEMENT_TIMEOUT);
                ffi::SQLITE_BUSY
            }
            Some(OutageKind::Break) => ffi::SQLITE_IOERR,
        };
        Err(Error::SqliteFailure(ffi::Error::new(code), None))
    }
}
