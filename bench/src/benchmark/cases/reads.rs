//! Startup, read, listing and upload cases.

use serde_json::json;

use super::{BaseSizes, TreeSource, small_tree};
use crate::benchmark::case::{
    BenchmarkCase, BenchmarkRequest, ExpectedResult, Sampling, expect_text, format_thousands, single_request,
};
use crate::benchmark::client::{Transport, to_milliseconds};
use crate::benchmark::workspace::{LINE_BYTES, RARE_MARKER};

const HUGE_LINES: usize = 60_000_000 / LINE_BYTES;

pub fn build_cases(base_sizes: BaseSizes, tree: &TreeSource) -> Vec<BenchmarkCase> {
    let startup_time =
        BenchmarkCase::new("start to the first message", |client, _| Ok(to_milliseconds(client.startup_time)));
    let stat = |request_count| {
        BenchmarkCase::request("stat_file", &format!("{request_count} at once"), move |workspace| {
            Ok(BenchmarkRequest {
                fields: json!({"path": workspace.create_text_file(100)?}),
                request_count,
                expected: ExpectedResult::Success,
            })
        })
    };
    let [one_stat, ten_stats] = BenchmarkCase::at_1x_and_10x(1, stat);
    let mut cases = vec![
        startup_time.with_sampling(Sampling::Cold).with_headline("start"),
        one_stat.with_headline("round trip"),
        ten_stats,
    ];
    for mode in ["full", "range", "head", "tail", "chunk"] {
        cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.lines, |lines| build_read_case(mode, lines)));
    }
    cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.files, |files| {
        build_list_case(TreeSource::Generated(small_tree(files)), &format!("{} files", format_thousands(files)))
    }));
    cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.files, |files| {
        BenchmarkCase::request("find_files", &format!("{} files", format_thousands(files)), move |workspace| {
            let fields = json!({"root_path": workspace.create_tree(small_tree(files))?, "pattern": "z?.py"});
            single_request(fields, expect_text("zz.py"))
        })
        .without_comparison()
    }));
    cases.push(build_list_case(tree.clone(), "the tree").with_headline("list a tree"));
    cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.lines, |lines| {
        let upload = BenchmarkCase::request(
            "read_files",
            &format!("upload of {} lines", format_thousands(lines)),
            move |workspace| {
                single_request(json!({"paths": [workspace.create_text_file(lines)?]}), expect_text("uploaded"))
            },
        );
        upload.with_transports(&[Transport::WebSocket])
    }));

    let small_reads = |description| {
        BenchmarkCase::request("read_file", description, |workspace| {
            Ok(BenchmarkRequest {
                fields: json!({"path": workspace.create_text_file(100)?}),
                request_count: 200,
                expected: expect_text(RARE_MARKER),
            })
        })
    };
    let million = |description, is_ascii| {
        BenchmarkCase::request("read_file", description, move |workspace| {
            let path = if is_ascii {
                workspace.create_text_file(HUGE_LINES)
            } else {
                workspace.create_russian_text_file(HUGE_LINES)
            }?;
            single_request(json!({"path": path, "max_chars": 1_000_000}), expect_text("value_99 "))
        })
    };
    let deep = BenchmarkCase::request("read_file", "a range deep in 60 MB", |workspace| {
        let (path, middle) = (workspace.create_text_file(HUGE_LINES)?, HUGE_LINES / 2);
        single_request(
            json!({"path": path, "mode": "range", "start_line": middle, "end_line": middle + 50}),
            expect_text(RARE_MARKER),
        )
    });
    let flat = |entries: usize| {
        BenchmarkCase::request(
            "list_dir",
            &format!("a directory of {} entries", format_thousands(entries)),
            move |workspace| {
                single_request(json!({"path": workspace.create_flat_directory(entries)?}), expect_text("100"))
            },
        )
    };
    let (small_case, large_case) = (flat(10_000), flat(100_000));
    let large_case = large_case.with_linear_growth_goal(&small_case);
    cases.extend([
        small_reads("200 small files at once").with_headline("200 small reads"),
        small_reads("200 small files at once, TLS").with_transports(&[Transport::Tls]),
        million("1,000,000 characters of 60 MB", true),
        million("1,000,000 characters of 60 MB, TLS", true).with_transports(&[Transport::Tls]),
        million("1,000,000 characters of 60 MB, not ASCII", false),
        deep.with_headline("read deep in 60 MB"),
        small_case,
        large_case,
    ]);
    cases
}

/// The partial modes read half of the file.
fn build_read_case(mode: &'static str, lines: usize) -> BenchmarkCase {
    BenchmarkCase::request("read_file", &format!("{mode}, {} lines", format_thousands(lines)), move |workspace| {
        let mut fields = match mode {
            "range" => json!({"start_line": lines / 2, "end_line": lines}),
            "head" | "tail" => json!({"num_lines": lines / 2}),
            "chunk" => json!({"max_bytes": lines / 2 * LINE_BYTES}),
            _ => json!({}),
        };
        fields["path"] = workspace.create_text_file(lines)?.into();
        fields["mode"] = mode.into();
        fields["max_chars"] = 1_000_000.into();
        single_request(fields, expect_text("compute(text"))
    })
}

fn build_list_case(root: TreeSource, description: &str) -> BenchmarkCase {
    BenchmarkCase::request("list_dir", description, move |workspace| {
        let expected =
            if matches!(root, TreeSource::Generated(_)) { expect_text("part_0") } else { ExpectedResult::Success };
        single_request(json!({"path": root.path(workspace)?, "recursive": true, "max_entries": 100_000}), expected)
    })
}
