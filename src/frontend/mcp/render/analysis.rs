//! Renders the analysis responses as text. Runs on the analysis pool.
//!
//! A response over a whole tree is rendered in the greatest detail that stays short, and says what it omits.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rustix::fs::FileType;
use serde::Serialize;

use super::ToolRequest;
use crate::error::Error;
use crate::frontend::mcp::tool_output::{ToolOutput, escape_control_characters};
use crate::fs::get_file_type;
use crate::protocol::analysis::*;
use crate::protocol::to_json;
use crate::server::JobContext;
use crate::server::registry::Request;
use crate::util::format::{format_count, truncate_for_message};

const NARROW_ROOT_HINT: &str = "Set root_path to a subdirectory.";

/// An outline or an import graph that is longer than this is rendered in less detail.
const SHORT_OUTPUT_BYTES: usize = 12_000;

/// Returns the name that `kind` has in the protocol.
fn format_kind(kind: impl Serialize) -> String {
    to_json(&kind).replace('"', "")
}

/// Returns `label` followed by `items`, or nothing if there are none.
fn format_list(label: &str, items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut text = String::new();
    for (index, item) in items.into_iter().enumerate() {
        text.extend([if index == 0 { label } else { ", " }, item.as_ref()]);
    }
    text
}

fn format_qualified_name(symbol: &SymbolEntry) -> String {
    symbol.parent.as_ref().map_or_else(|| symbol.name.clone(), |parent| format!("{parent}.{}", symbol.name))
}

fn is_short(lines: &[String]) -> bool {
    lines.iter().map(|line| line.len() + 1).sum::<usize>() <= SHORT_OUTPUT_BYTES
}

/// Converts the paths of a response, which are relative to its root, to paths that a later call can pass.
struct RootPath(PathBuf);

impl RootPath {
    fn new(context: &JobContext, root_path: &str) -> Result<Self, Error> {
        let root = context.scope.check_readable(root_path)?;
        // A root that is a file appears under its own name.
        let is_file = root.stat()?.is_some_and(|stat| get_file_type(&stat) != FileType::Directory);
        Ok(Self(root.as_ref().parent().filter(|_| is_file).unwrap_or(root.as_ref()).into()))
    }

    fn display(&self, relative_path: &str, output: &ToolOutput<'_>) -> String {
        output.format_path(&self.0.join(relative_path).to_string_lossy()).into_owned()
    }
}

impl ToolRequest for GetSymbols {
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let response = output.record_outcome(self.serve(context)?);
        output.append_summary();
        for symbol in &response.symbols {
            let words: Vec<_> = symbol.signature.iter().flat_map(|signature| signature.split_whitespace()).collect();
            let signature = truncate_for_message(&words.join(" "));
            let separator = if signature.is_empty() || signature.starts_with(['(', '<', '[']) { "" } else { " " };
            let summary = symbol.docstring.as_ref().and_then(|docstring| docstring.trim().lines().next());
            let summary = summary.map_or_default(|summary| format!(" — {}", truncate_for_message(summary)));
            let (line, kind, name) = (symbol.line, format_kind(symbol.kind), format_qualified_name(symbol));
            output.append_line(format_args!("{line}: {kind} {name}{separator}{signature}{summary}"));
        }
        for ImportEntry { module, names, line } in &response.imports {
            output.append_line(format_args!("{line}: import {module}{}", format_list(": ", names)));
        }
        output.append_truncation_notice("Find a name with search_in_file.");
        Ok(())
    }
}

/// Which symbols an outline names. It counts the others.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum OutlineDetail {
    All,
    WithoutTests,
    TopLevel,
    Counts,
}

impl ToolRequest for GetOutline {
    const NOTES: &'static [(&'static str, &'static str)] = &[("", "Format: name:line.")];

    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let response = output.record_outcome(self.serve(context)?);
        output.append_summary();
        let mut lines = render_outline(&response.outline, OutlineDetail::All, output);
        let mut omission = None;
        for (detail, omitted) in [
            (OutlineDetail::WithoutTests, "Tests"),
            (OutlineDetail::TopLevel, "Tests, members and nested symbols"),
            (OutlineDetail::Counts, "Symbols"),
        ] {
            if is_short(&lines) || !response.outline.is_dir {
                break;
            }
            lines = render_outline(&response.outline, detail, output);
            omission = Some(omitted);
        }
        for line in lines {
            output.append_line(line);
        }
        if let Some(omitted) = omission {
            output
                .append_unchecked(format_args!("[{omitted} are only counted. {NARROW_ROOT_HINT} Or use get_symbols.]"));
        }
        output.append_truncation_notice("Lower max_depth, or set root_path to a subdirectory.");
        Ok(())
    }
}

