//! The file filter, compared with `git ls-files -co --exclude-standard`.

use std::collections::BTreeSet;
use std::process::Command;

use fastrand::Rng;
use serde_json::json;

use crate::support::*;

/// Runs a shell script in the workspace, outside the daemon's sandbox, and returns its output.
#[track_caller]
pub fn run_script(environment: &TestEnvironment, script: &str) -> String {
    let prelude =
        "git() { command git -c user.name=T -c user.email=t@example.com -c protocol.file.allow=always \"$@\"; }";
    let mut command = Command::new("/bin/sh");
    command.args(["-ec", &format!("{prelude}\n{script}")]).current_dir(&environment.workspace);
    let output = command.env_clear().envs(&environment.env_vars).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Returns the non-empty files below `root` that a search selects.
fn list_searched_files(daemon: &mut Daemon, root: &str) -> BTreeSet<String> {
    let fields = json!({
        "root_path": root, "query": "^", "is_regex": true, "include_globs": ["*"], "include_hidden": true,
        "exclude_dir_names": [], "respect_gitignore": true, "max_matches": 100_000, "max_matches_per_file": 1,
    });
    let response = daemon.request("search_in_files", fields).expect_success();
    response.get_array("matches").iter().map(|line_match| line_match.get_str("rel_path").into()).collect()
}

#[track_caller]
fn assert_selection_equals_git(daemon: &mut Daemon, root: &str, description: &str) {
    let output = run_script(daemon, &format!("cd '{root}'; git ls-files -z -co --exclude-standard"));
    let is_file = |path: &&str| daemon.workspace.join(root).join(path).is_file();
    let expected: BTreeSet<_> = output.split('\0').filter(is_file).map(String::from).collect();
    assert_eq!(list_searched_files(daemon, root), expected, "{description}");
}

fn generate_ignore_file(random: &mut Rng) -> String {
    const PARTS: [&str; 24] = [
        "a",
        "b",
        "ab",
        "d",
        "e",
        "*",
        "*",
        "**",
        "?",
        "*.o",
        "a*",
        "*b",
        "[a-c]",
        "[!a]*",
        "[[:upper:]]*",
        "[]a]",
        "{a,b}",
        "\\#c",
        "\\!e",
        "s\\ ",
        "s ",
        "é*",
        "[a",
        "*.[o-]",
    ];
    let mut content = String::from(["", "", "\u{feff}", "# comment\n"][random.usize(..4)]);
    for _ in 0..random.usize(1..5) {
        let parts: Vec<_> = (0..[1, 1, 1, 2, 2, 3][random.usize(..6)]).map(|_| PARTS[random.usize(..24)]).collect();
        let prefix = ["", "", "", "/", "!", "!", "!/"][random.usize(..7)];
        let suffix = ["\n", "\n", "\n", "/\n", "\r\n", "  \n"][random.usize(..6)];
        content += &format!("{prefix}{}{suffix}", parts.join("/"));
    }
    content
}

#[test]
fn random_trees_and_rules_select_the_same_files_as_git() {
    if !has_program("git") {
        return;
    }
    const DIRECTORIES: [&str; 8] = ["", "", "d/", "e/", "d/d/", "d/e/", "e/ab.d/", "d/e/d/"];
    const NAMES: [&str; 12] = ["a", "b", "ab", "B", "a.o", "{a,b}", "#c", "!e", "s ", "s", "éa", "]"];
    let mut daemon = Daemon::start();
    for seed in 0..60 {
        let (mut random, root) = (Rng::with_seed(seed), format!("repository{seed}"));
        let object_format = ["sha1", "sha256"][random.usize(..2)];
        run_script(&daemon, &format!("git init -q --template= --object-format={object_format} {root}"));
        let mut paths = Vec::new();
        for _ in 0..40 {
            let path = paths.push_mut(format!("{}{}", DIRECTORIES[random.usize(..8)], NAMES[random.usize(..12)]));
            daemon.write_file(format!("{root}/{path}"), "content\n");
        }
        for directory in ["", "d/", "d/e/", "e/"].into_iter().take(random.usize(..5)) {
            daemon.write_file(format!("{root}/{directory}.gitignore"), generate_ignore_file(&mut random));
        }
        daemon.write_file(format!("{root}/.git/info/exclude"), generate_ignore_file(&mut random));
        daemon.write_file(daemon.home.join(".config/git/ignore"), generate_ignore_file(&mut random));

        let index_option =
            ["--index-version 2", "--index-version 4", "--split-index", "--index-version 4 --split-index"];
        let index_option = index_option[random.usize(..4)];
        let [first, second, third, fourth, fifth] = [0, 1, 2, 3, 4].map(|index| &paths[index]);
        let script = format!(
            "cd {root}; export GIT_LITERAL_PATHSPECS=1; git config splitIndex.maxPercentChange 100
             git add -f '{first}' '{second}' '{third}'; git update-index {index_option}
             git rm -qf --cached '{first}'; echo more >> '{second}'; git add -f '{second}' '{fourth}'; git add -fN '{fifth}'"
        );
        run_script(&daemon, &script);
        assert_selection_equals_git(&mut daemon, &root, &format!("seed {seed}"));
        // Git lists nothing for an ignored root, which the runtime searches because the request names it.
        if !run_script(&daemon, &format!("cd {root}; git ls-files -co --exclude-standard d")).is_empty() {
            assert_selection_equals_git(&mut daemon, &format!("{root}/d"), &format!("seed {seed}, subdirectory"));
        }
    }
}

#[test]
fn split_index_with_long_runs_and_sparse_index_are_read() {
    if !has_program("git") {
        return;
    }
    let mut daemon = Daemon::start();
    for number in 0..600 {
        daemon.write_file(format!("{}/{}{number:03}.o", ["kept", "omitted"][number / 500], "x".repeat(150)), "content");
    }
    run_script(
        &daemon,
        "git init -q; echo '*.o' > .gitignore; git add -f .; git commit -qm initial
         git config splitIndex.maxPercentChange 100; git update-index --index-version 4 --split-index
         git rm -q --cached kept/*x[12]??.o kept/*x377.o",
    );
    assert_selection_equals_git(&mut daemon, ".", "split index");
    assert_eq!(list_searched_files(&mut daemon, ".").len(), 400);
    run_script(
        &daemon,
        "git update-index --no-split-index; git commit -qm second; git sparse-checkout set --sparse-index kept
         git ls-files --sparse | grep -qx omitted/",
    );
    assert_selection_equals_git(&mut daemon, ".", "sparse index");
}

#[test]
fn worktrees_submodules_and_nested_repositories_use_their_own_rules() {
    if !has_program("git") {
        return;
    }
    let mut daemon = Daemon::start();
    run_script(
        &daemon,
        "git init -q ../library; (cd ../library; echo '*.tmp' > .gitignore; echo 1 > kept.tmp; git add -f .; git commit -qm 1)
         git init -q; printf '*.log\\nvendor/\\n' > .gitignore; echo 1 > tracked.log; git add -f .
         git submodule -q add -f ../library vendor/library; git commit -qm 1
         echo 1 | tee vendor/library/own.log vendor/library/skipped.tmp vendor/skipped
         printf '/trees/\\nprivate\\n' >> .git/info/exclude; git worktree add -q trees/one
         git init -q nested; echo 1 | tee nested/own.log trees/one/private trees/one/skipped.log",
    );
    let expected = ".gitignore .gitmodules nested/own.log tracked.log vendor/library/.gitignore vendor/library/kept.tmp \
                    vendor/library/own.log";
    assert_eq!(Vec::from_iter(list_searched_files(&mut daemon, ".")).join(" "), expected);
    assert_selection_equals_git(&mut daemon, "trees/one", "linked worktree");
    assert_selection_equals_git(&mut daemon, "vendor/library", "submodule");
    // An ignored directory is searched if the request names it.
    daemon.write_file("directory.log/inner.log", "1");
    assert_eq!(Vec::from_iter(list_searched_files(&mut daemon, "directory.log")), ["inner.log"]);
}

#[test]
fn configuration_selects_the_global_ignore_file_and_case_sensitivity() {
    if !has_program("git") {
        return;
    }
    let mut daemon = Daemon::start();
    run_script(
        &daemon,
        "git init -q -b topic/x; echo 1 | tee one two Three; echo one > ~/first; echo 't*' > ~/'se cond'",
    );
    daemon.write_file(daemon.home.join("included"), "[core]excludesfile = \"~/se \"\\\ncond ; comment\r\n");
    for config in [
        "[Core]\n\texcludesFile = ~/first # comment\n[core \"other\"]\nexcludesFile = ~/absent\n",
        "[core]\nexcludesFile = ~/first\n[include]\npath = included\n",
        "[includeIf \"gitdir:work/\"]\npath = ~/included\n",
        "[includeIf \"gitdir:elsewhere/\"]\npath = ~/included\n",
        "[includeIf \"onbranch:topic/\"]\npath = included\n[core]\nignoreCase\n",
    ] {
        daemon.write_file(daemon.home.join(".gitconfig"), config);
        assert_selection_equals_git(&mut daemon, ".", config);
    }
}

#[test]
fn corrupt_index_is_reported() {
    let mut daemon = Daemon::start();
    for (path, content) in [(".git/HEAD", ""), (".git/index", "DIRC"), (".gitignore", "a.py"), ("a.py", "needle")] {
        daemon.write_file(path, content);
    }
    let fields = json!({"root_path": ".", "query": "needle", "respect_gitignore": true});
    let response = daemon.request("search_in_files", fields).expect_success();
    assert!(response.get_str("message").contains(".git/index"), "{response}");
}
