//! The program on a session's terminal. The worker starts it; the poll thread does all I/O with it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kiwi_threads::Poller;
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::termios::{self, LocalModes, QueueSelector};

use super::dialect::Dialect;
use super::input_queue::InputQueue;
use super::markers::MarkerParser;
use super::shell_syntax::PosixShell;
use super::tracker::TerminalState;
use super::wrapper::{PAGER_VARIABLES, Wrapper};
use crate::error::Error;
use crate::exec::environment::{CommandEnvironment, DEFAULT_TERM, find_bash, get_base_environment, is_inherited};
use crate::exec::preflight::check_command_text;
use crate::process::terminal::Terminal;
use crate::process::{POSIX_SHELL, SpawnOptions, Spawner, Streams, spawn};
use crate::protocol::commands::Environment;
use crate::text::secrets::Redactor;
use crate::text::shell_lexer::quote;
use crate::text::{Codec, Decoder};
use crate::workspace::RequestMetadata;

/// Clears what plain input has left on the line.
const KILL_LINE: &str = "\x15";

#[derive(Clone)]
pub struct ShellSpec {
    /// `None` selects a shell without prompts and start-up files, whose output is only that of its commands. It
    /// discards the input that a command leaves unread.
    pub command: Option<Arc<str>>,
    pub columns: u16,
    pub rows: u16,
    /// Supplies the environment.
    pub metadata: RequestMetadata,
}

pub struct Shell {
    pub terminal: Arc<Terminal>,
    /// The runtime's child, which leads the session.
    pub leader: Pid,
    /// The shell itself, once it is known.
    pub pid: Option<Pid>,
    /// `None` if the program is not a POSIX shell.
    pub integration: Option<ShellIntegration>,
    /// The session takes it when the shell has started.
    pub redactor: Redactor,
}

pub struct ShellIntegration {
    pub wrapper: Wrapper,
    pub markers: MarkerParser,
    pub dialect: Dialect,
    /// Open until the first command has ended.
    pub handshake: Option<File>,
    /// The first command changes to this directory.
    pub initial_directory: Option<PathBuf>,
}

impl Shell {
    /// Runs on the worker. `on_exit` runs on the reaper's thread.
    pub fn start(
        spawner: &Spawner,
        spec: &ShellSpec,
        directory: Option<PathBuf>,
        on_exit: impl FnOnce(i32) + Send + 'static,
    ) -> Result<Self, Error> {
        let plain_shell = find_bash().map_or("/bin/sh".into(), |path| format!("{} --norc --noediting", quote(path)));
        let command = spec.command.as_deref().unwrap_or(&plain_shell);
        let posix_shell = PosixShell::parse(command);
        let (start_directory, initial_directory) = match &posix_shell {
            Some(PosixShell { has_preamble: true, .. }) => (None, directory),
            _ => (directory, None),
        };
        let working_directory = start_directory.as_deref().unwrap_or(spawner.scope.workspace());
        check_command_text(spawner, command, working_directory)?;
        let terminal =
            spawner.open_terminal(spec.columns, spec.rows).map_err(|error| Error::io("open a terminal", error))?;

        let base_environment = get_base_environment(&spec.metadata);
        let mut variables: Vec<(&str, &OsStr)> = PAGER_VARIABLES.map(|(name, value)| (name, value.as_ref())).into();
        if !is_inherited(base_environment, DEFAULT_TERM.0) {
            variables.push((DEFAULT_TERM.0, DEFAULT_TERM.1.as_ref()));
        }
        let mut script = command.to_owned();
        let mut integration = None;
        if let Some(posix_shell) = &posix_shell {
            let (wrapper, handshake) = Wrapper::create(spawner.temp_directory, spec.command.is_none())
                .map_err(|error| Error::io("write the session's files", error))?;
            let markers = MarkerParser::new(&wrapper.nonce);
            let dialect = posix_shell.dialect;
            integration = Some(ShellIntegration { wrapper, markers, dialect, handshake, initial_directory });
            // A non-interactive bash removes the prompts from the environment, and `/bin/sh` may be one.
            let preamble = if spec.command.is_none() { "export PS1= PS2=; " } else { "" };
            script = format!("{preamble}{}", posix_shell.script);
        }
        let wrapper = integration.as_ref().map(|integration| &integration.wrapper);
        let entry_path = wrapper.map(Wrapper::get_entry_path);
        if let (Some(wrapper), Some(entry_path)) = (wrapper, &entry_path) {
            variables.push((&wrapper.variable_name, entry_path.as_os_str()));
            // ash saves each line as it is typed, before the wrapper can unset this.
            variables.push(("HISTFILE", "".as_ref()));
        }
        let options = SpawnOptions {
            interpreter: POSIX_SHELL,
            script: &script,
            working_directory,
            base_environment,
            variables: &variables,
            streams: Streams::Terminal(terminal.slave.as_fd()),
            private_directory: wrapper.map(|wrapper| wrapper.directory.as_path()),
        };
        let result = spawn(spawner, &options, on_exit);
        if let (Err(_), Some(wrapper)) = (&result, wrapper) {
            wrapper.remove();
        }
        let leader = result?;
        let pid = posix_shell.is_some_and(|shell| shell.is_session_leader).then_some(leader);
        Ok(Self {
            terminal: Arc::new(terminal),
            leader,
            pid,
            integration,
            redactor: create_session_redactor(spawner, &spec.metadata),
        })
    }

