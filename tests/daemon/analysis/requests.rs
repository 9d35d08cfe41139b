//! Each of the eight requests, in each of the seven languages.

use serde_json::{Value, json};

use super::samples::{SAMPLES, Sample};
use super::{render, start_with_files};
use crate::support::{Daemon, ResponseExt};

fn for_each_language(check: impl Fn(&mut Daemon, &Sample)) {
    for sample in &SAMPLES {
        println!("in {}", sample.language);
        check(&mut start_with_files(&sample.files()), sample);
    }
}

fn build_total_request(sample: &Sample) -> Value {
    json!({"symbol": "total", "file_path": sample.app.0, "definition_line": sample.total_line + 1})
}

fn build_scale_request(sample: &Sample) -> Value {
    json!({"symbol": "scale", "definition_file": sample.base.0, "definition_line": sample.scale_line})
}

#[test]
fn get_symbols_matches_sample() {
    for_each_language(|daemon, sample| {
        assert_eq!(
            [sample.base.0, sample.app.0].map(|file| render::get_symbols(daemon, file)).concat(),
            sample.symbols
        );
        let response = daemon.request("get_symbols", json!({"path": sample.app.0}));
        assert_eq!(response["language"], sample.language);
        let modules: Vec<_> = sample.imports.iter().map(|import| import.split(' ').next().unwrap()).collect();
        assert_eq!(render::format_rows(daemon, response.get_array("imports"), &["module"]), modules);
    });
}

#[test]
fn get_outline_matches_sample() {
    for_each_language(|daemon, sample| {
        let response = daemon.request("get_outline", json!({})).expect_success();
        let symbols = [sample.base.0, sample.app.0].map(|file| {
            let node = file.split('/').fold(&response["outline"], |directory, name| {
                directory.get_array("children").iter().find(|child| child["name"] == name).unwrap()
            });
            assert_eq!(node["path"], json!(daemon.workspace.join(file)));
            render::format_rows(daemon, node.get_array("symbols"), render::SYMBOL_FIELDS)
        });
        assert_eq!(symbols.concat(), sample.symbols);
    });
}

#[test]
fn get_references_matches_sample() {
    for_each_language(|daemon, sample| {
        assert_eq!(render::get_references(daemon, "scale", sample.base.0, sample.scale_line), sample.references);
        let context = sample.base.1.lines().nth(sample.scale_line as usize - 1);
        let file = daemon.workspace.join(sample.base.0);
        assert_eq!(
            daemon.request("get_references", build_scale_request(sample))["definition"],
            json!({"file": file, "line": sample.scale_line, "context": context, "kind": "definition"})
        );
    });
}

#[test]
fn get_import_graph_matches_sample() {
    for_each_language(|daemon, sample| {
        assert_eq!(render::get_imports(daemon, sample.app.0), sample.imports);
        let response = daemon.request("get_import_graph", json!({}));
        assert!(response["imported_by"].get_array(sample.base.0).iter().any(|entry| entry["importer"] == sample.app.0));
        assert_eq!(response["stats"]["most_imports"][0], json!([sample.app.0, 4]));
        let orphans = response["stats"].get_array("orphan_files");
        assert!(orphans.contains(&json!(sample.test.0)) && !orphans.contains(&json!(sample.base.0)));
    });
}

#[test]
fn get_call_graph_matches_sample() {
    for_each_language(|daemon, sample| {
        assert_eq!(render::get_calls(daemon, "total", sample.app.0, sample.total_line), sample.calls);
        let response = daemon.request("get_call_graph", build_total_request(sample)).expect_success();
        assert_eq!((&response["line"], response.get_str("kind")), (&json!(sample.total_line), "function"));
        let wrong_line = json!({"symbol": "total", "file_path": sample.app.0, "definition_line": 1});
        assert!(
            daemon
                .request("get_call_graph", wrong_line)
                .expect_error()
                .contains(&format!("at line {}.", sample.total_line))
        );
    });
}

