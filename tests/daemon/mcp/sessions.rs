//! The session tools.

use serde_json::json;

use super::client::{McpClient, assert_contains};
use crate::support::{TestEnvironment, is_alive, wait_for_process_exit, wait_until};

#[test]
fn session_keeps_state_and_returns_only_command_output() {
    let environment = TestEnvironment::new();
    environment.write_file("sub/a", "");
    let mut client = McpClient::start(&environment, &[]);
    let first = client.call_ok("session_run", json!({"command": "cd sub; word=kept; PS1='prompt> '"}));
    assert_eq!(first, "[New session \"main\", in the workspace.]\n[exit 0]");
    let script = "printf '\\033[32m%s\\033[0m\\n' $word\nls\n(exit 4)";
    assert_eq!(client.call_err("session_run", json!({"command": script})), "kept\na\n[exit 4]");
    assert_eq!(client.call_ok("session_read", json!({})), "[exit 4]");
    assert_contains(&client.call_ok("session_run", json!({"command": "ls", "session_id": "other"})), "\nsub\n[exit 0]");

    assert_contains(&client.call_err("session_run", json!({"command": "exit 7"})), "The shell has ended, with exit 7.");
    assert_contains(&client.call_ok("session_run", json!({"command": "echo \"<$word>\""})), "in the workspace.]\n<>\n");
}

#[test]
fn running_command_supports_read_input_and_interrupt() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let script = "echo > began; printf 'Name: '; read name; echo \"Hi $name\"";
    let mut output = client.call_ok("session_run", json!({"command": script, "wait_sec": 0}));
    assert_contains(&output, "[Still running");
    assert_contains(&client.call_err("session_run", json!({"command": "true"})), "is still running `echo > began;");
    wait_until("the prompt", || {
        output += &client.call_ok("session_read", json!({"wait_sec": 0.01}));
        output.contains("Name:").then_some(())
    });
    let rest = client.call_ok("session_type", json!({"text": "Ada\n"})) + &client.call_ok("session_read", json!({}));
    assert!(rest.matches("Hi Ada").count() == 1 && rest.ends_with("[exit 0]"), "{rest}");
    assert_contains(&client.call_err("session_type", json!({"text": "touch typed\n"})), "Nothing was typed");

    let run =
        client.start_call("session_run", json!({"command": "sh -c 'echo $$ > pid; exec sleep 1000'", "wait_sec": 999}));
    let pid = environment.wait_for_line("pid");
    assert_contains(&client.call_ok("session_interrupt", json!({"wait_sec": 60})), "[exit 130]");
    assert_contains(&client.wait_for_result(run).unwrap_err(), "[exit 130]");
    assert!(!is_alive(&pid) && !environment.workspace.join("typed").exists());
}

#[test]
fn sessions_work_without_bash_or_landlock() {
    let mut environment = TestEnvironment::new();
    let bin_directory = environment.workspace.join("bin");
    std::fs::create_dir(&bin_directory).unwrap();
    std::os::unix::fs::symlink("/bin/sh", bin_directory.join("sh")).unwrap();
    environment.env_vars.insert("PATH", bin_directory.into());
    let mut client = McpClient::start(&environment, &["--sandbox", "text"]);
    client.call_ok("session_run", json!({"command": "word=kept"}));
    assert_eq!(client.call_ok("session_run", json!({"command": "echo $word"})), "kept\n[exit 0]");
}

#[test]
fn close_kills_jobs_and_completes_pending_calls() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let run = client.start_call("session_run", json!({"command": "sleep 1000 & echo $! > pid; wait", "wait_sec": 999}));
    let pid = environment.wait_for_line("pid");
    assert_contains(&client.call_ok("session_close", json!({})), "closed");
    assert_contains(&client.wait_for_result(run).unwrap(), "closed");
    wait_for_process_exit(&pid);
    assert_contains(&client.call_err("session_read", json!({})), "There is no session \"main\"");
}

#[test]
fn session_limit_evicts_only_idle_sessions() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &["--max-sessions", "1"]);
    client.call_ok("session_run", json!({"command": "true", "session_id": "idle"}));
    client.call_ok("session_run", json!({"command": "sleep 1000", "session_id": "busy", "wait_sec": 0}));
    assert_contains(&client.call_err("session_read", json!({"session_id": "idle"})), "closed to make room");
    assert_contains(&client.call_err("session_run", json!({"command": "true"})), "All 1 sessions are running commands");
    assert_contains(&client.call_ok("session_read", json!({"session_id": "busy", "wait_sec": 0})), "Still running");
}

#[test]
fn unread_input_is_not_executed_by_shell() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let command = "read _; until [ -e go ]; do sleep 0.01; done";
    client.call_ok("session_run", json!({"command": command, "wait_sec": 0}));
    client.call_ok("session_type", json!({"text": "read\ntouch made\nit's\n", "wait_sec": 60}));
    client.call_ok("command", json!({"command": "touch go"}));
    client.call_ok("session_read", json!({}));
    assert!(client.call_ok("session_run", json!({"command": "[ ! -e made ]"})).ends_with("[exit 0]"));
}
