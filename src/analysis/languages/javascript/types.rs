//! Classifies the expressions and types of JavaScript and TypeScript for type inference. Runs on the thread that
//! parsed the file.

use crate::analysis::collect::{TypeSyntax, ValueSyntax};
use crate::analysis::facts::expression;
use crate::analysis::syntax::Node;

pub fn classify_value(node: Node<'_>) -> Option<ValueSyntax<'_>> {
    match node.kind() {
        "new_expression" => node.field("constructor").map(ValueSyntax::Construct),
        "call_expression" => node.field("function").map(ValueSyntax::Call),
        "subscript_expression" => node.field("object").map(ValueSyntax::Element),
        "member_expression" if node.field("property")?.text() == "prototype" => {
            node.field("object").map(ValueSyntax::Construct)
        }
        "as_expression" if let Some(target_type) = node.children().nth(1) => Some(ValueSyntax::Instance(target_type)),
        "as_expression" | "satisfies_expression" | "parenthesized_expression" => {
            node.first_child().map(ValueSyntax::Same)
        }
        "string" | "template_string" | "array" | "regex" => Some(ValueSyntax::Expression(expression::BUILTIN)),
        "null" | "undefined" => Some(ValueSyntax::Expression(expression::NULL)),
        _ => None,
    }
}

pub fn classify_type(node: Node<'_>) -> Option<TypeSyntax<'_>> {
    match node.kind() {
        "predefined_type" if matches!(node.text(), "string" | "number" | "boolean") => {
            Some(TypeSyntax::Expression(expression::BUILTIN))
        }
        "this_type" => Some(TypeSyntax::Expression("this")),
        "array_type" => node.first_child().map(TypeSyntax::Array),
        "readonly_type" | "parenthesized_type" => node.first_child().map(TypeSyntax::Same),
        "union_type" => {
            let mut members = node.children().filter(|member| !matches!(member.text(), "null" | "undefined"));
            match (members.next(), members.next()) {
                (Some(only), None) => Some(TypeSyntax::Same(only)),
                _ => None,
            }
        }
        "generic_type" => {
            let (name, argument) = (node.field("name")?, node.field("type_arguments")?.first_child()?);
            Some(match name.text() {
                // `await` is equivalent to its operand, so a promise is equivalent to its result.
                "Promise" | "Awaited" | "Readonly" | "Partial" | "Required" | "NonNullable" => {
                    TypeSyntax::Same(argument)
                }
                "Array" | "ReadonlyArray" | "Set" => TypeSyntax::Array(argument),
                "Map" | "WeakMap" => TypeSyntax::Expression(expression::BUILTIN),
                _ => TypeSyntax::Generic(name),
            })
        }
        _ => None,
    }
}
