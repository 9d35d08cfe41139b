//! A workspace's undo store: a directory in the Kiwi home, which confined commands cannot access. Any pool thread may
//! lock it. The lock also serializes the changes of all runtimes in the workspace.
//!
//! | file | content |
//! | --- | --- |
//! | `SEQUENCE-ID.checkpoint` | a change that can be undone |
//! | `SEQUENCE-ID.redo` | the undo of a checkpoint, which redo reverts |
//! | `N.pack`, `objects.index` | file content |
//! | `baseline.log` | the state from which a command's changes are computed |
//! | `runtimes/` | the running runtimes and their commands |
//! | `N-BYTES.json`, `N.saved` | a checkpoint in format 1 |
//! | `last-evicted` | the time up to which history was evicted |
//! | `workspace` | the workspace's path |

pub mod baseline;
pub mod blob;
mod limits;
pub mod objects;
mod other_stores;

use std::cell::{Cell, RefCell, RefMut};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use self::baseline::Baseline;
pub use self::limits::MAX_STORE_BYTES;
use self::objects::ObjectStore;
use crate::bail;
use crate::cancel::CancellationToken;
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::{EntryRef, write};
use crate::util::file_lock::acquire_lock;
use crate::util::ids::compute_fingerprint;
use crate::util::private_file::{create_private_directory, private_file_options};
use crate::workspace::Scope;

const LOCK_NAME: &str = "lock";
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// It does not touch the disk until it is locked.
pub struct UndoStore {
    /// `None` for a user without a home directory.
    directory: Option<PathBuf>,
    workspace: PathBuf,
    state: Mutex<StoreState>,
}

/// What this process knows about the store between locks.
#[derive(Default)]
struct StoreState {
    objects: RefCell<ObjectStore>,
    baseline: RefCell<Baseline>,
    /// The size of the store after the last garbage collection.
    collected_size: Cell<u64>,
    /// The size of this store, and that of all others, when the others were last measured.
    last_survey: Cell<Option<(u64, u64)>>,
    has_claimed_space: Cell<bool>,
    /// The evictions from this store, and from others, that no result has reported yet.
    own_eviction_count: Cell<usize>,
    other_eviction_count: Cell<usize>,
}

impl UndoStore {
    pub fn new(scope: &Scope) -> Self {
        let name = get_store_name(scope.workspace());
        let directory = scope.home().kiwi.as_ref().map(|kiwi_home| kiwi_home.join("undo").join(name));
        Self::from_directory(directory, scope.workspace().into())
    }

    fn from_directory(directory: Option<PathBuf>, workspace: PathBuf) -> Self {
        let path = directory.clone().unwrap_or_default();
        let state = StoreState {
            baseline: Baseline::new(&path).into(),
            objects: ObjectStore::new(path).into(),
            ..StoreState::default()
        };
        Self { directory, workspace, state: Mutex::new(state) }
    }

    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    /// Waits for any other thread or process that uses the store, and creates the store if it is missing.
    pub(super) fn lock(&self, cancel: &CancellationToken) -> Result<LockedStore<'_>, Error> {
        self.lock_within(LOCK_TIMEOUT, cancel).map_err(|error| match error.kind {
            ErrorKind::TimedOut | ErrorKind::Cancelled | ErrorKind::FdExhausted => error,
            _ => error.with_prefix("The undo store is unusable.").with_hint(
                "The user can set KIWI_HOME_DIR to a directory on a local disk, or start the server with --no-undo.",
            ),
        })
    }

    fn lock_within(&self, timeout: Duration, cancel: &CancellationToken) -> Result<LockedStore<'_>, Error> {
        let Some(directory) = &self.directory else { bail!(Unsupported, "HOME is not set.") };
        let started_at = Instant::now();
        let state = loop {
            if let Some(state) = self.state.try_lock_for(CANCEL_CHECK_INTERVAL) {
                break state;
            }
            cancel.check()?;
            if started_at.elapsed() >= timeout {
                bail!(TimedOut, "Another request has used the undo store for {} s. Try again.", timeout.as_secs());
            }
        };
        let path = directory.join(LOCK_NAME);
        let open_lock = || private_file_options().open(&path);
        let lock = open_lock().or_else(|_| create_private_directory(directory).and_then(|()| open_lock()));
        let lock = lock.with_path_context("write in", directory)?;
        acquire_lock(&lock, &path, timeout, cancel)?;
        Ok(LockedStore { directory, workspace: &self.workspace, state, lock })
    }
}

