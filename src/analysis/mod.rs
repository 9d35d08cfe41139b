//! Code analysis. One pass over a file's syntax tree yields its language-neutral facts, from which the eight handlers
//! compute their responses. They run on the search pool. `docs/analysis.md` describes the modules.

mod cache;
mod collect;
mod context;
mod facts;
mod file_types;
mod grammar;
mod handlers;
mod languages;
mod loader;
mod parser;
mod project;
mod recovery;
mod resolver;
mod scan;
mod source;
mod syntax;
mod tokens;
mod walk;
mod word_filter;

pub use cache::FactCache;
pub use handlers::{
    find_similar, get_call_graph, get_import_graph, get_outline, get_references, get_symbols, get_test_coverage,
    get_type_hierarchy,
};
pub use parser::find_syntax_error_lines;

/// Collects the facts of `bytes` as `get_symbols` does for a file with `extension`, and returns the lines of its symbols.
#[cfg(fuzzing)]
pub fn list_symbol_lines(extension: &str, bytes: &[u8], should_abort: syntax::AbortCheck<'_>) -> Option<Vec<u32>> {
    let text = source::decode_source(extension.as_ref(), bytes).ok()?;
    let facts = collect::collect_facts(languages::Dialect::from_extension(extension)?.compile(), &text, should_abort)?;
    Some(facts.declarations.listed_symbols().map(|(_, symbol)| symbol.line).collect())
}
