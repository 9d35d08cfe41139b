//! The last known state of every covered entry of the workspace. A command's changes are the differences from it. The
//! caller holds the store's lock.
//!
//! All runtimes of a workspace share the baseline through an append-only log, so each change is recorded once, and a
//! restart reads only the files that changed. The log is a sequence of frames: the compressed and the uncompressed size
//! as 32-bit integers, followed by LZ4-compressed JSON.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

use super::objects::decompress;
use crate::error::{Error, IoContext};
use crate::fs::attributes::Attributes;
use crate::fs::content::read_range;
use crate::fs::stored_path;
use crate::history::node::Node;
use crate::protocol::to_json;
use crate::util::memory::Reservation;
use crate::util::private_file::private_file_options;
use crate::workspace::Snapshot;

const LOG_NAME: &str = "baseline.log";
const FRAME_HEADER_BYTES: u64 = 8;
const MAX_FRAME_UPDATES: usize = 1000;
/// The memory for one entry: its path, its state, and the location of its content.
pub const ENTRY_MEMORY_BYTES: usize = 256;

#[derive(Clone, Deserialize, Serialize)]
pub struct BaselineEntry {
    pub node: Node,
    pub version: EntryVersion,
    /// Whether another write could have left `version` unchanged.
    pub is_racy: bool,
    pub priority: Priority,
}

/// The inode number and the ctime, which every change to an entry updates.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub struct EntryVersion(u64, i64, u32);

impl EntryVersion {
    pub fn new(stat: &Stat) -> Self {
        Self(stat.st_ino, stat.st_ctime, stat.st_ctime_nsec as u32)
    }

    pub fn inode(self) -> u64 {
        self.0
    }
}

/// The order in which content is saved if not all of it fits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Priority {
    /// It changed after the baseline was first taken, and git does not have it.
    Changed,
    NotInGit,
    InGit,
}

/// The priority and a size class. Within a priority, small files come first, so that more files fit.
pub type Rank = (Priority, u32);

impl BaselineEntry {
    pub fn rank(&self) -> Rank {
        (self.priority, self.node.as_file().map_or(0, |file| (file.size >> 15).bit_width()))
    }
}

#[derive(Deserialize, Serialize)]
struct Frame {
    /// Whether the log has every covered entry, as of the end of this frame.
    is_complete: bool,
    updates: Vec<Update>,
}

