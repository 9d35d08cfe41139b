//! The content of a file during an edit or a patch. It is computed each time that it is streamed, so that memory does
//! not grow with the size or the number of files. Runs on the mutation thread.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{OFlags, Stat};

use super::Content;
use crate::bail;
use crate::cancel::CancellationToken;
use crate::edit::patch::BinaryPatch;
use crate::edit::{ByteSink, Document, TextEdit, Validation};
use crate::error::{Error, IoContext};
use crate::fs::{EntryCache, EntryRef};
use crate::text::{ByteSource, Codec, TextError};
use crate::util::memory::Reservation;
use crate::util::private_file::private_file_options;
use crate::util::temp_directory::TempDirectory;
use crate::workspace::CheckedPath;

const MAX_EDITED_BYTES: u64 = 256 << 20;
const MAX_CACHED_FILE_BYTES: u64 = 1 << 20;
const MAX_CACHE_BYTES: u64 = 6 << 20;

/// Opens the files of one request, and limits how much of their content stays in memory between passes.
#[derive(Default)]
pub struct ContentCache {
    used_bytes: Cell<u64>,
    entries: Rc<RefCell<EntryCache>>,
}

impl ContentCache {
    /// Returns `None` if nothing exists at `path`.
    pub fn find_entry(&self, path: &CheckedPath) -> Result<Option<(EntryRef, Stat)>, Error> {
        self.entries.borrow_mut().find(path.as_ref()).with_path_context("stat", path)
    }

    fn try_reserve(&self, size_bytes: u64) -> Option<Reservation> {
        let mut reservation = Reservation::default();
        let used_bytes = self.used_bytes.get() + size_bytes;
        if size_bytes > MAX_CACHED_FILE_BYTES
            || used_bytes > MAX_CACHE_BYTES
            || !reservation.try_resize(size_bytes as usize)
        {
            return None;
        }
        self.used_bytes.set(used_bytes);
        Some(reservation)
    }
}

enum Storage {
    Memory {
        bytes: Vec<u8>,
        _reservation: Reservation,
    },
    /// Opened for each pass, so that a patch needs no file descriptor for each file.
    Path {
        path: CheckedPath,
        entries: Rc<RefCell<EntryCache>>,
    },
    Temporary(File),
}

/// Content that can be read at any offset.
pub struct StoredContent {
    storage: Storage,
    pub size_bytes: u64,
}

impl StoredContent {
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self {
            size_bytes: bytes.len() as u64,
            storage: Storage::Memory { bytes, _reservation: Reservation::default() },
        }
    }

    /// Refers to the file at `path`, without reading it.
    pub fn from_path(path: &CheckedPath, size_bytes: u64, cache: &ContentCache) -> Self {
        Self { storage: Storage::Path { path: path.clone(), entries: cache.entries.clone() }, size_bytes }
    }

    /// Prepares the file at `path` for several passes.
    pub fn load(path: &CheckedPath, size_bytes: u64, cache: &ContentCache) -> Result<Self, Error> {
        if size_bytes > MAX_EDITED_BYTES {
            bail!(
                LimitExceeded,
                "{path} has {size_bytes} bytes, and the limit for an edit is 256 MiB. Use a command such as sed."
            );
        }
        let Some(reservation) = cache.try_reserve(size_bytes) else {
            return Ok(Self::from_path(path, size_bytes, cache));
        };
        let bytes =
            open_file(path, &cache.entries)?.read_range(0, size_bytes as usize).with_path_context("read", path)?;
        Ok(Self { size_bytes: bytes.len() as u64, storage: Storage::Memory { bytes, _reservation: reservation } })
    }

    /// Calls `read` with the bytes. Errors name `path`.
    pub fn with_source<T>(
        &self,
        path: &Path,
        read: impl FnOnce(&dyn ByteSource) -> Result<T, TextError>,
    ) -> Result<T, Error> {
        let result = match &self.storage {
            Storage::Memory { bytes, .. } => read(bytes),
            Storage::Path { path, entries } => read(&open_file(path, entries)?),
            Storage::Temporary(file) => read(file),
        };
        result.map_err(|error| error.into_error(path.display(), self.size_bytes))
    }

    /// Validates the text, and calls `plan` with it. Errors name `path`.
    pub fn plan_edit<'r>(
        &self,
        path: &Path,
        codec: Codec,
        validation: Validation,
        cancel: &CancellationToken,
        plan: impl FnOnce(Document<'_>) -> Result<TextEdit<'r>, TextError>,
    ) -> Result<TextEdit<'r>, Error> {
        self.with_source(path, |source| {
            match Document::scan(source, self.size_bytes, codec, validation, cancel).and_then(plan) {
                Err(TextError::Stopped(error)) => {
                    Err(error.with_prefix(format_args!("{} was not changed.", path.display())).into())
                }
                result => result,
            }
        })
    }
}

