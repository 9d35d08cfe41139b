//! Opens files so that what is derived from their content can be cached under their [`FileVersion`](super::FileVersion).
//! Runs on pool threads.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::OFlags;

use super::state::mark_modified;
use super::update::open_directory;
use super::{FileTable, TableEntry};
use crate::fs::Dir;
use crate::fs::change_stamp::ChangeStamp;
use crate::sys::file_events::{WatchId, WatchKind, has_writer};

/// A loaded directory whose watch also reports opens.
pub struct DirectoryReader {
    table: &'static FileTable,
    path: Arc<Path>,
    directory: Arc<Dir>,
    watch: Option<WatchId>,
}

impl DirectoryReader {
    /// `path` is relative to the workspace. Returns `None` if the directory is gone or unreadable.
    pub fn open(table: &'static FileTable, path: &Path) -> Option<Self> {
        let directory = open_directory(table.scope, path).ok()?;
        let mut state = table.lock_state();
        state.watches.directory_kind = WatchKind::DirectoryWithOpens;
        let watch = state.nodes.get(path)?.watch;
        if watch.is_some() {
            let current_watch = state.watches.watch_directory(&directory, true)?;
            if Some(current_watch) != watch {
                // Another directory has taken the path.
                if !state.watches.directories.contains_key(&current_watch) {
                    state.watches.remove_directory_watch(current_watch);
                }
                return None;
            }
        }
        Some(Self { table, path: path.into(), directory, watch })
    }

    /// Opens the regular file `entry`, unless it has changed or could change without getting a new version.
    ///
    /// A write through a mapping causes no event, so a file that has a writer is rejected. A later writer causes an
    /// open event.
    pub fn open_file(&self, entry: &TableEntry) -> Option<File> {
        let (file, _) = self.directory.entry(entry.name()).open_file(OFlags::RDONLY).ok()?;
        if let Some(directory_watch) = self.watch.filter(|_| !entry.is_polled) {
            self.table.lock_state().watches.watch_file(&file, directory_watch, entry.slot);
        }
        if ChangeStamp::new(&rustix::fs::fstat(&file).ok()?) != entry.stamp {
            mark_modified(&mut self.table.lock_state().pending_updates, self.path.clone(), entry.name().into());
            return None;
        }
        (!has_writer(&file).unwrap_or(entry.was_open)).then_some(file)
    }
}
