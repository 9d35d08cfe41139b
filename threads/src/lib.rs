//! The threads of a synchronous daemon: one that polls, and fixed pools that do the work.
//!
//! | type | responsibility |
//! | --- | --- |
//! | [`Poller`], [`WakingReceiver`] | the poll thread's wait, and the channels through which other threads wake it |
//! | [`Timers`] | the poll thread's deadlines |
//! | [`Pool`] | a fixed number of threads behind a bounded queue |
//! | [`PoolHandle`] | fans one job out over the idle threads of a pool |
//! | [`OrderedQueue`] | serializes exclusive work, and orders other work after it |
//! | [`ByteBudget`] | counts the bytes that producers have queued for a consumer |

#![forbid(unsafe_code)]

mod byte_budget;
mod fan_out;
mod ordered_queue;
mod poller;
mod pool;
mod timers;

pub use byte_budget::ByteBudget;
pub use fan_out::{PoolHandle, Sink};
pub use ordered_queue::{Access, OrderedQueue};
pub use poller::{Poller, Waker, WakingReceiver, WakingSender};
pub use pool::{Pool, QueueFullError, catch_panic};
pub use timers::{TimerId, Timers};
