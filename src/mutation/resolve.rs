//! Turns a plan into an ordered list of changes: it checks each operation against the file system, adds the missing
//! parent directories and stages new content. It modifies no existing entry, and runs on the mutation thread.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};

use super::checks::{
    build_conflict_error, build_missing_parent_error, check_removable_tree, check_transfer, reject_read_only,
};
use super::observer::{Effect, PlannedChange};
use super::plan::{ChangePlan, Expected, Operation, SavedAttributes, Transfer};
use super::staging::{set_executable_bits, stage_file, stage_symlink};
use super::transaction::Transaction;
use crate::bail;
use crate::error::{Error, IoContext};
use crate::fs::attributes::Attributes;
use crate::fs::copy::CopyMode;
use crate::fs::entry::not_regular_error;
use crate::fs::walk::Walk;
use crate::fs::{EntryRef, Fingerprint, get_file_type, is_directory, is_regular_file, write};
use crate::text::Codec;
use crate::workspace::git::protection::{MutationChecker, MutationKind};
use crate::workspace::{CheckedPath, Scope};

#[derive(Default)]
pub struct ResolvedPlan {
    /// In the order of execution.
    pub changes: Vec<PlannedChange>,
    /// The attributes of created directories, parents first. They are set after all changes.
    pub restored_directories: Vec<(PathBuf, SavedAttributes)>,
}

pub fn resolve_plan(
    plan: ChangePlan<'_>,
    saves_originals: bool,
    transaction: &mut Transaction<'_>,
) -> Result<ResolvedPlan, Error> {
    if !plan.is_revert {
        check_git_paths(&plan, transaction.request.scope)?;
    }
    let mut resolver = Resolver {
        transaction,
        saves_originals,
        is_revert: plan.is_revert,
        vacated_paths: HashSet::new(),
        pruned_directories: BTreeSet::new(),
        created_directories: HashSet::new(),
        staged_files: HashMap::new(),
        unsynced_paths: Vec::new(),
        resolved: ResolvedPlan::default(),
    };
    let (mut deletions, mut moves, mut creations) = (Vec::new(), Vec::new(), Vec::new());
    let mut prunable_directories = BTreeSet::new();
    for operation in plan.operations {
        match operation {
            Operation::Delete { path, expected } => deletions.push((path, expected)),
            Operation::RemoveEmptyDirectory { path } => _ = prunable_directories.insert(path.as_ref().to_owned()),
            Operation::Move(transfer) => moves.push(transfer),
            operation => creations.push(operation),
        }
    }
    creations.sort_by(|first, second| first.target().as_ref().cmp(second.target().as_ref()));
    if let Some([operation, _]) = creations.array_windows().find(|[a, b]| a.target().as_ref() == b.target().as_ref()) {
        bail!("The request changes {} twice. Combine the two changes.", operation.target());
    }

    let removed_paths = deletions.iter().map(|(path, _)| path).chain(moves.iter().map(|transfer| &transfer.source));
    let targets = creations.iter().map(Operation::target).chain(moves.iter().map(|transfer| &transfer.target));
    resolver.select_pruned_directories(prunable_directories, removed_paths, targets)?;
    for (path, expected) in &deletions {
        resolver.resolve_deletion(path, expected)?;
    }
    // A move may need the name of a pruned directory, or may be what empties it.
    let source_ancestors: HashSet<&Path> =
        moves.iter().flat_map(|transfer| transfer.source.as_ref().ancestors()).collect();
    resolver.prune_directories(|directory| !source_ancestors.contains(directory))?;
    for transfer in &moves {
        resolver.resolve_move(transfer)?;
    }
    resolver.prune_directories(|_| true)?;
    for operation in creations {
        resolver.transaction.request.cancel.check()?;
        resolver.resolve_creation(operation)?;
    }
    resolver.transaction.sync_paths(&resolver.unsynced_paths, write::sync_tree)?;
    Ok(resolver.resolved)
}

