//! Rewrites the constructs of recent Ruby versions that the grammar lacks. Runs on the thread that parses the file.

use std::ops::Range;

/// Joins a line that starts with `&&` or `||` to the previous line, unless that may end in a comment or a heredoc.
pub fn preprocess(source: &mut [u8]) -> Vec<Range<usize>> {
    let (mut line_start, mut can_continue) = (0, false);
    while let Some(length) = memchr::memchr(b'\n', &source[line_start..]) {
        let line = &source[line_start..line_start + length];
        let is_continuation = can_continue && matches!(line.trim_ascii_start(), [b'&', b'&', ..] | [b'|', b'|', ..]);
        can_continue = !line.contains(&b'#') && !line.windows(2).any(|pair| pair == b"<<");
        if is_continuation {
            source[line_start - 1] = b' ';
        }
        line_start += length + 1;
    }
    Vec::new()
}
