//! Runs a plan through its stages: resolve and stage, prepare the observers, apply, commit. It runs on the mutation
//! thread.

use std::cell::RefCell;
use std::ops::Deref;

use super::ChunkedWrites;
use super::journal::recover_interrupted_changes;
use super::observer::{ChangeObserver, RequestObserver};
use super::plan::ChangePlan;
use super::resolve::resolve_plan;
use super::transaction::Transaction;
use crate::error::Error;
use crate::protocol::changes::MutationResponse;
use crate::util::temp_directory::TempDirectory;
use crate::workspace::{RequestContext, describe_lookalike};

/// The services that mutation handlers use.
pub struct MutationServices {
    pub temp_directory: &'static TempDirectory,
    pub chunked_writes: ChunkedWrites,
    observers: Vec<&'static dyn ChangeObserver>,
}

impl MutationServices {
    pub fn new(temp_directory: &'static TempDirectory, observers: Vec<&'static dyn ChangeObserver>) -> Self {
        Self { temp_directory, chunked_writes: ChunkedWrites::default(), observers }
    }
}

/// A request that may change files. Create it before reading a file that the change depends on: an observer may take a
/// lock that serializes the changes of several runtimes.
pub struct MutationContext<'a> {
    request: &'a RequestContext,
    pub services: &'a MutationServices,
    observers: RefCell<Vec<Box<dyn RequestObserver + 'a>>>,
}

impl<'a> MutationContext<'a> {
    pub fn new(request: &'a RequestContext, services: &'a MutationServices) -> Result<Self, Error> {
        Self::begin(request, services, None, Vec::new())
    }

    /// For a request that one observer makes itself: `substitute` takes the part of that `observer`.
    pub fn with_substitute(
        request: &'a RequestContext,
        services: &'a MutationServices,
        observer: &dyn ChangeObserver,
        substitute: Box<dyn RequestObserver + 'a>,
    ) -> Result<Self, Error> {
        Self::begin(request, services, Some(observer), vec![substitute])
    }

    fn begin(
        request: &'a RequestContext,
        services: &'a MutationServices,
        substituted: Option<&dyn ChangeObserver>,
        mut observers: Vec<Box<dyn RequestObserver + 'a>>,
    ) -> Result<Self, Error> {
        for &observer in &services.observers {
            if !substituted.is_some_and(|substituted| std::ptr::addr_eq(substituted, observer)) {
                observers.extend(observer.begin_request(request)?);
            }
        }
        // The process whose lock an observer waited for may have been killed.
        recover_interrupted_changes(request.scope);
        Ok(Self { request, services, observers: RefCell::new(observers) })
    }

    /// Applies `plan`. The response has `message`, followed by any notices, and the diff of a single text edit.
    pub fn apply(&self, plan: ChangePlan<'_>, message: String) -> Result<MutationResponse, Error> {
        let mut response = MutationResponse::from(message);
        if plan.is_empty() {
            return Ok(response);
        }
        let mut request_observers = self.observers.borrow_mut();
        let mut observers = AbortGuard(Vec::new());
        for observer in request_observers.iter_mut() {
            observers.0.push(&mut **observer);
        }
        let is_revert = plan.is_revert;
        let saves_originals = observers.0.iter().any(|observer| observer.saves_originals());

        // Declared after `observers`, so that a panic rolls the files back before it aborts the observers.
        let mut transaction = Transaction::begin(self.request);
        let result = resolve_plan(plan, saves_originals, &mut transaction).and_then(|resolved| {
            for observer in &mut observers.0 {
                let prefix = "Nothing was changed, since the checkpoint could not be saved.";
                observer.prepare(&resolved.changes).map_err(|error| error.with_prefix(prefix))?;
            }
            transaction.apply(&resolved)?;
            for change in resolved.changes.iter().filter(|change| change.existing.is_none() && !is_revert) {
                let entry = transaction.open(&change.path)?;
                if let Some(notice) = describe_lookalike(entry.directory(), entry.name()) {
                    response.add_notice(notice);
                }
            }
            Ok(())
        });
        if let Err(error) = result {
            let Err(rollback_error) = transaction.roll_back() else { return Err(error) };
            // Part of the change remains, so its checkpoints must remain too.
            observers.commit(&mut response);
            return Err(error.with_hint(rollback_error));
        }
        for notice in transaction.take_notices() {
            response.add_notice(notice);
        }
        let cleanup = transaction.commit();
        observers.commit(&mut response);
        cleanup.map(|()| response)
    }
}

impl Deref for MutationContext<'_> {
    type Target = RequestContext;

    fn deref(&self) -> &RequestContext {
        self.request
    }
}

/// Aborts the observers that have not committed when it is dropped.
struct AbortGuard<'a>(Vec<&'a mut dyn RequestObserver>);

impl AbortGuard<'_> {
    fn commit(&mut self, response: &mut MutationResponse) {
        for observer in self.0.drain(..) {
            observer.commit(response);
        }
    }
}

impl Drop for AbortGuard<'_> {
    fn drop(&mut self) {
        for observer in &mut self.0 {
            observer.abort();
        }
    }
}
