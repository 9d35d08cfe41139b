//! Confines a syntax error to its declaration. Runs on the thread that parses the file.
//!
//! After an unclosed bracket or quote, tree-sitter can misparse the rest of a file. This module finds the blocks of the
//! layout that the tree does not delimit, and parses each by itself within the headers that enclose it. The caller
//! blanks the innermost blocks that fail, and parses the file again.

mod layout;

use std::ops::Range;

use foldhash::HashSet;
use layout::{Line, list_bodies, list_lines, split_blocks};

use super::facts::Declarations;
use super::grammar::KindTable;
use super::syntax::{AbortCheck, parse_raw};

/// A larger file could exceed the parse timeout if it were parsed several times.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 8;
/// The fragments that are parsed may total this many times the size of the file, plus [`MIN_BUDGET_BYTES`].
const BUDGET_FACTOR: usize = 4;
const MIN_BUDGET_BYTES: usize = 64 << 10;
/// The fixed cost of a parse, in bytes of text.
const PARSE_OVERHEAD_BYTES: usize = 64;

/// Returns the sorted byte ranges of `text` whose errors affect other code in `tree`, or `None` if `should_abort`
/// requests it. `prologue` is prepended to each fragment.
pub fn find_broken_ranges(
    kind_table: &KindTable,
    prologue: &str,
    text: &[u8],
    tree: &tree_sitter::Tree,
    should_abort: AbortCheck<'_>,
) -> Option<Vec<Range<usize>>> {
    if !tree.root_node().has_error() || text.len() > MAX_TEXT_BYTES {
        return Some(Vec::new());
    }
    let lines = list_lines(text);
    let mut search = Search {
        kind_table,
        prologue,
        text,
        root: tree.root_node(),
        lines: &lines,
        should_abort,
        remaining_bytes: BUDGET_FACTOR * text.len() + MIN_BUDGET_BYTES,
        enclosing_frames: Vec::new(),
        broken_ranges: Vec::new(),
    };
    search.check_blocks(0..lines.len())?;
    Some(search.broken_ranges)
}

/// How the tree covers a block.
#[derive(PartialEq)]
enum Coverage {
    /// The block contains no error, or none that can affect another declaration.
    Intact,
    /// The block is one node, which contains an error.
    Delimited,
    /// The block is only part of a node with an error, or has consumed the closer of an enclosing block.
    Undelimited,
}

struct Search<'a> {
    kind_table: &'a KindTable,
    prologue: &'a str,
    text: &'a [u8],
    root: tree_sitter::Node<'a>,
    lines: &'a [Line],
    should_abort: &'a mut dyn FnMut(usize) -> bool,
    remaining_bytes: usize,
    /// For each enclosing block, the indices of its lines that are outside its bodies.
    enclosing_frames: Vec<Vec<usize>>,
    broken_ranges: Vec<Range<usize>>,
}

