//! Finds the symbol that a request names in its file. Runs on the analysis pool.

use crate::analysis::facts::{Declarations, SymbolId, split_path};
use crate::analysis::source::display_path;
use crate::bail;
use crate::error::Error;
use crate::protocol::analysis::{AnalysisGaps, Gap};
use crate::util::format::truncate_for_message;
use crate::workspace::CheckedPath;

/// An error lists at most this many candidates.
pub const MAX_LISTED_CANDIDATES: usize = 20;

/// Responses repeat `symbol`, so its length is limited.
pub fn check_symbol_length(symbol: &str) -> Result<(), Error> {
    const MAX_SYMBOL_BYTES: usize = 1000;
    if symbol.len() > MAX_SYMBOL_BYTES {
        bail!(
            LimitExceeded,
            "`symbol` has {} bytes, and the limit is {MAX_SYMBOL_BYTES}. Pass only a name.",
            symbol.len()
        );
    }
    Ok(())
}

/// Returns the `area` of `Shape.area`, `Shape::area` and `Shape#area`.
pub fn get_unqualified_name(symbol: &str) -> &str {
    let last = split_path(symbol).next_back().unwrap_or(symbol);
    // The `#` is part of JavaScript's `#private` and Rust's `r#raw`.
    last.split_once('#').filter(|(owner, _)| !matches!(*owner, "" | "r")).map_or(last, |(_, name)| name)
}

/// Returns the innermost function or type `symbol` that contains `line`. The error says where `symbol` is defined.
pub fn find_target_symbol(
    declarations: &Declarations,
    file: &CheckedPath,
    symbol: &str,
    line: u64,
) -> Result<SymbolId, Error> {
    check_symbol_length(symbol)?;
    let names = [symbol, get_unqualified_name(symbol)];
    let is_match = |&id: &SymbolId| !declarations.symbol(id).is_variable() && names.contains(&declarations.name(id));
    let matches: Vec<_> = (0..declarations.symbols.len() as SymbolId).filter(is_match).collect();
    if let Some(&id) = matches.iter().rfind(|&&id| declarations.symbol(id).contains_line(line)) {
        return Ok(id);
    }
    let symbol = truncate_for_message(symbol);
    if !matches.is_empty() {
        let lines = matches.iter().take(MAX_LISTED_CANDIDATES).map(|&id| declarations.symbol(id).line.to_string());
        let lines = lines.collect::<Vec<_>>().join(", ");
        bail!("{symbol} is not at `definition_line` {line} of {file}. It is defined at line {lines}.");
    }
    if declarations.dialect_name.is_empty() {
        bail!(Unsupported, "Cannot find {symbol}: the language of {file} is not supported. Search the file instead.");
    }
    let mut others = Vec::new();
    for (id, other) in declarations.listed_symbols().take(MAX_LISTED_CANDIDATES) {
        others.push(format!("{} at line {}", truncate_for_message(declarations.name(id)), other.line));
    }
    if others.is_empty() {
        bail!(NotFound, "{symbol} is not defined in {file}, which has no symbols.");
    }
    bail!(
        NotFound,
        "{symbol} is not defined in {file}. Its symbols include {}; get_symbols lists all.",
        others.join(", ")
    )
}

/// Returns what is missing from `declarations`, which are those of `file`.
pub fn get_file_gaps(declarations: &Declarations, file: &CheckedPath) -> AnalysisGaps {
    let (mut gaps, path) = (AnalysisGaps::default(), file.as_ref());
    let name = display_path(path.file_name().unwrap_or_default().as_ref());
    if declarations.dialect_name.is_empty() {
        let file_type = path.extension().map(|extension| format!(".{}", extension.to_string_lossy().to_lowercase()));
        gaps.add(&name, Gap::Unsupported(file_type.unwrap_or_else(|| name.clone())));
    } else if declarations.has_syntax_errors {
        gaps.add(&name, Gap::SyntaxErrors);
    }
    gaps
}
