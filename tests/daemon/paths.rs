//! Creating, moving, copying and deleting paths, and batches.

use std::os::unix::fs::{MetadataExt, symlink};

use serde_json::json;

use crate::support::*;

#[test]
fn symlink_is_moved_and_deleted_without_following() {
    let mut daemon = Daemon::start();
    let symlink_target = daemon.write_file(daemon.outside.join("kept"), "protected");
    symlink(&daemon.outside, daemon.workspace.join("link")).unwrap();
    daemon.request("move_path", json!({"src_path": "link", "dst_path": "directory/link"})).expect_success();
    daemon.request("copy_path", json!({"src_path": "directory", "dst_path": "copy"})).expect_success();
    assert_eq!(daemon.workspace.join("copy/link").read_link().unwrap(), daemon.outside);
    for path in ["directory/link/", "copy"] {
        daemon.request("delete_path", json!({"path": path, "recursive": true})).expect_success();
    }
    assert!(daemon.read_all_files().is_empty() && daemon.read_file(symlink_target) == "protected");
}

#[test]
fn move_and_copy_never_destroy_source() {
    let mut daemon = Daemon::start();
    daemon.write_file("directory/inner/file", "only copy");
    daemon.write_file("other", "other");
    symlink("directory/inner/file", daemon.workspace.join("soft")).unwrap();
    symlink("directory", daemon.workspace.join("alias")).unwrap();
    let before = daemon.read_all_files();
    for kind in ["move_path", "copy_path"] {
        for (source, target) in [
            ("other", "other"),
            ("other", "./directory/../other"),
            ("directory/inner", "alias/inner"),
            ("directory", "directory/inner/deeper"),
            ("directory/inner", "directory"),
            ("soft", "directory/inner/file"),
            ("other", "directory"),
            ("directory", "other"),
            ("missing", "other"),
        ] {
            daemon.request(kind, json!({"src_path": source, "dst_path": target, "overwrite": true})).expect_error();
            assert_eq!(daemon.read_all_files(), before, "{kind} {source} {target}");
        }
    }
}

#[test]
fn workspace_home_and_ancestors_cannot_be_removed_in_any_scope() {
    for scope in ["restricted", "full"] {
        let mut daemon = Daemon::new().connect(&["--scope", scope]);
        let file = daemon.write_file("directory/file", "kept");
        for path in ["", ".", "./", "directory/..", "..", "~", "~/", daemon.workspace.clone().to_str().unwrap()] {
            daemon.request("delete_path", json!({"path": path, "recursive": true})).expect_error();
            daemon.request("move_path", json!({"src_path": path, "dst_path": "~/Autocode/moved"})).expect_error();
        }
        assert!(daemon.request("delete_path", json!({"path": "directory"})).expect_error().contains("recursive"));
        assert!(file.exists() && daemon.outside.exists());
    }
}

#[test]
fn copy_preserves_mode_and_mtime_and_replaces_destination() {
    let mut daemon = Daemon::start();
    let source = daemon.write_file_with_mode("from/bin/run", "new", 0o751);
    daemon.run_command("touch -t 200102030405 from/bin/run");
    daemon.write_file("to/stale", "old");
    let fields = |overwrite| json!({"src_path": "from", "dst_path": "to", "overwrite": overwrite});
    assert!(daemon.request("copy_path", fields(false)).expect_error().contains("overwrite"));
    daemon.request("copy_path", fields(true)).expect_success();
    let [source, copy] = [source, daemon.workspace.join("to/bin/run")].map(|path| path.metadata().unwrap());
    assert_eq!((copy.mode(), copy.mtime()), (source.mode(), source.mtime()));
    assert_eq!(daemon.read_all_files().into_keys().collect::<Vec<_>>(), ["from/bin/run", "to/bin/run"]);
}

#[test]
fn mkdir_honors_parents_and_exist_ok() {
    let mut daemon = Daemon::start();
    daemon.request("mkdir", json!({"path": "a/b", "parents": false})).expect_error();
    daemon.request("mkdir", json!({"path": "a/b", "exist_ok": false})).expect_success();
    daemon.request("mkdir", json!({"path": "a/b"})).expect_success();
    daemon.request("mkdir", json!({"path": "a/b", "exist_ok": false})).expect_error();
    assert!(daemon.workspace.join("a/b").is_dir());
}

#[test]
fn batch_stops_at_forbidden_operation_and_keeps_earlier_results() {
    let mut daemon = Daemon::start();
    let ops = json!([
        {"operation": "write_file", "payload": {"path": "a", "content": "1", "type": "delete_path"}},
        {"operation": "delete_path", "payload": {"path": "a"}},
        {"operation": "command", "payload": {"command": "rm a"}},
        {"operation": "read_file", "payload": {"path": "a", "line_numbers": false}},
    ]);
    let stopped = daemon.request("batch", json!({"ops": ops}));
    assert_eq!(
        json!([stopped["executed_ops"], stopped["failed_index"], stopped["stopped_early"]]),
        json!([2, 1, true])
    );
    assert!(stopped["results"][1].expect_error().contains("allow_destructive"));
    let completed = daemon.request("batch", json!({"ops": ops, "stop_on_error": false}));
    assert_eq!(
        json!([completed["results"][2]["success"], completed["results"][3]["data"]["content"]]),
        json!([false, "1"])
    );
    assert_eq!(daemon.request("batch", json!({"ops": ops, "max_ops": 3}))["total_ops"], 4);
}

#[test]
fn file_destination_with_trailing_slash_is_rejected() {
    let mut daemon = Daemon::start();
    daemon.write_file("directory/file", "text");
    let before = daemon.read_all_files();
    for kind in ["move_path", "copy_path", "write_file", "append_file", "file_write_start"] {
        let fields = json!({"src_path": "directory/file", "dst_path": "new/", "path": "new/", "content": "x"});
        assert!(daemon.request(kind, fields).expect_error().contains("ends in a slash"), "{kind}");
    }
    assert_eq!(daemon.read_all_files(), before);
    daemon.request("move_path", json!({"src_path": "directory/", "dst_path": "new/"})).expect_success();
}
