//! The event loop and the state of the poll thread: clients, their queues and outboxes, and the pools.
//!
//! This module knows no wire format. A frontend supplies a [`Transport`] and a [`Protocol`] for each client.

mod admission;
mod batch;
mod client;
mod event_loop;
mod job;
mod memory_trim;
mod outbox;
mod pools;
pub mod registry;
mod services;
mod shutdown;
mod state;
mod watch_poller;

pub use self::batch::select_pool_for_batch;
pub use self::client::ClientHandle;
pub use self::event_loop::{
    EventLoop, IncomingMessage, Input, LISTENER_KEY, Listener, Protocol, Transport, TransportState,
};
pub use self::job::{Job, catch_handler_panic, log_outcome};
pub use self::outbox::{DeliveryToken, Outbox, Outgoing, WeakDeliveryToken};
pub use self::pools::{PoolKind, PoolSizes};
pub use self::services::{JobContext, Services};
pub use self::shutdown::ShutdownSignal;
pub use self::state::{Server, ServerLimits};
