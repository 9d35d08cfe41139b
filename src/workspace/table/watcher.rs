//! Moves inotify's events from the kernel's queue into a bounded set of pending changes. It touches no disk, and runs
//! on the poll thread and on pool threads.

use std::collections::HashMap;
use std::ffi::OsString;

use parking_lot::Mutex;

use crate::sys::file_events::{FileEvent, FileEventKind, Inotify, WatchId};

/// Beyond this, a directory with further changes is listed again instead.
const MAX_PENDING_NAMES: usize = 32 << 10;

pub struct Watcher {
    pub inotify: Inotify,
    pending: Mutex<PendingEvents>,
}

#[derive(Default)]
pub struct PendingEvents {
    pub by_watch: HashMap<WatchId, WatchEvents>,
    pub has_lost_events: bool,
    name_count: usize,
}

#[derive(Default)]
pub struct WatchEvents {
    pub by_name: HashMap<OsString, EntryEvents>,
    /// The watched inode itself changed, or `by_name` is incomplete.
    pub needs_rescan: bool,
    pub is_watch_removed: bool,
}

/// What happened to one name in a directory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct EntryEvents {
    pub is_added: bool,
    pub is_removed: bool,
    pub is_modified: bool,
    /// The opens that have not been followed by a close. Such a file may be written through a mapping, with no event.
    pub open_count: u32,
}

impl EntryEvents {
    pub fn is_changed(self) -> bool {
        self.is_added || self.is_removed || self.is_modified
    }
}

impl Watcher {
    pub fn new(inotify: Inotify) -> Self {
        Self { inotify, pending: Mutex::default() }
    }

    /// Never blocks. Returns whether events have been arriving.
    pub fn drain_queue(&self) -> bool {
        self.pending.try_lock().is_none_or(|mut pending| pending.read_from(&self.inotify))
    }

    /// Returns every event from before this call that no earlier call has returned.
    pub fn take_events(&self) -> PendingEvents {
        let mut pending = self.pending.lock();
        pending.read_from(&self.inotify);
        std::mem::take(&mut pending)
    }
}

impl PendingEvents {
    fn read_from(&mut self, inotify: &Inotify) -> bool {
        let result = inotify.read_events(|event| self.add_event(event));
        self.has_lost_events |= result.is_err();
        result.unwrap_or(false)
    }

    fn add_event(&mut self, FileEvent { watch, kind, name }: FileEvent<'_>) {
        if kind == FileEventKind::Overflow {
            self.has_lost_events = true;
            return;
        }
        let watch_events = self.by_watch.entry(watch).or_default();
        let Some(name) = name else {
            watch_events.needs_rescan = true;
            watch_events.is_watch_removed |= kind == FileEventKind::WatchRemoved;
            return;
        };
        let (name, mut events) = match watch_events.by_name.remove_entry(name) {
            Some(previous) => {
                self.name_count -= 1;
                previous
            }
            None => (name.to_owned(), EntryEvents::default()),
        };
        match kind {
            FileEventKind::Added => events.is_added = true,
            FileEventKind::Removed => events.is_removed = true,
            FileEventKind::Opened => events.open_count = events.open_count.saturating_add(1),
            FileEventKind::ClosedUnmodified => events.open_count = events.open_count.saturating_sub(1),
            _ => events.is_modified = true,
        }
        if events == EntryEvents::default() {
            return;
        }
        if self.name_count == MAX_PENDING_NAMES {
            watch_events.needs_rescan |= events.is_changed();
            return;
        }
        watch_events.by_name.insert(name, events);
        self.name_count += 1;
    }
}
