//! A unit of work for a pool. The poll thread creates it; a pool thread runs it.

use std::sync::Arc;
use std::time::Instant;

use kiwi_threads::{ByteBudget, catch_panic};

use super::admission::AdmissionPermit;
use super::outbox::{DeliveryToken, SerializedMessage};
use super::pools::PoolKind;
use super::services::JobContext;
use crate::cancel::CancellationToken;
use crate::error::{Error, ErrorKind};
use crate::logging;
use crate::workspace::RequestMetadata;

/// Returns the message to send, if any.
pub type Task = Box<dyn FnOnce(&JobContext) -> Option<String> + Send>;

/// The parameters with which a protocol submits a task.
pub struct Job {
    pub pool_kind: PoolKind,
    /// The size of the request, which counts against the client's admission limit.
    pub size_bytes: usize,
    pub metadata: RequestMetadata,
    pub cancel: CancellationToken,
    /// Stays alive until the response is delivered.
    pub delivery_token: Option<DeliveryToken>,
}

impl Job {
    pub fn new(operation: &'static str, pool_kind: PoolKind, size_bytes: usize) -> Self {
        let metadata = RequestMetadata { operation, ..RequestMetadata::default() };
        Self { pool_kind, size_bytes, metadata, cancel: CancellationToken::default(), delivery_token: None }
    }
}

pub struct AdmittedJob {
    pub permit: AdmissionPermit,
    pub context: JobContext,
    pub delivery_token: Option<DeliveryToken>,
    pub task: Task,
}

/// What a pool thread reports to the poll thread.
pub enum JobEvent {
    Finished(AdmissionPermit, Option<SerializedMessage>),
    /// The job has not run, because its client's outbox is full. Waiting on the thread would stall other clients.
    Deferred(Box<AdmittedJob>),
}

impl AdmittedJob {
    pub fn run(self: Box<Self>, outbox_budget: &Arc<ByteBudget>) -> JobEvent {
        if !outbox_budget.has_capacity() {
            return JobEvent::Deferred(self);
        }
        let Self { permit, context, delivery_token, task } = *self;
        let response = catch_panic(|| task(&context)).ok().flatten();
        JobEvent::Finished(permit, response.map(|text| SerializedMessage::new(text, outbox_budget, delivery_token)))
    }
}

/// Runs `handler`, and converts a panic to an error, so that it fails only its own request.
pub fn catch_handler_panic<T>(handler: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_panic(handler).unwrap_or_else(|panic| {
        let message = format!("The runtime hit a bug in this request: {panic}. Other requests are not affected.");
        Err(Error::from_kind(ErrorKind::Internal, message))
    })
}

/// Logs the first line of `message`, with the request's type and duration.
pub fn log_outcome(operation: &str, is_success: bool, message: &str, started_at: Instant) {
    let duration = match started_at.elapsed().as_micros() {
        micros @ ..1_000_000 => format!("{}.{} ms", micros / 1000, micros / 100 % 10),
        micros => format!("{}.{} s", micros / 1_000_000, micros / 100_000 % 10),
    };
    let summary = message.lines().next().unwrap_or_default();
    if is_success {
        log::info!(target: logging::SUCCESS, "✓ {operation} ({duration}): {summary}");
    } else {
        log::error!("✗ {operation} ({duration}): {summary}");
    }
}
