//! Detects whether another process has changed a file or a tree since a point in time. It runs on pool threads.

use std::io;

use blake3::Hasher;
use rustix::fs::{FileType, OFlags, Stat};
use serde::{Deserialize, Serialize};

use super::change_stamp::StampClock;
use super::tree::{self, Visit};
use super::{EntryRef, get_file_type, is_directory};
use crate::error::{Error, IoContext};

/// A hash of the names, modes, sizes and modification times in a tree. It survives a rename of the root.
///
/// A write in the same clock tick as the previous one does not change a file's time. So the hash also covers the
/// content of each file that was modified just before the capture.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub struct Fingerprint {
    /// `None` if no content is covered.
    captured_at: Option<StampClock>,
    hash: [u8; 16],
}

impl Fingerprint {
    pub fn capture(root: &EntryRef) -> Result<Self, Error> {
        let clock = StampClock::now();
        Self::compute(root, &root.stat().with_path_context("stat", root.path())?, Some(clock))
    }

    /// Captures a fingerprint that reads no content. `stat` is the metadata of `root`.
    pub fn from_metadata(root: &EntryRef, stat: &Stat) -> Result<Self, Error> {
        Self::compute(root, stat, None)
    }

    /// Returns whether `root` is unchanged. An entry that is absent or cannot be read counts as changed.
    pub fn matches(&self, root: &EntryRef) -> bool {
        root.stat().is_ok_and(|stat| Self::compute(root, &stat, self.captured_at).is_ok_and(|current| current == *self))
    }

    fn compute(root: &EntryRef, root_stat: &Stat, captured_at: Option<StampClock>) -> Result<Self, Error> {
        let mut hasher = Hasher::new();
        // An overlay file system can change the inode number of the entry that it renames, so the root's is left out.
        hash_entry(&mut hasher, root, root_stat, captured_at).with_path_context("read", root.path())?;
        if is_directory(root_stat) {
            let mut is_root = true;
            tree::visit(root, |visit| {
                let entry = visit.entry();
                if std::mem::take(&mut is_root) || matches!(visit, Visit::Leave(_)) {
                    hasher.update(b"/");
                    return Ok(());
                }
                let stat = entry.stat().with_path_context("stat", entry.path())?;
                hasher.update(entry.name().as_encoded_bytes()).update(&[0]).update(&stat.st_ino.to_le_bytes());
                hash_entry(&mut hasher, entry, &stat, captured_at).with_path_context("read", entry.path())
            })?;
        }
        Ok(Self { captured_at, hash: hasher.finalize().as_bytes().as_chunks().0[0] })
    }
}

fn hash_entry(hasher: &mut Hasher, entry: &EntryRef, stat: &Stat, captured_at: Option<StampClock>) -> io::Result<()> {
    hasher.update(&stat.st_mode.to_le_bytes());
    if is_directory(stat) {
        return Ok(());
    }
    hasher.update(&stat.st_size.to_le_bytes());
    hasher.update(&stat.st_mtime.to_le_bytes()).update(&stat.st_mtime_nsec.to_le_bytes());
    if get_file_type(stat) == FileType::Symlink {
        hasher.update(entry.read_symlink()?.as_bytes_with_nul());
    } else if get_file_type(stat) == FileType::RegularFile
        && captured_at.is_some_and(|clock| clock.is_in_same_tick(stat.st_mtime, stat.st_mtime_nsec as u32))
        && let Ok((file, _)) = entry.open_file(OFlags::RDONLY)
    {
        hasher.update_reader(file)?;
    }
    Ok(())
}
