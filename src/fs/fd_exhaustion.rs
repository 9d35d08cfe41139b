//! Separates file descriptor exhaustion from other errors. Used on pool threads.

use crate::error::{Error, ErrorKind};

/// For work that skips what it cannot read: converts an error to `None`, unless no file descriptor was free. That
/// error says nothing about the file, so skipping it would make the result silently incomplete.
pub fn ignore_unless_fd_exhausted<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.kind == ErrorKind::FdExhausted => Err(error),
        result => Ok(result.ok()),
    }
}
