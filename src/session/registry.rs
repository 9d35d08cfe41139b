//! The registry of sessions: their limits, their clients, and the routing of requests and events. Runs on the poll
//! thread.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kiwi_threads::Poller;

use super::calls::BufferedSession;
use super::shell::ShellSpec;
use super::state::Session;
use super::types::{SessionMessage, SessionOperation};
use super::worker::{SessionWorkEvent, SessionWorker, ShellEvent, WorkerEvent};
use crate::error::Error;
use crate::exec::CommandServices;
use crate::process::Spawner;
use crate::protocol::sessions::{PtyStart, SessionEvent, SessionRequest};
use crate::workspace::{ClientId, RequestMetadata};
use crate::{bail, logging};

/// What all sessions together read in one iteration of the event loop, which keeps the iteration short.
const READ_BYTES_PER_TICK: usize = 16 << 10;
const MIN_READ_BYTES: usize = 1 << 10;

#[derive(Clone, Copy)]
pub struct SessionLimits {
    pub max_count: usize,
    pub idle_timeout: Duration,
}

pub(super) struct Entry {
    /// The id on the wire for a streamed session, and `name#number` for a buffered one.
    pub id: Arc<str>,
    /// Empty if the session is detached. A streamed session has one client.
    pub client_ids: Vec<ClientId>,
    pub session: Session,
    /// `None` for a streamed session.
    pub buffered: Option<Box<BufferedSession>>,
}

pub struct Sessions {
    /// Oldest first. An ended session remains until its last event or report is delivered.
    pub(super) entries: Vec<Entry>,
    pub(super) worker: SessionWorker,
    pub(super) messages: Vec<(ClientId, SessionMessage)>,
    pub(super) last_session_number: u64,
    limits: SessionLimits,
    read_buffer: Vec<u8>,
}

impl Sessions {
    pub fn start(
        spawner: &'static Spawner,
        services: &'static CommandServices,
        limits: SessionLimits,
        poller: &Poller,
    ) -> io::Result<Self> {
        Ok(Self {
            entries: Vec::new(),
            worker: SessionWorker::start(spawner, services, poller)?,
            messages: Vec::new(),
            last_session_number: 0,
            limits,
            read_buffer: vec![0; READ_BYTES_PER_TICK],
        })
    }

    /// Lists the ids of the client's open sessions.
    pub fn list_ids(&self, client_id: ClientId) -> Vec<Arc<str>> {
        let is_open = |entry: &&Entry| entry.client_ids.contains(&client_id) && !entry.session.has_ended();
        self.entries.iter().filter(is_open).map(|entry| entry.id.clone()).collect()
    }

    /// Whether the client has a request that has not been responded to.
    pub fn has_pending_requests(&self, client_id: ClientId) -> bool {
        let is_pending = |entry: &Entry| match &entry.buffered {
            Some(buffered) => buffered.has_pending_call(client_id),
            None => entry.client_ids.contains(&client_id) && entry.session.is_pending(),
        };
        self.entries.iter().any(is_pending) || self.messages.iter().any(|(recipient, _)| *recipient == client_id)
    }

    pub fn take_messages(&mut self) -> Vec<(ClientId, SessionMessage)> {
        std::mem::take(&mut self.messages)
    }

    pub fn execute(
        &mut self,
        client_id: ClientId,
        operation: SessionOperation,
        metadata: &RequestMetadata,
        now: Instant,
    ) {
        match operation {
            SessionOperation::Request(id, request) => {
                if let Err(error) =
                    request.and_then(|request| self.handle_request(client_id, &id, request, metadata, now))
                {
                    self.send_error_event(client_id, id, error);
                }
            }
            SessionOperation::Call(call) => self.handle_call(client_id, *call, metadata, now),
            SessionOperation::CloseAll => {
                for entry in self.entries.iter_mut().filter(|entry| entry.client_ids.contains(&client_id)) {
                    entry.close(None, &mut self.worker, now);
                }
            }
        }
    }

    /// Responds to `operation` with `error`, without executing it.
    pub fn reject(&mut self, client_id: ClientId, operation: SessionOperation, error: Error) {
        match operation {
            SessionOperation::Request(id, _) => self.send_error_event(client_id, id, error),
            SessionOperation::Call(call) => self.send_response(client_id, (call.respond)(Err(error))),
            SessionOperation::CloseAll => {}
        }
    }

    fn send_error_event(&mut self, client_id: ClientId, id: Arc<str>, error: Error) {
        let event = SessionEvent::Error { error: error.message };
        log_event(&id, &event);
        self.messages.push((client_id, SessionMessage::Event(id, event)));
    }

    pub(super) fn send_response(&mut self, client_id: ClientId, response: Option<String>) {
        if let Some(response) = response {
            self.messages.push((client_id, SessionMessage::Response(response)));
        }
    }

