//! `mcp` and `undo`, driven over standard input and output.

pub mod client;
mod clients;
mod command_undo;
mod commands;
mod lifetime;
mod linger;
mod protocol;
mod session_clients;
mod session_waits;
mod sessions;
#[cfg(feature = "analysis")]
mod syntax_check;
mod tools;
mod undo;
mod undo_properties;
mod undo_store;
