//! Brings the baseline up to date with the workspace, and reports the differences. It runs on the pool thread that holds
//! the store's lock. Its cost grows with the number of changed entries, except for a process's first scan.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FileType, Stat};

use super::save::ContentSaver;
use crate::bail;
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::attributes::Attributes;
use crate::fs::change_stamp::StampClock;
use crate::fs::content::get_allocated_bytes;
use crate::fs::tree::{self, Visit};
use crate::fs::{EntryCache, EntryRef, get_file_type};
use crate::history::History;
use crate::history::checkpoint::{Change, EntryChange, MoveChange};
use crate::history::node::{FileNode, Node, NodeKind};
use crate::history::store::LockedStore;
use crate::history::store::baseline::{BaselineEntry, ENTRY_MEMORY_BYTES, EntryVersion, Priority};
use crate::history::store::blob::hash_only;
use crate::history::tree_digest::TreeDigest;
use crate::mutation::is_temporary_name;
use crate::util::memory;
use crate::workspace::{EntryState, Snapshot};

/// After this, the remaining changed files are identified by their size and time instead of their content.
const MAX_READ_TIME: Duration = Duration::from_secs(10);

/// Changes beyond this size come from a program, not from a person, and must not displace other content.
const MAX_PRIORITIZED_BYTES: u64 = 8_000_000;

/// Marks a cache directory, by the Cache Directory Tagging Specification. Cargo, pytest, mypy and ruff write it.
const CACHE_TAG_NAME: &str = "CACHEDIR.TAG";

/// Who made the changes that a scan finds.
#[derive(Clone, Copy)]
pub enum Attribution {
    /// The user or a file tool. The changes only update the baseline.
    Nobody,
    RunningCommand,
    /// A command whose runtime was killed at about this time, in seconds since the epoch.
    InterruptedCommand {
        ended_at: i64,
    },
}

pub struct Scan<'a, 's> {
    history: &'a History,
    store: &'a LockedStore<'s>,
    attribution: Attribution,
    entries: EntryCache,
    clock: StampClock,
    read_deadline: Instant,
    /// The total size of the changed files that git lacks.
    changed_bytes: u64,
    saver: Option<ContentSaver<'a, 's>>,
    /// The changes of the command, with absolute paths.
    changes: Vec<EntryChange>,
    /// By inode number, the indices in `changes` of the deleted files whose content was not saved.
    unsaved_deletions: HashMap<u64, usize>,
    /// The inode numbers of the created files, and their indices in `changes`.
    creations: Vec<(u64, usize)>,
    /// The baseline keeps the previous state of a changed entry until [`Scan::commit`].
    deferred_updates: Vec<(PathBuf, Option<BaselineEntry>)>,
    /// The directories that the command created.
    created_directories: HashSet<PathBuf>,
}

impl<'a, 's> Scan<'a, 's> {
    pub fn new(history: &'a History, store: &'a LockedStore<'s>, attribution: Attribution) -> Self {
        Self {
            history,
            store,
            attribution,
            entries: EntryCache::default(),
            clock: StampClock::now(),
            read_deadline: Instant::now() + MAX_READ_TIME,
            changed_bytes: 0,
            saver: None,
            changes: Vec::new(),
            unsaved_deletions: HashMap::new(),
            creations: Vec::new(),
            deferred_updates: Vec::new(),
            created_directories: HashSet::new(),
        }
    }

