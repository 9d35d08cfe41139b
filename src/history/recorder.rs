//! Records a plan as a checkpoint. It runs on the mutation thread, with the store locked.
//!
//! A checkpoint is complete before its change begins. So after an interruption, comparing the recorded states with the
//! actual ones shows how far the change got.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, Stat};

use super::checkpoint::{Change, Checkpoint, EntryChange, Header, MoveChange, SpliceChange, TailChange};
use super::node::{FileNode, Node, NodeKind};
use super::store::blob::{Blob, hash_only};
use super::store::objects::Digest;
use super::store::{LockedStore, MAX_STORE_BYTES, RecordKind, RecordName};
use super::summary::summarize_changes;
use super::tree_digest::TreeDigest;
use crate::bail;
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::attributes::Attributes;
use crate::fs::content::{get_allocated_bytes, read_range};
use crate::fs::tree::{self, Visit};
use crate::fs::{EntryCache, EntryRef, get_file_type};
use crate::mutation::{Effect, PlannedChange, RequestObserver};
use crate::protocol::changes::MutationResponse;
use crate::util::private_file::{Flush, replace_private_file};

/// For a larger file, an edit saves only the range that it replaces.
const MAX_FULLY_SAVED_BYTES: u64 = 1 << 20;
/// How many bytes before an append identify the file.
const PRECEDING_BYTES: u64 = 256 << 10;
const COMPARED_BLOCK_BYTES: u64 = 128 << 10;

pub struct Recorder<'a> {
    store: Rc<LockedStore<'a>>,
    header: Header,
    /// The record that the plan reverts. The new record replaces it.
    reverted: Option<RecordName>,
    published: Option<RecordName>,
}

impl<'a> Recorder<'a> {
    pub fn new(store: Rc<LockedStore<'a>>, header: Header, reverted: Option<RecordName>) -> Self {
        Self { store, header, reverted, published: None }
    }

    fn record(&mut self, planned_changes: &[PlannedChange]) -> Result<(), Error> {
        let (_, size_limit) = self.store.measure();
        let max_written_bytes = self.store.objects().written_bytes + size_limit;
        let mut capture = Capture {
            store: &self.store,
            entries: EntryCache::default(),
            changes: Vec::new(),
            saved_bytes: 0,
            size_limit,
            max_written_bytes,
        };
        for change in planned_changes {
            capture.add_change(change)?;
        }
        let changes = merge_changes(capture.changes);
        let mut header = self.header.clone();
        if self.reverted.is_none() {
            header.summary = summarize_changes(&changes, self.store.workspace);
        }
        let kind = match self.reverted {
            Some(reverted) if !reverted.is_redo() => RecordKind::Redo,
            _ => RecordKind::Checkpoint,
        };
        let name = self.store.allocate_name(kind, self.reverted.map(|reverted| reverted.id))?;
        self.store.publish(name, Checkpoint { header, changes })?;
        self.published = Some(name);
        Ok(())
    }
}

impl LockedStore<'_> {
    pub fn publish(&self, name: RecordName, mut checkpoint: Checkpoint) -> Result<(), Error> {
        checkpoint.header.recorded_at = jiff::Timestamp::now().as_microsecond();
        self.objects().flush()?;
        let path = self.get_record_path(name);
        replace_private_file(&path, &checkpoint.encode(), Flush::No).with_path_context("write", &path)
    }
}

impl RequestObserver for Recorder<'_> {
    fn saves_originals(&self) -> bool {
        true
    }

    fn prepare(&mut self, changes: &[PlannedChange]) -> Result<(), Error> {
        match self.record(changes) {
            // A copy of any size can be undone, since its source had the same content.
            Err(error)
                if error.kind == ErrorKind::LimitExceeded
                    && self.reverted.is_some_and(|reverted| !reverted.is_redo())
                    && self.header.operation == "copy_path" =>
            {
                self.store.objects().roll_back();
                Ok(())
            }
            result => result,
        }
    }

    fn commit(&mut self, response: &mut MutationResponse) {
        let published = self.published.take();
        if published.is_none() {
            response.add_notice("The copy was too large to be saved for redo.");
        }
        if let Some(reverted) = self.reverted {
            // Besides `reverted`, an interrupted undo or redo may have left a record with this id.
            for name in self.store.list_records().unwrap_or_default() {
                if name.id == reverted.id
                    && Some(name) != published
                    && let Err(error) = self.store.remove_record(name)
                {
                    response.add_notice(error);
                }
            }
        }
        // Older checkpoints are evicted only now, so that a rejected change costs none.
        if let Some(notice) = self.store.enforce_limits() {
            response.add_notice(notice);
        }
    }

    fn abort(&mut self) {
        if self.published.take().is_none_or(|name| self.store.remove_record(name).is_ok()) {
            self.store.objects().roll_back();
        }
    }
}

