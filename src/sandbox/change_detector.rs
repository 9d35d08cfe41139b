//! Detects that the files from which a result was computed have changed, by their metadata. Runs on the caller's thread.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A device number and an inode number.
pub type FileId = (u64, u64);

pub fn get_file_id(path: &Path) -> Option<FileId> {
    fs::symlink_metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Changes whenever a file, or the entry list of a directory, does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ChangeStamp {
    id: FileId,
    ctime: (i64, i64),
}

impl ChangeStamp {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self { id: (metadata.dev(), metadata.ino()), ctime: (metadata.ctime(), metadata.ctime_nsec()) }
    }

    pub fn read(path: &Path) -> Option<Self> {
        fs::symlink_metadata(path).ok().as_ref().map(Self::from_metadata)
    }

    /// Whether the last change is so recent that another one could leave the timestamp equal.
    pub fn is_racy(&self) -> bool {
        let (seconds, nanoseconds) = self.ctime;
        let resolution = if nanoseconds == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let changed_at = SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        changed_at.elapsed().is_ok_and(|age| age < resolution)
    }
}

#[derive(Default)]
pub struct ChangeDetector {
    stamps: BTreeMap<PathBuf, Option<ChangeStamp>>,
    ids: BTreeMap<PathBuf, Option<FileId>>,
    is_unreliable: bool,
}

impl ChangeDetector {
    /// Watches for any change of `path`. Call it before reading `path`.
    pub fn watch_content(&mut self, path: &Path) {
        if !self.stamps.contains_key(path) {
            let stamp = ChangeStamp::read(path);
            self.is_unreliable |= stamp.is_some_and(|stamp| stamp.is_racy());
            self.stamps.insert(path.to_owned(), stamp);
        }
    }

    /// Watches for the creation, removal or replacement of `path`, in a directory that changes often.
    pub fn watch_identity(&mut self, path: &Path) {
        self.ids.insert(path.to_owned(), get_file_id(path));
    }

    /// Like [`Self::watch_identity`], through the nearest existing ancestor: one `stat` then covers many paths.
    pub fn watch_through_parent(&mut self, path: &Path) {
        if let Some(parent) =
            path.ancestors().skip(1).find(|parent| self.stamps.contains_key(*parent) || parent.exists())
        {
            self.watch_content(parent);
        }
    }

    /// Makes [`Self::has_changed`] true, for a source that cannot be watched.
    pub fn invalidate(&mut self) {
        self.is_unreliable = true;
    }

    pub fn has_changed(&self) -> bool {
        self.is_unreliable
            || self.stamps.iter().any(|(path, stamp)| ChangeStamp::read(path) != *stamp)
            || self.ids.iter().any(|(path, id)| get_file_id(path) != *id)
    }
}
