//! Resource limits, unusual home directories, and running as a service.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::stdio::run_stdio;
use crate::support::*;

const ONE_THREAD_EACH: [&str; 6] = ["--file-threads", "1", "--command-threads", "1", "--search-threads", "1"];

fn start_with_64_descriptors() -> Daemon {
    let mut daemon = Daemon::new();
    daemon.shell_prelude = Some("ulimit -n 64".into());
    daemon.connect(&[&ONE_THREAD_EACH[..], &["--max-sessions", "64"]].concat())
}

#[test]
fn wide_tree_needs_few_descriptors() {
    let mut daemon = start_with_64_descriptors();
    for number in 0..400 {
        daemon.write_file(format!("tree/{number}/inner/file.md"), "needle");
    }
    let search_result =
        daemon.request("search_in_files", json!({"root_path": ".", "query": "needle", "max_matches": 1000}));
    assert_eq!(search_result["total_matches"], 400);
    let listing = daemon.request("list_dir", json!({"path": "tree", "recursive": true, "max_entries": 2000}));
    assert_eq!(listing.get_array("entries").len(), 1200);
    daemon.request("copy_path", json!({"src_path": "tree", "dst_path": "copy"})).expect_success();
    daemon.request("delete_path", json!({"path": "copy", "recursive": true})).expect_success();
}

#[test]
fn fd_exhaustion_fails_walk_without_partial_result() {
    let mut daemon = start_with_64_descriptors();
    daemon.write_file("deep/".repeat(80) + "file.md", "needle");
    for kind in ["search_in_files", "list_dir"] {
        let fields = json!({"path": ".", "recursive": true, "root_path": ".", "query": "needle"});
        assert!(daemon.request(kind, fields).expect_error().contains("ulimit -n"), "{kind}");
    }
    daemon.request("list_dir", json!({"path": "."})).expect_success();
}

#[test]
fn fd_exhaustion_fails_one_session_and_recovers() {
    let mut daemon = start_with_64_descriptors();
    let error = (0..64).find_map(|number| {
        daemon.send(json!({"type": "pty_start", "session_id": number.to_string(), "command": "cat"}));
        Some(daemon.wait_for_message(json!({"session_id": number.to_string()})))
            .filter(|response| response["type"] == "pty_error")
    });
    assert!(error.unwrap().get_str("error").contains("ulimit -n"));
    for number in 0..64 {
        daemon.send_session_control("pty_close", &number.to_string());
    }
    let session = daemon.open_session(BASH);
    assert_eq!((daemon.run_in_session(&session, "true").1, &daemon.run_command("true")["exit_code"]), (0, &json!(0)));
}

#[test]
fn missing_or_unwritable_home_does_not_crash() {
    let requests = [
        json!({"type": "write_file", "path": "file", "content": "x", "run_id": "run"}),
        json!({"type": "pty_start", "session_id": "s", "command": "sh"}),
        json!({"type": "pty_input", "session_id": "s", "command_id": "c", "data": "echo y >> file"}),
        json!({"type": "command", "command": "cat file"}),
    ];
    for home in ["/proc/no/such/directory", "/sys", "relative"] {
        let mut daemon = Daemon::new();
        daemon.env_vars.insert("HOME", home.into());
        let messages = run_stdio(&daemon, &["--in-order"], requests.each_ref().map(|line| line.to_string()).join("\n"));
        assert_eq!(messages.iter().find(|message| message["type"] == "result").unwrap()["stdout"], "xy\n", "{home}");
        assert_eq!(daemon.connect(&[]).run_command("true")["exit_code"], 0, "{home}");
    }
}

#[test]
fn as_pid_1_reaps_orphans_and_shuts_down() {
    let unshare_flags = ["--user", "--map-root-user", "--pid", "--fork", "--mount-proc"];
    if !Command::new("unshare").args(unshare_flags).arg("true").output().is_ok_and(|output| output.status.success()) {
        return report_skip("this user cannot create namespaces");
    }
    let mut daemon = Daemon::new();
    daemon.shell_prelude = Some(format!(r#"exec unshare {} --kill-child "$0" "$@""#, unshare_flags.join(" ")));
    let mut daemon = daemon.connect(&[]);
    assert_eq!(daemon.run_command("(sleep 0.05 & echo $! > orphan); echo $PPID")["stdout"], "1\n");
    assert_eq!(daemon.run_command("while kill -0 $(cat orphan); do sleep 0.01; done")["exit_code"], 0);
    let runtime_pid = rustix::process::Pid::from_raw(list_descendants(daemon.pid())[0] as i32).unwrap();
    rustix::process::kill_process(runtime_pid, Signal::TERM).unwrap();
    assert!(daemon.wait_for_exit().success());
}

#[test]
fn man_page_and_completions_list_every_subcommand() {
    let environment = TestEnvironment::new();
    for arguments in [&["manual"][..], &["completions", "bash"], &["completions", "zsh"], &["completions", "fish"]] {
        let text = String::from_utf8(environment.build_command(arguments).output().unwrap().stdout)
            .unwrap()
            .replace("\\-", "-");
        assert!(["connect", "stdio", "mcp", "allow-read", "in-order"].iter().all(|word| text.contains(word)));
    }
}

#[test]
fn idle_runtime_releases_memory_after_burst() {
    let mut daemon = Daemon::start();
    daemon.write_file("big", "0123456789abcde\n".repeat(62_000));
    let before = daemon.read_proc_status("RssAnon");
    let burst: Vec<_> =
        (0..30).map(|_| daemon.send_request("read_file", json!({"path": "big", "max_chars": 1_000_000}))).collect();
    for pattern in burst {
        daemon.wait_for_message(pattern).expect_success();
    }
    wait_until("RssAnon to decrease", || {
        // Reading the socket replies to the pings that acknowledge the responses.
        daemon.ping();
        (daemon.read_proc_status("RssAnon") < before + 6_000).then_some(())
    });
}
