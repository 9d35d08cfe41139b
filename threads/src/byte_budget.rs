//! A byte counter with a limit, shared between threads.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts the bytes that producers have queued and a consumer has not released. A producer checks
/// [`ByteBudget::has_capacity`] before it starts, so each can exceed the limit once.
pub struct ByteBudget {
    limit: usize,
    used_bytes: AtomicUsize,
}

impl ByteBudget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used_bytes: AtomicUsize::new(0) }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Ordering::SeqCst)
    }

    pub fn has_capacity(&self) -> bool {
        self.used_bytes() < self.limit
    }

    pub fn acquire(&self, size_bytes: usize) {
        self.used_bytes.fetch_add(size_bytes, Ordering::SeqCst);
    }

    pub fn release(&self, size_bytes: usize) {
        self.used_bytes.fetch_sub(size_bytes, Ordering::SeqCst);
    }
}
