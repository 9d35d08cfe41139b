//! Sessions and their tracked commands, in each shell that is installed.

use serde_json::json;

use crate::support::*;

fn for_each_shell(test: impl Fn(&mut Daemon, &str)) {
    let mut daemon = Daemon::start();
    for shell in [BASH, "dash", "zsh -f", "busybox ash"] {
        if has_program(shell.split(' ').next().unwrap()) {
            println!("in {shell}");
            let session = daemon.open_session(shell);
            // A banner may come before the first command, and only a prompt between later ones.
            daemon.run_in_session(&session, "true");
            test(&mut daemon, &session);
            daemon.send_session_control("pty_close", &session);
        }
    }
}

/// Runs a tracked command, and returns its exit code and its output after the first newline, which a prompt may
/// precede.
#[track_caller]
fn run_without_prompt(daemon: &mut Daemon, session: &str, command: &str) -> (String, i64) {
    let (output, status) = daemon.run_in_session(session, command);
    (output.split_once('\n').expect("an opening line break").1.into(), status)
}

#[test]
fn command_output_is_clean_and_shell_state_persists() {
    for_each_shell(|daemon, session| {
        let first = "mkdir -p deep; cd deep; word=kept; say() { echo \"$1\"; }; echo one; (exit 7)";
        assert_eq!(run_without_prompt(daemon, session, first), ("one\n".into(), 7));
        assert_eq!(run_without_prompt(daemon, session, "say \"$? $word ${PWD##*/}\""), ("7 kept deep\n".into(), 0));
    });
}

#[test]
fn long_command_and_heredoc_are_not_truncated() {
    for_each_shell(|daemon, session| {
        let long = "x".repeat(20_000);
        assert_eq!(run_without_prompt(daemon, session, &format!("echo {long}")), (format!("{long}\n"), 0));
        let body = "tab\there $HOME `date` !! \\n 'quoted'\n\n  last\n";
        assert_eq!(run_without_prompt(daemon, session, &format!("cat <<'END'\n{body}END")), (body.into(), 0));
    });
}

#[test]
fn long_multibyte_output_is_intact() {
    for_each_shell(|daemon, session| {
        daemon.write_file("text", format!("x{}", "é".repeat(50_000)));
        assert!(run_without_prompt(daemon, session, "cat text").0 == daemon.read_file("text"));
    });
}

#[test]
fn two_megabyte_line_is_intact() {
    let mut daemon = Daemon::start();
    let session = daemon.open_session(BASH);
    let (output, status) = run_without_prompt(&mut daemon, &session, "head -c 2000000 /dev/zero | tr '\\0' x");
    assert!(status == 0 && output == "x".repeat(2_000_000));
}

#[test]
fn completion_is_reported_after_any_shell_state_change() {
    for_each_shell(|daemon, session| {
        for failing in ["if then", "echo ${unset_name?}", "echo 'unclosed", "no-such-program"] {
            assert_ne!(daemon.run_in_session(session, failing).1, 0, "{failing}");
        }
        for succeeding in ["stty -echo", "PS1=; PROMPT_COMMAND=", "PATH=/nowhere", "set -u", "exec > file"] {
            assert_eq!(daemon.run_in_session(session, succeeding).1, 0, "{succeeding}");
        }
        assert_eq!(daemon.run_in_session(session, "echo redirected; (exit 5)").1, 5);
        assert!(daemon.read_file("file").contains("redirected"));
    });
}

#[test]
fn output_resembling_marker_does_not_complete_command() {
    for_each_shell(|daemon, session| {
        let (output, status) = run_without_prompt(daemon, session, r"printf '\036E0;\037\036'; echo after; (exit 3)");
        assert_eq!((output.as_str(), status), ("\x1eE0;\x1f\x1eafter\n", 3));
    });
}

#[test]
fn errexit_aborts_command_but_not_session() {
    for_each_shell(|daemon, session| {
        let (output, status) =
            daemon.run_in_session(session, "mkdir -p deep; cd deep; set -e; (exit 9); echo unreached");
        assert!(status == 9 && !output.contains("unreached"), "{status} {output}");
        assert!(daemon.run_in_session(session, "false; echo \"in ${PWD##*/}\"").0.contains("in deep"));
    });
}

