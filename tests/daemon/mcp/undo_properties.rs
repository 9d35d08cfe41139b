//! A seeded property test of the history: after random tools, commands, user saves, kills and a full disk, undoing
//! everything and redoing everything passes through each earlier tree.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::{Value, json};

use super::client::McpClient;
use super::command_undo::use_small_disk;
use crate::support::*;

const STEP_COUNT: usize = 30;

/// The mode and the content of each entry, by its relative path.
type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

/// Reads the tree without `user/`, in which the user saves files.
fn read_tree(root: &Path) -> Tree {
    let (mut tree, mut pending) = (Tree::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let metadata = path.symlink_metadata().unwrap();
        let content = if metadata.is_dir() {
            pending.extend(
                path.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("user")),
            );
            Vec::new()
        } else if metadata.is_symlink() {
            path.read_link().unwrap().into_os_string().into_encoded_bytes()
        } else {
            fs::read(&path).unwrap()
        };
        tree.insert(path.strip_prefix(root).unwrap().into(), (metadata.mode(), content));
    }
    tree
}

fn generate_call(rng: &mut Rng) -> (&'static str, Value) {
    let mut generate_path =
        || (0..rng.usize(1..=3)).map(|_| ["a", "b", "c"][rng.usize(..3)]).collect::<Vec<_>>().join("/");
    let (path, other) = (generate_path(), generate_path());
    let text = format!("text {}\n", rng.u8(..)).repeat([1, 1, 20, 9000][rng.usize(..4)]);
    let transfer = json!({"src_path": path, "dst_path": other, "overwrite": true});
    let command = match rng.usize(..18) {
        0..3 => return ("write_file", json!({"path": path, "content": text})),
        3 => return ("append_file", json!({"path": path, "content": text})),
        4 => return ("mkdir", json!({"path": path})),
        5 => return ("move_path", transfer),
        6 => return ("copy_path", transfer),
        7 => return ("delete_path", json!({"path": path, "recursive": true})),
        8 => {
            let files = format!("*** Delete File: {other}\n*** Add File: {path}\n+one\n*** Add File: d/{path}\n+two\n");
            return ("apply_patch", json!({"patch_text": format!("*** Begin Patch\n{files}*** End Patch\n")}));
        }
        9 => format!("rm -rf {path}"),
        10 => format!("rm -rf {path}; mkdir -p {path}/a; seq {} > {path}/b", rng.u16(..)),
        11 => format!("rm -rf {other}; mv {path} {other}"),
        12 => format!("cp -a {path} {other}"),
        13 => format!("chmod 7{}{} {path}", rng.u8(..8), rng.u8(..8)),
        14 => format!("rm -rf {path}; ln -s missing/{other} {path}"),
        15 => format!("ln -f {path} {other}"),
        16 => format!("echo {} >> {path}", rng.u8(..)),
        _ => format!("sed -i s/text/next/ {path} {other}"),
    };
    (["command", "session_run"][rng.usize(..2)], json!({"command": command}))
}

/// Returns the number of checkpoints that can be undone.
fn count_checkpoints(client: &mut McpClient) -> usize {
    let output = client.call_ok("list_checkpoints", json!({"max_results": 200}));
    output.lines().filter(|line| line.starts_with(char::is_numeric) && !line.contains("(undone)")).count()
}

/// Undoes each checkpoint, and then redoes it. `trees[n]` is the tree when there were `n` checkpoints.
fn assert_history_is_reversible(client: &mut McpClient, root: &Path, trees: &[Tree], seed: u64) {
    let mut redone_indices = Vec::new();
    for index in (0..trees.len() - 1).rev() {
        let output = client.call_ok("undo", json!({}));
        assert!(
            read_tree(root) == trees[index],
            "seed {seed}: {output}\n{:?}",
            list_differences(&read_tree(root), &trees[index])
        );
        if !output.starts_with("Nothing had to change") {
            redone_indices.push(index + 1);
        }
    }
    for index in redone_indices.into_iter().rev() {
        let output = client.call_ok("redo", json!({}));
        assert!(
            read_tree(root) == trees[index],
            "seed {seed}: {output}\n{:?}",
            list_differences(&read_tree(root), &trees[index])
        );
    }
}

