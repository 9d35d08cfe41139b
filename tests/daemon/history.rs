//! Checkpoints and edit records, as the terminal UI reads them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

/// The run directory as the terminal UI uses it.
pub struct UiRun(pub PathBuf);

impl UiRun {
    /// Pairs the runtime with a run that has an open checkpoint.
    pub fn open(daemon: &mut Daemon, name: &str) -> Self {
        let run = Self(daemon.home.join(".kiwi/runs").join(name));
        let entry = json!({"id": 1, "datetime": "2027-01-01T00:00:00", "user_prompt": "go", "files": [], "own": 7});
        daemon.write_file(
            run.0.join("rewind.json"),
            json!({"schema_version": 1, "entries": [entry], "own": 8}).to_string(),
        );
        daemon.write_file(run.0.join("active_checkpoint.json"), r#"{"entry_id": 1}"#);
        daemon.send(json!({"type": "paired", "consumer_id": name}));
        run
    }

    fn read_json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.0.join(name)).unwrap()).unwrap()
    }

    pub fn read_saved_files(&self) -> Vec<Value> {
        self.read_json("rewind.json")["entries"][0].get_array("files").into()
    }

    pub fn rewind(&self) {
        let mut saved_files = self.read_saved_files();
        let mut paths = Vec::new();
        // Remove created files first, since one may have replaced a directory.
        saved_files.sort_by_key(|file| file["existed"] == true);
        for file in &saved_files {
            let meta = self.read_json("meta.json");
            let root = meta.get_array("roots").iter().find(|root| root["id"] == file["root"]).unwrap();
            paths.push(PathBuf::from(root.get_str("path")).join(file.get_str("path")));
        }
        for (file, path) in saved_files.iter().zip(paths) {
            let Some(snapshot) = file["snapshot"].as_str() else {
                let _ = fs::remove_file(path);
                continue;
            };
            let _ = fs::remove_dir_all(&path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, fs::read(self.0.join(snapshot)).unwrap()).unwrap();
        }
    }
}

pub fn read_edit_records(daemon: &Daemon, run: &str) -> Vec<Value> {
    let lines = daemon.read_file(daemon.home.join(format!(".kiwi/edits/{run}.jsonl")));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn file_is_snapshotted_once_in_ui_format_and_not_on_error() {
    let mut daemon = Daemon::start();
    let run = UiRun::open(&mut daemon, "run");
    daemon.write_file("src/main.py", "first");
    daemon
        .request("replace_in_file", json!({"path": "src/main.py", "old_text": "absent", "new_text": ""}))
        .expect_error();
    assert!(run.read_saved_files().is_empty());
    for path in ["src/main.py", "src/main.py", "~/Autocode/notes"] {
        daemon.request("write_file", json!({"path": path, "content": "later"})).expect_success();
    }
    let snapshot = "Snapshots/w-src-main-v000001.py";
    let expected = json!([
        {"root": "w", "path": "src/main.py", "existed": true, "snapshot": snapshot},
        {"root": "a0", "path": "notes", "existed": false, "snapshot": null},
    ]);
    assert_eq!((json!(run.read_saved_files()), daemon.read_file(run.0.join(snapshot))), (expected, "first".into()));
    let rewind = run.read_json("rewind.json");
    assert_eq!(json!([rewind["own"], rewind["entries"][0]["own"]]), json!([8, 7]));
    assert_eq!(run.read_json("snapshot_index.json")["next_version"], 2);
}

#[test]
fn root_set_by_ui_is_never_changed() {
    let mut daemon = Daemon::start();
    let run = UiRun::open(&mut daemon, "run");
    let ui_root = json!({"id": "w", "path": daemon.outside});
    daemon.write_file(run.0.join("meta.json"), json!({"schema_version": 1, "roots": [ui_root]}).to_string());
    daemon.write_file("file", "first");
    daemon.request("delete_path", json!({"path": "file"})).expect_success();
    assert_eq!(run.read_json("meta.json")["roots"][0], ui_root);
    run.rewind();
    assert_eq!(daemon.read_file("file"), "first");
}

#[test]
fn failed_snapshot_aborts_mutation() {
    let mut daemon = Daemon::start();
    let run = UiRun::open(&mut daemon, "run");
    daemon.write_file(run.0.join("Snapshots"), "a file in the directory's place");
    daemon.write_file("file", "first");
    for kind in ["write_file", "delete_path"] {
        assert!(daemon.request(kind, json!({"path": "file", "content": ""})).expect_error().contains("checkpoint"));
    }
    assert_eq!(daemon.read_file("file"), "first");
}

#[test]
fn edit_record_is_written_before_response() {
    let mut daemon = Daemon::start();
    let mut mutate = |kind, content: &str| {
        let fields = json!({"path": "dir/a", "content": content, "run_id": "../run 1", "call_id": "call"});
        daemon.request(kind, fields).expect_success();
        read_edit_records(&daemon, ".._run_1")
    };
    mutate("write_file", "a\nb\n");
    assert_eq!(mutate("write_file", "a\nb\n").len(), 1);
    mutate("write_file", "a\nc\n");
    mutate("append_file", &"more\n".repeat(500));
    let all_records = mutate("delete_path", "");
    let summarize = |record: &Value| {
        json!(["op", "added", "removed", "created", "deleted", "truncated"].map(|name| &record[name])).to_string()
    };
    let expected = [
        r#"["write_file",2,0,true,false,false]"#,
        r#"["write_file",1,1,false,false,false]"#,
        r#"["append_file",500,0,false,false,true]"#,
        r#"["delete_path",0,502,false,true,true]"#,
    ];
    assert_eq!(all_records.iter().map(summarize).collect::<Vec<_>>(), expected);
    let second = json!([all_records[1]["diff"], all_records[1]["path"], all_records[1]["call_id"]]);
    assert_eq!(second, json!(["@@ -1,2 +1,2 @@\n a\n-b\n+c", "dir/a", "call"]));
}

#[test]
fn large_edit_log_is_truncated_to_last_200_records() {
    let mut daemon = Daemon::start();
    let old = format!("{}\n", json!({"diff": "x".repeat(1000)}));
    daemon.write_file(daemon.home.join(".kiwi/edits/run.jsonl"), old.repeat(1000));
    daemon.request("write_file", json!({"path": "new", "content": "x", "run_id": "run"})).expect_success();
    let retained = read_edit_records(&daemon, "run");
    assert_eq!((retained.len(), retained[199].get_str("path")), (200, "new"));
}

#[test]
fn non_utf8_name_is_stored_with_surrogate_escapes() {
    let mut daemon = Daemon::start();
    let run = UiRun::open(&mut daemon, "run");
    for _ in 0..2 {
        for name in [b"directory/x\xe8", b"directory/x\xa9"] {
            daemon.write_file(OsStr::from_bytes(name), "text");
        }
        daemon.request("delete_path", json!({"path": "directory", "recursive": true})).expect_success();
    }
    daemon.request("write_file", json!({"path": "other", "content": ""})).expect_success();
    let stored = daemon.read_file(run.0.join("rewind.json"));
    assert_eq!([r#""directory/x\udce8""#, r#""directory/x\udca9""#].map(|name| stored.matches(name).count()), [1, 1]);
}
