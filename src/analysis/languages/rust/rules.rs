//! The visitors for Rust's syntax. They run on the thread that parsed the file.

use super::{preprocess, token_tree, types, use_tree};
use crate::analysis::collect::{Collector, Definition, QualifiedName, Rules};
use crate::analysis::facts::{Access, DeclarationKind, Import, ImportStyle, Position, Role};
use crate::analysis::grammar::ChildSelector::{Children, Field};
use crate::analysis::grammar::{MemberAccess, NodeKinds};
use crate::analysis::syntax::Node;
use crate::protocol::analysis::SymbolKind;

pub static RULES: Rules = Rules {
    node_kinds: NodeKinds {
        identifiers: &["identifier", "type_identifier", "field_identifier", "shorthand_field_identifier"],
        path_keywords: &["self", "super", "crate", "primitive_type"],
        member_accesses: &[
            MemberAccess::new("field_expression", "value", ".", "field"),
            MemberAccess::new("scoped_identifier", "path", "::", "name"),
            MemberAccess::new("scoped_type_identifier", "path", "::", "name"),
        ],
        wrappers: &[
            ("generic_type", Field("type")),
            ("generic_type_with_turbofish", Field("type")),
            ("generic_function", Field("function")),
            ("reference_type", Field("type")),
            ("pointer_type", Field("type")),
            ("dynamic_type", Field("trait")),
            ("abstract_type", Field("trait")),
            ("bracketed_type", Children),
            ("qualified_type", Field("type")),
        ],
        patterns: &[
            ("closure_parameters", Children),
            ("tuple_pattern", Children),
            ("tuple_struct_pattern", Children),
            ("struct_pattern", Children),
            ("field_pattern", Children),
            ("slice_pattern", Children),
            ("or_pattern", Children),
            ("ref_pattern", Children),
            ("mut_pattern", Children),
            ("reference_pattern", Children),
            ("captured_pattern", Children),
        ],
        scopes: &[
            "function_item",
            "function_signature_item",
            "function_type",
            "closure_expression",
            "block",
            "match_arm",
            "if_expression",
            "while_expression",
            "for_expression",
        ],
        member_scopes: &[],
        comments: &["line_comment", "block_comment"],
        annotations: &["attribute_item"],
    },
    visitors: &[
        ("function_item", visit_item),
        ("function_signature_item", visit_item),
        ("macro_definition", visit_item),
        ("struct_item", visit_item),
        ("enum_item", visit_item),
        ("union_item", visit_item),
        ("type_item", visit_item),
        ("associated_type", visit_item),
        ("trait_item", visit_item),
        ("impl_item", visit_impl),
        ("mod_item", visit_module),
        ("use_declaration", use_tree::visit_use),
        ("extern_crate_declaration", visit_extern_crate),
        ("call_expression", visit_call),
        ("macro_invocation", visit_macro_call),
        ("token_tree", token_tree::visit_token_tree),
        ("attribute", visit_attribute),
        ("const_item", visit_value_definition),
        ("static_item", visit_value_definition),
        ("enum_variant", visit_value_definition),
        ("field_declaration", visit_value_definition),
        ("struct_expression", visit_struct_fields),
        ("struct_pattern", visit_struct_fields),
        ("parameter", visit_let),
        ("let_declaration", visit_let),
        ("let_condition", visit_let),
        ("closure_parameters", |collector, node| bind_pattern(collector, node, node.end_position(), None)),
        ("if_expression", visit_if),
        ("for_expression", visit_for),
        ("match_pattern", visit_match_pattern),
    ],
    classify_value: types::classify_value,
    classify_type: types::classify_type,
    dot_follows_values: true,
    doc_markers: &["///", "/**"],
    preprocess: Some(preprocess::preprocess),
    postprocess: None,
};

fn list_attributes<'t>(collector: &Collector<'t>, item: Node<'t>) -> impl Iterator<Item = Node<'t>> + use<'t> {
    collector.find_annotations(item).into_iter().filter_map(Node::first_child)
}

/// Whether `item` has `#[test]`, `#[tokio::test]` or `#[cfg(test)]`.
fn is_test<'t>(collector: &Collector<'t>, item: Node<'t>) -> bool {
    list_attributes(collector, item).any(|attribute| {
        let text: String = attribute.text().split_whitespace().collect();
        let path = text.split('(').next().unwrap_or_default();
        let is_for_tests = ["cfg(test)", "cfg(all(test,"].iter().any(|prefix| text.starts_with(prefix));
        is_for_tests || matches!(path.rsplit(':').next(), Some("test" | "rstest" | "test_case"))
    })
}

fn visit_item<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (kind, declaration_kind) = match node.kind() {
        "function_item" | "macro_definition" => (SymbolKind::Function, DeclarationKind::Definition),
        "function_signature_item" => (SymbolKind::Function, DeclarationKind::Prototype),
        "type_item" | "associated_type" => (SymbolKind::Type, DeclarationKind::Alias),
        "trait_item" => (SymbolKind::Type, DeclarationKind::Definition),
        "mod_item" => (SymbolKind::Module, DeclarationKind::Namespace),
        _ => (SymbolKind::Class, DeclarationKind::Definition),
    };
    let Some(definition) = Definition::from_node(kind, node) else { return };
    let (is_test, is_trait) = (is_test(collector, node), node.is_kind("trait_item"));
    let value = collector.infer_variable(node.field("return_type").or(node.field("type")), None);
    if collector.define(Definition { declaration_kind, is_test, is_abstract: is_trait, value, ..definition })
        && is_trait
    {
        for bound in node.field("bounds").into_iter().flat_map(Node::children) {
            collector.add_base(bound);
        }
    }
}