#[derive(Deserialize, Serialize)]
struct Update(#[serde(with = "stored_path")] PathBuf, Option<BaselineEntry>);

#[derive(Default)]
pub struct Baseline {
    log_path: PathBuf,
    /// By the bytes of the path relative to the workspace.
    entries: BTreeMap<Arc<[u8]>, Box<BaselineEntry>>,
    /// Nearly all entries share a few combinations of attributes.
    interned_attributes: HashSet<Arc<Attributes>>,
    /// Only in a complete baseline does a missing entry mean that the path did not exist.
    pub is_complete: bool,
    /// The state of the file table at this process's last scan.
    pub cursor: Option<Snapshot>,
    /// The files whose content this process has yet to save.
    pub unsaved_files: BTreeSet<(Rank, Arc<[u8]>)>,
    /// It stays open, so that a replaced log cannot have the same inode number.
    log: Option<(File, u64)>,
    log_size: u64,
    logged_update_count: usize,
    is_logged_complete: bool,
    unlogged_updates: Vec<Update>,
    /// Set after a failed write, when the log on disk lacks some updates.
    needs_rewrite: bool,
    memory: Reservation,
}

impl Baseline {
    pub fn new(store_directory: &Path) -> Self {
        Self { log_path: store_directory.join(LOG_NAME), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, path: &Path) -> Option<&BaselineEntry> {
        self.entries.get(path.as_os_str().as_bytes()).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &BaselineEntry)> {
        self.entries.iter().map(|(key, entry)| (to_path(key), &**entry))
    }

    pub fn list_descendants(&self, directory: &Path) -> Vec<PathBuf> {
        let prefix = [directory.as_os_str().as_bytes(), b"/"].concat();
        let following = self.entries.range::<[u8], _>((Bound::Included(&prefix[..]), Bound::Unbounded));
        following.take_while(|(key, _)| key.starts_with(&prefix)).map(|(key, _)| to_path(key).into()).collect()
    }

    /// Sets or removes the entry of `path`.
    pub fn set(&mut self, path: &Path, entry: Option<BaselineEntry>) {
        if entry.is_none() && self.get(path).is_none() {
            return;
        }
        self.apply(path, entry.clone());
        self.unlogged_updates.push(Update(path.into(), entry));
        if self.unlogged_updates.len() >= MAX_FRAME_UPDATES {
            self.flush();
        }
    }

    /// Queues the content of the file at `path` for saving.
    pub fn mark_unsaved(&mut self, path: &Path) {
        if let Some((key, entry)) = self.entries.get_key_value(path.as_os_str().as_bytes())
            && entry.node.as_file().is_some()
        {
            self.unsaved_files.insert((entry.rank(), key.clone()));
        }
    }

    /// Forgets the baseline, in memory and on disk.
    pub fn clear(&mut self) {
        let _ = fs::remove_file(&self.log_path);
        *self = Self { log_path: std::mem::take(&mut self.log_path), ..Self::default() };
    }

    /// Reads the updates that other processes have logged.
    pub fn load(&mut self) -> Result<(), Error> {
        let (inode, size) = match fs::metadata(&self.log_path) {
            Ok(metadata) => (Some(metadata.ino()), metadata.len()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => (None, 0),
            Err(error) => return Err(error).with_path_context("stat", &self.log_path),
        };
        if inode != self.log.as_ref().map(|(_, inode)| *inode) || size < self.log_size {
            let log = inode.map(|_| open_log(&self.log_path)).transpose().with_path_context("open", &self.log_path)?;
            let (cursor, unsaved_files) = (self.cursor.take(), std::mem::take(&mut self.unsaved_files));
            *self =
                Self { log_path: std::mem::take(&mut self.log_path), log, cursor, unsaved_files, ..Self::default() };
        }
        while self.log_size < size {
            match self.read_frame(size) {
                Ok((frame, end)) => {
                    self.logged_update_count += frame.updates.len();
                    for Update(path, entry) in frame.updates {
                        self.apply(&path, entry);
                    }
                    self.is_complete = frame.is_complete;
                    self.is_logged_complete = frame.is_complete;
                    self.log_size = end;
                }
                Err(error) if error.raw_os_error().is_some() => {
                    return Err(error).with_path_context("read", &self.log_path);
                }
                // The writer was killed within this frame. The next flush removes it.
                Err(_) => {
                    self.needs_rewrite = true;
                    self.log_size = size;
                }
            }
        }
        if !self.is_complete {
            self.cursor = None;
        }
        Ok(())
    }

    /// Writes the updates to the log. After a failure the baseline in memory stays valid, and no log exists.
    pub fn flush(&mut self) {
        let updates = std::mem::take(&mut self.unlogged_updates);
        if updates.is_empty() && self.is_complete == self.is_logged_complete {
            return;
        }
        let is_mostly_obsolete = self.logged_update_count > 3 * self.entries.len() + MAX_FRAME_UPDATES;
        let result = if self.needs_rewrite || is_mostly_obsolete {
            self.rewrite_log()
        } else {
            self.append_frame(&Frame { is_complete: self.is_complete, updates })
        };
        self.is_logged_complete = self.is_complete;
        self.needs_rewrite = result.is_err();
        if let Err(error) = result {
            log::debug!("Cannot write {}: {error}.", self.log_path.display());
            self.remove_log();
        }
    }

    fn apply(&mut self, path: &Path, entry: Option<BaselineEntry>) {
        let key = path.as_os_str().as_bytes();
        match entry {
            Some(mut entry) => {
                match self.interned_attributes.get(&entry.node.attributes) {
                    Some(interned) => entry.node.attributes = interned.clone(),
                    None => _ = self.interned_attributes.insert(entry.node.attributes.clone()),
                }
                self.entries.insert(key.into(), Box::new(entry));
            }
            None => _ = self.entries.remove(key),
        }
        self.memory = Reservation::for_allocated(self.entries.len() * ENTRY_MEMORY_BYTES);
    }

    /// Returns the frame at the end of the known log, and the offset after it.
    fn read_frame(&self, file_size: u64) -> io::Result<(Frame, u64)> {
        let (log, _) = self.log.as_ref().ok_or(io::ErrorKind::UnexpectedEof)?;
        let start = self.log_size + FRAME_HEADER_BYTES;
        let header = read_range(log, self.log_size, start)?;
        let [compressed_size, size] = std::array::from_fn(|index| u32::from_le_bytes(header.as_chunks().0[index]));
        let end = start + u64::from(compressed_size);
        if end > file_size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((serde_json::from_slice(&decompress(&read_range(log, start, end)?, size as usize)?)?, end))
    }

    fn append_frame(&mut self, frame: &Frame) -> io::Result<()> {
        let json = to_json(frame);
        let compressed = lz4_flex::block::compress(json.as_bytes());
        let header = [compressed.len(), json.len()].map(|size| (size as u32).to_le_bytes());
        let bytes = [header.as_flattened(), &compressed].concat();
        let (log, _) = match &mut self.log {
            Some(log) => log,
            missing => missing.insert(open_log(&self.log_path)?),
        };
        log.write_all_at(&bytes, self.log_size)?;
        self.log_size += bytes.len() as u64;
        self.logged_update_count += frame.updates.len();
        Ok(())
    }

    /// Replaces the log with one update for each entry. If it is interrupted, the log is not complete.
    fn rewrite_log(&mut self) -> io::Result<()> {
        self.remove_log();
        self.interned_attributes.retain(|attributes| Arc::strong_count(attributes) > 1);
        let keys: Vec<_> = self.entries.keys().cloned().collect();
        for batch in keys.chunks(MAX_FRAME_UPDATES) {
            let updates =
                batch.iter().map(|key| Update(to_path(key).into(), self.get(to_path(key)).cloned())).collect();
            self.append_frame(&Frame { is_complete: false, updates })?;
        }
        self.append_frame(&Frame { is_complete: self.is_complete, updates: Vec::new() })
    }

    fn remove_log(&mut self) {
        let _ = fs::remove_file(&self.log_path);
        self.log = None;
        self.log_size = 0;
        self.logged_update_count = 0;
    }
}

pub fn to_path(key: &[u8]) -> &Path {
    OsStr::from_bytes(key).as_ref()
}

/// Returns the file and its inode number.
fn open_log(path: &Path) -> io::Result<(File, u64)> {
    let file = private_file_options().read(true).open(path)?;
    let inode = file.metadata()?.ino();
    Ok((file, inode))
}