    fn handle_request(
        &mut self,
        client_id: ClientId,
        id: &Arc<str>,
        request: SessionRequest,
        metadata: &RequestMetadata,
        now: Instant,
    ) -> Result<(), Error> {
        let index = self
            .entries
            .iter()
            .position(|entry| entry.id == *id && entry.client_ids.contains(&client_id) && !entry.session.has_ended());
        let (request, entry) = match (request, index) {
            (SessionRequest::Start(start), _) => {
                let spec = parse_spec(start, metadata)?;
                if let Some(index) = index {
                    self.entries[index].close(None, &mut self.worker, now);
                }
                return self.start_session(client_id, id.clone(), spec, None, now);
            }
            (SessionRequest::Close | SessionRequest::Interrupt, None) => return Ok(()),
            (_, None) => {
                bail!(NotFound, "There is no session \"{id}\": it has ended, or was never started. Start a new one.")
            }
            (request, Some(index)) => (request, &mut self.entries[index]),
        };
        entry.session.last_used_at = now;
        match request {
            SessionRequest::Input(input) => {
                // Plain input may be a password.
                if input.command_id.is_some() {
                    log::info!("{id} $ {}", input.data);
                }
                entry.session.submit_input(input, metadata, &mut self.worker, now)?;
            }
            SessionRequest::Interrupt => entry.session.interrupt(&mut self.worker, now),
            SessionRequest::Restart => entry.session.restart(&mut self.worker, now),
            SessionRequest::Close | SessionRequest::Start(_) => entry.close(None, &mut self.worker, now),
        }
        Ok(())
    }

    /// Appends the new session to `entries`. At the limit, it evicts the client's least recently used idle one.
    pub(super) fn start_session(
        &mut self,
        client_id: ClientId,
        id: Arc<str>,
        spec: ShellSpec,
        buffered: Option<Box<BufferedSession>>,
        now: Instant,
    ) -> Result<(), Error> {
        let max_count = self.limits.max_count;
        if self.entries.iter().filter(|entry| !entry.session.has_ended()).count() >= max_count {
            let is_evictable = |entry: &&mut Entry| {
                entry.client_ids == [client_id] && !entry.session.has_ended() && !entry.session.has_command()
            };
            let Some(entry) =
                self.entries.iter_mut().filter(is_evictable).min_by_key(|entry| entry.session.last_used_at)
            else {
                bail!(
                    Busy,
                    "All {max_count} sessions are running commands, or belong to other connections. Wait for one, interrupt one or close one."
                );
            };
            let message = format!("The session was closed to make room for a new one: the limit is {max_count}.");
            entry.close(Some(message), &mut self.worker, now);
        }
        log::info!("Session {id} starts: {}", spec.command.as_deref().unwrap_or("the default shell"));
        self.last_session_number += 1;
        let session = Session::start(self.last_session_number, spec, &mut self.worker, now);
        self.entries.push(Entry { id, client_ids: vec![client_id], session, buffered });
        Ok(())
    }

    /// Records a readiness event from the poller.
    pub fn mark_readable(&mut self, key: usize) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.session.channel.key == key) {
            entry.session.channel.is_readable = true;
        }
    }

    /// Does all that is possible without waiting. A streamed session is not read unless `has_capacity` for its client
    /// and id, so its program blocks.
    pub fn tick(&mut self, poller: &Poller, now: Instant, has_capacity: impl Fn(ClientId, &str) -> bool) {
        while let Some(event) = self.worker.try_receive_event() {
            self.handle_worker_event(event, poller, now);
        }
        self.worker.kill_overdue_shells(now);
        let readable_count = self.entries.iter().filter(|entry| entry.session.channel.is_readable).count();
        let read_share = (READ_BYTES_PER_TICK / readable_count.max(1)).max(MIN_READ_BYTES);
        for entry in &mut self.entries {
            let read_limit = if entry.may_read(&has_capacity) { read_share } else { 0 };
            entry.cancel_waits(&mut self.messages, now);
            entry.session.tick(&mut self.read_buffer, read_limit, &mut self.worker, poller, now);
            if entry.get_idle_deadline(self.limits).is_some_and(|deadline| deadline <= now) {
                match &entry.session.channel.shell {
                    Some(shell) if entry.session.has_remote_client() => {
                        self.worker.probe_jobs(entry.session.number, shell, now);
                        entry.session.last_used_at = now;
                    }
                    _ => entry.close_as_idle(self.limits, &mut self.worker, now),
                }
            }
            while let Some(event) = entry.session.pop_event() {
                log_event(&entry.id, &event);
                if let Some(buffered) = &mut entry.buffered {
                    buffered.handle_event(event, &entry.session, now);
                } else if let Some(&client_id) = entry.client_ids.first() {
                    self.messages.push((client_id, SessionMessage::Event(entry.id.clone(), event)));
                }
            }
            if let Some(buffered) = &mut entry.buffered {
                buffered.tick(&entry.session, &self.worker, &mut self.messages, now);
            }
        }
        self.remove_ended_sessions();
    }

    /// Keeps at most `max_count` ended sessions whose results are unread.
    pub(super) fn remove_ended_sessions(&mut self) {
        let mut ended_count = self.entries.iter().filter(|entry| entry.session.has_ended()).count();
        self.entries.retain(|entry| {
            if !entry.session.has_ended() || entry.session.has_queued_events() {
                return true;
            }
            let may_discard_result = ended_count > self.limits.max_count;
            if entry.buffered.as_ref().is_some_and(|buffered| !buffered.is_removable(may_discard_result)) {
                return true;
            }
            logging::end_session_output(&entry.id);
            ended_count -= 1;
            false
        });
    }

    pub fn next_deadline(&self, now: Instant, has_capacity: impl Fn(ClientId, &str) -> bool) -> Option<Instant> {
        if !self.messages.is_empty() {
            return Some(now);
        }
        let list_deadlines = |entry: &Entry| {
            [
                (entry.session.channel.is_readable && entry.may_read(&has_capacity)).then_some(now),
                entry.session.next_deadline(now),
                entry.buffered.as_ref().and_then(|buffered| buffered.next_deadline(&entry.session)),
                entry.get_idle_deadline(self.limits),
            ]
        };
        self.entries.iter().flat_map(list_deadlines).chain([self.worker.next_deadline()]).flatten().min()
    }

    fn handle_worker_event(&mut self, event: WorkerEvent, poller: &Poller, now: Instant) {
        match event {
            WorkerEvent::Shell(key, event) => {
                match (self.entries.iter_mut().find(|entry| entry.session.channel.key == key), event) {
                    (Some(entry), event) => entry.session.handle_shell_event(event, &mut self.worker, poller, now),
                    (None, ShellEvent::Started(Ok(shell))) => self.worker.terminate_shell(*shell),
                    (None, _) => {}
                }
            }
            WorkerEvent::Session(number, event) => {
                let Some(entry) = self.entries.iter_mut().find(|entry| entry.session.number == number) else { return };
                match (event, &mut entry.buffered) {
                    (SessionWorkEvent::HooksFinished { notices }, _) => entry.session.handle_hooks_finished(&notices),
                    (SessionWorkEvent::NoJobsFound { probed_at }, _) => {
                        if entry.session.last_activity_at() <= probed_at && !entry.client_ids.is_empty() {
                            entry.close_as_idle(self.limits, &mut self.worker, now);
                        }
                    }
                    (event, Some(buffered)) => {
                        buffered.handle_worker_event(event, &entry.session, &mut self.messages, now)
                    }
                    (_, None) => {}
                }
            }
        }
    }
}