#[test]
fn interrupt_aborts_whole_command_and_keeps_session() {
    for_each_shell(|daemon, session| {
        let sleep_command = "sh -c 'echo ready; exec sleep 600'";
        for command in [
            format!("{sleep_command}; touch unreached"),
            format!("for round in 1 2; do {sleep_command}; done; touch unreached"),
            "echo ready; while :; do :; done; touch unreached".into(),
            "sleep 600 & echo ready; wait; touch unreached".into(),
        ] {
            let done = daemon.start_in_session(session, &command);
            daemon.wait_for_output(session, "ready\n");
            daemon.send_session_control("pty_interrupt", session);
            assert_eq!(daemon.wait_for_message(done)["exit_code"], 130, "{command}");
            assert_eq!(daemon.run_in_session(session, "[ ! -e unreached ]").1, 0, "{command}");
        }
    });
}

#[test]
fn second_interrupt_kills_program_that_traps_sigint() {
    for_each_shell(|daemon, session| {
        let trapping_command = "sh -c 'trap \"echo survived\" INT; echo ready; while :; do sleep 0.05; done'";
        let done = daemon.start_in_session(session, trapping_command);
        for expected_output in ["ready\n", "survived\n"] {
            daemon.wait_for_output(session, expected_output);
            daemon.send_session_control("pty_interrupt", session);
        }
        assert_eq!(daemon.wait_for_message(done)["exit_code"], 130);
        assert_eq!(daemon.run_in_session(session, "true").1, 0);
    });
}

#[test]
fn queued_commands_run_in_order_and_input_reaches_running_command() {
    for_each_shell(|daemon, session| {
        let [first, second] = ["echo asking; read -r answer", "echo \"got $answer\""]
            .map(|command| daemon.start_in_session(session, command));
        daemon.wait_for_output(session, "asking\n");
        daemon.send_input(session, "yes\n");
        daemon.wait_for_message(first);
        daemon.wait_for_message(second);
        assert!(daemon.take_output(session).contains("got yes\n"));
    });
}

#[test]
fn non_shell_program_receives_input_of_any_length() {
    let mut daemon = Daemon::start();
    let command = "stty raw -echo; echo ready; head -c 300000 > typed; exit 6";
    daemon.send(json!({"type": "pty_start", "session_id": "plain", "command": command}));
    assert_eq!(daemon.wait_for_message(json!({"type": "pty_started"}))["command_done"], false);
    daemon.wait_for_output("plain", "ready");
    let input: String = (0..50_000).map(|number| format!("{number:05} ")).collect();
    daemon.send_input("plain", &input);
    assert_eq!(daemon.wait_for_message(json!({"type": "pty_exited"}))["exit_code"], 6);
    assert!(daemon.read_file("typed") == input);
}

#[test]
fn restart_keeps_working_directory_and_close_kills_jobs() {
    let mut daemon = Daemon::start();
    let session = daemon.open_session(BASH);
    daemon.run_in_session(&session, "mkdir deep; cd deep; word=old");
    daemon.send_session_control("pty_restart", &session);
    daemon.wait_for_message(json!({"type": "pty_started"}));
    assert!(daemon.run_in_session(&session, "echo \"<$word ${PWD##*/}>\"").0.contains("< deep>"));
    daemon.run_in_session(&session, "sh -c 'trap \"\" HUP TERM; echo $$ > ../job; exec sleep 600' &");
    let job = daemon.wait_for_line("job");
    daemon.send_session_control("pty_close", &session);
    wait_for_process_exit(&job);
}

#[test]
fn file_request_is_served_with_16_open_sessions() {
    let mut daemon = Daemon::new().connect(&["--file-threads", "1"]);
    daemon.write_file("note", "here");
    daemon.request("stat_file", json!({"path": "note"}));
    let thread_count = daemon.read_proc_status("Threads");
    for _ in 0..16 {
        let session = daemon.open_session(BASH);
        daemon.start_in_session(&session, "echo ready; sleep 600");
        daemon.wait_for_output(&session, "ready\n");
    }
    assert_eq!(daemon.request("read_file", json!({"path": "note", "line_numbers": false}))["content"], "here");
    assert_eq!(daemon.read_proc_status("Threads"), thread_count);
    daemon.send(json!({"type": "pty_start", "session_id": "one too many"}));
    assert!(daemon.wait_for_message(json!({"type": "pty_error"})).get_str("error").contains("16 sessions"));
}

#[test]
fn new_session_evicts_least_recently_used_idle_session() {
    let mut daemon = Daemon::new().connect(&["--max-sessions", "3"]);
    let [busy, used, unused] = [(); 3].map(|()| daemon.open_session(BASH));
    daemon.start_in_session(&busy, "sleep 600");
    daemon.run_in_session(&unused, "echo $$ > shell");
    daemon.run_in_session(&used, "true");
    daemon.open_session(BASH);
    assert_eq!(daemon.wait_for_message(json!({"type": "pty_error"}))["session_id"], unused);
    wait_for_process_exit(&daemon.read_file("shell"));
    assert_eq!(daemon.run_in_session(&used, "true").1, 0);
}

