//! Paths that have passed the scope check, and how they are opened. Runs on pool threads.

use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags, Stat};

use crate::bail;
use crate::error::{Error, IoContext};
use crate::fs::entry::not_regular_error;
use crate::fs::{Dir, EntryRef, get_file_type};

/// An allowed directory, or a single allowed file.
pub(super) struct Root {
    path: PathBuf,
    /// The directory itself, or the file's parent.
    base: PathBuf,
    handle: Mutex<Option<(Arc<Dir>, Stat)>>,
}

impl Root {
    pub fn new(path: PathBuf) -> Arc<Self> {
        let base = path.parent().filter(|_| !path.is_dir()).unwrap_or(&path).to_owned();
        Arc::new(Self { path, base, handle: Mutex::new(None) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reopens the handle if another directory has taken the path.
    fn open(&self) -> io::Result<Arc<Dir>> {
        let current = rustix::fs::lstat(&self.base)?;
        let mut handle = self.handle.lock();
        if let Some((directory, _)) =
            handle.as_ref().filter(|(_, stat)| (stat.st_dev, stat.st_ino) == (current.st_dev, current.st_ino))
        {
            return Ok(directory.clone());
        }
        let directory = EntryRef::open_unchecked(&self.base)?.descend()?;
        *handle = Some((directory.clone(), rustix::fs::fstat(&directory)?));
        Ok(directory)
    }
}

/// A real, absolute path inside the scope. Only [`Scope`](super::Scope) creates one.
#[derive(Clone)]
pub struct CheckedPath {
    real: PathBuf,
    root: Arc<Root>,
    has_trailing_slash: bool,
}

impl CheckedPath {
    pub(super) fn new(real: PathBuf, root: Arc<Root>, has_trailing_slash: bool) -> Self {
        Self { real, root, has_trailing_slash }
    }

    /// For the destination of a file: a trailing slash denotes a directory.
    pub fn reject_trailing_slash(&self) -> Result<(), Error> {
        if self.has_trailing_slash {
            bail!("{self}/ ends in a slash, which denotes a directory. Append the file's name.");
        }
        Ok(())
    }

    /// Opens the parent directory.
    pub fn open_entry(&self) -> io::Result<EntryRef> {
        EntryRef::resolve_below(self.root.open()?, &self.real)
    }

    /// Returns `None` if the path does not exist.
    pub fn stat(&self) -> Result<Option<Stat>, Error> {
        match self.open_entry().and_then(|entry| entry.stat()) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            result => result.map(Some).with_path_context("stat", self),
        }
    }

    /// Opens a regular file for reading. Any other type is rejected without being opened.
    pub fn open_file(&self) -> Result<(File, Stat), Error> {
        let open = |entry: EntryRef| match get_file_type(&entry.stat()?) {
            FileType::RegularFile => entry.open_file(OFlags::RDONLY),
            other => Err(not_regular_error(other)),
        };
        self.open_entry().and_then(open).with_path_context("read", self)
    }

    /// Appends `relative_path` without resolving symlinks. Opening the result fails if it passes through one.
    pub fn join_unresolved(&self, relative_path: &Path) -> Result<Self, Error> {
        if !relative_path.components().all(|component| matches!(component, Component::Normal(_))) {
            bail!("The path {self}/{} contains `..`. Give it without.", relative_path.display());
        }
        let real = self.real.components().chain(relative_path.components()).collect();
        Ok(Self::new(real, self.root.clone(), false))
    }

    pub fn open_directory(&self) -> Result<Arc<Dir>, Error> {
        self.open_entry().and_then(|entry| entry.open_directory()).with_path_context("list", self)
    }
}

impl AsRef<Path> for CheckedPath {
    fn as_ref(&self) -> &Path {
        &self.real
    }
}

impl fmt::Display for CheckedPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.real.display().fmt(formatter)
    }
}
