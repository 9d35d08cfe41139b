//! The checks that reject a change before it modifies anything. They run on the mutation thread.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;

use rustix::fs::{Access, AtFlags, Stat};

use super::plan::Transfer;
use crate::bail;
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::tree::{self, Visit};
use crate::fs::{EntryRef, Fingerprint, is_directory, is_same_file};
use crate::protocol::changes::WriteMode;
use crate::workspace::{CheckedPath, Scope};

/// Opens the regular file at `path` for reading, and rejects it if it is read-only. Returns `None` if it is absent.
pub fn open_writable_file(path: &CheckedPath) -> Result<Option<(File, Stat)>, Error> {
    path.reject_trailing_slash()?;
    if path.stat()?.is_none() {
        return Ok(None);
    }
    let (file, stat) = path.open_file()?;
    reject_read_only(&path.open_entry().with_path_context("write", path)?, &stat)?;
    Ok(Some((file, stat)))
}

/// Rejects a write to `path` that would fail with the current state of the file system.
pub fn check_writable(path: &CheckedPath, mode: WriteMode, make_parents: bool) -> Result<(), Error> {
    if !make_parents && path.open_entry().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
        return Err(build_missing_parent_error(path.as_ref()));
    }
    if mode == WriteMode::CreateOnly && path.stat()?.is_some() {
        bail!(Conflict, "{path} exists, and `mode` is create_only. Set `mode` to overwrite to replace it.");
    }
    open_writable_file(path).map(drop)
}

/// Captures the state of `path` for [`Expected::Unchanged`](super::Expected::Unchanged). Call it before reading.
pub fn capture_fingerprint(path: &CheckedPath) -> Result<Fingerprint, Error> {
    Fingerprint::capture(&path.open_entry().with_path_context("read", path)?)
}

/// Rejects a file without write permission, although a rename could replace it and root could write it.
pub fn reject_read_only(entry: &EntryRef, stat: &Stat) -> Result<(), Error> {
    if stat.st_mode & 0o222 == 0 {
        bail!("{} is read-only. If it should change, first make it writable with chmod.", entry.path().display());
    }
    rustix::fs::accessat(entry.directory(), entry.name(), Access::WRITE_OK, AtFlags::empty())
        .with_path_context("write", entry.path())
}

/// Checks the rules that a move and a copy share. `existing` is the entry that the target has at that point of the plan.
pub fn check_transfer(scope: &Scope, transfer: &Transfer, existing: Option<&Stat>) -> Result<(), Error> {
    let Transfer { source, target, overwrite, .. } = transfer;
    let Some(source_stat) = source.stat()? else {
        let message = format!("{source} does not exist. Check `src_path`.");
        return Err(Error::from_kind(ErrorKind::NotFound, message).with_missing_path(source));
    };
    if !is_directory(&source_stat) && !existing.is_some_and(is_directory) {
        target.reject_trailing_slash()?;
    }
    if existing.is_some_and(|existing| is_same_file(existing, &source_stat))
        || source.as_ref().starts_with(target)
        || target.as_ref().starts_with(source)
    {
        bail!("{source} and {target} are the same, or one contains the other. Choose another `dst_path`.");
    }
    let Some(existing) = existing else { return Ok(()) };
    if is_directory(existing) && !is_directory(&source_stat) {
        bail!(Conflict, "{target} is a directory. `dst_path` is the new path itself, so append the file name to it.");
    }
    if !overwrite {
        bail!(Conflict, "{target} exists. Set `overwrite` to replace it.");
    }
    if is_directory(&source_stat) && !is_directory(existing) {
        bail!(Conflict, "{target} is not a directory, and a directory cannot replace it. Delete it first.");
    }
    if scope.check_symlink_target(source.as_ref()).is_ok_and(|resolved| resolved.as_ref().starts_with(target)) {
        bail!("{source} is a symlink to {target}, and would replace the only copy of its content.");
    }
    scope.check_removable(target)
}

/// Rejects a removal that would fail halfway or cross a mount point. With `ignores_read_only`, it accepts the user's
/// own read-only directories, which the removal makes writable.
pub fn check_removable_tree(root: &EntryRef, ignores_read_only: bool) -> Result<(), Error> {
    let check_access = |entry: &EntryRef, name: &OsStr| {
        rustix::fs::accessat(entry.directory(), name, Access::WRITE_OK | Access::EXEC_OK, AtFlags::empty())
    };
    check_access(root, ".".as_ref()).with_path_context("delete", root.path())?;
    let device = rustix::fs::fstat(root.directory()).with_path_context("delete", root.path())?.st_dev;
    tree::visit(root, |visit| {
        let Visit::Enter(directory) = visit else { return Ok(()) };
        let path = directory.path();
        let stat = directory.stat().with_path_context("delete", &path)?;
        if stat.st_dev != device {
            bail!("Cannot delete {}: it is a mount point. Nothing was changed.", path.display());
        }
        if ignores_read_only && stat.st_uid == rustix::process::geteuid().as_raw() {
            return Ok(());
        }
        check_access(directory, directory.name()).with_path_context("delete the entries of", &path)
    })
}

pub fn build_conflict_error(path: &Path) -> Error {
    let message = format!(
        "Another process changed {} during the request, so it was kept and nothing was changed. Read it again, and \
         repeat the request.",
        path.display()
    );
    Error::from_kind(ErrorKind::Conflict, message)
}

pub fn build_missing_parent_error(path: &Path) -> Error {
    let parent = path.parent().unwrap_or(path).display();
    let message =
        format!("Parent directory {parent} does not exist. Set `make_parents` (`parents` for mkdir) to true.");
    Error::from_kind(ErrorKind::NotFound, message).with_missing_path(path)
}
