//! One connection attempt, up to the response to `auth`. It blocks, so it runs on the dialer thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tungstenite::{Error, Message};

use super::disconnect::Disconnect;
use super::socket::Socket;
use crate::account::{Account, LOCK_TIMEOUT, compute_workspace_id};
use crate::error::ErrorKind;
use crate::net::{ConnectError, parse_retry_after};
use crate::protocol::handshake::{Auth, CAPABILITIES, PLATFORM};
use crate::protocol::{Fields, MAX_MESSAGE_BYTES, to_json};
use crate::server::Services;
use crate::text::secrets::redact;
use crate::util::format::truncate_for_message;
use crate::util::ids::random_uuid;

const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout for the credentials lock when the last token was accepted, and so may still be valid.
const RECONNECT_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// A connection on which the server has accepted `token`.
pub struct AuthenticatedSocket {
    pub socket: Socket,
    pub token: String,
}

/// Each variant contains a complete message.
pub enum DialError {
    Unreachable(String),
    /// The server was reached, and then the connection failed or closed.
    Failed(String),
    /// The server rejected the upgrade with a `Retry-After` header.
    RetryAfter(String, Duration),
    TokenRejected(String),
    /// `auth` failed for a reason other than the token.
    AuthFailed(String),
    /// The user has logged out.
    NoCredentials(String),
}

pub struct Dialer {
    services: &'static Services,
    pub account: &'static Account,
    agent_id: String,
    run_id: Option<String>,
    was_last_token_accepted: AtomicBool,
}

impl Dialer {
    pub fn new(services: &'static Services, account: &'static Account, run_id: Option<String>) -> Self {
        Self { services, account, agent_id: random_uuid(), run_id, was_last_token_accepted: false.into() }
    }

    pub fn dial(&self, session_ids: &[Arc<str>]) -> Result<AuthenticatedSocket, DialError> {
        let was_accepted = self.was_last_token_accepted.load(Ordering::Relaxed);
        let token = match self.account.get_token(if was_accepted { RECONNECT_LOCK_TIMEOUT } else { LOCK_TIMEOUT }) {
            Ok(token) => token,
            Err(error) if error.kind == ErrorKind::NotFound => return Err(DialError::NoCredentials(error.message)),
            Err(error) => return Err(DialError::Failed(error.message)),
        };
        let mut socket = self.open_socket()?;
        match self.authenticate(&mut socket, &token, session_ids) {
            Ok(()) => {
                self.account.mark_accepted(&token);
                self.was_last_token_accepted.store(true, Ordering::Relaxed);
                Ok(AuthenticatedSocket { socket, token })
            }
            Err(DialError::TokenRejected(message)) => {
                self.mark_rejected(&token);
                Err(DialError::TokenRejected(message))
            }
            Err(error) => Err(error),
        }
    }

    /// Makes the next attempt refresh `token`. Does not block.
    pub fn mark_rejected(&self, token: &str) {
        self.account.mark_rejected(token);
        self.was_last_token_accepted.store(false, Ordering::Relaxed);
    }

    fn open_socket(&self) -> Result<Socket, DialError> {
        let api = &self.account.api;
        let stream = api.network.connect(Instant::now() + DIAL_TIMEOUT).map_err(|error| match error {
            ConnectError::Unreachable(message) => DialError::Unreachable(message),
            ConnectError::Failed(message) => DialError::Failed(message),
        })?;
        Socket::upgrade(&api.server().websocket_url(), stream).map_err(|error| self.convert_error(error))
    }

    fn authenticate(&self, socket: &mut Socket, token: &str, session_ids: &[Arc<str>]) -> Result<(), DialError> {
        let scope = &self.services.scope;
        let workspace_id = compute_workspace_id(scope.home(), scope.workspace());
        let auth = Auth {
            token,
            agent_id: &self.agent_id,
            platform: PLATFORM,
            mode: scope.mode(),
            allowed_dirs: scope.allowed_dirs(),
            max_frame_bytes: MAX_MESSAGE_BYTES,
            capabilities: CAPABILITIES,
            pty_sessions: session_ids.iter().map(|id| &**id).collect(),
            consumer_id: self.run_id.as_deref(),
            workspace_id: workspace_id.as_deref(),
        };
        socket.write(Message::text(to_json(&auth))).map_err(|error| self.convert_error(error))?;
        socket.flush().map_err(|error| self.convert_error(error))?;
        loop {
            match socket.read().map_err(|error| self.convert_error(error))? {
                Message::Text(response) => return check_auth_response(&response, token),
                Message::Close(frame) => {
                    let disconnect = Disconnect::CloseFrame(frame);
                    if disconnect.is_token_rejection() {
                        return Err(DialError::TokenRejected(disconnect.to_string()));
                    }
                    return Err(DialError::Failed(disconnect.to_string()));
                }
                _ => {}
            }
        }
    }

    fn convert_error(&self, error: Error) -> DialError {
        let api = &self.account.api;
        let prefix = format!("The connection to {} failed", api.server());
        let response = match error {
            Error::Io(error) => return DialError::Failed(api.network.describe_error(&error)),
            Error::Http(response) => response,
            other => return DialError::Failed(format!("{prefix}: {other}.")),
        };
        let message = format!("{prefix}: the WebSocket upgrade returned HTTP {}.", response.status());
        match parse_retry_after(response.headers()) {
            Some(delay) => DialError::RetryAfter(message, delay),
            None if matches!(response.status().as_u16(), 429 | 500..) => DialError::Failed(message),
            None => DialError::Failed(format!("{message} Check --server, and that no proxy blocks WebSockets.")),
        }
    }
}

fn check_auth_response(response: &str, token: &str) -> Result<(), DialError> {
    let fields = Fields::parse(response).unwrap_or_default();
    let message = fields.get_string("message").unwrap_or_default();
    // Redact before truncating, because the logger would not recognize a truncated token.
    let quote = |text: &str| truncate_for_message(redact(text, [token]).trim_end_matches('.'));
    match fields.get_string("type").as_deref() {
        Some("auth_ok") => Ok(()),
        Some("error") if ["expired", "invalid"].iter().any(|word| message.to_lowercase().contains(word)) => {
            Err(DialError::TokenRejected(format!("The server rejected the token: {}.", quote(&message))))
        }
        Some("error") => Err(DialError::AuthFailed(format!("The server rejected the runtime: {}.", quote(&message)))),
        _ => Err(DialError::AuthFailed(format!("Invalid response to auth: {}.", quote(response)))),
    }
}
