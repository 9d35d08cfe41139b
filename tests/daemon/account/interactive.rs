//! Commands that read user input, from a terminal or through the terminal UI's files.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::mocks::*;
use crate::support::*;

/// Switches to the alternate screen, hides the cursor, and ignores every signal but SIGKILL.
const FULL_SCREEN: &str = r"trap '' INT TERM HUP; stty raw -echo; printf '\033[?1049h\033[?25l'; echo drawn$((1+1)); while :; do sleep 1; done";

fn start_on_terminal() -> (AccountFixture, MockTerminal) {
    let mut fixture = AccountFixture::new();
    let mut terminal = fixture.spawn_on_terminal("connect", &["--token", TOKEN]);
    fixture.accept();
    terminal.wait_for_output("Connected");
    (fixture, terminal)
}

#[track_caller]
fn assert_terminal_restored(terminal: &mut MockTerminal, end_marker: &str) {
    let displayed = terminal.wait_for_output(end_marker);
    assert!(
        displayed.contains("\x1b[?25h") && displayed.contains("\x1b[?1049l") && terminal.has_default_modes(),
        "{displayed:?}"
    );
}

#[test]
fn password_is_read_from_dev_tty_while_log_is_paused() {
    let (mut fixture, mut terminal) = start_on_terminal();
    terminal.respond_to_prompt("", "typed-too-early");
    terminal.wait_for_output("typed-too-early\r\n");
    let command =
        r#"exec </dev/tty; stty -echo; echo "word$((1+1))?" >/dev/tty; read word; echo "$word" > got; exit 4"#;
    let pattern = fixture.send_request("interactive", json!({"command": command}));
    terminal.wait_for_output("word2?");
    fixture.request("stat_file", json!({"path": "meanwhile"})).expect_success();
    terminal.send_input("open sésame\r");
    let response = fixture.wait_for_message(pattern);
    assert_eq!((response.get_str("stdout"), &response["exit_code"]), ("(interactive session completed)", &json!(4)));
    assert_eq!((fixture.read_file("got").as_str(), response.get_str("stderr")), ("open sésame\n", ""));
    let output_before_log = terminal.wait_for_output("stat_file");
    assert!(output_before_log.contains("\x1b[?25h") && !output_before_log.contains("1049l"), "{output_before_log:?}");
    assert!(terminal.has_default_modes() && !terminal.transcript.contains("sésame"));
}

#[test]
fn command_receives_window_size_and_ctrl_c() {
    let (mut fixture, mut terminal) = start_on_terminal();
    let command = r#"stty size; until [ "$(stty size)" = "50 70" ]; do sleep 0.02; done; echo resized$((1+1)); read x"#;
    let pattern = fixture.send_request("interactive", json!({"command": command}));
    terminal.wait_for_output("30 100");
    terminal.resize(70, 50);
    terminal.wait_for_output("resized2");
    terminal.send_input("\x03");
    assert!([json!(-2), json!(130)].contains(&fixture.wait_for_message(pattern)["exit_code"]));
    fixture.ping();
}

#[test]
fn custom_erase_character_works() {
    let mut fixture = AccountFixture::new();
    fixture.shell_prelude = Some("stty erase '^H'".into());
    let mut terminal = fixture.spawn_on_terminal("connect", &["--token", TOKEN]);
    fixture.accept();
    let pattern = fixture.send_request("interactive", json!({"command": "echo number$((1+1)); read n; exit $n"}));
    terminal.respond_to_prompt("number2", "9\x085");
    assert_eq!(fixture.wait_for_message(pattern)["exit_code"], 5);
}

#[test]
fn terminal_is_restored_after_full_screen_program_is_killed() {
    let (mut fixture, mut terminal) = start_on_terminal();
    let pattern = fixture.send_request("interactive", json!({"command": format!("echo $$ > pid; {FULL_SCREEN}")}));
    terminal.wait_for_output("drawn2");
    assert!(!terminal.has_default_modes());
    fixture.run_command("kill -KILL $(cat pid)");
    assert_eq!(fixture.wait_for_message(pattern)["exit_code"], -9);
    assert_terminal_restored(&mut terminal, "exit -9");
}

#[test]
fn terminal_is_restored_on_shutdown() {
    for signals in [&[Signal::TERM][..], &[Signal::TERM, Signal::HUP]] {
        let (mut fixture, mut terminal) = start_on_terminal();
        fixture.send_request("interactive", json!({"command": format!("echo $$ > pid; {FULL_SCREEN}")}));
        terminal.wait_for_output("drawn2");
        for &signal in signals.iter() {
            fixture.send_signal(signal);
        }
        assert!(fixture.wait_for_exit().success() && !is_alive(&fixture.read_file("pid")));
        assert_terminal_restored(&mut terminal, "Goodbye!");
    }
}

#[test]
fn timeout_applies_when_terminal_output_blocks() {
    let (mut fixture, terminal) = start_on_terminal();
    let response = fixture.request("interactive", json!({"command": "yes", "timeout_sec": 0.3}));
    assert!(
        response["exit_code"] == -1 && response.get_str("stderr").contains("timed out") && terminal.has_default_modes()
    );
}

#[test]
fn interactive_command_without_terminal_is_rejected() {
    let mut daemon = Daemon::start();
    let response = daemon.request("interactive", json!({"command": "touch ran"}));
    assert!(
        response["exit_code"] == 1
            && response.get_str("stderr").contains("terminal")
            && daemon.read_all_files().is_empty()
    );
}

