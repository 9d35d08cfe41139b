//! Regression tests for bugs in diffs and patterns that the fuzz targets and the benchmark found.

use serde_json::{Value, json};

use crate::support::{Daemon, ResponseExt};

fn search_text(daemon: &mut Daemon, pattern: &str, text: &str) -> Value {
    daemon.write_file("searched", text);
    daemon.request(
        "search_in_file",
        json!({"path": "searched", "query": pattern, "is_regex": true, "case_sensitive": true}),
    )
}

#[track_caller]
fn find_matching_lines(daemon: &mut Daemon, pattern: &str, text: &str) -> Vec<String> {
    search_text(daemon, pattern, text)
        .expect_success()
        .get_array("matches")
        .iter()
        .map(|entry| entry.get_str("line").into())
        .collect()
}

#[test]
fn repeated_no_newline_marker_is_not_content() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", "old\n");
    let diff = "@@ -1 +1 @@\n-old\n+new\n\\ No newline at end of file\n\\ No newline at end of file\n";
    daemon.request("apply_unified_diff", json!({"path": "file", "diff_text": diff})).expect_success();
    assert_eq!(daemon.read_file("file"), "new");
}

#[test]
fn quantifier_without_operand_is_rejected() {
    let mut daemon = Daemon::start();
    for pattern in [".?{6}", "(?=a)a{2}{3}", "a**", "(?x)a* ?", "(?x)( ?:a)", "a|{2}", "^*a", r"\b+a", "a(?i)*"] {
        assert!(search_text(&mut daemon, pattern, "a\n").expect_error().contains("repeated"), "{pattern}");
    }
    for pattern in ["a+?", "a++", "(?:a?){6}", "a(?#note)*", "(?x)a *", r"(a)\1*", r"\w{1}", "[a]+"] {
        assert_eq!(find_matching_lines(&mut daemon, pattern, "a\n"), ["a"], "{pattern}");
    }
}

#[test]
fn ascii_word_boundary_works_with_look_around() {
    let mut daemon = Daemon::start();
    assert_eq!(find_matching_lines(&mut daemon, r"(?a)\bx(?!y)", "éx\nax\n x\n"), ["éx", " x"]);
    assert_eq!(find_matching_lines(&mut daemon, r"(?a)\Bx(?!y)", "éx\nax\n x\n"), ["ax"]);
}

#[test]
fn ascii_non_boundary_does_not_match_inside_utf8_character() {
    assert_eq!(find_matching_lines(&mut Daemon::start(), r"(?a)\B", "aÉ_\nab\n"), ["ab"]);
}

#[test]
fn end_anchor_matches_equally_for_lf_and_crlf() {
    let mut daemon = Daemon::start();
    for text in ["a\n\n-\na\rb\n", "a\r\n\r\n-\r\na\rb\r\n"] {
        assert_eq!(find_matching_lines(&mut daemon, r"$\b", text), ["a", "a\rb"]);
        assert_eq!(find_matching_lines(&mut daemon, "$^", text), [""]);
        assert_eq!(find_matching_lines(&mut daemon, "a$", text), ["a"]);
    }
    assert_eq!(find_matching_lines(&mut daemon, "a$", "a\na\r\r\na\r"), ["a"]);
}

#[test]
fn offset_hunks_apply_with_or_without_unique_line() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", "a\nb\nonce\na\na\nb\nb\n");
    let mut apply = |diff| daemon.request("apply_unified_diff", json!({"path": "file", "diff_text": diff}));
    assert!(apply("@@ -4,2 +4 @@\n-a\n once\n").expect_error().contains("does not match"));
    apply("@@ -5,2 +5 @@\n-b\n once\n@@ -1,2 +1,2 @@\n b\n-b\n+c\n").expect_success();
    assert_eq!(daemon.read_file("file"), "a\nonce\na\na\nb\nc\n");
}

#[test]
fn numeric_string_may_contain_json_escapes() {
    let mut daemon = Daemon::start();
    daemon.write_file("a", "one\ntwo\nthree\n");
    daemon
        .send_text(r#"{"type": "read_file", "request_id": "1", "path": "a", "mode": "head", "num_lines": "\u0032\n"}"#);
    assert_eq!(daemon.wait_for_message(json!({"request_id": "1"}))["returned_end_line"], 2);
}
