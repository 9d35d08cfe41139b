//! The checkpoints of commands, and the tools and subcommands on the history.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::client::{McpClient, assert_contains};
use super::undo::{run_undo_cli, snapshot_workspace};
use super::undo_store::generate_random_bytes;
use crate::history::UiRun;
use crate::support::*;

/// Runs `script` as the user would, outside the runtime.
pub fn run_as_user(environment: &TestEnvironment, script: &str) {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(&environment.workspace).envs(&environment.env_vars);
    assert!(command.status().unwrap().success(), "{script}");
}

fn run_command(client: &mut McpClient, command: &str) -> String {
    client.call_ok("command", json!({"command": command}))
}

/// Starts `script` in a session. It has run when this returns, and the command ends when the file `stop` appears in the
/// ignored directory `signals`.
fn start_long_command(environment: &TestEnvironment, client: &mut McpClient, script: &str) -> u64 {
    let command = format!("{script}; echo > signals/started; until [ -e signals/stop ]; do sleep 0.01; done");
    let call = client.start_call("session_run", json!({"command": command}));
    environment.wait_for_line("signals/started");
    call
}

fn create_project() -> TestEnvironment {
    let environment = TestEnvironment::new();
    run_as_user(
        &environment,
        "mkdir -p src/empty signals target; printf '.env\\ntarget/\\nsignals/\\n' > .gitignore; echo secret > .env
         echo 'value = 1' > src/app.py; echo run > src/run.sh; chmod 750 src/run.sh; ln -s app.py src/alias
         echo built > target/out; ln src/app.py twin",
    );
    environment
}

fn list_checkpoints(client: &mut McpClient) -> Vec<String> {
    let output = client.call_ok("list_checkpoints", json!({}));
    output.lines().filter(|line| !line.starts_with("There are no")).map(String::from).collect()
}

#[test]
fn command_is_reported_undone_and_redone() {
    for (command, expected_summary) in [
        ("rm -rf src", "deleted src/alias, src/app.py, src/empty/, src/run.sh"),
        ("sed -i s/run/stop/ src/run.sh; rm .env", "changed src/run.sh; deleted .env"),
        ("echo more >> twin", "changed src/app.py, twin"),
        ("chmod 600 src/run.sh; chmod 700 src", "changed src, src/run.sh"),
        ("mv src lib; echo new > lib/new.py", "created lib/ (4 files)"),
        ("rm -r src; ln -s target src", "changed src; deleted src/alias"),
        ("rm .env; mkdir -p .env/a; touch .env/a/b 'line\nbreak'", "created line\\nbreak"),
        ("ln -sf run.sh src/alias; ln -f src/run.sh twin", "changed src/alias, twin"),
        ("rm .gitignore", "deleted .gitignore]"),
        ("echo src >> .gitignore; rm src/run.sh", "changed .gitignore; deleted src/run.sh]"),
    ] {
        // The entries of `.env/` are ignored, so they are not covered.
        let is_covered = !command.contains(".env/a");
        for tool in ["command", "session_run"] {
            let environment = create_project();
            let (mut client, before) = (McpClient::start(&environment, &[]), snapshot_workspace(&environment));
            let output = client.call_ok(tool, json!({"command": command}));
            assert_contains(&output, "[kiwi-runtime: checkpoint 1: ");
            assert_contains(&output, expected_summary);
            let after = snapshot_workspace(&environment);
            if !is_covered {
                assert_contains(&client.call_err("undo", json!({})), ".env/a has changed since");
                assert_eq!(snapshot_workspace(&environment), after);
                continue;
            }
            client.call_ok("undo", json!({}));
            assert_eq!(snapshot_workspace(&environment), before, "{command}");
            client.call_ok("redo", json!({}));
            assert_eq!(snapshot_workspace(&environment), after, "{command}");
        }
    }
}

#[test]
fn command_without_covered_changes_adds_no_checkpoint() {
    let environment = create_project();
    let mut client = McpClient::start(&environment, &["--scope", "full"]);
    for command in [
        "echo x > target/new; rm target/out",
        "rm -r target",
        "mkdir -p target/a .git/b",
        "touch src/run.sh",
        "mkdir -p src/__pycache__ cache/a; touch src/__pycache__/a cache/CACHEDIR.TAG cache/a/b",
        "echo x > cache/a/b",
        "rm -r cache src/__pycache__",
    ] {
        assert_eq!(run_command(&mut client, command), "[exit 0]");
    }
    assert_eq!(list_checkpoints(&mut client), [""; 0]);
}

#[test]
fn saves_between_commands_and_runtimes_belong_to_no_command() {
    let environment = create_project();
    run_command(&mut McpClient::start(&environment, &[]), "true");
    run_as_user(&environment, "echo offline > src/run.sh; echo new > offline");
    let mut client = McpClient::start(&environment, &[]);
    assert_eq!(run_command(&mut client, "true"), "[exit 0]");
    environment.write_file(".env", "saved");
    let before = snapshot_workspace(&environment);
    run_command(&mut client, "rm .env src/run.sh");
    client.call_ok("undo", json!({}));
    assert_eq!((snapshot_workspace(&environment), list_checkpoints(&mut client).len()), (before, 1));
}

