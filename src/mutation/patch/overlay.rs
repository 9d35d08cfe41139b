//! The files that a patch touches, before and after it. Nothing here changes the disk. Runs on the mutation thread.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::FileType;

use super::{get_removed_path, is_submodule};
use crate::bail;
use crate::edit::Validation;
use crate::edit::patch::{FileAction, FileMode, FilePatch, Hunk, PatchBody, PatchFormat, matches_blob_id, plan_hunks};
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::entry::not_regular_error;
use crate::fs::{EntryRef, Fingerprint, get_file_type};
use crate::mutation::MutationContext;
use crate::mutation::edited_content::{ContentCache, EditedContent, StoredContent, Transform};
use crate::text::Codec;
use crate::util::temp_directory::TempDirectory;
use crate::workspace::{CheckedPath, RequestContext};

/// A regular file, or a symlink, whose content is its target.
#[derive(Clone)]
pub(super) struct Node<'p> {
    pub is_symlink: bool,
    pub content: EditedContent<'p>,
    /// The file on disk from which it derives, and from which it inherits its attributes.
    pub origin: Option<CheckedPath>,
    /// Whether `content` may differ from that of `origin`.
    pub is_edited: bool,
    pub is_executable: Option<bool>,
}

/// A file or a symlink as it is on disk.
pub(super) struct Original {
    pub fingerprint: Fingerprint,
    pub content: Rc<StoredContent>,
    pub is_symlink: bool,
    pub is_executable: bool,
}

pub(super) struct PathState<'p> {
    pub path: CheckedPath,
    pub original: Option<Original>,
    pub is_directory_on_disk: bool,
    pub current: Option<Node<'p>>,
    /// The number of the last commit that changed `current`, and its value before that commit.
    previous: Option<(usize, Option<Node<'p>>)>,
}

pub(super) struct Overlay<'p> {
    pub context: &'p RequestContext,
    temp_directory: &'p TempDirectory,
    pub format: PatchFormat,
    /// `None` if the request has no `encoding`.
    pub codec: Option<Codec>,
    /// By canonical path. Bytes compare several times faster than path components.
    pub states: BTreeMap<OsString, PathState<'p>>,
    /// The paths that the patch deletes or renames, as it spells them.
    removed_names: HashSet<&'p Path>,
    /// The canonical sources of the current commit's renames that are still to come.
    pending_removals: HashSet<PathBuf>,
    remaining_files: &'p [FilePatch<'p>],
    commit_number: usize,
    cache: ContentCache,
}

