//! The visitors for Go's syntax. They run on the thread that parsed the file.

use crate::analysis::collect::{Collector, Definition, QualifiedName, Rules, TypeSyntax, ValueSyntax};
use crate::analysis::facts::{Access, DeclarationKind, Import, PACKAGE_NAME, Role, expression};
use crate::analysis::grammar::ChildSelector::{Children, Field};
use crate::analysis::grammar::{MemberAccess, NodeKinds};
use crate::analysis::syntax::Node;
use crate::protocol::analysis::SymbolKind;

pub static RULES: Rules = Rules {
    node_kinds: NodeKinds {
        identifiers: &["identifier", "type_identifier", "field_identifier", "package_identifier"],
        path_keywords: &[],
        member_accesses: &[
            MemberAccess::new("selector_expression", "operand", ".", "field"),
            MemberAccess::new("qualified_type", "package", ".", "name"),
        ],
        wrappers: &[
            ("generic_type", Field("type")),
            ("type_instantiation_expression", Field("type")),
            ("pointer_type", Children),
            ("parenthesized_type", Children),
        ],
        patterns: &[("expression_list", Children)],
        scopes: &[
            "function_declaration",
            "method_declaration",
            "func_literal",
            "function_type",
            "method_elem",
            "block",
            "if_statement",
            "for_statement",
            "expression_switch_statement",
            "type_switch_statement",
            "expression_case",
            "type_case",
            "communication_case",
            "default_case",
        ],
        member_scopes: &[],
        comments: &["comment"],
        annotations: &[],
    },
    visitors: &[
        ("function_declaration", visit_function),
        ("method_declaration", visit_function),
        ("method_elem", visit_interface_method),
        ("type_spec", visit_type),
        ("type_alias", visit_type),
        ("package_clause", visit_package),
        ("import_spec", visit_import),
        ("call_expression", visit_call),
        ("type_conversion_expression", visit_conversion),
        ("composite_literal", visit_composite_literal),
        ("parameter_declaration", visit_parameters),
        ("variadic_parameter_declaration", visit_parameters),
        ("field_declaration", visit_fields),
        ("var_spec", visit_variables),
        ("const_spec", visit_variables),
        ("short_var_declaration", visit_short_variables),
        ("range_clause", visit_range_or_receive),
        ("receive_statement", visit_range_or_receive),
        ("type_switch_statement", visit_type_switch),
    ],
    classify_value,
    classify_type,
    dot_follows_values: false,
    doc_markers: &["//", "/*"],
    preprocess: Some(super::preprocess::preprocess),
    postprocess: None,
};

fn classify_value(node: Node<'_>) -> Option<ValueSyntax<'_>> {
    if let Some(constructed_type) = find_constructed_type(node) {
        return Some(ValueSyntax::Instance(constructed_type));
    }
    match node.kind() {
        "call_expression" => node.field("function").map(ValueSyntax::Call),
        "type_assertion_expression" => node.field("type").map(ValueSyntax::Instance),
        "index_expression" => node.field("operand").map(ValueSyntax::Element),
        "unary_expression" if !node.text().starts_with("<-") => node.field("operand").map(ValueSyntax::Same),
        "parenthesized_expression" => node.first_child().map(ValueSyntax::Same),
        "nil" => Some(ValueSyntax::Expression(expression::NULL)),
        _ => None,
    }
}

fn classify_type(node: Node<'_>) -> Option<TypeSyntax<'_>> {
    match node.kind() {
        "slice_type" | "array_type" => node.field("element").map(TypeSyntax::Array),
        "map_type" => node.field("value").map(TypeSyntax::Array),
        // A call with several results evaluates to the first.
        "parameter_list" => node.first_child()?.field("type").map(TypeSyntax::Same),
        _ => None,
    }
}

/// Returns the `T` of `T{}`, `&T{}`, `new(T)` and `(*T)(nil)`.
fn find_constructed_type(value: Node<'_>) -> Option<Node<'_>> {
    match value.kind() {
        "composite_literal" | "type_conversion_expression" => value.field("type"),
        "unary_expression" => value.field("operand")?.field("type"),
        "call_expression" => match value.field("function")? {
            callee if callee.text() == "new" => value.field("arguments")?.first_child(),
            callee if callee.is_kind("parenthesized_expression") => {
                callee.child_of_kind("unary_expression")?.field("operand")
            }
            _ => None,
        },
        _ => None,
    }
}

fn visit_function<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(definition) = Definition::from_node(SymbolKind::Function, node) else { return };
    let receiver = node.field("receiver").and_then(|list| QualifiedName::parse(list.first_child()?.field("type")?));
    let has_body = node.field("body").is_some();
    collector.define(Definition {
        receiver: receiver.map(|path| path.name.text()),
        declaration_kind: if has_body { DeclarationKind::Definition } else { DeclarationKind::Prototype },
        value: collector.infer_variable(node.field("result"), None),
        ..definition
    });
}

/// Whether `body` is the type of a type declaration, and not an anonymous type.
fn is_named_type(body: Option<Node<'_>>) -> bool {
    body.is_some_and(|body| body.parent_if(&["type_spec", "type_alias"]).is_some())
}

fn visit_interface_method<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if is_named_type(node.parent()) {
        visit_function(collector, node);
    } else if let Some(name) = node.field("name") {
        collector.ignore(name);
    }
}

fn visit_type<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(name), Some(body)) = (node.field("name"), node.field("type")) else { return };
    let (kind, embedded_types): (_, Vec<_>) = match body.kind() {
        "struct_type" => {
            let fields = body.first_child().into_iter().flat_map(Node::children);
            let unnamed_fields = fields.filter(|field| field.field("name").is_none());
            (SymbolKind::Class, unnamed_fields.filter_map(|field| field.field("type")).collect())
        }
        "interface_type" => {
            let elements =
                body.children().filter(|element| element.is_kind("type_elem") && element.children().count() == 1);
            (SymbolKind::Interface, elements.filter_map(Node::first_child).collect())
        }
        _ => (SymbolKind::Type, Vec::new()),
    };
    let mut definition = Definition::new(kind, node, name);
    if node.is_kind("type_alias") && kind == SymbolKind::Type {
        definition.declaration_kind = DeclarationKind::Alias;
        definition.value = collector.infer_instance(body);
    }
    // The doc comment precedes the keyword, unless the type is in a group.
    if node.text_before().trim_end().ends_with("type") {
        definition.statement = node.parent().unwrap_or(node);
    }
    if collector.define(definition) {
        for base in embedded_types {
            collector.add_base(base);
        }
    }
}

