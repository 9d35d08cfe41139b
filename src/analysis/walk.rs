//! Walks the entries below a root that git does not ignore, from the workspace's file table where that is loaded. Any
//! thread can advance a walk.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::FileType;

use super::context::AnalysisContext;
use crate::error::{Error, IoContext};
use crate::fs::walk::is_hidden_name;
use crate::fs::{EntryRef, get_file_type, ignore_unless_fd_exhausted};
use crate::search::{GramQuery, IndexedFile, IndexedWalk};
use crate::workspace::{CheckedPath, WalkStep};

/// A cursor in path order. [`SourceWalk::advance`] moves it, and the other methods concern the current entry.
pub struct SourceWalk {
    cursor: Cursor,
    max_depth: usize,
    includes_hidden: bool,
    /// Whether the current entry is a directory that the next step enters.
    should_enter: bool,
    pub unreadable_directory_count: u64,
}

enum Cursor {
    /// The root is a file, and the only entry.
    File {
        entry: EntryRef,
        is_visited: bool,
    },
    Tree(Box<IndexedWalk>),
}

impl SourceWalk {
    /// With a `query`, [`SourceWalk::get_indexed_file`] tells which files may match it.
    ///
    /// Hidden entries are included only within a repository. Elsewhere, as in a home directory, no ignore rules
    /// separate source files from caches.
    pub fn new(context: &AnalysisContext, root: &CheckedPath, query: Option<&GramQuery>) -> Result<Self, Error> {
        let entry = check_root(root)?;
        let cursor = if get_file_type(&entry.stat().with_path_context("analyze", root)?) == FileType::RegularFile {
            Cursor::File { entry, is_visited: false }
        } else {
            Cursor::Tree(Box::new(IndexedWalk::new(root, true, query, context.search_index, context)?))
        };
        let includes_hidden = root.as_ref().ancestors().any(|directory| directory.join(".git").exists());
        Ok(Self { cursor, max_depth: usize::MAX, includes_hidden, should_enter: false, unreadable_directory_count: 0 })
    }

    /// Yields no hidden entry, and only entries whose depth is less than `max_depth`.
    pub fn with_max_depth(context: &AnalysisContext, root: &CheckedPath, max_depth: usize) -> Result<Self, Error> {
        Ok(Self { max_depth, includes_hidden: false, ..Self::new(context, root, None)? })
    }

    /// Returns false at the end. Fails only if no file descriptor is free.
    pub fn advance(&mut self) -> Result<bool, Error> {
        let walk = match &mut self.cursor {
            Cursor::File { is_visited, .. } => return Ok(!std::mem::replace(is_visited, true)),
            Cursor::Tree(_) if self.max_depth == 0 => return Ok(false),
            Cursor::Tree(walk) => walk,
        };
        if std::mem::take(&mut self.should_enter) && ignore_unless_fd_exhausted(walk.enter())?.is_none() {
            self.unreadable_directory_count += 1;
        }
        loop {
            match walk.advance()? {
                WalkStep::Finished => return Ok(false),
                WalkStep::Entry if !walk.is_ignored() && (self.includes_hidden || !is_hidden_name(walk.name())) => {
                    break;
                }
                WalkStep::Entry | WalkStep::LeftTableDirectory => {}
            }
        }
        self.should_enter = self.kind() == FileType::Directory && self.depth() + 1 < self.max_depth;
        Ok(true)
    }

    pub fn name(&self) -> &OsStr {
        match &self.cursor {
            Cursor::File { entry, .. } => entry.name(),
            Cursor::Tree(walk) => walk.name(),
        }
    }

    /// The type of the entry itself, not of a symlink's target.
    pub fn kind(&self) -> FileType {
        match &self.cursor {
            Cursor::File { .. } => FileType::RegularFile,
            Cursor::Tree(walk) => walk.kind(),
        }
    }

    /// 0 for the entries of the root.
    pub fn depth(&self) -> usize {
        match &self.cursor {
            Cursor::File { .. } => 0,
            Cursor::Tree(walk) => bytecount::count(walk.path().as_os_str().as_bytes(), b'/'),
        }
    }

    pub fn absolute_path(&self) -> PathBuf {
        match &self.cursor {
            Cursor::File { entry, .. } => entry.path(),
            Cursor::Tree(walk) => walk.absolute_path(),
        }
    }

    pub fn get_indexed_file(&self) -> Option<IndexedFile> {
        match &self.cursor {
            Cursor::File { .. } => None,
            Cursor::Tree(walk) => walk.get_indexed_file(),
        }
    }

    pub fn open_entry(&mut self) -> Result<EntryRef, Error> {
        match &mut self.cursor {
            Cursor::File { entry, .. } => Ok(entry.clone()),
            Cursor::Tree(walk) => walk.open_entry(),
        }
    }
}

/// Fails unless `root` exists.
pub fn check_root(root: &CheckedPath) -> Result<EntryRef, Error> {
    let entry = root.open_entry().with_path_context("analyze", root)?;
    entry.stat().with_path_context("analyze", root)?;
    Ok(entry)
}
