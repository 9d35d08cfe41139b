//! The one error type of requests and of start-up. Used on every thread.
//!
//! A message states the cause and the remedy in terms that hold for every frontend. A frontend that has a better
//! remedy appends a hint, which it selects by [`ErrorKind`]. No code inspects a message.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use rustix::io::Errno;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A parameter is malformed, or does not apply to its target.
    InvalidInput,
    NotFound,
    /// The scope or the sandbox policy denies the access.
    OutOfScope,
    /// The target exists already, or changed concurrently.
    Conflict,
    /// The file does not decode in the requested encoding.
    NotText,
    /// The input or the work exceeds a documented limit.
    LimitExceeded,
    /// A queue is full. The request can be retried.
    Busy,
    TimedOut,
    Cancelled,
    /// The command needs a terminal or does not terminate.
    NonTerminatingCommand,
    /// This build, frontend or host lacks the feature.
    Unsupported,
    /// The process or the system has no free file descriptor.
    FdExhausted,
    /// Any other failed system call.
    Io,
    /// A bug in the runtime.
    Internal,
}

#[derive(Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub detail: Option<Box<ErrorDetail>>,
    /// For [`ErrorKind::NotFound`], the path that does not exist.
    pub missing_path: Option<Box<Path>>,
    source: Option<io::Error>,
}

/// The additional response fields of some errors.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum ErrorDetail {
    NotText {
        path: String,
        is_binary: bool,
        size_bytes: u64,
    },
    OverByteLimit {
        path: String,
        size_bytes: u64,
        max_bytes_limit: u64,
    },
    TooManyOps {
        total_ops: u64,
        max_ops: u64,
    },
    /// The output of a command that has no exit status, because it timed out or did not start.
    CommandOutput {
        stdout: String,
        stderr: String,
    },
}

impl Error {
    /// Creates an error of kind [`ErrorKind::InvalidInput`].
    pub fn new(message: impl Into<String>) -> Self {
        Self::from_kind(ErrorKind::InvalidInput, message)
    }

    pub fn from_kind(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), detail: None, missing_path: None, source: None }
    }

    /// Creates an error such as "Cannot read /a/b: permission denied.", where `action` is "read /a/b".
    pub fn io(action: impl Display, source: impl Into<io::Error>) -> Self {
        let source = source.into();
        let errno = Errno::from_io_error(&source);
        let kind = match (errno, source.kind()) {
            (Some(Errno::MFILE | Errno::NFILE), _) => ErrorKind::FdExhausted,
            (_, io::ErrorKind::NotFound) => ErrorKind::NotFound,
            (_, io::ErrorKind::AlreadyExists) => ErrorKind::Conflict,
            (_, io::ErrorKind::TimedOut) => ErrorKind::TimedOut,
            _ => ErrorKind::Io,
        };
        let cause = match errno {
            Some(Errno::MFILE) => "the runtime has too many open files. Close a session, or raise `ulimit -n`".into(),
            Some(Errno::FBIG) => "the file would exceed the file size limit (`ulimit -f`)".into(),
            Some(errno) => crate::sys::describe_errno(errno).to_lowercase(),
            None => source.to_string(),
        };
        Self {
            kind,
            message: format!("Cannot {action}: {cause}."),
            detail: None,
            missing_path: None,
            source: Some(source),
        }
    }

    /// Like [`Error::io`], for the creation of a process or a thread: only there does `EAGAIN` mean the process limit.
    pub fn from_spawn_error(action: impl Display, source: io::Error) -> Self {
        if Errno::from_io_error(&source) != Some(Errno::AGAIN) {
            return Self::io(action, source);
        }
        let message = format!("Cannot {action}: the limit on processes is reached. End a job, or raise `ulimit -u`.");
        Self { kind: ErrorKind::LimitExceeded, message, detail: None, missing_path: None, source: Some(source) }
    }

    pub fn with_detail(self, detail: ErrorDetail) -> Self {
        Self { detail: Some(Box::new(detail)), ..self }
    }

    /// Records `path` if the kind is [`ErrorKind::NotFound`], so that the server can name a look-alike of it.
    pub fn with_missing_path(self, path: impl AsRef<Path>) -> Self {
        Self { missing_path: (self.kind == ErrorKind::NotFound).then(|| path.as_ref().into()), ..self }
    }

    /// Prepends `sentence` to the message, and keeps the kind and the source.
    pub fn with_prefix(self, sentence: impl Display) -> Self {
        Self { message: format!("{sentence} {}", self.message), ..self }
    }

    /// Appends `sentence` to the message, and keeps the kind and the source.
    pub fn with_hint(self, sentence: impl Display) -> Self {
        Self { message: format!("{} {sentence}", self.message), ..self }
    }

    /// The error number of the system call that failed, if any.
    pub fn errno(&self) -> Option<Errno> {
        Errno::from_io_error(self.source.as_ref()?)
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_ref()?)
    }
}

/// Adds the operation and its path to the error of a system call.
pub trait IoContext<T> {
    fn with_path_context(self, verb: &str, path: impl AsRef<Path>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn with_path_context(self, verb: &str, path: impl AsRef<Path>) -> Result<T, Error> {
        self.map_err(|error| {
            Error::io(format_args!("{verb} {}", path.as_ref().display()), error).with_missing_path(&path)
        })
    }
}

/// Returns an [`Error`] with a formatted message: `bail!(NotFound, "…")`, or `bail!("…")` for invalid input.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($format:tt)*) => {
        return Err($crate::error::Error::from_kind($crate::error::ErrorKind::$kind, format!($($format)*)).into())
    };
    ($($format:tt)*) => {
        $crate::bail!(InvalidInput, $($format)*)
    };
}
