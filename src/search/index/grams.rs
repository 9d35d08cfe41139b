//! Extracts the n-grams by which the index knows a text. Runs on search threads.
//!
//! An n-gram is three to six consecutive bytes of one line, after case folding. Only the shortest rare ones are
//! indexed: a common n-gram rejects few blocks, so the index spends no bit on it and uses its extensions instead. One
//! of six bytes always counts as rare, so that a frequent identifier still rejects the blocks that lack it.
//! Whether an n-gram is selected depends on nothing but its own bytes, so every n-gram of a literal is also one of
//! each text that contains the literal. For the same reason the folding need not be that of the regex engine.

use std::borrow::Cow;

/// A hash of an n-gram, which is less than `GRAM_ID_COUNT`.
pub type GramId = u32;

const GRAM_ID_BITS: u32 = 19;
const GRAM_ID_COUNT: usize = 1 << GRAM_ID_BITS;
pub const MIN_GRAM_BYTES: usize = 3;
/// The number of n-gram lengths.
const LENGTH_COUNT: usize = 4;
/// An n-gram is common if at least this percentage of the sampled blocks contains it.
const COMMON_PERCENT: usize = 7;
const MIN_COMMON_COUNT: usize = 4;
/// The n-grams of this many bytes are selected before their duplicates are removed.
const CHUNK_BYTES: usize = 1024;

/// For each byte: its lower case, and the mask that clears the window at a line feed.
static BYTE_TABLE: [(u8, i8); 256] = {
    let (mut table, mut byte) = ([(0, 0); 256], 0);
    while byte < 256 {
        if byte != b'\n' as usize {
            table[byte] = ((byte as u8).to_ascii_lowercase(), -1);
        }
        byte += 1;
    }
    table
};

pub struct GramSet(Box<[u64; GRAM_ID_COUNT / 64]>);

impl GramSet {
    pub const SIZE_BYTES: usize = GRAM_ID_COUNT / 8;

    pub fn new() -> Self {
        Self(Box::new([0; GRAM_ID_COUNT / 64]))
    }

    /// Returns the set of all n-grams of `text`.
    #[cfg(fuzzing)]
    pub fn from_text(text: &str) -> Self {
        let (mut set, mut window) = (Self::new(), Window::default());
        for id in fold_non_ascii(text).bytes().flat_map(|byte| window.push(byte)) {
            set.insert(id);
        }
        set
    }

    #[inline(always)]
    fn get_bit(&self, id: GramId) -> u64 {
        self.0[id as usize % GRAM_ID_COUNT / 64] >> (id % 64) & 1
    }

    #[inline(always)]
    fn insert(&mut self, id: GramId) {
        self.0[id as usize % GRAM_ID_COUNT / 64] |= 1 << (id % 64);
    }
}

/// The last bytes of the current line.
#[derive(Default)]
struct Window {
    /// The latest byte is the least significant. Zeros precede the start of the line.
    bytes: u64,
    /// How many of the n-grams that end at the previous byte are common, counted from the shortest.
    previous_common_count: usize,
}

impl Window {
    /// Returns the ids of the n-grams that end at `byte`, shortest first.
    #[inline(always)]
    fn push(&mut self, byte: u8) -> [GramId; LENGTH_COUNT] {
        let (lower_case, line_mask) = BYTE_TABLE[usize::from(byte)];
        self.bytes = (self.bytes << 8 | u64::from(lower_case)) & line_mask as u64;
        [self.hash_suffix(3), self.hash_suffix(4), self.hash_suffix(5), self.hash_suffix(6)]
    }

