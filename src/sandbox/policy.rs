//! The file system policy: the real paths that commands may use on this host, now. Every mechanism enforces this one
//! value. `policy_builder` computes it; any thread reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::change_detector::{ChangeDetector, FileId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

/// All paths are real paths on the host.
#[derive(Default)]
pub struct FilesystemPolicy {
    /// Each applies to its whole subtree.
    pub grants: BTreeMap<PathBuf, Access>,
    /// The directories that contain a credential, and are granted entry by entry.
    pub split_directories: BTreeSet<PathBuf>,
    /// The symlinks on the way to a grant, and their targets.
    pub symlinks: BTreeMap<PathBuf, PathBuf>,
    /// The variables that make tools work under this policy.
    pub variables: Vec<(&'static str, OsString)>,
    /// The passwords in readable configuration files, which are masked in output.
    pub passwords: Vec<String>,
    /// The rules that require a mount namespace. They are empty without one.
    pub mounts: MountRules,
    pub(super) sources: ChangeDetector,
}

#[derive(Default)]
pub struct MountRules {
    /// Each temporary directory, and the directory that replaces it: `None` if that could not be created.
    pub private_directories: BTreeMap<PathBuf, Option<PathBuf>>,
    /// Credentials inside a writable grant, and home directories inside a private directory.
    pub hidden_paths: BTreeSet<PathBuf>,
    /// The ancestors of hidden paths inside a writable grant. Renaming one would expose the path at the next start.
    pub pinned_directories: BTreeSet<PathBuf>,
    /// Git hook directories inside a writable grant.
    pub read_only_directories: BTreeMap<PathBuf, Option<FileId>>,
    /// Files that ssh rejects unless root or the user owns them. In a user namespace, root's files belong to `nobody`.
    pub copied_files: BTreeSet<PathBuf>,
}

impl FilesystemPolicy {
    pub fn permits(&self, real_path: &Path, access: Access) -> bool {
        for ancestor in real_path.ancestors() {
            if self.grants.get(ancestor).is_some_and(|granted| *granted >= access)
                || self.mounts.private_directories.values().flatten().any(|backing| backing == ancestor)
            {
                return true;
            }
            if self.mounts.hidden_paths.contains(ancestor) {
                return false;
            }
        }
        false
    }

    /// Whether commands can read everything at and below `real_path`.
    pub fn can_read_subtree(&self, real_path: &Path) -> bool {
        self.permits(real_path, Access::Read)
            && !self.mounts.hidden_paths.iter().any(|path| path.starts_with(real_path))
    }

    /// Whether commands can read `real_path`, or list it although some of its entries are denied.
    pub fn can_list(&self, real_path: &Path) -> bool {
        self.permits(real_path, Access::Read) || self.split_directories.contains(real_path)
    }

    /// Returns the location on the host of a command's `path`, if that is in a private directory.
    pub fn to_host_path(&self, path: &Path) -> Option<PathBuf> {
        for ancestor in path.ancestors() {
            if self.grants.contains_key(ancestor) || self.mounts.hidden_paths.contains(ancestor) {
                return None;
            }
            if let Some(backing) = self.mounts.private_directories.get(ancestor) {
                return Some(backing.as_ref()?.join(path.strip_prefix(ancestor).ok()?));
            }
        }
        None
    }

    /// Whether a command can create files in the directory that it knows as `path`.
    pub fn is_writable_directory(&self, path: &Path) -> bool {
        let host_path = self.to_host_path(path).unwrap_or_else(|| path.to_owned());
        self.mounts.private_directories.contains_key(path)
            || host_path.canonicalize().is_ok_and(|real_path| self.permits(&real_path, Access::Write))
    }
}
