//! The WebSocket connection: handshake, delivery, invalid messages, logging and shutdown.

use rustix::process::Signal;
use serde_json::json;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::support::*;

#[test]
fn auth_identifies_runtime_and_is_stable_across_reconnect() {
    let mut daemon = Daemon::new().connect(&["--runID", "run-7"]);
    let first = daemon.auth.clone();
    assert_eq!(
        (first.get_str("token"), first.get_str("mode"), first.get_str("consumer_id")),
        (TOKEN, "restricted", "run-7")
    );
    assert_eq!(first["allowed_dirs"], json!([daemon.workspace, daemon.home.join("Autocode")]));
    assert_eq!((first.get_str("workspace_id").len(), first.get_str("agent_id").len()), (32, 36));
    let session = daemon.open_session(BASH);
    daemon.run_in_session(&session, "KEPT=yes");
    daemon.drop_connection();
    daemon.accept();
    assert_eq!(daemon.auth["pty_sessions"], json!([session]));
    assert_eq!((&daemon.auth["agent_id"], &daemon.auth["workspace_id"]), (&first["agent_id"], &first["workspace_id"]));
    assert!(daemon.run_in_session(&session, "echo \"<$KEPT>\"").0.contains("<yes>"));
}

#[test]
fn only_unacknowledged_response_is_retransmitted() {
    let mut daemon = Daemon::start();
    daemon.request("stat_file", json!({"path": "proven"}));
    while !daemon.socket().read().unwrap().is_ping() {}
    daemon.ping();
    let unacknowledged = daemon.send_request("command", json!({"command": "echo once >> count; echo done"}));
    daemon.wait_for_log("exit 0");
    daemon.drop_connection();
    daemon.accept();
    assert_eq!(daemon.wait_for_message(unacknowledged)["stdout"], "done\n");
    daemon.ping();
    assert_eq!((daemon.read_file("count").as_str(), daemon.pending_messages.len()), ("once\n", 0));
}

#[test]
fn unacknowledged_output_is_replaced_by_gap_notice() {
    let mut daemon = Daemon::start();
    let session = daemon.open_session(BASH);
    let done = daemon.start_in_session(&session, "echo lost$((1+1))");
    daemon.wait_for_log("exit 0");
    daemon.drop_connection();
    daemon.accept();
    daemon.wait_for_message(done);
    let output = daemon.take_output(&session);
    assert!(output.contains("of output may be missing") && !output.contains("lost2"), "{output}");
}

