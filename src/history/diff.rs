//! The handler of `get_diff`: for each path that a range of checkpoints changed, the unified diff from its state before
//! them to its current state. It runs on a pool thread, or on the main thread of a subcommand.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};

use super::History;
use super::checkpoint::{Change, Checkpoint};
use super::format_1::Manifest;
use super::node::{Node, NodeKind};
use super::store::{LockedStore, RecordKind, RecordName};
use super::summary::format_path;
use crate::bail;
use crate::error::{Error, IoContext};
use crate::fs::content::read_range;
use crate::fs::tree::replace_root;
use crate::fs::{EntryCache, get_file_type};
use crate::protocol::history::GetDiff;
use crate::text::Codec;
use crate::text::diff::Diff;
use crate::workspace::RequestContext;

/// A larger file is only named.
const MAX_DIFFED_BYTES: u64 = 8 << 20;

/// Passes the diff of each file to `emit`.
pub fn get_diff(
    request: GetDiff,
    context: &RequestContext,
    history: &History,
    emit: &mut dyn FnMut(&str),
) -> Result<(), Error> {
    let filter = request.path.as_deref().map(|path| context.scope.check_unfollowed(path)).transpose()?;
    let is_selected = |path: &Path| filter.as_ref().is_none_or(|filter| path.starts_with(filter));
    let mut is_empty = true;
    if let Some(store) = history.lock_existing_store(&context.cancel)? {
        let mut timeline = Timeline::default();
        for name in select_checkpoints(&store, request.since, context, emit)? {
            context.cancel.check()?;
            timeline.add_checkpoint(match name.kind {
                RecordKind::Format1Checkpoint { .. } => {
                    Manifest::load(&store.get_record_path(name))?.convert(&store, name.id)?
                }
                _ => Checkpoint::load(&store.get_record_path(name))?.changes,
            });
        }
        for (source, target) in
            timeline.moves.iter().filter(|(source, target)| is_selected(source) || is_selected(target))
        {
            is_empty = false;
            emit(&format!(
                "rename {} to {}",
                format_path(source, store.workspace),
                format_path(target, store.workspace)
            ));
        }
        let mut entries = EntryCache::default();
        let replaced = timeline.replaced.iter().map(|(path, original)| (path, original, false));
        for (path, original, exists) in
            replaced.chain(timeline.originals.iter().map(|(path, original)| (path, original, true)))
        {
            context.cancel.check()?;
            // Another client may have had a wider scope.
            if !is_selected(path) || !context.scope.is_tree_readable(path) {
                continue;
            }
            let current = if exists { read_current(&mut entries, path)? } else { None };
            if let Some(Some(node)) = &original.base
                && original.patches.is_empty()
                && node.as_file().is_some_and(|file| file.size > MAX_DIFFED_BYTES || file.digest.is_none())
                && let Ok(Some((entry, stat))) = entries.find(path)
                && stat.st_mode & 0o7777 == node.attributes.mode
                && node.matches_content(&entry, &stat)?
            {
                continue;
            }
            let previous = original.reconstruct(&store, current.as_ref())?;
            if let Some(text) =
                format_file_diff(&format_path(path, store.workspace), previous.as_ref(), current.as_ref())
            {
                is_empty = false;
                emit(&text);
            }
        }
        // Converting a checkpoint in format 1 has added objects.
        store.objects().roll_back();
    } else if let Some(id) = request.since {
        bail!(NotFound, "`since` is {id}, but there are no checkpoints.");
    }
    if is_empty {
        emit("No changes.");
    }
    Ok(())
}

/// Returns the checkpoints from `since` on, or those since the client connected, oldest first.
fn select_checkpoints(
    store: &LockedStore<'_>,
    since: Option<u64>,
    context: &RequestContext,
    emit: &mut dyn FnMut(&str),
) -> Result<Vec<RecordName>, Error> {
    let mut names = store.list_records()?;
    names.retain(|name| !name.is_redo());
    if let Some(id) = since {
        let Some(index) = names.iter().position(|name| name.id == id) else {
            bail!(NotFound, "`since` is {id}, but that checkpoint does not exist or is undone. List the checkpoints.");
        };
        return Ok(names.split_off(index));
    }
    let Some(client) = &context.metadata.client else { return Ok(names) };
    let connected_at = jiff::Timestamp::try_from(client.connected_at).unwrap_or_default().as_microsecond();
    if store.read_last_evicted_time().is_some_and(|time| time >= connected_at) {
        emit("[The oldest changes since this client connected were evicted from the history, and are missing.]");
    }
    names.retain(|&name| store.load_header(name).is_ok_and(|header| header.recorded_at >= connected_at));
    Ok(names)
}

#[derive(Default)]
struct Timeline {
    /// By the path that each entry has now.
    originals: BTreeMap<PathBuf, Original>,
    /// The entries that a move replaced.
    replaced: Vec<(PathBuf, Original)>,
    moves: Vec<(PathBuf, PathBuf)>,
}

/// How to reconstruct the first state of an entry.
#[derive(Default)]
struct Original {
    /// The partial changes that precede `base`, oldest first.
    patches: Vec<Change>,
    /// The earliest completely recorded state, in which `None` is an absent entry. Without one, the current state.
    base: Option<Option<Node>>,
}

/// The content of a file, or the target of a symlink.
#[derive(Clone, PartialEq)]
struct Version {
    /// With the file type, as git prints it.
    mode: u32,
    /// `None` if it is too large, or was not saved.
    bytes: Option<Vec<u8>>,
}

