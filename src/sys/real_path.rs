//! Opens paths without following a symlink in any component, on kernels without `openat2` too. Runs on any thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Opens `path` as if `root` were the root directory. `path` must not contain `..`.
pub fn open_below(root: BorrowedFd<'_>, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let mut names = path.strip_prefix("/").unwrap_or(path).iter();
    let last_name = names.next_back().unwrap_or(".".as_ref());
    let common_flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut parent: Option<OwnedFd> = None;
    for name in names {
        let directory = parent.as_ref().map_or(root, AsFd::as_fd);
        parent =
            Some(rustix::fs::openat(directory, name, common_flags | OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?);
    }
    Ok(rustix::fs::openat(parent.as_ref().map_or(root, AsFd::as_fd), last_name, common_flags | flags, Mode::empty())?)
}

/// Opens an absolute path that was found to contain no symlink. Fails if one has been swapped in since.
pub fn open_real_path(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    open_below(root.as_fd(), path, flags)
}

/// Creates the directory `path` and its missing ancestors, with mode 0700.
pub fn create_real_directory(path: &Path) -> io::Result<OwnedFd> {
    let opened = open_real_path(path, OFlags::PATH | OFlags::DIRECTORY);
    let (Err(_), Some(parent), Some(name)) = (&opened, path.parent(), path.file_name()) else { return opened };
    rustix::fs::mkdirat(create_real_directory(parent)?, name, Mode::RWXU)?;
    open_real_path(path, OFlags::PATH | OFlags::DIRECTORY)
}
