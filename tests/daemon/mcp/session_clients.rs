//! Sessions that pass from one client of a daemon to another.

use serde_json::json;

use super::client::{McpClient, assert_contains};
use super::linger::RemoteHost;
use crate::support::wait_until;

/// The job keeps the daemon alive without a client.
const BACKGROUND_JOB: &str = "sleep 600 &";

#[test]
fn new_client_is_told_of_detached_sessions_and_controls_them() {
    let host = RemoteHost::new();
    let mut first = McpClient::start(&host.0, &[]);
    for session_id in ["prompt", "interrupted", "closed"] {
        let command = "read -r name; echo \"hello $name\"";
        first.call_ok("session_run", json!({"session_id": session_id, "command": command}));
    }
    first.finish();
    let mut second = McpClient::start(&host.0, &[]);
    let first_result = second.call_ok("list_dir", json!({}));
    assert!(["prompt", "interrupted", "closed"].iter().all(|name| first_result.contains(name)), "{first_result}");
    assert!(!second.call_ok("list_dir", json!({})).contains("prompt"));
    let arguments = json!({"session_id": "prompt", "text": "Ada\n", "wait_for": "never", "wait_sec": 600});
    assert!(second.call_ok("session_type", arguments).ends_with("hello Ada\n[exit 0]"));
    let arguments = json!({"session_id": "interrupted", "wait_sec": 600});
    assert_contains(&second.call_ok("session_interrupt", arguments), "[exit 130]");
    assert_contains(&second.call_ok("session_close", json!({"session_id": "closed"})), "is closed");
    assert!(!second.call_ok("session_list", json!({})).contains("closed"));
}

#[test]
fn adopted_shell_keeps_its_state_and_gets_the_new_environment() {
    let mut host = RemoteHost::new();
    for name in ["CHANGED", "OVERRIDDEN", "REMOVED"] {
        host.0.env_vars.insert(name, "old".into());
    }
    let mut first = McpClient::start(&host.0, &[]);
    first.call_ok("session_run", json!({"command": format!("OVERRIDDEN=own; {BACKGROUND_JOB}")}));
    first.finish();
    host.0.env_vars.remove("REMOVED");
    for name in ["CHANGED", "OVERRIDDEN", "NEW_TOKEN"] {
        host.0.env_vars.insert(name, "it's $(new)".into());
    }
    let command = r#"echo "<$CHANGED|$OVERRIDDEN|${REMOVED-unset}|${NEW_TOKEN-withheld}>""#;
    let result = McpClient::start(&host.0, &[]).call_ok("session_run", json!({"command": command}));
    assert_contains(&result, "<it's $(new)|own|unset|withheld>");
}

#[test]
fn output_is_replayed_until_its_client_makes_another_call() {
    let host = RemoteHost::new();
    let mut first = McpClient::start(&host.0, &[]);
    for session_id in ["confirmed", "unconfirmed"] {
        first.call_err("session_run", json!({"session_id": session_id, "command": "echo result; (exit 3)"}));
    }
    let mut second = McpClient::start(&host.0, &[]);
    second.call_ok("session_list", json!({}));
    assert_eq!(second.call_ok("session_read", json!({"session_id": "confirmed"})), "[exit 3]");
    let replay = second.call_ok("session_read", json!({"session_id": "unconfirmed"}));
    assert!(replay.contains("previous connection:]\nresult\n") && replay.ends_with("[exit 3]"), "{replay}");
}

#[test]
fn default_session_of_a_connected_client_needs_its_qualified_id() {
    let host = RemoteHost::new();
    let mut first = McpClient::start(&host.0, &[]);
    first.call_ok("session_run", json!({"command": "sleep 600", "wait_sec": 0}));
    let mut second = McpClient::start(&host.0, &[]);
    assert_contains(&second.call_err("session_close", json!({})), "main#1");
    assert_contains(
        &second.call_ok("session_interrupt", json!({"session_id": "main#1", "wait_sec": 600})),
        "[exit 130]",
    );
    assert_contains(&second.call_ok("session_run", json!({"command": "true"})), "[New session");
}

#[test]
fn idle_timeout_spares_a_session_with_a_background_job() {
    let host = RemoteHost::new();
    let mut client = McpClient::start(&host.0, &["--session-idle", "1"]);
    client.call_ok("session_run", json!({"session_id": "job", "command": BACKGROUND_JOB}));
    client.call_ok("session_run", json!({"session_id": "idle", "command": "true"}));
    let list = wait_until("the idle timeout", || {
        Some(client.call_ok("session_list", json!({}))).filter(|list| list.contains("idle: closed"))
    });
    assert_contains(&list, "job: exit 0");
}

#[test]
fn detached_session_is_not_evicted() {
    let host = RemoteHost::new();
    let flags = ["--max-sessions", "1"];
    let mut first = McpClient::start(&host.0, &flags);
    first.call_ok("session_run", json!({"session_id": "job", "command": BACKGROUND_JOB}));
    first.finish();
    let mut second = McpClient::start(&host.0, &flags);
    assert_contains(&second.call_err("session_run", json!({"command": "true"})), "other connections");
    second.call_ok("session_close", json!({"session_id": "job"}));
    second.call_ok("session_run", json!({"command": "true"}));
}
