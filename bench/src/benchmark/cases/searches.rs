//! Search cases.

use serde_json::{Value, json};

use super::{BaseSizes, TreeSource, small_tree};
use crate::benchmark::case::{
    BenchmarkCase, BenchmarkRequest, ExpectedResult, Goal, Sampling, expect_text, format_thousands, single_request,
};
use crate::benchmark::client::{RuntimeClient, Transport};
use crate::benchmark::workspace::{LINE_BYTES, RARE_MARKER, TreeSize, Workspace};
use crate::{Result, process};

#[derive(Clone, Copy)]
pub struct Query {
    text: &'static str,
    is_regex: bool,
    /// A substring of the response for generated input.
    expected_text: &'static str,
}

const LITERAL: Query = Query { text: RARE_MARKER, is_regex: false, expected_text: "marker(1)" };
const REGEX: Query = Query { text: r"\w+_marker\(\d+\)", is_regex: true, ..LITERAL };
/// A pattern without a literal that the regex engine could use as a prefilter.
pub const NO_LITERAL: Query = Query { text: r"\b[a-z]{4}[^a-z ][a-z]{4}[^a-z ][a-z]{6}[^a-z ]\d", ..REGEX };
const COMMON: Query = Query { text: "import", is_regex: false, expected_text: "import os" };
const RUSSIAN: Query = Query { text: "редкое слово", is_regex: false, expected_text: "rare word" };

impl Query {
    /// Returns the fields of a `search_in_files` request whose limits are never reached.
    pub fn build_tree_request(self, root: String) -> Value {
        json!({
            "root_path": root, "query": self.text, "is_regex": self.is_regex, "include_globs": ["*"], "context_lines": 0,
            "max_files": 10_000_000, "max_total_bytes": 1_u64 << 40, "max_matches": 20_000,
        })
    }

    fn with_ripgrep_comparison(
        self,
        case: BenchmarkCase,
        path: impl Fn(&Workspace) -> Result<String> + 'static,
    ) -> BenchmarkCase {
        let syntax = if self.is_regex { "--no-fixed-strings" } else { "--fixed-strings" };
        let arguments = move |workspace: &_| Ok(vec![syntax.into(), "-e".into(), self.text.into(), path(workspace)?]);
        BenchmarkCase { ripgrep: Some(Box::new(arguments)), ..case }
    }
}

pub fn build_cases(base_sizes: BaseSizes, tree: &TreeSource) -> Vec<BenchmarkCase> {
    let mut cases = Vec::new();
    cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.lines, |lines| {
        let grep = BenchmarkCase::request(
            "read_file",
            &format!("grep, {} lines", format_thousands(lines)),
            move |workspace| {
                single_request(
                    json!({"path": workspace.create_text_file(lines)?, "mode": "grep", "pattern": RARE_MARKER}),
                    expect_text(LITERAL.expected_text),
                )
            },
        );
        LITERAL.with_ripgrep_comparison(grep, move |workspace| workspace.create_text_file(lines))
    }));
    cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.lines, |lines| {
        build_file_case(LITERAL, &format!("{} lines", format_thousands(lines)), move |workspace| {
            workspace.create_text_file(lines)
        })
    }));
    cases.push(build_file_case(RUSSIAN, "6 MB, not ASCII", |workspace| {
        workspace.create_russian_text_file(6_000_000 / LINE_BYTES)
    }));
    cases.extend(BenchmarkCase::at_1x_and_10x(base_sizes.files, |files| {
        build_tree_case(
            LITERAL,
            &format!("{} files", format_thousands(files)),
            TreeSource::Generated(small_tree(files)),
            1,
        )
    }));
    let root = tree.clone();
    let memory = BenchmarkCase::new("memory after two searches of the tree", move |client, workspace| {
        client.time_requests("search_in_files", &LITERAL.build_tree_request(root.path(workspace)?), 2)?;
        read_memory_mb(client, "VmRSS")
    });
    cases.extend([
        build_tree_case(LITERAL, "a rare literal in the tree", tree.clone(), 1).with_headline("search for a word"),
        build_tree_case(REGEX, "a regex in the tree", tree.clone(), 1).with_headline("search for a regex"),
        build_tree_case(NO_LITERAL, "a regex with no literal in the tree", tree.clone(), 1),
        build_tree_case(COMMON, "thousands of matches in the tree", tree.clone(), 1),
        build_tree_case(REGEX, "eight regexes at once in the tree", tree.clone(), 8),
        memory.with_unit("MB").with_sampling(Sampling::Single).with_headline("memory"),
    ]);
    cases.extend(build_large_tree_cases());
    cases
}