impl Search<'_> {
    fn check_blocks(&mut self, range: Range<usize>) -> Option<()> {
        for block in split_blocks(self.text, self.lines, range) {
            if self.remaining_bytes == 0 {
                break;
            }
            if (self.should_abort)(size_of_val(self.lines)) {
                return None;
            }
            match self.get_coverage(&block) {
                Coverage::Delimited => self.check_bodies(block)?,
                Coverage::Undelimited
                    if !self.is_namespace_delimiter(&block) && !self.parse_fragment(block.clone())? =>
                {
                    let earlier_count = self.broken_ranges.len();
                    self.check_bodies(block.clone())?;
                    if self.broken_ranges.len() == earlier_count {
                        let (first, last) = (self.lines[block.start], self.lines[block.end - 1]);
                        self.broken_ranges.push(first.code_start as usize..last.end as usize);
                    }
                }
                _ => {}
            }
        }
        Some(())
    }

    /// Checks the blocks within `block`, unless its own header or closer is broken.
    fn check_bodies(&mut self, block: Range<usize>) -> Option<()> {
        let bodies = list_bodies(self.lines, block.clone());
        if bodies.is_empty() || self.enclosing_frames.len() == MAX_DEPTH {
            return Some(());
        }
        let gap_starts = std::iter::once(block.start).chain(bodies.iter().map(|body| body.end));
        let gap_ends = bodies.iter().map(|body| body.start).chain([block.end]);
        self.enclosing_frames.push(gap_starts.zip(gap_ends).flat_map(|(start, end)| start..end).collect());
        if self.parse_fragment(bodies[0].start..bodies[0].start)? {
            for body in bodies {
                self.check_blocks(body)?;
            }
        }
        self.enclosing_frames.pop();
        Some(())
    }

    fn get_coverage(&self, block: &Range<usize>) -> Coverage {
        let (first, last) = (self.lines[block.start], self.lines[block.end - 1]);
        // The last line may end in a comment, so only its first byte is required.
        let node = self.root.descendant_for_byte_range(first.code_start as usize, last.code_start as usize + 1);
        let mut node = node.unwrap_or(self.root);
        if block.len() == 1 {
            node = self.root.descendant_for_byte_range(first.code_start as usize, last.end as usize).unwrap_or(node);
        }
        let previous_end = block.start.checked_sub(1).map_or(0, |index| self.lines[index].end as usize);
        let next_start = self.lines.get(block.end).map_or(self.text.len(), |next| next.code_start as usize);
        let starts_in_block = node.start_byte() >= previous_end;
        if !node.has_error() && !node.is_error() {
            let get_indent_at = |offset: usize| {
                let line_count = self.lines.partition_point(|line| line.start as usize <= offset);
                self.lines[line_count.saturating_sub(1)].indent()
            };
            let is_misplaced = match (starts_in_block, node.end_byte() > next_start) {
                // The node lacks a closer, and has taken that of an enclosing block.
                (true, true) => last.is_closer(self.text) || get_indent_at(node.end_byte() - 1) < first.indent(),
                // An extra closer has ended an enclosing block.
                (false, false) => get_indent_at(node.start_byte()) < first.indent(),
                _ => false,
            };
            return if is_misplaced { Coverage::Undelimited } else { Coverage::Intact };
        }
        if node.is_error() || node == self.root || !starts_in_block || node.end_byte() > next_start {
            Coverage::Undelimited
        } else if node.child_by_field_name("declarator").is_some() {
            // Macros cause errors in many C functions, which contain no other declarations.
            Coverage::Intact
        } else {
            Coverage::Delimited
        }
    }

    /// Whether `block` is a line that opens or closes a namespace whose content is not indented.
    fn is_namespace_delimiter(&self, block: &Range<usize>) -> bool {
        let first = self.lines[block.start];
        let mut words = first.code(self.text).split(|&byte| byte == b' ').take(2);
        self.enclosing_frames.is_empty()
            && (first.is_closer(self.text) || words.any(|word| matches!(word, b"namespace" | b"\"C\"" | b"<?php")))
            && list_bodies(self.lines, block.clone()).is_empty()
    }

    /// Returns whether the lines `block` have no error within the enclosing frames. Past the budget, it returns true.
    fn parse_fragment(&mut self, block: Range<usize>) -> Option<bool> {
        let frame_indices = self.enclosing_frames.iter().flatten().copied();
        let mut ranges: Vec<_> = frame_indices.map(|index| (self.lines[index].start, self.lines[index].end)).collect();
        if !block.is_empty() {
            ranges.push((self.lines[block.start].start, self.lines[block.end - 1].end));
        }
        ranges.sort_unstable();
        let mut fragment = self.prologue.as_bytes().to_vec();
        for (start, end) in ranges {
            fragment.extend_from_slice(&self.text[start as usize..end as usize]);
            fragment.push(b'\n');
        }
        self.remaining_bytes = self.remaining_bytes.saturating_sub(fragment.len() + PARSE_OVERHEAD_BYTES);
        if self.remaining_bytes == 0 {
            return Some(true);
        }
        Some(!parse_raw(self.kind_table, &fragment, self.should_abort)?.root_node().has_error())
    }
}

/// Whether `repaired` has declarations that `original` lacks or misplaces, and at least as many as it loses.
pub fn is_improvement(original: &Declarations, repaired: &Declarations) -> bool {
    let (original, repaired) = (list_declarations(original), list_declarations(repaired));
    let repaired_lines: HashSet<_> = repaired.iter().map(|&(line, ..)| line).collect();
    let lost_count = original.iter().filter(|(line, ..)| !repaired_lines.contains(line)).count();
    repaired.difference(&original).count() >= lost_count.max(1)
}

/// Returns the line of each symbol and import, the line of the enclosing symbol, and the name of the parent.
fn list_declarations(declarations: &Declarations) -> HashSet<(u32, Option<u32>, Option<&str>)> {
    let symbols = declarations.listed_symbols().map(|(_, symbol)| {
        let enclosing_line = symbol.enclosing.map(|id| declarations.symbol(id).line);
        (symbol.line, enclosing_line, declarations.strings.get(symbol.parent))
    });
    symbols.chain(declarations.imports.iter().map(|import| (import.line, None, None))).collect()
}
