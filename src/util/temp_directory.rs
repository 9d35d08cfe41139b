//! The runtime's temporary directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;

use super::home::Home;
use super::ids::random_name;
use super::private_file::{create_private_directory, private_file_options};

const NAME_PREFIX: &str = "kiwi-runtime-";
const MAX_ORPHAN_AGE: Duration = Duration::from_secs(24 * 60 * 60);

/// Created on first use, and locked while the runtime lives.
pub struct TempDirectory {
    /// In order of preference. No confined command can write in the first.
    parents: Vec<PathBuf>,
    /// Keyed by parent.
    created: Mutex<BTreeMap<PathBuf, LockedDirectory>>,
}

struct LockedDirectory {
    path: PathBuf,
    lock: File,
}

impl TempDirectory {
    pub fn new(home: &Home) -> Self {
        let parents = home.kiwi.iter().map(|kiwi| kiwi.join("tmp/runtime")).chain([std::env::temp_dir()]).collect();
        Self { parents, created: Mutex::default() }
    }

    /// Returns an unused path in the directory.
    pub fn allocate_path(&self) -> io::Result<PathBuf> {
        Ok(self.select_directory()?.join(random_name()))
    }

    /// Creates a file that is unlinked already, and so disappears when it is closed.
    pub fn create_unnamed_file(&self) -> io::Result<File> {
        let path = self.allocate_path()?;
        let file = private_file_options().read(true).open(&path)?;
        fs::remove_file(path).map(|()| file)
    }

    /// Uses the first parent that has free space, because a shell is needed most when the disk is full.
    fn select_directory(&self) -> io::Result<PathBuf> {
        let mut created = self.created.lock();
        created.retain(|_, directory| directory.path.exists());
        let mut result = Err(io::ErrorKind::NotFound.into());
        for parent in &self.parents {
            if !created.contains_key(parent) {
                match LockedDirectory::create_in(parent) {
                    Ok(directory) => _ = created.insert(parent.clone(), directory),
                    Err(error) => {
                        result = Err(error);
                        continue;
                    }
                }
            }
            let directory = &created[parent];
            result = Ok(directory.path.clone());
            if !rustix::fs::fstatvfs(&directory.lock).is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail == 0) {
                break;
            }
        }
        result
    }

    /// Removes the directories that killed runtimes left more than `MAX_ORPHAN_AGE` ago.
    pub fn remove_stale(&self) {
        for entry in self.parents.iter().flat_map(fs::read_dir).flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(NAME_PREFIX)
                && let Ok(metadata) = entry.metadata()
                && metadata.is_dir()
                && metadata.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_ORPHAN_AGE))
                && File::open(entry.path()).is_ok_and(|directory| directory.try_lock().is_ok())
            {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    pub fn remove(&self) {
        for directory in std::mem::take(&mut *self.created.lock()).into_values() {
            let _ = fs::remove_dir_all(directory.path);
        }
    }
}

impl LockedDirectory {
    fn create_in(parent: &Path) -> io::Result<Self> {
        let path = parent.join(format!("{NAME_PREFIX}{}", random_name()));
        create_private_directory(&path)?;
        let lock = File::open(&path)?;
        // Some network file systems cannot lock a directory. That loses only the protection from `remove_stale`.
        let _ = lock.try_lock();
        Ok(Self { path: path.canonicalize()?, lock })
    }
}
