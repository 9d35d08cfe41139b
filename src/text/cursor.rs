//! Advances through the lines of a text file within scan limits, and validates them. Runs on pool threads.

use std::ops::ControlFlow;

use kiwi_threads::PoolHandle;

use super::{Codec, TextError, TextReader, count_line_feeds};
use crate::protocol::reads::{Limit, Scan};

/// How far a file may be scanned. Both limits are checked before each line.
#[derive(Clone, Copy, Default)]
pub struct ScanLimits {
    pub bytes: Option<u64>,
    pub lines: Option<u64>,
}

impl ScanLimits {
    /// Returns the limit that forbids another line after `line_count` lines and `byte_count` bytes.
    pub fn find_reached_limit(self, line_count: u64, byte_count: u64) -> Option<Limit> {
        if self.bytes.is_some_and(|limit| byte_count >= limit) {
            return Some(Limit::Bytes);
        }
        self.lines.is_some_and(|limit| line_count >= limit).then_some(Limit::Lines)
    }

    /// Returns the length and the line feed count of the prefix of `block` that may follow `line_count` lines and
    /// `byte_count` bytes. The prefix always includes the first line.
    pub fn measure_allowed_prefix(
        self,
        block: &[u8],
        codec: Codec,
        line_count: u64,
        mut byte_count: u64,
    ) -> (usize, u64) {
        let line_feed_count = count_line_feeds(block);
        let block_bytes = if self.bytes.is_some() { codec.measure_source_bytes(block) as u64 } else { 0 };
        if self.find_reached_limit(line_count + line_feed_count, byte_count + block_bytes).is_none() {
            return (block.len(), line_feed_count);
        }
        let mut length = 0;
        for (admitted_lines, end) in (1..).zip(memchr::memchr_iter(b'\n', block)) {
            byte_count += codec.measure_source_bytes(&block[length..=end]) as u64;
            length = end + 1;
            if self.find_reached_limit(line_count + admitted_lines, byte_count).is_some() {
                return (length, admitted_lines);
            }
        }
        (block.len(), line_feed_count)
    }
}

pub struct LineCursor<'s> {
    reader: TextReader<'s>,
    limits: ScanLimits,
    pool: &'s PoolHandle,
    line_count: u64,
    hit_eof: bool,
    reached_limit: Option<Limit>,
}

impl<'s> LineCursor<'s> {
    pub fn new(reader: TextReader<'s>, limits: ScanLimits, pool: &'s PoolHandle) -> Self {
        Self { reader, limits, pool, line_count: 0, hit_eof: false, reached_limit: None }
    }

    pub fn progress(&self) -> Scan {
        Scan { processed_lines: self.line_count, bytes_read: self.reader.bytes_consumed(), hit_eof: self.hit_eof }
    }

    pub fn reached_limit(&self) -> Option<Limit> {
        self.reached_limit
    }

    pub fn has_cr_line_endings(&self) -> bool {
        self.reader.has_cr_line_endings()
    }

    /// Advances past line `last_line`, or to the end of the file or a limit. Passes the text to `collect` until that
    /// returns `Break`.
    pub fn advance_past(
        &mut self,
        last_line: u64,
        mut collect: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<(), TextError> {
        let codec = self.reader.codec();
        let last_allowed_line = last_line.min(self.limits.lines.unwrap_or(u64::MAX));
        let target = ScanLimits { lines: Some(last_allowed_line), ..self.limits };
        let mut is_inside_line = false;
        let mut is_collecting = true;
        while self.line_count < last_line {
            let byte_count = self.reader.bytes_consumed();
            let (block, _) = self.reader.peek(0)?;
            if block.is_empty() {
                self.line_count += u64::from(is_inside_line);
                self.hit_eof = self.line_count < last_line || !is_inside_line;
                break;
            }
            self.reached_limit =
                if is_inside_line { None } else { self.limits.find_reached_limit(self.line_count, byte_count) };
            if self.reached_limit.is_some() {
                break;
            }
            let (length, line_feed_count) = target.measure_allowed_prefix(block, codec, self.line_count, byte_count);
            let text = Codec::UTF_8.decode(&block[..length])?;
            is_inside_line = !text.ends_with('\n');
            let has_stopped_collecting = is_collecting && collect(&text).is_break();
            if !self.reader.decoded_cleanly() {
                return Err(TextError::Undecodable(codec));
            }
            self.reader.consume(length);
            self.line_count += line_feed_count;
            is_collecting &= !has_stopped_collecting;
            let end_offset = self.limits.bytes.unwrap_or(u64::MAX);
            if has_stopped_collecting
                && self.line_count < last_allowed_line
                && let Some(skipped) =
                    self.reader.skip_lines(last_allowed_line - self.line_count, end_offset, self.pool)
            {
                self.line_count += skipped.line_feed_count;
                is_inside_line = !skipped.ends_in_line_feed;
            }
        }
        Ok(())
    }
}
