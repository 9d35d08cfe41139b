//! Resolves `mod` and `use` declarations by following the module tree through its files. Runs on the thread that serves
//! the request.

use std::path::{Path, PathBuf};

use super::manifest::{Manifest, find_library};
use crate::analysis::facts::{DeclarationKind, Declarations, Import, ImportStyle, SymbolId, split_path};
use crate::analysis::languages::{Importer, Module, Resolution};
use crate::analysis::project::{Directory, Project, get_path_distance};

/// Bounds a chain of `use` declarations that start with each other's names, and the nesting of inline modules.
const MAX_STEPS: usize = 16;

/// A module, as a file and a path of inline modules within it.
#[derive(Clone)]
struct ModulePath {
    file: PathBuf,
    inner: Vec<String>,
}

pub fn resolve(importer: &Importer<'_>, import: &Import) -> Resolution {
    let tree = ModuleTree { project: importer.directory.project, importer: importer.file };
    let current_module = ModulePath {
        file: importer.file.to_owned(),
        inner: list_inline_modules(importer.declarations, import.enclosing),
    };
    match import.style {
        ImportStyle::Searched => {
            resolve_use(&tree, importer, current_module, import).unwrap_or_else(|resolution| resolution)
        }
        _ => tree.find_declared_file(&current_module, import).map_or(Resolution::Relative, Resolution::from_file),
    }
}

fn list_inline_modules(declarations: &Declarations, scope: Option<SymbolId>) -> Vec<String> {
    let enclosing = declarations
        .enclosing_symbols(scope)
        .take(MAX_STEPS)
        .filter(|&id| declarations.symbol(id).declaration_kind == DeclarationKind::Namespace);
    let mut names: Vec<_> = enclosing.map(|id| declarations.name(id).to_owned()).collect();
    names.reverse();
    names
}

fn resolve_use(
    tree: &ModuleTree<'_>,
    importer: &Importer<'_>,
    current_module: ModulePath,
    import: &Import,
) -> Result<Resolution, Resolution> {
    let path = expand_aliases(importer.declarations, import);
    let (mut module_path, rest) = resolve_path_start(tree, importer, current_module, &path)?;
    for &name in rest {
        module_path = tree.resolve_segment(module_path, name).ok_or(Resolution::Relative)?;
    }
    let submodule = |name: &str| Some((name.into(), tree.find_submodule_file(&module_path, name)?));
    let submodules: Vec<_> = import.names.iter().filter_map(|imported| submodule(&imported.name)).collect();
    let imports_from_file = submodules.len() < import.names.len() || import.binding.is_some();
    let may_contain =
        |declarations: &Declarations| module_path.inner.first().is_none_or(|first| may_contain(declarations, first));
    if imports_from_file
        && !tree.project.load_declarations(&module_path.file).is_some_and(|declarations| may_contain(&declarations))
    {
        return Err(Resolution::Relative);
    }
    let files = if imports_from_file { vec![module_path.file] } else { Vec::new() };
    Ok(Resolution::Local(Module { files, inner: module_path.inner, submodules }))
}

/// Returns the path of `import`. A first segment that another `use` binds is replaced with the path of that `use`.
fn expand_aliases<'a>(declarations: &'a Declarations, import: &'a Import) -> Vec<&'a str> {
    let mut path: Vec<_> = split_path(&import.module).collect();
    for _ in 0..MAX_STEPS {
        let Some(&first) = path.first().filter(|first| !is_root_name(first)) else { break };
        let mut visible =
            [None, import.enclosing].into_iter().flat_map(|level| declarations.find_bindings_in_scope(level, first));
        let is_use =
            |other: &Import| other.style == ImportStyle::Searched && split_path(&other.module).next() != Some(first);
        let Some(other) = visible.find(|other| is_use(other.import)) else { break };
        path.splice(..1, split_path(&other.import.module).chain(other.name.map(|name| &*name.name)));
    }
    path
}

fn is_root_name(name: &str) -> bool {
    matches!(name, "crate" | "self" | "super") || is_standard(name)
}

fn is_standard(name: &str) -> bool {
    matches!(name, "std" | "core" | "alloc" | "proc_macro")
}

