//! Fault injection: after a failure no data is lost, other requests are served, and shutdown still works.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::history::{UiRun, read_edit_records};
use crate::support::*;
use crate::syscalls::{Fault, connect_with_fault, wait_for_blocked_syscall};

#[track_caller]
fn assert_serves_and_shuts_down(mut daemon: Daemon) {
    assert_eq!(daemon.run_command("echo alive")["stdout"], "alive\n");
    daemon.request("list_dir", json!({"path": "."})).expect_success();
    daemon.send_signal(Signal::TERM);
    assert!(daemon.wait_for_exit().success() && daemon.read_log().contains("Goodbye"));
}

/// Starts a runtime in whose mount namespace `directory` is a 1 MB tmpfs. Also returns the path at which the test can
/// access that file system.
fn start_with_small_disk(directory: &str) -> Option<(Daemon, PathBuf)> {
    let mut daemon = Daemon::new();
    let directory = daemon.root.join(directory);
    fs::create_dir_all(&directory).unwrap();
    let mount = format!("mount -t tmpfs -o size=1m none '{}'", directory.display());
    if !Command::new("unshare").args(["-Urm", "sh", "-c", &mount]).output().is_ok_and(|output| output.status.success())
    {
        report_skip("this user cannot mount a file system");
        return None;
    }
    daemon.shell_prelude = Some(format!(r#"exec unshare -Urm sh -c "{mount}"' && exec "$0" "$@"' "$0" "$@""#));
    let daemon = daemon.connect(&[]);
    let mount_path = format!("/proc/{}/root{}", daemon.pid(), directory.display()).into();
    Some((daemon, mount_path))
}

fn list_names(directory: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn full_disk_preserves_old_content() {
    let Some((mut daemon, disk)) = start_with_small_disk("work/disk") else { return };
    let (old, large) = ("old\n".repeat(1000), "x".repeat(2_000_000));
    for name in ["plain", "linked"] {
        daemon.write_file(disk.join(name), &old);
    }
    fs::hard_link(disk.join("linked"), disk.join("twin")).unwrap();
    daemon.write_file("large", &large);
    for path in ["disk/plain", "disk/linked"] {
        for (kind, fields) in [
            ("write_file", json!({"path": path, "content": large})),
            ("append_file", json!({"path": path, "content": large})),
            ("insert_at_line", json!({"path": path, "line_number": 1, "lines": [large]})),
            ("copy_path", json!({"src_path": "large", "dst_path": path, "overwrite": true})),
        ] {
            assert!(daemon.request(kind, fields).expect_error().contains("space"), "{kind}");
            assert!(daemon.read_file(disk.join(&path[5..])) == old, "{kind} {path}");
        }
    }
    assert_eq!(list_names(&disk), ["linked", "plain", "twin"]);
    assert_serves_and_shuts_down(daemon);
}

#[test]
fn failed_cross_device_move_preserves_source_and_destination() {
    let Some((mut daemon, disk)) = start_with_small_disk("work/disk") else { return };
    for name in ["a", "b", "c"] {
        daemon.write_file(format!("tree/{name}"), "x".repeat(400_000));
    }
    daemon.write_file(disk.join("tree/old"), "old");
    let (before, fields) =
        (daemon.read_all_files(), json!({"src_path": "tree", "dst_path": "disk/tree", "overwrite": true}));
    assert!(daemon.request("move_path", fields.clone()).expect_error().contains("space"));
    assert!(
        daemon.read_all_files() == before && list_names(&disk) == ["tree"] && list_names(&disk.join("tree")) == ["old"]
    );
    fs::remove_file(daemon.workspace.join("tree/c")).unwrap();
    daemon.request("move_path", fields).expect_success();
    assert!(
        daemon.read_all_files().is_empty()
            && list_names(&disk) == ["tree"]
            && list_names(&disk.join("tree")) == ["a", "b"]
    );
}

#[test]
fn full_kiwi_home_fails_only_requests_that_need_checkpoint() {
    let Some((mut daemon, kiwi_home)) = start_with_small_disk("home/.kiwi") else { return };
    daemon.write_file(kiwi_home.join("runs/run/rewind.json"), r#"{"entries": [{"id": 1, "files": []}]}"#);
    let active = daemon.write_file(kiwi_home.join("runs/run/active_checkpoint.json"), r#"{"entry_id": 1}"#);
    daemon.send(json!({"type": "paired", "consumer_id": "run"}));
    fs::write(kiwi_home.join("filler"), vec![0; 2_000_000]).unwrap_err();
    daemon.write_file("file", "old");
    let write = json!({"path": "file", "content": "new"});
    assert!(daemon.request("write_file", write.clone()).expect_error().contains("checkpoint"));
    assert_eq!(daemon.read_file("file"), "old");
    let session = daemon.open_session(BASH);
    assert_eq!(daemon.run_in_session(&session, "rm -f nothing").1, 0);
    fs::rename(active, kiwi_home.join("closed")).unwrap();
    daemon.request("write_file", write).expect_success();
    assert_serves_and_shuts_down(daemon);
}

#[test]
fn file_size_limit_fails_only_the_write() {
    let mut daemon = Daemon::new();
    daemon.shell_prelude = Some("ulimit -f 200".into());
    let mut daemon = daemon.connect(&[]);
    daemon.write_file("file", "old");
    for kind in ["write_file", "append_file"] {
        assert!(
            daemon
                .request(kind, json!({"path": "file", "content": "x".repeat(1 << 20)}))
                .expect_error()
                .contains("ulimit")
        );
        assert_eq!(daemon.read_all_files(), [("file".into(), "old".into())].into());
    }
    assert_serves_and_shuts_down(daemon);
}

#[test]
fn failed_fsync_preserves_old_content() {
    let Some(mut daemon) = connect_with_fault(libc::SYS_fsync, None, Fault::Fail(libc::EIO)) else { return };
    daemon.write_file("file", "old");
    for path in ["file", "new/file"] {
        daemon.request("write_file", json!({"path": path, "content": "new"})).expect_error();
    }
    assert!(list_names(&daemon.workspace) == ["file"] && daemon.read_file("file") == "old");
}

#[test]
fn sigkill_during_write_preserves_old_content() {
    // A file with hard links is written in place and then truncated.
    for (has_hard_link, syscall) in [(false, libc::SYS_fsync), (true, libc::SYS_ftruncate)] {
        let Some(mut daemon) = connect_with_fault(syscall, None, Fault::Hang) else { return };
        let file = daemon.write_file("file", "the only copy");
        if has_hard_link {
            fs::hard_link(&file, daemon.workspace.join("twin")).unwrap();
        }
        daemon.send_request("write_file", json!({"path": "file", "content": "new"}));
        wait_for_blocked_syscall(&daemon, syscall);
        daemon.send_signal(Signal::KILL);
        daemon.wait_for_exit();
        let intact_copies: Vec<_> =
            daemon.read_all_files().into_iter().filter(|(_, bytes)| bytes == b"the only copy").collect();
        let expected = if has_hard_link { "file.kiwi-backup-" } else { "file" };
        std::assert_matches!(&intact_copies[..], [(name, _)] if name.starts_with(expected));
    }
}

#[test]
fn blocked_write_blocks_only_other_mutations() {
    let Some(mut daemon) = connect_with_fault(libc::SYS_fsync, None, Fault::Hang) else { return };
    daemon.send_request("write_file", json!({"path": "file", "content": "new"}));
    assert_eq!(daemon.request("stat_file", json!({"path": "file"}))["exists"], false);
    assert_eq!(daemon.run_command("ls")["stdout"], "");
    daemon.send_signal(Signal::TERM);
    daemon.wait_for_message(json!({"type": "goodbye"}));
    daemon.send_signal(Signal::TERM);
    assert!(daemon.wait_for_exit().success());
}

#[test]
fn blocked_read_occupies_one_thread() {
    const BAD_SECTOR: u32 = 128 << 10;
    let Some(mut daemon) = connect_with_fault(libc::SYS_pread64, Some((3, BAD_SECTOR)), Fault::Hang) else { return };
    daemon.write_file("bad", "line\n".repeat(100_000));
    daemon.send_request("read_file", json!({"path": "bad"}));
    wait_for_blocked_syscall(&daemon, libc::SYS_pread64);
    daemon.request("write_file", json!({"path": "good", "content": "text"})).expect_success();
    daemon.request("read_file", json!({"path": "good"})).expect_success();
    assert_serves_and_shuts_down(daemon);
}

#[test]
fn handler_panic_fails_one_request() {
    if !cfg!(debug_assertions) || std::env::var_os("KIWI_TEST_BINARY").is_some() {
        return report_skip("only a debug build supports `debug_panic`");
    }
    let mut daemon = Daemon::new().connect(&["--file-threads", "1", "--command-threads", "1"]);
    for kind in ["list_dir", "mkdir", "search_in_files"] {
        assert!(daemon.request(kind, json!({"debug_panic": true})).expect_error().contains("bug"));
    }
    assert!(daemon.request("command", json!({"debug_panic": true})).get_str("stderr").contains("bug"));
    daemon.request("mkdir", json!({"path": "directory"})).expect_success();
    assert_serves_and_shuts_down(daemon);
}

#[test]
fn clock_jump_triggers_no_timeout_and_keeps_records_ordered() {
    if std::env::var_os("KIWI_TEST_BINARY").is_some() || cfg!(target_feature = "crt-static") {
        return report_skip("LD_PRELOAD cannot shift the clock of a static binary");
    }
    let mut daemon = Daemon::new();
    let (source, library) = (daemon.write_file("clock.c", include_str!("clock.c")), daemon.workspace.join("clock.so"));
    assert!(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status().unwrap().success());
    let shift = daemon.write_file("shift", "0");
    daemon.env_vars.extend([("LD_PRELOAD", library.into()), ("CLOCK_SHIFT_FILE", shift.into())]);
    let mut daemon = daemon.connect(&[]);
    let session = daemon.open_session(BASH);
    let pending_command = daemon.send_request("command", json!({"command": "until [ -e go ]; do sleep 0.01; done"}));
    let upload = daemon.request("file_write_start", json!({"path": "chunked"}))["upload_id"].clone();
    for seconds in [0, 400_000_000, -400_000_000] {
        daemon.write_file("shift", seconds.to_string());
        daemon.request("append_file", json!({"path": "file", "content": "line\n", "run_id": "run"})).expect_success();
        assert_eq!(daemon.run_in_session(&session, "true").1, 0);
    }
    daemon.write_file("go", "");
    assert_eq!(daemon.wait_for_message(pending_command)["exit_code"], 0);
    daemon.request("file_write_finish", json!({"upload_id": upload})).expect_success();
    let times: Vec<_> = read_edit_records(&daemon, "run").iter().map(|record| record["at"].as_f64().unwrap()).collect();
    assert!(times[0] + 3e8 < times[1] && times[1] < times[2], "{times:?}");
    assert_serves_and_shuts_down(daemon);
}

#[test]
fn deleted_workspace_fails_requests_until_recreated() {
    let mut daemon = Daemon::start();
    daemon.run_command("true");
    daemon.request("list_dir", json!({"path": "."})).expect_success();
    fs::remove_dir(&daemon.workspace).unwrap();
    let workspace = daemon.workspace.to_str().unwrap().to_owned();
    assert!(daemon.request("list_dir", json!({"path": "."})).expect_error().contains(&workspace));
    assert!(daemon.request("write_file", json!({"path": "file", "content": ""})).expect_error().contains(&workspace));
    assert!(daemon.run_command("true").get_str("stderr").contains(&workspace));
    daemon.send(json!({"type": "pty_start", "session_id": "s"}));
    assert!(daemon.wait_for_message(json!({"type": "pty_error"})).get_str("error").contains(&workspace));
    daemon.write_file("file", "back");
    assert_eq!(daemon.run_command("cat file && touch new")["exit_code"], 0);
    assert_serves_and_shuts_down(daemon);
}

#[test]
fn concurrent_runtimes_lose_no_edit_or_snapshot() {
    const ITERATIONS: usize = 150;
    let mut daemons = [Daemon::start(), Daemon::new()];
    daemons[1].workspace = daemons[0].workspace.clone();
    daemons[1].env_vars = daemons[0].env_vars.clone();
    let [mut one, other] = daemons;
    let mut other = other.connect(&[]);
    let run = UiRun::open(&mut one, "run");
    other.send(json!({"type": "paired", "consumer_id": "run"}));
    one.write_file("shared", "end\n");
    let mut inserts = Vec::new();
    for iteration in 0..ITERATIONS {
        for (name, daemon) in [("one", &mut one), ("other", &mut other)] {
            daemon.send_request("write_file", json!({"path": format!("{name}{iteration}"), "content": "x"}));
            let line = format!("{name} {iteration}");
            inserts.push((
                daemon.send_request("insert_at_line", json!({"path": "shared", "line_number": 1, "lines": [line]})),
                line,
            ));
        }
    }
    let mut expected_lines = vec!["end".to_owned()];
    for (pattern, line) in inserts {
        let daemon = if line.starts_with("one") { &mut one } else { &mut other };
        if daemon.wait_for_message(pattern)["success"] == true {
            expected_lines.push(line);
        }
    }

    let mut lines: Vec<_> = one.read_file("shared").lines().map(String::from).collect();
    expected_lines.sort();
    lines.sort();
    assert_eq!(lines, expected_lines);
    run.rewind();
    assert_eq!(one.read_all_files(), [("shared".into(), "end\n".into())].into());
    let session = other.open_session(BASH);
    one.send_signal(Signal::TERM);
    one.wait_for_exit();
    assert_eq!(other.run_in_session(&session, "true").1, 0);
}

#[test]
fn session_works_when_tcgets2_fails() {
    let request = Some((1, libc::TCGETS2 as u32));
    let Some(mut daemon) = connect_with_fault(libc::SYS_ioctl, request, Fault::Fail(libc::ENOSYS)) else { return };
    let session = daemon.open_session("sh");
    assert_eq!(daemon.run_in_session(&session, "(exit 3)").1, 3);
}