impl Timeline {
    fn add_checkpoint(&mut self, changes: Vec<Change>) {
        let mut moves = Vec::new();
        for change in changes {
            if let Change::Move(change) = change {
                moves.push((change.source, change.target));
                continue;
            }
            let original = self.originals.entry(change.path().into()).or_default();
            match change {
                _ if original.base.is_some() => {}
                Change::Entry(change) => original.base = Some(change.before),
                patch => original.patches.push(patch),
            }
        }
        for (source, target) in moves {
            self.replaced.extend(self.originals.extract_if(.., |path, _| path.starts_with(&target)));
            let moved: Vec<_> = self.originals.extract_if(.., |path, _| path.starts_with(&source)).collect();
            self.originals
                .extend(moved.into_iter().map(|(path, original)| (replace_root(&path, &source, &target), original)));
            self.moves.push((source, target));
        }
    }
}

impl Original {
    fn reconstruct(&self, store: &LockedStore<'_>, current: Option<&Version>) -> Result<Option<Version>, Error> {
        let mut version = match &self.base {
            None => current.cloned(),
            Some(None) => None,
            Some(Some(node)) => read_saved(store, node)?,
        };
        for patch in self.patches.iter().rev() {
            let Version { mode, bytes } = version.unwrap_or(Version { mode: 0o100644, bytes: None });
            let (offset, inserted_size, removed) = match patch {
                Change::Tail(tail) if tail.is_append => (tail.offset, tail.tail.size, None),
                Change::Tail(tail) => (tail.offset, 0, Some(tail.tail)),
                Change::Splice(splice) => (splice.offset, splice.inserted_size, Some(splice.removed)),
                Change::Entry(_) | Change::Move(_) => unreachable!("only partial changes are patches"),
            };
            let mut bytes = bytes.filter(|bytes| {
                offset + inserted_size <= bytes.len() as u64
                    && removed.is_none_or(|blob| blob.size <= MAX_DIFFED_BYTES)
                    && !matches!(patch, Change::Splice(splice) if !splice.after.matches(bytes))
            });
            if let Some(bytes) = &mut bytes {
                let removed_bytes =
                    removed.map(|blob| store.objects().read_blob(blob)).transpose()?.unwrap_or_default();
                bytes.splice(offset as usize..(offset + inserted_size) as usize, removed_bytes);
            }
            version = Some(Version { mode, bytes });
        }
        Ok(version)
    }
}

fn read_saved(store: &LockedStore<'_>, node: &Node) -> Result<Option<Version>, Error> {
    Ok(match &node.kind {
        NodeKind::Directory => None,
        NodeKind::Symlink(target) => Some(build_symlink_version(target)),
        NodeKind::File(_) => {
            let mut objects = store.objects();
            let blob = node.blob().filter(|&blob| blob.size <= MAX_DIFFED_BYTES && objects.contains_blob(blob));
            let bytes = blob.map(|blob| objects.read_blob(blob)).transpose()?;
            Some(Version { mode: FileType::RegularFile.as_raw_mode() | node.attributes.mode, bytes })
        }
    })
}

fn read_current(entries: &mut EntryCache, path: &Path) -> Result<Option<Version>, Error> {
    let Some((entry, stat)) = entries.find(path).with_path_context("stat", path)? else { return Ok(None) };
    Ok(match get_file_type(&stat) {
        FileType::Symlink => Some(build_symlink_version(&entry.read_symlink_path().with_path_context("read", path)?)),
        FileType::RegularFile => {
            let size = stat.st_size as u64;
            let read_file = || read_range(&entry.open_file(OFlags::RDONLY).ok()?.0, 0, size).ok();
            Some(Version { mode: stat.st_mode, bytes: if size <= MAX_DIFFED_BYTES { read_file() } else { None } })
        }
        _ => None,
    })
}

fn build_symlink_version(target: &Path) -> Version {
    Version { mode: FileType::Symlink.as_raw_mode(), bytes: Some(target.as_os_str().as_encoded_bytes().into()) }
}

/// Returns `None` if the two versions are equal.
fn format_file_diff(name: &str, previous: Option<&Version>, current: Option<&Version>) -> Option<String> {
    if previous == current && previous.is_none_or(|version| version.bytes.is_some()) {
        return None;
    }
    let format_name =
        |prefix, version: Option<&Version>| version.map_or("/dev/null".into(), |_| format!("{prefix}/{name}"));
    let mut lines = vec![format!("--- {}", format_name("a", previous)), format!("+++ {}", format_name("b", current))];
    if let (Some(previous), Some(current)) = (previous, current)
        && previous.mode != current.mode
    {
        lines.push(format!("[mode {:o} to {:o}]", previous.mode, current.mode));
    }
    let [old_bytes, new_bytes] =
        [previous, current].map(|version| version.map_or(Some(&[][..]), |version| version.bytes.as_deref()));
    match (old_bytes, new_bytes) {
        (Some(old), Some(new)) if old == new => {}
        (Some(old), Some(new)) => lines.push(match (Codec::UTF_8.decode_file(old), Codec::UTF_8.decode_file(new)) {
            (Ok((old_text, _)), Ok((new_text, _))) => match Diff::between(&old_text, &new_text) {
                diff if diff.text.is_empty() => "[only the line endings or the encoding differ]".into(),
                diff => diff.into_display_text(),
            },
            _ => format!("[not UTF-8 text: {} to {} bytes]", old.len(), new.len()),
        }),
        _ => lines.push("[no diff: a version is larger than 8 MiB, or was not saved]".into()),
    }
    Some(lines.join("\n"))
}
