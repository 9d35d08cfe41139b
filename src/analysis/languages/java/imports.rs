//! Resolves Java's imports and qualified names to files, through source roots and `package` declarations. Runs on the
//! thread that serves the request.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::{BUILTINS, JDK_JAVAX_PACKAGES};
use crate::analysis::facts::{Import, ImportStyle, PACKAGE_NAME};
use crate::analysis::languages::name_index::DefinedNameIndex;
use crate::analysis::languages::{Importer, Module, Resolution};
use crate::analysis::project::{Directory, DirectoryId, Project, get_path_distance, get_path_window};
use crate::analysis::tokens::tokenize;

/// The source sets that Maven and Gradle create below `src`.
const SOURCE_SETS: [&str; 3] = ["main", "test", "testFixtures"];

/// At most this many segments of a name are tried as its package.
const MAX_PACKAGE_SEGMENTS: usize = 16;

/// At most this many wildcard imports of a file are searched.
const MAX_WILDCARD_IMPORTS: usize = 64;

pub fn resolve(importer: &Importer<'_>, import: &Import) -> Resolution {
    let path: Vec<_> = import.module.split('.').collect();
    if import.style == ImportStyle::Implicit {
        return resolve_name(importer, &path);
    }
    let is_wildcard = import.names.iter().any(|imported| &*imported.name == "*");
    if let Some(mut module) = find_qualified_type(importer, &path) {
        // The last segment is the imported name.
        module.inner.truncate(module.inner.len() - usize::from(!is_wildcard));
        return Resolution::Local(module);
    }
    let package_length = path.iter().take_while(|segment| !segment.starts_with(char::is_uppercase)).count();
    let directories = list_package_directories(importer, &path[..package_length].join("."));
    let files: Vec<_> = directories.iter().flat_map(|directory| directory.list_files_with_suffix(".java")).collect();
    if is_wildcard && package_length == path.len() && !files.is_empty() {
        Resolution::Local(Module { files, ..Module::default() })
    } else if is_in_jdk(&path) {
        Resolution::Stdlib
    } else if files.is_empty() {
        Resolution::ThirdParty
    } else {
        Resolution::Unresolved
    }
}

fn is_in_jdk(path: &[&str]) -> bool {
    match path {
        ["java" | "jdk" | "sun", ..] | ["com", "sun", ..] | ["org", "w3c" | "ietf", ..] | ["org", "xml", "sax", ..] => {
            true
        }
        ["javax", "annotation", "processing", ..] => true,
        ["javax", package, ..] => JDK_JAVAX_PACKAGES.contains(package),
        _ => false,
    }
}

fn get_package<'a>(importer: &Importer<'a>) -> &'a str {
    importer.declarations.find_export(PACKAGE_NAME).unwrap_or_default()
}

/// Resolves a name that the file neither declares nor imports individually.
fn resolve_name(importer: &Importer<'_>, path: &[&str]) -> Resolution {
    let (name, own_package) = (path[0], get_package(importer));
    let wildcard_imports = || importer.declarations.find_bindings("*").take(MAX_WILDCARD_IMPORTS);
    let mut packages = std::iter::once(own_package).chain(wildcard_imports().map(|binding| &*binding.import.module));
    let file = packages.find_map(|package| find_type_file(importer, package, name));
    if let Some(file) = file.or_else(|| find_secondary_type(importer, name)) {
        return Resolution::Local(build_module(file, path));
    }
    if let Some(module) = find_qualified_type(importer, path) {
        return Resolution::Local(module);
    }
    let is_type_name = |name: &str| name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase);
    if BUILTINS.contains(name) || (path.len() > 2 && is_in_jdk(path)) {
        Resolution::Stdlib
    } else if is_type_name(name) && wildcard_imports().next().is_some() {
        Resolution::ThirdParty
    } else {
        Resolution::Unresolved
    }
}

fn build_module(file: PathBuf, inner: &[&str]) -> Module {
    Module { files: vec![file], inner: inner.iter().map(|&name| name.to_owned()).collect(), ..Module::default() }
}

/// Finds the top-level type in `path`, which is a package, that type, and optionally members of the type.
fn find_qualified_type(importer: &Importer<'_>, path: &[&str]) -> Option<Module> {
    (1..path.len().min(MAX_PACKAGE_SEGMENTS)).find_map(|length| {
        let file = find_type_file(importer, &path[..length].join("."), path[length])?;
        Some(build_module(file, &path[length..]))
    })
}

