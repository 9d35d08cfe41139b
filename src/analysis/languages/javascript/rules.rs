//! The rules for the syntax of JavaScript and TypeScript, and the visitors for variables and expressions. They run on
//! the thread that parsed the file.

use super::definitions::{self, is_definition, is_exported};
use super::{modules, preprocess, types};
use crate::analysis::collect::{Collector, QualifiedName, Rules};
use crate::analysis::facts::{Access, Position, Role, expression, split_path};
use crate::analysis::grammar::ChildSelector::{Children, Field};
use crate::analysis::grammar::{MemberAccess, NodeKinds};
use crate::analysis::syntax::Node;

pub static RULES: Rules = Rules {
    node_kinds: NodeKinds {
        identifiers: &[
            "identifier",
            "type_identifier",
            "property_identifier",
            "private_property_identifier",
            "shorthand_property_identifier",
            "shorthand_property_identifier_pattern",
        ],
        path_keywords: &["this", "super"],
        member_accesses: &[
            MemberAccess::new("member_expression", "object", ".", "property"),
            MemberAccess::new("nested_identifier", "object", ".", "property"),
            MemberAccess::new("nested_type_identifier", "module", ".", "name"),
        ],
        wrappers: &[
            ("generic_type", Field("name")),
            ("type_annotation", Children),
            ("non_null_expression", Children),
            ("instantiation_expression", Children),
            // The grammar parses `await f<T>(x)` as a call of `await f`.
            ("await_expression", Children),
        ],
        patterns: &[
            ("object_pattern", Children),
            ("array_pattern", Children),
            ("rest_pattern", Children),
            ("pair_pattern", Field("value")),
            ("assignment_pattern", Field("left")),
            ("object_assignment_pattern", Field("left")),
            ("required_parameter", Field("pattern")),
            ("optional_parameter", Field("pattern")),
        ],
        scopes: &[
            "function_declaration",
            "generator_function_declaration",
            "function_expression",
            "generator_function",
            "arrow_function",
            "method_definition",
            "function_signature",
            "method_signature",
            "abstract_method_signature",
            "call_signature",
            "construct_signature",
            "function_type",
            "constructor_type",
            "statement_block",
            "switch_body",
            "for_statement",
            "for_in_statement",
            "catch_clause",
        ],
        // A declaration is the scope of its type parameters.
        member_scopes: &[
            "class",
            "class_declaration",
            "abstract_class_declaration",
            "interface_declaration",
            "type_alias_declaration",
            "object_type",
        ],
        comments: &["comment"],
        annotations: &["decorator"],
    },
    visitors: &[
        ("function_declaration", definitions::visit_function),
        ("generator_function_declaration", definitions::visit_function),
        ("function_signature", definitions::visit_function),
        ("function_expression", definitions::visit_function_expression),
        ("generator_function", definitions::visit_function_expression),
        ("arrow_function", definitions::visit_function_expression),
        ("method_definition", definitions::visit_method),
        ("method_signature", definitions::visit_method),
        ("abstract_method_signature", definitions::visit_method),
        ("class_declaration", definitions::visit_class),
        ("abstract_class_declaration", definitions::visit_class),
        ("class", definitions::visit_class),
        ("interface_declaration", definitions::visit_interface),
        ("enum_declaration", definitions::visit_enum),
        ("type_alias_declaration", definitions::visit_type_alias),
        ("internal_module", definitions::visit_namespace),
        ("module", definitions::visit_namespace),
        ("import_statement", modules::visit_import),
        ("export_statement", modules::visit_export),
        ("type_parameters", visit_type_parameters),
        ("assignment_expression", visit_assignment),
        ("call_expression", visit_call),
        ("new_expression", visit_new),
        ("jsx_opening_element", visit_jsx_element),
        ("jsx_self_closing_element", visit_jsx_element),
        ("jsx_closing_element", visit_jsx_element),
        ("jsx_attribute", visit_jsx_attribute),
        ("pair", visit_pair),
        ("subscript_expression", visit_subscript),
        ("lookup_type", visit_subscript),
        ("shorthand_property_identifier", visit_shorthand_property),
        ("object_pattern", visit_object_pattern),
        ("public_field_definition", visit_field),
        ("property_signature", visit_property_signature),
        ("formal_parameters", visit_parameters),
        ("variable_declarator", visit_variable),
        ("catch_clause", visit_catch),
        ("for_in_statement", visit_for_in),
    ],
    classify_value: types::classify_value,
    classify_type: types::classify_type,
    dot_follows_values: false,
    doc_markers: &["/**"],
    preprocess: Some(preprocess::preprocess),
    postprocess: None,
};

