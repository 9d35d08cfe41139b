//! An edit's result reports a syntax error that the edit introduced.

use serde_json::json;

use super::client::{McpClient, assert_contains};
use crate::support::*;

#[test]
fn edit_reports_line_of_syntax_error_that_it_introduced() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let patch_text = "*** Begin Patch\n*** Update File: a.go\n-var b = 2\n+var b = = 2\n*** End Patch";
    for (path, original, tool, mut arguments) in [
        ("a.py", "a = 1\rb = 2\r", "replace_in_file", json!({"old_text": "2", "new_text": "= 2"})),
        ("a.rs", "fn a() {}\n", "append_file", json!({"content": "fn b( {}\n"})),
        ("a.ts", "let a;\n", "write_file", json!({"content": "let a;\nlet b = ;\n"})),
        ("a.go", "package a\nvar b = 2\n", "apply_patch", json!({"patch_text": patch_text})),
    ] {
        if tool != "apply_patch" {
            arguments["path"] = json!(path);
        }
        // On a loaded machine the check can reach its timeout, and then reports nothing.
        let result = wait_until("a syntax warning", || {
            environment.write_file(path, original);
            Some(client.call_ok(tool, arguments.clone())).filter(|result| result.contains("syntax error"))
        });
        assert_contains(&result, &format!("{path} now has a syntax error at line 2"));
    }
}

#[test]
fn valid_edit_earlier_error_undo_and_other_frontends_have_no_warning() {
    let mut daemon = Daemon::start();
    let mut client = McpClient::start(&daemon, &[]);
    for (path, original) in [("valid.py", "a = 1\n"), ("broken.py", "b = = 2\n"), ("notes.txt", "((\n")] {
        daemon.write_file(path, original);
        let result = client.call_ok("insert_at_line", json!({"path": path, "line_number": 1, "lines": ["c = 3"]}));
        assert!(!result.contains("syntax"), "{result}");
    }
    client.call_ok("write_file", json!({"path": "broken.py", "content": "b = 2\n"}));
    assert!(!client.call_ok("undo", json!({})).contains("syntax"));
    let response = daemon.request("write_file", json!({"path": "valid.py", "content": "a = = 1\n"}));
    assert!(!response.expect_success().get_str("message").contains("syntax"));
}
