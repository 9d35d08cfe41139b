//! Requests that run one command.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Response;

/// Secret environment variables by name. An entry whose value is not a string is ignored.
pub type Environment = BTreeMap<String, Box<RawValue>>;

/// Run one bash command without stdin, and wait for it to exit.
#[derive(Deserialize, JsonSchema)]
pub struct Command {
    /// The shell command.
    pub command: String,
    /// The working directory. Default: the workspace.
    pub cwd: Option<String>,
    /// Seconds after which the command and its children are killed.
    #[serde(default = "default_seconds::<30>")]
    pub timeout_sec: f64,
    /// Secret environment variables for this command. Their values are redacted in the output.
    #[serde(default)]
    pub env: Environment,
}

impl Command {
    pub fn timeout(&self) -> Duration {
        resolve_timeout(self.timeout_sec, default_seconds::<30>())
    }
}

/// Run a command that reads input from the user's terminal. Its input and output are not returned.
#[derive(Deserialize, JsonSchema)]
pub struct Interactive {
    /// The shell command.
    pub command: String,
    /// Seconds after which the command and its children are terminated.
    #[serde(default = "default_seconds::<120>")]
    pub timeout_sec: f64,
    /// Secret environment variables for this command. Their values are redacted in the output.
    #[serde(default)]
    pub env: Environment,
    /// Reported to the terminal UI.
    #[schemars(skip)]
    pub request_id: Option<Box<RawValue>>,
}

impl Interactive {
    pub fn timeout(&self) -> Duration {
        resolve_timeout(self.timeout_sec, default_seconds::<120>())
    }
}

pub(crate) fn default_seconds<const N: u16>() -> f64 {
    N.into()
}

/// 0 means the default. The cap keeps a deadline within the clock's range.
fn resolve_timeout(seconds: f64, default: f64) -> Duration {
    Duration::from_secs_f64(if seconds > 0.0 { seconds.min(u32::MAX.into()) } else { default })
}

#[derive(Serialize)]
pub struct CommandResult {
    pub stdout: String,
    pub stderr: String,
    /// The exit code, or the negated number of the terminating signal.
    pub exit_code: i32,
}

impl CommandResult {
    pub fn without_output(reason: &str, exit_code: i32) -> Self {
        Self { stdout: String::new(), stderr: reason.into(), exit_code }
    }
}

impl Response for CommandResult {
    fn message(&self) -> String {
        match self.stderr.lines().next_back().filter(|_| self.exit_code != 0) {
            Some(last_line) => format!("exit {}: {last_line}", self.exit_code),
            None => format!("exit {}", self.exit_code),
        }
    }

    fn succeeded(&self) -> bool {
        self.exit_code == 0
    }
}

/// Appends `line` to `text`, after a line feed if `text` has an unterminated line.
pub fn append_line(text: &mut String, line: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(line);
}
