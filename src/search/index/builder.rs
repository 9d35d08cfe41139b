//! Keeps the index in step with the file table: decides what to index next and with how many bits, and stores the
//! results. Runs on idle search threads, under a lock that is not held while files are indexed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::FileType;

use super::file_filters::{FileFilters, estimate_weight};
use super::filter_store::FilterStore;
use super::grams::GramSet;
use super::sample::{Sample, SampleResult};
use super::{FileRecord, IndexData, SearchIndex};
use crate::util::memory::Reservation;
use crate::workspace::{EntryState, Snapshot, TableDirectory, TableEntry};

const UNIT_DURATION: Duration = Duration::from_millis(2);
/// A batch of files with this weight takes about `UNIT_DURATION`.
const BATCH_WEIGHT: u64 = 30_000;
/// A larger file is always scanned.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// The range of filter bits per n-gram. Below it, leaving files out of the index gains more.
const MIN_DENSITY: f64 = 1.0;
const MAX_DENSITY: f64 = 7.0;
/// The part of the memory limit that is kept for errors in the estimates, and for later changes.
const RESERVE_SHARE: f64 = 0.06;
/// With less free memory, a file's record and filter would probably be built in vain.
const MIN_FREE_BITS: f64 = 32_768.0;
/// The index is rebuilt from a new sample when the tree has grown by this factor.
const GROWTH_FOR_REBUILD: u64 = 4;

#[derive(Default)]
pub struct IndexBuilder {
    /// The state of the table that the other fields refer to.
    snapshot: Snapshot,
    /// The directories that may contain files to index, relative to the workspace.
    pending_directories: BTreeSet<PathBuf>,
    /// The directory that is being indexed, and the index of its next entry.
    position: Option<(PathBuf, usize)>,
    sample: Option<Sample>,
    /// Sums of [`estimate_weight`]: for all files, and for all files at the time of the sample.
    total_weight: u64,
    sampled_weight: u64,
    /// The same for the files yet to index, for the indexed ones, and for removed ones whose filters are still stored.
    pending_weight: u64,
    live_weight: u64,
    dead_weight: u64,
    /// The estimated and the actual weight of the sample and of the files indexed so far.
    calibration: (f64, f64),
    /// Whether a file was left out for lack of memory.
    is_partial: bool,
    has_unlogged_work: bool,
    reservation: Reservation,
}

pub enum Work {
    Finished,
    /// The unit's time is used up.
    Yielded,
    Batch(Batch),
}

/// Some entries of one directory.
pub struct Batch {
    pub path: PathBuf,
    pub directory: Arc<TableDirectory>,
    pub entry_indexes: Vec<usize>,
    pub common_grams: Arc<GramSet>,
    pub density: f64,
}

impl IndexBuilder {
    pub fn take_work(&mut self, index: &SearchIndex) -> Work {
        let deadline = Instant::now() + UNIT_DURATION;
        // The whole tree is loaded first, since its size determines the density.
        if index.table.has_load_requests() {
            index.table.load_requested(deadline);
            return Work::Yielded;
        }
        self.apply_changes(index);
        while Instant::now() < deadline {
            if let Some(sample) = &mut self.sample {
                if let Some(result) = sample.read_next_block(index.table) {
                    self.start_over(index, result);
                }
            } else if self.total_weight > GROWTH_FOR_REBUILD * self.sampled_weight {
                self.sample = Some(Sample::new(&self.snapshot));
            } else if self.dead_weight > self.live_weight / 8 {
                self.remove_dead_blocks(index);
            } else if let Some((path, first_index)) = self.take_position() {
                if let Some(batch) = self.create_batch(index, path, first_index) {
                    return Work::Batch(batch);
                }
            } else {
                self.pending_weight = 0;
                if std::mem::take(&mut self.has_unlogged_work) {
                    log::debug!("The search index is up to date, in {} bytes.", index.data.read().size_bytes());
                }
                return Work::Finished;
            }
        }
        Work::Yielded
    }

