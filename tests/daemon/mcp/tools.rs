//! Arguments and rendered results of the file, search, command and analysis tools.

use serde_json::json;

use super::client::{McpClient, assert_contains};
use crate::support::TestEnvironment;

#[test]
fn invalid_arguments_return_tool_error_naming_field() {
    let environment = TestEnvironment::new();
    environment.write_file("a", "one\n");
    environment.write_file(environment.outside.join("secret"), "hidden\n");
    let mut client = McpClient::start(&environment, &[]);
    assert_contains(&client.call_err("read_file", json!({})), "missing field `path`");
    assert_contains(&client.call_err("read_file", json!({"path": 5})), "field `path`");
    assert_contains(&client.call_err("session_run", json!({"command": "true", "wait_sec": -1})), "field `wait_sec`");
    let unknown_field = client.call_err("delete_path", json!({"path": "a", "dry_run": true}));
    assert_contains(&unknown_field, "unknown field `dry_run`. The fields are: path, recursive, missing_ok.");
    assert_contains(
        &client.call_err("read_file", json!({"path": environment.outside.join("secret")})),
        "outside the allowed",
    );
    assert_eq!(client.call_ok("read_file", json!({"path": "a", "end_line": null, "start_line": "1"})), "1│one");
}

#[test]
fn read_mode_is_inferred_from_arguments() {
    let environment = TestEnvironment::new();
    environment.write_file("clean", "one\ntwo\n\nfour\n");
    environment.write_file("saved", "\u{feff}one\r\ntwo\r\n\r\nfour");
    environment.write_file("empty", "");
    let mut client = McpClient::start(&environment, &[]);
    for path in ["clean", "saved"] {
        for (mut arguments, expected) in [
            (json!({}), "1│one\n2│two\n3│\n4│four"),
            (json!({"start_line": 2, "end_line": 3}), "2│two\n3│"),
            (json!({"start_line": 2, "num_lines": 1}), "2│two"),
            (json!({"num_lines": 1}), "1│one"),
            (json!({"mode": "tail", "num_lines": 2}), "3│\n4│four"),
            (json!({"pattern": "^t", "context_lines_after": 0}), "1- one\n2: two"),
        ] {
            arguments["path"] = path.into();
            let text = client.call_ok("read_file", arguments);
            assert_eq!(text.trim_start_matches(&format!("Found 1 match in {path}.\n")), expected);
        }
        assert_contains(&client.call_ok("read_file", json!({"path": path, "start_line": 9})), "only 4 lines");
    }
    assert_eq!(
        client.call_ok("read_file", json!({"path": "clean", "line_numbers": false})),
        environment.read_file("clean")
    );
    assert!(
        client.call_ok("read_file", json!({"path": "clean", "start_byte": 0, "max_bytes": 3})).contains("Bytes 0 to 3")
    );
    assert_eq!(
        client.call_ok("read_file", json!({"path": "clean", "start_byte": 9})),
        "four\n\n[Bytes 9 to 14 of 14.]"
    );
    assert_eq!(client.call_ok("read_file", json!({"path": "empty"})), "[The file is empty.]");
}

#[test]
fn following_truncation_hints_returns_every_line_once() {
    let environment = TestEnvironment::new();
    let lines: Vec<_> = (1..=9000).map(|number| format!("{number} {}", "é€".repeat(number % 13))).collect();
    let mut client = McpClient::start(&environment, &[]);
    for lines in [lines, vec!["x".repeat(700); 300], vec![String::new(); 40_000]] {
        environment.write_file("long", lines.join("\n") + "\n");
        let (mut received, mut next) = (Vec::new(), Some(1));
        while let Some(start_line) = next.take() {
            for line in client.call_ok("read_file", json!({"path": "long", "start_line": start_line})).lines() {
                match line.split_once('│') {
                    Some((_, text)) => received.push(text.to_owned()),
                    None => {
                        next = Some(line.split_once("start_line=").unwrap().1.trim_end_matches(".]").parse().unwrap())
                    }
                }
            }
            assert!(next.is_none_or(|next: usize| next == received.len() + 1));
        }
        assert!(received == lines);
    }
}

