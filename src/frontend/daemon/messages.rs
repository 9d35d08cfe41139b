//! The first line in each direction on a daemon's socket. `status` and `stop` also reach the daemons of other versions,
//! so a field can be added but not changed.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// Proves that the peer can read the Kiwi home, which a confined command cannot.
    pub token: String,
    pub request: DaemonRequest,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DaemonRequest {
    /// After the response, the connection carries MCP.
    Attach {
        read_only: bool,
        linger_seconds: u32,
        environment: Vec<(OsString, OsString)>,
    },
    Status,
    Stop,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DaemonResponse {
    Attached,
    Status(DaemonStatus),
    Stopping { pid: u32 },
    Rejected { reason: String },
}

#[derive(Serialize, Deserialize)]
pub struct DaemonStatus {
    pub pid: u32,
    pub version: String,
    pub workspace: String,
    pub is_restricted: bool,
    pub client_count: usize,
    /// One line for each session.
    pub sessions: Vec<String>,
}
