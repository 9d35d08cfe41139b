//! Changes under concurrent writers and `kill -9`, and the fidelity of copies.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::XattrFlags;
use rustix::process::Signal;
use serde_json::json;

use crate::mcp::client::{McpClient, assert_contains};
use crate::support::*;
use crate::syscalls::{Fault, connect_with_fault, connect_with_fault_and_flags, wait_for_blocked_syscall};

const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";

/// Opens a rewind checkpoint, and returns the run directory.
fn open_rewind_checkpoint(daemon: &mut Daemon) -> PathBuf {
    let directory = daemon.home.join(".kiwi/runs/run");
    daemon.write_file(directory.join("rewind.json"), r#"{"entries": [{"id": 1, "files": []}]}"#);
    daemon.write_file(directory.join("active_checkpoint.json"), r#"{"entry_id": 1}"#);
    daemon.send(json!({"type": "paired", "consumer_id": "run"}));
    directory
}

fn lock_directory(path: &Path) -> File {
    let directory = File::open(path).unwrap();
    directory.lock().unwrap();
    directory
}

fn wait_until_opened(daemon: &Daemon, path: &Path) {
    let list_descriptors = || fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().flatten();
    let is_open = || list_descriptors().any(|entry| entry.path().read_link().is_ok_and(|target| target == path));
    wait_until("the runtime to open the run directory", || is_open().then_some(()));
}

fn create_other_device_directory() -> Option<tempfile::TempDir> {
    let directory = tempfile::TempDir::new_in("/dev/shm").ok();
    if directory.is_none() {
        report_skip("there is no /dev/shm");
    }
    directory
}

#[test]
fn file_saved_during_checkpoint_is_kept() {
    let requests = [
        ("write_file", json!({"path": "tree/file", "content": "replacement"})),
        ("delete_path", json!({"path": "tree/file"})),
        ("delete_path", json!({"path": "tree", "recursive": true})),
        ("move_path", json!({"src_path": "other", "dst_path": "tree/file", "overwrite": true})),
        ("copy_path", json!({"src_path": "other", "dst_path": "tree/file", "overwrite": true})),
    ];
    for (kind, fields) in requests {
        for saves_by_rename in [false, true] {
            let mut daemon = Daemon::start();
            let file = daemon.write_file("tree/file", "version 1");
            daemon.write_file("other", "other");
            let run_directory = open_rewind_checkpoint(&mut daemon);
            let lock = lock_directory(&run_directory);
            let request = daemon.send_request(kind, fields.clone());
            wait_until_opened(&daemon, &run_directory);
            let saved = daemon.write_file(if saves_by_rename { "swap" } else { "tree/file" }, "version 2");
            fs::rename(saved, file).unwrap();
            lock.unlock().unwrap();
            assert_contains(daemon.wait_for_message(request).expect_error(), "Another process changed");
            let expected = [("other".into(), "other".into()), ("tree/file".into(), "version 2".into())];
            assert_eq!(daemon.read_all_files(), expected.into(), "{kind}");
            assert_eq!(run_directory.join("Snapshots").read_dir().unwrap().count(), 0);
        }
    }
}

#[test]
fn destination_created_during_move_is_not_replaced() {
    let mut daemon = Daemon::start();
    daemon.write_file("source", "source");
    let run_directory = open_rewind_checkpoint(&mut daemon);
    let lock = lock_directory(&run_directory);
    let request = daemon.send_request("move_path", json!({"src_path": "source", "dst_path": "target"}));
    wait_until_opened(&daemon, &run_directory);
    daemon.write_file("target", "saved");
    lock.unlock().unwrap();
    daemon.wait_for_message(request).expect_error();
    assert_eq!([daemon.read_file("source"), daemon.read_file("target")], ["source", "saved"]);
}

#[test]
fn file_saved_during_cross_device_move_is_kept() {
    let Some(other_device) = create_other_device_directory() else { return };
    let environment = TestEnvironment::new();
    environment.write_file("tree/a", "version 1");
    environment.write_file("tree/z", vec![1; 30 << 20]);
    let mut client = McpClient::start(&environment, &["--allow", other_device.path().to_str().unwrap()]);
    let target = other_device.path().join("tree");
    let call = client.start_call("move_path", json!({"src_path": "tree", "dst_path": target}));
    let is_copying = || other_device.path().read_dir().unwrap().flatten().any(|entry| entry.path().join("z").exists());
    let deadline = std::time::Instant::now() + TEST_TIMEOUT;
    while !is_copying() {
        assert!(std::time::Instant::now() < deadline, "the copy did not start");
    }
    environment.write_file("tree/a", "version 2");
    let result = client.wait_for_result(call);
    assert_eq!(environment.read_file("tree/a"), "version 2");
    assert_eq!(result.is_ok(), target.exists(), "{result:?}");
}

#[test]
fn shutdown_does_not_wait_for_locked_run_directory() {
    let mut daemon = Daemon::start();
    let run_directory = open_rewind_checkpoint(&mut daemon);
    let _lock = lock_directory(&run_directory);
    daemon.send_request("write_file", json!({"path": "file", "content": "new"}));
    wait_until_opened(&daemon, &run_directory);
    daemon.send_signal(Signal::TERM);
    assert!(daemon.wait_for_exit().success());
    assert!(!daemon.read_log().contains("has held the lock") && daemon.read_all_files().is_empty());
}

#[test]
fn rewind_snapshot_does_not_change_through_open_descriptor() {
    let mut daemon = Daemon::start();
    let mut writer = File::options().append(true).open(daemon.write_file("log", "original\n")).unwrap();
    let run_directory = open_rewind_checkpoint(&mut daemon);
    daemon.request("delete_path", json!({"path": "log"})).expect_success();
    writer.write_all(b"later\n").unwrap();
    assert_eq!(daemon.read_file(run_directory.join("Snapshots/w-log-v000001")), "original\n");
}

#[test]
fn interrupted_change_is_rolled_back_at_next_start() {
    let Some(other_device) = create_other_device_directory() else { return };
    let move_fields = json!({"src_path": "tree", "dst_path": other_device.path().join("new/tree")});
    for (syscall, kind, fields) in [
        (libc::SYS_ftruncate, "write_file", json!({"path": "linked", "content": "new"})),
        (libc::SYS_fsync, "write_file", json!({"path": "tree/file", "content": "new"})),
        (libc::SYS_syncfs, "move_path", move_fields.clone()),
        (libc::SYS_fsync, "move_path", move_fields),
        (libc::SYS_fsync, "delete_path", json!({"path": "tree", "recursive": true})),
    ] {
        let Some(mut daemon) = connect_with_fault_and_flags(syscall, None, Fault::Hang, &["--scope", "full"]) else {
            return;
        };
        daemon.write_file("tree/file", "content");
        fs::hard_link(daemon.write_file("linked", "the only copy"), daemon.workspace.join("twin")).unwrap();
        let before = daemon.read_all_files();
        daemon.send_request(kind, fields);
        wait_for_blocked_syscall(&daemon, syscall);
        daemon.send_signal(Signal::KILL);
        daemon.wait_for_exit();
        McpClient::start(&daemon, &[]);
        assert_eq!(daemon.read_all_files(), before, "{kind} {syscall}");
        assert_eq!(other_device.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn recovery_keeps_file_that_was_modified_after_the_kill() {
    let Some(mut daemon) = connect_with_fault(libc::SYS_ftruncate, None, Fault::Hang) else { return };
    fs::hard_link(daemon.write_file("linked", "the only copy"), daemon.workspace.join("twin")).unwrap();
    daemon.send_request("write_file", json!({"path": "linked", "content": "new"}));
    wait_for_blocked_syscall(&daemon, libc::SYS_ftruncate);
    daemon.send_signal(Signal::KILL);
    daemon.wait_for_exit();
    daemon.write_file("linked", "REPAIRED");
    McpClient::start(&daemon, &[]);
    assert_eq!(daemon.read_file("linked"), "REPAIRED");
    assert!(daemon.read_all_files().values().any(|content| content == b"the only copy"));
}

/// Encodes an ACL that admits user 1234 and denies the owning group.
fn encode_acl() -> Vec<u8> {
    let entries: [(u16, u16, u32); 5] = [(1, 7, !0), (2, 7, 1234), (4, 0, !0), (0x10, 7, !0), (0x20, 0, !0)];
    let mut acl = 2u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        acl.extend([&tag.to_le_bytes()[..], &permissions.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    acl
}

fn read_xattr(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    let size = rustix::fs::lgetxattr(path, name, &mut value).ok()?;
    Some(value[..size].to_vec())
}

#[test]
fn copy_move_and_undo_keep_acls_owners_hard_links_and_holes() {
    let Some(other_device) = create_other_device_directory() else { return };
    let environment = TestEnvironment::new();
    let tree = environment.workspace.join("tree");
    fs::hard_link(environment.write_file("tree/inner/a", "content"), tree.join("b")).unwrap();
    let sparse = File::create(tree.join("sparse")).unwrap();
    sparse.write_all_at(b"data", 50_000_000).and_then(|()| sparse.set_len(100_000_000)).unwrap();
    symlink("b", tree.join("symlink")).unwrap();
    let _ = lchown(tree.join("symlink"), Some(1234), Some(1234));
    let owner = tree.join("symlink").symlink_metadata().unwrap().uid();
    for name in [ACCESS_ACL, DEFAULT_ACL] {
        if rustix::fs::setxattr(&tree, name, &encode_acl(), XattrFlags::empty()).is_err() {
            return report_skip("this file system has no ACLs");
        }
    }
    let assert_faithful = |root: &Path| {
        assert_eq!(
            [ACCESS_ACL, DEFAULT_ACL].map(|name| read_xattr(root, name)),
            [Some(encode_acl()), Some(encode_acl())]
        );
        assert_eq!(["inner", "b"].map(|name| read_xattr(&root.join(name), ACCESS_ACL)), [None, None]);
        let [a, b, sparse, link] =
            ["inner/a", "b", "sparse", "symlink"].map(|name| root.join(name).symlink_metadata().unwrap());
        assert_eq!((a.ino(), link.uid(), sparse.len()), (b.ino(), owner, 100_000_000), "{root:?}");
        assert!(sparse.blocks() < 10_000, "{root:?} has {} blocks", sparse.blocks());
        let mut data = [0; 6];
        File::open(root.join("sparse")).unwrap().read_exact_at(&mut data, 49_999_999).unwrap();
        assert_eq!(&data, b"\0data\0");
    };
    let mut client = McpClient::start(&environment, &["--allow", other_device.path().to_str().unwrap()]);
    client.call_ok("copy_path", json!({"src_path": "tree", "dst_path": "copy"}));
    assert_faithful(&environment.workspace.join("copy"));
    client.call_ok("delete_path", json!({"path": "tree", "recursive": true}));
    client.call_ok("undo", json!({}));
    assert_faithful(&tree);
    let moved = other_device.path().join("tree");
    if !client.call_ok("move_path", json!({"src_path": "tree", "dst_path": moved})).contains("rejected the ACLs") {
        assert_faithful(&moved);
    }
}

#[test]
fn only_the_transaction_and_the_store_use_write_primitives() {
    let allowed = ["fs/", "history/store/", "history/rewind/"];
    let transaction_files = ["in_place", "resolve", "staging", "step", "transaction"];
    let source_root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut pending = vec![source_root.clone()];
    let mut users = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let source = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        let mut words = source.split(|character: char| !character.is_alphanumeric() && !"_:".contains(character));
        let is_primitive = |word: &str| {
            ["write::", "copy::", "atomic_write::"]
                .iter()
                .any(|module| word.trim_start_matches("crate::fs::").starts_with(module))
        };
        if words.any(is_primitive) {
            users.push(path.strip_prefix(&source_root).unwrap().to_str().unwrap().to_owned());
        }
    }
    assert!(users.iter().any(|path| path == "mutation/transaction.rs"));
    users.retain(|path| !allowed.iter().any(|prefix| path.starts_with(prefix)));
    users.retain(|path| !transaction_files.iter().any(|name| *path == format!("mutation/{name}.rs")));
    assert_eq!(users, [""; 0], "describe the change as a ChangePlan");
}
