//! Which runtimes use a store, which of their clients are connected, and which commands they run. It is used on pool
//! threads.
//!
//! Each runtime keeps one file in the store's `runtimes/` directory locked. The first line of that file lists its running
//! commands as JSON. An unlocked file that lists a command belongs to a runtime that was killed.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::checkpoint::{ClientRecord, Header};
use super::summary::format_single_line;
use crate::error::{Error, IoContext};
use crate::protocol::to_json;
use crate::util::ids::random_name;
use crate::util::private_file::{create_private_directory, private_file_options};
use crate::workspace::{ClientInfo, RequestMetadata};

const DIRECTORY_NAME: &str = "runtimes";

#[derive(Clone, Deserialize, Serialize)]
pub struct CommandRecord {
    /// Unique within its runtime.
    pub number: u64,
    pub header: Header,
    /// Whether its changes get a checkpoint in the undo history.
    pub records_undo: bool,
    /// The run whose rewind checkpoint gets its changes.
    pub run_id: Option<String>,
    /// The lines for the command's result.
    #[serde(skip)]
    pub notices: Vec<String>,
}

/// Another runtime that has, or had, a running command.
pub struct OtherRuntime {
    pub path: PathBuf,
    pub commands: Vec<CommandRecord>,
    /// For a runtime that was killed: its last heartbeat, in seconds since the epoch.
    pub last_heartbeat: Option<i64>,
}

/// This process's entry.
#[derive(Default)]
pub struct OwnRuntime {
    /// The name of `file`.
    token: Option<String>,
    file: Option<File>,
    clients: Vec<Weak<ClientInfo>>,
    /// Oldest first.
    pub commands: Vec<CommandRecord>,
}

impl OwnRuntime {
    /// Returns the header for a checkpoint of this request. The caller holds the store's lock.
    pub fn build_header(&mut self, store_directory: &Path, metadata: &RequestMetadata) -> Header {
        let mut header = Header { operation: metadata.operation.into(), ..Header::default() };
        let Some(client) = &metadata.client else { return header };
        self.clients.retain(|known| known.upgrade().is_some_and(|known| known.id != client.id));
        self.clients.push(Arc::downgrade(client));
        // Without the file, other runtimes take this client for one that has ended.
        let _ = self.open_file(store_directory);
        let name = client.name.as_deref().map(format_single_line);
        header.client = Some(ClientRecord { name, runtime: self.get_token().into(), id: client.id.0 });
        header
    }

    /// Returns whether `record` is the client that made the request.
    pub fn is_requester(&self, record: &ClientRecord, metadata: &RequestMetadata) -> bool {
        self.token.as_ref() == Some(&record.runtime)
            && metadata.client.as_ref().is_some_and(|own| own.id.0 == record.id)
    }

    pub fn is_connected(&self, store_directory: &Path, record: &ClientRecord) -> bool {
        if self.token.as_ref() == Some(&record.runtime) {
            return self.clients.iter().filter_map(Weak::upgrade).any(|client| client.id.0 == record.id);
        }
        File::open(store_directory.join(DIRECTORY_NAME).join(&record.runtime)).is_ok_and(|file| is_locked(&file))
    }

    /// Publishes `commands` to other runtimes. The caller holds the store's lock.
    pub fn write_commands(&mut self, store_directory: &Path) -> Result<(), Error> {
        let line = to_json(&self.commands) + "\n";
        let result = self.open_file(store_directory).and_then(|file| file.write_all_at(line.as_bytes(), 0));
        result.with_path_context("write in", store_directory)
    }

    /// Records that this runtime is still alive.
    pub fn write_heartbeat(&self) {
        if let Some(file) = &self.file {
            let _ = file.set_modified(SystemTime::now());
        }
    }

    /// Lists the other runtimes that have commands. With `is_store_locked`, it removes the files of those that have
    /// ended without any.
    pub fn list_others(&self, store_directory: &Path, is_store_locked: bool) -> Vec<OtherRuntime> {
        let mut others = Vec::new();
        for entry in fs::read_dir(store_directory.join(DIRECTORY_NAME)).into_iter().flatten().flatten() {
            if self.token.as_ref().is_some_and(|token| entry.file_name() == **token) {
                continue;
            }
            let path = entry.path();
            let Ok(file) = File::open(&path) else { continue };
            let mut line = String::new();
            let _ = BufReader::new(&file).read_line(&mut line);
            let commands: Vec<CommandRecord> = serde_json::from_str(&line).unwrap_or_default();
            let has_ended = is_store_locked && !is_locked(&file);
            if !commands.is_empty() {
                let last_heartbeat = has_ended.then(|| file.metadata().map_or(0, |metadata| metadata.mtime()));
                others.push(OtherRuntime { path, commands, last_heartbeat });
            } else if has_ended {
                let _ = fs::remove_file(path);
            }
        }
        others
    }

    fn get_token(&mut self) -> &str {
        self.token.get_or_insert_with(random_name)
    }

    /// Creates the file again if the store was deleted.
    fn open_file(&mut self, store_directory: &Path) -> io::Result<&File> {
        if let Some(file) = self.file.take_if(|file| file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)) {
            return Ok(self.file.insert(file));
        }
        let directory = store_directory.join(DIRECTORY_NAME);
        create_private_directory(&directory)?;
        let file = private_file_options().open(directory.join(self.get_token()))?;
        file.try_lock()?;
        Ok(self.file.insert(file))
    }
}

fn is_locked(file: &File) -> bool {
    file.try_lock_shared().is_err()
}