    #[inline(always)]
    fn hash_suffix(&self, length: u32) -> GramId {
        ((self.bytes & ((1 << (8 * length)) - 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - GRAM_ID_BITS)) as GramId
    }

    /// Returns the shortest rare n-gram that ends at `byte`, and whether it is selected: whether no shorter n-gram
    /// within it is rare. This runs for each indexed byte, so it has no branch.
    #[inline(always)]
    fn select(&mut self, byte: u8, common_grams: &GramSet) -> (GramId, bool) {
        let ids = self.push(byte);
        let common_3 = common_grams.get_bit(ids[0]);
        let common_4 = common_3 & common_grams.get_bit(ids[1]);
        let common_5 = common_4 & common_grams.get_bit(ids[2]);
        let common_count = (common_3 + common_4 + common_5) as usize;
        let is_selected = common_count <= self.previous_common_count;
        self.previous_common_count = common_count;
        (ids[common_count % LENGTH_COUNT], is_selected)
    }
}

/// Returns the n-grams that every text with `folded_literal` has.
pub fn extract_literal_grams(folded_literal: &str, common_grams: &GramSet) -> Vec<GramId> {
    let (mut window, mut ids) = (Window::default(), Vec::new());
    for (index, byte) in folded_literal.bytes().enumerate() {
        // An n-gram that starts before the literal is unknown.
        if let (id, true) = window.select(byte, common_grams)
            && index + 1 >= MIN_GRAM_BYTES + window.previous_common_count
        {
            ids.push(id);
        }
    }
    ids
}

/// Returns the distinct n-grams of `text`. `seen` is scratch space, which is empty before and after.
pub fn extract_text_grams(text: &str, common_grams: &GramSet, seen: &mut GramSet) -> Vec<GramId> {
    let (mut window, mut ids, mut chunk_ids) = (Window::default(), Vec::new(), [0; CHUNK_BYTES]);
    for chunk in fold_non_ascii(text).as_bytes().chunks(CHUNK_BYTES) {
        let mut selected_count = 0;
        for &byte in chunk {
            let (id, is_selected) = window.select(byte, common_grams);
            chunk_ids[selected_count % CHUNK_BYTES] = id;
            selected_count += usize::from(is_selected);
        }
        let mut new_count = 0;
        for index in 0..selected_count {
            let id = chunk_ids[index % CHUNK_BYTES];
            chunk_ids[new_count % CHUNK_BYTES] = id;
            new_count += 1 - seen.get_bit(id) as usize;
            seen.insert(id);
        }
        ids.extend_from_slice(&chunk_ids[..new_count]);
    }
    for &id in &ids {
        seen.0[id as usize / 64] = 0;
    }
    ids
}

/// Finds the common n-grams in a sample of blocks.
pub struct GramCounter {
    /// For each id: the number of blocks that have it, and the last of them.
    counts: Vec<(u8, u8)>,
    block_count: u8,
}

impl GramCounter {
    pub const MAX_BLOCKS: usize = u8::MAX as usize;

    pub fn new() -> Self {
        Self { counts: vec![(0, 0); GRAM_ID_COUNT], block_count: 0 }
    }

    /// Blocks after the first `MAX_BLOCKS` count as one.
    pub fn add_block(&mut self, text: &str) {
        self.block_count = self.block_count.saturating_add(1);
        let mut window = Window::default();
        for byte in fold_non_ascii(text).bytes() {
            for &id in &window.push(byte)[..LENGTH_COUNT - 1] {
                let (count, last_block) = &mut self.counts[id as usize];
                *count += u8::from(*last_block != self.block_count);
                *last_block = self.block_count;
            }
        }
    }

    pub fn find_common_grams(&self) -> GramSet {
        // Hash collisions add about the mean to each count.
        let mean_count = self.counts.iter().map(|&(count, _)| usize::from(count)).sum::<usize>() / GRAM_ID_COUNT;
        let min_count = mean_count + (usize::from(self.block_count) * COMMON_PERCENT / 100).max(MIN_COMMON_COUNT);
        let mut common_grams = GramSet::new();
        for (id, &(count, _)) in self.counts.iter().enumerate() {
            if usize::from(count) >= min_count {
                common_grams.insert(id as GramId);
            }
        }
        common_grams
    }
}

/// Maps the characters that differ only in case to one of them.
pub fn fold_case(character: char) -> char {
    if character.is_ascii() {
        return character.to_ascii_lowercase();
    }
    let upper = character.to_uppercase();
    let upper = if upper.len() == 1 { upper.last().unwrap_or(character) } else { character };
    upper.to_lowercase().next().unwrap_or(upper)
}

fn fold_non_ascii(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let mut folded = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        if line.is_ascii() {
            folded.push_str(line);
        } else {
            folded.extend(line.chars().map(fold_case));
        }
    }
    folded.into()
}
