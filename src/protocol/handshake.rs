//! The handshake, keep-alive and shutdown messages of a connection.

use serde::{Deserialize, Serialize};

pub const PLATFORM: &str = "linux";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ScopeMode {
    /// Confine requests and commands to the allowed directories
    Restricted,
    /// Confine nothing
    Full,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "auth")]
pub struct Auth<'a> {
    pub token: &'a str,
    pub agent_id: &'a str,
    pub platform: &'static str,
    pub mode: ScopeMode,
    pub allowed_dirs: Vec<String>,
    pub max_frame_bytes: usize,
    pub capabilities: [&'static str; 4],
    pub pty_sessions: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_id: Option<&'a str>,
}

pub const CAPABILITIES: [&str; 4] = ["goodbye", "outbox", "pty_survive", "command_env"];

#[derive(Deserialize)]
pub struct Paired {
    pub consumer_id: Option<String>,
    pub action_run_name: Option<String>,
}

/// A message that is not the response to a request.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Notice {
    Pong,
    Goodbye,
    /// A line of stdin is not a valid request.
    Error {
        line: u64,
        message: String,
    },
}
