//! Resolves an import specifier by the rules of Node.js, TypeScript and bundlers. Runs on the thread that serves the
//! request.

use std::path::PathBuf;

use super::NODE_MODULES;
use super::manifests::{Aliases, Package};
use crate::analysis::facts::{Import, ImportStyle};
use crate::analysis::languages::{Importer, Resolution};
use crate::analysis::project::Directory;

const JAVASCRIPT_SUFFIXES: [&str; 10] =
    [".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".d.ts", ".json"];
const TYPESCRIPT_SUFFIXES: [&str; 10] =
    [".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs", ".d.ts", ".json"];

/// TypeScript imports a file by the extension of its compiled output.
const COMPILED_FROM: [(&str, &[&str]); 4] =
    [(".js", &[".ts", ".tsx"]), (".jsx", &[".tsx"]), (".mjs", &[".mts"]), (".cjs", &[".cts"])];

pub fn resolve_javascript(importer: &Importer<'_>, import: &Import) -> Resolution {
    ModuleResolver { is_typescript: false }.resolve(importer, import)
}

pub fn resolve_typescript(importer: &Importer<'_>, import: &Import) -> Resolution {
    ModuleResolver { is_typescript: true }.resolve(importer, import)
}

struct ModuleResolver {
    is_typescript: bool,
}

impl ModuleResolver {
    fn resolve(&self, importer: &Importer<'_>, import: &Import) -> Resolution {
        let directory = &importer.directory;
        // Bundlers accept options after the path, as in `./icon.svg?raw`.
        let specifier = import.module.split('?').next().unwrap_or_default();
        let first = specifier.split('/').next().unwrap_or_default();
        let resolve_or = |result: Option<PathBuf>, otherwise| result.map_or(otherwise, Resolution::from_file);
        match first {
            _ if import.style == ImportStyle::Computed => Resolution::Unresolved,
            "." | ".." => resolve_or(self.resolve_path(directory, specifier), Resolution::Relative),
            "" => resolve_or(self.resolve_path(&directory.project.root(), specifier), Resolution::Unresolved),
            _ if first.starts_with("node:") || first.starts_with("bun:") => Resolution::Stdlib,
            _ if first.starts_with('#') => resolve_or(
                self.resolve_alias(directory, specifier).or_else(|| self.resolve_subpath_import(directory, specifier)),
                Resolution::Unresolved,
            ),
            "@" | "~" => resolve_or(
                self.resolve_alias(directory, specifier)
                    .or_else(|| self.resolve_in_source_directory(directory, &specifier[1..])),
                Resolution::Unresolved,
            ),
            // In a file `path.ts`, the specifier `path` refers to the Node.js module.
            _ if NODE_MODULES.contains(first) => resolve_or(
                self.resolve_alias(directory, specifier).filter(|file| file != importer.file),
                Resolution::Stdlib,
            ),
            _ => match self.resolve_alias(directory, specifier) {
                Some(file) => Resolution::from_file(file),
                None => self.resolve_in_workspace(directory, specifier),
            },
        }
    }

    fn suffixes(&self) -> &'static [&'static str] {
        if self.is_typescript { &TYPESCRIPT_SUFFIXES } else { &JAVASCRIPT_SUFFIXES }
    }

    fn find_file(&self, directory: &Directory<'_>, path: &str) -> Option<PathBuf> {
        let source = || {
            COMPILED_FROM
                .iter()
                .find_map(|(suffix, sources)| directory.find_file_with_suffix(path.strip_suffix(suffix)?, sources))
        };
        let exact = if self.is_typescript {
            source().or_else(|| directory.find_file(path))
        } else {
            directory.find_file(path).or_else(source)
        };
        let is_directory = matches!(path.rsplit('/').next(), Some("" | "." | ".."));
        exact
            .or_else(|| directory.find_file_with_suffix(path, self.suffixes()).filter(|_| !is_directory))
            .or_else(|| directory.find_file_with_suffix(path.strip_suffix(".js")?, &[".d.ts"]))
    }

    fn find_file_or_index(&self, directory: &Directory<'_>, path: &str) -> Option<PathBuf> {
        self.find_file(directory, path)
            .or_else(|| directory.find_directory(path)?.find_file_with_suffix("index", self.suffixes()))
    }

    fn resolve_path(&self, directory: &Directory<'_>, path: &str) -> Option<PathBuf> {
        self.find_file(directory, path).or_else(|| {
            let inner = directory.find_directory(path)?;
            let package = Package::load(&inner);
            let entry = Option::as_ref(&package)
                .and_then(|package| self.find_entry_point(&inner, package.list_entry_points(".")));
            entry.or_else(|| inner.find_file_with_suffix("index", self.suffixes()))
        })
    }

    /// Returns the first entry point in `paths` that exists. A source file is preferred to its build output.
    fn find_entry_point(&self, directory: &Directory<'_>, paths: Vec<String>) -> Option<PathBuf> {
        paths.iter().find_map(|path| {
            let built =
                path.trim_start_matches("./").split_once('/').filter(|(top, _)| matches!(*top, "dist" | "build"));
            built
                .and_then(|(_, rest)| self.find_file_or_index(&directory.find_directory("src")?, rest))
                .or_else(|| self.find_file_or_index(directory, path))
        })
    }

    /// Resolves `specifier` through `paths` and `baseUrl` of the nearest `tsconfig.json` or `jsconfig.json`.
    fn resolve_alias(&self, directory: &Directory<'_>, specifier: &str) -> Option<PathBuf> {
        let aliases = Aliases::wrapper(directory);
        aliases
            .list_candidates(specifier)
            .find_map(|(base, path)| self.resolve_path(&directory.project.get_directory_by_id(base), &path))
    }

    /// Resolves `specifier` through `imports` of the nearest `package.json`.
    fn resolve_subpath_import(&self, directory: &Directory<'_>, specifier: &str) -> Option<PathBuf> {
        let package_directory = directory.ancestors().find(|ancestor| Package::load(ancestor).is_some())?;
        self.find_entry_point(
            &package_directory,
            Option::as_ref(&Package::load(&package_directory))?.list_subpath_imports(specifier),
        )
    }

    /// By convention `@/` and `~/` refer to the source directory, even if only the bundler's configuration says so.
    fn resolve_in_source_directory(&self, directory: &Directory<'_>, path: &str) -> Option<PathBuf> {
        let package_directory =
            directory.ancestors_in_project().find(|ancestor| ancestor.find_file("package.json").is_some());
        let package_directory = package_directory.unwrap_or_else(|| directory.project.root());
        self.resolve_path(&package_directory.find_directory("src").unwrap_or(package_directory), path)
    }

    fn resolve_in_workspace(&self, directory: &Directory<'_>, specifier: &str) -> Resolution {
        let name_parts = if specifier.starts_with('@') { 2 } else { 1 };
        let end = specifier.match_indices('/').nth(name_parts - 1).map_or(specifier.len(), |(slash, _)| slash);
        let (name, subpath) = (&specifier[..end], format!(".{}", &specifier[end..]));
        let Some(package_directory) = Package::find_by_name(directory, name) else { return Resolution::ThirdParty };
        let entries = Option::as_ref(&Package::load(&package_directory))
            .map_or_default(|package| package.list_entry_points(&subpath));
        let result = self
            .find_entry_point(&package_directory, entries)
            .or_else(|| self.find_file_or_index(&package_directory, &subpath));
        result
            .or_else(|| self.find_file_or_index(&package_directory.find_directory("src")?, &subpath))
            .map_or(Resolution::Unresolved, Resolution::from_file)
    }
}
