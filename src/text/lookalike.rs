//! Compares texts that look the same but differ in code points: Unicode normalization, special spaces, zero-width
//! characters and typographic punctuation. Pure functions, used on any thread.

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

const MAX_NAMED_CODE_POINTS: usize = 4;

fn fold_character(character: char) -> Option<char> {
    match character {
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => Some(' '),
        '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
        '\u{2018}' | '\u{2019}' => Some('\''),
        '\u{201c}' | '\u{201d}' => Some('"'),
        // The soft hyphen, zero-width characters, directional formatting and variation selectors.
        '\u{ad}'
        | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{2069}'
        | '\u{fe00}'..='\u{fe0f}'
        | '\u{feff}' => None,
        _ => Some(character),
    }
}

/// Returns a form that is equal for texts that look the same.
pub fn fold(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    text.chars().filter_map(fold_character).nfd().collect::<String>().into()
}

/// Returns the first range of `text` that folds to `folded_needle`.
pub fn find_folded(text: &str, folded_needle: &str) -> Option<Range<usize>> {
    let folded_start = fold(text).find(folded_needle)?;
    let mut range = 0..text.len();
    let mut folded_offset = 0;
    for (offset, character) in text.char_indices() {
        if folded_offset <= folded_start {
            range.start = offset;
        }
        if folded_offset >= folded_start + folded_needle.len() {
            range.end = offset;
            break;
        }
        folded_offset += fold_character(character).into_iter().nfd().map(char::len_utf8).sum::<usize>();
    }
    Some(range)
}

/// Names the code points at the first difference of two texts that fold to the same form, as in
/// "U+00A0 in place of U+0020". Also returns the offset of that difference.
pub fn describe_difference(actual: &str, requested: &str) -> (usize, String) {
    let common_bytes = actual.bytes().zip(requested.bytes()).take_while(|(left, right)| left == right).count();
    let offset = actual.floor_char_boundary(common_bytes);
    let [actual_rest, requested_rest] = [&actual[offset..], &requested[offset..]];
    let starts_with_zero_width = |text: &str| text.starts_with(|character| fold_character(character).is_none());
    let description = if starts_with_zero_width(actual_rest) {
        format!("an additional {}", name_first_cluster(actual_rest))
    } else if starts_with_zero_width(requested_rest) {
        format!("no {}", name_first_cluster(requested_rest))
    } else {
        format!("{} in place of {}", name_first_cluster(actual_rest), name_first_cluster(requested_rest))
    };
    (offset, description)
}

/// Names the first character of `text` and the combining marks or conjoining Hangul letters that follow it.
fn name_first_cluster(text: &str) -> String {
    let mut names = Vec::new();
    for character in text.chars().take(MAX_NAMED_CODE_POINTS) {
        if !names.is_empty() && !is_combining_mark(character) && !matches!(character, '\u{1160}'..='\u{11ff}') {
            break;
        }
        names.push(format!("U+{:04X}", u32::from(character)));
    }
    if names.is_empty() { "nothing".into() } else { names.join(" ") }
}
