//! The host directories that back the commands' private temporary directories. Runs on the thread that builds the policy.
//!
//! Each is a subdirectory of the directory that it replaces, so it has the same file system and uses no memory.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::util::ids::random_name;

/// By the directory that it replaces: each private parent of a backing directory, and its lock. `systemd-tmpfiles` and
/// the removal of stale runtime directories both skip a locked directory.
#[derive(Default)]
pub struct PrivateTemp(Mutex<BTreeMap<PathBuf, (PathBuf, File)>>);

impl PrivateTemp {
    /// Returns the backing directory of `directory`, or `None` if it cannot be created.
    pub fn create_backing_directory(&self, directory: &Path) -> Option<PathBuf> {
        let mut parents = self.0.lock();
        if !parents.get(directory).is_some_and(|(parent, _)| parent.join("tmp").is_dir()) {
            let parent = directory.join(format!("kiwi-runtime-{}", random_name()));
            DirBuilder::new().mode(0o700).create(&parent).ok()?;
            let lock = File::open(&parent).ok()?;
            let _ = lock.try_lock();
            parents.insert(directory.to_owned(), (parent.clone(), lock));
            fs::create_dir(parent.join("tmp")).ok()?;
            fs::set_permissions(parent.join("tmp"), Permissions::from_mode(0o1777)).ok()?;
        }
        Some(parents[directory].0.join("tmp"))
    }

    /// Removes what a killed spawner process has left.
    pub fn remove_all(&self) {
        for (parent, _lock) in std::mem::take(&mut *self.0.lock()).into_values() {
            let _ = fs::remove_dir_all(parent);
        }
    }
}
