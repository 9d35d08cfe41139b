//! Caches the counters of whole directories, so that a search visits only the directories that contain candidates and
//! still reports what a scan would. Used on search threads.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::counters::SearchCounters;
use crate::protocol::search::SearchInFiles;
use crate::util::memory::Reservation;

/// The number of parameter sets whose summaries are kept, and the memory for each.
const MAX_KEYS: usize = 4;
const MAX_BYTES_PER_KEY: usize = 4 << 20;

/// The parameters that determine the counters of a search without matches.
#[derive(PartialEq, Eq)]
pub struct SummaryKey {
    root: PathBuf,
    include_globs: Vec<String>,
    exclude_globs: Vec<String>,
    exclude_dir_names: Vec<String>,
    include_hidden: bool,
    respect_gitignore: bool,
    max_file_size_bytes: u64,
    max_pruned_dirs: u64,
}

/// The counters of a subtree in which every selected file is indexed.
pub struct Summary {
    /// The revision of the directory.
    pub revision: u64,
    /// A generation of the index that contains all those files.
    pub generation: u64,
    pub contents: SubtreeContents,
}

#[derive(Default)]
pub struct SubtreeContents {
    pub counters: SearchCounters,
    /// If there is a symlink, whose target may be anywhere: the revision of the whole table.
    pub table_revision: Option<u64>,
    /// The slots of the selected files that symlinks point to.
    pub target_slots: Vec<usize>,
}

/// The most recently used key is first.
#[derive(Default)]
pub struct SummaryCache(Mutex<VecDeque<(SummaryKey, Arc<Summaries>)>>);

/// The summaries for one key.
#[derive(Default)]
pub struct Summaries(Mutex<SummaryMap>);

#[derive(Default)]
struct SummaryMap {
    by_slot: BTreeMap<usize, Arc<Summary>>,
    size_bytes: usize,
    reservation: Reservation,
}

impl SummaryKey {
    pub fn new(request: &SearchInFiles, root: PathBuf) -> Self {
        Self {
            root,
            include_globs: request.include_globs.clone(),
            exclude_globs: request.exclude_globs.clone(),
            exclude_dir_names: request.exclude_dir_names.clone(),
            include_hidden: request.include_hidden,
            respect_gitignore: request.respect_gitignore,
            max_file_size_bytes: request.max_file_size_bytes,
            max_pruned_dirs: request.max_pruned_dirs,
        }
    }
}

impl SummaryCache {
    pub fn get_summaries(&self, key: SummaryKey) -> Arc<Summaries> {
        let mut entries = self.0.lock();
        let index = entries.iter().position(|(other_key, _)| *other_key == key);
        let summaries = index.and_then(|index| entries.remove(index)).map_or_default(|(_, summaries)| summaries);
        entries.push_front((key, summaries.clone()));
        entries.truncate(MAX_KEYS);
        summaries
    }
}

impl Summaries {
    /// Returns the summary of the directory in `slot`, if it is valid for these states of the table and the index.
    pub fn find(
        &self,
        slot: usize,
        revision: u64,
        table_revision: Option<u64>,
        generations: Range<u64>,
    ) -> Option<Arc<Summary>> {
        let summary = self.0.lock().by_slot.get(&slot)?.clone();
        let has_current_targets =
            summary.contents.table_revision.is_none() || summary.contents.table_revision == table_revision;
        (summary.revision == revision && has_current_targets && generations.contains(&summary.generation))
            .then_some(summary)
    }

    /// At the memory limit, this discards all summaries. Those of larger subtrees are inserted later, and save more.
    pub fn insert(&self, slot: usize, summary: Arc<Summary>) {
        let get_bytes = |summary: &Summary| {
            size_of::<Summary>()
                + summary.contents.counters.estimate_heap_bytes()
                + size_of_val(&summary.contents.target_slots[..])
        };
        let map = &mut *self.0.lock();
        map.size_bytes += get_bytes(&summary);
        if let Some(replaced) = map.by_slot.insert(slot, summary) {
            map.size_bytes -= get_bytes(&replaced);
        }
        if map.size_bytes > MAX_BYTES_PER_KEY || !map.reservation.try_resize(map.size_bytes) {
            *map = SummaryMap::default();
        }
    }
}
