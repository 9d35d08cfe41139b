//! Records what commands change in the workspace. It runs on the thread that starts or finishes a command, and on the
//! mutation thread before a file tool's change.
//!
//! The workspace is compared with the baseline whenever a command starts or ends, and before a file tool acts while one
//! runs. So between two comparisons the same commands were running, and the differences belong to them. If none was
//! running, the differences are the user's, and only update the baseline.

mod background;
mod save;
mod scan;

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

pub(super) use self::background::Background;
use self::save::ContentSaver;
use self::scan::{Attribution, Scan};
use super::History;
use super::checkpoint::{Change, Checkpoint};
use super::rewind::{ActiveRun, add_command_changes};
use super::runtimes::{CommandRecord, OtherRuntime};
use super::store::baseline::Priority;
use super::store::{LockedStore, RecordKind};
use super::summary::{format_paths, format_single_line, summarize_changes};
use crate::bail;
use crate::cancel::CancellationToken;
use crate::error::{Error, ErrorKind};
use crate::mutation::recover_interrupted_changes;
use crate::workspace::RequestMetadata;

/// How long a command waits for content to be saved. The rest is saved in the background.
const MAX_SAVE_WAIT: Duration = Duration::from_millis(1200);
/// A long-running command's result has only the notices of its last checkpoints.
const MAX_NOTICE_COUNT: usize = 8;

/// Exists while a command runs.
pub struct TrackedCommand {
    history: &'static History,
    /// `None` if the command's changes are not recorded.
    number: Option<u64>,
    notices: Vec<String>,
}

impl TrackedCommand {
    /// Records the command's changes, and returns the lines that describe them.
    pub fn finish(mut self) -> Vec<String> {
        let mut notices = std::mem::take(&mut self.notices);
        if let Some(number) = self.number.take() {
            notices.extend(self.history.finish_command(number));
        }
        notices
    }
}

impl Drop for TrackedCommand {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            self.history.finish_command(number);
        }
    }
}

impl History {
    /// Call it just before a command starts. A failure does not prevent the command, but its result reports it.
    pub fn begin_command(&'static self, command: &str, metadata: &RequestMetadata) -> TrackedCommand {
        let mut tracked = TrackedCommand { history: self, number: None, notices: Vec::new() };
        let run_id = metadata.current_run.as_deref();
        let needs_rewind = || matches!(ActiveRun::find(self.scope, run_id), Ok(Some(_)));
        if !self.tracks_commands.load(Ordering::Relaxed) || !(metadata.records_undo || needs_rewind()) {
            return tracked;
        }
        match self.register_command(command, metadata) {
            Ok(number) => tracked.number = Some(number),
            Err(error) => tracked.notices.push(self.describe_failure(&error)),
        }
        self.wake_background();
        tracked
    }

    /// Records the changes of the commands that still run. Call it at shutdown, after they have been terminated.
    pub fn finish_all_commands(&'static self) {
        let numbers: Vec<_> = self.runtime.lock().commands.iter().map(|command| command.number).collect();
        for number in numbers {
            self.finish_command(number);
        }
    }

    /// Returns whether any runtime has a running command, or was killed while it had one.
    pub(super) fn has_commands(&self) -> bool {
        let runtime = self.runtime.lock();
        let has_other_commands = |directory| !runtime.list_others(directory, false).is_empty();
        !runtime.commands.is_empty() || self.store.directory().is_some_and(has_other_commands)
    }

    /// Records the changes that commands have made so far, so that they precede the next checkpoint.
    pub(super) fn record_running_commands(&self, store: &LockedStore<'_>) {
        if self.has_commands()
            && let Err(error) = self.update_baseline(store, None)
        {
            log::warn!("The changes of the running commands were not recorded. {error}");
        }
    }

    /// Takes a file tool's change to `paths` into the baseline, so that it is not attributed to a running command.
    pub(super) fn exclude_from_commands(&self, store: &LockedStore<'_>, paths: &[PathBuf]) -> Result<(), Error> {
        if !self.has_commands() {
            return Ok(());
        }
        store.baseline().load()?;
        let awaited_priority = choose_awaited_priority(store);
        let mut scan = Scan::new(self, store, Attribution::Nobody);
        for path in paths {
            scan.compare_tree(path)?;
        }
        ContentSaver::save_queued_files(store, awaited_priority, Instant::now() + MAX_SAVE_WAIT)
    }

