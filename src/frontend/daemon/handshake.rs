//! Authenticates a new connection and serves its first line. Runs on the poll thread.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ring::digest::{SHA256, digest};

use super::DaemonState;
use super::messages::{DaemonRequest, DaemonResponse, DaemonStatus, Hello};
use crate::frontend::mcp::{self, McpProtocol};
use crate::protocol::handshake::ScopeMode;
use crate::protocol::to_json;
use crate::server::{ClientHandle, IncomingMessage, Protocol};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CLIENTS: usize = 32;

enum Phase {
    AwaitingHello { deadline: Instant },
    Attached(Box<McpProtocol>),
    Finished,
}

pub struct HandshakeProtocol {
    daemon: Rc<DaemonState>,
    phase: Phase,
}

impl HandshakeProtocol {
    pub fn new(daemon: Rc<DaemonState>) -> Self {
        Self { daemon, phase: Phase::AwaitingHello { deadline: Instant::now() + HELLO_TIMEOUT } }
    }

    fn serve_hello(&mut self, client: &mut ClientHandle<'_>, message: IncomingMessage) -> DaemonResponse {
        let Some(hello) = message.text.ok().and_then(|text| serde_json::from_str::<Hello>(&text).ok()) else {
            return reject_connection("its first line is not a valid handshake");
        };
        // Comparing digests keeps the comparison's duration independent of the token.
        let compute_digest = |token: &str| digest(&SHA256, token.as_bytes());
        if compute_digest(&hello.token).as_ref() != compute_digest(&self.daemon.token).as_ref() {
            return reject_connection("its token differs from the one with which the daemon started");
        }
        match hello.request {
            DaemonRequest::Attach { .. } if client.count_attached_clients() >= MAX_CLIENTS => {
                reject_connection(&format!("{MAX_CLIENTS} clients are connected already"))
            }
            DaemonRequest::Attach { read_only, linger_seconds, environment } => {
                log::info!("Client {} attached.", client.id().0);
                self.daemon.linger.set(Duration::from_secs(linger_seconds.into()));
                client.info_mut().environment = Some(environment);
                let options = mcp::Options { read_only, ..self.daemon.mcp_options };
                self.phase = Phase::Attached(Box::new(McpProtocol::new(options)));
                DaemonResponse::Attached
            }
            DaemonRequest::Status => DaemonResponse::Status(get_status(client)),
            DaemonRequest::Stop => {
                self.daemon.is_stop_requested.set(true);
                DaemonResponse::Stopping { pid: std::process::id() }
            }
        }
    }
}

impl Protocol for HandshakeProtocol {
    fn accepts_input(&self, _: &ClientHandle<'_>) -> bool {
        matches!(self.phase, Phase::AwaitingHello { .. })
    }

    fn handle_message(&mut self, client: &mut ClientHandle<'_>, message: IncomingMessage) {
        self.phase = Phase::Finished;
        let response = self.serve_hello(client, message);
        client.send(to_json(&response));
    }

    fn take_successor(&mut self) -> Option<Box<dyn Protocol>> {
        match std::mem::replace(&mut self.phase, Phase::Finished) {
            Phase::Attached(protocol) => Some(protocol),
            _ => None,
        }
    }

    fn next_deadline(&self, _: &ClientHandle<'_>) -> Option<Instant> {
        match self.phase {
            Phase::AwaitingHello { deadline } => Some(deadline),
            Phase::Attached(_) | Phase::Finished => None,
        }
    }

    fn is_finished(&self, client: &ClientHandle<'_>, has_input_ended: bool) -> bool {
        has_input_ended || self.next_deadline(client).is_none_or(|deadline| deadline <= Instant::now())
    }
}

fn reject_connection(reason: &str) -> DaemonResponse {
    log::warn!("Rejected a connection: {reason}.");
    DaemonResponse::Rejected { reason: reason.into() }
}

fn get_status(client: &ClientHandle<'_>) -> DaemonStatus {
    let scope = client.services().scope;
    DaemonStatus {
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").into(),
        workspace: scope.workspace().to_string_lossy().into_owned(),
        is_restricted: scope.mode() == ScopeMode::Restricted,
        client_count: client.count_attached_clients(),
        sessions: mcp::render_session_list(&client.list_sessions()).lines().map(String::from).collect(),
    }
}
