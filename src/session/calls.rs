//! Executes the calls on a buffered session, and delivers their reports. Runs on the poll thread; the worker saves long
//! output and creates its excerpts.

use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use super::collector::{Collector, Delivery, WaitKind, Waiter};
use super::registry::{Entry, Sessions};
use super::screen::{COLUMNS, ROWS};
use super::shell::ShellSpec;
use super::state::Session;
use super::tracker::summarize_command;
use super::transcript::{CollectedOutput, search_saved_output};
use super::types::{CallAction, EndReason, SessionCall, SessionMessage, SessionStatus, WaitOutcome};
use super::worker::{SessionWorkEvent, SessionWorker, WorkerEvent};
use crate::bail;
use crate::error::Error;
use crate::exec::{OutputCapture, create_excerpt_pair, get_excerpt_limit};
use crate::protocol::sessions::{PtyInput, SessionEvent};
use crate::sys::terminal_io::is_noncanonical;
use crate::workspace::{ClientId, RequestMetadata};

const MAX_NAME_BYTES: usize = 100;
const MAX_WAITING_CALLS: usize = 16;
/// If a client's input ends within this time after a report, its connection was alive, and it received the report.
const CONFIRMATION_WINDOW: Duration = Duration::from_secs(5);

type Messages = Vec<(ClientId, SessionMessage)>;

pub struct BufferedSession {
    pub name: String,
    pub collector: Collector,
    /// The first line of the latest command.
    pub command_summary: String,
    pub created_at: Instant,
    pub last_call_at: SystemTime,
    command_count: u64,
    is_saving: bool,
    /// The client of each delivery that the worker is preparing.
    preparing_for: Vec<ClientId>,
    unconfirmed: Option<UnconfirmedOutput>,
}

/// Output that was sent to a client whose connection may be half-open. The next other client gets it again.
struct UnconfirmedOutput {
    client_id: ClientId,
    text: String,
    sent_at: Instant,
}

impl Sessions {
    pub(super) fn handle_call(
        &mut self,
        client_id: ClientId,
        call: SessionCall,
        metadata: &RequestMetadata,
        now: Instant,
    ) {
        let SessionCall { session_name, action, timeout, pattern, cancel, respond } = call;
        let searches_unread_output = matches!(action, CallAction::Read);
        let result = cancel.check().and_then(|()| {
            let index = self.resolve_or_start(client_id, &session_name, &action, metadata, now)?;
            let entry = &mut self.entries[index];
            entry.cancel_waits(&mut self.messages, now);
            Ok((index, entry.execute_action(&session_name, action, metadata, &mut self.worker, now)?))
        });
        let (index, kind) = match result {
            Ok(started) => started,
            Err(error) => return self.send_response(client_id, respond(Err(error))),
        };
        let Entry { session, buffered: Some(buffered), .. } = &mut self.entries[index] else { return };
        let waiter = Waiter {
            client_id,
            session_name,
            kind,
            deadline: now + timeout,
            pattern: pattern.clone(),
            cancel,
            respond,
        };
        let waiter_id = buffered.collector.add_waiter(waiter, searches_unread_output, now);
        if searches_unread_output
            && let (Some(pattern), Some(saved)) = (pattern, buffered.collector.transcript.saved().cloned())
        {
            let event = WorkerEvent::Session(session.number, SessionWorkEvent::PatternFound { waiter_id });
            let search = move || Ok(search_saved_output(&saved, &pattern));
            self.worker.submit(search, |result| result.unwrap_or(false).then_some(event));
        }
    }

