//! `mcp --linger`: the relay, the daemon, `status` and `stop`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::client::{McpClient, assert_contains};
use crate::support::*;

const WAIT_FOR_FILE: &str = "until [ -e proceed ]; do sleep 0.05; done";

/// An environment as under sshd. Stops its daemons when dropped.
pub struct RemoteHost(pub TestEnvironment);

impl RemoteHost {
    pub fn new() -> Self {
        let mut environment = TestEnvironment::new();
        environment.env_vars.insert("SSH_CONNECTION", "127.0.0.1 50000 127.0.0.1 22".into());
        Self(environment)
    }

    fn run_subcommand(&self, name: &str) -> String {
        let output = self.0.build_command(&[name]).current_dir(&self.0.root).args(["-C", "work"]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    fn list_daemon_pids(&self) -> Vec<String> {
        let status = self.0.build_command(&["status"]).current_dir(&self.0.root).output().unwrap().stdout;
        let status = String::from_utf8(status).unwrap();
        status.split(": pid ").skip(1).map(|rest| rest.split(',').next().unwrap().to_owned()).collect()
    }

    fn find_daemon_file(&self, extension: &str) -> PathBuf {
        let mut paths = fs::read_dir(self.0.home.join(".kiwi/daemons")).unwrap().map(|entry| entry.unwrap().path());
        paths.find(|path| path.extension().is_some_and(|actual| actual == extension)).unwrap()
    }

    /// Starts a client whose session `job` runs until the file `proceed` exists.
    fn start_job(&self, flags: &[&str]) -> McpClient {
        let mut client = McpClient::start(&self.0, flags);
        let command = format!("echo before; echo > started; {WAIT_FOR_FILE}; echo after; (exit 7)");
        client.start_call("session_run", json!({"session_id": "job", "command": command, "wait_sec": 1000}));
        self.0.wait_for_line("started");
        client
    }
}

impl Drop for RemoteHost {
    fn drop(&mut self) {
        self.run_subcommand("stop");
    }
}

fn send_signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[test]
fn job_survives_each_kind_of_disconnect() {
    for signal in [None, Some(Signal::HUP), Some(Signal::KILL), Some(Signal::STOP)] {
        let host = RemoteHost::new();
        let mut first = host.start_job(&[]);
        match signal {
            Some(signal) => send_signal(first.server.id(), signal),
            None => first.close_stdin(),
        }
        if signal != Some(Signal::STOP) {
            first.server.wait().unwrap();
        }
        host.0.write_file("proceed", "");
        let mut second = McpClient::start(&host.0, &[]);
        assert_contains(&second.call_ok("session_list", json!({})), "job");
        let id = second.start_call("session_read", json!({"session_id": "job"}));
        let output = second.wait_for_result(id).unwrap_or_else(|text| text);
        for expected in ["before", "after", "exit 7"] {
            assert_contains(&output, expected);
        }
        let _ = first.server.kill();
    }
}

#[test]
fn daemon_exits_when_its_last_background_job_does() {
    let host = RemoteHost::new();
    let mut client = McpClient::start(&host.0, &[]);
    let command = format!("setsid nohup sh -c '{WAIT_FOR_FILE}; echo > finished' >/dev/null 2>&1 &");
    client.call_ok("command", json!({"command": command}));
    let pid = host.list_daemon_pids().remove(0);
    assert!(client.finish().0.success());
    // A new client finds the same daemon.
    McpClient::start(&host.0, &[]).call_ok("session_run", json!({"command": "true"}));
    assert_eq!(host.list_daemon_pids(), [pid.as_str()]);
    host.0.write_file("proceed", "");
    host.0.wait_for_line("finished");
    wait_for_process_exit(&pid);
}

#[test]
fn daemon_exits_after_the_linger_time_or_the_deletion_of_its_workspace() {
    for (linger_seconds, deletes_workspace) in [("1", false), ("100000", true)] {
        let host = RemoteHost::new();
        let client = host.start_job(&["--linger", linger_seconds]);
        let pid = host.list_daemon_pids().remove(0);
        drop(client);
        if deletes_workspace {
            fs::remove_dir_all(&host.0.workspace).unwrap();
        }
        wait_for_process_exit(&pid);
    }
}

#[test]
fn status_lists_sessions_and_stop_ends_them() {
    let host = RemoteHost::new();
    assert_contains(&host.run_subcommand("status"), "No daemon is running");
    let mut client = host.start_job(&[]);
    let status = host.run_subcommand("status");
    for expected in [host.0.workspace.to_str().unwrap(), "1 client", "job", "echo before"] {
        assert_contains(&status, expected);
    }
    let pid = host.list_daemon_pids().remove(0);
    assert_contains(&host.run_subcommand("stop"), &pid);
    assert!(!is_alive(&pid) && !client.server.wait().unwrap().success());
}

#[test]
fn simultaneous_relays_share_one_daemon_and_other_scopes_do_not() {
    let host = RemoteHost::new();
    let mut clients: Vec<_> = (0..6).map(|_| McpClient::spawn(&host.0, &[])).collect();
    for client in &mut clients {
        client.initialize("2025-11-25");
    }
    assert_eq!(host.list_daemon_pids().len(), 1);
    let secret = host.0.write_file(host.0.outside.join("notes.txt"), "private");
    for (index, flags) in [["--scope", "full"], ["--allow", host.0.outside.to_str().unwrap()]].iter().enumerate() {
        clients.push(McpClient::start(&host.0, flags));
        assert_contains(&clients.last_mut().unwrap().call_ok("read_file", json!({"path": secret})), "private");
        assert_eq!(host.list_daemon_pids().len(), index + 2);
    }
    McpClient::start(&host.0, &[]).call_err("read_file", json!({"path": secret}));
    let read_only_tools = McpClient::start(&host.0, &["--read-only"]).list_tools();
    assert!(read_only_tools.iter().all(|tool| tool["annotations"]["readOnlyHint"] == true));
}

#[test]
fn each_client_has_its_own_environment_and_main_session() {
    let mut host = RemoteHost::new();
    let mut clients = ["first", "second"].map(|name| {
        host.0.env_vars.insert("CLIENT_NAME", name.into());
        (name, McpClient::start(&host.0, &[]))
    });
    for tool in ["command", "session_run"] {
        for (name, client) in &mut clients {
            assert_contains(&client.call_ok(tool, json!({"command": "echo \"<$CLIENT_NAME>\""})), &format!("<{name}>"));
        }
    }
}

#[test]
fn stale_socket_is_replaced() {
    let host = RemoteHost::new();
    let client = McpClient::start(&host.0, &[]);
    let pid = host.list_daemon_pids().remove(0);
    send_signal(pid.parse().unwrap(), Signal::KILL);
    wait_for_process_exit(&pid);
    drop(client);
    assert!(host.find_daemon_file("sock").exists() && host.list_daemon_pids().is_empty());
    let _client = McpClient::start(&host.0, &[]);
    assert_eq!(host.list_daemon_pids().len(), 1);
}

#[test]
fn relay_serves_in_its_own_process_if_no_daemon_can_start() {
    let host = RemoteHost::new();
    host.0.write_file(host.0.home.join(".kiwi/daemons"), "not a directory");
    McpClient::start(&host.0, &[]).call_ok("list_dir", json!({}));
    let log = host.0.build_server_command("mcp", &[]).output().unwrap().stderr;
    assert_contains(&String::from_utf8(log).unwrap(), "Sessions will end with this connection");
}

#[test]
fn no_daemon_starts_outside_ssh_or_with_zero_linger() {
    let mut host = RemoteHost::new();
    let _first = McpClient::start(&host.0, &["--linger", "0"]);
    host.0.env_vars.remove("SSH_CONNECTION");
    let _second = McpClient::start(&host.0, &[]);
    assert!(!host.0.home.join(".kiwi/daemons").exists());
}

#[test]
fn connection_without_the_token_is_rejected() {
    let host = RemoteHost::new();
    let mut client = McpClient::start(&host.0, &[]);
    let socket_path = host.find_daemon_file("sock");
    let directory = fs::File::open(socket_path.parent().unwrap()).unwrap();
    let short_path = format!("/proc/self/fd/{}/{}", directory.as_raw_fd(), socket_path.file_name().unwrap().display());
    for line in [r#"{"token":"guess","request":"stop"}"#, r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#] {
        let mut stream = UnixStream::connect(&short_path).unwrap();
        writeln!(stream, "{line}").unwrap();
        let responses: Vec<_> = BufReader::new(stream).lines().map_while(Result::ok).collect();
        assert!(responses.len() == 1 && responses[0].contains("rejected"), "{responses:?}");
    }
    if kernel_has_landlock() {
        client.call_err("command", json!({"command": "cat \"$HOME\"/.ki?i/daemons/token"}));
    }
    client.call_err("read_file", json!({"path": "~/.kiwi/daemons/token"}));
}

#[test]
fn client_that_does_not_read_stalls_no_other() {
    let host = RemoteHost::new();
    host.0.write_file("large.txt", "0123456789\n".repeat(3_000));
    let mut active = McpClient::start(&host.0, &["--max-memory-mb", "16"]);
    // Nothing reads this relay's output, so its outbox fills.
    let mut command = host.0.build_server_command("mcp", &[]);
    let mut stalled = command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call",
                      "params": {"name": "read_file", "arguments": {"path": "large.txt"}}});
    stalled.stdin.as_mut().unwrap().write_all(format!("{call}\n").repeat(400).as_bytes()).unwrap();
    let log_path = host.find_daemon_file("log");
    wait_until("the full outbox", || (fs::read_to_string(&log_path).unwrap().lines().count() > 100).then_some(()));
    for _ in 0..50 {
        active.call_ok("read_file", json!({"path": "large.txt", "num_lines": 1}));
    }
    active.call_ok("write_file", json!({"path": "new.txt", "content": "text"}));
    drop(stalled.stdin.take());
    assert_eq!(BufReader::new(stalled.stdout.take().unwrap()).lines().count(), 400);
    assert!(stalled.wait().unwrap().success());
}

#[test]
fn log_is_private_and_bounded() {
    let host = RemoteHost::new();
    let mut client = McpClient::start(&host.0, &[]);
    let log_path = host.find_daemon_file("log");
    fs::OpenOptions::new().append(true).open(&log_path).unwrap().write_all(&b"old line\n".repeat(200_000)).unwrap();
    client.call_ok("list_dir", json!({}));
    let metadata =
        wait_until("a shorter log", || log_path.metadata().ok().filter(|metadata| metadata.len() <= 1 << 20));
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
}
