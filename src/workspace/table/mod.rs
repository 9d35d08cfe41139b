//! The file table: the workspace's entries in memory, kept current by inotify. Searches and command undo build on it.
//!
//! It is empty, and watches nothing, until a request needs it. A refresh first consumes every pending event, and
//! compares metadata where events can be missing: after a queue overflow, without a watch, on a network file system,
//! and for a file with several hard links. The poll thread only drains the kernel's queue; all else runs on pool
//! threads.

mod scan;
mod snapshot;
mod state;
mod update;
mod verify;
mod walk;
mod watcher;
mod watches;

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Instant;

use kiwi_threads::Waker;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustix::fs::Stat;
pub use snapshot::{EntryState, FileVersion, Snapshot, TableDirectory, TableEntry};
pub use verify::DirectoryReader;
pub use walk::{TreeWalk, WalkStep};

use self::state::{Coverage, TableState};
use self::watcher::Watcher;
use super::Scope;
use crate::cancel::CancellationToken;
use crate::error::Error;
use crate::sys::file_events::Inotify;

const MAX_LOAD_REQUESTS: usize = 1024;

pub struct FileTable {
    scope: &'static Scope,
    /// Wakes the poll thread, so that it starts to poll `watcher`.
    waker: Waker,
    watcher: OnceLock<Option<Watcher>>,
    state: Mutex<Option<TableState>>,
    /// The directories that a walk had to read from disk, relative to the workspace.
    load_requests: Mutex<BTreeSet<PathBuf>>,
}

impl FileTable {
    pub fn new(scope: &'static Scope, waker: Waker) -> Self {
        Self { scope, waker, watcher: OnceLock::new(), state: Mutex::new(None), load_requests: Mutex::default() }
    }

    /// Returns the current state of everything outside `.git` and ignored directories, and loads what is missing.
    pub fn refresh(&'static self, cancel: &CancellationToken) -> Result<Snapshot, Error> {
        let coverage = Coverage { root: "".as_ref(), includes_ignored: false, includes_remote: true };
        let mut state = self.lock_state();
        state.synchronize(coverage, cancel)?;
        while state.load_next_directory(coverage)? {
            cancel.check()?;
        }
        state.apply_updates(coverage, cancel)?;
        Ok(state.snapshot.clone())
    }

    /// Loads what [`FileTable::refresh`] needs, until `deadline`. Returns whether all of it is loaded.
    pub fn load_until(&'static self, deadline: Instant) -> Result<bool, Error> {
        let coverage = Coverage { root: "".as_ref(), includes_ignored: false, includes_remote: true };
        let mut state = self.lock_state();
        if state.nodes.is_empty() {
            state.synchronize(coverage, &CancellationToken::default())?;
        }
        while state.load_next_directory(coverage)? {
            if Instant::now() >= deadline {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether git's index has the file at `path`, relative to the workspace, with the size and mtime in `stat`.
    pub fn matches_git_index(&self, path: &Path, stat: &Stat) -> bool {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return false };
        self.get_rules(parent).is_some_and(|rules| rules.matches_git_index(name, stat))
    }

    /// Returns the table as of the last refresh, without I/O.
    pub fn get_snapshot(&self) -> Snapshot {
        self.state.lock().as_ref().map_or_else(Snapshot::empty, |state| state.snapshot.clone())
    }

    pub fn has_load_requests(&self) -> bool {
        !self.load_requests.lock().is_empty()
    }

    /// Loads directories that walks have requested, until `deadline`.
    pub fn load_requested(&'static self, deadline: Instant) {
        let mut state = self.lock_state();
        while Instant::now() < deadline {
            let Some(root) = self.load_requests.lock().first().cloned() else { return };
            let coverage = Coverage { root: &root, includes_ignored: false, includes_remote: false };
            if state.nodes.is_empty() {
                // This records the identity of the workspace.
                let _ = state.synchronize(coverage, &CancellationToken::default());
            }
            // After an error, the next walk requests the directory again.
            if !state.load_next_directory(coverage).unwrap_or(false) {
                self.load_requests.lock().remove(&root);
            }
        }
    }

    /// The descriptor that becomes readable when [`FileTable::drain_events`] has work, once anything is watched.
    pub fn get_event_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.watcher.get()?.as_ref()?.inotify.as_fd())
    }

    /// Keeps the kernel's queue from overflowing. Never blocks, and returns whether events have been arriving.
    pub fn drain_events(&self) -> bool {
        matches!(self.watcher.get(), Some(Some(watcher)) if watcher.drain_queue())
    }

    /// Like [`FileTable::refresh`], but loads nothing, and polls only the directories in `coverage`.
    fn refresh_loaded(&self, coverage: Coverage<'_>, cancel: &CancellationToken) -> Result<Snapshot, Error> {
        let Some(state) = &mut *self.state.lock() else { return Ok(Snapshot::empty()) };
        state.synchronize(coverage, cancel)?;
        Ok(state.snapshot.clone())
    }

    fn request_load(&self, path: PathBuf) {
        let mut requests = self.load_requests.lock();
        if requests.len() < MAX_LOAD_REQUESTS {
            requests.insert(path);
        }
    }

    fn get_rules(&self, directory: &Path) -> Option<super::IgnoreRules> {
        Some(self.state.lock().as_ref()?.nodes.get(directory)?.rules.clone())
    }

    fn lock_state(&'static self) -> MappedMutexGuard<'static, TableState> {
        MutexGuard::map(self.state.lock(), |state| {
            state.get_or_insert_with(|| {
                let watcher = self.watcher.get_or_init(create_watcher);
                self.waker.wake();
                TableState::new(self.scope, watcher.as_ref())
            })
        })
    }
}

fn create_watcher() -> Option<Watcher> {
    let inotify =
        Inotify::new().inspect_err(|error| log::warn!("Cannot use inotify, so searches are slower: {error}."));
    inotify.ok().map(Watcher::new)
}
