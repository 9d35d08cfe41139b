//! `interactive`: a command whose prompts the user responds to. Runs on the interactive pool's thread.
//!
//! It always runs on a new pseudo-terminal, which is relayed to the user. It is therefore confined like any other
//! child, has a `/dev/tty`, and retains no access to the user's terminal after its exit.

mod bridge;
mod console;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use self::bridge::Bridge;
use self::console::Console;
use super::CommandServices;
use super::environment::{CommandEnvironment, DEFAULT_TERM, get_interpreter, is_inherited};
use super::hooks::RunningCommand;
use super::preflight::check_command_text;
use crate::bail;
use crate::error::Error;
use crate::process::terminal::Terminal;
use crate::process::tree::signal_session;
use crate::process::{ExitWatcher, SpawnOptions, Spawner, Streams, spawn};
use crate::protocol::commands::{CommandResult, Interactive, append_line};
use crate::text::secrets::Masker;
use crate::workspace::RequestContext;

const COMPLETION_TEXT: &str = "(interactive session completed)";
const COLUMNS: u16 = 120;
const ROWS: u16 = 40;
/// The UI's input file, the window size and a shutdown produce no event, and are polled.
const POLL_INTERVAL: Duration = Duration::from_millis(40);
const ESCALATION_SIGNALS: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::KILL];
const ESCALATION_INTERVAL: Duration = Duration::from_millis(300);
/// No more input is read from the user while the command leaves this much unread.
const MAX_PENDING_INPUT_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 16 << 10;
/// Exceeds a terminal's buffer. The bound is for a background job that keeps writing.
const MAX_FINAL_READS: usize = 64;
const RESTORE_TIMEOUT: Duration = Duration::from_secs(2);

/// Locked while the user's terminal, or the UI's files, are not in their original state.
static FRONTEND_LOCK: Mutex<()> = Mutex::new(());

/// The user's side of the relay. No method blocks for long.
trait InteractiveFrontend {
    /// Gives the command's terminal the user's erase, interrupt and other control characters.
    fn copy_control_characters(&self, _terminal: &Terminal) {}

    fn copy_window_size(&mut self, _terminal: &Terminal) {}

    /// Becomes ready when there is input, or capacity for output.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Returns false once the user has disconnected.
    fn read_input(&mut self, input: &mut Vec<u8>) -> bool;

    fn write_output(&mut self, output: &[u8]);

    /// Tries to write what `write_output` has buffered, and returns whether the buffer is empty.
    fn flush_output(&mut self) -> bool {
        true
    }

    fn finish(&mut self, _reason: &ExitReason) {}
}

enum ExitReason {
    Exited(i32),
    TimedOut(Duration),
    Failed(Error),
}

pub fn run_interactive(
    request: Interactive,
    context: &RequestContext,
    spawner: &'static Spawner,
    services: &'static CommandServices,
) -> Result<CommandResult, Error> {
    let mut environment = CommandEnvironment::from_credentials(&request.env, &context.metadata, spawner.sandbox);
    if !is_inherited(environment.base, DEFAULT_TERM.0) {
        environment.set_default(DEFAULT_TERM);
    }
    log::info!("$ {} (interactive)", request.command);
    check_command_text(spawner, &request.command, context.scope.workspace())?;

    let _frontend_lock = FRONTEND_LOCK.lock();
    if !spawner.processes.may_start() {
        bail!(Cancelled, "The command was not run: the runtime is stopping.");
    }
    let masked_command = environment.redactor.mask(&request.command);
    let frontend: Result<Box<dyn InteractiveFrontend>, _> = if let Some(directory) = Bridge::find_directory() {
        Bridge::open(directory, masked_command.clone(), request.request_id.clone()).map(|bridge| Box::new(bridge) as _)
    } else if let Some(terminal) = Console::open_terminal() {
        Console::acquire(terminal, &masked_command).map(|console| Box::new(console) as _)
    } else {
        bail!(
            Unsupported,
            "The command was not run: the runtime has no terminal for the user's input. Run it without prompts, or in \
             a session."
        );
    };
    let mut frontend = match frontend {
        Ok(frontend) => frontend,
        Err(error) => return Ok(CommandResult::without_output(&error.message, -1)),
    };
    let running = RunningCommand::begin(services, spawner, &masked_command, &context.metadata);
    let reason =
        spawn_and_relay(&request, &environment, &mut *frontend, context, spawner).unwrap_or_else(ExitReason::Failed);
    frontend.finish(&reason);
    drop(frontend);

    let mut result = CommandResult { stdout: COMPLETION_TEXT.into(), stderr: String::new(), exit_code: -1 };
    for notice in running.finish() {
        append_line(&mut result.stderr, &format!("[kiwi-runtime: {notice}]\n"));
    }
    match reason {
        ExitReason::Exited(exit_code) => result.exit_code = exit_code,
        ExitReason::TimedOut(timeout) => {
            let seconds = timeout.as_secs_f64();
            let message =
                format!("The command timed out after {seconds} s. Raise timeout_sec if the user needs longer.");
            append_line(&mut result.stderr, &message);
        }
        ExitReason::Failed(error) => result = CommandResult::without_output(&error.message, -1),
    }
    Ok(result)
}