/// Returns the module in which `path` starts, and the segments to resolve from there.
fn resolve_path_start<'a>(
    tree: &ModuleTree<'_>,
    importer: &Importer<'_>,
    current_module: ModulePath,
    path: &'a [&'a str],
) -> Result<(ModulePath, &'a [&'a str]), Resolution> {
    let (&first, rest) = path.split_first().ok_or(Resolution::Unresolved)?;
    let top = |file| ModulePath { file, inner: Vec::new() };
    let is_here = declares(importer.declarations, first);
    if first == "crate" {
        let root = tree.find_crate_root(&current_module.file);
        // If the crate has no root file, its modules are in the topmost directory.
        Ok((top(if tree.is_root(&root) { root } else { tree.guess_crate_root(&root) }), rest))
    } else if matches!(first, "self" | "super") || (is_here && (current_module.inner.is_empty() || !is_standard(first)))
    {
        let is_above = !is_root_name(first) && !declares_in(importer.declarations, &current_module.inner, first);
        Ok((if is_above { top(current_module.file) } else { current_module }, path))
    } else if is_standard(first) {
        Err(Resolution::Stdlib)
    } else if let Some(library) = find_library(&importer.directory, first) {
        Ok((top(library), rest))
    } else if rest.is_empty() && importer.declarations.find_by_name(first).next().is_some() {
        // As in `pub(crate) use name;`, which gives a macro a path.
        Ok((current_module, rest))
    } else if first.starts_with(char::is_uppercase) {
        Err(Resolution::Unresolved)
    } else {
        let root = (!Manifest::for_directory(&importer.directory).has_relative_paths)
            .then(|| tree.find_crate_root(&current_module.file));
        let root = root.filter(|root| tree.declares(root, first)).ok_or(Resolution::ThirdParty)?;
        Ok((top(root), path))
    }
}

fn find_submodule_declarations<'d>(declarations: &'d Declarations, name: &'d str) -> impl Iterator<Item = &'d Import> {
    declarations
        .find_bindings(name)
        .map(|binding| binding.import)
        .filter(|import| import.style != ImportStyle::Searched)
}

/// Returns the scopes in which the file declares a module or a type called `name`.
fn list_declaring_scopes<'d>(declarations: &'d Declarations, name: &'d str) -> impl Iterator<Item = Option<SymbolId>> {
    let symbols = declarations
        .find_by_name(name)
        .map(|id| declarations.symbol(id))
        .filter(|symbol| !symbol.is_function() && !symbol.is_variable());
    find_submodule_declarations(declarations, name)
        .map(|import| import.enclosing)
        .chain(symbols.map(|symbol| symbol.enclosing))
}

fn declares(declarations: &Declarations, name: &str) -> bool {
    list_declaring_scopes(declarations, name).next().is_some()
}

fn declares_in(declarations: &Declarations, inner: &[String], name: &str) -> bool {
    list_declaring_scopes(declarations, name).any(|scope| list_inline_modules(declarations, scope) == inner)
}

/// Whether the file declares `name` or may import it. A macro may also define a type.
fn may_contain(declarations: &Declarations, name: &str) -> bool {
    name.starts_with(char::is_uppercase)
        || declarations.find_by_name(name).next().is_some()
        || declarations.find_globs_in_scope(None).next().is_some()
        || declarations.find_bindings(name).any(|binding| binding.import.style == ImportStyle::Searched)
}

struct ModuleTree<'p> {
    project: &'p Project,
    importer: &'p Path,
}

