//! Which files the analysis reads, and how it reports those that it cannot analyze.

use std::process::Command;

use serde_json::json;

use super::{render, start_with_files};
use crate::mcp::client::{McpClient, assert_contains};
use crate::support::{ResponseExt, TestEnvironment};

#[test]
fn files_are_selected_by_gits_rules() {
    let names = ["src/build/a.py", "venv/b.py", ".github/c.py", "venv/tracked.py"];
    let mut daemon = start_with_files(&names.map(|name| (name, "from core import run\n")));
    daemon.write_file("core.py", "def run(): pass\n");
    daemon.write_file(".gitignore", "venv/\n");
    for arguments in [&["init", "-q"][..], &["add", "-f", "venv/tracked.py"]] {
        assert!(Command::new("git").args(arguments).current_dir(&daemon.workspace).status().unwrap().success());
    }
    let expected = ["/.github/c.py 1 import", "/src/build/a.py 1 import", "/venv/tracked.py 1 import"];
    assert_eq!(render::get_references(&mut daemon, "run", "core.py", 1), expected);
}

#[test]
fn upper_case_extensions_shebangs_and_cr_line_endings_are_recognized() {
    let mut daemon = start_with_files(&[
        ("OLD.PY", "class Upper: pass\n"),
        ("tool", "#!/usr/bin/env -S python3.12 -u\nclass Script: pass\n"),
        ("mac.py", "# comment\rclass Mac: pass\r"),
        ("notes", "class Text: pass\n"),
    ]);
    assert_eq!(render::get_types(&mut daemon), ["Mac: 2 root", "Script: 2 root", "Upper: 1 root"]);
    assert_eq!(render::get_symbols(&mut daemon, "tool"), ["2 class Script"]);
}

#[test]
fn every_response_reports_unsupported_and_partially_parsed_files() {
    let mut daemon = start_with_files(&[
        ("a.py", "def f(): return 1\nx = = 1\n"),
        ("A.hs", "f = 1\n"),
        ("B.HS", ""),
        ("tool", "#!/usr/bin/perl\n"),
        ("README.md", "f\n"),
    ]);
    let fields = json!({"symbol": "f", "definition_line": 1, "path": "a.py", "file_path": "a.py",
        "source_file": "a.py", "definition_file": "a.py"});
    for kind in
        ["get_outline", "get_references", "get_import_graph", "get_test_coverage", "get_type_hierarchy", "find_similar"]
    {
        let response = daemon.request(kind, fields.clone()).expect_success();
        assert_eq!(response["unsupported_files"], json!({"#!perl": 1, ".hs": 2}), "{kind}");
        assert_contains(response.get_str("message"), "3 files in unsupported languages: 1 #!perl, 2 .hs.");
        // The import graph parses only the import statements.
        assert_eq!(response["partially_parsed_files"] == json!(["a.py"]), kind != "get_import_graph", "{kind}");
    }
    for kind in ["get_symbols", "get_call_graph"] {
        assert_contains(
            daemon.request(kind, fields.clone()).expect_success().get_str("message"),
            "syntax errors: a.py.",
        );
    }
    assert_contains(daemon.request("get_symbols", json!({"path": "A.hs"})).get_str("message"), "1 .hs");
}

#[test]
fn oversized_file_is_reported_by_references_only_if_it_has_the_name() {
    let padding = "\n".repeat(2_100_000);
    let (with_name, without_name) = (format!("{padding}run()\n"), format!("{padding}rerun()\n"));
    let mut daemon = start_with_files(&[("a.py", "def run(): pass\n"), ("b.py", &with_name), ("c.py", &without_name)]);
    let response =
        daemon.request("get_references", json!({"symbol": "run", "definition_file": "a.py", "definition_line": 1}));
    assert_contains(response.get_str("message"), "Skipped 1 file (1 .py): b.py (too large).");
}

#[test]
fn test_file_counts_if_its_references_resolve_to_the_source() {
    let mut daemon = start_with_files(&[
        ("src/shop/__init__.py", "from .core import Cart, Order, idle\n"),
        ("src/shop/core.py", "class Cart:\n    def total(self): pass\nclass Order: pass\ndef idle(): pass\n"),
        ("src/shop/cli.py", "from shop import idle\ndef main(): idle()\n"),
        ("tests/unit/test_checkout.py", "import shop\ndef test_empty(): shop.Cart().total()\n"),
        ("checks/orders.py", "from shop import Order\ndef test_order(): Order()\n"),
        ("tests/test_other.py", "from elsewhere import idle\ndef test_idle(): idle()\n"),
    ]);
    assert_eq!(
        render::get_coverage(&mut daemon, "src/shop/core.py"),
        "partial test_files=checks/orders.py,tests/unit/test_checkout.py covered_symbols=Cart,total,Order uncovered_symbols=idle"
    );
}

#[test]
fn long_outline_counts_tests_and_members_in_place_of_naming_them() {
    let environment = TestEnvironment::new();
    let list_methods =
        |prefix: &str| (0..1000).map(|n| format!("    def {prefix}_{n}(self): pass\n")).collect::<String>();
    environment.write_file("lib.py", format!("class Big:\n{}", list_methods("method")));
    environment.write_file("tests/test_lib.py", format!("class TestBig:\n{}", list_methods("test")));
    let mut client = McpClient::start(&environment, &[]);
    let outline = client.call_ok("get_outline", json!({}));
    assert_contains(&outline, "test_lib.py: 1001 symbols\n  lib.py: Big:1, 1000 more\n[Tests, members");
    assert_contains(&client.call_ok("get_outline", json!({"root_path": "lib.py"})), "Big.method_999:1001");
}