#[test]
fn large_results_are_truncated_with_continuation_hint() {
    let environment = TestEnvironment::new();
    environment.write_file("wide", "€".repeat(100_000));
    environment.write_file("long", format!("{}needle\n", "€".repeat(300)).repeat(500) + "last\n");
    for number in 0..1000 {
        environment.write_file(format!("many/{number:0100}"), "");
    }
    let mut client = McpClient::start(&environment, &[]);
    for (tool, arguments, expected_hint) in [
        ("read_file", json!({"path": "wide", "max_chars": 1_000_000}), "in line 1 of 1. The mode chunk"),
        (
            "read_file",
            json!({"path": "wide", "mode": "chunk", "max_bytes": 999_999}),
            "Continue with start_byte=27000.",
        ),
        ("read_file", json!({"path": "long", "mode": "tail", "num_lines": 400}), "at the start"),
        ("read_file", json!({"path": "long", "mode": "tail", "num_lines": 400}), "501│last"),
        ("list_dir", json!({"path": "many"}), "more lines would pass the limit of 36000 bytes. List a subdirectory"),
        ("list_dir", json!({"path": "many", "max_entries": 3}), "Truncated by max_entries after 3 entries"),
        ("search_in_file", json!({"path": "long", "query": "needle"}), "Narrow the query"),
        ("search_in_files", json!({"query": "needle"}), "raise max_matches_per_file"),
        ("command", json!({"command": "seq 100000; seq 200000 >&2"}), ".log for the whole output"),
        ("command", json!({"command": "seq 100000; seq 200000 >&2"}), "\n200000\n"),
        ("command", json!({"command": "head -c 99999 /dev/zero; echo end"}), "␀end\n"),
        ("session_run", json!({"command": "seq 300000"}), "\n300000\n[exit 0]"),
        (
            "replace_in_file",
            json!({"path": "long", "old_text": "needle", "new_text": "x", "replace_all": true}),
            "Read the file",
        ),
    ] {
        assert_contains(&client.call_ok(tool, arguments), expected_hint);
    }
}

#[test]
fn search_covers_every_text_file_not_in_gitignore() {
    let environment = TestEnvironment::new();
    environment.write_file(".gitignore", "ignored/\r\n*.log\r\n");
    for name in [".github/ci.yml", "Makefile", "build/a.java", "ignored/a.py", "a.log", ".git/config"] {
        environment.write_file(name, "first\na needle\n");
    }
    environment.write_file("binary", "needle\0");
    environment.write_file("large.sql", "filler\n".repeat(400_000) + "needle");
    for number in 0..2100 {
        environment.write_file(format!("many/{number}.py"), "");
    }
    environment.write_file("z/line\nbreak", "needle");
    let mut client = McpClient::start(&environment, &[]);
    let result = client.call_ok("search_in_files", json!({"query": "NEEDLE"}));
    let expected = [
        ".github/ci.yml:2: a needle",
        "Makefile:2: a needle",
        "build/a.java:2: a needle",
        "large.sql:400001: needle",
        r#""z/line\nbreak":1: needle"#,
    ];
    assert_eq!(result.lines().skip(1).collect::<Vec<_>>(), expected);
    let unfiltered = client.call_ok("search_in_files", json!({"query": "needle", "respect_gitignore": false}));
    assert!(unfiltered.contains("ignored/a.py:2:") && !unfiltered.contains(".git/"));
    let with_context =
        client.call_ok("search_in_files", json!({"query": "needle", "root_path": "build", "context_lines": 1}));
    assert_contains(&with_context, "\nbuild/a.java-1- first\nbuild/a.java:2: a needle");
    let no_matches = client.call_ok("search_in_files", json!({"query": "pin|needle"}));
    assert_contains(&no_matches, "Set is_regex");
    assert_contains(&no_matches, "ignored/ (excluded by .gitignore)");
    assert_contains(
        &client.call_ok("search_in_files", json!({"root_path": "a.log", "query": "needle"})),
        "\na.log:2: a needle",
    );
    assert_contains(
        &client.call_ok("search_in_file", json!({"path": "a.log", "query": "needle"})),
        "\na.log:2: a needle",
    );
}

