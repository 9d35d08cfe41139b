//! Finds the git checkouts below the allowed directories, and notices new ones. Runs under the lock of the git guard.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use super::change_detector::ChangeStamp;

/// The directories nearest to the roots are kept.
const MAX_DIRECTORY_COUNT: usize = 4096;
/// The number of directories that a shallow scan checks. It runs before and after every command.
const SHALLOW_DIRECTORY_COUNT: usize = 16;
const SKIPPED_NAMES: [&str; 4] = ["node_modules", "target", ".venv", "__pycache__"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScanDepth {
    Shallow,
    Full,
}

pub struct CheckoutFinder {
    /// By depth and path. A directory without a stamp has to be listed.
    directories: BTreeMap<(usize, PathBuf), Option<ChangeStamp>>,
    /// The directories that contain `.git`.
    pub checkouts: BTreeSet<PathBuf>,
}

impl CheckoutFinder {
    pub fn new(roots: &[PathBuf]) -> Self {
        Self { directories: roots.iter().map(|root| ((0, root.clone()), None)).collect(), checkouts: BTreeSet::new() }
    }

    /// Lists the directories that have changed, breadth first. A shallow scan also descends into those that are new.
    pub fn scan(&mut self, scan_depth: ScanDepth) {
        let checked_count = if scan_depth == ScanDepth::Full { MAX_DIRECTORY_COUNT } else { SHALLOW_DIRECTORY_COUNT };
        let mut pending = BTreeSet::new();
        for (key, stamp) in self.directories.iter().take(checked_count) {
            if stamp.is_none() || ChangeStamp::read(&key.1) != *stamp {
                pending.insert(key.clone());
            }
        }
        for _ in 0..2 * checked_count {
            let Some(key) = pending.pop_first() else { return };
            if self.directories.contains_key(&key) {
                pending.extend(self.list_directory(key));
            }
        }
    }

    /// Returns the subdirectories that were not known.
    fn list_directory(&mut self, key: (usize, PathBuf)) -> Vec<(usize, PathBuf)> {
        let (depth, path) = &key;
        self.checkouts.remove(path);
        let Some(metadata) = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_dir) else {
            if *depth > 0 {
                self.directories.remove(&key);
            }
            return Vec::new();
        };
        let stamp = Some(ChangeStamp::from_metadata(&metadata)).filter(|stamp| !stamp.is_racy());
        let mut new_keys = Vec::new();
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if name == ".git" {
                self.checkouts.insert(path.clone());
            } else if entry.file_type().is_ok_and(|file_type| file_type.is_dir())
                && !SKIPPED_NAMES.iter().any(|skipped| name == *skipped)
                && let child_key = (depth + 1, entry.path())
                && !self.directories.contains_key(&child_key)
            {
                self.directories.insert(child_key.clone(), None);
                new_keys.push(child_key);
            }
        }
        self.directories.insert(key, stamp);
        while self.directories.len() > MAX_DIRECTORY_COUNT {
            self.directories.pop_last();
        }
        new_keys
    }
}
