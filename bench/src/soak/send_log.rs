//! Tracks which messages were sent on which connection, and which are known to be delivered.

use serde_json::Value;

/// Sequence numbers start at 1. The runtime receives a prefix of the messages of each connection.
#[derive(Default)]
pub struct SendLog {
    pub unsent: Vec<String>,
    last_number: u64,
    /// For each connection: the sequence numbers of its first message and of its last acknowledged message.
    connections: Vec<(u64, u64)>,
}

impl SendLog {
    pub fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    /// Queues `message`, and returns its sequence number.
    pub fn enqueue(&mut self, message: &Value) -> u64 {
        self.unsent.push(message.to_string());
        self.last_number += 1;
        self.last_number
    }

    pub fn on_connected(&mut self) {
        self.unsent.clear();
        self.connections.push((self.next_number(), 0));
    }

    pub fn reconnect_count(&self) -> usize {
        self.connections.len().saturating_sub(1)
    }

    /// Returns the sequence number of the first message on the current connection.
    pub fn first_on_current_connection(&self) -> u64 {
        self.connections.last().map_or(1, |&(first, _)| first)
    }

    /// A response acknowledges its request, and all earlier messages on the same connection.
    pub fn acknowledge(&mut self, number: u64) {
        let index = self.find_connection_index(number);
        self.connections[index].1 = self.connections[index].1.max(number);
    }

    pub fn is_acknowledged(&self, number: u64) -> bool {
        number <= self.connections[self.find_connection_index(number)].1
    }

    /// Returns whether the message was delivered, or will be unless the current connection is dropped.
    pub fn is_deliverable(&self, number: u64) -> bool {
        number >= self.first_on_current_connection() || self.is_acknowledged(number)
    }

    fn find_connection_index(&self, number: u64) -> usize {
        self.connections.partition_point(|&(first, _)| first <= number) - 1
    }
}
