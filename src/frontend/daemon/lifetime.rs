//! Decides when a daemon without clients exits. Runs on the poll thread; its probes run on the cleanup thread.

use std::io;
use std::time::{Duration, Instant};

use kiwi_threads::{Poller, WakingReceiver};

use crate::server::{Server, Services};

const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(100);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// The facts for which the poll thread would have to touch the disk.
struct ProbeResult {
    /// Identifies the period without clients in which the probe started.
    detached_at: Instant,
    is_workspace_deleted: bool,
    /// A process other than an idle shell runs, perhaps under nohup, setsid or tmux.
    has_jobs: bool,
}

struct DetachedPeriod {
    started_at: Instant,
    expires_at: Instant,
    /// `None` while a probe runs.
    next_probe_at: Option<Instant>,
}

pub struct LifetimeMonitor {
    /// `None` while a client is attached.
    detached_period: Option<DetachedPeriod>,
    probe_results: WakingReceiver<ProbeResult>,
}

impl LifetimeMonitor {
    pub fn new(poller: &Poller) -> Self {
        Self { detached_period: None, probe_results: WakingReceiver::unbounded(poller.waker()) }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let period = self.detached_period.as_ref()?;
        Some(period.next_probe_at.map_or(period.expires_at, |probe_at| probe_at.min(period.expires_at)))
    }

    /// Returns the reason to exit, if there is one at `now`.
    pub fn find_exit_reason(&mut self, server: &Server, linger: Duration, now: Instant) -> Option<&'static str> {
        let probe_result = self.probe_results.try_recv();
        if server.count_attached_clients() > 0 {
            self.detached_period = None;
            return None;
        }
        let period = self.detached_period.get_or_insert(DetachedPeriod {
            started_at: now,
            expires_at: now + linger,
            next_probe_at: Some(now),
        });
        if period.expires_at <= now {
            return Some("the linger time has ended");
        }
        // The interval grows with the time since the last client left.
        let next_probe_at = now + ((now - period.started_at) / 4).clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL);
        if let Some(result) = probe_result.filter(|result| result.detached_at == period.started_at) {
            if result.is_workspace_deleted {
                return Some("the workspace was deleted");
            }
            if server.is_idle() && !result.has_jobs {
                return Some("nothing runs, and no result is unread");
            }
            period.next_probe_at = Some(next_probe_at);
        }
        if period.next_probe_at.take_if(|probe_at| *probe_at <= now).is_some() {
            let (services, detached_at, sender) = (server.services, period.started_at, self.probe_results.sender());
            if server.submit_cleanup(move || sender.send(probe_host(services, detached_at))).is_err() {
                period.next_probe_at = Some(next_probe_at);
            }
        }
        None
    }
}

fn probe_host(services: &Services, detached_at: Instant) -> ProbeResult {
    let metadata = services.scope.workspace().metadata();
    ProbeResult {
        detached_at,
        is_workspace_deleted: metadata.is_err_and(|error| error.kind() == io::ErrorKind::NotFound),
        has_jobs: services.spawner.processes.has_jobs(),
    }
}
