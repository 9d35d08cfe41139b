//! The visitors for PHP's calls and names. They run on the thread that parsed the file.
//!
//! A qualified name such as `\Shop\Cart` is one segment of a path. Its last name is recorded as a member of the prefix
//! `\Shop\`.

use super::{definitions, includes};
use crate::analysis::collect::{Collector, QualifiedName, Rules, TypeSyntax, ValueSyntax};
use crate::analysis::facts::{Access, Role, expression};
use crate::analysis::grammar::ChildSelector::{Children, First, Last, OfKind};
use crate::analysis::grammar::{MemberAccess, NodeKinds};
use crate::analysis::syntax::Node;
use crate::analysis::tokens::overwrite_all;

pub static RULES: Rules = Rules {
    node_kinds: NodeKinds {
        identifiers: &["name"],
        path_keywords: &["relative_scope", "qualified_name", "relative_name"],
        member_accesses: &[
            MemberAccess::with_selectors("member_access_expression", First, ".", OfKind("name")),
            MemberAccess::with_selectors("nullsafe_member_access_expression", First, ".", OfKind("name")),
            MemberAccess::new("scoped_property_access_expression", "scope", ".", "name"),
            MemberAccess::with_selectors("class_constant_access_expression", First, ".", Last),
        ],
        wrappers: &[("variable_name", First), ("named_type", First), ("optional_type", First)],
        patterns: &[("variable_name", Children), ("by_ref", Children), ("list_literal", Children), ("pair", Children)],
        scopes: &["function_definition", "method_declaration", "anonymous_function", "arrow_function", "property_hook"],
        member_scopes: &["declaration_list", "enum_declaration_list"],
        comments: &["comment"],
        annotations: &[],
    },
    visitors: &[
        ("namespace_definition", definitions::visit_namespace),
        ("namespace_use_declaration", includes::visit_use),
        ("include_expression", includes::visit_include),
        ("include_once_expression", includes::visit_include),
        ("require_expression", includes::visit_include),
        ("require_once_expression", includes::visit_include),
        ("class_declaration", definitions::visit_type),
        ("interface_declaration", definitions::visit_type),
        ("trait_declaration", definitions::visit_type),
        ("enum_declaration", definitions::visit_type),
        ("declaration_list", definitions::visit_class_body),
        ("use_declaration", definitions::visit_trait_use),
        ("function_definition", definitions::visit_function),
        ("method_declaration", definitions::visit_function),
        ("simple_parameter", definitions::visit_parameter),
        ("variadic_parameter", definitions::visit_parameter),
        ("property_promotion_parameter", definitions::visit_parameter),
        ("property_declaration", definitions::visit_properties),
        ("const_element", definitions::visit_constant),
        ("enum_case", definitions::visit_constant),
        ("assignment_expression", definitions::visit_assignment),
        ("reference_assignment_expression", definitions::visit_assignment),
        ("foreach_statement", definitions::visit_foreach),
        ("catch_clause", definitions::visit_catch),
        ("global_declaration", definitions::visit_outer_variables),
        ("anonymous_function_use_clause", definitions::visit_outer_variables),
        ("variable_name", definitions::visit_variable),
        ("function_call_expression", visit_function_call),
        ("object_creation_expression", visit_creation),
        ("member_call_expression", visit_method_call),
        ("nullsafe_member_call_expression", visit_method_call),
        ("scoped_call_expression", visit_method_call),
        ("qualified_name", visit_qualified_name),
        ("relative_name", visit_qualified_name),
        ("array_creation_expression", visit_callable_array),
        ("name", visit_name),
    ],
    classify_value,
    classify_type,
    dot_follows_values: false,
    doc_markers: &["/**"],
    preprocess: Some(blank_void_casts),
    postprocess: None,
};

/// The grammar lacks the `(void)` cast of PHP 8.5.
fn blank_void_casts(source: &mut [u8]) -> Vec<std::ops::Range<usize>> {
    overwrite_all(source, b"(void)", b"      ");
    Vec::new()
}

/// Whether the method of `call` is the value of a variable, as in `$object->$method()`.
fn is_dynamic_member(call: Node<'_>) -> bool {
    call.field("name").is_some_and(|member| !member.is_kind("name"))
}

