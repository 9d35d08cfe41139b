//! Renders the results of searches and directory listings as text. Runs on pool threads.

use std::collections::BTreeMap;

use rustix::fs::FileType;

use super::ToolRequest;
use crate::error::Error;
use crate::frontend::mcp::tool_output::{ToolOutput, escape_control_characters};
use crate::fs::get_file_type;
use crate::protocol::reads::{ListDir, ListEntry};
use crate::protocol::search::*;
use crate::server::JobContext;
use crate::server::registry::Request;
use crate::util::format::format_count;

/// One file's matching lines and context lines, by line number. The flag is true for a match.
#[derive(Default)]
pub struct MatchLines<'a>(BTreeMap<u64, (bool, &'a str)>);

impl<'a> MatchLines<'a> {
    pub fn add(&mut self, line_number: u64, line: &'a str, before: &'a [String], after: &'a [String]) {
        let first_number = line_number.saturating_sub(before.len() as u64);
        for (number, context_line) in (first_number..).zip(before).chain((line_number + 1..).zip(after)) {
            self.0.entry(number).or_insert((false, context_line));
        }
        self.0.insert(line_number, (true, line));
    }

    /// Uses grep's format: `path:12: text` for a match, and `path-13- text` for context.
    pub fn render(self, path: &str, output: &mut ToolOutput<'_>) {
        for (number, (is_match, line)) in self.0 {
            let separator = if is_match { ":" } else { "-" };
            let path_separator = if path.is_empty() { "" } else { separator };
            output.append_line(format_args!("{path}{path_separator}{number}{separator} {line}"));
        }
    }
}

fn render_file<'a>(path: &str, matches: impl IntoIterator<Item = &'a LineMatch>, output: &mut ToolOutput<'_>) {
    let mut lines = MatchLines::default();
    for LineMatch { line_number, line, before, after } in matches {
        lines.add(*line_number, line, before, after);
    }
    lines.render(&output.format_path(path), output);
}

impl ToolRequest for SearchInFile {
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let response = output.record_outcome(self.serve(context)?);
        output.append_summary();
        render_file(&response.path, &response.matches, output);
        output.append_truncation_notice("Narrow the query, or reduce context_lines.");
        if response.truncated {
            output.append_unchecked("[For the rest, raise max_matches or narrow the query.]");
        }
        Ok(())
    }
}

impl ToolRequest for SearchInFiles {
    const DEFAULTS: &'static str = r#"{
        "root_path": ".", "include_globs": ["*"], "include_hidden": true, "exclude_dir_names": [],
        "respect_gitignore": true, "context_lines": 0, "max_pruned_dirs": 10, "max_files": 9007199254740991,
        "max_file_size_bytes": 9007199254740991, "max_total_bytes": 9007199254740991
    }"#;

    fn execute(mut self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let root_stat = context.scope.check_listable(&self.root_path)?.stat()?;
        if root_stat.is_some_and(|stat| get_file_type(&stat) == FileType::RegularFile) {
            let Self { root_path: path, query, is_regex, case_sensitive, max_matches, context_lines, encoding, .. } =
                self;
            return SearchInFile { path, query, is_regex, case_sensitive, max_matches, context_lines, encoding }
                .execute(context, output);
        }
        self.exclude_dir_names.push(".git".into());
        if self.include_globs.is_empty() {
            self.include_globs.push("*".into());
        }
        let resembles_regex = !self.is_regex && self.query.contains(['|', '\\', '*', '^', '$', '[']);
        let response = output.record_outcome(self.serve(context)?);
        output.append_summary();
        for file_matches in response.matches.chunk_by(|previous, next| previous.path == next.path) {
            render_file(&file_matches[0].path, file_matches.iter().map(|tree_match| &tree_match.line_match), output);
        }
        output.append_truncation_notice("Narrow the query, root_path or include_globs, or reduce context_lines.");
        if let Some(limit) = response.truncation_reason {
            let field = limit.field();
            output.append_unchecked(format_args!(
                "[For the rest, raise {field}, or narrow the query, root_path or include_globs.]"
            ));
        }
        if response.matches.is_empty() && resembles_regex {
            output.append_unchecked("[The query was searched as a literal. Set is_regex if it is a regex.]");
        }
        append_omissions(&response, output);
        Ok(())
    }
}