    /// Returns the index of the session that `name` means to this client. A `Run` starts one if there is none.
    fn resolve_or_start(
        &mut self,
        client_id: ClientId,
        name: &str,
        action: &CallAction,
        metadata: &RequestMetadata,
        now: Instant,
    ) -> Result<usize, Error> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            bail!("`session_id` has {} bytes, and must have from 1 to {MAX_NAME_BYTES}.", name.len());
        }
        let client = metadata.client.as_deref();
        if let Some(index) = client.and_then(|client| self.resolve_and_attach(client, name, action)) {
            return Ok(index);
        }
        if !matches!(action, CallAction::Run(_)) {
            let addresses: Vec<_> =
                self.list_sessions(client, now).into_iter().map(|summary| summary.address).collect();
            bail!(NotFound, "There is no session {name:?}. These exist: {addresses:?}.");
        }
        let buffered = BufferedSession {
            name: name.into(),
            collector: Collector::new(now),
            command_summary: String::new(),
            created_at: now,
            last_call_at: SystemTime::now(),
            command_count: 0,
            is_saving: false,
            preparing_for: Vec::new(),
            unconfirmed: None,
        };
        let id = format!("{name}#{}", self.last_session_number + 1).into();
        let spec = ShellSpec { command: None, columns: COLUMNS, rows: ROWS, metadata: metadata.clone() };
        self.start_session(client_id, id, spec, Some(Box::new(buffered)), now)?;
        Ok(self.entries.len() - 1)
    }

    /// Records that the client has sent a message, and so has received the earlier reports.
    pub fn confirm_deliveries(&mut self, client_id: ClientId) {
        for buffered in self.entries.iter_mut().filter_map(|entry| entry.buffered.as_mut()) {
            buffered.unconfirmed.take_if(|output| output.client_id == client_id);
        }
        self.remove_ended_sessions();
    }

    /// Confirms the client's recent reports. A report that is sent after this call stays unconfirmed.
    pub fn handle_end_of_input(&mut self, client_id: ClientId, now: Instant) {
        for buffered in self.entries.iter_mut().filter_map(|entry| entry.buffered.as_mut()) {
            buffered
                .unconfirmed
                .take_if(|output| output.client_id == client_id && now < output.sent_at + CONFIRMATION_WINDOW);
        }
    }

    /// The client's buffered sessions continue, and keep their output for another client.
    pub fn detach_client(&mut self, client_id: ClientId, now: Instant) {
        for entry in &mut self.entries {
            let was_attached = entry.client_ids.contains(&client_id);
            entry.client_ids.retain(|id| *id != client_id);
            match &mut entry.buffered {
                Some(buffered) => {
                    buffered.collector.remove_waiters(|waiter| waiter.client_id == client_id);
                }
                None if was_attached => entry.close(None, &mut self.worker, now),
                None => {}
            }
        }
        self.remove_ended_sessions();
    }
}

impl Entry {
    fn execute_action(
        &mut self,
        name: &str,
        action: CallAction,
        metadata: &RequestMetadata,
        worker: &mut SessionWorker,
        now: Instant,
    ) -> Result<WaitKind, Error> {
        let Entry { id, session, buffered: Some(buffered), .. } = self else {
            bail!(Internal, "The session {name:?} is not buffered.");
        };
        if buffered.collector.wait_count() >= MAX_WAITING_CALLS && !matches!(action, CallAction::Close) {
            bail!(Busy, "{MAX_WAITING_CALLS} calls are waiting for the session {name:?} already.");
        }
        buffered.last_call_at = SystemTime::now();
        session.last_used_at = now;
        match action {
            CallAction::Run(_) if session.tracker.has_uncancelled_command() => {
                bail!(Conflict, "The session {name:?} is still running `{}`.", buffered.command_summary);
            }
            CallAction::Run(command) => {
                log::info!("{id} $ {command}");
                buffered.command_count += 1;
                buffered.command_summary = summarize_command(&command);
                let command_id = buffered.command_count.to_string();
                buffered.collector.handle_command_submitted(command_id.clone(), now);
                session.submit_input(
                    PtyInput { data: command, command_id: Some(command_id.clone()) },
                    metadata,
                    worker,
                    now,
                )?;
                Ok(WaitKind::OwnCommand(command_id))
            }
            // The shell would run the input as a command, and it may be a password.
            CallAction::Type(_) if !session.has_command() => {
                bail!(NotFound, "Nothing was typed: no command is running in the session {name:?}.");
            }
            CallAction::Type(input) => {
                buffered.collector.record_activity(now);
                session.submit_input(PtyInput { data: input, command_id: None }, metadata, worker, now)?;
                Ok(WaitKind::ResponseToInput)
            }
            CallAction::Interrupt => {
                if session.has_command() {
                    buffered.collector.record_activity(now);
                    session.interrupt(worker, now);
                }
                Ok(WaitKind::IgnoreExitCode)
            }
            CallAction::Read if matches!(buffered.collector.status(), SessionStatus::Idle { .. }) => {
                Ok(WaitKind::IgnoreExitCode)
            }
            CallAction::Read => Ok(WaitKind::CommandEnd),
            CallAction::Close => {
                self.close(None, worker, now);
                Ok(WaitKind::IgnoreExitCode)
            }
        }
    }

