//! Changes to a file's content.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use rustix::fs::XattrFlags;
use serde_json::{Value, json};

use crate::support::*;

/// Applies an edit to a file whose content is `before`. Returns the response and the resulting content.
fn apply_edit(daemon: &mut Daemon, before: &str, kind: &str, mut fields: Value) -> (Value, String) {
    daemon.write_file("file", before);
    fields["path"] = json!("file");
    (daemon.request(kind, fields), daemon.read_file("file"))
}

#[track_caller]
fn expect_edit_success(daemon: &mut Daemon, before: &str, kind: &str, fields: Value) -> String {
    let (response, after) = apply_edit(daemon, before, kind, fields);
    response.expect_success();
    after
}

#[track_caller]
fn expect_edit_error(daemon: &mut Daemon, before: &str, kind: &str, fields: Value) -> String {
    let (response, after) = apply_edit(daemon, before, kind, fields);
    assert_eq!(after, before);
    response.expect_error().into()
}

#[test]
fn empty_old_text_is_rejected() {
    let fields = json!({"old_text": "", "new_text": "x", "replace_all": true});
    assert!(expect_edit_error(&mut Daemon::start(), "abc", "replace_in_file", fields).contains("old_text"));
}

#[test]
fn edit_errors_explain_the_fix() {
    let (mut daemon, text) = (Daemon::start(), "def one():\n    return 1\n\ndef two():\n    return 1\n");
    let mut replace =
        |old: &str| expect_edit_error(&mut daemon, text, "replace_in_file", json!({"old_text": old, "new_text": ""}));
    assert!(replace("def  two():").contains("def two():"));
    let ambiguous = replace("return 1");
    assert!(ambiguous.contains("replace_all") && ambiguous.contains("2, 5"), "{ambiguous}");
    let diff = json!({"diff_text": "@@ -4,2 +4,2 @@\n def two():\n-    return 2\n+    return 3\n"});
    let mismatch = expect_edit_error(&mut daemon, text, "apply_unified_diff", diff);
    assert!(["5", "return 2", "return 1"].iter().all(|part| mismatch.contains(part)), "{mismatch}");
    let two_files = json!({"diff_text": "--- a\n+++ a\n@@ -3 +3 @@\n-\n+x\n--- b\n+++ b\n@@ -1 +1 @@\n-p\n+q\n"});
    assert!(expect_edit_error(&mut daemon, text, "apply_unified_diff", two_files).contains("file"));
}

#[test]
fn edit_preserves_bom_line_endings_and_missing_final_newline() {
    let mut daemon = Daemon::start();
    let mixed = "\u{feff}a\r\nb\nc\r\nd";
    for (before, kind, fields, after) in [
        (mixed, "replace_in_file", json!({"old_text": "c\nd", "new_text": "x\ny"}), "\u{feff}a\r\nb\nx\r\ny"),
        (mixed, "insert_at_line", json!({"line_number": 3, "lines": ["x"]}), "\u{feff}a\r\nb\nx\nc\r\nd"),
        (mixed, "insert_at_line", json!({"line_number": 1, "lines": ["x"]}), "\u{feff}x\r\na\r\nb\nc\r\nd"),
        (mixed, "insert_at_line", json!({"line_number": 5, "lines": ["x"]}), "\u{feff}a\r\nb\nc\r\nd\r\nx"),
        ("a\nb", "replace_line_range", json!({"start_line": 2, "end_line": 9, "new_lines": []}), "a"),
        ("", "insert_at_line", json!({"line_number": 1, "lines": ["x"]}), "x\n"),
        ("a\r\n", "append_file", json!({"content": "b\n"}), "a\r\nb\r\n"),
    ] {
        assert_eq!(expect_edit_success(&mut daemon, before, kind, fields.clone()), after, "{fields}");
    }
}