#[test]
fn disconnected_session_continues_and_drops_oldest_output() {
    let mut daemon = Daemon::start();
    let session = daemon.open_session(BASH);
    let command =
        "until [ -e go ]; do sleep 0.01; done; head -c 40000000 /dev/zero | tr '\\0' x; echo END; echo > ended";
    let done = daemon.start_in_session(&session, command);
    daemon.ping();
    daemon.drop_connection();
    daemon.wait_for_log("Trying again");
    daemon.write_file("go", "");
    daemon.wait_for_line("ended");
    daemon.accept();
    daemon.wait_for_message(done);
    let output = daemon.take_output(&session);
    let (notice, rest) = output.rsplit_once("missing here").unwrap();
    let missing: usize = notice.rsplit_once(": ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    assert!(rest.ends_with("xEND\n") && rest.len() < 32 << 20);
    assert!((40_000_000..40_000_100).contains(&(missing + rest.matches('x').count())), "{missing} missing");
}

#[test]
fn slow_tls_reader_that_also_writes_loses_nothing() {
    let mut daemon = Daemon::new().with_tls().connect(&[]);
    daemon.write_file("big", "é0123456789\n".repeat(80_000));
    let session = daemon.open_session(BASH);
    let done = daemon.start_in_session(&session, "seq 1 1000000");
    // Request far more than the socket buffers can store before reading anything, and keep writing meanwhile.
    let mut patterns = Vec::new();
    for _ in 0..20 {
        patterns.push(
            daemon.send_request("read_file", json!({"path": "big", "max_chars": 1_000_000, "line_numbers": false})),
        );
        for _ in 0..20 {
            daemon.send(json!({"type": "ping", "padding": "p".repeat(5_000)}));
        }
    }
    for pattern in patterns {
        daemon.send(json!({"type": "ping"}));
        assert_eq!(daemon.wait_for_message(pattern).get_str("content").len(), 13 * 80_000);
    }
    for _ in 0..420 {
        daemon.wait_for_message(json!({"type": "pong"}));
    }
    daemon.wait_for_message(done);
    let output = daemon.take_output(&session);
    // The next prompt may follow the command's output.
    let mut lines = output.split_inclusive('\n').rev().skip_while(|line| !line.ends_with('\n'));
    for number in (1..=1_000_000).rev() {
        assert_eq!(lines.next(), Some(format!("{number}\n").as_str()));
    }
}

#[test]
fn rejected_token_is_retried_and_other_auth_errors_are_fatal() {
    let mut daemon = Daemon::new().launch(&[]);
    daemon.accept_with(json!({"type": "error", "message": "Token EXPIRED"}));
    daemon.accept_with(json!({"type": "error", "message": "This account is suspended"}));
    assert_eq!(daemon.wait_for_exit().code(), Some(1));
    assert!(daemon.read_log().contains("This account is suspended"));
}

#[test]
fn invalid_message_keeps_connection() {
    let mut daemon = Daemon::start();
    for text in ["{not json", "[1]", "\"text\"", r#"{"type": 5}"#, &"[".repeat(100_000)] {
        daemon.send_text(text);
    }
    assert!(daemon.request("from_the_future", json!({})).expect_error().contains("from_the_future"));
    assert_eq!(daemon.pending_messages.len(), 0);
}

#[test]
fn fields_are_parsed_leniently_and_errors_name_field() {
    let mut daemon = Daemon::start();
    daemon.write_file("a", "one\ntwo\nthree\n");
    let lenient =
        json!({"path": "a", "mode": "range", "start_line": "2", "end_line": 2.0, "encoding": null, "new": [1]});
    assert_eq!(daemon.request("read_file", lenient)["content"], "     2│two");
    for invalid in [json!("many"), json!(-1), json!(1.5), json!(1u64 << 63), json!(1e30), json!([]), json!(true)] {
        assert!(
            daemon
                .request("list_dir", json!({"path": ".", "max_entries": invalid}))
                .expect_error()
                .contains("max_entries"),
            "{invalid}"
        );
    }
    assert!(daemon.request("stat_file", json!({})).expect_error().contains("path"));
    let command = daemon.request("command", json!({"command": 5}));
    assert!(command["type"] == "result" && command["exit_code"] == 1 && command.get_str("stderr").contains("command"));
    daemon
        .send_text(r#"{"type":"write_file","request_id":7,"path":"b","content":"\\ud83d \ud83d \ud83d\ude00 \ude00"}"#);
    daemon.wait_for_message(json!({"request_id": 7})).expect_success();
    assert_eq!(daemon.read_file("b"), "\\ud83d \u{fffd} 😀 \u{fffd}");
}

#[test]
fn full_queue_returns_busy_and_does_not_block_other_pools() {
    let mut daemon = Daemon::new().connect(&["--command-threads", "1", "--file-threads", "1"]);
    let queued: Vec<_> = (0..65)
        .map(|_| daemon.send_request("command", json!({"command": "until [ -e go ]; do sleep 0.01; done"})))
        .collect();
    assert!(daemon.run_command("true").get_str("stderr").contains("busy"));
    daemon.request("write_file", json!({"path": "go", "content": ""})).expect_success();
    assert!(queued.into_iter().all(|pattern| daemon.wait_for_message(pattern)["exit_code"] == 0));
}

#[test]
fn full_log_pipe_does_not_block() {
    let (mut daemon, (_unread, log)) = (Daemon::new(), std::io::pipe().unwrap());
    daemon.spawn(daemon.build_connect_command(&["--token", TOKEN]).stdout(log));
    daemon.accept();
    for _ in 0..3000 {
        daemon.request("stat_file", json!({"path": "x".repeat(250)})).expect_success();
    }
    daemon.send_signal(Signal::TERM);
    daemon.wait_for_message(json!({"type": "goodbye"}));
    assert!(daemon.wait_for_exit().success());
}

#[test]
fn closed_log_pipe_is_ignored() {
    let (mut daemon, (reader, log)) = (Daemon::new(), std::io::pipe().unwrap());
    daemon.spawn(daemon.build_connect_command(&["--token", TOKEN]).stdout(log));
    drop(reader);
    daemon.accept();
    assert_eq!(daemon.run_command("echo on")["stdout"], "on\n");
    daemon.send_signal(Signal::TERM);
    assert!(daemon.wait_for_exit().success());
}

#[test]
fn log_contains_no_control_characters_or_secrets() {
    let mut daemon = Daemon::start();
    daemon.request("command", json!({"command": format!("true # \x1b]0;title\x07 {TOKEN} hunter2-hunter2"), "env": {"KEY": "hunter2-hunter2"}}));
    let session = daemon.open_session(BASH);
    daemon.run_in_session(
        &session,
        &format!("printf '\\033[2J%s' {}; sleep 0.05; echo {} shown$((1+1))", &TOKEN[..9], &TOKEN[9..]),
    );
    let log = daemon.wait_for_log("shown2");
    assert!(
        log.contains("title") && !log.contains('\x1b') && !log.contains(TOKEN) && !log.contains("hunter2"),
        "{log}"
    );
}

#[test]
fn each_shutdown_signal_sends_goodbye_and_cleans_up() {
    // The tests may themselves run under `nohup`, which the daemon would inherit.
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut daemon = Daemon::start();
        let session = daemon.open_session(BASH);
        daemon.start_in_session(&session, "sh -c 'echo $$ > in-session; exec sleep 100'");
        daemon.send_request("command", json!({"command": "echo $$ > in-command; exec sleep 100"}));
        daemon.run_command("sh -c 'echo $$ > left-behind; exec sleep 100' > /dev/null &");
        daemon.request("file_write_start", json!({"path": "unfinished"})).expect_success();
        let pids = ["in-session", "in-command", "left-behind"].map(|name| daemon.wait_for_line(name));
        daemon.send_signal(signal);
        daemon.wait_for_message(json!({"type": "goodbye"}));
        assert!(daemon.wait_for_exit().success());
        assert!(!pids.iter().any(|pid| is_alive(pid)));
        assert!(daemon.read_log().trim_end().ends_with("Disconnected. Goodbye!"));
        assert_eq!(daemon.home.join(".kiwi/tmp/runtime").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn shutdown_right_after_auth_ok_sends_goodbye() {
    for _ in 0..10 {
        let mut daemon = Daemon::start();
        daemon.send_signal(Signal::TERM);
        daemon.wait_for_message(json!({"type": "goodbye"}));
        assert!(daemon.wait_for_exit().success());
    }
}

#[test]
fn command_that_ignores_signals_does_not_block_shutdown() {
    let mut daemon = Daemon::start();
    daemon.send_request(
        "command",
        json!({"command": "trap '' HUP INT TERM QUIT; echo $$ > pid; while :; do sleep 1; done"}),
    );
    let pid = daemon.wait_for_line("pid");
    daemon.send_signal(Signal::TERM);
    assert!(daemon.wait_for_exit().success() && !is_alive(&pid));
}

#[test]
fn sighup_is_ignored_under_nohup() {
    let mut daemon = Daemon::new();
    daemon.shell_prelude = Some("trap '' HUP".into());
    let mut daemon = daemon.connect(&[]);
    daemon.send_signal(Signal::HUP);
    assert_eq!(daemon.run_command("kill -HUP $$")["exit_code"], -1, "a child must not inherit the ignored SIGHUP");
    daemon.ping();
}

#[test]
fn invalid_command_line_exits_with_code_2() {
    let environment = TestEnvironment::new();
    for flags in [["--file-threads", "0"], ["--scope", "most"], ["--max-sessions", "x"]] {
        assert_eq!(environment.build_server_command("stdio", &flags).output().unwrap().status.code(), Some(2));
    }
    let help = environment.build_command(&[]).output().unwrap();
    assert!(help.status.success() && String::from_utf8_lossy(&help.stdout).contains("connect"));
}

#[test]
fn read_buffer_is_released_after_large_frame() {
    let mut daemon = Daemon::start();
    daemon.request("stat_file", json!({"path": "."})).expect_success();
    let idle_kb = daemon.read_proc_status("RssAnon");
    daemon.request("stat_file", json!({"path": ".", "padding": "x".repeat(9_500_000)})).expect_success();
    wait_until("RssAnon to decrease", || {
        daemon.ping();
        (daemon.read_proc_status("RssAnon") < idle_kb + 3_000).then_some(())
    });
}

#[test]
fn releasing_read_buffer_loses_no_partially_received_message() {
    let mut daemon = Daemon::start();
    let encode_frame = |payload: &str, opcode, is_final| {
        let mut bytes = Vec::new();
        Frame::message(payload.to_owned(), OpCode::Data(opcode), is_final).format(&mut bytes).unwrap();
        bytes
    };
    let large = json!({"type": "ping", "padding": "x".repeat(300_000)}).to_string();
    let large = encode_frame(&large, Data::Text, true);
    let fragments = [encode_frame(r#"{"type":"#, Data::Text, false), encode_frame(r#""ping"}"#, Data::Continue, true)];
    let fragments = fragments.concat();
    // The runtime runs out of input at every offset: in a header, in a payload, and between two fragments.
    for offset in 0..fragments.len() {
        for bytes in [&[&large, &fragments[..offset]].concat(), &fragments[offset..]] {
            daemon.socket().get_mut().write_all(bytes).unwrap();
            daemon.wait_for_message(json!({"type": "pong"}));
        }
    }
}
