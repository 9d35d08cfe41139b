//! The visitors for PHP's `use`, `require` and `include`. They run on the thread that parsed the file.

use crate::analysis::collect::Collector;
use crate::analysis::facts::{Access, Import, ImportStyle, ImportedName, Role};
use crate::analysis::syntax::Node;

/// A path expression is evaluated to this depth.
const MAX_DEPTH: usize = 8;

pub fn visit_use<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let group_prefix = node.child_of_kind("namespace_name").map_or("", Node::text);
    for clause in node.field("body").unwrap_or(node).children().filter(|child| child.is_kind("namespace_use_clause")) {
        let Some(path) = clause.first_child() else { continue };
        let Some(prefix) = collector.charge_copy_budget(group_prefix) else { return };
        let (name, alias) = (path.child_of_kind("name").unwrap_or(path), clause.field("alias"));
        let mut import = Import::new(format!("{prefix}\\{}", path.text()).trim_start_matches('\\'));
        import.names.push(ImportedName::new(name.text(), alias.map(Node::text)));
        for identifier in [Some(name), alias].into_iter().flatten() {
            collector.mark(identifier, Role::Import, Access::Bare);
        }
        collector.add_import_at(name.line(), clause, import);
    }
}

pub fn visit_include<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    let Some(mut argument) = node.first_child() else { return };
    if argument.is_kind("parenthesized_expression") {
        argument = argument.first_child().unwrap_or(argument);
    }
    let Some(text) = collector.charge_copy_budget(argument.text()) else { return };
    let import = match evaluate_path(argument, MAX_DEPTH) {
        Some(ScriptPath { is_relative_to_file: false, text }) => Import::new(&text),
        Some(path) => Import { style: ImportStyle::Relative, ..Import::new(path.text.trim_start_matches('/')) },
        None => Import { style: ImportStyle::Computed, ..Import::new(text) },
    };
    collector.add_import_at(node.line(), node, import);
}

struct ScriptPath {
    /// Whether `text` follows the directory of the file.
    is_relative_to_file: bool,
    text: String,
}

/// Evaluates a concatenation of string literals, `__DIR__` and `dirname`.
fn evaluate_path(node: Node<'_>, remaining_depth: usize) -> Option<ScriptPath> {
    let evaluate = |part| evaluate_path(part, remaining_depth.checked_sub(1)?);
    let create_literal = |text: &str| Some(ScriptPath { is_relative_to_file: false, text: text.to_owned() });
    match node.kind() {
        "string" | "encapsed_string" if node.children().all(|part| part.is_kind("string_content")) => {
            create_literal(node.unquoted())
        }
        "name" if node.text() == "DIRECTORY_SEPARATOR" => create_literal("/"),
        "name" if node.text() == "__DIR__" => Some(ScriptPath { is_relative_to_file: true, text: String::new() }),
        "binary_expression" => {
            let (mut left, right) = (evaluate(node.field("left")?)?, evaluate(node.field("right")?)?);
            left.text += &right.text;
            (!right.is_relative_to_file).then_some(left)
        }
        "function_call_expression" if node.field("function")?.text().trim_start_matches('\\') == "dirname" => {
            let mut arguments = node.field("arguments")?.children().filter_map(Node::first_child);
            let operand = arguments.next()?;
            let level_count: u8 = arguments.next().map_or(Some(1), |levels| levels.text().parse().ok())?;
            let (mut path, level_count) = match operand.text() {
                "__FILE__" => {
                    (ScriptPath { is_relative_to_file: true, text: String::new() }, level_count.checked_sub(1)?)
                }
                _ => (evaluate(operand)?, level_count),
            };
            path.text += &"/..".repeat(level_count.into());
            Some(path)
        }
        _ => None,
    }
}
