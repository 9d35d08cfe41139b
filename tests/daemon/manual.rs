//! The manual's examples.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Parser;
use kiwi_runtime::app::cli::Cli;
use serde_json::json;

use crate::stdio::run_stdio;
use crate::support::*;

fn repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read_pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = fs::read_dir(repository_path("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain(["README.md", "CHANGELOG.md", "bench/README.md"].map(repository_path));
    paths.filter(|path| path.extension().unwrap() == "md").map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// In `pattern`, `…` stands for any text.
fn matches_pattern(text: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else { return text == pattern };
    text.strip_prefix(start).is_some_and(|text| {
        (0..=text.len()).any(|index| text.get(index..).is_some_and(|end| matches_pattern(end, rest)))
    })
}

#[test]
fn every_tour_step_succeeds() {
    let environment = TestEnvironment::new();
    for name in ["src/main.rs", "src/search/file.rs", "docs/tour.jsonl"] {
        environment.write_file(name, fs::read(repository_path(name)).unwrap());
    }
    let messages = run_stdio(&environment, &["--in-order"], environment.read_file("docs/tour.jsonl"));
    for message in &messages {
        let has_failed = message["success"] == false || message["exit_code"].as_i64().is_some_and(|code| code != 0);
        assert!(!has_failed && !message.get_str("type").contains("error"), "{message}");
    }
    assert_eq!(
        json!([messages[0]["total_matches"], messages.last().unwrap()["content"]]),
        json!([1, "Hello, agent.\n"])
    );
}

#[test]
fn console_examples_print_documented_output() {
    let mut environment = TestEnvironment::new();
    let key = environment.write_file(environment.home.join(".ssh/id_ed25519"), "");
    symlink(TestEnvironment::binary_path(), environment.root.join("kiwi-runtime")).unwrap();
    environment.env_vars.insert("PATH", format!("{}:/usr/bin:/bin", environment.root.display()).into());
    let mut example_count = 0;
    for (_, page) in read_pages() {
        let blocks = page.split("```console").skip(1).map(|rest| rest.split_once("\n```").unwrap().0);
        for example in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
            let (command, expected) = example.split_once('\n').unwrap_or((example, ""));
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", command]).env_clear().envs(&environment.env_vars).current_dir(&environment.workspace);
            let stdout = String::from_utf8(shell.output().unwrap().stdout).unwrap();
            assert!(matches_pattern(stdout.trim_end(), expected), "{command}\nprinted {stdout}");
            example_count += 1;
        }
    }
    assert!(example_count >= 5 && key.exists());
}

#[test]
fn markdown_links_resolve_to_file_and_heading() {
    for (path, page) in read_pages() {
        let targets = page.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for target in targets.filter(|target| !target.starts_with("http")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let text = fs::read_to_string(if file.is_empty() { path.clone() } else { path.with_file_name(file) });
            let is_anchor = |line: &str| line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-") == anchor;
            assert!(text.is_ok_and(|text| anchor.is_empty() || text.lines().any(is_anchor)), "{target} in {path:?}");
        }
    }
}

#[test]
fn init_script_starts_runtime_and_stop_leaves_no_process() {
    let mut daemon = Daemon::new();
    let user = String::from_utf8(Command::new("id").arg("-un").output().unwrap().stdout).unwrap();
    let settings = [
        ("KIWI_USER", user.trim().into()),
        ("KIWI_WORKSPACE", daemon.workspace.clone().into()),
        ("KIWI_FLAGS", format!("--sandbox text --server {}", daemon.url()).into()),
        ("KIWI_BINARY", TestEnvironment::binary_path().into()),
        ("KIWI_LOG", daemon.root.join("log").into()),
        ("KIWI_PID_FILE", daemon.root.join("pid").into()),
        ("KIWI_AUTH_TOKEN", TOKEN.into()),
    ];
    daemon.env_vars.extend(settings);
    // A real installation's settings must not reach the test.
    let script = fs::read_to_string(repository_path("docs/kiwi-runtime.init")).unwrap().replace("/etc/default", "/no");
    let (script, env_vars) = (daemon.write_file(daemon.root.join("init"), script), daemon.env_vars.clone());
    let run_init_script =
        |action| Command::new("/bin/sh").arg(&script).arg(action).env_clear().envs(&env_vars).output().unwrap();
    assert!(run_init_script("start").status.success());
    daemon.accept();
    daemon.run_command("setsid sleep 600 & echo $! > job");
    let processes = [daemon.read_file("job"), daemon.read_file(daemon.root.join("pid"))];
    assert_eq!(
        [run_init_script("status"), run_init_script("stop"), run_init_script("status")]
            .map(|run| run.status.code().unwrap()),
        [0, 0, 3]
    );
    assert!(!processes.iter().any(|pid| is_alive(pid)) && daemon.read_log().contains("Goodbye"));
}

/// These examples are only parsed, because running them would connect to Kiwi's servers.
#[test]
fn documented_command_lines_parse() {
    let mut example_count = 0;
    for (_, page) in read_pages() {
        for example in page.lines().filter(|line| line.starts_with("kiwi-runtime ") && !line.contains('…')) {
            let arguments = example.split_whitespace().take_while(|word| !["#", "<", ">", "|"].contains(word));
            Cli::try_parse_from(arguments).map(drop).unwrap_or_else(|error| panic!("{example}: {error}"));
            example_count += 1;
        }
    }
    assert!(example_count >= 8);
}
