//! The visitors for the functions, classes and types of JavaScript and TypeScript. They run on the thread that parsed
//! the file.

use crate::analysis::collect::{Collector, Definition, QualifiedName};
use crate::analysis::facts::{Access, DEFAULT_EXPORT, DeclarationKind, Role};
use crate::analysis::syntax::Node;
use crate::protocol::analysis::SymbolKind;

const STATEMENT_WRAPPERS: [&str; 5] =
    ["export_statement", "ambient_declaration", "lexical_declaration", "variable_declaration", "expression_statement"];

/// Expressions that have the value of their operand.
const VALUE_WRAPPERS: [&str; 3] = ["parenthesized_expression", "as_expression", "satisfies_expression"];

/// Returns the statement whose doc comment documents the definition `node`.
fn find_statement(node: Node<'_>) -> Node<'_> {
    let mut statement = node;
    while let Some(outer) = statement.parent_if(&STATEMENT_WRAPPERS)
        && !statement.text_before().trim_end().ends_with(',')
    {
        statement = outer;
    }
    statement
}

/// Whether the declaration or declarator `node` has the keyword `export`.
pub fn is_exported(node: Node<'_>) -> bool {
    std::iter::successors(Some(node), |inner| inner.parent_if(&STATEMENT_WRAPPERS))
        .any(|outer| outer.is_kind("export_statement"))
}

fn build_declaration(kind: SymbolKind, node: Node<'_>) -> Option<Definition<'_>> {
    let definition = Definition::from_node(kind, node)?;
    Some(Definition { statement: find_statement(node), is_private: !is_exported(node), ..definition })
}

fn define_function<'t>(collector: &mut Collector<'t>, mut definition: Definition<'t>) {
    let node = definition.node;
    if definition.name.text_before().trim_end().ends_with(" get") && node.is_kind("method_definition") {
        definition.declaration_kind = DeclarationKind::Getter;
    } else if node.field("body").is_none() {
        definition.declaration_kind = DeclarationKind::Prototype;
    }
    // The result type can refer to the type parameters.
    for name in list_type_parameters(node) {
        collector.bind_type_parameter(name);
    }
    let returned_value = node.field("body").filter(|body| !body.is_kind("statement_block"));
    let constructed_value = returned_value.filter(|value| value.is_kind("new_expression"));
    definition.value = collector.infer_variable(node.field("return_type"), constructed_value);
    collector.define(definition);
}

fn list_type_parameters(declaration: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let parameters = declaration.field("type_parameters").into_iter().flat_map(Node::children);
    parameters.filter_map(|parameter| parameter.field("name"))
}

pub fn visit_function<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(definition) = build_declaration(SymbolKind::Function, node) {
        define_function(collector, definition);
    }
}

/// Whether `node` is a call by which React turns a function into a component or a callback.
fn is_wrapping_call(node: Node<'_>) -> bool {
    let callee = Some(node).filter(|node| node.is_kind("call_expression")).and_then(|call| call.field("function"));
    let callee = callee.map(|callee| callee.field("property").unwrap_or(callee).text());
    matches!(callee, Some("memo" | "forwardRef" | "useCallback"))
}

