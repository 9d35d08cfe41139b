//! Validates and counts the lines of a large UTF-8 file in parallel, on the idle threads of the file pool.
//!
//! It is kept for the benchmark's range deep in a 60 MB file. On two cores the fastest of 150 reads takes 6.4 ms, and
//! 10.1 ms with one thread. It gains nothing while the other cores are busy.

use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use kiwi_threads::{PoolHandle, Sink};

use super::{Codec, count_line_feeds};

const BLOCK_BYTES: usize = 128 << 10;
/// One thread scans a shorter span before a second thread wakes up.
const MIN_SPAN_BYTES: u64 = 2 << 20;
const MAX_CONTINUATION_BYTES: usize = 3;

/// A prefix of a span that is valid UTF-8 without NUL.
#[derive(Clone, Copy, Default)]
pub struct SkippedPrefix {
    pub size_bytes: u64,
    pub line_feed_count: u64,
    pub ends_in_line_feed: bool,
}

/// Returns a prefix of whole blocks of `span` that has fewer than `max_line_feeds` line feeds. `span` starts at a
/// character boundary. The caller scans the remainder, and reports any error in it.
pub fn skip_in_parallel(
    file: &File,
    span: Range<u64>,
    max_line_feeds: u64,
    pool: &PoolHandle,
) -> Option<SkippedPrefix> {
    if span.end.saturating_sub(span.start) < MIN_SPAN_BYTES {
        return None;
    }
    let file = Arc::new(file.try_clone().ok()?);
    let first_offset = span.start;
    let offsets = (first_offset..span.end - (BLOCK_BYTES + MAX_CONTINUATION_BYTES) as u64).step_by(BLOCK_BYTES);
    let create_worker = move || {
        let file = file.clone();
        let mut block = vec![0; BLOCK_BYTES + MAX_CONTINUATION_BYTES];
        move |offset| {
            file.read_exact_at(&mut block, offset).ok()?;
            // A character belongs to the block in which it starts.
            let start = if offset == first_offset { 0 } else { Codec::UTF_8.find_next_boundary(&block, 0) };
            let text = Codec::UTF_8.decode(&block[start..Codec::UTF_8.find_next_boundary(&block, BLOCK_BYTES)]).ok()?;
            Some(SkippedPrefix {
                size_bytes: text.len() as u64,
                line_feed_count: count_line_feeds(text.as_bytes()),
                ends_in_line_feed: text.ends_with('\n'),
            })
        }
    };
    let sink = PrefixAccumulator { prefix: SkippedPrefix::default(), max_line_feeds };
    let prefix = pool.fan_out(offsets, create_worker, sink).prefix;
    (prefix.size_bytes > 0).then_some(prefix)
}

struct PrefixAccumulator {
    prefix: SkippedPrefix,
    max_line_feeds: u64,
}

impl Sink<Option<SkippedPrefix>> for PrefixAccumulator {
    fn accept(&mut self, block: Option<SkippedPrefix>) -> ControlFlow<()> {
        let Some(block) = block else { return ControlFlow::Break(()) };
        if self.prefix.line_feed_count + block.line_feed_count >= self.max_line_feeds {
            return ControlFlow::Break(());
        }
        self.prefix.size_bytes += block.size_bytes;
        self.prefix.line_feed_count += block.line_feed_count;
        self.prefix.ends_in_line_feed = block.ends_in_line_feed;
        ControlFlow::Continue(())
    }
}
