//! An immutable view of the file table. Unchanged directories are shared between snapshots, so comparing two of them
//! costs only what has changed. It does no I/O, and is used on pool threads.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;

use crate::fs::change_stamp::ChangeStamp;

/// Identifies one state of one entry. If two snapshots have the same version, no change to the entry was detected
/// between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileVersion(pub u64);

#[derive(Clone)]
pub struct Snapshot {
    pub(super) root: TableEntry,
    pub(super) is_complete: bool,
}

#[derive(Clone)]
pub struct TableDirectory {
    /// Sorted bytewise by name.
    pub(super) entries: Box<[TableEntry]>,
    pub(super) revision: u64,
    pub(super) tracking: Tracking,
    /// See [`IgnoreRules::get_warning`](crate::workspace::IgnoreRules::get_warning).
    pub(super) warning: Option<Box<str>>,
}

/// How changes to a directory's entries are detected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracking {
    Watched,
    /// No watch is available, so each refresh compares metadata.
    Polled,
    /// Like `Polled`, on a file system whose metadata may be cached. Searches read such a directory from disk.
    Remote,
}

#[derive(Clone)]
pub struct TableEntry {
    pub(super) name: Box<OsStr>,
    pub(super) content: Content,
    pub(super) size: u64,
    pub(super) version: FileVersion,
    pub(super) stamp: ChangeStamp,
    pub(super) slot: u32,
    /// The low bits of the inode number, to find other hard links.
    pub(super) inode: u32,
    pub(super) mode: u32,
    pub(super) is_ignored: bool,
    /// Whether `stamp` could stay the same after another write.
    pub(super) is_racy: bool,
    /// Whether the file can change without an event, as a hard link or a mount point can.
    pub(super) is_polled: bool,
    /// Whether the file was open, in an unknown mode, when this version was created.
    pub(super) was_open: bool,
}

#[derive(Clone)]
pub(super) enum Content {
    /// Also a directory that is not loaded.
    None,
    Directory(Arc<TableDirectory>),
    Symlink(Arc<PathBuf>),
}

#[derive(Clone, Copy)]
pub enum EntryState<'a> {
    Absent,
    /// The path is inside a directory that is ignored or not loaded.
    Uncovered,
    Present(&'a TableEntry),
}

pub struct Change<'a> {
    /// Relative to the workspace.
    pub path: &'a Path,
    pub before: EntryState<'a>,
    pub after: EntryState<'a>,
}

impl TableEntry {
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// 0 for a directory.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn version(&self) -> FileVersion {
        self.version
    }

    /// A small number that is unique within a snapshot. It is reused after the entry is removed.
    pub fn slot(&self) -> usize {
        self.slot as usize
    }

    pub fn is_ignored(&self) -> bool {
        self.is_ignored
    }

    pub fn symlink_target(&self) -> Option<&Path> {
        if let Content::Symlink(target) = &self.content { Some(target) } else { None }
    }

    /// `None` unless this is a loaded directory.
    pub fn directory(&self) -> Option<&Arc<TableDirectory>> {
        if let Content::Directory(directory) = &self.content { Some(directory) } else { None }
    }

    /// Like [`TableEntry::directory`], but also `None` on a network file system.
    pub fn local_directory(&self) -> Option<&Arc<TableDirectory>> {
        self.directory().filter(|directory| directory.tracking != Tracking::Remote)
    }
}

impl TableDirectory {
    pub fn entries(&self) -> &[TableEntry] {
        &self.entries
    }

    /// Differs whenever anything in this directory or below it differs.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn find_index(&self, name: &OsStr) -> Option<usize> {
        self.entries.binary_search_by(|entry| entry.name().cmp(name)).ok()
    }

    pub(super) fn find(&self, name: &OsStr) -> Option<&TableEntry> {
        Some(&self.entries[self.find_index(name)?])
    }
}

impl Default for Snapshot {
    fn default() -> Self {
        Self::empty()
    }
}

impl Snapshot {
    /// Returns a snapshot in which the workspace is not loaded.
    pub fn empty() -> Self {
        let root = TableEntry {
            name: Box::default(),
            content: Content::None,
            size: 0,
            version: FileVersion::default(),
            stamp: ChangeStamp::default(),
            slot: 0,
            inode: 0,
            mode: FileType::Directory.as_raw_mode(),
            is_ignored: false,
            is_racy: false,
            is_polled: false,
            was_open: false,
        };
        Self { root, is_complete: true }
    }

    /// False if a directory was left out because of the memory budget or the depth limit.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Changes whenever anything in the table changes.
    pub fn revision(&self) -> Option<u64> {
        self.root.directory().map(|directory| directory.revision)
    }

