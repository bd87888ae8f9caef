//! Worker resources that drive an async database client. Both are optional features.

mod async_client;
mod error;
#[cfg(feature = "postgres")]
mod postgres;

pub use async_client::AsyncClient;
pub use error::ClientError;
#[cfg(feature = "postgres")]
pub use postgres::{PostgresClient, PostgresError, SqlStatement};
