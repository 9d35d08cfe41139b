//! The search index: a Bloom filter of the n-grams of each block of each file in the file table. It only selects the
//! files and blocks that may match, so a search returns what a scan would.
//!
//! It lives in memory, starts empty, and is built on idle search threads after the first tree search. Each record
//! carries the file's version from the table, so a changed file is scanned until it has been indexed again.

mod builder;
mod file_filters;
mod filter_store;
#[cfg(fuzzing)]
pub mod fuzzing;
mod grams;
mod planner;
mod sample;
mod walk;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(super) use filter_store::Block;
use kiwi_threads::PoolHandle;
use parking_lot::{Mutex, RwLock};
pub use planner::GramQuery;
pub use walk::{IndexedFile, IndexedWalk};

use self::builder::{Batch, IndexBuilder, Work};
use self::file_filters::{FilterBuilder, Omission};
use self::filter_store::FilterStore;
use self::grams::GramSet;
use super::lines::ContentKind;
use super::summaries::SummaryCache;
use crate::util::memory;
use crate::workspace::{DirectoryReader, FileTable, FileVersion, TableEntry};

/// More threads would finish sooner, but take more of the host's cores from the user.
const MAX_BUILDER_THREADS: usize = 2;

pub struct SearchIndex {
    table: &'static FileTable,
    /// 0 turns off the index, and the searches' use of the table.
    max_bytes: usize,
    data: RwLock<IndexData>,
    builder: Mutex<IndexBuilder>,
    builder_permits: [Mutex<()>; MAX_BUILDER_THREADS],
    /// Whether a unit of the builder's work is queued and has not started.
    is_scheduled: AtomicBool,
    pub(super) summaries: SummaryCache,
}

#[derive(Default)]
struct IndexData {
    /// By slot. A search keeps its own reference, so that the builder never waits for it.
    records: Arc<Vec<FileRecord>>,
    filters: FilterStore,
    /// `None` until the workspace has been sampled.
    common_grams: Option<Arc<GramSet>>,
    /// Each inserted file starts a generation. These are the ones since the index was last emptied.
    generations: Range<u64>,
}

#[derive(Clone, Copy, Default)]
struct FileRecord {
    /// The version that is indexed. The default matches no file.
    version: FileVersion,
    /// Set also for each directory above an indexed file.
    parent_slot: u32,
    content: ContentKind,
}

impl SearchIndex {
    /// The index takes at most `max_bytes`, and at most a quarter of the memory budget.
    pub fn new(table: &'static FileTable, max_bytes: usize) -> Self {
        Self {
            table,
            max_bytes: max_bytes.min(memory::get_limit() / 4),
            data: RwLock::default(),
            builder: Mutex::default(),
            builder_permits: Default::default(),
            is_scheduled: AtomicBool::new(false),
            summaries: SummaryCache::default(),
        }
    }

    /// Has an idle thread of `pool` catch up with the table, one unit at a time.
    fn schedule_update(&'static self, pool: &PoolHandle) {
        if self.max_bytes == 0 || self.is_scheduled.swap(true, Ordering::SeqCst) {
            return;
        }
        let unit_pool = pool.clone();
        if pool.submit_background(move || self.run_unit(&unit_pool)).is_err() {
            self.is_scheduled.store(false, Ordering::SeqCst);
        }
    }

    fn run_unit(&'static self, pool: &PoolHandle) {
        self.is_scheduled.store(false, Ordering::SeqCst);
        // If all permits are taken, their holders schedule the next unit.
        let Some(permit) = self.builder_permits.iter().find_map(Mutex::try_lock) else { return };
        let work = self.builder.lock().take_work(self);
        match work {
            Work::Finished => return,
            Work::Yielded => {}
            Work::Batch(batch) => {
                // Another thread can take the next batch meanwhile.
                self.schedule_update(pool);
                self.index_batch(&batch, pool);
            }
        }
        drop(permit);
        self.schedule_update(pool);
    }

    fn index_batch(&self, batch: &Batch, pool: &PoolHandle) {
        let Some(reader) = DirectoryReader::open(self.table, &batch.path) else { return };
        let mut filter_builder = FilterBuilder {
            common_grams: &batch.common_grams,
            scratch_set: GramSet::new(),
            density: batch.density,
            pool,
        };
        let (mut results, mut preempted_at) = (Vec::new(), None);
        for (position, &entry_index) in batch.entry_indexes.iter().enumerate() {
            let entry = &batch.directory.entries()[entry_index];
            let Some(file) = reader.open_file(entry) else { continue };
            match filter_builder.build_filters(&file, entry) {
                Ok(filters) => results.push((entry, filters)),
                Err(Omission::Unsuitable) => {}
                Err(Omission::Preempted) => {
                    preempted_at = Some(position);
                    break;
                }
            }
        }
        let mut builder = self.builder.lock();
        for (entry, filters) in results {
            builder.insert_file(self, batch, entry, filters);
        }
        if let Some(position) = preempted_at {
            builder.requeue(batch, position);
        }
    }
}

impl IndexData {
    fn size_bytes(&self) -> usize {
        GramSet::SIZE_BYTES + self.filters.size_bytes() + size_of_val(&self.records[..])
    }
}

impl FileRecord {
    fn find<'r>(records: &'r [Self], entry: &TableEntry) -> Option<&'r Self> {
        records.get(entry.slot()).filter(|record| record.version == entry.version())
    }

    fn is_live(records: &[Self], block: &Block) -> bool {
        records[block.slot as usize].version.0 as u32 == block.version
    }
}
