//! Resolves an `#include` against the conventional directories, since the compiler's search path is unknown. Runs on
//! the thread that serves the request.

use std::path::Path;

use super::{STANDARD_DIRECTORIES, STANDARD_HEADERS};
use crate::analysis::facts::{Import, ImportStyle};
use crate::analysis::languages::{Importer, Resolution};

pub fn resolve(importer: &Importer<'_>, import: &Import) -> Resolution {
    let (directory, path) = (&importer.directory, &*import.module);
    if import.style == ImportStyle::Submodule {
        return resolve_module(importer, path);
    }
    let is_quoted = import.style == ImportStyle::Relative;
    if import.style == ImportStyle::Computed || path.starts_with('/') {
        return Resolution::Unresolved;
    }
    let is_other = |file: &Path| file != importer.file;
    if is_quoted && let Some(file) = directory.find_file(path).filter(|file| is_other(file)) {
        return Resolution::from_file(file);
    }
    let is_standard = STANDARD_HEADERS.contains(path)
        || path.split_once('/').is_some_and(|(top, _)| STANDARD_DIRECTORIES.contains(top));
    if is_standard && !is_quoted {
        return Resolution::Stdlib;
    }
    let mut roots = directory
        .ancestors_in_project()
        .flat_map(|ancestor| [".", "include", "src"].map(|name| ancestor.find_directory(name)))
        .flatten();
    let parsed = roots.find_map(|root| root.find_file(path).filter(|file| is_other(file))).or_else(|| {
        // A name such as `<config.h>` is too common to match a file in an arbitrary directory.
        let is_specific = is_quoted || path.contains('/');
        let is_public = |file: &Path| file.parent().is_some_and(|parent| parent.ends_with("include"));
        directory
            .project
            .find_nearest_by_suffix(path, importer.file, |file| is_other(file) && (is_specific || is_public(file)))
    });
    match parsed {
        Some(file) => Resolution::from_file(file),
        None if is_standard => Resolution::Stdlib,
        None if path.starts_with('.') => Resolution::Relative,
        None if is_quoted => Resolution::Unresolved,
        None => Resolution::ThirdParty,
    }
}

/// Resolves the module or partition `name` to the nearest interface file that is named after it.
fn resolve_module(importer: &Importer<'_>, name: &str) -> Resolution {
    if matches!(name, "std" | "std.compat") {
        return Resolution::Stdlib;
    }
    let own_stem = importer.file.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    let stems = match name.strip_prefix(':') {
        Some(partition) => [format!("{own_stem}-{partition}"), format!("{own_stem}.{partition}"), partition.to_owned()],
        None => [name.to_owned(), name.replace('.', "/"), name.replace('.', "_")],
    };
    let mut file_names = ["cppm", "ixx", "cpp", "cxx", "cc"]
        .iter()
        .flat_map(|extension| stems.iter().map(move |stem| format!("{stem}.{extension}")));
    let project = importer.directory.project;
    match file_names.find_map(|name| project.find_nearest_by_suffix(&name, importer.file, |file| file != importer.file))
    {
        Some(file) => Resolution::from_file(file),
        None if name.starts_with(':') => Resolution::Unresolved,
        None => Resolution::ThirdParty,
    }
}
