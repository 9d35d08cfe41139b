//! The state machine of a session's tracked commands, from the queue to the exit code. It performs no I/O: it queries
//! a [`TerminalState`], and emits [`Action`]s that the session executes. Runs on the poll thread.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::shell_syntax::ends_in_new_shell;
use crate::util::format::truncate_for_message;
use crate::workspace::RequestMetadata;

pub const INTERRUPTED_EXIT_CODE: i32 = 130;
/// After this time, a command that has not started reports what it waits for, and a lost start line is retyped.
pub const START_TIMEOUT: Duration = Duration::from_secs(2);
/// For changes of the terminal's state that produce no event.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const SLOW_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The time that the shell's hook has to report an interrupt before the first probe.
const INTERRUPT_REPORT_TIMEOUT: Duration = Duration::from_millis(300);
/// The time between the escalating interrupts of a cancelled command.
const ESCALATION_INTERVAL: Duration = Duration::from_millis(500);
const MAX_START_ATTEMPTS: u8 = 5;
const IDLE_PROBES_BEFORE_END_LINE: u8 = 2;

pub trait TerminalState {
    fn has_shell(&self) -> bool;
    /// False if a program that the shell started is in the foreground.
    fn may_be_at_prompt(&self) -> bool;
    /// Whether input remains to be written to the terminal.
    fn has_unwritten_input(&self) -> bool;
    /// Whether the terminal has input that no process has read.
    fn has_unread_input(&self) -> bool;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Store the current command for the shell, then call [`CommandTracker::handle_written`].
    WriteCommand,
    /// `attempt` is counted from 1.
    TypeStartLine {
        attempt: u8,
    },
    TypeEndLine,
    TypeInput(String),
    /// Look for other processes in the shell's group, then call [`CommandTracker::handle_probe`].
    ProbeShell {
        sequence_number: u64,
    },
    SendCtrlC,
    /// Send SIGINT to the shell itself.
    InterruptShell,
    KillForeground,
    ReplaceShell,
    EmitNotice(String),
    ReportStart {
        was_retyped: bool,
        is_first_input: bool,
    },
    ReportEnd {
        command_id: String,
        exit_code: i32,
    },
}

pub struct TrackedCommand {
    pub id: String,
    pub text: Arc<str>,
    pub sequence_number: u64,
    pub metadata: RequestMetadata,
    /// `None` once the notice is emitted, or the command has started.
    wait_notice_at: Option<Instant>,
    /// The time of the next interrupt, if the command is cancelled.
    interrupt_at: Option<Instant>,
}

/// The progress of the first command in the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// The queue is empty, or the shell is not ready.
    #[default]
    Queued,
    Writing,
    Typed {
        attempt: u8,
        is_interrupted: bool,
    },
    /// It was interrupted before it started, and gets its Ctrl-C once its first program is in the foreground.
    InterruptPending,
    Running {
        interrupt_count: u8,
        idle_probe_count: u8,
    },
}

/// What has been typed to the current shell.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum InputHistory {
    #[default]
    Nothing,
    /// The latest input was a tracked command.
    Command,
    /// Plain input may have started a program, which must not receive a start line.
    Plain,
}

#[derive(Default)]
pub struct CommandTracker {
    commands: VecDeque<TrackedCommand>,
    last_sequence_number: u64,
    phase: Phase,
    next_check_at: Option<Instant>,
    input_history: InputHistory,
    /// Plain input for a command that has not started. The line editor must not receive it.
    deferred_input: String,
    actions: VecDeque<Action>,
}

impl CommandTracker {
    pub fn pop_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn command_count(&self) -> usize {
        self.commands.len()
    }

    pub fn queued_bytes(&self) -> usize {
        self.deferred_input.len() + self.commands.iter().map(|command| command.text.len()).sum::<usize>()
    }

    pub fn current_command(&self) -> Option<&TrackedCommand> {
        self.commands.front()
    }

    /// The current command, if the shell has started it.
    pub fn running_command(&self) -> Option<&TrackedCommand> {
        self.commands.front().filter(|_| matches!(self.phase, Phase::InterruptPending | Phase::Running { .. }))
    }

    pub fn has_uncancelled_command(&self) -> bool {
        self.commands.iter().any(|command| command.interrupt_at.is_none())
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let wait_notice_at = self.commands.iter().find_map(|command| command.wait_notice_at);
        let interrupt_at = self.commands.front().and_then(|command| command.interrupt_at);
        [self.next_check_at, wait_notice_at, interrupt_at].into_iter().flatten().min()
    }

    pub fn enqueue(&mut self, id: String, text: &str, metadata: RequestMetadata, now: Instant) {
        // In a script with CRLF line endings, a shell would take each CR for part of a word.
        let is_crlf = text.contains("\r\n") && text.matches('\n').count() == text.matches("\r\n").count();
        let text = if is_crlf { text.replace("\r\n", "\n").into() } else { text.into() };
        self.last_sequence_number += 1;
        self.commands.push_back(TrackedCommand {
            id,
            text,
            sequence_number: self.last_sequence_number,
            metadata,
            wait_notice_at: Some(now + START_TIMEOUT),
            interrupt_at: None,
        });
    }

