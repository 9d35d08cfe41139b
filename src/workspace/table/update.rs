//! Updates one directory of the file table: first all I/O, which may fail, and then the change to the table, which
//! cannot. Runs on pool threads, under the table's lock.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::FileType;

use super::scan::{DirectoryScan, UNASSIGNED_SLOT};
use super::snapshot::{Content, TableDirectory, TableEntry, Tracking, pair_by_name};
use super::state::{DirectoryNode, DirectoryUpdate, TableState};
use crate::bail;
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::Dir;
use crate::fs::change_stamp::StampClock;
use crate::fs::walk::DirectoryListing;
use crate::sys::file_events::{WatchId, is_on_local_file_system};
use crate::util::memory;
use crate::workspace::git::SourceFiles;
use crate::workspace::ignore_rules::{GIT_DIRECTORY_NAME, GITIGNORE_NAME};
use crate::workspace::{IgnoreRules, Scope};

/// Bounds the recursion over a snapshot.
const MAX_DEPTH: usize = 128;
const MAX_TABLE_BYTES: usize = 128 * memory::BYTES_PER_MB;
/// The allocator's overhead for a name.
const NAME_OVERHEAD_BYTES: usize = 8;
/// A directory's node, paths, rules and map entries.
const DIRECTORY_OVERHEAD_BYTES: usize = 400;

/// The new state of a directory.
struct ScanResult {
    entries: Vec<TableEntry>,
    tracking: Tracking,
    /// `None` if the rules are unchanged.
    rules: Option<(IgnoreRules, SourceFiles)>,
}

impl TableState {
    /// Loads or updates the directory at `path`, or unloads it if that is impossible. Fails only if no file descriptor
    /// is free.
    pub(super) fn update_directory(&mut self, path: &Arc<Path>, update: &DirectoryUpdate) -> Result<(), Error> {
        let old = self.snapshot.find_loaded(path).and_then(TableEntry::directory).cloned();
        let node = || DirectoryNode { watch: None, rules: IgnoreRules::default(), size_bytes: 0 };
        self.nodes.entry(path.clone()).or_insert_with(node);
        let result = self.scan_directory(path, old.as_deref(), update);
        let Err(error) = result.and_then(|scanned| self.commit(path, old.as_deref(), scanned)) else { return Ok(()) };
        if error.kind != ErrorKind::FdExhausted || old.is_none() {
            self.unload_directory(path);
        }
        self.snapshot.is_complete &= error.kind != ErrorKind::LimitExceeded;
        if error.kind == ErrorKind::FdExhausted { Err(error) } else { Ok(()) }
    }

    pub(super) fn unload_directory(&mut self, path: &Path) {
        let directory = self.snapshot.find_loaded(path).and_then(TableEntry::directory).cloned();
        self.release_directory(path, directory.as_deref());
        if directory.is_some() {
            self.set_content(path, Content::None);
        }
    }

    fn scan_directory(
        &mut self,
        path: &Arc<Path>,
        old: Option<&TableDirectory>,
        update: &DirectoryUpdate,
    ) -> Result<ScanResult, Error> {
        let old_entries = old.map_or(&[][..], TableDirectory::entries);
        let mut tracking = old.map_or(Tracking::Polled, |old| old.tracking);
        let find_old = |name: &OsStr| old?.find(name);
        // On a case-insensitive file system, an event may spell an existing name differently.
        let has_unknown_name = update.events.iter().any(|(name, events)| !events.is_added && find_old(name).is_none());
        let is_unwatched = self.nodes[path].watch.is_none();
        let needs_rescan = update.needs_rescan || has_unknown_name || update.needs_poll && is_unwatched;

        let mut entries = Vec::new();
        if needs_rescan || update.needs_poll || !update.events.is_empty() {
            let directory = open_directory(self.scope, path)?;
            let scan = DirectoryScan { path, directory: &directory, clock: StampClock::now() };
            let listing;
            let names: BTreeSet<&OsStr> = if needs_rescan {
                // The watch precedes the listing, so that no change falls between them.
                tracking = self.watch_directory(path, &directory);
                listing = DirectoryListing::read(&directory).with_path_context("list", directory.path())?;
                self.check_limits(path, listing.iter().count() * size_of::<TableEntry>())?;
                listing.iter().map(|(name, _)| name).collect()
            } else {
                old_entries.iter().map(TableEntry::name).chain(update.events.keys().map(|name| &**name)).collect()
            };
            entries.reserve_exact(names.len());
            for name in names {
                let (old_entry, events) = (find_old(name), update.events.get(name).copied());
                if needs_rescan || events.is_some() || update.needs_poll && old_entry.is_some_and(|old| old.is_polled) {
                    entries.extend(self.read_entry(&scan, name, old_entry, events.unwrap_or_default())?);
                } else {
                    entries.extend(old_entry.cloned());
                }
            }
        } else {
            entries = old_entries.to_vec();
        }

        let find_new = |name: &str| entries.iter().find(|entry| entry.name() == name);
        let is_changed =
            |name: &str| find_new(name).map(TableEntry::version) != find_old(name.as_ref()).map(TableEntry::version);
        let mut rules = None;
        if old.is_none() || update.needs_rules || is_changed(GITIGNORE_NAME) || is_changed(GIT_DIRECTORY_NAME) {
            let (has_git, has_gitignore) = (find_new(GIT_DIRECTORY_NAME).is_some(), find_new(GITIGNORE_NAME).is_some());
            rules = Some(self.load_rules(path, has_git, has_gitignore)?);
        }
        let current_rules = rules.as_ref().map_or(&self.nodes[path].rules, |(rules, _)| rules);
        for entry in &mut entries {
            if rules.is_some() || find_old(&entry.name).is_none_or(|old| old.version != entry.version) {
                entry.is_ignored = current_rules.is_ignored(&entry.name, entry.kind() == FileType::Directory)?;
            }
        }
        Ok(ScanResult { entries, tracking, rules })
    }

