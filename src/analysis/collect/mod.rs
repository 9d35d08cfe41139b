//! The single pass that turns a syntax tree into facts. Runs on the thread that parsed the file.
//!
//! A language's visitors report definitions, imports, bindings and calls. This module tracks the enclosing symbols and
//! scopes, and records a usage for every identifier.

mod bindings;
mod doc_comments;
mod inference;
mod qualified_name;
mod rules;
mod symbols;
mod token_usages;
mod usages;
mod variables;

use std::borrow::Cow;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
pub use inference::{TypeSyntax, ValueSyntax};
pub use qualified_name::QualifiedName;
pub use rules::{CompiledGrammar, Grammar, Rules};
pub use symbols::Definition;
use symbols::{Frame, VariableSymbols};
use usages::Mark;
use variables::VariableScopes;

use super::facts::{Declarations, Facts, Import, StringId, Symbol, UsageList};
use super::recovery::{find_broken_ranges, is_improvement};
use super::syntax::{AbortCheck, Node, Tree, parse_raw};
use super::tokens::blank_except_newlines;

const NODES_PER_ABORT_CHECK: u32 = 4096;

/// Returns the facts of `source`, whose lines must end in LF, or `None` if `should_abort` requests it.
pub fn collect_facts(grammar: &'static CompiledGrammar, source: &str, should_abort: AbortCheck<'_>) -> Option<Facts> {
    let (mut text, blanked_ranges) = grammar.preprocess(source);
    let kind_table = &grammar.kind_table;
    let raw_tree = parse_raw(kind_table, &text, should_abort)?;
    let broken_ranges = find_broken_ranges(kind_table, grammar.prologue, &text, &raw_tree, should_abort)?;
    let tree = Tree::from_raw(kind_table, source, raw_tree, should_abort)?;
    let facts = visit_tree(grammar, tree, blanked_ranges.clone(), Vec::new(), should_abort)?;
    if broken_ranges.is_empty() {
        return Some(facts);
    }
    for range in &broken_ranges {
        blank_except_newlines(&mut text.to_mut()[range.clone()]);
    }
    let mut tree = Tree::from_raw(kind_table, source, parse_raw(kind_table, &text, should_abort)?, should_abort)?;
    tree.has_errors = true;
    let repaired = visit_tree(grammar, tree, blanked_ranges, broken_ranges, should_abort)?;
    Some(if is_improvement(&facts.declarations, &repaired.declarations) { repaired } else { facts })
}

/// `blanked_ranges` and `broken_ranges` are the byte ranges that the preprocessor and the recovery hid from `tree`.
fn visit_tree(
    grammar: &'static CompiledGrammar,
    tree: Tree<'_>,
    blanked_ranges: Vec<Range<usize>>,
    mut broken_ranges: Vec<Range<usize>>,
    should_abort: AbortCheck<'_>,
) -> Option<Facts> {
    let fixed_bytes = tree.heap_size() + tree.nodes().len() * (size_of::<Mark>() + 1);
    if should_abort(fixed_bytes) {
        return None;
    }
    let mut collector = Collector::new(&tree, grammar, blanked_ranges);
    for node in tree.nodes() {
        if node.position % NODES_PER_ABORT_CHECK == 0 && should_abort(fixed_bytes + collector.estimate_heap_size()) {
            return None;
        }
        collector.visit(node);
        if node.position == 0 {
            // The root's visitor may have taken the blanked ranges.
            broken_ranges.append(&mut collector.blanked_ranges);
            broken_ranges.sort_by_key(|range| std::cmp::Reverse(range.start));
        }
        // The names in a hidden range belong to the last node before it.
        let next_start = tree.get_start_byte(node.position + 1).unwrap_or(usize::MAX);
        while let Some(range) = broken_ranges.pop_if(|range| range.start < next_start) {
            collector.add_token_usages(node, range, &HashSet::default());
        }
    }
    Some(collector.finish())
}

pub struct Collector<'t> {
    tree: &'t Tree<'t>,
    grammar: &'static CompiledGrammar,
    /// The byte ranges with names that the preprocessor hid from the grammar.
    pub blanked_ranges: Vec<Range<usize>>,
    declarations: Declarations,
    usages: UsageList,
    kind_codes: Box<[u8]>,
    test_titles: Vec<Box<str>>,
    /// Indexed by position.
    marks: Vec<Mark>,
    interned: HashMap<Cow<'t, str>, StringId>,
    variables: VariableScopes,
    variable_symbols: VariableSymbols<'t>,
    frames: Vec<Frame>,
    comments_and_annotations: Vec<Node<'t>>,
    /// The number of bytes that may still be copied. Signatures can nest, which would make copying them quadratic.
    copy_budget: usize,
}

