//! Session requests and events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::handshake::ScopeMode;
use super::{Fields, default_number};
use crate::error::Error;

/// The session that a call uses if it names none.
pub const DEFAULT_SESSION_NAME: &str = "main";

/// Start a shell on a new terminal. A session with the same id is replaced.
#[derive(Deserialize, JsonSchema)]
pub struct PtyStart {
    /// The program, as a shell command.
    #[serde(default = "default_shell")]
    pub command: String,
    /// The terminal's width.
    #[serde(default = "default_number::<120>")]
    pub cols: u64,
    /// The terminal's height.
    #[serde(default = "default_number::<40>")]
    pub rows: u64,
}

fn default_shell() -> String {
    "bash".into()
}

/// Write input to a session, or run a tracked command in it.
#[derive(Deserialize, JsonSchema)]
pub struct PtyInput {
    /// The input, or the command.
    pub data: String,
    /// Makes `data` a tracked command, whose completion is reported with this id.
    pub command_id: Option<String>,
}

/// A request to the session that the message's `session_id` names.
pub enum SessionRequest {
    Start(PtyStart),
    Input(PtyInput),
    Interrupt,
    Restart,
    Close,
}

impl SessionRequest {
    /// Returns `None` if `kind` is not a session message type.
    pub fn decode(kind: &str, fields: &Fields<'_>) -> Option<Result<Self, Error>> {
        Some(match kind {
            "pty_start" => fields.decode().map(Self::Start),
            "pty_input" => fields.decode().map(Self::Input),
            "pty_interrupt" => Ok(Self::Interrupt),
            "pty_restart" => Ok(Self::Restart),
            "pty_close" => Ok(Self::Close),
            _ => return None,
        })
    }
}

#[derive(Deserialize)]
pub struct SessionAddress {
    pub session_id: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type")]
pub enum SessionEvent {
    #[serde(rename = "pty_started")]
    Started {
        platform: &'static str,
        mode: ScopeMode,
        /// Whether the session supports tracked commands.
        command_done: bool,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        allowed_dirs: Vec<String>,
    },
    #[serde(rename = "pty_output")]
    Output { data: String },
    #[serde(rename = "pty_command_done")]
    CommandDone { command_id: String, exit_code: i32 },
    #[serde(rename = "pty_exited")]
    Exited { exit_code: i32 },
    #[serde(rename = "pty_error")]
    Error { error: String },
}

#[derive(Serialize)]
pub struct SessionMessage<'a> {
    #[serde(flatten)]
    pub event: &'a SessionEvent,
    pub session_id: &'a str,
}

/// Formats a notice that the runtime inserts into a session's output.
pub fn format_notice_line(text: &str) -> String {
    format!("\r\n[kiwi-runtime: {text}]\r\n")
}
