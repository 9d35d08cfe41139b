//! The mutable side of the file table: turns events into a list of directories to update, and decides what to load.
//! Runs on pool threads, under the table's lock.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;

use super::snapshot::{EntryState, Snapshot, Tracking};
use super::watcher::{EntryEvents, Watcher};
use super::watches::Watches;
use crate::cancel::CancellationToken;
use crate::error::Error;
use crate::fs::change_stamp::ChangeStamp;
use crate::sys::file_events::{MountMonitor, WatchId};
use crate::util::memory::Reservation;
use crate::workspace::git::SourceFiles;
use crate::workspace::{IgnoreRules, Scope};

/// The part of the workspace that a caller is going to look at.
#[derive(Clone, Copy)]
pub struct Coverage<'a> {
    /// Relative to the workspace.
    pub root: &'a Path,
    /// Whether it includes ignored directories below `root`.
    pub includes_ignored: bool,
    pub includes_remote: bool,
}

/// Every path is relative to the workspace.
pub struct TableState {
    pub scope: &'static Scope,
    pub snapshot: Snapshot,
    pub watches: Watches,
    pub mounts: Option<MountMonitor>,
    /// One for each loaded directory.
    pub nodes: HashMap<Arc<Path>, DirectoryNode>,
    /// The directories with entries whose metadata a refresh must compare.
    pub polled_directories: BTreeSet<Arc<Path>>,
    /// For the workspace and each nested checkout, the files that its ignore rules depend on.
    pub rule_sources: HashMap<Arc<Path>, SourceFiles>,
    /// The directories that are neither loaded nor ignored, and that have not failed to load.
    pub unloaded_directories: BTreeSet<PathBuf>,
    /// Sorted so that a parent precedes its children.
    pub pending_updates: BTreeMap<Arc<Path>, DirectoryUpdate>,
    /// The inodes that were found to have several hard links since the table was last searched for the other links.
    pub linked_inodes: HashSet<u32>,
    pub free_slots: Vec<u32>,
    pub slot_count: u32,
    /// The source of versions and revisions.
    pub last_sequence_number: u64,
    pub size_bytes: usize,
    pub reservation: Reservation,
}

pub struct DirectoryNode {
    pub watch: Option<WatchId>,
    pub rules: IgnoreRules,
    pub size_bytes: usize,
}

#[derive(Default)]
pub struct DirectoryUpdate {
    pub events: HashMap<OsString, EntryEvents>,
    /// List the directory, and compare the metadata of every entry.
    pub needs_rescan: bool,
    pub needs_rules: bool,
    /// Compare metadata where events are missing, if the caller's [`Coverage`] includes the directory.
    pub needs_poll: bool,
}

impl TableState {
    pub fn new(scope: &'static Scope, watcher: Option<&'static Watcher>) -> Self {
        Self {
            scope,
            snapshot: Snapshot::empty(),
            watches: Watches::new(watcher),
            mounts: MountMonitor::new(scope.workspace()).ok(),
            nodes: HashMap::new(),
            polled_directories: BTreeSet::new(),
            rule_sources: HashMap::new(),
            unloaded_directories: BTreeSet::new(),
            pending_updates: BTreeMap::new(),
            linked_inodes: HashSet::new(),
            free_slots: Vec::new(),
            slot_count: 1,
            last_sequence_number: 0,
            size_bytes: 0,
            reservation: Reservation::default(),
        }
    }

    /// Brings the loaded directories within `coverage` up to date. After an error, the next call resumes.
    pub fn synchronize(&mut self, coverage: Coverage<'_>, cancel: &CancellationToken) -> Result<(), Error> {
        let root_stamp = rustix::fs::lstat(self.scope.workspace()).map(|stat| ChangeStamp::for_identity(&stat));
        if root_stamp != Ok(self.snapshot.root.stamp) {
            self.unload_directory("".as_ref());
            self.snapshot.root.stamp = root_stamp.unwrap_or_default();
        }
        self.schedule_events();
        for (path, source_files) in &self.rule_sources {
            if source_files.may_have_changed() {
                self.pending_updates.entry(path.clone()).or_default().needs_rules = true;
            }
        }
        for path in &self.polled_directories {
            self.pending_updates.entry(path.clone()).or_default().needs_poll = true;
        }
        self.apply_updates(coverage, cancel)
    }

    /// Loads one directory that `coverage` needs, and returns false if none is left.
    pub fn load_next_directory(&mut self, coverage: Coverage<'_>) -> Result<bool, Error> {
        let Some((depth, deepest)) = self.snapshot.descend(coverage.root).enumerate().last() else { return Ok(false) };
        if deepest.kind() == FileType::Directory && deepest.directory().is_none() {
            return self.load_directory(&coverage.root.iter().take(depth).collect::<PathBuf>());
        }
        let following = self.unloaded_directories.range::<Path, _>((Bound::Included(coverage.root), Bound::Unbounded));
        let mut below_root = following.take_while(|path| path.starts_with(coverage.root));
        let Some(path) = below_root.find(|path| self.is_covered(path, coverage)).cloned() else { return Ok(false) };
        self.load_directory(&path)?;
        Ok(true)
    }