impl<'p> Overlay<'p> {
    /// The caller passes each of `files`, in order, to [`Overlay::apply`].
    pub fn new(
        context: &'p MutationContext<'_>,
        files: &'p [FilePatch<'p>],
        format: PatchFormat,
        codec: Option<Codec>,
    ) -> Self {
        Self {
            context,
            temp_directory: context.services.temp_directory,
            format,
            codec,
            states: BTreeMap::new(),
            removed_names: files.iter().filter_map(get_removed_path).map(PathBuf::as_path).collect(),
            pending_removals: HashSet::new(),
            remaining_files: files,
            commit_number: 0,
            cache: ContentCache::default(),
        }
    }

    /// Returns the path that `file` creates, changes or deletes.
    pub fn apply(&mut self, file: &'p FilePatch<'p>) -> Result<CheckedPath, Error> {
        self.context.cancel.check()?;
        if file.starts_commit || self.commit_number == 0 {
            self.start_commit()?;
        }
        self.remaining_files = &self.remaining_files[1..];
        let mut path = self.check_path(&file.path)?;
        if is_submodule(file) {
            return Ok(path);
        }
        // As in every other edit, a change to a regular file's content goes through a symlink.
        if file.action == FileAction::Modify
            && file.old_mode != Some(FileMode::Symlink)
            && self.load_state(&path, true)?.current.as_ref().is_some_and(|node| node.is_symlink && !node.is_edited)
        {
            path = self.context.scope.check_symlink_target(path.as_ref())?;
        }
        match file.action {
            FileAction::Modify => {
                let node = self.get_node(&path, file)?;
                let node = self.patch_node(node, &path, file)?;
                self.set_node(&path, Some(node))?;
                // Only concatenated diffs change a file and then rename it. The rename applies to the result.
                if self.pending_removals.contains(path.as_ref()) {
                    self.load_state(&path, false)?.previous = None;
                }
            }
            FileAction::Create => {
                let node = self.create_node(&path, file)?;
                let node = self.patch_node(node, &path, file)?;
                self.set_node(&path, Some(node))?;
            }
            FileAction::Delete => {
                let node = self.get_node(&path, file)?;
                self.check_deletion(node, &path, file)?;
                self.remove_node(&path)?;
            }
            FileAction::Rename | FileAction::Copy => {
                let source = self.check_path(&file.source_path)?;
                let node = self.get_node(&source, file)?;
                let node = self.patch_node(node, &source, file)?;
                if file.action == FileAction::Rename {
                    self.remove_node(&source)?;
                }
                self.check_vacant(&path, false)?;
                self.set_node(&path, Some(node))?;
            }
        }
        Ok(path)
    }

    /// The entries of one commit do not depend on their order: one may create a path that a later one vacates.
    fn start_commit(&mut self) -> Result<(), Error> {
        self.commit_number += 1;
        self.pending_removals.clear();
        for (index, file) in self.remaining_files.iter().enumerate() {
            if index > 0 && file.starts_commit {
                break;
            }
            if file.action == FileAction::Rename {
                self.pending_removals.insert(self.check_path(&file.source_path)?.as_ref().to_owned());
            }
        }
        Ok(())
    }

    /// Does not follow a final symlink, nor one that the patch removes.
    fn check_path(&self, name: &Path) -> Result<CheckedPath, Error> {
        let scope = self.context.scope;
        if let Some(ancestor) = name.ancestors().skip(1).filter(|it| self.removed_names.contains(it)).last() {
            return scope.check_unfollowed(ancestor)?.join_unresolved(name.strip_prefix(ancestor).unwrap_or(name));
        }
        let path = scope.check_unfollowed(name)?;
        path.reject_trailing_slash()?;
        Ok(path)
    }

    /// Reads the state of `path` on first use. `reads_content` is a hint for the cache.
    fn load_state(&mut self, path: &CheckedPath, reads_content: bool) -> Result<&mut PathState<'p>, Error> {
        let key = path.as_ref().as_os_str();
        if !self.states.contains_key(key) {
            let found = self.cache.find_entry(path)?;
            let is_directory_on_disk =
                found.as_ref().is_some_and(|(_, stat)| get_file_type(stat) == FileType::Directory);
            let mut state =
                PathState { path: path.clone(), original: None, is_directory_on_disk, current: None, previous: None };
            if let Some((entry, _)) = found.filter(|_| !is_directory_on_disk) {
                let original = self.read_original(path, &entry, reads_content)?;
                state.current = Some(Node {
                    is_symlink: original.is_symlink,
                    content: EditedContent::new(original.content.clone(), None),
                    origin: Some(path.clone()),
                    is_edited: false,
                    is_executable: None,
                });
                state.original = Some(original);
            }
            self.states.insert(key.to_owned(), state);
        }
        Ok(self.states.get_mut(key).expect("the state was inserted above"))
    }

    fn read_original(&self, path: &CheckedPath, entry: &EntryRef, reads_content: bool) -> Result<Original, Error> {
        let fingerprint = Fingerprint::capture(entry)?;
        // The metadata is read after the fingerprint, like the content.
        let stat = entry.stat().with_path_context("read", path)?;
        let size_bytes = stat.st_size as u64;
        let file_type = get_file_type(&stat);
        let content = match file_type {
            FileType::Symlink => {
                StoredContent::from_bytes(entry.read_symlink().with_path_context("read", path)?.into_bytes())
            }
            FileType::RegularFile if reads_content => StoredContent::load(path, size_bytes, &self.cache)?,
            FileType::RegularFile => StoredContent::from_path(path, size_bytes, &self.cache),
            other => return Err(not_regular_error(other)).with_path_context("read", path),
        };
        let is_symlink = file_type == FileType::Symlink;
        Ok(Original { fingerprint, content: Rc::new(content), is_symlink, is_executable: stat.st_mode & 0o100 != 0 })
    }

    /// Returns the node that `file` reads: for a rename or a copy, as it was before the current commit.
    fn get_node(&mut self, path: &CheckedPath, file: &FilePatch<'_>) -> Result<Node<'p>, Error> {
        let commit_number = self.commit_number;
        let state = self.load_state(path, matches!(file.body, PatchBody::Hunks(_) | PatchBody::Binary(_)))?;
        let node = match &state.previous {
            Some((number, Some(node)))
                if *number == commit_number && matches!(file.action, FileAction::Rename | FileAction::Copy) =>
            {
                node
            }
            _ if let Some(node) = &state.current => node,
            _ if state.is_directory_on_disk => bail!("{path} is a directory. A patch names each file."),
            _ => {
                let message = format!("{path} does not exist. Check its name.");
                return Err(Error::from_kind(ErrorKind::NotFound, message).with_missing_path(path));
            }
        };
        if file.old_mode.is_some_and(|mode| (mode == FileMode::Symlink) != node.is_symlink) {
            let [actual, expected] =
                if node.is_symlink { ["symlink", "regular file"] } else { ["regular file", "symlink"] };
            bail!(Conflict, "{path} is a {actual}, and the patch expects a {expected}.");
        }
        Ok(node.clone())
    }

    fn set_node(&mut self, path: &CheckedPath, node: Option<Node<'p>>) -> Result<(), Error> {
        let commit_number = self.commit_number;
        let state = self.load_state(path, false)?;
        let replaced = std::mem::replace(&mut state.current, node);
        if state.previous.as_ref().is_none_or(|&(number, _)| number != commit_number) {
            state.previous = Some((commit_number, replaced));
        }
        Ok(())
    }

    /// Keeps a node that the current commit has put at `path`, as when two names are swapped.
    fn remove_node(&mut self, path: &CheckedPath) -> Result<(), Error> {
        let commit_number = self.commit_number;
        let is_rename_source = self.pending_removals.remove(path.as_ref());
        let previous = &self.load_state(path, false)?.previous;
        if is_rename_source && matches!(previous, Some((number, Some(_))) if *number == commit_number) {
            return Ok(());
        }
        self.set_node(path, None)
    }

    fn check_vacant(&mut self, path: &CheckedPath, allows_empty_file: bool) -> Result<(), Error> {
        if self.pending_removals.contains(path.as_ref()) {
            return Ok(());
        }
        let Some(node) = &self.load_state(path, false)?.current else { return Ok(()) };
        if allows_empty_file && !node.is_symlink && !node.is_edited && node.content.base.size_bytes == 0 {
            return Ok(());
        }
        bail!(
            Conflict,
            "The patch creates a file at {path}, which exists. Send a diff against its content, or delete it first."
        )
    }

    fn create_node(&mut self, path: &CheckedPath, file: &FilePatch<'_>) -> Result<Node<'p>, Error> {
        self.check_vacant(path, true)?;
        Ok(Node {
            is_symlink: file.new_mode == Some(FileMode::Symlink),
            content: EditedContent::new(Rc::new(StoredContent::from_bytes(Vec::new())), None),
            origin: None,
            is_edited: true,
            is_executable: None,
        })
    }

    /// Applies the content and the mode of `file`.
    fn patch_node(&self, mut node: Node<'p>, path: &CheckedPath, file: &'p FilePatch<'p>) -> Result<Node<'p>, Error> {
        if let Some(mode) = file.new_mode {
            if (mode == FileMode::Symlink) != node.is_symlink {
                bail!("The patch changes the type of {path} with a mode. Delete it and create it, as git does.");
            }
            node.is_executable = Some(mode == FileMode::Executable);
        }
        if matches!(file.body, PatchBody::Empty) {
            return Ok(node);
        }
        let base = node.content.store(path.as_ref(), &self.cache, self.temp_directory, &self.context.cancel)?;
        let transform = match &file.body {
            PatchBody::Hunks(hunks) => {
                let is_bytewise = self.codec.is_none() && hunks.iter().all(Hunk::adds_only_ascii);
                let validation = if is_bytewise { Validation::AnyBytesExceptNul } else { Validation::ValidText };
                let codec = self.codec.filter(|_| !node.is_symlink).unwrap_or(Codec::UTF_8);
                let planned = base.plan_edit(path.as_ref(), codec, validation, &self.context.cancel, |document| {
                    plan_hunks(document, hunks, self.format)
                });
                Transform::Text(planned.map_err(|error| match error.kind {
                    ErrorKind::NotText if self.codec.is_none() => error.with_hint("apply_unified_diff has `encoding`."),
                    _ => error,
                })?)
            }
            PatchBody::Binary(patch) => {
                if file.action != FileAction::Create {
                    check_blob_id(&base, path, file)?;
                }
                Transform::Binary(patch)
            }
            _ => bail!("The patch has no data for the binary file {path}. Generate it with `git diff --binary`."),
        };
        Ok(Node { content: EditedContent::new(base, Some(transform)), is_edited: true, ..node })
    }

    /// Verifies that the patch describes the content that it deletes. Codex's format has no description.
    fn check_deletion(&self, node: Node<'p>, path: &CheckedPath, file: &'p FilePatch<'p>) -> Result<(), Error> {
        if self.format == PatchFormat::Codex {
            return Ok(());
        }
        if !matches!(file.body, PatchBody::Hunks(_)) {
            let content = node.content.store(path.as_ref(), &self.cache, self.temp_directory, &self.context.cancel)?;
            if content.size_bytes == 0 && matches!(file.body, PatchBody::Empty) {
                return Ok(());
            }
            return check_blob_id(&content, path, file);
        }
        let remainder = self.patch_node(node, path, file)?.content;
        let bom_bytes = match remainder.transform.as_deref() {
            Some(Transform::Text(edit)) => edit.layout().codec.bom().len(),
            _ => 0,
        };
        let mut remaining_bytes = 0;
        remainder.write(path.as_ref(), &self.context.cancel, &mut |bytes| {
            remaining_bytes += bytes.len();
            Ok(())
        })?;
        if remaining_bytes > bom_bytes {
            bail!(Conflict, "The patch deletes {path}, which has more lines than the patch removes. Read it again.");
        }
        Ok(())
    }
}

fn check_blob_id(content: &StoredContent, path: &CheckedPath, file: &FilePatch<'_>) -> Result<(), Error> {
    let Some(blob_id) = file.old_blob_id else {
        bail!("The patch has neither the lines of {path} nor an `index` line. Generate it with `git diff --binary`.");
    };
    if !content.with_source(path.as_ref(), |source| matches_blob_id(source, content.size_bytes, blob_id))? {
        bail!(
            Conflict,
            "{path} does not have the content that the `index` line of the patch names. Generate it again."
        );
    }
    Ok(())
}
