//! Shell sessions. A session is a terminal and some buffers on the poll thread. One worker thread does everything that
//! may block for all of them.
//!
//! - [`Sessions`] is the registry: limits, clients, and the routing of requests and events.
//! - `state` is one session. It connects a `shell`, the `tracker` state machine, and the consumer of its output.
//! - A streamed session sends its output as events. A buffered one has a `collector`, whose calls wait and then return
//!   the `transcript`.
//!
//! This module knows no frontend: a call brings the function that renders its report.

mod addressing;
mod calls;
mod collector;
mod dialect;
mod environment;
mod hooks;
mod input_queue;
pub mod markers;
mod output_buffer;
mod registry;
mod screen;
mod shell;
mod shell_syntax;
mod state;
mod tracker;
mod transcript;
mod types;
mod worker;
mod wrapper;

pub use self::registry::{SessionLimits, Sessions};
pub use self::types::{
    CallAction, EndReason, Ownership, SessionCall, SessionMessage, SessionOperation, SessionReport, SessionStatus,
    SessionSummary, WaitOutcome, WaitPattern,
};
