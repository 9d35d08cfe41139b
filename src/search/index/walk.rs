//! A tree walk that knows which files can match a query. Runs on search threads.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use kiwi_threads::PoolHandle;

use super::filter_store::Block;
use super::{FileRecord, GramQuery, SearchIndex};
use crate::error::Error;
use crate::search::lines::ContentKind;
use crate::workspace::{CheckedPath, FileVersion, RequestContext, TableEntry, TreeWalk};

/// Dropping it lets the index catch up with what the walk has found.
pub struct IndexedWalk {
    walk: TreeWalk,
    index: &'static SearchIndex,
    pool: PoolHandle,
    records: Arc<Vec<FileRecord>>,
    generations: Range<u64>,
    /// `None` if every file is a candidate.
    candidates: Option<Candidates>,
}

struct Candidates {
    /// A bit for each slot: set for a file that may match, and for each directory above one.
    slot_bits: Vec<u64>,
    /// The candidate blocks that can be read on their own, by slot and offset.
    blocks: Vec<Block>,
}

/// What the index knows about the current version of a file.
#[derive(Clone, Copy)]
pub struct IndexedFile {
    /// If an earlier walk returned the same version, the file's content has not changed since.
    #[cfg_attr(not(feature = "analysis-core"), expect(dead_code))]
    pub version: FileVersion,
    pub size: u64,
    pub content: ContentKind,
    /// False if the file's text, read as UTF-8 or by its BOM, has no match. Also false for a file with a NUL.
    pub may_match: bool,
}

impl IndexedWalk {
    /// Starts a walk in which every file may match, unless there is a `query`.
    pub fn new(
        root: &CheckedPath,
        respects_gitignore: bool,
        query: Option<&GramQuery>,
        index: &'static SearchIndex,
        context: &RequestContext,
    ) -> Result<Self, Error> {
        // The index is read before the table: a record that it lacks then belongs to no file of the walk's snapshot
        // that was indexed by this generation.
        let data = index.data.read();
        let (records, generations) = (data.records.clone(), data.generations.clone());
        let candidates = query.zip(data.common_grams.as_ref()).map(|(query, common_grams)| {
            let mut candidates = Candidates { slot_bits: vec![0; records.len().div_ceil(64)], blocks: Vec::new() };
            data.filters.for_each_candidate(&query.compile(common_grams), |block| candidates.insert(block, &records));
            candidates.blocks.sort_unstable_by_key(|block| (block.slot, block.offset));
            candidates
        });
        drop(data);
        let table = (index.max_bytes > 0).then_some(index.table);
        let walk = TreeWalk::new(root, respects_gitignore, table, context)?;
        Ok(Self { walk, index, pool: context.pool.clone(), records, generations, candidates })
    }

    /// Returns `None` unless the current entry is an indexed regular file.
    pub fn get_indexed_file(&self) -> Option<IndexedFile> {
        self.look_up(self.walk.table_entry()?)
    }

    pub(in crate::search) fn look_up(&self, entry: &TableEntry) -> Option<IndexedFile> {
        let FileRecord { version, content, .. } = *FileRecord::find(&self.records, entry)?;
        Some(IndexedFile { version, size: entry.size(), content, may_match: self.is_candidate(entry.slot()) })
    }

    /// For a directory's slot: whether an indexed file below it may match.
    pub(in crate::search) fn is_candidate(&self, slot: usize) -> bool {
        self.candidates.as_ref().is_none_or(|candidates| candidates.contains(slot))
    }

    /// Returns the blocks that contain every match of an indexed file, or `None` if it must be read whole.
    pub(in crate::search) fn get_candidate_blocks(&self, entry: &TableEntry) -> Option<Vec<Block>> {
        let blocks = &self.candidates.as_ref()?.blocks;
        let first_index = blocks.partition_point(|block| (block.slot as usize) < entry.slot());
        let count = blocks[first_index..].iter().take_while(|block| block.slot as usize == entry.slot()).count();
        (count > 0).then(|| blocks[first_index..][..count].to_vec())
    }

    /// The generations of the index whose files this walk knows.
    pub(in crate::search) fn generations(&self) -> Range<u64> {
        self.generations.clone()
    }
}

impl Candidates {
    fn insert(&mut self, block: Block, records: &[FileRecord]) {
        if !FileRecord::is_live(records, &block) {
            return;
        }
        if block.length > 0 {
            self.blocks.push(block);
        }
        let mut slot = block.slot as usize;
        while !self.contains(slot) {
            self.slot_bits[slot / 64] |= 1 << (slot % 64);
            slot = records[slot].parent_slot as usize;
        }
    }

    fn contains(&self, slot: usize) -> bool {
        self.slot_bits.get(slot / 64).is_some_and(|bits| bits >> (slot % 64) & 1 == 1)
    }
}

impl Deref for IndexedWalk {
    type Target = TreeWalk;

    fn deref(&self) -> &TreeWalk {
        &self.walk
    }
}

impl DerefMut for IndexedWalk {
    fn deref_mut(&mut self) -> &mut TreeWalk {
        &mut self.walk
    }
}

impl Drop for IndexedWalk {
    fn drop(&mut self) {
        // This spares the builder a copy of the records.
        self.records = Arc::default();
        self.index.schedule_update(&self.pool);
    }
}
