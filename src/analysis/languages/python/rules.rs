//! The visitors for Python's syntax. They run on the thread that parsed the file.

use super::types::{self, SELF, get_last_name, has_last_name};
use super::{preprocess, quoted_names};
use crate::analysis::collect::{Collector, Definition, QualifiedName, Rules};
use crate::analysis::facts::{Access, DeclarationKind, Import, ImportedName, Position, expression};
use crate::analysis::grammar::ChildSelector::{Children, Field};
use crate::analysis::grammar::{MemberAccess, NodeKinds};
use crate::analysis::syntax::Node;
use crate::protocol::analysis::SymbolKind;

pub static RULES: Rules = Rules {
    node_kinds: NodeKinds {
        identifiers: &["identifier"],
        path_keywords: &[],
        member_accesses: &[MemberAccess::new("attribute", "object", ".", "attribute")],
        wrappers: &[("type", Children), ("generic_type", Children)],
        patterns: &[
            ("pattern_list", Children),
            ("tuple_pattern", Children),
            ("list_pattern", Children),
            ("tuple", Children),
            ("list_splat_pattern", Children),
            ("dictionary_splat_pattern", Children),
            ("as_pattern_target", Children),
            ("typed_parameter", Children),
            ("default_parameter", Field("name")),
            ("typed_default_parameter", Field("name")),
        ],
        scopes: &[
            "function_definition",
            "lambda",
            "list_comprehension",
            "set_comprehension",
            "dictionary_comprehension",
            "generator_expression",
        ],
        member_scopes: &["class_definition"],
        comments: &["comment"],
        annotations: &[],
    },
    visitors: &[
        ("function_definition", visit_function),
        ("class_definition", visit_class),
        ("type_alias_statement", visit_type_alias),
        ("import_statement", visit_import),
        ("import_from_statement", visit_import_from),
        ("future_import_statement", visit_import_from),
        ("call", visit_call),
        ("parameters", visit_parameters),
        ("lambda_parameters", visit_parameters),
        ("assignment", visit_assignment),
        ("for_statement", visit_for),
        ("named_expression", visit_named_expression),
        ("as_pattern_target", visit_as_target),
        ("dotted_name", visit_dotted_name),
        ("string_content", quoted_names::visit_string_content),
        ("list_comprehension", visit_comprehension),
        ("set_comprehension", visit_comprehension),
        ("dictionary_comprehension", visit_comprehension),
        ("generator_expression", visit_comprehension),
        ("global_statement", visit_global),
        ("nonlocal_statement", visit_nonlocal),
    ],
    classify_value: types::classify_value,
    classify_type: types::classify_type,
    dot_follows_values: false,
    doc_markers: &[],
    preprocess: Some(preprocess::preprocess),
    postprocess: None,
};

fn build_definition<'t>(collector: &mut Collector<'t>, kind: SymbolKind, node: Node<'t>) -> Option<Definition<'t>> {
    let statement = node.parent_if(&["decorated_definition"]).unwrap_or(node);
    Some(Definition { statement, docstring: extract_docstring(collector, node), ..Definition::from_node(kind, node)? })
}

fn extract_docstring<'t>(collector: &mut Collector<'t>, definition: Node<'t>) -> Option<String> {
    let statement = definition.field("body")?.first_child().filter(|first| first.is_kind("expression_statement"))?;
    let is_string = matches!(statement.first_child()?.kind(), "string" | "concatenated_string");
    if !is_string || statement.children().count() > 1 || statement.subtree().any(|part| part.is_kind("interpolation")) {
        return None;
    }
    collector.omit_from_kind_codes(statement);
    Some(statement.subtree().filter(|part| part.is_kind("string_content")).map(Node::text).collect())
}

fn has_decorator(function: Node<'_>, names: &[&str]) -> bool {
    let siblings = function.parent_if(&["decorated_definition"]).into_iter().flat_map(Node::children);
    let decorators = siblings.filter(|child| child.is_kind("decorator"));
    decorators
        .filter_map(Node::first_child)
        .any(|decorator| has_last_name(decorator.field("function").unwrap_or(decorator), names))
}

