//! The process's one memory budget, `--max-memory-mb`. Any thread can reserve from it without blocking.
//!
//! Code reserves before it allocates an amount that depends on the input. A cache also limits itself to a fraction of
//! [`get_limit`], so that it cannot starve requests.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::Error;
use crate::{bail, sys};

pub const BYTES_PER_MB: usize = 1_000_000;
/// The default budget is at least this, which serves any request that does not parse.
const MIN_DEFAULT_BYTES: u64 = 16_000_000;
/// For a thread that only moves bytes, and does not recurse. `RLIMIT_DATA` counts a stack in full.
pub const SMALL_STACK_BYTES: usize = 256 << 10;
/// The default size of a thread's stack in std.
const THREAD_STACK_BYTES: u64 = 2 << 20;

static LIMIT_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);
static RESERVED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Returns half of the memory that the host allows a process with `thread_count` threads.
pub fn compute_default_limit(thread_count: usize) -> usize {
    let mut available_bytes = sys::host_memory::get_resident_memory_limit();
    if let Some(mapped_bytes) = sys::host_memory::get_mapped_memory_limit() {
        available_bytes = available_bytes.min(mapped_bytes.saturating_sub(thread_count as u64 * THREAD_STACK_BYTES));
    }
    usize::try_from((available_bytes / 2).max(MIN_DEFAULT_BYTES)).unwrap_or(usize::MAX)
}

/// Called once, at start-up.
pub fn set_limit(limit_bytes: usize) {
    LIMIT_BYTES.store(limit_bytes, Ordering::Relaxed);
}

pub fn get_limit() -> usize {
    LIMIT_BYTES.load(Ordering::Relaxed)
}

/// Reserves `size_bytes`. `purpose` is the subject of the error message, such as "Parsing this file".
pub fn reserve(size_bytes: usize, purpose: &str) -> Result<Reservation, Error> {
    let mut reservation = Reservation::default();
    reservation.resize(size_bytes, purpose)?;
    Ok(reservation)
}

/// A part of the budget. Dropping it releases the part.
#[derive(Debug, Default)]
pub struct Reservation {
    size_bytes: usize,
}

impl Reservation {
    /// Accounts for memory that is allocated already, even if that exceeds the budget.
    pub fn for_allocated(size_bytes: usize) -> Self {
        RESERVED_BYTES.fetch_add(size_bytes, Ordering::Relaxed);
        Self { size_bytes }
    }

    /// Changes the size, and returns whether the budget allowed it. Shrinking always succeeds.
    pub fn try_resize(&mut self, size_bytes: usize) -> bool {
        if size_bytes <= self.size_bytes {
            RESERVED_BYTES.fetch_sub(self.size_bytes - size_bytes, Ordering::Relaxed);
        } else {
            let growth = size_bytes - self.size_bytes;
            let add_growth = |reserved: usize| reserved.checked_add(growth).filter(|&total| total <= get_limit());
            if RESERVED_BYTES.try_update(Ordering::Relaxed, Ordering::Relaxed, add_growth).is_err() {
                return false;
            }
        }
        self.size_bytes = size_bytes;
        true
    }

    /// Like [`Reservation::try_resize`], with an error that names `purpose` and the flag.
    pub fn resize(&mut self, size_bytes: usize, purpose: &str) -> Result<(), Error> {
        if !self.try_resize(size_bytes) {
            let limit_mb = get_limit() / BYTES_PER_MB;
            bail!(
                LimitExceeded,
                "{purpose} needs more memory than is free in the budget of {limit_mb} MB. \
                 The user can raise --max-memory-mb."
            );
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}
