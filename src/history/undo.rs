//! The handlers of `undo` and `redo`. They run on the mutation thread, or on the main thread of a subcommand.
//!
//! Both revert a record through the one mutation path, whose recorder writes the opposite record.

use std::rc::Rc;

use super::History;
use super::checkpoint::{Checkpoint, Header};
use super::format_1::Manifest;
use super::observer::HistoryObserver;
use super::recorder::Recorder;
use super::revert::plan_revert;
use super::store::{LockedStore, RecordKind, RecordName};
use super::summary::format_paths;
use crate::bail;
use crate::error::{Error, ErrorKind};
use crate::mutation::{MutationContext, MutationServices};
use crate::protocol::changes::MutationResponse;
use crate::protocol::history::{Redo, Undo};
use crate::util::format::format_count;
use crate::workspace::RequestContext;

const SKIP_HINT: &str = "Call `undo` with `skip=true` to discard this checkpoint without restoring it.";

pub fn undo(
    request: Undo,
    context: &RequestContext,
    services: &MutationServices,
    history: &History,
) -> Result<MutationResponse, Error> {
    let reverter = Reverter::new(Direction::Undo, context, services, history)?;
    let mut response = reverter.repeat(request.count, request.checkpoint, |name| {
        if request.skip {
            return discard_checkpoint(&reverter.store, name);
        }
        reverter.revert(name).map_err(|error| match (error.kind, error.errno()) {
            (ErrorKind::Cancelled, _) | (_, Some(_)) => error,
            _ if reverter.list_records().is_ok_and(|names| names.last() != Some(&name)) => {
                error.with_hint("A later checkpoint may have changed it; list the checkpoints.")
            }
            _ => error.with_hint(SKIP_HINT),
        })
    })?;
    let remaining = reverter.list_records()?;
    match reverter.find_latest(&remaining).map(|name| reverter.store.load_header(name)) {
        None if remaining.is_empty() => response.add_notice("Nothing more can be undone."),
        Some(Ok(next)) => {
            let count = format_count(remaining.len(), "more change");
            response.add_notice(format_args!("{count} can be undone, starting with {}.", next.describe_origin()));
        }
        _ => {}
    }
    Ok(response)
}

pub fn redo(
    request: Redo,
    context: &RequestContext,
    services: &MutationServices,
    history: &History,
) -> Result<MutationResponse, Error> {
    let reverter = Reverter::new(Direction::Redo, context, services, history)?;
    reverter.repeat(request.count, request.checkpoint, |name| reverter.revert(name))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Undo,
    Redo,
}

struct Reverter<'a> {
    direction: Direction,
    verb: &'static str,
    context: &'a RequestContext,
    services: &'a MutationServices,
    history: &'a History,
    store: Rc<LockedStore<'a>>,
}

impl<'a> Reverter<'a> {
    fn new(
        direction: Direction,
        context: &'a RequestContext,
        services: &'a MutationServices,
        history: &'a History,
    ) -> Result<Self, Error> {
        let verb = if direction == Direction::Undo { "undo" } else { "redo" };
        let Some(store) = history.lock_existing_store(&context.cancel)? else {
            bail!(NotFound, "There is nothing to {verb} in {}.", context.scope.workspace().display());
        };
        Ok(Self { direction, verb, context, services, history, store: Rc::new(store) })
    }

    /// Lists the records that this direction reverts, oldest first.
    fn list_records(&self) -> Result<Vec<RecordName>, Error> {
        let mut names = self.store.list_records()?;
        names.retain(|name| name.is_redo() == (self.direction == Direction::Redo));
        Ok(names)
    }

    /// Returns the newest of `names` that does not belong to another connected client. A subcommand acts for the user,
    /// and so for every client.
    fn find_latest(&self, names: &[RecordName]) -> Option<RecordName> {
        let metadata = &self.context.metadata;
        let is_foreign = |name: RecordName| {
            let Ok(Header { client: Some(client), .. }) = self.store.load_header(name) else { return false };
            let runtime = self.history.runtime.lock();
            !runtime.is_requester(&client, metadata) && runtime.is_connected(self.store.directory, &client)
        };
        names.iter().copied().rfind(|&name| metadata.client.is_none() || !is_foreign(name))
    }

