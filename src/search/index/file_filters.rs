//! Reads one file for the index, and builds a Bloom filter for each of its blocks. Runs on idle search threads.

use std::fs::File;

use kiwi_threads::PoolHandle;

use super::filter_store::{Block, GramFilter};
use super::grams::{GramSet, extract_text_grams};
use crate::search::lines::{ContentKind, MAX_LINE_BYTES, decode_lossily};
use crate::text::{Codec, TextError, TextReader, count_line_feeds};
use crate::workspace::TableEntry;

pub const BLOCK_BYTES: u64 = 64 << 10;
/// Opening a file takes about as long as searching this many bytes.
const OPEN_COST_BYTES: f64 = 10_000.0;
/// The cost of a typical block in bytes, divided by its number of n-grams.
const TYPICAL_BYTES_PER_GRAM: f64 = 16.0;
/// With fewer bits per n-gram, a second hash function fills the filter too much.
const MIN_DENSITY_FOR_TWO_HASHES: f64 = 2.2;

pub struct FileFilters {
    pub content: ContentKind,
    pub filters: Vec<(Block, GramFilter)>,
    /// The sum of [`compute_weight`] over the blocks.
    pub weight: f64,
}

/// Why a file was not indexed.
pub enum Omission {
    /// It is unreadable, growing, or has an overlong line. Searches scan it until it changes.
    Unsuitable,
    /// A request needs the thread.
    Preempted,
}

pub struct FilterBuilder<'a> {
    pub common_grams: &'a GramSet,
    pub scratch_set: GramSet,
    /// Filter bits per unit of weight.
    pub density: f64,
    pub pool: &'a PoolHandle,
}

impl FilterBuilder<'_> {
    /// Reads `file` exactly as a search in UTF-8 does.
    pub fn build_filters(&mut self, file: &File, entry: &TableEntry) -> Result<FileFilters, Omission> {
        let mut reader = TextReader::new(file, entry.size(), Codec::UTF_8).map_err(|_| Omission::Unsuitable)?;
        let mut result = FileFilters { content: ContentKind::Text, filters: Vec::new(), weight: 0.0 };
        // The offsets of decoded text are not those of the file.
        let has_file_offsets = reader.codec().is_utf_8();
        let (slot, version, offset) = (entry.slot() as u32, entry.version().0 as u32, reader.bytes_consumed() as u32);
        let mut block = Block { slot, version, offset, length: 0, preceding_line_count: 0, line_count: 0 };
        loop {
            if self.pool.has_waiting_job() {
                return Err(Omission::Preempted);
            }
            let (lines, is_last) = reader.peek(MAX_LINE_BYTES).map_err(|_| Omission::Unsuitable)?;
            if lines.is_empty() {
                break;
            }
            let length = find_block_length(lines);
            let text = match decode_lossily(&lines[..length], &mut result.content) {
                Err(TextError::HasNul) => {
                    let content = ContentKind::for_file_with_nul(file);
                    return Ok(FileFilters { content, filters: Vec::new(), weight: 0.0 });
                }
                Ok(text) if is_last || text.ends_with('\n') => text,
                _ => return Err(Omission::Unsuitable),
            };
            let grams = extract_text_grams(&text, self.common_grams, &mut self.scratch_set);
            let weight = compute_weight(length as f64, grams.len() as f64);
            let hash_count = if self.density < MIN_DENSITY_FOR_TWO_HASHES { 1 } else { 2 };
            let filter = GramFilter::new(&grams, (weight * self.density) as usize, hash_count);
            let is_whole_file = is_last && result.filters.is_empty() && length == lines.len();
            block.line_count = if is_whole_file { 0 } else { count_line_feeds(text.as_bytes()) as u32 };
            let is_addressable = has_file_offsets && !is_whole_file && !reader.has_cr_line_endings();
            block.length = if is_addressable { length as u32 } else { 0 };
            result.filters.push((block, filter));
            result.weight += weight;

            reader.advance(length);
            block.offset += length as u32;
            block.preceding_line_count += block.line_count;
            // Decoding expands UTF-16 by at most a half.
            if u64::from(block.offset) > 2 * entry.size() {
                return Err(Omission::Unsuitable);
            }
        }
        if !reader.decoded_cleanly() {
            result.content = ContentKind::InvalidText;
        }
        Ok(result)
    }
}

/// Predicts the weight of a file from its size. In source code, the distinct n-grams of a block grow with about the
/// 3/4 power of its size.
pub fn estimate_weight(size_bytes: u64) -> u64 {
    let block_count = (size_bytes / BLOCK_BYTES).max(1) as f64;
    let block_bytes = size_bytes as f64 / block_count;
    (block_count * compute_weight(block_bytes, (block_bytes * block_bytes.sqrt()).sqrt())) as u64
}

/// A block's share of the index: its number of n-grams, adjusted by what a false positive costs for each of them.
pub fn compute_weight(size_bytes: f64, gram_count: f64) -> f64 {
    let bytes_per_gram = (size_bytes + OPEN_COST_BYTES) / (gram_count + 1.0);
    (gram_count + 1.0) * (bytes_per_gram / TYPICAL_BYTES_PER_GRAM).sqrt().sqrt()
}

/// Returns the length of the first block of `lines`. It avoids leaving a short block.
fn find_block_length(lines: &[u8]) -> usize {
    let min_length = BLOCK_BYTES as usize;
    if lines.len() < min_length + min_length / 2 {
        return lines.len();
    }
    memchr::memchr(b'\n', &lines[min_length..]).map_or(lines.len(), |index| min_length + index + 1)
}
