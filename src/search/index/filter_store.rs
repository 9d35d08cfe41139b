//! Stores the filters of all indexed blocks. Filters of one width are transposed in groups of 64, so that one memory
//! access tests an n-gram against 64 blocks. Runs on search threads.

use std::collections::BTreeMap;

use super::grams::GramId;
use super::planner::Query;

const GROUP_SIZE: usize = u64::BITS as usize;
const MIN_WIDTH: usize = 256;
/// Odd multipliers, one for each hash function.
const HASH_MULTIPLIERS: [u32; 2] = [0x9e37_79b1, 0x85eb_ca6b];
/// The probes for this many n-grams do not wait for each other's cache misses.
const GRAMS_PER_BATCH: usize = 3;

/// A run of whole lines in one version of a file.
#[derive(Clone, Copy)]
pub struct Block {
    pub slot: u32,
    /// The low bits of the file's version. A collision only adds a candidate.
    pub version: u32,
    pub offset: u32,
    /// 0 if the block cannot be read apart from the rest of the file.
    pub length: u32,
    /// The number of line feeds before the block and in it, if `length` is not 0.
    pub preceding_line_count: u32,
    pub line_count: u32,
}

/// A Bloom filter of the n-grams of one block.
pub struct GramFilter {
    words: Box<[u64]>,
    hash_count: usize,
}

impl GramFilter {
    /// `width` is rounded to three significant bits, so that many filters share it.
    pub fn new(grams: &[GramId], width: usize, hash_count: usize) -> Self {
        let width = width.max(MIN_WIDTH);
        let step = 1 << (width.ilog2() - 2);
        let width = (width + step / 2) / step * step;
        let mut words = vec![0; width / 64];
        for &multiplier in &HASH_MULTIPLIERS[..hash_count] {
            for &gram in grams {
                let index = get_bit_index(gram, multiplier, width);
                words[index / 64] |= 1 << (index % 64);
            }
        }
        Self { words: words.into(), hash_count }
    }

    pub fn width(&self) -> usize {
        self.words.len() * 64
    }

    pub fn contains_all(&self, grams: &[GramId]) -> bool {
        let is_set = |index: usize| self.words[index / 64] >> (index % 64) & 1 == 1;
        let multipliers = &HASH_MULTIPLIERS[..self.hash_count];
        grams.iter().all(|&gram| multipliers.iter().all(|&factor| is_set(get_bit_index(gram, factor, self.width()))))
    }
}

#[derive(Default)]
pub struct FilterStore {
    /// By width and number of hash functions.
    classes: BTreeMap<(usize, usize), FilterClass>,
    size_bytes: usize,
}

#[derive(Default)]
struct FilterClass {
    groups: Vec<FilterGroup>,
    /// Fewer than `GROUP_SIZE` filters, which are not transposed, so that a small index has no unused bits.
    staged: Vec<(Block, GramFilter)>,
}

struct FilterGroup {
    /// Bit `i` of row `r` is bit `r` of the filter of `blocks[i]`.
    rows: Box<[u64]>,
    blocks: Box<[Block]>,
}

impl FilterStore {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn get_entry_bytes(width: usize) -> usize {
        width / 8 + size_of::<Block>()
    }

    pub fn insert(&mut self, block: Block, filter: GramFilter) {
        self.size_bytes += Self::get_entry_bytes(filter.width());
        self.classes.entry((filter.width(), filter.hash_count)).or_default().insert(block, filter);
    }

    /// Calls `visit` for each block whose filter satisfies `query`.
    pub fn for_each_candidate(&self, query: &Query<Vec<GramId>>, mut visit: impl FnMut(Block)) {
        for (&(_, hash_count), class) in &self.classes {
            for group in &class.groups {
                let mut bits =
                    query.evaluate(u64::MAX, &|grams, candidates| group.filter(grams, candidates, hash_count));
                while bits != 0 {
                    visit(group.blocks[bits.trailing_zeros() as usize]);
                    bits &= bits - 1;
                }
            }
            for (block, filter) in &class.staged {
                if query.evaluate(1, &|grams, candidates| candidates & u64::from(filter.contains_all(grams))) != 0 {
                    visit(*block);
                }
            }
        }
    }

