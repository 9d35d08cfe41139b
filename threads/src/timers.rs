//! The poll thread's timers.

use std::collections::BTreeMap;
use std::time::Instant;

/// Identifies a scheduled timer. It is never reused, so cancelling one that has fired does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerId(Instant, u64);

/// Values ordered by deadline, earliest first, on the monotonic clock.
pub struct Timers<T> {
    pending: BTreeMap<TimerId, T>,
    generation: u64,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { pending: BTreeMap::new(), generation: 0 }
    }
}

impl<T> Timers<T> {
    pub fn set(&mut self, due: Instant, value: T) -> TimerId {
        self.generation += 1;
        let id = TimerId(due, self.generation);
        self.pending.insert(id, value);
        id
    }

    pub fn cancel(&mut self, id: TimerId) {
        self.pending.remove(&id);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.pending.first_key_value().map(|(id, _)| id.0)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<T> {
        self.pending.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }
}
