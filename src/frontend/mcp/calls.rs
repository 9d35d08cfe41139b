//! Tracks the tool calls in flight, for cancellation and for progress notifications. Runs on the poll thread.

use std::time::{Duration, Instant};

use super::rpc::{Id, create_progress_notification};
use crate::cancel::{CancellationToken, WeakCancellationToken};
use crate::server::{ClientHandle, PoolKind};

/// Clients reset their timeout at each notification, and expect one at least every 10 s.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub struct Call {
    pub id: Option<Id>,
    /// `None` for a session tool.
    pub pool_kind: Option<PoolKind>,
    /// Cannot be upgraded once the call has finished.
    cancel: WeakCancellationToken,
    progress_token: Option<Id>,
    progress_count: u64,
}

#[derive(Default)]
pub struct CallTracker {
    calls: Vec<Call>,
    next_progress_at: Option<Instant>,
}

impl CallTracker {
    /// The call counts as in flight until every clone of the returned token is dropped.
    pub fn register(
        &mut self,
        id: Option<Id>,
        pool_kind: Option<PoolKind>,
        progress_token: Option<Id>,
    ) -> CancellationToken {
        // Pruning only when the vector would grow keeps the cost per call constant.
        if self.calls.len() == self.calls.capacity() {
            self.remove_finished();
            self.calls.reserve(self.calls.len());
        }
        if progress_token.is_some() {
            self.next_progress_at.get_or_insert_with(|| Instant::now() + PROGRESS_INTERVAL);
        }
        let cancel = CancellationToken::default();
        self.calls.push(Call { id, pool_kind, cancel: cancel.downgrade(), progress_token, progress_count: 0 });
        cancel
    }

    pub fn cancel_matching(&self, predicate: impl Fn(&Call) -> bool) {
        for call in &self.calls {
            if predicate(call)
                && let Some(cancel) = call.cancel.upgrade()
            {
                cancel.cancel();
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_progress_at
    }

    pub fn send_due_progress(&mut self, client: &mut ClientHandle<'_>, now: Instant) {
        if self.next_progress_at.take_if(|due_at| *due_at <= now).is_none() {
            return;
        }
        self.remove_finished();
        for call in &mut self.calls {
            let Some(token) = &call.progress_token else { continue };
            self.next_progress_at = Some(now + PROGRESS_INTERVAL);
            if client.outbox().is_empty() || client.has_capacity() {
                call.progress_count += 1;
                client.send(create_progress_notification(token, call.progress_count));
            }
        }
    }

    fn remove_finished(&mut self) {
        self.calls.retain(|call| call.cancel.upgrade().is_some_and(|cancel| !cancel.is_cancelled()));
    }
}
