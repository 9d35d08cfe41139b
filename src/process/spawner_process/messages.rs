//! The messages between the runtime and the spawner process, on three channels.
//!
//! The control channel starts with a `ConfinementConfig` and a [`Greeting`]. The exit channel carries only [`Exit`]s.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::sandbox::mechanisms::Mechanisms;
use crate::sandbox::mount_plan::MountPlan;
use crate::sys::Program;

/// Its descriptors are the spawn channel, the exit channel, and the root of the mount view if there is one.
pub type Greeting = Result<Mechanisms, String>;

/// Served by the confined thread.
#[derive(Serialize, Deserialize)]
pub enum SpawnRequest {
    /// Its descriptors are the three standard streams, and a Landlock rule set if `has_ruleset`.
    Spawn { program: Program, has_ruleset: bool },
    /// The response has an unbound socket that belongs to the commands' Landlock domain.
    CreateSocket,
}

/// The child's pid in the spawner's namespace, or an error number.
pub type SpawnResponse = Result<i32, i32>;

/// Served by the main thread.
#[derive(Serialize, Deserialize)]
pub enum ControlRequest<Plan = MountPlan> {
    Mount(Plan),
    /// Its descriptors are the unbound socket and the agent's socket file. `path` is as commands see it.
    RelayAgent {
        path: OsString,
    },
    /// The response follows the cleanup.
    Stop,
}

/// Warnings, or an error message.
pub type ControlResponse = Result<Vec<String>, String>;

#[derive(Serialize, Deserialize)]
pub struct Exit {
    /// In the spawner's namespace.
    pub pid: i32,
    /// The exit status, or the negated signal number.
    pub code: i32,
}
