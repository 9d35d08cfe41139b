//! The messages that an outbox contains.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use kiwi_threads::ByteBudget;

use crate::protocol::sessions::{SessionEvent, SessionMessage, format_notice_line};
use crate::protocol::to_json;
use crate::util::format::format_count;
use crate::util::memory::Reservation;

/// The memory that a message takes besides its text.
pub const MESSAGE_OVERHEAD_BYTES: usize = 128;

/// Travels with a request and then with its response, and is dropped once the peer has acknowledged the response.
#[derive(Default)]
pub struct DeliveryToken(Arc<()>);

pub struct WeakDeliveryToken(Weak<()>);

impl DeliveryToken {
    pub fn downgrade(&self) -> WeakDeliveryToken {
        WeakDeliveryToken(Arc::downgrade(&self.0))
    }
}

impl WeakDeliveryToken {
    pub fn is_delivered(&self) -> bool {
        self.0.strong_count() == 0
    }
}

/// Counts against its outbox and the memory budget until it is dropped, so also while it is unacknowledged.
pub struct SerializedMessage {
    text: Bytes,
    budget: Arc<ByteBudget>,
    _reservation: Reservation,
    _delivery_token: Option<DeliveryToken>,
}

impl SerializedMessage {
    pub fn new(mut text: String, budget: &Arc<ByteBudget>, delivery_token: Option<DeliveryToken>) -> Self {
        let size_bytes = text.len() + MESSAGE_OVERHEAD_BYTES;
        text.shrink_to(size_bytes);
        budget.acquire(size_bytes);
        Self {
            text: text.into(),
            budget: budget.clone(),
            _reservation: Reservation::for_allocated(size_bytes),
            _delivery_token: delivery_token,
        }
    }
}

impl Drop for SerializedMessage {
    fn drop(&mut self) {
        self.budget.release(self.text.len() + MESSAGE_OVERHEAD_BYTES);
    }
}

pub enum Outgoing {
    Response(SerializedMessage),
    /// Is not retransmitted on another connection.
    Ephemeral(SerializedMessage),
    Session {
        session_id: Arc<str>,
        event: SessionEvent,
        _delivery_token: Option<DeliveryToken>,
    },
    /// Replaces session output that was dropped (`is_certain`), or that may not have arrived.
    Gap {
        session_id: Arc<str>,
        size_bytes: usize,
        is_certain: bool,
    },
}

impl Outgoing {
    pub fn to_json(&self) -> Bytes {
        let serialize_event = |session_id: &str, event| to_json(&SessionMessage { event, session_id }).into();
        match self {
            Self::Response(message) | Self::Ephemeral(message) => message.text.clone(),
            Self::Session { session_id, event, .. } => serialize_event(session_id, event),
            Self::Gap { session_id, size_bytes, is_certain } => {
                let size = format_count(*size_bytes, "byte");
                let verb = if *is_certain { "are" } else { "may be" };
                let notice = format!("{size} of output {verb} missing here, since the connection was lost");
                serialize_event(session_id, &SessionEvent::Output { data: format_notice_line(&notice) })
            }
        }
    }

    /// Returns the message to retransmit if `self` was sent but not acknowledged. Session output becomes a `Gap`;
    /// ephemeral messages return `None`.
    pub fn into_retransmission(self) -> Option<Self> {
        match self {
            Self::Ephemeral(_) => None,
            Self::Session { session_id, event: SessionEvent::Output { data }, .. } => {
                Some(Self::Gap { session_id, size_bytes: data.len(), is_certain: false })
            }
            message => Some(message),
        }
    }

    pub(super) fn session_id(&self) -> Option<&Arc<str>> {
        match self {
            Self::Session { session_id, .. } | Self::Gap { session_id, .. } => Some(session_id),
            Self::Response(_) | Self::Ephemeral(_) => None,
        }
    }

    /// Returns the length of the data, if this is session output.
    pub(super) fn output_len(&self) -> Option<usize> {
        match self {
            Self::Session { event: SessionEvent::Output { data }, .. } => Some(data.len()),
            _ => None,
        }
    }

    /// The size with which the message counts in a session's queue.
    pub(super) fn queued_size(&self) -> usize {
        MESSAGE_OVERHEAD_BYTES + self.output_len().unwrap_or(0)
    }

    /// Adds `other` to `self` if both are gaps, and returns whether they were.
    pub(super) fn merge_gap(&mut self, other: &Self) -> bool {
        let Self::Gap { size_bytes, is_certain, .. } = self else { return false };
        let Self::Gap { size_bytes: other_bytes, is_certain: is_other_certain, .. } = other else { return false };
        *size_bytes += other_bytes;
        *is_certain &= is_other_certain;
        true
    }
}
