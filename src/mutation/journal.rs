//! The write-ahead journal that makes a transaction atomic if the process is killed. It is written on the mutation
//! thread. Recovery runs at start-up and before each mutation.
//!
//! A journal is a file in `journal/` of the Kiwi home, which its writer keeps locked. It has one state byte, followed by
//! one line of JSON for each step. It is not flushed, so it does not cover a power failure.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::step::{Step, clean_up_steps, roll_back_steps};
use crate::error::{Error, IoContext};
use crate::protocol::to_json;
use crate::util::ids::{compute_fingerprint, random_name};
use crate::util::private_file::{create_private_directory, private_file_options};
use crate::workspace::Scope;

const STATE_ACTIVE: u8 = b'A';
const STATE_COMMITTED: u8 = b'C';

/// Dropping a journal deletes it.
pub struct Journal {
    file: File,
    path: PathBuf,
    size: u64,
}

impl Journal {
    /// Returns `None` if the Kiwi home is missing, read-only or full. That must not prevent changes, least of all the
    /// deletion that frees disk space.
    pub fn create(scope: &Scope) -> Option<Self> {
        let directory = get_journal_directory(scope)?;
        let path = directory.join(get_name_prefix(scope) + &random_name());
        let create_file = || private_file_options().create_new(true).open(&path);
        let file = create_file().or_else(|_| create_private_directory(&directory).and_then(|()| create_file())).ok()?;
        let journal = Self { file, path, size: 1 };
        // Recovery skips an empty journal, so it cannot take this one between its creation and the lock.
        journal.file.try_lock().ok()?;
        journal.file.write_all_at(&[STATE_ACTIVE], 0).ok()?;
        Some(journal)
    }

    pub fn append(&mut self, step: &Step) -> Result<(), Error> {
        let line = to_json(step) + "\n";
        self.file.write_all_at(line.as_bytes(), self.size).with_path_context("write", &self.path)?;
        self.size += line.len() as u64;
        Ok(())
    }

    /// From now on, recovery completes the cleanup instead of rolling back. It allocates no disk space.
    pub fn mark_committed(&self) -> io::Result<()> {
        self.file.write_all_at(&[STATE_COMMITTED], 0)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Rolls back or completes the transactions of runtimes that were killed in this workspace.
pub fn recover_interrupted_changes(scope: &Scope) {
    let Some(Ok(listing)) = get_journal_directory(scope).map(fs::read_dir) else { return };
    for entry in listing.flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(get_name_prefix(scope).as_bytes())
            && let Err(error) = recover_journal(&entry.path())
        {
            log::warn!("An interrupted change was not fully rolled back. {error}");
        }
    }
}

fn recover_journal(path: &Path) -> Result<(), Error> {
    let Ok(mut file) = File::options().read(true).write(true).open(path) else { return Ok(()) };
    let is_in_use = |file: &File| file.metadata().is_ok_and(|metadata| metadata.len() > 0 && metadata.nlink() > 0);
    // The second check detects a writer that finished just before the lock was taken.
    if !is_in_use(&file) || file.try_lock().is_err() || !is_in_use(&file) {
        return Ok(());
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).with_path_context("read", path)?;
    let _journal = Journal { file, path: path.into(), size: 0 };
    let Some((&state, lines)) = bytes.split_first() else { return Ok(()) };
    // An incomplete last line is a step that was never executed.
    let steps: Vec<Step> = serde_json::Deserializer::from_slice(lines).into_iter().map_while(Result::ok).collect();
    if state == STATE_COMMITTED {
        return clean_up_steps(&steps);
    }
    log::warn!("Rolling back a change that was interrupted when a runtime was killed.");
    roll_back_steps(&steps)
}

fn get_journal_directory(scope: &Scope) -> Option<PathBuf> {
    Some(scope.home().kiwi.as_ref()?.join("journal"))
}

fn get_name_prefix(scope: &Scope) -> String {
    compute_fingerprint(scope.workspace().as_os_str().as_encoded_bytes()) + "-"
}
