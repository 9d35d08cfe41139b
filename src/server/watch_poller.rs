//! Drains the file table's inotify queue, so that it does not overflow between requests. Runs on the poll thread.

use std::time::{Duration, Instant};

use kiwi_threads::Poller;

use crate::workspace::FileTable;

/// While events keep arriving, the queue is drained at this interval instead of at each event.
const DRAIN_INTERVAL: Duration = Duration::from_millis(10);

pub enum WatchPoller {
    /// Nothing is watched yet.
    Unregistered,
    Registered,
    /// The descriptor is deregistered, so that a burst of events causes no wake-ups.
    DrainAt(Instant),
}

impl WatchPoller {
    pub const POLLER_KEY: usize = usize::MAX - 1;

    pub fn next_deadline(&self) -> Option<Instant> {
        if let Self::DrainAt(deadline) = self { Some(*deadline) } else { None }
    }

    pub fn handle_readable(&mut self, table: &FileTable, poller: &Poller) {
        if table.get_event_fd().is_some_and(|fd| poller.deregister(fd).is_ok()) {
            *self = Self::DrainAt(Instant::now() + DRAIN_INTERVAL);
        }
    }

    pub fn tick(&mut self, table: &FileTable, poller: &Poller, now: Instant) {
        let Some(fd) = table.get_event_fd() else { return };
        if matches!(self, Self::Registered) || self.next_deadline().is_some_and(|deadline| now < deadline) {
            return;
        }
        *self = if table.drain_events() {
            Self::DrainAt(now + DRAIN_INTERVAL)
        } else if poller.register(fd, Self::POLLER_KEY, false).is_ok() {
            Self::Registered
        } else {
            Self::Unregistered
        };
    }
}
