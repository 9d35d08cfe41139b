//! The interface through which a language directs the collector. Immutable; used on any thread.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use super::{Collector, TypeSyntax, ValueSyntax};
use crate::analysis::facts::Declarations;
use crate::analysis::grammar::{KindTable, NodeKinds, find_by_kind};
use crate::analysis::syntax::Node;

/// Records the facts of one node. It returns early if a syntax error has left out a child that it needs.
pub type Visitor = for<'t> fn(&mut Collector<'t>, Node<'t>);

/// Overwrites, in a copy of the source, the constructs that the grammar misparses. Returns the overwritten byte ranges
/// that contained names.
pub type Preprocessor = fn(&mut [u8]) -> Vec<Range<usize>>;

/// The meaning of a language's syntax.
pub struct Rules {
    pub node_kinds: NodeKinds,
    pub visitors: &'static [(&'static str, Visitor)],
    /// Classifies an expression node. `None` selects the default for identifiers, member accesses and wrappers.
    pub classify_value: for<'t> fn(Node<'t>) -> Option<ValueSyntax<'t>>,
    /// Classifies a type annotation. `None` selects the default for identifiers, member accesses and wrappers.
    pub classify_type: for<'t> fn(Node<'t>) -> Option<TypeSyntax<'t>>,
    /// Whether only a value can precede a dot, because modules and types use `::`.
    pub dot_follows_values: bool,
    /// The prefixes of doc comments.
    pub doc_markers: &'static [&'static str],
    pub preprocess: Option<Preprocessor>,
    /// Makes the corrections that depend on the whole file.
    pub postprocess: Option<fn(&mut Declarations)>,
}

/// One grammar of a language. It is loaded when the first file needs it.
pub struct Grammar {
    pub extensions: &'static [&'static str],
    load: fn() -> tree_sitter::Language,
    prologue: &'static str,
    compiled: OnceLock<CompiledGrammar>,
}

/// A grammar and its rules, indexed by node kind id.
pub struct CompiledGrammar {
    /// The grammar's first extension, which identifies it.
    pub name: &'static str,
    /// The text that must precede a fragment of a file for it to be parsed as code.
    pub prologue: &'static str,
    pub kind_table: KindTable,
    pub rules: &'static Rules,
    visitors: Vec<Option<Visitor>>,
    error_visitor: Option<Visitor>,
}

impl Grammar {
    pub const fn new(extensions: &'static [&'static str], load: fn() -> tree_sitter::Language) -> Self {
        Self { extensions, load, prologue: "", compiled: OnceLock::new() }
    }

    /// Sets [`CompiledGrammar::prologue`].
    pub const fn with_prologue(mut self, prologue: &'static str) -> Self {
        self.prologue = prologue;
        self
    }

    /// `dialects` are all grammars of the language.
    pub fn compile(&self, rules: &'static Rules, dialects: &[Self]) -> &CompiledGrammar {
        self.compiled.get_or_init(|| {
            let dialects: Vec<_> = dialects.iter().map(|dialect| (dialect.load)()).collect();
            let kind_table = KindTable::new((self.load)(), &rules.node_kinds, &dialects);
            let visitors = kind_table.classes().iter().map(|class| find_by_kind(rules.visitors, &class.name)).collect();
            let error_visitor = find_by_kind(rules.visitors, "ERROR");
            CompiledGrammar {
                name: self.extensions[0],
                prologue: self.prologue,
                kind_table,
                rules,
                visitors,
                error_visitor,
            }
        })
    }
}

impl CompiledGrammar {
    pub(super) fn get_visitor(&self, node: Node<'_>) -> Option<Visitor> {
        *self.visitors.get(usize::from(node.kind_id())).unwrap_or(&self.error_visitor)
    }

    /// Returns the text to parse in place of `source`, and the overwritten byte ranges that contained names.
    pub fn preprocess<'s>(&self, source: &'s str) -> (Cow<'s, [u8]>, Vec<Range<usize>>) {
        let mut text = Cow::Borrowed(source.as_bytes());
        let blanked_ranges = self.rules.preprocess.map_or_default(|preprocess| preprocess(text.to_mut()));
        (text, blanked_ranges)
    }
}
