//! Files and requests that the analysis must reject, skip or process without crashing.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{render, start_with_files};
use crate::support::{Daemon, ResponseExt};

#[test]
fn deep_nesting_does_not_crash_in_any_language() {
    const DEPTH: usize = 20_000;
    let nested = |open: &str, close: &str| [open.repeat(DEPTH), "1".into(), close.repeat(DEPTH)].concat();
    let (calls, blocks) = (nested("g(", ")"), nested("{", "}"));
    let files = [
        ("a.py", format!("def f():\n    {calls}\n")),
        ("a.js", format!("function f() {{ {calls}; {blocks} }}\n")),
        ("a.ts", format!("function f() {{ g(); {} }}\n", nested("() => [", "]"))),
        ("a.go", format!("func f() {{ {calls}; {blocks} }}\n")),
        ("a.rs", format!("fn f() {{ {calls}; {blocks} }}\n")),
        ("a.cpp", format!("void f() {{ g({}); }}\n", nested("(1 + ", ")"))),
        ("a.rb", format!("def f()\n  {calls}\nend\n")),
    ];
    for (name, text) in files {
        let mut daemon = start_with_files(&[(name, &text)]);
        assert_eq!(render::get_symbols(&mut daemon, name), ["1 function f ()"], "{name}");
        assert_eq!(render::get_calls(&mut daemon, "f", name, 1), ["g"], "{name}");
        assert_eq!(render::get_references(&mut daemon, "g", "none", 1).len(), 1, "{name}");
        daemon
            .request("find_similar", json!({"symbol": "f", "file_path": name, "definition_line": 1}))
            .expect_success();
    }
}

#[test]
fn deeply_nested_definitions_are_listed() {
    let mut daemon = start_with_files(&[("a.js", &["function f() {\n".repeat(5000), "}".repeat(5000)].concat())]);
    assert_eq!(render::get_symbols(&mut daemon, "a.js").len(), 5000);
}

#[test]
fn scanner_state_overflow_does_not_crash() {
    let indented: String = (1..700).map(|depth| format!("{}if x:\n", " ".repeat(depth))).collect();
    let heredocs: String = (0..400).map(|n| format!("<<TEXT{n}, ")).collect();
    let files = [
        ("a.py", format!("def f(): pass\nif x:\n{indented}")),
        ("b.py", format!("def f(): pass\nx = {}1{}\n", "f'{".repeat(2000), "}'".repeat(2000))),
        ("a.rb", format!("def f() = 1\ng({heredocs})\n")),
        ("b.rb", format!("def f() = 1\nx = <<{}\n", "A".repeat(2000))),
        ("c.rb", format!("def f() = 1\nx = {}1{}\n", "\"#{".repeat(2000), "}\"".repeat(2000))),
        ("a.rs", format!("fn f() {{}}\nconst A: &str = r{0}\"\"{0};\n", "#".repeat(2000))),
        ("a.cpp", format!("void f() {{}}\nauto a = R\"{0}(){0}\";\n", "x".repeat(2000))),
    ];
    let mut daemon = Daemon::start();
    for (name, text) in files {
        daemon.write_file(name, text);
        assert_eq!(render::get_symbols(&mut daemon, name), ["1 function f ()"], "{name}");
    }
}

#[test]
fn many_consecutive_python_comments_parse_within_timeout() {
    let text = format!("def f():\n    x = 1\n{}    g()\n", "    # {'an': old, 'table': 1},\n".repeat(50_000));
    assert_eq!(render::get_calls(&mut start_with_files(&[("a.py", &text)]), "f", "a.py", 1), ["g"]);
}

#[test]
fn oversized_and_binary_files_are_skipped_and_counted() {
    let sized = |name: &str, bytes: usize| {
        let code = format!("class {name}: pass\n");
        [code.as_str(), &"\n".repeat(bytes - code.len())].concat()
    };
    let (at_limit, large) = (sized("Fits", 2_000_000), sized("Large", 2_000_001));
    let mut daemon =
        start_with_files(&[("fits.py", &at_limit), ("large.py", &large), ("binary.py", "class Binary: pass\n\0")]);
    assert_eq!(render::get_types(&mut daemon), ["Fits: 1 root"]);
    for kind in ["get_outline", "get_import_graph", "get_type_hierarchy"] {
        assert!(
            daemon
                .request(kind, json!({}))
                .expect_success()
                .get_str("message")
                .contains("Skipped 2 files (2 .py): binary.py (binary), large.py (too large).")
        );
    }
    assert!(daemon.request("get_symbols", json!({"path": "large.py"})).expect_error().contains("too large"));
    assert!(daemon.request("get_symbols", json!({"path": "binary.py"})).expect_error().contains("a binary file"));
}

#[test]
fn syntax_error_or_invalid_byte_affects_only_nearby_code() {
    let mut daemon = start_with_files(&[("notes.txt", "def f(): pass\n")]);
    daemon.write_file("a.py", b"def first(): pass  # caf\xe9\nx = = 1\ndef last(): pass\n");
    assert_eq!(render::get_symbols(&mut daemon, "a.py"), ["1 function first ()", "3 function last ()"]);
    let response = daemon.request("get_symbols", json!({"path": "notes.txt"})).expect_success();
    assert_eq!((response.get_str("language"), response.get_array("symbols").len()), ("unknown", 0));
}

