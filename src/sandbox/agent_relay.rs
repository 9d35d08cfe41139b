//! Relays connections from a socket inside the sandbox to an ssh agent outside. Runs on the main thread of the spawner
//! process, and never blocks.
//!
//! The sandbox is set up once, with the runtime's own agent. Any other one, such as a later client's, needs a relay.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType};

use crate::sys::procfs::get_fd_path;

/// Beyond this, the oldest relay is closed.
pub const MAX_RELAY_COUNT: usize = 32;
/// Beyond this, new connections wait in the listener's backlog.
const MAX_CONNECTION_COUNT: usize = 64;
const BUFFER_BYTES: usize = 16 << 10;
const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

#[derive(Default)]
pub struct AgentRelays {
    relays: Vec<Relay>,
    connections: Vec<[Endpoint; 2]>,
}

struct Relay {
    listener: OwnedFd,
    path: PathBuf,
    /// The agent's socket file. Replacing the file at its path does not redirect the relay.
    agent: OwnedFd,
}

struct Endpoint {
    socket: OwnedFd,
    /// What was read from `socket` and is not yet written to the other endpoint.
    unsent_bytes: Vec<u8>,
    is_at_end: bool,
}

pub fn create_socket() -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SOCKET_FLAGS, None)?)
}

impl AgentRelays {
    /// Binds `listener` to `path`. Landlock lets commands connect to it if it was created in their domain.
    pub fn add(&mut self, listener: OwnedFd, path: PathBuf, agent: OwnedFd) -> io::Result<()> {
        rustix::net::bind(&listener, &SocketAddrUnix::new(&path)?)?;
        let relay = Relay { listener, path, agent };
        fs::set_permissions(&relay.path, Permissions::from_mode(0o600))?;
        rustix::net::listen(&relay.listener, 128)?;
        self.relays.insert(0, relay);
        self.relays.truncate(MAX_RELAY_COUNT);
        Ok(())
    }

    pub fn add_poll_fds<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) {
        if self.connections.len() < MAX_CONNECTION_COUNT {
            fds.extend(self.relays.iter().map(|relay| PollFd::new(&relay.listener, PollFlags::IN)));
        }
        for [client, agent] in &self.connections {
            for (source, destination) in [(client, agent), (agent, client)] {
                if !source.unsent_bytes.is_empty() {
                    fds.push(PollFd::new(&destination.socket, PollFlags::OUT));
                } else if !source.is_at_end {
                    fds.push(PollFd::new(&source.socket, PollFlags::IN));
                }
            }
        }
    }

    pub fn transfer(&mut self) {
        for relay in &self.relays {
            if self.connections.len() < MAX_CONNECTION_COUNT {
                self.connections.extend(relay.accept().ok());
            }
        }
        self.connections.retain_mut(|[client, agent]| {
            client.copy_to(agent).is_ok() && agent.copy_to(client).is_ok() && !(client.is_at_end && agent.is_at_end)
        });
    }
}

impl Relay {
    fn accept(&self) -> io::Result<[Endpoint; 2]> {
        let client = rustix::net::accept_with(&self.listener, SOCKET_FLAGS)?;
        let agent = create_socket()?;
        rustix::net::connect(&agent, &SocketAddrUnix::new(get_fd_path(&self.agent))?)?;
        Ok([client, agent].map(|socket| Endpoint { socket, unsent_bytes: Vec::new(), is_at_end: false }))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Endpoint {
    fn copy_to(&mut self, destination: &Self) -> Result<(), Errno> {
        if self.unsent_bytes.is_empty() && !self.is_at_end {
            self.unsent_bytes.reserve(BUFFER_BYTES);
            match rustix::io::read(&self.socket, rustix::buffer::spare_capacity(&mut self.unsent_bytes)) {
                Ok(0) => {
                    self.is_at_end = true;
                    rustix::net::shutdown(&destination.socket, Shutdown::Write)?;
                }
                Ok(_) | Err(Errno::AGAIN) => {}
                Err(errno) => return Err(errno),
            }
        }
        if !self.unsent_bytes.is_empty() {
            match rustix::net::send(&destination.socket, &self.unsent_bytes, SendFlags::NOSIGNAL) {
                Ok(sent_bytes) => _ = self.unsent_bytes.drain(..sent_bytes),
                Err(Errno::AGAIN) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }
}
