//! `read_file`, `stat_file` and `list_dir`.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::*;

fn read_test_file(daemon: &mut Daemon, mut fields: Value) -> Value {
    fields["path"] = json!("file");
    fields["line_numbers"] = json!(fields["line_numbers"] == true);
    daemon.request("read_file", fields)
}

fn summarize_range(response: &Value) -> Value {
    json!([
        response["content"],
        response["returned_start_line"],
        response["returned_end_line"],
        response["out_of_range"]
    ])
}

#[test]
fn read_modes_ignore_encoding_and_line_endings() {
    let mut daemon = Daemon::start();
    let utf_16 = "\u{feff}one\ntwö\nthree\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = ["one\ntwö\nthree\n", "one\r\ntwö\r\nthree\r\n", "\u{feff}one\ntwö\nthree\n", "one\ntwö\nthree"];
    for content in texts.map(Vec::from).into_iter().chain([utf_16]) {
        daemon.write_file("file", &content);
        for (fields, expected) in [
            (json!({"mode": "range", "start_line": 2, "end_line": 2}), json!(["twö", 2, 2, false])),
            (json!({"mode": "range", "start_line": 3, "end_line": 9}), json!(["three", 3, 3, true])),
            (json!({"mode": "range", "start_line": 4, "end_line": 9}), json!(["", null, null, true])),
            (json!({"mode": "head", "num_lines": 2}), json!(["one\ntwö", 1, 2, false])),
            (json!({"mode": "tail", "num_lines": 2}), json!(["twö\nthree", 2, 3, false])),
            (json!({"mode": "head", "num_lines": 1, "line_numbers": true}), json!(["     1│one", 1, 1, false])),
        ] {
            assert_eq!(
                summarize_range(&read_test_file(&mut daemon, fields.clone())),
                expected,
                "{fields} of {content:?}"
            );
        }
        let full = read_test_file(&mut daemon, json!({}));
        assert!(full["total_lines"] == 3 && full.get_str("content").starts_with("one"), "{content:?}");
        let grep_result = read_test_file(&mut daemon, json!({"mode": "grep", "pattern": "^tw.$"}));
        let expected =
            json!([{"line_number": 2, "line_content": "twö", "context_before": ["one"], "context_after": ["three"]}]);
        assert_eq!(grep_result["matches"], expected, "{content:?}");
    }
}

#[test]
fn range_is_correct_at_any_offset_of_large_file() {
    let (mut daemon, mut random) = (Daemon::start(), fastrand::Rng::with_seed(1));
    let lines: Vec<_> = (1..=60_000).map(|number| format!("{number} {}", "é".repeat(random.usize(..120)))).collect();
    daemon.write_file("file", lines.join("\r\n"));
    for first in (0..20).map(|_| random.usize(1..59_000)).chain([1, 59_500]) {
        let response =
            read_test_file(&mut daemon, json!({"mode": "range", "start_line": first, "end_line": first + 499}));
        assert!(response["content"] == lines[first - 1..][..500].join("\n"), "from {first}");
        let scanned: usize = lines[..first + 500].iter().map(|line| line.len() + 2).sum();
        assert_eq!(response["processed_lines"], first + 500);
        assert_eq!(response["bytes_read"], scanned - if first == 59_500 { 2 } else { 0 });
    }
    assert_eq!(read_test_file(&mut daemon, json!({"max_chars": 10}))["total_lines"], 60_000);
}

#[test]
fn scan_stops_at_line_that_reaches_limit() {
    let (mut daemon, line) = (Daemon::start(), "€😀é\n");
    daemon.write_file("file", line.repeat(800_000));
    for (limit, value, lines) in [("max_bytes_limit", 5_000_001, 500_001), ("max_lines_limit", 600_000, 600_000)] {
        let response = read_test_file(&mut daemon, json!({"mode": "range", "start_line": 700_000, limit: value}));
        assert_eq!(json!([response["processed_lines"], response["bytes_read"]]), json!([lines, lines * line.len()]));
    }
}

#[test]
fn invalid_byte_matters_only_in_scanned_range() {
    let mut daemon = Daemon::start();
    let half = "0123456789\n".repeat(400_000);
    for invalid_byte in [&b"\0"[..], b"\xff"] {
        daemon.write_file("file", [half.as_bytes(), invalid_byte, half.as_bytes()].concat());
        let range = |first: u32| json!({"mode": "range", "start_line": first, "end_line": first});
        assert_eq!(read_test_file(&mut daemon, range(399_990))["content"], "0123456789");
        assert_eq!(read_test_file(&mut daemon, range(700_000))["is_binary"], true);
        assert_eq!(read_test_file(&mut daemon, json!({"max_chars": 10}))["is_binary"], true);
    }
}

