//! Translates expression and type nodes into [expressions](expression). Runs on the thread that parsed the file.

use super::{Collector, QualifiedName};
use crate::analysis::facts::expression::{self, append};
use crate::analysis::syntax::Node;

/// A deeper or longer expression counts as unknown, which keeps the work on a chain of calls linear.
const MAX_DEPTH: usize = 16;
const MAX_EXPRESSION_BYTES: usize = 200;

/// The meaning of an expression node.
pub enum ValueSyntax<'t> {
    /// The value of another node, as in `(node)`.
    Same(Node<'t>),
    /// The result of calling a node.
    Call(Node<'t>),
    /// The result of `receiver.name(…)`, in a grammar that has one node for it.
    MethodCall { receiver: Node<'t>, name: Node<'t> },
    /// An instance of the class that the expression node evaluates to.
    Construct(Node<'t>),
    /// An instance of the type that a node annotates, as in a cast.
    Instance(Node<'t>),
    /// An element of the collection that a node evaluates to.
    Element(Node<'t>),
    /// A literal [expression].
    Expression(&'t str),
}

/// The meaning of a type node.
pub enum TypeSyntax<'t> {
    /// The type of another node, as in `Optional[node]`.
    Same(Node<'t>),
    /// The type that a node names, with type arguments.
    Generic(Node<'t>),
    /// A built-in collection with the element type of a node.
    Array(Node<'t>),
    /// A type whose path is not a node, as in a quoted annotation.
    Named(&'t str),
    /// A literal [expression] for the instance.
    Expression(&'t str),
    Unknown,
}

impl<'t> Collector<'t> {
    /// Returns an expression for the value of `node`.
    pub fn infer_value(&self, node: Node<'t>) -> Option<String> {
        self.infer_value_within(node, MAX_DEPTH).filter(|text| text.len() <= MAX_EXPRESSION_BYTES)
    }

    /// Returns an expression for an element of the collection `node`.
    pub fn infer_element(&self, node: Node<'t>) -> Option<String> {
        Some(append(self.infer_value(node)?, expression::ELEMENT))
    }

    /// Returns an expression for an instance of the type `node`.
    pub fn infer_instance(&self, node: Node<'t>) -> Option<String> {
        self.infer_instance_within(node, MAX_DEPTH).filter(|text| text.len() <= MAX_EXPRESSION_BYTES)
    }

    /// Returns an expression for a variable with the optional nodes `declared_type` and `initializer`.
    pub fn infer_variable(&self, declared_type: Option<Node<'t>>, initializer: Option<Node<'t>>) -> Option<String> {
        match declared_type {
            Some(declared_type) => self.infer_instance(declared_type),
            None => self.infer_value(initializer?),
        }
    }

    /// Returns an expression for `qualifier`. Before `::` it is a module or a type, and never a local variable.
    pub(super) fn infer_qualifier(&self, qualifier: Node<'t>, separator: &str) -> Option<String> {
        if separator != "::" {
            return self.infer_value(qualifier);
        }
        let path = self.parse_type_path(qualifier).filter(|path| path.len() <= MAX_EXPRESSION_BYTES)?;
        // The trailing separator distinguishes Rust's module `self::` from the value `self`.
        Some(if path == "self" { path + separator } else { path })
    }

    fn infer_value_within(&self, node: Node<'t>, remaining_depth: usize) -> Option<String> {
        let remaining_depth = remaining_depth.checked_sub(1)?;
        let infer = |inner| self.infer_value_within(inner, remaining_depth);
        match (self.grammar.rules.classify_value)(node) {
            Some(ValueSyntax::Same(inner)) => return infer(inner),
            Some(ValueSyntax::Call(callee)) => return Some(append(infer(callee)?, expression::CALL)),
            Some(ValueSyntax::MethodCall { receiver, name }) => {
                return Some(append(append(infer(receiver)?, name.text()), expression::CALL));
            }
            Some(ValueSyntax::Construct(class)) => return Some(append(infer(class)?, expression::INSTANCE)),
            Some(ValueSyntax::Instance(annotation)) => return self.infer_instance_within(annotation, remaining_depth),
            Some(ValueSyntax::Element(collection)) => return Some(append(infer(collection)?, expression::ELEMENT)),
            Some(ValueSyntax::Expression(text)) => return Some(text.to_owned()),
            None => {}
        }
        let class = node.class();
        if let Some(member_access) = class.member_access {
            if member_access.separator == "::" {
                return self.parse_type_path(node);
            }
            let name = QualifiedName::parse_static(node.select_child(member_access.name)?)?;
            return Some(append(infer(node.select_child(member_access.qualifier)?)?, &name.text));
        }
        if let Some(inner) = node.wrapped_child() {
            return infer(inner);
        }
        if !class.is_identifier && !class.is_path_keyword {
            return None;
        }
        match self.find_local(node) {
            Some(variable) => self.usages.strings.get(variable.value).map(str::to_owned),
            None => Some(node.text()).filter(|name| name.len() <= MAX_EXPRESSION_BYTES).map(str::to_owned),
        }
    }

    fn infer_instance_within(&self, node: Node<'t>, remaining_depth: usize) -> Option<String> {
        let remaining_depth = remaining_depth.checked_sub(1)?;
        let infer = |inner| self.infer_instance_within(inner, remaining_depth);
        match (self.grammar.rules.classify_type)(node) {
            Some(TypeSyntax::Same(inner)) => infer(inner),
            Some(TypeSyntax::Generic(name)) => Some(append(self.parse_type_path(name)?, expression::GENERIC_INSTANCE)),
            Some(TypeSyntax::Array(element)) => match infer(element) {
                Some(element) => Some(append(element, expression::ARRAY)),
                None => Some(expression::BUILTIN.to_owned()),
            },
            Some(TypeSyntax::Named(path)) => Some(append(path.to_owned(), expression::INSTANCE)),
            Some(TypeSyntax::Expression(text)) => Some(text.to_owned()),
            Some(TypeSyntax::Unknown) => None,
            None => match node.wrapped_child() {
                Some(inner) => infer(inner),
                None => Some(append(self.parse_type_path(node)?, expression::INSTANCE)),
            },
        }
    }

    /// Returns the path that `node` spells, unless it starts with a type parameter.
    fn parse_type_path(&self, node: Node<'t>) -> Option<String> {
        let path = QualifiedName::parse_static(node)?;
        let is_type_parameter = self.find_local(path.root?).is_some_and(|variable| variable.is_type);
        (!is_type_parameter).then_some(path.text)
    }
}
