//! Sends each analysis request, and formats the response's main list with one line per entry.

use serde_json::{Value, json};

use crate::support::{Daemon, ResponseExt};

/// Joins the non-empty `fields` of `entry` with spaces, and strips the workspace path.
fn format_row(daemon: &Daemon, entry: &Value, fields: &[&str]) -> String {
    let format_value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let cells =
        fields.iter().filter_map(|&field| match entry.get(field).unwrap_or_else(|| panic!("no {field} in {entry}")) {
            Value::Null => None,
            Value::Array(items) if items.is_empty() => None,
            Value::Array(items) => {
                Some(format!("{field}={}", items.iter().map(format_value).collect::<Vec<_>>().join(",")))
            }
            Value::Bool(is_set) => is_set.then(|| field.to_owned()),
            value => Some(format_value(value)),
        });
    cells.collect::<Vec<_>>().join(" ").replace(daemon.workspace.to_str().unwrap(), "")
}

pub fn format_rows(daemon: &Daemon, entries: &[Value], fields: &[&str]) -> Vec<String> {
    entries.iter().map(|entry| format_row(daemon, entry, fields)).collect()
}

#[track_caller]
fn get_counted_array<'a>(response: &'a Value, list: &str) -> &'a [Value] {
    assert_eq!(response["count"], response.get_array(list).len());
    response.get_array(list)
}

pub const SYMBOL_FIELDS: &[&str] = &["line", "kind", "parent", "name", "signature", "docstring"];

#[track_caller]
pub fn get_symbols(daemon: &mut Daemon, path: &str) -> Vec<String> {
    let response = daemon.request("get_symbols", json!({"path": path})).expect_success();
    format_rows(daemon, get_counted_array(&response, "symbols"), SYMBOL_FIELDS)
}

#[track_caller]
pub fn get_references(daemon: &mut Daemon, symbol: &str, file: &str, line: u64) -> Vec<String> {
    let fields = json!({"symbol": symbol, "definition_file": file, "definition_line": line});
    let response = daemon.request("get_references", fields).expect_success();
    format_rows(daemon, get_counted_array(&response, "references"), &["file", "line", "kind"])
}

/// Like [`get_references`], and appends ` unconfirmed` to the references that are.
#[track_caller]
pub fn get_marked_references(daemon: &mut Daemon, symbol: &str, file: &str, line: u64) -> Vec<String> {
    let fields = json!({"symbol": symbol, "definition_file": file, "definition_line": line});
    let response = daemon.request("get_references", fields).expect_success();
    let format_reference = |reference: &Value| {
        let mark = if reference["unconfirmed"] == true { " unconfirmed" } else { "" };
        format_row(daemon, reference, &["file", "line", "kind"]) + mark
    };
    get_counted_array(&response, "references").iter().map(format_reference).collect()
}

#[track_caller]
pub fn get_imports(daemon: &mut Daemon, file: &str) -> Vec<String> {
    let response = daemon.request("get_import_graph", json!({})).expect_success();
    format_rows(daemon, response["imports"].get_array(file), &["imported", "names", "kind", "resolved_path"])
}

/// Lists resolved calls first.
#[track_caller]
pub fn get_calls(daemon: &mut Daemon, symbol: &str, file: &str, line: u64) -> Vec<String> {
    let response = daemon
        .request("get_call_graph", json!({"symbol": symbol, "file_path": file, "definition_line": line}))
        .expect_success();
    let (callees, unresolved) = (get_counted_array(&response, "callees"), response.get_array("unresolved"));
    assert!(callees.iter().all(|call| call["resolved_file"].is_string()));
    assert!(unresolved.iter().all(|call| call["resolved_file"].is_null()));
    format_rows(daemon, &[callees, unresolved].concat(), &["name", "resolved_file", "resolved_line", "module_hint"])
}

#[track_caller]
pub fn get_coverage(daemon: &mut Daemon, file: &str) -> String {
    let response = daemon.request("get_test_coverage", json!({"source_file": file})).expect_success();
    format_row(daemon, &response, &["coverage", "test_files", "covered_symbols", "uncovered_symbols"])
}

#[track_caller]
pub fn get_types(daemon: &mut Daemon) -> Vec<String> {
    let response = daemon.request("get_type_hierarchy", json!({})).expect_success();
    let types = response["types"].as_object().unwrap();
    assert_eq!(response["count"], types.len());
    let lines = types.iter().map(|(key, entry)| {
        let root = if response.get_array("roots").contains(&json!(key)) { " root" } else { "" };
        format!("{key}: {}{root}", format_row(daemon, entry, &["line", "bases", "subclasses", "is_abstract"]))
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    lines
}

/// Returns the paths in an outline, in order. A directory's path ends in `/`.
pub fn flatten_outline(node: &Value) -> Vec<String> {
    let flatten_child = |child: &Value| {
        assert_eq!(child["symbols"].is_null(), child["is_dir"] == true);
        let name = [child.get_str("name"), if child["is_dir"] == true { "/" } else { "" }].concat();
        let inner = flatten_outline(child).into_iter().map(|path| [name.as_str(), &path].concat());
        std::iter::once(name.clone()).chain(inner).collect::<Vec<_>>()
    };
    node.get_array("children").iter().flat_map(flatten_child).collect()
}
