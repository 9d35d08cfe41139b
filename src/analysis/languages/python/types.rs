//! Classifies Python's expressions and annotations for type inference. Runs on the thread that parsed the file.

use crate::analysis::collect::{QualifiedName, TypeSyntax, ValueSyntax};
use crate::analysis::facts::expression;
use crate::analysis::syntax::Node;

/// The expression for the first parameter of a method.
pub const SELF: &str = "self";

pub fn classify_value(node: Node<'_>) -> Option<ValueSyntax<'_>> {
    match node.kind() {
        "call" => {
            let callee = node.field("function")?;
            match get_last_name(callee) {
                Some("super") => Some(ValueSyntax::Expression("super()")),
                Some("cast") => node.field("arguments")?.first_child().map(ValueSyntax::Instance),
                _ => Some(ValueSyntax::Call(callee)),
            }
        }
        "subscript" if node.child_of_kind("slice").is_none() => node.field("value").map(ValueSyntax::Element),
        // The grammar parses `*a.b` as an attribute of `*a`.
        "parenthesized_expression" | "await" | "list_splat" => node.first_child().map(ValueSyntax::Same),
        "string"
        | "concatenated_string"
        | "list"
        | "list_comprehension"
        | "dictionary"
        | "dictionary_comprehension"
        | "set"
        | "set_comprehension" => Some(ValueSyntax::Expression(expression::BUILTIN)),
        "none" => Some(ValueSyntax::Expression(expression::NULL)),
        _ => None,
    }
}

pub fn classify_type(node: Node<'_>) -> Option<TypeSyntax<'_>> {
    match node.kind() {
        "string" => {
            let path = node.unquoted();
            let is_path = path.chars().all(|character| character.is_alphanumeric() || matches!(character, '_' | '.'));
            Some(if is_path { classify_name(path).unwrap_or(TypeSyntax::Named(path)) } else { TypeSyntax::Unknown })
        }
        "binary_operator" | "union_type" => Some(classify_union(node.children())),
        "generic_type" | "subscript" => Some(classify_generic(node).unwrap_or(TypeSyntax::Unknown)),
        "identifier" | "attribute" => classify_name(get_last_name(node)?),
        _ => None,
    }
}

fn classify_name(name: &str) -> Option<TypeSyntax<'static>> {
    match name {
        "Self" => Some(TypeSyntax::Expression(SELF)),
        "Any" | "object" | "type" | "Type" | "Callable" | "TypeAlias" | "Final" | "ClassVar" => {
            Some(TypeSyntax::Unknown)
        }
        _ => None,
    }
}

/// A union is known only if it has one member besides `None`.
fn classify_union<'t>(members: impl Iterator<Item = Node<'t>>) -> TypeSyntax<'t> {
    let mut members = members.filter(|member| member.text() != "None");
    match (members.next(), members.next()) {
        (Some(only), None) => TypeSyntax::Same(only),
        _ => TypeSyntax::Unknown,
    }
}

fn classify_generic(node: Node<'_>) -> Option<TypeSyntax<'_>> {
    let name = node.first_child()?;
    let mut arguments = node.child_of_kind("type_parameter").unwrap_or(node).children();
    if node.is_kind("subscript") {
        arguments.next();
    }
    match get_last_name(name)? {
        "Optional" | "Final" | "ClassVar" | "Annotated" | "Type" | "type" => arguments.next().map(TypeSyntax::Same),
        "Union" => Some(classify_union(arguments)),
        "list" | "List" | "set" | "Set" | "frozenset" | "deque" | "Sequence" | "MutableSequence" | "Iterable"
        | "Collection" => arguments.next().map(TypeSyntax::Array),
        "dict" | "Dict" | "tuple" | "Tuple" | "Mapping" | "MutableMapping" => {
            Some(TypeSyntax::Expression(expression::BUILTIN))
        }
        _ => Some(TypeSyntax::Generic(name)),
    }
}

pub fn get_last_name(node: Node<'_>) -> Option<&str> {
    QualifiedName::parse(node).map(|path| path.name.text())
}

pub fn has_last_name(node: Node<'_>, names: &[&str]) -> bool {
    get_last_name(node).is_some_and(|name| names.contains(&name))
}
