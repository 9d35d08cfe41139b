//! Reads the current entries of one directory for the file table, with as few system calls as the events allow. Runs
//! on pool threads, under the table's lock.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, Stat};

use super::snapshot::{Content, FileVersion, TableEntry};
use super::state::TableState;
use super::watcher::EntryEvents;
use crate::error::{Error, IoContext};
use crate::fs::change_stamp::{ChangeStamp, StampClock};
use crate::fs::{Dir, EntryRef, get_file_type, ignore_unless_fd_exhausted};
use crate::sys::file_events::has_writer;

/// The slot of an entry that is not in the table yet.
pub const UNASSIGNED_SLOT: u32 = u32::MAX;

/// One directory that is being read.
pub struct DirectoryScan<'a> {
    pub path: &'a Path,
    pub directory: &'a Arc<Dir>,
    pub clock: StampClock,
}

impl TableState {
    /// Returns the current state of the entry `name`, or `None` if it does not exist. It keeps the version of `old`
    /// only if neither `events` nor the metadata suggest a change.
    pub(super) fn read_entry(
        &mut self,
        scan: &DirectoryScan<'_>,
        name: &OsStr,
        old: Option<&TableEntry>,
        events: EntryEvents,
    ) -> Result<Option<TableEntry>, Error> {
        let entry = scan.directory.entry(name);
        let stat = match entry.stat() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error).with_path_context("stat", entry.path()),
            Ok(stat) => stat,
        };
        let kind = get_file_type(&stat);
        let is_mount_point = self.mounts.as_ref().is_some_and(|mounts| mounts.is_mount_point(scan.path, name));
        let is_polled = kind == FileType::RegularFile && (stat.st_nlink > 1 || is_mount_point);
        let is_directory = kind == FileType::Directory;
        let stamp = if is_directory { ChangeStamp::for_identity(&stat) } else { ChangeStamp::new(&stat) };

        let (mut content, mut was_open) = (Content::None, false);
        if let Some(old) = old.filter(|old| old.stamp == stamp && !events.is_added && !events.is_removed) {
            let mut is_unchanged = old.mode == stat.st_mode && old.is_polled == is_polled;
            if is_directory {
                content = old.content.clone();
            } else if events.is_modified || old.is_racy {
                is_unchanged = false;
            } else if events.open_count > 0 && kind == FileType::RegularFile {
                was_open = may_have_writer(&entry)?;
                is_unchanged &= !was_open;
            }
            if is_unchanged {
                return Ok(Some(old.clone()));
            }
        }
        if kind == FileType::Symlink {
            // It was replaced since the `stat`. The event for that is queued, or the next poll sees it.
            let Ok(target) = entry.read_symlink() else { return Ok(None) };
            content = Content::Symlink(Arc::new(OsString::from_vec(target.into_bytes()).into()));
        }
        if is_polled && !old.is_some_and(|old| old.is_polled && old.inode == stat.st_ino as u32) {
            self.linked_inodes.insert(stat.st_ino as u32);
        }
        Ok(Some(TableEntry {
            name: name.into(),
            content,
            size: get_content_size(&stat),
            version: FileVersion(self.next_sequence_number()),
            stamp,
            slot: old.map_or(UNASSIGNED_SLOT, |old| old.slot),
            inode: stat.st_ino as u32,
            mode: stat.st_mode,
            is_ignored: false,
            is_racy: !is_directory && scan.clock.is_racy(&stat),
            is_polled,
            was_open,
        }))
    }

    pub(super) fn next_sequence_number(&mut self) -> u64 {
        self.last_sequence_number += 1;
        self.last_sequence_number
    }
}

fn get_content_size(stat: &Stat) -> u64 {
    if get_file_type(stat) == FileType::Directory { 0 } else { stat.st_size as u64 }
}

fn may_have_writer(entry: &EntryRef) -> Result<bool, Error> {
    let opened = ignore_unless_fd_exhausted(entry.open_file(OFlags::RDONLY).with_path_context("read", entry.path()))?;
    Ok(opened.is_none_or(|(file, _)| has_writer(&file) != Some(false)))
}
