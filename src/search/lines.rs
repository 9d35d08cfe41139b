//! The one line search: matches a pattern against a file's blocks and collects context, in bounded memory. Runs on pool
//! threads.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Pattern;
use crate::cancel::CancellationToken;
use crate::protocol::json_len;
use crate::protocol::reads::{Limit, Scan};
use crate::protocol::search::LineMatch;
use crate::text::{
    Codec, ScanLimits, TextError, TextReader, count_line_feeds, count_lines, find_suffix_start, measure_prefix,
    strip_line_ending,
};

const MAX_DISPLAYED_CHARS: usize = 2_000;
/// A longer line is searched in windows of this size.
pub const MAX_LINE_BYTES: usize = 2 << 20;
/// The windows overlap by this much, so only a longer match can be missed.
const OVERLAP_BYTES: usize = 64 << 10;
/// The bytes that a window retains before the offset where its search starts, for `^`, `\b` and look-behind.
const LOOK_BEHIND_BYTES: usize = 4 * MAX_DISPLAYED_CHARS;
/// The size of a line in memory or in JSON, apart from its text.
const LINE_OVERHEAD_BYTES: usize = 32;

/// What to do after finding one match more than can be returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnMatchLimit {
    Stop,
    KeepCounting,
    /// Read the rest only to determine its [`ContentKind`]. The last lines are not counted.
    ClassifyContent,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ContentKind {
    #[default]
    Text,
    /// Text with bytes that do not decode. They are searched as U+FFFD.
    InvalidText,
    /// Contains a NUL, and is not searched.
    Binary,
    /// Like `Binary`, but starts like UTF-16 text without a BOM.
    UnmarkedUtf16,
}

impl ContentKind {
    /// Classifies a file in which a NUL was found.
    pub fn for_file_with_nul(file: &File) -> Self {
        let mut head = [0; 32];
        let length = file.read_at(&mut head, 0).unwrap_or_default();
        let (units, _) = head[..length].as_chunks::<2>();
        let is_text = |byte: u8| byte >= b' ' || byte.is_ascii_whitespace();
        let is_little_endian = units.iter().all(|&[low, high]| is_text(low) && high == 0);
        let is_big_endian = units.iter().all(|&[high, low]| is_text(low) && high == 0);
        if units.len() >= 2 && (is_little_endian || is_big_endian) { Self::UnmarkedUtf16 } else { Self::Binary }
    }
}

pub struct LineSearch<'a> {
    pub pattern: &'a Pattern,
    pub lines_before: usize,
    pub lines_after: usize,
    pub max_matches: usize,
    /// A bound on the sum of [`estimate_match_bytes`].
    pub max_bytes: usize,
    pub on_match_limit: OnMatchLimit,
    pub limits: ScanLimits,
    pub cancel: &'a CancellationToken,
}

#[derive(Default)]
pub struct FileSearchResult {
    pub matches: Vec<LineMatch>,
    /// The number of matching lines that were seen, including those not in `matches`.
    pub match_count: u64,
    pub scan: Scan,
    pub stopped_by: Option<Limit>,
    /// `Text` or `InvalidText`.
    pub content: ContentKind,
}

impl FileSearchResult {
    pub fn is_truncated(&self) -> bool {
        self.match_count > self.matches.len() as u64
    }
}

/// Returns an upper bound on the size of a match in a response.
pub fn estimate_match_bytes(line_match: &LineMatch) -> usize {
    let lines = line_match.before.iter().chain([&line_match.line]).chain(&line_match.after);
    2 * LINE_OVERHEAD_BYTES + lines.map(|line| estimate_line_bytes(line)).sum::<usize>()
}

fn estimate_line_bytes(line: &str) -> usize {
    LINE_OVERHEAD_BYTES + json_len(line)
}

struct SearchState<'a> {
    search: &'a LineSearch<'a>,
    result: FileSearchResult,
    result_bytes: usize,
    /// The last lines of the earlier blocks, for the context of a match near the start of the current one.
    recent_lines: VecDeque<String>,
    recent_bytes: usize,
}

