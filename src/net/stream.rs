//! A TCP stream with optional TLS. With a deadline it blocks until then. Without one it is non-blocking, for the poll
//! thread.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustls::ClientConnection;

/// Limits the unsent bytes in the kernel, and so the session output that a response can be queued behind.
const MAX_UNSENT_BYTES: i32 = 128 << 10;

pub struct Stream {
    socket: Socket,
    tls: Option<Box<ClientConnection>>,
}

struct Socket {
    tcp: TcpStream,
    deadline: Option<Instant>,
    received: u64,
    sent: u64,
}

impl Stream {
    pub fn new(tcp: TcpStream, deadline: Instant) -> io::Result<Self> {
        tcp.set_nonblocking(true)?;
        tcp.set_nodelay(true)?;
        crate::sys::limit_unsent_bytes(tcp.as_fd(), MAX_UNSENT_BYTES);
        Ok(Self { socket: Socket { tcp, deadline: Some(deadline), received: 0, sent: 0 }, tls: None })
    }

    pub fn start_tls(&mut self, mut tls: ClientConnection) -> io::Result<()> {
        while tls.is_handshaking() {
            tls.complete_io(&mut self.socket)?;
        }
        self.tls = Some(Box::new(tls));
        Ok(())
    }

    pub fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn set_deadline(&mut self, deadline: Instant) {
        self.socket.deadline = Some(deadline);
    }

    /// Makes an operation that cannot complete immediately fail with `WouldBlock`.
    pub fn set_nonblocking(&mut self) {
        self.socket.deadline = None;
    }

    pub fn bytes_received(&self) -> u64 {
        self.socket.received
    }

    pub fn bytes_sent(&self) -> u64 {
        self.socket.sent
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.tcp.as_fd()
    }
}

// `rustls::Stream` reads during a write. On a non-blocking socket, that turns a full buffer into a 0-byte write, and
// leaves decrypted data inside rustls without a readiness event. Here reads and writes are independent.

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
            tls.read_tls(&mut self.socket)?;
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.writer().write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}

impl Socket {
    fn retry_until_deadline(
        &self,
        readiness: PollFlags,
        mut transfer: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let Some(deadline) = self.deadline else { return transfer(&self.tcp) };
        loop {
            // Checked before each transfer, so that a peer that keeps sending cannot extend the deadline.
            let remaining = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
            match transfer(&self.tcp) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let _ = rustix::event::poll(
                        &mut [PollFd::new(&self.tcp, readiness)],
                        Timespec::try_from(remaining).ok().as_ref(),
                    );
                }
                result => return result,
            }
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry_until_deadline(PollFlags::IN, |mut tcp| tcp.read(buffer))
            .inspect(|&length| self.received += length as u64)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[io::IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.retry_until_deadline(PollFlags::OUT, |mut tcp| tcp.write_vectored(parts))
            .inspect(|&length| self.sent += length as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
