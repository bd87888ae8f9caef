//! The error of a call to an async client.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

/// Why a call to an [`AsyncClient`](crate::AsyncClient) failed. `E` is the client's own error.
///
/// `Display` and `Debug` both give the whole chain of causes, since the pool logs one or the other.
#[non_exhaustive]
pub enum ClientError<E> {
    /// The client returned this error.
    Client(E),
    /// The call did not return within this timeout. The server may still execute it.
    TimedOut(Duration),
    /// The tokio runtime could not be created.
    Runtime(io::Error),
    /// A PostgreSQL URL has another scheme, or text before it.
    #[cfg(feature = "postgres")]
    InvalidScheme,
}

impl<E: Error> fmt::Display for ClientError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client(error) => {
                write!(f, "{error}")?;
                for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
                    write!(f, ": {cause}")?;
                }
                Ok(())
            }
            Self::TimedOut(timeout) => write!(f, "the server did not respond within {timeout:?}"),
            Self::Runtime(error) => write!(f, "cannot create a tokio runtime: {error}"),
            #[cfg(feature = "postgres")]
            Self::InvalidScheme => f.write_str("the connection URL must begin with postgres://"),
        }
    }
}

impl<E: Error> fmt::Debug for ClientError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<E: Error> Error for ClientError<E> {}
