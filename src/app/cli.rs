//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use log::LevelFilter;

use crate::account::{AccountKind, LoginMethod};
use crate::frontend::mcp;
use crate::protocol::handshake::ScopeMode;
use crate::sandbox::SandboxKind;
use crate::server::{PoolSizes, ServerLimits};
use crate::session::SessionLimits;
use crate::util::memory;

/// Lets a coding agent run commands, and read, search and edit files on this machine.
#[derive(Parser)]
#[command(name = "kiwi-runtime", bin_name = "kiwi-runtime", version, subcommand_precedence_over_arg = true)]
pub struct Cli {
    /// The workspace [default: the current directory]
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub workspace: Option<PathBuf>,
    /// Work in the git worktree .kiwi/worktrees/NAME, on the branch NAME [default: a new name]
    #[arg(short, long, value_name = "NAME", global = true)]
    pub worktree: Option<Option<String>>,
    #[command(subcommand)]
    pub command: Option<Command>,
}

impl Cli {
    /// Exits the process if the command line is invalid or requests help.
    pub fn parse_process_arguments() -> Self {
        Self::parse_from(Self::list_process_arguments())
    }

    pub fn list_process_arguments() -> Vec<OsString> {
        let mut arguments: Vec<_> = std::env::args_os().collect();
        // Kiwi's own programs take this spelling, which would read as `-w orktree`.
        let own_arguments = arguments.iter_mut().take_while(|argument| *argument != "launch");
        for argument in own_arguments.filter(|argument| *argument == "-worktree") {
            *argument = "--worktree".into();
        }
        arguments
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Connect to the Kiwi backend and serve its agent
    #[command(args_override_self = true)]
    Connect(Connect),
    /// Log in, and keep the login for `connect` and Kiwi's other programs
    Login(Login),
    /// Remove the stored login
    Logout(Backend),
    /// Run Kiwi's terminal UI so that it uses this runtime: kiwi-runtime launch kiwi
    Launch(Launch),
    /// Serve the same messages as JSON lines on standard input and output, with no account
    Stdio(Stdio),
    /// Serve any agent as a Model RequestContext Protocol server on standard input and output
    Mcp(Mcp),
    /// List the daemons that `mcp` has started on this host, with their sessions
    Status,
    /// Stop this workspace's daemons, with all their sessions and jobs
    Stop,
    #[command(flatten)]
    History(super::history::HistoryCommand),
    /// Print what this host offers to confine commands, what is enforced, and how to close each gap
    Doctor,
    /// Print the script that completes this program's arguments in a shell
    Completions {
        /// The shell
        shell: crate::app::manual::Shell,
    },
    /// Print the man page
    Manual,
}

#[derive(Args)]
pub struct Backend {
    /// work, personal, dev, local, or a URL [default: that of the latest login, or work]
    #[arg(long)]
    pub server: Option<String>,
    /// Chooses the server, if --server is app or missing
    #[arg(long)]
    pub account: Option<AccountKind>,
}

#[derive(Args)]
pub struct Login {
    #[command(flatten)]
    pub backend: Backend,
    /// Log in with this address and a password
    #[arg(long)]
    pub email: Option<String>,
    /// How to log in [default: ask]
    #[arg(long = "login", value_name = "METHOD")]
    pub method: Option<LoginMethod>,
}

#[derive(Args)]
pub struct Launch {
    #[command(flatten)]
    pub server_args: ServerArgs,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Connect {
    #[command(flatten)]
    pub login: Login,
    /// An access token, for when no login is stored. KIWI_AUTH_TOKEN gives one too
    #[arg(long, allow_hyphen_values = true)]
    pub token: Option<String>,
    /// Serve only this agent run
    #[arg(long, alias = "runID", value_name = "ID")]
    pub run_id: Option<String>,
    #[command(flatten)]
    pub server_args: ServerArgs,
}

#[derive(Args)]
pub struct Stdio {
    /// Wait for each request's response before reading the next
    #[arg(long)]
    pub in_order: bool,
    #[command(flatten)]
    pub server_args: ServerArgs,
}

#[derive(Args)]
pub struct Mcp {
    /// Offer only the tools that change nothing: no edits, commands or sessions
    #[arg(long)]
    pub read_only: bool,
    /// How long sessions outlive their client [default: 43200 under sshd, otherwise 0]
    #[arg(long, value_name = "SECONDS")]
    pub linger: Option<u32>,
    /// Set by the relay that starts this process as a daemon
    #[arg(long, value_name = "DIR", hide = true)]
    pub daemon_workspace: Option<PathBuf>,
    #[command(flatten)]
    pub server_args: ServerArgs,
}

impl Mcp {
    pub fn get_linger_seconds(&self) -> u32 {
        // Under sshd, the end of input does not mean that the user is done.
        let is_under_sshd = std::env::var_os("SSH_CONNECTION").is_some_and(|value| !value.is_empty());
        self.linger.unwrap_or(if is_under_sshd { 12 * 60 * 60 } else { 0 })
    }