fn check_git_paths(plan: &ChangePlan<'_>, scope: &Scope) -> Result<(), Error> {
    let mut checker = MutationChecker::new(scope);
    for operation in &plan.operations {
        let kind = match operation {
            Operation::Delete { .. } | Operation::RemoveEmptyDirectory { .. } => MutationKind::Removal,
            Operation::Move(_) | Operation::Copy { .. } | Operation::Symlink { .. } => MutationKind::Tree,
            _ => MutationKind::Entry,
        };
        checker.check_path(operation.target().as_ref(), kind)?;
        if let Operation::Move(transfer) = operation {
            checker.check_path(transfer.source.as_ref(), MutationKind::Removal)?;
        }
    }
    Ok(())
}

struct Resolver<'t, 'r> {
    transaction: &'t mut Transaction<'r>,
    saves_originals: bool,
    is_revert: bool,
    /// The paths that the changes so far remove or move away.
    vacated_paths: HashSet<PathBuf>,
    /// The directories that the plan empties and removes.
    pruned_directories: BTreeSet<PathBuf>,
    created_directories: HashSet<PathBuf>,
    /// The staged file for each path that is written.
    staged_files: HashMap<PathBuf, PathBuf>,
    /// Staged entries that must be on disk before they replace anything.
    unsynced_paths: Vec<PathBuf>,
    resolved: ResolvedPlan,
}

/// A path whose precondition has been checked.
pub struct Target {
    pub path: PathBuf,
    pub existing: Option<(EntryRef, Stat)>,
    fingerprint: Option<Fingerprint>,
    pub stable_ancestor: PathBuf,
}

