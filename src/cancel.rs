//! Cancellation of a request. The poll thread cancels; the pool thread that serves the request checks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::bail;
use crate::error::Error;

/// Signals to a handler that its response is no longer needed.
#[derive(Clone, Default)]
pub struct CancellationToken(Arc<CancellationState>);

#[derive(Default)]
struct CancellationState {
    is_cancelled: AtomicBool,
    callback: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

/// Refers to a [`CancellationToken`] without keeping it alive.
pub struct WeakCancellationToken(Weak<CancellationState>);

impl WeakCancellationToken {
    /// Returns `None` once the request has finished.
    pub fn upgrade(&self) -> Option<CancellationToken> {
        self.0.upgrade().map(CancellationToken)
    }
}

impl CancellationToken {
    pub fn downgrade(&self) -> WeakCancellationToken {
        WeakCancellationToken(Arc::downgrade(&self.0))
    }

    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Ordering::SeqCst);
        if let Some(callback) = self.0.callback.lock().take() {
            callback();
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::SeqCst)
    }

    /// Returns an error if the request is cancelled. A handler calls it between units of work.
    pub fn check(&self) -> Result<(), Error> {
        if self.is_cancelled() {
            bail!(Cancelled, "The request was cancelled.");
        }
        Ok(())
    }

    /// Registers `callback` for a handler that blocks. It runs on the cancelling thread and must not block. Check
    /// [`CancellationToken::is_cancelled`] after this call, to detect an earlier cancellation.
    pub fn on_cancel(&self, callback: impl FnOnce() + Send + 'static) {
        *self.0.callback.lock() = Some(Box::new(callback));
    }
}