/// Lists what was not searched. What the request excluded is listed only if nothing matched.
fn append_omissions(response: &TreeMatches, output: &mut ToolOutput<'_>) {
    let (has_no_match, mut omissions) = (response.matches.is_empty(), Vec::new());
    for (reason, &file_count) in &response.skip_reasons {
        let description = match reason {
            SkipReason::Binary if has_no_match => "binary",
            SkipReason::Excluded if has_no_match => "excluded by .gitignore or exclude_globs",
            SkipReason::Hidden if has_no_match => "hidden",
            SkipReason::Binary | SkipReason::Excluded | SkipReason::Hidden => continue,
            SkipReason::OutsideAllowed => "symlinked from outside the allowed directories",
            SkipReason::StatFailed | SkipReason::ReadFailed => "unreadable",
            SkipReason::TooLarge => "over max_file_size_bytes",
        };
        omissions.push(format!("{} ({description})", format_count(file_count, "file")));
    }
    for PrunedDir { rel_path, reason } in &response.pruned_dirs {
        let path = escape_control_characters(rel_path);
        match reason {
            PruneReason::Gitignore if has_no_match => omissions.push(format!("{path}/ (excluded by .gitignore)")),
            PruneReason::ReadFailed => omissions.push(format!("{path}/ (unreadable)")),
            _ => {}
        }
    }
    if !omissions.is_empty() {
        output.append_unchecked(format_args!("[Not searched: {}.]", omissions.join(", ")));
    }
}

impl ToolRequest for FindFiles {
    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let response = output.record_outcome(self.serve(context)?);
        output.append_summary();
        for path in &response.paths {
            output.append_line(output.format_path(path));
        }
        output.append_truncation_notice("Narrow the pattern or root_path.");
        Ok(())
    }
}

impl ToolRequest for ListDir {
    const DEFAULTS: &'static str = r#"{"path":".","max_entries":3000,"respect_gitignore":true}"#;
    const NOTES: &'static [(&'static str, &'static str)] = &[("", "Sizes are in bytes.")];

    fn execute(self, context: &JobContext, output: &mut ToolOutput<'_>) -> Result<(), Error> {
        let is_recursive = self.recursive;
        let listing = output.record_outcome(self.serve(context)?);
        let mut current_directory = None;
        for ListEntry { path, name, is_dir, size, is_ignored, is_symlink, .. } in &listing.entries {
            let directory = path.rsplit_once('/').map(|(directory, _)| directory);
            if current_directory != directory {
                current_directory = directory;
                output.append_line(format_args!("{}/:", output.format_path(directory.unwrap_or_default())));
            }
            let name = escape_control_characters(name);
            match size {
                _ if *is_dir && *is_ignored => output.append_line(format_args!("  {name}/ (ignored, not entered)")),
                _ if *is_dir && *is_symlink && is_recursive => {
                    output.append_line(format_args!("  {name}/ (symlink, not entered)"))
                }
                _ if *is_dir => output.append_line(format_args!("  {name}/")),
                Some(size) => output.append_line(format_args!("  {name} ({size})")),
                None => output.append_line(format_args!("  {name} (a symlink that cannot be followed)")),
            };
        }
        output.append_truncation_notice("List a subdirectory, or use find_files.");
        if listing.truncated {
            let entry_count = format_count(listing.entries.len(), "entry");
            output.append_unchecked(format_args!(
                "[Truncated by max_entries after {entry_count}. Raise it, or list a subdirectory.]"
            ));
        } else if listing.entries.is_empty() {
            output.append_summary();
        }
        Ok(())
    }
}
