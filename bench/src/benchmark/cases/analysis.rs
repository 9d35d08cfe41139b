//! Code analysis cases. All but the last run in a new runtime, with an empty cache.

use serde_json::json;

use super::{BaseSizes, TreeSource, small_tree};
use crate::benchmark::case::{BenchmarkCase, ExpectedResult, Sampling, expect_text, format_thousands, single_request};
use crate::benchmark::workspace::RARE_MARKER;

pub fn build_cases(base_sizes: BaseSizes, tree: &TreeSource) -> Vec<BenchmarkCase> {
    let mut cases = Vec::new();
    for kind in ["get_symbols", "get_call_graph", "get_test_coverage"] {
        cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.files, |functions| build_module_case(kind, functions)));
    }
    for kind in ["get_outline", "get_references", "get_import_graph", "get_type_hierarchy", "find_similar"] {
        cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.files, |files| {
            build_tree_case(
                kind,
                &format!("{} files", format_thousands(files)),
                TreeSource::Generated(small_tree(files)),
            )
        }));
    }
    cases.extend([
        build_tree_case("get_references", "the tree", tree.clone()).with_headline("find references"),
        build_tree_case("get_import_graph", "the tree, first time", tree.clone()).with_headline("import graph"),
        build_tree_case("get_import_graph", "the tree, again", tree.clone()).with_sampling(Sampling::Warm),
    ]);
    cases
}

fn build_module_case(kind: &'static str, functions: usize) -> BenchmarkCase {
    let case = BenchmarkCase::request(kind, &format!("{} functions", format_thousands(functions)), move |workspace| {
        let root = workspace.create_module(functions)?;
        let file = format!("{root}/module_0.py");
        let fields = match kind {
            "get_symbols" => json!({"path": file}),
            "get_call_graph" => json!({"symbol": "main", "file_path": file, "definition_line": 1}),
            _ => json!({"source_file": file, "root_path": root}),
        };
        single_request(fields, expect_text("work_0_1"))
    });
    case.with_sampling(Sampling::Cold)
}

fn build_tree_case(kind: &'static str, description: &str, root: TreeSource) -> BenchmarkCase {
    let case = BenchmarkCase::request(kind, description, move |workspace| {
        let (path, definition_file) = (root.path(workspace)?, workspace.create_module(1)? + "/module_0.py");
        let first = format!("{path}/part_0/package_0/module_0.py");
        let (fields, expected_text) = match kind {
            "get_references" => (
                json!({"root_path": path, "symbol": RARE_MARKER, "definition_file": definition_file, "definition_line": 1}),
                "zz.py",
            ),
            "find_similar" => {
                (json!({"root_path": path, "symbol": "work_0_0", "file_path": first, "definition_line": 6}), "module_")
            }
            "get_outline" => (json!({"root_path": path, "max_depth": 4}), "work_0_0"),
            "get_type_hierarchy" => (json!({"root_path": path}), "Shape1"),
            _ => (json!({"root_path": path}), "module_0"),
        };
        single_request(
            fields,
            if matches!(root, TreeSource::Generated(_)) { expect_text(expected_text) } else { ExpectedResult::Success },
        )
    });
    case.with_sampling(Sampling::Cold)
}