    /// Types plain input, or defers it until the current command has started. Returns whether it was deferred.
    pub fn submit_input(&mut self, input: &str, terminal: &dyn TerminalState) -> bool {
        self.deferred_input.push_str(input);
        let is_starting = match self.phase {
            Phase::Writing | Phase::Typed { .. } => true,
            _ => !terminal.has_shell() && !self.commands.is_empty(),
        };
        if !is_starting {
            self.type_deferred_input();
        }
        is_starting
    }

    fn type_deferred_input(&mut self) {
        if !self.deferred_input.is_empty() {
            self.input_history = InputHistory::Plain;
            self.actions.push_back(Action::TypeInput(std::mem::take(&mut self.deferred_input)));
        }
    }

    pub fn discard_deferred_input(&mut self) {
        self.deferred_input.clear();
    }

    /// Types the queued commands as plain input, for a program that is not a POSIX shell.
    pub fn convert_to_plain_input(&mut self) {
        let commands: String = self.commands.drain(..).map(|command| command.text.to_string()).collect();
        self.deferred_input.insert_str(0, &commands);
        self.type_deferred_input();
    }

    pub fn handle_shell_replaced(&mut self) {
        self.input_history = InputHistory::Nothing;
    }

    /// Performs the transitions that depend only on time and on the terminal's state.
    pub fn advance(&mut self, terminal: &dyn TerminalState, now: Instant) {
        self.emit_wait_notices(terminal, now);
        if let Some(command) = self.commands.front_mut()
            && command.interrupt_at.is_some_and(|due_at| due_at <= now)
        {
            command.interrupt_at = Some(now + ESCALATION_INTERVAL);
            // The actions may replace the shell, so the next command waits for the next call.
            return self.interrupt(terminal, now);
        }
        let is_check_due = self.next_check_at.take_if(|due_at| *due_at <= now).is_some();
        let Some(command) = self.commands.front().filter(|_| terminal.has_shell()) else { return };
        match self.phase {
            Phase::Queued => {
                let may_have_program = self.input_history == InputHistory::Plain;
                if may_have_program && (terminal.has_unwritten_input() || !terminal.may_be_at_prompt()) {
                    self.next_check_at.get_or_insert(now + POLL_INTERVAL);
                } else {
                    self.set_phase(Phase::Writing, None);
                    self.actions.push_back(Action::WriteCommand);
                }
            }
            _ if !is_check_due => {}
            Phase::Writing => {}
            Phase::Typed { is_interrupted: true, .. } => {
                self.actions.push_back(Action::SendCtrlC);
                self.finish_command(INTERRUPTED_EXIT_CODE, now);
            }
            Phase::Typed { attempt, .. } => {
                let was_consumed = terminal.may_be_at_prompt() && !terminal.has_unread_input();
                // A start-up file may be prompting for this input.
                self.type_deferred_input();
                self.next_check_at = Some(now + START_TIMEOUT);
                if was_consumed && attempt < MAX_START_ATTEMPTS {
                    self.type_start_line(attempt + 1, now);
                }
            }
            Phase::InterruptPending => {
                self.phase = Phase::Running { interrupt_count: 0, idle_probe_count: 0 };
                self.interrupt(terminal, now);
            }
            Phase::Running { .. } if terminal.may_be_at_prompt() => {
                self.actions.push_back(Action::ProbeShell { sequence_number: command.sequence_number });
            }
            Phase::Running { .. } => self.next_check_at = Some(now + SLOW_POLL_INTERVAL),
        }
    }

    fn set_phase(&mut self, phase: Phase, next_check_at: Option<Instant>) {
        self.phase = phase;
        self.next_check_at = next_check_at;
    }

    fn emit_wait_notices(&mut self, terminal: &dyn TerminalState, now: Instant) {
        for index in 0..self.commands.len() {
            if self.commands[index].wait_notice_at.take_if(|due_at| *due_at <= now).is_none() {
                continue;
            }
            let blocker = if index > 0 {
                format!("the end of `{}`", summarize_command(&self.commands[0].text))
            } else if terminal.has_shell() && !terminal.may_be_at_prompt() {
                "the program that has the terminal".into()
            } else {
                "the shell's prompt".into()
            };
            let notice = format!("`{}` waits for {blocker}", summarize_command(&self.commands[index].text));
            self.actions.push_back(Action::EmitNotice(notice));
        }
    }

    fn is_current(&self, sequence_number: u64) -> bool {
        self.commands.front().is_some_and(|command| command.sequence_number == sequence_number)
    }

    pub fn handle_written(&mut self, sequence_number: u64, error_message: Option<String>, now: Instant) {
        if self.phase != Phase::Writing || !self.is_current(sequence_number) {
            return;
        }
        match error_message {
            None => self.type_start_line(1, now),
            Some(message) => {
                self.actions.push_back(Action::EmitNotice(message));
                self.finish_command(1, now);
            }
        }
    }

    fn type_start_line(&mut self, attempt: u8, now: Instant) {
        self.actions.push_back(Action::TypeStartLine { attempt });
        self.set_phase(Phase::Typed { attempt, is_interrupted: false }, Some(now + START_TIMEOUT));
    }