fn build_large_tree_cases() -> [BenchmarkCase; 6] {
    let [small_case, large_case] = [13_000, 130_000].map(|files| TreeSize { files, functions: 6 });
    let time = |tree: TreeSize, description| {
        let case = build_tree_case(
            LITERAL,
            &format!("{} files, {description}", format_thousands(tree.files)),
            TreeSource::Generated(tree),
            1,
        );
        case.with_transports(&[Transport::WebSocket]).without_comparison()
    };
    let peak = |tree: TreeSize| {
        let name = format!("peak memory in a search of {} files", format_thousands(tree.files));
        let case = BenchmarkCase::new(name, move |client, workspace| {
            client.time_requests("search_in_files", &LITERAL.build_tree_request(workspace.create_tree(tree)?), 1)?;
            read_memory_mb(client, "VmHWM")
        });
        case.with_unit("MB")
            .with_sampling(Sampling::Single)
            .with_transports(&[Transport::WebSocket])
            .without_comparison()
    };
    let stopped = BenchmarkCase::new(
        "a search of 13,000 files that stops at 10 matches: bytes read",
        move |client, workspace| {
            let mut fields = COMMON.build_tree_request(workspace.create_tree(small_case)?);
            fields["max_matches"] = 10.into();
            let stopped = measure_bytes_read(client, &fields)?;
            Ok(100.0 * stopped
                / measure_bytes_read(client, &LITERAL.build_tree_request(workspace.create_tree(small_case)?))?)
        },
    );
    let (small, small_peak) = (time(small_case, "warm").with_goal(Goal::Ripgrep), peak(small_case));
    let growth = BenchmarkCase { ripgrep: None, ..time(large_case, "growth").with_linear_growth_goal(&small) };
    let large_peak = peak(large_case).with_goal(Goal::MaxRatio(1.25, small_peak.name.clone()));
    let stopped =
        stopped.with_unit("% of all").with_sampling(Sampling::Single).without_comparison().with_goal(Goal::Under(5.0));
    [small, time(large_case, "warm").with_goal(Goal::Ripgrep), growth, small_peak, large_peak, stopped]
}

fn build_file_case(
    query: Query,
    description: &str,
    path: impl Fn(&Workspace) -> Result<String> + Copy + 'static,
) -> BenchmarkCase {
    let case = BenchmarkCase::request("search_in_file", description, move |workspace| {
        single_request(json!({"path": path(workspace)?, "query": query.text}), expect_text(query.expected_text))
    });
    query.with_ripgrep_comparison(case, path)
}

fn build_tree_case(query: Query, description: &str, root: TreeSource, request_count: usize) -> BenchmarkCase {
    let ripgrep_root = root.clone();
    let case = BenchmarkCase::request("search_in_files", description, move |workspace| {
        let expected = if matches!(root, TreeSource::Generated(_)) {
            expect_text(query.expected_text)
        } else {
            ExpectedResult::Success
        };
        Ok(BenchmarkRequest { fields: query.build_tree_request(root.path(workspace)?), request_count, expected })
    });
    if request_count == 1 {
        query.with_ripgrep_comparison(case, move |workspace| ripgrep_root.path(workspace))
    } else {
        case
    }
}

/// Sums the `/proc/PID/status` field `field` over the runtime's process tree, in MB.
pub fn read_memory_mb(client: &RuntimeClient, field: &str) -> Result<f64> {
    let pids = process::list_process_tree(client.process.pid()).into_iter();
    Ok(pids.map(|pid| process::read_proc_value(process::proc_path(pid, "status"), field)).sum::<Result<u64>>()? as f64
        * 1024e-6)
}

fn measure_bytes_read(client: &mut RuntimeClient, search: &Value) -> Result<f64> {
    let read_rchar =
        |client: &RuntimeClient| process::read_proc_value(process::proc_path(client.process.pid(), "io"), "rchar");
    let before = read_rchar(client)?;
    client.time_requests("search_in_files", search, 1)?;
    Ok((read_rchar(client)? - before) as f64)
}
