//! Reads the settings in `package.json` and `tsconfig.json` that affect imports. Runs on the thread that serves the
//! request.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::analysis::project::{Directory, DirectoryId};

/// One path, several to try in turn, or paths by subpath or by condition.
#[derive(Deserialize)]
#[serde(untagged)]
enum Paths {
    One(String),
    List(Vec<Paths>),
    Keyed(BTreeMap<String, Paths>),
    Other(IgnoredAny),
}

impl Paths {
    fn flatten(&self) -> Vec<&str> {
        let (mut result, mut pending) = (Vec::new(), vec![self]);
        while let Some(paths) = pending.pop() {
            match paths {
                Self::One(path) => result.push(path.as_str()),
                Self::List(list) => pending.extend(list.iter().rev()),
                Self::Keyed(keyed) => pending.extend(keyed.values().rev()),
                Self::Other(_) => {}
            }
        }
        result
    }

    /// Returns the paths of the key that best matches `requested`, with the match of the key's `*` substituted.
    fn find_matches(&self, requested: &str) -> Vec<String> {
        let Self::Keyed(keyed) = self else { return Vec::new() };
        let candidates = keyed.iter().filter_map(|(key, paths)| match key.split_once('*') {
            Some((start, end)) => Some((start.len(), requested.strip_circumfix(start, end)?, paths)),
            None => (key == requested).then_some((usize::MAX, "", paths)),
        });
        let best = candidates.max_by_key(|&(exactness, ..)| exactness);
        best.map(|(_, star, paths)| paths.flatten().iter().map(|path| path.replace('*', star)).collect())
            .unwrap_or_default()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Package {
    name: Option<String>,
    source: Option<Paths>,
    main: Option<Paths>,
    module: Option<Paths>,
    types: Option<Paths>,
    exports: Option<Paths>,
    imports: Option<Paths>,
    workspaces: Option<Paths>,
    dependencies: Option<Paths>,
    dev_dependencies: Option<Paths>,
    peer_dependencies: Option<Paths>,
    optional_dependencies: Option<Paths>,
}

impl Package {
    pub fn load(directory: &Directory<'_>) -> Rc<Option<Self>> {
        directory.memoize(|| read_json(directory, "package.json"))
    }

    /// Returns the directory of the project's package `name`. If the importer depends on a version of it, the package
    /// must be the root or a workspace member.
    pub fn find_by_name<'p>(from: &Directory<'p>, name: &str) -> Option<Directory<'p>> {
        struct ByName(HashMap<String, DirectoryId>);
        let get_name = |directory: &Directory<'_>| Option::as_ref(&Self::load(directory))?.name.clone();
        let result =
            from.ancestors_in_project().find(|ancestor| get_name(ancestor).as_deref() == Some(name)).or_else(|| {
                let project = from.project;
                let by_name = project.root().memoize(|| {
                    let mut by_name = HashMap::default();
                    for directory in
                        project.find_files_by_name("package.json").iter().map(|file| project.get_parent_directory(file))
                    {
                        let Some(name) = get_name(&directory) else { continue };
                        let known = by_name.entry(name).or_insert(directory.id);
                        if Self::is_member(&directory) && !Self::is_member(&project.get_directory_by_id(*known)) {
                            *known = directory.id;
                        }
                    }
                    ByName(by_name)
                });
                by_name.0.get(name).map(|&id| project.get_directory_by_id(id))
            })?;
        let version =
            from.ancestors_in_project().find_map(|ancestor| Option::as_ref(&Self::load(&ancestor))?.find_version(name));
        let is_path = |version: String| {
            ["workspace:", "file:", "link:", "portal:", "."].iter().any(|start| version.starts_with(start))
        };
        // The examples of a library depend on a version of it.
        let is_root = result.id == from.project.root().id;
        (is_root || version.is_none_or(is_path) || Self::is_member(&result)).then_some(result)
    }

    fn find_version(&self, name: &str) -> Option<String> {
        let lists = [&self.dependencies, &self.dev_dependencies, &self.peer_dependencies, &self.optional_dependencies];
        lists.into_iter().flatten().find_map(|list| list.find_matches(name).pop())
    }

    /// Whether an enclosing workspace lists `directory`. A pattern is compared up to its first `*`.
    fn is_member(directory: &Directory<'_>) -> bool {
        directory.ancestors_in_project().skip(1).any(|ancestor| {
            let path =
                directory.path().strip_prefix(ancestor.path()).ok().and_then(|path| path.to_str()).unwrap_or_default();
            let matches_pattern = |pattern: &str| {
                let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
                pattern.split_once('*').map_or(pattern == path, |(start, _)| path.starts_with(start))
            };
            let package = Self::load(&ancestor);
            match Option::as_ref(&package).and_then(|package| package.workspaces.as_ref()) {
                Some(patterns) => patterns.flatten().into_iter().any(matches_pattern),
                None => ["pnpm-workspace.yaml", "lerna.json"]
                    .into_iter()
                    .filter_map(|name| ancestor.read_text(name))
                    .any(|text| text.split([' ', '\n', '"', '\'']).any(matches_pattern)),
            }
        })
    }