#[test]
fn nothing_outside_scope_is_read() {
    let mut daemon =
        start_with_files(&[("a.py", "import leak\nfrom out import secret\ndef f():\n    leak.hidden()\n")]);
    let secret = daemon.write_file(daemon.outside.join("secret.py"), "class Hidden: pass\ndef hidden():\n    f()\n");
    for name in ["leak.py", "test_a.py"] {
        symlink(&secret, daemon.workspace.join(name)).unwrap();
    }
    symlink(&daemon.outside, daemon.workspace.join("out")).unwrap();
    assert_eq!(
        render::flatten_outline(&daemon.request("get_outline", json!({})).expect_success()["outline"]),
        ["a.py"]
    );
    assert_eq!(render::get_types(&mut daemon), [""; 0]);
    assert_eq!(render::get_references(&mut daemon, "f", "a.py", 3), [""; 0]);
    assert_eq!(render::get_imports(&mut daemon, "a.py"), ["leak third_party", "out names=secret third_party"]);
    assert_eq!(render::get_calls(&mut daemon, "f", "a.py", 3), ["leak.hidden leak"]);
    assert!(render::get_coverage(&mut daemon, "a.py").starts_with("none"));

    let requests = [
        ("get_symbols", &["path"][..]),
        ("get_outline", &["root_path"]),
        ("get_references", &["root_path", "definition_file"]),
        ("get_import_graph", &["root_path"]),
        ("get_call_graph", &["file_path"]),
        ("get_test_coverage", &["root_path", "source_file"]),
        ("get_type_hierarchy", &["root_path"]),
        ("find_similar", &["root_path", "file_path"]),
    ];
    for (kind, paths) in requests {
        let fields = json!({"symbol": "f", "definition_line": 3, "path": "a.py", "file_path": "a.py",
            "source_file": "a.py", "definition_file": "a.py"});
        daemon.request(kind, fields.clone()).expect_success();
        for (field, path) in
            paths.iter().flat_map(|field| ["leak.py", "../home/outside/secret.py"].map(|path| (field, path)))
        {
            let mut fields = fields.clone();
            fields[field] = json!(path);
            assert!(daemon.request(kind, fields).expect_error().contains("outside"), "{kind} {field}");
        }
    }
}

#[test]
fn symlink_import_and_inheritance_cycles_terminate() {
    let mut daemon = start_with_files(&[
        ("a.py", "from b import *\nclass A(B):\n    def f(self):\n        self.g(h())\n"),
        ("b.py", "from a import *\nclass B(A): pass\n"),
    ]);
    symlink(".", daemon.workspace.join("again")).unwrap();
    symlink("loop.py", daemon.workspace.join("loop.py")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, daemon.workspace.join("pipe.py"), 0o600.into()).unwrap();
    assert_eq!(render::get_types(&mut daemon), ["A: 2 bases=B subclasses=B", "B: 2 bases=A subclasses=A"]);
    assert_eq!(render::get_calls(&mut daemon, "f", "a.py", 3), ["self.g", "h"]);
    daemon.request("get_symbols", json!({"path": "pipe.py"})).expect_error();
}

#[test]
fn huge_and_negative_numbers_get_clear_responses() {
    let mut daemon = start_with_files(&[("a.py", "def f(): return 1\ndef g(): return 2\nf()\n")]);
    let mut request_with_value = |kind, field: &str, number| {
        let mut fields = json!({"symbol": "f", "file_path": "a.py", "definition_file": "a.py", "definition_line": 1});
        fields[field] = number;
        daemon.request(kind, fields)
    };
    let numbers = [
        ("get_outline", "max_depth"),
        ("get_references", "definition_line"),
        ("get_call_graph", "definition_line"),
        ("find_similar", "definition_line"),
        ("find_similar", "max_results"),
    ];
    for (kind, field) in numbers {
        for number in [json!(-1), json!(1.5), json!(1e300), json!(u64::MAX)] {
            assert!(request_with_value(kind, field, number).expect_error().contains(field));
        }
    }
    assert_eq!(
        render::flatten_outline(
            &request_with_value("get_outline", "max_depth", json!(i64::MAX)).expect_success()["outline"]
        ),
        ["a.py"]
    );
    assert_eq!(request_with_value("find_similar", "max_results", json!(i64::MAX)).expect_success()["count"], 1);
    assert_eq!(request_with_value("find_similar", "max_results", json!(0)).expect_success()["count"], 0);
    // The second would be line 1 if it were truncated to 32 bits.
    for line in [0, (1 << 32) + 1, i64::MAX] {
        let response = request_with_value("get_references", "definition_line", json!(line)).expect_success();
        assert!(response["definition"]["line"] == 1 && response["count"] == 1);
        assert!(
            request_with_value("get_call_graph", "definition_line", json!(line))
                .expect_error()
                .contains("defined at line 1.")
        );
    }
    assert!(request_with_value("get_references", "symbol", json!(" ")).expect_error().contains("empty"));
    assert!(request_with_value("get_import_graph", "root_path", json!("gone")).expect_error().contains("gone"));
}

#[test]
fn file_exceeding_parse_timeout_is_skipped() {
    // At each comment opener, the grammar scans the rest of the file for the terminator.
    let mut daemon = start_with_files(&[("slow.go", &"/* ".repeat(600_000)), ("a.go", "package a\ntype T int\n")]);
    assert!(
        daemon.request("get_symbols", json!({"path": "slow.go"})).expect_error().contains("takes over 5 s to parse")
    );
    assert_eq!(render::get_types(&mut daemon), ["T: 2 root"]);
}

#[test]
fn oversized_response_is_truncated_and_flagged() {
    let mut daemon = Daemon::start();
    let text = format!("def f():\n    '{}'\n", "x".repeat(500_000));
    for n in 0..24 {
        daemon.write_file(format!("{n}.py"), &text);
    }
    let response = daemon.request("get_outline", json!({})).expect_success();
    assert_eq!(response["truncated"], true);
    assert!((1..24).contains(&response["outline"].get_array("children").len()));
}
