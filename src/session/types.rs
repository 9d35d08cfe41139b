//! What the server passes to the sessions, and what it gets back. The values are created on the poll thread.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};

use crate::bail;
use crate::cancel::CancellationToken;
use crate::error::Error;
use crate::protocol::sessions::{SessionEvent, SessionRequest};

/// The limits keep the compilation on the poll thread short.
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_PATTERN_BYTES: usize = 2 << 20;

pub enum SessionOperation {
    /// A message for the streamed session with this id. Events are its only response.
    Request(Arc<str>, Result<SessionRequest, Error>),
    Call(Box<SessionCall>),
    /// Closes every session of the client.
    CloseAll,
}

/// Acts on a buffered session, waits, and then collects its output.
pub struct SessionCall {
    pub session_name: String,
    pub action: CallAction,
    pub timeout: Duration,
    pub pattern: Option<WaitPattern>,
    /// Cancelling ends the wait, and interrupts the command if this call started it.
    pub cancel: CancellationToken,
    pub respond: Responder,
}

/// Runs once, on the poll thread, and returns the message to send to the client, if any.
pub type Responder = Box<dyn FnOnce(Result<SessionReport, Error>) -> Option<String> + Send>;

pub enum CallAction {
    Run(String),
    Read,
    Type(String),
    Interrupt,
    Close,
}

/// A regular expression that ends a wait when it matches the rendered output.
#[derive(Clone)]
pub struct WaitPattern(RegexMatcher);

impl WaitPattern {
    pub fn new(pattern: &str) -> Result<Self, Error> {
        if pattern.len() > MAX_PATTERN_BYTES {
            bail!(LimitExceeded, "`wait_for` has {} bytes, and the limit is {MAX_PATTERN_BYTES}.", pattern.len());
        }
        match RegexMatcherBuilder::new().multi_line(true).size_limit(MAX_COMPILED_PATTERN_BYTES).build(pattern) {
            Ok(matcher) => Ok(Self(matcher)),
            Err(error) => bail!("`wait_for` is not a valid regular expression: {error}"),
        }
    }

    /// The position after a final line feed is not an empty line.
    pub fn is_match(&self, text: &[u8]) -> bool {
        self.0.find(text).is_ok_and(|result| result.is_some_and(|range| range.start() < text.len()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionStatus {
    Running,
    /// The exit code is the latest command's.
    Idle {
        exit_code: i32,
    },
    Ended(EndReason),
}

impl Display for SessionStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => write!(formatter, "running"),
            Self::Idle { exit_code } => write!(formatter, "exit {exit_code}"),
            Self::Ended(EndReason::ShellExited { exit_code }) => write!(formatter, "shell ended with exit {exit_code}"),
            Self::Ended(EndReason::Closed | EndReason::Failed { .. }) => write!(formatter, "closed"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EndReason {
    Closed,
    ShellExited {
        exit_code: i32,
    },
    /// The shell did not start, or the runtime closed the session.
    Failed {
        message: String,
    },
}

/// Why a wait ended while the command was still running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitOutcome {
    Elapsed,
    PatternMatched,
    AwaitingInput,
    /// A call of another client receives the output.
    Superseded,
}

pub struct SessionReport {
    pub session_name: String,
    /// This is the session's first report.
    pub is_new_session: bool,
    /// Output that was sent to another client, which may not have received it.
    pub replayed_output: String,
    /// An excerpt of the output since the previous report.
    pub output: String,
    /// The screen of a full-screen program.
    pub screen: Option<String>,
    pub status: SessionStatus,
    pub outcome: WaitOutcome,
    /// The command that the call waited for has failed.
    pub is_error: bool,
}

/// What the sessions send to a client.
pub enum SessionMessage {
    Event(Arc<str>, SessionEvent),
    Response(String),
}

/// Relative to the client that lists the sessions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    Own,
    Detached,
    /// No call has used the session since the listing client connected, so the owner's connection may be half-open.
    InactiveClient,
    ActiveClient,
}

pub struct SessionSummary {
    /// The id by which the listing client reaches the session.
    pub address: String,
    /// The first line of the latest command.
    pub command: String,
    pub age: Duration,
    pub status: SessionStatus,
    pub ownership: Ownership,
    pub has_unread_result: bool,
}