fn visit_function<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    const ABSTRACT: [&str; 4] = ["abstractmethod", "abstractproperty", "abstractclassmethod", "abstractstaticmethod"];
    let Some(mut definition) = build_definition(collector, SymbolKind::Function, node) else { return };
    definition.is_abstract = has_decorator(node, &ABSTRACT);
    definition.value = collector.infer_variable(node.field("return_type"), find_constructed_result(node));
    if has_decorator(node, &["property", "cached_property"]) {
        definition.declaration_kind = DeclarationKind::Getter;
    }
    // The annotation is evaluated outside the function.
    if let Some(return_type) = node.field("return_type") {
        collector.exclude_from_scope(return_type);
    }
    let is_bound_method = collector.is_in_type() && !has_decorator(node, &["staticmethod"]);
    collector.define(definition);
    if is_bound_method
        && let Some(parameters) = node.field("parameters")
        && let Some(first) = parameters.first_child().filter(|first| !first.text().starts_with('*'))
    {
        collector.bind(first, parameters.end_position(), Some(SELF.into()));
        collector.ignore(first);
    }
}

fn is_fixture(function: Node<'_>) -> bool {
    has_decorator(function, &["fixture"])
}

/// Returns the `Class(…)` that the last statement of `function` returns, if no other statement returns. The result of
/// a fixture can also be yielded.
fn find_constructed_result(function: Node<'_>) -> Option<Node<'_>> {
    const MAX_BODY_NODES: usize = 1000;
    let body = function.field("body").filter(|body| body.span().len() <= MAX_BODY_NODES)?;
    let mut results = body.subtree().filter(|node| matches!(node.kind(), "return_statement" | "yield"));
    let (Some(result), None) = (results.next(), results.next()) else { return None };
    let statement = result.parent_if(&["expression_statement"]).filter(|_| is_fixture(function)).unwrap_or(result);
    let call =
        result.first_child().filter(|_| statement.parent().is_some_and(|parent| parent.position == body.position))?;
    get_last_name(call.field("function")?)?.starts_with(char::is_uppercase).then_some(call)
}

fn visit_class<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(definition) = build_definition(collector, SymbolKind::Class, node) else { return };
    let arguments: Vec<_> = node.field("superclasses").into_iter().flat_map(Node::children).collect();
    // Both `Generic[T]` and `metaclass=Meta` have their name in the field `value`.
    let get_name = |argument: Node<'t>| argument.field("value").unwrap_or(argument);
    let is_abstract =
        arguments.iter().any(|&argument| has_last_name(get_name(argument), &["ABC", "ABCMeta", "Protocol"]));
    if !collector.define(Definition { is_abstract, ..definition }) {
        return;
    }
    for argument in arguments.into_iter().filter(|argument| !argument.is_kind("keyword_argument")) {
        collector.add_base(get_name(argument));
    }
}

fn visit_type_alias<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    // The grammar also parses `type(x).name = value` as an alias.
    if let Some(path) = node.field("left").and_then(QualifiedName::parse_static).filter(QualifiedName::is_bare) {
        collector.define(Definition {
            declaration_kind: DeclarationKind::Alias,
            value: collector.infer_variable(node.field("right"), None),
            ..Definition::new(SymbolKind::Type, node, path.name)
        });
    }
}

/// Returns the name and the alias of `name as alias`.
fn split_alias(node: Node<'_>) -> (&str, Option<&str>) {
    (node.field("name").unwrap_or(node).text(), node.field("alias").map(Node::text))
}

/// A name that a function imports is not a local variable, even if the function assigns a fallback to it.
fn declare_imported_name<'t>(collector: &mut Collector<'t>, item: Node<'t>) {
    if collector.is_in_function()
        && let Some(name) = item.field("alias").or(item.first_child())
    {
        collector.declare_nonlocal(name);
    }
}

fn visit_import<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    for item in node.fields("name") {
        let (module, alias) = split_alias(item);
        declare_imported_name(collector, item);
        collector.add_import(item, Import { binding: Some(alias.unwrap_or(module).into()), ..Import::new(module) });
    }
}

fn visit_import_from<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    // A dotted name can span lines.
    let module = node.field("module_name").map_or("__future__", Node::text).replace([' ', '\t', '\n', '\\'], "");
    let mut import = Import::new(&module);
    for item in node.fields("name") {
        let (name, alias) = split_alias(item);
        import.names.push(ImportedName::new(name, alias));
        declare_imported_name(collector, item);
    }
    if node.child_of_kind("wildcard_import").is_some() {
        import.add_wildcard();
    }
    collector.add_import(node, import);
}

