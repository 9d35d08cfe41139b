//! Runs the hooks around a session's tracked commands. The poll thread owns this state; the hooks run on the worker.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::worker::{SessionWorkEvent, SessionWorker, WorkerEvent};
use crate::exec::RunningCommand;
use crate::text::ansi::render_plain_text;

/// The sandbox looks for a denial in at least this much of the end of a command's output.
const OUTPUT_TAIL_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct CommandHooks {
    /// Only the worker locks it.
    pub running: Arc<Mutex<Option<RunningCommand>>>,
    output_tail: String,
}

impl CommandHooks {
    pub fn record_output(&mut self, text: &str) {
        self.output_tail.push_str(text);
        if self.output_tail.len() > 2 * OUTPUT_TAIL_BYTES {
            self.output_tail.drain(..self.output_tail.floor_char_boundary(self.output_tail.len() - OUTPUT_TAIL_BYTES));
        }
    }

    /// Sends exactly one [`SessionWorkEvent::HooksFinished`], also if the command never began.
    pub fn finish(
        &mut self,
        session_number: u64,
        has_failed: bool,
        directory: Option<PathBuf>,
        worker: &SessionWorker,
    ) {
        let (running, spawner) = (self.running.clone(), worker.spawner);
        let output_tail = std::mem::take(&mut self.output_tail);
        let finish = move || {
            let mut notices = running.lock().take().map_or_default(RunningCommand::finish);
            let directory = directory.as_deref().unwrap_or(spawner.scope.workspace());
            // A terminal merges the two streams.
            notices.extend(spawner.sandbox.explain_denial("", &render_plain_text(&output_tail), has_failed, directory));
            Ok(notices)
        };
        worker.submit(finish, move |result| {
            let notices = result.unwrap_or_default();
            Some(WorkerEvent::Session(session_number, SessionWorkEvent::HooksFinished { notices }))
        });
    }
}
