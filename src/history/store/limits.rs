//! Keeps an undo store within its limits. It first collects garbage, then drops the baseline's content beyond half of the
//! limit, and then evicts the oldest records. The caller holds the store's lock.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::baseline::Priority;
use super::objects::Digest;
use super::{LockedStore, RecordKind, RecordName};
use crate::error::Error;
use crate::history::checkpoint::Checkpoint;
use crate::util::format::format_count;
use crate::util::private_file::{Flush, replace_private_file};

/// It applies to checkpoints and to redo records separately.
const MAX_RECORD_COUNT: usize = 100;
pub const MAX_STORE_BYTES: u64 = 256_000_000;
/// The limit for the stores of all workspaces together.
const MAX_TOTAL_BYTES: u64 = 2_000_000_000;
/// The stores take at most this fraction of the free disk space.
const FREE_SPACE_DIVISOR: u64 = 10;
/// Growth by this much triggers a garbage collection, and a new measurement of the other stores.
const GROWTH_STEP_BYTES: u64 = 16_000_000;
/// Has the time of the newest checkpoint that was evicted.
const LAST_EVICTED_NAME: &str = "last-evicted";
const BLOCK_BYTES: u64 = 4096;

impl LockedStore<'_> {
    /// Returns the size of this store and its limit, in bytes.
    pub fn measure(&self) -> (u64, u64) {
        let size = measure_store(self.directory);
        (size, self.get_total_limit(size).min(MAX_STORE_BYTES))
    }

    /// Returns the limit for all stores together, given the `size` of this one.
    fn get_total_limit(&self, size: u64) -> u64 {
        let others_size = self.state.last_survey.get().map_or(0, |(_, others_size)| others_size);
        let free_bytes = rustix::fs::fstatvfs(&self.lock).ok().filter(|stat| stat.f_blocks > 0);
        let free_bytes = free_bytes.map_or(u64::MAX, |stat| stat.f_bavail.saturating_mul(stat.f_frsize));
        // The stores' own growth reduces the free space.
        (free_bytes.saturating_add(size + others_size) / (FREE_SPACE_DIVISOR + 1)).min(MAX_TOTAL_BYTES)
    }

    /// Calls [`LockedStore::apply_limits`], and returns a notice if history was evicted since the last notice.
    pub fn enforce_limits(&self) -> Option<String> {
        let limit = self.apply_limits();
        let mut notices = Vec::new();
        if let count @ 1.. = self.state.own_eviction_count.take() {
            let (evicted, limit_mb) = (format_count(count, "old checkpoint"), limit.div_ceil(1_000_000));
            notices.push(format!(
                "Evicted {evicted} from the undo history, which keeps {MAX_RECORD_COUNT} within {limit_mb} MB."
            ));
        }
        if let count @ 1.. = self.state.other_eviction_count.take() {
            let evicted = format_count(count, "old checkpoint");
            notices.push(format!("Evicted {evicted} of other workspaces, to keep all undo stores within their limit."));
        }
        (!notices.is_empty()).then(|| notices.join(" "))
    }

    /// Brings this store and all others within their limits, and returns this store's limit. It never evicts the newest
    /// record.
    pub fn apply_limits(&self) -> u64 {
        let (size, limit) = self.measure();
        if let Err(error) = self.objects().keep_written() {
            log::warn!("{error}");
        }
        if let Err(error) = self.shrink(size, limit, limit / 2, 1) {
            log::warn!("The undo store was not reduced to its limit. {error}");
        }
        let needs_survey = self.state.last_survey.get().is_none_or(|(surveyed_size, others_size)| {
            size > surveyed_size + GROWTH_STEP_BYTES
                || (others_size > 0 && size + others_size > self.get_total_limit(size))
        });
        if needs_survey {
            let size = measure_store(self.directory);
            let others = self.survey_other_stores();
            self.state.last_survey.set(Some((size, others.iter().map(|other| other.size).sum())));
            let others_size = self.shrink_other_stores(others, self.get_total_limit(size).saturating_sub(size));
            self.state.last_survey.set(Some((size, others_size)));
        }
        limit
    }

    /// Reduces a store whose limit is `limit` to `target_size`, to make space for baseline content.
    pub fn free_space(&self, target_size: u64, limit: u64) -> Result<(), Error> {
        self.shrink(measure_store(self.directory), target_size, limit / 2, 1)
    }

    /// Returns whether content that git lacks may displace other content: the baseline has less than its half of
    /// `limit`, or has content that git has too. It agrees once, until [`LockedStore::renew_baseline_claim`].
    pub fn claim_space_for_baseline(&self, limit: u64) -> bool {
        if self.state.has_claimed_space.replace(true) {
            return false;
        }
        let has_git_content = self.baseline().iter().any(|(_, entry)| {
            entry.priority == Priority::InGit
                && entry.node.blob().is_some_and(|blob| self.objects().contains(blob.digest))
        });
        has_git_content || self.mark_baseline(u64::MAX, &mut HashSet::new()).is_ok_and(|size| size < limit / 2)
    }

    pub fn renew_baseline_claim(&self) {
        self.state.has_claimed_space.set(false);
    }

    /// Returns the time of the newest checkpoint that was evicted, in microseconds since the epoch.
    pub fn read_last_evicted_time(&self) -> Option<i64> {
        fs::read_to_string(self.directory.join(LAST_EVICTED_NAME)).ok()?.parse().ok()
    }

    /// Reduces the store from `size` to `limit`. The baseline keeps `baseline_share` bytes in preference to any but the
    /// `kept_count` newest records.
    pub(super) fn shrink(
        &self,
        mut size: u64,
        limit: u64,
        baseline_share: u64,
        kept_count: usize,
    ) -> Result<(), Error> {
        let mut names = self.list_records()?;
        for is_redo in [false, true] {
            while names.iter().filter(|name| name.is_redo() == is_redo).count() > MAX_RECORD_COUNT
                && let Some(oldest) = names.iter().position(|name| name.is_redo() == is_redo)
            {
                self.evict(names.remove(oldest))?;
            }
        }
        if size <= limit && size <= 2 * self.state.collected_size.get() + GROWTH_STEP_BYTES {
            return Ok(());
        }
        self.baseline().load()?;
        let mut baseline_size = u64::MAX;
        (size, baseline_size) = self.collect_garbage(&names, baseline_size, if size > limit { 64 } else { 2 })?;
        // Freeing more than the minimum keeps the next changes from collecting garbage again.
        let target_size = limit - limit / 16;
        while size > limit {
            let mut excess = size - target_size;
            if baseline_size > baseline_share {
                baseline_size = baseline_size.saturating_sub(excess).max(baseline_share);
            } else if names.len() > kept_count {
                while excess > 0 && names.len() > kept_count {
                    let oldest = names.remove(0);
                    excess = excess.saturating_sub(self.estimate_record_size(oldest));
                    self.evict(oldest)?;
                }
            } else if baseline_size > 0 {
                baseline_size = baseline_size.saturating_sub(excess);
            } else {
                break;
            }
            (size, baseline_size) = self.collect_garbage(&names, baseline_size, 64)?;
        }
        Ok(())
    }

    fn evict(&self, name: RecordName) -> Result<(), Error> {
        if !name.is_redo()
            && let Ok(header) = self.load_header(name)
        {
            let time = header.recorded_at.to_string();
            let _ = replace_private_file(&self.directory.join(LAST_EVICTED_NAME), time.as_bytes(), Flush::No);
        }
        self.state.own_eviction_count.update(|count| count + 1);
        self.remove_record(name)
    }

    /// Returns an upper bound for the space that removing the record frees.
    fn estimate_record_size(&self, name: RecordName) -> u64 {
        if let RecordKind::Format1Checkpoint { size } = name.kind {
            return size;
        }
        let mut objects = HashSet::new();
        let _ = self.mark_record(name, &mut objects);
        let record_size = fs::metadata(self.get_record_path(name)).map_or(0, |metadata| metadata.len());
        record_size.next_multiple_of(BLOCK_BYTES) + self.objects().sum_stored_sizes(&objects).unwrap_or(0)
    }

    /// Keeps the objects of `names`, and `baseline_size` bytes more for the baseline. Returns the size of the store
    /// afterwards, and the part of it that only the baseline needs.
    fn collect_garbage(
        &self,
        names: &[RecordName],
        baseline_size: u64,
        waste_divisor: u64,
    ) -> Result<(u64, u64), Error> {
        let mut live = HashSet::new();
        for &name in names {
            self.mark_record(name, &mut live)?;
        }
        let baseline_size = self.mark_baseline(baseline_size, &mut live)?;
        self.objects().collect_garbage(&live, waste_divisor)?;
        let size = measure_store(self.directory);
        self.state.collected_size.set(size);
        Ok((size, baseline_size))
    }

    /// Adds the baseline's objects to `live` in the order of their rank, up to `max_size` bytes. Returns their size.
    fn mark_baseline(&self, max_size: u64, live: &mut HashSet<Digest>) -> Result<u64, Error> {
        let mut blobs: Vec<_> =
            self.baseline().iter().filter_map(|(_, entry)| Some((entry.rank(), entry.node.blob()?))).collect();
        blobs.sort_by_key(|(rank, _)| *rank);
        let mut objects = self.objects();
        let mut size = 0;
        for (_, blob) in blobs {
            let mut digests = ignore_corruption(objects.list_objects(blob))?.unwrap_or_default();
            digests.retain(|digest| !live.contains(digest));
            let blob_size = objects.sum_stored_sizes(&digests)?;
            if blob_size <= max_size - size {
                size += blob_size;
                live.extend(digests);
            }
        }
        Ok(size)
    }

    /// Adds the objects that the record needs to `live`.
    fn mark_record(&self, name: RecordName, live: &mut HashSet<Digest>) -> Result<(), Error> {
        if matches!(name.kind, RecordKind::Format1Checkpoint { .. }) {
            return Ok(());
        }
        let Some(checkpoint) = ignore_corruption(Checkpoint::load(&self.get_record_path(name)))? else { return Ok(()) };
        for blob in checkpoint.changes.iter().filter_map(|change| change.saved_blob()) {
            live.extend(ignore_corruption(self.objects().list_objects(blob))?.unwrap_or_default());
        }
        Ok(())
    }
}

/// Corrupt data needs no objects. But after a failed system call, it is unknown which objects are live.
fn ignore_corruption<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.errno().is_none() => Ok(None),
        result => result.map(Some),
    }
}

/// Returns the disk space of the store in `directory`.
pub(super) fn measure_store(directory: &Path) -> u64 {
    let mut size = BLOCK_BYTES;
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let file_name = entry.file_name();
        let file_name = file_name.to_string_lossy();
        size += match RecordName::parse(&file_name) {
            Some(RecordName { kind: RecordKind::Format1Checkpoint { size }, .. }) => size.min(MAX_STORE_BYTES),
            _ if file_name.ends_with(".saved") => 0,
            _ => entry.metadata().map_or(0, |metadata| metadata.len().next_multiple_of(BLOCK_BYTES)),
        };
    }
    size
}