#[test]
fn chunk_start_advances_to_character_boundary() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", "a€b€c");
    let chunk = read_test_file(&mut daemon, json!({"mode": "chunk", "start_byte": 2, "max_bytes": 4}));
    assert_eq!(json!([chunk["content"], chunk["start_byte"], chunk["end_byte"]]), json!(["b€", 4, 8]));
    let (mut concatenated, mut next) = (String::new(), json!(0));
    while next != 9 {
        let chunk = read_test_file(&mut daemon, json!({"mode": "chunk", "start_byte": next, "max_bytes": 2}));
        concatenated += chunk.get_str("content");
        next = chunk["end_byte"].clone();
    }
    assert_eq!(concatenated, "a€b€c");
}

#[test]
fn truncated_read_reports_returned_line_range() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", "aaaa\nbbbb\ncccc\ndddd\n");
    let full = read_test_file(&mut daemon, json!({"max_chars": 7}));
    assert_eq!(summarize_range(&full), json!(["aaaa\nbb", 1, 2, false]));
    assert_eq!(json!([full["truncation_reason"], full["total_lines"]]), json!(["max_chars_exceeded", 4]));
    let tail = read_test_file(&mut daemon, json!({"mode": "tail", "num_lines": 4, "max_chars": 7}));
    assert_eq!(summarize_range(&tail), json!(["cc\ndddd", 3, 4, false]));
}

#[test]
fn memory_is_bounded_by_response_size_not_line_length() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", "x".repeat(80_000_000) + "needle\nsecond\n");
    let before = daemon.read_proc_status("VmHWM");
    assert_eq!(read_test_file(&mut daemon, json!({"max_chars": 5}))["content"], "xxxxx");
    assert_eq!(
        read_test_file(&mut daemon, json!({"mode": "range", "start_line": 2, "end_line": 2}))["content"],
        "second"
    );
    let grep_result = daemon.request("search_in_file", json!({"path": "file", "query": "needle"}));
    let line = grep_result["matches"][0].get_str("line");
    assert!(line.starts_with('…') && line.ends_with("xneedle") && line.chars().count() <= 2000);
    assert!(daemon.read_proc_status("VmHWM") < before + 40_000);
}

#[test]
fn non_text_file_fails_with_hint() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", b"caf\xe9\n");
    assert!(read_test_file(&mut daemon, json!({})).expect_error().contains("`encoding`"));
    assert_eq!(read_test_file(&mut daemon, json!({"encoding": "latin-1"}))["content"], "café\n");
    assert!(read_test_file(&mut daemon, json!({"encoding": "klingon"})).expect_error().contains("klingon"));
    daemon.write_file("file", b"a\0b");
    let binary = read_test_file(&mut daemon, json!({}));
    assert!(binary.expect_error().contains("read_files_from_user_system") && binary["size_bytes"] == 3);
    daemon.run_command("rm file; mkfifo file");
    assert!(read_test_file(&mut daemon, json!({})).expect_error().contains("file"));
    assert!(daemon.request("read_file", json!({"path": ""})).expect_error().contains("empty"));
}

#[test]
fn proc_file_with_zero_size_is_read() {
    let mut daemon = Daemon::new().connect(&["--scope", "full"]);
    assert!(daemon.request("read_file", json!({"path": "/proc/self/status"})).get_str("content").contains("Threads:"));
}

#[test]
fn stat_file_reports_files_directories_and_missing_paths() {
    let mut daemon = Daemon::start();
    daemon.write_file("directory/file", "12345");
    let mut stat = |path: &str| {
        let response = daemon.request("stat_file", json!({"path": path})).expect_success();
        (json!([response["exists"], response["is_file"], response["is_dir"]]), response["size"].clone())
    };
    assert_eq!(stat("directory/../directory/file"), (json!([true, true, false]), json!(5)));
    assert_eq!(stat("directory").0, json!([true, false, true]));
    assert_eq!(stat("directory/file/below"), (json!([false, false, false]), json!(null)));
}

#[test]
fn listing_is_sorted_skips_symlink_targets_and_flags_truncation() {
    let mut daemon = Daemon::start();
    for name in ["b/z", "b/c/y", "a", "B", ".hidden/x", "d"] {
        daemon.write_file(name, "x");
    }
    daemon.write_file(std::ffi::OsStr::from_bytes(b"e\xff"), "x");
    symlink("b", daemon.workspace.join("link")).unwrap();
    let mut list = |max_entries: u32| {
        let response = daemon.request("list_dir", json!({"path": ".", "recursive": true, "max_entries": max_entries}));
        let names: Vec<_> = response.get_array("entries").iter().map(|entry| entry.get_str("name")).collect();
        (names.join(" "), response["truncated"] == true)
    };
    assert_eq!(list(9), ("B a b d e\u{fffd} link c z y".into(), false));
    assert_eq!(list(3), ("B a b".into(), true));
}
