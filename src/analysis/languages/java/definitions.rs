//! The visitors for Java's types, methods and variables. They run on the thread that parsed the file.

use super::types::infer_declared;
use crate::analysis::collect::{Collector, Definition};
use crate::analysis::facts::{Access, Arity, DeclarationKind, Role, expression};
use crate::analysis::syntax::Node;
use crate::protocol::analysis::SymbolKind;

/// The annotations with which JUnit and TestNG mark a test method.
const TEST_ANNOTATIONS: [&str; 4] = ["Test", "ParameterizedTest", "RepeatedTest", "TestFactory"];

fn has_modifier(declaration: Node<'_>, keyword: &str) -> bool {
    let Some(modifiers) = declaration.first_child().filter(|child| child.is_kind("modifiers")) else { return false };
    // The keywords are the text between the annotations.
    let (text, start) = (modifiers.text(), modifiers.byte_range().start);
    let contains_keyword = |gap: Option<&str>| gap.unwrap_or_default().split_whitespace().any(|word| word == keyword);
    let mut gap_start = 0;
    for annotation in modifiers.children() {
        if contains_keyword(text.get(gap_start..annotation.byte_range().start - start)) {
            return true;
        }
        gap_start = annotation.byte_range().end - start;
    }
    contains_keyword(text.get(gap_start..))
}

fn bind_type_parameters<'t>(collector: &mut Collector<'t>, declaration: Node<'t>) {
    for parameter in declaration.field("type_parameters").into_iter().flat_map(Node::children) {
        if let Some(name) = parameter.child_of_kind("type_identifier") {
            collector.bind_type_parameter(name);
        }
    }
}

pub fn visit_type<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let is_interface = matches!(node.kind(), "interface_declaration" | "annotation_type_declaration");
    let kind = if is_interface { SymbolKind::Interface } else { SymbolKind::Class };
    let Some(definition) = Definition::from_node(kind, node) else { return };
    bind_type_parameters(collector, node);
    if !collector.define(Definition { is_abstract: is_interface || has_modifier(node, "abstract"), ..definition }) {
        return;
    }
    for clause in node.children() {
        let list = match clause.kind() {
            "superclass" => Some(clause),
            "super_interfaces" | "extends_interfaces" => clause.first_child(),
            _ => None,
        };
        for base in list.into_iter().flat_map(Node::children) {
            collector.add_base(base);
        }
    }
}

/// Defines the class whose `body` follows `new Base()` or an enum constant.
pub fn visit_class_body<'t>(collector: &mut Collector<'t>, body: Node<'t>) {
    let Some(creation) = body.parent_if(&["object_creation_expression", "enum_constant"]) else { return };
    let (name, base) = match creation.field("type") {
        Some(base) => (base.text(), Some(base)),
        None => {
            let declaration = creation.parent().and_then(Node::parent);
            (
                creation.field("name").map_or("", Node::text),
                declaration.and_then(|enumeration| enumeration.field("name")),
            )
        }
    };
    collector.define_anonymous_class(name.split('<').next().unwrap_or(name), body, base);
}

pub fn visit_method<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(definition) = Definition::from_node(SymbolKind::Function, node) else { return };
    bind_type_parameters(collector, node);
    let annotations = node.child_of_kind("modifiers").into_iter().flat_map(Node::children);
    let mut annotation_names = annotations.filter_map(|annotation| annotation.field("name")?.text().rsplit('.').next());
    if annotation_names.any(|name| TEST_ANNOTATIONS.contains(&name)) {
        collector.add_test_title(definition.name.text());
    }
    // A compact constructor has the parameters of its record.
    let parameters = definition.parameters.or_else(|| node.parent()?.parent()?.field("parameters"));
    let is_element = node.is_kind("annotation_type_element_declaration");
    collector.define(Definition {
        declaration_kind: if is_element { DeclarationKind::Getter } else { DeclarationKind::Definition },
        is_abstract: has_modifier(node, "abstract"),
        is_private: has_modifier(node, "private"),
        arity: parameters.map(get_arity),
        value: node.field("type").and_then(|result_type| infer_declared(collector, result_type, node)),
        ..definition
    });
}

fn get_arity(parameters: Node<'_>) -> Arity {
    let required = parameters.children().take(u8::MAX.into()).filter(|child| child.is_kind("formal_parameter"));
    let min = required.count() as u8;
    let is_variadic = parameters.children().take(u8::MAX.into()).any(|child| child.is_kind("spread_parameter"));
    Arity { min, max: if is_variadic { u8::MAX } else { min } }
}

/// Visits a node that declares one variable in its fields `type` and `name`.
pub fn visit_typed_name<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(declared_type) = node.field("type").or_else(|| node.field("right")) {
        declare_variable(collector, declared_type, node);
    }
}

pub fn visit_declarators<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let is_type = |child: &Node<'t>| !matches!(child.kind(), "modifiers" | "annotation" | "marker_annotation");
    let Some(declared_type) = node.children().find(is_type) else { return };
    let is_private = has_modifier(node, "private");
    for declarator in node.children().filter(|child| child.is_kind("variable_declarator")) {
        declare_variable(collector, declared_type, declarator);
        if is_private && let Some(name) = declarator.field("name") {
            collector.set_private(name);
        }
    }
}

fn declare_variable<'t>(collector: &mut Collector<'t>, declared_type: Node<'t>, declarator: Node<'t>) {
    let Some(name) = declarator.field("name").filter(|name| name.is_kind("identifier")) else { return };
    let value = infer_declared(collector, declared_type, declarator);
    let list = declarator.parent().and_then(|parent| parent.parent_if(&["formal_parameters"]).or(Some(parent)));
    if list.is_some_and(|list| list.is_kind("formal_parameters") && list.parent_if(&["record_declaration"]).is_some()) {
        // A record's component is both a field and a method.
        let definition = Definition::new(SymbolKind::Variable, name, name);
        collector.define(Definition { declaration_kind: DeclarationKind::Getter, value, ..definition });
    } else if collector.is_in_function() {
        let collection = declarator.field("value").filter(|_| declarator.is_kind("enhanced_for_statement"));
        collector.bind_shadowing(name, collection.map_or(name.position, Node::end_position), value.as_deref());
    } else {
        collector.define_variable(name, value.as_deref());
    }
}

pub fn visit_enum_constant<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let enumeration = node.parent().and_then(Node::parent).and_then(|declaration| declaration.field("name"));
    if let Some(name) = node.field("name") {
        let value = enumeration.map(|name| expression::append(name.text().to_owned(), expression::INSTANCE));
        collector.define_variable(name, value.as_deref());
    }
}

pub fn visit_catch_parameter<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(name), Some(types)) = (node.field("name"), node.child_of_kind("catch_type")) else { return };
    let only_type = types.first_child().filter(|_| types.children().count() == 1);
    collector.bind_shadowing(name, name.position, collector.infer_variable(only_type, None).as_deref());
}

/// Visits `Type name` in a `case` or in a record pattern.
pub fn visit_type_pattern<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(declared_type), Some(name)) = (node.first_child(), node.child_of_kind("identifier")) else { return };
    if collector.is_in_function() {
        collector.bind_shadowing(name, name.position, infer_declared(collector, declared_type, node).as_deref());
    } else {
        collector.mark(name, Role::Definition, Access::Local);
    }
}

pub fn visit_lambda<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(parameters) = node.field("parameters") {
        collector.bind_parameter(parameters, parameters.position, None);
    }
}
