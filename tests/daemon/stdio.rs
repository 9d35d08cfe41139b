//! `stdio`: the same messages as JSON lines.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

/// Runs `stdio` on `input`, and returns the messages that it prints.
pub fn run_stdio(environment: &TestEnvironment, flags: &[&str], input: impl AsRef<[u8]>) -> Vec<Value> {
    let file = File::open(environment.write_file(environment.root.join("input"), input)).unwrap();
    let output = environment.build_server_command("stdio", flags).stdin(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

#[test]
fn input_accepts_bom_and_crlf_and_errors_give_line_number() {
    let input =
        "\u{feff}{\"type\": \"ping\"}\r\n\r\n  \nnonsense\n[1]\n{\"type\": \"command\", \"command\": \"echo x\"}";
    let messages = run_stdio(&TestEnvironment::new(), &["--in-order"], input);
    let summary: Vec<_> = messages.iter().map(|message| json!([message["type"], message["line"]])).collect();
    assert_eq!(json!(summary), json!([["pong", null], ["error", 4], ["error", 5], ["result", null]]));
}

#[test]
fn in_order_waits_for_each_response() {
    let lines = [
        json!({"type": "command", "command": "sleep 0.1; echo one > file"}),
        json!({"type": "pty_start", "session_id": "s", "command": "sh"}),
        json!({"type": "pty_input", "session_id": "s", "command_id": "c", "data": "sleep 0.1; echo two >> file"}),
        json!({"type": "read_file", "path": "file", "line_numbers": false}),
    ];
    let messages = run_stdio(&TestEnvironment::new(), &["--in-order"], lines.map(|line| line.to_string()).join("\n"));
    assert_eq!(messages.iter().rfind(|message| message["type"] == "fs_result").unwrap()["content"], "one\ntwo\n");
}

#[test]
fn all_requests_complete_at_eof_without_busy_errors() {
    let line = |number| json!({"type": "append_file", "request_id": number, "path": "file", "content": "x"});
    let stat = |number| json!({"type": "stat_file", "request_id": number, "path": "file"});
    let input: String = (0..3000).map(|n| format!("{}\n", if n % 100 == 0 { line(n) } else { stat(n) })).collect();
    let messages = run_stdio(&TestEnvironment::new(), &[], input);
    assert_eq!(messages.len(), 3000);
    for message in messages.into_iter().map(ResponseExt::expect_success).filter(|message| message["exists"] == true) {
        assert!(message["size"].as_u64() > Some(message["request_id"].as_u64().unwrap() / 100), "{message}");
    }
}

#[test]
fn pipe_is_served_line_by_line_and_eof_closes_sessions() {
    let environment = TestEnvironment::new();
    let mut command = environment.build_server_command("stdio", &[]);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut input, mut output) = (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()));
    let start = json!({"type": "pty_start", "session_id": "s", "command": "echo $$ > shell; exec sleep 600"});
    writeln!(input, "{start}").unwrap();
    assert!((&mut output).lines().next().unwrap().unwrap().contains("pty_started"));
    let shell = environment.wait_for_line("shell");
    drop(input);
    assert!(process.wait().unwrap().success() && !is_alive(&shell));
}
