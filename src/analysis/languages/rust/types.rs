//! Classifies Rust's expressions and types for type inference. Runs on the thread that parsed the file.

use crate::analysis::collect::{QualifiedName, TypeSyntax, ValueSyntax};
use crate::analysis::facts::expression;
use crate::analysis::syntax::Node;

pub fn classify_value(node: Node<'_>) -> Option<ValueSyntax<'_>> {
    match node.kind() {
        "struct_expression" => node.field("name").map(ValueSyntax::Instance),
        "call_expression" => {
            let callee = node.field("function")?;
            match callee.field("name").or(callee.field("field")).map(Node::text) {
                // A derived `default` has no definition.
                Some("new" | "default") if let Some(owner) = callee.field("path") => Some(match owner.text() {
                    "Box" | "Rc" | "Arc" => ValueSyntax::Same(node.field("arguments")?.first_child()?),
                    _ => ValueSyntax::Instance(owner),
                }),
                Some("unwrap" | "expect" | "clone") if let Some(receiver) = callee.field("value") => {
                    Some(ValueSyntax::Same(receiver))
                }
                _ => Some(ValueSyntax::Call(callee)),
            }
        }
        "reference_expression" => node.field("value").map(ValueSyntax::Same),
        "try_expression" | "await_expression" | "parenthesized_expression" => node.first_child().map(ValueSyntax::Same),
        "string_literal" | "array_expression" => Some(ValueSyntax::Expression(expression::BUILTIN)),
        _ => None,
    }
}

pub fn classify_type(node: Node<'_>) -> Option<TypeSyntax<'_>> {
    match node.kind() {
        "generic_type" => {
            let name = node.field("type")?;
            let argument = node.field("type_arguments")?.children().find(|argument| !argument.is_kind("lifetime"));
            match (QualifiedName::parse(name)?.name.text(), argument) {
                ("Box" | "Rc" | "Arc" | "Result", Some(argument)) => Some(TypeSyntax::Same(argument)),
                ("Vec", Some(argument)) => Some(TypeSyntax::Array(argument)),
                _ => Some(TypeSyntax::Generic(name)),
            }
        }
        "array_type" => node.field("element").map(TypeSyntax::Array),
        "type_identifier" if node.text() == "Self" => Some(TypeSyntax::Expression("Self")),
        _ => None,
    }
}