    /// Ends the waits of cancelled calls, and interrupts the commands that they started.
    pub(super) fn cancel_waits(&mut self, messages: &mut Messages, now: Instant) {
        let Some(buffered) = &mut self.buffered else { return };
        for waiter in buffered.collector.remove_waiters(|waiter| waiter.cancel.is_cancelled()) {
            if let WaitKind::OwnCommand(command_id) = &waiter.kind
                && self.session.tracker.cancel_command(command_id, now)
            {
                buffered.collector.handle_command_cancelled(command_id);
            }
            if let Some(response) = waiter.cancel.check().err().and_then(|error| (waiter.respond)(Err(error))) {
                messages.push((waiter.client_id, SessionMessage::Response(response)));
            }
        }
    }
}

impl BufferedSession {
    pub fn has_pending_call(&self, client_id: ClientId) -> bool {
        self.collector.has_waiter(client_id) || self.preparing_for.contains(&client_id)
    }

    pub fn has_unread_result(&self) -> bool {
        self.collector.has_unread_result() || self.unconfirmed.is_some() || !self.preparing_for.is_empty()
    }

    /// For a session that has ended.
    pub fn is_removable(&self, may_discard_result: bool) -> bool {
        let has_calls = self.collector.wait_count() > 0 || !self.preparing_for.is_empty();
        !has_calls && (may_discard_result || !self.has_unread_result())
    }

    pub fn next_deadline(&self, session: &Session) -> Option<Instant> {
        let probe_at = self.collector.next_probe_at().filter(|_| session.tracker.running_command().is_some());
        // The report of an ended session follows its last events.
        let wait_deadline = self.collector.next_deadline().filter(|_| !(session.has_ended() && session.awaits_hooks()));
        probe_at.into_iter().chain(wait_deadline).min()
    }

    pub fn handle_event(&mut self, event: SessionEvent, session: &Session, now: Instant) {
        let shell = session.channel.shell.as_ref();
        self.collector.handle_event(
            event,
            || shell.is_some_and(|shell| is_noncanonical(shell.terminal.slave.as_fd())),
            now,
        );
    }

    pub fn handle_worker_event(
        &mut self,
        event: SessionWorkEvent,
        session: &Session,
        messages: &mut Messages,
        now: Instant,
    ) {
        match event {
            SessionWorkEvent::InputWaitProbed(input_wait) => {
                let is_running = session.tracker.running_command().is_some();
                self.collector.handle_probe_result(input_wait.filter(|_| is_running), session.last_output_at);
            }
            SessionWorkEvent::OutputSaved => self.is_saving = false,
            SessionWorkEvent::PatternFound { waiter_id } => self.collector.handle_pattern_found(waiter_id),
            SessionWorkEvent::Collected(delivery) => {
                self.preparing_for.remove(0);
                self.send_report(*delivery, messages, now);
            }
            SessionWorkEvent::HooksFinished { .. } | SessionWorkEvent::NoJobsFound { .. } => {}
        }
    }

