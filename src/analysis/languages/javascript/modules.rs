//! The visitors for imports and exports, in ES modules and in CommonJS. They run on the thread that parsed the file.

use crate::analysis::collect::Collector;
use crate::analysis::facts::{DEFAULT_EXPORT, Import, ImportStyle, ImportedName};
use crate::analysis::syntax::Node;

fn list_specifiers(list: Node<'_>) -> impl Iterator<Item = ImportedName> {
    list.children().map(|specifier| {
        let name = specifier.field("name").map_or(DEFAULT_EXPORT, Node::unquoted);
        ImportedName::new(name, specifier.field("alias").map(Node::unquoted))
    })
}

pub fn visit_import<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let require_clause = node.child_of_kind("import_require_clause");
    let Some(source) = require_clause.unwrap_or(node).field("source") else { return };
    let mut import = Import::new(source.unquoted());
    import.binding = require_clause.and_then(Node::first_child).map(|name| name.text().into());
    for part in node.child_of_kind("import_clause").into_iter().flat_map(Node::children) {
        match part.kind() {
            "identifier" => import.names.push(ImportedName::new(DEFAULT_EXPORT, Some(part.text()))),
            "namespace_import" => {
                import.binding = part.first_child().map(|name| name.text().into());
                import.is_namespace = true;
            }
            _ => import.names.extend(list_specifiers(part)),
        }
    }
    collector.add_import(node, import);
}

pub fn visit_export<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let clause = node.child_of_kind("export_clause");
    if let Some(source) = node.field("source") {
        let mut import = Import { is_reexport: true, ..Import::new(source.unquoted()) };
        match (clause, node.child_of_kind("namespace_export")) {
            (Some(clause), _) => import.names.extend(list_specifiers(clause)),
            (None, Some(namespace)) => {
                import.binding = namespace.first_child().map(|name| name.unquoted().into());
                import.is_namespace = true;
            }
            (None, None) => import.add_wildcard(),
        }
        collector.add_import(node, import);
    } else if let Some(clause) = clause {
        for alias in clause.children().filter_map(|specifier| specifier.field("alias")) {
            collector.ignore(alias);
        }
        collector.mark_imported(clause);
        for specifier in list_specifiers(clause) {
            collector.add_export(specifier.local_name(), &specifier.name);
        }
    } else if let Some(value) = node.children().find(|child| !child.is_kind("decorator"))
        && (value.is_kind("identifier") || value.text_before().trim_end().ends_with("default"))
    {
        add_named_export(collector, DEFAULT_EXPORT, value);
    }
}

/// Records the exports of `module.exports = value` and `exports.name = value`.
pub fn add_commonjs_export<'t>(collector: &mut Collector<'t>, target: Node<'t>, value: Node<'t>) {
    if target.text() == "module.exports" {
        for property in value.children().filter(|_| value.is_kind("object")) {
            if property.class().is_identifier {
                add_named_export(collector, property.text(), property);
            } else if let (Some(key), Some(member)) = (property.field("key"), property.field("value")) {
                add_named_export(collector, key.unquoted(), member);
            }
        }
        add_named_export(collector, DEFAULT_EXPORT, value);
    } else if let (Some(object), Some(name)) = (target.field("object"), target.field("property"))
        && matches!(object.text(), "exports" | "module.exports")
    {
        add_named_export(collector, name.text(), value);
    }
}

fn add_named_export<'t>(collector: &mut Collector<'t>, exported_name: &str, value: Node<'t>) {
    if let Some(local_name) = if value.class().is_identifier { Some(value) } else { value.field("name") } {
        collector.add_export(exported_name, local_name.text());
    }
}

/// Whether `node` is `require(…)` or `import(…)`.
pub fn is_import_call(node: Node<'_>) -> bool {
    node.is_kind("call_expression")
        && node.field("function").is_some_and(|callee| matches!(callee.text(), "require" | "import"))
}

/// Whether `value` is an imported module, or one member of it.
pub fn is_imported_value(value: Node<'_>) -> bool {
    let is_wrapped = matches!(value.kind(), "await_expression" | "member_expression");
    is_import_call(value) || (is_wrapped && value.first_child().is_some_and(is_import_call))
}

pub fn visit_import_call<'t>(collector: &mut Collector<'t>, call: Node<'t>) {
    let Some(argument) = call.field("arguments").and_then(Node::first_child) else { return };
    let is_literal = argument.is_kind("string")
        || (argument.is_kind("template_string") && argument.child_of_kind("template_substitution").is_none());
    let mut import = if is_literal {
        Import::new(argument.unquoted())
    } else {
        let Some(text) = collector.charge_copy_budget(argument.text()) else { return };
        Import { style: ImportStyle::Computed, ..Import::new(text) }
    };
    let value = call.parent_if(&["await_expression", "member_expression"]).unwrap_or(call);
    let declarator = value.parent_if(&["variable_declarator"]);
    match (declarator.and_then(|declarator| declarator.field("name")), value.field("property")) {
        (Some(target), Some(member)) => {
            let alias = Some(target.text()).filter(|&alias| target.is_kind("identifier") && alias != member.text());
            import.names.push(ImportedName::new(member.text(), alias));
            collector.mark_imported(member);
        }
        (Some(target), None) if target.is_kind("identifier") => import.binding = Some(target.text().into()),
        (Some(pattern), None) => import.names.extend(pattern.children().filter_map(parse_destructured_name)),
        (None, _) => {
            let assigned = value.parent().and_then(|assignment| assignment.field("left"));
            import.is_glob = assigned.is_some_and(|target| target.text() == "module.exports");
        }
    }
    collector.add_import_at(call.line(), declarator.unwrap_or(call), import);
}

fn parse_destructured_name(property: Node<'_>) -> Option<ImportedName> {
    match property.kind() {
        "shorthand_property_identifier_pattern" => Some(ImportedName::new(property.text(), None)),
        "object_assignment_pattern" => Some(ImportedName::new(property.field("left")?.text(), None)),
        _ => {
            let alias = property.child_of_kind("identifier").map(Node::text);
            Some(ImportedName::new(property.field("key")?.unquoted(), alias))
        }
    }
}
