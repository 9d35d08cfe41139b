//! Edits of files that span many buffers: the results, and the peak memory.

use std::fs;

use fastrand::Rng;
use serde_json::json;

use crate::support::*;

#[test]
fn replacement_across_buffer_boundaries_equals_replacement_in_memory() {
    let mut daemon = Daemon::start();
    for seed in 0..12 {
        let mut random = Rng::with_seed(seed);
        // Every fourth file is one long line.
        let pieces = &["a", "b", "é", "€", "ab", "\n"][..if seed % 4 == 3 { 5 } else { 6 }];
        let mut generate = |count: usize| (0..count).map(|_| *random.choice(pieces).unwrap()).collect::<String>();
        let text = generate(250_000);
        let old_text = if seed < 8 { generate(2) } else { text.chars().skip(60_000).take(120_000).collect() };
        let ending = ["\n", "\r\n", "\r", "\n"][seed as usize % 4];
        let new_text = if seed % 4 == 3 { "X" } else { "X\nY" };
        let save = |text: &str| {
            let text = text.replace('\n', ending);
            match seed % 3 {
                0 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
                _ => text.into_bytes(),
            }
        };
        let path = daemon.write_file("file", save(&text));
        let fields = json!({"path": "file", "old_text": old_text, "new_text": new_text, "replace_all": true});
        daemon.request("replace_in_file", fields).expect_success();
        assert!(fs::read(path).unwrap() == save(&text.replace(&old_text, new_text)), "seed {seed}");
    }
}

#[test]
fn edit_keeps_shift_state_of_iso_2022_jp_across_buffers() {
    let mut daemon = Daemon::start();
    let encode = |character_count: usize, last_line: &str| {
        [b"\x1b$B", &b"F|".repeat(character_count)[..], b"\x1b(B\n", last_line.as_bytes()].concat()
    };
    let path = daemon.write_file("file", encode(200_000, "old\n"));
    let fields = json!({"path": "file", "old_text": "old", "new_text": "new", "encoding": "iso-2022-jp"});
    daemon.request("replace_in_file", fields).expect_success();
    assert!(fs::read(path).unwrap() == encode(200_000, "new\n"));
}

#[test]
fn peak_memory_of_edits_does_not_depend_on_file_size() {
    let mut daemon = Daemon::start();
    daemon.write_file("file", format!("header\n{}footer\n", format!("{}y\n", "x".repeat(398)).repeat(100_000)));
    let baseline_kb = daemon.read_proc_status("VmHWM");
    let codex_patch = "*** Begin Patch\n*** Update File: file\n@@\n-last\n+end\n*** End Patch";
    for (operation, mut fields) in [
        ("replace_in_file", json!({"old_text": "y\n", "new_text": "z\n", "replace_all": true})),
        ("replace_in_file", json!({"old_text": "header", "new_text": "é", "encoding": "latin-1"})),
        ("replace_line_range", json!({"start_line": 1, "end_line": 2, "new_lines": ["first"], "encoding": "cp1252"})),
        ("insert_at_line", json!({"line_number": 50_000, "lines": ["middle"]})),
        ("apply_unified_diff", json!({"diff_text": "@@ -7 +7 @@\n-footer\n+last\n"})),
        ("apply_patch", json!({"patch_text": codex_patch})),
    ] {
        fields["path"] = json!("file");
        daemon.request(operation, fields).expect_success();
        let growth_kb = daemon.read_proc_status("VmHWM") - baseline_kb;
        assert!(growth_kb < 12_000, "{operation} added {growth_kb} kB");
    }
    let line = format!("{}z\n", "x".repeat(398));
    assert!(daemon.read_file("file") == format!("first\n{}middle\n{}end\n", line.repeat(49_998), line.repeat(50_001)));
}
