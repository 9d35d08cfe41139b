//! `apply_patch`, and git's headers in `apply_unified_diff`. The expected trees are git's own.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::mcp::client::{McpClient, assert_contains};
use crate::support::*;

const INITIAL_FILES: &str = r"
    seq 100 > a; seq 201 300 > b; mkdir -p lib/deep; seq 401 500 > lib/deep/c; : > empty; ln -s lib link
    printf '\357\273\277id\nname\n' > bom; printf 'x\r\ny\r\n' > crlf; seq 3000 | tr '\n' '\0' > binary
    seq 601 700 > script; chmod +x script";

/// Changes that touch one file.
const SINGLE_FILE_CHANGES: [(&str, &str); 17] = [
    ("rm a", "a"),
    ("rm empty", "empty"),
    ("rm bom", "bom"),
    ("rm binary", "binary"),
    ("rm -r lib", "lib/deep/c"),
    ("chmod +x a", "a"),
    ("chmod -x script; echo x >> script", "script"),
    ("mv script 'new name'", "script"),
    ("mkdir new; mv script new/é; echo x >> new/é", "new/é"),
    ("cp script copy; echo x >> copy", "script"),
    ("ln -s a alias", "alias"),
    ("ln -sfn b link", "link"),
    ("rm a; ln -s b a", "a"),
    (r"printf '\357\273\277new' > new; chmod +x new", "new"),
    (r"printf 'id\nname\n' > bom", "bom"),
    (r"printf 'x\ny\n' > crlf", "crlf"),
    ("echo tail >> binary", "binary"),
];

const MULTIPLE_FILE_CHANGES: [&str; 8] = [
    "mv a t; mv b a; mv t b",
    "mv b c; mv a b; echo x >> b",
    "cp a copy; echo x >> a; : > new; head -c 300 binary > new.bin",
    "rm a; mkdir a; echo x > a/file",
    "mv a t; mkdir a; mv t a/a",
    "mv lib/deep/c t; rm -r lib; mv t lib",
    "rm link; mkdir -p link/deep; echo x > link/deep/c",
    r#"echo x > 'tab	"name'; rm -r lib; ln -s . lib; sed -i 's/^5$/five/; s/^90$/ninety/' a"#,
];

