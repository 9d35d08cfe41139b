//! Detects a request that the backend repeats byte for byte after a reconnect, while its response is unacknowledged.
//! Such a request must not run again: the outbox retransmits its response. Runs on the poll thread.

use std::collections::VecDeque;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use crate::protocol::sessions::{PtyInput, SessionEvent, SessionRequest};
use crate::server::{ClientHandle, DeliveryToken, WeakDeliveryToken};

/// Bounds the entries of session requests that never got a response.
const MAX_PENDING_SESSION_REQUESTS: usize = 1024;

pub enum Occurrence {
    /// The token must travel with the response.
    First(Option<DeliveryToken>),
    Repeated,
}

struct RequestRecord {
    hash: u128,
    token: WeakDeliveryToken,
}

struct PendingSessionRequest {
    session_id: Arc<str>,
    /// `None` for `pty_start`.
    command_id: Option<String>,
    token: Option<DeliveryToken>,
}

#[derive(Default)]
pub struct Deduplicator {
    disconnect_count: u64,
    /// Requests that arrived on this connection. A second copy of one is a reuse of its id, and runs.
    current_records: Vec<RequestRecord>,
    /// Requests that arrived on an earlier connection.
    earlier_records: Vec<RequestRecord>,
    pending_session_requests: VecDeque<PendingSessionRequest>,
}

impl Deduplicator {
    pub fn record_request(&mut self, client: &mut ClientHandle<'_>, text: &str) -> Occurrence {
        if self.disconnect_count != client.outbox().disconnect_count() {
            self.disconnect_count = client.outbox().disconnect_count();
            self.earlier_records.append(&mut self.current_records);
        }
        self.earlier_records.retain(|record| !record.token.is_delivered());
        // Pruning only when the vector would grow keeps the cost per request constant.
        if self.current_records.len() == self.current_records.capacity() {
            self.current_records.retain(|record| !record.token.is_delivered());
            self.current_records.reserve(self.current_records.len());
        }
        let hash = xxh3_128(text.as_bytes());
        if let Some(index) = self.earlier_records.iter().position(|record| record.hash == hash) {
            self.current_records.push(self.earlier_records.swap_remove(index));
            log::info!("The server repeated a request after the reconnect. It runs only once.");
            return Occurrence::Repeated;
        }
        let token = DeliveryToken::default();
        self.current_records.push(RequestRecord { hash, token: token.downgrade() });
        Occurrence::First(Some(token))
    }

    /// Records the session requests that get a response: `pty_start`, and `pty_input` with a `command_id`.
    pub fn is_repeated_session_request(
        &mut self,
        client: &mut ClientHandle<'_>,
        text: &str,
        session_id: &Arc<str>,
        request: &SessionRequest,
    ) -> bool {
        let command_id = match request {
            SessionRequest::Start(_) => None,
            SessionRequest::Input(PtyInput { command_id: Some(command_id), .. }) => Some(command_id.clone()),
            SessionRequest::Close => {
                self.pending_session_requests.retain(|pending| pending.session_id != *session_id);
                return false;
            }
            _ => return false,
        };
        let Occurrence::First(token) = self.record_request(client, text) else { return true };
        if self.pending_session_requests.len() == MAX_PENDING_SESSION_REQUESTS {
            self.pending_session_requests.pop_front();
        }
        self.pending_session_requests.push_back(PendingSessionRequest {
            session_id: session_id.clone(),
            command_id,
            token,
        });
        false
    }

    /// Returns the token of the request to which `event` is the response.
    pub fn take_session_token(&mut self, session_id: &str, event: &SessionEvent) -> Option<DeliveryToken> {
        let pending = &mut self.pending_session_requests;
        let is_of_session = |request: &PendingSessionRequest| *request.session_id == *session_id;
        let index = match event {
            SessionEvent::Output { .. } => None,
            SessionEvent::Started { .. } => {
                pending.iter().position(|request| is_of_session(request) && request.command_id.is_none())
            }
            SessionEvent::CommandDone { command_id, .. } => pending
                .iter()
                .position(|request| is_of_session(request) && request.command_id.as_ref() == Some(command_id)),
            SessionEvent::Error { .. } | SessionEvent::Exited { .. } => pending.iter().rposition(is_of_session),
        };
        pending.remove(index?)?.token
    }
}
