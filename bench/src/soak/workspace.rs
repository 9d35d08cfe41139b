//! The files outside the model: `fixed/` is never modified, and `churn/` is modified constantly.

use std::fs;
use std::io;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::environment::write_file;

const SOURCE: &str = "import helper\n\nclass Base:\n    pass\n\nclass Shape(Base):\n    pass\n\n\
    def area(side):\n    return helper.square(side) + 1\n\ndef volume(edge):\n    return helper.square(edge) + 2\n";
const CHURNED_FILES: u8 = 4;

pub fn populate(workspace: &Path) -> io::Result<()> {
    let numbered = |count| (1..=count).map(|number| format!("строка {number} ✓\n")).collect::<String>();
    write_file(workspace.join("fixed/shapes.py"), SOURCE)?;
    write_file(workspace.join("fixed/helper.py"), "def square(side):\n    return side * side\n")?;
    write_file(workspace.join("fixed/test_shapes.py"), "from shapes import area\n\ndef test_area():\n    area(2)\n")?;
    write_file(workspace.join("fixed/short.txt"), numbered(100))?;
    write_file(workspace.join("fixed/long.txt"), numbered(40_000))?;
    for name in ["ledger", "stamp", "churn/0.py"] {
        write_file(workspace.join(name), "")?;
    }
    Ok(())
}

/// Returns a read request on `fixed/`, and a substring of the expected response.
pub fn build_fixed_read(rng: &mut Rng) -> (Value, &'static str) {
    let path = "fixed/short.txt";
    let read = |mode| json!({"type": "read_file", "path": path, "mode": mode, "num_lines": 3, "start_line": 50, "end_line": 52, "pattern": r"7\d"});
    match rng.u8(..12) {
        0 if rng.u8(..100) == 0 => {
            (json!({"type": "read_file", "path": "fixed/long.txt", "max_chars": 1_000_000}), "40000│строка 40000 ✓")
        }
        0 => (read("full"), "100│строка 100 ✓"),
        1 => (read("head"), "3│строка 3 ✓"),
        2 => (read("tail"), "98│строка 98 ✓"),
        3 => (read("range"), "51│строка 51 ✓"),
        4 => (read("chunk"), "строка 9 ✓"),
        5 => (read("grep"), r#""total_matches":10"#),
        6 => (json!({"type": "list_dir", "path": "fixed"}), "helper.py"),
        7 => (json!({"type": "search_in_file", "path": path, "query": "СТРОКА 42"}), r#""line_number":42"#),
        8 => {
            let query = r"(?<=helper\.)\w+\(e";
            (json!({"type": "search_in_files", "root_path": "fixed", "query": query, "is_regex": true}), "(edge) + 2")
        }
        _ => (json!({"type": "stat_file", "path": path}), r#""is_file":true"#),
    }
}

/// Returns one of the eight analysis requests on `fixed/`, and a substring of the expected response.
pub fn build_analysis_request(rng: &mut Rng) -> (Value, &'static str) {
    let (kind, expected) = rng.choice(ANALYSES).expect("there are eight");
    let file = "fixed/shapes.py";
    let request = json!({
        "type": kind, "root_path": "fixed", "symbol": "area", "definition_line": 9,
        "path": file, "definition_file": file, "file_path": file, "source_file": file,
    });
    (request, expected)
}

const ANALYSES: [(&str, &str); 8] = [
    ("get_symbols", "volume"),
    ("get_outline", "square"),
    ("get_references", "area(2)"),
    ("get_import_graph", "fixed/helper.py"),
    ("get_call_graph", "square"),
    ("get_test_coverage", "test_shapes.py"),
    ("get_type_hierarchy", "Shape"),
    ("find_similar", "volume"),
];

/// Returns a request on `churn/`, which may succeed or fail.
pub fn build_churn_request(rng: &mut Rng) -> Value {
    let path = format!("churn/{}.py", rng.u8(..CHURNED_FILES));
    match rng.u8(..20) {
        0 => json!({"type": "insert_at_line", "path": path, "line_number": 1, "lines": ["import os"]}),
        1 => json!({"type": "copy_path", "src_path": path, "dst_path": "churn/copy.py", "overwrite": true}),
        2 => json!({"type": "get_import_graph", "root_path": "churn"}),
        3 => json!({"type": "get_symbols", "path": path}),
        4..7 => json!({"type": "search_in_files", "root_path": "churn", "query": "square"}),
        7..10 => json!({"type": "list_dir", "path": "churn", "recursive": true}),
        10..14 => json!({"type": "read_file", "path": path, "mode": "tail", "num_lines": 5}),
        _ => json!({"type": "read_file", "path": path}),
    }
}

/// Modifies one file as an editor, a build or a checkout would. It races with the runtime, so it may fail.
pub fn modify_churn_file(workspace: &Path, rng: &mut Rng) -> io::Result<()> {
    let [path, other] = [(); 2].map(|()| workspace.join(format!("churn/{}.py", rng.u8(..CHURNED_FILES))));
    match rng.u8(..8) {
        0 => fs::remove_file(path),
        1 => fs::rename(path, other),
        2 => fs::File::options().write(true).open(path)?.set_len(rng.u64(..2_000)),
        _ => fs::write(path, SOURCE.repeat(rng.usize(..8))),
    }
}
