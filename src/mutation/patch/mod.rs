//! `apply_patch` and `apply_unified_diff`. Both apply each file's patch to an overlay of the workspace in memory, and
//! then convert the overlay into one plan. They run on the mutation thread.

mod overlay;
mod planning;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use self::overlay::Overlay;
use super::text_edits::describe_unchanged_file;
use super::{MutationContext, MutationServices};
use crate::bail;
use crate::edit::patch::{FileAction, FileMode, FilePatch, PatchBody, PatchFormat, parse_patch};
use crate::error::Error;
use crate::protocol::changes::{ApplyPatch, ApplyUnifiedDiff, MutationResponse};
use crate::text::Codec;
use crate::util::format::{format_count, truncate_for_message};
use crate::workspace::{RequestContext, Scope};

const MAX_LISTED_FILES: usize = 100;

pub fn apply_patch(
    request: ApplyPatch,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = &MutationContext::new(context, services)?;
    let patch = parse_patch(&request.patch_text)?;
    if !patch.files.iter().any(FilePatch::has_effect) {
        bail!(
            "`patch_text` changes no file. Send the output of `git diff`, or a patch that starts with `*** Begin Patch`."
        );
    }
    let mut overlay = Overlay::new(context, &patch.files, patch.format, None);
    let mut listing = String::new();
    for (index, file) in patch.files.iter().enumerate() {
        check_paths(file, patch.format)?;
        overlay.apply(file).map_err(|error| error.with_prefix("No file was changed."))?;
        // The message is the only report of a skipped entry.
        if index < MAX_LISTED_FILES || is_submodule(file) {
            let _ = write!(listing, "\n{}", describe_file(file));
        }
    }
    if patch.files.len() > MAX_LISTED_FILES {
        let _ = write!(listing, "\n… and the rest of the {} entries", patch.files.len());
    }
    if request.dry_run {
        overlay.check_writable()?;
    }
    let (plan, path_count) = overlay.into_plan()?;
    let paths = format_count(path_count, "path");
    if request.dry_run {
        return Ok(format!("The patch applies, and would change {paths}. Nothing was changed.{listing}").into());
    }
    context.apply(plan, format!("Applied the patch, which changed {paths}.{listing}"))
}

pub fn apply_unified_diff(
    request: ApplyUnifiedDiff,
    context: &RequestContext,
    services: &MutationServices,
) -> Result<MutationResponse, Error> {
    let context = &MutationContext::new(context, services)?;
    let codec = Codec::from_label(&request.encoding)?;
    let mut patch = parse_patch(&request.diff_text)?;
    // git writes a change between a file and a symlink as a deletion and a creation of one path.
    let is_type_change = matches!(&patch.files[..], [first, second] if first.path == second.path
        && (first.action, second.action) == (FileAction::Delete, FileAction::Create));
    if patch.files.len() > 1 && !is_type_change {
        bail!(
            "`diff_text` has diffs for {} files. Use apply_patch, or send one diff for each file.",
            patch.files.len()
        );
    }
    if !patch.files.iter().any(FilePatch::has_effect) {
        bail!("`diff_text` has no hunk that changes a line. A hunk starts with a line like `@@ -1,3 +1,4 @@`.");
    }
    if patch.files.iter().any(is_submodule) {
        bail!(Unsupported, "`diff_text` changes a submodule. Use git in a command.");
    }
    for file in &mut patch.files {
        resolve_paths(file, &request.path, context.scope)?;
    }
    let mut overlay = Overlay::new(context, &patch.files, patch.format, Some(codec));
    let mut message = String::new();
    let mut target = None;
    for file in &patch.files {
        let path = overlay.apply(file)?;
        let source = file.source_path.display();
        message = match (file.action, &file.body) {
            (FileAction::Create, _) if is_type_change => format!("Replaced {path}."),
            (FileAction::Create, _) => format!("Created {path}."),
            (FileAction::Delete, _) => format!("Deleted {path}."),
            (FileAction::Rename, _) => format!("Renamed {source} to {path}."),
            (FileAction::Copy, _) => format!("Copied {source} to {path}."),
            (FileAction::Modify, PatchBody::Hunks(hunks)) => {
                format!("Applied {} to {path}.", format_count(hunks.len(), "hunk"))
            }
            (FileAction::Modify, _) => format!("Applied the diff to {path}."),
        };
        target = Some(path);
    }
    match (overlay.into_plan()?, target) {
        ((_, 0), Some(path)) => Ok(describe_unchanged_file(&path).into()),
        ((plan, _), _) => context.apply(plan, message),
    }
}

