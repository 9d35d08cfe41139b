//! Makes the undo history an observer of every change. It runs on the mutation thread.

use std::path::PathBuf;
use std::rc::Rc;

use super::History;
use super::recorder::Recorder;
use super::store::LockedStore;
use crate::error::Error;
use crate::mutation::{ChangeObserver, Effect, PlannedChange, RequestObserver};
use crate::protocol::changes::MutationResponse;
use crate::workspace::RequestContext;

impl ChangeObserver for History {
    fn begin_request<'a>(
        &'a self,
        request: &'a RequestContext,
    ) -> Result<Option<Box<dyn RequestObserver + 'a>>, Error> {
        let metadata = &request.metadata;
        if metadata.records_undo {
            let store = self.lock_store(&request.cancel).map_err(|error| error.with_prefix("Nothing was changed."))?;
            let header = self.runtime.lock().build_header(store.directory, metadata);
            let store = Rc::new(store);
            let recorder = Recorder::new(store.clone(), header, None);
            return Ok(Some(Box::new(HistoryObserver::new(self, store, Some(recorder)))));
        }
        // This request needs no checkpoint, so an unusable store must not prevent it.
        if !self.has_commands() {
            return Ok(None);
        }
        let Ok(store) = self.lock_store(&request.cancel) else { return Ok(None) };
        Ok(Some(Box::new(HistoryObserver::new(self, Rc::new(store), None))))
    }
}

/// Records a change if it has a recorder, and keeps the change from being attributed to a running command.
pub struct HistoryObserver<'a> {
    history: &'a History,
    store: Rc<LockedStore<'a>>,
    recorder: Option<Recorder<'a>>,
    changed_paths: Vec<PathBuf>,
}

impl<'a> HistoryObserver<'a> {
    pub fn new(history: &'a History, store: Rc<LockedStore<'a>>, recorder: Option<Recorder<'a>>) -> Self {
        Self { history, store, recorder, changed_paths: Vec::new() }
    }
}

impl RequestObserver for HistoryObserver<'_> {
    fn saves_originals(&self) -> bool {
        self.recorder.is_some()
    }

    fn prepare(&mut self, changes: &[PlannedChange]) -> Result<(), Error> {
        self.changed_paths.clear();
        for change in changes {
            self.changed_paths.push(change.path.clone());
            if let Effect::Move { source, .. } = &change.effect {
                self.changed_paths.push(source.clone());
            }
        }
        self.changed_paths.sort();
        self.changed_paths.dedup_by(|path, ancestor| path.starts_with(ancestor));
        self.recorder.as_mut().map_or(Ok(()), |recorder| recorder.prepare(changes))
    }

    fn commit(&mut self, response: &mut MutationResponse) {
        if let Some(recorder) = &mut self.recorder {
            recorder.commit(response);
        }
        if let Err(error) = self.history.exclude_from_commands(&self.store, &self.changed_paths) {
            log::warn!("This change may also be recorded for a running command. {error}");
        }
    }

    fn abort(&mut self) {
        if let Some(recorder) = &mut self.recorder {
            recorder.abort();
        }
    }
}
