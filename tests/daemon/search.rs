//! `search_in_file` and `search_in_files`.

use serde_json::{Value, json};

use crate::support::*;

fn search_workspace(daemon: &mut Daemon, mut fields: Value) -> Value {
    fields["root_path"] = json!(".");
    daemon.request("search_in_files", fields)
}

fn format_locations(response: &Value) -> Vec<String> {
    response
        .get_array("matches")
        .iter()
        .map(|entry| format!("{}:{}", entry.get_str("rel_path"), entry["line_number"]))
        .collect()
}

#[test]
fn patterns_use_python_syntax_and_match_within_line() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", "foo bar\r\nfoofoo\r\nf{x} a[0]\r\nSTRAßE Ünï\r\n\r\nend");
    for (pattern, lines) in [
        (r"bar$", vec![1]),
        (r"bar\Z", vec![1]),
        (r"\Afoo(?! )", vec![2]),
        (r"(?<=foo )b", vec![1]),
        (r"(?P<twice>foo)(?P=twice)", vec![2]),
        (r"(o)\1f", vec![2]),
        (r"^fo{,2}\b", vec![1, 3]),
        (r"f{x}", vec![3]),
        (r"0]", vec![3]),
        (r"\ a\[", vec![3]),
        (r"ünÏ", vec![4]),
        (r"^$", vec![5]),
        (r"\w+ BAR$", vec![1]),
        (r"\d+ bar", vec![]),
        (r"^\w+(?:absent)*(?:gone|foo)", vec![2]),
        (r".(?:absent)? a\[", vec![3]),
        (r"bar\s+foo", vec![]),
        (r"bar[^x]", vec![]),
    ] {
        let response = daemon
            .request("search_in_file", json!({"path": "file", "query": pattern, "is_regex": true}))
            .expect_success();
        let line_numbers: Vec<_> = response.get_array("matches").iter().map(|entry| &entry["line_number"]).collect();
        assert_eq!(json!(line_numbers), json!(lines), "{pattern}");
    }
    let invalid = daemon.request("search_in_file", json!({"path": "file", "query": "foo(", "is_regex": true}));
    assert!(invalid.expect_error().contains("foo("));
}

#[test]
fn catastrophic_backtracking_is_bounded() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", "a".repeat(5000) + "!\n");
    let mut search =
        |query: &str| daemon.request("search_in_file", json!({"path": "file", "query": query, "is_regex": true}));
    assert_eq!(search("^(a+)+$")["total_matches"], 0);
    assert!(search(r"^(a|aa)+\1(?=b)").get("total_matches").is_none_or(|total| total == 0));
}

#[test]
fn matches_and_context_equal_naive_scan_across_buffers() {
    let (mut daemon, mut random) = (Daemon::start(), fastrand::Rng::with_seed(2));
    let line =
        |number| format!("{number} {}{}", "ü".repeat(random.usize(..400)), ["", "", "Needle"][random.usize(..3)]);
    let lines: Vec<_> = (0..3000).map(line).collect();
    daemon.write_file("file", lines.join("\n"));
    let expected: Vec<_> = (0..lines.len())
        .filter(|&index| lines[index].ends_with("Needle"))
        .map(|index| {
            let (before, after) = (&lines[index.saturating_sub(2)..index], &lines[index + 1..3000.min(index + 3)]);
            json!({"line_number": index + 1, "line": lines[index], "before": before, "after": after})
        })
        .collect();
    for max_matches in [5000, 7] {
        let fields = json!({"path": "file", "query": "needle", "context_lines": 2, "max_matches": max_matches});
        let response = daemon.request("search_in_file", fields);
        assert!(response.get_array("matches") == &expected[..max_matches.min(expected.len())]);
        assert_eq!(
            json!([response["total_matches"], response["truncated"]]),
            json!([expected.len(), max_matches == 7])
        );
    }
}

#[test]
fn truncation_is_deterministic_and_reported_only_when_it_occurs() {
    let mut daemon = Daemon::new().connect(&["--search-threads", "8"]);
    let names: Vec<_> = (0..600).map(|number| format!("{:02}/{number:03}.py", number / 20)).collect();
    for name in names.iter() {
        daemon.write_file(name, "other\nneedle\n");
    }
    let expected: Vec<_> = names.iter().map(|name| format!("{name}:2")).collect();
    for (limit, count, reason) in [
        ("max_matches", 333, json!("max_matches_exceeded")),
        ("max_matches", 600, json!(null)),
        ("max_files", 150, json!("max_files_exceeded")),
    ] {
        for _ in 0..3 {
            let response = search_workspace(&mut daemon, json!({"query": "needle", limit: count}));
            assert_eq!(
                (format_locations(&response), &response["truncation_reason"]),
                (expected[..count].into(), &reason)
            );
        }
    }
}

