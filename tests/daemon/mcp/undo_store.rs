//! The undo store: its limits, access control and failure recovery.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::client::{McpClient, assert_contains};
use super::undo::{run_undo_cli, snapshot_workspace};
use crate::support::{TestEnvironment, kernel_has_landlock, report_skip};

fn find_store_directory(environment: &TestEnvironment) -> PathBuf {
    environment.home.join(".kiwi/undo").read_dir().unwrap().next().unwrap().unwrap().path()
}

fn list_store_files(environment: &TestEnvironment) -> Vec<PathBuf> {
    find_store_directory(environment).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn list_checkpoint_files(environment: &TestEnvironment) -> Vec<PathBuf> {
    let mut paths = list_store_files(environment);
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "checkpoint"));
    paths
}

pub fn measure_store(environment: &TestEnvironment) -> u64 {
    list_store_files(environment).iter().map(|path| path.metadata().unwrap().len()).sum()
}

/// Returns content that does not compress. Its period is longer than the window of the compressor.
pub fn generate_random_bytes(size: usize, seed: u64) -> Vec<u8> {
    let mut block = vec![0; 100_003];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(size.div_ceil(block.len()));
    bytes.truncate(size);
    bytes
}

/// Installs a store that version 0.1 wrote, and its workspace. Returns the directory that has the workspace's state
/// before each checkpoint.
fn install_format_1_store(environment: &TestEnvironment) -> PathBuf {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/daemon/mcp/undo_store_format_1.tar.gz");
    assert!(
        Command::new("tar").arg("-xpzf").arg(archive).current_dir(&environment.outside).status().unwrap().success()
    );
    fs::rename(environment.outside.join("workspace"), &environment.workspace).unwrap();
    let workspace = environment.workspace.as_os_str().as_encoded_bytes();
    let hash = ring::digest::digest(&ring::digest::SHA256, workspace);
    let name: String = hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    fs::create_dir_all(environment.home.join(".kiwi/undo")).unwrap();
    let store = environment.home.join(".kiwi/undo").join(name);
    fs::rename(environment.outside.join("store"), &store).unwrap();
    // A manifest has absolute paths, as arrays of bytes.
    let encode = |path: &[u8]| path.iter().map(u8::to_string).collect::<Vec<_>>().join(",");
    for path in store.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "json") {
            let manifest = fs::read_to_string(&path).unwrap();
            fs::write(path, manifest.replace(&encode(b"/tmp/format-1/workspace"), &encode(workspace))).unwrap();
        }
    }
    environment.outside.join("states")
}

#[test]
fn format_1_store_is_fully_undone_and_redone() {
    let environment = TestEnvironment::new();
    let states = install_format_1_store(&environment);
    let describe_tree = |root: &Path| {
        let script = "find . -mindepth 1 -printf '%p %M %l\\n' -type f -exec cksum {} + | sort";
        let output = Command::new("sh").args(["-c", script]).current_dir(root).output().unwrap();
        assert!(!output.stdout.is_empty());
        output.stdout.escape_ascii().to_string()
    };
    let final_state = describe_tree(&environment.workspace);
    let mut client = McpClient::start(&environment, &[]);
    for number in (1..=11).rev() {
        let output = client.call_ok("undo", json!({}));
        assert_eq!(describe_tree(&environment.workspace), describe_tree(&states.join(number.to_string())), "{output}");
    }
    assert_contains(&client.call_err("undo", json!({})), "nothing to undo");
    client.call_ok("redo", json!({"count": 11}));
    assert_eq!(describe_tree(&environment.workspace), final_state);
}

#[test]
fn store_of_workspace_that_is_gone_for_30_days_is_removed() {
    for is_format_1 in [false, true] {
        for (idle_days, is_gone, is_removed) in [(31, true, true), (29, true, false), (31, false, false)] {
            let mut environment = TestEnvironment::new();
            if is_format_1 {
                install_format_1_store(&environment);
            } else {
                McpClient::start(&environment, &[]).call_ok("write_file", json!({"path": "a", "content": ""}));
            }
            let store = find_store_directory(&environment);
            let time = SystemTime::now() - Duration::from_hours(24 * idle_days);
            let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
            let mut touch = Command::new("touch");
            assert!(
                touch.arg(format!("-hd@{seconds}")).args(list_store_files(&environment)).status().unwrap().success()
            );
            if is_gone {
                fs::remove_dir_all(&environment.workspace).unwrap();
            }
            environment.workspace = environment.outside.clone();
            McpClient::start(&environment, &[]).call_ok("write_file", json!({"path": "a", "content": ""}));
            assert_eq!(!store.exists(), is_removed, "{idle_days} {is_gone} {is_format_1}");
        }
    }
}

