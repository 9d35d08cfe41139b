//! Bounds the requests that one client may have in flight. Runs on the poll thread.

use super::pools::{PoolKind, PoolSizes};
use crate::bail;
use crate::error::Error;
use crate::protocol::MAX_MESSAGE_BYTES;
use crate::util::memory::{self, Reservation};

const MAX_ADMITTED_BYTES: usize = 64 << 20;
/// Under a small memory budget, still admits small requests beside one of the maximum size.
const MIN_ADMITTED_BYTES: usize = MAX_MESSAGE_BYTES + (1 << 20);

/// Counts a request against its client's limits, from its arrival to its response.
pub struct AdmissionPermit {
    pub pool_kind: PoolKind,
    size_bytes: usize,
    _reservation: Reservation,
}

pub struct Admission {
    sizes: PoolSizes,
    /// Running and queued requests, indexed by [`PoolKind`].
    request_counts: [usize; PoolKind::ALL.len()],
    admitted_bytes: usize,
    max_admitted_bytes: usize,
}

impl Admission {
    pub fn new(sizes: PoolSizes) -> Self {
        let max_admitted_bytes = (memory::get_limit() / 2).clamp(MIN_ADMITTED_BYTES, MAX_ADMITTED_BYTES);
        Self { sizes, request_counts: Default::default(), admitted_bytes: 0, max_admitted_bytes }
    }

    pub fn admit(&mut self, pool_kind: PoolKind, size_bytes: usize) -> Result<AdmissionPermit, Error> {
        if self.is_full(pool_kind) {
            let (count, name) = (get_max_queued(pool_kind), pool_kind.name());
            bail!(Busy, "The runtime is busy: {count} requests are waiting in the queue for {name}. Retry later.");
        }
        if self.admitted_bytes > 0 && self.admitted_bytes + size_bytes > self.max_admitted_bytes {
            let limit_mib = self.max_admitted_bytes >> 20;
            bail!(Busy, "The runtime is busy: {limit_mib} MiB of requests are waiting. Retry later.");
        }
        self.request_counts[pool_kind as usize] += 1;
        self.admitted_bytes += size_bytes;
        Ok(AdmissionPermit { pool_kind, size_bytes, _reservation: Reservation::for_allocated(size_bytes) })
    }

    pub fn release(&mut self, permit: AdmissionPermit) {
        self.request_counts[permit.pool_kind as usize] -= 1;
        self.admitted_bytes -= permit.size_bytes;
    }

    pub fn get_request_count(&self, pool_kind: PoolKind) -> usize {
        self.request_counts[pool_kind as usize]
    }

    pub fn is_idle(&self) -> bool {
        self.request_counts.iter().all(|&count| count == 0)
    }

    /// Whether a request of any kind and size would be admitted.
    pub fn has_capacity(&self) -> bool {
        self.admitted_bytes + MAX_MESSAGE_BYTES <= self.max_admitted_bytes
            && !PoolKind::ALL.iter().any(|&kind| self.is_full(kind))
    }

    fn is_full(&self, pool_kind: PoolKind) -> bool {
        self.get_request_count(pool_kind) >= self.sizes.get_thread_count(pool_kind) + get_max_queued(pool_kind)
    }
}

fn get_max_queued(pool_kind: PoolKind) -> usize {
    match pool_kind {
        PoolKind::Files | PoolKind::Changes | PoolKind::Search | PoolKind::Analysis => 1024,
        PoolKind::Commands | PoolKind::Uploads | PoolKind::Interactive => 64,
    }
}
