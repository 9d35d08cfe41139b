//! Finds the file whose name looks the same as a requested name but has other code points. Runs on pool threads, for
//! a request that fails or that creates a path.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use super::Scope;
use crate::error::Error;
use crate::fs::Dir;
use crate::text::lookalike::{describe_difference, fold};

/// Returns a notice if `directory` has another entry that looks like the new entry `name`.
pub fn describe_lookalike(directory: &Arc<Dir>, name: &OsStr) -> Option<String> {
    let name = name.to_str()?;
    // Listing the directory for each plain name would make the creation of many files quadratic.
    if name.is_ascii() && !name.contains([' ', '\'', '"']) {
        return None;
    }
    let existing_name = find_lookalike_name(directory, name)?;
    Some(format!(
        "The new name {name} looks the same as {}, which already existed and has {}. They are different paths.",
        directory.path().join(&existing_name).display(),
        describe_difference(&existing_name, name).1
    ))
}

/// Adds the hint of [`explain_missing_path`] to an error that has a missing path.
pub fn add_lookalike_hint(mut error: Error, scope: &Scope) -> Error {
    match error.missing_path.take().and_then(|path| explain_missing_path(scope, &path)) {
        Some(hint) => error.with_hint(hint),
        None => error,
    }
}

/// Returns a hint if `real_path` does not exist, and it or an ancestor looks like a path that does.
pub fn explain_missing_path(scope: &Scope, real_path: &Path) -> Option<String> {
    let mut existing_ancestor = None;
    for ancestor in real_path.ancestors() {
        let ancestor = scope.check_listable(ancestor).ok()?;
        if ancestor.stat().ok()?.is_some() {
            existing_ancestor = Some(ancestor);
            break;
        }
    }
    let mut entry = existing_ancestor?.open_entry().ok()?;
    let mut first_difference = None;
    for name in real_path.strip_prefix(entry.path()).ok()? {
        let (Ok(directory), Some(name)) = (entry.descend(), name.to_str()) else { break };
        if directory.entry(name).stat().is_ok() {
            entry = directory.entry(name);
            continue;
        }
        let Some(existing_name) = find_lookalike_name(&directory, name) else { break };
        first_difference.get_or_insert_with(|| describe_difference(&existing_name, name).1);
        entry = directory.entry(existing_name);
    }
    let difference = first_difference.filter(|_| scope.is_listable(&entry.path()))?;
    Some(format!("{} exists and looks the same, but its name has {difference}. Use that name.", entry.path().display()))
}

fn find_lookalike_name(directory: &Arc<Dir>, name: &str) -> Option<String> {
    let folded_name = fold(name);
    let descriptor = directory.entry(".").open(OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty()).ok()?;
    for entry in rustix::fs::Dir::new(descriptor).ok()? {
        let entry = entry.ok()?;
        if let Ok(other_name) = entry.file_name().to_str()
            && ![name, ".", ".."].contains(&other_name)
            && fold(other_name) == folded_name
        {
            return Some(other_name.into());
        }
    }
    None
}
