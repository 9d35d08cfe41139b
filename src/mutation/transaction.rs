//! Applies resolved changes as reversible steps, and then commits them or rolls them back. It runs on the mutation
//! thread.
//!
//! An entry that is replaced or removed is first renamed to a temporary name, and only then compared with its
//! fingerprint. So a concurrent save is either detected and restored, or happens after the change.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{OFlags, Stat};
use rustix::io::Errno;

use super::checks::{build_conflict_error, check_removable_tree};
use super::journal::Journal;
use super::observer::{Effect, PlannedChange};
use super::resolve::ResolvedPlan;
use super::step::{PreviousAttributes, Rename, Step, clean_up_steps, roll_back_steps, set_attributes};
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::atomic_write::{replace_with_backup, try_exchange};
use crate::fs::attributes::Attributes;
use crate::fs::copy::{CopyMode, CopyReport, copy_tree};
use crate::fs::{EntryCache, EntryRef, Fingerprint, is_directory, write};
use crate::util::file_lock::acquire_lock;
use crate::util::format::format_count;
use crate::util::ids::random_name;
use crate::workspace::RequestContext;

/// A lock that lasts longer belongs to another program, and is ignored.
const FILE_LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// For more files or directories, one `syncfs` is cheaper than an `fsync` for each.
const MAX_FSYNC_COUNT: usize = 8;

/// Dropping an uncommitted transaction rolls it back.
pub struct Transaction<'a> {
    pub request: &'a RequestContext,
    entries: EntryCache,
    journal: Option<Journal>,
    steps: Vec<Step>,
    /// Whether the plan is one change without a fingerprint. Then a plain `rename` or `unlink` is atomic.
    needs_no_backup: bool,
    /// Entries that could not be renamed, and are removed after the commit.
    deferred_removals: Vec<PathBuf>,
    changed_directories: Vec<PathBuf>,
    /// The devices and inodes of the files that were overwritten in place.
    pub overwritten_files: HashSet<(u64, u64)>,
    notices: Vec<String>,
}

impl<'a> Transaction<'a> {
    pub fn begin(request: &'a RequestContext) -> Self {
        Self {
            request,
            entries: EntryCache::default(),
            journal: None,
            steps: Vec::new(),
            needs_no_backup: false,
            deferred_removals: Vec::new(),
            changed_directories: Vec::new(),
            overwritten_files: HashSet::new(),
            notices: Vec::new(),
        }
    }

    pub fn open(&mut self, path: &Path) -> Result<EntryRef, Error> {
        self.entries.open(path).with_path_context("access", path)
    }

    pub fn find(&mut self, path: &Path) -> Result<Option<(EntryRef, Stat)>, Error> {
        self.entries.find(path).with_path_context("stat", path)
    }

    /// Records `step`. Call it before executing the step.
    pub fn record(&mut self, step: Step) -> Result<(), Error> {
        if self.steps.is_empty() {
            self.journal = Journal::create(self.request.scope);
        }
        if let Some(journal) = &mut self.journal {
            journal.append(&step)?;
        }
        self.steps.push(step);
        Ok(())
    }

    /// Returns an unused name in `directory`. Whatever has that name is removed when the transaction ends.
    pub fn allocate_temporary(&mut self, directory: &Path) -> Result<EntryRef, Error> {
        let path = build_temporary_path(directory);
        self.record(Step::Temporary(path.clone()))?;
        self.open(&path)
    }

