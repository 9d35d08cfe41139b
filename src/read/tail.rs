//! The `tail` mode of `read_file`, which reads from the end of the file. Runs on the file pool.

use super::excerpt::{Excerpt, LineEndings, RetainedPart};
use super::{ReadOperation, ViewResult};
use crate::protocol::reads::{Extent, Limit, Lines, View};
use crate::text::{TextError, TextReader, contains_line_feed, count_line_feeds};

/// The lines of a larger file are not counted, so that the cost of a tail does not depend on the file's size.
const MAX_COUNTED_BYTES: u64 = 2_000_000;
const INITIAL_WINDOW_BYTES: u64 = 16 << 10;
/// Each window of a compressed file decompresses the whole file, so the first one is large.
const INITIAL_DECOMPRESSED_WINDOW_BYTES: u64 = 1 << 20;

/// The last lines of a file.
struct Suffix {
    text: String,
    bytes_read: u64,
    /// `text` contains all the requested lines, or the whole file.
    is_complete: bool,
}

impl ReadOperation<'_> {
    pub(super) fn read_tail(&self, reader: TextReader<'_>) -> ViewResult {
        let num_lines = self.require_num_lines()?;
        let size_bytes = self.measure_size()?;
        let Suffix { text, bytes_read, is_complete } = self.read_suffix(num_lines, size_bytes)?;
        let excerpt =
            Excerpt::new(text, LineEndings::Normalized, self.max_chars, self.max_payload_bytes, RetainedPart::End);
        let limit = if !is_complete && self.request.max_bytes_limit.is_some_and(|limit| bytes_read >= limit) {
            Some(Limit::Bytes)
        } else {
            (excerpt.is_truncated || !is_complete).then_some(Limit::Chars)
        };

        let total_lines = if size_bytes <= MAX_COUNTED_BYTES { Some(count_file_lines(reader)?) } else { None };
        let first_line = match total_lines {
            Some(total_lines) if excerpt.line_count > 0 => Some((total_lines + 1).saturating_sub(excerpt.line_count)),
            _ => None,
        };
        let first_line_number = if self.request.line_numbers { first_line } else { None };
        let lines = Lines {
            total_lines,
            returned_start_line: first_line,
            returned_end_line: total_lines,
            out_of_range: match total_lines {
                Some(total_lines) => total_lines < num_lines,
                None => limit.is_none() && excerpt.line_count < num_lines,
            },
            content: excerpt.into_content(first_line_number)?,
        };
        let extent = Extent::Tail { num_lines, bytes_read, line_numbers_applied: first_line_number.is_some() };
        Ok((View::Lines { lines, extent }, limit))
    }

    /// Doubles a window at the end of the file until it contains `num_lines` lines, or more than can be returned.
    fn read_suffix(&self, num_lines: u64, size_bytes: u64) -> Result<Suffix, TextError> {
        let text_start = self.codec.bom().len() as u64;
        let min_offset = size_bytes.saturating_sub(self.request.max_bytes_limit.unwrap_or(size_bytes)).max(text_start);
        let mut window_bytes =
            if self.content.is_decompressed { INITIAL_DECOMPRESSED_WINDOW_BYTES } else { INITIAL_WINDOW_BYTES };
        let mut has_cr_line_endings = None;
        loop {
            let offset = size_bytes.saturating_sub(window_bytes).max(min_offset);
            let window = self.read_aligned(offset, size_bytes)?;
            let mut text = String::new();
            let is_valid = self.codec.decoder().decode(&window.bytes, true, &mut text);
            if has_cr_line_endings.is_none() && text.contains('\r') && !text.contains('\n') {
                has_cr_line_endings = Some(!contains_line_feed(&*self.content.source, size_bytes, self.codec)?);
            }
            if has_cr_line_endings == Some(true) {
                text = text.replace('\r', "\n");
            }
            let preceding_line_feed =
                memchr::memrchr_iter(b'\n', text.trim_suffix('\n').as_bytes()).nth(num_lines as usize - 1);
            // CRLF counts as one character, so only twice the limit is certainly too long.
            let is_too_long = text.chars().count() > 2 * (self.max_chars + 2);
            if preceding_line_feed.is_none() && offset > min_offset && !is_too_long {
                window_bytes *= 2;
                continue;
            }
            text.drain(..preceding_line_feed.map_or(0, |index| index + 1));
            if text.contains('\0') {
                return Err(TextError::HasNul);
            }
            if !is_valid && text.contains(char::REPLACEMENT_CHARACTER) {
                return Err(TextError::Undecodable(self.codec));
            }
            let is_complete = preceding_line_feed.is_some() || offset == text_start;
            return Ok(Suffix { text, bytes_read: size_bytes.saturating_sub(offset), is_complete });
        }
    }
}

fn count_file_lines(mut reader: TextReader<'_>) -> Result<u64, TextError> {
    let mut line_feed_count = 0;
    let mut is_inside_line = false;
    while let (block @ [.., last_byte], _) = reader.peek(0)? {
        line_feed_count += count_line_feeds(block);
        is_inside_line = *last_byte != b'\n';
        let length = block.len();
        reader.advance(length);
    }
    Ok(line_feed_count + u64::from(is_inside_line))
}