    pub fn apply_updates(&mut self, coverage: Coverage<'_>, cancel: &CancellationToken) -> Result<(), Error> {
        loop {
            if self.pending_updates.is_empty() {
                self.schedule_other_links();
            }
            cancel.check()?;
            let Some((path, mut update)) = self.pending_updates.pop_first() else { return Ok(()) };
            update.needs_poll = update.needs_poll && self.is_covered(&path, coverage);
            let has_work = update.needs_poll || update.needs_rescan || update.needs_rules || !update.events.is_empty();
            if has_work
                && self.nodes.contains_key(&path)
                && let Err(error) = self.update_directory(&path, &update)
            {
                self.pending_updates.insert(path, update);
                return Err(error);
            }
        }
    }

    /// Returns whether the directory is now loaded.
    fn load_directory(&mut self, path: &Path) -> Result<bool, Error> {
        if self.snapshot.find_loaded(path).is_some_and(|entry| entry.kind() == FileType::Directory) {
            self.update_directory(&path.into(), &DirectoryUpdate { needs_rescan: true, ..Default::default() })?;
        }
        self.unloaded_directories.remove(path);
        Ok(self.nodes.contains_key(path))
    }

    fn is_covered(&self, path: &Path, coverage: Coverage<'_>) -> bool {
        if !path.starts_with(coverage.root) && !coverage.root.starts_with(path) {
            return false;
        }
        let root_depth = coverage.root.iter().count();
        self.snapshot.descend(path).enumerate().all(|(depth, entry)| {
            let is_remote = entry.directory().is_some_and(|directory| directory.tracking == Tracking::Remote);
            (coverage.includes_ignored || depth <= root_depth || !entry.is_ignored)
                && (coverage.includes_remote || !is_remote)
        })
    }

    fn schedule_events(&mut self) {
        let pending = self.watches.watcher.map(Watcher::take_events).unwrap_or_default();
        let have_mounts_changed = self.mounts.as_mut().is_some_and(MountMonitor::refresh);
        if pending.has_lost_events || have_mounts_changed {
            log::debug!("File events were lost or mounts changed: comparing the metadata of every loaded file.");
            for path in self.nodes.keys() {
                self.pending_updates.entry(path.clone()).or_default().needs_rescan = true;
            }
        }
        let mut modified_slots: HashMap<WatchId, HashSet<u32>> = HashMap::new();
        for (watch, events) in pending.by_watch {
            if let Some(&(directory_watch, slot)) = self.watches.files.get(&watch) {
                modified_slots.entry(directory_watch).or_default().insert(slot);
                if events.is_watch_removed {
                    self.watches.files.remove(&watch);
                }
            } else if let Some(path) = self.watches.directories.get(&watch)
                && (events.needs_rescan || !events.by_name.is_empty())
            {
                let update = self.pending_updates.entry(path.clone()).or_default();
                update.needs_rescan |= events.needs_rescan;
                if update.events.is_empty() {
                    update.events = events.by_name;
                } else {
                    // An earlier refresh was interrupted. A rescan needs no events but those that prove a change.
                    update.needs_rescan = true;
                    update.events.extend(events.by_name.into_iter().filter(|(_, events)| events.is_changed()));
                }
            }
        }
        for (directory_watch, slots) in modified_slots {
            let Some(path) = self.watches.directories.get(&directory_watch) else { continue };
            let Some(directory) = self.snapshot.find_loaded(path).and_then(|entry| entry.directory()) else { continue };
            for entry in directory.entries.iter().filter(|entry| slots.contains(&entry.slot)) {
                mark_modified(&mut self.pending_updates, path.clone(), entry.name().into());
            }
        }
    }

    /// A new hard link causes no event for the existing names of its inode, which must be polled from now on.
    fn schedule_other_links(&mut self) {
        if self.linked_inodes.is_empty() {
            return;
        }
        let inodes = std::mem::take(&mut self.linked_inodes);
        self.snapshot.for_each_loaded_change(&Snapshot::empty(), |change| {
            if let (EntryState::Present(entry), Some(parent)) = (change.after, change.path.parent())
                && entry.kind() == FileType::RegularFile
                && !entry.is_polled
                && inodes.contains(&entry.inode)
            {
                mark_modified(&mut self.pending_updates, parent.into(), entry.name().into());
            }
        });
    }
}

pub fn mark_modified(updates: &mut BTreeMap<Arc<Path>, DirectoryUpdate>, directory: Arc<Path>, name: OsString) {
    updates.entry(directory).or_default().events.entry(name).or_default().is_modified = true;
}