#[test]
fn append_and_edit_of_large_file_save_only_what_changes() {
    let environment = TestEnvironment::new();
    let original: String = (0..500_000).map(|number| format!("line {number}\n")).collect();
    environment.write_file("log", &original);
    let mut client = McpClient::start(&environment, &[]);
    client.call_ok("append_file", json!({"path": "log", "content": "appended\n"}));
    client.call_ok("replace_in_file", json!({"path": "log", "old_text": "line 250000\n", "new_text": "edited\n"}));
    let edited = environment.read_file("log");
    client.call_ok("undo", json!({"count": 2}));
    assert!(environment.read_file("log") == original);
    client.call_ok("redo", json!({"count": 2}));
    assert!(environment.read_file("log") == edited);
    assert!(measure_store(&environment) < 10_000);
}

#[test]
fn last_100_checkpoints_persist_across_restarts() {
    let environment = TestEnvironment::new();
    let mut client = McpClient::start(&environment, &[]);
    for number in 0..=105 {
        let output = client.call_ok("write_file", json!({"path": "a", "content": number.to_string()}));
        assert_eq!(output.contains("Evicted 1 old checkpoint"), number >= 100, "{output}");
    }
    assert_eq!(list_checkpoint_files(&environment).len(), 100);
    drop(client);
    let mut client = McpClient::start(&environment, &[]);
    for _ in 0..100 {
        client.call_ok("undo", json!({}));
    }
    assert_contains(&client.call_err("undo", json!({})), "nothing to undo");
    assert_eq!((environment.read_file("a").as_str(), list_checkpoint_files(&environment).len()), ("5", 0));
}

#[test]
fn oldest_checkpoints_are_evicted_at_256_mb_and_larger_mutation_is_rejected() {
    let environment = TestEnvironment::new();
    for (seed, name) in (1..).zip(["a", "b", "c"]) {
        environment.write_file(name, generate_random_bytes(90_000_000, seed));
    }
    for (name, size) in [("huge/a", 200_000_000), ("huge/b", 57_000_000)] {
        let file = File::create(environment.write_file(name, "")).unwrap();
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size).unwrap();
    }
    let mut client = McpClient::start(&environment, &[]);
    for name in ["a", "b", "c"] {
        assert_eq!(
            client.call_ok("delete_path", json!({"path": name})).contains("Evicted 1 old checkpoint"),
            name == "c"
        );
    }
    assert_eq!(measure_store(&environment) / 1_000_000, 180);
    assert_contains(
        &client.call_err("delete_path", json!({"path": "huge", "recursive": true})),
        "more than the 256 MB",
    );
    // A move saves nothing, so it may be of any size.
    client.call_ok("move_path", json!({"src_path": "huge", "dst_path": "moved"}));
    for _ in 0..3 {
        client.call_ok("undo", json!({}));
    }
    client.call_err("undo", json!({}));
    let sizes =
        ["a", "b", "c", "huge/b"].map(|name| environment.workspace.join(name).metadata().map(|file| file.len()).ok());
    assert_eq!(sizes, [None, Some(90_000_000), Some(90_000_000), Some(57_000_000)]);
}

#[test]
fn servers_in_one_workspace_share_history() {
    let environment = TestEnvironment::new();
    environment.write_file("a", "");
    let mut clients = [0, 1].map(|_| McpClient::start(&environment, &[]));
    let insert = |index: usize| json!({"path": "a", "line_number": 1, "lines": [index.to_string()]});
    let ids: Vec<_> = (0..60).map(|index| clients[index % 2].start_call("insert_at_line", insert(index))).collect();
    for (index, id) in ids.into_iter().enumerate() {
        clients[index % 2].wait_for_result(id).unwrap();
    }
    assert_eq!(environment.read_file("a").lines().count(), 60);
    drop(clients);
    let mut clients = [0, 1].map(|_| McpClient::start(&environment, &[]));
    let ids: Vec<_> = (0..60).map(|index| clients[index % 2].start_call("undo", json!({}))).collect();
    for (index, id) in ids.into_iter().enumerate() {
        clients[index % 2].wait_for_result(id).unwrap();
    }
    assert_eq!(environment.read_file("a"), "");
}

#[test]
fn each_workspace_has_separate_history() {
    let environment = TestEnvironment::new();
    McpClient::start(&environment, &[]).call_ok("write_file", json!({"path": "a", "content": ""}));
    assert_contains(
        &run_undo_cli(&environment, &["-C", environment.outside.to_str().unwrap()]).unwrap_err(),
        "nothing to undo",
    );
    assert_contains(&run_undo_cli(&environment, &[]).unwrap(), "Undid write_file (created a)");
}

#[test]
fn tools_and_sandboxed_commands_cannot_access_store() {
    let environment = TestEnvironment::new();
    environment.write_file("a", "old");
    let mut client = McpClient::start(&environment, &[]);
    client.call_ok("write_file", json!({"path": "a", "content": "new"}));
    let saved = find_store_directory(&environment).join("0.pack");
    assert_contains(&client.call_err("read_file", json!({"path": saved})), "outside the allowed directories");
    let mut unconfined = McpClient::start(&environment, &["--scope", "full"]);
    assert_contains(&unconfined.call_err("delete_path", json!({"path": saved})), "cannot cover a change to that");
    if kernel_has_landlock() {
        for (tool, verb) in [("command", "cat"), ("command", "echo spoilt >"), ("session_run", "rm")] {
            let script = format!("{verb} '{}'", saved.display());
            assert_contains(&client.call_err(tool, json!({"command": script})), &saved.display().to_string());
        }
    } else {
        report_skip("the kernel has no Landlock");
    }
    client.call_ok("undo", json!({}));
    assert_eq!(environment.read_file("a"), "old");
}

