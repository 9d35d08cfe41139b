//! The mutations that undo reverts, and the conflicts that it rejects.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::client::{McpClient, assert_contains};
use crate::support::TestEnvironment;

/// Returns the type and mode of every workspace entry, including directories, and the content of every file.
pub fn snapshot_workspace(environment: &TestEnvironment) -> (BTreeMap<PathBuf, u32>, BTreeMap<String, Vec<u8>>) {
    let (mut modes, mut pending) = (BTreeMap::new(), vec![environment.workspace.clone()]);
    while let Some(path) = pending.pop() {
        let metadata = path.symlink_metadata().unwrap();
        if metadata.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        }
        modes.insert(path, metadata.mode());
    }
    (modes, environment.read_all_files())
}

/// Runs `kiwi-runtime undo`, and returns what it printed.
pub fn run_undo_cli(environment: &TestEnvironment, flags: &[&str]) -> Result<String, String> {
    let output = environment.build_command(&[&["undo"], flags].concat()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

fn chmod(environment: &TestEnvironment, name: &str, mode: u32) {
    fs::set_permissions(environment.workspace.join(name), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn every_mutation_kind_is_reverted_in_order_with_modes() {
    let environment = TestEnvironment::new();
    environment.write_file_with_mode("run.sh", "\u{feff}one\r\ntwo", 0o750);
    environment.write_file_with_mode("key", b"\0\xff", 0o600);
    environment.write_file_with_mode("tree/deep/frozen", "ice", 0o444);
    environment.write_file_with_mode("other/tool", "x", 0o755);
    fs::create_dir(environment.workspace.join("tree/empty")).unwrap();
    chmod(&environment, "tree/deep", 0o710);
    symlink("../nowhere", environment.workspace.join("tree/dangling")).unwrap();
    symlink("run.sh", environment.workspace.join("link")).unwrap();
    let changes = [
        ("replace_in_file", json!({"path": "link", "old_text": "one", "new_text": "1"})),
        ("append_file", json!({"path": "run.sh", "content": "\nthree\n"})),
        ("insert_at_line", json!({"path": "run.sh", "line_number": 1, "lines": ["0"]})),
        ("replace_line_range", json!({"path": "run.sh", "start_line": 1, "end_line": 1, "new_lines": []})),
        ("apply_unified_diff", json!({"path": "run.sh", "diff_text": "@@ -2 +2 @@\n-two\n+2\n"})),
        ("write_file", json!({"path": "key", "content": "text"})),
        ("write_file", json!({"path": "new/er/file", "content": ""})),
        ("append_file", json!({"path": "logs/a", "content": "x"})),
        ("mkdir", json!({"path": "a/b/c"})),
        ("copy_path", json!({"src_path": "tree", "dst_path": "x/copy"})),
        ("copy_path", json!({"src_path": "run.sh", "dst_path": "key", "overwrite": true})),
        ("copy_path", json!({"src_path": "other", "dst_path": "x/copy", "overwrite": true})),
        ("move_path", json!({"src_path": "link", "dst_path": "y/link"})),
        ("move_path", json!({"src_path": "other/tool", "dst_path": "run.sh", "overwrite": true})),
        ("move_path", json!({"src_path": "tree", "dst_path": "other", "overwrite": true})),
        ("write_file", json!({"path": "other/empty/late", "content": "late"})),
        ("delete_path", json!({"path": "y/link"})),
        ("delete_path", json!({"path": "run.sh"})),
        ("delete_path", json!({"path": "other", "recursive": true})),
    ];
    let mut client = McpClient::start(&environment, &[]);
    let history = changes.map(|(tool, arguments)| {
        let before = snapshot_workspace(&environment);
        client.call_ok(tool, arguments);
        (tool, before)
    });
    for (index, (tool, before)) in history.into_iter().enumerate().rev() {
        let output =
            if index % 2 == 0 { client.call_ok("undo", json!({})) } else { run_undo_cli(&environment, &[]).unwrap() };
        assert_contains(&output, &format!("Undid {tool}"));
        assert_eq!(snapshot_workspace(&environment), before, "{output}");
    }
    assert_contains(&client.call_err("undo", json!({})), "nothing to undo");
    assert_contains(&run_undo_cli(&environment, &[]).unwrap_err(), "nothing to undo");
}

#[test]
fn undo_rejects_and_preserves_later_modifications() {
    let edit = || ("replace_in_file", json!({"path": "d/a", "old_text": "old", "new_text": "new"}));
    let move_directory = || ("move_path", json!({"src_path": "d", "dst_path": "e"}));
    for ((tool, arguments), conflicting_command) in [
        (edit(), "touch -r d/a time; printf NEW > d/a; touch -r time d/a"),
        (edit(), "chmod 600 d/a"),
        (edit(), "rm d/a"),
        (edit(), "mv d e; ln -s e d"),
        (("write_file", json!({"path": "b", "content": "x"})), "echo more >> b"),
        (("delete_path", json!({"path": "d/a"})), "echo again > d/a"),
        (("delete_path", json!({"path": "d", "recursive": true})), "mkdir d"),
        (("mkdir", json!({"path": "e"})), "echo work > e/b"),
        (("copy_path", json!({"src_path": "d", "dst_path": "e"})), "echo work > e/b"),
        (("copy_path", json!({"src_path": "d", "dst_path": "e"})), "mv e/a e/b"),
        (move_directory(), "printf NEW > e/a"),
        (move_directory(), "mkdir d"),
    ] {
        let environment = TestEnvironment::new();
        environment.write_file_with_mode("d/a", "old", 0o644);
        let mut client = McpClient::start(&environment, &[]);
        client.call_ok("write_file", json!({"path": "earlier", "content": ""}));
        client.call_ok(tool, arguments);
        assert!(
            Command::new("sh")
                .args(["-c", conflicting_command])
                .current_dir(&environment.workspace)
                .status()
                .unwrap()
                .success()
        );
        let before = snapshot_workspace(&environment);
        assert_contains(&client.call_err("undo", json!({})), "has changed since");
        assert_contains(&run_undo_cli(&environment, &[]).unwrap_err(), "has changed since");
        assert_contains(&run_undo_cli(&environment, &["--skip"]).unwrap(), &format!("Skipped {tool}"));
        assert_eq!(snapshot_workspace(&environment), before, "{conflicting_command}");
        assert_contains(&client.call_ok("undo", json!({})), "created earlier");
    }
}

#[test]
fn append_is_reverted_in_place_also_if_it_was_interrupted() {
    let environment = TestEnvironment::new();
    let mut writer = fs::File::options().append(true).open(environment.write_file("log", "first\n")).unwrap();
    let mut client = McpClient::start(&environment, &[]);
    for written_size in [13, 9] {
        client.call_ok("append_file", json!({"path": "log", "content": "second\n"}));
        writer.set_len(written_size).unwrap();
        client.call_ok("undo", json!({}));
    }
    writer.write_all(b"third\n").unwrap();
    assert_eq!(environment.read_file("log"), "first\nthird\n");
}

#[test]
fn rejected_undo_succeeds_after_conflict_is_removed() {
    let environment = TestEnvironment::new();
    let path = environment.write_file("a", "old\n");
    fs::hard_link(&path, environment.workspace.join("twin")).unwrap();
    let mut client = McpClient::start(&environment, &[]);
    client.call_ok("write_file", json!({"path": "a", "content": "new\n"}));
    environment.write_file("a", "mine\n");
    client.call_err("undo", json!({}));
    environment.write_file("a", "new\n");
    let output = client.call_ok("undo", json!({}));
    assert_eq!(output, "Undid write_file (changed a). Nothing more can be undone.\n@@ -1 +1 @@\n-new\n+old");
    assert_eq!(environment.read_file("twin"), "old\n");
}

#[test]
fn copy_with_read_only_directory_is_reverted() {
    let environment = TestEnvironment::new();
    environment.write_file("d/locked/a", "text");
    chmod(&environment, "d/locked", 0o555);
    let (mut client, before) = (McpClient::start(&environment, &[]), snapshot_workspace(&environment));
    client.call_ok("copy_path", json!({"src_path": "d", "dst_path": "e"}));
    client.call_ok("undo", json!({}));
    assert_eq!(snapshot_workspace(&environment), before);
    chmod(&environment, "d/locked", 0o755);
}

#[test]
fn no_op_call_creates_no_checkpoint() {
    let environment = TestEnvironment::new();
    environment.write_file("a", "old");
    let mut client = McpClient::start(&environment, &[]);
    client.call_err("replace_in_file", json!({"path": "a", "old_text": "absent", "new_text": ""}));
    client.call_err("write_file", json!({"path": "a", "content": "", "mode": "create_only"}));
    client.call_ok("replace_line_range", json!({"path": "a", "start_line": 1, "end_line": 1, "new_lines": ["old"]}));
    client.call_ok("delete_path", json!({"path": "absent", "missing_ok": true}));
    client.call_ok("mkdir", json!({"path": "."}));
    client.call_ok("command", json!({"command": "cat a"}));
    assert_contains(&client.call_err("undo", json!({})), "nothing to undo");
}

#[test]
fn restored_file_has_newer_mtime_than_replaced_version() {
    let environment = TestEnvironment::new();
    environment.write_file("b", "other");
    fs::File::open(environment.write_file("a", "old")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut client = McpClient::start(&environment, &[]);
    client.call_ok("delete_path", json!({"path": "a"}));
    client.call_ok("undo", json!({}));
    assert_eq!(environment.workspace.join("a").metadata().unwrap().mtime(), 0);
    client.call_ok("copy_path", json!({"src_path": "b", "dst_path": "a", "overwrite": true}));
    client.call_ok("undo", json!({}));
    assert!(
        environment.workspace.join("a").metadata().unwrap().mtime()
            >= environment.workspace.join("b").metadata().unwrap().mtime()
    );
}

#[test]
fn interrupted_undo_is_completed_by_next_undo() {
    let environment = TestEnvironment::new();
    let (a, b) = (environment.write_file("a", "moved"), environment.write_file("b", "replaced"));
    let (mut client, before) = (McpClient::start(&environment, &[]), snapshot_workspace(&environment));
    client.call_ok("write_file", json!({"path": "earlier", "content": ""}));
    client.call_ok("move_path", json!({"src_path": "a", "dst_path": "b", "overwrite": true}));
    client.call_ok("write_file", json!({"path": "b", "content": "edited"}));
    environment.write_file("b", "moved");
    assert_contains(&client.call_ok("undo", json!({})), "Nothing had to change");
    fs::rename(b, a).unwrap();
    assert_contains(&client.call_ok("undo", json!({})), "Undid move_path");
    client.call_ok("undo", json!({}));
    assert_eq!(snapshot_workspace(&environment), before);
}

#[test]
fn cross_device_move_is_reverted_only_within_scope() {
    let environment = TestEnvironment::new();
    let Ok(other_device) = tempfile::TempDir::new_in("/dev/shm") else {
        return crate::support::report_skip("there is no /dev/shm");
    };
    environment.write_file_with_mode("d/a", "text", 0o700);
    let before = snapshot_workspace(&environment);
    let mut client = McpClient::start(&environment, &["--allow", other_device.path().to_str().unwrap()]);
    client.call_ok("move_path", json!({"src_path": "d", "dst_path": other_device.path().join("new/d")}));
    assert_contains(
        &McpClient::start(&environment, &[]).call_err("undo", json!({"checkpoint": 1})),
        "outside the allowed directories",
    );
    client.call_ok("undo", json!({}));
    assert_eq!((snapshot_workspace(&environment), other_device.path().read_dir().unwrap().count()), (before, 0));
}
