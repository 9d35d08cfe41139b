//! A client WebSocket that releases its read buffer after a large frame. Created on the dialer thread, and then used
//! on the poll thread.
//!
//! tungstenite's read buffer grows to the largest frame and never shrinks, so the whole protocol state is replaced.
//! That is lossless only between messages, which tungstenite does not report, so [`FrameTracker`] follows the frames.

use std::io::{self, Cursor, Read, Write};

use tungstenite::client::IntoClientRequest;
use tungstenite::http::{HeaderValue, header};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::OpCode;
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig, WebSocketContext};
use tungstenite::{Error, HandshakeError, Message};

use crate::net::{Stream, USER_AGENT};
use crate::protocol::MAX_MESSAGE_BYTES;

const READ_BUFFER_BYTES: usize = 64 << 10;
/// A larger frame causes the read buffer to be released.
const MAX_RETAINED_FRAME_BYTES: u64 = 256 << 10;
/// A larger message closes the connection. The margin lets a slightly oversized one get an error response instead.
const MAX_RECEIVED_BYTES: usize = MAX_MESSAGE_BYTES + (6 << 20);

pub struct Socket {
    context: WebSocketContext,
    io: TrackedStream,
}

impl Socket {
    /// Performs the HTTP upgrade. `stream` must have a deadline.
    pub fn upgrade(url: &str, mut stream: Stream) -> Result<Self, Error> {
        let mut request = url.into_client_request()?;
        request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        match tungstenite::client(request, HandshakeStream { stream: &mut stream, last_bytes: [0; 3] }) {
            Ok(_) => {}
            Err(HandshakeError::Failure(error)) => return Err(error),
            Err(HandshakeError::Interrupted(_)) => unreachable!("a stream with a deadline never returns WouldBlock"),
        }
        Ok(Self { context: create_context(), io: TrackedStream { stream, tracker: FrameTracker::default() } })
    }

    pub fn stream(&self) -> &Stream {
        &self.io.stream
    }

    pub fn stream_mut(&mut self) -> &mut Stream {
        &mut self.io.stream
    }

    pub fn read(&mut self) -> Result<Message, Error> {
        let result = self.context.read(&mut self.io);
        // After `WouldBlock`, tungstenite has processed every complete frame that it received.
        if matches!(&result, Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock) {
            self.release_read_buffer();
        }
        result
    }

    pub fn write(&mut self, message: Message) -> Result<(), Error> {
        self.context.write(&mut self.io, message)
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.context.flush(&mut self.io)
    }

    pub fn close(&mut self, frame: CloseFrame) -> Result<(), Error> {
        self.context.close(&mut self.io, Some(frame))
    }

    fn release_read_buffer(&mut self) {
        let tracker = &self.io.tracker;
        // The context also contains the write buffer and the closing state.
        if tracker.has_large_frame && tracker.is_between_messages() && self.context.can_write() && self.flush().is_ok()
        {
            self.context = create_context();
            self.io.tracker.has_large_frame = false;
        }
    }
}

fn create_context() -> WebSocketContext {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_message_size(Some(MAX_RECEIVED_BYTES))
        .max_frame_size(Some(MAX_RECEIVED_BYTES));
    WebSocketContext::new(Role::Client, Some(config))
}

/// Follows the frame boundaries in the received bytes.
#[derive(Default)]
struct FrameTracker {
    /// The received bytes of an incomplete frame header.
    partial_header: Vec<u8>,
    remaining_payload_bytes: u64,
    /// The last data frame was not the final fragment of its message.
    expects_continuation: bool,
    has_large_frame: bool,
}

impl FrameTracker {
    fn advance(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped_bytes = self.remaining_payload_bytes.min(bytes.len() as u64);
            self.remaining_payload_bytes -= skipped_bytes;
            let Some((&byte, rest)) = bytes[skipped_bytes as usize..].split_first() else { return };
            bytes = rest;
            self.partial_header.push(byte);
            match FrameHeader::parse(&mut Cursor::new(&self.partial_header)) {
                Ok(Some((header, payload_bytes))) => {
                    self.partial_header.clear();
                    self.remaining_payload_bytes = payload_bytes;
                    self.has_large_frame |= payload_bytes > MAX_RETAINED_FRAME_BYTES;
                    if matches!(header.opcode, OpCode::Data(_)) {
                        self.expects_continuation = !header.is_final;
                    }
                }
                Ok(None) => {}
                // tungstenite fails on the same header, which ends the connection.
                Err(_) => return,
            }
        }
    }

    fn is_between_messages(&self) -> bool {
        self.partial_header.is_empty() && self.remaining_payload_bytes == 0 && !self.expects_continuation
    }
}

struct TrackedStream {
    stream: Stream,
    tracker: FrameTracker,
}

impl Read for TrackedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        self.tracker.advance(&buffer[..length]);
        Ok(length)
    }
}

impl Write for TrackedStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// Ends each read at the end of the HTTP response head, so that the handshake consumes no frame.
struct HandshakeStream<'a> {
    stream: &'a mut Stream,
    last_bytes: [u8; 3],
}

impl Read for HandshakeStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        for index in 0..buffer.len() {
            if self.stream.read(&mut buffer[index..=index])? == 0 {
                return Ok(index);
            }
            self.last_bytes = [self.last_bytes[1], self.last_bytes[2], buffer[index]];
            if self.last_bytes.ends_with(b"\n\r\n") || self.last_bytes.ends_with(b"\n\n") {
                return Ok(index + 1);
            }
        }
        Ok(buffer.len())
    }
}

impl Write for HandshakeStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