/// Waits until a running command has restored the user's terminal. Call it at shutdown, once no child may start.
pub fn wait_for_interactive_exit() {
    drop(FRONTEND_LOCK.try_lock_for(RESTORE_TIMEOUT));
}

fn spawn_and_relay(
    request: &Interactive,
    environment: &CommandEnvironment<'_>,
    frontend: &mut dyn InteractiveFrontend,
    context: &RequestContext,
    spawner: &Spawner,
) -> Result<ExitReason, Error> {
    let convert_error = |error: io::Error| Error::io("open a terminal", error);
    let terminal = spawner.open_terminal(COLUMNS, ROWS).map_err(convert_error)?;
    let exit = ExitWatcher::new().map_err(convert_error)?;
    frontend.copy_control_characters(&terminal);
    frontend.copy_window_size(&terminal);
    let options = SpawnOptions {
        interpreter: &get_interpreter(),
        script: &request.command,
        working_directory: context.scope.workspace(),
        base_environment: environment.base,
        variables: &environment.list_variables(),
        streams: Streams::Terminal(terminal.slave.as_fd()),
        private_directory: None,
    };
    let pid = spawn(spawner, &options, exit.reporter())?;

    let masker = environment.redactor.create_masker();
    let mut relay = Relay { terminal, frontend, masker, pending_input: Vec::new(), is_connected: true };
    let deadline = Instant::now() + request.timeout();
    let may_continue = || spawner.processes.may_start() && !context.cancel.is_cancelled();
    while exit.code().is_none() && relay.is_connected && may_continue() && Instant::now() < deadline {
        relay.poll(Some(&exit));
    }
    let has_timed_out = exit.code().is_none() && Instant::now() >= deadline;
    if exit.code().is_none() {
        for signal in ESCALATION_SIGNALS {
            signal_session(pid, &[signal, Signal::CONT]);
            let next_signal_at = Instant::now() + ESCALATION_INTERVAL;
            while Instant::now() < next_signal_at && (signal != Signal::KILL || exit.code().is_none()) {
                relay.poll(None);
            }
        }
    }
    relay.finish();
    if has_timed_out {
        return Ok(ExitReason::TimedOut(request.timeout()));
    }
    Ok(ExitReason::Exited(exit.code().unwrap_or(-1)))
}

struct Relay<'a> {
    terminal: Terminal,
    frontend: &'a mut dyn InteractiveFrontend,
    masker: Masker,
    pending_input: Vec<u8>,
    is_connected: bool,
}

impl Relay<'_> {
    /// Waits up to `POLL_INTERVAL` for data, and relays it in both directions with backpressure.
    fn poll(&mut self, exit: Option<&ExitWatcher>) {
        let accepts_output = self.frontend.flush_output();
        let accepts_input = self.is_connected && self.pending_input.len() < MAX_PENDING_INPUT_BYTES;
        let terminal_flags = build_poll_flags(accepts_output, !self.pending_input.is_empty());
        let mut poll_fds = vec![PollFd::new(&self.terminal.master, terminal_flags)];
        if let Some(descriptor) = self.frontend.descriptor().filter(|_| self.is_connected) {
            poll_fds.push(PollFd::from_borrowed_fd(descriptor, build_poll_flags(accepts_input, !accepts_output)));
        }
        if let Some(exit) = exit {
            poll_fds.push(PollFd::new(exit, PollFlags::IN));
        }
        let _ = rustix::event::poll(&mut poll_fds, Timespec::try_from(POLL_INTERVAL).ok().as_ref());

        self.frontend.copy_window_size(&self.terminal);
        if accepts_input {
            self.is_connected = self.frontend.read_input(&mut self.pending_input);
        }
        if !self.pending_input.is_empty() {
            let written_bytes = rustix::io::write(&self.terminal.master, &self.pending_input).unwrap_or(0);
            self.pending_input.drain(..written_bytes);
        }
        if accepts_output {
            self.relay_output();
        }
    }

    /// Returns whether there was any output.
    fn relay_output(&mut self) -> bool {
        let mut buffer = [0; READ_BYTES];
        let length = rustix::io::read(&self.terminal.master, &mut buffer).unwrap_or(0);
        self.masker.push(&buffer[..length], |masked| self.frontend.write_output(masked));
        length > 0
    }

    fn finish(mut self) {
        for _ in 0..MAX_FINAL_READS {
            if !self.relay_output() {
                break;
            }
        }
        self.masker.flush(|masked| self.frontend.write_output(masked));
    }
}

fn build_poll_flags(is_reading: bool, is_writing: bool) -> PollFlags {
    let mut flags = PollFlags::empty();
    flags.set(PollFlags::IN, is_reading);
    flags.set(PollFlags::OUT, is_writing);
    flags
}
