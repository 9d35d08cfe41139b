//! The private files that contain the whole output of commands whose results are truncated. The store bounds their
//! total size, and they are removed with the runtime's temporary directory. Runs on pool threads and the session worker.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::util::private_file::{create_private_directory, private_file_options};
use crate::util::temp_directory::TempDirectory;
use crate::workspace::Scope;

const MAX_FILE_BYTES: u64 = 128_000_000;
const MAX_TOTAL_BYTES: u64 = 256_000_000;
const MAX_FILE_COUNT: usize = 200;
/// The files use at most this fraction of the space that would be free without them.
const FREE_SPACE_DIVISOR: u64 = 10;

pub struct OutputStore {
    scope: &'static Scope,
    temp_directory: &'static TempDirectory,
    state: Mutex<StoreState>,
}

#[derive(Default)]
struct StoreState {
    directory: Option<PathBuf>,
    /// Oldest first.
    entries: VecDeque<StoreEntry>,
    last_file_number: u64,
    total_bytes: u64,
    /// Computed when a file is created.
    max_total_bytes: u64,
}

struct StoreEntry {
    path: PathBuf,
    size_bytes: u64,
    /// An open file is never evicted.
    is_open: bool,
}

/// A file that is being written.
pub struct OutputFile {
    store: &'static OutputStore,
    file: File,
    pub path: PathBuf,
    pub size_bytes: u64,
}

impl OutputStore {
    pub fn new(scope: &'static Scope, temp_directory: &'static TempDirectory) -> Self {
        Self { scope, temp_directory, state: Mutex::default() }
    }

    pub fn create_file(&'static self) -> io::Result<OutputFile> {
        let mut state = self.state.lock();
        let directory = match &state.directory {
            Some(directory) if directory.exists() => directory.clone(),
            _ => self.create_directory()?,
        };
        state.last_file_number += 1;
        let path = directory.join(format!("{}.log", state.last_file_number));
        state.directory = Some(directory);
        let file = private_file_options().create_new(true).open(&path)?;
        state.entries.push_back(StoreEntry { path: path.clone(), size_bytes: 0, is_open: true });
        let output_file = OutputFile { store: self, file, path, size_bytes: 0 };
        state.max_total_bytes = match rustix::fs::fstatvfs(&output_file.file) {
            Ok(disk) if disk.f_blocks > 0 => {
                let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize).saturating_add(state.total_bytes);
                MAX_TOTAL_BYTES.min(free_bytes / FREE_SPACE_DIVISOR)
            }
            _ => MAX_TOTAL_BYTES,
        };
        while state.entries.len() > MAX_FILE_COUNT && state.evict_oldest() {}
        Ok(output_file)
    }

    fn create_directory(&self) -> io::Result<PathBuf> {
        let directory = self.temp_directory.allocate_path()?.with_file_name("output");
        create_private_directory(&directory)?;
        self.scope.add_readable_directory(directory.clone());
        Ok(directory)
    }
}

impl StoreState {
    /// Returns false if every file is open.
    fn evict_oldest(&mut self) -> bool {
        let index = self.entries.iter().position(|entry| !entry.is_open);
        let Some(entry) = index.and_then(|index| self.entries.remove(index)) else { return false };
        let _ = fs::remove_file(entry.path);
        self.total_bytes -= entry.size_bytes;
        true
    }

    fn find_entry(&mut self, file: &OutputFile) -> &mut StoreEntry {
        self.entries.iter_mut().rfind(|entry| entry.path == file.path).expect("an open file is never evicted")
    }
}

impl OutputFile {
    /// Evicts older files if necessary. Fails without writing if `text` would exceed a limit.
    pub fn append(&mut self, text: &str) -> io::Result<()> {
        let length = text.len() as u64;
        {
            let mut state = self.store.state.lock();
            let mut is_allowed = self.size_bytes + length <= MAX_FILE_BYTES;
            while is_allowed && state.total_bytes + length > state.max_total_bytes {
                is_allowed = state.evict_oldest();
            }
            if !is_allowed {
                return Err(io::Error::other("the size limit for saved output is reached"));
            }
            state.total_bytes += length;
            state.find_entry(self).size_bytes += length;
        }
        self.file.write_all(text.as_bytes())?;
        self.size_bytes += length;
        Ok(())
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        self.store.state.lock().find_entry(self).is_open = false;
    }
}