fn get_wrapped_value(node: Node<'_>) -> Option<Node<'_>> {
    if is_wrapping_call(node) {
        node.field("arguments")?.first_child()
    } else if VALUE_WRAPPERS.contains(&node.kind()) {
        node.first_child()
    } else {
        None
    }
}

/// Whether `value` is a function or a class, possibly wrapped.
pub fn is_definition(mut value: Node<'_>) -> bool {
    while let Some(inner) = get_wrapped_value(value) {
        value = inner;
    }
    matches!(value.kind(), "function_expression" | "generator_function" | "arrow_function" | "class")
}

/// Returns the node that receives `value`: a declarator, a property, an assignment or an export.
fn find_value_parent(mut value: Node<'_>) -> Option<Node<'_>> {
    loop {
        let parent = value.parent()?;
        let outer = if parent.is_kind("arguments") { parent.parent()? } else { parent };
        if get_wrapped_value(outer).is_none_or(|inner| inner.position != value.position) {
            return matches!(value.field_name(), "value" | "right" | "").then_some(parent);
        }
        value = outer;
    }
}

/// What the properties of an object are members of.
enum Owner<'t> {
    Module,
    Named(&'t str),
    Anonymous,
}

fn get_target_owner(target: Node<'_>) -> Owner<'_> {
    let Some(path) = QualifiedName::parse_static(target) else { return Owner::Anonymous };
    match (path.text.as_str(), path.name.text()) {
        ("module.exports" | "exports", _) => Owner::Module,
        (_, "prototype") => match target.field("object").and_then(QualifiedName::parse) {
            Some(class) => Owner::Named(class.name.text()),
            None => Owner::Anonymous,
        },
        (_, name) => Owner::Named(name),
    }
}

fn get_object_owner(object: Node<'_>) -> Owner<'_> {
    let Some(parent) = find_value_parent(object) else { return Owner::Anonymous };
    match parent.kind() {
        "export_statement" => Owner::Module,
        "variable_declarator" | "assignment_expression" => {
            parent.first_child().map_or(Owner::Anonymous, get_target_owner)
        }
        _ => Owner::Anonymous,
    }
}

/// Describes the function or class expression `node` under the name that it is assigned to.
fn build_assigned_definition(kind: SymbolKind, node: Node<'_>) -> Option<Definition<'_>> {
    let parent = find_value_parent(node)?;
    let build_default_export = || {
        Definition::from_node(kind, node)
            .unwrap_or_else(|| Definition { name_override: Some(DEFAULT_EXPORT), ..Definition::new(kind, node, node) })
    };
    let build_member = |name, owner| {
        let definition = build_property_definition(kind, node, name);
        match owner {
            Owner::Module => Some(definition),
            Owner::Named("this") if kind == SymbolKind::Function => {
                Some(Definition { kind: SymbolKind::Method, ..definition })
            }
            Owner::Named("this") => Some(definition),
            Owner::Named(owner) => Some(Definition { receiver: Some(owner), ..definition }),
            Owner::Anonymous => None,
        }
    };
    let definition = match parent.kind() {
        "variable_declarator" => {
            let name = parent.field("name").filter(|name| name.is_kind("identifier"))?;
            Definition { is_private: !is_exported(parent), ..Definition::new(kind, node, name) }
        }
        "public_field_definition" => build_property_definition(kind, node, parent.field("name")?),
        "pair" => build_member(parent.field("key")?, get_object_owner(parent.parent()?))?,
        "export_statement" => build_default_export(),
        "assignment_expression" => match parent.field("left")? {
            target if target.text() == "module.exports" => build_default_export(),
            target if target.is_kind("identifier") => Definition::new(kind, node, target),
            target => build_member(target.field("property")?, get_target_owner(target.field("object")?))?,
        },
        _ => return None,
    };
    // An assignment or a property can make the function visible outside the enclosing block.
    let is_hoisted = !parent.is_kind("variable_declarator");
    Some(Definition { statement: find_statement(parent), is_hoisted, ..definition })
}

fn build_property_definition<'t>(kind: SymbolKind, node: Node<'t>, name: Node<'t>) -> Definition<'t> {
    Definition { name_override: Some(name.unquoted()), ..Definition::new(kind, node, name) }
}

/// Describes an expression under the name that it is assigned to, or else under its own name.
fn build_expression_definition<'t>(
    collector: &mut Collector<'t>,
    kind: SymbolKind,
    node: Node<'t>,
) -> Option<Definition<'t>> {
    let definition = build_assigned_definition(kind, node).or_else(|| Definition::from_node(kind, node))?;
    if let Some(own_name) = node.field("name") {
        collector.mark(own_name, Role::Definition, Access::Bare);
    }
    Some(Definition { parameters: definition.parameters.or(node.field("parameter")), ..definition })
}

pub fn visit_function_expression<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(only_parameter) = node.field("parameter") {
        collector.bind_parameter(only_parameter, only_parameter.end_position(), None);
    }
    if let Some(definition) = build_expression_definition(collector, SymbolKind::Function, node) {
        define_function(collector, definition);
    }
}

pub fn visit_method<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(name) = node.field("name") else { return };
    let mut definition = build_property_definition(SymbolKind::Method, node, name);
    match node.parent_if(&["object"]).map(get_object_owner) {
        Some(Owner::Module) => definition.kind = SymbolKind::Function,
        Some(Owner::Named(owner)) => definition.receiver = Some(owner),
        Some(Owner::Anonymous) | None => {}
    }
    define_function(collector, definition);
}

pub fn visit_class<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let definition = if node.is_kind("class") {
        build_expression_definition(collector, SymbolKind::Class, node)
    } else {
        build_declaration(SymbolKind::Class, node)
    };
    let is_abstract = node.is_kind("abstract_class_declaration");
    if !definition.is_some_and(|definition| collector.define(Definition { is_abstract, ..definition })) {
        return collector.enter_method_block(None, node);
    }
    let clauses = node.child_of_kind("class_heritage").into_iter().flat_map(Node::children);
    for base in clauses.flat_map(Node::children) {
        collector.add_base(base);
    }
}

pub fn visit_interface<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if build_declaration(SymbolKind::Interface, node).is_some_and(|definition| collector.define(definition)) {
        for base in node.child_of_kind("extends_type_clause").into_iter().flat_map(Node::children) {
            collector.add_base(base);
        }
    }
}

pub fn visit_enum<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if build_declaration(SymbolKind::Class, node).is_some_and(|definition| collector.define(definition)) {
        for member in node.field("body").into_iter().flat_map(Node::children) {
            collector.define_variable(member.field("name").unwrap_or(member), None);
        }
    }
}

pub fn visit_type_alias<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(definition) = build_declaration(SymbolKind::Type, node) else { return };
    for name in list_type_parameters(node) {
        collector.bind_type_parameter(name);
    }
    let value = collector.infer_variable(node.field("value"), None);
    collector.define(Definition { declaration_kind: DeclarationKind::Alias, value, ..definition });
}

pub fn visit_namespace<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let (Some(body), Some(definition)) = (node.field("body"), build_declaration(SymbolKind::Module, node)) else {
        return;
    };
    collector.merge_scope_into_parent(body);
    let name_override = Some(definition.name.unquoted());
    collector.define(Definition { declaration_kind: DeclarationKind::Namespace, name_override, ..definition });
}