    /// Examines each entry that may have changed since this process's last scan.
    pub fn compare(&mut self, snapshot: &Snapshot) -> Result<(), Error> {
        let cursor = self.store.baseline().cursor.clone();
        let mut result = Ok(());
        // The directory of the previous entry, and whether it is in a cache.
        let mut last_directory = (PathBuf::new(), false);
        snapshot.for_each_change(cursor.as_ref().unwrap_or(&Snapshot::empty()), |change| {
            if result.is_ok() && !self.is_excluded(change.path) {
                let parent = change.path.parent().unwrap_or(change.path);
                let directory = if is_directory(change.after) { change.path } else { parent };
                if directory != last_directory.0 {
                    last_directory = (directory.into(), is_in_cache_directory(snapshot, directory));
                }
                let was_covered = match cursor {
                    Some(_) => !matches!(change.before, EntryState::Uncovered),
                    None => self.is_parent_covered(change.path),
                };
                result = self.examine(change.path, was_covered, is_covered(change.after) && !last_directory.1);
            }
        });
        if cursor.is_some() {
            return result;
        }
        result?;
        let mut missing_paths = Vec::new();
        for (path, _) in self.store.baseline().iter() {
            let state = snapshot.find(path);
            if !matches!(state, EntryState::Present(_)) {
                missing_paths.push((path.to_owned(), is_covered(state)));
            }
        }
        for (path, is_covered) in missing_paths {
            self.examine(&path, true, is_covered)?;
        }
        Ok(())
    }

    /// Examines the tree at the absolute `root`, without the file table.
    pub fn compare_tree(&mut self, root: &Path) -> Result<(), Error> {
        let workspace = self.store.workspace;
        let Ok(relative_root) = root.strip_prefix(workspace) else { return Ok(()) };
        if !self.is_parent_covered(relative_root) {
            return Ok(());
        }
        let mut paths = self.store.baseline().list_descendants(relative_root);
        match self.entries.find(root).with_path_context("stat", root)? {
            Some((entry, _)) => tree::visit(&entry, |visit| {
                if !matches!(visit, Visit::Leave(_)) {
                    paths.extend(visit.entry().path().strip_prefix(workspace).map(PathBuf::from));
                }
                Ok(())
            })?,
            None => paths.push(relative_root.into()),
        }
        for path in paths {
            if !self.is_excluded(&path) {
                self.examine(&path, true, true)?;
            }
        }
        Ok(())
    }