fn visit_type_parameters<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    for name in node.children().filter_map(|parameter| parameter.field("name")) {
        if !collector.is_marked(name) {
            collector.bind_type_parameter(name);
        }
    }
}

fn visit_call<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if modules::is_import_call(node) {
        return modules::visit_import_call(collector, node);
    }
    let Some(callee) = node.field("function").and_then(QualifiedName::parse) else { return };
    if matches!(split_path(&callee.text).next(), Some("describe" | "it" | "test" | "suite" | "context"))
        && let Some(title) = node.field("arguments").and_then(Node::first_child)
        && title.is_kind("string")
    {
        collector.add_test_title(title.unquoted());
    }
    collector.add_call_path(callee);
}

fn visit_new<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(constructor) = node.field("constructor") {
        collector.add_call(constructor);
    }
}

/// `<Name>` calls a component, and `</Name>` refers to it. `<name>` is a key of `JSX.IntrinsicElements`.
fn visit_jsx_element<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(name) = node.field("name") else { return };
    if name.is_kind("identifier") && name.text().starts_with(char::is_lowercase) {
        collector.mark(name, Role::Read, Access::Key);
    } else if !node.is_kind("jsx_closing_element") {
        collector.add_call(name);
    }
}

fn visit_jsx_attribute<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(name) = node.first_child() {
        collector.mark(name, Role::Read, Access::Key);
    }
}

fn visit_pair<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(key), Some(value)) = (node.field("key"), node.field("value")) else { return };
    if is_definition(value) {
        collector.mark(key, Role::Definition, Access::Key);
    } else if key.class().is_identifier {
        collector.mark_member(key, Access::Key, infer_object_type(collector, node));
    } else if key.is_kind("string") {
        let receiver = infer_object_type(collector, node);
        collector.add_member_usage_at(key, key.byte_range().start, key.unquoted(), Role::Read, Access::Key, receiver);
    }
}

/// Returns an expression for the object literal that contains `property`, if an annotation declares its type.
fn infer_object_type<'t>(collector: &Collector<'t>, property: Node<'t>) -> Option<String> {
    let parent = property.parent()?.parent()?;
    match parent.kind() {
        "variable_declarator" | "public_field_definition" => collector.infer_instance(parent.field("type")?),
        "as_expression" | "satisfies_expression" => collector.infer_instance(parent.children().nth(1)?),
        _ => None,
    }
}

/// `object["name"]` and `Type["name"]` refer to the member `name`.
fn visit_subscript<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(object), Some(index)) = (node.first_child(), node.field("index").or(node.children().nth(1))) else {
        return;
    };
    if index.is_kind("string") || index.child_of_kind("string").is_some_and(|_| index.is_kind("literal_type")) {
        let receiver =
            if node.is_kind("lookup_type") { collector.infer_instance(object) } else { collector.infer_value(object) };
        collector.add_member_usage_at(
            index,
            index.byte_range().start,
            index.unquoted(),
            Role::Read,
            Access::Member,
            receiver,
        );
    }
}

/// `{ name }` is a key as well as a usage of the variable `name`.
fn visit_shorthand_property<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let receiver = infer_object_type(collector, node);
    collector.add_member_usage_at(node, node.byte_range().start, node.text(), Role::Read, Access::Key, receiver);
}

/// `const { run, stop: halt } = tools` reads the members `run` and `stop`.
fn visit_object_pattern<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let declaration = node.parent_if(&["variable_declarator", "required_parameter", "optional_parameter"]);
    if declaration.and_then(|declaration| declaration.field("value")).is_some_and(modules::is_imported_value) {
        return;
    }
    let receiver = declaration.and_then(|declaration| infer_declared_value(collector, declaration));
    for property in node.children() {
        let name = property.field("key").or(property.field("left")).unwrap_or(property);
        if name.is_kind("property_identifier") {
            collector.mark_member(name, Access::Member, receiver.clone());
        } else if name.is_kind("shorthand_property_identifier_pattern") {
            let offset = name.byte_range().start;
            collector.add_member_usage_at(name, offset, name.text(), Role::Read, Access::Member, receiver.clone());
        }
    }
}

