//! One authenticated connection: non-blocking reads and writes, keep-alive, and acknowledgment of sent messages by
//! WebSocket pongs. Runs on the poll thread.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::{Error, Message, Utf8Bytes};

use super::dial::AuthenticatedSocket;
use super::disconnect::Disconnect;
use super::socket::Socket;
use crate::server::{ClientHandle, Outbox, Outgoing};

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(20);
/// An acknowledgment ping follows a message after this delay or this many bytes, so that one ping covers many.
const ACK_DELAY: Duration = Duration::from_millis(50);
const ACK_BYTES: usize = 4 << 20;
/// A larger message is fragmented, so that it is masked and copied incrementally.
const MAX_FRAME_BYTES: usize = 128 << 10;
const WRITE_BYTES_PER_ITERATION: usize = 32 << 10;
const MAX_CONTROL_FRAMES_PER_READ: usize = 64;

pub struct Connection {
    socket: Socket,
    /// The access token with which this connection authenticated.
    pub token: String,
    pub opened_at: Instant,
    pub is_readable: bool,
    is_write_blocked: bool,
    /// The unsent remainder of a fragmented message.
    remaining_payload: Option<Bytes>,
    /// The messages to retransmit if this connection is lost, with their sequence numbers.
    unacknowledged: VecDeque<(u64, Outgoing)>,
    /// The number of completely written messages. A ping carries it, and the pong acknowledges those messages.
    sent_message_count: u64,
    has_received_message: bool,
    pending_ack: Option<PendingAck>,
    next_keep_alive_at: Instant,
    /// When the connection times out. Set by a keep-alive ping, and cleared by any received byte.
    timeout_at: Option<Instant>,
    last_bytes_received: u64,
}

/// The unacknowledged data that no ping has followed yet.
#[derive(Clone, Copy)]
struct PendingAck {
    ping_at: Instant,
    size_bytes: usize,
}

fn map_would_block_to_none<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

impl Connection {
    pub fn new(
        AuthenticatedSocket { mut socket, token }: AuthenticatedSocket,
        client: &mut ClientHandle<'_>,
    ) -> io::Result<Self> {
        socket.stream_mut().set_nonblocking();
        let key = client.poller_key();
        client.poller().register(socket.stream().as_fd(), key, true)?;
        let now = Instant::now();
        Ok(Self {
            socket,
            token,
            opened_at: now,
            // Messages that arrived with `auth_ok` are already buffered, and cause no readiness event.
            is_readable: true,
            is_write_blocked: false,
            remaining_payload: None,
            unacknowledged: VecDeque::new(),
            sent_message_count: 0,
            has_received_message: false,
            pending_ack: None,
            next_keep_alive_at: now + KEEP_ALIVE_INTERVAL,
            timeout_at: None,
            last_bytes_received: 0,
        })
    }

    /// Applies backpressure to a backend that sends without reading, which would fill the outbox with errors.
    fn can_read(&self, outbox: &Outbox) -> bool {
        self.is_readable && !(self.is_write_blocked && outbox.is_overflowing())
    }

    pub fn next_deadline(&self, outbox: &Outbox) -> Instant {
        let has_unsent = self.remaining_payload.is_some() || !outbox.is_empty();
        if self.can_read(outbox) || (has_unsent && !self.is_write_blocked) {
            // A time in the past: there is work to do now.
            return self.opened_at;
        }
        let ping_at = self.pending_ack.filter(|_| !self.is_write_blocked).map(|ack| ack.ping_at);
        [ping_at, self.timeout_at].into_iter().flatten().fold(self.next_keep_alive_at, Instant::min)
    }

    /// Handles control frames, and returns the next data message if one has arrived.
    pub fn read_message(&mut self, outbox: &Outbox) -> Result<Option<Utf8Bytes>, Disconnect> {
        let mut text = None;
        for _ in 0..MAX_CONTROL_FRAMES_PER_READ {
            if text.is_some() || !self.can_read(outbox) {
                break;
            }
            match map_would_block_to_none(self.socket.read())? {
                None => self.is_readable = false,
                Some(Message::Text(message)) => text = Some(message),
                Some(Message::Binary(bytes)) => text = Some(String::from_utf8_lossy(&bytes).as_ref().into()),
                Some(Message::Pong(payload)) => self.acknowledge(&payload),
                Some(Message::Close(frame)) => {
                    // Sends the close frame that tungstenite has queued in response.
                    let _ = self.socket.flush();
                    return Err(Disconnect::CloseFrame(frame));
                }
                Some(Message::Ping(_) | Message::Frame(_)) => {}
            }
        }
        self.has_received_message |= text.is_some();
        let bytes_received = self.socket.stream().bytes_received();
        if bytes_received != self.last_bytes_received {
            self.last_bytes_received = bytes_received;
            self.timeout_at = None;
        }
        Ok(text)
    }

