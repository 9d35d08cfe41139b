//! "Wait, then collect the output": the calls that wait for a buffered session, and the conditions that end each wait.
//! It performs no I/O. Runs on the poll thread.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use super::transcript::{CollectedOutput, Transcript};
use super::types::{EndReason, Responder, SessionReport, SessionStatus, WaitOutcome, WaitPattern};
use crate::cancel::CancellationToken;
use crate::protocol::sessions::SessionEvent;
use crate::sys::terminal_io::InputWait;
use crate::workspace::ClientId;

/// Output that has paused for this long is taken for the complete response to typed input.
const OUTPUT_PAUSE: Duration = Duration::from_millis(300);
/// The interval between probes for a blocked read is the time since the last activity, within these bounds.
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(40);
const MAX_PROBE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, PartialEq, Eq)]
pub enum WaitKind {
    /// The call started the command with this id.
    OwnCommand(String),
    CommandEnd,
    /// Also ends when the output pauses.
    ResponseToInput,
    /// The call requested the end or followed it, so no exit code makes it fail.
    IgnoreExitCode,
}

pub struct Waiter {
    pub client_id: ClientId,
    pub session_name: String,
    pub kind: WaitKind,
    pub deadline: Instant,
    pub pattern: Option<WaitPattern>,
    pub cancel: CancellationToken,
    pub respond: Responder,
}

struct ActiveWait {
    id: u64,
    waiter: Waiter,
    started_at: Instant,
    /// The pattern applies to the output after this offset.
    search_start_offset: u64,
    outcome: Option<WaitOutcome>,
}

/// A finished wait. Its report lacks the output until the excerpts have been created.
pub struct Delivery {
    pub client_id: ClientId,
    pub report: SessionReport,
    pub respond: Responder,
}

/// Schedules the probes that detect a program blocked on the terminal.
struct InputProbe {
    /// The latest input or output.
    last_activity_at: Instant,
    last_started_at: Option<Instant>,
    is_in_flight: bool,
    /// A report has said that the program waits for input, and there has been no activity since.
    is_reported: bool,
}

pub struct Collector {
    pub transcript: Transcript,
    status: SessionStatus,
    /// The ids of the commands that have not ended, and whether each is cancelled.
    open_commands: Vec<(String, bool)>,
    waits: Vec<ActiveWait>,
    last_wait_id: u64,
    last_output_at: Option<Instant>,
    probe: InputProbe,
    has_reported: bool,
    /// A report has included the current status.
    is_status_reported: bool,
}

impl Collector {
    pub fn new(now: Instant) -> Self {
        Self {
            transcript: Transcript::default(),
            status: SessionStatus::Idle { exit_code: 0 },
            open_commands: Vec::new(),
            waits: Vec::new(),
            last_wait_id: 0,
            last_output_at: None,
            probe: InputProbe { last_activity_at: now, last_started_at: None, is_in_flight: false, is_reported: false },
            has_reported: false,
            is_status_reported: true,
        }
    }

    pub fn status(&self) -> &SessionStatus {
        &self.status
    }

    pub fn wait_count(&self) -> usize {
        self.waits.len()
    }

    pub fn has_waiter(&self, client_id: ClientId) -> bool {
        self.waits.iter().any(|wait| wait.waiter.client_id == client_id)
    }

    pub fn has_unread_result(&self) -> bool {
        !self.is_status_reported || !self.transcript.is_empty()
    }

    pub fn handle_command_submitted(&mut self, command_id: String, now: Instant) {
        if self.open_commands.is_empty() {
            self.transcript.discard_prompt();
        }
        self.open_commands.push((command_id, false));
        self.status = SessionStatus::Running;
        self.record_activity(now);
    }

    /// The command's output will be discarded, because it would be taken for the next command's.
    pub fn handle_command_cancelled(&mut self, command_id: &str) {
        if let Some((_, is_cancelled)) = self.open_commands.iter_mut().find(|(id, _)| id == command_id) {
            *is_cancelled = true;
        }
    }