fn classify_value(node: Node<'_>) -> Option<ValueSyntax<'_>> {
    match node.kind() {
        // A variable does not shadow a function or a class.
        "name" if node.parent_if(&["variable_name"]).is_none() => Some(ValueSyntax::Expression(node.text())),
        "function_call_expression" => {
            node.field("function").filter(|callee| is_static_name(*callee)).map(ValueSyntax::Call)
        }
        "member_call_expression" | "nullsafe_member_call_expression" | "scoped_call_expression" => {
            let (receiver, name) = (node.first_child()?, node.field("name")?);
            (!is_dynamic_member(node)).then_some(ValueSyntax::MethodCall { receiver, name })
        }
        "object_creation_expression" => {
            node.first_child().filter(|class| is_static_name(*class)).map(ValueSyntax::Construct)
        }
        "parenthesized_expression" | "clone_expression" => node.first_child().map(ValueSyntax::Same),
        "subscript_expression" => node.first_child().map(ValueSyntax::Element),
        "null" => Some(ValueSyntax::Expression(expression::NULL)),
        _ => None,
    }
}

fn classify_type(node: Node<'_>) -> Option<TypeSyntax<'_>> {
    match node.kind() {
        _ if matches!(node.text(), "self" | "static") => Some(TypeSyntax::Expression(node.text())),
        "union_type" | "type_list" => {
            let mut members = node.children().filter(|member| !matches!(member.text(), "null" | "false"));
            members.next().filter(|_| members.next().is_none()).map(TypeSyntax::Same)
        }
        _ => None,
    }
}

fn is_static_name(node: Node<'_>) -> bool {
    matches!(node.kind(), "name" | "qualified_name" | "relative_name")
}

/// Marks the function or class `callee` as called, unless it is the value of an expression.
fn add_static_call<'t>(collector: &mut Collector<'t>, callee: Node<'t>) {
    if callee.is_kind("name") {
        collector.mark(callee, Role::Call, Access::Bare);
    } else if let Some(name) = callee.child_of_kind("name").filter(|_| is_static_name(callee)) {
        let text = callee.text().trim_start_matches('\\').to_owned();
        collector.add_call_path(QualifiedName { text, root: Some(callee), name });
    }
}

/// Returns the content of `node`, if it is a string literal without interpolation.
fn get_string_content(node: Node<'_>) -> Option<Node<'_>> {
    let is_literal = matches!(node.kind(), "string" | "encapsed_string") && node.children().count() == 1;
    node.child_of_kind("string_content").filter(|_| is_literal)
}

/// Records a string that may name a function or a method as a usage that cannot be resolved.
fn add_callable_string<'t>(collector: &mut Collector<'t>, literal: Node<'t>) {
    let is_name = |text: &str| text.chars().all(|character| character.is_alphanumeric() || character == '_');
    if let Some(content) = get_string_content(literal).filter(|content| is_name(content.text())) {
        collector.add_usage_at(content, content.byte_range().start, content.text(), Role::Read, Access::Member);
    }
}

fn visit_function_call<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(callee), Some(arguments)) = (node.field("function"), node.field("arguments")) else { return };
    add_static_call(collector, callee);
    let mut values = arguments.children().filter_map(Node::first_child);
    match callee.text().trim_start_matches('\\') {
        "define" if let Some(name) = values.next().and_then(get_string_content) => {
            collector.define_global(name);
            collector.add_usage_at(name, name.byte_range().start, name.text(), Role::Definition, Access::Bare);
        }
        // Pest's tests.
        "it" | "test" | "describe" => collector.add_test_title(values.next().map_or("", Node::unquoted)),
        name if super::CALLBACK_FUNCTIONS.contains(name) => {
            for value in values {
                add_callable_string(collector, value);
            }
        }
        _ => {}
    }
}

/// Visits an array, which may be the callable `[$this, 'method']` or `[Type::class, 'method']`.
fn visit_callable_array<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let mut elements = node.children();
    if let (Some(owner), Some(method), None) = (elements.next(), elements.next(), elements.next())
        && (matches!(owner.text(), "$this" | "__CLASS__") || owner.text().ends_with("::class"))
        && let Some(literal) = method.first_child().filter(|_| method.children().count() == 1)
    {
        add_callable_string(collector, literal);
    }
}

fn visit_creation<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(class) = node.first_child() {
        add_static_call(collector, class);
    }
}

fn visit_method_call<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(receiver), Some(name)) = (node.first_child(), node.field("name")) else { return };
    if is_dynamic_member(node) {
        return;
    }
    let separator = if node.is_kind("scoped_call_expression") { "::" } else { "." };
    if let Some(mut path) = QualifiedName::parse_static(receiver).filter(|_| receiver.text().starts_with('$')) {
        path.text.insert(0, '$');
        collector.add_call_path(path.join(separator, name));
    }
    collector.add_method_call(receiver, separator, name);
}

fn visit_qualified_name<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(name) = node.child_of_kind("name") {
        let prefix = node.text().strip_suffix(name.text()).map(str::to_owned);
        collector.mark_member(name, Access::Member, prefix);
    }
}

fn visit_name<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    match node.parent().map_or("", Node::kind) {
        "variable_name" => {}
        "namespace_name" | "named_label_statement" | "goto_statement" | "property_hook" => collector.ignore(node),
        "argument" if node.field_name() == "name" => collector.mark(node, Role::Read, Access::Key),
        // A variable does not shadow a constant or a class.
        _ => collector.mark(node, Role::Read, Access::Bare),
    }
}