fn visit_package<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(name) = node.first_child() {
        collector.add_export(PACKAGE_NAME, name.text());
        collector.ignore(name);
    }
}

fn visit_import<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(path) = node.field("path") else { return };
    let mut import = Import::new(path.unquoted());
    match node.field("name").map(Node::text) {
        Some(".") => import.is_glob = true,
        Some(alias) => import.binding = Some(alias.into()),
        None => {
            import.binding = guess_package_name(&import.module).map(Into::into);
            import.is_binding_guessed = true;
        }
    }
    collector.add_import(node, import);
}

/// Returns `yaml` for `example.com/yaml.v3`, `example.com/go-yaml` and `example.com/yaml/v2`.
fn guess_package_name(path: &str) -> Option<&str> {
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|n| n.parse::<u32>().is_ok_and(|n| n > 1));
    path.rsplit('/').find(|part| !is_version(part))?.trim_start_matches("go-").split(['.', '-']).next()
}

fn visit_call<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(callee) = node.field("function") {
        collector.add_call(callee);
    }
}

/// The grammar parses the call `F[int](x)` as a conversion.
fn visit_conversion<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(callee) = node.field("type").filter(|target| target.is_kind("generic_type")) {
        collector.add_call(callee);
    }
}

/// The keys of a literal of a named type are assumed to be fields. Other keys may be variables.
fn visit_composite_literal<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(literal_type), Some(body)) = (node.field("type"), node.field("body")) else { return };
    if QualifiedName::parse_static(literal_type).is_none() {
        return;
    }
    let receiver = collector.infer_instance(literal_type);
    for element in body.children().filter(|element| element.is_kind("keyed_element")) {
        if let Some(key) = element.first_child().and_then(|key| key.child_of_kind("identifier")) {
            collector.mark_member(key, Access::Member, receiver.clone());
        }
    }
}

fn visit_parameters<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(list) = node.parent() else { return };
    let declared_type = node.field("type").filter(|_| node.is_kind("parameter_declaration"));
    let value = collector.infer_variable(declared_type, None);
    for name in node.fields("name") {
        collector.bind_parameter(name, list.end_position(), value.clone());
    }
}

fn visit_fields<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let is_in_named_type = is_named_type(node.parent().and_then(Node::parent));
    let value = collector.infer_variable(node.field("type"), None);
    for name in node.fields("name") {
        if is_in_named_type {
            collector.define_variable(name, value.as_deref());
        } else {
            collector.mark(name, Role::Definition, Access::Key);
        }
    }
}

fn visit_variables<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (declared_type, initializer) = (node.field("type"), node.field("value").and_then(Node::first_child));
    let Some(first_name) = node.field("name") else { return };
    // `var _ Interface = (*Type)(nil)` asserts that a type implements an interface.
    if first_name.text() == "_" {
        if let (Some(subtype), Some(interface)) = (initializer.and_then(find_constructed_type), declared_type) {
            collector.add_implementation(subtype, interface);
        }
        return;
    }
    if !collector.is_in_function()
        && let Some(literal) = initializer.filter(|value| value.is_kind("func_literal"))
    {
        let statement = node.parent_if(&["var_declaration"]).unwrap_or(node);
        collector.define(Definition { statement, ..Definition::new(SymbolKind::Function, literal, first_name) });
        return;
    }
    collector.bind(first_name, node.end_position(), collector.infer_variable(declared_type, initializer));
    let value = collector.infer_variable(declared_type, None);
    for name in node.fields("name").skip(1) {
        collector.bind(name, node.end_position(), value.clone());
    }
}

fn visit_short_variables<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(names) = node.field("left") else { return };
    let mut initializers = node.field("right").into_iter().flat_map(Node::children);
    for name in names.children() {
        collector.bind(name, node.end_position(), collector.infer_variable(None, initializers.next()));
    }
}

/// With `=` in place of `:=`, a `range` or a `case` assigns to existing variables.
fn visit_range_or_receive<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(names) = node.field("left").filter(|left| left.text_after().trim_start().starts_with(":=")) else {
        return;
    };
    for (index, name) in names.children().enumerate() {
        let collection = node.field("right").filter(|_| index == 1 && node.is_kind("range_clause"));
        collector.bind(name, node.end_position(), collection.and_then(|values| collector.infer_element(values)));
    }
}

fn visit_type_switch<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let (Some(alias), Some(value)) = (node.field("alias"), node.field("value")) {
        collector.bind(alias, value.end_position(), None);
    }
}