impl LineSearch<'_> {
    pub fn run(&self, mut reader: TextReader<'_>) -> Result<FileSearchResult, TextError> {
        let result = FileSearchResult::default();
        let mut state =
            SearchState { search: self, result, result_bytes: 0, recent_lines: VecDeque::new(), recent_bytes: 0 };
        let (codec, has_limits) = (reader.codec(), self.limits.bytes.or(self.limits.lines).is_some());
        while !state.is_finished() {
            self.cancel.check()?;
            let (line_count, byte_count) = (state.result.scan.processed_lines, reader.bytes_consumed());
            let (block, is_last) = reader.peek(MAX_LINE_BYTES)?;
            if block.is_empty() {
                state.result.scan.hit_eof = true;
                break;
            }
            state.result.stopped_by = self.limits.find_reached_limit(line_count, byte_count);
            if state.result.stopped_by.is_some() {
                break;
            }
            if !is_last && !block.ends_with(b"\n") {
                state.search_long_line(&mut reader)?;
                continue;
            }
            let length = if has_limits {
                self.limits.measure_allowed_prefix(block, codec, line_count, byte_count).0
            } else {
                block.len()
            };
            let text = decode_lossily(&block[..length], &mut state.result.content)?;
            state.search_lines(&text, is_last)?;
            // Only `Stop` reports the bytes read, which takes re-encoding for any codec but UTF-8.
            if self.on_match_limit == OnMatchLimit::Stop {
                reader.consume(length);
            } else {
                reader.advance(length);
            }
        }
        if !reader.decoded_cleanly() {
            state.result.content = ContentKind::InvalidText;
        }
        state.result.scan.bytes_read = reader.bytes_consumed();
        Ok(state.result)
    }
}

/// Replaces invalid UTF-8 with U+FFFD, which `.` matches, and then updates `content`. Fails on a NUL.
pub fn decode_lossily<'b>(bytes: &'b [u8], content: &mut ContentKind) -> Result<Cow<'b, str>, TextError> {
    match Codec::UTF_8.decode(bytes) {
        Err(TextError::Undecodable(_)) => {
            *content = ContentKind::InvalidText;
            Ok(String::from_utf8_lossy(bytes))
        }
        decoded => decoded,
    }
}

