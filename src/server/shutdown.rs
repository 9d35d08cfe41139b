//! Stops the runtime on a signal. The handler runs on the signal thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kiwi_threads::Waker;
use rustix::process::Signal;

use super::Services;
use crate::error::Error;
use crate::logging;
use crate::sys;

/// Whether the runtime is stopping.
#[derive(Clone, Default)]
pub struct ShutdownSignal(Arc<AtomicBool>);

impl ShutdownSignal {
    /// The terminal UI looks for it in the log's last line.
    pub const LAST_LINE: &str = "Disconnected. Goodbye!";

    /// The first SIGINT, SIGTERM or SIGHUP requests a stop and notifies `waker`. The second exits the process.
    pub fn install(services: &'static Services, waker: Waker) -> Result<Self, Error> {
        let signal = Self::default();
        let (handler_signal, mut is_first) = (signal.clone(), true);
        // ctrlc installs a SIGHUP handler even if `nohup` has set the signal to be ignored.
        let is_under_nohup = sys::ignore_signal(Signal::HUP);
        ctrlc::set_handler(move || {
            if !std::mem::take(&mut is_first) {
                services.spawner.processes.terminate_all(std::time::Duration::ZERO);
                crate::exec::wait_for_interactive_exit();
                services.temp_directory.remove();
                logging::log_and_flush(log::Level::Info, Self::LAST_LINE);
                std::process::exit(0);
            }
            handler_signal.request();
            waker.wake();
        })
        .map_err(|error| Error::new(format!("Cannot handle signals: {error}.")))?;
        if is_under_nohup {
            sys::ignore_signal(Signal::HUP);
        }
        Ok(signal)
    }

    pub fn request(&self) {
        self.0.store(true, Ordering::SeqCst);
        crate::util::file_lock::cancel_lock_waits();
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}
