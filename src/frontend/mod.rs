//! The transports (`websocket`, `line_io`, `daemon`) and the protocols (`kiwi`, `mcp`) that the event loop combines.

pub mod daemon;
pub mod kiwi;
pub mod line_io;
pub mod mcp;
pub mod websocket;
