//! The one event loop. It runs on the poll thread, and serves every client through a transport and a protocol.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use tungstenite::Utf8Bytes;

use super::client::ClientHandle;
use super::state::Server;
use super::watch_poller::WatchPoller;
use crate::error::Error;
use crate::protocol::sessions::SessionEvent;
use crate::session::SessionMessage;
use crate::workspace::{ClientId, ClientInfo};

/// Bounds the duration of one iteration.
const MAX_MESSAGES_PER_ITERATION: usize = 64;
/// A client's poller key is this plus its id. Sessions use lower keys.
const FIRST_CLIENT_KEY: usize = usize::MAX / 2;

/// No client has the id 0.
pub const LISTENER_KEY: usize = FIRST_CLIENT_KEY;

pub struct IncomingMessage {
    /// Counted from 1, blank lines included. `None` if the transport has no lines.
    pub line_number: Option<u64>,
    pub text: Result<Utf8Bytes, Error>,
    /// The start and the end of a rejected line, which may contain the request's id.
    pub rejected_ends: Option<Box<[String; 2]>>,
}

pub enum Input {
    Message(IncomingMessage),
    End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransportState {
    /// Everything in the outbox is written.
    Flushed,
    Writing,
    /// The peer is gone.
    Closed,
}

/// Moves one client's messages. No method blocks, except [`Transport::shut_down`].
pub trait Transport {
    /// Called once for a transport that a [`Listener`] has accepted.
    fn register(&mut self, _client: &mut ClientHandle<'_>) -> io::Result<()> {
        Ok(())
    }

    /// The descriptor that is registered under [`ClientHandle::poller_key`] has become ready.
    fn mark_ready(&mut self) {}

