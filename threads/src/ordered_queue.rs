//! Orders work after earlier exclusive work. Used by the poll thread.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Runs one at a time, in arrival order. Report its end with [`OrderedQueue::finish_exclusive`].
    Exclusive,
    /// Starts when the exclusive work that arrived before it has finished, and blocks nothing.
    AfterWrites,
}

/// Decides when work can start. Work waits in this queue, and so occupies no thread.
pub struct OrderedQueue<T> {
    items: VecDeque<(Access, T)>,
    exclusive_started_at: Option<Instant>,
    timeout: Duration,
}

impl<T> OrderedQueue<T> {
    /// Exclusive work that has run for `timeout` no longer blocks [`Access::AfterWrites`] work. Exclusive work that
    /// has not started still does.
    pub fn new(timeout: Duration) -> Self {
        Self { items: VecDeque::new(), exclusive_started_at: None, timeout }
    }

    pub fn push(&mut self, access: Access, item: T) {
        self.items.push_back((access, item));
    }

    /// Returns the next item, if it can start at `now`.
    pub fn pop_ready(&mut self, now: Instant) -> Option<T> {
        match (self.items.front()?.0, self.exclusive_started_at) {
            (Access::Exclusive, None) => self.exclusive_started_at = Some(now),
            (Access::AfterWrites, None) => {}
            (Access::AfterWrites, Some(started_at)) if now >= started_at + self.timeout => {}
            (_, Some(_)) => return None,
        }
        self.items.pop_front().map(|(_, item)| item)
    }

    pub fn finish_exclusive(&mut self) {
        self.exclusive_started_at = None;
    }

    pub fn is_exclusive_running(&self) -> bool {
        self.exclusive_started_at.is_some()
    }

    /// When [`OrderedQueue::pop_ready`] returns an item although the exclusive work has not finished.
    pub fn next_deadline(&self) -> Option<Instant> {
        match self.items.front()? {
            (Access::AfterWrites, _) => Some(self.exclusive_started_at? + self.timeout),
            (Access::Exclusive, _) => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Drops the items that have not started.
    pub fn clear(&mut self) {
        self.items.clear();
    }
}
