//! What happens before and after every one-off, interactive and tracked command. It may block, so it runs on a pool
//! thread or on the session worker.

use super::CommandServices;
use crate::history::TrackedCommand;
use crate::process::{CommandSpan, Spawner};
use crate::workspace::RequestMetadata;

/// Exists from just before a command starts until it has ended.
pub struct RunningCommand {
    span: CommandSpan,
    tracked: TrackedCommand,
}

impl RunningCommand {
    pub fn begin(
        services: &'static CommandServices,
        spawner: &'static Spawner,
        command: &str,
        metadata: &RequestMetadata,
    ) -> Self {
        Self { span: spawner.begin_command(), tracked: services.history.begin_command(command, metadata) }
    }

    /// Returns the notices to append to the command's output.
    pub fn finish(self) -> Vec<String> {
        // What the sandbox reverts must not become part of the undo step.
        let mut notices = self.span.finish();
        notices.extend(self.tracked.finish());
        notices
    }
}
