//! The background thread of command undo. It loads the file table and saves content in small units, and writes a
//! heartbeat while a command runs. Otherwise it sleeps without a timeout.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kiwi_threads::Pool;
use parking_lot::{Condvar, Mutex};

use super::save::ContentSaver;
use crate::cancel::CancellationToken;
use crate::error::Error;
use crate::history::History;
use crate::history::store::baseline::Priority;

/// How long one unit of work holds a lock, plus the time for one file.
const UNIT_DURATION: Duration = Duration::from_millis(10);
/// Lets other processes, which poll for the store's lock, take it between two units.
const UNIT_PAUSE: Duration = Duration::from_millis(1);
/// No unit starts this soon after a command began or ended, so that a quick command does not wait for one.
const QUIET_PERIOD: Duration = Duration::from_millis(20);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// A file that changed this long after a killed runtime's last heartbeat was not changed by its command.
pub const MAX_HEARTBEAT_GAP_SECONDS: i64 = 5;

pub struct Background {
    pool: Pool,
    state: Mutex<BackgroundState>,
    has_work: Condvar,
}

#[derive(Default)]
struct BackgroundState {
    /// Whether a job is submitted or running.
    is_active: bool,
    has_unsaved_files: bool,
    last_command_event_at: Option<Instant>,
}

impl Background {
    pub fn start(thread_count: usize) -> io::Result<Self> {
        Ok(Self { pool: Pool::start("baseline", thread_count, 1)?, state: Mutex::default(), has_work: Condvar::new() })
    }

    pub fn set_unsaved(&self, has_unsaved_files: bool) {
        self.state.lock().has_unsaved_files = has_unsaved_files;
    }
}

impl History {
    pub(super) fn wake_background(&'static self) {
        let mut state = self.background.state.lock();
        state.last_command_event_at = Some(Instant::now());
        if !state.is_active {
            state.is_active = self.background.pool.submit(|| self.run_background()).is_ok();
        } else if state.has_unsaved_files {
            self.background.has_work.notify_one();
        }
    }

    /// Loads the file table until `deadline`, and returns whether it is complete.
    pub(super) fn load_file_table(&self, deadline: Instant) -> Result<bool, Error> {
        let is_loaded = self.file_table.load_until(deadline)?;
        self.is_table_loaded.store(is_loaded, Ordering::Relaxed);
        Ok(is_loaded)
    }

    fn run_background(&self) {
        loop {
            self.runtime.lock().write_heartbeat();
            let has_more_work = self.run_unit().unwrap_or_else(|error| {
                log::debug!("Saving the baseline has stopped until the next command. {error}");
                self.background.set_unsaved(false);
                false
            });
            if has_more_work {
                std::thread::sleep(UNIT_PAUSE);
                continue;
            }
            let mut state = self.background.state.lock();
            if state.has_unsaved_files {
                continue;
            }
            if self.runtime.lock().commands.is_empty() {
                state.is_active = false;
                return;
            }
            self.background.has_work.wait_for(&mut state, HEARTBEAT_INTERVAL);
        }
    }

    /// Returns whether work remains.
    fn run_unit(&self) -> Result<bool, Error> {
        if !self.is_table_loaded.load(Ordering::Relaxed) {
            return Ok(!self.load_file_table(Instant::now() + UNIT_DURATION)?);
        }
        if !self.background.state.lock().has_unsaved_files {
            return Ok(false);
        }
        let last_event_at = self.background.state.lock().last_command_event_at;
        if let Some(remaining) = last_event_at.and_then(|time| QUIET_PERIOD.checked_sub(time.elapsed())) {
            std::thread::sleep(remaining);
            return Ok(true);
        }
        let store = self.store.lock(&CancellationToken::default())?;
        store.baseline().load()?;
        ContentSaver::save_queued_files(&store, Priority::InGit, Instant::now() + UNIT_DURATION)?;
        store.apply_limits();
        let has_unsaved_files = !store.baseline().unsaved_files.is_empty();
        self.background.set_unsaved(has_unsaved_files);
        Ok(has_unsaved_files)
    }
}