    /// Calls `step` for the record with `id`, or for the `count` latest records. It stops at the first error.
    fn repeat(
        &self,
        count: u64,
        id: Option<u64>,
        step: impl Fn(RecordName) -> Result<MutationResponse, Error>,
    ) -> Result<MutationResponse, Error> {
        let verb = self.verb;
        if let Some(id) = id {
            if count > 1 {
                bail!("`count` is {count}, but `checkpoint` names one checkpoint. Omit one of the two.");
            }
            let Some(name) = self.list_records()?.into_iter().rfind(|name| name.id == id) else {
                bail!(
                    NotFound,
                    "`checkpoint` is {id}, but there is no such checkpoint to {verb}. List the checkpoints."
                );
            };
            return step(name);
        }
        let mut responses: Vec<MutationResponse> = Vec::new();
        let join_messages = |responses: &[MutationResponse]| {
            responses.iter().map(|response| &*response.message).collect::<Vec<_>>().join("\n")
        };
        for _ in 0..count.max(1) {
            let Some(name) = self.find_latest(&self.list_records()?) else { break };
            match step(name) {
                Ok(response) => responses.push(response),
                Err(error) if responses.is_empty() => return Err(error),
                Err(error) => return Err(error.with_prefix(join_messages(&responses) + "\nThen it stopped.")),
            }
        }
        match (responses.len(), self.list_records()?.last()) {
            (0, None) => bail!(NotFound, "There is nothing to {verb} in {}.", self.store.workspace.display()),
            (0, Some(RecordName { id, .. })) => bail!(
                Conflict,
                "This client has nothing to {verb}. Checkpoint {id} belongs to another running client; to {verb} it, set \
                 `checkpoint` to {id}."
            ),
            (1, _) => Ok(responses.remove(0)),
            _ => Ok(join_messages(&responses).into()),
        }
    }

    fn revert(&self, name: RecordName) -> Result<MutationResponse, Error> {
        let verb = self.verb;
        let header = self.store.load_header(name);
        let header = header.map_err(|error| error.with_prefix(format!("Cannot {verb} checkpoint {}.", name.id)))?;
        self.apply_revert(name, &header).map_err(|error| {
            self.store.objects().roll_back();
            error.with_prefix(format!("Cannot {verb} {}.", header.describe_origin()))
        })
    }

    fn apply_revert(&self, name: RecordName, header: &Header) -> Result<MutationResponse, Error> {
        let store = &self.store;
        let recorder = Recorder::new(store.clone(), header.clone(), Some(name));
        let observer = Box::new(HistoryObserver::new(self.history, store.clone(), Some(recorder)));
        let mutation = MutationContext::with_substitute(self.context, self.services, self.history, observer)?;
        let changes = match name.kind {
            RecordKind::Format1Checkpoint { .. } => {
                let manifest = Manifest::load(&store.get_record_path(name))?;
                if manifest.check_applied()? { manifest.convert(store, name.id)? } else { Vec::new() }
            }
            _ => Checkpoint::load(&store.get_record_path(name))?.changes,
        };
        let is_atomic = self.direction == Direction::Undo && header.command.is_none();
        let revert = plan_revert(store, self.context.scope, &changes, is_atomic)?;
        drop(changes);
        let mut response = if revert.plan.is_empty() {
            store.remove_record(name)?;
            format!("Nothing had to change to {} {}.", self.verb, header.describe()).into()
        } else {
            let past_tense = if self.direction == Direction::Undo { "Undid" } else { "Redid" };
            mutation.apply(revert.plan, format!("{past_tense} {}{}.", header.describe(), header.describe_remarks()))?
        };
        if !revert.unrestorable_paths.is_empty() {
            let paths = format_paths(&revert.unrestorable_paths, store.workspace);
            response.add_notice(format_args!("Not restored, since the previous content was not saved: {paths}."));
        }
        if !revert.kept_directories.is_empty() {
            let paths = format_paths(&revert.kept_directories, store.workspace);
            response.add_notice(format_args!("Kept directories that contain other entries: {paths}."));
        }
        Ok(response)
    }
}

fn discard_checkpoint(store: &LockedStore<'_>, name: RecordName) -> Result<MutationResponse, Error> {
    let message = match store.load_header(name) {
        Ok(header) => format!("Skipped {}. Its changes stay, and can no longer be undone.", header.describe()),
        Err(_) => "Skipped a checkpoint that cannot be read.".into(),
    };
    store.remove_record(name)?;
    Ok(message.into())
}

impl LockedStore<'_> {
    pub fn load_header(&self, name: RecordName) -> Result<Header, Error> {
        let path = self.get_record_path(name);
        match name.kind {
            RecordKind::Format1Checkpoint { .. } => Ok(Manifest::load(&path)?.build_header(self, name)),
            _ => Header::load(&path),
        }
    }
}
