//! The identity of a connected client. The poll thread creates it; requests share it.

use std::ffi::OsString;
use std::time::SystemTime;

/// Unique within this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientId(pub u32);

#[derive(Clone)]
pub struct ClientInfo {
    pub id: ClientId,
    /// The name that an MCP client reports for itself.
    pub name: Option<String>,
    pub connected_at: SystemTime,
    /// Replaces the runtime's own environment for this client's commands. Only a daemon's clients have one.
    pub environment: Option<Vec<(OsString, OsString)>>,
}

impl ClientInfo {
    pub fn new(id: ClientId) -> Self {
        Self { id, name: None, connected_at: SystemTime::now(), environment: None }
    }
}
