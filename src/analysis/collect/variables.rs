//! The variables that are in scope at the current node. Runs on the thread that parsed the file.

use std::ops::Range;

use foldhash::HashMap;

use crate::analysis::facts::{Position, StringId};
use crate::analysis::grammar::ScopeKind;

/// One binding of a name. A later assignment in the same scope adds another binding with the same `declared_at`.
#[derive(Clone, Copy)]
pub struct Variable {
    pub scope_kind: ScopeKind,
    /// An expression for the value.
    pub value: Option<StringId>,
    /// Whether it is a type parameter.
    pub is_type: bool,
    /// The position of the name in this binding.
    pub bound_at: Position,
    pub declared_at: Position,
    pub visible_from: Position,
    pub scope_depth: u32,
}

struct Scope {
    kind: ScopeKind,
    span: Range<Position>,
    first_binding: usize,
    /// The part of `span` in which the scope's variables are not visible.
    excluded_range: Range<Position>,
}

#[derive(Default)]
pub struct VariableScopes {
    scopes: Vec<Scope>,
    by_name: HashMap<StringId, Vec<Variable>>,
    bindings: Vec<StringId>,
}

/// A lookup skips at most this many bindings that are not visible yet.
const MAX_PENDING_BINDINGS: usize = 4;

impl VariableScopes {
    pub fn open_scope(&mut self, kind: ScopeKind, span: Range<Position>) {
        self.scopes.push(Scope { kind, span, first_binding: self.bindings.len(), excluded_range: 0..0 });
    }

    pub fn exclude_range(&mut self, range: Range<Position>) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.excluded_range = range;
        }
    }

    pub fn close_scopes_before(&mut self, position: Position) {
        while let Some(scope) = self.scopes.pop_if(|scope| scope.span.end <= position) {
            for name in self.bindings.drain(scope.first_binding..) {
                if let Some(stack) = self.by_name.get_mut(&name) {
                    stack.pop();
                }
            }
        }
    }

    /// The kind of the innermost scope.
    pub fn scope_kind(&self) -> ScopeKind {
        self.scopes.last().map_or(ScopeKind::Shared, |scope| scope.kind)
    }

    pub fn scope_depth(&self) -> u32 {
        self.scopes.len() as u32
    }

    pub fn binding_count(&self) -> usize {
        self.bindings.len()
    }

    /// Returns the span of the scope that contains the definition at `position`, if that scope is local.
    pub fn find_block(&self, position: Position) -> Option<Range<Position>> {
        let scope = self.scopes.iter().rfind(|scope| scope.span.start < position)?;
        (scope.kind == ScopeKind::Local).then(|| scope.span.clone())
    }

    /// Adds a binding to the innermost scope.
    pub fn push(&mut self, name: StringId, variable: Variable) {
        self.by_name.entry(name).or_default().push(variable);
        self.bindings.push(name);
    }

    /// Returns the latest binding of `name` in the innermost scope.
    pub fn find_in_innermost_scope(&self, name: StringId) -> Option<Variable> {
        self.by_name.get(&name)?.last().filter(|variable| variable.scope_depth == self.scope_depth()).copied()
    }

    pub fn find(&self, name: StringId, position: Position) -> Option<Variable> {
        self.iter_latest(name).find(|variable| self.is_visible(variable, position))
    }

    pub fn find_local(&self, name: StringId, position: Position) -> Option<Variable> {
        self.find(name, position).filter(|variable| variable.scope_kind == ScopeKind::Local)
    }

    /// Returns the position of the declaration of the variable that is bound or used at `position`.
    pub fn find_declaration(&self, name: StringId, position: Position) -> Option<Position> {
        let bound_here = self.iter_latest(name).find(|variable| variable.bound_at == position);
        Some(bound_here.or_else(|| self.find(name, position))?.declared_at)
    }

    fn iter_latest(&self, name: StringId) -> impl Iterator<Item = Variable> {
        self.by_name.get(&name).into_iter().flatten().rev().take(MAX_PENDING_BINDINGS).copied()
    }

    fn is_visible(&self, variable: &Variable, position: Position) -> bool {
        let scope = self.scopes.get((variable.scope_depth as usize).wrapping_sub(1));
        variable.visible_from <= position && !scope.is_some_and(|scope| scope.excluded_range.contains(&position))
    }
}
