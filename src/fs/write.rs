//! The system calls that change a directory entry. They run on pool threads.
//!
//! Handlers do not use this module, nor [`copy`](super::copy) or [`atomic_write`](super::atomic_write): they describe
//! a change as a `ChangePlan`. A test enforces that.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::Errno;

use super::tree::{self, Visit};
use super::{EntryRef, get_file_type, is_directory};
use crate::error::{Error, IoContext};

/// Creates a file for reading and writing. Fails if `entry` exists.
pub fn create_file(entry: &EntryRef, mode: u32) -> io::Result<File> {
    Ok(entry.open_with_flags(OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, Mode::from(mode))?.into())
}

/// Opens an existing regular file with `access`, which may include write flags.
pub fn open_file(entry: &EntryRef, access: OFlags) -> io::Result<(File, Stat)> {
    entry.open_regular_file(access)
}

pub fn create_directory(entry: &EntryRef, mode: u32) -> io::Result<()> {
    Ok(rustix::fs::mkdirat(entry.directory(), entry.name(), Mode::from(mode))?)
}

pub fn create_symlink(entry: &EntryRef, target: &Path) -> io::Result<()> {
    Ok(rustix::fs::symlinkat(target, entry.directory(), entry.name())?)
}

pub fn create_hard_link(source: &EntryRef, target: &EntryRef) -> io::Result<()> {
    Ok(rustix::fs::linkat(source.directory(), source.name(), target.directory(), target.name(), AtFlags::empty())?)
}

/// Renames `source`, and replaces `target` if it exists.
pub fn rename(source: &EntryRef, target: &EntryRef) -> io::Result<()> {
    Ok(rustix::fs::renameat(source.directory(), source.name(), target.directory(), target.name())?)
}

/// Calls `renameat2`. Returns `false` if the kernel (before 3.15) or the file system does not support `flags`.
pub(super) fn try_rename_with(source: &EntryRef, target: &EntryRef, flags: RenameFlags) -> io::Result<bool> {
    match rustix::fs::renameat_with(source.directory(), source.name(), target.directory(), target.name(), flags) {
        Ok(()) => Ok(true),
        Err(Errno::NOSYS | Errno::INVAL | Errno::NOTSUP) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// Renames `source`. Fails with `AlreadyExists` if `target` exists, also if it was created concurrently.
pub fn rename_no_replace(source: &EntryRef, target: &EntryRef) -> io::Result<()> {
    if try_rename_with(source, target, RenameFlags::NOREPLACE)? {
        return Ok(());
    }
    match create_hard_link(source, target) {
        Ok(()) => return remove_file(source).inspect_err(|_| _ = remove_file(target)),
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::EXIST | Errno::XDEV)) => return Err(error),
        // `source` is a directory, or it cannot have hard links.
        Err(_) => {}
    }
    if target.stat().is_ok() {
        return Err(Errno::EXIST.into());
    }
    // A directory can only replace an empty directory, so it destroys no data that appeared since the check.
    rename(source, target)
}

pub fn remove_file(entry: &EntryRef) -> io::Result<()> {
    Ok(rustix::fs::unlinkat(entry.directory(), entry.name(), AtFlags::empty())?)
}

pub fn remove_empty_directory(entry: &EntryRef) -> io::Result<()> {
    Ok(rustix::fs::unlinkat(entry.directory(), entry.name(), AtFlags::REMOVEDIR)?)
}

/// Removes `root` with all its descendants, also from read-only directories. An absent `root` is not an error.
pub fn remove_tree(root: &EntryRef) -> Result<(), Error> {
    match remove_file(root) {
        Ok(()) => return Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => match root.try_stat().with_path_context("delete", root.path())? {
            None => return Ok(()),
            Some(stat) if !is_directory(&stat) => return Err(error).with_path_context("delete", root.path()),
            Some(_) => {}
        },
    }
    tree::visit(root, |visit| {
        let result = match visit {
            Visit::Enter(directory) => make_owner_writable(directory).or(Ok(())),
            Visit::Leaf(entry, _) => remove_file(entry),
            Visit::Leave(directory) => remove_empty_directory(directory),
        };
        match result {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).with_path_context("delete", visit.entry().path())
            }
            _ => Ok(()),
        }
    })
}

fn make_owner_writable(directory: &EntryRef) -> io::Result<()> {
    if directory.stat()?.st_mode & 0o200 == 0 {
        rustix::fs::fchmod(directory.open_directory()?, Mode::RWXU)?;
    }
    Ok(())
}

/// Flushes a file, or a directory with all its descendants, to disk.
pub fn sync_tree(root: &EntryRef) -> io::Result<()> {
    match get_file_type(&root.stat()?) {
        FileType::RegularFile => match root.open_file(OFlags::RDONLY) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => sync_file_system(root),
            opened => opened?.0.sync_all(),
        },
        // One call for the file system is far cheaper than one for each file.
        FileType::Directory => Ok(rustix::fs::syncfs(root.open_directory()?)?),
        _ => Ok(()),
    }
}

/// Flushes the file system of the directory that contains `entry`.
pub fn sync_file_system(entry: &EntryRef) -> io::Result<()> {
    Ok(rustix::fs::syncfs(entry.directory().entry(".").open_directory()?)?)
}

/// Flushes the names in `directory`, so that a rename survives a power failure. It does nothing if the directory is
/// absent or unreadable, or if its file system cannot flush directories.
pub fn sync_directory(directory: &EntryRef) -> io::Result<()> {
    let Err(error) = directory.open_directory().and_then(|opened| Ok(rustix::fs::fsync(opened)?)) else {
        return Ok(());
    };
    match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::INVAL | Errno::NOTSUP | Errno::BADF) => Ok(()),
        _ => Err(error),
    }
}