    pub fn record_activity(&mut self, now: Instant) {
        self.probe.last_activity_at = now;
        self.probe.last_started_at = None;
        self.probe.is_reported = false;
    }

    pub fn handle_event(&mut self, event: SessionEvent, is_noncanonical: impl Fn() -> bool, now: Instant) {
        match event {
            SessionEvent::Started { .. } => {}
            SessionEvent::Output { data } => {
                let searched_offset = self.transcript.end_offset();
                self.transcript.push(&data, is_noncanonical);
                self.last_output_at = Some(now);
                self.record_activity(now);
                for wait in self.waits.iter_mut().filter(|wait| wait.outcome.is_none()) {
                    wait.search(&self.transcript, searched_offset);
                }
            }
            SessionEvent::CommandDone { command_id, exit_code } => {
                self.transcript.end_command();
                let command = self.open_commands.extract_if(.., |(id, _)| *id == command_id).next();
                if let Some((_, true)) = command {
                    self.transcript.collect(false);
                }
                if self.open_commands.is_empty() {
                    self.set_status(SessionStatus::Idle { exit_code });
                }
            }
            SessionEvent::Exited { exit_code } => self.handle_end(EndReason::ShellExited { exit_code }),
            SessionEvent::Error { error } => self.handle_end(EndReason::Failed { message: error }),
        }
    }

    /// Only the first reason counts.
    pub fn handle_end(&mut self, reason: EndReason) {
        if matches!(self.status, SessionStatus::Ended(_)) {
            return;
        }
        match self.status {
            SessionStatus::Running => self.transcript.end_command(),
            SessionStatus::Idle { exit_code } if !self.is_status_reported => {
                self.transcript.discard_prompt();
                self.transcript.push(&format!("[exit {exit_code}]\n"), || false);
            }
            _ => {}
        }
        self.status = SessionStatus::Ended(reason);
        self.is_status_reported = false;
    }

    fn set_status(&mut self, status: SessionStatus) {
        self.status = status;
        self.is_status_reported = false;
    }

    /// Returns the wait's id. If `searches_unread_output`, the pattern also applies to the output before the call.
    pub fn add_waiter(&mut self, waiter: Waiter, searches_unread_output: bool, now: Instant) -> u64 {
        for wait in &mut self.waits {
            if wait.waiter.client_id != waiter.client_id {
                wait.outcome = Some(WaitOutcome::Superseded);
            }
        }
        self.last_wait_id += 1;
        self.probe.last_started_at = None;
        let transcript = &self.transcript;
        let search_start_offset =
            if searches_unread_output { transcript.start_offset() } else { transcript.end_offset() };
        let mut wait =
            ActiveWait { id: self.last_wait_id, waiter, started_at: now, search_start_offset, outcome: None };
        if searches_unread_output {
            wait.search(transcript, search_start_offset);
        }
        self.waits.push(wait);
        self.last_wait_id
    }

    pub fn handle_pattern_found(&mut self, wait_id: u64) {
        if let Some(wait) = self.waits.iter_mut().find(|wait| wait.id == wait_id) {
            wait.outcome.get_or_insert(WaitOutcome::PatternMatched);
        }
    }

    pub fn remove_waiters(&mut self, predicate: impl Fn(&Waiter) -> bool) -> Vec<Waiter> {
        self.waits.extract_if(.., |wait| predicate(&wait.waiter)).map(|wait| wait.waiter).collect()
    }

