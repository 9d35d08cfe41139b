//! The spawner process: a second instance of this binary that is confined once, and starts every confined command.
//!
//! It shares no memory and no environment with the runtime. It is PID 1 of the commands' namespace or else their
//! subreaper, and kills them all when its connection to the runtime closes, also after `kill -9`.
//!
//! `client` runs in the runtime. `server` and `monitor` are the two threads of the spawner process.

pub mod client;
mod messages;
mod monitor;
mod server;

pub use server::run_if_requested;

/// The only argument of the spawner process.
const ARGUMENT: &str = "--internal-spawner";