/// Builds the changes of one checkpoint, and stores the content that they need.
struct Capture<'a, 's> {
    store: &'a LockedStore<'s>,
    entries: EntryCache,
    changes: Vec<Change>,
    /// The size of the saved files before compression.
    saved_bytes: u64,
    size_limit: u64,
    max_written_bytes: u64,
}

impl Capture<'_, '_> {
    fn add_change(&mut self, change: &PlannedChange) -> Result<(), Error> {
        let path = &change.path;
        self.reject_store_path(path)?;
        match (&change.effect, &change.existing) {
            (Effect::Remove, _) => self.add_replacement(change, None),
            (Effect::Install { staged }, _) => self.add_replacement(change, Some(staged)),
            (Effect::Move { source, .. }, _) => {
                self.reject_store_path(source)?;
                let digest = TreeDigest::for_move(&self.open(source)?)?;
                self.changes.push(Change::Move(MoveChange { source: source.clone(), target: path.clone(), digest }));
                self.add_replacement(change, None)
            }
            (Effect::CreateDirectory { is_implicit, .. }, _) => {
                let entry_change = EntryChange::new(path.clone(), None, Some(Node::for_new_directory()));
                self.changes.push(Change::Entry(EntryChange { is_implicit: *is_implicit, ..entry_change }));
                Ok(())
            }
            (Effect::RemoveEmptyDirectory, _) => {
                let before = Node::capture(&self.open(path)?, FileType::Directory, &mut hash_only)?;
                self.changes.push(Change::Entry(EntryChange {
                    is_implicit: true,
                    ..EntryChange::new(path.clone(), before, None)
                }));
                Ok(())
            }
            (Effect::SetAttributes { attributes }, Some(stat)) => {
                let before = Node::capture(&self.open(path)?, get_file_type(stat), &mut hash_only)?;
                let after = before.clone().map(|node| Node { attributes: Arc::new(attributes.clone()), ..node });
                self.changes.push(Change::Entry(EntryChange::new(path.clone(), before, after)));
                Ok(())
            }
            (Effect::Rewrite { staged, mode, .. }, _) => self.add_rewrite(path, staged, *mode),
            (Effect::Append { bytes }, _) => {
                let (file, stat) = self.open_file(path)?;
                let tail = Blob::from_bytes(bytes, &mut |bytes| self.save_object(bytes))?;
                self.add_tail(path, &file, stat.st_size as u64, tail, true)
            }
            (Effect::Truncate { size }, _) => {
                let (file, stat) = self.open_file(path)?;
                let range = *size..(stat.st_size as u64).max(*size);
                let tail = Blob::from_file(&file, range, path, &mut |bytes| self.save_object(bytes))?;
                self.add_tail(path, &file, *size, tail, false)
            }
            (Effect::SetAttributes { .. }, None) => Ok(()),
        }
    }

    /// Records that the existing tree, if any, is replaced with the tree at `staged`, if any.
    fn add_replacement(&mut self, change: &PlannedChange, staged: Option<&Path>) -> Result<(), Error> {
        let (mut before, mut after) = (BTreeMap::new(), BTreeMap::new());
        if change.existing.is_some() {
            let root = self.open(&change.path)?;
            tree::visit(&root, |visit| match visit {
                Visit::Leaf(entry, FileType::RegularFile) => {
                    let stat = entry.stat().with_path_context("stat", entry.path())?;
                    self.count_saved_bytes(get_allocated_bytes(&stat), &change.path)
                }
                _ => Ok(()),
            })?;
            before = Node::capture_tree(&root, &change.path, &mut |bytes| self.save_object(bytes))?;
        }
        if let Some(staged) = staged {
            after = Node::capture_tree(&self.open(staged)?, &change.path, &mut hash_only)?;
        }
        self.changes.extend(EntryChange::from_trees(before, after).into_iter().map(Change::Entry));
        Ok(())
    }

