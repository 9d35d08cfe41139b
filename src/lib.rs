//! The daemon through which a coding agent works on a machine. `docs/architecture.md` describes the layers.

#![deny(unsafe_code)]

mod account;
#[cfg_attr(not(feature = "analysis-core"), path = "analysis/disabled.rs")]
// Each language uses only a part of the shared code.
#[cfg_attr(all(feature = "analysis-core", not(feature = "analysis")), allow(dead_code, unused_imports))]
mod analysis;
pub mod app;
mod cancel;
mod edit;
pub mod error;
mod exec;
mod frontend;
mod fs;
#[cfg(fuzzing)]
pub mod fuzzing;
mod history;
mod logging;
mod mutation;
mod net;
mod process;
pub mod protocol;
mod read;
mod sandbox;
mod search;
mod server;
mod session;
mod sys;
mod text;
mod util;
mod workspace;
