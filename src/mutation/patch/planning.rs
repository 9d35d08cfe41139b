//! Converts the final state of a patch's overlay into one plan. Runs on the mutation thread.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use super::overlay::{Node, Original, Overlay, PathState};
use crate::bail;
use crate::edit::patch::PatchFormat;
use crate::error::Error;
use crate::mutation::{AttributeSource, ChangePlan, Expected, FileWrite, Operation, Transfer, open_writable_file};
use crate::text::Codec;

const MAX_SYMLINK_TARGET_BYTES: usize = 4095;

impl<'p> Overlay<'p> {
    /// Also returns the number of paths that change.
    pub fn into_plan(self) -> Result<(ChangePlan<'p>, usize), Error> {
        let mut plan = ChangePlan::default();
        let mut path_count = 0;
        let mut moved_paths = HashSet::new();
        for state in self.states.values() {
            let Some(node) = &state.current else { continue };
            let operation = match self.find_movable_source(state, node) {
                Some(source) if moved_paths.insert(source.path.as_ref()) => {
                    let [source, target] = [source, state].map(|state| state.path.clone());
                    Some(Operation::Move(Transfer { source, target, overwrite: false, make_parents: true }))
                }
                _ => self.plan_node(state, node)?,
            };
            if let Some(operation) = operation {
                self.check_hierarchy(state)?;
                plan.push(operation);
                path_count += 1;
            }
        }
        let mut pruned_directories = BTreeSet::new();
        for state in self.states.values() {
            let (Some(original), None) = (&state.original, &state.current) else { continue };
            path_count += 1;
            if !moved_paths.contains(state.path.as_ref()) {
                let expected = Expected::Unchanged(original.fingerprint);
                plan.push(Operation::Delete { path: state.path.clone(), expected });
            }
            for ancestor in state.path.as_ref().ancestors().skip(1) {
                if self.is_pruned(ancestor) {
                    pruned_directories.insert(ancestor);
                }
            }
        }
        let scope = self.context.scope;
        for directory in pruned_directories {
            if let Ok(path) = scope.check_unfollowed(directory)
                && scope.check_removable(&path).is_ok()
            {
                plan.push(Operation::RemoveEmptyDirectory { path });
            }
        }
        Ok((plan, path_count))
    }

    /// Rejects a change to a read-only file, as applying the plan would.
    pub fn check_writable(&self) -> Result<(), Error> {
        for state in self.states.values() {
            if let (Some(Original { is_symlink: false, .. }), Some(Node { is_edited: true, .. })) =
                (&state.original, &state.current)
            {
                open_writable_file(&state.path)?;
            }
        }
        Ok(())
    }

    /// git removes every directory that a patch empties. Otherwise only one that becomes a file is removed.
    fn is_pruned(&self, directory: &Path) -> bool {
        self.format == PatchFormat::Unified || directory.ancestors().any(|path| self.has_node(path))
    }

    fn has_node(&self, path: &Path) -> bool {
        self.states.get(path.as_os_str()).is_some_and(|state| state.current.is_some())
    }

    /// Returns the source of `node` if a plain rename produces it, which reads no content.
    fn find_movable_source(&self, state: &PathState<'p>, node: &Node<'p>) -> Option<&PathState<'p>> {
        let source = self.states.get(node.origin.as_ref()?.as_ref().as_os_str())?;
        let is_target_free = state.original.is_none()
            && !state.is_directory_on_disk
            && !state.path.as_ref().ancestors().skip(1).any(|ancestor| self.states.contains_key(ancestor.as_os_str()));
        let is_source_free =
            source.current.is_none() && !source.path.as_ref().ancestors().any(|ancestor| self.has_node(ancestor));
        (is_target_free && is_source_free && !node.is_edited && node.is_executable.is_none()).then_some(source)
    }

    fn check_hierarchy(&self, state: &PathState<'p>) -> Result<(), Error> {
        let path = &state.path;
        if let Some(ancestor) = path.as_ref().ancestors().skip(1).find(|ancestor| self.has_node(ancestor)) {
            bail!(Conflict, "The patch writes {path}, but {} is a file or a symlink in it.", ancestor.display());
        }
        let mut descendants = self.states.range(path.as_ref().join("").into_os_string()..);
        if state.is_directory_on_disk
            && !descendants.next().is_some_and(|(_, next)| next.path.as_ref().starts_with(path))
        {
            bail!(Conflict, "The patch creates a file at {path}, which is a directory.");
        }
        Ok(())
    }

    /// Returns `None` if `node` is what the disk has.
    fn plan_node(&self, state: &PathState<'p>, node: &Node<'p>) -> Result<Option<Operation<'p>>, Error> {
        let path = state.path.clone();
        let cancel = &self.context.cancel;
        let has_own_origin =
            node.origin.as_ref().is_some_and(|origin| origin.as_ref().as_os_str() == path.as_ref().as_os_str());
        let mut expected = Expected::Absent;
        if let Some(original) = &state.original {
            expected = Expected::Unchanged(original.fingerprint);
            if has_own_origin && (!node.is_edited || node.content.equals(&original.content, path.as_ref(), cancel)?) {
                let changed_bit = node.is_executable.filter(|&bit| bit != original.is_executable && !node.is_symlink);
                return Ok(changed_bit.map(|is_executable| Operation::SetExecutable { path, is_executable }));
            }
        }
        if node.is_symlink {
            let mut target = Vec::new();
            node.content.write(path.as_ref(), cancel, &mut |bytes| {
                target.extend(bytes.iter().take(MAX_SYMLINK_TARGET_BYTES + 1 - target.len()));
                Ok(())
            })?;
            if target.is_empty() || target.len() > MAX_SYMLINK_TARGET_BYTES || target.contains(&0) {
                bail!("The patch gives the symlink {path} a target that is empty, too long or has a NUL.");
            }
            return Ok(Some(Operation::Symlink { path, target: OsString::from_vec(target).into(), expected }));
        }
        let attributes = match &node.origin {
            Some(origin) if !has_own_origin => AttributeSource::OtherFile(origin.clone()),
            _ => AttributeSource::ReplacedFile,
        };
        let content = node.content.clone().into_stream(path.as_ref(), cancel);
        let write = FileWrite::new(path, content, expected, self.codec.unwrap_or(Codec::UTF_8));
        Ok(Some(Operation::Write(FileWrite { attributes, is_executable: node.is_executable, ..write })))
    }
}