/// The three control files, as the terminal UI uses them.
struct MockTerminalUi(PathBuf);

impl MockTerminalUi {
    /// Also gives the runtime a terminal, which it must not modify.
    fn start(flags: &[&str]) -> (AccountFixture, Self, MockTerminal) {
        let mut fixture = AccountFixture::new();
        let control = fixture.home.join(".kiwi/runtimes/control/c1");
        fixture
            .env_vars
            .extend([("KIWI_TUI_MANAGED", "Yes".into()), ("KIWI_RUNTIME_CONTROL_DIR", control.clone().into())]);
        let terminal = fixture.spawn_on_terminal("connect", &[&["--token", TOKEN], flags].concat());
        fixture.accept();
        (fixture, Self(control.join("interactive")), terminal)
    }

    fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap_or_default()
    }

    fn wait_for_output(&self, expected: &str) {
        wait_until(expected, || self.read_file("output.log").contains(expected).then_some(()));
    }

    fn append_input(&self, text: &str) {
        File::options().append(true).open(self.0.join("input.jsonl")).unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn read_status(&self) -> Value {
        serde_json::from_str(&self.read_file("status.json")).unwrap()
    }
}

#[test]
fn terminal_ui_sends_input_through_control_files() {
    let (mut fixture, ui, terminal) = MockTerminalUi::start(&[]);
    fixture.write_file(ui.0.join("input.jsonl"), "{\"type\": \"input\", \"data\": \"stale\\n\"}\n");
    let command = r#"stty size; read a; echo "got $a"; read b; echo "hi $b $KEY"; exit 4 # s3cret-value"#;
    let pattern = fixture.send_request("interactive", json!({"command": command, "env": {"KEY": "s3cret-value"}}));
    ui.wait_for_output("40 120");
    assert!(
        ui.read_status()["active"] == true
            && ui.read_status()["request_id"] == pattern["request_id"]
            && terminal.has_default_modes()
    );
    ui.append_input("not json\n{\"type\": \"input\", \"data\": \"one\\n\"}\r\n{\"type\": \"input\", \"da");
    ui.wait_for_output("got one");
    ui.append_input("ta\": \"Ada\\n\"}\n");
    let response = fixture.wait_for_message(pattern);
    assert!(response["exit_code"] == 4 && !response.to_string().contains("Ada"));
    let (output, status) = (ui.read_file("output.log"), ui.read_status());
    assert!(output.starts_with(&format!("$ {}\r\n40", command.replace("s3cret-value", "[KEY]"))));
    assert!(output.ends_with("hi Ada [KEY]\r\n") && !status.to_string().contains("s3cret"), "{output}");
    assert_eq!((&status["active"], &status["exit_code"], &status["error"]), (&json!(false), &json!(4), &Value::Null));
    assert!(status.get_str("started_at") <= status.get_str("ended_at") && ui.read_file("input.jsonl").is_empty());
    for name in ["input_path", "output_path"] {
        assert_eq!(fs::metadata(status.get_str(name)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn terminal_ui_interrupts_and_closes_one_command_at_a_time() {
    let (mut fixture, ui, _terminal) = MockTerminalUi::start(&["--command-threads", "1"]);
    let first =
        fixture.send_request("interactive", json!({"command": "trap 'exit 7' INT; echo first$((1+1)); read x"}));
    let second = fixture.send_request("interactive", json!({"command": FULL_SCREEN}));
    ui.wait_for_output("first2");
    assert_eq!(fixture.run_command("true")["exit_code"], 0);
    ui.append_input("{\"type\": \"interrupt\"}\n");
    assert_eq!(fixture.wait_for_message(first)["exit_code"], 7);
    ui.wait_for_output("drawn2");
    ui.append_input("{\"type\": \"close\"}\n");
    assert_eq!(fixture.wait_for_message(second)["exit_code"], -9);
}

#[test]
fn timeout_is_reported_to_terminal_ui() {
    let (mut fixture, ui, _terminal) = MockTerminalUi::start(&[]);
    let response = fixture.request("interactive", json!({"command": FULL_SCREEN, "timeout_sec": 1}));
    assert!(response["exit_code"] == -1 && response.get_str("stderr").contains("timed out"));
    assert_eq!(ui.read_status()["error"], "timeout_after_1s");
}

#[test]
fn shutdown_erases_typed_input() {
    let (mut fixture, ui, _terminal) = MockTerminalUi::start(&[]);
    fixture.send_request("interactive", json!({"command": "echo ready$((1+1)); read a; echo got$((1+1)); read b"}));
    ui.wait_for_output("ready2");
    ui.append_input("{\"type\": \"input\", \"data\": \"password\\n\"}\n");
    ui.wait_for_output("got2");
    fixture.send_signal(Signal::TERM);
    assert!(
        fixture.wait_for_exit().success()
            && ui.read_file("input.jsonl").is_empty()
            && ui.read_status()["active"] == false
    );
}

#[test]
fn interactive_command_is_sandboxed() {
    let (mut fixture, ui, _terminal) = MockTerminalUi::start(&[]);
    let file = fixture.write_file(fixture.outside.join("private"), "not for the agent");
    assert_ne!(fixture.request("interactive", json!({"command": format!("cat {}", file.display())}))["exit_code"], 0);
    assert!(!ui.read_file("output.log").contains("not for the agent"));
}
