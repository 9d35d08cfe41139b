//! The patterns of one ignore file, as gitignore(5) defines them. Runs on pool threads.

use super::wildcard::Wildcard;
use crate::text::strip_bom_bytes;

/// Patterns after this offset in an ignore file do not apply.
pub const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct PatternList(Vec<Pattern>);

struct Pattern {
    wildcard: Wildcard,
    is_negated: bool,
    is_directory_only: bool,
    /// Whether the pattern has a slash, and so applies to the path instead of the name.
    is_anchored: bool,
}

impl PatternList {
    pub fn parse(content: &[u8], ignores_case: bool) -> Self {
        let mut lines = strip_bom_bytes(content).split(|&byte| byte == b'\n');
        if content.len() as u64 == MAX_IGNORE_FILE_BYTES {
            // A truncated pattern could match more than the whole one.
            lines.next_back();
        }
        Self(lines.filter_map(|line| Pattern::parse(line, ignores_case)).collect())
    }

    /// Returns whether the last matching pattern excludes the entry, or `None` if none matches. `path` is relative to
    /// the directory that the patterns apply to, and ends in `name`.
    pub fn find_exclusion(&self, path: &[u8], name: &[u8], is_directory: bool) -> Option<bool> {
        for pattern in self.0.iter().rev() {
            if (is_directory || !pattern.is_directory_only)
                && pattern.wildcard.matches(if pattern.is_anchored { path } else { name })
            {
                return Some(!pattern.is_negated);
            }
        }
        None
    }
}

impl Pattern {
    fn parse(line: &[u8], ignores_case: bool) -> Option<Self> {
        let line = trim_unescaped_spaces(line.trim_suffix(b"\r"));
        if line.is_empty() || line.starts_with(b"#") {
            return None;
        }
        let body = line.trim_prefix(b"!").trim_suffix(b"/");
        Some(Self {
            wildcard: Wildcard::parse(body.trim_prefix(b"/"), ignores_case)?,
            is_negated: line.starts_with(b"!"),
            is_directory_only: line.ends_with(b"/"),
            is_anchored: body.contains(&b'/'),
        })
    }
}

fn trim_unescaped_spaces(line: &[u8]) -> &[u8] {
    let length = line.iter().rposition(|&byte| byte != b' ').map_or(0, |index| index + 1);
    let backslash_count = line[..length].iter().rev().take_while(|&&byte| byte == b'\\').count();
    &line[..line.len().min(length + backslash_count % 2)]
}