    pub fn add_notice(&mut self, notice: String) {
        self.notices.push(notice);
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Copies `source` to a temporary entry in `directory`.
    pub fn stage_copy(&mut self, source: &EntryRef, directory: &Path, mode: CopyMode<'_>) -> Result<EntryRef, Error> {
        let staged = self.allocate_temporary(directory)?;
        let CopyReport { skipped_count, lost_xattr_count } = copy_tree(source, &staged, mode, &self.request.cancel)?;
        if skipped_count > 0 {
            self.add_notice(format!("Skipped {} (pipes, sockets or devices).", format_count(skipped_count, "entry")));
        }
        if lost_xattr_count > 0 {
            self.add_notice(format!(
                "The destination rejected the ACLs or extended attributes of {}. An entry that lost its ACL is \
                 accessible only to its owner.",
                format_count(lost_xattr_count, "entry")
            ));
        }
        Ok(staged)
    }

    /// Calls `sync_entry` for each of `paths`, or flushes their file systems if they are many.
    pub fn sync_paths(&mut self, paths: &[PathBuf], sync_entry: fn(&EntryRef) -> io::Result<()>) -> Result<(), Error> {
        let mut synced_devices = HashSet::new();
        for path in paths {
            let Some((entry, stat)) = self.find(path)? else { continue };
            if synced_devices.contains(&stat.st_dev) {
                continue;
            }
            if paths.len() > MAX_FSYNC_COUNT && write::sync_file_system(&entry).is_ok() {
                synced_devices.insert(stat.st_dev);
            } else {
                sync_entry(&entry).with_path_context("flush", path)?;
            }
        }
        Ok(())
    }

    pub fn apply(&mut self, plan: &ResolvedPlan) -> Result<(), Error> {
        self.request.cancel.check()?;
        self.needs_no_backup = matches!(&plan.changes[..], [change] if change.fingerprint.is_none());
        for change in &plan.changes {
            self.apply_change(change)?;
        }
        // Children come first, since the attributes of a directory can make it read-only.
        for (path, saved) in plan.restored_directories.iter().rev() {
            let directory = self.open(path)?;
            self.set_attributes(&directory, &saved.attributes)?;
            if let Some(time) = saved.modified_at {
                time.apply(&directory).with_path_context("set the time of", path)?;
            }
        }
        let mut directories = std::mem::take(&mut self.changed_directories);
        directories.sort_by(|first, second| first.as_os_str().cmp(second.as_os_str()));
        directories.dedup();
        self.sync_paths(&directories, write::sync_directory)
    }

    /// Makes the changes final. An error means that some replaced or deleted entry could not be removed.
    pub fn commit(mut self) -> Result<(), Error> {
        if self.journal.as_ref().is_some_and(|journal| journal.mark_committed().is_err()) {
            self.journal = None;
        }
        let mut result = clean_up_steps(&std::mem::take(&mut self.steps));
        for path in std::mem::take(&mut self.deferred_removals) {
            let removal = self.open(&path).and_then(|entry| write::remove_tree(&entry));
            let prefix = format!("Only part of {} was deleted.", path.display());
            result = result.and(removal.map_err(|error| error.with_prefix(prefix)));
        }
        result
    }

    pub fn roll_back(&mut self) -> Result<(), Error> {
        roll_back_steps(&std::mem::take(&mut self.steps))
    }

    fn apply_change(&mut self, change: &PlannedChange) -> Result<(), Error> {
        let target = self.open(&change.path)?;
        match &change.effect {
            Effect::Remove => self.remove(&target, change.fingerprint, &change.stable_ancestor),
            Effect::RemoveEmptyDirectory => self.remove_empty_directory(&target),
            Effect::Move { source, source_ancestor } => self.move_entry(source, source_ancestor, &target, change),
            Effect::CreateDirectory { is_implicit, mode } => self.create_directory(&target, *mode, *is_implicit),
            Effect::Install { staged } => self.rename(staged, true, &target, change),
            Effect::Rewrite { staged, mode, is_in_place } => {
                if !is_in_place {
                    match self.rename(staged, true, &target, change) {
                        // The file is a mount point, or its directory is sticky.
                        Err(error) if requires_in_place_write(error.errno()) => {}
                        result => return result,
                    }
                }
                self.overwrite(&target, staged, *mode, change.fingerprint)
            }
            Effect::Append { bytes } => super::in_place::append(&target, bytes),
            Effect::Truncate { size } => super::in_place::truncate(&target, *size, change.fingerprint),
            Effect::SetAttributes { attributes } => self.set_attributes(&target, attributes),
        }
    }

    pub fn create_directory(&mut self, directory: &EntryRef, mode: u32, may_exist: bool) -> Result<(), Error> {
        if may_exist && directory.stat().is_ok_and(|stat| is_directory(&stat)) {
            return Ok(());
        }
        self.record(Step::CreateDirectory(directory.path()))?;
        if let Err(error) = write::create_directory(directory, mode) {
            self.steps.pop();
            if !may_exist || error.kind() != io::ErrorKind::AlreadyExists {
                return Err(error).with_path_context("create", directory.path());
            }
        }
        self.mark_parent_changed(directory);
        Ok(())
    }

    fn remove_empty_directory(&mut self, directory: &EntryRef) -> Result<(), Error> {
        self.record(Step::RemoveDirectory(read_previous_attributes(directory)?))?;
        // A directory that another process has filled in the meantime stays.
        if write::remove_empty_directory(directory).is_ok() {
            self.mark_parent_changed(directory);
        }
        Ok(())
    }

    fn set_attributes(&mut self, entry: &EntryRef, attributes: &Attributes) -> Result<(), Error> {
        self.record(Step::SetAttributes(read_previous_attributes(entry)?))?;
        set_attributes(entry, attributes).with_path_context("change the mode of", entry.path())
    }

    fn remove(&mut self, entry: &EntryRef, fingerprint: Option<Fingerprint>, directory: &Path) -> Result<(), Error> {
        let path = entry.path();
        self.mark_parent_changed(entry);
        if self.needs_no_backup && !entry.stat().is_ok_and(|stat| is_directory(&stat)) {
            return write::remove_file(entry).with_path_context("delete", path);
        }
        let backup = self.open(&build_temporary_path(directory))?;
        self.record(Step::Remove { path: path.clone(), backup: backup.path() })?;
        let removed = match write::rename(entry, &backup) {
            Ok(()) => &backup,
            // An overlay cannot rename its lower directories, and a full disk may have no space for a name.
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::XDEV | Errno::NOSPC | Errno::DQUOT)) => {
                self.deferred_removals.push(path.clone());
                entry
            }
            Err(error) => return Err(error).with_path_context("delete", path),
        };
        check_fingerprint(fingerprint, removed, &path)
    }

    fn move_entry(
        &mut self,
        source_path: &Path,
        source_ancestor: &Path,
        target: &EntryRef,
        change: &PlannedChange,
    ) -> Result<(), Error> {
        let source = self.open(source_path)?;
        self.mark_parent_changed(&source);
        match self.rename(source_path, false, target, change) {
            Err(error) if error.errno() == Some(Errno::XDEV) => {}
            result => return result,
        }
        self.needs_no_backup = false;
        check_removable_tree(&source, false)?;
        let fingerprint = Fingerprint::capture(&source)?;
        let staged = self.stage_copy(&source, target.directory().path(), CopyMode::Move)?;
        write::sync_tree(&staged).with_path_context("create", &change.path)?;
        self.rename(&staged.path(), true, target, change)?;
        // The new name must be on disk before the old one is removed, since the two file systems flush independently.
        write::sync_directory(&target.directory().entry(".")).with_path_context("create", &change.path)?;
        self.remove(&source, Some(fingerprint), source_ancestor)
    }

    /// Renames `source_path` to `target`. If a system call fails, both are as before.
    fn rename(
        &mut self,
        source_path: &Path,
        is_staged: bool,
        target: &EntryRef,
        change: &PlannedChange,
    ) -> Result<(), Error> {
        let source = self.open(source_path)?;
        let (verb, named_path) = if is_staged { ("write", &*change.path) } else { ("move", source_path) };
        let source_stat = source.stat().with_path_context(verb, named_path)?;
        let replaces_file = change.existing.is_some_and(|stat| !is_directory(&stat)) && !is_directory(&source_stat);
        self.mark_parent_changed(target);
        if self.needs_no_backup && replaces_file {
            return write::rename(&source, target).with_path_context(verb, named_path);
        }
        let _lock = if replaces_file { self.lock_replaced_file(target, change)? } else { None };
        let backup = target.directory().entry(build_temporary_name());
        self.record(Step::Rename(Rename {
            source: source_path.into(),
            target: change.path.clone(),
            backup: backup.path(),
            source_inode: source_stat.st_ino,
            staged_fingerprint: is_staged.then(|| Fingerprint::from_metadata(&source, &source_stat)).transpose()?,
        }))?;
        let rename = || {
            if change.existing.is_none() {
                return write::rename_no_replace(&source, target).map(|()| None);
            }
            if is_staged && replaces_file && try_exchange(&source, target)? {
                return Ok(Some(&source));
            }
            replace_with_backup(&source, target, &backup).map(|()| Some(&backup))
        };
        match rename() {
            Ok(Some(replaced)) => {
                let result = check_fingerprint(change.fingerprint, replaced, &change.path);
                result.or_else(|error| self.roll_back_last_step(error))
            }
            Ok(None) => Ok(()),
            Err(error) if matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound) => {
                self.roll_back_last_step(build_conflict_error(&change.path))
            }
            Err(error) => {
                Err(error).with_path_context(verb, named_path).or_else(|error| self.roll_back_last_step(error))
            }
        }
    }

    /// Returns `cause`, after an attempt to roll the last step back. A step that cannot be rolled back stays recorded.
    fn roll_back_last_step(&mut self, cause: Error) -> Result<(), Error> {
        if self.steps.last().is_some_and(|step| step.roll_back().is_ok()) {
            self.steps.pop();
        }
        Err(cause)
    }

    /// Locks the file that `change` replaces, and checks that `target` still names it. So the renames of several
    /// runtimes cannot interleave, and a conflict is usually detected before the new content is visible.
    fn lock_replaced_file(&self, target: &EntryRef, change: &PlannedChange) -> Result<Option<File>, Error> {
        let (Some(_), Some(existing)) = (change.fingerprint, change.existing) else { return Ok(None) };
        let lock = self.lock_file(target)?;
        let get_version = |stat: &Stat| (stat.st_ino, stat.st_size, stat.st_mtime, stat.st_mtime_nsec);
        if !target.stat().is_ok_and(|stat| get_version(&stat) == get_version(&existing)) {
            return Err(build_conflict_error(&change.path));
        }
        Ok(lock)
    }

    /// Takes an advisory lock, which lasts until the returned file is closed.
    pub fn lock_file(&self, entry: &EntryRef) -> Result<Option<File>, Error> {
        let Ok((file, _)) = entry.open_file(OFlags::RDONLY) else { return Ok(None) };
        match acquire_lock(&file, &entry.path(), FILE_LOCK_TIMEOUT, &self.request.cancel) {
            Err(error) if error.kind == ErrorKind::Cancelled => Err(error),
            _ => Ok(Some(file)),
        }
    }

    fn mark_parent_changed(&mut self, entry: &EntryRef) {
        let parent = entry.directory().path();
        if self.changed_directories.last().is_none_or(|last| last != parent) {
            self.changed_directories.push(parent.into());
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.roll_back() {
            log::error!("{error}");
        }
    }
}