#[test]
fn skipped_files_are_counted_by_reason() {
    let mut daemon = Daemon::start();
    for name in ["a.py", ".b.py", "c.min.js", "node_modules/d.js", ".git/e.py", "f.java"] {
        daemon.write_file(name, "needle\n");
    }
    daemon.write_file("binary.py", "needle\n".to_owned() + &"x\n".repeat(200_000) + "\0");
    daemon.write_file("large.py", "needle\n".repeat(300_000));
    daemon.write_file("latin.py", b"needle caf\xe9\n");
    daemon.run_command("mkfifo pipe.py");
    std::os::unix::fs::symlink(
        daemon.write_file(daemon.outside.join("secret"), "needle"),
        daemon.workspace.join("out.py"),
    )
    .unwrap();
    let response = search_workspace(&mut daemon, json!({"query": "needle", "exclude_globs": ["*.min.js"]}));
    assert_eq!(format_locations(&response), ["a.py:1", "latin.py:1"]);
    assert_eq!(response["matches"][1]["line"], "needle caf\u{fffd}");
    let reasons = json!({"hidden": 1, "excluded": 1, "binary": 1, "too_large": 1, "outside_allowed": 1});
    assert_eq!((&response["skip_reasons"], &response["pruned_dirs_total"]), (&reasons, &json!(2)));
    assert!(response.get_str("message").contains("java"));
}

#[test]
fn glob_with_slash_matches_path_and_other_globs_match_name() {
    let mut daemon = Daemon::start();
    for name in ["a.rs", "src/b.rs", "src/deep/c.rs", "src/d.toml"] {
        daemon.write_file(name, "needle");
    }
    for (glob, expected) in [
        ("b.*", "src/b.rs:1"),
        ("src/*.rs", "src/b.rs:1 src/deep/c.rs:1"),
        ("**/a.rs", "a.rs:1"),
        ("{c,d}.{rs,toml}", "src/d.toml:1 src/deep/c.rs:1"),
    ] {
        let response = search_workspace(&mut daemon, json!({"query": "needle", "include_globs": [glob]}));
        assert_eq!(format_locations(&response).join(" "), expected, "{glob}");
    }
}

#[test]
fn very_long_line_has_no_false_match_and_search_terminates() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", "ab ".repeat(1_000_000) + "é;");
    let mut search =
        |query: &str| daemon.request("search_in_file", json!({"path": "file", "query": query, "is_regex": true}));
    for (query, matches) in [("^[^;]*$", 0), ("^ab.*", 1), ("(?<=é);$", 1), ("(?<!é);", 0)] {
        assert_eq!(search(query)["total_matches"], matches, "{query}");
    }
    assert!(search("(?=.*foo)(?=.*bar)").expect_error().contains("backtracks too far"));
    assert!(search(r"\w{900,}").expect_error().contains("large count"));
}

#[test]
fn undecodable_files_are_reported_if_they_could_hide_a_match() {
    let mut daemon = Daemon::start();
    daemon.write_file("latin.py", b"Gr\xf6\xdfe\n");
    daemon.write_file("valid.py", "Maß\n");
    for (query, is_reported) in
        [("Größe", true), (r"Gr\w+e", true), (r"Gr\xf6", true), ("Gr.+e", false), ("size", false)]
    {
        let fields = json!({"query": query, "pattern": query, "is_regex": true, "root_path": ".", "path": "latin.py", "mode": "grep"});
        for kind in ["search_in_files", "search_in_file", "read_file"] {
            let response = daemon.request(kind, fields.clone());
            let message = response.get_str("message");
            assert_eq!(
                message.contains("1 file did not decode") && message.contains("`encoding`"),
                is_reported,
                "{message}"
            );
        }
    }
    let response = search_workspace(&mut daemon, json!({"query": "Größe", "encoding": "latin-1"}));
    assert_eq!(response["total_matches"], 1);
    daemon.write_file("utf16.py", b"s\0i\0z\0e\0");
    assert!(
        search_workspace(&mut daemon, json!({"query": "size"})).get_str("message").contains("1 file did not decode")
    );
}

#[test]
fn carriage_return_ends_a_line_in_a_file_without_line_feeds() {
    let mut daemon = Daemon::start();
    daemon.write_file("old.py", "one\rtwo\rthree\r");
    let response = search_workspace(&mut daemon, json!({"query": "^two$", "is_regex": true}));
    let line_match = &response["matches"][0];
    assert_eq!(
        json!([line_match["line_number"], line_match["before"], line_match["after"]]),
        json!([2, ["one"], ["three"]])
    );
}