fn infer_declared_value<'t>(collector: &Collector<'t>, declaration: Node<'t>) -> Option<String> {
    // The default value of a parameter does not determine its arguments.
    let initializer = declaration.field("value").filter(|_| !declaration.kind().ends_with("_parameter"));
    collector.infer_variable(declaration.field("type"), initializer)
}

fn visit_field<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(name) = node.field("name") else { return };
    if node.field("value").is_some_and(is_definition) {
        collector.mark(name, Role::Definition, Access::Bare);
    } else if name.class().is_identifier {
        collector.define_variable(name, infer_declared_value(collector, node).as_deref());
    }
}

fn visit_property_signature<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    const MAX_INTERSECTED_TYPES: usize = 8;
    let (Some(name), Some(body)) = (node.field("name"), node.parent()) else { return };
    let intersections = std::iter::successors(Some(body), |inner| inner.parent_if(&["intersection_type"]));
    let whole_type = intersections.take(MAX_INTERSECTED_TYPES).last().unwrap_or(body);
    if whole_type.parent_if(&["interface_declaration", "type_alias_declaration"]).is_some() {
        visit_field(collector, node);
    } else {
        collector.mark(name, Role::Definition, Access::Key);
    }
}

/// Binds the names in `pattern` to `value`, or to its members if `pattern` destructures an object.
fn bind_pattern<'t>(collector: &mut Collector<'t>, pattern: Node<'t>, visible_from: Position, value: Option<String>) {
    if !pattern.is_kind("object_pattern") {
        return collector.bind(pattern, visible_from, value.filter(|_| pattern.class().is_identifier));
    }
    for property in pattern.children() {
        let object = value.clone().filter(|_| property.class().is_identifier);
        collector.bind(property, visible_from, object.map(|object| expression::append(object, property.text())));
    }
}

fn visit_parameters<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    for parameter in node.children() {
        let Some(pattern) = parameter.field("pattern") else { continue };
        if !collector.is_in_function() {
            collector.bind_parameter(pattern, parameter.end_position(), None);
            continue;
        }
        let value = infer_declared_value(collector, parameter);
        // A constructor's parameter with a modifier declares a field.
        if parameter.child_of_kind("accessibility_modifier").is_some() || parameter.text().starts_with("readonly ") {
            collector.define_field(pattern, value.as_deref());
        }
        bind_pattern(collector, pattern, parameter.end_position(), value);
    }
}

fn visit_assignment<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(target), Some(value)) = (node.field("left"), node.field("right")) else { return };
    if is_definition(value) {
        // The assignment defines a symbol, and may also refer to a variable or a field that is declared elsewhere.
        match (target.field("object"), target.field("property")) {
            (Some(object), Some(name)) => collector.mark_member(name, Access::Member, collector.infer_value(object)),
            _ if collector.is_local(target) => collector.mark(target, Role::Read, Access::Local),
            _ => collector.mark(target, Role::Read, Access::Bare),
        }
    } else if let Some(name) = target.field("property")
        && target.field("object").is_some_and(|object| object.is_kind("this"))
        && collector.is_in_constructor("constructor")
    {
        collector.define_field(name, collector.infer_value(value).as_deref());
    }
    modules::add_commonjs_export(collector, target, value);
}

fn visit_variable<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(pattern) = node.field("name") else { return };
    match node.field("value") {
        Some(value) if is_definition(value) => {
            collector.mark(pattern, Role::Definition, Access::Bare);
            collector.declare_nonlocal(pattern);
        }
        Some(value) if modules::is_imported_value(value) => collector.mark_imported(pattern),
        _ => {
            let value = infer_declared_value(collector, node);
            bind_pattern(collector, pattern, node.position, value);
            if !is_exported(node) {
                collector.set_private(pattern);
            }
        }
    }
}

fn visit_catch<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(parameter) = node.field("parameter") {
        collector.bind(parameter, node.position, None);
    }
}

fn visit_for_in<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(pattern), Some(collection)) = (node.field("left"), node.field("right")) else { return };
    // Without `const`, `let` or `var`, the loop assigns to existing variables.
    if !pattern.text_before().trim_end().ends_with('(') {
        let is_for_of = pattern.text_after().trim_start().starts_with("of");
        let element = collector.infer_element(collection).filter(|_| is_for_of);
        bind_pattern(collector, pattern, collection.end_position(), element);
    }
}