    /// Returns the command's changes, sorted by path. A renamed file whose content was not saved is a move, which can be
    /// reverted without it.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut moved_indices = HashSet::new();
        for &(inode, creation_index) in &self.creations {
            let Some(deletion_index) = self.unsaved_deletions.remove(&inode) else { continue };
            let (deletion, creation) = (&self.changes[deletion_index], &self.changes[creation_index]);
            if !is_changed(deletion.before.as_ref(), creation.after.as_ref())
                && let Ok(entry) = self.entries.open(&creation.path)
                && let Ok(digest) = TreeDigest::for_move(&entry)
            {
                changes.push(Change::Move(MoveChange {
                    source: deletion.path.clone(),
                    target: creation.path.clone(),
                    digest,
                }));
                moved_indices.extend([deletion_index, creation_index]);
            }
        }
        let remaining = self.changes.drain(..).enumerate().filter(|(index, _)| !moved_indices.contains(index));
        changes.extend(remaining.map(|(_, change)| Change::Entry(change)));
        changes.sort_by(|first, second| first.path().cmp(second.path()));
        changes
    }

    /// Makes the changes part of the baseline. Call it when their checkpoint is stored.
    pub fn commit(self) -> Result<(), Error> {
        self.store.objects().keep_written()?;
        for (path, entry) in self.deferred_updates {
            update_baseline(self.store, &path, entry);
        }
        Ok(())
    }

    /// Compares the entry at `path` with the baseline. `was_covered` is whether the baseline would have it if it had
    /// existed, and `is_covered` whether the baseline should have it from now on.
    fn examine(&mut self, path: &Path, was_covered: bool, is_covered: bool) -> Result<(), Error> {
        let previous = self.store.baseline().get(path).cloned();
        if !is_covered && (previous.is_none() || matches!(self.attribution, Attribution::Nobody)) {
            self.store.baseline().set(path, None);
            return Ok(());
        }
        let absolute_path = self.store.workspace.join(path);
        let current = match self.entries.find(&absolute_path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            result => result.with_path_context("stat", &absolute_path)?,
        };
        if let (Some(previous), Some((_, stat))) = (&previous, &current)
            && previous.version == EntryVersion::new(stat)
            && !previous.is_racy
        {
            if !is_covered {
                self.store.baseline().set(path, None);
            } else if !previous.node.blob().is_some_and(|blob| self.store.objects().contains_blob(blob)) {
                self.store.baseline().mark_unsaved(path);
            }
            return Ok(());
        }
        let is_recorded = (was_covered || previous.is_some())
            && match (self.attribution, &current) {
                (Attribution::Nobody, _) => false,
                (Attribution::InterruptedCommand { ended_at }, Some((_, stat))) => stat.st_ctime <= ended_at,
                _ => true,
            };
        let entry = match &current {
            Some((entry, stat)) => self.build_entry(path, entry, stat, is_recorded)?,
            None => None,
        };
        let previous_inode = previous.as_ref().map(|entry| entry.version.inode());
        let (before, after) = (previous.map(|entry| entry.node), entry.as_ref().map(|entry| entry.node.clone()));
        let entry = entry.filter(|_| is_covered);
        if !is_recorded || !is_changed(before.as_ref(), after.as_ref()) {
            update_baseline(self.store, path, entry);
            self.check_capacity()?;
            // A directory that is no longer ignored is reported only through its entries.
            return match path.parent() {
                Some(parent) if !was_covered && !self.is_parent_covered(path) => self.examine(parent, false, true),
                _ => Ok(()),
            };
        }
        if before.as_ref().is_none_or(|node| !node.is_directory()) && after.as_ref().is_some_and(Node::is_directory) {
            self.created_directories.insert(path.into());
        }
        let change = self.build_change(absolute_path, before, after);
        match (previous_inode, &current) {
            (Some(inode), None) if !change.is_restorable() => {
                _ = self.unsaved_deletions.insert(inode, self.changes.len())
            }
            (None, Some((_, stat))) => self.creations.push((stat.st_ino, self.changes.len())),
            _ => {}
        }
        self.changes.push(change);
        self.deferred_updates.push((path.into(), entry));
        self.check_capacity()
    }

    /// Returns `None` for a pipe, a socket or a device, and for an entry that has just been removed.
    fn build_entry(
        &mut self,
        path: &Path,
        entry: &EntryRef,
        stat: &Stat,
        reads_content: bool,
    ) -> Result<Option<BaselineEntry>, Error> {
        let file_type = get_file_type(stat);
        let mut priority = Priority::NotInGit;
        let captured = if file_type == FileType::RegularFile {
            priority = self.choose_priority(path, stat);
            if reads_content && Instant::now() < self.read_deadline {
                let saver = self.saver.get_or_insert_with(|| ContentSaver::new(self.store));
                saver.capture_changed_file(entry, stat, priority)
            } else {
                Ok(None)
            }
        } else {
            Node::capture(entry, file_type, &mut hash_only)
        };
        let node = match captured {
            Err(error) if error.kind == ErrorKind::FdExhausted => return Err(error),
            Ok(Some(node)) => node,
            _ if file_type == FileType::RegularFile => {
                Node::new(NodeKind::File(FileNode::from_stat(stat, None)), Attributes::from_stat(stat), stat)
            }
            _ => return Ok(None),
        };
        Ok(Some(BaselineEntry { node, version: EntryVersion::new(stat), is_racy: self.clock.is_racy(stat), priority }))
    }

    fn choose_priority(&mut self, path: &Path, stat: &Stat) -> Priority {
        if self.history.file_table.matches_git_index(path, stat) {
            return Priority::InGit;
        }
        let changed_bytes = self.changed_bytes + get_allocated_bytes(stat);
        if changed_bytes <= MAX_PRIORITIZED_BYTES && self.store.baseline().is_complete {
            self.changed_bytes = changed_bytes;
            return Priority::Changed;
        }
        self.store.renew_baseline_claim();
        Priority::NotInGit
    }

    fn build_change(&self, path: PathBuf, mut before: Option<Node>, after: Option<Node>) -> EntryChange {
        if let Some(node) = &mut before
            && !after.as_ref().is_some_and(|after| node.has_same_content(after))
            && !node.blob().is_some_and(|blob| self.store.objects().contains_blob(blob))
            && let NodeKind::File(file) = &mut node.kind
        {
            file.digest = None;
        }
        let get_link_group = |node: &Option<Node>| node.as_ref()?.as_file()?.link_group;
        let is_rewrite = get_link_group(&before).is_some() && get_link_group(&before) == get_link_group(&after);
        EntryChange { is_rewrite, ..EntryChange::new(path, before, after) }
    }

    fn check_capacity(&self) -> Result<(), Error> {
        let max_count = memory::get_limit() / 4 / ENTRY_MEMORY_BYTES;
        if self.store.baseline().len() > max_count || self.deferred_updates.len() > max_count {
            bail!(
                LimitExceeded,
                "The workspace has more than {max_count} entries outside ignored directories. The user can ignore \
                 large directories in .gitignore, or raise --max-memory-mb."
            );
        }
        Ok(())
    }

    fn is_parent_covered(&self, path: &Path) -> bool {
        let Some(parent) = path.parent().filter(|parent| !parent.is_empty()) else { return true };
        self.created_directories.contains(parent)
            || self.store.baseline().get(parent).is_some_and(|entry| entry.node.is_directory())
    }

    fn is_excluded(&self, path: &Path) -> bool {
        let workspace = self.store.workspace;
        let is_in_kiwi_home = |home: &PathBuf| home.strip_prefix(workspace).is_ok_and(|home| path.starts_with(home));
        path.iter().any(|name| name == ".git" || is_temporary_name(name))
            || self.history.scope.kiwi_homes().iter().any(is_in_kiwi_home)
    }
}