    /// Call it after passing the session's events to [`Self::handle_event`].
    pub fn tick(&mut self, session: &Session, worker: &SessionWorker, messages: &mut Messages, now: Instant) {
        if session.has_ended() {
            if session.awaits_hooks() {
                return;
            }
            self.collector.handle_end(EndReason::Closed);
        }
        if session.awaits_hooks() {
            self.collector.discard_input_wait();
        }
        while let Some((mut delivery, mut output)) = self.collector.pop_due(now) {
            // Removing escape sequences can join the parts of a secret, so the rendered text is masked again.
            output.text = session.redactor().mask(&output.text);
            delivery.report.screen = delivery.report.screen.map(|screen| session.redactor().mask(&screen));
            self.prepare_report(delivery, output, session.number, worker, messages, now);
        }
        let number = session.number;
        if !self.is_saving
            && let Some((saved, text)) = self.collector.transcript.take_text_to_save(&worker.services.output_store)
        {
            self.is_saving = true;
            let redactor = session.redactor().clone();
            let save = move || {
                saved.lock().push(&redactor.mask(&text));
                Ok(())
            };
            worker.submit(save, move |_| Some(WorkerEvent::Session(number, SessionWorkEvent::OutputSaved)));
        }
        if let Some(shell) = &session.channel.shell
            && session.tracker.running_command().is_some()
            && self.collector.next_probe_at().is_some_and(|due_at| due_at <= now)
        {
            self.collector.handle_probe_started(now);
            worker.probe_input_wait(number, shell);
        }
    }

    /// Sends the report immediately if the output is short. Otherwise the worker creates the excerpts first.
    fn prepare_report(
        &mut self,
        mut delivery: Delivery,
        output: CollectedOutput,
        session_number: u64,
        worker: &SessionWorker,
        messages: &mut Messages,
        now: Instant,
    ) {
        let report = &mut delivery.report;
        let max_bytes = get_excerpt_limit(report.is_error || report.screen.is_some());
        let mut replayed_text = String::new();
        if report.outcome != WaitOutcome::Superseded
            && let Some(unconfirmed) = self.unconfirmed.take_if(|output| output.client_id != delivery.client_id)
        {
            replayed_text = unconfirmed.text;
        }
        if output.saved.is_none() && replayed_text.len() + output.text.len() <= max_bytes {
            report.replayed_output = replayed_text;
            report.output = output.text;
            return self.send_report(delivery, messages, now);
        }
        let store = &worker.services.output_store;
        let create_excerpts = move || {
            let [mut replayed, mut capture] = [(); 2].map(|()| OutputCapture::new(store));
            if let Some(saved) = output.saved {
                std::mem::swap(&mut capture, &mut saved.lock());
            }
            replayed.push(&replayed_text);
            capture.push(&output.text);
            Ok(create_excerpt_pair(replayed, capture, max_bytes))
        };
        self.preparing_for.push(delivery.client_id);
        worker.submit(create_excerpts, move |result| {
            let excerpts = result.unwrap_or_else(|error| [String::new(), error.message]);
            [delivery.report.replayed_output, delivery.report.output] = excerpts;
            Some(WorkerEvent::Session(session_number, SessionWorkEvent::Collected(Box::new(delivery))))
        });
    }

    fn send_report(
        &mut self,
        Delivery { client_id, report, respond }: Delivery,
        messages: &mut Messages,
        now: Instant,
    ) {
        if report.outcome != WaitOutcome::Superseded {
            let mut text = self.unconfirmed.take().map_or_default(|output| output.text);
            text.extend([report.replayed_output.as_str(), &report.output]);
            self.unconfirmed = Some(UnconfirmedOutput { client_id, text, sent_at: now });
        }
        if let Some(response) = respond(Ok(report)) {
            messages.push((client_id, SessionMessage::Response(response)));
        }
    }
}