    /// When the transport has work for which no event will wake the poller.
    fn next_deadline(&self, client: &mut ClientHandle<'_>, accepts_input: bool, now: Instant) -> Option<Instant>;

    fn receive(&mut self, client: &mut ClientHandle<'_>) -> Option<Input>;

    /// Writes from the client's outbox. An error is fatal for this client.
    fn send(&mut self, client: &mut ClientHandle<'_>) -> Result<TransportState, Error>;

    /// The runtime is stopping. This may block for a bounded time.
    fn shut_down(self: Box<Self>, _client: &mut ClientHandle<'_>) {}
}

/// Interprets one client's messages.
pub trait Protocol {
    /// While this is false, input stays in the transport.
    fn accepts_input(&self, client: &ClientHandle<'_>) -> bool;

    fn handle_message(&mut self, client: &mut ClientHandle<'_>, message: IncomingMessage);

    /// Only a protocol that starts streamed sessions receives events.
    fn handle_session_event(&mut self, _client: &mut ClientHandle<'_>, _session_id: Arc<str>, _event: SessionEvent) {}

    fn handle_end_of_input(&mut self, _now: Instant) {}

    /// Called in each iteration, after the events and before the transport sends.
    fn tick(&mut self, _client: &mut ClientHandle<'_>, _now: Instant) {}

    fn next_deadline(&self, _client: &ClientHandle<'_>) -> Option<Instant> {
        None
    }

    /// Called after each message. A handshake returns the protocol that replaces it.
    fn take_successor(&mut self) -> Option<Box<dyn Protocol>> {
        None
    }

    /// Whether to close the connection once its outbox is flushed.
    fn is_finished(&self, client: &ClientHandle<'_>, has_input_ended: bool) -> bool {
        has_input_ended && client.is_idle()
    }
}

/// Accepts connections, and decides when a loop that may have none ends. No method blocks.
pub trait Listener {
    /// The descriptor that is registered under [`LISTENER_KEY`] has become ready.
    fn mark_ready(&mut self);

    fn next_deadline(&self) -> Option<Instant>;

    fn accept(&mut self, connection_count: usize) -> Option<(Box<dyn Transport>, Box<dyn Protocol>)>;

    fn should_exit(&mut self, server: &Server, now: Instant) -> bool;
}

struct Connection {
    client_id: ClientId,
    transport: Box<dyn Transport>,
    protocol: Box<dyn Protocol>,
    has_input_ended: bool,
}

pub struct EventLoop<'a> {
    server: &'a mut Server,
    connections: Vec<Connection>,
    listener: Option<Box<dyn Listener>>,
    last_client_id: u32,
}

impl ClientHandle<'_> {
    pub fn poller_key(&self) -> usize {
        get_poller_key(self.id())
    }
}

fn get_poller_key(client_id: ClientId) -> usize {
    FIRST_CLIENT_KEY + client_id.0 as usize
}

impl<'a> EventLoop<'a> {
    pub fn new(server: &'a mut Server) -> Self {
        Self { server, connections: Vec::new(), listener: None, last_client_id: 0 }
    }

    pub fn add_client(&mut self, transport: Box<dyn Transport>, protocol: Box<dyn Protocol>) {
        self.last_client_id += 1;
        let client_id = ClientId(self.last_client_id);
        self.server.add_client(ClientInfo::new(client_id));
        self.connections.push(Connection { client_id, transport, protocol, has_input_ended: false });
    }

    pub fn set_listener(&mut self, listener: Box<dyn Listener>) {
        self.listener = Some(listener);
    }

    /// Returns when the listener says so or, without one, when no client is left; after a requested stop, or with the fatal error of a transport.
    pub fn run(mut self) -> Result<(), Error> {
        while !self.server.shutdown.is_requested() && !self.should_exit() {
            self.wait_for_events()?;
            self.accept_connection();
            self.receive_messages();
            self.process_events();
            self.send_messages()?;
        }
        for connection in self.connections {
            connection.transport.shut_down(&mut self.server.get_client(connection.client_id));
        }
        Ok(())
    }

    fn should_exit(&mut self) -> bool {
        match &mut self.listener {
            Some(listener) => listener.should_exit(self.server, Instant::now()),
            None => self.connections.is_empty(),
        }
    }

    fn accept_connection(&mut self) {
        let Some(listener) = &mut self.listener else { return };
        let Some((transport, protocol)) = listener.accept(self.connections.len()) else { return };
        self.add_client(transport, protocol);
        let index = self.connections.len() - 1;
        let connection = &mut self.connections[index];
        if let Err(error) = connection.transport.register(&mut self.server.get_client(connection.client_id)) {
            log::warn!("{}", Error::io("poll a new connection", error));
            self.close_connection(index);
        }
    }

    fn close_connection(&mut self, index: usize) {
        let connection = self.connections.remove(index);
        self.server.close_client(connection.client_id);
    }

    fn wait_for_events(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        let listener_deadline = self.listener.as_ref().and_then(|listener| listener.next_deadline());
        let mut deadline = self.server.next_deadline(now).into_iter().chain(listener_deadline).min();
        for connection in &self.connections {
            let client = &mut self.server.get_client(connection.client_id);
            let accepts_input = !connection.has_input_ended && connection.protocol.accepts_input(client);
            let transport_deadline = connection.transport.next_deadline(client, accepts_input, now);
            let deadlines = [deadline, transport_deadline, connection.protocol.next_deadline(client)];
            deadline = deadlines.into_iter().flatten().min();
        }
        let mut has_file_events = false;
        for key in self.server.poller.wait(deadline).map_err(|error| Error::io("wait for events", error))? {
            if key == WatchPoller::POLLER_KEY {
                has_file_events = true;
            } else if key == LISTENER_KEY
                && let Some(listener) = &mut self.listener
            {
                listener.mark_ready();
            } else if key < FIRST_CLIENT_KEY {
                self.server.sessions.mark_readable(key);
            } else if let Some(connection) =
                self.connections.iter_mut().find(|connection| get_poller_key(connection.client_id) == key)
            {
                connection.transport.mark_ready();
            }
        }
        if has_file_events {
            self.server.watch_poller.handle_readable(self.server.services.file_table, &self.server.poller);
        }
        Ok(())
    }

    fn receive_messages(&mut self) {
        for connection in &mut self.connections {
            let client = &mut self.server.get_client(connection.client_id);
            for _ in 0..MAX_MESSAGES_PER_ITERATION {
                if connection.has_input_ended || !connection.protocol.accepts_input(client) {
                    break;
                }
                match connection.transport.receive(client) {
                    Some(Input::Message(message)) => {
                        connection.protocol.handle_message(client, message);
                        if let Some(successor) = connection.protocol.take_successor() {
                            connection.protocol = successor;
                        }
                    }
                    Some(Input::End) => {
                        connection.has_input_ended = true;
                        client.server.sessions.handle_end_of_input(connection.client_id, Instant::now());
                        connection.protocol.handle_end_of_input(Instant::now());
                    }
                    None => break,
                }
            }
        }
    }

    fn process_events(&mut self) {
        let now = Instant::now();
        self.server.process_events(now);
        for (client_id, message) in self.server.sessions.take_messages() {
            let Some(connection) = self.connections.iter_mut().find(|connection| connection.client_id == client_id)
            else {
                continue;
            };
            let client = &mut self.server.get_client(client_id);
            match message {
                SessionMessage::Event(id, event) => connection.protocol.handle_session_event(client, id, event),
                SessionMessage::Response(response) => client.send(response),
            }
        }
        for connection in &mut self.connections {
            connection.protocol.tick(&mut self.server.get_client(connection.client_id), now);
        }
    }

    /// Also closes the connections that have finished.
    fn send_messages(&mut self) -> Result<(), Error> {
        for index in (0..self.connections.len()).rev() {
            let connection = &mut self.connections[index];
            let client = &mut self.server.get_client(connection.client_id);
            let should_close = match connection.transport.send(client)? {
                TransportState::Closed => true,
                TransportState::Flushed => connection.protocol.is_finished(client, connection.has_input_ended),
                TransportState::Writing => false,
            };
            if should_close {
                self.close_connection(index);
            }
        }
        Ok(())
    }
}