#[test]
fn get_test_coverage_matches_sample() {
    for_each_language(|daemon, sample| {
        let expected =
            format!("partial test_files={} covered_symbols=total uncovered_symbols=Square,area,twin", sample.test.0);
        assert_eq!(render::get_coverage(daemon, sample.app.0), expected);
        assert!(render::get_coverage(daemon, sample.base.0).starts_with("none uncovered_symbols=Shape,"));
    });
}

#[test]
fn get_type_hierarchy_matches_sample() {
    for_each_language(|daemon, sample| assert_eq!(render::get_types(daemon), sample.types));
}

#[test]
fn find_similar_ranks_duplicate_first() {
    for_each_language(|daemon, sample| {
        let response = daemon.request("find_similar", build_total_request(sample)).expect_success();
        let results = render::format_rows(daemon, response.get_array("results"), &["name", "file"]);
        assert_eq!(results[0], format!("twin {}", sample.app.0));
        assert!(!results.iter().any(|result| result.starts_with("total")));
        let scores: Vec<_> =
            response.get_array("results").iter().map(|result| result["similarity"].as_f64().unwrap()).collect();
        assert!(scores[0] > 0.9 && scores[1..].iter().all(|&score| 0.3 < score && score < 0.6), "{scores:?}");
    });
}

#[test]
fn encoding_and_line_endings_do_not_change_results() {
    let encoders: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for_each_language(|daemon, sample| {
        let collect_responses = |daemon: &mut Daemon| {
            let requests = [
                ("get_symbols", json!({"path": sample.base.0})),
                ("get_outline", json!({})),
                ("get_references", build_scale_request(sample)),
                ("get_import_graph", json!({})),
                ("get_call_graph", build_total_request(sample)),
                ("get_test_coverage", json!({"source_file": sample.app.0})),
                ("get_type_hierarchy", json!({})),
                ("find_similar", build_total_request(sample)),
            ];
            requests.map(|(kind, fields)| {
                let mut response = daemon.request(kind, fields).expect_success();
                response["request_id"].take();
                response
            })
        };
        let clean = collect_responses(daemon);
        for encode in encoders {
            for (name, text) in sample.files() {
                daemon.write_file(name, encode(text));
            }
            assert_eq!(collect_responses(daemon), clean);
        }
    });
}

#[test]
fn outline_lists_directories_first_and_honors_max_depth() {
    let names =
        ["a.txt", "z/y/x/deep.py", "z/b.py", ".git/c.py", "node_modules/d.js", "z/build/e.py", "z/build/f/g.py"];
    let mut daemon = start_with_files(&names.map(|name| (name, "")));
    daemon.write_file(".gitignore", "node_modules/\nbuild/\n");
    let mut outline =
        |fields| render::flatten_outline(&daemon.request("get_outline", fields).expect_success()["outline"]);
    assert_eq!(outline(json!({})), ["z/", "z/y/", "z/y/x/", "z/b.py", "a.txt"]);
    assert_eq!(outline(json!({"max_depth": 1})), ["z/", "a.txt"]);
    assert_eq!(outline(json!({"max_depth": 0})), [""; 0]);
    assert_eq!(outline(json!({"root_path": "z/build"})), ["f/", "f/g.py", "e.py"]);
}

#[test]
fn import_graph_has_counts_and_rankings() {
    let mut daemon = start_with_files(&[
        ("a.py", "import b, c, os\n"),
        ("b.py", "import c\nimport numpy\nfrom . import d\n"),
        ("c.py", ""),
    ]);
    let response = daemon.request("get_import_graph", json!({})).expect_success();
    let stats = json!({
        "total_files": 3, "total_imports": 6, "local": 3, "stdlib": 1, "third_party": 1, "relative": 1, "unresolved": 0,
        "most_imported": [["c.py", 2], ["b.py", 1]],
        "most_imports": [["a.py", 3], ["b.py", 3], ["c.py", 0]],
        "orphan_files": ["a.py"],
    });
    assert_eq!(response["stats"], stats);
    assert_eq!(response["imported_by"]["b.py"], json!([{"importer": "a.py", "names": [], "line": 1}]));
}
