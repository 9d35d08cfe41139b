//! Flattens a `use` declaration into one import for each module that it names. Runs on the thread that parses the file.

use crate::analysis::collect::Collector;
use crate::analysis::facts::{Import, ImportedName};
use crate::analysis::syntax::Node;

pub fn visit_use<'t>(collector: &mut Collector<'t>, declaration: Node<'t>) {
    collector.mark_imported(declaration);
    for import in flatten_use_tree(collector, declaration).unwrap_or_default() {
        collector.add_import_at(declaration.line(), declaration, import);
    }
}

/// Returns `None` if the copy budget is exhausted.
fn flatten_use_tree<'t>(collector: &mut Collector<'t>, declaration: Node<'t>) -> Option<Vec<Import>> {
    let mut imports: Vec<Import> = Vec::new();
    let mut pending = vec![(String::new(), declaration.field("argument")?)];
    while let Some((prefix, tree)) = pending.pop() {
        let path = match tree.kind() {
            "use_list" => None,
            "use_wildcard" => tree.first_child(),
            "scoped_use_list" | "use_as_clause" => tree.field("path"),
            _ => Some(tree),
        };
        let path = join_path(collector.charge_copy_budget(&prefix)?, path.map_or("", Node::text));
        if let Some(list) = if tree.is_kind("use_list") { Some(tree) } else { tree.field("list") } {
            let items: Vec<_> = list.children().collect();
            for item in items.into_iter().rev() {
                pending.push((collector.charge_copy_budget(&path)?.to_owned(), item));
            }
            continue;
        }
        let import = build_leaf_import(&path, tree);
        match imports.last_mut().filter(|last| last.module == import.module) {
            Some(last) => {
                last.names.extend(import.names);
                last.is_glob |= import.is_glob;
                last.binding = import.binding.or(last.binding.take());
            }
            None => imports.push(import),
        }
    }
    Some(imports)
}

fn join_path(prefix: &str, path: &str) -> String {
    let path = path.split_whitespace().collect::<String>().replace("r#", "");
    let separator = if prefix.is_empty() || path.is_empty() { "" } else { "::" };
    [prefix, separator, path.trim_start_matches(':')].concat()
}

fn build_leaf_import(path: &str, tree: Node<'_>) -> Import {
    if tree.is_kind("use_wildcard") {
        let mut import = Import::new(path);
        import.add_wildcard();
        return import;
    }
    let alias = tree.field("alias").map(Node::text);
    let whole =
        |module: &str| Import { binding: alias.or(module.rsplit(':').next()).map(Into::into), ..Import::new(module) };
    match path.rsplit_once("::") {
        Some((module, "self")) => whole(module),
        Some((module, name)) => Import { names: vec![ImportedName::new(name, alias)], ..Import::new(module) },
        None => whole(path),
    }
}
