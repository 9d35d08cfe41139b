//! The handler of `find_similar`. Runs on the analysis pool.
//!
//! The similarity of two functions is the share of n-grams of node kinds that they have in common. Names are ignored.

use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::response_budget::ResponseBudget;
use super::target::find_target_symbol;
use crate::analysis::cache::FactCache;
use crate::analysis::context::AnalysisContext;
use crate::analysis::facts::{DeclarationKind, Facts, ParseExtent, Position, Symbol};
use crate::analysis::languages::Dialect;
use crate::analysis::loader::load_file_facts;
use crate::analysis::scan::{Scan, SourceFilter, display_relative_path};
use crate::error::Error;
use crate::protocol::MAX_PAYLOAD_BYTES;
use crate::protocol::analysis::{AnalysisGaps, FindSimilar, Similar, SimilarFunction};
use crate::search::SearchIndex;
use crate::workspace::{CheckedPath, RequestContext};

const MIN_SIMILARITY: f64 = 0.3;

/// Code is compared once for each function that encloses it, so more deeply nested functions are skipped.
const MAX_NESTING: usize = 32;

/// More results than this cannot fit in a response.
const MAX_RESULTS: usize = MAX_PAYLOAD_BYTES / 64;

pub fn find_similar(
    request: FindSimilar,
    context: &RequestContext,
    cache: &'static FactCache,
    index: &'static SearchIndex,
) -> Result<Similar, Error> {
    let context = &AnalysisContext::new(context, cache, index);
    let (root, file) =
        (context.scope.check_readable(&request.root_path)?, context.scope.check_readable(&request.file_path)?);
    let facts = load_file_facts(context, &file)?;
    let declarations = &facts.declarations;
    let symbol =
        declarations.symbol(find_target_symbol(declarations, &file, &request.symbol, request.definition_line)?);
    let max_results = usize::try_from(request.max_results).unwrap_or(usize::MAX).min(MAX_RESULTS);
    let language = Dialect::from_extension(declarations.dialect_name).map(|dialect| dialect.language);
    let query = Query {
        profile: NgramProfile::new(get_kind_codes(&facts, symbol)),
        language_name: language.filter(|_| symbol.is_function()).map(|language| language.name),
        file: file.as_ref().to_owned(),
        span: symbol.span.clone(),
        root: root.clone(),
        max_results,
    };
    let filter = SourceFilter { language, words: None, extent: ParseExtent::Whole };
    let mut scan = Scan::start(context, &root, filter, move |entry, context| {
        entry.facts.map(|facts| query.search_file(context, &entry.path, &facts)).transpose()
    })?;
    let mut results = Vec::new();
    while let Some(file_results) = scan.next_result()? {
        results.extend(file_results);
        if results.len() > 2 * max_results {
            keep_best(&mut results, max_results);
        }
    }
    keep_best(&mut results, max_results);
    let mut budget = ResponseBudget::new(context);
    results.retain(|result| budget.try_add(result));
    Ok(Similar {
        query_symbol: request.symbol,
        query_file: file.to_string(),
        query_line: symbol.line,
        count: results.len(),
        results,
        gaps: AnalysisGaps { truncation: budget.truncation, ..scan.into_gaps() },
    })
}

/// Results of equal similarity keep their order.
fn keep_best(results: &mut Vec<SimilarFunction>, max_results: usize) {
    results.sort_by(|left, right| right.similarity.total_cmp(&left.similarity));
    results.truncate(max_results);
}

struct Query {
    profile: NgramProfile,
    /// `None` if the symbol is not a function.
    language_name: Option<&'static str>,
    file: PathBuf,
    span: Range<Position>,
    root: CheckedPath,
    max_results: usize,
}

impl Query {
    fn search_file(
        &self,
        context: &AnalysisContext,
        file: &Path,
        facts: &Facts,
    ) -> Result<Vec<SimilarFunction>, Error> {
        let (declarations, mut results) = (&facts.declarations, Vec::new());
        if Dialect::from_extension(declarations.dialect_name).map(|dialect| dialect.language.name) != self.language_name
        {
            return Ok(results);
        }
        for (id, symbol) in declarations.listed_symbols() {
            let has_body = symbol.is_function() && symbol.declaration_kind != DeclarationKind::Prototype;
            // A function that contains the query, or is part of it, is not a copy of it.
            let overlaps_query =
                symbol.span.start < self.span.end && self.span.start < symbol.span.end && file == self.file;
            if !has_body || overlaps_query || declarations.enclosing_symbols(Some(id)).nth(MAX_NESTING).is_some() {
                continue;
            }
            context.check_deadline()?;
            let similarity = self.profile.compute_similarity(get_kind_codes(facts, symbol));
            if similarity > MIN_SIMILARITY {
                results.push(SimilarFunction {
                    name: declarations.name(id).to_owned(),
                    file: display_relative_path(file, &self.root),
                    line: symbol.line,
                    kind: symbol.kind,
                    signature: declarations.strings.get(symbol.signature).map(str::to_owned),
                    similarity,
                });
            }
        }
        keep_best(&mut results, self.max_results);
        results.shrink_to_fit();
        Ok(results)
    }
}

/// Returns the kind codes of the descendants of `symbol`. Its own is omitted, so that a method can match a function.
fn get_kind_codes<'f>(facts: &'f Facts, symbol: &Symbol) -> &'f [u8] {
    &facts.kind_codes[symbol.span.start as usize + 1..symbol.span.end as usize]
}

/// Returns the 2-gram and the 4-gram that end at each non-zero code.
fn list_ngrams(kind_codes: &[u8]) -> impl Iterator<Item = u64> {
    let mut recent_codes = 0u32;
    kind_codes.iter().filter(|&&code| code != 0).flat_map(move |&code| {
        recent_codes = recent_codes << 8 | u32::from(code);
        [u64::from(recent_codes & 0xffff), u64::from(recent_codes) | 1 << 32]
    })
}

/// The number of occurrences of each n-gram in the query.
struct NgramProfile {
    /// Indices into `counts`.
    indices: HashMap<u64, usize>,
    counts: Vec<u32>,
    ngram_count: usize,
    node_count: usize,
}

impl NgramProfile {
    fn new(kind_codes: &[u8]) -> Self {
        let mut profile =
            Self { indices: HashMap::default(), counts: Vec::new(), ngram_count: 0, node_count: kind_codes.len() };
        for ngram in list_ngrams(kind_codes) {
            let index = *profile.indices.entry(ngram).or_insert(profile.counts.len());
            profile.counts.resize(profile.indices.len(), 0);
            profile.counts[index] += 1;
            profile.ngram_count += 1;
        }
        profile
    }

    /// Returns Dice's coefficient over the n-grams, rounded to three decimals.
    fn compute_similarity(&self, kind_codes: &[u8]) -> f64 {
        // Functions that differ sixfold in size cannot reach the minimum. The margin allows for ignored nodes.
        if kind_codes.len() > 64 + 16 * self.node_count || self.node_count > 64 + 16 * kind_codes.len() {
            return 0.0;
        }
        let (mut unmatched_counts, mut ngram_count, mut shared_count) = (self.counts.clone(), 0, 0);
        for ngram in list_ngrams(kind_codes) {
            ngram_count += 1;
            if let Some(&index) = self.indices.get(&ngram)
                && unmatched_counts[index] > 0
            {
                unmatched_counts[index] -= 1;
                shared_count += 1;
            }
        }
        (2000.0 * f64::from(shared_count) / (self.ngram_count + ngram_count).max(1) as f64).round() / 1000.0
    }
}
