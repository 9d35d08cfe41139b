//! Reads the crates and path dependencies of a package from `Cargo.toml`. Runs on the thread that serves the request.

use std::path::PathBuf;
use std::rc::Rc;

use foldhash::HashMap;

use super::toml::visit_scalars;
use crate::analysis::project::{Directory, DirectoryId};

#[derive(Default)]
pub struct Manifest {
    /// The name by which code refers to the library.
    name: Option<String>,
    library: Option<PathBuf>,
    /// The root files that targets name with `path`.
    pub roots: Vec<PathBuf>,
    /// The crate names and directories of the dependencies that have a `path`.
    path_dependencies: Vec<(String, DirectoryId)>,
    /// Since the 2018 edition, a `use` path is relative to its module and not to the crate root.
    pub has_relative_paths: bool,
}

impl Manifest {
    /// Returns the manifest of the package that contains `directory`.
    pub fn for_directory(directory: &Directory<'_>) -> Rc<Self> {
        match directory.ancestors().find(|ancestor| ancestor.find_file("Cargo.toml").is_some()) {
            Some(package_directory) => package_directory.memoize(|| Self::read(&package_directory)),
            None => Rc::new(Self { has_relative_paths: true, ..Self::default() }),
        }
    }

    fn read(package_directory: &Directory<'_>) -> Self {
        let mut manifest = Self { library: package_directory.find_file("src/lib.rs"), ..Self::default() };
        let text = package_directory.read_text("Cargo.toml").unwrap_or_default();
        visit_scalars(&text, |key_path, value| manifest.apply_setting(package_directory, key_path, value));
        manifest
    }

    fn apply_setting(&mut self, package_directory: &Directory<'_>, key_path: &[&str], value: &str) {
        let to_crate_name = |name: &str| name.replace('-', "_");
        match key_path {
            ["package", "name"] if self.name.is_some() => {}
            ["package" | "lib", "name"] => self.name = Some(to_crate_name(value)),
            ["package", "edition", ..] => self.has_relative_paths = value != "2015",
            [target @ ("lib" | "bin" | "test" | "example" | "bench"), "path"] => {
                let Some(root) = package_directory.find_file(value) else { return };
                if *target == "lib" {
                    self.library = Some(root.clone());
                }
                self.roots.push(root);
            }
            [.., table, name, "path"] if table.ends_with("dependencies") => {
                if let Some(directory) = package_directory.find_directory(value) {
                    self.path_dependencies.push((to_crate_name(name), directory.id));
                }
            }
            _ => {}
        }
    }
}

/// Returns the root file of the project's library that code in `directory` calls `name`.
pub fn find_library(directory: &Directory<'_>, name: &str) -> Option<PathBuf> {
    struct Libraries(HashMap<String, PathBuf>);
    let (project, own) = (directory.project, Manifest::for_directory(directory));
    if let Some((_, package_directory)) = own.path_dependencies.iter().find(|(dependency, _)| dependency == name) {
        return Manifest::for_directory(&project.get_directory_by_id(*package_directory)).library.clone();
    }
    if own.name.as_deref() == Some(name) {
        return own.library.clone();
    }
    let libraries = project.root().memoize(|| {
        let manifests = project
            .find_files_by_name("Cargo.toml")
            .iter()
            .rev()
            .map(|file| Manifest::for_directory(&project.get_parent_directory(file)));
        Libraries(manifests.filter_map(|manifest| manifest.name.clone().zip(manifest.library.clone())).collect())
    });
    libraries.0.get(name).cloned()
}
