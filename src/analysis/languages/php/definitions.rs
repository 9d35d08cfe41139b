//! The visitors for PHP's types, functions and variables. They run on the thread that parsed the file.

use crate::analysis::collect::{Collector, Definition};
use crate::analysis::facts::{DeclarationKind, expression};
use crate::analysis::syntax::Node;
use crate::protocol::analysis::SymbolKind;

/// Returns the name of a `variable_name` node, which excludes the dollar sign. The node may be passed by reference.
pub fn get_variable_name(node: Node<'_>) -> Option<Node<'_>> {
    let variable = if node.is_kind("by_ref") { node.first_child()? } else { node };
    variable.first_child().filter(|_| variable.is_kind("variable_name"))
}

/// A namespace does not enclose its definitions, because they are global under their qualified names.
pub fn visit_namespace<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    // `namespace { }` returns to the global namespace.
    let name = node.field("name");
    let definition = Definition {
        name_override: name.is_none().then_some("\\"),
        declaration_kind: DeclarationKind::Namespace,
        ..Definition::new(SymbolKind::Module, name.unwrap_or(node), name.unwrap_or(node))
    };
    if collector.define(Definition { statement: node, ..definition }) {
        collector.end_definition();
    }
}

fn list_bases(class: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let clauses = class.children().filter(|child| matches!(child.kind(), "base_clause" | "class_interface_clause"));
    clauses.flat_map(Node::children)
}

pub fn visit_type<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let kind = match node.kind() {
        "interface_declaration" => SymbolKind::Interface,
        "trait_declaration" => SymbolKind::Type,
        _ => SymbolKind::Class,
    };
    let Some(definition) = Definition::from_node(kind, node) else { return };
    let is_abstract = kind != SymbolKind::Class || node.child_of_kind("abstract_modifier").is_some();
    if collector.define(Definition { is_abstract, is_hoisted: true, ..definition }) {
        for base in list_bases(node) {
            collector.add_base(base);
        }
    }
}

pub fn visit_class_body<'t>(collector: &mut Collector<'t>, body: Node<'t>) {
    if let Some(class) = body.parent_if(&["anonymous_class"]) {
        collector.define_anonymous_class("class@anonymous", body, list_bases(class));
    }
}

pub fn visit_trait_use<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    for used_trait in node.children().filter(|child| !child.is_kind("use_list")) {
        collector.add_base(used_trait);
    }
}

pub fn visit_function<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(definition) = Definition::from_node(SymbolKind::Function, node) else { return };
    let attributes = node.field("attributes").into_iter().flat_map(Node::children).flat_map(Node::children);
    if attributes.map(Node::text).any(|attribute| attribute.rsplit('\\').next() == Some("Test")) {
        collector.add_test_title(definition.name.text());
    }
    collector.define(Definition {
        is_abstract: node.child_of_kind("abstract_modifier").is_some(),
        is_hoisted: true,
        value: collector.infer_variable(node.field("return_type"), None),
        ..definition
    });
}

pub fn visit_parameter<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(name) = node.field("name").and_then(get_variable_name) else { return };
    let mut value = collector.infer_variable(node.field("type"), None);
    match node.kind() {
        "variadic_parameter" => value = value.map(|element| expression::append(element, expression::ARRAY)),
        "property_promotion_parameter" => collector.define_field(name, value.as_deref()),
        _ => {}
    }
    collector.bind_parameter(name, name.position, value);
}

pub fn visit_properties<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let value = collector.infer_variable(node.field("type"), None);
    for name in node.children().filter_map(|element| get_variable_name(element.field("name")?)) {
        // A property without a type takes that of the value which a method assigns.
        collector.define_variable(name, value.as_deref().or(Some(expression::NULL)));
    }
}

pub fn visit_constant<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(name) = node.child_of_kind("name") {
        collector.define_variable(name, node.is_kind("enum_case").then_some("self"));
    }
}

pub fn visit_assignment<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(target) = node.field("left") else { return };
    let value = collector.infer_variable(None, node.field("right"));
    if target.is_kind("member_access_expression") {
        if target.field("object").is_some_and(|object| object.text() == "$this")
            && let Some(name) = target.field("name").filter(|name| name.is_kind("name"))
        {
            collector.define_field(name, value.as_deref());
        }
    } else {
        collector.bind(target, node.end_position(), value);
    }
}

pub fn visit_foreach<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let mut children = node.children();
    if let (Some(collection), Some(target)) = (children.next(), children.next()) {
        collector.bind(target, target.position, collector.infer_element(collection));
    }
}

pub fn visit_catch<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(name) = node.field("name").and_then(get_variable_name) {
        collector.bind(name, name.position, collector.infer_variable(node.field("type"), None));
    }
}

/// Visits `global $name` and a closure's `use ($name)`.
pub fn visit_outer_variables<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    for name in node.children().filter_map(get_variable_name) {
        if node.is_kind("global_declaration") {
            collector.declare_nonlocal(name);
        } else {
            collector.declare_captured(name);
        }
    }
}

/// Within a function, the first occurrence of a variable declares it.
pub fn visit_variable<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(name) = get_variable_name(node).filter(|&name| !collector.is_marked(name)) else { return };
    if name.text() == "this" {
        collector.ignore(name);
    } else if collector.is_in_function() && !collector.is_variable(name) {
        collector.bind(name, name.position, None);
    }
}
