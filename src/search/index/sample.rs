//! Reads a sample of the workspace's blocks, to learn which n-grams are common and how many others there are.
//! Runs on idle search threads.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::builder::get_indexable_file;
use super::file_filters::{BLOCK_BYTES, compute_weight, estimate_weight};
use super::grams::{GramCounter, GramSet, extract_text_grams};
use crate::workspace::{DirectoryReader, FileTable, Snapshot, TableEntry};

pub struct Sample {
    /// For each block: a directory, a file in it, and an offset.
    blocks: Vec<(PathBuf, TableEntry, u64)>,
    next_index: usize,
    counter: GramCounter,
    /// Set after the first pass over the blocks, which finds the common n-grams. The second one adds up the weights.
    result: Option<SampleResult>,
}

pub struct SampleResult {
    pub common_grams: GramSet,
    pub estimated_weight: f64,
    pub actual_weight: f64,
}

impl Sample {
    /// Chooses blocks at equal distances in path order.
    pub fn new(snapshot: &Snapshot) -> Self {
        let count_blocks = |file: &TableEntry| (file.size() / BLOCK_BYTES).max(1);
        let mut block_count = 0;
        snapshot.for_each_loaded_change(&Snapshot::empty(), |change| {
            block_count += get_indexable_file(change.after).map_or(0, count_blocks);
        });
        let distance = block_count.div_ceil(GramCounter::MAX_BLOCKS as u64).max(1);
        let (mut blocks, mut block_index) = (Vec::new(), 0);
        snapshot.for_each_loaded_change(&Snapshot::empty(), |change| {
            let (Some(file), Some(directory)) = (get_indexable_file(change.after), change.path.parent()) else {
                return;
            };
            while block_index < count_blocks(file) {
                blocks.push((directory.to_owned(), file.clone(), block_index * BLOCK_BYTES));
                block_index += distance;
            }
            block_index -= count_blocks(file);
        });
        Self { blocks, next_index: 0, counter: GramCounter::new(), result: None }
    }

    /// Reads one block. Returns the result once every block has been read twice.
    pub fn read_next_block(&mut self, table: &'static FileTable) -> Option<SampleResult> {
        let Some((directory, entry, offset)) = self.blocks.get(self.next_index) else {
            let result = self.result.take();
            if result.is_none() {
                let common_grams = self.counter.find_common_grams();
                self.result = Some(SampleResult { common_grams, estimated_weight: 1.0, actual_weight: 1.0 });
                self.next_index = 0;
            }
            return result;
        };
        self.next_index += 1;
        let mut bytes = vec![0; entry.size().min(BLOCK_BYTES) as usize];
        let file = DirectoryReader::open(table, directory)?.open_file(entry)?;
        file.read_exact_at(&mut bytes, *offset).ok()?;
        let text = (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes));
        if let Some(result) = &mut self.result {
            result.estimated_weight += estimate_weight(bytes.len() as u64) as f64;
            let grams = extract_text_grams(&text?, &result.common_grams, &mut GramSet::new());
            result.actual_weight += compute_weight(bytes.len() as f64, grams.len() as f64);
        } else {
            self.counter.add_block(&text?);
        }
        None
    }
}