    /// Takes back the entries of `batch` from position `first_position` on.
    pub fn requeue(&mut self, batch: &Batch, first_position: usize) {
        self.pending_directories.insert(batch.path.clone());
        for &entry_index in &batch.entry_indexes[first_position..] {
            self.pending_weight += estimate_weight(batch.directory.entries()[entry_index].size());
        }
    }

    /// Stores the filters of `entry`, unless they have become obsolete or do not fit.
    pub fn insert_file(&mut self, index: &SearchIndex, batch: &Batch, entry: &TableEntry, file: FileFilters) {
        let path = batch.path.join(entry.name());
        let chain: Vec<_> = self.snapshot.descend(&path).collect();
        let mut data = index.data.write();
        if chain.last().is_none_or(|current| current.version() != entry.version())
            || FileRecord::find(&data.records, entry).is_some()
            || !data.common_grams.as_ref().is_some_and(|grams| Arc::ptr_eq(grams, &batch.common_grams))
        {
            return;
        }
        let record_count = chain.iter().fold(data.records.len(), |count, entry| count.max(entry.slot() + 1));
        let filter_bytes: usize =
            file.filters.iter().map(|(_, filter)| FilterStore::get_entry_bytes(filter.width())).sum();
        let size_bytes =
            data.size_bytes() + filter_bytes + (record_count - data.records.len()) * size_of::<FileRecord>();
        if size_bytes > index.max_bytes || !self.reservation.try_resize(size_bytes) {
            self.is_partial = true;
            return;
        }
        let records = Arc::make_mut(&mut data.records);
        records.resize(record_count, FileRecord::default());
        records[entry.slot()] = FileRecord { version: entry.version(), parent_slot: 0, content: file.content };
        for [parent, child] in chain.array_windows() {
            records[child.slot()].parent_slot = parent.slot() as u32;
        }
        for (block, filter) in file.filters {
            data.filters.insert(block, filter);
        }
        data.generations.end += 1;
        let estimated_weight = estimate_weight(entry.size());
        self.live_weight += estimated_weight;
        self.calibration.0 += estimated_weight as f64;
        self.calibration.1 += file.weight;
        self.has_unlogged_work = true;
    }

    /// Drops the records of the files that changed, and queues their directories.
    fn apply_changes(&mut self, index: &SearchIndex) {
        let snapshot = index.table.get_snapshot();
        if snapshot.revision() == self.snapshot.revision() {
            return;
        }
        // Entries may have moved within the directory.
        self.pending_directories.extend(self.position.take().map(|(path, _)| path));
        let (records, mut dead_slots) = (index.data.read().records.clone(), Vec::new());
        snapshot.for_each_loaded_change(&self.snapshot, |change| {
            if let Some(old) = get_indexable_file(change.before) {
                let weight = estimate_weight(old.size());
                self.total_weight -= weight;
                if FileRecord::find(&records, old).is_some() {
                    dead_slots.push(old.slot());
                    self.live_weight -= weight;
                    self.dead_weight += weight;
                } else {
                    self.pending_weight = self.pending_weight.saturating_sub(weight);
                }
            }
            if let Some(new) = get_indexable_file(change.after) {
                self.total_weight += estimate_weight(new.size());
                self.pending_weight += estimate_weight(new.size());
                insert_parent(&mut self.pending_directories, change.path);
            }
        });
        drop(records);
        let mut data = index.data.write();
        for slot in dead_slots {
            Arc::make_mut(&mut data.records)[slot].version = Default::default();
        }
        self.snapshot = snapshot;
    }

    /// Empties the index, whose filters are valid only for the common n-grams that they were built with.
    fn start_over(&mut self, index: &SearchIndex, sample: SampleResult) {
        let mut data = index.data.write();
        let generations = data.generations.end..data.generations.end + 1;
        *data = IndexData { common_grams: Some(Arc::new(sample.common_grams)), generations, ..IndexData::default() };
        drop(data);
        let (snapshot, total_weight) = (self.snapshot.clone(), self.total_weight);
        // The sample counts as much as the whole tree, since the first files in path order are not representative.
        let prior_weight = total_weight as f64;
        let calibration = (prior_weight, prior_weight * sample.actual_weight / sample.estimated_weight);
        *self = Self { snapshot, total_weight, sampled_weight: total_weight, calibration, ..Self::default() };
        self.queue_unindexed_files(&[]);
    }

