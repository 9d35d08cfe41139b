//! One session: it executes the tracker's actions on a shell, and converts the shell's output to events. The shell can
//! be replaced during the session's life. Runs on the poll thread.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kiwi_threads::Poller;
use rustix::process::{Signal, kill_process};

use super::hooks::CommandHooks;
use super::markers::Token;
use super::output_buffer::OutputBuffer;
use super::shell::{ExitReport, Shell, ShellChannel, ShellSpec};
use super::shell_syntax::{ends_in_exit, implies_errexit};
use super::tracker::{Action, CommandTracker, INTERRUPTED_EXIT_CODE, START_TIMEOUT, TerminalState};
use super::worker::{SessionWorker, ShellEvent};
use crate::bail;
use crate::error::Error;
use crate::exec::environment::get_base_environment;
use crate::protocol::handshake::PLATFORM;
use crate::protocol::sessions::{PtyInput, SessionEvent, format_notice_line};
use crate::text::secrets::Redactor;
use crate::workspace::RequestMetadata;

const MAX_QUEUED_COMMANDS: usize = 256;
const MAX_QUEUED_INPUT_BYTES: usize = 32 << 20;
/// A prompt is withheld for this long, in case a command follows.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// Exceeds a terminal's buffer. The bound is for a background job that keeps writing.
const MAX_FINAL_READS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lifecycle {
    /// The next shell that starts is reported with an event.
    Starting,
    Started,
    Ended,
}

enum QueuedEvent {
    Ready(SessionEvent),
    /// Blocks the later events until a command's hooks have finished. Their notices then replace it.
    HookBarrier,
}

pub struct Session {
    /// Unique within this process.
    pub number: u64,
    pub channel: ShellChannel,
    pub tracker: CommandTracker,
    /// The latest request, or end of a command.
    pub last_used_at: Instant,
    pub last_output_at: Instant,
    spec: ShellSpec,
    lifecycle: Lifecycle,
    hooks: CommandHooks,
    output: OutputBuffer,
    events: VecDeque<QueuedEvent>,
}

