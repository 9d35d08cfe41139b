//! Input just above each limit, with the runtime's memory capped.

use std::fs::File;

use serde_json::{Value, json};

use crate::stdio::run_stdio;
use crate::support::*;

/// Starts a runtime with resource limits that allow for the thread stacks and the 1 GB that the static build's
/// allocator reserves.
fn start_with_resource_limits() -> Daemon {
    let mut daemon = Daemon::new();
    daemon.shell_prelude = Some("ulimit -d 1300000; ulimit -t 60".into());
    let daemon = daemon.connect(&[]);
    daemon.write_file("file.py", "def name():\n    return name\n".repeat(20));
    daemon
}

fn get_error_message(response: &Value) -> Option<&str> {
    match response["success"].as_bool() {
        Some(success) => response["message"].as_str().filter(|_| !success),
        None => response["stderr"].as_str().filter(|_| response["exit_code"] != 0),
    }
}

/// Returns each numeric field in `docs/requests.md` as a pair of request type and field name.
fn list_numeric_fields() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("../../docs/requests.md").split("\n## ").flat_map(|section| {
        let numeric = section.lines().filter(|row| row.contains("` | integer |") || row.contains("` | number |"));
        numeric.map(|row| (section.lines().next().unwrap(), row.split('`').nth(1).unwrap()))
    })
}

#[test]
fn any_number_in_any_field_is_accepted_or_rejected_by_field_name() {
    let mut daemon = start_with_resource_limits();
    let is_testable = |kind: &str| !kind.starts_with("pty_") && kind != "interactive";
    let is_built = |kind: &str| cfg!(feature = "analysis") || !kind.starts_with("get_") && kind != "find_similar";
    let fields: Vec<_> = list_numeric_fields().filter(|(kind, _)| is_testable(kind) && is_built(kind)).collect();
    assert!(fields.len() > 25);
    for (kind, field) in fields {
        let modes = if kind == "read_file" { &["full", "range", "head", "tail", "chunk", "grep"][..] } else { &[""] };
        for mode in modes {
            let path = if kind == "list_dir" { "." } else { "file.py" };
            let mut request_with_value = |number: Value| {
                let mut request = json!({
                    "path": path, "root_path": ".", "file_path": path, "definition_file": path, "mode": mode,
                    "query": "name", "pattern": "name", "symbol": "name", "symbol_name": "name", "command": "true",
                    "old_text": "name", "new_text": "name", "lines": [], "new_lines": [], "ops": [], "num_lines": 1,
                    "start_line": 1, "end_line": 1, "line_number": 1, "definition_line": 1,
                });
                request[field] = number;
                daemon.write_file("file.py", "def name():\n    return name\n".repeat(20));
                get_error_message(&daemon.request(kind, request)).unwrap_or_default().to_owned()
            };
            for invalid in [json!(-1), json!("many"), json!([1])] {
                assert!(request_with_value(invalid).contains(field), "{kind} {field}");
            }
            for extreme in [json!(0), json!(0.5), json!(i64::MAX), json!(1u64 << 63), json!(1e300)] {
                let error_message = request_with_value(extreme.clone());
                assert!(!error_message.contains("bug"), "{kind} {field} {extreme}: {error_message}");
            }
        }
    }
    assert!(daemon.read_proc_status("VmHWM") < 200_000);
}