    fn load_rules(&self, path: &Path, has_git: bool, has_gitignore: bool) -> Result<(IgnoreRules, SourceFiles), Error> {
        let (workspace, mut source_files) = (self.scope.workspace(), SourceFiles::default());
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok((IgnoreRules::load(workspace, self.scope, &mut source_files)?, source_files));
        };
        let mut rules = self.nodes[parent].rules.inherit(name)?;
        if has_git {
            rules.apply_repository(&workspace.join(path), self.scope, &mut source_files)?;
        }
        if has_gitignore {
            rules.apply_gitignore(&open_directory(self.scope, path)?.entry(GITIGNORE_NAME))?;
        }
        Ok((rules, source_files))
    }

    fn watch_directory(&mut self, path: &Arc<Path>, directory: &Dir) -> Tracking {
        let (old_watch, is_local) = (self.nodes[path].watch, is_on_local_file_system(directory));
        let watch = if is_local { self.watches.watch_directory(directory, old_watch.is_some()) } else { None };
        if watch != old_watch {
            if let Some(old_watch) = old_watch {
                self.watches.remove_directory_watch(old_watch);
            }
            self.set_watch(path, watch);
            // An inode has one watch. Another path has it if the directory was moved, or is mounted twice.
            if let Some(other_path) = watch.and_then(|watch| self.watches.directories.insert(watch, path.clone())) {
                self.set_watch(&other_path, None);
                self.mark_polled(other_path);
            }
        }
        match watch {
            Some(_) => Tracking::Watched,
            None if is_local => Tracking::Polled,
            None => Tracking::Remote,
        }
    }

    fn set_watch(&mut self, path: &Path, watch: Option<WatchId>) {
        if let Some(node) = self.nodes.get_mut(path) {
            node.watch = watch;
        }
    }

    fn mark_polled(&mut self, path: Arc<Path>) {
        if let Some(directory) = self.snapshot.find_loaded(&path).and_then(TableEntry::directory) {
            let directory = TableDirectory { tracking: Tracking::Polled, ..TableDirectory::clone(directory) };
            self.set_content(&path, Content::Directory(Arc::new(directory)));
            self.polled_directories.insert(path);
        }
    }

    /// Fails if the directory at `path` cannot have `size_bytes`.
    fn check_limits(&self, path: &Path, size_bytes: usize) -> Result<(), Error> {
        let total_bytes = self.size_bytes - self.nodes[path].size_bytes + size_bytes;
        if total_bytes > MAX_TABLE_BYTES.min(memory::get_limit() / 4) || path.iter().count() > MAX_DEPTH {
            bail!(LimitExceeded, "The file table has no capacity for {}.", path.display());
        }
        Ok(())
    }

    fn commit(&mut self, path: &Arc<Path>, old: Option<&TableDirectory>, scanned: ScanResult) -> Result<(), Error> {
        let ScanResult { mut entries, tracking, rules } = scanned;
        let name_bytes: usize = entries.iter().map(|entry| entry.name.len() + NAME_OVERHEAD_BYTES).sum();
        let size_bytes = DIRECTORY_OVERHEAD_BYTES + size_of_val(&entries[..]) + name_bytes;
        self.check_limits(path, size_bytes)?;
        let total_bytes = self.size_bytes - self.nodes[path].size_bytes + size_bytes;
        self.reservation.resize(total_bytes, "The file table")?;
        self.size_bytes = total_bytes;

        let mut is_changed = old.is_none_or(|old| old.tracking != tracking);
        for (old_entry, new_entry) in pair_by_name(old.map_or(&[], TableDirectory::entries), &entries) {
            let get_state = |entry: &TableEntry| (entry.version, entry.is_ignored);
            let is_entry_changed = old_entry.map(get_state) != new_entry.map(get_state);
            is_changed |= is_entry_changed;
            self.update_subdirectory(path, old_entry, new_entry, rules.is_some());
            if let (Some(removed), None) = (old_entry, new_entry) {
                self.free_slots.push(removed.slot);
            }
        }
        for entry in entries.iter_mut().filter(|entry| entry.slot == UNASSIGNED_SLOT) {
            entry.slot = self.free_slots.pop().unwrap_or_else(|| {
                self.slot_count += 1;
                self.slot_count - 1
            });
        }
        if self.nodes[path].watch.is_none() || entries.iter().any(|entry| entry.is_polled) {
            self.polled_directories.insert(path.clone());
        } else {
            self.polled_directories.remove(path);
        }

        let Some(node) = self.nodes.get_mut(path) else { return Ok(()) };
        node.size_bytes = size_bytes;
        if let Some((rules, source_files)) = rules {
            node.rules = rules;
            self.rule_sources.remove(path);
            if !source_files.is_empty() {
                self.rule_sources.insert(path.clone(), source_files);
            }
        }
        let has_ignored_entry = entries.iter().any(TableEntry::is_ignored);
        let warning = if has_ignored_entry { node.rules.get_warning().map(Box::from) } else { None };
        if is_changed || old.is_some_and(|old| old.warning != warning) {
            let directory = TableDirectory { entries: entries.into(), revision: 0, tracking, warning };
            self.set_content(path, Content::Directory(Arc::new(directory)));
        }
        Ok(())
    }

    /// Schedules or releases what depends on one entry of `parent`, if that is or was a directory.
    fn update_subdirectory(
        &mut self,
        parent: &Path,
        old: Option<&TableEntry>,
        new: Option<&TableEntry>,
        has_new_rules: bool,
    ) {
        let [old, new] = [old, new].map(|entry| entry.filter(|entry| entry.kind() == FileType::Directory));
        let Some(entry) = new.or(old) else { return };
        let path = parent.join(entry.name());
        if let Some(old) = old.filter(|_| new.is_none_or(|new| new.directory().is_none())) {
            self.release_directory(&path, old.directory().map(Arc::as_ref));
        }
        match new {
            Some(new) if new.directory().is_none() && !new.is_ignored => _ = self.unloaded_directories.insert(path),
            // No outer rule applies inside an ignored directory.
            Some(new) if has_new_rules && !(new.is_ignored && old.is_some_and(TableEntry::is_ignored)) => {
                self.pending_updates.entry(path.into()).or_default().needs_rules = true;
            }
            _ => {}
        }
    }

    /// Releases the nodes, watches and slots of a directory and of everything below it.
    fn release_directory(&mut self, path: &Path, directory: Option<&TableDirectory>) {
        self.unloaded_directories.remove(path);
        let Some(node) = self.nodes.remove(path) else { return };
        if let Some(watch) = node.watch {
            self.watches.remove_directory_watch(watch);
        }
        self.polled_directories.remove(path);
        self.rule_sources.remove(path);
        self.size_bytes -= node.size_bytes;
        self.reservation.try_resize(self.size_bytes);
        for entry in directory.map_or(&[][..], TableDirectory::entries) {
            self.free_slots.push(entry.slot);
            if entry.kind() == FileType::Directory {
                self.release_directory(&path.join(entry.name()), entry.directory().map(Arc::as_ref));
            }
        }
    }

    /// Replaces the content of the entry at `path`, and copies each ancestor that a snapshot shares.
    fn set_content(&mut self, path: &Path, mut content: Content) {
        let revision = self.next_sequence_number();
        if let Content::Directory(directory) = &mut content {
            Arc::make_mut(directory).revision = revision;
        }
        let mut entry = &mut self.snapshot.root;
        for name in path {
            let Content::Directory(directory) = &mut entry.content else { return };
            let Some(index) = directory.find_index(name) else { return };
            let directory = Arc::make_mut(directory);
            directory.revision = revision;
            entry = &mut directory.entries[index];
        }
        entry.content = content;
    }
}

/// Opens the directory at `path`, which is relative to the workspace, without following a symlink.
pub fn open_directory(scope: &Scope, path: &Path) -> Result<Arc<Dir>, Error> {
    let absolute_path = scope.workspace().join(path);
    let mut entry = scope.check(".")?.open_entry().with_path_context("list", &absolute_path)?;
    for name in path {
        entry = entry.descend().with_path_context("list", &absolute_path)?.entry(name);
    }
    entry.open_directory().with_path_context("list", &absolute_path)
}