    /// If two consecutive probes find only the shell in the foreground process group, assumes that its hook is gone, as
    /// after `exec bash`, and types the line that prints the end marker.
    pub fn handle_probe(&mut self, sequence_number: u64, is_shell_idle: bool, now: Instant) {
        let Phase::Running { interrupt_count, idle_probe_count } = self.phase else { return };
        if !self.is_current(sequence_number) {
            return;
        }
        let idle_probe_count = if is_shell_idle { idle_probe_count + 1 } else { 0 };
        self.phase = Phase::Running { interrupt_count, idle_probe_count };
        if idle_probe_count == IDLE_PROBES_BEFORE_END_LINE {
            self.actions.push_back(Action::TypeEndLine);
        } else {
            self.next_check_at = Some(now + if is_shell_idle { POLL_INTERVAL } else { SLOW_POLL_INTERVAL });
        }
    }

    pub fn handle_start_marker(&mut self, now: Instant) {
        let (Phase::Typed { attempt, is_interrupted }, Some(command)) = (self.phase, self.commands.front_mut()) else {
            return;
        };
        command.wait_notice_at = None;
        let next_check_at = (is_interrupted || ends_in_new_shell(&command.text)).then_some(now + POLL_INTERVAL);
        let running = Phase::Running { interrupt_count: 0, idle_probe_count: 0 };
        self.set_phase(if is_interrupted { Phase::InterruptPending } else { running }, next_check_at);
        let is_first_input = self.input_history == InputHistory::Nothing;
        self.actions.push_back(Action::ReportStart { was_retyped: attempt > 1, is_first_input });
        self.input_history = InputHistory::Command;
        self.type_deferred_input();
    }

    pub fn handle_end_marker(&mut self, exit_code: i32, now: Instant) {
        match self.phase {
            Phase::InterruptPending | Phase::Running { interrupt_count: 0, .. } => self.finish_command(exit_code, now),
            Phase::Running { .. } => self.finish_command(INTERRUPTED_EXIT_CODE, now),
            Phase::Queued | Phase::Writing | Phase::Typed { .. } => {}
        }
    }

    /// Ends the current command. After executing the action, the session calls [`Self::submit_input`] or
    /// [`Self::discard_deferred_input`] for the input that the command did not get.
    pub fn finish_command(&mut self, exit_code: i32, now: Instant) {
        let Some(command) = self.commands.pop_front() else { return };
        self.actions.push_back(Action::ReportEnd { command_id: command.id, exit_code });
        self.set_phase(Phase::Queued, (!self.commands.is_empty()).then_some(now));
    }

    /// Interrupts the command with this id repeatedly, until it ends. Returns false if it has ended already.
    pub fn cancel_command(&mut self, id: &str, now: Instant) -> bool {
        let Some(command) = self.commands.iter_mut().find(|command| command.id == id) else { return false };
        command.interrupt_at.get_or_insert(now);
        true
    }

    /// The first interrupt of a running command is Ctrl-C, the second kills the foreground program, and the third
    /// replaces the shell.
    pub fn interrupt(&mut self, terminal: &dyn TerminalState, now: Instant) {
        match self.phase {
            Phase::Queued
                if terminal.has_shell() && (self.input_history == InputHistory::Plain || self.commands.is_empty()) =>
            {
                self.actions.push_back(Action::SendCtrlC);
            }
            Phase::Queued | Phase::Writing => self.finish_command(INTERRUPTED_EXIT_CODE, now),
            Phase::Typed { is_interrupted: true, .. } | Phase::InterruptPending => {}
            Phase::Typed { attempt, .. } => {
                self.set_phase(Phase::Typed { attempt, is_interrupted: true }, Some(now + SLOW_POLL_INTERVAL));
            }
            Phase::Running { interrupt_count: 2.., .. } => {
                let notice = "the command survived three interrupts, so the shell was restarted";
                self.actions.push_back(Action::EmitNotice(notice.into()));
                self.finish_command(INTERRUPTED_EXIT_CODE, now);
                self.actions.push_back(Action::ReplaceShell);
            }
            Phase::Running { interrupt_count, .. } => {
                // Ctrl-C reaches only the foreground group. The shell needs exactly one SIGINT: with none it runs the
                // rest of the command, and a second aborts its hook.
                let is_shell_in_foreground = terminal.may_be_at_prompt();
                if !is_shell_in_foreground {
                    self.actions.push_back(Action::InterruptShell);
                }
                if interrupt_count > 0 {
                    self.actions.push_back(Action::KillForeground);
                }
                if interrupt_count == 0 || is_shell_in_foreground {
                    self.actions.push_back(Action::SendCtrlC);
                }
                let phase = Phase::Running { interrupt_count: interrupt_count + 1, idle_probe_count: 0 };
                self.set_phase(phase, Some(now + INTERRUPT_REPORT_TIMEOUT));
            }
        }
    }
}

/// Returns the first line of `command`, truncated for a message.
pub fn summarize_command(command: &str) -> String {
    truncate_for_message(command.trim().lines().next().unwrap_or_default())
}