#[test]
fn diff_applies_with_leading_dashes_no_context_or_wrong_header() {
    let mut daemon = Daemon::start();
    for (before, diff, after) in [
        ("-- old\nkeep\n", "--- a\n+++ b\n@@ -1,2 +1,2 @@\n--- old\n+++ new\n keep\n", "++ new\nkeep\n"),
        ("a\nb\nc\n", "@@ -2,0 +3 @@\n+new\n", "a\nb\nnew\nc\n"),
        ("a\n\nb\nc\n", "@@ -70,9 +70,1 @@\n\n-b\n+B\n c", "a\n\nB\nc\n"),
    ] {
        assert_eq!(expect_edit_success(&mut daemon, before, "apply_unified_diff", json!({"diff_text": diff})), after);
    }
}

#[test]
fn unencodable_text_changes_nothing() {
    let mut daemon = Daemon::start();
    for kind in ["write_file", "append_file"] {
        assert!(
            expect_edit_error(&mut daemon, "old", kind, json!({"content": "new €", "encoding": "latin-1"}))
                .contains('€')
        );
    }
    daemon.request("write_file", json!({"path": "new/file", "content": "€", "encoding": "ascii"})).expect_error();
    assert!(!daemon.workspace.join("new").exists());
    daemon.write_file("file", b"caf\xe9\n");
    let fields = json!({"path": "file", "old_text": "caf", "new_text": "th", "encoding": "cp1252"});
    daemon.request("replace_in_file", fields).expect_success();
    assert_eq!(daemon.read_all_files()["file"], b"th\xe9\n");
}

#[test]
fn write_preserves_mode_xattrs_symlinks_and_hard_links() {
    let mut daemon = Daemon::start();
    let file = daemon.write_file_with_mode("file", "old", 0o750);
    let supports_xattrs = rustix::fs::setxattr(&file, "user.note", b"kept", XattrFlags::empty()).is_ok();
    symlink("file", daemon.workspace.join("soft")).unwrap();
    daemon.request("write_file", json!({"path": "soft", "content": "through the link"})).expect_success();
    assert!(daemon.workspace.join("soft").is_symlink() && daemon.read_file("file") == "through the link");
    fs::hard_link(&file, daemon.workspace.join("hard")).unwrap();
    daemon.request("write_file", json!({"path": "file", "content": "both"})).expect_success();
    assert_eq!((daemon.read_file("hard").as_str(), file.metadata().unwrap().mode() & 0o7777), ("both", 0o750));
    assert_eq!(daemon.read_all_files().len(), 3);
    if supports_xattrs {
        assert_eq!(rustix::fs::getxattr(&file, "user.note", &mut [0u8; 9][..]), Ok(4));
    } else {
        report_skip("this file system has no extended attributes");
    }
}

#[test]
fn read_only_file_and_unknown_mode_are_rejected() {
    let mut daemon = Daemon::start();
    for mode in ["append", "create_only"] {
        assert!(
            expect_edit_error(&mut daemon, "old", "write_file", json!({"content": "", "mode": mode})).contains(mode)
        );
    }
    daemon.write_file_with_mode("locked", "old", 0o444);
    assert!(
        daemon.request("write_file", json!({"path": "locked", "content": ""})).expect_error().contains("read-only")
    );
}

#[test]
fn chunked_write_is_atomic_and_survives_reconnect() {
    let mut daemon = Daemon::start();
    let start_write = |daemon: &mut Daemon, path: &str| {
        let fields = json!({"path": path, "mode": "create_only"});
        let id = daemon.request("file_write_start", fields).expect_success()["upload_id"].clone();
        daemon.request("file_write_chunk", json!({"upload_id": id, "chunk": "one "})).expect_success();
        json!({"upload_id": id, "chunk": "two"})
    };
    let [finished, aborted, conflicting] = ["new/a", "b", "c"].map(|path| start_write(&mut daemon, path));
    assert!(daemon.read_all_files().is_empty());
    daemon.drop_connection();
    daemon.accept();
    daemon.request("file_write_chunk", finished.clone()).expect_success();
    daemon.request("file_write_finish", finished).expect_success();
    daemon.request("file_write_abort", aborted.clone()).expect_success();
    daemon.request("file_write_finish", aborted).expect_error();
    daemon.write_file("c", "came first");
    daemon.request("file_write_finish", conflicting).expect_error();
    assert_eq!(daemon.read_all_files(), [("new/a".into(), "one two".into()), ("c".into(), "came first".into())].into());
}