    pub fn next_probe_at(&self) -> Option<Instant> {
        if self.probe.is_in_flight || self.waits.is_empty() || self.status != SessionStatus::Running {
            return None;
        }
        let Some(started_at) = self.probe.last_started_at else {
            return Some(self.probe.last_activity_at + MIN_PROBE_INTERVAL);
        };
        Some(started_at + (started_at - self.probe.last_activity_at).clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL))
    }

    pub fn handle_probe_started(&mut self, now: Instant) {
        self.probe.last_started_at = Some(now);
        self.probe.is_in_flight = true;
    }

    /// `last_read_at` is when the terminal last had output, which may not have become an event yet.
    pub fn handle_probe_result(&mut self, input_wait: Option<InputWait>, last_read_at: Instant) {
        self.probe.is_in_flight = false;
        // Activity during the probe resets `last_started_at`, and invalidates the result.
        let (Some(input_wait), Some(started_at)) = (input_wait, self.probe.last_started_at) else { return };
        if last_read_at > started_at {
            return;
        }
        let has_paused = started_at - self.probe.last_activity_at >= OUTPUT_PAUSE;
        let was_reported = self.probe.is_reported;
        for wait in &mut self.waits {
            // A call that repeats a wait expects output from elsewhere, such as a server that also reads shortcuts.
            let ends_wait = match (input_wait, &wait.waiter.pattern) {
                (InputWait::Exclusive, None) => true,
                (InputWait::Exclusive, Some(_)) => !was_reported,
                (InputWait::Shared, None) => has_paused && !was_reported,
                (InputWait::Shared, Some(_)) => false,
            };
            if ends_wait {
                wait.outcome.get_or_insert(WaitOutcome::AwaitingInput);
                self.probe.is_reported = true;
            }
        }
    }

    /// Call it when the command has ended, but that is not reported yet: a probe then sees the shell at its prompt.
    pub fn discard_input_wait(&mut self) {
        for wait in &mut self.waits {
            wait.outcome.take_if(|outcome| *outcome == WaitOutcome::AwaitingInput);
        }
    }

    fn get_due_time(&self, wait: &ActiveWait) -> Instant {
        if self.status != SessionStatus::Running || wait.outcome.is_some() {
            return wait.started_at;
        }
        let ends_at_pause = wait.waiter.kind == WaitKind::ResponseToInput && wait.waiter.pattern.is_none();
        match self.last_output_at {
            Some(output_at) if ends_at_pause && output_at > wait.started_at => {
                wait.waiter.deadline.min(output_at + OUTPUT_PAUSE)
            }
            _ => wait.waiter.deadline,
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.waits.iter().map(|wait| self.get_due_time(wait)).min()
    }

    /// Ends the first wait that is due, and takes the output for it.
    pub fn pop_due(&mut self, now: Instant) -> Option<(Delivery, CollectedOutput)> {
        let index = self.waits.iter().position(|wait| self.get_due_time(wait) <= now)?;
        let ActiveWait { waiter, outcome, .. } = self.waits.remove(index);
        let outcome = outcome.unwrap_or(WaitOutcome::Elapsed);
        let mut output = CollectedOutput::default();
        if outcome != WaitOutcome::Superseded {
            output = self.transcript.collect(self.status == SessionStatus::Running);
            self.is_status_reported = true;
        }
        let has_failed = match &self.status {
            SessionStatus::Running | SessionStatus::Ended(EndReason::Closed) => false,
            SessionStatus::Idle { exit_code } | SessionStatus::Ended(EndReason::ShellExited { exit_code }) => {
                *exit_code != 0
            }
            SessionStatus::Ended(EndReason::Failed { .. }) => true,
        };
        let report = SessionReport {
            session_name: waiter.session_name,
            is_new_session: !std::mem::replace(&mut self.has_reported, true),
            replayed_output: String::new(),
            output: String::new(),
            screen: output.screen.take(),
            status: self.status.clone(),
            outcome,
            is_error: has_failed && waiter.kind != WaitKind::IgnoreExitCode,
        };
        Some((Delivery { client_id: waiter.client_id, report, respond: waiter.respond }, output))
    }
}

impl ActiveWait {
    fn search(&mut self, transcript: &Transcript, searched_offset: u64) {
        if let Some(pattern) = &self.waiter.pattern
            && transcript.is_match(pattern, self.search_start_offset, searched_offset)
        {
            self.outcome = Some(WaitOutcome::PatternMatched);
        }
    }
}
