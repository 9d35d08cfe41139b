//! The definitions of a file, and the bases of its types. Plain data, shared between threads.

use std::ops::Range;

use super::{Position, StringId};
use crate::protocol::analysis::SymbolKind;

/// An index into [`super::Declarations::symbols`].
pub type SymbolId = u32;

pub struct Symbol {
    pub name: StringId,
    pub kind: SymbolKind,
    pub declaration_kind: DeclarationKind,
    pub is_abstract: bool,
    /// Whether it is a test, or part of a test module, in a file that also contains other code.
    pub is_test: bool,
    /// Whether other files cannot refer to it, as with C's `static`.
    pub is_private: bool,
    /// `None` unless the language overloads functions by their parameters.
    pub arity: Option<Arity>,
    /// The line of the name.
    pub line: u32,
    /// The first line, including decorators, and the last line.
    pub lines: (u32, u32),
    pub span: Range<Position>,
    /// The block outside which the name is not in scope, for a definition within a function.
    pub block: Option<Range<Position>>,
    pub signature: Option<StringId>,
    pub docstring: Option<StringId>,
    /// The name of the enclosing type or of the receiver type.
    pub parent: Option<StringId>,
    pub enclosing: Option<SymbolId>,
    /// An [expression](super::expression) for a variable's value, a function's result, or an instance of an alias.
    pub value: Option<StringId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum DeclarationKind {
    Definition,
    /// A function without a body.
    Prototype,
    /// A prototype that the same file defines later.
    Forward,
    /// A method that is read like a field.
    Getter,
    /// A type alias.
    Alias,
    /// A module that is not a type.
    Namespace,
    /// A class without a name, which responses do not list.
    Anonymous,
}

/// The range of argument counts that a function accepts. `max` is `u8::MAX` for a variadic function.
#[derive(Clone, Copy, PartialEq)]
pub struct Arity {
    pub min: u8,
    pub max: u8,
}

impl Arity {
    pub fn accepts(self, argument_count: u8) -> bool {
        (self.min..=self.max).contains(&argument_count)
    }
}

impl Symbol {
    pub fn is_function(&self) -> bool {
        matches!(self.kind, SymbolKind::Function | SymbolKind::Method)
    }

    /// Whether it is a constant, a field, or a variable outside any function.
    pub fn is_variable(&self) -> bool {
        self.kind == SymbolKind::Variable
    }

    pub fn is_type(&self) -> bool {
        !self.is_function() && !self.is_variable() && self.declaration_kind != DeclarationKind::Namespace
    }

    pub fn contains_line(&self, line: u64) -> bool {
        (u64::from(self.lines.0)..=u64::from(self.lines.1)).contains(&line)
    }
}

/// A base class of a type, or an interface that it implements.
pub struct Base {
    pub subtype: Subtype,
    /// As written, without type arguments.
    pub path: StringId,
    /// The scope in which `path` is resolved.
    pub scope: Option<SymbolId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Subtype {
    Symbol(SymbolId),
    /// A type that may be defined in another file, as in `impl Trait for Type`.
    Path(StringId),
}
