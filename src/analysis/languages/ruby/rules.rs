//! The visitors for Ruby's syntax. They run on the thread that parsed the file.

use super::preprocess;
use crate::analysis::collect::{Collector, Definition, QualifiedName, Rules, ValueSyntax};
use crate::analysis::facts::{Access, Import, ImportStyle, Role, expression};
use crate::analysis::grammar::ChildSelector::{Children, Field};
use crate::analysis::grammar::{MemberAccess, NodeKinds};
use crate::analysis::syntax::Node;
use crate::protocol::analysis::SymbolKind;

pub static RULES: Rules = Rules {
    node_kinds: NodeKinds {
        identifiers: &["identifier", "constant", "hash_key_symbol"],
        path_keywords: &["self", "instance_variable", "class_variable", "global_variable"],
        member_accesses: &[MemberAccess::new("scope_resolution", "scope", "::", "name")],
        wrappers: &[],
        patterns: &[
            ("left_assignment_list", Children),
            ("destructured_left_assignment", Children),
            ("destructured_parameter", Children),
            ("rest_assignment", Children),
            ("array_pattern", Children),
            ("hash_pattern", Children),
            ("exception_variable", Children),
            ("keyword_pattern", Field("value")),
            ("as_pattern", Field("name")),
            ("optional_parameter", Field("name")),
            ("keyword_parameter", Field("name")),
            ("splat_parameter", Field("name")),
            ("hash_splat_parameter", Field("name")),
            ("block_parameter", Field("name")),
        ],
        scopes: &["method", "singleton_method", "block", "do_block", "lambda"],
        member_scopes: &["class", "module", "singleton_class"],
        comments: &["comment"],
        annotations: &[],
    },
    visitors: &[
        ("method", visit_method),
        ("singleton_method", visit_method),
        ("class", visit_class),
        ("module", visit_class),
        ("call", visit_call),
        ("identifier", visit_identifier),
        ("simple_symbol", visit_symbol),
        ("bare_symbol", visit_symbol),
        ("hash_key_symbol", visit_hash_key),
        ("binary", |collector, node| collector.add_operator_usage(node)),
        ("assignment", visit_assignment),
        ("operator_assignment", |collector, node| bind_variables(collector, node.field("left"), None)),
        ("for", |collector, node| bind_variables(collector, node.field("pattern"), None)),
        ("exception_variable", |collector, node| bind_variables(collector, Some(node), None)),
        ("in_clause", |collector, node| bind_variables(collector, node.field("pattern"), None)),
        ("method_parameters", visit_parameters),
        ("block_parameters", visit_parameters),
        ("lambda_parameters", visit_parameters),
        ("alias", visit_alias),
    ],
    classify_value,
    classify_type: |_| None,
    dot_follows_values: false,
    doc_markers: &["#", "=begin"],
    preprocess: Some(preprocess::preprocess),
    postprocess: None,
};

fn classify_value(node: Node<'_>) -> Option<ValueSyntax<'_>> {
    match node.kind() {
        "call" if let (Some(receiver), Some(name)) = (node.field("receiver"), node.field("method")) => {
            let is_constructor = name.text() == "new" && matches!(receiver.kind(), "constant" | "scope_resolution");
            Some(if is_constructor { ValueSyntax::Call(receiver) } else { ValueSyntax::MethodCall { receiver, name } })
        }
        "string" | "array" | "hash" => Some(ValueSyntax::Expression(expression::BUILTIN)),
        "nil" => Some(ValueSyntax::Expression(expression::NULL)),
        _ => None,
    }
}

fn visit_method<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(definition) = Definition::from_node(SymbolKind::Function, node) else { return };
    for name in definition.name.subtree() {
        collector.mark(name, Role::Definition, Access::Bare);
    }
    let receiver = node.field("object").filter(|object| object.is_kind("constant")).map(Node::text);
    // As in `private def name`.
    let statement = node.parent_if(&["argument_list"]).and_then(Node::parent).unwrap_or(node);
    collector.define(Definition { receiver, statement, is_abstract: only_raises_not_implemented(node), ..definition });
}

/// By convention, such a method is abstract.
fn only_raises_not_implemented(method: Node<'_>) -> bool {
    let mut statements = method.field("body").into_iter().flat_map(Node::children);
    let (Some(statement), None) = (statements.next(), statements.next()) else { return false };
    let Some(arguments) = statement.text().strip_prefix("raise") else { return false };
    statement.is_kind("call") && arguments.trim_start_matches([' ', '(', ':']).starts_with("NotImplementedError")
}

fn visit_class<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let kind = if node.is_kind("class") { SymbolKind::Class } else { SymbolKind::Module };
    if let Some(path) = node.field("name") {
        define_type(collector, kind, node, path, node.field("superclass").and_then(Node::first_child));
    }
}

fn define_type<'t>(
    collector: &mut Collector<'t>,
    kind: SymbolKind,
    node: Node<'t>,
    path: Node<'t>,
    base: Option<Node<'t>>,
) {
    let Some(QualifiedName { name, .. }) = QualifiedName::parse(path) else { return };
    let receiver = path.field("scope").and_then(QualifiedName::parse).map(|scope| scope.name.text());
    if collector.define(Definition { receiver, ..Definition::new(kind, node, name) })
        && let Some(base) = base
    {
        collector.add_base(base);
    }
}

/// Returns the receiver and the method of a call such as `Struct.new`.
fn split_call(call: Node<'_>) -> Option<(&str, &str)> {
    Some((call.field("receiver")?.text(), call.field("method")?.text()))
}

