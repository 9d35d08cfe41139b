//! The reversible steps of a transaction, and their rollback and cleanup. They run on the mutation thread, and on the
//! main thread at start-up.
//!
//! A step is recorded before it is executed. So a rollback must accept a step that was executed in part or not at all,
//! and one that was already rolled back.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext};
use crate::fs::atomic_write::{is_partial_overwrite, overwrite_in_place};
use crate::fs::attributes::Attributes;
use crate::fs::{EntryCache, EntryRef, Fingerprint, is_directory, is_same_file, stored_path, write};

#[derive(Deserialize, Serialize)]
pub enum Step {
    /// An entry that is removed after both a commit and a rollback.
    Temporary(#[serde(with = "stored_path")] PathBuf),
    Rename(Rename),
    /// `path` is renamed to `backup`.
    Remove {
        #[serde(with = "stored_path")]
        path: PathBuf,
        #[serde(with = "stored_path")]
        backup: PathBuf,
    },
    CreateDirectory(#[serde(with = "stored_path")] PathBuf),
    RemoveDirectory(PreviousAttributes),
    SetAttributes(PreviousAttributes),
    Overwrite(Overwrite),
}

/// `source` is renamed to `target`. The previous `target` becomes `backup`, or is exchanged with a staged `source`.
#[derive(Deserialize, Serialize)]
pub struct Rename {
    #[serde(with = "stored_path")]
    pub source: PathBuf,
    #[serde(with = "stored_path")]
    pub target: PathBuf,
    #[serde(with = "stored_path")]
    pub backup: PathBuf,
    pub source_inode: u64,
    /// Set if `source` is a staged entry. A rollback discards that, so it must not have been modified since.
    pub staged_fingerprint: Option<Fingerprint>,
}

#[derive(Deserialize, Serialize)]
pub struct PreviousAttributes {
    #[serde(with = "stored_path")]
    pub path: PathBuf,
    pub attributes: Attributes,
}

/// `path` is overwritten in place with `staged`. `backup` is a complete copy of its previous content.
#[derive(Deserialize, Serialize)]
pub struct Overwrite {
    #[serde(with = "stored_path")]
    pub path: PathBuf,
    #[serde(with = "stored_path")]
    pub staged: PathBuf,
    #[serde(with = "stored_path")]
    pub backup: PathBuf,
    pub previous_mode: u32,
}

/// Rolls `steps` back, last first. After a failure it continues, but keeps the temporary entries, since one may be the
/// only copy of a file.
pub fn roll_back_steps(steps: &[Step]) -> Result<(), Error> {
    let mut result = Ok(());
    for step in steps.iter().rev() {
        match step {
            Step::Temporary(path) if result.is_ok() => _ = remove_path(path, &mut EntryCache::default()),
            _ => result = result.and(step.roll_back()),
        }
    }
    result
}

/// Removes the temporary entries and the backups of committed `steps`.
pub fn clean_up_steps(steps: &[Step]) -> Result<(), Error> {
    let mut entries = EntryCache::default();
    let mut result = Ok(());
    for step in steps {
        let removal = match step {
            Step::Temporary(path) | Step::Rename(Rename { backup: path, .. }) => remove_path(path, &mut entries),
            Step::Remove { path, backup } => remove_path(backup, &mut entries).map_err(|error| {
                let _ = restore_backup(backup, path);
                error.with_prefix(format_args!("Only part of {} was deleted.", path.display()))
            }),
            _ => Ok(()),
        };
        result = result.and(removal);
    }
    result
}

impl Step {
    pub fn roll_back(&self) -> Result<(), Error> {
        let (path, result) = match self {
            Self::Temporary(_) => return Ok(()),
            Self::Rename(rename) => (&rename.target, rename.roll_back()),
            Self::Remove { path, backup } => (path, restore_backup(backup, path)),
            Self::CreateDirectory(path) => {
                // A directory that another process has filled in the meantime stays.
                let _ = EntryRef::open_unchecked(path).and_then(|entry| write::remove_empty_directory(&entry));
                return Ok(());
            }
            Self::RemoveDirectory(previous) => (&previous.path, previous.recreate_directory()),
            Self::SetAttributes(previous) => (&previous.path, previous.restore()),
            Self::Overwrite(overwrite) => {
                let hint = format!("Its previous content is in {}.", overwrite.backup.display());
                let result = overwrite.roll_back().with_path_context("restore", &overwrite.path);
                return result.map_err(|error| error.with_hint(hint));
            }
        };
        result.with_path_context("restore", path)
    }
}

impl Rename {
    fn roll_back(&self) -> io::Result<()> {
        let source = find_entry(&self.source)?;
        let is_staged = self.staged_fingerprint.is_some();
        if let Some((target, target_stat)) = find_entry(&self.target)? {
            let is_unmodified = self.staged_fingerprint.is_none_or(|fingerprint| fingerprint.matches(&target));
            let is_installed = target_stat.st_ino == self.source_inode && is_unmodified;
            match &source {
                // The rename was emulated with a hard link, and was interrupted.
                Some((_, stat)) if is_same_file(stat, &target_stat) => write::remove_file(&target)?,
                Some((exchanged, _)) if is_installed && is_staged => return write::rename(exchanged, &target),
                None if is_installed => match find_entry(&self.backup)? {
                    Some((backup, stat)) if is_staged && !is_directory(&stat) && !is_directory(&target_stat) => {
                        return write::rename(&backup, &target);
                    }
                    _ => write::rename_no_replace(&target, &EntryRef::open_unchecked(&self.source)?)?,
                },
                Some((_, stat)) if is_staged && stat.st_ino != self.source_inode => {
                    return Err(build_modified_error(&self.source));
                }
                _ => {}
            }
        }
        restore_backup(&self.backup, &self.target)
    }
}

impl PreviousAttributes {
    fn recreate_directory(&self) -> io::Result<()> {
        match write::create_directory(&EntryRef::open_unchecked(&self.path)?, 0o700) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result.and_then(|()| self.restore()),
        }
    }

    fn restore(&self) -> io::Result<()> {
        match find_entry(&self.path)? {
            Some((entry, stat)) if Attributes::read_entry(&entry, &stat)? != self.attributes => {
                set_attributes(&entry, &self.attributes)
            }
            _ => Ok(()),
        }
    }
}

impl Overwrite {
    fn roll_back(&self) -> io::Result<()> {
        // The backup is removed only after a successful rollback.
        let Some((backup, _)) = find_entry(&self.backup)? else { return Ok(()) };
        let (backup, _) = backup.open_file(OFlags::RDONLY)?;
        let (staged, _) = EntryRef::open_unchecked(&self.staged)?.open_file(OFlags::RDONLY)?;
        let target = EntryRef::open_unchecked(&self.path)?;
        let (file, _) = target.open_file(OFlags::RDONLY)?;
        if is_partial_overwrite(&file, [&backup, &backup])? {
            return Ok(());
        }
        if !is_partial_overwrite(&file, [&backup, &staged])? {
            return Err(io::Error::other("another process has modified it"));
        }
        overwrite_in_place(&target, &backup, self.previous_mode)
    }
}

pub fn set_attributes(entry: &EntryRef, attributes: &Attributes) -> io::Result<()> {
    attributes.apply_permitted(entry.open(OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?).map(drop)
}

/// Renames `backup` to `path`, if it exists.
fn restore_backup(backup_path: &Path, path: &Path) -> io::Result<()> {
    let Some((backup, backup_stat)) = find_entry(backup_path)? else { return Ok(()) };
    match find_entry(path)? {
        None => write::rename_no_replace(&backup, &EntryRef::open_unchecked(path)?),
        Some((_, stat)) if is_same_file(&stat, &backup_stat) => write::remove_file(&backup),
        Some(_) => Err(build_modified_error(backup_path)),
    }
}

fn build_modified_error(backup: &Path) -> io::Error {
    io::Error::other(format!("another process has modified it. Its previous version is in {}", backup.display()))
}

fn find_entry(path: &Path) -> io::Result<Option<(EntryRef, Stat)>> {
    EntryCache::default().find(path)
}

fn remove_path(path: &Path, entries: &mut EntryCache) -> Result<(), Error> {
    match entries.open(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(()),
        entry => write::remove_tree(&entry.with_path_context("delete", path)?),
    }
}
