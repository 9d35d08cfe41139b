//! Adds files to the terminal UI's open checkpoint, in the UI's formats. It runs on the pool thread of the request.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::run_files::{ActiveCheckpoint, Meta, Rewind, RunFile, SavedFile, SnapshotIndex};
use crate::bail;
use crate::cancel::CancellationToken;
use crate::error::{Error, ErrorKind, IoContext};
use crate::util::file_lock::acquire_lock;
use crate::util::private_file::{create_private_directory, private_file_options};
use crate::workspace::Scope;

const SNAPSHOT_DIRECTORY: &str = "Snapshots";
/// With the root, the version and the suffix, a name stays within the usual limit of 255 bytes.
const MAX_STEM_BYTES: usize = 160;
const MAX_SUFFIX_BYTES: usize = 32;
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// A run whose UI has a checkpoint open.
#[derive(Clone)]
pub struct ActiveRun {
    directory: PathBuf,
    entry_id: i64,
}

impl ActiveRun {
    pub fn find(scope: &Scope, run_id: Option<&str>) -> Result<Option<Self>, Error> {
        let run_id = run_id.filter(|run_id| !matches!(*run_id, "" | "." | "..") && !run_id.contains(['/', '\0']));
        let (Some(kiwi_home), Some(run_id)) = (&scope.home().kiwi, run_id) else { return Ok(None) };
        let directory = kiwi_home.join("runs").join(run_id);
        let entry_id = ActiveCheckpoint::load(&directory)?.and_then(|active| active.entry_id.as_i64());
        Ok(entry_id.map(|entry_id| Self { directory, entry_id }))
    }

    /// Locks the run directory against other runtimes, and reads the checkpoint.
    pub fn lock(&self, scope: &'static Scope, cancel: &CancellationToken) -> Result<OpenCheckpoint, Error> {
        let lock = File::open(&self.directory).with_path_context("open", &self.directory)?;
        match acquire_lock(&lock, &self.directory, LOCK_TIMEOUT, cancel) {
            Err(error) if matches!(error.kind, ErrorKind::TimedOut | ErrorKind::Cancelled) => return Err(error),
            // Some network file systems cannot lock a directory.
            _ => {}
        }
        let mut meta = Meta::load(&self.directory)?.unwrap_or_default();
        let has_new_roots = meta.add_missing_roots(scope);
        let (_, saved_paths) =
            self.edit_files(|files| files.iter().filter_map(|file| meta.resolve_path(file)).collect())?;
        Ok(OpenCheckpoint {
            scope,
            run: self.clone(),
            _lock: lock,
            meta,
            has_new_roots,
            saved_paths,
            added_files: Vec::new(),
            snapshot_index: None,
            is_published: false,
        })
    }

    /// Loads `rewind.json`, and calls `edit` with the files of the open entry.
    fn edit_files<T>(&self, edit: impl FnOnce(&mut Vec<SavedFile>) -> T) -> Result<(Rewind, T), Error> {
        if let Some(mut rewind) = Rewind::load(&self.directory)?
            && let Some(files) = rewind.find_files(self.entry_id)
        {
            let result = edit(files);
            return Ok((rewind, result));
        }
        let path = self.directory.join(Rewind::NAME);
        bail!(
            NotFound,
            "{} has no entry with id={}, which active_checkpoint.json references.",
            path.display(),
            self.entry_id
        )
    }
}

pub struct OpenCheckpoint {
    scope: &'static Scope,
    run: ActiveRun,
    _lock: File,
    meta: Meta,
    has_new_roots: bool,
    saved_paths: HashSet<PathBuf>,
    added_files: Vec<SavedFile>,
    /// Loaded for the first snapshot.
    snapshot_index: Option<SnapshotIndex>,
    is_published: bool,
}

impl OpenCheckpoint {
    /// Records that `path` did not exist, unless the checkpoint has that path already.
    pub fn add_absent_file(&mut self, path: &Path) -> Result<(), Error> {
        let file = self.start_file(path)?;
        self.added_files.extend(file);
        Ok(())
    }

