//! Mutation cases. A checkpoint is open, so the times include snapshots and edit records.

use serde_json::json;

use super::{BaseSizes, small_tree};
use crate::benchmark::case::{
    BenchmarkCase, BenchmarkRequest, ExpectedResult, expect_text, format_thousands, single_request,
};
use crate::benchmark::client::{RuntimeClient, Transport};
use crate::benchmark::workspace::{LINE_BYTES, RARE_MARKER, Workspace, generate_text};
use crate::response::Response;
use crate::{Result, ensure};

const EDITS: [&str; 4] = ["replace_in_file", "replace_line_range", "insert_at_line", "apply_unified_diff"];

pub fn build_cases(base_sizes: BaseSizes) -> Vec<BenchmarkCase> {
    let describe_lines = |lines| format!("{} lines", format_thousands(lines));
    let mut cases = Vec::new();
    for kind in ["write_file", "append_file"] {
        cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.lines, |lines| {
            build_write_case(kind, &describe_lines(lines), lines)
        }));
    }
    cases.extend(BenchmarkCase::at_1x_and_10x(10, build_patch_case));
    for kind in EDITS {
        cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.lines, |lines| {
            build_edit_case(kind, &format!("one of {}", describe_lines(lines)), lines)
        }));
    }
    cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.scale * 20, build_hunks_case));
    for end in ["file_write_finish", "file_write_abort"] {
        cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.scale * 5, |chunks| {
            let name = format!("`file_write_start`, {chunks} × `file_write_chunk` of 40 kB, `{end}`");
            BenchmarkCase::new(name, move |client, workspace| measure_chunked_write(client, workspace, chunks, end))
                .without_mcp()
        }));
    }
    cases.extend(BenchmarkCase::at_1x_and_10x(2, |depth| {
        BenchmarkCase::request("mkdir", &format!("{depth} levels"), move |workspace| {
            single_request(
                json!({"path": workspace.generate_name() + &"/below".repeat(depth - 1)}),
                ExpectedResult::Success,
            )
        })
    }));
    for kind in ["copy_path", "move_path", "delete_path"] {
        let [small, large] = BenchmarkCase::at_1x_and_10x(base_sizes.files, |files| build_tree_case(kind, files));
        cases.extend([
            small,
            if kind == "delete_path" { large.with_headline("delete a directory, with undo") } else { large },
        ]);
    }
    cases.extend(BenchmarkCase::at_1x_and_10x(5, |count| {
        let batch = BenchmarkCase::request("batch", &format!("{count} reads"), move |workspace| {
            let op = json!({"operation": "read_file", "payload": {"path": workspace.create_text_file(100)?}});
            single_request(json!({"ops": vec![op; count]}), expect_text(RARE_MARKER))
        });
        batch.without_mcp()
    }));
    let small_case = build_edit_case("replace_in_file", "one line of 10 MB", 10_000_000 / LINE_BYTES);
    let large_case = build_edit_case("replace_in_file", "one line of 100 MB", 100_000_000 / LINE_BYTES)
        .with_linear_growth_goal(&small_case);
    cases.extend([
        build_write_case("write_file", "9 MB", 9_000_000 / LINE_BYTES),
        build_write_case("write_file", "9 MB, TLS", 9_000_000 / LINE_BYTES).with_transports(&[Transport::Tls]),
        small_case,
        large_case,
    ]);
    cases
}

fn build_write_case(kind: &'static str, description: &str, lines: usize) -> BenchmarkCase {
    BenchmarkCase::request(kind, description, move |workspace| {
        let (path, word) = (workspace.create_mutable_text_file(lines)?, workspace.generate_name());
        let content = generate_text(lines, "compute(text, 'plain')") + &word;
        single_request(json!({"path": path, "content": content}), ExpectedResult::FileContains(path.into(), word))
    })
}

