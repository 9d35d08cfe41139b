//! Line endings, line counts and line numbers of text in memory. Pure functions, used on any thread.
//!
//! LF and CRLF end a line. A lone CR ends a line only in a file that has no LF.

use std::borrow::Cow;
use std::fmt::NumBuffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineEnding {
    Lf,
    CrLf,
    Cr,
}

impl LineEnding {
    /// Splits a trailing LF or CRLF off `bytes`.
    pub fn split_off(bytes: &[u8]) -> (&[u8], Option<Self>) {
        match bytes {
            [content @ .., b'\r', b'\n'] => (content, Some(Self::CrLf)),
            [content @ .., b'\n'] => (content, Some(Self::Lf)),
            _ => (bytes, None),
        }
    }

    /// Returns the first LF or CRLF in `bytes`.
    pub fn find_first(bytes: &[u8]) -> Option<Self> {
        Self::split_off(&bytes[..=memchr::memchr(b'\n', bytes)?]).1
    }

    /// Returns the last LF or CRLF in `bytes`.
    pub fn find_last(bytes: &[u8]) -> Option<Self> {
        Self::split_off(&bytes[..=memchr::memrchr(b'\n', bytes)?]).1
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lf => "\n",
            Self::CrLf => "\r\n",
            Self::Cr => "\r",
        }
    }

    /// Replaces each LF and CRLF in `text` with this line ending.
    pub fn apply(self, text: &str) -> Cow<'_, str> {
        let normalized = if text.contains('\r') { text.replace("\r\n", "\n").into() } else { Cow::Borrowed(text) };
        if self == Self::Lf { normalized } else { normalized.replace('\n', self.as_str()).into() }
    }
}

/// Converts every line ending in the whole text of a file to LF. Line numbers do not change.
pub fn normalize_line_endings(text: Cow<'_, str>) -> Cow<'_, str> {
    if !text.contains('\r') {
        return text;
    }
    text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n").into()
}

pub fn count_line_feeds(bytes: &[u8]) -> u64 {
    bytecount::count(bytes, b'\n') as u64
}

/// The last line counts whether or not it ends in a line feed.
pub fn count_lines(text: &str) -> u64 {
    count_line_feeds(text.as_bytes()) + u64::from(!text.is_empty() && !text.ends_with('\n'))
}

pub fn strip_line_ending(line: &str) -> &str {
    &line[..LineEnding::split_off(line.as_bytes()).0.len()]
}

/// Appends `line_number`, right-aligned in `width` columns, a vertical bar and `line`.
pub fn push_numbered_line(output: &mut String, line_number: u64, width: usize, line: &str) {
    let mut buffer = NumBuffer::new();
    let digits = line_number.format_into(&mut buffer);
    for _ in digits.len()..width {
        output.push(' ');
    }
    output.push_str(digits);
    output.push('│');
    output.push_str(line);
}
