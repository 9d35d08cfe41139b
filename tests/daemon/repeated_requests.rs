//! Requests that the backend repeats after a reconnect, and messages that repeat their fields.

use serde_json::json;

use crate::support::*;

#[test]
fn unacknowledged_request_runs_once_across_reconnects() {
    let mut daemon = Daemon::start();
    let request = json!({"type": "append_file", "request_id": "1", "path": "log", "content": "once\n"});
    daemon.send(request.clone());
    daemon.wait_for_line("log");
    for _ in 0..2 {
        daemon.drop_connection();
        daemon.accept();
        daemon.send(request.clone());
    }
    daemon.wait_for_message(json!({"request_id": "1"})).expect_success();
    daemon.request("stat_file", json!({"path": "log"}));
    assert_eq!(daemon.read_file("log"), "once\n");
}

#[test]
fn running_commands_are_not_started_again() {
    let mut daemon = Daemon::start();
    let session_id = daemon.open_session("bash");
    let script = |name| format!("echo once >> {name}; until [ -e proceed ]; do sleep 0.05; done");
    let requests = [
        json!({"type": "command", "request_id": "1", "command": script("one-off")}),
        json!({"type": "pty_input", "session_id": session_id, "command_id": "2", "data": script("tracked")}),
    ];
    for request in &requests {
        daemon.send(request.clone());
    }
    daemon.wait_for_line("one-off");
    daemon.wait_for_line("tracked");
    daemon.drop_connection();
    daemon.accept();
    for request in requests {
        daemon.send(request);
    }
    daemon.request("write_file", json!({"path": "proceed", "content": ""})).expect_success();
    daemon.wait_for_message(json!({"request_id": "1"}));
    assert_eq!(daemon.wait_for_message(json!({"command_id": "2"}))["exit_code"], 0);
    assert_eq!(daemon.run_in_session(&session_id, "true").1, 0);
    assert_eq!([daemon.read_file("one-off"), daemon.read_file("tracked")], ["once\n"; 2]);
}

#[test]
fn request_id_can_be_reused() {
    let mut daemon = Daemon::start();
    let append_line = |daemon: &mut Daemon, content: &str| {
        daemon.send(json!({"type": "append_file", "request_id": "1", "path": "log", "content": content}));
        daemon.wait_for_message(json!({"request_id": "1"})).expect_success();
    };
    append_line(&mut daemon, "a\n");
    append_line(&mut daemon, "a\n");
    daemon.drop_connection();
    daemon.accept();
    append_line(&mut daemon, "b\n");
    daemon.request("stat_file", json!({"path": "log"}));
    assert_eq!(daemon.read_file("log"), "a\na\nb\n");
}

#[test]
fn repeated_null_fields_count_against_the_field_limit() {
    let mut daemon = Daemon::start();
    let fields = r#""unknown":null,"#.repeat(2_000);
    daemon.send_text(format!(r#"{{"type":"stat_file",{fields}"path":".","request_id":"1"}}"#));
    let response = daemon.wait_for_message(json!({"request_id": "1"}));
    assert!(response["success"] == false && response.get_str("message").contains("1000 fields"), "{response}");
}
