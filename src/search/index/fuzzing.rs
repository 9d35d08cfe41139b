//! Applies the index to one text, for the fuzz target of the query planner. Runs on the fuzzer's thread.

use super::filter_store::GramFilter;
use super::grams::{GramSet, extract_text_grams};
use crate::search::Pattern;

/// Returns whether the index would select a block with `text`, if the n-grams of `common_text` were the common ones.
pub fn is_block_selected(pattern: &Pattern, text: &str, common_text: &str) -> bool {
    let Some(query) = pattern.plan_index_query() else { return true };
    let common_grams = GramSet::from_text(common_text);
    let filter = GramFilter::new(&extract_text_grams(text, &common_grams, &mut GramSet::new()), 1 << 14, 2);
    query.compile(&common_grams).evaluate(1, &|grams, candidates| candidates & u64::from(filter.contains_all(grams)))
        == 1
}
