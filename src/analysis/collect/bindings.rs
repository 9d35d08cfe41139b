//! The calls by which visitors declare and assign variables. Runs on the thread that parsed the file.
//!
//! A variable in a local scope exists only during the pass. Any other variable becomes a symbol. A `value` parameter is
//! an [expression](crate::analysis::facts::expression), or `None` if the value is unknown.

use super::Collector;
use super::variables::Variable;
use crate::analysis::facts::{Access, Position, Role, expression};
use crate::analysis::grammar::ScopeKind;
use crate::analysis::syntax::Node;

/// The effect of binding a name that the innermost scope has bound already.
#[derive(Clone, Copy, PartialEq)]
enum Rebinding {
    Assigns,
    Shadows,
}

impl<'t> Collector<'t> {
    /// Returns the identifiers that `pattern` binds.
    pub fn list_pattern_names(pattern: Node<'t>) -> Vec<Node<'t>> {
        let (mut names, mut pending) = (Vec::new(), vec![pattern]);
        while let Some(node) = pending.pop() {
            match node.class().pattern {
                Some(selector) => pending.extend(node.select_children(selector)),
                None if node.class().is_identifier => names.push(node),
                None => {}
            }
        }
        names.reverse();
        names
    }

    /// Binds the names in `pattern`, from `visible_from` to the end of the innermost scope. A name that this scope has
    /// bound already is assigned. `value` applies only if `pattern` has one name.
    pub fn bind(&mut self, pattern: Node<'t>, visible_from: Position, value: Option<String>) {
        let names = Self::list_pattern_names(pattern);
        let value = value.filter(|_| names.len() == 1);
        for name in names {
            self.bind_name(name, visible_from, value.as_deref(), Rebinding::Assigns);
        }
    }

    /// Declares a new variable `name`, even if the innermost scope has bound that name already.
    pub fn bind_shadowing(&mut self, name: Node<'t>, visible_from: Position, value: Option<&str>) {
        self.bind_name(name, visible_from, value, Rebinding::Shadows);
    }

    /// Like [`Collector::bind`], but ignores the parameters of a signature that has no scope of its own.
    pub fn bind_parameter(&mut self, pattern: Node<'t>, visible_from: Position, value: Option<String>) {
        if self.is_in_function() {
            return self.bind(pattern, visible_from, value);
        }
        for name in Self::list_pattern_names(pattern) {
            self.ignore(name);
        }
    }

    /// Declares a type parameter. Outside a function it is visible only if its declaration opens a scope.
    pub fn bind_type_parameter(&mut self, name: Node<'t>) {
        let name_id = self.intern(name.text());
        let variable = self.create_variable(name, ScopeKind::Local, 0);
        self.variables.push(name_id, Variable { is_type: true, ..variable });
        self.mark(name, Role::Definition, Access::Local);
    }

    fn create_variable(&self, name: Node<'t>, scope_kind: ScopeKind, visible_from: Position) -> Variable {
        Variable {
            scope_kind,
            value: None,
            is_type: false,
            bound_at: name.position,
            declared_at: name.position,
            visible_from,
            scope_depth: self.variables.scope_depth(),
        }
    }

    fn bind_name(&mut self, name: Node<'t>, visible_from: Position, value: Option<&str>, rebinding: Rebinding) {
        let name_id = self.intern(name.text());
        let mut variable = self.create_variable(name, self.variables.scope_kind(), visible_from);
        if variable.scope_kind == ScopeKind::Shared {
            self.define_variable(name, value);
        }
        let mut value = value.map(str::to_owned);
        let earlier = self.variables.find_in_innermost_scope(name_id).filter(|_| rebinding == Rebinding::Assigns);
        if let Some(earlier) = earlier {
            variable.scope_kind = earlier.scope_kind;
            variable.declared_at = earlier.declared_at;
            value = expression::merge(self.usages.strings.get(earlier.value), value.as_deref()).map(str::to_owned);
        }
        let is_local = variable.scope_kind == ScopeKind::Local;
        if let Some(value) = value
            && is_local
            && self.charge_copy_budget(&value).is_some()
        {
            variable.value = Some(self.intern(value));
        }
        self.variables.push(name_id, variable);
        let role = if earlier.is_some() { Role::Read } else { Role::Definition };
        self.mark(name, role, if is_local { Access::Local } else { Access::Bare });
    }

    /// Makes the variables of `block` belong to the enclosing scope, as those of a namespace do.
    pub fn merge_scope_into_parent(&mut self, block: Node<'t>) {
        self.ignore(block);
    }

    /// Hides the variables of the innermost scope from the subtree of `node`.
    pub fn exclude_from_scope(&mut self, node: Node<'t>) {
        self.variables.exclude_range(node.span());
    }

    /// Declares that `name` is not a local variable in the innermost scope, even if that scope assigns to it.
    pub fn declare_nonlocal(&mut self, name: Node<'t>) {
        let name_id = self.intern(name.text());
        self.variables.push(name_id, self.create_variable(name, ScopeKind::Shared, name.position));
    }

    /// Declares that assignments to `name` in the innermost scope refer to a local variable of an enclosing scope.
    pub fn declare_captured(&mut self, name: Node<'t>) {
        if let Some(outer) = self.find_local(name) {
            let name_id = self.intern(name.text());
            self.variables.push(name_id, Variable { scope_depth: self.variables.scope_depth(), ..outer });
        }
    }

    /// Returns the local variable that the identifier `name` refers to.
    pub(super) fn find_local(&self, name: Node<'t>) -> Option<Variable> {
        self.variables.find_local(*self.interned.get(name.text())?, name.position)
    }

    pub fn is_variable(&self, name: Node<'t>) -> bool {
        self.interned.get(name.text()).is_some_and(|&id| self.variables.find(id, name.position).is_some())
    }

    pub fn is_in_function(&self) -> bool {
        self.variables.scope_kind() == ScopeKind::Local
    }
}
