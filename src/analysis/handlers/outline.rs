//! The handler of `get_outline`. Runs on the analysis pool.

use std::path::Path;

use super::response_budget::ResponseBudget;
use super::symbols::list_symbol_entries;
use super::test_files::is_test_path;
use crate::analysis::cache::FactCache;
use crate::analysis::context::AnalysisContext;
use crate::analysis::scan::{Scan, ScannedEntry};
use crate::analysis::source::display_path;
use crate::error::Error;
use crate::protocol::analysis::{AnalysisGaps, GetOutline, Outline, OutlineNode};
use crate::search::SearchIndex;
use crate::workspace::RequestContext;

/// Each level nests the response twice, and JSON parsers commonly allow 128 levels.
const MAX_DEPTH: u64 = 60;

pub fn get_outline(
    request: GetOutline,
    context: &RequestContext,
    cache: &'static FactCache,
    index: &'static SearchIndex,
) -> Result<Outline, Error> {
    let context = &AnalysisContext::new(context, cache, index);
    let root = context.scope.check_readable(&request.root_path)?;
    let max_depth = request.max_depth.min(MAX_DEPTH) as usize;
    let mut scan =
        Scan::start_listing(context, &root, max_depth, |entry, _| Ok(Some(ScannedEntry { source: None, ..entry })))?;

    let mut budget = ResponseBudget::new(context);
    // The root, and the ancestors of the next entry.
    let mut open_nodes = vec![create_node(root.as_ref(), true)];
    while let Some(entry) = scan.next_result()? {
        let mut node = create_node(&entry.path, entry.is_directory);
        if !budget.try_add(&node) {
            break;
        }
        if let Some(facts) = entry.facts {
            node.symbols = Some(list_symbol_entries(&facts.declarations, &mut budget));
            node.is_test = entry.path != root.as_ref() && entry.path.strip_prefix(&root).is_ok_and(is_test_path);
        }
        close_nodes(&mut open_nodes, entry.depth + 1);
        open_nodes.push(node);
    }
    close_nodes(&mut open_nodes, 1);
    let mut outline = open_nodes.swap_remove(0);
    sort_directories_first(&mut outline);
    let single_file = outline.children.pop_if(|child| child.path == outline.path);
    let gaps = AnalysisGaps { truncation: budget.truncation, ..scan.into_gaps() };
    Ok(Outline { root_path: root.to_string(), outline: single_file.unwrap_or(outline), gaps })
}

fn create_node(path: &Path, is_dir: bool) -> OutlineNode {
    let name = display_path(path.file_name().map_or(path, Path::new));
    let symbols = (!is_dir).then(Vec::new);
    OutlineNode { name, path: display_path(path), is_dir, children: Vec::new(), symbols, is_test: false }
}

/// Moves each finished node into its parent, until `remaining_count` nodes are open.
fn close_nodes(open_nodes: &mut Vec<OutlineNode>, remaining_count: usize) {
    while open_nodes.len() > remaining_count
        && let Some(mut finished) = open_nodes.pop()
        && let Some(parent) = open_nodes.last_mut()
    {
        sort_directories_first(&mut finished);
        parent.children.push(finished);
    }
}

fn sort_directories_first(directory: &mut OutlineNode) {
    directory.children.sort_by_key(|child| !child.is_dir);
}
