//! The meaning of Java's expressions and types, from which the type of a receiver is inferred. Runs on the thread that
//! parsed the file.

use crate::analysis::collect::{Collector, TypeSyntax, ValueSyntax};
use crate::analysis::facts::expression;
use crate::analysis::syntax::Node;

pub fn classify_value(node: Node<'_>) -> Option<ValueSyntax<'_>> {
    match node.kind() {
        "method_invocation" => {
            let name = node.field("name")?;
            Some(match node.field("object") {
                Some(receiver) => ValueSyntax::MethodCall { receiver, name },
                None => ValueSyntax::Call(name),
            })
        }
        // A local variable does not shadow a method.
        "identifier" if node.field_name() == "name" => Some(ValueSyntax::Expression(node.text())),
        // `Outer.this` and `Interface.super`.
        "field_access" if matches!(node.field("field")?.text(), "this" | "super") => {
            node.field("object").map(ValueSyntax::Instance)
        }
        "object_creation_expression" | "cast_expression" => node.field("type").map(ValueSyntax::Instance),
        "array_access" => node.field("array").map(ValueSyntax::Element),
        "parenthesized_expression" => node.first_child().map(ValueSyntax::Same),
        "assignment_expression" => node.field("left").map(ValueSyntax::Same),
        "string_literal" | "class_literal" | "binary_expression" => Some(ValueSyntax::Expression(expression::BUILTIN)),
        _ => None,
    }
}

pub fn classify_type(node: Node<'_>) -> Option<TypeSyntax<'_>> {
    match node.kind() {
        "array_type" => node.field("element").map(TypeSyntax::Array),
        "integral_type" | "floating_point_type" | "boolean_type" => Some(TypeSyntax::Expression(expression::BUILTIN)),
        _ => None,
    }
}

/// Returns an expression for the variable, parameter or method `declarator` of the type `declared_type`.
pub fn infer_declared<'t>(collector: &Collector<'t>, declared_type: Node<'t>, declarator: Node<'t>) -> Option<String> {
    if declared_type.text() == "var" {
        let initializer = declarator.field("value")?;
        let is_loop = declarator.is_kind("enhanced_for_statement");
        return if is_loop { collector.infer_element(initializer) } else { collector.infer_value(initializer) };
    }
    let instance = collector.infer_instance(declared_type)?;
    let is_array = declarator.field("dimensions").is_some() || declarator.parent_if(&["spread_parameter"]).is_some();
    Some(if is_array { expression::append(instance, expression::ARRAY) } else { instance })
}