#[track_caller]
fn run_script(environment: &TestEnvironment, script: &str) -> String {
    let identity = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(&environment.workspace).env_clear().envs(&environment.env_vars);
    let output = command.envs(identity.map(|name| (name, "test"))).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Describes each entry outside `.git`, including directories and modes.
fn describe_tree(environment: &TestEnvironment) -> (String, BTreeMap<String, Vec<u8>>) {
    let listing = run_script(environment, "find . -name .git -prune -o -printf '%p %y %m\\n' | LC_ALL=C sort");
    let mut files = environment.read_all_files();
    files.retain(|name, _| !name.starts_with(".git/"));
    (listing, files)
}

/// Applies git's diff of each change with `tool`, and compares the tree with git's, also after undo.
fn assert_same_as_git(tool: &str, changes: &[&str], build_arguments: impl Fn(usize, String) -> Value) {
    if !has_program("git") {
        return;
    }
    let environment = TestEnvironment::new();
    run_script(&environment, &format!("git init -q; {INITIAL_FILES}; git add -A; git commit -qm initial"));
    let original_tree = describe_tree(&environment);
    let mut client = McpClient::start(&environment, &[]);
    for (index, change) in changes.iter().enumerate() {
        let flags = if tool == "apply_patch" { "-B" } else { "" };
        let diff = run_script(&environment, &format!("{change}; git add -A; git diff --cached --binary -C -C {flags}"));
        let expected_tree = describe_tree(&environment);
        run_script(&environment, "git reset -q --hard");
        let id = client.start_call(tool, build_arguments(index, diff));
        let result = client.wait_for_result(id);
        assert!(result.is_ok(), "{change}: {result:?}");
        assert!(describe_tree(&environment) == expected_tree, "{change}: {}", describe_tree(&environment).0);
        client.call_ok("undo", json!({}));
        assert!(describe_tree(&environment) == original_tree, "undo of {change}: {}", describe_tree(&environment).0);
    }
}

#[test]
fn unified_diff_with_git_headers_gives_same_tree_as_git() {
    let changes = SINGLE_FILE_CHANGES.map(|(change, _)| change);
    assert_same_as_git(
        "apply_unified_diff",
        &changes,
        |index, diff| json!({"path": SINGLE_FILE_CHANGES[index].1, "diff_text": diff}),
    );
}

#[test]
fn git_patch_gives_same_tree_as_git_in_one_undo_step() {
    let changes = [&SINGLE_FILE_CHANGES.map(|(change, _)| change)[..], &MULTIPLE_FILE_CHANGES].concat();
    assert_same_as_git("apply_patch", &changes, |_, diff| json!({"patch_text": diff}));
}

#[test]
fn series_of_commits_applies_in_order_however_it_was_saved() {
    if !has_program("git") {
        return;
    }
    let mut daemon = Daemon::start();
    let series = run_script(
        &daemon,
        r#"git init -q; seq 50 > a; git add -A; git commit -qm initial
        echo x >> a; git commit -qam "$(printf 'edit\n\n- item\n@@ not a hunk')"
        git mv a b; echo y >> b; git commit -qam rename
        echo new > a; sed -i 1d b; git add -A; git commit -qm create
        git format-patch --stdout HEAD~3"#,
    );
    let expected_tree = describe_tree(&daemon);
    let initial_commit = run_script(&daemon, "git rev-parse HEAD~3");
    for patch_text in [series.clone(), format!("\u{feff}{}", series.replace('\n', "\r\n")), series.replace('\n', "\r")]
    {
        run_script(&daemon, &format!("git clean -qf; git reset -q --hard {initial_commit}"));
        daemon.request("apply_patch", json!({"patch_text": patch_text})).expect_success();
        assert!(describe_tree(&daemon) == expected_tree);
    }
}

#[test]
fn recursive_diff_creates_and_deletes_files() {
    let mut daemon = Daemon::start();
    let patch_text = run_script(
        &daemon,
        "mkdir ../old ../new; echo 1 > ../old/gone; echo 2 > '../old/a b'; echo 3 > '../new/a b'; echo 4 > ../new/added
        cp ../old/* .; cd ..; diff -ruN old new || true",
    );
    daemon.request("apply_patch", json!({"patch_text": patch_text})).expect_success();
    assert_eq!(daemon.read_all_files(), [("a b".into(), "3\n".into()), ("added".into(), "4\n".into())].into());
}

fn wrap_codex_patch(body: &str) -> Value {
    json!({"patch_text": format!("*** Begin Patch\n{body}\n*** End Patch\n")})
}

#[test]
fn codex_hunks_are_located_by_anchor_order_and_tolerance() {
    let mut daemon = Daemon::start();
    for (original, hunks, expected) in [
        ("f\nx\ng\nx\n", "@@ g\n-x\n+y", "f\nx\ng\ny\n"),
        ("x\nx\nx\n", "@@\n-x\n+1\n\n@@\n-x\n+2", "1\n2\nx\n"),
        ("x\nx\n", "@@\n-x\n+y\n*** End of File", "x\ny\n"),
        ("A\n m\nx\nB\n m\nx\n", "@@ B\n@@  m\n-x\n+y", "A\n m\nx\nB\n m\ny\n"),
        ("a\nb\n", "@@ a\n+x", "a\nx\nb\n"),
        ("a\nb", "+x", "a\nb\nx"),
        ("f\n    v = a(\n      1)\n", "-v = a(\n+v = b(\n+\n+  0,\n   1)", "f\n    v = b(\n\n      0,\n      1)\n"),
        ("\ta\n", "-\t\ta\n+\t\tb", "\tb\n"),
        ("  x\nx\n", "-x\n+y", "  x\ny\n"),
        ("\ta \r\nb\u{2019}\r\n", "@@\n a\n-b'\n+c", "\ta \r\nc\r\n"),
        ("\u{feff}a\rb\r", "@@\n-a\n+x\n+y", "\u{feff}x\ry\rb\r"),
    ] {
        daemon.write_file("file", original);
        daemon.request("apply_patch", wrap_codex_patch(&format!("*** Update File: file\n{hunks}"))).expect_success();
        assert_eq!(daemon.read_file("file"), expected, "{hunks}");
    }
}

#[test]
fn codex_hunk_with_inconsistent_indentation_is_rejected() {
    let mut daemon = Daemon::start();
    let original = "  a\n    b\n";
    daemon.write_file("file", original);
    for hunk in ["-a\n-b\n+c", "-\ta\n+\tc", "-    a\n+c", "  a\n+  c"] {
        let response = daemon.request("apply_patch", wrap_codex_patch(&format!("*** Update File: file\n{hunk}")));
        assert_contains(response.expect_error(), "indentation");
        assert_eq!(daemon.read_file("file"), original);
    }
}

#[test]
fn codex_patch_adds_deletes_and_moves_files() {
    let mut daemon = Daemon::start();
    daemon.write_file_with_mode("script", "old\n", 0o750);
    daemon.write_file("obsolete", "text");
    daemon.write_file("legacy", b"caf\xe9\nold\n");
    let mut fields = wrap_codex_patch(
        "*** Add File: new/file\n+a\n+\n+b\n*** Delete File: obsolete\n*** Update File: script\n*** Move to: bin/run\n\
         @@\n-old\n+new\n*** Update File: legacy\n-old\n+new",
    );
    let original_files = daemon.read_all_files();
    fields["dry_run"] = json!(true);
    assert_contains(
        daemon.request("apply_patch", fields.clone()).expect_success().get_str("message"),
        "R script -> bin/run",
    );
    assert_eq!(daemon.read_all_files(), original_files);
    fields["dry_run"] = json!(false);
    daemon.request("apply_patch", fields).expect_success();
    let expected = [("new/file", &b"a\n\nb\n"[..]), ("bin/run", b"new\n"), ("legacy", b"caf\xe9\nnew\n")];
    assert_eq!(daemon.read_all_files(), expected.map(|(name, bytes)| (name.into(), bytes.into())).into());
    assert_eq!(fs::metadata(daemon.workspace.join("bin/run")).unwrap().permissions().mode() & 0o777, 0o750);
}

#[test]
fn rejected_patch_changes_no_file() {
    let mut daemon = Daemon::start();
    daemon.write_file("first", "old\n");
    daemon.write_file("second", "one\ntwo\n");
    daemon.write_file("directory/kept", "");
    let original_files = daemon.read_all_files();
    let outside = daemon.outside.display().to_string();
    let symlink = format!(
        "diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@ -0,0 +1 @@\n+{outside}\n\\ No newline at end of file\n"
    );
    for (rest, expected) in [
        ("--- a/second\n+++ b/second\n@@ -1 +1 @@\n-absent\n+x\n", "Hunk 1"),
        ("--- a/second\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n", "more lines"),
        ("diff --git a/second b/second\ndeleted file mode 100644\nindex e69de29..0000000\n", "`index` line"),
        ("--- /dev/null\n+++ b/second\n@@ -0,0 +1 @@\n+x\n", "exists"),
        ("--- /dev/null\n+++ b/directory\n@@ -0,0 +1 @@\n+x\n", "directory"),
        ("diff --git a/first b/second\nrename from first\nrename to second\n", "exists"),
        ("--- /dev/null\n+++ b/../escaped\n@@ -0,0 +1 @@\n+x\n", "outside"),
        ("--- /dev/null\n+++ b/.git/config\n@@ -0,0 +1 @@\n+x\n", ".git"),
        (&format!("{symlink}--- /dev/null\n+++ b/l/escaped\n@@ -0,0 +1 @@\n+x\n"), "symlink"),
        (
            "diff --git a/second b/second\nindex 1234567..89abcde\nBinary files a/second and b/second differ\n",
            "--binary",
        ),
        ("diff --git a/new b/new\nnew file mode 100644\nGIT binary patch\nliteral 4\nD00000\n\n", "corrupt"),
    ] {
        let patch_text = format!("--- a/first\n+++ b/first\n@@ -1 +1 @@\n-old\n+new\n{rest}");
        assert_contains(daemon.request("apply_patch", json!({"patch_text": patch_text})).expect_error(), expected);
        assert_eq!(daemon.read_all_files(), original_files, "{rest}");
    }
    let truncated = json!({"patch_text": "*** Begin Patch\n*** Update File: first\n-old\n"});
    assert_contains(daemon.request("apply_patch", truncated).expect_error(), "*** End Patch");
    assert_eq!(fs::read_dir(&daemon.outside).unwrap().count(), 0);
}

#[test]
fn patch_that_exceeds_file_size_limit_changes_no_file() {
    let mut daemon = Daemon::new();
    daemon.shell_prelude = Some("ulimit -f 200".into());
    let mut daemon = daemon.connect(&[]);
    daemon.write_file("a", "old\n");
    daemon.write_file("b", "old\n");
    let original_files = daemon.read_all_files();
    let body =
        format!("*** Update File: a\n-old\n+new\n*** Delete File: b\n*** Add File: new/z\n+{}", "x".repeat(500_000));
    assert_contains(daemon.request("apply_patch", wrap_codex_patch(&body)).expect_error(), "file size limit");
    assert_eq!(daemon.read_all_files(), original_files);
    assert!(!daemon.workspace.join("new").exists());
}

#[test]
fn patch_may_have_more_files_than_file_descriptors() {
    let mut daemon = Daemon::new();
    daemon.shell_prelude = Some("ulimit -n 100".into());
    let mut daemon = daemon.connect(&[]);
    let mut body = String::new();
    for index in 0..300 {
        daemon.write_file(format!("{index}/file"), "old\n");
        body += &format!("*** Update File: {index}/file\n-old\n+new\n");
    }
    daemon.request("apply_patch", wrap_codex_patch(&body)).expect_success();
    assert!(daemon.read_all_files().values().all(|content| content == b"new\n"));
}
