//! Records the names in code that has no syntax tree, such as a macro's body or a blanked range. Runs on the thread that
//! parsed the file.

use std::ops::Range;

use foldhash::HashSet;

use super::Collector;
use crate::analysis::facts::{Access, Role};
use crate::analysis::syntax::Node;
use crate::analysis::tokens::{is_word, tokenize};

impl<'t> Collector<'t> {
    /// Records the names in the byte `range`, except those in `excluded`, at the position of `node`.
    pub fn add_token_usages(&mut self, node: Node<'t>, range: Range<usize>, excluded: &HashSet<&str>) {
        let Some(text) = self.source().get(range.clone()) else { return };
        for token in tokenize(text.as_bytes()) {
            let Some(name) = text.get(token.clone()).filter(|name| is_word(name.as_bytes())) else { continue };
            if excluded.contains(name) || matches!(name, "if" | "while" | "for" | "switch" | "return") {
                continue;
            }
            let (before, after) = (&text[..token.start], &text[token.end..]);
            let role = if after.starts_with('(') { Role::Call } else { Role::Read };
            let access = if before.ends_with('.') || before.ends_with("->") {
                Access::OnValue
            } else if before.ends_with("::") {
                Access::Member
            } else {
                Access::Bare
            };
            self.add_usage_at(node, range.start + token.start, name, role, access);
        }
    }
}