fn visit_impl<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(receiver) = node.field("type") else { return };
    let name = QualifiedName::parse_static(receiver).map_or(receiver.text(), |path| path.name.text());
    collector.enter_method_block(Some(name), node);
    let Some(implemented) = node.field("trait").filter(|path| !path.text_before().ends_with('!')) else { return };
    let parameters = node.field("type_parameters").into_iter().flat_map(Node::children);
    let is_blanket =
        parameters.filter_map(|parameter| parameter.field("name")).any(|parameter| parameter.text() == name);
    if !is_blanket {
        collector.add_implementation(receiver, implemented);
    }
}

fn visit_module<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if node.field("body").is_some() {
        return visit_item(collector, node);
    }
    let Some(name) = node.field("name").map(|name| name.text().trim_start_matches("r#")) else { return };
    let attributes: Vec<_> = list_attributes(collector, node).collect();
    let paths: Vec<_> =
        attributes.iter().rev().filter_map(|&attribute| Some((attribute, get_path_attribute(attribute)?))).collect();
    let build_import = |module: &str, style| Import { style, binding: Some(name.into()), ..Import::new(module) };
    // With a single `cfg_attr`, the conventional file applies when the condition is false.
    if paths.is_empty() || matches!(paths[..], [(attribute, _)] if attribute.text().starts_with("cfg_attr")) {
        let style = if is_test(collector, node) { ImportStyle::TestSubmodule } else { ImportStyle::Submodule };
        collector.add_import(node, build_import(name, style));
    }
    for (_, path) in paths {
        collector.add_import(node, build_import(path, ImportStyle::Relative));
    }
}

/// Returns the file in `#[path = "file"]` or `#[cfg_attr(condition, path = "file")]`.
fn get_path_attribute(attribute: Node<'_>) -> Option<&str> {
    let is_path = |part: &Node<'_>| {
        part.is_kind("string_literal") && part.text_before().trim_end_matches([' ', '=']).ends_with("path")
    };
    attribute.subtree().find(is_path).map(Node::unquoted)
}

fn visit_extern_crate<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(name) = node.field("name") {
        let binding = Some(node.field("alias").unwrap_or(name).text().into());
        collector.add_import(node, Import { binding, ..Import::new(name.text()) });
    }
}

fn visit_call<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(callee) = node.field("function") {
        collector.add_call(callee);
    }
}

fn visit_macro_call<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(path) = node.field("macro").and_then(QualifiedName::parse) {
        collector.add_call_path(path.into_macro());
    }
}

fn visit_attribute<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(name) = node.first_child() {
        collector.ignore(name);
    }
}

fn visit_value_definition<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(name) = node.field("name") {
        collector.define_variable(name, collector.infer_variable(node.field("type"), None).as_deref());
    }
}

/// Records the field names in a struct expression or a struct pattern.
fn visit_struct_fields<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let receiver = collector.infer_variable(node.field("name").or(node.field("type")), None);
    for field in node.field("body").unwrap_or(node).children() {
        match (field.kind(), field.field("name").or(field.first_child())) {
            (_, Some(name)) if name.is_kind("field_identifier") => {
                collector.mark_member(name, Access::Key, receiver.clone());
            }
            // The shorthand is also a variable.
            ("shorthand_field_initializer" | "field_pattern", Some(name)) => {
                let offset = name.byte_range().start;
                collector.add_member_usage_at(name, offset, name.text(), Role::Read, Access::Key, receiver.clone());
            }
            _ => {}
        }
    }
}

fn bind_pattern<'t>(collector: &mut Collector<'t>, pattern: Node<'t>, visible_from: Position, value: Option<String>) {
    let value = value.filter(|_| pattern.class().is_identifier);
    for name in Collector::list_pattern_names(pattern) {
        // A capitalized name in a pattern is a constant or a variant.
        if name.text().starts_with(char::is_uppercase) || name.is_kind("field_identifier") {
            continue;
        }
        if collector.is_in_function() {
            collector.bind_shadowing(name, visible_from, value.as_deref());
        } else {
            collector.ignore(name);
        }
    }
}

fn visit_let<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(pattern) = node.field("pattern") {
        let value = collector.infer_variable(node.field("type"), node.field("value"));
        bind_pattern(collector, pattern, node.end_position(), value);
    }
}

/// The variables of an `if let` are not visible in the `else` branch.
fn visit_if<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(alternative) = node.field("alternative") {
        collector.exclude_from_scope(alternative);
    }
}

fn visit_for<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let (Some(pattern), Some(collection)) = (node.field("pattern"), node.field("value")) {
        let element = collector.infer_element(collection);
        bind_pattern(collector, pattern, collection.end_position(), element);
    }
}

fn visit_match_pattern<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(pattern) = node.first_child() {
        bind_pattern(collector, pattern, node.position, None);
    }
}
