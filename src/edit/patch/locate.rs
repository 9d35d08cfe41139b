//! Determines the line at which each hunk applies, or explains why it does not. Runs on the mutation thread.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::PatchFormat;
use super::hunk::{Hunk, HunkLine};
use super::indentation::{IndentationShift, get_indentation};
use super::sequence::{SequenceMatcher, Tolerance};
use crate::bail;
use crate::edit::Document;
use crate::edit::line_scanner::{Line, LineScanner};
use crate::edit::mismatch::{MAX_NAMED_LINES, explain_lookalike_line, explain_missing_text, format_line_numbers};
use crate::text::{LineEnding, TextError};
use crate::util::format::{format_count, truncate_for_message};

/// A line of the file may be this much longer than its counterpart, in whitespace or in a message.
const LINE_SLACK_BYTES: usize = 4096;

/// The result of comparing a hunk with the file at one position.
#[derive(Clone)]
pub(super) struct Placement {
    pub start_index: u64,
    /// Each old line of the hunk has the line ending that it has in the file.
    pub has_same_endings: bool,
    pub indentation_shift: IndentationShift,
    /// Completes the sentence "Hunk 2 does not match: …".
    mismatch: Option<String>,
}

impl Placement {
    fn new(start_index: u64) -> Self {
        Self { start_index, has_same_endings: true, indentation_shift: IndentationShift::default(), mismatch: None }
    }
}

/// Returns one placement for each hunk.
pub(super) fn locate_hunks(
    document: Document<'_>,
    hunks: &[Hunk<'_>],
    format: PatchFormat,
) -> Result<Vec<Placement>, TextError> {
    let lines =
        hunks.iter().flat_map(|hunk| hunk.old_lines().map(|line| line.text).chain(hunk.anchors.iter().copied()));
    let max_line_bytes = lines.map(str::len).max().unwrap_or(0) + LINE_SLACK_BYTES;
    let locator = Locator { document, hunks, max_line_bytes };
    match format {
        PatchFormat::Unified => locator.locate_by_position(),
        PatchFormat::Codex => locator.locate_in_order(),
    }
}

struct Locator<'a, 'p> {
    document: Document<'a>,
    hunks: &'a [Hunk<'p>],
    max_line_bytes: usize,
}