fn open_file(path: &CheckedPath, entries: &RefCell<EntryCache>) -> Result<File, Error> {
    let entry = entries.borrow_mut().open(path.as_ref()).with_path_context("read", path)?;
    Ok(entry.open_file(OFlags::RDONLY).with_path_context("read", path)?.0)
}

pub enum Transform<'r> {
    Text(TextEdit<'r>),
    Binary(&'r BinaryPatch),
}

/// Stored content, and the change that applies to it.
#[derive(Clone)]
pub struct EditedContent<'r> {
    pub base: Rc<StoredContent>,
    pub transform: Option<Rc<Transform<'r>>>,
}

impl<'r> EditedContent<'r> {
    pub fn new(base: Rc<StoredContent>, transform: Option<Transform<'r>>) -> Self {
        Self { base, transform: transform.map(Rc::new) }
    }

    pub fn write(&self, path: &Path, cancel: &CancellationToken, sink: ByteSink<'_>) -> Result<(), Error> {
        let size_bytes = self.base.size_bytes;
        self.base.with_source(path, |source| match self.transform.as_deref() {
            Some(Transform::Text(edit)) => {
                edit.write(Document { source, size_bytes, layout: edit.layout(), cancel }, sink)
            }
            Some(Transform::Binary(patch)) => patch.write(source, size_bytes, sink).map_err(|error| match error {
                TextError::Stopped(error) => {
                    error.with_prefix(format_args!("{} was not changed.", path.display())).into()
                }
                other => other,
            }),
            None => source.visit_blocks(0..size_bytes, |block| Ok(sink(block)?)),
        })
    }

    /// Returns whether the content equals `other`. It stops at the first difference.
    pub fn equals(&self, other: &StoredContent, path: &Path, cancel: &CancellationToken) -> Result<bool, Error> {
        if std::ptr::eq(&*self.base, other)
            && let Some(Transform::Text(edit)) = self.transform.as_deref()
            && !edit.may_have_no_effect()
        {
            return Ok(false);
        }
        other.with_source(path, |source| {
            let mut offset = 0;
            let mut is_equal = true;
            let result = self.write(path, cancel, &mut |bytes| {
                is_equal = source.read_range(offset, bytes.len()).with_path_context("read", path)? == bytes;
                offset += bytes.len() as u64;
                if is_equal { Ok(()) } else { Err(Error::new("The contents differ.")) }
            });
            if !is_equal {
                return Ok(false);
            }
            result?;
            Ok(offset == other.size_bytes)
        })
    }

    /// Computes the content and stores it, so that another change can apply to it.
    pub fn store(
        &self,
        path: &Path,
        cache: &ContentCache,
        temp_directory: &TempDirectory,
        cancel: &CancellationToken,
    ) -> Result<Rc<StoredContent>, Error> {
        if self.transform.is_none() {
            return Ok(self.base.clone());
        }
        let mut size_bytes = 0;
        self.write(path, cancel, &mut |bytes| {
            size_bytes += bytes.len() as u64;
            Ok(())
        })?;
        let write_to = |output: &mut dyn Write| {
            self.write(path, cancel, &mut |bytes| output.write_all(bytes).with_path_context("stage", path))
        };
        let storage = if let Some(reservation) = cache.try_reserve(size_bytes) {
            let mut bytes = Vec::with_capacity(size_bytes as usize);
            write_to(&mut bytes)?;
            Storage::Memory { bytes, _reservation: reservation }
        } else {
            let temporary_path = temp_directory.allocate_path().with_path_context("stage", path)?;
            let opened = private_file_options().read(true).create_new(true).open(&temporary_path);
            let mut file = opened.with_path_context("stage", path)?;
            fs::remove_file(temporary_path).with_path_context("stage", path)?;
            write_to(&mut file)?;
            Storage::Temporary(file)
        };
        Ok(Rc::new(StoredContent { storage, size_bytes }))
    }

    pub fn into_stream(self, path: &Path, cancel: &'r CancellationToken) -> Content<'r> {
        let path = path.to_owned();
        Content::Stream(Box::new(move |output| {
            self.write(&path, cancel, &mut |bytes| output.write_all(bytes).with_path_context("write", &path))
        }))
    }
}
