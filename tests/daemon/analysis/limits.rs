//! The memory budget, the deadline, and the size of responses.

use std::process::Command;

use serde_json::json;

use super::render;
use crate::mcp::client::assert_contains;
use crate::support::{Daemon, ResponseExt, report_skip};

#[test]
fn parse_over_the_memory_budget_fails_or_is_skipped() {
    let mut daemon = Daemon::new().connect(&["--max-memory-mb", "20", "--search-threads", "2"]);
    daemon.write_file("a.py", "class Small: pass\n");
    let dense_files = [
        ("table.py", format!("DATA = [{}]\n", "1,".repeat(900_000))),
        ("templates.h", format!("auto x = {}1;\n", "a<b<".repeat(200_000))),
    ];
    for (name, text) in dense_files {
        daemon.write_file(name, text);
        assert_contains(daemon.request("get_symbols", json!({"path": name})).expect_error(), "--max-memory-mb");
    }
    let response = daemon.request("get_type_hierarchy", json!({})).expect_success();
    assert_eq!((&response["count"], &response["skipped_files"]), (&json!(1), &json!({".h": 1, ".py": 1})));
    assert_contains(response.get_str("message"), "--max-memory-mb");
    assert!(daemon.read_proc_status("VmHWM") < 70_000);
}

#[test]
fn concurrent_parses_do_not_make_a_file_exceed_the_budget() {
    // Each file needs more than half of the budget.
    let mut daemon = Daemon::new().connect(&["--max-memory-mb", "22", "--search-threads", "4"]);
    for n in 0..8 {
        daemon.write_file(format!("{n}.py"), format!("class C{n}: pass\nx = [{}]\n", "1,".repeat(30_000)));
    }
    let response = daemon.request("get_outline", json!({"max_depth": 1})).expect_success();
    assert!(response["skipped_files"].is_null(), "{}", response["message"]);
}

#[test]
fn truncated_import_graph_has_complete_statistics() {
    let mut daemon = Daemon::new().connect(&["--max-memory-mb", "16"]);
    for n in 0..400 {
        daemon.write_file(format!("m{n}.py"), (0..100).map(|other| format!("import m{other}\n")).collect::<String>());
    }
    let response = daemon.request("get_import_graph", json!({})).expect_success();
    assert!(response["truncated"] == true && response["imports"].as_object().unwrap().len() < 400);
    let stats = &response["stats"];
    assert_eq!((&stats["total_files"], &stats["local"]), (&json!(400), &json!(40_000)));
    assert_eq!(stats["most_imported"][0], json!(["m0.py", 399]));
}

#[test]
fn every_list_is_truncated_at_the_size_limit() {
    let mut daemon = Daemon::start();
    let line = format!("    run('{}')\n", "x".repeat(1900));
    daemon.write_file("lib.py", "def run(): pass\n");
    for n in 0..6 {
        daemon.write_file(format!("{n}.py"), format!("from lib import run\ndef f():\n{}", line.repeat(1000)));
    }
    let response =
        daemon.request("get_references", json!({"symbol": "run", "definition_file": "lib.py", "definition_line": 1}));
    assert_eq!(response["truncated"], true);
    assert_eq!(response["count"], response.get_array("references").len());
    assert!((4000..6000).contains(&response.get_array("references").len()));
}

#[test]
fn types_resolve_among_files_that_all_include_each_other() {
    const FILE_COUNT: usize = 3000;
    let mut daemon = Daemon::start();
    daemon.write_file("all.h", (0..FILE_COUNT).map(|n| format!("#include \"h{n}.h\"\n")).collect::<String>());
    for n in 0..FILE_COUNT {
        let text = format!(
            "#include \"all.h\"\nnamespace n{n} {{ class Base {{}}; class C{n} : Base, n{0}::C{0} {{}}; }}\n",
            n / 2
        );
        daemon.write_file(format!("h{n}.h"), text);
    }
    let types = render::get_types(&mut daemon);
    assert!(types.contains(&"C2999: 2 bases=Base (h2999.h),C1499".to_owned()));
}

#[test]
fn search_is_served_during_analysis_with_one_search_thread() {
    let mut daemon = Daemon::new().connect(&["--search-threads", "1"]);
    daemon.write_file("small/a.txt", "needle\n");
    // This file parses until its timeout.
    daemon.write_file("slow.go", "/* ".repeat(600_000));
    let analysis = daemon.send_request("get_symbols", json!({"path": "slow.go"}));
    daemon.request("search_in_files", json!({"root_path": "small", "query": "needle"})).expect_success();
    assert!(daemon.pending_messages.iter().all(|message| message["request_id"] != analysis["request_id"]));
}

#[test]
fn every_request_has_a_deadline() {
    if std::env::var_os("KIWI_TEST_BINARY").is_some() || cfg!(target_feature = "crt-static") {
        return report_skip("LD_PRELOAD cannot shift the clock of a static binary");
    }
    let mut daemon = Daemon::new();
    let (source, library) =
        (daemon.write_file("clock.txt", include_str!("fast_clock.c")), daemon.workspace.join("clock.so"));
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-x", "c", "-o"])
            .args([&library, &source])
            .status()
            .unwrap()
            .success()
    );
    daemon.write_file("a.py", "def f(): g()\n");
    daemon.env_vars.extend([("LD_PRELOAD", library.into())]);
    let mut daemon = daemon.connect(&["--analysis-cache-mb", "0"]);
    let fields = json!({"symbol": "f", "definition_line": 1, "path": "a.py", "file_path": "a.py",
        "source_file": "a.py", "definition_file": "a.py"});
    for kind in [
        "get_symbols",
        "get_outline",
        "get_references",
        "get_import_graph",
        "get_call_graph",
        "get_test_coverage",
        "get_type_hierarchy",
        "find_similar",
    ] {
        assert!(daemon.request(kind, fields.clone()).expect_error().contains("did not finish within 55 s"), "{kind}");
    }
}
