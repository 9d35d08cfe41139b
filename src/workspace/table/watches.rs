//! Allocates inotify watches within half of the user's limit, and maps them to the table's entries. Runs on pool
//! threads, under the table's lock.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use super::watcher::Watcher;
use crate::fs::Dir;
use crate::sys::file_events::{WatchId, WatchKind, get_user_watch_limit};

pub struct Watches {
    /// `None` if inotify is unavailable.
    pub watcher: Option<&'static Watcher>,
    pub directories: HashMap<WatchId, Arc<Path>>,
    /// For each watched file, its directory's watch and its slot.
    pub files: HashMap<WatchId, (WatchId, u32)>,
    /// Becomes `DirectoryWithOpens` once the content of a file is cached.
    pub directory_kind: WatchKind,
    max_count: usize,
}

impl Watches {
    pub fn new(watcher: Option<&'static Watcher>) -> Self {
        let (directories, files) = (HashMap::new(), HashMap::new());
        let max_count = get_user_watch_limit() / 2;
        Self { watcher, directories, files, directory_kind: WatchKind::Directory, max_count }
    }

    /// Adds a watch, or confirms the one that the caller has. The caller records it in `directories`.
    pub fn watch_directory(&mut self, directory: &Dir, has_watch: bool) -> Option<WatchId> {
        if !has_watch && self.get_count() >= self.max_count {
            return None;
        }
        self.watcher?.inotify.add_watch(directory, self.directory_kind).ok()
    }

    /// Watches a file for new hard links, unless the watch may be needed for a directory.
    pub fn watch_file(&mut self, file: &File, directory_watch: WatchId, slot: u32) {
        if self.get_count() < self.max_count - self.max_count / 8
            && let Some(watcher) = self.watcher
            && let Ok(watch) = watcher.inotify.add_watch(file, WatchKind::FileAttributes)
        {
            self.files.insert(watch, (directory_watch, slot));
        }
    }

    pub fn remove_directory_watch(&mut self, watch: WatchId) {
        self.directories.remove(&watch);
        if let Some(watcher) = self.watcher {
            watcher.inotify.remove_watch(watch);
        }
    }

    fn get_count(&self) -> usize {
        self.directories.len() + self.files.len()
    }
}