impl SearchState<'_> {
    fn is_finished(&self) -> bool {
        self.result.is_truncated()
            && self.search.on_match_limit == OnMatchLimit::Stop
            && self.find_incomplete_matches().is_empty()
    }

    fn needs_matches(&self) -> bool {
        !self.result.is_truncated() || self.search.on_match_limit == OnMatchLimit::KeepCounting
    }

    fn search_lines(&mut self, text: &str, is_last: bool) -> Result<(), TextError> {
        self.extend_incomplete_matches(text);
        let pattern = self.search.pattern;
        let (mut search_offset, mut counted_offset) = (0, 0);
        while self.needs_matches()
            && let Some(Range { start, end }) = pattern.find_line(text, search_offset)?
        {
            self.result.scan.processed_lines += count_line_feeds(&text.as_bytes()[counted_offset..start]);
            search_offset = end;
            counted_offset = start;
            let line = strip_line_ending(&text[start..end]);
            let render_line = || {
                if line.len() <= MAX_DISPLAYED_CHARS {
                    return line.into();
                }
                truncate_around_match(line, pattern.find(line, 0).ok().flatten().unwrap_or_default())
            };
            self.add_match(&text[..start], render_line, &text[end..]);
        }
        if !is_last || self.search.on_match_limit != OnMatchLimit::ClassifyContent {
            self.result.scan.processed_lines += count_lines(&text[counted_offset..]);
        }
        if !is_last {
            self.retain_recent_lines(text);
        }
        Ok(())
    }

    /// Searches a line that is longer than the buffer, and advances `reader` past it.
    fn search_long_line(&mut self, reader: &mut TextReader<'_>) -> Result<(), TextError> {
        let (mut line_start, mut excerpt) = (None, None);
        loop {
            self.search.cancel.check()?;
            let (block, is_last) = reader.peek(MAX_LINE_BYTES)?;
            let line_end = memchr::memchr(b'\n', block).map(|index| index + 1).or(is_last.then_some(block.len()));
            let text = decode_lossily(&block[..line_end.unwrap_or(block.len())], &mut self.result.content)?;
            let window = strip_line_ending(&text);
            let search_offset = if line_start.is_some() { window.ceil_char_boundary(LOOK_BEHIND_BYTES) } else { 0 };
            line_start.get_or_insert_with(|| truncate_line(window));
            if excerpt.is_none()
                && self.needs_matches()
                && let Some(range) = self.search.pattern.find(window, search_offset)?
            {
                // A match in the overlap is left to the next window, which also contains what follows it.
                let depends_on_edge = range.end == window.len() && self.search.pattern.looks_ahead();
                if line_end.is_some() || range.start + OVERLAP_BYTES / 2 < window.len() && !depends_on_edge {
                    excerpt = Some(truncate_around_match(window, range));
                }
            }
            if let Some(length) = line_end {
                reader.consume(length);
                break;
            }
            let length = Codec::UTF_8.find_next_boundary(block, block.len() - OVERLAP_BYTES - LOOK_BEHIND_BYTES);
            reader.consume(length);
        }
        let line_start = line_start.unwrap_or_default();
        self.extend_incomplete_matches(&line_start);
        if let Some(excerpt) = excerpt {
            self.add_match("", || excerpt, "");
        }
        self.result.scan.processed_lines += 1;
        self.retain_recent_lines(&line_start);
        Ok(())
    }

    /// Counts a match on the line after the processed ones, and stores it if the limits allow.
    fn add_match(&mut self, earlier_text: &str, render_line: impl FnOnce() -> String, later_text: &str) {
        let has_capacity = !self.result.is_truncated() && self.result.matches.len() < self.search.max_matches;
        self.result.match_count += 1;
        if !has_capacity {
            return;
        }
        let (result_bytes, max_bytes) = (&mut self.result_bytes, self.search.max_bytes);
        let mut charge_line = |line: &String| {
            *result_bytes += estimate_line_bytes(line);
            *result_bytes <= max_bytes
        };
        let nearest_first =
            earlier_text.lines().rev().map(truncate_line).chain(self.recent_lines.iter().rev().cloned());
        let mut before: Vec<_> = nearest_first.take(self.search.lines_before).take_while(&mut charge_line).collect();
        before.reverse();
        let later_lines = later_text.lines().map(truncate_line);
        let after = later_lines.take(self.search.lines_after).take_while(&mut charge_line).collect();
        let line = render_line();
        self.result_bytes += 2 * LINE_OVERHEAD_BYTES + estimate_line_bytes(&line);
        if self.result_bytes <= max_bytes {
            let line_number = self.result.scan.processed_lines + 1;
            self.result.matches.push(LineMatch { line_number, line, before, after });
        }
    }

    /// Returns the indexes of the matches whose context continues in the next block.
    fn find_incomplete_matches(&self) -> Range<usize> {
        let matches = &self.result.matches;
        let is_incomplete = |line_match: &&LineMatch| line_match.after.len() < self.search.lines_after;
        matches.len() - matches.iter().rev().take_while(is_incomplete).count()..matches.len()
    }

    fn extend_incomplete_matches(&mut self, text: &str) {
        for index in self.find_incomplete_matches() {
            let Some(line_match) = self.result.matches.get_mut(index) else { break };
            for line in text.lines().take(self.search.lines_after - line_match.after.len()) {
                self.result_bytes += estimate_line_bytes(line_match.after.push_mut(truncate_line(line)));
            }
            while self.result_bytes > self.search.max_bytes
                && let Some(dropped) = self.result.matches.pop()
            {
                self.result_bytes -= estimate_match_bytes(&dropped);
            }
        }
    }

    fn retain_recent_lines(&mut self, text: &str) {
        let last_lines: Vec<_> = text.lines().rev().take(self.search.lines_before).collect();
        for line in last_lines.into_iter().rev().map(truncate_line) {
            self.recent_bytes += estimate_line_bytes(&line);
            self.recent_lines.push_back(line);
        }
        // A match whose context exceeds `max_bytes` is dropped, so such a context need not be complete.
        while (self.recent_lines.len() > self.search.lines_before
            || self.recent_bytes > self.search.max_bytes + 8 * MAX_DISPLAYED_CHARS)
            && let Some(oldest) = self.recent_lines.pop_front()
        {
            self.recent_bytes -= estimate_line_bytes(&oldest);
        }
    }
}

fn truncate_line(line: &str) -> String {
    truncate_around_match(line, 0..0)
}

/// Truncates a long line to the characters around `match_range`, and marks each truncated end with `…`.
pub fn truncate_around_match(line: &str, match_range: Range<usize>) -> String {
    if measure_prefix(line, MAX_DISPLAYED_CHARS) == line.len() {
        return line.into();
    }
    let leading_chars = MAX_DISPLAYED_CHARS.saturating_sub(match_range.len()) / 2;
    let start = find_suffix_start(&line[..match_range.start], leading_chars)
        .min(find_suffix_start(line, MAX_DISPLAYED_CHARS - 1));
    let (ellipsis, rest) = if start > 0 { ("…", &line[start..]) } else { ("", line) };
    let remaining_chars = MAX_DISPLAYED_CHARS - ellipsis.chars().count();
    if measure_prefix(rest, remaining_chars) == rest.len() {
        return format!("{ellipsis}{rest}");
    }
    format!("{ellipsis}{}…", &rest[..measure_prefix(rest, remaining_chars - 1)])
}