impl Resolver<'_, '_> {
    fn select_pruned_directories<'p>(
        &mut self,
        candidates: BTreeSet<PathBuf>,
        removed_paths: impl Iterator<Item = &'p CheckedPath>,
        targets: impl Iterator<Item = &'p CheckedPath>,
    ) -> Result<(), Error> {
        if candidates.is_empty() {
            return Ok(());
        }
        let removed_paths: HashSet<&Path> = removed_paths.map(AsRef::as_ref).collect();
        let needed_paths: HashSet<&Path> = targets.flat_map(|path| path.as_ref().ancestors().skip(1)).collect();
        let scope = self.transaction.request.scope;
        for path in candidates.into_iter().rev() {
            let is_protected = scope.allowed().iter().chain(&scope.home().user).any(|kept| kept.starts_with(&path));
            if is_protected || needed_paths.contains(&*path) || removed_paths.contains(&*path) {
                continue;
            }
            let Some((entry, _)) = self.transaction.find(&path)? else { continue };
            let Ok(children) = entry.open_directory().and_then(Walk::new) else { continue };
            let mut child_paths = children.map(|child| child.entry.path());
            if child_paths.all(|child| removed_paths.contains(&*child) || self.pruned_directories.contains(&child)) {
                self.pruned_directories.insert(path);
            }
        }
        Ok(())
    }

    fn prune_directories(&mut self, is_ready: impl Fn(&Path) -> bool) -> Result<(), Error> {
        for path in self.pruned_directories.clone().into_iter().rev() {
            if is_ready(&path)
                && let existing @ Some(_) = self.find_existing(&path)?
            {
                let stable_ancestor = self.find_unpruned_ancestor(&path);
                self.vacated_paths.insert(path.clone());
                let target = Target { path, existing, fingerprint: None, stable_ancestor };
                self.push(target, Effect::RemoveEmptyDirectory, None);
            }
        }
        Ok(())
    }

    fn resolve_deletion(&mut self, path: &CheckedPath, expected: &Expected) -> Result<(), Error> {
        self.transaction.request.scope.check_removable(path)?;
        let Some((entry, stat)) = self.find_existing(path.as_ref())? else {
            return Err(build_conflict_error(path.as_ref()));
        };
        check_removable_tree(&entry, self.is_revert)?;
        let existing = Some((entry, stat));
        let fingerprint = self.check_expected(path, existing.as_ref(), expected)?;
        let path = path.as_ref().to_owned();
        let target = Target { stable_ancestor: self.find_unpruned_ancestor(&path), path, existing, fingerprint };
        self.vacated_paths.insert(target.path.clone());
        self.push(target, Effect::Remove, is_regular_file(&stat).then_some(Codec::UTF_8));
        Ok(())
    }

    fn resolve_move(&mut self, transfer: &Transfer) -> Result<(), Error> {
        self.transaction.request.scope.check_removable(&transfer.source)?;
        let target = self.resolve_transfer_target(transfer)?;
        let source = transfer.source.as_ref().to_owned();
        self.vacated_paths.insert(source.clone());
        let source_ancestor = self.find_unpruned_ancestor(&source);
        self.push(target, Effect::Move { source, source_ancestor }, None);
        Ok(())
    }

    fn resolve_copy(&mut self, transfer: &Transfer, follows_symlinks: bool) -> Result<(), Error> {
        let mut target = self.resolve_transfer_target(transfer)?;
        // A read-only directory cannot be renamed into another parent, so the copy is staged in its final parent.
        for parent in &self.resolved.changes {
            let directory = self.transaction.open(&parent.path)?;
            self.transaction.create_directory(&directory, 0o777, true)?;
            target.stable_ancestor = parent.path.clone();
        }
        let scope = self.transaction.request.scope;
        let resolve_symlink =
            |path: &Path| scope.check_symlink_target(path)?.open_entry().with_path_context("follow", path);
        let mode = if follows_symlinks { CopyMode::FollowSymlinks(&resolve_symlink) } else { CopyMode::Copy };
        let source = self.transaction.open(transfer.source.as_ref())?;
        let staged = self.transaction.stage_copy(&source, &target.stable_ancestor, mode)?.path();
        if target.existing.is_some() {
            self.unsynced_paths.push(staged.clone());
        }
        self.push(target, Effect::Install { staged }, None);
        Ok(())
    }

    fn resolve_transfer_target(&mut self, transfer: &Transfer) -> Result<Target, Error> {
        let existing = self.find_existing(transfer.target.as_ref())?;
        check_transfer(self.transaction.request.scope, transfer, existing.as_ref().map(|(_, stat)| stat))?;
        match &existing {
            Some((entry, stat)) if !is_regular_file(stat) => check_removable_tree(entry, self.is_revert)?,
            Some((entry, stat)) if !self.is_revert => reject_read_only(entry, stat)?,
            _ => {}
        }
        self.build_target(&transfer.target, existing, &Expected::Any, transfer.make_parents)
    }

    fn resolve_creation(&mut self, operation: Operation<'_>) -> Result<(), Error> {
        match operation {
            Operation::Write(file_write) => {
                let target =
                    self.resolve_file_target(&file_write.path, &file_write.expected, file_write.make_parents)?;
                let effect = stage_file(self.transaction, &target, &file_write)?;
                if let Effect::Install { staged } | Effect::Rewrite { staged, is_in_place: false, .. } = &effect {
                    self.staged_files.insert(target.path.clone(), staged.clone());
                    self.unsynced_paths.push(staged.clone());
                }
                self.push(target, effect, Some(file_write.codec));
            }
            Operation::Append { path, content, codec } => {
                let mut bytes = Vec::new();
                content.write_to(&mut bytes, path.as_ref())?;
                let target = self.resolve_existing_target(&path)?;
                self.push(target, Effect::Append { bytes }, Some(codec));
            }
            Operation::Truncate { path, size, expected } => {
                let target = self.resolve_file_target(&path, &expected, false)?;
                self.push(target, Effect::Truncate { size }, Some(Codec::UTF_8));
            }
            Operation::CreateDirectory { path, make_parents, saved } => {
                let existing = self.find_existing(path.as_ref())?;
                let target = self.build_target(&path, existing, &Expected::Absent, make_parents)?;
                let mode = if saved.is_some() { 0o700 } else { 0o777 };
                self.resolved.restored_directories.extend(saved.map(|saved| (target.path.clone(), saved)));
                // A move may have added the directory already, as a missing parent.
                if self.created_directories.insert(target.path.clone()) {
                    self.push(target, Effect::CreateDirectory { is_implicit: false, mode }, None);
                }
            }
            Operation::HardLink { path, source, expected } => self.resolve_hard_link(&path, &source, &expected)?,
            Operation::Symlink { path, target, expected } => self.resolve_symlink(&path, &target, &expected, None)?,
            Operation::RestoreSymlink { path, target, expected, saved } => {
                self.resolve_symlink(&path, &target, &expected, Some(&saved))?;
            }
            Operation::Copy { transfer, follows_symlinks } => self.resolve_copy(&transfer, follows_symlinks)?,
            Operation::SetAttributes { path, attributes } => {
                let target = self.resolve_existing_target(&path)?;
                self.push(target, Effect::SetAttributes { attributes }, None);
            }
            Operation::SetExecutable { path, is_executable } => {
                let (file, stat) = path.open_file()?;
                let mut attributes = Attributes::read(file, &stat).with_path_context("read", &path)?;
                attributes.mode = set_executable_bits(attributes.mode, Some(is_executable));
                self.resolve_creation(Operation::SetAttributes { path, attributes })?;
            }
            Operation::Delete { .. } | Operation::RemoveEmptyDirectory { .. } | Operation::Move(_) => {
                unreachable!("removals and moves are resolved before creations")
            }
        }
        Ok(())
    }

    fn resolve_symlink(
        &mut self,
        path: &CheckedPath,
        symlink_target: &Path,
        expected: &Expected,
        saved: Option<&SavedAttributes>,
    ) -> Result<(), Error> {
        let target = self.resolve_file_target(path, expected, true)?;
        let staged = stage_symlink(self.transaction, &target, symlink_target, saved)?;
        self.push(target, Effect::Install { staged }, None);
        Ok(())
    }

    fn resolve_hard_link(&mut self, path: &CheckedPath, source: &Path, expected: &Expected) -> Result<(), Error> {
        let target = self.resolve_file_target(path, expected, true)?;
        let Some(staged_source) = self.staged_files.get(source) else {
            bail!(Internal, "The plan links {path} to {}, which it does not write.", source.display());
        };
        let staged_source = self.transaction.open(staged_source)?;
        let staged = self.transaction.allocate_temporary(&target.stable_ancestor)?;
        write::create_hard_link(&staged_source, &staged).with_path_context("create", path)?;
        self.push(target, Effect::Install { staged: staged.path() }, None);
        Ok(())
    }

    /// Resolves a path that is absent, a regular file or a symlink.
    fn resolve_file_target(
        &mut self,
        path: &CheckedPath,
        expected: &Expected,
        make_parents: bool,
    ) -> Result<Target, Error> {
        path.reject_trailing_slash()?;
        let existing = self.find_existing(path.as_ref())?;
        if let Some((entry, stat)) = &existing {
            match get_file_type(stat) {
                FileType::RegularFile if !self.is_revert => reject_read_only(entry, stat)?,
                FileType::RegularFile | FileType::Symlink => {}
                other => return Err(not_regular_error(other)).with_path_context("write", path),
            }
        }
        self.build_target(path, existing, expected, make_parents)
    }

    /// Resolves a path that must exist, for a change that destroys none of its content.
    fn resolve_existing_target(&mut self, path: &CheckedPath) -> Result<Target, Error> {
        let existing @ Some(_) = self.find_existing(path.as_ref())? else {
            return Err(build_conflict_error(path.as_ref()));
        };
        let stable_ancestor = self.find_unpruned_ancestor(path.as_ref());
        Ok(Target { path: path.as_ref().into(), existing, fingerprint: None, stable_ancestor })
    }

    fn build_target(
        &mut self,
        path: &CheckedPath,
        existing: Option<(EntryRef, Stat)>,
        expected: &Expected,
        make_parents: bool,
    ) -> Result<Target, Error> {
        let fingerprint = self.check_expected(path, existing.as_ref(), expected)?;
        let stable_ancestor = match &existing {
            Some((entry, _)) => entry.directory().path().to_owned(),
            None => self.add_missing_parents(path.as_ref(), make_parents)?,
        };
        Ok(Target { path: path.as_ref().into(), existing, fingerprint, stable_ancestor })
    }

    /// Checks the precondition, and returns the fingerprint that keeps it true until the change is applied.
    fn check_expected(
        &self,
        path: &CheckedPath,
        existing: Option<&(EntryRef, Stat)>,
        expected: &Expected,
    ) -> Result<Option<Fingerprint>, Error> {
        match (expected, existing) {
            (Expected::Any | Expected::Absent, None) => Ok(None),
            (Expected::Any, Some((entry, _))) => self.saves_originals.then(|| Fingerprint::capture(entry)).transpose(),
            (Expected::Absent, Some(_)) => bail!(Conflict, "Cannot create {path}: it already exists."),
            (Expected::Unchanged(fingerprint), Some(_)) => Ok(Some(*fingerprint)),
            (Expected::Unchanged(_), None) => Err(build_conflict_error(path.as_ref())),
        }
    }

    /// Adds a change for each missing ancestor of `path`, and returns the nearest ancestor that exists.
    fn add_missing_parents(&mut self, path: &Path, make_parents: bool) -> Result<PathBuf, Error> {
        let mut missing_parents = Vec::new();
        let mut stable_ancestor = Path::new("/");
        for ancestor in path.ancestors().skip(1) {
            if self.created_directories.contains(ancestor) {
                continue;
            }
            match self.find_existing(ancestor)? {
                Some((_, stat)) if is_directory(&stat) => {
                    stable_ancestor = ancestor;
                    break;
                }
                Some(_) => {
                    bail!(Conflict, "Cannot create {}: {} is not a directory.", path.display(), ancestor.display())
                }
                None if self.transaction.request.scope.allowed().iter().any(|root| root == ancestor) => {
                    bail!(NotFound, "Cannot create {}: {} no longer exists.", path.display(), ancestor.display());
                }
                None if !make_parents => return Err(build_missing_parent_error(path)),
                None => missing_parents.push(ancestor),
            }
        }
        for parent in missing_parents.into_iter().rev() {
            self.created_directories.insert(parent.into());
            let stable_ancestor = stable_ancestor.into();
            let target = Target { path: parent.into(), existing: None, fingerprint: None, stable_ancestor };
            self.push(target, Effect::CreateDirectory { is_implicit: true, mode: 0o777 }, None);
        }
        Ok(stable_ancestor.into())
    }

    /// Returns the entry that is at `path` after the removals and moves so far.
    fn find_existing(&mut self, path: &Path) -> Result<Option<(EntryRef, Stat)>, Error> {
        if !self.vacated_paths.is_empty() && path.ancestors().any(|ancestor| self.vacated_paths.contains(ancestor)) {
            return Ok(None);
        }
        self.transaction.find(path)
    }

    fn find_unpruned_ancestor(&self, path: &Path) -> PathBuf {
        path.ancestors().skip(1).find(|ancestor| !self.pruned_directories.contains(*ancestor)).unwrap_or(path).into()
    }

    fn push(&mut self, target: Target, effect: Effect, codec: Option<Codec>) {
        let Target { path, existing, fingerprint, stable_ancestor } = target;
        let existing = existing.map(|(_, stat)| stat);
        self.resolved.changes.push(PlannedChange { path, existing, effect, codec, fingerprint, stable_ancestor });
    }
}