#[test]
fn undo_of_command_is_rejected_whole_if_one_file_changed() {
    let environment = create_project();
    let mut client = McpClient::start(&environment, &[]);
    run_command(&mut client, "rm .env; echo new > src/run.sh");
    environment.write_file("src/run.sh", "mine");
    let before = snapshot_workspace(&environment);
    assert_contains(&client.call_err("undo", json!({})), "src/run.sh has changed since");
    assert_eq!(snapshot_workspace(&environment), before);
}

#[test]
fn created_directory_with_uncovered_entries_is_kept() {
    let environment = create_project();
    let mut client = McpClient::start(&environment, &[]);
    run_command(&mut client, "mkdir -p crate/target; touch crate/a crate/target/b");
    assert_contains(&client.call_ok("undo", json!({})), "Kept directories that contain other entries: crate.");
    assert_eq!(["crate/a", "crate/target/b"].map(|name| environment.workspace.join(name).exists()), [false, true]);
}

#[test]
fn overlapping_changes_are_recorded_once_and_in_order() {
    for uses_second_runtime in [false, true] {
        let environment = create_project();
        let (mut first, mut second) = (McpClient::start(&environment, &[]), McpClient::start(&environment, &[]));
        let before = snapshot_workspace(&environment);
        let long_command = start_long_command(&environment, &mut first, "echo long > file");
        let other = if uses_second_runtime { &mut second } else { &mut first };
        other.call_ok("append_file", json!({"path": "file", "content": "tool\n"}));
        assert_contains(&run_command(other, "echo short >> file"), "overlaps another command");
        environment.write_file("signals/stop", "");
        first.wait_for_result(long_command).unwrap();
        let lines = list_checkpoints(&mut first);
        assert_eq!(lines.len(), 3, "{lines:#?}");
        for (line, expected) in lines.iter().zip(["command `echo short", "append_file by", "session_run `echo long"]) {
            assert_contains(line, expected);
        }
        run_undo_cli(&environment, &["--count", "3"]).unwrap();
        run_as_user(&environment, "rm signals/*");
        assert_eq!(snapshot_workspace(&environment), before);
    }
}

#[test]
fn command_is_recorded_if_its_runtime_ends_first() {
    for is_killed in [false, true] {
        let environment = create_project();
        let mut client = McpClient::start(&environment, &[]);
        start_long_command(&environment, &mut client, "rm .env; touch new");
        if is_killed {
            client.server.kill().unwrap();
            client.server.wait().unwrap();
            environment.write_file("signals/stop", "");
        }
        drop(client);
        assert_eq!(run_undo_cli(&environment, &[]).unwrap().contains("interrupted"), is_killed);
        assert!(environment.read_file(".env") == "secret\n" && !environment.workspace.join("new").exists());
    }
}

#[test]
fn undo_leaves_changes_of_other_running_clients_unless_named() {
    let environment = TestEnvironment::new();
    let (mut first, mut second) = (McpClient::start(&environment, &[]), McpClient::start(&environment, &[]));
    run_command(&mut first, "touch first");
    run_command(&mut second, "touch second");
    let lines = list_checkpoints(&mut first);
    assert_contains(&lines[0], "command `touch second` by a running client (test): created second");
    assert_contains(&lines[1], "by this client (test)");
    first.call_ok("undo", json!({"count": 2}));
    assert_eq!(Vec::from_iter(environment.read_all_files().into_keys()), ["second"]);
    assert_contains(&first.call_err("undo", json!({})), "set `checkpoint` to 2");
    first.call_ok("undo", json!({"checkpoint": 2}));
    assert!(environment.read_all_files().is_empty());
}

#[test]
fn diff_covers_tools_and_commands_since_connection_or_checkpoint() {
    let environment = TestEnvironment::new();
    environment.write_file("log", "first\n");
    environment.write_file("old/name", "one\n");
    McpClient::start(&environment, &[]).call_ok("write_file", json!({"path": "earlier", "content": "earlier\n"}));
    let mut client = McpClient::start(&environment, &[]);
    assert_eq!(client.call_ok("get_diff", json!({})), "No changes.");
    client.call_ok("append_file", json!({"path": "log", "content": "second\n"}));
    client.call_ok("replace_in_file", json!({"path": "old/name", "old_text": "one", "new_text": "two"}));
    client.call_ok("move_path", json!({"src_path": "old", "dst_path": "new"}));
    run_command(&mut client, "echo third >> log; printf '\\0\\377' > binary; touch temporary");
    run_command(&mut client, "rm temporary");
    let log_diff = "--- a/log\n+++ b/log\n@@ -1 +1,3 @@\n first\n+second\n+third";
    let expected = format!(
        "rename old to new\n--- /dev/null\n+++ b/binary\n[not UTF-8 text: 0 to 2 bytes]\n{log_diff}\n\
         --- a/new/name\n+++ b/new/name\n@@ -1 +1 @@\n-one\n+two"
    );
    assert_eq!(client.call_ok("get_diff", json!({})), expected);
    assert_eq!(client.call_ok("get_diff", json!({"path": "log"})), log_diff);
    assert_contains(&client.call_ok("get_diff", json!({"since": 1})), "+earlier");
    assert_contains(&client.call_err("get_diff", json!({"since": 99})), "`since` is 99");

    let run_subcommand =
        |arguments: &[&str]| String::from_utf8(environment.build_command(arguments).output().unwrap().stdout).unwrap();
    assert_eq!(run_subcommand(&["diff", "--since", "2"]), expected + "\n");
    run_subcommand(&["undo"]);
    assert_contains(&run_subcommand(&["history"]), "6 (undone)");
    assert_contains(&run_subcommand(&["redo"]), "Redid command `rm temporary`");
}

