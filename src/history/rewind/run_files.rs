//! The JSON files of a run. The terminal UI writes them too, so unknown fields are kept. They are read and written on
//! the pool thread that holds the run directory's lock.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{Error, IoContext};
use crate::protocol::handshake::ScopeMode;
use crate::protocol::to_json;
use crate::util::private_file::{Flush, replace_private_file};
use crate::workspace::Scope;

type UnknownFields = Map<String, Value>;

pub trait RunFile: Serialize + DeserializeOwned {
    const NAME: &str;

    /// Returns `None` if the file does not exist.
    fn load(run_directory: &Path) -> Result<Option<Self>, Error> {
        let path = run_directory.join(Self::NAME);
        match std::fs::read(&path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename) => Ok(None),
            bytes => {
                bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map(Some).with_path_context("read", path)
            }
        }
    }

    fn store(&self, run_directory: &Path) -> Result<(), Error> {
        let path = run_directory.join(Self::NAME);
        replace_private_file(&path, to_json(self).as_bytes(), Flush::No).with_path_context("write", &path)
    }
}

#[derive(Deserialize, Serialize)]
pub struct ActiveCheckpoint {
    /// A checkpoint is open while this is an integer.
    #[serde(default)]
    pub entry_id: Value,
}

impl RunFile for ActiveCheckpoint {
    const NAME: &str = "active_checkpoint.json";
}

#[derive(Default, Deserialize, Serialize)]
pub struct Meta {
    #[serde(default)]
    roots: Vec<Root>,
    #[serde(flatten)]
    unknown_fields: UnknownFields,
}

impl RunFile for Meta {
    const NAME: &str = "meta.json";
}

#[derive(Deserialize, Serialize)]
struct Root {
    id: String,
    path: PathBuf,
    #[serde(flatten)]
    unknown_fields: UnknownFields,
}

impl Meta {
    /// Adds the roots of `scope` that are missing, and returns whether there were any. No root is changed.
    pub fn add_missing_roots(&mut self, scope: &Scope) -> bool {
        let (was_new, known_count) = (self.roots.is_empty() && self.unknown_fields.is_empty(), self.roots.len());
        let file_system_root = (scope.mode() == ScopeMode::Full).then(|| (Some("fs"), Path::new("/")));
        let allowed = scope.allowed().iter().map(|path| ((path == scope.workspace()).then_some("w"), path.as_path()));
        for (default_id, path) in allowed.chain(file_system_root).filter(|(_, path)| path.to_str().is_some()) {
            if !self.roots.iter().any(|root| root.path == path) {
                let mut ids = default_id.map(String::from).into_iter().chain((0..).map(|number| format!("a{number}")));
                let id = ids.find(|id| self.roots.iter().all(|root| root.id != *id)).unwrap_or_default();
                self.roots.push(Root { id, path: path.into(), unknown_fields: UnknownFields::new() });
            }
        }
        let format_now = || Value::from(jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string());
        if was_new {
            self.unknown_fields.extend([
                ("schema_version".into(), 1.into()),
                ("created_at".into(), format_now()),
                ("workspace_root".into(), scope.workspace().to_string_lossy().into()),
                ("scope".into(), serde_json::to_value(scope.mode()).unwrap_or_default()),
            ]);
        } else if self.roots.len() > known_count {
            self.unknown_fields.insert("updated_at".into(), format_now());
        }
        self.roots.len() > known_count
    }

    /// Returns the id of the deepest root that contains `path`, and the path relative to that root.
    pub fn find_root<'p>(&self, path: &'p Path) -> Option<(&str, &'p Path)> {
        let candidates =
            self.roots.iter().rev().filter_map(|root| Some((root.id.as_str(), path.strip_prefix(&root.path).ok()?)));
        candidates.max_by_key(|(_, relative_path)| std::cmp::Reverse(relative_path.as_os_str().len()))
    }

    pub fn resolve_path(&self, file: &SavedFile) -> Option<PathBuf> {
        Some(self.roots.iter().find(|root| root.id == file.root)?.path.join(&file.path))
    }
}

#[derive(Deserialize, Serialize)]
pub struct Rewind {
    #[serde(default)]
    entries: Vec<Entry>,
    #[serde(flatten)]
    unknown_fields: UnknownFields,
}

impl RunFile for Rewind {
    const NAME: &str = "rewind.json";
}

#[derive(Deserialize, Serialize)]
struct Entry {
    id: i64,
    #[serde(default)]
    files: Vec<SavedFile>,
    #[serde(flatten)]
    unknown_fields: UnknownFields,
}

impl Rewind {
    pub fn find_files(&mut self, entry_id: i64) -> Option<&mut Vec<SavedFile>> {
        self.entries.iter_mut().find(|entry| entry.id == entry_id).map(|entry| &mut entry.files)
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct SavedFile {
    pub root: String,
    #[serde(with = "crate::fs::stored_path")]
    pub path: PathBuf,
    pub existed: bool,
    /// The path of the snapshot, relative to the run directory.
    pub snapshot: Option<String>,
    #[serde(flatten)]
    pub unknown_fields: UnknownFields,
}

#[derive(Deserialize, Serialize)]
pub struct SnapshotIndex {
    pub next_version: u64,
    #[serde(flatten)]
    unknown_fields: UnknownFields,
}

impl RunFile for SnapshotIndex {
    const NAME: &str = "snapshot_index.json";
}

impl Default for SnapshotIndex {
    fn default() -> Self {
        Self { next_version: 1, unknown_fields: UnknownFields::from_iter([("schema_version".into(), 1.into())]) }
    }
}
