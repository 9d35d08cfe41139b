//! The search index selects every block in which the line search finds a match, whichever n-grams are common.

#![no_main]

use kiwi_runtime::fuzzing::{Pattern, is_block_selected};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((selector, [query, text])) = kiwi_fuzz::split_input(input) else { return };
    let Ok(pattern) = Pattern::new(query, selector & 1 == 0, selector & 2 == 0) else { return };
    // Random texts rarely contain a query's literals, so some variants are derived from the query.
    let literals: String = query.chars().filter(|character| !r"\()[]{}|?*+^$".contains(*character)).collect();
    let all_variants = format!("{text}{literals}{text}\n{}\n{}", literals.to_uppercase(), literals.to_lowercase());
    let common_text = &all_variants[..all_variants.floor_char_boundary(usize::from(selector >> 2))];
    for variant in all_variants.lines().chain([text]) {
        if let Ok(Some(_)) = pattern.find_line(variant, 0) {
            assert!(is_block_selected(&pattern, variant, common_text), "{query:?} in {variant:?}");
        }
    }
});