impl Entry {
    /// `error_message` says why the runtime closes the session.
    pub fn close(&mut self, error_message: Option<String>, worker: &mut SessionWorker, now: Instant) {
        if self.session.has_ended() {
            return;
        }
        if error_message.is_none() {
            log::info!("Session {} closed.", self.id);
        }
        self.session.end(error_message.map(|error| SessionEvent::Error { error }), worker, now);
    }

    fn close_as_idle(&mut self, limits: SessionLimits, worker: &mut SessionWorker, now: Instant) {
        let message = format!("The session was closed after {} s idle.", limits.idle_timeout.as_secs());
        self.close(Some(message), worker, now);
    }

    fn may_read(&self, has_capacity: impl Fn(ClientId, &str) -> bool) -> bool {
        if self.session.awaits_hooks() {
            return false;
        }
        match &self.buffered {
            Some(buffered) => buffered.collector.transcript.has_capacity(),
            None => self.client_ids.iter().all(|&client_id| has_capacity(client_id, &self.id)),
        }
    }

    /// A daemon's session has none while it is detached or has an unread result. At its deadline it is closed only if
    /// it has no background job, because its connection may be half-open.
    fn get_idle_deadline(&self, limits: SessionLimits) -> Option<Instant> {
        if self.session.has_command() || self.session.has_ended() || self.client_ids.is_empty() {
            return None;
        }
        if self.session.has_remote_client()
            && self.buffered.as_ref().is_some_and(|buffered| buffered.has_unread_result())
        {
            return None;
        }
        self.session.last_activity_at().checked_add(limits.idle_timeout)
    }
}

fn parse_spec(start: PtyStart, metadata: &RequestMetadata) -> Result<ShellSpec, Error> {
    let parse_size = |field: &str, size: u64| match u16::try_from(size) {
        Ok(size @ 1..) => Ok(size),
        _ => Err(Error::new(format!("`{field}` is {size}, and must be from 1 to 65535."))),
    };
    Ok(ShellSpec {
        command: Some(start.command.into()),
        columns: parse_size("cols", start.cols)?,
        rows: parse_size("rows", start.rows)?,
        metadata: metadata.clone(),
    })
}

fn log_event(id: &Arc<str>, event: &SessionEvent) {
    match event {
        SessionEvent::Started { .. } => {}
        SessionEvent::Output { data } => logging::log_session_output(id, data),
        SessionEvent::CommandDone { exit_code, .. } => {
            logging::end_session_output(id);
            match exit_code {
                0 => log::info!(target: logging::SUCCESS, "{id} exit 0"),
                _ => log::error!("{id} exit {exit_code}"),
            }
        }
        SessionEvent::Exited { exit_code } => log::info!("Session {id} ended with {exit_code}."),
        SessionEvent::Error { error } => log::error!("Session {id}: {error}"),
    }
}
