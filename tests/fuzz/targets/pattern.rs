//! The multi-line search finds the same lines as line-by-line matching, and as the exact pattern in another engine. A
//! regex that escapes a literal's punctuation matches like the literal.

#![no_main]

use kiwi_runtime::fuzzing::{Pattern, translate_regex};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((selector, [query, text])) = kiwi_fuzz::split_input(input) else { return };
    let case_sensitive = selector & 1 == 0;
    if selector & 14 == 0 {
        let escape = |character: char| {
            if character.is_ascii_punctuation() { format!("\\{character}") } else { character.into() }
        };
        let escaped: String = query.chars().map(escape).collect();
        let find_lines = |query, is_regex| search_lines(&Pattern::new(query, is_regex, case_sensitive).ok()?, text);
        assert_eq!(find_lines(&escaped, true), find_lines(query, false));
        if case_sensitive && !query.is_empty() {
            assert_eq!(find_lines(query, false), Some(text.lines().filter(|line| line.contains(query)).collect()));
        }
        return;
    }
    let Ok(pattern) = Pattern::new(query, true, case_sensitive) else { return };
    let Some(matching_lines) = search_lines(&pattern, text) else { return };
    let first_match = |line: &str| {
        let range = pattern.find(line, 0).ok()?;
        assert!(range.clone().is_none_or(|range| range.end <= line.len() && line.is_char_boundary(range.start)));
        Some(range.is_some())
    };
    assert_same_matches(&matching_lines, text, first_match, "line by line");
    let exact = translate_regex(query).expect("it was translated before").exact;
    if let Ok(regex) = fancy_regex::RegexBuilder::new(&exact).case_insensitive(!case_sensitive).build() {
        assert_same_matches(&matching_lines, text, |line| regex.is_match(line).ok(), &exact);
    }
});

/// Returns the matching lines, or `None` if the backtracking limit is exceeded.
fn search_lines<'t>(pattern: &Pattern, text: &'t str) -> Option<Vec<&'t str>> {
    let (mut matching_lines, mut offset) = (Vec::new(), 0);
    while let Some(line) = pattern.find_line(text, offset).ok()? {
        offset = line.end;
        matching_lines.extend(text[line].lines());
    }
    Some(matching_lines)
}

fn assert_same_matches(matching_lines: &[&str], text: &str, is_match: impl Fn(&str) -> Option<bool>, method: &str) {
    for line in text.lines() {
        assert!(is_match(line).is_none_or(|is_match| is_match == matching_lines.contains(&line)), "{line:?}, {method}");
    }
}
