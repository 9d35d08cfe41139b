//! Files as people save them: CR line endings, legacy encodings, BOMs, and invisible differences in texts and names.

use std::fs;

use serde_json::{Value, json};

use crate::mcp::client::{McpClient, assert_contains};
use crate::support::*;

fn encode_utf_16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[track_caller]
fn edit_bytes(daemon: &mut Daemon, original: &[u8], operation: &str, mut fields: Value) -> Vec<u8> {
    let path = daemon.write_file("file", original);
    fields["path"] = json!("file");
    daemon.request(operation, fields).expect_success();
    fs::read(path).unwrap()
}

#[test]
fn reads_and_searches_number_lines_that_end_in_cr() {
    let mut daemon = Daemon::start();
    let text: String = (1..=40_000).map(|number| format!("row {number}\r")).collect();
    for saved in [text.clone().into_bytes(), encode_utf_16(&format!("\u{feff}{text}"))] {
        daemon.write_file("file", saved);
        let mut read = |mut fields: Value| {
            fields["path"] = json!("file");
            daemon.request("read_file", fields).expect_success()
        };
        let full = read(json!({"max_chars": 11}));
        assert_eq!(json!([full["content"], full["total_lines"]]), json!(["     1│row 1\r     2│row 2", 40_000]));
        let range = read(json!({"mode": "range", "start_line": 30_000, "end_line": 30_001}));
        assert_eq!(range["content"], " 30000│row 30000\n 30001│row 30001");
        assert_eq!(read(json!({"mode": "tail", "num_lines": 2}))["content"], " 39999│row 39999\n 40000│row 40000");
        let found = daemon.request("search_in_file", json!({"path": "file", "query": "^row 25000$", "is_regex": true}));
        assert_eq!(found["matches"][0]["line_number"], 25_000);
    }
    daemon.write_file("small", "a\rb\r");
    assert_eq!(McpClient::start(&daemon, &[]).call_ok("read_file", json!({"path": "small"})), "1│a\n2│b");
}

#[test]
fn cr_is_content_in_file_whose_only_lf_is_far_away() {
    let mut daemon = Daemon::start();
    let progress = "50%\r".repeat(100_000);
    for text in [format!("{progress}done\nlast"), format!("first\n{progress}")] {
        daemon.write_file("file", &text);
        assert_eq!(daemon.request("read_file", json!({"path": "file"}))["total_lines"], 2);
        let tail = daemon.request("read_file", json!({"path": "file", "mode": "tail", "num_lines": 2}));
        assert_eq!(tail["total_lines"], 2);
        assert!(tail.get_str("content").contains("50%\r50%"));
    }
}

#[test]
fn edits_preserve_cr_line_endings() {
    let mut daemon = Daemon::start();
    let git_diff = "@@ -1 +1 @@\n-a\rb\rc\r\n\\ No newline at end of file\n+a\rB\r\n\\ No newline at end of file\n";
    for (operation, fields, expected) in [
        ("replace_line_range", json!({"start_line": 1, "end_line": 1, "new_lines": ["x", "y"]}), "x\ry\rb\rc\r"),
        ("insert_at_line", json!({"line_number": 4, "lines": ["x\r"]}), "a\rb\rc\rx\r"),
        ("replace_in_file", json!({"old_text": "a\nb", "new_text": "x\r\ny"}), "x\ry\rc\r"),
        ("replace_in_file", json!({"old_text": "a\rb", "new_text": "x\ry"}), "x\ry\rc\r"),
        ("replace_in_file", json!({"old_text": "\r", "new_text": "\n", "replace_all": true}), "a\nb\nc\n"),
        ("apply_unified_diff", json!({"diff_text": "@@ -1,2 +1,2 @@\n a\n-b\n+B\n"}), "a\rB\rc\r"),
        ("apply_unified_diff", json!({"diff_text": git_diff}), "a\rB\r"),
        ("append_file", json!({"content": "d\ne\n"}), "a\rb\rc\rd\re\r"),
    ] {
        assert_eq!(edit_bytes(&mut daemon, b"a\rb\rc\r", operation, fields.clone()), expected.as_bytes(), "{fields}");
        let saved = encode_utf_16("\u{feff}a\rb\rc\r");
        assert_eq!(edit_bytes(&mut daemon, &saved, operation, fields), encode_utf_16(&format!("\u{feff}{expected}")));
    }
}

#[test]
fn append_is_rejected_if_any_part_of_file_is_in_another_encoding() {
    let mut daemon = Daemon::start();
    let early_latin_1 = [&b"caf\xe9\n"[..], "ascii\n".repeat(50_000).as_bytes()].concat();
    for (original, encoding) in [
        (&b"\x90\xdd\x92\xe8\n"[..], "utf-8"),
        (b"\xc5\xe4\xd6\xc3\xce\xc4\xbc\xfe\n", "utf-8"),
        (&early_latin_1, "utf-8"),
        ("café\n".as_bytes(), "latin-1"),
        (b"abc\n", "utf-16"),
    ] {
        let path = daemon.write_file("file", original);
        let response = daemon.request("append_file", json!({"path": "file", "content": "é\n", "encoding": encoding}));
        assert_contains(response.expect_error(), "`encoding`");
        assert_eq!(fs::read(path).unwrap(), original);
    }
    let fields = json!({"content": "é\n", "encoding": "latin-1"});
    assert_eq!(edit_bytes(&mut daemon, b"caf\xe9\n", "append_file", fields), b"caf\xe9\n\xe9\n");
}