#[test]
fn symlinked_directory_is_reported() {
    let mut daemon = Daemon::start();
    daemon.write_file("real/a.py", "needle");
    std::os::unix::fs::symlink("real", daemon.workspace.join("alias")).unwrap();
    let response = search_workspace(&mut daemon, json!({"query": "needle"}));
    assert_eq!(response["total_matches"], 1);
    assert!(response.get_str("message").contains("1 symlinked directory (\"alias\")"));
}

#[test]
fn pattern_that_cannot_match_as_written_gets_a_hint() {
    let mut daemon = Daemon::start();
    daemon.write_file("a.py", "one\ntwo\n");
    for (query, is_regex, hint) in [
        (r"one\ntwo", true, "cannot span lines"),
        ("one\ntwo", false, "cannot span lines"),
        (r"one\ntwo", false, "cannot span lines"),
        ("[[:alpha:]]+", true, "POSIX classes"),
        (r"one\|two", true, "use | alone"),
        (r"\<one\>", true, r"use \b"),
    ] {
        for kind in ["search_in_files", "search_in_file"] {
            let response =
                daemon.request(kind, json!({"query": query, "is_regex": is_regex, "root_path": ".", "path": "a.py"}));
            assert!(response.get_str("message").contains(hint), "{response}");
        }
    }
    let response = search_workspace(&mut daemon, json!({"query": r"one\n?", "is_regex": true}));
    assert!(!response.get_str("message").contains("span"));
}

#[test]
fn find_files_matches_names_or_paths_and_skips_ignored_files() {
    let mut daemon = Daemon::start();
    daemon.write_file(".gitignore", "node_modules/\n*.log\n");
    for name in ["a.ts", ".github/b.ts", "src/c.ts", "src/deep/d.tsx", "src/e.log", "node_modules/f.ts", ".git/g.ts"] {
        daemon.write_file(name, "");
    }
    let prefix = format!("{}/", daemon.workspace.display());
    let mut find_files = |fields: Value| {
        let response = daemon.request("find_files", fields).expect_success();
        let paths: Vec<_> =
            response.get_array("paths").iter().map(|path| path.as_str().unwrap().replace(&prefix, "")).collect();
        (paths.join(" "), response)
    };
    for (pattern, expected) in [
        ("*.ts", ".github/b.ts a.ts src/c.ts"),
        ("**/a.ts", "a.ts"),
        ("./*.ts", "a.ts"),
        ("src/*.ts*", "src/c.ts"),
        ("src/**/*.{ts,tsx}", "src/c.ts src/deep/d.tsx"),
        ("src/deep/", "src/deep/d.tsx"),
        (&format!("{prefix}s?c/[c]*"), "src/c.ts"),
        ("deep", ""),
    ] {
        assert_eq!(find_files(json!({"pattern": pattern})).0, expected, "{pattern}");
    }
    assert_eq!(find_files(json!({"pattern": "[fg].ts", "respect_gitignore": false})).0, "node_modules/f.ts");
    assert_eq!(find_files(json!({"pattern": "*", "root_path": "node_modules"})).0, "node_modules/f.ts");
    assert!(find_files(json!({"pattern": "*.log"})).1.get_str("message").contains("Git ignores 1 matching file"));
    for (max_results, is_truncated) in [(2, true), (3, false)] {
        assert_eq!(find_files(json!({"pattern": "*.ts", "max_results": max_results})).1["truncated"], is_truncated);
    }
    for (pattern, cause) in [("", "`pattern` has 0 bytes"), ("{a", "Invalid glob"), ("../*", "root_path")] {
        assert!(daemon.request("find_files", json!({"pattern": pattern})).expect_error().contains(cause), "{pattern}");
    }
}

#[test]
fn recursive_listing_can_skip_ignored_directories() {
    let mut daemon = Daemon::start();
    for name in [".git/config", "node_modules/a.js", "src/b.js"] {
        daemon.write_file(name, "");
    }
    daemon.write_file(".gitignore", "node_modules/\n");
    for (respects_gitignore, expected) in [(true, "b.js"), (false, "config a.js b.js")] {
        let fields =
            json!({"path": ".", "recursive": true, "include_hidden": true, "respect_gitignore": respects_gitignore});
        let response = daemon.request("list_dir", fields);
        let names: Vec<_> = response.get_array("entries").iter().map(|entry| entry.get_str("name")).collect();
        assert_eq!(names.join(" "), format!(".git .gitignore node_modules src {expected}"));
    }
}
