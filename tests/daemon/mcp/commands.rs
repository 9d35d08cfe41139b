//! The `command` tool: its interpreter, directory, environment and saved output.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::client::{McpClient, assert_contains};
use crate::support::TestEnvironment;

/// Returns the path of the saved output that `result` names.
pub fn find_output_path(result: &str) -> PathBuf {
    result.split_whitespace().find(|word| word.starts_with('/') && word.ends_with(".log")).expect(result).into()
}

fn format_numbers(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

#[test]
fn command_runs_in_bash_without_startup_files() {
    let mut environment = TestEnvironment::new();
    environment.write_file(environment.home.join(".bashrc"), "echo from-bashrc");
    environment.env_vars.insert("SSH_CLIENT", "127.0.0.1 1 22".into());
    let mut client = McpClient::start(&environment, &["--scope", "full"]);
    let command = "ls missing &>/dev/null && echo present; cat <(echo {a,b})";
    assert_eq!(client.call_ok("command", json!({"command": command})), "a b\n[exit 0]");
}

#[test]
fn cwd_must_be_a_directory_in_scope() {
    let environment = TestEnvironment::new();
    environment.write_file("sub/file", "");
    let mut client = McpClient::start(&environment, &[]);
    assert_eq!(client.call_ok("command", json!({"command": "ls", "cwd": "sub"})), "file\n[exit 0]");
    for cwd in [Path::new("missing"), Path::new("sub/file"), &environment.home] {
        assert_contains(&client.call_err("command", json!({"command": "true", "cwd": cwd})), "`cwd`");
    }
}

#[test]
fn env_takes_scalars_and_masks_only_credentials() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let env = json!({
        "NODE_ENV": "production", "PORT": 8080, "DEBUG": true, "TOKEN_FILE": "token.json",
        "API_KEY": "abcdef123456", "DB": "postgres://app:hunter22@db/shop",
    });
    let command = "echo $NODE_ENV $PORT $DEBUG $TOKEN_FILE hunter22; echo $API_KEY | grep --color=always def";
    let result = client.call_ok("command", json!({"command": command, "env": env}));
    assert_eq!(result, "production 8080 true token.json [DB]\n[API_KEY]\n[exit 0]");
    assert_contains(&client.call_err("command", json!({"command": "true", "env": {"A-B": "x"}})), "A-B");
    assert_contains(&client.call_err("command", json!({"command": "true", "env": {"A": [1]}})), "`env.A`");
}

#[test]
fn git_ignores_the_users_editors_and_obeys_the_commands() {
    let mut environment = TestEnvironment::new();
    for name in ["EDITOR", "VISUAL", "GIT_EDITOR"] {
        environment.env_vars.insert(name, "sleep 600 #".into());
    }
    let mut client = McpClient::start(&environment, &[]);
    let identity = json!({"GIT_AUTHOR_NAME": "a", "GIT_COMMITTER_NAME": "a", "EMAIL": "a@example.com"});
    let mut run = |command: &str| {
        let command = format!("({command}) >/dev/null 2>&1 && git log --format=%s");
        client.call_ok("command", json!({"command": command, "env": identity, "timeout_sec": 20}))
    };
    run("git init; for n in one two; do echo $n > $n; git add .; git commit -m $n; done");
    assert_eq!(run("git commit --amend && git rebase -i --root"), "two\none\n[exit 0]");
    assert_eq!(run("git -c core.editor='sed -i s/two/2/' commit --amend"), "2\none\n[exit 0]");
    assert_eq!(run("EDITOR='sed -i s/^2/II/' git commit --amend"), "II\none\n[exit 0]");
    assert_eq!(run("git -c sequence.editor='sed -i 2s/pick/fixup/' rebase -i --root"), "one\n[exit 0]");
}

#[test]
fn truncated_output_is_saved_rendered_masked_and_private() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let command = r"seq 50000; printf '1%%\r\033[31m%s\033[0m\n' $API_TOKEN; seq 50000; seq 5000 >&2; exit 1";
    let result = client.call_err("command", json!({"command": command, "env": {"API_TOKEN": "abcdef123456"}}));
    assert!(result.len() <= 10_000 && result.starts_with("1\n2\n") && result.ends_with("5000\n[exit 1]"), "{result}");
    let (stdout, stderr) = result.split_once("[stderr]").unwrap();
    let path = find_output_path(stdout);
    assert!(environment.read_file(&path) == format!("{0}[API_TOKEN]\n{0}", format_numbers(50_000)));
    assert!(environment.read_file(find_output_path(stderr)) == format_numbers(5000));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_contains(&client.call_ok("search_in_file", json!({"path": path, "query": "API"})), "50001");
    assert_contains(
        &client.call_ok("read_file", json!({"path": path, "start_line": 50_001, "end_line": 50_001})),
        "API",
    );
    client.call_err("write_file", json!({"path": path, "content": ""}));
    client.finish();
    assert!(!path.exists());
}

#[test]
fn omitted_line_range_is_exact() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let result = client.call_ok("command", json!({"command": "seq 9000"}));
    let lines: Vec<_> = result.lines().collect();
    let index = lines.iter().position(|line| line.contains("omitted")).unwrap();
    let [before, after] = [index - 1, index + 1].map(|index| lines[index].parse::<u32>().unwrap());
    assert_contains(lines[index], &format!("lines {}-{}.", before + 1, after - 1));
}

#[test]
fn oldest_saved_output_is_evicted() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    let mut save_output = || find_output_path(&client.call_ok("command", json!({"command": "printf %20000s x"})));
    let paths: Vec<_> = (0..201).map(|_| save_output()).collect();
    assert!(!paths[0].exists() && paths[1..].iter().all(|path| path.exists()));
}

#[test]
fn rejection_and_timeout_name_only_mcp_tools() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    for arguments in [json!({"command": "vim"}), json!({"command": "sleep 600", "timeout_sec": 0.05})] {
        let result = client.call_err("command", arguments);
        assert!(result.contains("session_run") && !result.contains("interactive=true"), "{result}");
    }
}
