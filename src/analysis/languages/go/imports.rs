//! Resolves a Go import to the files of a package, through `go.mod`. Runs on the thread that serves the request.

use std::path::{Path, PathBuf};

use super::STANDARD_LIBRARY;
use crate::analysis::facts::Import;
use crate::analysis::languages::{Importer, Module, Resolution};
use crate::analysis::project::{Directory, DirectoryId};

pub fn resolve(importer: &Importer<'_>, import: &Import) -> Resolution {
    let (directory, path) = (&importer.directory, &*import.module);
    let first = path.split('/').next().unwrap_or_default();
    if matches!(first, "." | "..") {
        return resolve_package(directory.find_directory(path)).unwrap_or(Resolution::Relative);
    }
    let project = directory.project;
    let own_modules = directory
        .memoize(|| Modules::read(directory.ancestors().find(|ancestor| ancestor.find_file("go.mod").is_some())));
    let in_modules = |modules: &Modules| {
        modules.find_containing(path).map(|(package_directory, rest)| {
            resolve_package(project.get_directory_by_id(package_directory).find_directory(rest))
        })
    };
    let resolution = in_modules(&own_modules);
    if resolution.is_none() && STANDARD_LIBRARY.contains(first) {
        return Resolution::Stdlib;
    }
    // The package may be in another module of the repository, even one whose path starts with the importer's module.
    struct All(Modules);
    let all = || {
        project.root().memoize(|| {
            All(Modules::read(
                project.find_files_by_name("go.mod").iter().map(|file| project.get_parent_directory(file)),
            ))
        })
    };
    match resolution {
        Some(Some(package)) => package,
        Some(None) => in_modules(&all().0).flatten().unwrap_or(Resolution::Unresolved),
        None => match in_modules(&all().0) {
            Some(package) => package.unwrap_or(Resolution::Unresolved),
            None if own_modules.0.is_empty() => resolve_in_gopath(directory, path).unwrap_or(Resolution::ThirdParty),
            None => Resolution::ThirdParty,
        },
    }
}

/// Without a `go.mod`, an import path is relative to an ancestor of `directory`.
fn resolve_in_gopath(directory: &Directory<'_>, path: &str) -> Option<Resolution> {
    directory.ancestors_in_project().find_map(|ancestor| resolve_package(ancestor.find_directory(path)))
}

/// Module paths, with their directories.
struct Modules(Vec<(String, DirectoryId)>);

impl Modules {
    /// Reads the modules that the `go.mod` files in `directories` declare, or replace with a directory.
    fn read<'p>(directories: impl IntoIterator<Item = Directory<'p>>) -> Self {
        let mut modules = Vec::new();
        for directory in directories {
            let mut is_in_module_block = false;
            for line in directory.read_text("go.mod").unwrap_or_default().lines() {
                let code = line.split("//").next().unwrap_or_default();
                let words: Vec<_> = code.split_whitespace().map(|word| word.trim_matches('"')).collect();
                match words.trim_prefix(&["replace"]) {
                    ["module", "("] | ["module("] => is_in_module_block = true,
                    [")"] => is_in_module_block = false,
                    [path] if is_in_module_block => modules.push(((*path).to_owned(), directory.id)),
                    ["module", path] => modules.push(((*path).to_owned(), directory.id)),
                    [path, .., "=>", target] => {
                        modules.extend(directory.find_directory(target).map(|to| ((*path).to_owned(), to.id)))
                    }
                    _ => {}
                }
            }
        }
        Self(modules)
    }

    /// Returns the directory of the module whose path is the longest prefix of `path`, and the rest of `path`.
    fn find_containing<'a>(&self, path: &'a str) -> Option<(DirectoryId, &'a str)> {
        let rests = self
            .0
            .iter()
            .filter_map(|(module, package_directory)| Some((*package_directory, path.strip_prefix(module)?)));
        rests.filter(|(_, rest)| rest.is_empty() || rest.starts_with('/')).min_by_key(|(_, rest)| rest.len())
    }
}

fn resolve_package(directory: Option<Directory<'_>>) -> Option<Resolution> {
    struct Files(Vec<PathBuf>);
    let directory = directory?;
    let files = directory.memoize(|| {
        let mut files = directory.list_files_with_suffix(".go");
        files.retain(|file| !get_stem(file).ends_with("_test"));
        files.sort_by_key(|file| (get_stem(file) != directory.name(), get_stem(file) == "doc"));
        Files(files)
    });
    (!files.0.is_empty()).then(|| Resolution::Local(Module { files: files.0.clone(), ..Module::default() }))
}

fn get_stem(file: &Path) -> &str {
    file.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}