    /// Returns the candidate paths for `subpath`, which is `.` or `./name`.
    pub fn list_entry_points(&self, subpath: &str) -> Vec<String> {
        let mut entries = self.exports.as_ref().map_or_default(|exports| exports.find_matches(subpath));
        if subpath == "." {
            let by_subpath = |exports: &&Paths| matches!(exports, Paths::Keyed(keyed) if keyed.keys().any(|key| key.starts_with('.')));
            let whole = self.exports.as_ref().filter(|exports| !by_subpath(exports));
            let fields = [whole, self.source.as_ref(), self.main.as_ref(), self.module.as_ref(), self.types.as_ref()];
            entries.extend(fields.into_iter().flatten().flat_map(Paths::flatten).map(str::to_owned));
        }
        entries
    }

    /// Returns the candidate paths for the specifier `#name`.
    pub fn list_subpath_imports(&self, specifier: &str) -> Vec<String> {
        self.imports.as_ref().map_or_default(|imports| imports.find_matches(specifier))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    extends: Option<Paths>,
    #[serde(default)]
    references: Vec<Reference>,
    #[serde(default)]
    compiler_options: CompilerOptions,
}

#[derive(Deserialize)]
struct Reference {
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompilerOptions {
    base_url: Option<String>,
    paths: Option<Paths>,
}

/// `baseUrl` and `paths`, from a configuration and those that it extends.
#[derive(Default)]
pub struct Aliases {
    base: Option<DirectoryId>,
    /// With the directory of the configuration that defines them.
    paths: Option<(DirectoryId, Paths)>,
}

/// Bounds a cycle of `extends`.
const MAX_CONFIGS: usize = 16;

impl Aliases {
    pub fn wrapper(directory: &Directory<'_>) -> Rc<Self> {
        let config_in = |directory: &Directory<'_>| {
            ["tsconfig.json", "jsconfig.json"].into_iter().find(|name| directory.find_file(name).is_some())
        };
        match directory.ancestors().find_map(|ancestor| Some((config_in(&ancestor)?, ancestor))) {
            Some((name, package_directory)) => {
                package_directory.memoize(|| Self::read(package_directory.clone(), name))
            }
            None => Rc::default(),
        }
    }

    fn read(directory: Directory<'_>, name: &str) -> Self {
        let mut aliases = Self::default();
        let mut pending = vec![(directory, name.to_owned())];
        for _ in 0..MAX_CONFIGS {
            let Some((from, path)) = pending.pop() else { break };
            let Some(file) = from.find_file_with_suffix(&path, &["", ".json"]) else { continue };
            let directory = from.project.get_parent_directory(&file);
            let Some(config) = file.file_name().and_then(|name| read_json::<Config>(&directory, name.to_str()?)) else {
                continue;
            };
            let CompilerOptions { base_url, paths } = config.compiler_options;
            aliases.base = aliases.base.or_else(|| Some(directory.find_directory(&base_url?)?.id));
            aliases.paths = aliases.paths.or(paths.map(|paths| (directory.id, paths)));
            // A configuration may only refer to others, such as `tsconfig.app.json`, which define the paths.
            let referred = config.references.iter().map(|reference| reference.path.as_str());
            let extended = config.extends.iter().flat_map(Paths::flatten);
            pending.extend(referred.rev().chain(extended).map(|path| (directory.clone(), path.to_owned())));
        }
        aliases
    }

    /// Returns the base directories and relative paths to try for `specifier`.
    pub fn list_candidates(&self, specifier: &str) -> impl Iterator<Item = (DirectoryId, String)> {
        let mapped = self.paths.iter().flat_map(move |(package_directory, paths)| {
            paths.find_matches(specifier).into_iter().map(move |path| (self.base.unwrap_or(*package_directory), path))
        });
        mapped.chain(self.base.map(|base| (base, specifier.to_owned())))
    }
}

/// Reads a JSON file that may have the comments and trailing commas that TypeScript allows.
fn read_json<T: DeserializeOwned>(directory: &Directory<'_>, name: &str) -> Option<T> {
    let mut text = directory.read_text(name)?;
    json_strip_comments::strip(&mut text).ok()?;
    serde_json::from_str(&text).ok()
}
