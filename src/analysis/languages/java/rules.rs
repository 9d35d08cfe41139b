//! The visitors for Java's imports, calls and names. They run on the thread that parsed the file.

use super::{definitions, types};
use crate::analysis::collect::{Collector, QualifiedName, Rules};
use crate::analysis::facts::{Access, Import, ImportedName, PACKAGE_NAME, Role};
use crate::analysis::grammar::ChildSelector::{Children, First, Last};
use crate::analysis::grammar::{MemberAccess, NodeKinds};
use crate::analysis::syntax::Node;

pub static RULES: Rules = Rules {
    node_kinds: NodeKinds {
        identifiers: &["identifier", "type_identifier"],
        path_keywords: &["this", "super"],
        member_accesses: &[
            MemberAccess::new("field_access", "object", ".", "field"),
            MemberAccess::new("scoped_identifier", "scope", ".", "name"),
            MemberAccess::with_selectors("scoped_type_identifier", First, ".", Last),
        ],
        wrappers: &[("generic_type", First), ("annotated_type", Last)],
        patterns: &[("inferred_parameters", Children)],
        scopes: &[
            "method_declaration",
            "constructor_declaration",
            "compact_constructor_declaration",
            "lambda_expression",
            "block",
            "constructor_body",
            "for_statement",
            "enhanced_for_statement",
            "try_with_resources_statement",
            "catch_clause",
            "switch_block",
            "switch_rule",
        ],
        member_scopes: &[
            "class_declaration",
            "interface_declaration",
            "record_declaration",
            "enum_declaration",
            "class_body",
        ],
        comments: &["line_comment", "block_comment"],
        annotations: &[],
    },
    visitors: &[
        ("package_declaration", visit_package),
        ("import_declaration", visit_import),
        ("class_declaration", definitions::visit_type),
        ("interface_declaration", definitions::visit_type),
        ("annotation_type_declaration", definitions::visit_type),
        ("enum_declaration", definitions::visit_type),
        ("record_declaration", definitions::visit_type),
        ("class_body", definitions::visit_class_body),
        ("method_declaration", definitions::visit_method),
        ("constructor_declaration", definitions::visit_method),
        ("compact_constructor_declaration", definitions::visit_method),
        ("annotation_type_element_declaration", definitions::visit_method),
        ("field_declaration", definitions::visit_declarators),
        ("constant_declaration", definitions::visit_declarators),
        ("local_variable_declaration", definitions::visit_declarators),
        ("spread_parameter", definitions::visit_declarators),
        ("formal_parameter", definitions::visit_typed_name),
        ("enhanced_for_statement", definitions::visit_typed_name),
        ("resource", definitions::visit_typed_name),
        ("instanceof_expression", definitions::visit_typed_name),
        ("enum_constant", definitions::visit_enum_constant),
        ("catch_formal_parameter", definitions::visit_catch_parameter),
        ("type_pattern", definitions::visit_type_pattern),
        ("record_pattern_component", definitions::visit_type_pattern),
        ("lambda_expression", definitions::visit_lambda),
        ("method_invocation", visit_call),
        ("object_creation_expression", visit_creation),
        ("method_reference", visit_method_reference),
        ("annotation", visit_annotation),
        ("switch_expression", visit_switch),
        ("labeled_statement", ignore_label),
        ("break_statement", ignore_label),
        ("continue_statement", ignore_label),
    ],
    classify_value: types::classify_value,
    classify_type: types::classify_type,
    dot_follows_values: false,
    doc_markers: &["/**", "///"],
    preprocess: Some(super::preprocess::preprocess),
    postprocess: None,
};

/// Returns the identifiers of the dotted name in a package or import declaration.
fn list_path_names(declaration: Node<'_>) -> Vec<Node<'_>> {
    let path = declaration.children().find(|child| matches!(child.kind(), "identifier" | "scoped_identifier"));
    path.into_iter().flat_map(Node::subtree).filter(|part| part.is_kind("identifier")).collect()
}

fn join_names(names: &[Node<'_>]) -> String {
    names.iter().map(|name| name.text()).collect::<Vec<_>>().join(".")
}

fn visit_package<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let names = list_path_names(node);
    collector.add_export(PACKAGE_NAME, &join_names(&names));
    for name in names {
        collector.ignore(name);
    }
}

fn visit_import<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let names = list_path_names(node);
    let Some(last) = names.last() else { return };
    let mut import = Import::new(&join_names(&names));
    let is_module = names[0].text_before().trim_end().ends_with("module");
    if is_module || node.child_of_kind("asterisk").is_some() {
        import.add_wildcard();
        // The types of a package are found by their file names, without loading the package.
        import.is_glob = last.text().starts_with(char::is_uppercase);
    } else {
        import.names.push(ImportedName::new(last.text(), None));
    }
    collector.add_import(node, import);
}

fn visit_call<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(name), Some(arguments)) = (node.field("name"), node.field("arguments")) else { return };
    match node.field("object") {
        Some(receiver) => collector.add_method_call(receiver, ".", name),
        // A local variable does not shadow a method.
        None => collector.mark(name, Role::Call, Access::Bare),
    }
    collector.set_argument_count(name, arguments);
}

fn visit_creation<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(class) = node.field("type").and_then(QualifiedName::parse) else { return };
    if let Some(arguments) = node.field("arguments") {
        collector.set_argument_count(class.name, arguments);
    }
    // In `outer.new Inner()`, the class is a member of the type of `outer`.
    match node.first_child().filter(|first| first.byte_range().start == node.byte_range().start) {
        Some(outer) => collector.add_method_call(outer, ".", class.name),
        None => collector.add_call_path(class),
    }
}

/// `Type::method` and `Type::new` count as calls with an unknown number of arguments.
fn visit_method_reference<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(receiver) = node.first_child() else { return };
    match node.children().skip(1).find(|child| child.is_kind("identifier")) {
        Some(name) => collector.add_method_call(receiver, "::", name),
        None => collector.add_call(receiver),
    }
}

fn visit_annotation<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(name), Some(arguments)) = (node.field("name"), node.field("arguments")) else { return };
    let receiver = collector.infer_instance(name);
    for key in arguments.children().filter_map(|argument| argument.field("key")) {
        collector.mark_member(key, Access::Member, receiver.clone());
    }
}

/// A name after `case` is a constant of the subject's enum, or else a constant that is in scope.
fn visit_switch<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(subject), Some(body)) = (node.field("condition"), node.field("body")) else { return };
    let receiver = collector.infer_value(subject);
    let labels = body.children().flat_map(Node::children).filter(|child| child.is_kind("switch_label"));
    for name in labels.flat_map(Node::children).filter(|value| value.is_kind("identifier")) {
        if !collector.is_local(name) {
            collector.mark_member(name, Access::Bare, receiver.clone());
        }
    }
}

fn ignore_label<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(label) = node.child_of_kind("identifier") {
        collector.ignore(label);
    }
}
