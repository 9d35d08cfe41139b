//! Reads the declarators, types and expressions of C and C++. Runs on the thread that parsed the file.

use crate::analysis::collect::{QualifiedName, TypeSyntax, ValueSyntax};
use crate::analysis::facts::Arity;
use crate::analysis::syntax::Node;

/// What a declarator declares, without its pointers and parentheses.
pub struct Declarator<'t> {
    pub name: Node<'t>,
    /// The innermost qualifier: the `B` of `A::B::name`.
    pub qualifier: Option<&'t str>,
    /// The parameters, if it declares a function and not a pointer to one.
    pub parameters: Option<Node<'t>>,
}

pub fn parse_declarator(mut node: Node<'_>) -> Option<Declarator<'_>> {
    let (mut qualifier, mut parameters) = (None, None);
    loop {
        node = match node.kind() {
            "function_declarator" => {
                parameters = node.field("parameters");
                node.field("declarator")?
            }
            "pointer_declarator" | "pointer_type_declarator" | "array_declarator" | "reference_declarator" => {
                parameters = None;
                node.field("declarator").or(node.first_child())?
            }
            "init_declarator" | "attributed_declarator" => node.first_child()?,
            "parenthesized_declarator" => node.children().last()?,
            "qualified_identifier" => {
                qualifier = node.field("scope").and_then(QualifiedName::parse).map(|scope| scope.name.text());
                node.field("name")?
            }
            "template_function" | "template_method" | "template_type" => node.field("name")?,
            "operator_cast" => {
                let parameters = node.subtree().find(|part| part.is_kind("parameter_list"));
                return Some(Declarator { name: node, qualifier, parameters });
            }
            _ => return Some(Declarator { name: node, qualifier, parameters }),
        };
    }
}

pub fn compute_arity(parameters: Node<'_>) -> Arity {
    let mut arity = Arity { min: 0, max: 0 };
    for parameter in parameters.children().filter(|parameter| parameter.text() != "void") {
        arity.min = arity.min.saturating_add(parameter.is_kind("parameter_declaration").into());
        arity.max = arity.max.saturating_add(1);
    }
    let ends_in_ellipsis = parameters.text().trim_end_matches([')', ' ']).ends_with("...");
    if ends_in_ellipsis || parameters.child_of_kind("variadic_parameter_declaration").is_some() {
        arity.max = u8::MAX;
    }
    arity
}

pub fn classify_value(node: Node<'_>) -> Option<ValueSyntax<'_>> {
    match node.kind() {
        "new_expression" | "cast_expression" => node.field("type").map(ValueSyntax::Instance),
        "call_expression" => node.field("function").map(ValueSyntax::Call),
        "pointer_expression" => node.field("argument").map(ValueSyntax::Same),
        "parenthesized_expression" => node.first_child().map(ValueSyntax::Same),
        _ => None,
    }
}

pub fn classify_type(node: Node<'_>) -> Option<TypeSyntax<'_>> {
    match node.kind() {
        "struct_specifier" | "union_specifier" | "class_specifier" | "enum_specifier" => {
            Some(node.field("name").map_or(TypeSyntax::Unknown, TypeSyntax::Same))
        }
        "type_descriptor" => node.field("type").map(TypeSyntax::Same),
        "qualified_identifier" | "template_type" => {
            let template = if node.is_kind("template_type") { node } else { node.child_of_kind("template_type")? };
            match template.field("name")?.text() {
                "unique_ptr" | "shared_ptr" => template.field("arguments")?.first_child().map(TypeSyntax::Same),
                _ => Some(TypeSyntax::Generic(node)),
            }
        }
        _ => None,
    }
}
