//! Moves forward through the lines of a document, in bulk or one at a time. Runs on the mutation thread.

use super::Document;
use crate::cancel::CancellationToken;
use crate::error::Error;
use crate::text::{LineEnding, TextError, TextReader, count_line_feeds};

/// Line feeds are counted in chunks of this size, which is far faster than finding each one.
const COUNTED_CHUNK_BYTES: usize = 2 << 10;

pub(super) struct Line<'l> {
    /// Without the line ending. A line longer than the scanner's `max_line_bytes` may be truncated to a prefix that is
    /// longer than that too.
    pub content: &'l [u8],
    pub ending: Option<LineEnding>,
}

pub(super) struct LineScanner<'s> {
    reader: TextReader<'s>,
    cancel: &'s CancellationToken,
    max_line_bytes: usize,
    line_count: u64,
    /// The index, from 0, of the next line.
    index: u64,
    content: Vec<u8>,
    last_ending: Option<LineEnding>,
}

impl<'s> LineScanner<'s> {
    pub fn new(document: &Document<'s>, max_line_bytes: usize) -> Result<Self, TextError> {
        Ok(Self {
            reader: document.open_reader()?,
            cancel: document.cancel,
            max_line_bytes,
            line_count: document.layout.line_count,
            index: 0,
            content: Vec::new(),
            last_ending: None,
        })
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    /// The most recent line ending that the scanner has moved past.
    pub fn last_ending(&self) -> Option<LineEnding> {
        self.last_ending
    }

    /// Moves to line `target_index`, or to the end, and passes the text before it to `visit`.
    pub fn copy_to(
        &mut self,
        target_index: u64,
        mut visit: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), TextError> {
        while self.index < target_index {
            self.cancel.check()?;
            let (block, _) = self.reader.peek(0)?;
            if block.is_empty() {
                self.index = self.line_count;
                break;
            }
            let (length, line_feed_count) = measure_lines(block, target_index - self.index);
            visit(&block[..length])?;
            self.last_ending = LineEnding::find_last(&block[..length]).or(self.last_ending);
            self.index += line_feed_count;
            self.reader.advance(length);
        }
        Ok(())
    }

    pub fn skip_to(&mut self, target_index: u64) -> Result<(), TextError> {
        self.copy_to(target_index, |_| Ok(()))
    }

    /// Returns `None` at the end of the document.
    pub fn read_line(&mut self) -> Result<Option<Line<'_>>, TextError> {
        if self.index >= self.line_count {
            return Ok(None);
        }
        self.cancel.check()?;
        self.content.clear();
        let mut ending = None;
        while ending.is_none() {
            let (block, _) = self.reader.peek(0)?;
            if block.is_empty() {
                break;
            }
            let length = memchr::memchr(b'\n', block).map_or(block.len(), |index| index + 1);
            let (content, block_ending) = LineEnding::split_off(&block[..length]);
            if self.content.len() <= self.max_line_bytes {
                self.content.extend_from_slice(content);
            }
            ending = block_ending;
            self.reader.advance(length);
        }
        self.index += 1;
        self.last_ending = ending.or(self.last_ending);
        Ok(Some(Line { content: &self.content, ending }))
    }
}

/// Returns the length and the line feed count of the first `max_line_count` lines of `block`.
fn measure_lines(block: &[u8], max_line_count: u64) -> (usize, u64) {
    let mut length = 0;
    let mut line_feed_count = 0;
    for chunk in block.chunks(COUNTED_CHUNK_BYTES) {
        let remaining_count = max_line_count - line_feed_count;
        let chunk_count = count_line_feeds(chunk);
        if chunk_count >= remaining_count {
            let last_line_feed = memchr::memchr_iter(b'\n', chunk).take(remaining_count as usize).last();
            return (length + last_line_feed.map_or(0, |index| index + 1), max_line_count);
        }
        line_feed_count += chunk_count;
        length += chunk.len();
    }
    (length, line_feed_count)
}
