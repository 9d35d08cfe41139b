//! Lines on a non-blocking Unix socket. Runs on the poll thread.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use bytes::{Buf, Bytes};

use super::decoder::LineDecoder;
use super::{BUFFER_BYTES, encode_lines};
use crate::error::Error;
use crate::server::{ClientHandle, Input, Transport, TransportState};

pub struct SocketTransport {
    stream: UnixStream,
    decoder: LineDecoder,
    inputs: VecDeque<Input>,
    read_buffer: Vec<u8>,
    unwritten: Bytes,
    /// The poller is edge-triggered, so these stay true until a call would block.
    is_readable: bool,
    is_writable: bool,
}

impl SocketTransport {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream,
            decoder: LineDecoder::default(),
            inputs: VecDeque::new(),
            read_buffer: vec![0; BUFFER_BYTES],
            unwritten: Bytes::new(),
            is_readable: true,
            is_writable: true,
        }
    }
}

impl Transport for SocketTransport {
    fn register(&mut self, client: &mut ClientHandle<'_>) -> io::Result<()> {
        self.stream.set_nonblocking(true)?;
        let key = client.poller_key();
        client.poller().register(self.stream.as_fd(), key, true)
    }

    fn mark_ready(&mut self) {
        self.is_readable = true;
        self.is_writable = true;
    }

    fn next_deadline(&self, client: &mut ClientHandle<'_>, accepts_input: bool, now: Instant) -> Option<Instant> {
        let can_read = accepts_input && (self.is_readable || !self.inputs.is_empty());
        let can_write = self.is_writable && !(self.unwritten.is_empty() && client.outbox().is_empty());
        (can_read || can_write).then_some(now)
    }

    fn receive(&mut self, _: &mut ClientHandle<'_>) -> Option<Input> {
        if self.inputs.is_empty() && self.is_readable {
            match self.stream.read(&mut self.read_buffer) {
                Ok(length @ 1..) => self.decoder.decode(&self.read_buffer[..length], &mut self.inputs),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.is_readable = false,
                Ok(0) | Err(_) => self.decoder.finish(&mut self.inputs),
            }
        }
        self.inputs.pop_front()
    }

    fn send(&mut self, client: &mut ClientHandle<'_>) -> Result<TransportState, Error> {
        if self.unwritten.is_empty() {
            self.unwritten = encode_lines(client.outbox()).into();
        }
        if self.is_writable && !self.unwritten.is_empty() {
            match self.stream.write(&self.unwritten) {
                Ok(length) => self.unwritten.advance(length),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.is_writable = false,
                Err(_) => return Ok(TransportState::Closed),
            }
        }
        let is_flushed = self.unwritten.is_empty() && client.outbox().is_empty();
        Ok(if is_flushed { TransportState::Flushed } else { TransportState::Writing })
    }
}