impl ModuleTree<'_> {
    fn declares(&self, file: &Path, name: &str) -> bool {
        self.project.load_declarations(file).is_some_and(|declarations| declares(&declarations, name))
    }

    fn resolve_segment(&self, mut module_path: ModulePath, name: &str) -> Option<ModulePath> {
        let file = match name {
            "self" => return Some(module_path),
            "super" if module_path.inner.pop().is_some() => return Some(module_path),
            "super" => return self.find_parent_module(&module_path.file),
            _ => match self.find_submodule_file(&module_path, name) {
                Some(file) => file,
                None => {
                    module_path.inner.push(name.to_owned());
                    return Some(module_path);
                }
            },
        };
        Some(ModulePath { file, inner: Vec::new() })
    }

    fn find_submodule_file(&self, module_path: &ModulePath, name: &str) -> Option<PathBuf> {
        let declarations = self.project.load_declarations(&module_path.file);
        let declared = declarations.iter().flat_map(|declarations| {
            find_submodule_declarations(declarations, name)
                .filter(|import| list_inline_modules(declarations, import.enclosing) == module_path.inner)
        });
        let files = declared.filter_map(|import| self.find_declared_file(module_path, import));
        // If each platform has its own file, prefer the one that is nearest to the importer.
        let nearest = files.min_by_key(|file| get_path_distance(file, self.importer).0);
        nearest.or_else(|| {
            self.find_conventional_file(module_path, name).filter(|_| !matches!(name, "lib" | "main" | "mod"))
        })
    }

    /// Returns the file of the `mod` declaration `import` in `module_path`.
    fn find_declared_file(&self, module_path: &ModulePath, import: &Import) -> Option<PathBuf> {
        match import.style {
            ImportStyle::Relative if module_path.inner.is_empty() => {
                self.project.get_parent_directory(&module_path.file).find_file(&import.module)
            }
            ImportStyle::Relative => self.find_submodule_directory(module_path)?.find_file(&import.module),
            _ => self.find_conventional_file(module_path, &import.module),
        }
    }

    /// Returns the directory that contains the files of the submodules of `module_path`.
    fn find_submodule_directory(&self, module_path: &ModulePath) -> Option<Directory<'_>> {
        let (directory, stem) =
            (self.project.get_parent_directory(&module_path.file), module_path.file.file_stem()?.to_str()?);
        let own = if stem == "mod" || self.is_root(&module_path.file) {
            directory
        } else {
            directory.find_directory(stem)?
        };
        module_path.inner.iter().try_fold(own, |directory, name| directory.find_directory(name))
    }

    fn find_conventional_file(&self, module_path: &ModulePath, name: &str) -> Option<PathBuf> {
        let find_in = |directory: Directory<'_>| {
            directory.find_file_with_suffix(name, &[".rs", "/mod.rs"]).filter(|file| *file != module_path.file)
        };
        // The submodules of a file that `#[path]` names are in the same directory.
        let is_declared = || {
            self.project
                .load_declarations(&module_path.file)
                .is_some_and(|declarations| find_submodule_declarations(&declarations, name).next().is_some())
        };
        self.find_submodule_directory(module_path)
            .and_then(find_in)
            .or_else(|| find_in(self.project.get_parent_directory(&module_path.file)).filter(|_| is_declared()))
    }

    fn is_root(&self, file: &Path) -> bool {
        let directory = self.project.get_parent_directory(file);
        let is_package = |directory: &Directory<'_>| directory.find_file("Cargo.toml").is_some();
        let contains_crate_roots = match directory.name() {
            "bin" => directory.parent().is_some_and(|parent| parent.name() == "src"),
            "tests" | "examples" | "benches" => directory.parent().is_some_and(|parent| is_package(&parent)),
            _ => false,
        };
        match file.file_name().and_then(|name| name.to_str()) {
            Some("lib.rs" | "main.rs") => directory.find_file("mod.rs").is_none(),
            Some("build.rs") if is_package(&directory) => true,
            Some("mod.rs") => false,
            _ => contains_crate_roots || Manifest::for_directory(&directory).roots.iter().any(|root| root == file),
        }
    }

    /// Returns the module that declares `file`.
    fn find_parent_module(&self, file: &Path) -> Option<ModulePath> {
        if self.is_root(file) {
            return None;
        }
        let (directory, stem) = (self.project.get_parent_directory(file), file.file_stem()?.to_str()?);
        let name = if stem == "mod" { directory.name() } else { stem };
        let outside = directory
            .ancestors()
            .position(|ancestor| ancestor.find_file("Cargo.toml").is_some())
            .map_or(2, |package| package + 1);
        // A directory without a module file belongs to an inline module of an ancestor.
        let mut inner = Vec::new();
        for ancestor in directory.ancestors().take(outside).skip(usize::from(stem == "mod")) {
            let find_sibling =
                || ancestor.parent()?.find_file(&format!("{}.rs", ancestor.name())).filter(|file| !self.is_root(file));
            if let Some(file) =
                ancestor.find_file("mod.rs").or_else(find_sibling).or_else(|| self.find_crate_root_in(&ancestor, name))
            {
                if !self
                    .project
                    .load_declarations(&file)
                    .is_some_and(|declarations| declares_in(&declarations, &inner, name))
                {
                    inner.clear();
                }
                return Some(ModulePath { file, inner });
            }
            inner.insert(0, ancestor.name().to_owned());
        }
        None
    }

    /// Returns the crate root in `directory` that declares the module `name`.
    fn find_crate_root_in(&self, directory: &Directory<'_>, name: &str) -> Option<PathBuf> {
        struct Roots(Vec<PathBuf>);
        let roots = directory.memoize(|| {
            Roots(directory.list_files_with_suffix(".rs").into_iter().filter(|file| self.is_root(file)).collect())
        });
        roots.0.iter().find(|root| self.declares(root, name)).or(roots.0.first()).cloned()
    }

    fn guess_crate_root(&self, topmost: &Path) -> PathBuf {
        let directory = self.project.get_parent_directory(topmost);
        directory
            .ancestors_in_project()
            .find(|ancestor| ancestor.name() == "src")
            .unwrap_or(directory)
            .path()
            .join("lib.rs")
    }

    fn find_crate_root(&self, file: &Path) -> PathBuf {
        let upwards = std::iter::successors(Some(file.to_owned()), |file| Some(self.find_parent_module(file)?.file));
        upwards.take(file.iter().count() + 1).last().unwrap_or_else(|| file.to_owned())
    }
}