impl<'t> Collector<'t> {
    fn new(tree: &'t Tree<'t>, grammar: &'static CompiledGrammar, blanked_ranges: Vec<Range<usize>>) -> Self {
        let mut declarations = Declarations::default();
        declarations.dialect_name = grammar.name;
        declarations.has_syntax_errors = tree.has_errors;
        Self {
            tree,
            grammar,
            blanked_ranges,
            declarations,
            usages: UsageList::default(),
            kind_codes: tree.nodes().map(|node| node.class().kind_code).collect(),
            test_titles: Vec::new(),
            marks: vec![Mark::default(); tree.nodes().len()],
            interned: HashMap::default(),
            variables: VariableScopes::default(),
            variable_symbols: VariableSymbols::default(),
            frames: Vec::new(),
            comments_and_annotations: Vec::new(),
            copy_budget: 8 * tree.source().len() + 65_536,
        }
    }

    fn visit(&mut self, node: Node<'t>) {
        let class = node.class();
        self.variables.close_scopes_before(node.position);
        while self.frames.pop_if(|frame| frame.end_position <= node.position).is_some() {}
        if let Some(scope_kind) = class.scope
            && !self.is_marked(node)
        {
            self.variables.open_scope(scope_kind, node.span());
        }
        if let Some(visitor) = self.grammar.get_visitor(node) {
            visitor(self, node);
        }
        if class.member_access.is_some() {
            self.visit_member_access(node);
        }
        if class.is_identifier {
            self.record_usage(node);
        } else if (class.is_comment || class.is_annotation)
            // A comment within an annotation does not separate the annotation from its definition.
            && self.comments_and_annotations.last().is_none_or(|last| last.end_position() <= node.position)
        {
            self.comments_and_annotations.push(node);
        }
    }

    /// Estimates, in constant time, the bytes that the growing tables occupy while they are reallocated.
    fn estimate_heap_size(&self) -> usize {
        const BYTES_PER_NAME: usize = 160;
        const BYTES_PER_IMPORT: usize = 256;
        let Declarations { strings, symbols, imports, .. } = &self.declarations;
        2 * (strings.heap_size() + self.usages.heap_size() + symbols.capacity() * size_of::<Symbol>())
            + (self.interned.capacity() + self.variables.binding_count()) * BYTES_PER_NAME
            + imports.capacity() * BYTES_PER_IMPORT
    }

    fn finish(mut self) -> Facts {
        if let Some(postprocess) = self.grammar.rules.postprocess {
            postprocess(&mut self.declarations);
        }
        Facts::new(self.declarations, self.usages, self.kind_codes, self.test_titles)
    }

    fn intern(&mut self, text: impl Into<Cow<'t, str>>) -> StringId {
        *self.interned.entry(text.into()).or_insert_with_key(|text| self.usages.strings.add(text))
    }

    /// Charges a copy of `text` to the copy budget. Returns `None` if the budget is exhausted.
    pub fn charge_copy_budget<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        self.copy_budget = self.copy_budget.checked_sub(text.len())?;
        Some(text)
    }

    /// Makes similarity ignore the subtree of `node`.
    pub fn omit_from_kind_codes(&mut self, node: Node<'t>) {
        self.kind_codes[node.position as usize..node.end_position() as usize].fill(0);
    }

    pub fn source(&self) -> &'t str {
        self.tree.source()
    }

    /// Records `import`, and marks every identifier in `statement` as imported.
    pub fn add_import(&mut self, statement: Node<'t>, import: Import) {
        self.mark_imported(statement);
        self.add_import_at(statement.line(), statement, import);
    }

    /// Records `import` without marking any identifier.
    pub fn add_import_at(&mut self, line: u32, statement: Node<'t>, mut import: Import) {
        import.names.shrink_to_fit();
        self.declarations.imports.push(Import { line, span: statement.span(), enclosing: self.enclosing(), ..import });
    }

    pub fn add_export(&mut self, exported_name: &str, local_name: &str) {
        let strings = &mut self.declarations.strings;
        self.declarations.exports.push((strings.add(exported_name), strings.add(local_name)));
    }

    pub fn add_test_title(&mut self, title: &str) {
        if let Some(title) = self.charge_copy_budget(title) {
            self.test_titles.push(title.into());
        }
    }
}
