//! Enforces the policy with mounts. The runtime translates it to a [`MountPlan`] on the thread that starts a command,
//! and the spawner process applies the difference to its [`MountView`] on its main thread.
//!
//! All commands share one view, so an update also reaches open sessions.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::change_detector::{FileId, get_file_id};
use super::policy::{Access, FilesystemPolicy};
use crate::sys::mounts::{MountTree, Node, detach, list_mount_points};
use crate::sys::open_real_path;
use crate::sys::procfs::get_fd_path;
use crate::workspace::git::protection::read_file;

/// The view has its own mounts at these paths.
const FIXED_PATHS: [&str; 3] = ["/proc", "/dev/pts", "/dev/ptmx"];

/// Serde encodes a `PathBuf` only if it is UTF-8, so the paths are `OsString`s.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct MountPlan(Vec<(OsString, Entry)>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    kind: EntryKind,
    /// The host file at the entry's path. If that is replaced, the entry is mounted again.
    host_id: Option<FileId>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum EntryKind {
    Directory,
    Symlink(OsString),
    ReadOnly,
    Writable,
    /// A temporary directory, with its backing directory if it has one.
    Private(Option<OsString>),
    /// These cover a part of another entry. No command may start if one of them fails.
    Cover(Cover),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Cover {
    HiddenFile,
    EmptyDirectory,
    PinnedDirectory,
    ReadOnlyDirectory,
    Copy(Vec<u8>),
}

impl MountPlan {
    /// `session_directories` are readable in addition to the grants of `policy`.
    pub fn new(policy: &FilesystemPolicy, session_directories: &[PathBuf]) -> Self {
        let mut kinds = BTreeMap::new();
        let mut add = |path: &Path, kind| kinds.insert(path.to_owned(), kind);
        for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
            add(&Path::new("/dev").join(name), EntryKind::Symlink(format!("/proc/self/fd{target}").into()));
        }
        for path in policy.split_directories.iter().filter(|path| !policy.permits(path, Access::Read)) {
            add(path, EntryKind::Directory);
        }
        for (path, target) in policy.symlinks.iter().filter(|(path, _)| !policy.permits(path, Access::Read)) {
            add(path, EntryKind::Symlink(target.into()));
        }
        for (path, &access) in &policy.grants {
            if path.parent().is_some_and(|parent| policy.permits(parent, access)) {
                continue;
            }
            // A device is writable on a read-only mount too, but its mode and owner are not.
            let is_writable = access == Access::Write && (path.is_dir() || path.is_file());
            add(path, if is_writable { EntryKind::Writable } else { EntryKind::ReadOnly });
        }
        for path in session_directories {
            add(path, EntryKind::ReadOnly);
        }
        let rules = &policy.mounts;
        for (path, backing) in &rules.private_directories {
            add(path, EntryKind::Private(backing.clone().map(Into::into)));
        }
        for path in &rules.pinned_directories {
            add(path, EntryKind::Cover(Cover::PinnedDirectory));
        }
        for path in rules.hidden_paths.iter().filter(|path| !policy.grants.contains_key(*path)) {
            add(path, EntryKind::Cover(if path.is_dir() { Cover::EmptyDirectory } else { Cover::HiddenFile }));
        }
        for path in rules.read_only_directories.keys() {
            add(path, EntryKind::Cover(Cover::ReadOnlyDirectory));
        }
        for path in &rules.copied_files {
            if let Some(content) = read_file(path) {
                add(path, EntryKind::Cover(Cover::Copy(content)));
            }
        }
        kinds.retain(|path, _| !FIXED_PATHS.iter().any(|fixed| path.starts_with(fixed)));
        Self(
            kinds
                .into_iter()
                .map(|(path, kind)| (path.clone().into(), Entry { kind, host_id: get_file_id(&path) }))
                .collect(),
        )
    }
}

pub struct MountView {
    tree: MountTree,
    /// A cover keeps the root of its mount, because a command can rename one of its ancestors.
    applied: BTreeMap<PathBuf, (Entry, Option<OwnedFd>)>,
}

impl MountView {
    pub fn create() -> io::Result<Self> {
        Ok(Self { tree: MountTree::create()?, applied: BTreeMap::new() })
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.tree.root()
    }