    fn acknowledge(&mut self, pong_payload: &[u8]) {
        let Ok(bytes) = pong_payload.try_into() else { return };
        let acknowledged_count = u64::from_be_bytes(bytes).min(self.sent_message_count);
        while self.unacknowledged.pop_front_if(|(sequence_number, _)| *sequence_number < acknowledged_count).is_some() {
        }
    }

    /// Writes a bounded number of bytes from `outbox`, and any ping that is due.
    pub fn write(&mut self, outbox: &mut Outbox) -> Result<(), Disconnect> {
        let now = Instant::now();
        if self.is_write_blocked {
            // Progress after a blocked write shows that the peer is reading. Any other write only fills a buffer.
            let bytes_sent = self.socket.stream().bytes_sent();
            self.flush()?;
            if self.timeout_at.is_some() && self.socket.stream().bytes_sent() > bytes_sent {
                self.timeout_at = Some(now + KEEP_ALIVE_INTERVAL);
            }
        }
        if self.timeout_at.is_some_and(|timeout_at| timeout_at <= now) {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "the keep-alive ping timed out").into());
        }
        let mut remaining_bytes = WRITE_BYTES_PER_ITERATION;
        while !self.is_write_blocked
            && remaining_bytes > 0
            && let Some(frame) = self.take_next_frame(outbox, now)
        {
            remaining_bytes = remaining_bytes.saturating_sub(frame.len());
            self.enqueue(Message::Frame(frame))?;
        }
        let is_ack_due = self.pending_ack.is_some_and(|ack| ack.ping_at <= now || ack.size_bytes >= ACK_BYTES);
        if self.next_keep_alive_at <= now {
            self.next_keep_alive_at = now + KEEP_ALIVE_INTERVAL;
            self.timeout_at.get_or_insert(now + KEEP_ALIVE_INTERVAL);
            self.send_ping()?;
        } else if is_ack_due && !self.is_write_blocked {
            self.send_ping()?;
        }
        if !self.is_write_blocked {
            self.flush()?;
        }
        Ok(())
    }

    fn take_next_frame(&mut self, outbox: &mut Outbox, now: Instant) -> Option<Frame> {
        let (mut remaining, opcode) = match self.remaining_payload.take() {
            Some(remaining) => (remaining, Data::Continue),
            None => {
                let message = outbox.pop()?;
                let json = message.to_json();
                if let Some(retransmission) = message.into_retransmission() {
                    self.unacknowledged.push_back((self.sent_message_count, retransmission));
                }
                (json, Data::Text)
            }
        };
        let payload = remaining.split_to(remaining.len().min(MAX_FRAME_BYTES));
        let is_final = remaining.is_empty();
        if is_final {
            self.sent_message_count += 1;
        } else {
            self.remaining_payload = Some(remaining);
        }
        if !self.unacknowledged.is_empty() {
            let ack = self.pending_ack.get_or_insert(PendingAck { ping_at: now + ACK_DELAY, size_bytes: 0 });
            ack.size_bytes += payload.len();
        }
        Some(Frame::message(payload, OpCode::Data(opcode), is_final))
    }

    fn send_ping(&mut self) -> Result<(), Error> {
        self.pending_ack = None;
        self.enqueue(Message::Ping(self.sent_message_count.to_be_bytes().to_vec().into()))
    }

    /// If the write would block, `message` stays in tungstenite's buffer until a later flush.
    fn enqueue(&mut self, message: Message) -> Result<(), Error> {
        self.is_write_blocked |= map_would_block_to_none(self.socket.write(message))?.is_none();
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.is_write_blocked = map_would_block_to_none(self.socket.flush())?.is_none();
        Ok(())
    }

    pub fn has_sent_all(&self, outbox: &Outbox) -> bool {
        !self.is_write_blocked && self.remaining_payload.is_none() && outbox.is_empty()
    }

    /// Whether a message has been both received and sent since `auth_ok`.
    pub fn has_exchanged_messages(&self) -> bool {
        self.has_received_message && self.sent_message_count > 0
    }

    /// Sends a close frame if the socket accepts it immediately.
    pub fn send_close(&mut self, frame: CloseFrame) {
        let _ = self.socket.close(frame);
    }

    /// Returns the messages to retransmit, oldest first.
    pub fn into_unacknowledged(self) -> impl DoubleEndedIterator<Item = Outgoing> {
        self.unacknowledged.into_iter().map(|(_, message)| message)
    }
}