fn build_edit_case(kind: &'static str, description: &str, lines: usize) -> BenchmarkCase {
    BenchmarkCase::request(kind, description, move |workspace| {
        let (path, word, middle) =
            (workspace.create_mutable_text_file(lines)?, workspace.generate_name(), lines / 2 + 1);
        let fields = match kind {
            "replace_in_file" => json!({"path": path, "old_text": RARE_MARKER, "new_text": word}),
            "replace_line_range" => {
                json!({"path": path, "start_line": middle, "end_line": middle, "new_lines": [word]})
            }
            "insert_at_line" => json!({"path": path, "line_number": middle, "lines": [word]}),
            _ => {
                json!({"path": path, "diff_text": format!("@@ -{middle},1 +{middle},1 @@\n-{RARE_MARKER}(1)\n+{word}\n")})
            }
        };
        single_request(fields, ExpectedResult::FileContains(path.into(), word))
    })
}

/// The file grows with the diff, and every hunk header is off by one line, as in a model-written diff.
fn build_hunks_case(count: usize) -> BenchmarkCase {
    let description = format!("{} misplaced hunks in {} lines", format_thousands(count), format_thousands(count * 25));
    let case = BenchmarkCase::request("apply_unified_diff", &description, move |workspace| {
        let (path, word) = (workspace.generate_name(), workspace.generate_name());
        let lines: String = (0..count * 25).map(|number| format!("value_{number} = compute(text)\n")).collect();
        std::fs::write(workspace.path(&path), lines)?;
        let hunk = |line| format!("@@ -{line},1 +{line},1 @@\n-value_{line} = compute(text)\n+{word}\n");
        let diff: String = (0..count).map(|index| hunk(index * 25 + 5)).collect();
        single_request(json!({"path": path, "diff_text": diff}), ExpectedResult::FileContains(path, word))
    });
    case.without_comparison()
}

fn build_patch_case(file_count: usize) -> BenchmarkCase {
    let case = BenchmarkCase::request("apply_patch", &format!("{file_count} files"), move |workspace| {
        let (directory, word) = (workspace.generate_name(), workspace.generate_name());
        let mut patch_text = String::new();
        for index in 0..file_count {
            let path = format!("{directory}/{index}.txt");
            crate::environment::write_file(workspace.path(&path), format!("old\n{}", generate_text(200, "0")))?;
            patch_text += &format!("--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-old\n+{word}\n");
        }
        single_request(
            json!({"patch_text": patch_text}),
            ExpectedResult::FileContains(format!("{directory}/0.txt"), word),
        )
    });
    case.without_comparison()
}

fn measure_chunked_write(client: &mut RuntimeClient, workspace: &Workspace, chunks: usize, end: &str) -> Result<f64> {
    let (path, chunk) = (workspace.generate_name(), generate_text(1_000, "compute(text, 'plain')"));
    let (start_ms, started) = client.time_requests("file_write_start", &json!({"path": path}), 1)?;
    let upload = Response::parse(&started)?.upload_id;
    let (write_ms, _) =
        client.time_requests("file_write_chunk", &json!({"upload_id": upload, "chunk": chunk}), chunks)?;
    let (end_ms, _) = client.time_requests(end, &json!({"upload_id": upload}), 1)?;
    let size = workspace.path(&path).metadata().ok().map(|metadata| metadata.len() as usize);
    ensure!(size == (end == "file_write_finish").then_some(chunks * chunk.len()), "the file's size is {size:?}");
    Ok(start_ms + write_ms + end_ms)
}

fn build_tree_case(kind: &'static str, files: usize) -> BenchmarkCase {
    BenchmarkCase::request(
        kind,
        &format!("{} files", format_thousands(files)),
        move |workspace| -> Result<BenchmarkRequest> {
            let (tree, to) = (small_tree(files), workspace.generate_name());
            let from =
                if kind == "copy_path" { workspace.create_tree(tree) } else { workspace.create_mutable_tree(tree) }?;
            match kind {
                "delete_path" => {
                    single_request(json!({"path": from, "recursive": true}), ExpectedResult::PathAbsent(from))
                }
                _ => single_request(
                    json!({"src_path": from, "dst_path": to}),
                    ExpectedResult::FileContains(to + "/zz.py", RARE_MARKER.into()),
                ),
            }
        },
    )
}
