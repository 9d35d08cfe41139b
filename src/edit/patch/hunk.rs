//! Parses one hunk of a unified diff, and tolerates the errors that models make in one: wrong counts, blank context
//! without its space, and surrounding prose. Runs on the mutation thread.

use super::headers::{is_commit_header, is_file_header};
use crate::bail;
use crate::error::Error;
use crate::text::{LineEnding, strip_bom};
use crate::util::format::truncate_for_message;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LineKind {
    Context,
    Removed,
    Added,
}

#[derive(Clone, Copy)]
pub(super) struct HunkLine<'p> {
    pub kind: LineKind,
    pub text: &'p str,
    /// `None` before `\ No newline at end of file`.
    pub ending: Option<LineEnding>,
}

impl<'p> HunkLine<'p> {
    /// Parses a line of a hunk, without its LF. An empty line is empty context.
    pub fn parse(line: &'p str) -> Option<Self> {
        let (kind, text) = match line.bytes().next() {
            _ if is_blank(line) => (LineKind::Context, line),
            Some(b' ') => (LineKind::Context, &line[1..]),
            Some(b'-') => (LineKind::Removed, &line[1..]),
            Some(b'+') => (LineKind::Added, &line[1..]),
            _ => return None,
        };
        let ending = if text.ends_with('\r') { LineEnding::CrLf } else { LineEnding::Lf };
        Some(Self { kind, text: text.trim_suffix('\r'), ending: Some(ending) })
    }
}

#[derive(Default)]
pub struct Hunk<'p> {
    /// The index, from 0, of its first old line, if its header states that.
    pub(super) start_index: Option<u64>,
    /// Codex's `@@ text` lines: lines of the file that precede the hunk.
    pub(super) anchors: Vec<&'p str>,
    /// Codex's `*** End of File`.
    pub(super) is_at_end: bool,
    /// Whether the new file has a BOM, if the hunk adds or removes one.
    pub(super) has_bom: Option<bool>,
    pub(super) lines: Vec<HunkLine<'p>>,
}

