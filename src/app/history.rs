//! The subcommands that work on the undo history without a server. They run on the main thread.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use kiwi_threads::{Poller, Pool};
use rustix::process::Signal;

use super::bootstrap::convert_start_error;
use crate::error::Error;
use crate::history::{self, History};
use crate::mutation::MutationServices;
use crate::protocol::handshake::ScopeMode;
use crate::protocol::history::{GetDiff, ListCheckpoints, Redo, Undo};
use crate::sys;
use crate::text::ansi::render_plain_text;
use crate::util::home::Home;
use crate::util::temp_directory::TempDirectory;
use crate::workspace::{FileTable, RequestContext, Scope};

#[derive(Subcommand)]
pub enum HistoryCommand {
    /// List the changes that MCP tools and commands made in this workspace, newest first
    History,
    /// Print the diff of the changes in the history
    Diff {
        /// Start before this checkpoint [default: the oldest]
        #[arg(long, value_name = "ID")]
        since: Option<u64>,
        /// Only this file or directory
        path: Option<String>,
    },
    /// Undo the latest change that an MCP tool or command made in this workspace
    Undo {
        #[command(flatten)]
        selection: Selection,
        /// Discard the checkpoint without restoring it, to reach the earlier ones
        #[arg(long)]
        skip: bool,
    },
    /// Revert the latest undo
    Redo(Selection),
}

#[derive(Args)]
pub struct Selection {
    /// How many changes
    #[arg(long, short = 'n', value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Only this checkpoint, as `history` numbers it
    #[arg(long, value_name = "ID", conflicts_with = "count")]
    checkpoint: Option<u64>,
}

pub fn run_history_command(command: HistoryCommand, workspace: PathBuf, home: &Home) -> Result<(), Error> {
    let scope = &*Box::leak(Box::new(Scope::new(ScopeMode::Full, workspace, &[], home)?));
    // A write beyond RLIMIT_FSIZE then fails with EFBIG instead of killing the process.
    sys::ignore_signal(Signal::XFSZ);
    let poller = Poller::new().map_err(convert_start_error)?;
    let file_table = Box::leak(Box::new(FileTable::new(scope, poller.waker())));
    let history = History::new(scope, file_table, false).map_err(convert_start_error)?;
    let services = MutationServices::new(Box::leak(Box::new(TempDirectory::new(home))), Vec::new());
    let pool = Pool::start("history", 0, 0).map_err(convert_start_error)?.handle();
    let context = RequestContext { scope, pool, cancel: Default::default(), metadata: Default::default() };
    // Workspace content must not control the terminal. A closed standard output is not an error of the request.
    let mut print = |text: &str| _ = writeln!(io::stdout(), "{}", render_plain_text(text));
    match command {
        HistoryCommand::History => {
            print(
                &history::list_checkpoints(ListCheckpoints { max_results: u64::MAX }, &context, &history)?.join("\n"),
            );
        }
        HistoryCommand::Diff { since, path } => {
            history::get_diff(GetDiff { since, path }, &context, &history, &mut print)?
        }
        HistoryCommand::Undo { selection: Selection { count, checkpoint }, skip } => {
            print(&history::undo(Undo { count, checkpoint, skip }, &context, &services, &history)?.message);
        }
        HistoryCommand::Redo(Selection { count, checkpoint }) => {
            print(&history::redo(Redo { count, checkpoint }, &context, &services, &history)?.message);
        }
    }
    Ok(())
}
