//! The arguments of the session tools. Their doc comments are the tools' descriptions. Decoded on the poll thread.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::protocol::commands::default_seconds;
use crate::protocol::sessions::DEFAULT_SESSION_NAME;
use crate::session::CallAction;

/// Run a command in a persistent shell on a terminal. Returns when it ends, waits for input, prints wait_for, or after
/// wait_sec; it keeps running.
#[derive(Deserialize, JsonSchema)]
pub struct SessionRun {
    /// Shell text.
    pub command: String,
    /// A new name starts a new shell.
    #[serde(default = "default_name")]
    pub session_id: String,
    /// Longest wait.
    #[serde(default = "default_seconds::<30>")]
    pub wait_sec: f64,
    /// Regex that ends the wait.
    pub wait_for: Option<String>,
}

/// Wait like session_run, and return a session's new output.
#[derive(Deserialize, JsonSchema)]
pub struct SessionRead {
    /// Name.
    #[serde(default = "default_name")]
    pub session_id: String,
    /// Longest wait.
    #[serde(default = "default_seconds::<30>")]
    pub wait_sec: f64,
    /// Regex that ends the wait.
    pub wait_for: Option<String>,
}

/// Type to a session's running command, and return its response.
#[derive(Deserialize, JsonSchema)]
pub struct SessionType {
    /// Exact keys: end with a newline for Enter. U+0004 is Ctrl-D.
    pub text: String,
    /// Name.
    #[serde(default = "default_name")]
    pub session_id: String,
    /// Longest wait.
    #[serde(default = "default_seconds::<5>")]
    pub wait_sec: f64,
    /// Regex that ends the wait.
    pub wait_for: Option<String>,
}

/// Send Ctrl-C to a session's command. A second call kills it; a third restarts the shell.
#[derive(Deserialize, JsonSchema)]
pub struct SessionInterrupt {
    /// Name.
    #[serde(default = "default_name")]
    pub session_id: String,
    /// Longest wait.
    #[serde(default = "default_seconds::<5>")]
    pub wait_sec: f64,
}

/// End a session's shell and its jobs.
#[derive(Deserialize, JsonSchema)]
pub struct SessionClose {
    /// Name.
    #[serde(default = "default_name")]
    pub session_id: String,
}

/// List sessions, also those of an earlier connection.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("properties" = {}))]
pub struct SessionList {}

fn default_name() -> String {
    DEFAULT_SESSION_NAME.into()
}

pub enum SessionArguments {
    Call { session_id: String, action: CallAction, wait_sec: f64, wait_for: Option<String> },
    List,
}

impl From<SessionRun> for SessionArguments {
    fn from(SessionRun { command, session_id, wait_sec, wait_for }: SessionRun) -> Self {
        Self::Call { session_id, action: CallAction::Run(command), wait_sec, wait_for }
    }
}

impl From<SessionRead> for SessionArguments {
    fn from(SessionRead { session_id, wait_sec, wait_for }: SessionRead) -> Self {
        Self::Call { session_id, action: CallAction::Read, wait_sec, wait_for }
    }
}

impl From<SessionType> for SessionArguments {
    fn from(SessionType { text, session_id, wait_sec, wait_for }: SessionType) -> Self {
        Self::Call { session_id, action: CallAction::Type(text), wait_sec, wait_for }
    }
}

impl From<SessionInterrupt> for SessionArguments {
    fn from(SessionInterrupt { session_id, wait_sec }: SessionInterrupt) -> Self {
        Self::Call { session_id, action: CallAction::Interrupt, wait_sec, wait_for: None }
    }
}

impl From<SessionClose> for SessionArguments {
    fn from(SessionClose { session_id }: SessionClose) -> Self {
        Self::Call { session_id, action: CallAction::Close, wait_sec: 0.0, wait_for: None }
    }
}

impl From<SessionList> for SessionArguments {
    fn from(_: SessionList) -> Self {
        Self::List
    }
}