#[test]
fn write_without_encoding_keeps_bom_and_its_encoding() {
    let mut daemon = Daemon::start();
    for encode in [|text: &str| text.as_bytes().to_vec(), encode_utf_16] {
        let original = encode("\u{feff}old");
        for content in ["thé", "\u{feff}thé"] {
            assert_eq!(
                edit_bytes(&mut daemon, &original, "write_file", json!({"content": content})),
                encode("\u{feff}thé")
            );
        }
        let explicit = json!({"content": "thé", "encoding": "utf-8"});
        assert_eq!(edit_bytes(&mut daemon, &original, "write_file", explicit), "thé".as_bytes());

        let path = daemon.write_file("file", &original);
        let upload_id = daemon.request("file_write_start", json!({"path": "file"}))["upload_id"].clone();
        for chunk in ["t", "hé"] {
            daemon.request("file_write_chunk", json!({"upload_id": upload_id, "chunk": chunk})).expect_success();
        }
        daemon.request("file_write_finish", json!({"upload_id": upload_id})).expect_success();
        assert_eq!(fs::read(path).unwrap(), encode("\u{feff}thé"));
    }
}

#[test]
fn text_mismatch_names_invisible_code_point() {
    let mut daemon = Daemon::start();
    for (saved, typed, expected) in [
        ("12\u{a0}EUR", "12 EUR", "U+00A0 in place of U+0020"),
        ("9 AM", "9\u{202f}AM", "U+0020 in place of U+202F"),
        ("entre\u{301}e", "entr\u{e9}e", "U+0065 U+0301 in place of U+00E9"),
        ("user\u{200b}name", "username", "an additional U+200B"),
    ] {
        daemon.write_file("file", format!("first\r\n{saved}\r\n"));
        for (operation, fields) in [
            ("replace_in_file", json!({"path": "file", "old_text": format!("first\n{typed}"), "new_text": ""})),
            ("apply_unified_diff", json!({"path": "file", "diff_text": format!("@@ -2 +2 @@\n-{typed}\n+x\n")})),
            ("apply_unified_diff", json!({"path": "file", "diff_text": format!("@@\n-{typed}\n+x\n")})),
        ] {
            let response = daemon.request(operation, fields);
            assert_contains(response.expect_error(), expected);
            assert_contains(response.expect_error(), "line 2");
        }
    }
}

#[test]
fn every_request_names_lookalike_of_missing_path() {
    let mut daemon = Daemon::start();
    let real_path = "Re\u{301}sume\u{301}s/9\u{202f}AM.py";
    daemon.write_file(real_path, "text\n");
    let path = "R\u{e9}sum\u{e9}s/9 AM.py";
    let fields = json!({
        "path": path, "root_path": path, "src_path": path, "dst_path": "copy", "query": "x", "old_text": "t",
        "new_text": "", "start_line": 1, "end_line": 1, "new_lines": [], "line_number": 1, "lines": [], "content": "",
        "create_if_missing": false, "diff_text": "@@ -1 +1 @@\n-text\n+x\n", "pattern": "*",
        "patch_text": format!("*** Begin Patch\n*** Delete File: {path}\n*** End Patch"),
    });
    let mut operations = vec![
        "read_file",
        "stat_file",
        "list_dir",
        "search_in_file",
        "search_in_files",
        "append_file",
        "replace_in_file",
        "replace_line_range",
        "insert_at_line",
        "apply_unified_diff",
        "apply_patch",
        "move_path",
        "copy_path",
        "delete_path",
    ];
    if cfg!(feature = "analysis") {
        operations.extend(["get_symbols", "get_outline"]);
    }
    for operation in operations {
        let response = daemon.request(operation, fields.clone());
        assert!(response.get_str("message").contains(real_path), "{operation}: {}", response["message"]);
    }
    assert_contains(&McpClient::start(&daemon, &[]).call_err("read_file", json!({"path": path})), "U+0301");
}

#[test]
fn creating_lookalike_twin_is_reported() {
    let mut daemon = Daemon::start();
    daemon.write_file("source", "");
    for (index, operation) in ["write_file", "append_file", "mkdir", "copy_path", "move_path"].into_iter().enumerate() {
        daemon.write_file(format!("{index}\u{a0}a"), "");
        let path = format!("{index} a");
        let response =
            daemon.request(operation, json!({"path": path, "content": "", "src_path": "source", "dst_path": path}));
        assert_contains(response.expect_success().get_str("message"), "U+00A0");
    }
    let response = daemon.request("write_file", json!({"path": "0 a", "content": "again"}));
    assert!(!response.get_str("message").contains("U+00A0"));
}

#[test]
fn overlapping_matches_are_not_unique() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", "retry()\r\n".repeat(3));
    let mut fields = json!({"path": "file", "old_text": "retry()\nretry()", "new_text": "x"});
    assert_contains(
        daemon.request("replace_in_file", fields.clone()).expect_error(),
        "overlapping matches, at lines 1, 2",
    );
    fields["replace_all"] = json!(true);
    daemon.request("replace_in_file", fields).expect_success();
    assert_eq!(daemon.read_file("file"), "x\r\nretry()\r\n");
}