fn update_baseline(store: &LockedStore<'_>, path: &Path, entry: Option<BaselineEntry>) {
    let is_saved =
        entry.as_ref().and_then(|entry| entry.node.blob()).is_some_and(|blob| store.objects().contains_blob(blob));
    let mut baseline = store.baseline();
    baseline.set(path, entry);
    if !is_saved {
        baseline.mark_unsaved(path);
    }
}

fn is_directory(state: EntryState<'_>) -> bool {
    matches!(state, EntryState::Present(entry) if entry.kind() == FileType::Directory)
}

/// Returns whether `directory` or an ancestor below the workspace holds only generated files. Such a directory counts as
/// ignored, so that running a build or tests adds no checkpoint in a project without ignore rules.
fn is_in_cache_directory(snapshot: &Snapshot, directory: &Path) -> bool {
    snapshot.descend(directory).skip(1).any(|entry| {
        let children = entry.directory().map_or(&[][..], |directory| directory.entries());
        entry.name() == "__pycache__"
            || children.binary_search_by(|child| child.name().cmp(CACHE_TAG_NAME.as_ref())).is_ok()
    })
}

fn is_covered(state: EntryState<'_>) -> bool {
    match state {
        EntryState::Absent => true,
        EntryState::Uncovered => false,
        EntryState::Present(entry) => entry.kind() != FileType::Directory || !entry.is_ignored(),
    }
}

/// A new modification time alone is no change.
fn is_changed(before: Option<&Node>, after: Option<&Node>) -> bool {
    let (Some(before), Some(after)) = (before, after) else { return before.is_some() || after.is_some() };
    // The extended attributes of a file that was not read are unknown.
    let is_unread = |node: &Node| node.as_file().is_some_and(|file| file.digest.is_none());
    if is_unread(before) || is_unread(after) {
        return !before.has_same_content(after) || before.attributes.mode != after.attributes.mode;
    }
    !before.has_same_content(after) || before.attributes != after.attributes
}