impl<'a, 'p> Locator<'a, 'p> {
    fn open_scanner(&self) -> Result<LineScanner<'a>, TextError> {
        LineScanner::new(&self.document, self.max_line_bytes)
    }

    /// A hunk applies at its stated position if it matches there, and otherwise at its only match.
    fn locate_by_position(&self) -> Result<Vec<Placement>, TextError> {
        let line_count = self.document.layout.line_count;
        let stated_indexes: Vec<_> =
            self.hunks.iter().map(|hunk| hunk.start_index.or((line_count == 0).then_some(0))).collect();
        let stated_placements = self.compare_at(&stated_indexes)?;
        let is_placed = |placement: &Option<Placement>| placement.as_ref().is_some_and(|it| it.mismatch.is_none());
        if stated_placements.iter().all(is_placed) {
            return Ok(stated_placements.into_iter().flatten().collect());
        }

        let displaced = || (0..self.hunks.len()).filter(|&index| !is_placed(&stated_placements[index]));
        let matches = self.find_matches(displaced().map(|index| get_old_texts(&self.hunks[index])))?;
        let mut start_indexes = stated_indexes.clone();
        for hunk_index in displaced() {
            let (hunk_number, hunk) = (hunk_index + 1, &self.hunks[hunk_index]);
            let old_texts = get_old_texts(hunk);
            let Some(match_indexes) = matches.get(&old_texts) else {
                bail!(
                    "Hunk {hunk_number} has no context, and no position within the file's {}.",
                    format_count(line_count, "line")
                );
            };
            start_indexes[hunk_index] = match match_indexes[..] {
                [] if stated_indexes[hunk_index].is_some() => break,
                [] => return Err(self.explain_missing_lines(hunk_number, &old_texts)),
                // A line without a line ending can only be the last.
                _ if hunk.old_lines().any(|line| line.ending.is_none()) => Some(line_count - old_texts.len() as u64),
                [only_index] => Some(only_index),
                _ => bail!(
                    "Hunk {hunk_number} is not at the position in its header, and matches at {}. Correct its position, \
                     or add context.",
                    format_line_numbers(&match_indexes.iter().map(|index| index + 1).collect::<Vec<_>>())
                ),
            };
        }
        let mut placements = Vec::new();
        for (hunk_number, placement) in (1..).zip(self.compare_at(&start_indexes)?) {
            if let Some(Placement { mismatch: Some(mismatch), .. }) = placement {
                bail!("Hunk {hunk_number} does not match: {mismatch}");
            }
            placements.extend(placement);
        }
        Ok(placements)
    }

    /// Compares each hunk with the file at its element of `start_indexes`, in one pass.
    fn compare_at(&self, start_indexes: &[Option<u64>]) -> Result<Vec<Option<Placement>>, TextError> {
        let line_count = self.document.layout.line_count;
        let mut placements: Vec<_> = start_indexes.iter().map(|index| index.map(Placement::new)).collect();
        // The hunks that have not started, with the earliest last.
        let mut pending: Vec<_> =
            start_indexes.iter().zip(0..).filter_map(|(&start, index)| Some((start?, index))).collect();
        pending.sort_unstable_by(|left, right| right.cmp(left));
        let mut active = Vec::new();
        let mut scanner = self.open_scanner()?;
        loop {
            if active.is_empty() {
                let Some(&(start_index, _)) = pending.last() else { return Ok(placements) };
                scanner.skip_to(start_index)?;
            }
            let line_index = scanner.index();
            let is_started =
                |&mut (start_index, _): &mut (u64, usize)| start_index <= line_index || line_index == line_count;
            while let Some((_, hunk_index)) = pending.pop_if(is_started) {
                active.push((hunk_index, self.hunks[hunk_index].old_lines().peekable()));
            }
            let actual = scanner.read_line()?;
            active.retain_mut(|(hunk_index, old_lines)| {
                let Some(placement) = &mut placements[*hunk_index] else { return false };
                let Some(expected) = old_lines.next() else {
                    if placement.start_index > line_count {
                        placement.mismatch = Some("it starts after the end of the file.".into());
                    }
                    return false;
                };
                let is_crlf = |ending| ending == Some(LineEnding::CrLf);
                placement.has_same_endings &=
                    actual.as_ref().is_some_and(|it| is_crlf(it.ending) == is_crlf(expected.ending));
                let line_number = line_index.max(placement.start_index).saturating_add(1);
                placement.mismatch = describe_mismatch(expected, actual.as_ref(), line_number, line_count);
                placement.mismatch.is_none() && old_lines.peek().is_some()
            });
        }
    }

    /// Returns the first positions of each sequence that is not empty.
    fn find_matches(
        &self,
        sequences: impl Iterator<Item = Vec<&'p str>>,
    ) -> Result<BTreeMap<Vec<&'p str>, Vec<u64>>, TextError> {
        let mut matches: BTreeMap<_, _> = sequences.filter(|it| !it.is_empty()).map(|it| (it, Vec::new())).collect();
        let (sequences, mut match_indexes): (Vec<_>, Vec<_>) =
            matches.iter_mut().map(|(sequence, indexes)| (sequence.as_slice(), indexes)).unzip();
        SequenceMatcher::new(&sequences, Tolerance::Exact)?.find(
            &mut self.open_scanner()?,
            |sequence_index, line_index| {
                if match_indexes[sequence_index].len() <= MAX_NAMED_LINES {
                    match_indexes[sequence_index].push(line_index);
                }
                ControlFlow::Continue(())
            },
        )?;
        Ok(matches)
    }

    /// A hunk applies at its first match after its anchors, which follow the previous hunk.
    fn locate_in_order(&self) -> Result<Vec<Placement>, TextError> {
        let line_count = self.document.layout.line_count;
        let mut scanner = self.open_scanner()?;
        let mut start_indexes = Vec::new();
        let mut indentation_shifts = Vec::new();
        let mut next_index = 0;
        for (hunk_number, hunk) in (1..).zip(self.hunks) {
            let old_texts = get_old_texts(hunk);
            for &anchor in &hunk.anchors {
                match self.find_first(&mut scanner, &[anchor], next_index)? {
                    // A hunk may repeat its anchor as its first line.
                    Some((index, _)) => next_index = index + u64::from(old_texts.first() != Some(&anchor)),
                    None => bail!(
                        "The `@@` line of hunk {hunk_number}, {:?}, is not a line of the file at or after line {}. \
                         Copy a whole line, or use `@@` alone.",
                        truncate_for_message(anchor),
                        next_index + 1
                    ),
                }
            }
            let mut indentation_shift = IndentationShift::default();
            let start_index = if old_texts.is_empty() {
                if hunk.anchors.is_empty() || hunk.is_at_end { line_count } else { next_index }
            } else {
                let last_start_index = line_count.saturating_sub(old_texts.len() as u64);
                let min_index = if hunk.is_at_end { next_index.max(last_start_index) } else { next_index };
                match self.find_first(&mut scanner, &old_texts, min_index)? {
                    Some((index, Tolerance::Exact | Tolerance::TrailingWhitespace)) => index,
                    Some((index, _)) => {
                        indentation_shift = self.infer_indentation_shift(hunk_number, hunk, index)?;
                        index
                    }
                    None => match self.find_first(&mut scanner, &old_texts, 0)? {
                        Some((index, _)) => bail!(
                            "Hunk {hunk_number} matches at line {}, but must start at or after line {}. Put the hunks \
                             in file order, without overlap, and check its `@@` and `*** End of File` lines.",
                            index + 1,
                            min_index + 1
                        ),
                        None => return Err(self.explain_missing_lines(hunk_number, &old_texts)),
                    },
                }
            };
            if !old_texts.is_empty() {
                next_index = start_index + old_texts.len() as u64;
            }
            start_indexes.push(Some(start_index));
            indentation_shifts.push(indentation_shift);
        }
        // A match with a tolerance is no mismatch, but its line endings are not compared.
        let has_crlf = |hunk: &Hunk<'_>| hunk.lines.iter().any(|line| line.ending == Some(LineEnding::CrLf));
        let mut placements: Vec<_> = if self.hunks.iter().any(has_crlf) {
            self.compare_at(&start_indexes)?.into_iter().flatten().collect()
        } else {
            start_indexes.into_iter().flatten().map(Placement::new).collect()
        };
        for (placement, shift) in placements.iter_mut().zip(indentation_shifts) {
            placement.indentation_shift = shift;
        }
        Ok(placements)
    }

    fn infer_indentation_shift(
        &self,
        hunk_number: usize,
        hunk: &Hunk<'_>,
        start_index: u64,
    ) -> Result<IndentationShift, TextError> {
        let mut scanner = self.open_scanner()?;
        scanner.skip_to(start_index)?;
        let mut file_indentations = Vec::new();
        for _ in hunk.old_lines() {
            let Some(line) = scanner.read_line()? else { break };
            file_indentations.push(get_indentation(&String::from_utf8_lossy(line.content)).to_owned());
        }
        match IndentationShift::infer(hunk, &file_indentations) {
            Some(shift) => Ok(shift),
            None => bail!(
                "Hunk {hunk_number} matches at line {} only if indentation is ignored, so the indentation of its added \
                 lines is ambiguous. Copy the file's exact indentation after each line's space, `-` or `+`.",
                start_index + 1
            ),
        }
    }

    /// Returns the first match at or after `min_index`, with the least tolerance that gives one.
    fn find_first(
        &self,
        scanner: &mut LineScanner<'a>,
        sequence: &[&str],
        min_index: u64,
    ) -> Result<Option<(u64, Tolerance)>, TextError> {
        let mut first_match = None;
        for tolerance in Tolerance::ALL {
            if scanner.index() > min_index {
                *scanner = self.open_scanner()?;
            }
            scanner.skip_to(min_index)?;
            SequenceMatcher::new(&[sequence], tolerance)?.find(scanner, |_, line_index| {
                first_match = Some((line_index, tolerance));
                ControlFlow::Break(())
            })?;
            if first_match.is_some() {
                break;
            }
        }
        Ok(first_match)
    }

    fn explain_missing_lines(&self, hunk_number: usize, old_texts: &[&str]) -> TextError {
        match explain_missing_text(self.document, &old_texts.join("\n")) {
            Ok(explanation) => {
                let message = format!("The old text of hunk {hunk_number} does not occur in it. {explanation}");
                crate::error::Error::new(message).into()
            }
            Err(error) => error,
        }
    }
}

fn get_old_texts<'p>(hunk: &Hunk<'p>) -> Vec<&'p str> {
    hunk.old_lines().map(|line| line.text).collect()
}

/// Returns `None` if the lines match.
fn describe_mismatch(
    expected: &HunkLine<'_>,
    actual: Option<&Line<'_>>,
    line_number: u64,
    line_count: u64,
) -> Option<String> {
    let actual_description = match actual {
        Some(line) if line.content != expected.text.as_bytes() => {
            let text = String::from_utf8_lossy(line.content);
            let explanation = explain_lookalike_line(&text, expected.text).unwrap_or_default();
            format!("{:?}. {explanation}", truncate_for_message(&text))
        }
        Some(line) if line.ending.is_none() || expected.ending.is_some() => return None,
        Some(_) => "a line ending after it, which the diff says it lacks.".into(),
        None => format!("only {}.", format_count(line_count, "line")),
    };
    let expected_text = truncate_for_message(expected.text);
    Some(format!(
        "at line {line_number} the diff expects {expected_text:?}, and the file has {}",
        actual_description.trim_end()
    ))
}
