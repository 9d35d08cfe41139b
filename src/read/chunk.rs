//! The `chunk` mode of `read_file`: a byte range, aligned to character boundaries. Runs on the file pool.

use super::excerpt::{Excerpt, LineEndings, RetainedPart};
use super::{MEMORY_PURPOSE, ReadOperation, ViewResult};
use crate::bail;
use crate::protocol::reads::{Chunk, Limit, View};
use crate::text::TextError;
use crate::util::memory::{Reservation, reserve};

/// How far before a chunk the search for a character boundary starts. A multiple of every code unit size.
const LOOKBEHIND_BYTES: u64 = 4096;
const MAX_CHAR_BYTES: u64 = 4;

/// Whole characters of the file, not yet decoded.
#[derive(Default)]
pub(super) struct AlignedBytes {
    pub start_offset: u64,
    pub bytes: Vec<u8>,
    /// Covers `bytes` and their decoded text.
    _reservation: Reservation,
}

impl ReadOperation<'_> {
    pub(super) fn read_chunk(&self) -> ViewResult {
        if self.request.max_bytes == 0 {
            bail!("`max_bytes` is 0. Set it to 1 or more.");
        }
        let requested_start = self.request.start_byte;
        let size_bytes = self.measure_size()?;
        let requested_bytes = self.request.max_bytes.min((self.max_chars as u64 + 1) * MAX_CHAR_BYTES);
        let aligned = if requested_start < size_bytes {
            self.read_aligned(requested_start, (requested_start + requested_bytes).min(size_bytes))?
        } else {
            AlignedBytes { start_offset: requested_start, ..AlignedBytes::default() }
        };
        let start_byte = aligned.start_offset;
        let bom_bytes = (self.codec.bom().len().saturating_sub(start_byte as usize)).min(aligned.bytes.len());
        let text = self.codec.decode(&aligned.bytes[bom_bytes..])?;
        let excerpt = Excerpt::new(
            text.into_owned(),
            LineEndings::Preserved,
            self.max_chars,
            self.max_payload_bytes,
            RetainedPart::Start,
        );
        let is_truncated = excerpt.is_truncated;
        let content = excerpt.into_content(None)?;
        let returned_bytes = if is_truncated {
            bom_bytes + self.codec.measure_source_bytes(content.as_bytes())
        } else {
            aligned.bytes.len()
        };
        let end_byte = start_byte + returned_bytes as u64;
        let chunk = Chunk {
            start_byte,
            end_byte,
            returned_bytes: returned_bytes as u64,
            total_bytes: size_bytes,
            out_of_range: end_byte >= size_bytes,
            content,
        };
        Ok((View::Chunk(chunk), is_truncated.then_some(Limit::Chars)))
    }

    /// Reads from `start` to `end`, after moving both forward to a character boundary.
    pub(super) fn read_aligned(&self, start: u64, end: u64) -> Result<AlignedBytes, TextError> {
        let base = start.saturating_sub(LOOKBEHIND_BYTES) / MAX_CHAR_BYTES * MAX_CHAR_BYTES;
        let end_index = (end.max(start) - base) as usize;
        let reservation = reserve(end_index * if self.codec.is_utf_8() { 2 } else { 4 }, MEMORY_PURPOSE)?;
        let mut bytes = self.content.source.read_range(base, end_index + 2 * MAX_CHAR_BYTES as usize)?;
        // A file that starts inside a character is invalid, and must fail to decode.
        let start_index = if start == 0 { 0 } else { self.codec.find_next_boundary(&bytes, (start - base) as usize) };
        bytes.truncate(self.codec.find_next_boundary(&bytes, end_index));
        bytes.drain(..start_index.min(bytes.len()));
        Ok(AlignedBytes { start_offset: base + start_index as u64, bytes, _reservation: reservation })
    }
}
