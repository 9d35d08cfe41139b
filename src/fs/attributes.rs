//! Reads and sets the mode, the owner, the extended attributes and the times of an entry. It runs on pool threads.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Stat, Timespec, Timestamps, UTIME_OMIT, Uid, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{EntryRef, get_file_type, is_directory};

/// The kernel's limit for the list of a file's attribute names, and for one value.
const MAX_XATTR_BYTES: usize = 64 << 10;
/// The namespace of POSIX and NFSv4 ACLs.
const ACL_PREFIX: &[u8] = b"system.";
const SET_ID_BITS: u32 = 0o6000;

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Attributes {
    /// The permission, set-id and sticky bits.
    pub mode: u32,
    uid: u32,
    gid: u32,
    /// Names and values, including ACLs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Attributes {
    /// Returns the attributes that `stat` has, which excludes extended attributes.
    pub fn from_stat(stat: &Stat) -> Self {
        Self { mode: stat.st_mode & 0o7777, uid: stat.st_uid, gid: stat.st_gid, xattrs: Vec::new() }
    }

    pub fn read(file: impl AsFd, stat: &Stat) -> io::Result<Self> {
        let mut attributes = Self::from_stat(stat);
        for name in list_xattrs(file.as_fd())? {
            match read_xattr(file.as_fd(), &name) {
                Ok(value) => attributes.xattrs.push((name, value)),
                Err(Errno::NODATA) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        // Setting an ACL can remove the write permission that setting any other attribute needs.
        attributes.xattrs.sort_by_key(|(name, _)| (name.starts_with(ACL_PREFIX), name.clone()));
        Ok(attributes)
    }

    /// Like [`Attributes::read`], but omits the extended attributes of an entry that cannot be opened.
    pub fn read_entry(entry: &EntryRef, stat: &Stat) -> io::Result<Self> {
        if matches!(get_file_type(stat), FileType::RegularFile | FileType::Directory)
            && let Ok(file) = entry.open(OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())
        {
            return Self::read(file, stat);
        }
        Ok(Self::from_stat(stat))
    }

    /// Sets all attributes of `file`, and fails if one cannot be set.
    pub fn apply_exactly(&self, file: impl AsFd) -> io::Result<()> {
        let file = file.as_fd();
        self.set_owner(file, &rustix::fs::fstat(file)?)?;
        self.remove_inherited_acls(file)?;
        for (name, value) in &self.xattrs {
            set_xattr(file, name, value)?;
        }
        Ok(rustix::fs::fchmod(file, Mode::from(self.mode))?)
    }

    /// Sets the attributes that the file system and the user's privileges allow, without granting access that `self`
    /// denies. Returns `false` if an ACL or a user attribute was dropped.
    pub fn apply_permitted(&self, file: impl AsFd) -> io::Result<bool> {
        let file = file.as_fd();
        let stat = rustix::fs::fstat(file)?;
        let mut mode = self.mode;
        if self.set_owner(file, &stat).is_err() {
            if rustix::fs::fchown(file, None, Some(Gid::from_raw(self.gid))).is_err() {
                // The file is in another group, whose members had only the permissions of others.
                mode &= !0o070 | (mode & 0o007) << 3;
            }
            if !is_directory(&stat) {
                mode &= !SET_ID_BITS;
            }
        }
        self.remove_inherited_acls(file)?;
        let mut is_complete = true;
        for (name, value) in &self.xattrs {
            match set_xattr(file, name, value) {
                Ok(()) => {}
                Err(errno @ (Errno::NOSPC | Errno::DQUOT | Errno::IO)) => return Err(errno.into()),
                Err(_) if name.starts_with(ACL_PREFIX) => {
                    is_complete = false;
                    // Without the ACL, the group and other bits would admit users whom it denied.
                    mode &= !0o077;
                }
                Err(_) => is_complete &= !name.starts_with(b"user."),
            }
        }
        rustix::fs::fchmod(file, Mode::from(mode))?;
        Ok(is_complete)
    }

    /// Sets the owner of `symlink` if the user may, and otherwise its group.
    pub fn apply_to_symlink(&self, symlink: &EntryRef) {
        for owner in [Some(Uid::from_raw(self.uid)), None] {
            let group = Some(Gid::from_raw(self.gid));
            if rustix::fs::chownat(symlink.directory(), symlink.name(), owner, group, AtFlags::SYMLINK_NOFOLLOW).is_ok()
            {
                return;
            }
        }
    }

    fn set_owner(&self, file: BorrowedFd<'_>, stat: &Stat) -> io::Result<()> {
        if (stat.st_uid, stat.st_gid) != (self.uid, self.gid) {
            rustix::fs::fchown(file, Some(Uid::from_raw(self.uid)), Some(Gid::from_raw(self.gid)))?;
        }
        Ok(())
    }

    /// Removes the ACLs that `file` got from the default ACL of its directory.
    fn remove_inherited_acls(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        for name in list_xattrs(file)? {
            if name.starts_with(b"system.posix_acl") && self.xattrs.iter().all(|(own_name, _)| *own_name != name) {
                rustix::fs::fremovexattr(file, &name[..])?;
            }
        }
        Ok(())
    }
}

/// A modification time.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub struct FileTime(pub i64, pub u32);

impl FileTime {
    pub fn from_mtime(stat: &Stat) -> Self {
        Self(stat.st_mtime, stat.st_mtime_nsec as u32)
    }

    /// Makes this the modification time of `entry`.
    pub fn apply(self, entry: &EntryRef) -> io::Result<()> {
        let times = Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec { tv_sec: self.0, tv_nsec: self.1.into() },
        };
        Ok(rustix::fs::utimensat(entry.directory(), entry.name(), &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Gives `entry` the access and modification times of `stat`.
pub(super) fn copy_times(stat: &Stat, entry: &EntryRef) -> io::Result<()> {
    let times = Timestamps {
        last_access: Timespec { tv_sec: stat.st_atime, tv_nsec: stat.st_atime_nsec as _ },
        last_modification: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
    };
    Ok(rustix::fs::utimensat(entry.directory(), entry.name(), &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn list_xattrs(file: BorrowedFd<'_>) -> io::Result<Vec<Vec<u8>>> {
    if matches!(rustix::fs::flistxattr_query(file), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(Vec::new());
    }
    let mut names = Vec::with_capacity(MAX_XATTR_BYTES);
    rustix::fs::flistxattr(file, spare_capacity(&mut names))?;
    Ok(names.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(Vec::from).collect())
}

fn read_xattr(file: BorrowedFd<'_>, name: &[u8]) -> Result<Vec<u8>, Errno> {
    let mut value = Vec::with_capacity(MAX_XATTR_BYTES);
    rustix::fs::fgetxattr(file, name, spare_capacity(&mut value))?;
    value.shrink_to_fit();
    Ok(value)
}

/// Skips a value that is already set, since setting a security label needs a privilege even if it changes nothing.
fn set_xattr(file: BorrowedFd<'_>, name: &[u8], value: &[u8]) -> Result<(), Errno> {
    if read_xattr(file, name).is_ok_and(|current| current == value) {
        return Ok(());
    }
    rustix::fs::fsetxattr(file, name, value, XattrFlags::empty())
}
