//! Explains why a text does not occur in a document: an invisible difference, or the most similar lines. Runs on the
//! mutation thread, only for a request that fails.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use super::Document;
use super::line_scanner::LineScanner;
use crate::text::{LineEnding, TextError, count_line_feeds, lookalike, push_numbered_line};
use crate::util::format::truncate_for_message;

pub(super) const MAX_NAMED_LINES: usize = 20;
/// Bounds the time of the search for similar lines.
const MAX_COMPARED_BYTES: usize = 8 << 20;
const MAX_QUOTED_LINES: usize = 12;
/// Only this many bytes of a line are compared or quoted.
const MAX_LINE_BYTES: usize = 1024;
const MAX_BIGRAMS_PER_LINE: usize = 200;
/// A look-alike of a character, such as U+202F for a space, is at most this many times as long.
const MAX_LOOKALIKE_EXPANSION: usize = 4;

/// Returns "line 3" or "lines 3, 8, 21".
pub(super) fn format_line_numbers(line_numbers: &[u64]) -> String {
    let mut names: Vec<_> = line_numbers.iter().take(MAX_NAMED_LINES).map(u64::to_string).collect();
    names.dedup();
    if line_numbers.len() > MAX_NAMED_LINES {
        names.push("…".into());
    }
    format!("line{} {}", if names.len() == 1 { "" } else { "s" }, names.join(", "))
}

/// Returns the sentences that help to correct `expected_text`, whose line endings are LF.
pub(super) fn explain_missing_text(document: Document<'_>, expected_text: &str) -> Result<String, TextError> {
    if document.layout.line_count == 0 {
        return Ok("The file is empty.".into());
    }
    if let Some(explanation) = find_lookalike(document, expected_text)? {
        return Ok(explanation);
    }
    let expected_lines: Vec<_> = expected_text.trim_matches('\n').lines().take(MAX_QUOTED_LINES).collect();
    let Some(start_index) = find_most_similar_lines(document, &expected_lines)? else {
        return Ok("Read the file again.".into());
    };
    let mut explanation =
        format!("Compare it, and its whitespace, with the closest lines, from line {}:", start_index + 1);
    let mut scanner = LineScanner::new(&document, MAX_LINE_BYTES)?;
    scanner.skip_to(start_index)?;
    for line_number in (start_index + 1..).take(expected_lines.len()) {
        let Some(line) = scanner.read_line()? else { break };
        explanation.push('\n');
        push_numbered_line(
            &mut explanation,
            line_number,
            6,
            &truncate_for_message(&String::from_utf8_lossy(line.content)),
        );
    }
    Ok(explanation)
}

/// Returns a sentence that names the code points in which two lines differ, if they look the same.
pub(super) fn explain_lookalike_line(actual: &str, expected: &str) -> Option<String> {
    if actual == expected || lookalike::fold(actual) != lookalike::fold(expected) {
        return None;
    }
    Some(format!("They look the same, but the file has {}.", lookalike::describe_difference(actual, expected).1))
}

fn find_lookalike(document: Document<'_>, expected_text: &str) -> Result<Option<String>, TextError> {
    let folded_text = lookalike::fold(expected_text);
    let mut explanation = None;
    if folded_text.is_empty() {
        return Ok(None);
    }
    document.visit_windows(expected_text.len() * MAX_LOOKALIKE_EXPANSION, |window| {
        if window.bytes.is_ascii() && expected_text.is_ascii() {
            return Ok(ControlFlow::Continue(window.overlap_start));
        }
        let text = String::from_utf8_lossy(window.bytes);
        let text = LineEnding::Lf.apply(&text);
        let Some(range) = lookalike::find_folded(&text, &folded_text) else {
            return Ok(ControlFlow::Continue(window.overlap_start));
        };
        if text[range.clone()] == *expected_text {
            return Ok(ControlFlow::Break(()));
        }
        let (offset, difference) = lookalike::describe_difference(&text[range.clone()], expected_text);
        let line_number = window.get_line_number(0) + count_line_feeds(&text.as_bytes()[..range.start + offset]);
        explanation = Some(format!(
            "A text that looks the same does, but line {line_number} has {difference}. Use the file's code points: {}",
            truncate_for_message(&text[range])
        ));
        Ok(ControlFlow::Break(()))
    })?;
    Ok(explanation)
}

fn collect_bigrams(line: &[u8], bigrams: &mut Vec<u16>) {
    bigrams.clear();
    let pairs = line.trim_ascii().windows(2).take(MAX_BIGRAMS_PER_LINE);
    bigrams.extend(pairs.map(|pair| u16::from_ne_bytes([pair[0], pair[1]])));
    bigrams.sort_unstable();
    bigrams.dedup();
}

/// Returns the index of the first of the consecutive lines that have the highest sum of Dice coefficients, over byte
/// bigrams, with `expected_lines`.
fn find_most_similar_lines(document: Document<'_>, expected_lines: &[&str]) -> Result<Option<u64>, TextError> {
    // For each bigram, one bit for each expected line that contains it.
    let mut line_masks = vec![0u16; 1 << 16];
    let mut bigram_counts = Vec::new();
    let mut bigrams = Vec::new();
    for (index, line) in expected_lines.iter().enumerate() {
        collect_bigrams(line.as_bytes(), &mut bigrams);
        bigram_counts.push(bigrams.len());
        for &bigram in &bigrams {
            line_masks[usize::from(bigram)] |= 1 << index;
        }
    }
    let mut scanner = LineScanner::new(&document, MAX_LINE_BYTES)?;
    // `scores[distance]` belongs to the candidate that starts `distance` lines before the current line.
    let mut scores = VecDeque::new();
    let mut best_score = 0.0;
    let mut best_index = None;
    let mut compared_bytes = 0;
    while compared_bytes < MAX_COMPARED_BYTES
        && let line_index = scanner.index()
        && let Some(line) = scanner.read_line()?
    {
        compared_bytes += line.content.len() + 1;
        collect_bigrams(line.content, &mut bigrams);
        scores.push_front(0.0);
        scores.truncate(expected_lines.len());
        for (distance, score) in scores.iter_mut().enumerate() {
            let shared_count =
                bigrams.iter().filter(|&&bigram| line_masks[usize::from(bigram)] >> distance & 1 == 1).count();
            *score += 2.0 * shared_count as f32 / (bigrams.len() + bigram_counts[distance]).max(1) as f32;
            if *score > best_score {
                best_score = *score;
                best_index = Some(line_index - distance as u64);
            }
        }
    }
    Ok(best_index)
}
