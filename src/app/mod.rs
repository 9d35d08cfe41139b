//! Parses the command line and runs the subcommand, on the main thread.

mod auth;
mod bootstrap;
pub mod cli;
mod daemon;
mod doctor;
mod history;
mod launch;
mod manual;
mod serve;
mod worktree;

use std::io;
use std::path::{Path, PathBuf};

use clap::CommandFactory;

use self::cli::{Cli, Command};
use self::worktree::Worktree;
use crate::error::{Error, IoContext};
use crate::util::home::Home;
use crate::workspace::canonicalize_existing;
use crate::{bail, sys};

/// The error with which the process exits.
pub enum Fatal {
    /// Occurred before the log started, so `main` prints it.
    Unreported(Error),
    /// Logged before any request could be served.
    LoggedAtStartup,
    Logged,
}

impl From<Error> for Fatal {
    fn from(error: Error) -> Self {
        Self::Unreported(error)
    }
}

/// # Safety
///
/// No other thread may exist, because this forks, and modifies the process's arguments and environment.
#[expect(unsafe_code)]
pub unsafe fn run() -> Result<(), Fatal> {
    // SAFETY: the caller guarantees that no other thread exists.
    unsafe { crate::process::spawner_process::run_if_requested() };
    let cli = Cli::parse_process_arguments();
    // SAFETY: as above.
    unsafe { sys::redact_argv_value("--token") };
    // `launch` execs the terminal UI, which needs the unmodified environment.
    let keeps_token = matches!(cli.command, Some(Command::Launch(_)));
    // SAFETY: as above.
    let token_from_environment = if keeps_token { None } else { unsafe { sys::take_env_var(c"KIWI_AUTH_TOKEN") } };
    let home = Home::from_environment();
    if let Some(Command::Mcp(args)) = &cli.command
        && let Some(workspace) = &args.daemon_workspace
    {
        return daemon::serve_daemon(args, workspace.clone(), &home);
    }
    let workspace = canonicalize_existing(cli.workspace.as_deref().unwrap_or(Path::new(".")), &home)?;
    if !workspace.is_dir() {
        bail!("The workspace {} is not a directory.", workspace.display());
    }
    let uses_workspace = !matches!(
        cli.command,
        None | Some(
            Command::Login(_)
                | Command::Logout(_)
                | Command::Completions { .. }
                | Command::Manual
                | Command::Status
                | Command::Doctor
        )
    );
    let Some(worktree_name) = cli.worktree.filter(|_| uses_workspace) else {
        return run_subcommand(cli.command, token_from_environment, workspace, home);
    };
    let worktree = Worktree::open(&workspace, worktree_name.as_deref())?;
    let result = run_subcommand(cli.command, token_from_environment, worktree.path.clone(), home);
    if matches!(result, Err(Fatal::Unreported(_) | Fatal::LoggedAtStartup)) {
        worktree.remove_if_unused();
    }
    result
}

fn run_subcommand(
    command: Option<Command>,
    token_from_environment: Option<String>,
    workspace: PathBuf,
    home: Home,
) -> Result<(), Fatal> {
    match command {
        None => Ok(write_to_stdout(|_| Cli::command().print_help())?),
        Some(Command::Completions { shell }) => Ok(write_to_stdout(|output| manual::write_completions(shell, output))?),
        Some(Command::Doctor) => Ok(print_text(&doctor::build_report()?)?),
        Some(Command::Manual) => Ok(write_to_stdout(manual::write_man_page)?),
        Some(Command::Connect(options)) => serve::serve_backend(options, token_from_environment, workspace, &home),
        Some(Command::Login(options)) => Ok(auth::run_login(&options, &home)?),
        Some(Command::Logout(options)) => Ok(auth::run_logout(&options, &home)?),
        Some(Command::Launch(options)) => Ok(launch::launch(options, &workspace, &home)?),
        Some(Command::Stdio(options)) => serve::serve_stdio(&options, workspace, &home),
        Some(Command::Mcp(options)) => serve::serve_mcp(&options, workspace, &home),
        Some(Command::Status) => Ok(print_text(&daemon::control::describe_daemons(&home)?)?),
        Some(Command::Stop) => Ok(print_text(&daemon::control::stop_daemons(&workspace, &home)?)?),
        Some(Command::History(command)) => Ok(history::run_history_command(command, workspace, &home)?),
    }
}

fn print_text(text: &str) -> Result<(), Error> {
    write_to_stdout(|output| output.write_all(text.as_bytes()))
}

fn write_to_stdout(write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> Result<(), Error> {
    write(&mut io::stdout()).with_path_context("write to", "standard output")
}