    /// Saves `path`, unless the checkpoint has it already. `write_snapshot` writes the content, and returns the mode.
    pub fn add_file(
        &mut self,
        path: &Path,
        write_snapshot: impl FnOnce(&File) -> Result<u32, Error>,
    ) -> Result<(), Error> {
        let Some(file) = self.start_file(path)? else { return Ok(()) };
        let (name, snapshot) = self.create_snapshot(&file)?;
        let result = write_snapshot(&snapshot).and_then(|mode| {
            snapshot.set_permissions(Permissions::from_mode(mode & 0o777)).with_path_context("save", path)
        });
        match result {
            Ok(()) => self.added_files.push(SavedFile { existed: true, snapshot: Some(name), ..file }),
            Err(_) => _ = fs::remove_file(self.run.directory.join(name)),
        }
        result
    }

    /// Writes the added files to `rewind.json`.
    pub fn publish(&mut self) -> Result<(), Error> {
        if self.added_files.is_empty() {
            return Ok(());
        }
        if self.has_new_roots {
            self.meta.store(&self.run.directory)?;
        }
        if let Some(index) = &self.snapshot_index {
            index.store(&self.run.directory)?;
        }
        // The file is read again, since the UI may have added an entry while the snapshots were written.
        let (rewind, ()) = self.run.edit_files(|files| files.extend(self.added_files.iter().cloned()))?;
        rewind.store(&self.run.directory)?;
        self.is_published = true;
        Ok(())
    }

    /// Removes the added files from the checkpoint again.
    pub fn withdraw(self) {
        if self.is_published {
            let added: HashSet<_> = self.added_files.iter().map(|file| (&file.root, &file.path)).collect();
            let edited = self.run.edit_files(|files| files.retain(|file| !added.contains(&(&file.root, &file.path))));
            // Snapshots that `rewind.json` still references must stay.
            if edited.and_then(|(rewind, ())| rewind.store(&self.run.directory)).is_err() {
                return;
            }
        }
        for name in self.added_files.iter().filter_map(|file| file.snapshot.as_ref()) {
            let _ = fs::remove_file(self.run.directory.join(name));
        }
    }

    /// Returns the record of an absent file at `path`, or `None` if the path needs no record.
    fn start_file(&mut self, path: &Path) -> Result<Option<SavedFile>, Error> {
        if self.scope.is_in_kiwi_home(path) || !self.saved_paths.insert(path.to_owned()) {
            return Ok(None);
        }
        let Some((root, relative_path)) = self.meta.find_root(path) else {
            bail!(NotFound, "No root in meta.json contains {}.", path.display())
        };
        let (root, path) = (root.to_owned(), relative_path.to_owned());
        Ok(Some(SavedFile { root, path, existed: false, snapshot: None, unknown_fields: Default::default() }))
    }

    /// Creates an empty snapshot for `file`, and returns its path relative to the run directory.
    fn create_snapshot(&mut self, file: &SavedFile) -> Result<(String, File), Error> {
        let index = match &mut self.snapshot_index {
            Some(index) => index,
            unloaded => {
                let directory = self.run.directory.join(SNAPSHOT_DIRECTORY);
                create_private_directory(&directory).with_path_context("create", &directory)?;
                unloaded.insert(SnapshotIndex::load(&self.run.directory)?.unwrap_or_default())
            }
        };
        let label = format!("{}-{}", file.root, file.path.display());
        let extension = file.path.extension().and_then(|extension| extension.to_str());
        let suffix_bytes = extension.map(|extension| extension.len() + 1).filter(|&size| size <= MAX_SUFFIX_BYTES);
        let (stem, suffix) = label.split_at(label.len() - suffix_bytes.unwrap_or(0));
        let stem = stem[..stem.floor_char_boundary(MAX_STEM_BYTES)].replace('/', "-");
        loop {
            let name = format!("{SNAPSHOT_DIRECTORY}/{stem}-v{:06}{suffix}", index.next_version);
            index.next_version = index.next_version.wrapping_add(1);
            let path = self.run.directory.join(&name);
            match private_file_options().create_new(true).open(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => return Ok((name, created.with_path_context("create", path)?)),
            }
        }
    }
}
