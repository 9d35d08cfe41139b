//! What lets a user review and revert changes: the undo history of file tools and commands, the terminal UI's rewind
//! checkpoints, and its edit records. It runs on the pool thread of the request, or on the main thread of a subcommand.

mod checkpoint;
mod commands;
mod diff;
mod format_1;
mod list;
mod node;
mod observer;
mod recorder;
mod records;
mod revert;
mod rewind;
mod runtimes;
mod store;
mod summary;
mod tree_digest;
mod undo;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use self::commands::Background;
pub use self::commands::TrackedCommand;
pub use self::diff::get_diff;
pub use self::list::list_checkpoints;
pub use self::records::EditRecords;
pub use self::rewind::RewindCheckpoints;
use self::runtimes::OwnRuntime;
use self::store::{LockedStore, UndoStore};
pub use self::undo::{redo, undo};
use crate::cancel::CancellationToken;
use crate::error::Error;
use crate::mutation::recover_interrupted_changes;
use crate::workspace::{FileTable, Scope};

/// The workspace's undo history. It does not touch the disk until a request needs it.
pub struct History {
    scope: &'static Scope,
    file_table: &'static FileTable,
    store: UndoStore,
    runtime: Mutex<OwnRuntime>,
    tracks_commands: AtomicBool,
    is_table_loaded: AtomicBool,
    next_command_number: AtomicU64,
    background: Background,
}

impl History {
    /// With `tracks_commands`, this starts one thread.
    pub fn new(scope: &'static Scope, file_table: &'static FileTable, tracks_commands: bool) -> io::Result<Self> {
        Ok(Self {
            scope,
            file_table,
            store: UndoStore::new(scope),
            runtime: Mutex::default(),
            tracks_commands: tracks_commands.into(),
            is_table_loaded: AtomicBool::default(),
            next_command_number: AtomicU64::default(),
            background: Background::start(tracks_commands.into())?,
        })
    }

    /// Locks the store, and brings the history up to date with interrupted changes and running commands.
    fn lock_store(&self, cancel: &CancellationToken) -> Result<LockedStore<'_>, Error> {
        let store = self.store.lock(cancel)?;
        recover_interrupted_changes(self.scope);
        self.record_running_commands(&store);
        Ok(store)
    }

    /// Like [`History::lock_store`], but returns `None` instead of creating the store.
    fn lock_existing_store(&self, cancel: &CancellationToken) -> Result<Option<LockedStore<'_>>, Error> {
        self.store.directory().is_some_and(std::path::Path::exists).then(|| self.lock_store(cancel)).transpose()
    }
}
