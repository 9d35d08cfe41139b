//! One-off commands, and the secrets that are forwarded to them.

use serde_json::json;

use crate::support::*;

#[test]
fn command_returns_stdout_stderr_and_exit_code_or_signal() {
    let mut daemon = Daemon::start();
    let result = daemon.run_command("pwd; cat; echo oops >&2; exit 3");
    assert_eq!(result.get_str("stdout").trim_end(), daemon.workspace.to_str().unwrap());
    assert_eq!((result.get_str("stderr"), &result["exit_code"]), ("oops\n", &json!(3)));
    assert_eq!(daemon.run_command("kill -TERM $$")["exit_code"], -15);
    assert_eq!(daemon.run_command(r"printf 'a\377b'")["stdout"], "a\u{fffd}b");
}

#[test]
fn child_has_own_session_default_signals_and_three_descriptors() {
    let mut daemon = Daemon::new();
    daemon.shell_prelude = Some("trap '' INT PIPE QUIT; exec 7</dev/null".into());
    let mut daemon = daemon.connect(&[]);
    let signals = daemon.run_command("exec grep -E 'Sig(Blk|Ign)' /proc/self/status");
    for line in signals.get_str("stdout").lines() {
        // libc reserves the signals from 32 upward.
        assert_eq!(u64::from_str_radix(&line[8..], 16).unwrap() as u32 & 0x7fff_ffff, 0, "{line}");
    }
    assert_eq!(daemon.run_command("ls /proc/$$/fd; true")["stdout"], "0\n1\n2\n");
    assert_eq!(daemon.run_command("read -r pid _ _ _ _ session _ </proc/$$/stat; [ $pid = $session ]")["exit_code"], 0);
}

#[test]
fn four_commands_run_concurrently() {
    let mut daemon = Daemon::start();
    // Each command exits only after all four have started.
    let barrier_command =
        |index| format!("touch {index}; until [ -e 0 -a -e 1 -a -e 2 -a -e 3 ]; do sleep 0.01; done; echo {index}");
    let patterns: Vec<_> =
        (0..4).map(|index| daemon.send_request("command", json!({"command": barrier_command(index)}))).collect();
    for (index, pattern) in patterns.into_iter().enumerate() {
        assert_eq!(daemon.wait_for_message(pattern)["stdout"], format!("{index}\n"));
    }
}

#[test]
fn output_of_200_mb_uses_constant_memory_and_keeps_tail() {
    let mut daemon = Daemon::start();
    daemon.run_command("head -c 3000000 /dev/zero");
    let peak_before = daemon.read_proc_status("VmHWM");
    let result = daemon.run_command("echo first; head -c 200000000 /dev/zero; echo last");
    let (head, rest) = result.get_str("stdout").split_once("\n... [").unwrap();
    let (omitted, tail) = rest.split_once(" bytes of output omitted] ...\n").unwrap();
    assert!(head.starts_with("first\n") && tail.ends_with("\0last\n"));
    assert_eq!((head.len(), tail.len(), omitted.parse()), (10_240, 40_960, Ok(200_000_011 - 51_200)));
    assert!(daemon.read_proc_status("VmHWM") < peak_before + 20_000);
}

#[test]
fn output_tail_is_exact_for_any_length() {
    let mut daemon = Daemon::start();
    for count in [10_000, 10_400, 170_000, 500_000, 1_500_000] {
        let full_output: String = (1..=count).map(|number| format!("{number}\n")).collect();
        let result = daemon.run_command(&format!("seq {count}"));
        let expected = match full_output.len().checked_sub(51_200) {
            None | Some(0) => full_output,
            Some(omitted) => {
                format!(
                    "{}\n... [{omitted} bytes of output omitted] ...\n{}",
                    &full_output[..10_240],
                    &full_output[omitted + 10_240..]
                )
            }
        };
        assert!(result["stdout"] == expected, "seq {count}");
    }
}

#[test]
fn truncation_does_not_split_utf8_characters() {
    let mut daemon = Daemon::start();
    for padding in ["", "x", "xx"] {
        daemon.write_file("text", format!("{padding}{}{padding}", "€".repeat(50_000)));
        let result = daemon.run_command("cat text");
        assert!(result.get_str("stdout").contains("omitted") && !result.get_str("stdout").contains('\u{fffd}'));
    }
}

