//! Builds the plan that reverts a checkpoint, after checking that each path still has the recorded state. It runs on the
//! mutation thread, with the store locked.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, Stat};

use super::checkpoint::{Change, EntryChange, MoveChange, SpliceChange, TailChange};
use super::node::{Node, NodeKind};
use super::store::LockedStore;
use super::store::blob::{Blob, hash_only};
use super::store::objects::Digest;
use super::tree_digest::{HashLimit, TreeDigest};
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::content::{read_range, visit_blocks};
use crate::fs::tree;
use crate::fs::{EntryCache, EntryRef, Fingerprint, is_directory, is_regular_file};
use crate::mutation::{
    AttributeSource, ChangePlan, Content, Expected, FileWrite, Operation, SavedAttributes, Transfer,
};
use crate::text::Codec;
use crate::workspace::{CheckedPath, Scope};

pub struct RevertPlan<'a> {
    pub plan: ChangePlan<'a>,
    /// The files whose previous content was never saved. They stay as they are.
    pub unrestorable_paths: Vec<PathBuf>,
    /// The created directories that stay, since they contain entries that the checkpoint does not cover.
    pub kept_directories: Vec<PathBuf>,
}

/// Plans the revert of `changes`, which are sorted by path.
///
/// A request applies its changes atomically, so with `is_atomic` a mix of changed and unchanged paths is a conflict.
/// Otherwise, paths that already have their previous state are skipped.
pub fn plan_revert<'a>(
    store: &'a LockedStore<'_>,
    scope: &Scope,
    changes: &[Change],
    is_atomic: bool,
) -> Result<RevertPlan<'a>, Error> {
    let mut result =
        RevertPlan { plan: ChangePlan::default(), unrestorable_paths: Vec::new(), kept_directories: Vec::new() };
    result.plan.is_revert = true;
    let mut planner = Planner {
        store,
        scope,
        workspace: scope.check(".")?,
        is_atomic,
        entries: EntryCache::default(),
        moved_targets: HashSet::new(),
        deleted_tree: None,
        link_sources: HashMap::new(),
        first_reverted_path: None,
        has_pending_entry: false,
        result,
    };
    for change in changes {
        if let Change::Move(change) = change {
            planner.revert_move(change, changes)?;
        }
    }
    for (index, change) in changes.iter().enumerate() {
        match change {
            Change::Entry(change) => planner.revert_entry(change, &changes[index + 1..])?,
            Change::Tail(change) => planner.revert_tail(change)?,
            Change::Splice(change) => planner.revert_splice(change)?,
            Change::Move(_) => {}
        }
    }
    match planner.first_reverted_path {
        Some(path) if is_atomic && planner.has_pending_entry => Err(build_changed_error(&path)),
        _ => Ok(planner.result),
    }
}

pub fn build_changed_error(path: &Path) -> Error {
    let message = format!("{} has changed since, and that change would be lost.", path.display());
    Error::from_kind(ErrorKind::Conflict, message)
}

struct Planner<'a, 's, 'c> {
    store: &'a LockedStore<'s>,
    scope: &'c Scope,
    workspace: CheckedPath,
    is_atomic: bool,
    entries: EntryCache,
    /// The paths that the plan vacates by moving their entries back.
    moved_targets: HashSet<PathBuf>,
    /// The directory that the plan most recently deleted as a whole.
    deleted_tree: Option<PathBuf>,
    /// The first restored path of each group of hard links.
    link_sources: HashMap<(u64, Digest), PathBuf>,
    /// The first path that already has its previous state.
    first_reverted_path: Option<PathBuf>,
    has_pending_entry: bool,
    result: RevertPlan<'a>,
}

impl<'a> Planner<'a, '_, '_> {
    fn revert_move(&mut self, change: &MoveChange, changes: &[Change]) -> Result<(), Error> {
        let (source, target) = (self.check_path(&change.source)?, self.check_path(&change.target)?);
        let has_digest = |entry: &EntryRef| {
            let actual = TreeDigest::compute(entry, HashLimit::First32MiB)?;
            Ok::<_, Error>(TreeDigest::matches(Some(&actual), Some(&change.digest)))
        };
        let source_index = changes.partition_point(|other| other.path() < change.source);
        let is_source_recreated = matches!(
            changes.get(source_index),
            Some(Change::Entry(EntryChange { path, after: Some(_), .. })) if *path == change.source
        );
        let (at_source, at_target) = (self.find(&change.source)?, self.find(&change.target)?);
        if (at_source.is_none() || is_source_recreated)
            && let Some((entry, _)) = &at_target
            && has_digest(entry)?
        {
            self.moved_targets.insert(change.target.clone());
            let transfer = Transfer { source: target, target: source, overwrite: false, make_parents: true };
            self.result.plan.push(Operation::Move(transfer));
            return Ok(());
        }
        match at_source {
            Some((entry, _)) if has_digest(&entry)? => Ok(()),
            Some(_) => Err(build_changed_error(&change.source)),
            None => Err(build_changed_error(&change.target)),
        }
    }

