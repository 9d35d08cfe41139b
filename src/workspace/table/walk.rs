//! Walks a tree in path order: from the file table where that is loaded, and from disk elsewhere. Both give the same
//! entries. Runs on pool threads.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;

use super::state::Coverage;
use super::{FileTable, Snapshot, TableDirectory, TableEntry};
use crate::error::{Error, IoContext};
use crate::fs::canonicalize::strip_root;
use crate::fs::{Dir, EntryRef};
use crate::workspace::{CheckedPath, FilteredEntry, FilteredWalk, RequestContext, Scope};

/// Each file that the caller opens queues two events.
const OPENS_PER_DRAIN: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WalkStep {
    /// The walk is at an entry.
    Entry,
    /// The walk has left a directory of the table, which may be the root.
    LeftTableDirectory,
    Finished,
}

/// A cursor. [`TreeWalk::advance`] moves it, and the other methods concern the current entry.
pub struct TreeWalk {
    scope: &'static Scope,
    /// The table, and the root's path relative to the workspace.
    table: Option<(&'static FileTable, PathBuf)>,
    snapshot: Snapshot,
    root: PathBuf,
    respects_gitignore: bool,
    levels: Vec<TableLevel>,
    /// The walk of a subtree that is not in the table.
    disk_walk: Option<FilteredWalk>,
    disk_entry: Option<FilteredEntry>,
    /// Relative to the root.
    path: Vec<u8>,
    warning: Option<String>,
    open_count: usize,
}

struct TableLevel {
    directory: Arc<TableDirectory>,
    /// The current entry has the index before this one.
    next_index: usize,
    /// The length of the directory's path, with its trailing slash.
    path_length: usize,
    /// Opened only if an entry in or below the directory is.
    handle: Option<Arc<Dir>>,
}

impl TreeWalk {
    /// Refreshes `table`, if there is one and `root` is in the workspace. Unless `respects_gitignore`, no entry is
    /// ignored.
    pub fn new(
        root: &CheckedPath,
        respects_gitignore: bool,
        table: Option<&'static FileTable>,
        context: &RequestContext,
    ) -> Result<Self, Error> {
        let table_root = strip_root(root.as_ref(), context.scope.workspace());
        let mut walk = Self {
            scope: context.scope,
            table: table.zip(table_root.map(Path::to_owned)),
            snapshot: Snapshot::empty(),
            root: root.as_ref().to_owned(),
            respects_gitignore,
            levels: Vec::new(),
            disk_walk: None,
            disk_entry: None,
            path: Vec::new(),
            warning: None,
            open_count: 0,
        };
        if let Some((table, table_root)) = table.zip(table_root) {
            let coverage = Coverage { root: table_root, includes_ignored: !respects_gitignore, includes_remote: false };
            walk.snapshot = table.refresh_loaded(coverage, &context.cancel)?;
            let is_remote = |entry: &TableEntry| entry.directory().is_some() && entry.local_directory().is_none();
            if walk.snapshot.descend(table_root).any(is_remote) {
                walk.table = None;
            } else if let Some(directory) = walk.snapshot.find_loaded(table_root).and_then(TableEntry::directory) {
                walk.push_level(directory.clone(), Some(root.open_directory()?));
                return Ok(walk);
            } else {
                table.request_load(table_root.to_owned());
            }
        }
        walk.disk_walk = Some(FilteredWalk::new(root, context.scope, respects_gitignore)?);
        Ok(walk)
    }

    /// Fails only if no file descriptor is free.
    pub fn advance(&mut self) -> Result<WalkStep, Error> {
        if let Some(disk_walk) = &mut self.disk_walk {
            self.disk_entry = disk_walk.next_entry()?;
            if let Some(FilteredEntry { entry, .. }) = &self.disk_entry {
                let parent = strip_root(entry.entry.directory().path(), &self.root).unwrap_or("".as_ref());
                self.path.clear();
                self.path.extend_from_slice(parent.as_os_str().as_bytes());
                self.path.extend((!self.path.is_empty()).then_some(b'/'));
                self.path.extend_from_slice(entry.entry.name().as_bytes());
                self.warning = self.warning.take().or(disk_walk.take_warning());
                return Ok(WalkStep::Entry);
            }
            self.disk_walk = None;
        }
        let Some(level) = self.levels.last_mut() else { return Ok(WalkStep::Finished) };
        let Some(entry) = level.directory.entries.get(level.next_index) else {
            self.levels.pop();
            return Ok(WalkStep::LeftTableDirectory);
        };
        level.next_index += 1;
        self.path.truncate(level.path_length);
        self.path.extend_from_slice(entry.name.as_bytes());
        if entry.is_ignored && self.respects_gitignore {
            self.warning = level.directory.warning.as_deref().map(String::from);
        }
        Ok(WalkStep::Entry)
    }