#[test]
fn edits_render_diffs_and_path_operations_render_summaries() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    assert_eq!(
        client.call_ok("write_file", json!({"path": "d/a", "content": "one\ntwo\n"})),
        "Created d/a with 8 bytes."
    );
    for (tool, mut arguments, diff) in [
        ("append_file", json!({"content": "three\n"}), " two\n+three"),
        ("replace_in_file", json!({"old_text": "two", "new_text": "2"}), "@@ -1,3 +1,3 @@\n one\n-two\n+2\n three"),
        ("replace_line_range", json!({"start_line": 1, "end_line": 1, "new_lines": ["1"]}), "-one\n+1"),
        ("insert_at_line", json!({"line_number": 1, "lines": ["0"]}), "+0\n 1"),
        ("apply_unified_diff", json!({"diff_text": "@@ -4 +4 @@\n-three\n+3\n"}), "-three\n+3"),
        ("write_file", json!({"content": "0\n1\n2\n3\n4\n"}), " 3\n+4"),
    ] {
        arguments["path"] = "d/a".into();
        assert_contains(&client.call_ok(tool, arguments), diff);
    }
    assert_eq!(client.call_ok("mkdir", json!({"path": "e"})), "Created directory e.");
    assert_eq!(client.call_ok("copy_path", json!({"src_path": "d/a", "dst_path": "e/b"})), "Copied d/a to e/b.");
    assert_eq!(client.call_ok("move_path", json!({"src_path": "e/b", "dst_path": "c"})), "Moved e/b to c.");
    assert_eq!(client.call_ok("list_dir", json!({"recursive": true})), "./:\n  c (10)\n  d/\n  e/\nd/:\n  a (10)");
    assert_eq!(client.call_ok("delete_path", json!({"path": "d/a"})), "Deleted d/a.");
    assert_contains(&client.call_ok("stat_file", json!({"path": "c"})), "c is a file of 10 bytes.\nModified: 2");
    assert_eq!(client.call_ok("stat_file", json!({"path": "d/a"})), "d/a does not exist.");
    assert_eq!(environment.read_file("c"), "0\n1\n2\n3\n4\n");
}

#[test]
fn command_returns_plain_text_and_exit_code() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let ansi_command = r"printf '\033[1;31mred\033(B\033[m\r\n\033]8;;file:x\033\\link\033]8;;\007\n10%%\r100%%\nab\bc\n\033]0;open\nend\033'";
    assert_eq!(client.call_ok("command", json!({"command": ansi_command})), "red\nlink\n100%\nac\n\nend\n[exit 0]");
    let failed = client.call_err("command", json!({"command": "echo out; echo err >&2; exit 3"}));
    assert_eq!(failed, "out\n[stderr]\nerr\n[exit 3]");
    for non_terminating in [json!({"command": "sleep 1000", "timeout_sec": 0.05}), json!({"command": "tail -f a"})] {
        let text = client.call_err("command", non_terminating);
        assert!(text.contains("session_run") && !text.contains("interactive=true"), "{text}");
    }
}

#[cfg(feature = "analysis")]
#[test]
fn analysis_results_use_workspace_relative_paths() {
    let environment = TestEnvironment::new();
    let body = "(items):\n    total = 0\n    for item in items:\n        total += price(item)\n    return total\n";
    environment.write_file(
        "app/shop.py",
        format!("from tax import price\nclass Base: pass\nclass Cart(Base): pass\ndef add{body}def tally{body}"),
    );
    environment.write_file("app/tax.py", "def price(item):\n    \"\"\"With tax.\"\"\"\n    return item * 2\n");
    environment.write_file("app/test_shop.py", "from shop import add\ndef test_add():\n    assert add([1]) == 2\n");
    let mut client = McpClient::start(&environment, &[]);
    let price_arguments =
        json!({"symbol": "price", "definition_file": "app/tax.py", "definition_line": 1, "root_path": "app"});
    let add_arguments = json!({"symbol": "add", "file_path": "app/shop.py", "definition_line": 4});
    let mut similar_arguments = add_arguments.clone();
    similar_arguments["root_path"] = "app/shop.py".into();
    for (tool, arguments, expected) in [
        ("get_symbols", json!({"path": "app/tax.py"}), "\n1: function price(item) — With tax."),
        ("get_outline", json!({}), "\n./\n  app/\n    shop.py: Base:2, Cart:3, add:4, tally:9\n"),
        ("get_references", price_arguments, "\napp/shop.py:7: total += price(item) [call]"),
        (
            "get_import_graph",
            json!({"root_path": "app"}),
            "\napp/shop.py\n  imports: app/tax.py\n  imported by: app/test_shop.py",
        ),
        ("get_call_graph", add_arguments, "\n7: price -> app/tax.py:1"),
        (
            "get_test_coverage",
            json!({"source_file": "app/shop.py", "root_path": "app"}),
            "\nTest files: app/test_shop.py\nCovered: add\n",
        ),
        ("get_type_hierarchy", json!({"root_path": "app"}), "\napp/shop.py:3: Cart; bases: Base"),
        ("find_similar", similar_arguments, "\napp/shop.py:9: tally (100% similar)"),
    ] {
        assert_contains(&client.call_ok(tool, arguments), expected);
    }
}
