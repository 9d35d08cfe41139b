//! The Kiwi account: server selection, credentials, the HTTP API and uploads.
//!
//! Everything here may block, so none of it runs on the poll thread.

mod api;
mod credentials;
mod identity;
mod login;
mod prompt;
mod server;
mod tokens;
mod upload;

pub use api::Api;
pub use credentials::CredentialsFile;
pub use identity::compute_workspace_id;
pub use login::{LoginResult, log_in, log_out};
pub use prompt::{has_terminal, prompt_account_kind};
pub use server::{AccountKind, Server};
pub use tokens::{Account, LOCK_TIMEOUT};
pub use upload::read_files;

/// The authentication method of an interactive login.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LoginMethod {
    Password,
    Google,
    Outlook,
}
