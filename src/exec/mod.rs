//! One-off and interactive commands, and the handling of output that sessions share with them. A command occupies one
//! thread of its pool until it exits.

mod capture;
mod command;
pub mod environment;
mod hooks;
mod interactive;
mod output_store;
mod pipes;
pub mod preflight;
mod sinks;

pub use self::capture::{OutputCapture, create_excerpt_pair, get_excerpt_limit};
pub use self::command::{RenderedResult, run_command, run_rendered_command};
pub use self::hooks::RunningCommand;
pub use self::interactive::{run_interactive, wait_for_interactive_exit};
pub use self::output_store::OutputStore;
use crate::history::History;

/// What commands and sessions use besides the spawner.
pub struct CommandServices {
    pub output_store: OutputStore,
    pub history: &'static History,
}
