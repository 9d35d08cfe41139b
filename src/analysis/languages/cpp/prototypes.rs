//! The corrections to a file's functions that depend on the whole file. Runs on the thread that parses the file.

use foldhash::HashMap;

use crate::analysis::facts::{DeclarationKind, Declarations};
use crate::protocol::analysis::SymbolKind;

/// Marks each prototype that the file defines, and copies its doc comment to the definition. Also turns `void
/// space::f() {}` from a method into a function if `space` is a namespace.
pub fn merge_prototypes(declarations: &mut Declarations) {
    let Declarations { strings: texts, symbols, .. } = declarations;
    let mut is_type = HashMap::default();
    for symbol in symbols.iter().filter(|symbol| !symbol.is_function() && !symbol.is_variable()) {
        *is_type.entry(&texts[symbol.name]).or_insert(false) |= symbol.is_type();
    }
    let mut prototypes: HashMap<_, Vec<usize>> = HashMap::default();
    for index in 0..symbols.len() {
        let symbol = &mut symbols[index];
        if !symbol.is_function() {
            continue;
        }
        if texts.get(symbol.parent).is_some_and(|parent| is_type.get(parent) == Some(&false)) {
            symbol.kind = SymbolKind::Function;
            symbol.parent = None;
        }
        let overload = texts.get(symbol.signature).map(list_parameter_types);
        let unmatched = prototypes.entry((texts.get(symbol.parent), &texts[symbol.name], overload)).or_default();
        if symbol.declaration_kind == DeclarationKind::Prototype {
            unmatched.push(index);
        } else if let Some(prototype) = unmatched.pop() {
            symbols[prototype].declaration_kind = DeclarationKind::Forward;
            symbols[index].is_private |= symbols[prototype].is_private;
            symbols[index].docstring = symbols[index].docstring.or(symbols[prototype].docstring);
        }
    }
}

/// Returns the first word of each parameter's type and its number of `*`, `&` and `[`, which distinguishes most
/// overloads.
fn list_parameter_types(signature: &str) -> Vec<(&str, usize)> {
    let types = signature.split(',').filter_map(|parameter| {
        let declared = parameter.split('=').next()?;
        let mut words = declared.split(|character: char| !character.is_alphanumeric() && character != '_');
        let first = words.find(|word| !matches!(*word, "" | "const"))?;
        let indirections = declared.replace("/*", "").replace("*/", "").matches(['*', '&', '[']).count();
        Some((first, indirections)).filter(|&parsed| parsed != ("void", 0))
    });
    types.collect()
}
