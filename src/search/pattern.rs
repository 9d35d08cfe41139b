//! Compiles a query, and matches it against lines. Runs on pool threads.

use std::fmt::Display;
use std::ops::Range;

use grep_matcher::{LineMatchKind, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::backtracking::BacktrackingMatcher;
use super::index::GramQuery;
use super::inner_literal::find_inner_literal;
use super::translate::{translate_literal, translate_regex};
use crate::bail;
use crate::error::Error;
use crate::text::strip_line_ending;
use crate::util::format::truncate_for_message;

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_COMPILED_BYTES: usize = 16 << 20;
const MAX_CACHE_BYTES: usize = 4 << 20;

/// A literal or a Python regex that matches within one line. A clone has its own caches, for another thread.
#[derive(Clone)]
pub struct Pattern {
    /// Matches in linear time, at least wherever the query does.
    linear: RegexMatcher,
    /// Finds a literal that every match contains, if that is faster than running `linear` everywhere.
    prefilter: Option<RegexMatcher>,
    /// Replaces `linear` within one line, if the pattern has a `$`.
    single_line: Option<RegexMatcher>,
    /// Verifies the lines that `linear` finds, if that cannot express the whole pattern.
    backtracking: Option<BacktrackingMatcher>,
    linear_source: String,
    is_case_sensitive: bool,
    is_ascii: bool,
    hint: Option<PatternHint>,
}

/// A construct in a query that does not do what its author probably expects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PatternHint {
    LineBreak,
    EscapedLineBreakInLiteral,
    PosixClass,
    EscapedAlternation,
    EscapedWordBoundary,
}

impl Pattern {
    pub fn new(query: &str, is_regex: bool, case_sensitive: bool) -> Result<Self, Error> {
        if query.is_empty() {
            bail!("The pattern is empty. To match every line, search for the regex ^.");
        }
        if query.len() > MAX_PATTERN_BYTES {
            bail!(LimitExceeded, "The pattern has {} bytes, and the limit is {MAX_PATTERN_BYTES}.", query.len());
        }
        let translation = if is_regex { translate_regex(query) } else { Ok(translate_literal(query)) };
        let translation = translation.map_err(|cause| describe_pattern_error(query, cause))?;
        let compile = |pattern: &str| {
            RegexMatcherBuilder::new()
                .multi_line(true)
                .line_terminator(Some(b'\n'))
                .case_insensitive(!case_sensitive)
                .size_limit(MAX_COMPILED_BYTES)
                .dfa_size_limit(MAX_CACHE_BYTES)
                .build(pattern)
                .map_err(|cause| describe_pattern_error(query, cause))
        };
        let mut pattern = Self {
            linear: compile(&translation.linear)?,
            prefilter: None,
            single_line: translation.get_single_line_pattern().as_deref().map(compile).transpose()?,
            backtracking: None,
            linear_source: translation.linear,
            is_case_sensitive: case_sensitive,
            is_ascii: query.is_ascii(),
            hint: translation.hint,
        };
        if is_regex && let Some(literal) = find_inner_literal(&pattern.linear_source) {
            pattern.prefilter = Some(compile(&translate_literal(&literal).linear)?);
        }
        if translation.needs_backtracking {
            let matcher = BacktrackingMatcher::new(&translation.exact, case_sensitive);
            pattern.backtracking = Some(matcher.map_err(|cause| describe_pattern_error(query, cause))?);
        }
        Ok(pattern)
    }

    /// Returns the condition that the index tests, or `None` if the pattern requires no literal.
    pub fn plan_index_query(&self) -> Option<GramQuery> {
        GramQuery::plan(&self.linear_source, self.is_case_sensitive)
    }

    /// Whether a match may depend on the text after it.
    pub fn looks_ahead(&self) -> bool {
        self.single_line.is_some() || self.backtracking.is_some()
    }

    /// Whether the pattern can match a non-ASCII character, but not the U+FFFD that replaces an undecodable one.
    pub fn depends_on_encoding(&self) -> bool {
        !self.is_ascii || regex_syntax::parse(&self.linear_source).is_ok_and(|hir| distinguishes_non_ascii(&hir))
    }

