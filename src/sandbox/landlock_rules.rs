//! Enforces the policy with Landlock. The runtime builds the rule set on the thread that starts a command, and the
//! child applies it to itself.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::policy::{Access, FilesystemPolicy};
use crate::sys::landlock::FileRuleset;
use crate::sys::{open_below, open_real_path};

/// Builds the rule set for a child without a mount namespace, which may also use its `terminal` and read
/// `private_directory`.
pub fn build_host_ruleset(
    policy: &FilesystemPolicy,
    terminal: Option<BorrowedFd<'_>>,
    private_directory: Option<&Path>,
) -> io::Result<OwnedFd> {
    let mut ruleset = FileRuleset::new()?;
    let grants = policy.grants.iter().map(|(path, access)| (path.as_path(), *access));
    for (path, access) in grants.chain(private_directory.map(|path| (path, Access::Read))) {
        match (ignore_missing(open_real_path(path, OFlags::PATH))?, access) {
            (Some(fd), Access::Read) => ruleset.allow_read(fd)?,
            (Some(fd), Access::Write) => ruleset.allow_write(fd)?,
            (None, _) => {}
        }
    }
    for path in &policy.split_directories {
        if let Some(fd) = ignore_missing(open_real_path(path, OFlags::PATH))? {
            ruleset.allow_listing(fd)?;
        }
    }
    if let Some(terminal) = terminal {
        ruleset.allow_write(terminal)?;
    }
    ruleset.into_fd()
}

/// Builds the rule set for a child whose root directory is the mount view at `root`.
///
/// The view contains only readable paths, so one rule covers reading. A rule on a file would not follow its
/// replacement as the view does, so a writable file has a rule on its parent, whose mount is read-only.
pub fn build_view_ruleset(policy: &FilesystemPolicy, root: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut ruleset = FileRuleset::new()?;
    ruleset.allow_read(root)?;
    let mut writable_paths = vec![Path::new("/dev/pts")];
    writable_paths.extend(policy.mounts.private_directories.keys().map(|path| path.as_path()));
    for (path, _) in policy.grants.iter().filter(|(_, access)| **access == Access::Write) {
        writable_paths.push(path.parent().filter(|_| path.is_file()).unwrap_or(path));
    }
    for path in writable_paths {
        if let Some(fd) = ignore_missing(open_below(root, path, OFlags::PATH))? {
            ruleset.allow_write(fd)?;
        }
    }
    ruleset.into_fd()
}

/// A path that has been removed, or that the user cannot reach, needs no rule.
fn ignore_missing(opened: io::Result<OwnedFd>) -> io::Result<Option<OwnedFd>> {
    match opened {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => Err(error),
        opened => Ok(opened.ok()),
    }
}
