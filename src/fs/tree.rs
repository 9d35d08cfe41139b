//! A complete traversal of a file, a symlink or a directory tree, which fails on the first error. It runs on pool
//! threads.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::walk::Walk;
use super::{EntryRef, get_file_type};
use crate::error::{Error, IoContext};

#[derive(Clone, Copy)]
pub enum Visit<'a> {
    /// A directory, before its entries.
    Enter(&'a EntryRef),
    /// Any entry that is not a directory.
    Leaf(&'a EntryRef, FileType),
    /// A directory, after its entries.
    Leave(&'a EntryRef),
}

impl<'a> Visit<'a> {
    pub fn entry(self) -> &'a EntryRef {
        let (Self::Enter(entry) | Self::Leaf(entry, _) | Self::Leave(entry)) = self;
        entry
    }
}

/// Visits `root` and its descendants depth first, in the byte order of their names.
pub fn visit(root: &EntryRef, mut visitor: impl FnMut(Visit<'_>) -> Result<(), Error>) -> Result<(), Error> {
    let file_type = get_file_type(&root.stat().with_path_context("stat", root.path())?);
    if file_type != FileType::Directory {
        return visitor(Visit::Leaf(root, file_type));
    }
    visitor(Visit::Enter(root))?;
    let mut walk = root.open_directory().and_then(Walk::new).with_path_context("list", root.path())?;
    let mut ancestors = vec![root.clone()];
    loop {
        let next = walk.next();
        for directory in ancestors.split_off(next.as_ref().map_or(0, |next| next.depth + 1)).iter().rev() {
            visitor(Visit::Leave(directory))?;
        }
        let Some(next) = next else { return Ok(()) };
        if next.is_directory() {
            visitor(Visit::Enter(&next.entry))?;
            walk.enter(&next).with_path_context("list", next.entry.path())?;
            ancestors.push(next.entry);
        } else {
            visitor(Visit::Leaf(&next.entry, next.kind))?;
        }
    }
}

/// Returns the path that `path`, which is `old_root` or below it, has once `old_root` is renamed to `new_root`.
pub fn replace_root(path: &Path, old_root: &Path, new_root: &Path) -> PathBuf {
    new_root.iter().chain(path.iter().skip(old_root.iter().count())).collect()
}