fn get_store_name(workspace: &Path) -> String {
    compute_fingerprint(workspace.as_os_str().as_encoded_bytes())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordKind {
    /// `size` is the number of bytes that the checkpoint occupies.
    Format1Checkpoint {
        size: u64,
    },
    Checkpoint,
    Redo,
}

/// The name of a checkpoint or of a redo record. Names sort from the oldest to the newest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordName {
    pub sequence: u64,
    /// The number by which users refer to the checkpoint. Undo and redo keep it.
    pub id: u64,
    pub kind: RecordKind,
}

impl RecordName {
    fn parse(file_name: &str) -> Option<Self> {
        let (stem, extension) = file_name.split_once('.')?;
        let (first, second) = stem.split_once('-')?;
        let (sequence, second) = (first.parse().ok()?, second.parse().ok()?);
        match extension {
            "json" => Some(Self { sequence, id: sequence, kind: RecordKind::Format1Checkpoint { size: second } }),
            "checkpoint" => Some(Self { sequence, id: second, kind: RecordKind::Checkpoint }),
            "redo" => Some(Self { sequence, id: second, kind: RecordKind::Redo }),
            _ => None,
        }
    }

    pub fn is_redo(&self) -> bool {
        self.kind == RecordKind::Redo
    }
}

/// The store, while this thread has exclusive access.
pub struct LockedStore<'a> {
    pub directory: &'a Path,
    pub workspace: &'a Path,
    state: MutexGuard<'a, StoreState>,
    lock: File,
}

impl LockedStore<'_> {
    pub fn objects(&self) -> RefMut<'_, ObjectStore> {
        self.state.objects.borrow_mut()
    }

    /// Call [`Baseline::load`] before using it under a new lock.
    pub fn baseline(&self) -> RefMut<'_, Baseline> {
        self.state.baseline.borrow_mut()
    }

    /// Lists the records, oldest first. It also removes the incomplete files of a process that was killed.
    pub fn list_records(&self) -> Result<Vec<RecordName>, Error> {
        let mut names = Vec::new();
        let mut saved_ids = Vec::new();
        for entry in fs::read_dir(self.directory).with_path_context("list", self.directory)? {
            let file_name = entry.with_path_context("list", self.directory)?.file_name();
            let file_name = file_name.to_string_lossy();
            if let Some(name) = RecordName::parse(&file_name) {
                names.push(name);
            } else if let Some(Ok(id)) = file_name.strip_suffix(".saved").map(str::parse::<u64>) {
                saved_ids.push(id);
            } else if file_name.ends_with(".tmp") {
                let _ = fs::remove_file(self.directory.join(&*file_name));
            }
        }
        for id in saved_ids {
            if !names.iter().any(|name| name.id == id && matches!(name.kind, RecordKind::Format1Checkpoint { .. })) {
                self.remove_saved_tree(id);
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Returns a name that sorts after all others. Without `id`, it has a new id.
    pub fn allocate_name(&self, kind: RecordKind, id: Option<u64>) -> Result<RecordName, Error> {
        let names = self.list_records()?;
        let sequence = names.last().map_or(1, |name| name.sequence.saturating_add(1));
        let new_id = names.iter().map(|name| name.id).max().map_or(1, |id| id.saturating_add(1));
        Ok(RecordName { sequence, id: id.unwrap_or(new_id), kind })
    }

    pub fn get_record_path(&self, RecordName { sequence, id, kind }: RecordName) -> PathBuf {
        self.directory.join(match kind {
            RecordKind::Format1Checkpoint { size } => format!("{sequence}-{size}.json"),
            RecordKind::Checkpoint => format!("{sequence}-{id}.checkpoint"),
            RecordKind::Redo => format!("{sequence}-{id}.redo"),
        })
    }

    /// Opens the copy that checkpoint `id` in format 1 saved.
    pub fn open_saved_tree(&self, id: u64) -> io::Result<EntryRef> {
        EntryRef::open_unchecked(&self.directory.canonicalize()?.join(format!("{id}.saved")))
    }

    pub fn remove_record(&self, name: RecordName) -> Result<(), Error> {
        let path = self.get_record_path(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(error).with_path_context("delete", path);
            }
            _ => {}
        }
        if matches!(name.kind, RecordKind::Format1Checkpoint { .. }) {
            self.remove_saved_tree(name.id);
        }
        Ok(())
    }

    /// After a failure, the next listing tries again.
    fn remove_saved_tree(&self, id: u64) {
        if let Ok(saved) = self.open_saved_tree(id) {
            let _ = write::remove_tree(&saved);
        }
    }
}

impl Drop for LockedStore<'_> {
    fn drop(&mut self) {
        self.objects().release();
        self.baseline().flush();
        // Closing is not enough while a child process that is starting has a copy of the descriptor.
        let _ = self.lock.unlock();
    }
}
