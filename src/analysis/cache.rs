//! The facts of the files that were parsed before. Shared by all threads, behind one lock.
//!
//! Facts are keyed by a hash of the content, so an entry can be unused but never stale. The hash of each version of a
//! file in the file table is cached too, so that an unchanged file is not read again.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::facts::{Facts, ParseExtent};
use crate::util::memory::{self, Reservation};
use crate::workspace::FileVersion;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CacheKey {
    dialect: &'static str,
    extent: ParseExtent,
    content_hash: u128,
}

impl CacheKey {
    pub fn new(dialect_name: &'static str, extent: ParseExtent, content_hash: u128) -> Self {
        Self { dialect: dialect_name, extent, content_hash }
    }
}

/// The result of parsing a file. A file that timed out is not parsed again until it changes.
#[derive(Clone)]
pub(super) enum ParseOutcome {
    Facts(Arc<Facts>),
    TimedOut,
}

struct CacheEntry {
    outcome: ParseOutcome,
    size_bytes: usize,
    last_generation: u64,
}

pub struct FactCache {
    max_bytes: usize,
    state: Mutex<CacheState>,
    content_hashes: Mutex<VersionTable<u128>>,
    /// The interpreter in the shebang line of each file whose name does not tell its language, or `None`.
    interpreters: Mutex<VersionTable<Option<Arc<str>>>>,
}

#[derive(Default)]
struct CacheState {
    entries: HashMap<CacheKey, CacheEntry>,
    size_bytes: usize,
    generation: u64,
    /// The generation that has used every entry, so that none can be evicted for it.
    full_in_generation: Option<u64>,
}

/// The bytes of an entry in the table, and the allocator's overhead for its blocks.
const ENTRY_OVERHEAD_BYTES: usize = 320;

impl FactCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, state: Mutex::default(), content_hashes: Mutex::default(), interpreters: Mutex::default() }
    }

    /// Called at the start of each request. An insertion never evicts an entry of the current generation: otherwise a
    /// project that exceeds the cache would evict each file just before its next use.
    pub(super) fn start_generation(&self) {
        self.state.lock().generation += 1;
    }

    fn get_max_bytes(&self) -> usize {
        self.max_bytes.min(memory::get_limit() / 4)
    }

    pub(super) fn get_content_hash(&self, version: FileVersion) -> Option<u128> {
        self.content_hashes.lock().values.get(&version).copied()
    }

    pub(super) fn set_content_hash(&self, version: FileVersion, content_hash: u128) {
        self.content_hashes.lock().insert(version, content_hash, self.get_max_bytes() / 8);
    }

    /// Returns `Some(None)` for a file that is known to have no shebang line.
    pub(super) fn get_interpreter(&self, version: FileVersion) -> Option<Option<Arc<str>>> {
        self.interpreters.lock().values.get(&version).cloned()
    }

    pub(super) fn set_interpreter(&self, version: FileVersion, interpreter: Option<&str>) {
        self.interpreters.lock().insert(version, interpreter.map(Into::into), self.get_max_bytes() / 16);
    }

    pub(super) fn get(&self, key: CacheKey) -> Option<ParseOutcome> {
        let state = &mut *self.state.lock();
        let entry = state.entries.get_mut(&key)?;
        entry.last_generation = state.generation;
        Some(entry.outcome.clone())
    }

    /// Evicts the less recently used half of the entries, to free memory for a parse. Returns false if there are none.
    pub(super) fn evict_half(&self) -> bool {
        let state = &mut *self.state.lock();
        let was_empty = state.entries.is_empty();
        state.evict_down_to(state.size_bytes / 2, u64::MAX);
        !was_empty
    }

    pub(super) fn insert(&self, key: CacheKey, outcome: ParseOutcome) {
        let size_bytes =
            ENTRY_OVERHEAD_BYTES + if let ParseOutcome::Facts(facts) = &outcome { facts.heap_size() } else { 0 };
        let table_bytes = self.content_hashes.lock().size_bytes() + self.interpreters.lock().size_bytes();
        let max_bytes = self.get_max_bytes().saturating_sub(table_bytes);
        let Some(max_used_bytes) = max_bytes.checked_sub(size_bytes) else { return };
        let state = &mut *self.state.lock();
        if state.entries.contains_key(&key) {
            return;
        }
        if state.size_bytes > max_used_bytes && state.full_in_generation != Some(state.generation) {
            // Evicting more than necessary saves a pass over the table for the next insertions.
            state.evict_down_to(max_used_bytes.saturating_sub(max_bytes / 16), state.generation);
        }
        if state.size_bytes <= max_used_bytes {
            state.entries.insert(key, CacheEntry { outcome, size_bytes, last_generation: state.generation });
            state.size_bytes += size_bytes;
        }
    }
}

/// What is known about versions of files. A version that no longer exists is never looked up again.
#[derive(Default)]
struct VersionTable<T> {
    values: HashMap<FileVersion, T>,
    reservation: Reservation,
}

impl<T> VersionTable<T> {
    fn size_bytes(&self) -> usize {
        self.values.capacity() * (size_of::<(FileVersion, T)>() + 1)
    }

    /// Clears the table if it exceeds `max_bytes` or the memory budget.
    fn insert(&mut self, version: FileVersion, value: T, max_bytes: usize) {
        self.values.insert(version, value);
        if self.size_bytes() > max_bytes || !self.reservation.try_resize(self.size_bytes()) {
            self.values = HashMap::default();
            self.reservation = Reservation::default();
        }
    }
}

impl CacheState {
    /// Evicts the least recently used entries from before `kept_generation`, until at most `target_bytes` remain.
    fn evict_down_to(&mut self, target_bytes: usize, kept_generation: u64) {
        let old_entries = self.entries.iter().filter(|(_, entry)| entry.last_generation < kept_generation);
        let mut old_keys: Vec<_> = old_entries.map(|(&key, entry)| (entry.last_generation, key)).collect();
        old_keys.sort_unstable_by_key(|&(generation, _)| generation);
        for (_, key) in old_keys {
            if self.size_bytes <= target_bytes {
                return;
            }
            self.size_bytes -= self.entries.remove(&key).map_or(0, |entry| entry.size_bytes);
        }
        self.full_in_generation = Some(self.generation);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_key(content_hash: u128) -> CacheKey {
        CacheKey { dialect: "py", extent: ParseExtent::Whole, content_hash }
    }

    /// Simulates a request for `files`, and returns the number of cache hits.
    fn simulate_request(cache: &FactCache, files: std::ops::Range<u128>) -> usize {
        cache.start_generation();
        let is_hit = |&file: &u128| {
            let is_cached = cache.get(create_key(file)).is_some();
            cache.insert(create_key(file), ParseOutcome::TimedOut);
            is_cached
        };
        files.filter(is_hit).count()
    }

    #[test]
    fn project_larger_than_cache_keeps_entries_that_fit() {
        let cache = FactCache::new(100 * ENTRY_OVERHEAD_BYTES);
        assert_eq!(
            [simulate_request(&cache, 0..150), simulate_request(&cache, 0..150), simulate_request(&cache, 0..150)],
            [0, 100, 100]
        );
        assert_eq!(cache.state.lock().size_bytes, cache.max_bytes);
    }

    #[test]
    fn least_recently_used_entries_are_evicted_first() {
        let cache = FactCache::new(100 * ENTRY_OVERHEAD_BYTES);
        for files in [0..50, 50..100, 0..50, 100..130] {
            simulate_request(&cache, files);
        }
        assert_eq!([simulate_request(&cache, 0..50), simulate_request(&cache, 100..130)], [50, 30]);
    }
}
