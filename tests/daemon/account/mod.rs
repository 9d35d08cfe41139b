//! Login, tokens, networking, uploads, interactive commands, `launch` and worktrees.

mod interactive;
mod launch;
mod log;
mod login;
mod network;
mod outages;
mod tokens;
mod uploads;
mod worktrees;
