//! Collects, truncates and numbers the lines that `read_file` returns. Runs on the file pool.

use std::ops::ControlFlow;

use super::MEMORY_PURPOSE;
use crate::error::Error;
use crate::protocol::json_len;
use crate::text::{count_line_feeds, count_lines, find_suffix_start, measure_prefix, push_numbered_line};
use crate::util::memory::{Reservation, reserve};

/// The maximum size of a line number and its separator.
const MAX_LINE_NUMBER_BYTES: usize = 24;
const MIN_LINE_NUMBER_WIDTH: usize = 6;
/// JSON escapes a control character as `\u0000`.
const MAX_JSON_EXPANSION: usize = 6;

/// Collects the start of a text that arrives in blocks.
pub struct PrefixCollector {
    text: String,
    remaining_chars: usize,
    reservation: Result<Reservation, Error>,
}

impl PrefixCollector {
    /// Collects enough to detect a text of more than `max_chars`, even if it consists of CRLFs.
    pub fn new(max_chars: usize, endings: LineEndings) -> Self {
        let remaining_chars = (max_chars + 2) * if endings == LineEndings::Preserved { 1 } else { 2 };
        Self { text: String::new(), remaining_chars, reservation: Ok(Reservation::default()) }
    }

    pub fn collect(&mut self, block: &str) -> ControlFlow<()> {
        let prefix = &block[..measure_prefix(block, self.remaining_chars)];
        if let Ok(reservation) = &mut self.reservation
            && let Err(error) = reservation.resize(self.text.len() + prefix.len(), MEMORY_PURPOSE)
        {
            self.reservation = Err(error);
            return ControlFlow::Break(());
        }
        self.remaining_chars -= bytecount::num_chars(prefix.as_bytes());
        self.text.push_str(prefix);
        if self.remaining_chars == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub fn finish(self) -> Result<(String, Reservation), Error> {
        Ok((self.text, self.reservation?))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineEndings {
    /// As in the file.
    Preserved,
    /// LF between the lines, and none after the last.
    Normalized,
}

/// The part of a text that survives truncation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RetainedPart {
    Start,
    End,
}

pub struct Excerpt {
    text: String,
    /// Includes a partial line.
    pub line_count: u64,
    pub is_truncated: bool,
}

impl Excerpt {
    pub fn new(
        mut text: String,
        endings: LineEndings,
        mut max_chars: usize,
        max_json_bytes: usize,
        retained: RetainedPart,
    ) -> Self {
        let has_lines = !text.is_empty();
        if endings == LineEndings::Normalized {
            if text.contains('\r') {
                text = text.replace("\r\n", "\n");
            }
            text.truncate(text.trim_suffix('\n').len());
        }
        let original_length = text.len();
        loop {
            match retained {
                RetainedPart::Start => text.truncate(measure_prefix(&text, max_chars)),
                RetainedPart::End => drop(text.drain(..find_suffix_start(&text, max_chars))),
            }
            if fits_in_message(&text, max_json_bytes) {
                break;
            }
            max_chars = max_chars * 3 / 4;
        }
        let is_truncated = text.len() < original_length;
        // Truncation at a line boundary would leave an empty line that the file does not have.
        if is_truncated && endings == LineEndings::Normalized {
            match retained {
                RetainedPart::Start if text.ends_with('\n') => drop(text.pop()),
                RetainedPart::End if text.starts_with('\n') => drop(text.remove(0)),
                _ => {}
            }
        }
        let line_count = match endings {
            LineEndings::Preserved => count_lines(&text),
            LineEndings::Normalized => count_line_feeds(text.as_bytes()) + u64::from(has_lines),
        };
        Self { text, line_count, is_truncated }
    }

    /// Returns the text, numbered from `first_line_number` if that is given.
    pub fn into_content(self, first_line_number: Option<u64>) -> Result<String, Error> {
        let Some(first_line_number) = first_line_number.filter(|_| self.line_count > 0) else { return Ok(self.text) };
        let line_feed_count = count_line_feeds(self.text.as_bytes());
        let width = (first_line_number + line_feed_count).to_string().len().max(MIN_LINE_NUMBER_WIDTH);
        let numbered_bytes = self.text.len() + (line_feed_count as usize + 1) * (width + '│'.len_utf8());
        let _reservation = reserve(numbered_bytes, MEMORY_PURPOSE)?;
        let mut numbered = String::with_capacity(numbered_bytes);
        let line_ends = memchr::memchr_iter(b'\n', self.text.as_bytes()).map(|index| index + 1);
        let mut start = 0;
        for (line_number, end) in (first_line_number..).zip(line_ends.chain([self.text.len()])) {
            push_numbered_line(&mut numbered, line_number, width, &self.text[start..end]);
            start = end;
        }
        Ok(numbered)
    }
}

fn fits_in_message(text: &str, max_json_bytes: usize) -> bool {
    let capacity = max_json_bytes.saturating_sub(count_line_feeds(text.as_bytes()) as usize * MAX_LINE_NUMBER_BYTES);
    text.len() * MAX_JSON_EXPANSION <= capacity || json_len(text) <= capacity
}
