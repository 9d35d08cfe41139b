//! The per-request state that every handler receives.

use std::sync::Arc;

use kiwi_threads::PoolHandle;

use super::{ClientInfo, Scope};
use crate::cancel::CancellationToken;
use crate::protocol::MAX_PAYLOAD_BYTES;

#[derive(Clone)]
pub struct RequestContext {
    pub scope: &'static Scope,
    /// The pool that serves this request. Its idle threads can help with a fan-out.
    pub pool: PoolHandle,
    pub cancel: CancellationToken,
    pub metadata: RequestMetadata,
}

impl RequestContext {
    /// The limit for the serialized size of the response's lists and texts. A handler stops adding to them there.
    pub fn get_max_payload_bytes(&self) -> usize {
        self.metadata.max_payload_bytes.unwrap_or(MAX_PAYLOAD_BYTES)
    }
}

/// The origin of a request, and the options that its frontend sets.
#[derive(Clone, Default)]
pub struct RequestMetadata {
    /// The request's type.
    pub operation: &'static str,
    /// `None` for a subcommand.
    pub client: Option<Arc<ClientInfo>>,
    /// The run that was paired when the request arrived.
    pub current_run: Option<Arc<str>>,
    pub run_id: Option<String>,
    pub call_id: Option<String>,
    /// Lowers the limit on the response, for an op of a batch.
    pub max_payload_bytes: Option<usize>,
    /// Whether the response to a mutation includes its diff.
    pub includes_diff: bool,
    /// Whether a mutation adds a checkpoint to the undo store.
    pub records_undo: bool,
}
