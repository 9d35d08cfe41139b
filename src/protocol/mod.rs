//! Requests and responses as serde types. Does no I/O, and is used on every thread.
//!
//! The doc comments of request types become MCP tool descriptions and `docs/requests.md`, so keep them short.

pub mod analysis;
pub mod changes;
pub mod commands;
mod fields;
pub mod handshake;
pub mod history;
pub mod reads;
mod response;
pub mod search;
pub mod sessions;
pub mod uploads;

pub use fields::{Fields, parse_string};
pub use response::{Envelope, Response, SerializedResponse, to_json};

/// The maximum message size, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 10 << 20;

/// The maximum size of a handler's payload, which reserves space for the other response fields.
pub const MAX_PAYLOAD_BYTES: usize = MAX_MESSAGE_BYTES - (512 << 10);

/// Returns the length of `text` after JSON string escaping.
pub fn json_len(text: &str) -> usize {
    let escape_overhead = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
        0..0x20 => 5,
        _ => 0,
    };
    text.len() + text.bytes().map(escape_overhead).sum::<usize>()
}

// Values for `#[serde(default = "…")]`.

pub(crate) fn default_true() -> bool {
    true
}

pub(crate) fn default_number<const N: u64>() -> u64 {
    N
}

pub(crate) fn default_encoding() -> String {
    "utf-8".into()
}