#[test]
fn input_above_limit_is_rejected_and_error_states_limit() {
    let mut daemon = start_with_resource_limits();
    File::create(daemon.workspace.join("huge")).unwrap().set_len((256 << 20) + 1).unwrap();
    daemon.write_file("letters", "x".repeat(100_000));
    let search = |query: String| json!({"path": "file.py", "query": query, "is_regex": true});
    let many_fields: Value = (0..1001).map(|number| (number.to_string(), json!(1))).collect();
    let growth = json!({"path": "letters", "old_text": "x", "new_text": "y".repeat(5400), "replace_all": true});
    for (kind, fields, expected) in [
        ("stat_file", json!({"path": "x".repeat(4097)}), "4096"),
        ("search_in_file", search("x".repeat(65_537)), "65536"),
        ("search_in_file", search(r"(\w{1000}){1000}".into()), "limit"),
        ("search_in_file", search("(".repeat(30_000) + &")".repeat(30_000)), "nest"),
        ("search_in_file", json!({"path": "file.py", "query": "x", "max_matches": 1u64 << 63}), "2^63"),
        ("insert_at_line", json!({"path": "huge", "line_number": 1, "lines": []}), "256 MiB"),
        ("replace_in_file", growth, "512 MiB"),
        ("batch", json!({"ops": vec![json!({}); 51], "max_ops": 1000}), "50"),
        ("batch", json!({"ops": [{"operation": "mkdir", "payload": many_fields}]}), "1000"),
    ] {
        let response = daemon.request(kind, fields);
        assert!(response.to_string().contains(expected) && response["success"] == false, "{expected}: {response:.600}");
    }
    for _ in 0..256 {
        daemon.request("file_write_start", json!({"path": "chunked"})).expect_success();
    }
    assert!(daemon.request("file_write_start", json!({"path": "chunked"})).expect_error().contains("256"));
    assert!(daemon.read_proc_status("VmHWM") < 300_000);
}

#[test]
fn oversized_response_is_truncated_and_flagged() {
    let mut daemon = start_with_resource_limits();
    daemon.write_file("wide.md", format!("{}\n", "\u{1}".repeat(1999)).repeat(990));
    let unlimited_fields = json!({"path": "wide.md", "root_path": ".", "query": "\u{1}", "context_lines": i64::MAX,
                            "max_matches": i64::MAX, "max_matches_per_file": i64::MAX, "max_chars": i64::MAX});
    for kind in ["search_in_file", "search_in_files", "read_file"] {
        assert_eq!(daemon.request(kind, unlimited_fields.clone()).expect_success()["truncated"], true, "{kind}");
    }
    let ops = vec![json!({"operation": "read_file", "payload": unlimited_fields}); 50];
    assert_eq!(daemon.request("batch", json!({"ops": ops}))["executed_ops"], 50);
    assert!(daemon.read_proc_status("VmHWM") < 300_000);
}

#[test]
fn session_rejects_invalid_size_and_excess_queued_input() {
    let mut daemon = start_with_resource_limits();
    for columns in [json!(0), json!(65_536), json!(-1)] {
        daemon.send(json!({"type": "pty_start", "session_id": "s", "cols": columns}));
        assert!(daemon.wait_for_message(json!({"type": "pty_error"})).get_str("error").contains("cols"));
    }
    let session = daemon.open_session(BASH);
    let last = (0..257).map(|_| daemon.start_in_session(&session, "sleep 600")).last().unwrap();
    assert_eq!(daemon.wait_for_message(last)["exit_code"], 1);
    assert!(daemon.take_output(&session).contains("256 commands"));
    let non_reading_session = daemon.open_session("stty raw -echo; echo ready; sleep 600");
    daemon.wait_for_output(&non_reading_session, "ready");
    for _ in 0..4 {
        daemon.send_input(&non_reading_session, &"x".repeat(9 << 20));
    }
    assert!(daemon.wait_for_message(json!({"type": "pty_error"})).get_str("error").contains("32 MiB"));
}

#[test]
fn oversized_line_or_request_id_fails_only_that_request() {
    let ping = |id: usize, padding: usize| json!({"type": "ping", "request_id": "x".repeat(id), "padding": " ".repeat(padding)});
    let input = [ping(1, 10 << 20), ping(4097, 0), ping(1, (10 << 20) - 100)].map(|line| line.to_string()).join("\n");
    let messages = run_stdio(&TestEnvironment::new(), &["--in-order"], input);
    assert!(messages[0].get_str("message").contains("10 MiB") && messages[1].get_str("message").contains("4096"));
    assert_eq!(messages[2]["type"], "pong");
}