fn visit_call<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(mut callee) = node.field("function") else { return };
    // The grammar parses `[*f(x)]` as a call of `*f`.
    if callee.is_kind("list_splat") {
        callee = callee.first_child().unwrap_or(callee);
    }
    if let Some(super_name) = callee.field("object").and_then(|object| object.field("function"))
        && super_name.text() == "super"
        && let (Some(path), Some(name)) = (QualifiedName::parse(super_name), callee.field("attribute"))
    {
        collector.add_call_path(path.join("().", name));
    } else {
        collector.add_call(callee);
    }
    let arguments = node.field("arguments").into_iter().flat_map(Node::children);
    for name in arguments.filter_map(|argument| argument.field("name").filter(|_| argument.is_kind("keyword_argument")))
    {
        collector.mark_member(name, Access::Key, collector.infer_value(callee));
    }
}

fn visit_parameters<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let is_test = |function: Node<'_>| function.field("name").is_some_and(|name| name.text().starts_with("test"));
    let takes_fixtures = node.parent().is_some_and(|function| is_test(function) || is_fixture(function));
    for parameter in node.children() {
        // `visit_function` has bound the receiver of a method.
        if collector.is_marked(parameter) {
            continue;
        }
        let value = if takes_fixtures && parameter.class().is_identifier {
            Some([expression::FIXTURE, parameter.text(), expression::CALL].join("."))
        } else {
            collector.infer_variable(parameter.field("type").filter(|_| !parameter.text().starts_with('*')), None)
        };
        collector.bind_parameter(parameter, node.end_position(), value);
    }
}

fn visit_assignment<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(target) = node.field("left") else { return };
    let value = collector.infer_variable(node.field("type"), node.field("right"));
    if matches!(target.kind(), "pattern_list" | "tuple_pattern" | "list_pattern") {
        for element in target.children() {
            define_attribute(collector, element, None);
        }
        return collector.bind(target, node.end_position(), None);
    }
    define_attribute(collector, target, value.as_deref());
    collector.bind(target, node.end_position(), value);
}

/// Defines a field if `target` is `self.name`.
fn define_attribute<'t>(collector: &mut Collector<'t>, target: Node<'t>, value: Option<&str>) {
    if let (Some(object), Some(name)) = (target.field("object"), target.field("attribute"))
        && collector.infer_value(object).as_deref() == Some(SELF)
    {
        collector.define_field(name, value);
    }
}

fn bind_loop_target<'t>(collector: &mut Collector<'t>, loop_node: Node<'t>, visible_from: Position) {
    if let (Some(target), Some(collection)) = (loop_node.field("left"), loop_node.field("right")) {
        collector.bind(
            target,
            visible_from,
            collector.infer_element(collection).filter(|_| target.class().is_identifier),
        );
    }
}

fn visit_for<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(collection) = node.field("right") {
        bind_loop_target(collector, node, collection.end_position());
    }
}

fn visit_comprehension<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    // The first collection is evaluated outside the comprehension.
    if let Some(collection) = node.child_of_kind("for_in_clause").and_then(|clause| clause.field("right")) {
        collector.exclude_from_scope(collection);
    }
    for clause in node.children().filter(|child| child.is_kind("for_in_clause")) {
        bind_loop_target(collector, clause, node.position);
    }
}

fn visit_named_expression<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(name) = node.field("name") {
        collector.bind(name, node.end_position(), collector.infer_variable(None, node.field("value")));
    }
}

fn visit_as_target<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(pattern) = node.parent() else { return };
    let mut value = None;
    if let Some(operand) = pattern.first_child() {
        if pattern.parent_if(&["except_clause"]).is_some() {
            value = collector.infer_instance(operand);
        } else if pattern.parent_if(&["with_item"]).is_some() {
            let enter_method = collector.infer_value(operand).map(|manager| expression::append(manager, "__enter__"));
            value = enter_method.map(|method| expression::append(method, expression::CALL));
        }
    }
    collector.bind(node, node.position, value);
}

/// Marks the members in a value pattern such as `case Color.RED`. The names of an import are marked already.
fn visit_dotted_name<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    const MAX_SEGMENTS: usize = 16;
    let Some(first) = node.first_child().filter(|&first| !collector.is_marked(first)) else { return };
    let mut receiver = collector.infer_value(first);
    for name in node.children().skip(1).take(MAX_SEGMENTS) {
        collector.mark_member(name, Access::Member, receiver.clone());
        receiver = receiver.map(|receiver| expression::append(receiver, name.text()));
    }
}

fn visit_global<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    for name in node.children() {
        collector.declare_nonlocal(name);
    }
}

fn visit_nonlocal<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    for name in node.children() {
        collector.declare_captured(name);
    }
}