    fn add_rewrite(&mut self, path: &Path, staged: &Path, mode: u32) -> Result<(), Error> {
        let (old_file, old_stat) = self.open_file(path)?;
        let (new_file, new_stat) = self.open_file(staged)?;
        let (old_size, new_size) = (old_stat.st_size as u64, new_stat.st_size as u64);
        let after = Blob::from_file(&new_file, 0..new_size, path, &mut hash_only)?;
        if old_size > MAX_FULLY_SAVED_BYTES && mode == old_stat.st_mode & 0o7777 {
            let (prefix_size, suffix_size) =
                measure_common_ends([&old_file, &new_file], [old_size, new_size]).with_path_context("read", path)?;
            let range = prefix_size..old_size - suffix_size;
            // A splice depends on the new content, and does not record holes. So it must save most of the space.
            if range.end - range.start < get_allocated_bytes(&old_stat) / 2 {
                self.count_saved_bytes(range.end - range.start, path)?;
                let removed = Blob::from_file(&old_file, range, path, &mut |bytes| self.save_object(bytes))?;
                let inserted_size = new_size - prefix_size - suffix_size;
                let splice = SpliceChange { path: path.into(), offset: prefix_size, removed, inserted_size, after };
                self.changes.push(Change::Splice(splice));
                return Ok(());
            }
        }
        self.count_saved_bytes(get_allocated_bytes(&old_stat), path)?;
        let before = Node::capture(&self.open(path)?, FileType::RegularFile, &mut |bytes| self.save_object(bytes))?;
        let mut attributes = Attributes::from_stat(&old_stat);
        attributes.mode = mode;
        let after =
            Node::new(NodeKind::File(FileNode::from_stat(&new_stat, Some(after.digest))), attributes, &new_stat);
        self.changes.push(Change::Entry(EntryChange {
            is_rewrite: true,
            ..EntryChange::new(path.into(), before, Some(after))
        }));
        Ok(())
    }

    fn add_tail(&mut self, path: &Path, file: &File, offset: u64, tail: Blob, is_append: bool) -> Result<(), Error> {
        let preceding = Blob::from_file(file, offset.saturating_sub(PRECEDING_BYTES)..offset, path, &mut hash_only)?;
        self.changes.push(Change::Tail(TailChange { path: path.into(), is_append, offset, tail, preceding }));
        Ok(())
    }

    /// Rejects a change that is too large before its content is read.
    fn count_saved_bytes(&mut self, size: u64, path: &Path) -> Result<(), Error> {
        self.saved_bytes += size;
        if self.saved_bytes > MAX_STORE_BYTES {
            bail!(
                LimitExceeded,
                "{} has more than the 256 MB that undo keeps. If the change need not be undone, make it with a command.",
                path.display()
            );
        }
        Ok(())
    }

    fn save_object(&self, bytes: &[u8]) -> Result<Digest, Error> {
        let mut objects = self.store.objects();
        let digest = objects.put(bytes)?;
        if objects.written_bytes > self.max_written_bytes {
            bail!(
                LimitExceeded,
                "It needs more than the {} bytes that undo may use: 256 MB, and at most a tenth of the free disk space. \
                 If the change need not be undone, make it with a command.",
                self.size_limit
            );
        }
        Ok(digest)
    }

    fn reject_store_path(&self, path: &Path) -> Result<(), Error> {
        let directory = self.store.directory;
        if path.starts_with(directory) || directory.starts_with(path) {
            bail!("Undo keeps its checkpoints in {}, and cannot cover a change to that.", directory.display());
        }
        Ok(())
    }

    fn open(&mut self, path: &Path) -> Result<EntryRef, Error> {
        self.entries.open(path).with_path_context("read", path)
    }

    fn open_file(&mut self, path: &Path) -> Result<(File, Stat), Error> {
        self.open(path)?.open_file(OFlags::RDONLY).with_path_context("read", path)
    }
}

/// Sorts `changes` by path, and merges the removal and the creation of the same path into one change.
fn merge_changes(mut changes: Vec<Change>) -> Vec<Change> {
    changes.sort_by(|first, second| first.path().cmp(second.path()));
    changes.dedup_by(|later, earlier| {
        let (Change::Entry(later), Change::Entry(earlier)) = (later, earlier) else { return false };
        if later.path != earlier.path {
            return false;
        }
        earlier.after = later.after.take();
        earlier.is_implicit = false;
        true
    });
    changes
}

/// Returns the sizes of the common prefix and of the common suffix of two files. The two do not overlap.
fn measure_common_ends(files: [&File; 2], sizes: [u64; 2]) -> io::Result<(u64, u64)> {
    let measure = |limit: u64, from_end: bool| {
        let mut common_size = 0;
        while common_size < limit {
            let length = (limit - common_size).min(COMPARED_BLOCK_BYTES);
            let read_block = |index: usize| {
                let start = if from_end { sizes[index] - common_size - length } else { common_size };
                read_range(files[index], start, start + length)
            };
            let (first, second) = (read_block(0)?, read_block(1)?);
            if first != second {
                let mut equalities = first.iter().zip(&second).map(|(first, second)| first == second);
                let index = if from_end {
                    equalities.rev().position(|is_equal| !is_equal)
                } else {
                    equalities.position(|is_equal| !is_equal)
                };
                return Ok(common_size + index.unwrap_or(0) as u64);
            }
            common_size += length;
        }
        io::Result::Ok(common_size)
    };
    let shorter_size = sizes[0].min(sizes[1]);
    let prefix_size = measure(shorter_size, false)?;
    Ok((prefix_size, measure(shorter_size - prefix_size, true)?))
}