    fn register_command(&self, command: &str, metadata: &RequestMetadata) -> Result<u64, Error> {
        let deadline = Instant::now() + MAX_SAVE_WAIT;
        if !self.is_table_loaded.load(Ordering::Relaxed) && !self.load_file_table(deadline)? {
            bail!(Busy, "The workspace is still being scanned.");
        }
        let store = self.store.lock(&CancellationToken::default())?;
        let is_first_scan = store.baseline().cursor.is_none();
        let awaited_priority = choose_awaited_priority(&store);
        self.update_baseline(&store, None)?;
        ContentSaver::save_queued_files(&store, awaited_priority, deadline)?;
        if is_first_scan {
            store.apply_limits();
        }
        self.background.set_unsaved(!store.baseline().unsaved_files.is_empty());

        let mut runtime = self.runtime.lock();
        let mut header = runtime.build_header(store.directory, metadata);
        header.command = Some(format_single_line(command.trim()));
        header.overlaps = !runtime.commands.is_empty();
        for other in &mut runtime.commands {
            other.header.overlaps = true;
        }
        let number = self.next_command_number.fetch_add(1, Ordering::Relaxed);
        let run_id = metadata.current_run.as_deref().map(String::from);
        runtime.commands.push(CommandRecord {
            number,
            header,
            records_undo: metadata.records_undo,
            run_id,
            notices: Vec::new(),
        });
        // On a full disk, this runtime still records the command.
        if let Err(error) = runtime.write_commands(store.directory) {
            log::debug!("{error}");
        }
        Ok(number)
    }

    fn finish_command(&'static self, number: u64) -> Vec<String> {
        let (store, result) = match self.store.lock(&CancellationToken::default()) {
            Ok(store) => {
                let result = self.update_baseline(&store, Some(number));
                self.background.set_unsaved(!store.baseline().unsaved_files.is_empty());
                (Some(store), result)
            }
            Err(error) => (None, Err(error)),
        };
        let mut runtime = self.runtime.lock();
        let Some(index) = runtime.commands.iter().position(|command| command.number == number) else {
            return Vec::new();
        };
        let mut notices = runtime.commands.remove(index).notices;
        if let Some(directory) = self.store.directory() {
            let _ = runtime.write_commands(directory);
        }
        drop((runtime, store));
        notices.extend(result.err().map(|error| self.describe_failure(&error)));
        self.wake_background();
        notices
    }

    /// Compares the workspace with the baseline, and records the differences for the commands that are running.
    /// `finished_number` is the command that has just ended.
    fn update_baseline(&self, store: &LockedStore<'_>, finished_number: Option<u64>) -> Result<(), Error> {
        recover_interrupted_changes(self.scope);
        store.baseline().load()?;
        let snapshot = self.file_table.refresh(&CancellationToken::default())?;
        let (own_commands, others) = {
            let runtime = self.runtime.lock();
            (runtime.commands.clone(), runtime.list_others(store.directory, true))
        };
        let was_complete = store.baseline().is_complete;
        let attribution = if was_complete { choose_attribution(&own_commands, &others) } else { Attribution::Nobody };
        let mut scan = Scan::new(self, store, attribution);
        if let Err(error) = scan.compare(&snapshot) {
            if error.kind == ErrorKind::LimitExceeded {
                store.baseline().clear();
            }
            return Err(error);
        }

        let mut commands: Vec<_> = others.iter().flat_map(|other| &other.commands).chain(&own_commands).collect();
        let finished = own_commands.iter().find(|command| Some(command.number) == finished_number);
        let mut notices = Vec::new();
        let changes = scan.take_changes();
        if let Some(command) = finished.or(commands.last().copied())
            && !changes.is_empty()
        {
            let mut header = command.header.clone();
            header.summary = summarize_changes(&changes, store.workspace);
            header.overlaps |= commands.len() > 1;
            header.was_interrupted = matches!(attribution, Attribution::InterruptedCommand { .. });
            commands.dedup_by_key(|command| (command.records_undo, command.run_id.clone()));
            notices = self.record_changes(store, Checkpoint { header, changes }, &commands);
            if !snapshot.is_complete() {
                notices.push("part of the workspace is not covered by undo: it exceeds the memory budget.".into());
            }
        }
        scan.commit()?;
        {
            let mut baseline = store.baseline();
            baseline.is_complete = true;
            baseline.cursor = Some(snapshot);
            baseline.flush();
        }
        for other in others.iter().filter(|other| other.last_heartbeat.is_some()) {
            let _ = std::fs::remove_file(&other.path);
        }
        if !notices.is_empty() {
            notices.extend(store.enforce_limits());
            for command in &mut self.runtime.lock().commands {
                command.notices.extend(notices.iter().cloned());
                command.notices.drain(..command.notices.len().saturating_sub(MAX_NOTICE_COUNT));
            }
        }
        if !was_complete && finished.is_some() {
            // This scan took a new baseline, and the next command does not wait for the background thread's backlog.
            ContentSaver::save_queued_files(store, Priority::InGit, Instant::now() + MAX_SAVE_WAIT)?;
            bail!(Io, "The baseline in {} was removed while the command ran.", store.directory.display());
        }
        Ok(())
    }