/// Replaces the names in the header with `path`. A rename or a copy has two names, and `path` is either of them.
fn resolve_paths(file: &mut FilePatch<'_>, path: &str, scope: &Scope) -> Result<(), Error> {
    if !matches!(file.action, FileAction::Rename | FileAction::Copy) {
        file.path = path.into();
        return Ok(());
    }
    let checked_path = scope.check_unfollowed(path)?;
    let real_path = checked_path.as_ref();
    let mut roots = Vec::new();
    for name in [&file.source_path, &file.path] {
        if real_path.ends_with(name) {
            roots.extend(real_path.ancestors().nth(name.components().count()));
        }
    }
    // If one name ends with the other, the root is the one below which the source exists.
    roots.sort_by_key(|root| {
        let has_source =
            scope.check_unfollowed(root.join(&file.source_path)).is_ok_and(|it| matches!(it.stat(), Ok(Some(_))));
        (!has_source, root.as_os_str().len())
    });
    let Some(root) = roots.first() else {
        bail!(
            "`path` is {path}, but the diff renames or copies {} to {}. Set `path` to one of those.",
            file.source_path.display(),
            file.path.display()
        );
    };
    file.source_path = root.join(&file.source_path);
    file.path = root.join(&file.path);
    Ok(())
}

fn check_paths(file: &FilePatch<'_>, format: PatchFormat) -> Result<(), Error> {
    let has_source = matches!(file.action, FileAction::Rename | FileAction::Copy);
    if file.path.as_os_str().is_empty() || has_source && file.source_path.as_os_str().is_empty() {
        bail!("`patch_text` has a change without a file name. Put `--- a/PATH` and `+++ b/PATH` before its hunks.");
    }
    for path in [&file.path, &file.source_path] {
        if format == PatchFormat::Unified && path.iter().any(|name| name.eq_ignore_ascii_case(".git")) {
            bail!("`patch_text` names {}, and a git patch cannot change a .git directory.", display_path(path));
        }
    }
    Ok(())
}

fn is_submodule(file: &FilePatch<'_>) -> bool {
    [file.old_mode, file.new_mode].contains(&Some(FileMode::Submodule))
}

/// Returns a line in the style of `git diff --name-status`.
fn describe_file(file: &FilePatch<'_>) -> String {
    let path = display_path(&file.path);
    match file.action {
        _ if is_submodule(file) => format!("Skipped the submodule {path}: use git in a command"),
        FileAction::Modify => format!("M {path}"),
        FileAction::Create => format!("A {path}"),
        FileAction::Delete => format!("D {path}"),
        FileAction::Rename => format!("R {} -> {path}", display_path(&file.source_path)),
        FileAction::Copy => format!("C {} -> {path}", display_path(&file.source_path)),
    }
}

/// Quotes a name that contains a control character, so that it stays on one line.
fn display_path(path: &Path) -> String {
    let name = truncate_for_message(&path.to_string_lossy());
    if name.contains(char::is_control) { format!("{name:?}") } else { name }
}

/// The path that `file` removes, as the patch spells it.
fn get_removed_path<'f>(file: &'f FilePatch<'_>) -> Option<&'f PathBuf> {
    match file.action {
        FileAction::Delete => Some(&file.path),
        FileAction::Rename => Some(&file.source_path),
        _ => None,
    }
}
