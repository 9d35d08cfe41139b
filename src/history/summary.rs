//! Describes a checkpoint's changes in one short line. It is pure, and runs on any thread.

use std::path::Path;

use super::checkpoint::{Change, EntryChange};
use super::node::Node;
use crate::util::format::{format_count, truncate_for_message};

/// A list with more names ends in a count.
const MAX_LISTED_NAMES: usize = 10;
/// A created or deleted directory with more files is named instead of its files.
const MAX_FILES_IN_DIRECTORY: usize = 3;

/// Returns a text such as "created a, b; changed c; deleted d/ (20 files)". `changes` must be sorted by path.
pub fn summarize_changes(changes: &[Change], workspace: &Path) -> String {
    let (mut created, mut changed, mut deleted, mut moved) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut remaining = changes;
    while let [change, rest @ ..] = remaining {
        remaining = rest;
        let name = format_path(change.path(), workspace);
        match change {
            Change::Move(change) => moved.push(format!("{} to {name}", format_path(&change.source, workspace))),
            Change::Tail(_)
            | Change::Splice(_)
            | Change::Entry(EntryChange { before: Some(_), after: Some(_), .. }) => {
                changed.push(name);
            }
            Change::Entry(EntryChange { path, before, after, .. }) => {
                let names = if after.is_some() { &mut created } else { &mut deleted };
                if !before.iter().chain(after).any(Node::is_directory) {
                    names.push(name);
                    continue;
                }
                let descendant_count = rest.partition_point(|other| other.path().starts_with(path));
                let file_count = rest[..descendant_count].iter().filter(|other| !is_directory_change(other)).count();
                if file_count > MAX_FILES_IN_DIRECTORY {
                    names.push(format!("{name}/ ({})", format_count(file_count, "file")));
                    remaining = &rest[descendant_count..];
                } else if descendant_count == 0 {
                    names.push(name + "/");
                }
            }
        }
    }
    let mut parts = Vec::new();
    for (verb, names) in [("created", created), ("changed", changed), ("deleted", deleted), ("moved", moved)] {
        if !names.is_empty() {
            parts.push(format!("{verb} {}", format_names(&names)));
        }
    }
    parts.join("; ")
}

pub fn format_paths(paths: &[impl AsRef<Path>], workspace: &Path) -> String {
    format_names(&paths.iter().map(|path| format_path(path.as_ref(), workspace)).collect::<Vec<_>>())
}

/// Joins the first few of `names`, and counts the others.
fn format_names(names: &[String]) -> String {
    match names.split_at_checked(MAX_LISTED_NAMES) {
        Some((listed, omitted @ [_, ..])) => format!("{} and {} more", listed.join(", "), omitted.len()),
        _ => names.join(", "),
    }
}

/// Formats `path` relative to `workspace`, on one line.
pub fn format_path(path: &Path, workspace: &Path) -> String {
    format_single_line(&path.strip_prefix(workspace).unwrap_or(path).to_string_lossy())
}

/// Truncates `text`, and escapes its control characters.
pub fn format_single_line(text: &str) -> String {
    let mut line = String::new();
    for character in truncate_for_message(text).chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

fn is_directory_change(change: &Change) -> bool {
    matches!(change, Change::Entry(entry) if entry.before.iter().chain(&entry.after).all(Node::is_directory))
}
