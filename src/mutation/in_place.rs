//! The changes that write into an existing file instead of replacing it. They run on the mutation thread.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use rustix::fs::OFlags;

use super::step::{Overwrite, Step};
use super::transaction::{Transaction, check_fingerprint, requires_in_place_write};
use crate::error::{Error, IoContext};
use crate::fs::atomic_write::overwrite_in_place;
use crate::fs::copy::copy_content;
use crate::fs::{EntryRef, Fingerprint, write};
use crate::util::ids::random_name;
use crate::util::private_file::create_private_directory;

/// Leaves space for a suffix within the usual limit of 255 bytes for a name.
const MAX_STEM_BYTES: usize = 200;

impl Transaction<'_> {
    /// Overwrites `target` with the content of `staged_path`, after saving a flushed backup.
    pub fn overwrite(
        &mut self,
        target: &EntryRef,
        staged_path: &Path,
        mode: u32,
        fingerprint: Option<Fingerprint>,
    ) -> Result<(), Error> {
        let path = target.path();
        let _lock = self.lock_file(target)?;
        let (original, stat) = target.open_file(OFlags::RDONLY).with_path_context("read", &path)?;
        let name = target.name().to_string_lossy();
        let backup_name =
            format!("{}.kiwi-backup-{}", &name[..name.floor_char_boundary(MAX_STEM_BYTES)], random_name());
        let (backup, backup_file) = self.create_private_temporary(target, &backup_name)?;
        copy_content(&original, &stat, &backup_file)
            .and_then(|()| backup_file.sync_all())
            .and_then(|()| write::sync_directory(&backup.directory().entry(".")))
            .with_path_context("back up", &path)?;
        // This transaction may already have written the file through another hard link.
        if self.overwritten_files.insert((stat.st_dev, stat.st_ino)) {
            check_fingerprint(fingerprint, target, &path)?;
        }
        let (staged, _) = self.open(staged_path)?.open_file(OFlags::RDONLY).with_path_context("read", staged_path)?;
        self.record(Step::Overwrite(Overwrite {
            path: path.clone(),
            staged: staged_path.into(),
            backup: backup.path(),
            previous_mode: stat.st_mode,
        }))?;
        overwrite_in_place(target, &staged, mode).with_path_context("write", path)
    }

    /// Creates the temporary file `name` beside `target`. If that directory is read-only, it uses the Kiwi home or the
    /// system's temporary directory.
    pub fn create_private_temporary(&mut self, target: &EntryRef, name: &str) -> Result<(EntryRef, File), Error> {
        let scope = self.request.scope;
        let mut create_in = |directory: &Path| {
            let path = directory.join(name);
            self.record(Step::Temporary(path.clone()))?;
            let entry = self.open(&path)?;
            let file = write::create_file(&entry, 0o600).with_path_context("write", target.path())?;
            Ok::<_, Error>((entry, file))
        };
        match create_in(target.directory().path()) {
            Err(error) if requires_in_place_write(error.errno()) => {}
            result => return result,
        }
        let backup_directory = scope.home().kiwi.as_ref().map(|kiwi_home| kiwi_home.join("backups"));
        let directory =
            backup_directory.filter(|path| create_private_directory(path).is_ok()).unwrap_or_else(std::env::temp_dir);
        create_in(&directory.canonicalize().with_path_context("write in", &directory)?)
    }
}

/// Appends `bytes`. After an error the file has its previous size.
pub fn append(target: &EntryRef, bytes: &[u8]) -> Result<(), Error> {
    let (mut file, stat) =
        write::open_file(target, OFlags::WRONLY | OFlags::APPEND).with_path_context("write", target.path())?;
    let result = file.write_all(bytes).and_then(|()| file.sync_data());
    if result.is_err() {
        let _ = file.set_len(stat.st_size as u64);
    }
    result.with_path_context("write", target.path())
}

pub fn truncate(target: &EntryRef, size: u64, fingerprint: Option<Fingerprint>) -> Result<(), Error> {
    let (file, _) = write::open_file(target, OFlags::WRONLY).with_path_context("write", target.path())?;
    check_fingerprint(fingerprint, target, &target.path())?;
    file.set_len(size).and_then(|()| file.sync_data()).with_path_context("write", target.path())
}
