//! The facts cache, and analysis concurrent with other requests.

use std::fs::File;

use serde_json::json;

use super::{render, start_with_files};
use crate::support::{Daemon, ResponseExt, wait_until};

#[test]
fn rewrite_with_same_size_and_mtime_invalidates_cache() {
    let mut daemon =
        start_with_files(&[("main.go", "package main\nimport \"aaa/lib\"\n"), ("lib/lib.go", "package lib\n")]);
    let mtime = daemon.workspace.metadata().unwrap().modified().unwrap();
    for name in ["aaa", "bbb", "aaa", "ccc"] {
        for (file, text) in
            [("a.py", format!("import {name}\nclass {name}: pass\n")), ("go.mod", format!("module {name}\n"))]
        {
            File::options().write(true).open(daemon.write_file(file, text)).unwrap().set_modified(mtime).unwrap();
        }
        assert_eq!(render::get_symbols(&mut daemon, "a.py"), [format!("2 class {name}")]);
        assert_eq!(render::get_types(&mut daemon), [format!("{name}: 2 root")]);
        assert_eq!(render::get_imports(&mut daemon, "a.py"), [format!("{name} third_party")]);
        assert_eq!(render::get_references(&mut daemon, "aaa", "none.py", 1).len(), usize::from(name == "aaa"));
        let expected = if name == "aaa" { "aaa/lib local /lib/lib.go" } else { "aaa/lib third_party" };
        assert_eq!(render::get_imports(&mut daemon, "main.go"), [expected]);
    }
}

#[test]
fn cache_key_includes_language() {
    let mut daemon = start_with_files(&["a.rs", "a.py"].map(|name| (name, "fn run() {}\n")));
    assert_eq!(render::get_symbols(&mut daemon, "a.rs"), ["1 function run ()"]);
    assert_eq!(render::get_symbols(&mut daemon, "a.py"), [""; 0]);
}

#[test]
fn cache_respects_size_limit() {
    // Each version of the file has 0.5 MB of facts, and all have 60 MB.
    let growth_in_mb = |cache_mb| {
        let mut daemon = Daemon::new().connect(&["--analysis-cache-mb", cache_mb, "--search-threads", "1"]);
        let comment = "x".repeat(500_000);
        let mut analyze = |versions: std::ops::Range<u32>| {
            for version in versions {
                daemon.write_file("a.go", format!("package a\n// {comment}\ntype T{version} int\n"));
                assert_eq!(render::get_types(&mut daemon), [format!("T{version}: 3 root")]);
            }
            daemon.read_proc_status("VmHWM") / 1000
        };
        let before = analyze(0..20);
        analyze(20..120).saturating_sub(before)
    };
    let growth = ["0", "4", "100"].map(growth_in_mb);
    assert!(growth[0] < 15 && growth[1] < 15 && growth[2] > 35, "{growth:?}");
}

#[test]
fn search_completes_during_long_analysis() {
    let mut daemon = Daemon::new().connect(&["--search-threads", "2", "--analysis-cache-mb", "0"]);
    let source = daemon.write_file("small/a.py", "def run(n):\n    return [n + 1, n]\n".repeat(500));
    std::fs::create_dir(daemon.workspace.join("large")).unwrap();
    for n in 0..2000 {
        std::fs::hard_link(&source, daemon.workspace.join(format!("large/{n}.py"))).unwrap();
    }
    let analysis = daemon.send_request("get_type_hierarchy", json!({"root_path": "large"}));
    // By the later searches, the analysis has taken both threads.
    for _ in 0..5 {
        daemon.request("search_in_files", json!({"root_path": "small", "query": "run"})).expect_success();
        daemon.request("stat_file", json!({"path": "small/a.py"})).expect_success();
    }
    assert!(daemon.pending_messages.iter().all(|message| message["request_id"] != analysis["request_id"]));
}

#[test]
fn unchanged_files_are_not_read_again_and_changed_ones_are() {
    const PADDING_BYTES: u64 = 300_000;
    let padding = "# padding\n".repeat(PADDING_BYTES as usize / 10);
    let mut daemon =
        start_with_files(&[("a.py", "def rare_function(): pass\n"), ("b.py", &format!("class Old: pass\n{padding}"))]);
    let count_bytes_read = |daemon: &Daemon| {
        let counters = std::fs::read_to_string(format!("/proc/{}/io", daemon.pid())).unwrap();
        counters.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    wait_until("requests that do not read the large file", || {
        let bytes_before = count_bytes_read(&daemon);
        assert_eq!(render::get_types(&mut daemon), ["Old: 1 root"]);
        assert_eq!(render::get_references(&mut daemon, "rare_function", "a.py", 1), [""; 0]);
        (count_bytes_read(&daemon) - bytes_before < PADDING_BYTES).then_some(())
    });
    daemon.write_file("b.py", format!("class New: rare_function()\n{padding}"));
    assert_eq!(render::get_types(&mut daemon), ["New: 1 root"]);
    assert_eq!(render::get_references(&mut daemon, "rare_function", "a.py", 1), ["/b.py 1 call"]);
}
