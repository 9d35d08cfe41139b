//! The handler of `get_symbols`. Runs on the analysis pool.

use super::response_budget::ResponseBudget;
use super::target::get_file_gaps;
use crate::analysis::cache::FactCache;
use crate::analysis::context::AnalysisContext;
use crate::analysis::facts::Declarations;
use crate::analysis::languages::Dialect;
use crate::analysis::loader::load_file_facts;
use crate::error::Error;
use crate::protocol::analysis::{AnalysisGaps, GetSymbols, ImportEntry, SymbolEntry, SymbolKind, Symbols};
use crate::search::SearchIndex;
use crate::workspace::RequestContext;

pub fn get_symbols(
    request: GetSymbols,
    context: &RequestContext,
    cache: &'static FactCache,
    index: &'static SearchIndex,
) -> Result<Symbols, Error> {
    let context = &AnalysisContext::new(context, cache, index);
    let path = context.scope.check_readable(&request.path)?;
    let declarations = load_file_facts(context, &path)?.declarations.clone();
    let mut budget = ResponseBudget::new(context);
    let symbols = list_symbol_entries(&declarations, &mut budget);
    let imports = declarations.imports.iter().map(|import| ImportEntry {
        module: import.module.to_string(),
        names: import.display_names(),
        line: import.line,
    });
    let imports = imports.take_while(|import| budget.try_add(import)).collect();
    Ok(Symbols {
        path: path.to_string(),
        language: Dialect::from_extension(declarations.dialect_name).map_or("unknown", |dialect| dialect.language.name),
        count: symbols.len(),
        symbols,
        imports,
        gaps: AnalysisGaps { truncation: budget.truncation, ..get_file_gaps(&declarations, &path) },
    })
}

/// Returns the symbols of a file in line order, as far as they fit in `budget`.
pub fn list_symbol_entries(declarations: &Declarations, budget: &mut ResponseBudget) -> Vec<SymbolEntry> {
    let copy_string = |id| declarations.strings.get(id).map(str::to_owned);
    let mut symbols: Vec<_> = declarations.listed_symbols().collect();
    symbols.sort_by_key(|(_, symbol)| symbol.line);
    let entries = symbols.into_iter().map(|(id, symbol)| SymbolEntry {
        name: declarations.name(id).to_owned(),
        kind: symbol.kind,
        line: symbol.line,
        signature: copy_string(symbol.signature),
        docstring: copy_string(symbol.docstring),
        parent: copy_string(symbol.parent),
        is_top_level: symbol.kind != SymbolKind::Method
            && symbol.block.is_none()
            && symbol.enclosing.is_none_or(|outer| {
                let outer = declarations.symbol(outer);
                outer.kind == SymbolKind::Module
            }),
        is_test: symbol.is_test,
    });
    entries.take_while(|entry| budget.try_add(entry)).collect()
}
