//! Reads the checkpoints of version 0.1, and converts one to the current format when it is needed. It runs on the pool
//! thread that holds the store's lock.
//!
//! Such a checkpoint has a plain copy of what was at one path, and one digest each for the states before and after.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use serde::Deserialize;

use super::checkpoint::{Change, EntryChange, Header, MoveChange};
use super::node::Node;
use super::revert::build_changed_error;
use super::store::blob::hash_only;
use super::store::{LockedStore, RecordName};
use super::summary::format_path;
use super::tree_digest::{HashLimit, TreeDigest};
use crate::bail;
use crate::error::{Error, IoContext};
use crate::fs::EntryCache;

#[derive(Deserialize)]
pub struct Manifest {
    operation: String,
    path: OsString,
    before: Option<TreeDigest>,
    after: Option<TreeDigest>,
    #[serde(rename = "way")]
    kind: ChangeKind,
    #[serde(rename = "new_folders")]
    created_parents: Vec<OsString>,
}

#[derive(Deserialize)]
enum ChangeKind {
    /// The file kept its hard links, its owner and its attributes.
    Rewritten,
    Replaced,
    MovedFrom(OsString),
}

impl Manifest {
    pub fn load(path: &Path) -> Result<Self, Error> {
        std::fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).with_path_context("read", path)
    }

    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    pub fn build_header(&self, store: &LockedStore<'_>, name: RecordName) -> Header {
        let path = format_path(self.path(), store.workspace);
        let summary = match (&self.kind, &self.before, &self.after) {
            (ChangeKind::MovedFrom(source), ..) => {
                format!("moved {} to {path}", format_path(source.as_ref(), store.workspace))
            }
            (_, None, _) => format!("created {path}"),
            (_, _, None) => format!("deleted {path}"),
            _ => format!("changed {path}"),
        };
        let modified_at = store.get_record_path(name).metadata().and_then(|metadata| metadata.modified()).ok();
        let recorded_at = modified_at.and_then(|time| jiff::Timestamp::try_from(time).ok()).unwrap_or_default();
        Header {
            operation: self.operation.clone(),
            recorded_at: recorded_at.as_microsecond(),
            summary,
            ..Header::default()
        }
    }

    /// Fails unless the path has the state after the change. Returns `false` if it has the state before it instead.
    pub fn check_applied(&self) -> Result<bool, Error> {
        if matches!(self.kind, ChangeKind::MovedFrom(_)) {
            return Ok(true);
        }
        let entry = EntryCache::default().find(self.path()).with_path_context("stat", self.path())?;
        let current = entry.map(|(entry, _)| TreeDigest::compute(&entry, HashLimit::Unlimited)).transpose()?;
        // A directory replaced another in two steps, and the runtime may have been killed between them.
        let was_interrupted = current.is_none() && self.before.as_ref().is_some_and(|before| before.is_directory);
        if was_interrupted || TreeDigest::matches(current.as_ref(), self.after.as_ref()) {
            return Ok(true);
        }
        if TreeDigest::matches(current.as_ref(), self.before.as_ref()) {
            return Ok(false);
        }
        Err(build_changed_error(self.path()))
    }

    /// Adds the saved copy to the store's objects, and takes the path's current state as that after the change.
    pub fn convert(self, store: &LockedStore<'_>, id: u64) -> Result<Vec<Change>, Error> {
        let path = Path::new(&self.path);
        let mut before = BTreeMap::new();
        if self.before.is_some() {
            let saved = store.open_saved_tree(id).with_path_context("open", store.directory)?;
            if !TreeDigest::matches(Some(&TreeDigest::compute(&saved, HashLimit::Unlimited)?), self.before.as_ref()) {
                bail!(Io, "The saved copy {} is damaged.", saved.path().display());
            }
            before = Node::capture_tree(&saved, path, &mut |bytes| store.objects().put(bytes))?;
        }
        let mut changes = Vec::new();
        let mut after = BTreeMap::new();
        if let (ChangeKind::MovedFrom(source), Some(digest)) = (&self.kind, self.after) {
            changes.push(Change::Move(MoveChange { source: source.into(), target: path.into(), digest }));
        } else if let Some((entry, _)) = EntryCache::default().find(path).with_path_context("stat", path)? {
            after = Node::capture_tree(&entry, path, &mut hash_only)?;
        }
        for change in EntryChange::from_trees(before, after) {
            changes
                .push(Change::Entry(EntryChange { is_rewrite: matches!(self.kind, ChangeKind::Rewritten), ..change }));
        }
        for parent in self.created_parents.into_iter().filter(|parent| parent != path) {
            let change = EntryChange::new(parent.into(), None, Some(Node::for_new_directory()));
            changes.push(Change::Entry(EntryChange { is_implicit: true, ..change }));
        }
        changes.sort_by(|first, second| first.path().cmp(second.path()));
        Ok(changes)
    }
}