#[test]
fn corrupt_checkpoint_is_never_restored() {
    let environment = TestEnvironment::new();
    environment.write_file("a", "first");
    let mut client = McpClient::start(&environment, &[]);
    for text in ["second", "third"] {
        client.call_ok("write_file", json!({"path": "a", "content": text}));
    }
    fs::write(find_store_directory(&environment).join("0.pack"), "").unwrap();
    assert_contains(&client.call_err("undo", json!({})), "is damaged");
    client.call_ok("undo", json!({"skip": true}));
    fs::write(&list_checkpoint_files(&environment)[0], "").unwrap();
    assert_contains(&client.call_err("undo", json!({})), "Cannot undo checkpoint 1");
    client.call_ok("undo", json!({"skip": true}));
    assert_eq!(environment.read_file("a"), "third");
}

#[test]
fn file_size_limit_loses_no_data_in_mutation_or_undo() {
    let mut environment = TestEnvironment::new();
    let large = "line\n".repeat(100_000);
    for name in ["a", "d/b", "c"] {
        environment.write_file(name, &large);
    }
    let start = snapshot_workspace(&environment);
    let mut unlimited_client = McpClient::start(&environment, &[]);
    unlimited_client.call_ok("write_file", json!({"path": "a", "content": "small"}));
    unlimited_client.call_ok("move_path", json!({"src_path": "a", "dst_path": "d/b", "overwrite": true}));
    unlimited_client.call_ok("delete_path", json!({"path": "c"}));
    environment.shell_prelude = Some("ulimit -f 100".into());
    let mut limited_client = McpClient::start(&environment, &[]);
    for checkpoint in [3, 2, 1] {
        let before = snapshot_workspace(&environment);
        assert_contains(&limited_client.call_err("undo", json!({"checkpoint": checkpoint})), "ulimit -f");
        assert_contains(&run_undo_cli(&environment, &[]).unwrap_err(), "ulimit -f");
        assert!(snapshot_workspace(&environment) == before);
        unlimited_client.call_ok("undo", json!({}));
    }
    let incompressible = environment.write_file("random", generate_random_bytes(500_000, 1));
    let error = limited_client.call_err("delete_path", json!({"path": "random"}));
    assert_contains(&error, "the checkpoint could not be saved");
    fs::remove_file(incompressible).unwrap();
    assert_contains(&limited_client.call_err("write_file", json!({"path": "e/new", "content": large})), "ulimit -f");
    assert!(snapshot_workspace(&environment) == start);
    assert_eq!(list_checkpoint_files(&environment).len(), 0);
}

#[test]
fn history_is_fully_revertible_after_sigkill() {
    let environment = TestEnvironment::new();
    environment.write_file("a", "start\n");
    environment.write_file("d/b", "kept");
    let start = environment.read_all_files();
    for responses_before_kill in 0..24 {
        let (mut client, mut ids) = (McpClient::start(&environment, &[]), Vec::new());
        for _ in 0..4 {
            ids.extend([
                client.start_call("insert_at_line", json!({"path": "a", "line_number": 1, "lines": ["more"]})),
                client.start_call("move_path", json!({"src_path": "a", "dst_path": "d/b", "overwrite": true})),
                client.start_call("undo", json!({})),
                client.start_call("delete_path", json!({"path": "d", "recursive": true})),
                client.start_call("undo", json!({})),
                client.start_call("undo", json!({})),
            ]);
        }
        client.wait_for_result(ids[responses_before_kill]).unwrap();
        client.server.kill().unwrap();
        client.server.wait().unwrap();
        let final_error = std::iter::repeat_with(|| run_undo_cli(&environment, &[])).find_map(Result::err).unwrap();
        assert_contains(&final_error, "nothing to undo");
        assert_eq!(environment.read_all_files(), start);
        assert_eq!(list_checkpoint_files(&environment).len(), 0);
    }
}

#[test]
fn unwritable_store_requires_no_undo_flag() {
    let mut environment = TestEnvironment::new();
    environment
        .env_vars
        .insert("KIWI_HOME_DIR", environment.write_file(environment.outside.join("file"), "").join("kiwi").into());
    let write = json!({"path": "a", "content": "new"});
    assert_contains(&McpClient::start(&environment, &[]).call_err("write_file", write.clone()), "--no-undo");
    assert!(environment.read_all_files().is_empty());
    let mut client = McpClient::start(&environment, &["--no-undo"]);
    client.call_ok("write_file", write);
    assert!(client.list_tools().iter().all(|tool| tool["name"] != "undo"));
}