    fn remove_dead_blocks(&mut self, index: &SearchIndex) {
        let data = &mut *index.data.write();
        let has_more = data.filters.remove_dead_blocks(|block| FileRecord::is_live(&data.records, block));
        self.reservation.try_resize(data.size_bytes());
        if !has_more {
            self.dead_weight = 0;
            if std::mem::take(&mut self.is_partial) {
                self.queue_unindexed_files(&data.records);
            }
        }
    }

    fn queue_unindexed_files(&mut self, records: &[FileRecord]) {
        self.pending_weight = self.total_weight - self.live_weight;
        self.snapshot.for_each_loaded_change(&Snapshot::empty(), |change| {
            if get_indexable_file(change.after).is_some_and(|file| FileRecord::find(records, file).is_none()) {
                insert_parent(&mut self.pending_directories, change.path);
            }
        });
    }

    fn take_position(&mut self) -> Option<(PathBuf, usize)> {
        self.position.take().or_else(|| Some((self.pending_directories.pop_first()?, 0)))
    }

    fn create_batch(&mut self, index: &SearchIndex, path: PathBuf, first_index: usize) -> Option<Batch> {
        let directory = self.snapshot.find_loaded(&path)?.local_directory()?.clone();
        let data = index.data.read();
        let free_bits = 8.0 * index.max_bytes.saturating_sub(data.size_bytes()) as f64;
        let density = self.choose_density(free_bits, 8.0 * index.max_bytes as f64);
        let (mut entry_indexes, mut batch_weight) = (Vec::new(), 0);
        for (entry_index, entry) in directory.entries().iter().enumerate().skip(first_index) {
            if batch_weight >= BATCH_WEIGHT {
                self.position = Some((path.clone(), entry_index));
                break;
            }
            let Some(file) = get_indexable_file(EntryState::Present(entry)) else { continue };
            if FileRecord::find(&data.records, file).is_some() {
                continue;
            }
            let weight = estimate_weight(file.size());
            self.pending_weight = self.pending_weight.saturating_sub(weight);
            if (batch_weight + weight) as f64 * density + MIN_FREE_BITS > free_bits {
                self.is_partial = true;
                continue;
            }
            entry_indexes.push(entry_index);
            // Opening a file has a cost of its own.
            batch_weight += weight.max(BATCH_WEIGHT / 100);
        }
        let common_grams = data.common_grams.clone().filter(|_| !entry_indexes.is_empty())?;
        Some(Batch { path, directory, entry_indexes, common_grams, density })
    }

    /// Spreads the free memory evenly over the files yet to index.
    fn choose_density(&self, free_bits: f64, max_bits: f64) -> f64 {
        let usable_bits = (free_bits - RESERVE_SHARE * max_bits).max(free_bits / 3.0);
        let expected_weight = self.pending_weight as f64 * self.calibration.1 / self.calibration.0.max(1.0);
        (usable_bits / (expected_weight + 1.0)).clamp(MIN_DENSITY, MAX_DENSITY)
    }
}

pub fn get_indexable_file(state: EntryState<'_>) -> Option<&TableEntry> {
    let EntryState::Present(entry) = state else { return None };
    (entry.kind() == FileType::RegularFile && entry.size() <= MAX_FILE_BYTES).then_some(entry)
}

fn insert_parent(directories: &mut BTreeSet<PathBuf>, path: &Path) {
    // Files arrive in path order, so this is usually the last directory.
    if let Some(parent) = path.parent()
        && directories.last().is_none_or(|last| last.as_os_str() != parent.as_os_str())
    {
        directories.insert(parent.to_owned());
    }
}
