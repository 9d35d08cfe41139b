//! Finds a literal that every match of a regex contains. The regex engine also looks for one, but settles for a byte
//! or two if case is ignored. Runs on pool threads.

use regex_syntax::hir::{Hir, HirKind};

/// A shorter literal occurs on too many lines to save time.
const MIN_LITERAL_BYTES: usize = 3;

/// Returns the longest required literal, unless `pattern` starts with it: the engine handles a prefix well.
pub fn find_inner_literal(pattern: &str) -> Option<String> {
    let hir = regex_syntax::parse(pattern).ok()?;
    let mut literals = Vec::new();
    collect_literals(&hir, &mut literals);
    let (index, literal) = literals.into_iter().enumerate().rev().max_by_key(|(_, literal)| literal.len())?;
    if index == 0 || literal.len() < MIN_LITERAL_BYTES {
        return None;
    }
    String::from_utf8(literal.to_vec()).ok()
}

/// Adds an empty literal for each part that has none. The parser has limited the depth of `hir`.
fn collect_literals<'h>(hir: &'h Hir, literals: &mut Vec<&'h [u8]>) {
    match hir.kind() {
        HirKind::Literal(literal) => literals.push(&literal.0),
        HirKind::Capture(group) => collect_literals(&group.sub, literals),
        HirKind::Repetition(repetition) if repetition.min > 0 => collect_literals(&repetition.sub, literals),
        HirKind::Concat(parts) => {
            for part in parts {
                collect_literals(part, literals);
            }
        }
        HirKind::Look(_) => {}
        _ => literals.push(&[]),
    }
}