#[test]
fn timeout_keeps_output_and_kills_process_group() {
    let mut daemon = Daemon::start();
    let command = "echo so far; echo warned >&2; sleep 600 & echo $! > job; wait";
    let result = daemon.request("command", json!({"command": command, "timeout_sec": 2}));
    assert_eq!((result.get_str("stdout"), &result["exit_code"]), ("so far\n", &json!(-1)));
    let lines: Vec<_> = result.get_str("stderr").lines().collect();
    assert!(lines[0] == "warned" && lines[1].contains("timed out") && lines[1].contains("session_id"), "{lines:?}");
    wait_for_process_exit(&daemon.read_file("job"));
}

#[test]
fn background_job_does_not_delay_response_and_can_still_write() {
    let mut daemon = Daemon::start();
    let job = "(until [ -e go ]; do sleep 0.01; done; head -c 5000000 /dev/zero && echo lived > done) & echo started";
    assert_eq!(daemon.run_command(job)["stdout"], "started\n");
    daemon.write_file("go", "");
    assert_eq!(daemon.wait_for_line("done"), "lived\n");
}

#[test]
fn command_longer_than_argument_limit_runs() {
    let mut daemon = Daemon::start();
    let result = daemon.run_command(&format!("wc -c <<'END'\n{}\nEND\ncat; exit 4", "$'\"".repeat(200_000)));
    assert_eq!((result.get_str("stdout").trim(), &result["exit_code"]), ("600001", &json!(4)));
}

#[test]
fn only_non_terminating_commands_are_rejected() {
    let mut daemon = Daemon::start();
    for command in ["vim notes", "top", "tail -f log", "ping localhost", "python3", "/usr/bin/node"] {
        let result = daemon.run_command(command);
        assert!(result["exit_code"] == 1 && result.get_str("stderr").contains("interactive=true"), "{command}");
    }
    for command in ["echo vim", "echo 1 | tail -f", "tail -n 1 /dev/null", "true && echo top"] {
        assert_eq!(daemon.run_command(command)["exit_code"], 0, "{command}");
    }
}

#[test]
fn secrets_are_passed_to_one_command_and_redacted_in_every_encoding() {
    let mut daemon = Daemon::start();
    let env = json!({
        "AUTH": "Bearer abcdef123456",
        "URL": "postgres://app:p%40ssword@db/main",
        "KEY": r#"{"private_key": "line one of the key\nline two"}"#,
        "SHORT": "abc",
        "not a name": "dropped",
    });
    let command = r#"echo "$AUTH" abcdef123456 p%40ssword p@ssword $SHORT; printf 'line one of the key\nline two' >&2"#;
    let result = daemon.request("command", json!({"command": command, "env": env}));
    assert_eq!((result.get_str("stdout"), result.get_str("stderr")), ("[AUTH] [AUTH] [URL] [URL] abc\n", "[KEY]"));
    assert_eq!(daemon.run_command("echo \"<$AUTH>\"")["stdout"], "<>\n");
}

#[test]
fn secret_is_redacted_across_reads_and_at_truncation() {
    let mut daemon = Daemon::start();
    let command = r#"printf QQQQ; sleep 0.05; printf 'ZZZZ'; yes "$S" | head -n 300000"#;
    let result = daemon.request("command", json!({"command": command, "env": {"S": "QQQQZZZZ"}}));
    assert!(result.get_str("stdout").starts_with("[S][S]\n") && !result.get_str("stdout").contains(['Q', 'Z']));
}

#[test]
fn secret_split_by_ansi_sequences_is_redacted() {
    let mut daemon = Daemon::start();
    let command = r"printf '\033[31m%s\033[m\033[K%s\n' ${KEY%_*} _${KEY#*_} >&2; exit 1";
    let response = daemon.request("command", json!({"command": command, "env": {"KEY": "key_abcdef123456"}}));
    assert_eq!(response["stderr"], "[KEY]\n");
    assert!(!daemon.wait_for_log("exit 1: ").contains("abcdef"));
}

#[test]
fn project_script_named_like_non_terminating_command_runs() {
    let mut daemon = Daemon::start();
    daemon.write_file_with_mode("watch", "#!/bin/sh\necho built\n", 0o755);
    assert_eq!(daemon.run_command("./watch build")["stdout"], "built\n");
}
