//! The behavior that real MCP clients require.

use serde_json::{Value, json};

use super::client::{McpClient, assert_contains};
use crate::support::*;

#[test]
fn arguments_are_accepted_as_clients_send_them() {
    let environment = TestEnvironment::new();
    environment.write_file("data.txt", "one\ntwo\none\n");
    let mut client = McpClient::start(&environment, &[]);
    client.call_ok("list_dir", json!({"wait_for_previous": true, "path": "", "max_entries": 0}));
    client.call_ok(
        "replace_in_file",
        json!({"path": "data.txt", "old_text": "one", "new_text": "", "replace_all": "True",
               "expected_replacements": 0, "encoding": ""}),
    );
    client.call_ok(
        "replace_line_range",
        json!({"path": "data.txt", "start_line": "1", "end_line": 1, "new_lines": r#"["[1]"]"#}),
    );
    assert_eq!(environment.read_file("data.txt"), "[1]\ntwo\n\n");
    let filled = json!({"query": "[1]", "root_path": "", "include_globs": [], "max_files": 0, "max_matches": "0"});
    assert_contains(&client.call_ok("search_in_files", filled), "data.txt:1");
    let filled = json!({"path": "data.txt", "mode": "", "pattern": "", "start_line": 0, "end_line": 0, "num_lines": 0});
    assert_contains(&client.call_ok("read_file", filled), "two");
    assert_contains(&client.call_ok("session_run", json!({"command": "echo $((6*7))", "session_id": ""})), "42");
}

#[test]
fn meaningful_empty_values_and_unknown_fields_are_not_dropped() {
    let environment = TestEnvironment::new();
    environment.write_file("data.txt", "one\ntwo\nthree\n");
    let mut client = McpClient::start(&environment, &[]);
    let arguments = json!({"path": "data.txt", "pattern": "two", "context_lines_before": 0, "context_lines_after": 0});
    assert!(!client.call_ok("read_file", arguments).contains("three"));
    client.call_ok("replace_line_range", json!({"path": "data.txt", "start_line": 1, "end_line": 1, "new_lines": []}));
    assert_eq!(environment.read_file("data.txt"), "two\nthree\n");
    assert_contains(&client.call_err("delete_path", json!({"path": "data.txt", "dry_run": ""})), "`dry_run`");
    assert_contains(&client.call_err("list_dir", json!({"recursive": "yes"})), "`recursive`");
}

#[test]
fn unknown_id_is_omitted_from_revision_2025_11_25() {
    let environment = TestEnvironment::new();
    for (revision, expected_id) in [("2025-06-18", Some(&Value::Null)), ("2025-11-25", None)] {
        let mut client = McpClient::spawn(&environment, &[]);
        client.initialize(revision);
        client.send("{");
        let response = client.receive().unwrap();
        assert_eq!((response.get("id"), &response["error"]["code"]), (expected_id, &json!(-32700)));
    }
}

#[test]
fn long_calls_send_increasing_progress() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let arguments = json!({"command": "until [ -e proceed ]; do sleep 0.1; done"});
    let ids = ["command", "session_run"].map(|name| {
        client
            .send_request("tools/call", json!({"name": name, "arguments": arguments, "_meta": {"progressToken": name}}))
    });
    for progress in [1, 2] {
        for name in ["command", "session_run"] {
            let message = client.receive().unwrap();
            assert_eq!(message["method"], "notifications/progress");
            assert_eq!(message["params"], json!({"progressToken": name, "progress": progress}));
        }
    }
    environment.write_file("proceed", "");
    for id in ids {
        client.wait_for_result(id).unwrap();
    }
}

#[test]
fn tool_list_is_small_and_marks_only_destructive_tools() {
    let environment = TestEnvironment::new();
    let tools = McpClient::start(&environment, &[]).list_tools();
    let size_bytes = json!(tools).to_string().len();
    assert!(size_bytes <= 22_000, "the tool list has {size_bytes} bytes");
    for (name, is_destructive) in
        [("mkdir", false), ("append_file", false), ("read_file", false), ("delete_path", true)]
    {
        let tool = tools.iter().find(|tool| tool["name"] == name).unwrap();
        assert_eq!(tool["annotations"]["destructiveHint"], is_destructive, "{name}");
    }
}

#[test]
fn binary_file_error_recommends_only_tools_that_the_frontend_has() {
    let mut daemon = Daemon::start();
    daemon.write_file("data.bin", b"\0\x01\x02");
    let response = daemon.request("read_file", json!({"path": "data.bin"}));
    assert_contains(response.get_str("message"), "read_files_from_user_system");
    let environment = TestEnvironment::new();
    environment.write_file("data.bin", b"\0\x01\x02");
    let message = McpClient::start(&environment, &[]).call_err("read_file", json!({"path": "data.bin"}));
    assert!(!message.contains("read_files_from_user_system"), "{message}");
}
