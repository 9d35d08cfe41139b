//! Parses the messages that a runtime sends.

use serde::Deserialize;

use crate::Result;

/// The union of the fields that the benchmark and the soak test read from any message.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Response {
    #[serde(rename = "type")]
    pub kind: String,
    pub request_id: Option<String>,
    pub success: Option<bool>,
    pub message: String,
    pub content: String,
    pub upload_id: String,
    pub results: Vec<OpResult>,
    pub stdout: String,
    pub exit_code: i32,
    pub errors: Vec<String>,
    pub session_id: String,
    pub command_id: String,
    pub data: String,
    pub error: String,
    pub pty_sessions: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OpResult {
    pub success: bool,
    pub data: Response,
}

impl Response {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(serde_json::from_str(text).map_err(|error| format!("{error}, in the message {text:.300}"))?)
    }

    pub fn succeeded(&self) -> bool {
        self.success != Some(false) && self.exit_code == 0 && self.errors.is_empty()
    }
}