#[test]
fn exited_session_is_released_while_job_has_terminal_open() {
    let mut daemon = Daemon::new().connect(&["--max-sessions", "1"]);
    for status in [3, 4] {
        let session = daemon.open_session(BASH);
        daemon.start_in_session(&session, &format!("sleep 600 & exit {status}"));
        assert_eq!(daemon.wait_for_message(json!({"type": "pty_exited", "session_id": session}))["exit_code"], status);
    }
    assert!(daemon.pending_messages.iter().all(|message| message["type"] != "pty_error"));
}

#[test]
fn idle_timeout_closes_only_idle_sessions() {
    let mut daemon = Daemon::new().connect(&["--session-idle", "1"]);
    daemon.send(json!({"type": "pty_start", "session_id": "working", "command": BASH}));
    let done = daemon.start_in_session("working", "until [ -e go ]; do sleep 0.02; done");
    let idle = daemon.open_session(BASH);
    let closed = daemon.wait_for_message(json!({"type": "pty_error"}));
    assert!(closed["session_id"] == idle && closed.get_str("error").contains("idle"));
    daemon.write_file("go", "");
    assert_eq!(daemon.wait_for_message(done)["exit_code"], 0);
}

#[test]
fn startup_files_are_sourced_and_history_file_is_unchanged() {
    let mut daemon = Daemon::new();
    daemon.write_file(
        daemon.home.join(".bashrc"),
        "sleep 0.2; alias greet='echo hello'; PS1='fancy> '; PAGER=${PAGER-less}",
    );
    let history = daemon.write_file(daemon.home.join(".bash_history"), "mine\n");
    daemon = daemon.connect(&["--scope", "full"]);
    let session = "early";
    daemon.send(json!({"type": "pty_start", "session_id": session}));
    assert_eq!(daemon.run_in_session(session, "greet $PAGER"), ("\nhello cat\n".into(), 0));
    daemon.start_in_session(session, "exit");
    daemon.wait_for_message(json!({"type": "pty_exited"}));
    assert_eq!(daemon.read_file(history), "mine\n");
}

#[test]
fn failure_exempt_from_errexit_keeps_shell() {
    for_each_shell(|daemon, session| {
        assert_eq!(
            run_without_prompt(daemon, session, "kept=yes; set -e; [ -f nope ] && echo found"),
            (String::new(), 1)
        );
        assert_eq!(run_without_prompt(daemon, session, "echo $kept").0, "yes\n");
    });
}

#[test]
fn errexit_keeps_session_with_replaced_exit_trap_and_exit_ends_it() {
    for_each_shell(|daemon, session| {
        daemon.run_in_session(session, "mkdir -p deep; cd deep; trap 'echo bye' EXIT");
        for command in ["set -e; (exit 4)", "set -e; f() { (exit 4); }; f"] {
            assert_eq!(daemon.run_in_session(session, command).1, 4);
            assert!(daemon.run_in_session(session, "echo \"in ${PWD##*/}\"").0.contains("in deep"));
        }
        daemon.start_in_session(session, "set -e; exit 3");
        assert_eq!(daemon.wait_for_message(json!({"type": "pty_exited", "session_id": session}))["exit_code"], 3);
    });
}

#[test]
fn command_that_execs_new_shell_completes() {
    for_each_shell(|daemon, session| {
        assert_eq!(daemon.run_in_session(session, "PAGER=less; exec sh").1, 0);
        assert_eq!(run_without_prompt(daemon, session, "echo $PAGER"), ("cat\n".into(), 0));
    });
}

#[test]
fn background_job_output_is_not_filtered_as_echo() {
    for_each_shell(|daemon, session| {
        daemon.run_in_session(session, "PS1='$ '; rm -f go; mkfifo go; (read _ <go; echo 'no __keys__'; echo last) &");
        daemon.write_file("go", "\n");
        assert!(daemon.wait_for_output(session, "last\n").contains("no __keys__"));
    });
}

#[test]
fn restart_runs_start_command_in_original_directory() {
    let mut daemon = Daemon::start();
    daemon.write_file("sub/deep/file", "");
    let session = daemon.open_session("cd sub && sh");
    daemon.run_in_session(&session, "cd deep");
    daemon.send_session_control("pty_restart", &session);
    assert_eq!(daemon.run_in_session(&session, "[ -e file ]").1, 0);
}
