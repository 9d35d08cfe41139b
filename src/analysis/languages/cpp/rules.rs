//! The visitors for the syntax of C and C++. They run on the thread that parsed the file.

use super::declarators::{self, Declarator, compute_arity, parse_declarator};
use super::{macros, preprocess, prototypes};
use crate::analysis::collect::{Collector, Definition, QualifiedName, Rules};
use crate::analysis::facts::{Access, DeclarationKind, Import, ImportStyle, Role};
use crate::analysis::grammar::ChildSelector::{Children, Field};
use crate::analysis::grammar::{MemberAccess, NodeKinds};
use crate::analysis::syntax::Node;
use crate::analysis::tokens::is_macro_name;
use crate::protocol::analysis::SymbolKind;

pub static RULES: Rules = Rules {
    node_kinds: NodeKinds {
        identifiers: &["identifier", "type_identifier", "field_identifier", "namespace_identifier"],
        path_keywords: &["this"],
        member_accesses: &[
            MemberAccess::new("field_expression", "argument", ".", "field"),
            MemberAccess::new("qualified_identifier", "scope", "::", "name"),
        ],
        wrappers: &[
            ("template_type", Field("name")),
            ("template_function", Field("name")),
            ("template_method", Field("name")),
            ("dependent_name", Children),
        ],
        patterns: &[
            ("init_declarator", Field("declarator")),
            ("pointer_declarator", Field("declarator")),
            ("array_declarator", Field("declarator")),
            ("function_declarator", Field("declarator")),
            ("reference_declarator", Children),
            ("parenthesized_declarator", Children),
            ("structured_binding_declarator", Children),
        ],
        scopes: &[
            "function_definition",
            "lambda_expression",
            "compound_statement",
            "for_statement",
            "for_range_loop",
            "if_statement",
            "while_statement",
            "switch_statement",
            "catch_clause",
        ],
        member_scopes: &["field_declaration_list", "declaration_list"],
        comments: &["comment"],
        annotations: &[],
    },
    visitors: &[
        ("function_definition", visit_function),
        ("declaration", visit_declaration),
        ("field_declaration", visit_declaration),
        ("class_specifier", visit_class),
        ("struct_specifier", visit_class),
        ("union_specifier", visit_class),
        ("enum_specifier", visit_class),
        ("type_definition", visit_typedef),
        ("alias_declaration", visit_alias),
        ("concept_definition", visit_alias),
        ("namespace_definition", visit_namespace),
        ("preproc_function_def", visit_function_macro),
        ("preproc_def", visit_constant),
        ("enumerator", visit_constant),
        ("translation_unit", macros::visit_blanked_ranges),
        ("preproc_arg", macros::visit_macro_body),
        ("preproc_params", visit_macro_parameters),
        ("preproc_include", visit_include),
        ("preproc_call", visit_module_import),
        ("using_declaration", |collector, node| collector.mark_imported(node)),
        ("call_expression", visit_call),
        ("new_expression", visit_call),
        ("binary_expression", |collector, node| collector.add_operator_usage(node)),
        ("field_designator", visit_designator),
        ("operator_name", visit_operator_name),
        ("parameter_declaration", visit_parameter),
        ("optional_parameter_declaration", visit_parameter),
        ("for_range_loop", visit_range_loop),
    ],
    classify_value: declarators::classify_value,
    classify_type: declarators::classify_type,
    dot_follows_values: true,
    doc_markers: &["//", "/*"],
    preprocess: Some(preprocess::preprocess),
    postprocess: Some(prototypes::merge_prototypes),
};

/// The specifiers of a declaration are among its first children.
const MAX_SPECIFIERS: usize = 3;

fn find_statement(mut node: Node<'_>) -> Node<'_> {
    const WRAPPER_KINDS: [&str; 6] = [
        "template_declaration",
        "linkage_specification",
        "friend_declaration",
        "type_definition",
        "declaration",
        "field_declaration",
    ];
    while let Some(outer) = node.parent_if(&WRAPPER_KINDS) {
        node = outer;
    }
    node
}

fn has_specifier(declaration: Node<'_>, specifier: &str) -> bool {
    declaration.children().take(MAX_SPECIFIERS).any(|child| child.text() == specifier)
}

fn has_internal_linkage(collector: &Collector<'_>, declaration: Node<'_>) -> bool {
    let namespace = find_statement(declaration).parent().and_then(|body| body.parent_if(&["namespace_definition"]));
    let is_in_anonymous_namespace = namespace.is_some_and(|namespace| namespace.field("name").is_none());
    is_in_anonymous_namespace || (has_specifier(declaration, "static") && !collector.is_in_type())
}

fn define_function<'t>(
    collector: &mut Collector<'t>,
    node: Node<'t>,
    declarator: Declarator<'t>,
    declaration_kind: DeclarationKind,
) -> bool {
    let Declarator { name, qualifier, parameters: Some(parameters) } = declarator else { return false };
    // The name of a conversion operator contains its parameters.
    let name_length = parameters.byte_range().start.saturating_sub(name.byte_range().start);
    let function_name = name.text().get(..name_length).unwrap_or(name.text()).trim_end();
    if name.is_kind("destructor_name") {
        for part in name.subtree() {
            collector.mark(part, Role::Definition, Access::Bare);
        }
    }
    let before_zero = node.text().strip_suffix(';').and_then(|text| text.trim_end().strip_suffix('0'));
    collector.define(Definition {
        name_override: Some(function_name),
        statement: find_statement(node),
        parameters: Some(parameters),
        receiver: qualifier,
        declaration_kind,
        is_abstract: before_zero.is_some_and(|text| text.trim_end().ends_with('=')),
        is_non_member: node.parent_if(&["friend_declaration"]).is_some(),
        is_private: has_internal_linkage(collector, node),
        arity: Some(compute_arity(parameters)),
        value: collector.infer_variable(find_type(node), None),
        ..Definition::new(SymbolKind::Function, node, name)
    })
}