fn find_type_file(importer: &Importer<'_>, package: &str, name: &str) -> Option<PathBuf> {
    let (project, file_name) = (importer.directory.project, format!("{name}.java"));
    let find_in_layout =
        || list_layout_directories(importer, package).iter().find_map(|directory| directory.find_file(&file_name));
    let declares_package = |file: &Path| {
        project.load_declarations(file).is_some_and(|other| other.find_export(PACKAGE_NAME) == Some(package))
    };
    find_in_layout().or_else(|| project.find_nearest_by_suffix(&file_name, importer.file, declares_package))
}

/// Finds a top-level type of the importer's package that is declared in a file with another name.
fn find_secondary_type(importer: &Importer<'_>, name: &str) -> Option<PathBuf> {
    struct TypeNames(DefinedNameIndex);
    if !name.starts_with(char::is_uppercase) || BUILTINS.contains(name) {
        return None;
    }
    let project = importer.directory.project;
    list_layout_directories(importer, get_package(importer)).iter().find_map(|directory| {
        let index = directory.memoize(|| {
            let is_keyword = |word: &str, _: &str| matches!(word, "class" | "interface" | "enum" | "record");
            TypeNames(DefinedNameIndex::build(project, directory.list_files_with_suffix(".java"), is_keyword))
        });
        let defines_name = |file: &&Path| {
            project.load_declarations(file).is_some_and(|other| other.find_in_scope(None, name).next().is_some())
        };
        index.0.find_files(name, importer.file).into_iter().find(defines_name).map(Path::to_owned)
    })
}

/// Returns the directories of `package` below the importer's source root, and below those of the other source sets.
fn list_layout_directories<'p>(importer: &Importer<'p>, package: &str) -> Vec<Directory<'p>> {
    let own_package = get_package(importer);
    let mut directories = Vec::from_iter((package == own_package).then(|| importer.directory.clone()));
    let mut segments = own_package.rsplit('.').filter(|segment| !segment.is_empty());
    let source_root = segments.try_fold(importer.directory.clone(), |directory, segment| {
        directory.parent().filter(|_| directory.name() == segment)
    });
    let Some(source_root) = source_root else { return directories };
    let relative_path = package.replace('.', "/");
    let sets_directory = source_root.ancestors().nth(2).filter(|directory| directory.name() == "src");
    let other_roots = SOURCE_SETS.map(|set| sets_directory.as_ref()?.find_directory(set)?.find_directory("java"));
    for root in std::iter::once(source_root).chain(other_roots.into_iter().flatten()) {
        if let Some(directory) = root.find_directory(&relative_path)
            && directories.iter().all(|known| known.id != directory.id)
        {
            directories.push(directory);
        }
    }
    directories
}

/// Returns the directories with files of `package`: those of the importer's module, or else the nearest other one.
fn list_package_directories<'p>(importer: &Importer<'p>, package: &str) -> Vec<Directory<'p>> {
    let project = importer.directory.project;
    let mut directories = list_layout_directories(importer, package);
    directories.retain(|directory| !directory.list_files_with_suffix(".java").is_empty());
    if directories.is_empty()
        && let Some(candidates) = PackageIndex::get(project).0.get(package)
    {
        let window = get_path_window(candidates, |(path, _)| path, importer.file);
        let nearest = window.iter().min_by_key(|(path, _)| get_path_distance(path, importer.file));
        directories.extend(nearest.map(|&(_, id)| project.get_directory_by_id(id)));
    }
    directories
}

/// The directories of each package in path order, according to one file of each directory.
struct PackageIndex(HashMap<String, Vec<(PathBuf, DirectoryId)>>);

impl PackageIndex {
    fn get(project: &Project) -> Rc<Self> {
        project.root().memoize(|| {
            let (mut packages, mut visited) = (HashMap::<_, Vec<_>>::default(), HashSet::default());
            for file in project.list_files_by_extension(&["java"]) {
                let directory = project.get_parent_directory(&file);
                if visited.insert(directory.id)
                    && let Some(package) = project.read_text(&file).as_deref().and_then(parse_package)
                {
                    packages.entry(package).or_default().push((file, directory.id));
                }
            }
            Self(packages)
        })
    }
}

fn parse_package(text: &str) -> Option<String> {
    let mut tokens = tokenize(text.as_bytes()).filter_map(|token| text.get(token));
    tokens.find(|&token| token == "package")?;
    Some(tokens.take_while(|&token| token != ";").take(2 * MAX_PACKAGE_SEGMENTS).collect())
}