    /// Looks up a path that is relative to the workspace. An ignored directory's entries are `Uncovered`.
    pub fn find(&self, path: &Path) -> EntryState<'_> {
        let mut state = EntryState::Present(&self.root);
        for name in path {
            state = match get_children(state, false) {
                Ok(directory) => directory.find(name).map_or(EntryState::Absent, EntryState::Present),
                Err(state) => return state,
            };
        }
        state
    }

    /// Yields the root and then the entry of each component of `path`, for as long as they are loaded.
    pub fn descend<'s>(&'s self, path: &Path) -> impl Iterator<Item = &'s TableEntry> {
        let mut names = path.iter();
        std::iter::successors(Some(&self.root), move |parent| parent.directory()?.find(names.next()?))
    }

    /// Like [`Snapshot::find`], but also inside ignored directories that are loaded.
    pub fn find_loaded(&self, path: &Path) -> Option<&TableEntry> {
        self.descend(path).nth(path.iter().count())
    }

    /// Returns the final entry of the symlink at `path`, if the table proves what it is. That takes a relative target
    /// that stays in watched directories of the workspace and passes no other symlink.
    pub fn resolve_symlink(&self, path: &Path) -> Option<&TableEntry> {
        let mut chain: Vec<_> = self.descend(path).collect();
        let target = chain.pop()?.symlink_target()?;
        for component in target.components() {
            let directory = chain.last()?.directory().filter(|directory| directory.tracking == Tracking::Watched)?;
            match component {
                Component::Normal(name) => chain.push(directory.find(name)?),
                Component::ParentDir => _ = chain.pop(),
                Component::CurDir => {}
                Component::RootDir | Component::Prefix(_) => return None,
            }
        }
        chain.pop().filter(|entry| entry.kind() != FileType::Symlink && !entry.is_polled)
    }

    /// Calls `visit` for each entry outside ignored directories that may differ from `older`, parents first.
    pub fn for_each_change(&self, older: &Self, mut visit: impl FnMut(Change<'_>)) {
        self.compare(older, false, &mut visit);
    }

    /// Like [`Snapshot::for_each_change`], but also inside ignored directories that are loaded.
    pub fn for_each_loaded_change(&self, older: &Self, mut visit: impl FnMut(Change<'_>)) {
        self.compare(older, true, &mut visit);
    }

    fn compare(&self, older: &Self, enters_ignored: bool, visit: &mut dyn FnMut(Change<'_>)) {
        let mut comparison = Comparison { path: Vec::new(), enters_ignored, visit };
        comparison.compare_children(EntryState::Present(&older.root), EntryState::Present(&self.root));
    }
}

/// Returns the directory of a `Present` state, or else the state of every path below it.
fn get_children(state: EntryState<'_>, enters_ignored: bool) -> Result<&TableDirectory, EntryState<'_>> {
    let EntryState::Present(entry) = state else { return Err(state) };
    match entry.directory() {
        Some(directory) if enters_ignored || !entry.is_ignored => Ok(directory),
        _ if entry.kind() == FileType::Directory => Err(EntryState::Uncovered),
        _ => Err(EntryState::Absent),
    }
}

struct Comparison<'a> {
    path: Vec<u8>,
    enters_ignored: bool,
    visit: &'a mut dyn FnMut(Change<'_>),
}

impl Comparison<'_> {
    /// The table's depth limit bounds the recursion.
    fn compare_children(&mut self, before: EntryState<'_>, after: EntryState<'_>) {
        let (old, new) = (get_children(before, self.enters_ignored), get_children(after, self.enters_ignored));
        if matches!((old, new), (Ok(old), Ok(new)) if old.revision == new.revision) {
            return;
        }
        let parent_length = self.path.len();
        let pairs = pair_by_name(old.map_or(&[], TableDirectory::entries), new.map_or(&[], TableDirectory::entries));
        for (old_entry, new_entry) in pairs {
            let is_changed = old_entry.map(TableEntry::version) != new_entry.map(TableEntry::version);
            let Some(entry) = new_entry.or(old_entry) else { continue };
            if !is_changed && entry.kind() != FileType::Directory {
                continue;
            }
            let before = old_entry.map_or(old.err().unwrap_or(EntryState::Absent), EntryState::Present);
            let after = new_entry.map_or(new.err().unwrap_or(EntryState::Absent), EntryState::Present);
            if parent_length > 0 {
                self.path.push(b'/');
            }
            self.path.extend_from_slice(entry.name.as_bytes());
            if is_changed {
                (self.visit)(Change { path: OsStr::from_bytes(&self.path).as_ref(), before, after });
            }
            self.compare_children(before, after);
            self.path.truncate(parent_length);
        }
    }
}

/// Merges two sorted lists of entries. At least one side of each pair is present.
pub(super) fn pair_by_name<'a, 'b>(
    mut old: &'a [TableEntry],
    mut new: &'b [TableEntry],
) -> impl Iterator<Item = (Option<&'a TableEntry>, Option<&'b TableEntry>)> {
    std::iter::from_fn(move || {
        let ordering = match (old.first(), new.first()) {
            (None, None) => return None,
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some(old), Some(new)) if old.version == new.version => Ordering::Equal,
            (Some(old), Some(new)) => old.name.cmp(&new.name),
        };
        let old_entry = if ordering.is_le() { old.split_off_first() } else { None };
        let new_entry = if ordering.is_ge() { new.split_off_first() } else { None };
        Some((old_entry, new_entry))
    })
}