/// Returns whether `errno` means that a file can be written, but not replaced by an equivalent one.
pub fn requires_in_place_write(errno: Option<Errno>) -> bool {
    use Errno as E;
    matches!(errno, Some(E::ACCESS | E::PERM | E::ROFS | E::BUSY | E::XDEV | E::INVAL | E::NOTSUP))
}

/// Fails with a conflict on `path` unless `entry` has `fingerprint`.
pub fn check_fingerprint(fingerprint: Option<Fingerprint>, entry: &EntryRef, path: &Path) -> Result<(), Error> {
    match fingerprint {
        Some(fingerprint) if !fingerprint.matches(entry) => Err(build_conflict_error(path)),
        _ => Ok(()),
    }
}

fn build_temporary_path(directory: &Path) -> PathBuf {
    directory.join(build_temporary_name())
}

pub fn build_temporary_name() -> String {
    format!(".kiwi-{}.tmp", random_name())
}

/// Returns whether `name` is that of a staged or replaced entry of some transaction.
pub fn is_temporary_name(name: &OsStr) -> bool {
    name.as_encoded_bytes()
        .strip_circumfix(b".kiwi-", b".tmp")
        .is_some_and(|random| random.iter().all(u8::is_ascii_hexdigit))
}

fn read_previous_attributes(entry: &EntryRef) -> Result<PreviousAttributes, Error> {
    let attributes = entry.stat().and_then(|stat| Attributes::read_entry(entry, &stat));
    Ok(PreviousAttributes { attributes: attributes.with_path_context("stat", entry.path())?, path: entry.path() })
}