impl Session {
    pub fn start(number: u64, spec: ShellSpec, worker: &mut SessionWorker, now: Instant) -> Self {
        let channel = ShellChannel::new();
        worker.start_shell(channel.key, spec.clone(), None, None);
        Self {
            number,
            channel,
            tracker: CommandTracker::default(),
            last_used_at: now,
            last_output_at: now,
            spec,
            lifecycle: Lifecycle::Starting,
            hooks: CommandHooks::default(),
            output: OutputBuffer::new(now),
            events: VecDeque::new(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.lifecycle == Lifecycle::Ended
    }

    /// Whether the latest command came from a daemon's client.
    pub fn has_remote_client(&self) -> bool {
        get_base_environment(&self.spec.metadata).is_some()
    }

    pub fn redactor(&self) -> &Redactor {
        self.output.redactor()
    }

    pub fn has_command(&self) -> bool {
        self.tracker.command_count() > 0
    }

    pub fn has_queued_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn awaits_hooks(&self) -> bool {
        self.events.iter().any(|event| matches!(event, QueuedEvent::HookBarrier))
    }

    /// Whether a request has not had its full effect yet.
    pub fn is_pending(&self) -> bool {
        let is_shell_pending = !self.channel.has_shell() || self.channel.has_unwritten_input();
        self.has_queued_events() || !self.has_ended() && (self.has_command() || is_shell_pending)
    }

    pub fn last_activity_at(&self) -> Instant {
        self.last_used_at.max(self.last_output_at)
    }

    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let event_deadline = matches!(self.events.front(), Some(QueuedEvent::Ready(_))).then_some(now);
        let masker_deadline = self.output.masker_deadline().filter(|_| !self.channel.is_readable);
        [event_deadline, masker_deadline, self.output.next_deadline(), self.tracker.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn pop_event(&mut self) -> Option<SessionEvent> {
        match self.events.pop_front_if(|event| matches!(event, QueuedEvent::Ready(_)))? {
            QueuedEvent::Ready(event) => Some(event),
            QueuedEvent::HookBarrier => None,
        }
    }

    pub fn submit_input(
        &mut self,
        PtyInput { data, command_id }: PtyInput,
        metadata: &RequestMetadata,
        worker: &mut SessionWorker,
        now: Instant,
    ) -> Result<(), Error> {
        let supports_tracking = self.channel.shell.as_ref().is_none_or(|shell| shell.integration.is_some());
        let command_id = command_id.filter(|_| supports_tracking);
        let rejection =
            if self.channel.unwritten_bytes() + self.tracker.queued_bytes() + data.len() > MAX_QUEUED_INPUT_BYTES {
                Some("the session is busy: 32 MiB of input are queued".into())
            } else if command_id.is_some() && self.tracker.command_count() == MAX_QUEUED_COMMANDS {
                Some(format!("the session is busy: {MAX_QUEUED_COMMANDS} commands are queued"))
            } else if command_id.is_some() && data.contains('\0') {
                Some("the command contains a NUL character, which no shell accepts".into())
            } else {
                None
            };
        match (command_id, rejection) {
            (Some(command_id), Some(rejection)) => {
                self.emit_notice(&rejection, now);
                self.emit_event(SessionEvent::CommandDone { command_id, exit_code: 1 }, now);
            }
            (None, Some(rejection)) => bail!(Busy, "The input was not typed: {rejection}."),
            (Some(command_id), None) => self.tracker.enqueue(command_id, &data, metadata.clone(), now),
            (None, None) => {
                if !self.tracker.submit_input(&data, &self.channel) {
                    self.output.release();
                }
            }
        }
        self.advance(worker, now);
        Ok(())
    }

    pub fn interrupt(&mut self, worker: &mut SessionWorker, now: Instant) {
        self.tracker.interrupt(&self.channel, now);
        self.advance(worker, now);
    }

    pub fn restart(&mut self, worker: &mut SessionWorker, now: Instant) {
        while self.has_command() {
            self.tracker.finish_command(INTERRUPTED_EXIT_CODE, now);
        }
        self.execute_actions(worker, now);
        self.lifecycle = Lifecycle::Starting;
        self.replace_shell(worker, None);
    }

    /// Terminates the shell and its jobs. `last_event` follows the remaining output.
    pub fn end(&mut self, last_event: Option<SessionEvent>, worker: &mut SessionWorker, now: Instant) {
        if let Some(shell) = std::mem::replace(&mut self.channel, ShellChannel::new()).shell {
            worker.terminate_shell(shell);
        }
        self.output.discard_withheld();
        self.flush_output(now);
        if self.has_command() {
            self.finish_hooks(false, worker, now);
        }
        self.events.extend(last_event.map(QueuedEvent::Ready));
        self.tracker = CommandTracker::default();
        self.lifecycle = Lifecycle::Ended;
    }

    /// Starts a shell in `directory`, or else in the current shell's, and terminates that shell and its jobs.
    fn replace_shell(&mut self, worker: &mut SessionWorker, directory: Option<PathBuf>) {
        let previous = std::mem::replace(&mut self.channel, ShellChannel::new());
        self.output.discard_withheld();
        self.tracker.handle_shell_replaced();
        worker.start_shell(self.channel.key, self.spec.clone(), previous.shell, directory);
    }

    pub fn handle_shell_event(&mut self, event: ShellEvent, worker: &mut SessionWorker, poller: &Poller, now: Instant) {
        match event {
            ShellEvent::Started(result) => {
                if let Err(error) = result.and_then(|shell| self.attach_shell(*shell, worker, poller, now)) {
                    self.end(Some(SessionEvent::Error { error: error.message }), worker, now);
                }
            }
            ShellEvent::CommandWritten { sequence_number, result: Ok(written) } => {
                self.channel.directory = written.directory;
                if let Some(redactor) = written.redactor {
                    self.output.set_redactor(redactor);
                }
                self.tracker.handle_written(sequence_number, None, now);
            }
            ShellEvent::CommandWritten { sequence_number, result: Err(error) } => {
                self.tracker.handle_written(sequence_number, Some(error.message), now);
            }
            ShellEvent::Probed { sequence_number, is_shell_idle } => {
                self.tracker.handle_probe(sequence_number, is_shell_idle, now);
            }
            ShellEvent::Exited(exit_code) => self.channel.exit_code = Some(exit_code),
        }
        self.execute_actions(worker, now);
    }

    fn attach_shell(
        &mut self,
        shell: Shell,
        worker: &SessionWorker,
        poller: &Poller,
        now: Instant,
    ) -> Result<(), Error> {
        let shell = self.channel.shell.insert(shell);
        let supports_tracking = shell.integration.is_some();
        self.output.set_redactor(std::mem::take(&mut shell.redactor));
        poller
            .register(shell.terminal.master.as_fd(), self.channel.key, false)
            .map_err(|error| Error::io("watch the terminal", error))?;
        if std::mem::replace(&mut self.lifecycle, Lifecycle::Started) == Lifecycle::Starting {
            let scope = worker.spawner.scope;
            let (mode, allowed_dirs) = (scope.mode(), scope.allowed_dirs());
            let event =
                SessionEvent::Started { platform: PLATFORM, mode, command_done: supports_tracking, allowed_dirs };
            self.emit_event(event, now);
        }
        if supports_tracking {
            self.output.withhold(now + PROMPT_DELAY);
        } else {
            self.tracker.convert_to_plain_input();
        }
        Ok(())
    }

    pub fn handle_hooks_finished(&mut self, notices: &[String]) {
        let Some(index) = self.events.iter().position(|event| matches!(event, QueuedEvent::HookBarrier)) else {
            return;
        };
        if notices.is_empty() {
            self.events.remove(index);
        } else {
            let data = notices.iter().map(|notice| format_notice_line(notice)).collect();
            self.events[index] = QueuedEvent::Ready(SessionEvent::Output { data });
        }
    }

    /// Does all I/O that is possible without waiting. It reads at most `read_limit` bytes into `buffer`.
    pub fn tick(
        &mut self,
        buffer: &mut [u8],
        read_limit: usize,
        worker: &mut SessionWorker,
        poller: &Poller,
        now: Instant,
    ) {
        if self.channel.is_readable && read_limit > 0 {
            self.read_output(&mut buffer[..read_limit], worker, now);
        }
        if let Some(exit_code) = self.channel.exit_code.filter(|_| self.channel.has_shell()) {
            self.channel.is_readable = true;
            for _ in 0..MAX_FINAL_READS {
                self.read_output(buffer, worker, now);
            }
            self.handle_shell_exit(exit_code, worker, now);
        }
        self.advance(worker, now);
        self.channel.write_input(poller);
        if !self.channel.is_readable {
            self.output.flush_masker_if_due(now);
        }
        if let Some(data) = self.output.take_due(now) {
            self.events.push_back(QueuedEvent::Ready(SessionEvent::Output { data }));
        }
    }

    fn read_output(&mut self, buffer: &mut [u8], worker: &mut SessionWorker, now: Instant) {
        let mut text = self.channel.read_output(buffer);
        if text.is_empty() {
            return;
        }
        self.last_output_at = now;
        let Some(integration) = self.channel.integration_mut() else { return self.output.push(&text, now) };
        for token in integration.markers.tokenize(&mut text) {
            self.handle_token(token, now);
            self.execute_actions(worker, now);
        }
    }

    fn handle_token(&mut self, token: Token<'_>, now: Instant) {
        let is_running = self.tracker.running_command().is_some();
        if !matches!(token, Token::Text(_)) {
            self.output.flush_masker();
        }
        match token {
            Token::Text(text) => {
                if is_running {
                    self.hooks.record_output(text);
                }
                self.output.push(text, now);
            }
            Token::CommandStarted { dialect_number } => {
                if let Some(shell) = &mut self.channel.shell {
                    shell.handle_start_marker(dialect_number);
                }
                self.tracker.handle_start_marker(now);
            }
            Token::CommandEnded { exit_code } if is_running => {
                if let Some(integration) = self.channel.integration_mut() {
                    integration.handshake = None;
                }
                self.output.release_complete_lines();
                self.tracker.handle_end_marker(exit_code, now);
            }
            Token::CommandEnded { .. } => {}
            Token::ExitingUnderErrexit { exit_code, directory } => {
                self.channel.exit_report = Some(ExitReport::UnderErrexit { exit_code, directory: directory.into() });
            }
            Token::Exiting => self.channel.exit_report = Some(ExitReport::Ordinary),
        }
    }

    /// Continues in a new shell if `set -e` terminated this one. Otherwise ends the session.
    fn handle_shell_exit(&mut self, exit_code: i32, worker: &mut SessionWorker, now: Instant) {
        self.output.flush_masker();
        self.output.release();
        let Some((exit_code, directory)) = self.detect_errexit(exit_code) else {
            if let Some(shell) = self.channel.shell.take() {
                worker.release_shell(shell);
            }
            return self.end(Some(SessionEvent::Exited { exit_code }), worker, now);
        };
        let location = directory.as_deref().map_or("the workspace".into(), Path::to_string_lossy);
        let notice =
            format!("`set -e` ended the shell and its jobs. The session continues in a new shell, in {location}");
        self.emit_notice(&notice, now);
        self.tracker.finish_command(exit_code, now);
        self.execute_actions(worker, now);
        self.replace_shell(worker, directory);
    }

    /// Returns the command's exit code and working directory, if `set -e` terminated the shell.
    fn detect_errexit(&mut self, shell_exit_code: i32) -> Option<(i32, Option<PathBuf>)> {
        let text = &self.tracker.running_command()?.text;
        let (exit_code, directory) = match self.channel.exit_report.take() {
            Some(ExitReport::UnderErrexit { exit_code: exit_code @ 1.., directory }) => (exit_code, Some(directory)),
            None if implies_errexit(text, shell_exit_code) => (shell_exit_code, self.channel.directory.take()),
            _ => return None,
        };
        (!ends_in_exit(text, exit_code)).then_some((exit_code, directory))
    }

    fn advance(&mut self, worker: &mut SessionWorker, now: Instant) {
        self.execute_actions(worker, now);
        self.tracker.advance(&self.channel, now);
        self.execute_actions(worker, now);
    }

    fn execute_actions(&mut self, worker: &mut SessionWorker, now: Instant) {
        while let Some(action) = self.tracker.pop_action() {
            self.execute_action(action, worker, now);
        }
    }

    fn execute_action(&mut self, action: Action, worker: &mut SessionWorker, now: Instant) {
        if matches!(action, Action::WriteCommand | Action::TypeStartLine { .. } | Action::TypeEndLine) {
            self.output.withhold(now + START_TIMEOUT);
        }
        match (action, &self.channel.shell) {
            (Action::TypeStartLine { attempt }, _) => self.channel.type_start_line(attempt),
            (Action::TypeEndLine, _) => self.channel.type_end_line(),
            (Action::TypeInput(input), _) => self.channel.type_input(&input),
            (Action::SendCtrlC, _) => self.channel.send_ctrl_c(),
            (Action::ReplaceShell, _) => self.replace_shell(worker, None),
            (Action::EmitNotice(notice), _) => self.emit_notice(&notice, now),
            (Action::ReportEnd { command_id, exit_code }, _) => self.report_end(command_id, exit_code, worker, now),
            (_, None) => {}
            (Action::WriteCommand, Some(shell)) => {
                if let Some(command) = self.tracker.current_command() {
                    worker.write_command(self.channel.key, shell, command, &self.spec.metadata, &self.hooks);
                }
            }
            (Action::ProbeShell { sequence_number }, Some(shell)) => {
                worker.probe_shell(self.channel.key, shell, sequence_number);
            }
            (Action::InterruptShell, Some(shell)) => {
                if let Some(pid) = shell.pid {
                    let _ = kill_process(pid, Signal::INT);
                }
            }
            (Action::KillForeground, Some(shell)) => worker.kill_foreground(shell),
            (Action::ReportStart { was_retyped, is_first_input }, Some(shell)) => {
                if was_retyped {
                    shell.flush_input();
                }
                self.report_start(is_first_input, now);
            }
        }
    }

    fn report_start(&mut self, is_first_input: bool, now: Instant) {
        // Before the first input, the output is the shell's banner.
        if is_first_input {
            self.output.discard_withheld();
        } else {
            self.output.release_complete_lines();
        }
        // A streaming client may expect the echo of a line.
        if self.spec.command.is_some() {
            self.output.push_unfiltered("\r\n", now);
        }
        if let Some(command) = self.tracker.current_command() {
            self.spec.metadata = command.metadata.clone();
        }
    }

    fn report_end(&mut self, command_id: String, exit_code: i32, worker: &SessionWorker, now: Instant) {
        self.finish_hooks(exit_code != 0, worker, now);
        self.emit_event(SessionEvent::CommandDone { command_id, exit_code }, now);
        self.last_used_at = now;
        self.output.withhold(now + PROMPT_DELAY);
        if self.spec.command.is_none() {
            self.tracker.discard_deferred_input();
            self.channel.discard_input();
        } else {
            self.tracker.submit_input("", &self.channel);
        }
    }

    fn finish_hooks(&mut self, has_failed: bool, worker: &SessionWorker, now: Instant) {
        self.flush_output(now);
        self.events.push_back(QueuedEvent::HookBarrier);
        self.hooks.finish(self.number, has_failed, self.channel.directory.clone(), worker);
    }

    fn emit_notice(&mut self, text: &str, now: Instant) {
        self.output.push_unfiltered(&format_notice_line(text), now);
    }

    /// The buffered output precedes `event`.
    fn emit_event(&mut self, event: SessionEvent, now: Instant) {
        self.flush_output(now);
        self.events.push_back(QueuedEvent::Ready(event));
    }

    fn flush_output(&mut self, now: Instant) {
        if let Some(data) = self.output.take_ready(now) {
            self.events.push_back(QueuedEvent::Ready(SessionEvent::Output { data }));
        }
    }
}
