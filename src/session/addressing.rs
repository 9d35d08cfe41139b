//! Decides which buffered session a name means to a client, and lists the sessions. Runs on the poll thread.
//!
//! Each client has its own names. A name that a client does not have reaches a detached session, or one whose client
//! has not used it since this client connected, as with a half-open connection. `name#number` reaches any session.

use std::time::Instant;

use super::registry::{Entry, Sessions};
use super::types::{CallAction, Ownership, SessionStatus, SessionSummary};
use crate::protocol::sessions::DEFAULT_SESSION_NAME;
use crate::workspace::ClientInfo;

impl Entry {
    fn get_ownership(&self, client: Option<&ClientInfo>) -> Ownership {
        let last_call_at = self.buffered.as_ref().map(|buffered| buffered.last_call_at);
        match client {
            _ if self.client_ids.is_empty() => Ownership::Detached,
            Some(client) if self.client_ids.contains(&client.id) => Ownership::Own,
            Some(client) if last_call_at.is_some_and(|time| time < client.connected_at) => Ownership::InactiveClient,
            _ => Ownership::ActiveClient,
        }
    }
}

impl Sessions {
    fn resolve(&self, client: &ClientInfo, name: &str, action: &CallAction) -> Option<usize> {
        let is_run = matches!(action, CallAction::Run(_));
        let mut best_match = None;
        for (index, entry) in self.entries.iter().enumerate() {
            let Some(buffered) = &entry.buffered else { continue };
            if is_run && entry.session.has_ended() {
                continue;
            }
            let priority = match entry.get_ownership(Some(client)) {
                _ if *entry.id == *name => 1,
                _ if buffered.name != name => continue,
                Ownership::Own => 3,
                Ownership::Detached => 2,
                // Every client uses the default name, so only reading crosses over to a connected client's session.
                Ownership::InactiveClient if matches!(action, CallAction::Read) => 0,
                Ownership::InactiveClient if !is_run && name != DEFAULT_SESSION_NAME => 0,
                Ownership::InactiveClient | Ownership::ActiveClient => continue,
            };
            best_match = best_match.max(Some((priority, !entry.session.has_ended(), buffered.last_call_at, index)));
        }
        best_match.map(|(.., index)| index)
    }

    /// Also attaches the client, unless that would change what one of its names means, or share a default session.
    pub(super) fn resolve_and_attach(&mut self, client: &ClientInfo, name: &str, action: &CallAction) -> Option<usize> {
        let index = self.resolve(client, name, action)?;
        let entry = &self.entries[index];
        let session_name = entry.buffered.as_ref()?.name.as_str();
        let should_attach = match entry.get_ownership(Some(client)) {
            Ownership::Own | Ownership::ActiveClient => false,
            Ownership::Detached => self.resolve(client, session_name, action) == Some(index),
            Ownership::InactiveClient => name == session_name && name != DEFAULT_SESSION_NAME,
        };
        if should_attach {
            self.entries[index].client_ids.push(client.id);
        }
        Some(index)
    }

    /// Lists the buffered sessions of all clients, oldest first, with the addresses that `client` must use.
    pub fn list_sessions(&self, client: Option<&ClientInfo>, now: Instant) -> Vec<SessionSummary> {
        let mut summaries = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let Some(buffered) = &entry.buffered else { continue };
            let is_reached_by_name =
                client.is_some_and(|client| self.resolve(client, &buffered.name, &CallAction::Close) == Some(index));
            summaries.push(SessionSummary {
                address: if is_reached_by_name { buffered.name.clone() } else { entry.id.to_string() },
                command: buffered.command_summary.clone(),
                age: now.saturating_duration_since(buffered.created_at),
                status: buffered.collector.status().clone(),
                ownership: entry.get_ownership(client),
                has_unread_result: buffered.collector.has_unread_result(),
            });
        }
        summaries
    }

    /// Whether a session runs a command, or has a result that no client is known to have received.
    pub fn has_running_command_or_unread_result(&self) -> bool {
        let mut sessions = self.entries.iter().filter_map(|entry| entry.buffered.as_ref());
        sessions.any(|buffered| buffered.has_unread_result() || *buffered.collector.status() == SessionStatus::Running)
    }
}
