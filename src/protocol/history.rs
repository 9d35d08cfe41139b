//! Requests on the undo history.

use schemars::JsonSchema;
use serde::Deserialize;

use super::default_number;

/// Revert the latest change by a file tool or a command. Rejects a file that has changed since.
#[derive(Deserialize, JsonSchema)]
pub struct Undo {
    /// How many.
    #[serde(default = "default_number::<1>")]
    pub count: u64,
    /// Only this id, of any client.
    pub checkpoint: Option<u64>,
    /// Discard the checkpoint without restoring it.
    #[serde(default)]
    pub skip: bool,
}

/// Revert the latest undo.
#[derive(Deserialize, JsonSchema)]
pub struct Redo {
    /// How many.
    #[serde(default = "default_number::<1>")]
    pub count: u64,
    /// Only this id.
    pub checkpoint: Option<u64>,
}

/// List the undo history, newest first.
#[derive(Deserialize, JsonSchema)]
pub struct ListCheckpoints {
    /// How many.
    #[serde(default = "default_number::<20>")]
    pub max_results: u64,
}

/// Diff of what tools and commands changed since this client connected.
#[derive(Deserialize, JsonSchema)]
pub struct GetDiff {
    /// Start before this checkpoint instead.
    pub since: Option<u64>,
    /// Only this file or directory.
    pub path: Option<String>,
}