fn render_outline(root: &OutlineNode, detail: OutlineDetail, output: &ToolOutput<'_>) -> Vec<String> {
    let (mut lines, mut pending) = (Vec::new(), vec![(0, root)]);
    while let Some((depth, node)) = pending.pop() {
        let name = if depth == 0 { output.format_path(&node.path) } else { escape_control_characters(&node.name) };
        let is_named = |symbol: &&SymbolEntry| match detail {
            OutlineDetail::All => true,
            OutlineDetail::WithoutTests => !node.is_test && !symbol.is_test,
            OutlineDetail::TopLevel => !node.is_test && !symbol.is_test && symbol.is_top_level,
            OutlineDetail::Counts => false,
        };
        let symbols = node.symbols.as_deref().unwrap_or_default();
        let mut items: Vec<_> = symbols
            .iter()
            .filter(is_named)
            .map(|symbol| format!("{}:{}", format_qualified_name(symbol), symbol.line))
            .collect();
        match symbols.len() - items.len() {
            0 => {}
            count if items.is_empty() => items.push(format_count(count, "symbol")),
            count => items.push(format!("{count} more")),
        }
        let suffix = if node.is_dir { "/".into() } else { format_list(": ", items) };
        lines.push(format!("{:indent$}{name}{suffix}", "", indent = 2 * depth));
        pending.extend(node.children.iter().rev().map(|child| (depth + 1, child)));
    }
    lines
}

impl ToolRequest for GetReferences {
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let response = output.record_outcome(self.serve(context)?);
        output.append_summary();
        let mut references: Vec<_> =
            response.definition.iter().chain(&response.related_definitions).chain(&response.references).collect();
        references.sort_by_key(|reference| reference.unconfirmed);
        for Reference { file, line, context, kind, unconfirmed } in references {
            let (context, suffix) =
                (truncate_around_symbol(context, &response.symbol), if *unconfirmed { ", unconfirmed" } else { "" });
            output.append_line(format_args!(
                "{}:{line}: {context} [{}{suffix}]",
                output.format_path(file),
                format_kind(kind)
            ));
        }
        output.append_truncation_notice(NARROW_ROOT_HINT);
        Ok(())
    }
}

fn truncate_around_symbol(context: &str, symbol: &str) -> String {
    const MAX_PREFIX_BYTES: usize = 120;
    let name = symbol.rsplit(['.', ':']).next().unwrap_or(symbol);
    match context.floor_char_boundary(context.find(name).unwrap_or(0).saturating_sub(MAX_PREFIX_BYTES)) {
        0 => truncate_for_message(context),
        start => format!("…{}", truncate_for_message(&context[start..])),
    }
}

impl ToolRequest for GetImportGraph {
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let graph = output.record_outcome(self.serve(context)?);
        output.append_summary();
        let root = RootPath::new(context, &graph.root_path)?;
        if !graph.stats.most_imported.is_empty() {
            let ranking = graph
                .stats
                .most_imported
                .iter()
                .map(|(file, count)| format!("{} ({count})", root.display(file, output)));
            output.append_line(format_list("Most imported: ", ranking));
        }
        let mut lines = render_import_graph(&graph, &root, true, output);
        let is_complete = is_short(&lines);
        if !is_complete {
            lines = render_import_graph(&graph, &root, false, output);
        }
        for line in lines {
            output.append_line(line);
        }
        if !is_complete {
            output.append_unchecked(format_args!("[Only imports within the project are listed. {NARROW_ROOT_HINT}]"));
        }
        output.append_truncation_notice(NARROW_ROOT_HINT);
        Ok(())
    }
}

