//! Decides when to return free memory to the kernel after a burst of work. An allocator does that only while it is
//! being called, so an idle runtime would retain all of it. Runs on the poll thread.

use std::time::{Duration, Instant};

use crate::sys::get_page_fault_count;

/// Fewer new pages than this do not justify a wake-up.
const MIN_PAGE_FAULTS: u64 = 512;
/// More work may follow and reuse the memory.
const TRIM_DELAY: Duration = Duration::from_secs(5);

pub struct MemoryTrimTimer {
    /// The process's page fault count at the last trim of an idle runtime.
    baseline_page_faults: u64,
    trim_at: Option<Instant>,
}

impl MemoryTrimTimer {
    pub fn new() -> Self {
        Self { baseline_page_faults: get_page_fault_count(), trim_at: None }
    }

    pub fn next_deadline(&mut self) -> Option<Instant> {
        if self.trim_at.is_none() && get_page_fault_count() >= self.baseline_page_faults + MIN_PAGE_FAULTS {
            self.trim_at = Some(Instant::now() + TRIM_DELAY);
        }
        self.trim_at
    }

    /// Returns whether a trim is due. Unless `is_idle`, another trim is scheduled afterwards.
    pub fn take_due(&mut self, now: Instant, is_idle: bool) -> bool {
        let is_due = self.trim_at.take_if(|trim_at| *trim_at <= now).is_some();
        if is_due && is_idle {
            self.baseline_page_faults = get_page_fault_count();
        }
        is_due
    }
}
