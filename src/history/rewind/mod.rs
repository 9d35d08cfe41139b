//! Saves each file before the first change to it, into the checkpoint that the terminal UI has open for `/rewind`. It
//! runs on the pool thread of the request.

mod open_checkpoint;
mod run_files;

use std::path::Path;

use rustix::fs::{FileType, OFlags};

pub(super) use self::open_checkpoint::ActiveRun;
use self::open_checkpoint::OpenCheckpoint;
use super::checkpoint::Change;
use super::store::LockedStore;
use crate::cancel::CancellationToken;
use crate::error::{Error, IoContext};
use crate::fs::copy::copy_content;
use crate::fs::tree::{self, Visit, replace_root};
use crate::fs::{EntryCache, EntryRef};
use crate::mutation::{ChangeObserver, Effect, PlannedChange, RequestObserver};
use crate::protocol::changes::MutationResponse;
use crate::workspace::{RequestContext, Scope};

pub struct RewindCheckpoints;

impl ChangeObserver for RewindCheckpoints {
    fn begin_request<'a>(
        &'a self,
        request: &'a RequestContext,
    ) -> Result<Option<Box<dyn RequestObserver + 'a>>, Error> {
        let run = ActiveRun::find(request.scope, request.metadata.current_run.as_deref());
        let run =
            run.map_err(|error| error.with_prefix("Nothing was changed, since the checkpoint could not be saved."))?;
        Ok(run.map(|run| Box::new(RewindRecorder { request, run, checkpoint: None }) as Box<dyn RequestObserver>))
    }
}

struct RewindRecorder<'a> {
    request: &'a RequestContext,
    run: ActiveRun,
    checkpoint: Option<OpenCheckpoint>,
}

impl RequestObserver for RewindRecorder<'_> {
    fn saves_originals(&self) -> bool {
        true
    }

    fn prepare(&mut self, changes: &[PlannedChange]) -> Result<(), Error> {
        let checkpoint = self.checkpoint.insert(self.run.lock(self.request.scope, &self.request.cancel)?);
        let mut entries = EntryCache::default();
        let mut open = |path: &Path| entries.open(path).with_path_context("read", path);
        // The format has only the content of regular files.
        for change in changes {
            let incoming = match &change.effect {
                Effect::CreateDirectory { .. } | Effect::RemoveEmptyDirectory | Effect::SetAttributes { .. } => {
                    continue;
                }
                Effect::Move { source, .. } => {
                    save_tree(checkpoint, &open(source)?)?;
                    Some(source)
                }
                Effect::Install { staged } => Some(staged),
                Effect::Remove | Effect::Rewrite { .. } | Effect::Append { .. } | Effect::Truncate { .. } => None,
            };
            if change.existing.is_some() {
                save_tree(checkpoint, &open(&change.path)?)?;
            }
            if let Some(incoming) = incoming {
                tree::visit(&open(incoming)?, |visit| match visit {
                    Visit::Leaf(file, FileType::RegularFile) => {
                        checkpoint.add_absent_file(&replace_root(&file.path(), incoming, &change.path))
                    }
                    _ => Ok(()),
                })?;
            }
        }
        checkpoint.publish()
    }

    fn commit(&mut self, _: &mut MutationResponse) {
        self.checkpoint = None;
    }

    fn abort(&mut self) {
        if let Some(checkpoint) = self.checkpoint.take() {
            checkpoint.withdraw();
        }
    }
}

/// Adds the files that a command changed to the open checkpoint of run `run_id`, if it has one.
pub(super) fn add_command_changes(
    scope: &'static Scope,
    run_id: &str,
    store: &LockedStore<'_>,
    changes: &[Change],
) -> Result<(), Error> {
    let Some(run) = ActiveRun::find(scope, Some(run_id))? else { return Ok(()) };
    let mut checkpoint = run.lock(scope, &CancellationToken::default())?;
    // A created file may be derived from one that cannot be restored, as by `gzip`. A rewind would delete it for good.
    let records_creations = changes.iter().all(Change::is_restorable);
    let mut add_changes = || {
        for change in changes {
            let Change::Entry(change) = change else { continue };
            let [before, after] =
                [&change.before, &change.after].map(|node| node.as_ref().filter(|node| node.as_file().is_some()));
            match (before, after) {
                (None, Some(_)) if records_creations => checkpoint.add_absent_file(&change.path)?,
                (Some(before), Some(after)) if before.has_same_content(after) => {}
                (Some(before), _) if let Some(blob) = before.blob() => {
                    checkpoint.add_file(&change.path, |mut snapshot| {
                        store.objects().write_blob(blob, &mut snapshot, &change.path)?;
                        Ok(before.attributes.mode)
                    })?;
                }
                _ => {}
            }
        }
        checkpoint.publish()
    };
    let result = add_changes();
    if result.is_err() {
        checkpoint.withdraw();
    }
    result
}

/// A snapshot is always a copy. A hard link would change through any descriptor that is still open on the file.
fn save_tree(checkpoint: &mut OpenCheckpoint, root: &EntryRef) -> Result<(), Error> {
    tree::visit(root, |visit| {
        let Visit::Leaf(entry, FileType::RegularFile) = visit else { return Ok(()) };
        let path = entry.path();
        checkpoint.add_file(&path, |snapshot| {
            let (file, stat) = entry.open_file(OFlags::RDONLY).with_path_context("read", &path)?;
            copy_content(&file, &stat, snapshot).with_path_context("save", &path)?;
            Ok(stat.st_mode)
        })
    })
}
