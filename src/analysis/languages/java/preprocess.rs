//! Rewrites the constructs of recent Java versions that the grammar lacks. Runs on the thread that parses the file.

use std::ops::Range;

use crate::analysis::tokens::{is_word, tokenize};

pub fn preprocess(source: &mut [u8]) -> Vec<Range<usize>> {
    let mut edits: Vec<(Range<usize>, u8)> = Vec::new();
    let mut recent_tokens = [0..0, 0..0, 0..0];
    // The names and dots since the last `case` or `instanceof`, or since a parenthesis or comma within its pattern.
    let mut pattern_type: Option<Range<usize>> = None;
    let (mut pattern_depth, mut is_in_label) = (0usize, false);
    for token in tokenize(source) {
        let text = &source[token.clone()];
        let [third_last, second_last, last] = recent_tokens.clone().map(|range| &source[range]);
        match text {
            // Statements may precede a constructor call, so it is parsed as an ordinary call.
            b"(" if matches!(last, b"super" | b"this") => edits.push((recent_tokens[2].clone(), b'_')),
            _ if second_last == b"import" && last == b"module" && is_word(text) => {
                edits.push((recent_tokens[2].clone(), b' '));
            }
            // An annotation of a variadic parameter, as in `String @Nullable ... names`.
            b"." if third_last == b"@" && last == b"." => {
                edits.push((recent_tokens[0].start..recent_tokens[1].end, b' '))
            }
            b"final" if last == b"case" => edits.push((token.clone(), b' ')),
            // In `case Circle _, Square _`, the grammar accepts several names but only one pattern.
            b"_" if is_in_label && pattern_depth == 0 && is_word(last) => edits.push((token.clone(), b' ')),
            b"case" => is_in_label = true,
            b"-" | b":" | b"when" => is_in_label = false,
            _ => {}
        }
        pattern_type = match (text, pattern_type) {
            (b"case" | b"instanceof", _) => {
                pattern_depth = 0;
                Some(token.end..token.end)
            }
            (b".", Some(qualifier)) => Some(qualifier.start..token.end),
            // The grammar accepts only a simple name in a record pattern.
            (b"(", Some(qualifier)) if last != b"when" => {
                edits.push((qualifier, b' '));
                pattern_depth += 1;
                Some(token.end..token.end)
            }
            (b"," | b")", Some(_)) if pattern_depth > 0 => {
                pattern_depth -= usize::from(text == b")");
                (pattern_depth > 0).then_some(token.end..token.end)
            }
            (_, qualifier) => qualifier.filter(|_| is_word(text) && text != b"when"),
        };
        recent_tokens.rotate_left(1);
        recent_tokens[2] = token;
    }
    let mut blanked_ranges = Vec::new();
    for (range, filler) in edits.into_iter().filter(|(range, _)| !range.is_empty()) {
        source[range.clone()].fill(filler);
        if filler == b' ' {
            blanked_ranges.push(range);
        }
    }
    blanked_ranges
}