    pub fn get_options(&self) -> mcp::Options {
        let ServerArgs { command_threads, no_undo, .. } = self.server_args;
        mcp::Options {
            read_only: self.read_only,
            no_undo,
            is_lingering: self.daemon_workspace.is_some(),
            command_threads,
        }
    }
}

/// The options of every serving subcommand.
#[derive(Args)]
pub struct ServerArgs {
    /// What requests and commands may touch
    #[arg(long, default_value = "restricted", help_heading = "Scope")]
    pub scope: ScopeMode,
    /// Also allow this directory or file (repeats)
    #[arg(long, value_name = "PATH", help_heading = "Scope")]
    pub allow: Vec<PathBuf>,
    /// Also let commands read and run what is here (repeats)
    #[arg(long, value_name = "PATH", help_heading = "Scope")]
    pub allow_read: Vec<PathBuf>,
    /// Also let commands connect to this Unix socket, or to those in this directory (repeats)
    #[arg(long, value_name = "PATH", help_heading = "Scope")]
    pub allow_socket: Vec<PathBuf>,
    /// Also pass this environment variable to commands, although it is a credential (repeats)
    #[arg(long, value_name = "NAME", help_heading = "Scope")]
    pub allow_env: Vec<OsString>,
    /// How restricted scope confines commands
    #[arg(long, default_value = "auto", help_heading = "Scope")]
    pub sandbox: SandboxKind,
    /// Keep no undo history, and do not record what commands change
    #[arg(long)]
    pub no_undo: bool,
    /// The least severe level that is logged
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LogLevel,
    /// Threads for reading files. Changes have one more
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = create_count_parser(), help_heading = "Sizes")]
    pub file_threads: usize,
    /// Commands that run at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = create_count_parser(), help_heading = "Sizes")]
    pub command_threads: usize,
    /// Threads for searches and analysis [default: the cores, 2 to 8]
    #[arg(long, value_name = "N", value_parser = create_count_parser(), help_heading = "Sizes")]
    pub search_threads: Option<usize>,
    /// Shell sessions that are open at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = create_count_parser(), help_heading = "Sizes")]
    pub max_sessions: usize,
    /// Close a session that has been idle for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(1..), help_heading = "Sizes")]
    pub session_idle: u32,
    /// Memory for parsers, caches and responses together [default: half of what the host allows]
    #[arg(long, value_name = "MB", value_parser = RangedU64ValueParser::<usize>::new().range(16..), help_heading = "Sizes")]
    pub max_memory_mb: Option<usize>,
    /// Memory for the cache of parsed files
    #[arg(long, value_name = "MB", default_value_t = 32, help_heading = "Sizes")]
    pub analysis_cache_mb: usize,
    /// Memory for the search index, up to a quarter of --max-memory-mb. 0 turns it off
    #[arg(long, value_name = "MB", default_value_t = 60, help_heading = "Sizes")]
    pub search_index_mb: usize,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

impl From<LogLevel> for LevelFilter {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::Error,
            LogLevel::Warn => Self::Warn,
            LogLevel::Info => Self::Info,
            LogLevel::Debug => Self::Debug,
        }
    }
}

fn create_count_parser() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1024)
}

impl ServerArgs {
    pub fn get_memory_limit(&self) -> usize {
        match self.max_memory_mb {
            Some(limit_mb) => limit_mb.saturating_mul(memory::BYTES_PER_MB),
            None => memory::compute_default_limit(self.get_limits().pools.count_process_threads()),
        }
    }

    pub fn get_limits(&self) -> ServerLimits {
        let cores = || std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
        ServerLimits {
            pools: PoolSizes {
                files: self.file_threads,
                commands: self.command_threads,
                search: self.search_threads.unwrap_or_else(cores),
            },
            sessions: SessionLimits {
                max_count: self.max_sessions,
                idle_timeout: Duration::from_secs(self.session_idle.into()),
            },
        }
    }
}
