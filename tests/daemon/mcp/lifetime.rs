//! Concurrent calls, cancellation and EOF on stdin.

use serde_json::json;

use super::client::{McpClient, assert_contains};
use crate::support::{TestEnvironment, is_alive, wait_for_process_exit, wait_until};

#[test]
fn calls_run_concurrently_and_observe_earlier_writes() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let script = json!({"command": "echo >> waits; until [ -e go ]; do sleep 0.01; done; cat go"});
    let pending_ids = ["command", "session_run"].map(|tool| client.start_call(tool, script.clone()));
    wait_until("both commands", || (environment.wait_for_line("waits").len() == 2).then_some(()));
    client.start_call("write_file", json!({"path": "go", "content": "now"}));
    // More than the capacity of the pool's queue.
    let reads: Vec<_> = (0..3000).map(|_| client.start_call("read_file", json!({"path": "go"}))).collect();
    for id in reads {
        assert_eq!(client.wait_for_result(id).unwrap(), "1│now");
    }
    for id in pending_ids {
        let output = client.wait_for_result(id).unwrap();
        assert!(output.lines().any(|line| line == "now") && output.ends_with("[exit 0]"), "{output}");
    }
}

#[test]
fn cancel_kills_command_that_ignores_signals_and_sends_no_response() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    client.call_ok("session_run", json!({"command": "word=kept"}));
    for (tool, timeout_field) in [("command", "timeout_sec"), ("session_run", "wait_sec")] {
        let script = format!("sh -c 'trap \"\" INT TERM; echo $$ > {tool}; exec sleep 1000'; touch went-on");
        let id = client.start_call(tool, json!({"command": script, timeout_field: 999}));
        let pid = environment.wait_for_line(tool);
        client.cancel(id);
        assert_eq!(client.call_ok("session_run", json!({"command": "echo $word"})), "kept\n[exit 0]");
        wait_for_process_exit(&pid);
    }
    assert!(client.finish().1.is_empty() && !environment.workspace.join("went-on").exists());
}

#[test]
fn cancelling_session_read_keeps_command_and_output() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let script = "until [ -e go ]; do sleep 0.01; done; echo finished";
    client.call_ok("session_run", json!({"command": script, "wait_sec": 0}));
    let read = client.start_call("session_read", json!({"wait_sec": 999}));
    client.cancel(read);
    client.call_ok("mkdir", json!({"path": "go"}));
    assert_eq!(client.call_ok("session_read", json!({})), "finished\n[exit 0]");
}

#[test]
fn cancelling_search_frees_its_thread() {
    let environment = TestEnvironment::new();
    let large = environment.write_file("large/0", "some text on a line\n".repeat(1_000_000));
    // A terabyte to read, so that the search cannot finish within `TEST_TIMEOUT`.
    for directory in 0..100 {
        std::fs::create_dir(environment.workspace.join(format!("large/d{directory}"))).unwrap();
        for file in 0..500 {
            std::os::unix::fs::symlink(&large, environment.workspace.join(format!("large/d{directory}/{file}")))
                .unwrap();
        }
    }
    environment.write_file("small", "needle\n");
    let mut client = McpClient::start(&environment, &["--search-threads", "1"]);
    let io = format!("/proc/{}/io", client.server.id());
    let search = client.start_call("search_in_files", json!({"root_path": "large", "query": "needle"}));
    wait_until("the search's start", || {
        let Ok(counts) = std::fs::read_to_string(&io) else { return Some(()) };
        (counts.split_whitespace().nth(1)?.parse::<u64>().ok()? > 10_000_000).then_some(())
    });
    client.cancel(search);
    assert_contains(&client.call_ok("search_in_file", json!({"path": "small", "query": "needle"})), "small:1:");
    assert!(client.finish().1.is_empty());
}

#[test]
fn full_command_queue_rejects_calls_and_cancel_still_works() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &["--command-threads", "1"]);
    let script = json!({"command": "echo >> began; sleep 1000", "timeout_sec": 999});
    let ids: Vec<_> = (0..200).map(|_| client.start_call("command", script.clone())).collect();
    for &id in ids[33..].iter() {
        assert_contains(&client.wait_for_result(id).unwrap_err(), "32 commands are waiting");
    }
    environment.wait_for_line("began");
    for &id in ids[..33].iter().rev() {
        client.cancel(id);
    }
    assert!(client.finish().1.is_empty());
    assert_eq!(environment.read_file("began"), "\n");
}

#[test]
fn eof_kills_children_and_completes_pending_writes() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    client.call_ok("command", json!({"command": "sleep 1000 & echo $! > left"}));
    client.call_ok("session_run", json!({"command": "sleep 1000 & echo $! > job", "session_id": "idle"}));
    client.start_call("command", json!({"command": "echo $$ > command; exec sleep 1000", "timeout_sec": 999}));
    client.start_call("session_run", json!({"command": "sh -c 'echo $$ > session; exec sleep 1000'", "wait_sec": 999}));
    let pids = ["left", "job", "command", "session"].map(|name| environment.wait_for_line(name));
    let appends: Vec<_> =
        (0..20).map(|_| client.start_call("append_file", json!({"path": "a", "content": "x"}))).collect();
    client.close_stdin();
    for id in appends {
        client.wait_for_result(id).unwrap();
    }
    assert!(client.finish().0.success());
    assert!(!pids.iter().any(|pid| is_alive(pid)));
    assert_eq!(environment.read_file("a"), "x".repeat(20));
}
