//! The state that all clients share: the poller, the pools and the sessions. Runs on the poll thread.

use std::io;
use std::time::{Duration, Instant};

use kiwi_threads::{Poller, Pool, QueueFullError, WakingReceiver};

use super::client::{ClientHandle, ClientState, QueuedRequest};
use super::job::{AdmittedJob, JobEvent};
use super::memory_trim::MemoryTrimTimer;
use super::outbox::Outgoing;
use super::pools::{PoolKind, PoolSizes, Pools};
use super::services::Services;
use super::shutdown::ShutdownSignal;
use super::watch_poller::WatchPoller;
use crate::session::{SessionLimits, Sessions};
use crate::sys;
use crate::workspace::{ClientId, ClientInfo};

const CLEANUP_INTERVAL: Duration = Duration::from_secs(60 * 60);
const MAX_QUEUED_CLEANUP_TASKS: usize = 4;

#[derive(Clone, Copy)]
pub struct ServerLimits {
    pub pools: PoolSizes,
    pub sessions: SessionLimits,
}

pub struct Server {
    pub services: &'static Services,
    pub poller: Poller,
    pub sessions: Sessions,
    pub shutdown: ShutdownSignal,
    pub(super) pools: Pools,
    pub(super) clients: Vec<ClientState>,
    pub(super) watch_poller: WatchPoller,
    pool_sizes: PoolSizes,
    job_events: WakingReceiver<(ClientId, JobEvent)>,
    cleanup_pool: Pool,
    cleanup_at: Option<Instant>,
    memory_trim: MemoryTrimTimer,
}

impl Server {
    pub fn start(
        services: &'static Services,
        poller: Poller,
        shutdown: ShutdownSignal,
        limits: ServerLimits,
    ) -> io::Result<Self> {
        let cleanup_pool = Pool::start("cleanup", 1, MAX_QUEUED_CLEANUP_TASKS)?;
        let _ = cleanup_pool.submit(|| services.temp_directory.remove_stale());
        Ok(Self {
            services,
            sessions: Sessions::start(&services.spawner, &services.commands, limits.sessions, &poller)?,
            shutdown,
            pools: Pools::start(limits.pools)?,
            clients: Vec::new(),
            watch_poller: WatchPoller::Unregistered,
            pool_sizes: limits.pools,
            job_events: WakingReceiver::unbounded(poller.waker()),
            cleanup_pool,
            cleanup_at: None,
            memory_trim: MemoryTrimTimer::new(),
            poller,
        })
    }

    pub(super) fn add_client(&mut self, info: ClientInfo) {
        self.clients.push(ClientState::new(info, self.pool_sizes));
    }

