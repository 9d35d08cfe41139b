//! The one wait for a file lock. It blocks, so it never runs on the poll thread.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::bail;
use crate::cancel::CancellationToken;
use crate::error::{Error, IoContext};

static ARE_WAITS_CANCELLED: AtomicBool = AtomicBool::new(false);

/// Cancels every current and future wait, so that a shutdown does not wait for another process.
pub fn cancel_lock_waits() {
    ARE_WAITS_CANCELLED.store(true, Ordering::SeqCst);
}

/// Takes an exclusive `flock` on `file`, which `path` names in errors. Closing `file` releases the lock.
///
/// The error kind is `TimedOut` after `timeout`, `Cancelled` once `cancel` is set, and `Io` where the file system
/// does not support locks.
pub fn acquire_lock(file: &File, path: &Path, timeout: Duration, cancel: &CancellationToken) -> Result<(), Error> {
    let started_at = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error).with_path_context("lock", path),
            Err(TryLockError::WouldBlock) => cancel.check()?,
        }
        if ARE_WAITS_CANCELLED.load(Ordering::SeqCst) {
            bail!(Cancelled, "The runtime stopped while it waited for the lock on {}.", path.display());
        }
        let elapsed = started_at.elapsed();
        if elapsed >= timeout {
            let seconds = timeout.as_secs_f64();
            bail!(TimedOut, "Another process has held the lock on {} for {seconds} s. Try again.", path.display());
        }
        // `flock` has no timeout, so poll with a growing interval.
        std::thread::sleep((elapsed / 8).clamp(Duration::from_micros(100), Duration::from_millis(20)));
    }
}
