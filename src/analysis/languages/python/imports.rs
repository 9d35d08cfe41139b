//! Resolves Python imports to files. Runs on the thread that serves the request.

use std::path::{Path, PathBuf};

use super::STANDARD_LIBRARY;
use crate::analysis::facts::Import;
use crate::analysis::languages::{Importer, Module, Resolution};
use crate::analysis::project::{Directory, DirectoryId};

const MODULE_SUFFIXES: [&str; 3] = [".py", ".pyi", ".pyx"];

pub fn resolve(importer: &Importer<'_>, import: &Import) -> Resolution {
    let dotted = import.module.trim_start_matches('.');
    let dots = import.module.len() - dotted.len();
    if dots > 0 {
        let package = importer.directory.ancestors().nth(dots - 1);
        return package
            .and_then(|package| find_module(&package, dotted, import))
            .map_or(Resolution::Relative, Resolution::Local);
    }
    let project = importer.directory.project;
    let search = importer.directory.memoize(|| SearchPath::new(&importer.directory));
    let find_in = |roots: &[DirectoryId]| {
        roots.iter().find_map(|&root| find_module(&project.get_directory_by_id(root), dotted, import))
    };
    let top = dotted.split('.').next().unwrap_or_default();
    if let Some(module) = find_in(&search.certain) {
        Resolution::Local(module)
    } else if STANDARD_LIBRARY.contains(top) {
        Resolution::Stdlib
    } else if let Some(module) = find_in(&search.likely).or_else(|| find_in(&list_distribution_roots(&project.root())))
    {
        Resolution::Local(module)
    } else if search
        .certain
        .iter()
        .chain(&search.likely)
        .any(|&root| find_module_file(&project.get_directory_by_id(root), top).is_some())
    {
        Resolution::Unresolved
    } else if import.names.is_empty() && search.certain.iter().any(|&root| is_namespace(importer, root, dotted)) {
        Resolution::Local(Module::default())
    } else {
        Resolution::ThirdParty
    }
}

/// Whether `dotted` is a directory of modules without `__init__.py`. A directory that contains the importer does not
/// count, because it is more likely named after a third-party library that it uses.
fn is_namespace(importer: &Importer<'_>, root: DirectoryId, dotted: &str) -> bool {
    struct HasModules(bool);
    let directory = importer.directory.project.get_directory_by_id(root).find_directory(&dotted.replace('.', "/"));
    directory.is_some_and(|directory| {
        !importer.file.starts_with(directory.path())
            && directory.memoize(|| HasModules(!directory.list_files_with_suffix(".py").is_empty())).0
    })
}

/// The directories that are on `sys.path` when the files of a directory run.
struct SearchPath {
    /// A module in these directories shadows the standard library.
    certain: Vec<DirectoryId>,
    likely: Vec<DirectoryId>,
}

impl SearchPath {
    fn new(directory: &Directory<'_>) -> Self {
        let is_plain = |directory: &Directory<'_>| find_package_file(directory).is_none();
        // A directory without `__init__.py` can still be part of an enclosing package.
        let outermost = directory.ancestors_in_project().filter(|ancestor| !is_plain(ancestor)).last();
        let own = outermost.as_ref().unwrap_or(directory).ancestors().find(is_plain);
        let ancestor: Vec<_> = directory.ancestors_in_project().filter(is_plain).collect();
        let layouts =
            ancestor.iter().flat_map(|ancestor| ["src", "lib"].map(|name| ancestor.find_directory(name))).flatten();
        let root = Some(directory.project.root());
        Self {
            certain: own.into_iter().chain(root.clone().filter(is_plain)).map(|root| root.id).collect(),
            likely: ancestor.iter().cloned().chain(layouts).chain(root).map(|root| root.id).collect(),
        }
    }
}

/// Returns the source directories of the distributions in the repository.
fn list_distribution_roots(root: &Directory<'_>) -> Vec<DirectoryId> {
    struct Distributions(Vec<DirectoryId>);
    let result = root.memoize(|| {
        let manifests =
            ["pyproject.toml", "setup.py"].into_iter().flat_map(|name| root.project.find_files_by_name(name));
        let directories = manifests
            .map(|manifest| root.project.get_parent_directory(manifest))
            .filter(|directory| find_package_file(directory).is_none());
        Distributions(directories.map(|directory| directory.find_directory("src").unwrap_or(directory).id).collect())
    });
    result.0.clone()
}

pub fn find_submodule(directory: &Directory<'_>, module_file: &Path, name: &str) -> Option<PathBuf> {
    find_module_file(directory, name).filter(|_| module_file.file_stem().is_some_and(|stem| stem == "__init__"))
}

fn find_package_file(directory: &Directory<'_>) -> Option<PathBuf> {
    directory.find_file_with_suffix("__init__", &MODULE_SUFFIXES)
}

fn find_module_file(directory: &Directory<'_>, name: &str) -> Option<PathBuf> {
    directory
        .find_directory(name)
        .and_then(|package| find_package_file(&package))
        .or_else(|| directory.find_file_with_suffix(name, &MODULE_SUFFIXES))
}

fn find_module(root: &Directory<'_>, dotted: &str, import: &Import) -> Option<Module> {
    let (parents, name) = dotted.rsplit_once('.').unwrap_or(("", dotted));
    let parent = parents.split('.').try_fold(root.clone(), |directory, name| directory.find_directory(name))?;
    let file = if name.is_empty() { find_package_file(&parent) } else { find_module_file(&parent, name) };
    let package =
        parent.find_directory(name).filter(|package| file.as_ref().is_none_or(|file| file.starts_with(package.path())));
    let submodule = |name: &str| Some((name.into(), find_module_file(package.as_ref()?, name)?));
    let submodules: Vec<_> = import.names.iter().filter_map(|imported| submodule(&imported.name)).collect();
    (file.is_some() || !submodules.is_empty()).then(|| Module {
        files: Vec::from_iter(file),
        submodules,
        inner: Vec::new(),
    })
}