    /// Returns a warning for each grant that could not be mounted.
    pub fn apply(&mut self, plan: MountPlan) -> Result<Vec<String>, String> {
        let planned: BTreeMap<PathBuf, Entry> = plan.0.into_iter().map(|(path, entry)| (path.into(), entry)).collect();
        let is_changed = |path: &&PathBuf| planned.get(*path) != self.applied.get(*path).map(|(entry, _)| entry);
        let is_mount = |entry: &Entry| entry.kind != EntryKind::Directory;
        let mut changed_paths = Vec::new();
        for path in planned.keys().chain(self.applied.keys()).filter(is_changed) {
            if planned.get(path).is_some_and(is_mount)
                || self.applied.get(path).is_some_and(|(entry, _)| is_mount(entry))
            {
                changed_paths.push(path.clone());
            }
        }
        self.remove_entries(|path| {
            !planned.contains_key(path) || changed_paths.iter().any(|changed| path.starts_with(changed))
        });

        let mount_points = list_mount_points().map_err(|error| format!("cannot list the mounts: {error}"))?;
        let mut warnings = Vec::new();
        // A path sorts before those below it, so each mount is made before those that it contains.
        for (path, entry) in planned {
            if self.applied.contains_key(&path) {
                continue;
            }
            let is_cover = matches!(entry.kind, EntryKind::Cover(_));
            match self.add_entry(&path, &entry.kind, &mount_points) {
                Ok(mount_root) => _ = self.applied.insert(path, (entry, is_cover.then_some(mount_root))),
                // It has been removed since the plan was made.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if is_cover => return Err(format!("cannot protect {}: {error}", path.display())),
                Err(error) => warnings.push(format!("Commands cannot use {}: {error}.", path.display())),
            }
        }
        Ok(warnings)
    }

    /// Unmounts the private temporary directories, and deletes their backing directories.
    pub fn remove_private_directories(&mut self) {
        for (path, (entry, _)) in &self.applied {
            if let EntryKind::Private(Some(backing)) = &entry.kind
                && let Some(private_parent) = Path::new(backing).parent()
            {
                if let Ok(mount_root) = self.tree.open(path) {
                    detach(mount_root.as_fd());
                }
                let _ = fs::remove_dir_all(private_parent);
            }
        }
    }

    fn remove_entries(&mut self, is_obsolete: impl Fn(&Path) -> bool) {
        let removed: Vec<_> = self.applied.extract_if(.., |path, _| is_obsolete(path)).collect();
        for (path, (entry, kept_root)) in removed.into_iter().rev() {
            if entry.kind != EntryKind::Directory
                && let Some(mount_root) = kept_root.or_else(|| self.tree.open(&path).ok())
            {
                detach(mount_root.as_fd());
            }
            self.tree.remove_skeleton_node(&path);
        }
    }

    fn add_entry(&self, path: &Path, kind: &EntryKind, mount_points: &[PathBuf]) -> io::Result<OwnedFd> {
        let tree = &self.tree;
        let open_source = |path: &Path| {
            let source = open_real_path(path, OFlags::PATH)?;
            match rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&source)?.st_mode).is_symlink() {
                true => Err(io::Error::from(io::ErrorKind::NotFound)),
                false => Ok(source),
            }
        };
        match kind {
            EntryKind::Directory => tree.create_node(path, Node::Directory),
            EntryKind::Symlink(target) => tree.create_node(path, Node::Symlink(target.as_ref())),
            EntryKind::ReadOnly | EntryKind::Cover(Cover::ReadOnlyDirectory) => {
                tree.bind_read_only(open_source(path)?.as_fd(), path, mount_points)
            }
            EntryKind::Writable | EntryKind::Cover(Cover::PinnedDirectory) => {
                tree.bind(open_source(path)?.as_fd(), path)
            }
            EntryKind::Private(Some(backing)) => tree.bind(open_source(backing.as_ref())?.as_fd(), path),
            EntryKind::Private(None) => tree.mount_tmpfs(path),
            EntryKind::Cover(Cover::HiddenFile) => open_source(path).and_then(|_| tree.hide_file(path)),
            EntryKind::Cover(Cover::EmptyDirectory) => {
                tree.bind_read_only(tree.create_skeleton_node(path, Node::Directory)?.as_fd(), path, &[])
            }
            EntryKind::Cover(Cover::Copy(content)) => {
                let copy = tree.create_skeleton_node(path, Node::File)?;
                fs::write(get_fd_path(&copy), content)?;
                tree.bind_read_only(copy.as_fd(), path, &[])
            }
        }
    }
}
