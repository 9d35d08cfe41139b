//! Transports that carry one message per line.

mod decoder;
mod socket;
mod stdio;

pub use self::socket::SocketTransport;
pub use self::stdio::{BlockingFile, StdioTransport};
use crate::server::Outbox;

const BUFFER_BYTES: usize = 64 << 10;

/// Takes messages from `outbox` until they fill about one buffer, and returns them as lines.
fn encode_lines(outbox: &mut Outbox) -> Vec<u8> {
    let mut lines = Vec::new();
    while lines.len() < BUFFER_BYTES
        && let Some(message) = outbox.pop()
    {
        let text = message.to_json();
        lines.reserve(text.len() + 1);
        lines.extend_from_slice(&text);
        lines.push(b'\n');
    }
    lines
}
