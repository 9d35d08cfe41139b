//! The transport of `connect`: a WebSocket to the backend, which it reconnects. Runs on the poll thread; each
//! connection attempt runs on the dialer thread.

mod connection;
mod dial;
mod disconnect;
mod socket;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kiwi_threads::{Poller, Pool, WakingReceiver, catch_panic};
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::coding::CloseCode;

use self::connection::Connection;
pub use self::dial::Dialer;
use self::dial::{AuthenticatedSocket, DialError};
use self::disconnect::Disconnect;
use crate::error::Error;
use crate::protocol::handshake::Notice;
use crate::protocol::to_json;
use crate::server::{ClientHandle, IncomingMessage, Input, Transport, TransportState};
use crate::util::ids::random_bytes;
use crate::{bail, logging};

const UNREACHABLE_RETRY_DELAY: Duration = Duration::from_secs(2);
const INITIAL_BACKOFF: Duration = Duration::from_millis(1500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_JITTER: Duration = Duration::from_millis(600);
/// After a connection that lasted this long, the first retry is immediate.
const STABLE_CONNECTION_AGE: Duration = Duration::from_secs(10);
const MAX_REJECTIONS: u8 = 5;
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);
/// Closing a socket with unread data could reset it and lose the goodbye, so the server gets this long to close first.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);
/// How long shutdown waits for a connection attempt in progress.
const FINAL_DIAL_TIMEOUT: Duration = Duration::from_millis(500);
/// How long shutdown waits for the response to a token refresh.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);

type DialResult = Result<AuthenticatedSocket, DialError>;

enum State {
    Dialing,
    Connected(Box<Connection>),
    Backoff { until: Instant },
}

pub struct WebSocketClient {
    dialer: Arc<Dialer>,
    dialer_thread: Pool,
    dial_results: WakingReceiver<DialResult>,
    state: State,
    next_backoff: Duration,
    rejection_count: u8,
    has_logged_unreachable: bool,
}

impl Transport for WebSocketClient {
    fn mark_ready(&mut self) {
        if let State::Connected(connection) = &mut self.state {
            connection.is_readable = true;
        }
    }

    fn next_deadline(&self, client: &mut ClientHandle<'_>, _accepts_input: bool, _now: Instant) -> Option<Instant> {
        match &self.state {
            State::Dialing => None,
            State::Connected(connection) => Some(connection.next_deadline(client.outbox())),
            State::Backoff { until } => Some(*until),
        }
    }

    fn receive(&mut self, client: &mut ClientHandle<'_>) -> Option<Input> {
        let State::Connected(connection) = &mut self.state else { return None };
        match connection.read_message(client.outbox()) {
            Ok(text) => {
                Some(Input::Message(IncomingMessage { line_number: None, text: Ok(text?), rejected_ends: None }))
            }
            Err(error) => {
                self.handle_disconnect(&error, client);
                None
            }
        }
    }

    fn send(&mut self, client: &mut ClientHandle<'_>) -> Result<TransportState, Error> {
        if let Some(result) = self.dial_results.try_recv() {
            self.handle_dial_result(result, client)?;
        }
        match &mut self.state {
            State::Connected(connection) => {
                if let Err(error) = connection.write(client.outbox()) {
                    self.handle_disconnect(&error, client);
                }
            }
            State::Backoff { until } if *until <= Instant::now() => self.start_dialing(client.list_session_ids()),
            State::Dialing | State::Backoff { .. } => {}
        }
        Ok(TransportState::Writing)
    }

    fn shut_down(mut self: Box<Self>, client: &mut ClientHandle<'_>) {
        self.finish_dialing(client);
        if let State::Connected(connection) = &mut self.state {
            // Shutdown proceeds whether or not the server receives this.
            let _ = send_goodbye(connection, client);
        }
        self.dialer.account.stop_refreshing(REFRESH_TIMEOUT);
    }
}

impl WebSocketClient {
    /// Starts to dial immediately, concurrently with the rest of the start-up.
    pub fn start(dialer: Dialer, poller: &Poller) -> io::Result<Self> {
        let mut client = Self {
            dialer: Arc::new(dialer),
            dialer_thread: Pool::start("dialer", 1, 1)?,
            dial_results: WakingReceiver::unbounded(poller.waker()),
            state: State::Dialing,
            next_backoff: INITIAL_BACKOFF,
            rejection_count: 0,
            has_logged_unreachable: false,
        };
        client.start_dialing(Vec::new());
        Ok(client)
    }

    /// Waits for the attempt in progress: the server may have accepted it already, and then expects a goodbye.
    fn finish_dialing(&mut self, client: &mut ClientHandle<'_>) {
        let deadline = Instant::now() + FINAL_DIAL_TIMEOUT;
        while matches!(self.state, State::Dialing) && Instant::now() < deadline {
            match self.dial_results.try_recv() {
                Some(Ok(socket)) => drop(self.handle_dial_result(Ok(socket), client)),
                None if client.poller().wait(Some(deadline)).is_ok() => {}
                _ => break,
            }
        }
    }

