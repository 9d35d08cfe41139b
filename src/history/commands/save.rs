//! Saves the content of the baseline's files, in the order of their rank and within the store's limit. It runs on the
//! pool thread that holds the store's lock, or on the background thread.

use std::path::Path;
use std::time::Instant;

use rustix::fs::{FileType, Stat};

use crate::bail;
use crate::error::{Error, ErrorKind};
use crate::fs::change_stamp::StampClock;
use crate::fs::content::get_allocated_bytes;
use crate::fs::{EntryCache, EntryRef};
use crate::history::node::Node;
use crate::history::store::LockedStore;
use crate::history::store::baseline::{BaselineEntry, EntryVersion, Priority, to_path};
use crate::history::store::objects::Digest;

pub struct ContentSaver<'a, 's> {
    store: &'a LockedStore<'s>,
    size_limit: u64,
    /// The size of the store, and the value of its counter of written bytes, when it was last measured.
    measured_size: u64,
    measured_written_bytes: u64,
    has_freed_space: bool,
}

impl<'a, 's> ContentSaver<'a, 's> {
    pub fn new(store: &'a LockedStore<'s>) -> Self {
        let (measured_size, size_limit) = store.measure();
        let measured_written_bytes = store.objects().written_bytes;
        Self { store, size_limit, measured_size, measured_written_bytes, has_freed_space: false }
    }

    /// Captures a file that a command has changed, and saves as much of its content as fits. Returns `None` for a file
    /// that is too large ever to be saved.
    pub fn capture_changed_file(
        &self,
        entry: &EntryRef,
        stat: &Stat,
        priority: Priority,
    ) -> Result<Option<Node>, Error> {
        if get_allocated_bytes(stat) > self.size_limit {
            return Ok(None);
        }
        let mut sink = |bytes: &[u8]| self.save_object(bytes, priority).or_else(|_| Ok(Digest::compute(bytes)));
        Node::capture(entry, FileType::RegularFile, &mut sink)
    }

    /// Saves the queued files up to `lowest_priority`, until `deadline`. A file that does not fit is skipped.
    pub fn save_queued_files(
        store: &'a LockedStore<'s>,
        lowest_priority: Priority,
        deadline: Instant,
    ) -> Result<(), Error> {
        let mut saver = None;
        let mut entries = EntryCache::default();
        while Instant::now() < deadline
            && store.baseline().unsaved_files.first().is_some_and(|((priority, _), _)| *priority <= lowest_priority)
        {
            let Some((_, key)) = store.baseline().unsaved_files.pop_first() else { break };
            match saver.get_or_insert_with(|| Self::new(store)).save_file(to_path(&key), &mut entries) {
                Err(error) if error.kind == ErrorKind::FdExhausted => {
                    store.baseline().mark_unsaved(to_path(&key));
                    return Err(error);
                }
                Err(error) => log::debug!("The content of {} is not saved for undo. {error}", to_path(&key).display()),
                Ok(()) => {}
            }
        }
        store.objects().keep_written()
    }

    fn save_file(&mut self, path: &Path, entries: &mut EntryCache) -> Result<(), Error> {
        let Some(known) = self.store.baseline().get(path).cloned() else { return Ok(()) };
        let Some(file) = known.node.as_file() else { return Ok(()) };
        if known.node.blob().is_some_and(|blob| self.store.objects().contains_blob(blob)) {
            return Ok(());
        }
        // Without reading it, assume that a sparse file is mostly holes.
        let size = if file.is_sparse { 0 } else { file.size };
        if size > self.get_free_bytes(known.priority) {
            self.free_space(size, known.priority)?;
        }
        if size > self.get_free_bytes(known.priority) {
            return Ok(());
        }
        let Ok(Some((entry, stat))) = entries.find(&self.store.workspace.join(path)) else { return Ok(()) };
        if EntryVersion::new(&stat) != known.version {
            return Ok(());
        }
        let is_racy = StampClock::now().is_racy(&stat);
        let node = Node::capture(&entry, FileType::RegularFile, &mut |bytes| self.save_object(bytes, known.priority))?;
        // A running command may have written the file while it was read.
        if let Some(node) = node
            && entry.stat().is_ok_and(|stat| EntryVersion::new(&stat) == known.version)
        {
            self.store.baseline().set(path, Some(BaselineEntry { node, is_racy, ..known }));
        }
        Ok(())
    }

    /// Drops garbage, content of a lower rank and old checkpoints, if that is justified for a file of this `size` and
    /// `priority`.
    fn free_space(&mut self, size: u64, priority: Priority) -> Result<(), Error> {
        if self.has_freed_space || size > self.size_limit / 4 || priority == Priority::InGit {
            return Ok(());
        }
        self.has_freed_space = true;
        if priority == Priority::Changed || self.store.claim_space_for_baseline(self.size_limit) {
            self.store.objects().keep_written()?;
            self.store.free_space(self.size_limit / 4 * 3 - size, self.size_limit)?;
            *self = Self { has_freed_space: true, ..Self::new(self.store) };
        }
        Ok(())
    }

    fn save_object(&self, bytes: &[u8], priority: Priority) -> Result<Digest, Error> {
        if bytes.len() as u64 > self.get_free_bytes(priority) {
            bail!(LimitExceeded, "The undo store is full.");
        }
        self.store.objects().put(bytes)
    }

    /// Some space stays free for changed files, and some more for checkpoints and the log.
    fn get_free_bytes(&self, priority: Priority) -> u64 {
        let reserved_bytes = if priority == Priority::Changed { self.size_limit / 16 } else { self.size_limit / 8 };
        let written_bytes = self.store.objects().written_bytes - self.measured_written_bytes;
        (self.size_limit - reserved_bytes).saturating_sub(self.measured_size + written_bytes)
    }
}
