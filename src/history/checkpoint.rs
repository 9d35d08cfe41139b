//! A checkpoint in store format 2: what one request changed, and what is needed to revert it. A redo record is the
//! checkpoint of an undo. Checkpoints are read and written on the pool thread that holds the store's lock.
//!
//! The file has one line of JSON with the header, followed by the changes as LZ4-compressed JSON. The field and variant
//! names in this module and in [`node`](super::node) are part of the format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::node::Node;
use super::store::blob::Blob;
use super::store::objects::decompress;
use super::tree_digest::TreeDigest;
use crate::error::{Error, IoContext};
use crate::fs::stored_path;
use crate::protocol::to_json;

pub struct Checkpoint {
    pub header: Header,
    pub changes: Vec<Change>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Header {
    /// The name of the request.
    pub operation: String,
    /// The start of the command line, if the request ran one.
    pub command: Option<String>,
    pub client: Option<ClientRecord>,
    /// In microseconds since the epoch. For a checkpoint that was redone, the time of the redo.
    pub recorded_at: i64,
    /// The paths that the request created, changed and deleted.
    pub summary: String,
    /// Whether another command was running, and may have made some of the changes.
    pub overlaps: bool,
    /// Whether the runtime was killed while the command ran.
    pub was_interrupted: bool,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct ClientRecord {
    pub name: Option<String>,
    /// Identifies the process that served the client.
    pub runtime: String,
    /// Identifies the client in that process.
    pub id: u32,
}

#[derive(Deserialize, Serialize)]
pub enum Change {
    Entry(EntryChange),
    Move(MoveChange),
    Tail(TailChange),
    Splice(SpliceChange),
}

/// An entry was created, replaced or removed. Each descendant of a directory has its own change.
#[derive(Deserialize, Serialize)]
pub struct EntryChange {
    #[serde(with = "stored_path")]
    pub path: PathBuf,
    /// The content of a file is in the store, unless a command's baseline lacked it.
    pub before: Option<Node>,
    pub after: Option<Node>,
    /// Whether this is a directory that was only created or removed because of its entries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_implicit: bool,
    /// Whether the file kept its hard links, its owner and its extended attributes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rewrite: bool,
}

#[derive(Deserialize, Serialize)]
pub struct MoveChange {
    #[serde(with = "stored_path")]
    pub source: PathBuf,
    #[serde(with = "stored_path")]
    pub target: PathBuf,
    pub digest: TreeDigest,
}

/// Bytes were appended to a file, or removed from its end, in place.
#[derive(Deserialize, Serialize)]
pub struct TailChange {
    #[serde(with = "stored_path")]
    pub path: PathBuf,
    pub is_append: bool,
    /// The size of the file without `tail`.
    pub offset: u64,
    pub tail: Blob,
    /// The last bytes before `offset`, which identify the file. They are not stored.
    pub preceding: Blob,
}

/// In a large file, `removed` at `offset` was replaced with `inserted_size` bytes.
#[derive(Deserialize, Serialize)]
pub struct SpliceChange {
    #[serde(with = "stored_path")]
    pub path: PathBuf,
    pub offset: u64,
    pub removed: Blob,
    pub inserted_size: u64,
    /// The whole new content. It is not stored.
    pub after: Blob,
}

impl Change {
    /// The path that has the result of the change.
    pub fn path(&self) -> &Path {
        match self {
            Self::Entry(EntryChange { path, .. })
            | Self::Move(MoveChange { target: path, .. })
            | Self::Tail(TailChange { path, .. })
            | Self::Splice(SpliceChange { path, .. }) => path,
        }
    }

    /// Returns `false` if the change replaced or removed a file whose content was not saved.
    pub fn is_restorable(&self) -> bool {
        !matches!(self, Self::Entry(change) if !change.is_restorable())
    }

    /// The content that reverting the change needs.
    pub fn saved_blob(&self) -> Option<Blob> {
        match self {
            Self::Entry(change) => change.before.as_ref()?.blob(),
            Self::Move(_) => None,
            Self::Tail(change) => Some(change.tail),
            Self::Splice(change) => Some(change.removed),
        }
    }
}

impl EntryChange {
    pub fn new(path: PathBuf, before: Option<Node>, after: Option<Node>) -> Self {
        Self { path, before, after, is_implicit: false, is_rewrite: false }
    }

    pub fn is_restorable(&self) -> bool {
        let Some(before) = self.before.as_ref().filter(|before| before.as_file().is_some()) else { return true };
        before.blob().is_some() || self.after.as_ref().is_some_and(|after| before.has_same_content(after))
    }

    /// Returns one change for each path in `before` or `after`.
    pub fn from_trees(before: BTreeMap<PathBuf, Node>, mut after: BTreeMap<PathBuf, Node>) -> Vec<Self> {
        let mut changes = Vec::new();
        for (path, node) in before {
            let new_node = after.remove(&path);
            changes.push(Self::new(path, Some(node), new_node));
        }
        changes.extend(after.into_iter().map(|(path, node)| Self::new(path, None, Some(node))));
        changes
    }
}

#[derive(Deserialize, Serialize)]
struct HeaderLine {
    header: Header,
    /// The size of the changes before compression.
    changes_size: usize,
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        let changes = to_json(&self.changes);
        let header_line = to_json(&HeaderLine { header: self.header.clone(), changes_size: changes.len() });
        [header_line.as_bytes(), b"\n", &lz4_flex::block::compress(changes.as_bytes())].concat()
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let line_end = memchr::memchr(b'\n', bytes).ok_or(io::ErrorKind::UnexpectedEof)?;
        let HeaderLine { header, changes_size } = serde_json::from_slice(&bytes[..line_end])?;
        Ok(Self { header, changes: serde_json::from_slice(&decompress(&bytes[line_end + 1..], changes_size)?)? })
    }

    pub fn load(path: &Path) -> Result<Self, Error> {
        std::fs::read(path).and_then(|bytes| Self::decode(&bytes)).with_path_context("read", path)
    }
}

impl Header {
    /// Reads only the header of the checkpoint at `path`.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let mut line = Vec::new();
        File::open(path)
            .and_then(|file| BufReader::new(file).read_until(b'\n', &mut line))
            .with_path_context("read", path)?;
        Ok(serde_json::from_slice::<HeaderLine>(&line).with_path_context("read", path)?.header)
    }

    /// Names the request, as in "write_file" or "command `make`".
    pub fn describe_origin(&self) -> String {
        match &self.command {
            Some(command) => format!("{} `{command}`", self.operation),
            None => self.operation.clone(),
        }
    }

    /// Returns what a reader of `summary` must know besides, with a leading space.
    pub fn describe_remarks(&self) -> String {
        let overlap = if self.overlaps { " (overlaps another command, and may include its changes)" } else { "" };
        let interruption = if self.was_interrupted { " (interrupted when its runtime was killed)" } else { "" };
        format!("{overlap}{interruption}")
    }

    /// Names the request and what it changed.
    pub fn describe(&self) -> String {
        format!("{} ({})", self.describe_origin(), self.summary)
    }
}
