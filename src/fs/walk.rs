//! The one walk over a directory tree: depth first, with names sorted bytewise, and never through a symlink. Runs on
//! pool threads.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, RawDir};

use super::{Dir, EntryRef, canonicalize, get_file_type, ignore_unless_fd_exhausted};
use crate::error::{Error, IoContext};

#[derive(Clone)]
pub struct WalkEntry {
    pub entry: EntryRef,
    /// The type of the entry itself, not of a symlink's target.
    pub kind: FileType,
    /// 0 for the entries of the root.
    pub depth: usize,
}

impl WalkEntry {
    pub fn is_hidden(&self) -> bool {
        is_hidden_name(self.entry.name())
    }

    pub fn is_directory(&self) -> bool {
        self.kind == FileType::Directory
    }
}

pub fn is_hidden_name(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".")
}

/// Yields the entries of a directory, and of the subdirectories that the caller enters.
pub struct Walk {
    root: PathBuf,
    levels: Vec<Level>,
}

struct Level {
    directory: Arc<Dir>,
    listing: DirectoryListing,
    next_index: usize,
    deferred_directories: VecDeque<WalkEntry>,
}

impl Walk {
    pub fn new(root: Arc<Dir>) -> io::Result<Self> {
        Ok(Self { root: root.path().to_owned(), levels: vec![Level::read(root)?] })
    }

    /// Makes the entries of `directory`, which was just yielded, the next ones.
    pub fn enter(&mut self, directory: &WalkEntry) -> io::Result<&Arc<Dir>> {
        Ok(&self.levels.push_mut(Level::read(directory.entry.open_directory()?)?).directory)
    }

    /// Enters `directory` after its remaining siblings, and skips it if it is unreadable then. Use
    /// [`Walk::try_next`] to advance such a walk.
    pub fn enter_later(&mut self, directory: WalkEntry) {
        if let Some(level) = self.levels.last_mut() {
            level.deferred_directories.push_back(directory);
        }
    }

    /// Returns the next entry. Fails only if no file descriptor is free for a deferred directory.
    pub fn try_next(&mut self) -> Result<Option<WalkEntry>, Error> {
        while let Some(depth) = self.levels.len().checked_sub(1) {
            let level = &mut self.levels[depth];
            if let Some((name, mut kind)) = level.listing.get(level.next_index) {
                level.next_index += 1;
                let entry = level.directory.entry(name);
                // Some file systems report no type in a listing.
                if kind == FileType::Unknown
                    && let Ok(stat) = entry.stat()
                {
                    kind = get_file_type(&stat);
                }
                return Ok(Some(WalkEntry { entry, kind, depth }));
            }
            if let Some(directory) = level.deferred_directories.pop_front() {
                ignore_unless_fd_exhausted(self.enter(&directory).with_path_context("list", directory.entry.path()))?;
            } else {
                self.levels.pop();
            }
        }
        Ok(None)
    }

    /// Whether the innermost open directory has an entry called `name`.
    pub fn current_directory_contains(&self, name: &str) -> bool {
        self.levels.last().is_some_and(|level| level.listing.contains(name.as_ref()))
    }

    /// Returns the path of an entry of this walk, relative to the root.
    pub fn relative_path<'p>(&self, path: &'p Path) -> &'p Path {
        canonicalize::strip_root(path, &self.root).unwrap_or(path)
    }
}

impl Iterator for Walk {
    type Item = WalkEntry;

    fn next(&mut self) -> Option<WalkEntry> {
        self.try_next().ok()?
    }
}

impl Level {
    fn read(directory: Arc<Dir>) -> io::Result<Self> {
        let listing = DirectoryListing::read(&directory)?;
        Ok(Self { directory, listing, next_index: 0, deferred_directories: VecDeque::new() })
    }
}

/// The entries of one directory, without `.` and `..`, sorted bytewise by name.
pub struct DirectoryListing {
    /// The concatenated names.
    names: Vec<u8>,
    entries: Vec<(Range<usize>, FileType)>,
}

impl DirectoryListing {
    /// `directory` must be newly opened, since this reads from its current offset.
    pub fn read(directory: &Dir) -> io::Result<Self> {
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let (mut reader, mut names, mut entries) = (RawDir::new(directory, &mut buffer), Vec::new(), Vec::new());
        while let Some(entry) = reader.next().transpose()? {
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                entries.push((names.len()..names.len() + name.len(), entry.file_type()));
                names.extend_from_slice(name);
            }
        }
        entries.sort_unstable_by_key(|(range, _)| &names[range.clone()]);
        Ok(Self { names, entries })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, FileType)> {
        (0..).map_while(|index| self.get(index))
    }

    pub fn contains(&self, name: &OsStr) -> bool {
        self.entries.binary_search_by_key(&name.as_bytes(), |(range, _)| &self.names[range.clone()]).is_ok()
    }

    fn get(&self, index: usize) -> Option<(&OsStr, FileType)> {
        let (range, kind) = self.entries.get(index)?;
        Some((OsStr::from_bytes(&self.names[range.clone()]), *kind))
    }
}

/// Groups a walk's items into work units for a fan-out, each with at most `max_entries` items for which `get_entry`
/// returns an entry. A unit keeps the directories of its entries open, so their number is bounded too.
pub fn into_batches<T>(
    items: impl Iterator<Item = T>,
    max_entries: usize,
    get_entry: impl Fn(&T) -> Option<&EntryRef>,
) -> impl Iterator<Item = Vec<T>> {
    const MAX_DIRECTORIES: usize = 3;
    const MAX_ITEMS: usize = 256;
    let mut items = items.fuse();
    std::iter::from_fn(move || {
        let (mut batch, mut entry_count, mut directory_count) = (Vec::new(), 0, 0);
        let mut last_directory = std::ptr::null();
        while entry_count < max_entries && directory_count < MAX_DIRECTORIES && batch.len() < MAX_ITEMS {
            let Some(item) = items.next() else { break };
            if let Some(entry) = get_entry(&item) {
                let directory = Arc::as_ptr(entry.directory());
                entry_count += 1;
                directory_count += usize::from(directory != last_directory);
                last_directory = directory;
            }
            batch.push(item);
        }
        (!batch.is_empty()).then_some(batch)
    })
}
