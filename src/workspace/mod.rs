//! The paths that requests may use, the file filter and table, and the state that every handler receives. Runs on pool threads.

mod checked_path;
mod client;
mod context;
mod filtered_walk;
pub mod git;
mod ignore_rules;
mod lookalike;
mod read_access;
mod scope;
mod table;

pub use checked_path::CheckedPath;
pub use client::{ClientId, ClientInfo};
pub use context::{RequestContext, RequestMetadata};
pub use filtered_walk::{FilteredEntry, FilteredWalk};
#[cfg(fuzzing)]
pub use git::GitIndex;
pub use ignore_rules::{GIT_DIRECTORY_NAME, IgnoreRules};
pub use lookalike::{add_lookalike_hint, describe_lookalike, explain_missing_path};
pub use read_access::ReadPolicy;
pub use scope::{Scope, canonicalize_existing};
pub use table::{
    DirectoryReader, EntryState, FileTable, FileVersion, Snapshot, TableDirectory, TableEntry, TreeWalk, WalkStep,
};
