//! Descriptor-relative, read-only access to directory entries. It runs on pool threads. [`write`](super::write) has the
//! calls that change an entry.
//!
//! A canonical path contains no symlink. It is opened one component at a time, starting at an open directory and never
//! following a symlink: if a command has replaced a component with one since the scope check, the open fails.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::canonicalize;

/// An open directory and its canonical path.
pub struct Dir {
    fd: OwnedFd,
    path: PathBuf,
}

impl Dir {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `name` must be one path component other than `..`.
    pub fn entry(self: &Arc<Self>, name: impl Into<OsString>) -> EntryRef {
        let name = name.into();
        assert!(name != ".." && !name.as_encoded_bytes().contains(&b'/'), "an entry name must be one path component");
        EntryRef { directory: self.clone(), name }
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A name in an open directory. No operation on it follows a symlink.
#[derive(Clone)]
pub struct EntryRef {
    directory: Arc<Dir>,
    name: OsString,
}

impl EntryRef {
    /// Opens the parent of a canonical `path` without a scope check.
    pub fn open_unchecked(path: &Path) -> io::Result<Self> {
        let fd = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Self::resolve_below(Arc::new(Dir { fd, path: "/".into() }), path)
    }

    /// Opens the parent of a canonical `path`, which is `root` or below it.
    pub fn resolve_below(root: Arc<Dir>, path: &Path) -> io::Result<Self> {
        let mut names = canonicalize::strip_root(path, &root.path).ok_or(Errno::XDEV)?.iter();
        let mut entry = root.entry(names.next().unwrap_or(OsStr::new(".")));
        for name in names {
            entry = entry.descend()?.entry(name);
        }
        Ok(entry)
    }

    pub fn directory(&self) -> &Arc<Dir> {
        &self.directory
    }

    pub fn name(&self) -> &OsStr {
        &self.name
    }

    pub fn path(&self) -> PathBuf {
        let mut path = PathBuf::with_capacity(self.directory.path.as_os_str().len() + 1 + self.name.len());
        path.push(&self.directory.path);
        if self.name != "." {
            path.push(&self.name);
        }
        path
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(rustix::fs::statat(&self.directory, &self.name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Like [`EntryRef::stat`], but returns `None` if the entry does not exist.
    pub fn try_stat(&self) -> io::Result<Option<Stat>> {
        ignore_absent(self.stat())
    }

    /// Opens the entry. `flags` must not allow a write.
    pub fn open(&self, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
        assert_read_only(flags);
        self.open_with_flags(flags, mode)
    }

    /// Opens a regular file. If the entry is a pipe, this fails without blocking. `access` must not allow a write.
    pub fn open_file(&self, access: OFlags) -> io::Result<(File, Stat)> {
        assert_read_only(access);
        self.open_regular_file(access)
    }

    pub(super) fn open_with_flags(&self, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        // With `O_NONBLOCK`, opening for writing fails during the brief lease of `sys::file_events::has_writer`.
        const MAX_RETRIES: usize = 1000;
        for _ in 0..MAX_RETRIES {
            match rustix::fs::openat(&self.directory, &self.name, flags, mode) {
                Err(Errno::WOULDBLOCK) => std::thread::sleep(std::time::Duration::from_millis(1)),
                result => return Ok(result?),
            }
        }
        Err(Errno::WOULDBLOCK.into())
    }

    pub(super) fn open_regular_file(&self, access: OFlags) -> io::Result<(File, Stat)> {
        let fd = self.open_with_flags(access | OFlags::NONBLOCK | OFlags::NOCTTY, Mode::empty())?;
        let stat = rustix::fs::fstat(&fd)?;
        match get_file_type(&stat) {
            FileType::RegularFile => Ok((fd.into(), stat)),
            other => Err(not_regular_error(other)),
        }
    }

    /// Opens a directory for listing.
    pub fn open_directory(&self) -> io::Result<Arc<Dir>> {
        self.open_as_directory(OFlags::RDONLY)
    }

    /// Opens a directory only for lookups, which needs no read permission.
    pub fn descend(&self) -> io::Result<Arc<Dir>> {
        self.open_as_directory(OFlags::PATH)
    }

    fn open_as_directory(&self, access: OFlags) -> io::Result<Arc<Dir>> {
        Ok(Arc::new(Dir { fd: self.open(access | OFlags::DIRECTORY, Mode::empty())?, path: self.path() }))
    }

    pub fn read_symlink(&self) -> io::Result<std::ffi::CString> {
        Ok(rustix::fs::readlinkat(&self.directory, &self.name, Vec::new())?)
    }

    pub fn read_symlink_path(&self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(self.read_symlink()?.into_bytes()).into())
    }
}

/// Opens canonical paths like [`EntryRef::open_unchecked`], and reuses the directory of the previous call. So any number
/// of paths can be processed with one open descriptor.
#[derive(Default)]
pub struct EntryCache {
    last_directory: Option<Arc<Dir>>,
}

impl EntryCache {
    pub fn open(&mut self, path: &Path) -> io::Result<EntryRef> {
        if let Some(directory) = &self.last_directory
            && let Some([b'/', name @ ..]) =
                path.as_os_str().as_bytes().strip_prefix(directory.path.as_os_str().as_bytes())
            && !name.contains(&b'/')
        {
            return Ok(directory.entry(OsStr::from_bytes(name)));
        }
        let entry = match self.last_directory.take() {
            Some(directory) if path.parent().is_some_and(|parent| parent.starts_with(directory.path())) => {
                EntryRef::resolve_below(directory, path)?
            }
            _ => EntryRef::open_unchecked(path)?,
        };
        self.last_directory = Some(entry.directory.clone());
        Ok(entry)
    }

    /// Returns the entry and its metadata, or `None` if it does not exist.
    pub fn find(&mut self, path: &Path) -> io::Result<Option<(EntryRef, Stat)>> {
        let Some(entry) = ignore_absent(self.open(path))? else { return Ok(None) };
        Ok(entry.try_stat()?.map(|stat| (entry, stat)))
    }
}

fn ignore_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

fn assert_read_only(flags: OFlags) {
    let write_flags = OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC;
    assert!(!flags.intersects(write_flags), "a write must go through a ChangePlan");
}

pub fn get_file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn is_directory(stat: &Stat) -> bool {
    get_file_type(stat) == FileType::Directory
}

pub fn is_regular_file(stat: &Stat) -> bool {
    get_file_type(stat) == FileType::RegularFile
}

pub fn is_same_file(first: &Stat, second: &Stat) -> bool {
    (first.st_dev, first.st_ino) == (second.st_dev, second.st_ino)
}

pub fn not_regular_error(file_type: FileType) -> io::Error {
    match file_type {
        FileType::Directory => io::Error::other("it is a directory, not a file"),
        FileType::Symlink => Errno::LOOP.into(),
        _ => io::Error::other("it is a pipe, socket or device, not a regular file"),
    }
}
