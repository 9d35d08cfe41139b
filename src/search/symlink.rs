//! Determines what a symlink in a tree walk points to. Runs on search threads.

use rustix::fs::FileType;

use crate::error::Error;
use crate::fs::{get_file_type, ignore_unless_fd_exhausted};
use crate::workspace::{CheckedPath, Scope, TableEntry, TreeWalk};

pub enum SymlinkTarget {
    File { path: CheckedPath, size: u64 },
    Directory,
    SpecialFile,
    Missing,
    OutOfScope,
}

impl SymlinkTarget {
    /// Resolves the current entry of `walk`. If `table_target` is a directory, that takes no system call.
    pub fn resolve(walk: &TreeWalk, table_target: Option<&TableEntry>, scope: &Scope) -> Result<Self, Error> {
        if table_target.is_some_and(|target| target.kind() == FileType::Directory) {
            return Ok(Self::Directory);
        }
        let Ok(path) = scope.check_symlink_target(&walk.absolute_path()) else { return Ok(Self::OutOfScope) };
        let Some(stat) = ignore_unless_fd_exhausted(path.stat())?.flatten() else { return Ok(Self::Missing) };
        Ok(match get_file_type(&stat) {
            FileType::RegularFile => Self::File { path, size: stat.st_size as u64 },
            FileType::Directory => Self::Directory,
            _ => Self::SpecialFile,
        })
    }
}
