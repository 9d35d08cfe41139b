//! The visitors for Bash's syntax. They run on the thread that parsed the file.

use crate::analysis::collect::{Collector, Definition, Rules};
use crate::analysis::facts::{Access, Import, ImportStyle, Role};
use crate::analysis::grammar::NodeKinds;
use crate::analysis::syntax::Node;
use crate::protocol::analysis::SymbolKind;

pub static RULES: Rules = Rules {
    node_kinds: NodeKinds {
        identifiers: &["variable_name"],
        path_keywords: &[],
        member_accesses: &[],
        wrappers: &[],
        patterns: &[],
        scopes: &["function_definition"],
        member_scopes: &[],
        comments: &["comment"],
        annotations: &[],
    },
    visitors: &[
        ("function_definition", visit_function),
        ("command", visit_command),
        ("declaration_command", visit_declaration),
        ("unset_command", visit_declaration),
        ("variable_assignment", visit_assignment),
        ("for_statement", visit_assignment),
        ("word", visit_word),
    ],
    classify_value: |_| None,
    classify_type: |_| None,
    dot_follows_values: false,
    doc_markers: &["#"],
    preprocess: Some(super::preprocess::preprocess),
    postprocess: None,
};

/// Whether `word` can be the name of a function or a variable, and is no option, number or path.
fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && word.chars().all(|character| character.is_alphanumeric() || "_-:.+@".contains(character))
}

fn add_word_usage<'t>(collector: &mut Collector<'t>, word: Node<'t>, role: Role, access: Access) {
    if !collector.is_marked(word) && is_name(word.unquoted()) {
        collector.add_usage_at(word, word.byte_range().start, word.unquoted(), role, access);
    }
    collector.ignore(word);
}

fn visit_function<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(definition) = Definition::from_node(SymbolKind::Function, node) else { return };
    add_word_usage(collector, definition.name, Role::Definition, Access::Bare);
    collector.define(Definition { is_hoisted: true, ..definition });
}

fn visit_command<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(name) = node.field("name").and_then(Node::first_child) else { return };
    add_word_usage(collector, name, Role::Call, Access::Bare);
    let mut operands = node.fields("argument").filter(|argument| !argument.text().starts_with('-'));
    let Some(first) = operands.next() else { return };
    match name.text() {
        "source" | "." | "\\." => add_source(collector, node, first, ImportStyle::Searched),
        "load" if !collector.is_in_function() && operands.next().is_none() => {
            add_source(collector, node, first, ImportStyle::Relative)
        }
        "@test" => collector.add_test_title(first.unquoted()),
        "trap" | "eval" => add_quoted_calls(collector, first),
        "time" | "coproc" | "run" => add_word_usage(collector, first, Role::Call, Access::Bare),
        "echo" | "printf" if !node.text().contains(" -v ") => {
            for text in std::iter::once(first).chain(operands).filter(|operand| operand.is_kind("word")) {
                collector.ignore(text);
            }
        }
        _ => {}
    }
}

fn add_source<'t>(collector: &mut Collector<'t>, command: Node<'t>, path: Node<'t>, style: ImportStyle) {
    let is_one_string = matches!(path.kind(), "string" | "raw_string");
    let text = if is_one_string { path.text().trim_matches(['"', '\'']) } else { path.text() };
    if let Some(text) = collector.charge_copy_budget(text) {
        collector.ignore(path);
        collector.add_import_at(command.line(), command, Import { style, is_glob: true, ..Import::new(text) });
    }
}

/// Records the first word of each command in the string `code`, as in `trap 'cleanup; exit' EXIT`.
fn add_quoted_calls<'t>(collector: &mut Collector<'t>, code: Node<'t>) {
    collector.ignore(code);
    let Some(text) = collector.charge_copy_budget(code.text()) else { return };
    let mut offset = code.byte_range().start;
    for command in text.split([';', '&', '|', '\n']) {
        let name = command.split([' ', '\t', '"', '\'', '{']).find(|word| !word.is_empty());
        if let Some(name) = name.filter(|name| is_name(name)) {
            collector.add_usage_at(code, offset, name, Role::Call, Access::Bare);
        }
        offset += command.len() + 1;
    }
}

/// An argument may name a function or a variable, as in `retry 3 fetch` and `read line`. It cannot be resolved.
fn visit_word<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let is_operand = node.parent_if(&["binary_expression", "unary_expression", "postfix_expression", "subscript"]);
    if node.field_name() == "argument" || is_operand.is_some() {
        add_word_usage(collector, node, Role::Read, Access::Member);
    }
}

/// Visits `local`, `declare`, `typeset`, `readonly`, `export` and `unset`.
fn visit_declaration<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let has_option =
        |letter| node.children().any(|child| child.text().starts_with('-') && child.text().contains(letter));
    let names_functions = has_option('f') || has_option('F');
    let is_local = collector.is_in_function()
        && ["local", "declare", "typeset"].iter().any(|keyword| node.text().starts_with(keyword))
        && !has_option('g');
    for argument in node.children() {
        let name = argument.field("name").unwrap_or(argument);
        if names_functions {
            add_word_usage(collector, name, Role::Read, Access::Member);
        } else if is_local && name.is_kind("variable_name") {
            collector.bind(name, argument.end_position(), None);
        }
    }
}

/// A variable that no `local` has declared is global, even within a function.
fn visit_assignment<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(target) = node.field("name").or_else(|| node.field("variable")) else { return };
    let is_for_one_command = node.parent_if(&["command"]).is_some();
    if target.is_kind("variable_name")
        && !is_for_one_command
        && !collector.is_marked(target)
        && !collector.is_local(target)
    {
        collector.define_global(target);
    }
}