/// Returns the type of a declaration, without reading all its declarators if it has none.
fn find_type(declaration: Node<'_>) -> Option<Node<'_>> {
    declaration
        .children()
        .take_while(|child| child.field_name() != "declarator")
        .find(|child| child.field_name() == "type")
}

fn visit_function<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(declarator) = node.field("declarator").and_then(parse_declarator) else { return };
    let has_no_type = node.field("type").is_none() && declarator.qualifier.is_none();
    if has_no_type && declarator.name.text().contains("TEST") {
        for part in declarator.parameters.into_iter().flat_map(Node::children) {
            collector.add_test_title(part.text());
        }
    }
    // Within a function, `for_each(item) { … }` is a loop macro.
    let is_loop = has_no_type && node.parent_if(&["compound_statement"]).is_some();
    if !is_loop && !is_keyword(declarator.name) {
        define_function(collector, node, declarator, DeclarationKind::Definition);
    }
}

/// After a syntax error, the grammar can parse a statement as a definition.
fn is_keyword(name: Node<'_>) -> bool {
    matches!(name.text(), "if" | "for" | "while" | "switch" | "catch" | "return" | "sizeof" | "decltype" | "void")
}

/// Whether a declaration within a function is `extern`, or a prototype that cannot be a variable with arguments.
fn is_defined_elsewhere(declaration: Node<'_>, declarator: &Declarator<'_>) -> bool {
    let is_not_expression = |parameter: Node<'_>| {
        let starts_with_type = parameter.first_child().is_some_and(|first| {
            matches!(first.kind(), "primitive_type" | "type_qualifier") || first.kind().ends_with("_specifier")
        });
        starts_with_type || parameter.child_of_kind("identifier").is_some()
    };
    if has_specifier(declaration, "extern") {
        return true;
    }
    let Some(parameters) = declarator.parameters else { return false };
    has_specifier(declaration, "void")
        || parameters.first_child().is_none()
        || parameters.children().any(is_not_expression)
}

fn visit_operator_name<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let path = std::iter::successors(Some(node), |part| part.parent_if(&["qualified_identifier"])).last();
    if path.is_some_and(|path| path.field_name() != "declarator")
        && let Some(operator) = node.text().strip_prefix("operator")
    {
        collector.add_usage_at(node, node.byte_range().start, operator.trim_start(), Role::Read, Access::Member);
    }
}

fn visit_declaration<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let type_node = find_type(node);
    let declared_type = type_node.filter(|declared| !declared.is_kind("placeholder_type_specifier"));
    for declarator_node in node.fields("declarator") {
        let Some(declarator) = parse_declarator(declarator_node) else { continue };
        let name = declarator.name;
        if collector.is_in_function() && is_defined_elsewhere(node, &declarator) {
            collector.declare_nonlocal(name);
            collector.mark(name, Role::Definition, Access::Bare);
        } else if collector.is_in_function() {
            // Here `Type name(argument);` declares a variable, although the grammar parses a prototype.
            let value = collector.infer_variable(declared_type, declarator_node.field("value"));
            collector.bind(declarator_node, name.end_position(), value);
        } else if declarator.parameters.is_none() {
            collector.mark(name, Role::Definition, Access::Bare);
            if declarator.qualifier.is_none() && name.class().is_identifier {
                collector.define_variable(name, collector.infer_variable(declared_type, None).as_deref());
                if has_internal_linkage(collector, node) {
                    collector.set_private(name);
                }
            }
        } else if node.parent_if(&["friend_declaration"]).is_none() && !is_keyword(name) {
            let is_macro = type_node.is_none() && is_macro_name(name.text()) && !collector.is_type_name(name.text());
            if !is_macro && define_function(collector, node, declarator, DeclarationKind::Prototype) {
                collector.end_definition();
            }
        }
    }
}

