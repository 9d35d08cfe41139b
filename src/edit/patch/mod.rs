//! Patches in the unified format, with or without git's extended headers, and in Codex's `*** Begin Patch` format.
//! Both are parsed into [`FilePatch`]es, and their hunks become line edits. Runs on the mutation thread.

mod apply;
mod binary;
mod codex;
mod headers;
mod hunk;
mod indentation;
mod locate;
mod sequence;

use std::path::PathBuf;

pub use apply::plan_hunks;
pub use binary::{BinaryPatch, matches_blob_id};
pub use hunk::Hunk;

use crate::error::Error;
use crate::text::strip_bom;
use crate::util::memory::{Reservation, reserve};

/// An estimate of the memory for one line of a patch, while it is parsed and located.
const BYTES_PER_LINE: usize = 80;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PatchFormat {
    /// A hunk states its position.
    Unified,
    /// A hunk applies at its first match after the previous hunk.
    Codex,
}

pub struct Patch<'p> {
    pub format: PatchFormat,
    pub files: Vec<FilePatch<'p>>,
    _reservation: Reservation,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum FileAction {
    #[default]
    Modify,
    Create,
    Delete,
    Rename,
    Copy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileMode {
    Regular,
    Executable,
    Symlink,
    Submodule,
}

#[derive(Default)]
pub struct FilePatch<'p> {
    pub action: FileAction,
    /// Empty if the patch has no file header.
    pub path: PathBuf,
    /// The source of a rename or a copy.
    pub source_path: PathBuf,
    pub old_mode: Option<FileMode>,
    /// Only for a new file or a mode change.
    pub new_mode: Option<FileMode>,
    /// git's hash of the old content, possibly abbreviated.
    pub old_blob_id: Option<&'p str>,
    pub body: PatchBody<'p>,
    /// Starts a new commit. The source of a rename or a copy is read as it was before its commit.
    pub starts_commit: bool,
}

#[derive(Default)]
pub enum PatchBody<'p> {
    /// The content does not change.
    #[default]
    Empty,
    Hunks(Vec<Hunk<'p>>),
    Binary(BinaryPatch),
    /// The patch says that the content differs, and has no data.
    Omitted,
}

pub fn parse_patch(text: &str) -> Result<Patch<'_>, Error> {
    let text = strip_bom(text);
    let terminator = if text.contains('\n') { '\n' } else { '\r' };
    let line_count = bytecount::count(text.as_bytes(), terminator as u8);
    let reservation = reserve(line_count * BYTES_PER_LINE, "Parsing this patch")?;
    let mut lines: Vec<_> = text.split_terminator(terminator).collect();
    let is_header = |line: &str| ["@@", "diff --git ", codex::BEGIN_MARKER].iter().any(|start| line.starts_with(start));
    let first_header = lines.iter().position(|line| is_header(line) || line.trim() == codex::BEGIN_MARKER);
    // A header that ends in CRLF shows how the patch was saved, which says nothing about the files.
    if first_header.is_some_and(|index| lines[index].ends_with('\r')) {
        for line in &mut lines {
            *line = line.trim_suffix('\r');
        }
    }
    let (format, files) = match first_header {
        Some(index) if lines[index].trim() == codex::BEGIN_MARKER => (PatchFormat::Codex, codex::parse(&lines, index)?),
        _ => (PatchFormat::Unified, headers::parse(&lines)?),
    };
    Ok(Patch { format, files, _reservation: reservation })
}

impl FilePatch<'_> {
    /// Returns false if the entry changes neither the content, the mode nor the name.
    pub fn has_effect(&self) -> bool {
        let changes_content = match &self.body {
            PatchBody::Empty => false,
            PatchBody::Hunks(hunks) => hunks.iter().any(Hunk::has_changes),
            PatchBody::Binary(_) | PatchBody::Omitted => true,
        };
        changes_content || self.action != FileAction::Modify || self.new_mode.is_some()
    }
}