#[test]
fn reads_commands_and_sessions_observe_earlier_writes() {
    let mut daemon = Daemon::start();
    let session = daemon.open_session(BASH);
    let mut expectations = Vec::new();
    for iteration in 0..20 {
        let path = format!("file{iteration}");
        daemon.send_request("write_file", json!({"path": path, "content": "a"}));
        daemon.send_request("append_file", json!({"path": path, "content": "b"}));
        expectations.push((
            daemon.send_request("read_file", json!({"path": path, "line_numbers": false})),
            "content",
            json!("ab"),
        ));
        expectations.push((
            daemon.send_request("command", json!({"command": format!("cat {path}")})),
            "stdout",
            json!("ab"),
        ));
        expectations.push((daemon.start_in_session(&session, &format!("grep -q ab {path}")), "exit_code", json!(0)));
    }
    for (pattern, field, expected) in expectations {
        assert_eq!(daemon.wait_for_message(pattern)[field], expected);
    }
}

#[test]
fn hunk_with_wrong_counts_keeps_blank_context_line() {
    let diff = json!({"diff_text": "@@ -1,3 +1,5 @@\n+x\n\n"});
    assert_eq!(expect_edit_success(&mut Daemon::start(), "a\nb\n\nc\n", "apply_unified_diff", diff), "a\nb\nx\n\nc\n");
}

#[test]
fn diff_from_dev_null_creates_file_and_rejects_existing_file() {
    let mut daemon = Daemon::start();
    let diff = json!({"path": "new/file", "diff_text": "--- /dev/null\n+++ b/file\n@@ -0,0 +1,2 @@\n+a\n+b\n"});
    daemon.request("apply_unified_diff", diff.clone()).expect_success();
    assert_eq!(daemon.read_file("new/file"), "a\nb\n");
    assert!(expect_edit_error(&mut daemon, "a\nb\n", "apply_unified_diff", diff).contains("creates a file"));
}

#[test]
fn diff_that_removes_only_bom_is_applied() {
    let diff = json!({"diff_text": "@@ -1 +1 @@\n-\u{feff}a\n+a\n"});
    assert_eq!(expect_edit_success(&mut Daemon::start(), "\u{feff}a\n", "apply_unified_diff", diff), "a\n");
}

#[test]
fn replacement_preserves_mixed_line_endings() {
    let mut daemon = Daemon::start();
    for (new, after) in [
        ("a\nb\nc\nD", "a\r\nb\nc\r\nD\n"),
        ("A\nb\nC\nd", "A\r\nb\nC\r\nd\n"),
        ("a\nb\nnew\nc\nd", "a\r\nb\nnew\nc\r\nd\n"),
        ("b\nc\nd", "b\nc\r\nd\n"),
    ] {
        let fields = json!({"old_text": "a\nb\nc\nd", "new_text": new});
        assert_eq!(expect_edit_success(&mut daemon, "a\r\nb\nc\r\nd\n", "replace_in_file", fields), after);
    }
}

#[test]
fn append_never_mixes_encodings() {
    let mut daemon = Daemon::start();
    for (before, content, should_succeed) in [
        (&b"caf\xe9\n"[..], "é", false),
        (b"a\0\n\0", "b", false),
        (b"caf\xe9\n", "b", true),
        (b"\xc3\xa9 \xff\n", "é", false),
    ] {
        let path = daemon.write_file("file", before);
        assert_eq!(
            daemon.request("append_file", json!({"path": "file", "content": content}))["success"],
            should_succeed
        );
        assert_eq!(fs::read(path).unwrap(), [before, if should_succeed { content.as_bytes() } else { b"" }].concat());
    }
}