    fn revert_entry(&mut self, change: &EntryChange, later_changes: &[Change]) -> Result<(), Error> {
        let EntryChange { path, before, after, .. } = change;
        let checked_path = self.check_path(path)?;
        let is_moved_away = path.ancestors().any(|ancestor| self.moved_targets.contains(ancestor));
        let current = if is_moved_away { None } else { self.find(path)? };
        let is_in_deleted_tree = self.deleted_tree.as_ref().is_some_and(|root| path.starts_with(root));
        // It is captured before the comparison, so that the transaction detects any later write.
        let expected = match &current {
            Some((entry, stat)) if !is_directory(stat) && !is_in_deleted_tree => {
                Expected::Unchanged(Fingerprint::capture(entry)?)
            }
            _ => Expected::Absent,
        };
        // A later chmod matters only if the revert would set the mode.
        let sets_mode = before
            .as_ref()
            .zip(after.as_ref())
            .is_some_and(|(before, after)| before.is_directory() == after.is_directory());
        if !has_state(current.as_ref(), after.as_ref(), sets_mode)? {
            if !has_state(current.as_ref(), before.as_ref(), !change.is_implicit)? {
                return Err(build_changed_error(path));
            }
            if !change.is_implicit {
                self.first_reverted_path.get_or_insert_with(|| path.clone());
            }
            return Ok(());
        }
        if is_in_deleted_tree {
            return Ok(());
        }
        if let (Some(before), Some(after)) = (before, after)
            && before.has_same_content(after)
            && !matches!(before.kind, NodeKind::Symlink(_))
        {
            if before.attributes.mode != after.attributes.mode
                || (!change.is_rewrite && before.attributes != after.attributes)
            {
                let attributes = (*before.attributes).clone();
                self.result.plan.push(Operation::SetAttributes { path: checked_path, attributes });
            }
            return Ok(());
        }
        self.has_pending_entry |= !change.is_implicit;
        if !change.is_restorable() {
            self.result.unrestorable_paths.push(path.clone());
            return Ok(());
        }

        let expected = match &current {
            Some((entry, stat)) if is_directory(stat) => {
                self.remove_directory(change, checked_path.clone(), entry, later_changes)?;
                Expected::Absent
            }
            Some(_) if before.as_ref().is_none_or(Node::is_directory) => {
                self.result.plan.push(Operation::Delete { path: checked_path.clone(), expected });
                Expected::Absent
            }
            _ => expected,
        };
        if let Some(before) = before {
            let operation = self.build_restore(change, before, checked_path, expected);
            self.result.plan.push(operation);
        }
        Ok(())
    }

    /// Removes a directory that the checkpoint created.
    fn remove_directory(
        &mut self,
        change: &EntryChange,
        path: CheckedPath,
        entry: &EntryRef,
        later_changes: &[Change],
    ) -> Result<(), Error> {
        let descendants =
            &later_changes[..later_changes.partition_point(|other| other.path().starts_with(&change.path))];
        if change.is_implicit {
            self.result.plan.push(Operation::RemoveEmptyDirectory { path });
            return Ok(());
        }
        let fingerprint = Fingerprint::capture(entry)?;
        let all_recorded = tree::visit(entry, |visit| {
            let path = visit.entry().path();
            if path == change.path || descendants.binary_search_by(|other| other.path().cmp(&path)).is_ok() {
                return Ok(());
            }
            Err(build_changed_error(&path))
        });
        let contains_move = descendants.iter().any(|other| matches!(other, Change::Move(_)));
        match all_recorded {
            Ok(()) if !contains_move => {
                self.deleted_tree = Some(change.path.clone());
                self.result.plan.push(Operation::Delete { path, expected: Expected::Unchanged(fingerprint) });
            }
            Err(error) if !contains_move && (self.is_atomic || change.before.is_some()) => return Err(error),
            _ => {
                let kept_directories = &mut self.result.kept_directories;
                if !contains_move && !kept_directories.last().is_some_and(|parent| change.path.starts_with(parent)) {
                    kept_directories.push(change.path.clone());
                }
                self.result.plan.push(Operation::RemoveEmptyDirectory { path });
            }
        }
        Ok(())
    }

