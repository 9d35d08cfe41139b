//! The description of a change. A handler builds a [`ChangePlan`] on the mutation thread, and passes it to
//! [`MutationContext::apply`](super::MutationContext::apply). A plan itself changes nothing.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext};
use crate::fs::Fingerprint;
use crate::fs::attributes::{Attributes, FileTime};
use crate::text::Codec;
use crate::workspace::CheckedPath;

/// Operations that are applied together or not at all, as one undo step.
///
/// A plan describes the final state, so a path is the target of at most one operation. Removals are applied first, then
/// moves in their order, then the rest. A path that a removal or a move vacates counts as absent for what follows.
#[derive(Default)]
pub struct ChangePlan<'a> {
    pub(super) operations: Vec<Operation<'a>>,
    /// Whether the plan is an undo or a redo. Those may replace and remove read-only files and directories.
    pub is_revert: bool,
}

impl<'a> ChangePlan<'a> {
    pub fn push(&mut self, operation: Operation<'a>) {
        self.operations.push(operation);
    }

    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }
}

impl<'a> From<Operation<'a>> for ChangePlan<'a> {
    fn from(operation: Operation<'a>) -> Self {
        Self { operations: vec![operation], is_revert: false }
    }
}

pub enum Operation<'a> {
    /// Creates a regular file, or replaces a regular file or a symlink.
    Write(FileWrite<'a>),
    /// Appends to an existing file in place. It must be the only operation of its plan.
    Append { path: CheckedPath, content: Content<'a>, codec: Codec },
    /// Shortens an existing file in place. It must be the only operation of its plan.
    Truncate { path: CheckedPath, size: u64, expected: Expected },
    /// Creates a directory, which must not exist.
    CreateDirectory { path: CheckedPath, make_parents: bool, saved: Option<SavedAttributes> },
    /// Creates another name for the file that a `Write` of this plan puts at `source`, which must sort before `path`.
    HardLink { path: CheckedPath, source: PathBuf, expected: Expected },
    /// Like `Symlink`, with the owner and the time of an earlier symlink.
    RestoreSymlink { path: CheckedPath, target: PathBuf, expected: Expected, saved: SavedAttributes },
    /// Creates a symlink and its parent directories, or replaces a regular file or a symlink.
    Symlink { path: CheckedPath, target: PathBuf, expected: Expected },
    /// Removes a file, a symlink or a whole directory tree.
    Delete { path: CheckedPath, expected: Expected },
    /// Removes a directory if the other operations leave it empty. Otherwise it does nothing.
    RemoveEmptyDirectory { path: CheckedPath },
    /// Renames, or between file systems copies and removes.
    Move(Transfer),
    /// Copies a file, a symlink or a directory tree. It must be the only operation of its plan.
    Copy { transfer: Transfer, follows_symlinks: bool },
    /// Sets the attributes of an existing file or directory.
    SetAttributes { path: CheckedPath, attributes: Attributes },
    /// Sets the execute permission wherever the read permission is set, or clears it.
    SetExecutable { path: CheckedPath, is_executable: bool },
}

impl Operation<'_> {
    /// The path that the operation creates, changes or removes.
    pub(super) fn target(&self) -> &CheckedPath {
        match self {
            Self::Write(FileWrite { path, .. })
            | Self::Append { path, .. }
            | Self::Truncate { path, .. }
            | Self::CreateDirectory { path, .. }
            | Self::HardLink { path, .. }
            | Self::RestoreSymlink { path, .. }
            | Self::Symlink { path, .. }
            | Self::Delete { path, .. }
            | Self::RemoveEmptyDirectory { path }
            | Self::SetAttributes { path, .. }
            | Self::SetExecutable { path, .. } => path,
            Self::Move(transfer) | Self::Copy { transfer, .. } => &transfer.target,
        }
    }
}

pub struct FileWrite<'a> {
    pub path: CheckedPath,
    pub content: Content<'a>,
    pub expected: Expected,
    /// Decodes the old and the new content for the edit record.
    pub codec: Codec,
    pub make_parents: bool,
    pub attributes: AttributeSource,
    /// Overrides the execute permission that `attributes` gives.
    pub is_executable: Option<bool>,
}

impl<'a> FileWrite<'a> {
    /// A write that creates missing parent directories, and keeps the attributes of the file that it replaces.
    pub fn new(path: CheckedPath, content: Content<'a>, expected: Expected, codec: Codec) -> Self {
        let attributes = AttributeSource::ReplacedFile;
        Self { path, content, expected, codec, make_parents: true, attributes, is_executable: None }
    }
}

/// Where a written file gets its mode, owner and extended attributes.
pub enum AttributeSource {
    /// From the file at its path. A new file gets the defaults.
    ReplacedFile,
    /// From another regular file, as it is before the plan: the source of a rename with changes.
    OtherFile(CheckedPath),
    /// From a checkpoint.
    Saved(SavedAttributes),
}

/// The attributes that an entry had when a checkpoint saved it.
pub struct SavedAttributes {
    pub attributes: Attributes,
    /// `None` stands for the current time.
    pub modified_at: Option<FileTime>,
    /// Whether blocks of zeros become holes.
    pub is_sparse: bool,
    /// Whether the other hard links of the replaced file get the new content too.
    pub keeps_hard_links: bool,
}

pub struct Transfer {
    pub source: CheckedPath,
    pub target: CheckedPath,
    pub overwrite: bool,
    pub make_parents: bool,
}

/// The precondition on a path. If it does not hold, the plan fails with `ErrorKind::Conflict`.
pub enum Expected {
    Any,
    Absent,
    /// The entry that [`capture_fingerprint`](super::capture_fingerprint) saw.
    Unchanged(Fingerprint),
}

pub type ContentWriter<'a> = dyn Fn(&mut dyn Write) -> Result<(), Error> + 'a;

pub enum Content<'a> {
    /// The concatenation of these parts.
    Parts(Vec<Cow<'a, [u8]>>),
    /// The whole content of an open file, which is streamed.
    File(&'a File),
    /// What the function writes. It runs once, before the plan changes any file.
    Stream(Box<ContentWriter<'a>>),
}

impl<'a> Content<'a> {
    pub fn from_slices(parts: &[&'a [u8]]) -> Self {
        Self::Parts(parts.iter().copied().map(Cow::Borrowed).collect())
    }

    /// Writes the content to `output`. Errors name `path`.
    pub(super) fn write_to(&self, output: &mut impl Write, path: &Path) -> Result<(), Error> {
        let result = match *self {
            Self::Parts(ref parts) => parts.iter().try_for_each(|part| output.write_all(part)),
            Self::File(mut file) => file.rewind().and_then(|()| io::copy(&mut file, output)).map(drop),
            Self::Stream(ref write_content) => Ok(write_content(output)?),
        };
        result.and_then(|()| output.flush()).with_path_context("write", path)
    }
}

impl From<Vec<u8>> for Content<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Parts(vec![bytes.into()])
    }
}
