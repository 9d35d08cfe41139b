//! `replace_in_file`: finds `old_text`, checks the number of matches, and replaces them. Runs on the mutation thread.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};

use memchr::memmem::{self, Finder};

use super::document::Window;
use super::mismatch::{MAX_NAMED_LINES, explain_missing_text, format_line_numbers};
use super::output::{ByteSink, TextOutput};
use super::{Document, EditOperation, TextEdit};
use crate::bail;
use crate::error::Error;
use crate::protocol::changes::ReplaceInFile;
use crate::text::{LineEnding, TextError, count_line_feeds, strip_line_ending};
use crate::util::format::format_count;

const MAX_ADDED_BYTES: u64 = 512 << 20;

pub(super) struct Replacement {
    old_text: String,
    new_text: String,
    /// The document has CRLFs, and each matches an LF of `old_text`.
    normalizes_crlf: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Overlap {
    Allowed,
    Excluded,
}

#[derive(Default)]
struct Matches {
    count: u64,
    /// The lines of the first matches.
    line_numbers: Vec<u64>,
}

pub fn plan_replace(mut document: Document<'_>, request: &ReplaceInFile) -> Result<TextEdit<'static>, TextError> {
    if request.old_text.is_empty() {
        bail!("`old_text` is empty. To add text, use insert_at_line or append_file.");
    }
    let [mut old_text, mut new_text] = [&request.old_text, &request.new_text].map(|text| {
        let normalized = LineEnding::Lf.apply(text);
        if document.layout.converts_cr { normalized.replace('\r', "\n") } else { normalized.into_owned() }
    });
    // A request that changes only line endings, or that replaces CRs, is applied literally.
    let is_literal = old_text == new_text && request.old_text != request.new_text || request.old_text == "\r";
    if is_literal {
        document = document.without_cr_conversion();
        old_text.clone_from(&request.old_text);
        new_text.clone_from(&request.new_text);
    }
    let mut replacement = Replacement { old_text, new_text, normalizes_crlf: document.layout.has_crlf && !is_literal };
    let must_be_unique = !request.replace_all || request.expected_replacements == Some(1);
    let overlap = if must_be_unique { Overlap::Allowed } else { Overlap::Excluded };
    let mut matches = replacement.count_matches(document, overlap)?;
    // A line that was copied from a CRLF file can end in the CR of its line ending.
    if matches.count == 0 && replacement.normalizes_crlf && replacement.old_text.ends_with('\r') {
        replacement.old_text.pop();
        replacement.new_text.truncate(replacement.new_text.trim_suffix('\r').len());
        matches = replacement.count_matches(document, overlap)?;
    }
    if matches.count == 0 {
        bail!("`old_text` does not occur in it. {}", explain_missing_text(document, &replacement.old_text)?);
    }
    if must_be_unique && matches.count > 1 {
        let disjoint_matches = replacement.count_matches(document, Overlap::Excluded)?;
        if disjoint_matches.count == 1 {
            bail!(
                "`old_text` has overlapping matches, at {}. Add surrounding text that identifies one of them.",
                format_line_numbers(&matches.line_numbers)
            );
        }
        matches = disjoint_matches;
    }
    check_match_count(&matches, request)?;
    let summary = format!("Made {} in", format_count(matches.count, "replacement"));
    Ok(TextEdit { layout: document.layout, operation: EditOperation::Replace(replacement), summary })
}

fn check_match_count(matches: &Matches, request: &ReplaceInFile) -> Result<(), Error> {
    let count = matches.count;
    let describe = || format!("{}, at {}", format_count(count, "time"), format_line_numbers(&matches.line_numbers));
    if let Some(expected_count) = request.expected_replacements
        && expected_count != count
    {
        bail!("`old_text` occurs {}, but `expected_replacements` is {expected_count}.", describe());
    }
    if count > 1 && !request.replace_all {
        bail!("`old_text` occurs {}. Add surrounding lines that identify one match, or set `replace_all`.", describe());
    }
    if count.saturating_mul(request.new_text.len() as u64) > MAX_ADDED_BYTES {
        bail!(LimitExceeded, "The {count} replacements would add more than 512 MiB. Use a command such as sed.");
    }
    Ok(())
}

impl Replacement {
    /// With [`Overlap::Allowed`], the count stops after the matches that a message can name: a full count is quadratic.
    fn count_matches(&self, document: Document<'_>, overlap: Overlap) -> Result<Matches, TextError> {
        let finder = Finder::new(&self.old_text);
        let mut matches = Matches::default();
        document.visit_windows(self.get_max_match_bytes(), |window| {
            self.visit_matches(&finder, window, overlap, |range| {
                matches.count += 1;
                if matches.line_numbers.len() <= MAX_NAMED_LINES {
                    matches.line_numbers.push(window.get_line_number(range.start));
                } else if overlap == Overlap::Allowed {
                    return Ok(ControlFlow::Break(()));
                }
                Ok(ControlFlow::Continue(()))
            })
        })?;
        Ok(matches)
    }

    pub fn may_have_no_effect(&self) -> bool {
        self.old_text == self.new_text
    }

    fn get_max_match_bytes(&self) -> usize {
        self.old_text.len() + count_line_feeds(self.old_text.as_bytes()) as usize
    }

    /// Passes the range of each match in `window` to `visit`. Returns the offset at which the next window starts.
    fn visit_matches(
        &self,
        finder: &Finder<'_>,
        window: &Window<'_>,
        overlap: Overlap,
        mut visit: impl FnMut(Range<usize>) -> Result<ControlFlow<()>, Error>,
    ) -> Result<ControlFlow<(), usize>, TextError> {
        let normalized = NormalizedText::new(window.bytes, self.normalizes_crlf);
        let step = if overlap == Overlap::Allowed { self.old_text.ceil_char_boundary(1) } else { self.old_text.len() };
        let mut search_start = 0;
        while let Some(offset) = finder.find(&normalized.bytes[search_start..]) {
            let start = search_start + offset;
            let range = normalized.get_source_offset(start)..normalized.get_source_offset(start + self.old_text.len());
            if visit(range)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            search_start = start + step;
        }
        Ok(ControlFlow::Continue(window.overlap_start.max(normalized.get_source_offset(search_start))))
    }

    pub fn write(&self, document: Document<'_>, sink: ByteSink<'_>) -> Result<(), TextError> {
        let finder = Finder::new(&self.old_text);
        let adapts_endings = self.normalizes_crlf && self.new_text.contains('\n');
        let crlf_text = if adapts_endings { LineEnding::CrLf.apply(&self.new_text) } else { Cow::default() };
        let old_line_feed_count = count_line_feeds(self.old_text.as_bytes()) as usize;
        let mut output = TextOutput::start(document.layout, sink)?;
        let mut previous_ending = document.layout.first_ending;
        document.visit_windows(self.get_max_match_bytes(), |window| {
            let bytes = window.bytes;
            let mut copied_end = 0;
            // The end and the ending of the line in which the latest match starts.
            let mut line_end = 0;
            let mut line_ending = previous_ending;
            let flow = self.visit_matches(&finder, window, Overlap::Excluded, |range| {
                output.write(&bytes[copied_end..range.start])?;
                copied_end = range.end;
                if adapts_endings && range.start >= line_end {
                    line_end =
                        memchr::memchr(b'\n', &bytes[range.start..]).map_or(bytes.len(), |i| range.start + i + 1);
                    line_ending = LineEnding::find_last(&bytes[..line_end]).unwrap_or(previous_ending);
                }
                let crlf_count = range.len() - self.old_text.len();
                if adapts_endings && (1..old_line_feed_count).contains(&crlf_count) {
                    let matched_text = String::from_utf8_lossy(&bytes[range]);
                    output.write(copy_line_endings(&matched_text, &self.new_text).as_bytes())?;
                } else if adapts_endings && line_ending == LineEnding::CrLf {
                    output.write(crlf_text.as_bytes())?;
                } else {
                    output.write(self.new_text.as_bytes())?;
                }
                Ok(ControlFlow::Continue(()))
            })?;
            if let ControlFlow::Continue(consumed_bytes) = flow {
                output.write(&bytes[copied_end..consumed_bytes])?;
                previous_ending = LineEnding::find_last(&bytes[..consumed_bytes]).unwrap_or(previous_ending);
            }
            Ok(flow)
        })?;
        Ok(output.finish()?)
    }
}

/// A text in which each CRLF has become LF.
struct NormalizedText<'t> {
    bytes: Cow<'t, [u8]>,
    /// The offsets in `bytes` of the line feeds that were CRLFs.
    crlf_offsets: Vec<usize>,
}

impl<'t> NormalizedText<'t> {
    fn new(source: &'t [u8], normalizes_crlf: bool) -> Self {
        let mut crlf_offsets = Vec::new();
        if !normalizes_crlf {
            return Self { bytes: source.into(), crlf_offsets };
        }
        let mut bytes = Vec::with_capacity(source.len());
        let mut copied_end = 0;
        for offset in memmem::find_iter(source, b"\r\n") {
            bytes.extend_from_slice(&source[copied_end..offset]);
            crlf_offsets.push(bytes.len());
            copied_end = offset + 1;
        }
        bytes.extend_from_slice(&source[copied_end..]);
        Self { bytes: bytes.into(), crlf_offsets }
    }

    fn get_source_offset(&self, offset: usize) -> usize {
        offset + self.crlf_offsets.partition_point(|&crlf_offset| crlf_offset < offset)
    }
}

/// Gives each line of `new_text` the ending of the corresponding line of `old_text`, which has mixed line endings.
/// A common suffix of lines corresponds from the end, and the other lines from the start.
fn copy_line_endings(old_text: &str, new_text: &str) -> String {
    let [old_lines, new_lines] = [old_text, new_text].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let pairs_from_end = old_lines.iter().rev().zip(new_lines.iter().rev());
    let suffix_count = pairs_from_end.take_while(|(old, new)| strip_line_ending(old) == strip_line_ending(new)).count();
    let mut result = String::new();
    for (new_index, line) in new_lines.iter().enumerate() {
        let distance_from_end = new_lines.len() - new_index;
        let old_index = if distance_from_end <= suffix_count {
            old_lines.len() - distance_from_end
        } else {
            new_index.min(old_lines.len().saturating_sub(suffix_count + 1))
        };
        let ending = old_lines[..=old_index].iter().rev().find_map(|line| LineEnding::split_off(line.as_bytes()).1);
        result.push_str(&ending.unwrap_or(LineEnding::Lf).apply(line));
    }
    result
}