    pub fn get_foreground_group(&self) -> Option<Pid> {
        termios::tcgetpgrp(&self.terminal.master).ok()
    }

    /// Records what the start marker reveals. The first time, the shell is blocked on the handshake, so the foreground
    /// group is its own. `$$` would be wrong in a PID namespace.
    pub fn handle_start_marker(&mut self, dialect_number: i32) {
        let Some(integration) = &mut self.integration else { return };
        integration.dialect = Dialect::from_number(dialect_number).unwrap_or(integration.dialect);
        integration.initial_directory = None;
        if let Some(handshake) = &integration.handshake {
            self.pid = termios::tcgetpgrp(&self.terminal.master).ok().or(self.pid);
            let _ = rustix::io::write(handshake, b"\n");
        }
    }

    /// Discards the input that no process has read.
    pub fn flush_input(&self) {
        let _ = termios::tcflush(&self.terminal.slave, QueueSelector::IFlush);
    }

    /// Runs on the worker.
    pub fn remove_files(self) {
        if let Some(integration) = self.integration {
            integration.wrapper.remove();
        }
    }
}

/// Compiles the passwords that the sandbox lets commands inherit. Runs on the worker.
pub fn create_session_redactor(spawner: &Spawner, metadata: &RequestMetadata) -> Redactor {
    CommandEnvironment::from_credentials(&Environment::new(), metadata, spawner.sandbox).redactor
}

/// What the wrapper's EXIT trap has reported.
pub enum ExitReport {
    Ordinary,
    UnderErrexit { exit_code: i32, directory: PathBuf },
}

/// The poll thread's state for one shell, from the request to start it until it is replaced.
pub struct ShellChannel {
    /// Identifies this shell to the poller and the worker. An event for a replaced shell matches no channel.
    pub key: usize,
    /// `None` while it starts, and after the session has ended.
    pub shell: Option<Shell>,
    pub is_readable: bool,
    /// It may arrive before the shell itself.
    pub exit_code: Option<i32>,
    pub exit_report: Option<ExitReport>,
    /// The shell's working directory before the current command.
    pub directory: Option<PathBuf>,
    input: InputQueue,
    /// Plain input has left an unterminated line.
    has_partial_line: bool,
    awaits_writable: bool,
    decoder: Decoder,
}

