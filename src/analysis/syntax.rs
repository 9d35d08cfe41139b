//! Parsing, and the flattened syntax tree that visitors read. Runs on the thread that needs a file's facts.
//!
//! Tree-sitter finds a node's parent by descending from the root, which is quadratic on deeply nested input. Its tree
//! is therefore copied into an array in source order, in which a subtree is a range.

use std::ops::{ControlFlow, Range};

use tree_sitter::{ParseOptions, Parser};

use super::facts::Position;
use super::grammar::{ChildSelector, KindTable, NodeClass};

/// Called regularly during a parse, with the number of bytes that the caller is about to occupy in addition to
/// tree-sitter's own allocations. Returns whether to abort.
pub type AbortCheck<'a> = &'a mut dyn FnMut(usize) -> bool;

struct FlatNode {
    kind_id: u16,
    field_id: u16,
    parent: Position,
    /// The first position after this node's subtree.
    end_position: Position,
    start_byte: u32,
    end_byte: u32,
    line: u32,
}

pub struct Tree<'s> {
    kind_table: &'static KindTable,
    source: &'s str,
    flat_nodes: Vec<FlatNode>,
    newline_offsets: Vec<u32>,
    pub has_errors: bool,
}

/// Parses `text` with tree-sitter. Returns `None` if `should_abort` requests it.
pub fn parse_raw(kind_table: &KindTable, text: &[u8], should_abort: AbortCheck<'_>) -> Option<tree_sitter::Tree> {
    let mut parser = Parser::new();
    parser.set_language(&kind_table.grammar).ok()?;
    let mut on_progress = |_: &_| if should_abort(0) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    parser.parse_with_options(
        &mut |offset, _| text.get(offset..).unwrap_or_default(),
        None,
        Some(ParseOptions::new().progress_callback(&mut on_progress)),
    )
}

impl<'s> Tree<'s> {
    /// Flattens `raw_tree`, whose offsets are those of `source`. Returns `None` if `should_abort` requests it.
    pub fn from_raw(
        kind_table: &'static KindTable,
        source: &'s str,
        raw_tree: tree_sitter::Tree,
        should_abort: AbortCheck<'_>,
    ) -> Option<Self> {
        let node_count = raw_tree.root_node().descendant_count();
        let line_count = bytecount::count(source.as_bytes(), b'\n');
        if should_abort(node_count * size_of::<FlatNode>() + line_count * size_of::<u32>()) {
            return None;
        }
        let mut newline_offsets = Vec::with_capacity(line_count);
        newline_offsets.extend(memchr::memchr_iter(b'\n', source.as_bytes()).map(|offset| offset as u32));
        let flat_nodes = flatten(&raw_tree, kind_table, &newline_offsets);
        Some(Self { kind_table, source, flat_nodes, newline_offsets, has_errors: raw_tree.root_node().has_error() })
    }

    pub fn source(&self) -> &'s str {
        self.source
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node<'_>> {
        (0..self.flat_nodes.len() as Position).map(|position| Node { tree: self, position })
    }

    pub fn get_start_byte(&self, position: Position) -> Option<usize> {
        self.flat_nodes.get(position as usize).map(|node| node.start_byte as usize)
    }

    /// The 1-based line that contains the byte at `offset`.
    pub fn line_at(&self, offset: usize) -> u32 {
        self.newline_offsets.partition_point(|&newline| (newline as usize) < offset) as u32 + 1
    }

    pub fn heap_size(&self) -> usize {
        self.flat_nodes.capacity() * size_of::<FlatNode>() + size_of_val(&self.newline_offsets[..])
    }
}

/// Lines are counted with `newline_offsets` of the original source, because a preprocessor may join lines.
fn flatten(tree: &tree_sitter::Tree, kind_table: &KindTable, newline_offsets: &[u32]) -> Vec<FlatNode> {
    let mut flat_nodes: Vec<FlatNode> = Vec::with_capacity(tree.root_node().descendant_count());
    let mut cursor = tree.walk();
    let (mut parent, mut row) = (0, 0);
    loop {
        let node = cursor.node();
        let kind_id = node.kind_id();
        let class = kind_table.get_class(kind_id);
        if class.is_named || class.kind_code != 0 {
            let position = flat_nodes.len() as Position;
            let start_byte = node.start_byte() as u32;
            row += newline_offsets[row..].iter().take_while(|&&newline| newline < start_byte).count();
            flat_nodes.push(FlatNode {
                kind_id,
                field_id: if class.is_named { cursor.field_id().map_or(0, u16::from) } else { 0 },
                parent,
                end_position: position + 1,
                start_byte,
                end_byte: node.end_byte() as u32,
                line: row as u32 + 1,
            });
            if !class.is_identifier && cursor.goto_first_child() {
                parent = position;
                continue;
            }
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return flat_nodes;
            }
            let end_position = flat_nodes.len() as Position;
            let finished = &mut flat_nodes[parent as usize];
            finished.end_position = end_position;
            parent = finished.parent;
        }
    }
}