fn list_differences(first: &Tree, second: &Tree) -> Vec<PathBuf> {
    first.keys().chain(second.keys()).filter(|path| first.get(*path) != second.get(*path)).cloned().collect()
}

/// Appends the current tree to `trees` if the last call added a checkpoint, and otherwise asserts that it is unchanged.
fn observe_step(client: &mut McpClient, root: &Path, trees: &mut Vec<Tree>, description: &str) {
    let (count, tree) = (count_checkpoints(client), read_tree(root));
    if count == trees.len() {
        trees.push(tree);
    } else {
        let differences = list_differences(&tree, &trees[count]);
        assert!(count == trees.len() - 1 && differences.is_empty(), "{description}: {differences:?}");
    }
}

fn list_seeds() -> std::ops::Range<u64> {
    0..std::env::var("KIWI_TEST_SEED_COUNT").map_or(6, |count| count.parse().unwrap())
}

#[test]
fn random_history_with_user_saves_and_kills_is_reversible() {
    for seed in list_seeds() {
        let (environment, mut rng) = (TestEnvironment::new(), Rng::with_seed(seed));
        let root = &environment.workspace;
        let mut client = McpClient::start(&environment, &[]);
        let (mut trees, mut user_text) = (vec![read_tree(root)], String::new());
        for step in 0..STEP_COUNT {
            let (tool, arguments) = generate_call(&mut rng);
            let description = format!("seed {seed}, step {step}: {tool} {:.200}", arguments.to_string());
            let call = client.start_call(tool, arguments);
            if rng.u8(..5) == 0 {
                // The delay only varies the point at which the call is interrupted.
                std::thread::sleep(std::time::Duration::from_micros(rng.u64(..8000)));
                client.server.kill().unwrap();
                client.server.wait().unwrap();
                let has_survivor = || {
                    let mut processes = fs::read_dir("/proc").unwrap().flatten();
                    processes.any(|process| process.path().join("cwd").read_link().is_ok_and(|path| path == *root))
                };
                wait_until("the killed runtime's children to exit", || (!has_survivor()).then_some(()));
                client = McpClient::start(&environment, &[]);
            } else {
                let _ = client.wait_for_result(call);
            }
            observe_step(&mut client, root, &mut trees, &description);
            if step == 0 || rng.u8(..4) == 0 {
                user_text = step.to_string();
                environment.write_file("user/notes", &user_text);
            }
        }
        assert_history_is_reversible(&mut client, root, &trees, seed);
        assert_eq!(environment.read_file("user/notes"), user_text, "seed {seed}");
    }
}

#[test]
fn random_history_on_nearly_full_disk_is_reversible() {
    for seed in list_seeds() {
        let (mut environment, mut rng) = (TestEnvironment::new(), Rng::with_seed(seed));
        let workspace = environment.workspace.clone();
        if !use_small_disk(&mut environment, "work", "200k") {
            return;
        }
        let mut client = McpClient::start(&environment, &["-C", workspace.to_str().unwrap(), "--scope", "full"]);
        let root = PathBuf::from(format!("/proc/{}/root{}/", client.server.id(), workspace.display()));
        let mut trees = vec![read_tree(&root)];
        for step in 0..STEP_COUNT {
            let (tool, arguments) = generate_call(&mut rng);
            let call = client.start_call(tool, arguments);
            let result = client.wait_for_result(call);
            observe_step(&mut client, &root, &mut trees, &format!("seed {seed}, step {step}: {result:?}"));
        }
        // On a full disk, an undo either succeeds or changes nothing.
        fs::create_dir(root.join("user")).unwrap();
        fs::write(root.join("user/filler"), vec![1; 300_000]).unwrap_err();
        let call = client.start_call("undo", json!({}));
        if client.wait_for_result(call).is_ok() {
            trees.pop();
        }
        assert!(read_tree(&root) == trees[trees.len() - 1], "seed {seed}");
        let mut remount = std::process::Command::new("nsenter");
        remount.args(["--user", "--mount", "--preserve-credentials", "-t", &client.server.id().to_string()]);
        assert!(remount.args(["mount", "-o", "remount,size=20m"]).arg(&workspace).status().unwrap().success());
        assert_history_is_reversible(&mut client, &root, &trees, seed);
    }
}
