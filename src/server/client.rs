//! One client's requests and outbox. Runs on the poll thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kiwi_threads::{Access, OrderedQueue, Poller};

use super::admission::Admission;
use super::job::{AdmittedJob, Job};
use super::outbox::{Outbox, Outgoing};
use super::pools::{PoolKind, PoolSizes};
use super::services::{JobContext, Services};
use super::state::Server;
use crate::error::{Error, ErrorKind};
use crate::session::{SessionOperation, SessionSummary};
use crate::workspace::{ClientId, ClientInfo, RequestContext, RequestMetadata};

/// A change that has run for this long blocks only other changes.
const CHANGE_BLOCKING_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_QUEUED_SESSION_REQUESTS: usize = 1024;

pub enum QueuedRequest {
    Job(Box<AdmittedJob>),
    Session(Box<(SessionOperation, RequestMetadata)>),
}

pub struct ClientState {
    pub info: Arc<ClientInfo>,
    pub outbox: Outbox,
    pub admission: Admission,
    /// Requests that wait for this client's earlier changes.
    pub queue: OrderedQueue<QueuedRequest>,
    pub queued_session_request_count: usize,
    /// Jobs that wait for capacity in the outbox, in their order of dispatch.
    pub deferred_jobs: Vec<AdmittedJob>,
    /// The transport has closed. The state remains until the admitted jobs have finished.
    pub is_closed: bool,
}

impl ClientState {
    pub fn new(info: ClientInfo, sizes: PoolSizes) -> Self {
        Self {
            info: Arc::new(info),
            outbox: Outbox::default(),
            admission: Admission::new(sizes),
            queue: OrderedQueue::new(CHANGE_BLOCKING_TIMEOUT),
            queued_session_request_count: 0,
            deferred_jobs: Vec::new(),
            is_closed: false,
        }
    }
}

/// The server, as one client's transport and protocol use it.
pub struct ClientHandle<'a> {
    pub(super) server: &'a mut Server,
    /// The client's index in `server.clients`.
    pub(super) index: usize,
}

impl ClientHandle<'_> {
    pub fn id(&self) -> ClientId {
        self.state().info.id
    }

    pub fn info(&self) -> &ClientInfo {
        &self.state().info
    }

    /// Changes apply to the requests that are submitted afterwards.
    pub fn info_mut(&mut self) -> &mut ClientInfo {
        Arc::make_mut(&mut self.state_mut().info)
    }

    pub fn services(&self) -> &'static Services {
        self.server.services
    }

    pub fn poller(&mut self) -> &mut Poller {
        &mut self.server.poller
    }

    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.state_mut().outbox
    }

    pub fn count_attached_clients(&self) -> usize {
        self.server.count_attached_clients()
    }

    pub fn list_session_ids(&self) -> Vec<Arc<str>> {
        self.server.sessions.list_ids(self.id())
    }

    pub fn send(&mut self, text: String) {
        let message = self.outbox().create_message(text);
        self.outbox().push(Outgoing::Response(message));
    }

    /// Queues `task` for a pool, after this client's earlier changes. Fails immediately if the queue is full.
    pub fn submit(
        &mut self,
        job: Job,
        task: impl FnOnce(&JobContext) -> Option<String> + Send + 'static,
    ) -> Result<(), Error> {
        let Job { pool_kind, size_bytes, mut metadata, cancel, delivery_token } = job;
        let permit = self.state_mut().admission.admit(pool_kind, size_bytes)?;
        metadata.client = Some(self.state().info.clone());
        let services = self.server.services;
        let pool = self.server.pools.get(pool_kind.helper_kind()).handle();
        let context =
            JobContext { services, request: RequestContext { scope: services.scope, pool, cancel, metadata } };
        let access = if pool_kind == PoolKind::Changes { Access::Exclusive } else { Access::AfterWrites };
        let job = Box::new(AdmittedJob { permit, context, delivery_token, task: Box::new(task) });
        self.state_mut().queue.push(access, QueuedRequest::Job(job));
        self.server.dispatch_ready(self.index, Instant::now());
        Ok(())
    }

    /// Queues `operation` after this client's earlier changes.
    pub fn submit_session_operation(&mut self, operation: SessionOperation, mut metadata: RequestMetadata) {
        let is_full = self.state().queued_session_request_count >= MAX_QUEUED_SESSION_REQUESTS;
        if is_full && !matches!(operation, SessionOperation::CloseAll) {
            let message = "The runtime is busy: too many session messages are waiting for a file change. Retry later.";
            let client_id = self.id();
            return self.server.sessions.reject(client_id, operation, Error::from_kind(ErrorKind::Busy, message));
        }
        metadata.client = Some(self.state().info.clone());
        self.state_mut().queued_session_request_count += 1;
        self.state_mut().queue.push(Access::AfterWrites, QueuedRequest::Session(Box::new((operation, metadata))));
        self.server.dispatch_ready(self.index, Instant::now());
    }

    /// Lists the buffered sessions of all clients.
    pub fn list_sessions(&self) -> Vec<SessionSummary> {
        self.server.sessions.list_sessions(Some(self.info()), Instant::now())
    }

    /// Records that this client has received the session reports that were sent before its latest message.
    pub fn confirm_session_reports(&mut self) {
        let client_id = self.id();
        self.server.sessions.confirm_deliveries(client_id);
    }

    /// The number of this client's running and queued requests for the pool.
    pub fn get_request_count(&self, pool_kind: PoolKind) -> usize {
        self.state().admission.get_request_count(pool_kind)
    }

    /// Whether the response to every request is at least in the outbox.
    pub fn is_idle(&self) -> bool {
        self.state().admission.is_idle()
            && self.state().queue.is_empty()
            && !self.server.sessions.has_pending_requests(self.id())
    }

    /// Whether a request other than a command is in flight.
    pub fn has_file_requests(&self) -> bool {
        PoolKind::ALL.iter().any(|&kind| kind != PoolKind::Commands && self.get_request_count(kind) > 0)
    }

    /// Whether a request of any kind would be admitted.
    pub fn has_capacity(&self) -> bool {
        let state = self.state();
        state.admission.has_capacity()
            && state.queued_session_request_count < MAX_QUEUED_SESSION_REQUESTS
            && !state.outbox.is_overflowing()
    }

    fn state(&self) -> &ClientState {
        &self.server.clients[self.index]
    }

    fn state_mut(&mut self) -> &mut ClientState {
        &mut self.server.clients[self.index]
    }
}
