//! Sends messages, descriptors and pids between two processes over a Unix socket. Every call blocks.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, UCred,
};
use rustix::process::{Pid, getgid, getuid};
use serde::Serialize;
use serde::de::DeserializeOwned;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(4), ScmCredentials(1));

pub struct Channel(UnixStream);

pub struct Received<T> {
    pub message: T,
    /// Shorter than what was sent if the receiver has reached its descriptor limit.
    pub fds: Vec<OwnedFd>,
    /// The pid that was sent, or else the sender's, translated to the receiver's PID namespace.
    pub pid: Option<Pid>,
}

impl Channel {
    /// Returns an end that receives pids, and the descriptor of the other end.
    pub fn create_pair() -> io::Result<(Self, OwnedFd)> {
        let (local, remote) = UnixStream::pair()?;
        rustix::net::sockopt::set_socket_passcred(&local, true)?;
        Ok((Self(local), remote.into()))
    }

    /// Sends `message` with up to four descriptors. To send another process's `pid` requires CAP_SYS_ADMIN.
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>], pid: Option<Pid>) -> io::Result<()> {
        let body = postcard::to_vec(message).map_err(|error| io::Error::other(error.to_string()))?;
        let frame = [&(body.len() as u32).to_ne_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(fds));
        }
        if let Some(pid) = pid {
            control.push(SendAncillaryMessage::ScmCredentials(UCred { pid, uid: getuid(), gid: getgid() }));
        }
        let sent_bytes = retry_on_intr(|| {
            rustix::net::sendmsg(&self.0, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.0).write_all(&frame[sent_bytes..])
    }

    /// Fails with `UnexpectedEof` if the other end is closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Received<T>> {
        let mut header = [0; 4];
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let header_bytes = retry_on_intr(|| {
            rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut header)], &mut control, RecvFlags::CMSG_CLOEXEC)
        })?
        .bytes;
        // At the end of the stream the credentials have pid 0, which `UCred` cannot represent.
        if header_bytes == 0 {
            std::mem::forget(control);
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut fds = Vec::new();
        let mut pid = None;
        for item in control.drain() {
            match item {
                RecvAncillaryMessage::ScmRights(received) => fds.extend(received),
                RecvAncillaryMessage::ScmCredentials(credentials) => pid = Some(credentials.pid),
                _ => {}
            }
        }
        (&self.0).read_exact(&mut header[header_bytes..])?;
        let mut body = vec![0; u32::from_ne_bytes(header) as usize];
        (&self.0).read_exact(&mut body)?;
        let message = postcard::from_bytes(&body).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Received { message, fds, pid })
    }

    pub fn set_read_timeout(&self, timeout: std::time::Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(timeout))
    }
}

impl From<OwnedFd> for Channel {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
