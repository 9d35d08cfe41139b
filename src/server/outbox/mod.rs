//! One client's unsent messages: its responses, and each session's events in their own order. Runs on the poll thread.

mod message;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use kiwi_threads::ByteBudget;

use self::message::MESSAGE_OVERHEAD_BYTES;
pub use self::message::{DeliveryToken, Outgoing, SerializedMessage, WeakDeliveryToken};
use crate::util::memory;

const MAX_BYTES: usize = 32 << 20;
/// A session that has this much queued is not read.
const MAX_SESSION_BYTES: usize = 1 << 20;
/// Up to this much session output, messages leave in arrival order. Beyond it, responses leave first.
const MAX_IN_ORDER_BYTES: usize = 128 << 10;

/// Messages with their sequence numbers.
type Queue = VecDeque<(i64, Outgoing)>;

struct SessionQueue {
    session_id: Arc<str>,
    messages: Queue,
    size_bytes: usize,
}

pub struct Outbox {
    /// Counts the responses, including those that pool threads have produced and those that are unacknowledged.
    budget: Arc<ByteBudget>,
    responses: Queue,
    /// Served round-robin from the front. No queue is empty.
    session_queues: VecDeque<SessionQueue>,
    session_bytes: usize,
    min_sequence_number: i64,
    max_sequence_number: i64,
    /// While false, sessions get no backpressure, and lose their oldest output instead.
    is_connected: bool,
    disconnect_count: u64,
}

impl Default for Outbox {
    fn default() -> Self {
        Self::new(MAX_BYTES.min(memory::get_limit() / 4))
    }
}

impl Outbox {
    fn new(max_bytes: usize) -> Self {
        Self {
            budget: Arc::new(ByteBudget::new(max_bytes)),
            responses: Queue::new(),
            session_queues: VecDeque::new(),
            session_bytes: 0,
            min_sequence_number: 0,
            max_sequence_number: 0,
            is_connected: true,
            disconnect_count: 0,
        }
    }

    pub(super) fn budget(&self) -> &Arc<ByteBudget> {
        &self.budget
    }

    pub fn create_message(&self, text: String) -> SerializedMessage {
        SerializedMessage::new(text, &self.budget, None)
    }

    pub fn is_empty(&self) -> bool {
        self.responses.is_empty() && self.session_queues.is_empty()
    }

    /// Whether so much is queued that even error responses should not be added.
    pub fn is_overflowing(&self) -> bool {
        self.get_total_bytes() > 2 * self.budget.limit()
    }

    pub fn has_capacity_for(&self, session_id: &str) -> bool {
        let Some(queue) = self.session_queues.iter().find(|queue| *queue.session_id == *session_id) else {
            return true;
        };
        !self.is_connected || queue.size_bytes < MAX_SESSION_BYTES && self.get_total_bytes() < self.budget.limit()
    }

    pub fn disconnect_count(&self) -> u64 {
        self.disconnect_count
    }

    pub fn mark_connected(&mut self) {
        self.is_connected = true;
    }

    /// Requeues `unacknowledged`, which is in sending order, before all other messages.
    pub fn mark_disconnected(&mut self, unacknowledged: impl DoubleEndedIterator<Item = Outgoing>) {
        self.is_connected = false;
        self.disconnect_count += 1;
        self.responses.retain(|(_, message)| !matches!(message, Outgoing::Ephemeral(_)));
        for message in unacknowledged.rev() {
            if let Some(queue) =
                self.session_queues.iter_mut().find(|queue| Some(&queue.session_id) == message.session_id())
                && let Some((_, next_message)) = queue.messages.front_mut()
                && next_message.merge_gap(&message)
            {
                continue;
            }
            self.min_sequence_number -= 1;
            let sequence_number = self.min_sequence_number;
            self.reserve_queue(&message).push_front((sequence_number, message));
        }
    }

    pub fn push(&mut self, message: Outgoing) {
        self.max_sequence_number += 1;
        let sequence_number = self.max_sequence_number;
        self.reserve_queue(&message).push_back((sequence_number, message));
        while !self.is_connected && self.get_total_bytes() > self.budget.limit() && self.drop_oldest_output() {}
    }

    pub fn pop(&mut self) -> Option<Outgoing> {
        let Some(index) = self.select_session_queue() else { return Some(self.responses.pop_front()?.1) };
        let mut queue = self.session_queues.remove(index)?;
        let (_, message) = queue.messages.pop_front()?;
        queue.size_bytes -= message.queued_size();
        self.session_bytes -= message.queued_size();
        if !queue.messages.is_empty() {
            self.session_queues.push_back(queue);
        }
        Some(message)
    }

    pub(super) fn clear(&mut self) {
        self.responses.clear();
        self.session_queues.clear();
        self.session_bytes = 0;
    }

    fn get_total_bytes(&self) -> usize {
        self.budget.used_bytes() + self.session_bytes
    }

    /// Returns the index of the session queue that sends next, or `None` if the responses do.
    fn select_session_queue(&self) -> Option<usize> {
        if self.session_bytes > MAX_IN_ORDER_BYTES {
            return self.responses.is_empty().then_some(0);
        }
        let get_first_number = |queue: &Queue| queue.front().map_or(i64::MAX, |(number, _)| *number);
        let (index, queue) =
            self.session_queues.iter().enumerate().min_by_key(|(_, queue)| get_first_number(&queue.messages))?;
        (get_first_number(&queue.messages) < get_first_number(&self.responses)).then_some(index)
    }

    /// Accounts for `message`, and returns the queue that the caller must add it to.
    fn reserve_queue(&mut self, message: &Outgoing) -> &mut Queue {
        let Some(session_id) = message.session_id() else { return &mut self.responses };
        let index = self.session_queues.iter().position(|queue| queue.session_id == *session_id).unwrap_or_else(|| {
            let queue = SessionQueue { session_id: session_id.clone(), messages: Queue::new(), size_bytes: 0 };
            self.session_queues.push_back(queue);
            self.session_queues.len() - 1
        });
        self.session_bytes += message.queued_size();
        self.session_queues[index].size_bytes += message.queued_size();
        &mut self.session_queues[index].messages
    }

    /// Replaces the oldest session output with a gap. Returns false if no output is queued.
    fn drop_oldest_output(&mut self) -> bool {
        let candidates = self.session_queues.iter_mut().filter_map(|queue| {
            let index = queue.messages.iter().position(|(_, message)| message.output_len().is_some())?;
            Some((index, queue))
        });
        let Some((index, queue)) = candidates.min_by_key(|(index, queue)| queue.messages[*index].0) else {
            return false;
        };
        let mut freed_bytes = queue.messages[index].1.output_len().unwrap_or(0);
        let gap = Outgoing::Gap { session_id: queue.session_id.clone(), size_bytes: freed_bytes, is_certain: true };
        if index > 0 && queue.messages[index - 1].1.merge_gap(&gap) {
            queue.messages.remove(index);
            freed_bytes += MESSAGE_OVERHEAD_BYTES;
        } else {
            queue.messages[index].1 = gap;
        }
        queue.size_bytes -= freed_bytes;
        self.session_bytes -= freed_bytes;
        true
    }
}
