//! Maps a class name to a file by the PSR-4 and PSR-0 rules of `composer.json`. Runs on the thread that serves the
//! request.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::analysis::project::Directory;

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "kebab-case")]
struct Manifest {
    autoload: Autoload,
    autoload_dev: Autoload,
    require: BTreeMap<String, IgnoredAny>,
}

/// The directories of each namespace prefix.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Autoload {
    #[serde(rename = "psr-4")]
    psr_4: BTreeMap<String, Directories>,
    #[serde(rename = "psr-0")]
    psr_0: BTreeMap<String, Directories>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Directories {
    One(String),
    List(Vec<String>),
    Other(IgnoredAny),
}

impl Directories {
    fn as_slice(&self) -> &[String] {
        match self {
            Self::One(directory) => std::slice::from_ref(directory),
            Self::List(directories) => directories,
            Self::Other(_) => &[],
        }
    }
}

fn read_manifest(directory: &Directory<'_>) -> Rc<Manifest> {
    directory.memoize(|| {
        directory.read_text("composer.json").and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    })
}

/// A path at which an autoloader looks for a name.
pub struct Candidate<'p> {
    base: Directory<'p>,
    /// Relative to `base`, without an extension.
    path: String,
    has_prefix: bool,
}

impl Candidate<'_> {
    pub fn find_file(&self) -> Option<PathBuf> {
        self.base.find_file_with_suffix(&self.path, &[".php"])
    }

    /// Whether the name should be in the project, and not in a library with the same namespace prefix.
    pub fn is_expected(&self) -> bool {
        let (directory, name) = self.path.rsplit_once('/').unwrap_or_default();
        let names_library = |package: &String| {
            package.split('/').nth(1).is_some_and(|library| library.starts_with(&name.to_lowercase()))
        };
        self.has_prefix
            && self.base.find_directory(directory).is_some()
            && !read_manifest(&self.base).require.keys().any(names_library)
    }

    pub fn is_directory(&self) -> bool {
        self.base.find_directory(&self.path).is_some()
    }
}

/// Applies the manifests in `start` and its ancestors to the fully qualified `name`, longest prefix first.
pub fn list_candidates<'p>(start: &Directory<'p>, name: &str) -> Vec<Candidate<'p>> {
    let mut candidates = Vec::new();
    let terminated_name = format!("{name}\\");
    for base in start.ancestors() {
        let manifest = read_manifest(&base);
        let mut add_candidates = |prefix: &str, directories: &Directories, rest: &str| {
            for directory in directories.as_slice() {
                let path = format!("{directory}/{}", rest.trim_matches('\\').replace('\\', "/"));
                candidates.push(Candidate { base: base.clone(), path, has_prefix: !prefix.is_empty() });
            }
        };
        for autoload in [&manifest.autoload, &manifest.autoload_dev] {
            for (prefix, directories) in autoload.psr_4.iter().rev() {
                if let Some(rest) = terminated_name.strip_prefix(prefix) {
                    add_candidates(prefix, directories, rest);
                }
            }
            // PSR-0 keeps the prefix, and reads an underscore in the class name as a separator.
            for (prefix, directories) in autoload.psr_0.iter().rev().filter(|(prefix, _)| name.starts_with(*prefix)) {
                let (namespace, class) = name.rsplit_once('\\').unwrap_or(("", name));
                add_candidates(prefix, directories, &format!("{namespace}\\{}", class.replace('_', "/")));
            }
        }
    }
    candidates
}
