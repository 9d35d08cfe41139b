//! Resolves `require` and `require_relative` to files. Runs on the thread that serves the request.

use std::path::{Path, PathBuf};

use super::STANDARD_LIBRARY;
use crate::analysis::facts::{Import, ImportStyle};
use crate::analysis::languages::{Importer, Resolution};
use crate::analysis::project::Directory;

pub fn resolve(importer: &Importer<'_>, import: &Import) -> Resolution {
    let (directory, path) = (&importer.directory, &*import.module);
    let find_in = |directory: &Directory<'_>| -> Option<PathBuf> {
        let exact = || directory.find_file(path).filter(|file| file.extension().is_some());
        directory.find_file_with_suffix(path, &[".rb"]).or_else(exact).filter(|file| file != importer.file)
    };
    let resolve_or = |file: Option<PathBuf>, otherwise| file.map_or(otherwise, Resolution::from_file);
    match import.style {
        ImportStyle::Computed => return Resolution::Unresolved,
        ImportStyle::Relative => return resolve_or(find_in(directory), Resolution::Relative),
        // This path is relative to the working directory, which is assumed to be an ancestor.
        _ if path.starts_with('.') => {
            return resolve_or(
                directory.ancestors_in_project().find_map(|ancestor| find_in(&ancestor)),
                Resolution::Relative,
            );
        }
        _ => {}
    }
    let load_path = directory
        .ancestors_in_project()
        .flat_map(|ancestor| ["lib", "test", "spec"].map(|name| ancestor.find_directory(name)));
    if let Some(file) = load_path.flatten().chain([directory.project.root()]).find_map(|root| find_in(&root)) {
        return Resolution::from_file(file);
    }
    if STANDARD_LIBRARY
        .contains(path.trim_end_matches(".so").trim_end_matches(".rb").split('/').next().unwrap_or_default())
    {
        return Resolution::Stdlib;
    }
    let tail = format!("{}.rb", path.trim_end_matches(".rb"));
    let is_in_a_gem = |file: &Path| file.ends_with(Path::new("lib").join(&tail));
    let in_other_gem = || directory.project.find_nearest_by_suffix(&tail, importer.file, is_in_a_gem);
    resolve_or(
        in_other_gem().or_else(|| directory.ancestors_in_project().find_map(|ancestor| find_in(&ancestor))),
        Resolution::ThirdParty,
    )
}