    /// Makes the entries of the current directory the next ones.
    pub fn enter(&mut self) -> Result<(), Error> {
        if let (Some(disk_walk), Some(current)) = (&mut self.disk_walk, &self.disk_entry) {
            return disk_walk.enter(&current.entry);
        }
        let Some(entry) = self.table_entry() else { return Ok(()) };
        if let Some(directory) = entry.local_directory().cloned() {
            self.path.push(b'/');
            self.push_level(directory, None);
            return Ok(());
        }
        let is_loaded = entry.directory().is_some();
        let entry = self.open_entry()?;
        let directory = entry.open_directory().with_path_context("list", entry.path())?;
        let mut inherited_rules = None;
        if let Some((table, table_root)) = &self.table {
            let path = table_root.join(self.path());
            if self.respects_gitignore
                && let Some(parent_rules) = path.parent().and_then(|parent| table.get_rules(parent))
            {
                inherited_rules = Some(parent_rules.inherit(entry.name())?);
            }
            if !is_loaded {
                table.request_load(path);
            }
        }
        self.disk_walk =
            Some(FilteredWalk::from_directory(directory, self.scope, self.respects_gitignore, inherited_rules)?);
        Ok(())
    }

    /// See [`Snapshot::revision`].
    pub fn get_table_revision(&self) -> Option<u64> {
        self.snapshot.revision()
    }

    /// Whether the walk is inside a directory of the table.
    pub fn is_in_table(&self) -> bool {
        !self.levels.is_empty()
    }

    /// Relative to the root.
    pub fn path(&self) -> &Path {
        OsStr::from_bytes(&self.path).as_ref()
    }

    pub fn name(&self) -> &OsStr {
        match (&self.disk_entry, self.levels.last()) {
            (Some(current), _) => current.entry.entry.name(),
            (None, level) => OsStr::from_bytes(&self.path[level.map_or(0, |level| level.path_length)..]),
        }
    }

    pub fn kind(&self) -> FileType {
        match &self.disk_entry {
            Some(current) => current.entry.kind,
            None => self.table_entry().map_or(FileType::Unknown, TableEntry::kind),
        }
    }

    pub fn is_ignored(&self) -> bool {
        match &self.disk_entry {
            Some(current) => current.is_ignored,
            None => self.respects_gitignore && self.table_entry().is_some_and(TableEntry::is_ignored),
        }
    }

    /// `None` if the entry was read from disk.
    pub fn table_entry(&self) -> Option<&TableEntry> {
        let level = self.levels.last().filter(|_| self.disk_entry.is_none())?;
        level.directory.entries.get(level.next_index.checked_sub(1)?)
    }

    /// Returns the target of the current symlink, if the table proves what it is.
    pub fn resolve_symlink(&self) -> Option<&TableEntry> {
        self.table_entry()?;
        self.snapshot.resolve_symlink(&self.table.as_ref()?.1.join(self.path()))
    }

    pub fn absolute_path(&self) -> PathBuf {
        self.root.join(self.path())
    }

    /// Opens the directories that lead to the entry.
    pub fn open_entry(&mut self) -> Result<EntryRef, Error> {
        self.open_count += 1;
        if let Some((table, _)) = &self.table
            && self.open_count.is_multiple_of(OPENS_PER_DRAIN)
        {
            table.drain_events();
        }
        if let Some(current) = &self.disk_entry {
            return Ok(current.entry.entry.clone());
        }
        let first_depth = self.levels.iter().rposition(|level| level.handle.is_some()).unwrap_or_default();
        let mut entry: Option<EntryRef> = None;
        for level in &mut self.levels[first_depth..] {
            if let Some(parent_entry) = &entry {
                level.handle = Some(parent_entry.descend().with_path_context("list", parent_entry.path())?);
            }
            let name = level.directory.entries[level.next_index - 1].name();
            entry = level.handle.as_ref().map(|handle| handle.entry(name));
        }
        Ok(entry.expect("the root's handle is open, and the walk is at an entry"))
    }

    /// See [`IgnoreRules::get_warning`](crate::workspace::IgnoreRules::get_warning).
    pub fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }

    fn push_level(&mut self, directory: Arc<TableDirectory>, handle: Option<Arc<Dir>>) {
        self.levels.push(TableLevel { directory, next_index: 0, path_length: self.path.len(), handle });
    }
}