    /// Returns the handle of a client whose transport is open.
    pub(super) fn get_client(&mut self, client_id: ClientId) -> ClientHandle<'_> {
        let index = self.find_client_index(client_id).expect("a client is removed only after its connection");
        ClientHandle { server: self, index }
    }

    /// Discards the client's responses from now on. Its admitted jobs still run, and its sessions are detached.
    pub(super) fn close_client(&mut self, client_id: ClientId) {
        if let Some(index) = self.find_client_index(client_id) {
            self.clients[index].is_closed = true;
            self.clients[index].outbox.clear();
        }
        self.sessions.detach_client(client_id, Instant::now());
    }

    /// Counts the clients that have attached to this daemon and are still connected.
    pub fn count_attached_clients(&self) -> usize {
        self.clients.iter().filter(|client| !client.is_closed && client.info.environment.is_some()).count()
    }

    /// Whether no connection is open, no request is in flight, and no session runs a command or has an unread result.
    pub fn is_idle(&self) -> bool {
        self.clients.is_empty() && !self.sessions.has_running_command_or_unread_result()
    }

    /// Runs `task` on the cleanup thread, which may block.
    pub fn submit_cleanup(&self, task: impl FnOnce() + Send + 'static) -> Result<(), QueueFullError> {
        self.cleanup_pool.submit(task)
    }

    fn find_client_index(&self, client_id: ClientId) -> Option<usize> {
        self.clients.iter().position(|client| client.info.id == client_id)
    }

    pub(super) fn next_deadline(&mut self, now: Instant) -> Option<Instant> {
        let has_capacity = |client_id, session_id: &str| has_output_capacity(&self.clients, client_id, session_id);
        let session_deadline = self.sessions.next_deadline(now, has_capacity);
        let client_deadlines = self.clients.iter().map(|client| {
            let can_resume = !client.deferred_jobs.is_empty() && client.outbox.budget().has_capacity();
            if can_resume { Some(now) } else { client.queue.next_deadline() }
        });
        let other_deadlines =
            [session_deadline, self.cleanup_at, self.memory_trim.next_deadline(), self.watch_poller.next_deadline()];
        client_deadlines.chain(other_deadlines).flatten().min()
    }

    /// Collects the results of jobs, dispatches the requests that can start, and serves the terminals.
    pub(super) fn process_events(&mut self, now: Instant) {
        while let Some((client_id, event)) = self.job_events.try_recv() {
            self.handle_job_event(client_id, event, now);
        }
        self.clients.retain(|client| !client.is_closed || !client.admission.is_idle() || !client.queue.is_empty());
        for index in 0..self.clients.len() {
            self.dispatch_ready(index, now);
        }
        let has_capacity = |client_id, session_id: &str| has_output_capacity(&self.clients, client_id, session_id);
        self.sessions.tick(&self.poller, now, has_capacity);
        self.watch_poller.tick(self.services.file_table, &self.poller, now);
        self.run_due_cleanup(now);
    }

    fn handle_job_event(&mut self, client_id: ClientId, event: JobEvent, now: Instant) {
        let Some(index) = self.find_client_index(client_id) else { return };
        let client = &mut self.clients[index];
        match event {
            JobEvent::Deferred(job) => client.deferred_jobs.push(*job),
            JobEvent::Finished(permit, response) => {
                if permit.pool_kind == PoolKind::Changes {
                    client.queue.finish_exclusive();
                    self.cleanup_at = Some(now + CLEANUP_INTERVAL);
                }
                client.admission.release(permit);
                if let Some(response) = response
                    && !client.is_closed
                {
                    client.outbox.push(Outgoing::Response(response));
                }
            }
        }
    }

    pub(super) fn dispatch_ready(&mut self, index: usize, now: Instant) {
        if self.clients[index].outbox.budget().has_capacity() {
            for job in std::mem::take(&mut self.clients[index].deferred_jobs) {
                self.dispatch_job(index, Box::new(job));
            }
        }
        while let Some(request) = self.clients[index].queue.pop_ready(now) {
            match request {
                QueuedRequest::Job(job) => self.dispatch_job(index, job),
                QueuedRequest::Session(request) => {
                    let (operation, metadata) = *request;
                    let client = &mut self.clients[index];
                    client.queued_session_request_count -= 1;
                    self.sessions.execute(client.info.id, operation, &metadata, now);
                    if client.is_closed {
                        self.sessions.detach_client(client.info.id, now);
                    }
                }
            }
        }
    }

    fn dispatch_job(&self, index: usize, job: Box<AdmittedJob>) {
        let client_id = self.clients[index].info.id;
        let outbox_budget = self.clients[index].outbox.budget().clone();
        let (sender, shutdown) = (self.job_events.sender(), self.shutdown.clone());
        let pool = self.pools.get(job.permit.pool_kind);
        let run_job = move || {
            let event =
                if shutdown.is_requested() { JobEvent::Finished(job.permit, None) } else { job.run(&outbox_budget) };
            sender.send((client_id, event));
        };
        pool.submit(run_job).expect("only admission bounds the queues of these pools");
    }

    fn run_due_cleanup(&mut self, now: Instant) {
        if self.cleanup_at.take_if(|due_at| *due_at <= now).is_some() {
            let services = self.services;
            let _ = self.cleanup_pool.submit(move || services.mutations.chunked_writes.drop_idle());
        }
        let is_idle = self.clients.iter().all(|client| {
            client.admission.is_idle() && client.outbox.is_empty() && client.outbox.budget().used_bytes() == 0
        });
        if self.memory_trim.take_due(now, is_idle) {
            for kind in PoolKind::ALL {
                if self.clients.iter().all(|client| client.admission.get_request_count(kind) == 0) {
                    self.pools.get(kind).broadcast(sys::allocator::release_free_memory);
                }
            }
            sys::allocator::release_free_memory();
        }
    }

    /// Lets the change in progress finish, terminates every child, and removes temporary files. Children that
    /// outlive `grace_period` are killed.
    pub fn shut_down(mut self, grace_period: Duration) {
        self.shutdown.request();
        self.services.spawner.processes.close();
        for client in &mut self.clients {
            client.is_closed = true;
            client.queue.clear();
            client.outbox.clear();
        }
        loop {
            self.process_events(Instant::now());
            if !self.clients.iter().any(|client| client.queue.is_exclusive_running()) || self.poller.wait(None).is_err()
            {
                break;
            }
        }
        self.services.spawner.processes.terminate_all(grace_period);
        self.services.temp_directory.remove();
    }
}

fn has_output_capacity(clients: &[ClientState], client_id: ClientId, session_id: &str) -> bool {
    let client = clients.iter().find(|client| client.info.id == client_id);
    client.is_none_or(|client| client.outbox.has_capacity_for(session_id))
}