    /// Returns advice for the response of a search that found `match_count` matches.
    pub fn get_hint(&self, match_count: u64) -> Option<&'static str> {
        Some(match self.hint? {
            PatternHint::PosixClass => {
                r"Python's syntax has no POSIX classes such as [[:alpha:]]. Use [a-zA-Z], \d, \s or \w."
            }
            _ if match_count > 0 => return None,
            PatternHint::LineBreak => {
                "The pattern contains a line break, but a match cannot span lines. Search for one line, with context."
            }
            PatternHint::EscapedLineBreakInLiteral => {
                r"`\n` was searched as a backslash and an n. A match cannot span lines."
            }
            PatternHint::EscapedAlternation => r"`\|` matches a literal |. For alternatives, use | alone.",
            PatternHint::EscapedWordBoundary => r"`\<` and `\>` match a literal < and >. For a word boundary, use \b.",
        })
    }

    fn get_single_line_matcher(&self) -> &RegexMatcher {
        self.single_line.as_ref().unwrap_or(&self.linear)
    }

    /// Returns the first matching line of `text`, with its line ending. `offset` must be the start of a line.
    pub fn find_line(&self, text: &str, mut offset: usize) -> Result<Option<Range<usize>>, Error> {
        let bytes = text.as_bytes();
        let candidate_matcher = self.prefilter.as_ref().unwrap_or(&self.linear);
        while offset < bytes.len()
            && let Ok(Some(candidate)) = candidate_matcher.find_candidate_line(&bytes[offset..])
        {
            let (LineMatchKind::Candidate(distance) | LineMatchKind::Confirmed(distance)) = candidate;
            let position = offset + distance;
            let start = memchr::memrchr(b'\n', &bytes[offset..position]).map_or(offset, |index| offset + index + 1);
            let end = memchr::memchr(b'\n', &bytes[position..]).map_or(bytes.len(), |index| position + index + 1);
            let line = &text[start..end];
            let is_match = match candidate {
                // An empty match after the last line feed is on no line.
                _ if line.is_empty() => false,
                _ if self.backtracking.is_some() => self.find(strip_line_ending(line), 0)?.is_some(),
                LineMatchKind::Confirmed(_) if self.prefilter.is_none() && !line.contains('\r') => true,
                _ => self.get_single_line_matcher().is_match(strip_line_ending(line).as_bytes()) == Ok(true),
            };
            if is_match {
                return Ok(Some(start..end));
            }
            offset = end;
        }
        Ok(None)
    }

    /// Returns the first match in one line, at or after `offset`.
    pub fn find(&self, line: &str, offset: usize) -> Result<Option<Range<usize>>, Error> {
        let find_linear = |offset| {
            let range = self.get_single_line_matcher().find_at(line.as_bytes(), offset).ok()??;
            Some(line.floor_char_boundary(range.start())..range.end())
        };
        let Some(backtracking) = &self.backtracking else { return Ok(find_linear(offset)) };
        // The iterator is lazy, since a short line needs only the first start.
        let mut next_offset = offset;
        let starts = std::iter::from_fn(|| {
            if next_offset > line.len() {
                return None;
            }
            let start = find_linear(next_offset)?.start;
            next_offset = start + line[start..].chars().next().map_or(1, char::len_utf8);
            Some(start)
        });
        backtracking.find(line, starts)
    }
}

/// The regex engines report the cause on the last line of their message, and expose no error kind for the size limit.
fn describe_pattern_error(query: &str, cause: impl Display) -> Error {
    let cause = cause.to_string();
    let cause = cause.lines().next_back().unwrap_or_default().trim_start_matches("error: ").trim_end_matches('.');
    let advice = if cause.contains("size limit") {
        r"Use `+` or `*` for a large count, or start with `(?a)` to restrict `\w` and `\d` to ASCII"
    } else {
        "Escape literal punctuation with a backslash, or set is_regex to false"
    };
    Error::new(format!("Invalid pattern \"{}\": {cause}. {advice}.", truncate_for_message(query)))
}

/// The parser has limited the depth of `hir`.
fn distinguishes_non_ascii(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => !literal.0.is_ascii(),
        HirKind::Class(Class::Unicode(class)) => {
            let matches_replacement = class.iter().any(|range| (range.start()..=range.end()).contains(&'\u{fffd}'));
            !class.is_ascii() && !matches_replacement
        }
        kind => kind.subs().iter().any(distinguishes_non_ascii),
    }
}