    /// Adds `checkpoint` to the undo history and to the rewind checkpoints, as `commands` require. Returns the notices.
    fn record_changes(
        &self,
        store: &LockedStore<'_>,
        checkpoint: Checkpoint,
        commands: &[&CommandRecord],
    ) -> Vec<String> {
        let mut notices = Vec::new();
        for run_id in commands.iter().filter_map(|command| command.run_id.as_deref()) {
            if let Err(error) = add_command_changes(self.scope, run_id, store, &checkpoint.changes) {
                notices.push(format!("/rewind does not cover this command. {error}"));
            }
        }
        let unrestorable_paths: Vec<_> =
            checkpoint.changes.iter().filter(|change| !change.is_restorable()).map(Change::path).collect();
        let unrestorable_notice = (!unrestorable_paths.is_empty()).then(|| {
            let paths = format_paths(&unrestorable_paths, store.workspace);
            format!("cannot be restored, since the previous content was not saved: {paths}")
        });
        if commands.iter().any(|command| command.records_undo) {
            let summary = checkpoint.header.summary.clone();
            let remark = checkpoint.header.describe_remarks();
            let published = store.allocate_name(RecordKind::Checkpoint, None).and_then(|name| {
                store.publish(name, checkpoint)?;
                Ok(name.id)
            });
            notices.push(match published {
                Ok(id) => format!("checkpoint {id}: {summary}{remark}"),
                Err(error) => format!("cannot be undone: {summary}. {error}"),
            });
        }
        notices.extend(unrestorable_notice);
        notices
    }

    fn describe_failure(&self, error: &Error) -> String {
        if error.kind == ErrorKind::LimitExceeded {
            self.tracks_commands.store(false, Ordering::Relaxed);
            log::warn!("Commands cannot be undone. {error}");
            return format!("from this command on, commands cannot be undone. {error}");
        }
        format!("this command cannot be undone. {error}")
    }
}

/// A request waits for the content that its own scan queues, but not for a backlog of the background thread.
fn choose_awaited_priority(store: &LockedStore<'_>) -> Priority {
    if store.baseline().unsaved_files.is_empty() { Priority::InGit } else { Priority::Changed }
}

fn choose_attribution(own_commands: &[CommandRecord], others: &[OtherRuntime]) -> Attribution {
    if !own_commands.is_empty() || others.iter().any(|other| other.last_heartbeat.is_none()) {
        return Attribution::RunningCommand;
    }
    match others.iter().filter_map(|other| other.last_heartbeat).max() {
        Some(heartbeat) => {
            Attribution::InterruptedCommand { ended_at: heartbeat + background::MAX_HEARTBEAT_GAP_SECONDS }
        }
        None => Attribution::Nobody,
    }
}