    fn start_dialing(&mut self, session_ids: Vec<Arc<str>>) {
        let (dialer, sender) = (self.dialer.clone(), self.dial_results.sender());
        let attempt = move || {
            let result = catch_panic(|| dialer.dial(&session_ids));
            sender.send(result.unwrap_or_else(|panic| Err(DialError::Failed(panic))));
        };
        self.dialer_thread.submit(attempt).expect("there is one attempt at a time");
        self.state = State::Dialing;
    }

    fn handle_dial_result(&mut self, result: DialResult, client: &mut ClientHandle<'_>) -> Result<(), Error> {
        let result = result.and_then(|socket| {
            Connection::new(socket, client)
                .map_err(|error| DialError::Failed(format!("Cannot poll the socket: {error}.")))
        });
        let had_logged_unreachable = self.has_logged_unreachable;
        self.has_logged_unreachable = matches!(result, Err(DialError::Unreachable(_)));
        match result {
            Ok(connection) => {
                log::info!(target: logging::SUCCESS, "Connected.");
                self.state = State::Connected(Box::new(connection));
                self.rejection_count = 0;
                client.outbox().mark_connected();
            }
            Err(DialError::Unreachable(cause)) => {
                if !had_logged_unreachable {
                    log::warn!("{cause} Trying every {} s.", UNREACHABLE_RETRY_DELAY.as_secs());
                }
                self.state = State::Backoff { until: Instant::now() + UNREACHABLE_RETRY_DELAY };
            }
            Err(DialError::Failed(cause)) => self.back_off(&cause, Duration::ZERO),
            Err(DialError::RetryAfter(cause, delay)) => self.back_off(&cause, delay),
            Err(DialError::TokenRejected(cause)) => {
                if !self.dialer.account.is_refresh_unavailable() {
                    self.rejection_count += 1;
                }
                if self.rejection_count == MAX_REJECTIONS {
                    bail!("{cause} Exiting after {MAX_REJECTIONS} consecutive rejections. Run `kiwi-runtime login`.");
                }
                self.back_off(&cause, Duration::ZERO);
            }
            // Exiting would kill every session.
            Err(DialError::AuthFailed(cause)) if self.dialer.account.has_authenticated() => {
                self.back_off(&cause, Duration::ZERO);
            }
            Err(DialError::AuthFailed(cause) | DialError::NoCredentials(cause)) => bail!("{cause}"),
        }
        Ok(())
    }

    fn handle_disconnect(&mut self, disconnect: &Disconnect, client: &mut ClientHandle<'_>) {
        let previous_state = std::mem::replace(&mut self.state, State::Backoff { until: Instant::now() });
        let State::Connected(mut connection) = previous_state else { return };
        if let Some(frame) = disconnect.to_close_frame() {
            connection.send_close(frame);
        }
        if disconnect.is_token_rejection() {
            self.dialer.mark_rejected(&connection.token);
        }
        let is_stable = connection.opened_at.elapsed() >= STABLE_CONNECTION_AGE;
        // `auth_ok` alone does not reset the backoff, since a failing server may close each connection right after it.
        if is_stable || connection.has_exchanged_messages() {
            self.next_backoff = INITIAL_BACKOFF;
        }
        if is_stable {
            log::warn!("{disconnect} Reconnecting.");
        } else {
            self.back_off(&disconnect.to_string(), Duration::ZERO);
        }
        client.outbox().mark_disconnected(connection.into_unacknowledged());
    }

    fn back_off(&mut self, cause: &str, min_delay: Duration) {
        let delay = self.next_backoff.max(min_delay) + MAX_JITTER * u32::from(random_bytes::<1>()[0]) / 255;
        log::warn!("{cause} Trying again in {:.1} s.", delay.as_secs_f32());
        self.next_backoff = (self.next_backoff * 2).min(MAX_BACKOFF);
        self.state = State::Backoff { until: Instant::now() + delay };
    }
}

/// Sends the outbox and then the goodbye. Requests that arrive meanwhile are discarded.
fn send_goodbye(connection: &mut Connection, client: &mut ClientHandle<'_>) -> Result<(), Disconnect> {
    client.send(to_json(&Notice::Goodbye));
    let mut deadline = Instant::now() + GOODBYE_TIMEOUT;
    let mut is_closing = false;
    while Instant::now() < deadline {
        if !is_closing {
            connection.write(client.outbox())?;
            if connection.has_sent_all(client.outbox()) {
                connection.send_close(CloseFrame { code: CloseCode::Normal, reason: "runtime shutdown".into() });
                deadline = deadline.min(Instant::now() + CLOSE_TIMEOUT);
                is_closing = true;
            }
        }
        if connection.read_message(client.outbox())?.is_none() {
            let wake_at = if is_closing { deadline } else { connection.next_deadline(client.outbox()).min(deadline) };
            connection.is_readable |= client.poller().wait(Some(wake_at))?.count() > 0;
        }
    }
    Ok(())
}