/// Unless `is_complete`, it omits external imports, importers, and the files that have nothing else.
fn render_import_graph(
    graph: &ImportGraph,
    root: &RootPath,
    is_complete: bool,
    output: &ToolOutput<'_>,
) -> Vec<String> {
    let mut lines = Vec::new();
    for (file, imports) in &graph.imports {
        let mut targets = BTreeSet::new();
        for import in imports {
            let is_external = matches!(import.kind, ImportKind::Stdlib | ImportKind::ThirdParty);
            if let Some(path) = &import.resolved_path {
                targets.insert(output.format_path(path).into_owned());
            } else if is_complete || !is_external {
                targets.insert(format!("{} ({})", import.imported, format_kind(import.kind)));
            }
        }
        if !is_complete && targets.is_empty() {
            continue;
        }
        let importers = graph.imported_by.get(file).filter(|_| is_complete).into_iter().flatten();
        let importers: BTreeSet<_> = importers.map(|entry| root.display(&entry.importer, output)).collect();
        let (imports, importers) = (format_list("\n  imports: ", targets), format_list("\n  imported by: ", importers));
        lines.push(format!("{}{imports}{importers}", root.display(file, output)));
    }
    lines
}

impl ToolRequest for GetCallGraph {
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let graph = output.record_outcome(self.serve(context)?);
        output.append_summary();
        let mut calls: Vec<_> = graph.callees.iter().chain(&graph.unresolved).collect();
        calls.sort_by_key(|call| call.line);
        for call in calls {
            let file = call.resolved_file.as_ref().map(|file| if file == "<same_file>" { &graph.file } else { file });
            let target = match (file, call.resolved_line, &call.module_hint) {
                (Some(file), Some(line), _) => format!("{}:{line}", output.format_path(file)),
                (Some(file), None, _) => output.format_path(file).into_owned(),
                (None, _, Some(module)) => format!("not found, from {module}"),
                (None, _, None) => "not found".into(),
            };
            output.append_line(format_args!("{}: {} -> {target}", call.line, call.name));
        }
        output.append_truncation_notice("Pass a function inside this one.");
        Ok(())
    }
}

impl ToolRequest for GetTestCoverage {
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        const NAMES_PER_LINE: usize = 20;
        let root = RootPath::new(context, &self.root_path)?;
        let response = output.record_outcome(self.serve(context)?);
        output.append_summary();
        let test_files = response.test_files.iter().map(|file| root.display(file, output)).collect();
        for (label, names) in [
            ("Test files: ", &test_files),
            ("Covered: ", &response.covered_symbols),
            ("Not covered: ", &response.uncovered_symbols),
        ] {
            for chunk in names.chunks(NAMES_PER_LINE) {
                output.append_line(format_list(label, chunk));
            }
        }
        output.append_truncation_notice(NARROW_ROOT_HINT);
        Ok(())
    }
}

impl ToolRequest for GetTypeHierarchy {
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let response = output.record_outcome(self.serve(context)?);
        output.append_summary();
        let root = RootPath::new(context, &response.root_path)?;
        let render_type = |entry: &TypeEntry| {
            let TypeEntry { name, file, line, bases, subclasses, is_abstract } = entry;
            let (file, suffix) = (root.display(file, output), if *is_abstract { " (abstract)" } else { "" });
            format!(
                "{file}:{line}: {name}{suffix}{}{}",
                format_list("; bases: ", bases),
                format_list("; subclasses: ", subclasses)
            )
        };
        let mut lines: Vec<_> = response.types.values().map(render_type).collect();
        if !is_short(&lines) {
            let has_edges = |entry: &&TypeEntry| !entry.bases.is_empty() || !entry.subclasses.is_empty();
            lines = response.types.values().filter(has_edges).map(render_type).collect();
        }
        let omitted_count = response.types.len() - lines.len();
        for line in lines {
            output.append_line(line);
        }
        if omitted_count > 0 {
            let types = format_count(omitted_count, "type");
            output.append_unchecked(format_args!("[Omitted {types} without bases or subclasses. {NARROW_ROOT_HINT}]"));
        }
        output.append_truncation_notice(NARROW_ROOT_HINT);
        Ok(())
    }
}

impl ToolRequest for FindSimilar {
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let root = RootPath::new(context, &self.root_path)?;
        let response = output.record_outcome(self.serve(context)?);
        output.append_summary();
        for SimilarFunction { name, file, line, similarity, .. } in &response.results {
            let (file, percent) = (root.display(file, output), (similarity * 100.0) as u8);
            output.append_line(format_args!("{file}:{line}: {name} ({percent}% similar)"));
        }
        output.append_truncation_notice("Lower max_results.");
        Ok(())
    }
}
