//! The daemon behind `mcp --linger`: it accepts relays on a Unix socket, and outlives them. Runs on the poll thread.

mod handshake;
mod lifetime;
pub mod messages;

use std::cell::Cell;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use kiwi_threads::Poller;

use self::handshake::HandshakeProtocol;
use self::lifetime::LifetimeMonitor;
use super::line_io::SocketTransport;
use super::mcp;
use crate::server::{LISTENER_KEY, Listener, Protocol, Server, Transport};

/// Bounds attached clients and pending handshakes together. Further connections wait in the socket's backlog.
const MAX_CONNECTIONS: usize = 64;
/// After `accept` fails, as it does without free descriptors, no event reports the waiting connections again.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(200);

/// Shared between the listener and the handshakes.
struct DaemonState {
    token: String,
    mcp_options: mcp::Options,
    /// The value of the client that attached last.
    linger: Cell<Duration>,
    is_stop_requested: Cell<bool>,
}

pub struct DaemonListener {
    socket: UnixListener,
    /// When to call `accept` next. `None` until the socket becomes readable.
    accept_at: Option<Instant>,
    state: Rc<DaemonState>,
    lifetime: LifetimeMonitor,
}

impl DaemonListener {
    pub fn new(
        socket: UnixListener,
        token: String,
        mcp_options: mcp::Options,
        linger: Duration,
        poller: &Poller,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        poller.register(socket.as_fd(), LISTENER_KEY, false)?;
        let state = DaemonState { token, mcp_options, linger: Cell::new(linger), is_stop_requested: Cell::new(false) };
        Ok(Self {
            socket,
            accept_at: Some(Instant::now()),
            state: Rc::new(state),
            lifetime: LifetimeMonitor::new(poller),
        })
    }
}

impl Listener for DaemonListener {
    fn mark_ready(&mut self) {
        self.accept_at = Some(Instant::now());
    }

    fn next_deadline(&self) -> Option<Instant> {
        [self.accept_at, self.lifetime.next_deadline()].into_iter().flatten().min()
    }

    fn accept(&mut self, connection_count: usize) -> Option<(Box<dyn Transport>, Box<dyn Protocol>)> {
        let now = Instant::now();
        self.accept_at.filter(|accept_at| *accept_at <= now)?;
        if connection_count >= MAX_CONNECTIONS {
            self.accept_at = Some(now + ACCEPT_RETRY_DELAY);
            return None;
        }
        match self.socket.accept() {
            Ok((stream, _)) if is_own_user(&stream) => {
                let protocol = HandshakeProtocol::new(self.state.clone());
                return Some((Box::new(SocketTransport::new(stream)), Box::new(protocol)));
            }
            Ok(_) => log::warn!("Rejected a connection from another user."),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.accept_at = None,
            Err(_) => self.accept_at = Some(now + ACCEPT_RETRY_DELAY),
        }
        None
    }

    fn should_exit(&mut self, server: &Server, now: Instant) -> bool {
        let reason = if self.state.is_stop_requested.get() {
            Some("`kiwi-runtime stop` was run")
        } else {
            self.lifetime.find_exit_reason(server, self.state.linger.get(), now)
        };
        if let Some(reason) = reason {
            log::info!("Exiting: {reason}.");
        }
        reason.is_some()
    }
}

fn is_own_user(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}
