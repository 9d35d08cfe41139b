//! Delivers a child's exit code from the reaper thread to a pool thread that waits in `poll`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};

use rustix::event::EventfdFlags;

/// Its descriptor becomes readable when the child exits.
pub struct ExitWatcher {
    event_fd: OwnedFd,
    code: OnceLock<i32>,
}

impl ExitWatcher {
    pub fn new() -> io::Result<Arc<Self>> {
        let event_fd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Arc::new(Self { event_fd, code: OnceLock::new() }))
    }

    /// Returns the `on_exit` callback for [`spawn`](super::spawn).
    pub fn reporter(self: &Arc<Self>) -> impl FnOnce(i32) + Send + use<> {
        let watcher = self.clone();
        move |code| {
            watcher.code.get_or_init(|| code);
            watcher.wake();
        }
    }

    /// Makes the descriptor readable, whether or not the child has exited.
    pub fn wake(&self) {
        let _ = rustix::io::write(&self.event_fd, &1u64.to_ne_bytes());
    }

    pub fn code(&self) -> Option<i32> {
        self.code.get().copied()
    }
}

impl AsFd for ExitWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event_fd.as_fd()
    }
}
