//! When a session call returns, and what it collects.

use serde_json::json;

use super::client::{McpClient, assert_contains};
use super::commands::find_output_path;
use crate::support::{TestEnvironment, can_run_command};

/// Exceeds the test timeout, so a call that returns has met another condition.
const LONG_WAIT_SECONDS: u32 = 9999;

fn run(client: &mut McpClient, session_id: &str, command: &str) -> String {
    client.call_ok("session_run", json!({"command": command, "session_id": session_id, "wait_sec": LONG_WAIT_SECONDS}))
}

#[test]
fn wait_for_matches_rendered_output() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let command = r"printf 'port \033[1m8080\033[0m\n'; sleep 600";
    let arguments = json!({"command": command, "wait_for": r"^port \d+$", "wait_sec": LONG_WAIT_SECONDS});
    assert_contains(&client.call_ok("session_run", arguments), "port 8080\n[Still running");
    assert_contains(&client.call_err("session_read", json!({"wait_for": "("})), "`wait_for`");
}

#[test]
fn wait_for_finds_unread_output_that_has_been_saved() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let command = "until [ -e go ]; do sleep 0.01; done; seq 50000; echo READY; seq 50000; echo > printed; sleep 600";
    client.call_ok("session_run", json!({"command": command, "wait_sec": 0}));
    environment.write_file("go", "");
    environment.wait_for_line("printed");
    let result = client.call_ok("session_read", json!({"wait_for": "READY", "wait_sec": LONG_WAIT_SECONDS}));
    assert_contains(&environment.read_file(find_output_path(&result)), "\n50000\nREADY\n1\n");
}

#[test]
fn long_session_output_is_saved_whole() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let result = client.call_err("session_run", json!({"command": "seq 200000; false"}));
    assert!(result.len() <= 10_000 && result.ends_with("200000\n[exit 1]"), "{result}");
    let expected: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(environment.read_file(find_output_path(&result)) == expected);
}

#[test]
fn call_returns_when_the_program_blocks_on_the_terminal() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    for command in ["read -r line", "cat", "cat /dev/tty | cat", "python3 -q", "node", "bash --norc"] {
        if command.starts_with("read") || can_run_command(&format!("{command} < /dev/null")) {
            assert_contains(&run(&mut client, command, command), "waiting for input");
        }
    }
}

#[test]
fn call_keeps_waiting_for_a_program_that_blocks_on_something_else() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    for command in ["sleep 0.7 | cat", "stty raw; sleep 0.7; stty sane", "read -r line < <(sleep 0.7; echo)"] {
        assert!(run(&mut client, "main", command).ends_with("[exit 0]"), "{command}");
    }
}

#[test]
fn full_screen_program_is_returned_as_its_screen() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let command = r"echo before; printf '\033[?1049h\033[Hold\033[3;2Hstatus\033[Hnew'; read -rs
        printf '\033[3;2Hedited\033[?1049lafter\n'";
    assert_contains(&run(&mut client, "main", command), "before\n[screen]\nnew\n\n status\n[Still running");
    let result =
        client.call_ok("session_type", json!({"text": "\n", "wait_for": "never", "wait_sec": LONG_WAIT_SECONDS}));
    assert_eq!(result, "new\n\n edited\nafter\n[exit 0]");
}

#[test]
fn lines_are_kept_after_cursor_addressing() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    run(&mut client, "main", "true");
    let expected: String = (1..=500).map(|number| format!("{number}\n")).collect();
    for sequence in [r"\033[H\033[2J", r"\033[2;1H"] {
        assert_eq!(run(&mut client, "main", &format!("printf '{sequence}'; seq 500")), format!("{expected}[exit 0]"));
    }
}

#[test]
fn session_list_shows_command_age_and_status() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    assert_eq!(client.call_ok("session_list", json!({})), "No sessions.");
    client.call_err("session_run", json!({"command": "(exit 3)"}));
    client.call_ok("session_run", json!({"command": "sleep 600", "session_id": "server", "wait_sec": 0}));
    let list = client.call_ok("session_list", json!({}));
    assert!(list.starts_with("main: exit 3, age ") && list.contains(" s: (exit 3)\nserver: running, age "), "{list}");
}

#[test]
fn shell_at_its_prompt_is_not_taken_for_a_waiting_program() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    // Each command ends at about the time of the first probe.
    for tenths_of_millisecond in (340..420).step_by(2) {
        assert!(run(&mut client, "main", &format!("sleep 0.0{tenths_of_millisecond}")).ends_with("[exit 0]"));
    }
}

#[test]
fn inherited_password_is_masked_in_session_output() {
    let mut environment = TestEnvironment::new();
    environment.env_vars.insert("https_proxy", "http://user:hunter22@127.0.0.1:9".into());
    let mut client = McpClient::start(&environment, &[]);
    let result =
        run(&mut client, "main", "echo $https_proxy; echo $https_proxy | grep --color=always nter; printf hunt; read");
    assert_contains(&result, &format!("{0}{0}hunt\n[Still running", "http://[secret]@127.0.0.1:9\n"));
}

#[test]
fn sandbox_denial_in_a_session_is_explained() {
    let environment = TestEnvironment::new();
    environment.write_file(environment.home.join("notes.txt"), "private");
    let mut client = McpClient::start(&environment, &[]);
    assert_contains(&client.call_err("session_run", json!({"command": "cat ~/notes.txt"})), "--allow");
}
