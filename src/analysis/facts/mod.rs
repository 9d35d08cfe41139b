//! The language-neutral facts of one source file, which outlive its syntax tree. Plain data, shared between threads.

pub mod expression;
mod imports;
mod index;
mod strings;
mod symbols;
mod usages;

use std::sync::{Arc, OnceLock};

pub use imports::{DEFAULT_EXPORT, Import, ImportStyle, ImportedName, PACKAGE_NAME};
pub use index::Binding;
use strings::get_string_heap_size;
pub use strings::{StringId, StringTable};
pub use symbols::{Arity, Base, DeclarationKind, Subtype, Symbol, SymbolId};
pub use usages::{Access, Role, Usage, UsageList};

use crate::util::memory::Reservation;

/// The index of a syntax node in source order.
pub type Position = u32;

/// The part of a file whose facts a request needs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ParseExtent {
    Whole,
    Imports,
}

#[derive(Default)]
pub struct Facts {
    /// Shared, so that a request can retain the declarations of a file and drop the rest.
    pub declarations: Arc<Declarations>,
    pub usages: UsageList,
    /// The kind code of the node at each position, or 0 for a node that similarity ignores.
    pub kind_codes: Box<[u8]>,
    /// The titles of tests that are not functions, as in `it("parses")`.
    pub test_titles: Vec<Box<str>>,
    _reservation: Reservation,
}

#[derive(Default)]
pub struct Declarations {
    /// The name of the dialect in which the file was parsed.
    pub dialect_name: &'static str,
    pub strings: StringTable,
    /// In source order. A symbol precedes those that it encloses.
    pub symbols: Vec<Symbol>,
    pub imports: Vec<Import>,
    pub bases: Vec<Base>,
    /// Pairs of an exported name and the corresponding name within the file.
    pub exports: Vec<(StringId, StringId)>,
    /// Whether the parser skipped or invented tokens, so that facts may be missing.
    pub has_syntax_errors: bool,
    /// Built at the first lookup, after which the other fields must not change.
    index: OnceLock<index::Index>,
    reservation: Reservation,
}

impl Declarations {
    pub fn symbol(&self, id: SymbolId) -> &Symbol {
        &self.symbols[id as usize]
    }

    pub fn name(&self, id: SymbolId) -> &str {
        &self.strings[self.symbol(id).name]
    }

    /// The symbols that responses list: all but variables, and prototypes that the file also defines.
    pub fn listed_symbols(&self) -> impl Iterator<Item = (SymbolId, &Symbol)> {
        let is_listed = |symbol: &Symbol| {
            !matches!(symbol.declaration_kind, DeclarationKind::Forward | DeclarationKind::Anonymous)
                && !symbol.is_variable()
        };
        (0..).zip(&self.symbols).filter(move |(_, symbol)| is_listed(symbol))
    }

    /// `innermost` and the symbols that enclose it, innermost first.
    pub fn enclosing_symbols(&self, innermost: Option<SymbolId>) -> impl Iterator<Item = SymbolId> {
        std::iter::successors(innermost, |&id| self.symbol(id).enclosing)
    }

    /// Returns the aliases under which this file imports `name`.
    pub fn find_aliases<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let names = self.imports.iter().flat_map(|import| &import.names);
        names.filter(move |imported| &*imported.name == name).filter_map(|imported| imported.alias.as_deref())
    }

    pub fn heap_size(&self) -> usize {
        size_of::<Self>()
            + self.strings.heap_size()
            + size_of_val(&self.symbols[..])
            + self.imports.iter().map(Import::heap_size).sum::<usize>()
            + size_of_val(&self.bases[..])
            + size_of_val(&self.exports[..])
            + self.index_heap_size()
    }
}

impl Facts {
    /// Frees spare capacity, and charges the facts to the memory budget for as long as they live.
    pub fn new(
        mut declarations: Declarations,
        mut usages: UsageList,
        kind_codes: Box<[u8]>,
        test_titles: Vec<Box<str>>,
    ) -> Self {
        declarations.strings.shrink_to_fit();
        declarations.symbols.shrink_to_fit();
        declarations.imports.shrink_to_fit();
        declarations.bases.shrink_to_fit();
        declarations.exports.shrink_to_fit();
        declarations.reservation = Reservation::for_allocated(declarations.heap_size());
        usages.shrink_to_fit();
        let declarations = Arc::new(declarations);
        let facts = Self { declarations, usages, kind_codes, test_titles, _reservation: Reservation::default() };
        Self { _reservation: Reservation::for_allocated(facts.get_unshared_heap_size()), ..facts }
    }

    pub fn heap_size(&self) -> usize {
        self.declarations.heap_size() + self.get_unshared_heap_size()
    }

    fn get_unshared_heap_size(&self) -> usize {
        let titles: usize = self.test_titles.iter().map(|title| size_of_val(title) + get_string_heap_size(title)).sum();
        size_of::<Self>() + self.usages.heap_size() + self.kind_codes.len() + titles
    }
}

/// Returns the segments of a path such as `a.b` or `a::b!`.
pub fn split_path(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split(['.', ':']).filter(|segment| !segment.is_empty())
}