#[test]
fn rewind_checkpoint_covers_commands_unless_undo_is_off() {
    for flags in [&[][..], &["--no-undo"]] {
        let mut daemon = Daemon::new().connect(flags);
        daemon.write_file("deleted", "old");
        daemon.write_file("changed", "old");
        let before = daemon.read_all_files();
        let run = UiRun::open(&mut daemon, "run");
        assert_eq!(daemon.run_command("rm deleted; echo new > changed; touch created")["stdout"], "");
        let after = daemon.read_all_files();
        run.rewind();
        assert_eq!(daemon.read_all_files(), if flags.is_empty() { before } else { after });
        assert_eq!(daemon.home.join(".kiwi/undo").exists(), flags.is_empty());
    }
}

/// Mounts a tmpfs of `size` on `directory` in the runtime's mount namespace. Returns `false` if this user cannot.
pub fn use_small_disk(environment: &mut TestEnvironment, directory: &str, size: &str) -> bool {
    let mount = format!("mount -t tmpfs -o size={size} none '{}'", environment.root.join(directory).display());
    let can_mount =
        Command::new("unshare").args(["-Urm", "sh", "-c", &mount]).output().is_ok_and(|output| output.status.success());
    if can_mount {
        environment.shell_prelude = Some(format!(r#"exec unshare -Urm sh -c "{mount}"' && exec "$0" "$@"' "$0" "$@""#));
    } else {
        report_skip("this user cannot mount a file system");
    }
    can_mount
}

#[test]
fn tree_that_does_not_fit_keeps_content_that_git_lacks() {
    let mut environment = TestEnvironment::new();
    for number in 0..20 {
        environment.write_file(format!("committed/{number}"), generate_random_bytes(100_000, number));
    }
    run_as_user(&environment, "touch -d '1 hour ago' committed/*; git init -q; git add .");
    let draft = generate_random_bytes(500_000, 99);
    environment.write_file("draft", &draft);
    if !use_small_disk(&mut environment, "home/.kiwi", "11m") {
        return;
    }
    let mut client = McpClient::start(&environment, &["--scope", "full"]);
    assert_contains(&run_command(&mut client, "rm -r draft committed"), "cannot be restored");
    let used_kib: Value =
        run_command(&mut client, "du -sk ~/.kiwi/undo | cut -f1").lines().next().unwrap().parse().unwrap();
    assert!(used_kib.as_u64().unwrap() <= 1024, "{used_kib}");
    assert_contains(&client.call_ok("undo", json!({})), "Not restored");
    assert!(fs::read(environment.workspace.join("draft")).unwrap() == draft);
    assert!((1..20).contains(&environment.workspace.join("committed").read_dir().unwrap().count()));
}

#[test]
fn renamed_file_that_does_not_fit_is_moved_back() {
    let mut environment = TestEnvironment::new();
    environment.write_file("old/large", generate_random_bytes(3_000_000, 1));
    environment.write_file("old/small", "small");
    if !use_small_disk(&mut environment, "home/.kiwi", "11m") {
        return;
    }
    let (mut client, before) = (McpClient::start(&environment, &["--scope", "full"]), snapshot_workspace(&environment));
    let output = run_command(&mut client, "mv old new");
    assert!(output.contains("moved old/large to new/large") && !output.contains("cannot"), "{output}");
    let after = snapshot_workspace(&environment);
    client.call_ok("undo", json!({}));
    assert!(snapshot_workspace(&environment) == before);
    client.call_ok("redo", json!({}));
    assert!(snapshot_workspace(&environment) == after);
}

#[test]
fn deleted_store_never_makes_existing_files_look_created() {
    let environment = create_project();
    let mut client = McpClient::start(&environment, &["--scope", "full"]);
    assert_contains(&run_command(&mut client, "echo new > .env; rm -r ~/.kiwi/undo"), "cannot be undone");
    run_command(&mut client, "rm .env");
    client.call_ok("undo", json!({"count": 5}));
    assert_eq!(environment.read_file(".env"), "new\n");
}