impl<'p> Hunk<'p> {
    pub(super) fn old_lines(&self) -> impl Iterator<Item = &HunkLine<'p>> {
        self.lines.iter().filter(|line| line.kind != LineKind::Added)
    }

    pub(super) fn has_changes(&self) -> bool {
        self.lines.iter().any(|line| line.kind != LineKind::Context)
    }

    pub fn adds_only_ascii(&self) -> bool {
        self.lines.iter().all(|line| line.kind != LineKind::Added || line.text.is_ascii())
    }

    /// `diff` treats a BOM as part of the first line, and a document does not. Moves it from the lines to `has_bom`.
    pub(super) fn extract_bom(&mut self) {
        let find_first = |lines: &[HunkLine<'_>], other_side| lines.iter().position(|line| line.kind != other_side);
        let starts_with_bom = |line: &HunkLine<'_>| strip_bom(line.text).len() < line.text.len();
        // A context line that is first on only one side has a BOM there, and U+FEFF as content on the other side.
        if let Some(index @ 1..) = self.lines.iter().position(|line| line.kind == LineKind::Context)
            && starts_with_bom(&self.lines[index])
        {
            let line = self.lines[index];
            self.lines
                .splice(index..=index, [LineKind::Removed, LineKind::Added].map(|kind| HunkLine { kind, ..line }));
        }
        let first_indexes = [LineKind::Added, LineKind::Removed].map(|other_side| find_first(&self.lines, other_side));
        let [old_has_bom, new_has_bom] =
            first_indexes.map(|index| index.is_some_and(|index| starts_with_bom(&self.lines[index])));
        if old_has_bom != new_has_bom {
            self.has_bom = Some(new_has_bom);
        }
        for index in (0..self.lines.len()).rev().filter(|&index| first_indexes.contains(&Some(index))) {
            let line = &mut self.lines[index];
            line.text = strip_bom(line.text);
            if line.text.is_empty() && line.ending.is_none() {
                self.lines.remove(index);
            }
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct LineCounts {
    old: usize,
    new: usize,
}

/// `@@ -old_start,old_count +new_start,new_count @@`
#[derive(Clone, Copy)]
struct HunkHeader {
    old_start: u64,
    counts: LineCounts,
}

fn parse_hunk_header(line: &str) -> Option<HunkHeader> {
    let parse_range = |text: &str| -> Option<(u64, usize)> {
        let (start, count) = text.split_once(',').unwrap_or((text, "1"));
        Some((start.parse().ok()?, count.parse().ok()?))
    };
    let mut words = line.trim_start_matches('@').split_whitespace();
    let (old_start, old) = parse_range(words.next()?.strip_prefix('-')?)?;
    let (_, new) = parse_range(words.next()?.strip_prefix('+')?.trim_end_matches('@'))?;
    Some(HunkHeader { old_start, counts: LineCounts { old, new } })
}

pub(super) fn is_blank(line: &str) -> bool {
    line.is_empty() || line == "\r"
}

/// Parses the hunk whose header is `lines[header_index]`. Also returns the index of the line that follows it.
pub(super) fn parse_hunk<'p>(lines: &[&'p str], header_index: usize) -> Result<(Hunk<'p>, usize), Error> {
    let header = parse_hunk_header(lines[header_index]);
    let mut body = Vec::<HunkLine<'p>>::new();
    let mut counts = LineCounts::default();
    // Blank lines at the end of the body may only separate it from what follows.
    let mut trailing_blank_count = 0;
    let mut index = header_index + 1;
    while let Some(&line) = lines.get(index) {
        let is_complete_after = |line_count: usize| {
            let expected = LineCounts { old: counts.old + line_count, new: counts.new + line_count };
            header.is_some_and(|header| header.counts == expected)
        };
        // Only the counts distinguish a file header from a removed `-- a` and an added `++ b`, or the signature of
        // `git format-patch` from a removed `- `.
        if is_file_header(&lines[index..]) && !is_complete_after(1) || line == "-- " && is_complete_after(0) {
            break;
        }
        if let Some(parsed) = HunkLine::parse(line) {
            counts.old += usize::from(parsed.kind != LineKind::Added);
            counts.new += usize::from(parsed.kind != LineKind::Removed);
            trailing_blank_count = if is_blank(line) { trailing_blank_count + 1 } else { 0 };
            body.push(parsed);
        } else if line.starts_with('\\')
            && let Some(last) = body.last_mut()
        {
            // A CR before this marker is content. A repeated marker has no effect.
            if last.ending.take().is_some() {
                last.text = lines[index - 1].get(1..).unwrap_or_default();
                trailing_blank_count = 0;
            }
        } else if starts_section(line)
            || is_trailer(&lines[index..])
                && (line.starts_with("```") || matches_counts(header, counts, trailing_blank_count))
        {
            break;
        } else {
            bail!(
                "Line {} of the diff is inside a hunk, and does not start with a space, `-` or `+`: {:?}.",
                index + 1,
                truncate_for_message(line)
            );
        }
        index += 1;
    }
    let surplus_count = match header {
        Some(HunkHeader { counts: stated, .. }) if matches_counts(header, counts, trailing_blank_count) => {
            counts.old - stated.old
        }
        // Without its only context, the hunk would match anywhere.
        Some(HunkHeader { counts: stated, .. }) if stated.old > 0 && counts.old == trailing_blank_count => {
            trailing_blank_count.saturating_sub(1)
        }
        _ => trailing_blank_count,
    };
    body.truncate(body.len() - surplus_count);
    let mut hunk = Hunk { lines: body, ..Hunk::default() };
    if let Some(header) = header {
        // The header of a hunk without old lines names the line before it.
        let is_insertion = header.counts.old == 0 && counts.old == surplus_count;
        hunk.start_index = Some(if is_insertion { header.old_start } else { header.old_start.saturating_sub(1) });
    }
    if matches!(hunk.start_index, None | Some(0)) {
        hunk.extract_bom();
    }
    Ok((hunk, index))
}

fn starts_section(line: &str) -> bool {
    line.starts_with("@@") || line.starts_with("diff -") || is_commit_header(line)
}

/// Returns whether the header's counts are correct once up to `trailing_blank_count` blank lines are dropped.
fn matches_counts(header: Option<HunkHeader>, counts: LineCounts, trailing_blank_count: usize) -> bool {
    let Some(HunkHeader { counts: stated, .. }) = header else { return false };
    let Some(surplus_count) = counts.old.checked_sub(stated.old) else { return false };
    surplus_count <= trailing_blank_count && counts.new.checked_sub(stated.new) == Some(surplus_count)
}

/// Returns whether `lines` has no added or removed line before the next hunk, file or commit.
fn is_trailer(lines: &[&str]) -> bool {
    for (index, line) in lines.iter().enumerate() {
        if starts_section(line) || is_file_header(&lines[index..]) {
            break;
        }
        if line.starts_with(['+', '-']) {
            return false;
        }
    }
    true
}