    /// Removes the dead blocks of one group, or else all that are staged. Returns false in the latter case.
    pub fn remove_dead_blocks(&mut self, is_live: impl Fn(&Block) -> bool) -> bool {
        for (&(width, hash_count), class) in &mut self.classes {
            let count_live = |group: &FilterGroup| group.blocks.iter().filter(|block| is_live(block)).count();
            let has_many_dead = |group: &FilterGroup| count_live(group) < GROUP_SIZE - GROUP_SIZE / 16;
            let Some(index) = class.groups.iter().position(has_many_dead) else { continue };
            let group = class.groups.swap_remove(index);
            self.size_bytes -= (GROUP_SIZE - count_live(&group)) * Self::get_entry_bytes(width);
            for (block, words) in group.into_filters().filter(|(block, _)| is_live(block)) {
                class.insert(block, GramFilter { words: words.into(), hash_count });
            }
            return true;
        }
        for (&(width, _), class) in &mut self.classes {
            let dead_count = class.staged.extract_if(.., |(block, _)| !is_live(block)).count();
            self.size_bytes -= dead_count * Self::get_entry_bytes(width);
        }
        false
    }
}

impl FilterClass {
    fn insert(&mut self, block: Block, filter: GramFilter) {
        let width = filter.width();
        self.staged.push((block, filter));
        if self.staged.len() < GROUP_SIZE {
            return;
        }
        let mut rows = vec![0; width];
        for (word_index, matrix) in rows.as_chunks_mut().0.iter_mut().enumerate() {
            *matrix = std::array::from_fn(|index| self.staged[index].1.words[word_index]);
            transpose(matrix);
        }
        let blocks = self.staged.drain(..).map(|(block, _)| block).collect();
        self.groups.push(FilterGroup { rows: rows.into(), blocks });
    }
}

impl FilterGroup {
    /// Returns those of `candidates` whose filters have all of `grams`.
    fn filter(&self, grams: &[GramId], mut candidates: u64, hash_count: usize) -> u64 {
        for batch in grams.chunks(GRAMS_PER_BATCH) {
            if candidates == 0 {
                break;
            }
            for &multiplier in &HASH_MULTIPLIERS[..hash_count] {
                for &gram in batch {
                    candidates &= self.rows[get_bit_index(gram, multiplier, self.rows.len())];
                }
            }
        }
        candidates
    }

    fn into_filters(mut self) -> impl Iterator<Item = (Block, Vec<u64>)> {
        for matrix in self.rows.as_chunks_mut().0 {
            transpose(matrix);
        }
        (0..GROUP_SIZE)
            .map(move |index| (self.blocks[index], self.rows[index..].iter().step_by(GROUP_SIZE).copied().collect()))
    }
}

#[inline(always)]
fn get_bit_index(gram: GramId, multiplier: u32, width: usize) -> usize {
    ((u64::from(gram.wrapping_mul(multiplier)) * width as u64) >> 32) as usize
}

/// Transposes a bit matrix by swapping its off-diagonal quadrants, and then those of each quadrant.
fn transpose(matrix: &mut [u64; GROUP_SIZE]) {
    let (mut size, mut low_mask) = (32, 0xffff_ffffu64);
    while size > 0 {
        for rows in matrix.chunks_exact_mut(2 * size) {
            let (upper_rows, lower_rows) = rows.split_at_mut(size);
            for (upper, lower) in upper_rows.iter_mut().zip(lower_rows) {
                let difference = (*upper >> size ^ *lower) & low_mask;
                *upper ^= difference << size;
                *lower ^= difference;
            }
        }
        size /= 2;
        low_mask ^= low_mask << size;
    }
}
