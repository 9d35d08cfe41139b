//! Computes the unified diff of two texts, without a file header. Line endings are not compared. Runs on the mutation
//! thread.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag};

use super::{count_line_feeds, normalize_line_endings};

const CONTEXT_LINES: usize = 3;
const MAX_LINES: usize = 400;
const MAX_BYTES: usize = 256 << 10;
/// After this time the diff is still correct, but may not be minimal.
const TIMEOUT: Duration = Duration::from_millis(100);
/// Slices of this size are compared with `memcmp`, which is far faster than a loop over bytes.
const COMPARED_BLOCK_BYTES: usize = 256;

#[derive(Default)]
pub struct Diff {
    pub text: String,
    pub added: usize,
    pub removed: usize,
    pub truncated: bool,
    line_count: usize,
}

impl Diff {
    pub fn between(old_text: &str, new_text: &str) -> Self {
        // `str::lines` handles LF and CRLF, so only a text without LF needs a conversion.
        let [old, new] = [old_text, new_text]
            .map(|text| if text.contains('\n') { Cow::Borrowed(text) } else { normalize_line_endings(text.into()) });
        let (prefix_bytes, suffix_bytes) = measure_unchanged_margins(old.as_bytes(), new.as_bytes());
        let [old_lines, new_lines] =
            [&old, &new].map(|text| text[prefix_bytes..text.len() - suffix_bytes].lines().collect::<Vec<_>>());
        let line_offset = count_line_feeds(&old.as_bytes()[..prefix_bytes]) as usize;

        let deadline = Some(Instant::now() + TIMEOUT);
        let operations = similar::capture_diff_slices_deadline(Algorithm::Myers, &old_lines, &new_lines, deadline);
        let mut diff = Self::default();
        for hunk in similar::group_diff_ops(operations, CONTEXT_LINES) {
            let old_range = format_range(&hunk, DiffOp::old_range, line_offset);
            let new_range = format_range(&hunk, DiffOp::new_range, line_offset);
            diff.push_lines("", &[&format!("@@ -{old_range} +{new_range} @@")]);
            for (tag, old_range, new_range) in hunk.iter().map(DiffOp::as_tag_tuple) {
                if tag == DiffTag::Equal {
                    diff.push_lines(" ", &old_lines[old_range]);
                    continue;
                }
                diff.removed += old_range.len();
                diff.added += new_range.len();
                diff.push_lines("-", &old_lines[old_range]);
                diff.push_lines("+", &new_lines[new_range]);
            }
        }
        diff
    }

    /// Returns the text, with a notice if it is truncated.
    pub fn into_display_text(self) -> String {
        let Self { text, added, removed, truncated, .. } = self;
        if !truncated {
            return text;
        }
        format!("{text}\n[Truncated: the whole diff has +{added} -{removed} lines. Read the file for the rest.]")
    }

    fn push_lines(&mut self, prefix: &str, lines: &[&str]) {
        for line in lines {
            self.truncated |= self.line_count == MAX_LINES;
            if self.truncated {
                return;
            }
            let retained = &line[..line.floor_char_boundary(MAX_BYTES.saturating_sub(self.text.len()))];
            let _ = write!(self.text, "{}{prefix}{retained}", if self.line_count > 0 { "\n" } else { "" });
            self.line_count += 1;
            self.truncated = retained.len() < line.len();
        }
    }
}

/// Formats one side of a hunk header.
fn format_range(hunk: &[DiffOp], get_range: fn(&DiffOp) -> Range<usize>, line_offset: usize) -> String {
    let start_index = line_offset + get_range(&hunk[0]).start;
    match hunk.iter().map(|operation| get_range(operation).len()).sum::<usize>() {
        0 => format!("{start_index},0"),
        1 => format!("{}", start_index + 1),
        line_count => format!("{},{line_count}", start_index + 1),
    }
}

/// Returns the lengths of the common prefix and suffix that lie beyond any hunk's context. Both are whole lines. Most
/// edits change a few lines, so this saves splitting and comparing the rest.
fn measure_unchanged_margins(old: &[u8], new: &[u8]) -> (usize, usize) {
    let prefix_bytes = measure_common_prefix(old, new);
    let suffix_bytes = measure_common_suffix(&old[prefix_bytes..], &new[prefix_bytes..]);
    let prefix_end = memchr::memrchr_iter(b'\n', &old[..prefix_bytes]).nth(2 * CONTEXT_LINES);
    let context_end = memchr::memchr_iter(b'\n', &old[old.len() - suffix_bytes..]).nth(2 * CONTEXT_LINES);
    (prefix_end.map_or(0, |index| index + 1), context_end.map_or(0, |index| suffix_bytes - index - 1))
}

fn count_equal<T: PartialEq>(left: impl Iterator<Item = T>, right: impl Iterator<Item = T>) -> usize {
    left.zip(right).take_while(|(left, right)| left == right).count()
}

fn measure_common_prefix(left: &[u8], right: &[u8]) -> usize {
    let block_count = count_equal(left.as_chunks::<COMPARED_BLOCK_BYTES>().0.iter(), right.as_chunks().0.iter());
    let length = block_count * COMPARED_BLOCK_BYTES;
    length + count_equal(left[length..].iter(), right[length..].iter())
}

fn measure_common_suffix(left: &[u8], right: &[u8]) -> usize {
    let block_count = count_equal(left.rchunks_exact(COMPARED_BLOCK_BYTES), right.rchunks_exact(COMPARED_BLOCK_BYTES));
    let length = block_count * COMPARED_BLOCK_BYTES;
    length + count_equal(left.iter().rev().skip(length), right.iter().rev().skip(length))
}