fn visit_assignment<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(target), Some(value)) = (node.field("left"), node.field("right")) else { return };
    if !target.is_kind("constant") {
        let value = collector.infer_value(value).filter(|_| target.is_kind("identifier"));
        return bind_variables(collector, Some(target), value);
    }
    match split_call(value) {
        Some(("Struct", "new") | ("Data", "define")) => define_type(collector, SymbolKind::Class, node, target, None),
        Some(("Class", "new")) => {
            let base = value.field("arguments").and_then(Node::first_child);
            define_type(collector, SymbolKind::Class, node, target, base);
        }
        _ => collector.define_constant(target),
    }
}

fn bind_variables<'t>(collector: &mut Collector<'t>, pattern: Option<Node<'t>>, value: Option<String>) {
    for name in pattern.into_iter().flat_map(Collector::list_pattern_names) {
        if name.is_kind("identifier") {
            collector.bind(name, name.position, value.clone());
            collector.set_private(name);
        }
    }
}

fn visit_parameters<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    for parameter in node.children() {
        collector.bind_parameter(parameter, parameter.end_position(), None);
    }
}

fn visit_alias<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let (Some(new_name), Some(old_name)) = (node.field("name"), node.field("alias")) {
        collector.mark(new_name, Role::Definition, Access::Bare);
        collector.mark(old_name, Role::Read, Access::Bare);
    }
}

/// An identifier that is not a variable calls a method, even without parentheses.
fn visit_identifier<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if !collector.is_marked(node) && !collector.is_variable(node) {
        collector.add_call(node);
    }
}

/// `f(name:)` is short for `f(name: name)`.
fn visit_hash_key<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let is_shorthand = node.parent_if(&["pair"]).is_some_and(|pair| pair.field("value").is_none());
    if is_shorthand { visit_identifier(collector, node) } else { collector.ignore(node) }
}

/// A symbol in an argument may name a method, as in `before_action :check, if: [:ok]` and `map(&:name)`.
fn visit_symbol<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    const MAX_NESTING: usize = 8;
    let get_container = |part: &Node<'t>| {
        part.parent_if(&["pair", "hash", "array", "symbol_array"]).filter(|_| part.field_name() != "key")
    };
    let argument = std::iter::successors(Some(node), get_container).take(MAX_NESTING).last().unwrap_or(node);
    if argument.parent_if(&["argument_list", "block_argument", "alias"]).is_some() {
        let name = node.text().trim_start_matches(':');
        collector.add_usage_at(node, node.byte_range().start, name, Role::Read, Access::Member);
    }
}

fn visit_call<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(name) = node.field("method") else { return };
    if name.is_kind("operator") {
        collector.add_usage_at(node, name.byte_range().start, name.text(), Role::Read, Access::OnValue);
    }
    if !name.class().is_identifier {
        return;
    }
    let mut arguments = node.field("arguments").into_iter().flat_map(Node::children);
    let receiver = node.field("receiver");
    match (receiver.map(Node::text), name.text()) {
        (None | Some("Kernel"), "require" | "load") => {
            add_require(collector, node, ImportStyle::Searched, arguments.next())
        }
        (None, "require_relative") => add_require(collector, node, ImportStyle::Relative, arguments.next()),
        (_, "autoload") => add_require(collector, node, ImportStyle::Searched, arguments.nth(1)),
        (None, "include" | "extend" | "prepend") if collector.is_in_type() => {
            for base in arguments.filter(|base| !base.is_kind("self")) {
                collector.add_mixin(base);
            }
        }
        (_, "describe" | "context" | "it" | "test" | "specify") => {
            collector.add_test_title(arguments.next().map_or("", Node::unquoted));
        }
        _ => {}
    }
    let Some(receiver) = receiver else { return collector.add_call(name) };
    collector.add_method_call(receiver, ".", name);
}

fn get_string_literal(node: Node<'_>) -> Option<&str> {
    let is_literal = node.is_kind("string") && node.child_of_kind("interpolation").is_none();
    is_literal.then(|| node.first_child().map_or("", Node::text))
}

/// Evaluates `File.expand_path("x", __dir__)` or `File.join(__dir__, "x")`, relative to the file's directory.
fn evaluate_relative_path(argument: Node<'_>) -> Option<String> {
    let parts: Vec<_> = argument.field("arguments")?.children().collect();
    let is_own_directory = |node: &Node<'_>| matches!(node.text(), "__dir__" | "File.dirname(__FILE__)");
    match (split_call(argument)?, &parts[..]) {
        (("File", "expand_path"), [path, base]) if is_own_directory(base) => {
            get_string_literal(*path).map(str::to_owned)
        }
        (("File", "expand_path"), [path, base]) if base.text() == "__FILE__" => {
            get_string_literal(*path)?.strip_prefix("../").map(str::to_owned)
        }
        (("File", "join"), [base, rest @ ..]) if is_own_directory(base) => {
            Some(rest.iter().map(|&part| get_string_literal(part)).collect::<Option<Vec<_>>>()?.join("/"))
        }
        _ => None,
    }
}

fn add_require<'t>(collector: &mut Collector<'t>, call: Node<'t>, style: ImportStyle, argument: Option<Node<'t>>) {
    let Some(argument) = argument else { return };
    let import = if let Some(path) = get_string_literal(argument) {
        Import { style, ..Import::new(path) }
    } else if let Some(path) = evaluate_relative_path(argument) {
        Import { style: ImportStyle::Relative, ..Import::new(&path) }
    } else if call.field("method").is_some_and(|method| method.text() == "load") {
        // Many classes define their own `load`.
        return;
    } else {
        let Some(text) = collector.charge_copy_budget(argument.text()) else { return };
        Import { style: ImportStyle::Computed, ..Import::new(text) }
    };
    collector.add_import_at(call.line(), call, Import { is_glob: true, ..import });
}