impl ShellChannel {
    pub fn new() -> Self {
        /// Lower keys are for the frontends.
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(16);
        Self {
            key: NEXT_KEY.fetch_add(1, Ordering::Relaxed),
            shell: None,
            is_readable: false,
            exit_code: None,
            exit_report: None,
            directory: None,
            input: InputQueue::default(),
            has_partial_line: false,
            awaits_writable: false,
            decoder: Codec::UTF_8.decoder(),
        }
    }

    pub fn integration_mut(&mut self) -> Option<&mut ShellIntegration> {
        self.shell.as_mut()?.integration.as_mut()
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.input.len()
    }

    pub fn type_input(&mut self, input: &str) {
        self.input.push(input);
        self.has_partial_line = !input.ends_with(['\n', '\r', '\x03', '\x04']);
    }

    /// After the first attempt the dialect is unknown, so the attempts alternate between the two source commands.
    pub fn type_start_line(&mut self, attempt: u8) {
        let Some(ShellIntegration { wrapper, dialect, .. }) = self.integration_mut() else { return };
        let line = match attempt {
            1 => wrapper.build_start_line(*dialect),
            2 | 4 => wrapper.build_recovery_line(Dialect::Posix),
            _ => wrapper.build_recovery_line(Dialect::Bash),
        };
        if self.has_partial_line {
            self.input.push(KILL_LINE);
        }
        self.type_input(&line);
    }

    pub fn type_end_line(&mut self) {
        let Some(integration) = self.integration_mut() else { return };
        integration.dialect = Dialect::Posix;
        let line = integration.wrapper.build_end_line();
        self.type_input(&line);
    }

    pub fn discard_input(&mut self) {
        self.input = InputQueue::default();
        self.has_partial_line = false;
        if let Some(shell) = &self.shell {
            shell.flush_input();
        }
    }

    /// As on a real terminal, it discards the pending input.
    pub fn send_ctrl_c(&mut self) {
        let Some(shell) = &self.shell else { return };
        self.input = InputQueue::default();
        self.has_partial_line = false;
        if termios::tcgetattr(&shell.terminal.slave).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ISIG)) {
            // The character would wait behind input that no process reads.
            shell.flush_input();
        }
        if rustix::io::write(&shell.terminal.master, b"\x03").is_err()
            && let Some(group) = shell.get_foreground_group()
        {
            let _ = kill_process_group(group, Signal::INT);
        }
    }

    pub fn write_input(&mut self, poller: &Poller) {
        let Some(shell) = &self.shell else { return };
        // A terminal becomes writable whenever its program reads, so that event is requested only while it is needed.
        let is_blocked = !self.input.write_to(&shell.terminal);
        if std::mem::replace(&mut self.awaits_writable, is_blocked) != is_blocked {
            let _ = poller.reregister(shell.terminal.master.as_fd(), self.key, is_blocked);
        }
    }

    /// Reads until the terminal is empty or `buffer` is full, and returns the decoded text.
    pub fn read_output(&mut self, buffer: &mut [u8]) -> String {
        let mut text = String::new();
        let Some(shell) = &self.shell else {
            self.is_readable = false;
            return text;
        };
        let mut length = 0;
        while self.is_readable && length < buffer.len() {
            match rustix::io::read(&shell.terminal.master, &mut buffer[length..]) {
                Ok(read_bytes @ 1..) => length += read_bytes,
                _ => self.is_readable = false,
            }
        }
        self.decoder.decode(&buffer[..length], false, &mut text);
        text
    }
}

impl TerminalState for ShellChannel {
    fn has_shell(&self) -> bool {
        self.shell.is_some()
    }

    fn may_be_at_prompt(&self) -> bool {
        self.shell.as_ref().is_none_or(|shell| shell.pid.is_none() || shell.get_foreground_group() == shell.pid)
    }

    fn has_unwritten_input(&self) -> bool {
        self.input.len() > 0
    }

    fn has_unread_input(&self) -> bool {
        self.shell.as_ref().is_some_and(|shell| rustix::io::ioctl_fionread(&shell.terminal.slave) != Ok(0))
    }
}
