//! Captures rendered output of any length: an excerpt in memory, and all of it in a file once it outgrows the excerpt.
//! It writes to disk, so it runs on a pool thread or on the session worker.

use std::io;
use std::path::Path;

use super::output_store::{OutputFile, OutputStore};
use crate::text::count_line_feeds;

const MAX_EXCERPT_BYTES: usize = 16_000;
/// Some clients keep only 10,000 characters of an error result, which also has notices.
const MAX_ERROR_EXCERPT_BYTES: usize = 8_000;
/// The start gets this fraction of an excerpt. Errors and summaries usually come last.
const HEAD_DIVISOR: usize = 4;
/// An excerpt is shortened by at most this much to end at a line boundary.
const MAX_ALIGNMENT_BYTES: usize = 400;

/// The number of output bytes in a result.
pub fn get_excerpt_limit(is_error: bool) -> usize {
    if is_error { MAX_ERROR_EXCERPT_BYTES } else { MAX_EXCERPT_BYTES }
}

pub struct OutputCapture {
    store: &'static OutputStore,
    /// The whole text until it overflows, and then a suffix of at least `MAX_EXCERPT_BYTES`.
    tail: String,
    overflow: Option<Overflow>,
    total_bytes: u64,
    line_feed_count: u64,
}

struct Overflow {
    head: String,
    file: Option<OutputFile>,
    /// Why the file is missing or incomplete.
    error: Option<io::Error>,
}

impl OutputCapture {
    pub fn new(store: &'static OutputStore) -> Self {
        Self { store, tail: String::new(), overflow: None, total_bytes: 0, line_feed_count: 0 }
    }

    pub fn push(&mut self, text: &str) {
        self.total_bytes += text.len() as u64;
        self.line_feed_count += count_line_feeds(text.as_bytes());
        self.tail.push_str(text);
        match &mut self.overflow {
            Some(overflow) => overflow.append(text),
            None if self.tail.len() > MAX_EXCERPT_BYTES => self.overflow = Some(self.create_overflow()),
            None => {}
        }
        if self.tail.len() > 2 * MAX_EXCERPT_BYTES {
            self.tail.drain(..self.tail.floor_char_boundary(self.tail.len() - MAX_EXCERPT_BYTES));
        }
    }

    fn create_overflow(&self) -> Overflow {
        let head = self.tail[..self.tail.floor_char_boundary(MAX_EXCERPT_BYTES / HEAD_DIVISOR)].to_owned();
        let mut overflow = match self.store.create_file() {
            Ok(file) => Overflow { head, file: Some(file), error: None },
            Err(error) => Overflow { head, file: None, error: Some(error) },
        };
        overflow.append(&self.tail);
        overflow
    }

    /// The part of the text that is in memory: all of it, or its end.
    pub fn tail(&self) -> &str {
        &self.tail
    }

    pub fn file_path(&self) -> Option<&Path> {
        Some(&self.overflow.as_ref()?.file.as_ref()?.path)
    }

    /// Returns the text if it has at most `max_bytes`. Otherwise returns its start and its end, around a line that
    /// names the file with the whole text.
    pub fn into_excerpt(mut self, max_bytes: usize) -> String {
        if self.total_bytes <= max_bytes as u64 {
            return self.tail;
        }
        let overflow = self.overflow.take().unwrap_or_else(|| self.create_overflow());
        let mut head = &overflow.head[..overflow.head.floor_char_boundary(max_bytes / HEAD_DIVISOR)];
        if let Some(line_end) = head.rfind('\n').filter(|index| head.len() - index <= MAX_ALIGNMENT_BYTES) {
            head = &head[..=line_end];
        }
        let tail_bytes = max_bytes - max_bytes / HEAD_DIVISOR;
        let mut tail = &self.tail[self.tail.ceil_char_boundary(self.tail.len().saturating_sub(tail_bytes))..];
        let last_line = self.line_feed_count - count_line_feeds(tail.as_bytes()) + 1;
        if let Some(line_end) = tail.find('\n').filter(|index| *index <= MAX_ALIGNMENT_BYTES) {
            tail = &tail[line_end + 1..];
        }
        let first_line = count_line_feeds(head.as_bytes()) + 1;
        let omitted_bytes = self.total_bytes - (head.len() + tail.len()) as u64;
        let (head, location) = (head.trim_suffix('\n'), overflow.describe_location());
        format!(
            "{head}\n... [{omitted_bytes} bytes of output omitted, in lines {first_line}-{last_line}. {location}] ...\n{tail}"
        )
    }
}

impl Overflow {
    fn append(&mut self, text: &str) {
        if let (Some(file), None) = (&mut self.file, &self.error) {
            self.error = file.append(text).err();
        }
    }

    fn describe_location(&self) -> String {
        match (&self.file, &self.error) {
            (Some(file), None) => format!("Read or search {} for the whole output.", file.path.display()),
            (Some(file), Some(error)) => {
                format!("The file {} has only the first {} bytes: {error}.", file.path.display(), file.size_bytes)
            }
            (None, Some(error)) => format!("The output could not be saved: {error}."),
            (None, None) => String::new(),
        }
    }
}

/// Returns excerpts that together have at most `max_bytes` of output. Each gets half, plus what the other leaves.
pub fn create_excerpt_pair(first: OutputCapture, second: OutputCapture, max_bytes: usize) -> [String; 2] {
    let get_remainder = |other: &OutputCapture| max_bytes - other.total_bytes.min(max_bytes as u64 / 2) as usize;
    let (first_limit, second_limit) = (get_remainder(&second), get_remainder(&first));
    [first.into_excerpt(first_limit), second.into_excerpt(second_limit)]
}