fn visit_class<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if node.field("body").is_none() {
        let is_forward_declaration =
            node.text_after().starts_with(';') && node.parent_if(&["friend_declaration"]).is_none();
        if is_forward_declaration && let Some(name) = node.field("name") {
            collector.mark(name, Role::Definition, Access::Bare);
        }
        return;
    }
    let typedef_name = node.parent_if(&["type_definition"]).and_then(|typedef| typedef.field("declarator"));
    let Some(Declarator { name, qualifier, .. }) = node.field("name").or(typedef_name).and_then(parse_declarator)
    else {
        return collector.enter_method_block(None, node);
    };
    let definition = Definition::new(SymbolKind::Class, node, name);
    if collector.define(Definition { statement: find_statement(node), receiver: qualifier, ..definition }) {
        for base in node.child_of_kind("base_class_clause").into_iter().flat_map(Node::children) {
            collector.add_base(base);
        }
    }
}

fn visit_typedef<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    // In `typedef struct { … } Name`, the struct is defined under the first name.
    let record = node.field("type").filter(|record| record.field("body").is_some());
    let record_name =
        record.and_then(|record| record.field("name").or(node.field("declarator"))).and_then(parse_declarator);
    let value = collector.infer_variable(find_type(node), None);
    for Declarator { name, .. } in node.fields("declarator").filter_map(parse_declarator) {
        if record_name.as_ref().is_some_and(|record| record.name.text() == name.text()) {
            collector.mark(name, Role::Definition, Access::Bare);
            continue;
        }
        let definition = Definition::new(SymbolKind::Type, node, name);
        if collector.define(Definition { declaration_kind: DeclarationKind::Alias, value: value.clone(), ..definition })
        {
            collector.end_definition();
        }
    }
}

fn visit_alias<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(definition) = Definition::from_node(SymbolKind::Type, node) {
        collector.define(Definition {
            declaration_kind: DeclarationKind::Alias,
            statement: find_statement(node),
            value: collector.infer_variable(node.field("type"), None),
            ..definition
        });
    }
}

fn visit_namespace<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(definition) = Definition::from_node(SymbolKind::Module, node) {
        collector.define(Definition { declaration_kind: DeclarationKind::Namespace, ..definition });
    }
}

fn visit_function_macro<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(definition) = Definition::from_node(SymbolKind::Function, node) {
        collector.define(Definition { is_non_member: true, ..definition });
    }
}

fn visit_macro_parameters<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    for name in node.children() {
        collector.ignore(name);
    }
}

fn visit_constant<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let Some(name) = node.field("name") {
        collector.define_constant(name);
    }
}

fn visit_call<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(path) = node.field("function").or(node.field("type")).and_then(QualifiedName::parse) else { return };
    if let Some(arguments) = node.field("arguments") {
        collector.set_argument_count(path.name, arguments);
    }
    collector.add_call_path(path);
}

/// Marks the `name` of the initializer `.name = value`.
fn visit_designator<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(name) = node.first_child() else { return };
    let declaration = node
        .parent_if(&["initializer_pair"])
        .filter(|pair| pair.position + 1 == node.position)
        .and_then(|pair| pair.parent()?.parent_if(&["init_declarator"])?.parent());
    collector.mark_member(name, Access::Key, collector.infer_variable(declaration.and_then(find_type), None));
}

fn visit_include<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(path) = node.field("path") else { return };
    let style = match path.kind() {
        "string_literal" => ImportStyle::Relative,
        "system_lib_string" => ImportStyle::Searched,
        _ => ImportStyle::Computed,
    };
    let module = path.text().trim_matches(['"', '<', '>']);
    collector.add_import_at(node.line(), node, Import { style, is_glob: true, ..Import::new(module) });
}

/// Visits `import name;`, which the preprocessor has turned into a directive.
fn visit_module_import<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(name) = node.text().strip_prefix("import").and_then(|rest| rest.split(';').next()).map(str::trim) else {
        return;
    };
    let style = match name.as_bytes().first() {
        Some(b'"') => ImportStyle::Relative,
        Some(b'<') => ImportStyle::Searched,
        _ => ImportStyle::Submodule,
    };
    let import = Import { style, is_glob: true, ..Import::new(name.trim_matches(['"', '<', '>'])) };
    collector.add_import_at(node.line(), node, import);
}

fn visit_parameter<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    const MAX_NESTING: usize = 8;
    let Some(declarator) = node.field("declarator") else {
        // In the variable declaration `Type name(argument);`, the grammar parses `argument` as a type.
        if let Some(argument) = node.child_of_kind("type_identifier").filter(|&name| collector.is_local(name)) {
            collector.mark(argument, Role::Read, Access::Local);
        }
        return;
    };
    let ancestors = std::iter::successors(node.parent(), |part| part.parent());
    let owner = ancestors.skip(1).take(MAX_NESTING).find(|part| !part.kind().ends_with("_declarator"));
    // The parameters of a prototype or a function pointer are not variables of the enclosing function.
    if matches!(owner.map(Node::kind), Some("declaration" | "parameter_declaration" | "type_definition")) {
        for name in Collector::list_pattern_names(declarator) {
            collector.ignore(name);
        }
    } else {
        collector.bind_parameter(declarator, node.end_position(), collector.infer_variable(node.field("type"), None));
    }
}

fn visit_range_loop<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if let (Some(declarator), Some(collection)) = (node.field("declarator"), node.field("right")) {
        collector.bind(declarator, collection.end_position(), collector.infer_variable(node.field("type"), None));
    }
}