#[derive(Clone, Copy)]
pub struct Node<'t> {
    tree: &'t Tree<'t>,
    pub position: Position,
}

impl<'t> Node<'t> {
    fn flat_node(self) -> &'t FlatNode {
        &self.tree.flat_nodes[self.position as usize]
    }

    fn with_position(self, position: Position) -> Self {
        Self { position, ..self }
    }

    pub fn kind_id(self) -> u16 {
        self.flat_node().kind_id
    }

    pub fn class(self) -> &'static NodeClass {
        self.tree.kind_table.get_class(self.kind_id())
    }

    pub fn kind(self) -> &'static str {
        &self.class().name
    }

    pub fn is_kind(self, kind: &str) -> bool {
        self.kind() == kind
    }

    /// The name of the parent's field that contains this node, or `""`.
    pub fn field_name(self) -> &'static str {
        self.tree.kind_table.get_field_name(self.flat_node().field_id)
    }

    pub fn byte_range(self) -> Range<usize> {
        self.flat_node().start_byte as usize..self.flat_node().end_byte as usize
    }

    pub fn text(self) -> &'t str {
        self.tree.source.get(self.byte_range()).unwrap_or_default()
    }

    /// The text of a string literal, without its quotes.
    pub fn unquoted(self) -> &'t str {
        self.text().trim_matches(['"', '\'', '`'])
    }

    pub fn text_before(self) -> &'t str {
        self.tree.source.get(..self.byte_range().start).unwrap_or_default()
    }

    pub fn text_after(self) -> &'t str {
        self.tree.source.get(self.byte_range().end..).unwrap_or_default()
    }

    pub fn line(self) -> u32 {
        self.flat_node().line
    }

    pub fn last_line(self) -> u32 {
        self.tree.line_at(self.byte_range().end.saturating_sub(1)).max(self.line())
    }

    /// The first position after this node's subtree.
    pub fn end_position(self) -> Position {
        self.flat_node().end_position
    }

    /// The positions of this node's subtree.
    pub fn span(self) -> Range<Position> {
        self.position..self.end_position()
    }

    pub fn parent(self) -> Option<Self> {
        (self.position > 0).then(|| self.with_position(self.flat_node().parent))
    }

    /// The parent, if its kind is in `kinds`.
    pub fn parent_if(self, kinds: &[&str]) -> Option<Self> {
        self.parent().filter(|parent| kinds.contains(&parent.kind()))
    }

    /// The named children, without comments.
    pub fn children(self) -> impl Iterator<Item = Self> {
        let end_position = self.end_position();
        let get_child = move |position| (position < end_position).then(|| self.with_position(position));
        std::iter::successors(get_child(self.position + 1), move |child| get_child(child.end_position()))
            .filter(|child| child.class().is_named && !child.class().is_comment)
    }

    pub fn select_children(self, selector: ChildSelector) -> impl Iterator<Item = Self> {
        let mut children = self.children().enumerate().peekable();
        std::iter::from_fn(move || {
            loop {
                let (index, child) = children.next()?;
                let is_selected = match selector {
                    ChildSelector::Field(field_name) => child.field_name() == field_name,
                    ChildSelector::Children => child.field_name() != "type",
                    ChildSelector::First => index == 0,
                    ChildSelector::Last => children.peek().is_none(),
                    ChildSelector::OfKind(kind) => index > 0 && child.is_kind(kind),
                };
                if is_selected {
                    return Some(child);
                }
            }
        })
    }

    pub fn select_child(self, selector: ChildSelector) -> Option<Self> {
        self.select_children(selector).next()
    }

    /// The child that this node is equivalent to in a path, if it is a wrapper.
    pub fn wrapped_child(self) -> Option<Self> {
        self.select_child(self.class().wrapped?)
    }

    /// This node and its descendants.
    pub fn subtree(self) -> impl Iterator<Item = Self> {
        self.span().map(move |position| self.with_position(position))
    }

    pub fn first_child(self) -> Option<Self> {
        self.children().next()
    }

    pub fn child_of_kind(self, kind: &str) -> Option<Self> {
        self.children().find(|child| child.is_kind(kind))
    }

    pub fn fields(self, field_name: &str) -> impl Iterator<Item = Self> {
        self.children().filter(move |child| child.field_name() == field_name)
    }

    pub fn field(self, field_name: &str) -> Option<Self> {
        self.fields(field_name).next()
    }
}
