//! Maintains the undo stores of other workspaces: it removes abandoned ones, and shrinks the least recently used ones
//! when all together exceed their limit. The caller holds the lock of its own store, and never waits for another.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::limits::measure_store;
use super::{LOCK_NAME, LockedStore, RecordName, UndoStore, get_store_name};
use crate::cancel::CancellationToken;
use crate::fs::{EntryRef, write};
use crate::history::format_1::Manifest;
use crate::util::private_file::{Flush, replace_private_file};

const WORKSPACE_FILE_NAME: &str = "workspace";
/// A store is removed if its workspace does not exist, and it has not been used for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub(super) struct OtherStore {
    store: UndoStore,
    pub size: u64,
    last_used_at: SystemTime,
}

impl LockedStore<'_> {
    /// Removes abandoned stores, and returns the remaining ones, least recently used first.
    pub(super) fn survey_other_stores(&self) -> Vec<OtherStore> {
        let workspace_file = self.directory.join(WORKSPACE_FILE_NAME);
        if !workspace_file.exists() {
            let _ = replace_private_file(&workspace_file, self.workspace.as_os_str().as_encoded_bytes(), Flush::No);
        }
        let mut others = Vec::new();
        let listing = self.directory.parent().map(fs::read_dir);
        for directory in listing.into_iter().flatten().flatten().flatten().map(|entry| entry.path()) {
            if directory == self.directory || !directory.join(LOCK_NAME).exists() {
                continue;
            }
            let last_used_at = find_last_use(&directory);
            let store = UndoStore::from_directory(Some(directory.clone()), PathBuf::new());
            if last_used_at.elapsed().is_ok_and(|idle_time| idle_time > ABANDONED_AFTER)
                && is_workspace_missing(&directory)
                && let Ok(_lock) = store.lock_within(Duration::ZERO, &CancellationToken::default())
                && let Ok(entry) = directory.canonicalize().and_then(|path| EntryRef::open_unchecked(&path))
                && write::remove_tree(&entry).is_ok()
            {
                continue;
            }
            others.push(OtherStore { size: measure_store(&directory), store, last_used_at });
        }
        others.sort_by_key(|other| other.last_used_at);
        others
    }

    /// Shrinks `others` in their order until they total at most `limit`, and returns their total size afterwards.
    pub(super) fn shrink_other_stores(&self, others: Vec<OtherStore>, limit: u64) -> u64 {
        let mut total_size: u64 = others.iter().map(|other| other.size).sum();
        for other in others {
            if total_size > limit
                && let Ok(locked) = other.store.lock_within(Duration::ZERO, &CancellationToken::default())
            {
                let other_limit = other.size.saturating_sub(total_size - limit);
                if locked.shrink(other.size, other_limit, 0, 0).is_ok() && measure_store(locked.directory) > other_limit
                {
                    locked.baseline().clear();
                }
                self.state.other_eviction_count.update(|count| count + locked.state.own_eviction_count.get());
                total_size = total_size - other.size + measure_store(locked.directory);
            }
        }
        total_size
    }
}

fn find_last_use(directory: &Path) -> SystemTime {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.metadata().ok()?.modified().ok()).max().unwrap_or_else(SystemTime::now)
}

fn is_workspace_missing(store_directory: &Path) -> bool {
    let Some(workspace) = find_workspace(store_directory) else { return false };
    fs::metadata(workspace)
        .is_err_and(|error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory))
}

fn find_workspace(store_directory: &Path) -> Option<PathBuf> {
    if let Ok(bytes) = fs::read(store_directory.join(WORKSPACE_FILE_NAME)) {
        return Some(OsString::from_vec(bytes).into());
    }
    // Format 1 does not name the workspace. But it is an ancestor of a changed path, and its hash is the store's name.
    let store_name = store_directory.file_name()?;
    for entry in fs::read_dir(store_directory).ok()?.flatten() {
        if RecordName::parse(&entry.file_name().to_string_lossy()).is_some()
            && let Ok(manifest) = Manifest::load(&entry.path())
            && let Some(workspace) = manifest.path().ancestors().find(|path| *get_store_name(path) == *store_name)
        {
            return Some(workspace.into());
        }
    }
    None
}
