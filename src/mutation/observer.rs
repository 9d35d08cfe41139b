//! The interface through which `history` takes part in every change. All calls run on the mutation thread.

use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, Stat};

use crate::error::Error;
use crate::fs::attributes::Attributes;
use crate::fs::{EntryCache, Fingerprint, is_regular_file};
use crate::protocol::changes::MutationResponse;
use crate::text::{ByteSource, Codec};
use crate::workspace::RequestContext;

pub trait ChangeObserver: Sync {
    /// Called before the handler reads any file. Returns `None` if the observer ignores this request.
    fn begin_request<'a>(&'a self, request: &'a RequestContext)
    -> Result<Option<Box<dyn RequestObserver + 'a>>, Error>;
}

/// An observer's state for one request. For each plan, `prepare` is followed by either `commit` or `abort`.
pub trait RequestObserver {
    /// Whether `prepare` saves what the plan replaces or removes. If so, the plan fails if that changes afterwards.
    fn saves_originals(&self) -> bool;

    /// Called when the new content is staged, and no existing path has changed. An error cancels the plan.
    fn prepare(&mut self, changes: &[PlannedChange]) -> Result<(), Error>;

    /// Called when all changes are applied. It may add to `response`.
    fn commit(&mut self, response: &mut MutationResponse);

    /// Called when the plan has failed and has been rolled back, also if `prepare` failed or was not reached.
    fn abort(&mut self);
}

/// One validated operation of a plan, or a parent directory that it implies.
pub struct PlannedChange {
    /// A canonical path inside the scope.
    pub path: PathBuf,
    /// What is at `path` before the plan. It is `None` if an earlier change of the plan vacates `path`.
    pub existing: Option<Stat>,
    pub effect: Effect,
    /// Set if the change may be an edit of a text in this encoding.
    pub codec: Option<Codec>,
    /// The change fails unless the existing entry still has this fingerprint.
    pub(super) fingerprint: Option<Fingerprint>,
    /// The nearest ancestor of `path` that exists both before and after the plan. Temporary entries are created there.
    pub(super) stable_ancestor: PathBuf,
}

impl PlannedChange {
    /// Returns the file's content before and after the change, during `prepare`. An absent file is empty. Returns `None`
    /// if the change does not affect content, or if either side is unreadable or larger than `max_bytes`.
    pub fn read_contents(&self, max_bytes: u64, entries: &mut EntryCache) -> Option<(Vec<u8>, Vec<u8>)> {
        let mut read_small_file = |path: &Path| {
            let (file, stat) = entries.open(path).ok()?.open_file(OFlags::RDONLY).ok()?;
            let size_bytes = Some(stat.st_size as u64).filter(|&size_bytes| size_bytes <= max_bytes)?;
            file.read_range(0, size_bytes as usize).ok()
        };
        let exists = self.existing.as_ref().is_some_and(is_regular_file);
        let before = if exists { read_small_file(&self.path)? } else { Vec::new() };
        let after = match &self.effect {
            Effect::Install { staged } | Effect::Rewrite { staged, .. } => read_small_file(staged)?,
            Effect::Append { bytes } if (before.len() + bytes.len()) as u64 <= max_bytes => {
                [&before[..], bytes].concat()
            }
            Effect::Truncate { size } => before.get(..*size as usize)?.to_vec(),
            Effect::Remove => Vec::new(),
            _ => return None,
        };
        Some((before, after))
    }
}

pub enum Effect {
    /// Removes the existing entry with all its descendants.
    Remove,
    /// Removes a directory that the earlier changes have emptied.
    RemoveEmptyDirectory,
    /// Moves `source` to the path, and removes the existing entry.
    Move {
        source: PathBuf,
        /// The nearest ancestor of `source` that the plan does not remove.
        source_ancestor: PathBuf,
    },
    /// `is_implicit` is set for a missing parent. `mode` is subject to the umask.
    CreateDirectory {
        is_implicit: bool,
        mode: u32,
    },
    /// Renames the complete entry `staged` to the path, and removes the existing entry.
    Install {
        staged: PathBuf,
    },
    /// Gives the existing regular file the content of `staged`, and `mode`. It keeps its other attributes and its hard
    /// links.
    Rewrite {
        staged: PathBuf,
        mode: u32,
        is_in_place: bool,
    },
    Append {
        bytes: Vec<u8>,
    },
    Truncate {
        size: u64,
    },
    SetAttributes {
        attributes: Attributes,
    },
}