    fn build_restore(
        &mut self,
        change: &EntryChange,
        before: &Node,
        path: CheckedPath,
        expected: Expected,
    ) -> Operation<'a> {
        let saved = SavedAttributes {
            attributes: (*before.attributes).clone(),
            // With the old time, a build would keep its output for the version that is reverted.
            modified_at: change.after.is_none().then_some(before.modified_at),
            is_sparse: before.as_file().is_some_and(|file| file.is_sparse),
            keeps_hard_links: change.is_rewrite,
        };
        if let NodeKind::Symlink(target) = &before.kind {
            return Operation::RestoreSymlink { path, target: target.clone(), expected, saved };
        }
        let Some(blob) = before.blob() else {
            return Operation::CreateDirectory { path, make_parents: true, saved: Some(saved) };
        };
        if let Some(link_group) = before.as_file().and_then(|file| file.link_group)
            && !change.is_rewrite
        {
            let source = self.link_sources.entry((link_group, blob.digest)).or_insert_with(|| change.path.clone());
            if *source != change.path {
                return Operation::HardLink { path, source: source.clone(), expected };
            }
        }
        let (store, restored_path) = (self.store, change.path.clone());
        let content = Content::Stream(Box::new(move |output| store.objects().write_blob(blob, output, &restored_path)));
        let file_write = FileWrite::new(path, content, expected, Codec::UTF_8);
        Operation::Write(FileWrite { attributes: AttributeSource::Saved(saved), ..file_write })
    }

    /// Accepts any prefix of the tail, since the runtime may have been killed while writing it.
    fn revert_tail(&mut self, change: &TailChange) -> Result<(), Error> {
        let TailChange { path, offset, preceding, .. } = change;
        let checked_path = self.check_path(path)?;
        let (file, size, fingerprint) = self.open_regular_file(path)?;
        let mut tail = self.store.objects().read_blob(change.tail)?;
        if !(*offset..=offset.saturating_add(tail.len() as u64)).contains(&size)
            || Blob::from_file(&file, offset.saturating_sub(preceding.size)..*offset, path, &mut hash_only)?
                != *preceding
            || !tail.starts_with(&read_range(&file, *offset, size).with_path_context("read", path)?)
        {
            return Err(build_changed_error(path));
        }
        let missing_bytes = tail.split_off((size - offset) as usize);
        if change.is_append && size > *offset {
            let expected = Expected::Unchanged(fingerprint);
            self.result.plan.push(Operation::Truncate { path: checked_path, size: *offset, expected });
        } else if !change.is_append && !missing_bytes.is_empty() {
            let content = missing_bytes.into();
            self.result.plan.push(Operation::Append { path: checked_path, content, codec: Codec::UTF_8 });
        }
        Ok(())
    }

    fn revert_splice(&mut self, change: &SpliceChange) -> Result<(), Error> {
        let &SpliceChange { ref path, offset, removed, inserted_size, after } = change;
        let checked_path = self.check_path(path)?;
        let (file, size, fingerprint) = self.open_regular_file(path)?;
        let has_blob = |blob: Blob, start: u64| {
            let end = start.saturating_add(blob.size);
            Ok::<_, Error>(end <= size && Blob::from_file(&file, start..end, path, &mut hash_only)? == blob)
        };
        if size != after.size || !has_blob(after, 0)? {
            if size.saturating_add(inserted_size) != after.size.saturating_add(removed.size)
                || !has_blob(removed, offset)?
            {
                return Err(build_changed_error(path));
            }
            self.first_reverted_path.get_or_insert_with(|| path.clone());
            return Ok(());
        }
        self.has_pending_entry = true;
        let (store, path) = (self.store, path.clone());
        let content = Content::Stream(Box::new(move |output| {
            copy_range(&file, 0..offset, output, &path)?;
            store.objects().write_blob(removed, output, &path)?;
            copy_range(&file, offset.saturating_add(inserted_size).min(size)..size, output, &path)
        }));
        let file_write = FileWrite::new(checked_path, content, Expected::Unchanged(fingerprint), Codec::UTF_8);
        self.result.plan.push(Operation::Write(file_write));
        Ok(())
    }

    /// Returns the file, its size and its fingerprint.
    fn open_regular_file(&mut self, path: &Path) -> Result<(File, u64, Fingerprint), Error> {
        let Some((entry, _)) = self.find(path)?.filter(|(_, stat)| is_regular_file(stat)) else {
            return Err(build_changed_error(path));
        };
        let fingerprint = Fingerprint::capture(&entry)?;
        let (file, stat) = entry.open_file(OFlags::RDONLY).with_path_context("read", path)?;
        Ok((file, stat.st_size as u64, fingerprint))
    }

    /// Checks a recorded path against the scope. A symlink that has replaced an ancestor is not followed.
    fn check_path(&self, path: &Path) -> Result<CheckedPath, Error> {
        if let Ok(relative_path) = path.strip_prefix(&self.workspace) {
            return self.workspace.join_unresolved(relative_path);
        }
        let checked_path = self.scope.check_unfollowed(path)?;
        if checked_path.as_ref() != path {
            return Err(build_changed_error(path));
        }
        Ok(checked_path)
    }

    fn find(&mut self, path: &Path) -> Result<Option<(EntryRef, Stat)>, Error> {
        self.entries.find(path).with_path_context("stat", path)
    }
}

/// Returns whether the `current` entry has the `expected` state. `None` is an absent entry.
fn has_state(current: Option<&(EntryRef, Stat)>, expected: Option<&Node>, compares_mode: bool) -> Result<bool, Error> {
    match (current, expected) {
        (Some((entry, stat)), Some(node)) => Ok((!compares_mode
            || stat.st_mode & 0o777 == node.attributes.mode & 0o777)
            && node.matches_content(entry, stat)?),
        _ => Ok(current.is_none() && expected.is_none()),
    }
}

fn copy_range(file: &File, range: Range<u64>, output: &mut dyn Write, path: &Path) -> Result<(), Error> {
    visit_blocks(file, range, |block, _| output.write_all(block).map(|()| true)).with_path_context("restore", path)?;
    Ok(())
}
