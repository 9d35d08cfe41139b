//! Starts, reaps and terminates child processes, and opens their terminals. The reaper has its own thread, and confined
//! children start from the spawner process. Everything else runs on the calling pool thread.

mod background_output;
mod exit_watcher;
mod manager;
mod spawn;
pub mod spawner_process;
pub mod terminal;
pub mod tree;

use std::io;

pub use self::exit_watcher::ExitWatcher;
pub use self::manager::ProcessManager;
pub use self::spawn::{POSIX_SHELL, SpawnOptions, Streams, spawn};
use self::terminal::Terminal;
use crate::sandbox::Sandbox;
use crate::util::temp_directory::TempDirectory;
use crate::workspace::Scope;

/// The services that starting a confined process requires.
pub struct Spawner {
    pub scope: &'static Scope,
    pub sandbox: &'static Sandbox,
    pub temp_directory: &'static TempDirectory,
    pub processes: &'static ProcessManager,
}

/// The time during which a command runs, in a new process or in a session. Dropping it finishes it.
pub struct CommandSpan(Option<(&'static Sandbox, &'static ProcessManager)>);

impl Spawner {
    /// Opens a pseudo-terminal for a child, in the instance of devpts that the child sees.
    pub fn open_terminal(&self, columns: u16, rows: u16) -> io::Result<Terminal> {
        // If there is no spawner process, `spawn` reports why.
        let client = self.processes.connect_spawner().ok().flatten();
        Terminal::open(client.as_ref().and_then(|client| client.view_root()), columns, rows)
    }

    /// Brings the policy up to date, for open sessions too, and records the state of git's hooks and settings.
    pub fn begin_command(&self) -> CommandSpan {
        let Self { sandbox, processes, .. } = *self;
        let policy = match processes.connect_spawner() {
            Ok(Some(client)) => {
                client.enforce_policy(|| sandbox.refresh_policy(), None).unwrap_or_else(|_| sandbox.get_policy())
            }
            Ok(None) if sandbox.kind().is_some() => sandbox.refresh_policy(),
            Ok(None) | Err(_) => return CommandSpan(None),
        };
        sandbox.git_guard.begin_command(policy, || processes.read_activity());
        CommandSpan(Some((sandbox, processes)))
    }
}

impl CommandSpan {
    /// Reverts the git hooks and the settings that run programs that commands have added. Returns the notices that say so.
    pub fn finish(mut self) -> Vec<String> {
        self.take_notices()
    }

    fn take_notices(&mut self) -> Vec<String> {
        let Some((sandbox, processes)) = self.0.take() else { return Vec::new() };
        let had_deadline = sandbox.git_guard.get_full_scan_deadline().is_some();
        let notices = sandbox.git_guard.finish_command(|| processes.read_activity());
        if !had_deadline {
            processes.wake_reaper();
        }
        notices
    }
}

impl Drop for CommandSpan {
    fn drop(&mut self) {
        if let Some((sandbox, _)) = self.0 {
            sandbox.git_guard.defer_notices(self.take_notices());
        }
    }
}
