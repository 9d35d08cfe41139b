//! Edit records for the terminal UI: one line of JSON for each change to a text file. This observer also produces the
//! diff for the response and for the log. It runs on the mutation thread.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};

use serde::Serialize;

use crate::error::{Error, IoContext};
use crate::fs::{EntryCache, is_regular_file};
use crate::logging;
use crate::mutation::{ChangeObserver, Effect, PlannedChange, RequestObserver};
use crate::protocol::changes::MutationResponse;
use crate::protocol::to_json;
use crate::text::diff::Diff;
use crate::util::private_file::{Flush, create_private_directory, private_file_options, replace_private_file};
use crate::workspace::RequestContext;

/// A change to a larger file has no record.
const MAX_RECORDED_BYTES: u64 = 2_000_000;
/// A larger record file is truncated to its last `KEPT_RECORD_COUNT` records.
const MAX_RECORD_FILE_BYTES: u64 = 1_000_000;
const KEPT_RECORD_COUNT: usize = 200;
const MAX_FILE_NAME_CHARS: usize = 200;

#[derive(Default)]
pub struct EditRecords {
    last_microsecond: AtomicI64,
}

impl EditRecords {
    /// Returns seconds since the epoch. The UI identifies a record by it, so it increases even if the clock does not.
    fn allocate_timestamp(&self) -> f64 {
        let now = jiff::Timestamp::now().as_microsecond();
        let advance = |last: i64| now.max(last + 1);
        advance(self.last_microsecond.update(Ordering::SeqCst, Ordering::SeqCst, advance)) as f64 / 1e6
    }
}

impl ChangeObserver for EditRecords {
    fn begin_request<'a>(
        &'a self,
        request: &'a RequestContext,
    ) -> Result<Option<Box<dyn RequestObserver + 'a>>, Error> {
        let run_ids = [request.metadata.run_id.as_deref(), request.metadata.current_run.as_deref()];
        let run_id = run_ids.into_iter().flatten().find(|run_id| !run_id.is_empty());
        Ok(Some(Box::new(EditRecorder { records: self, request, run_id, edits: Vec::new() })))
    }
}

#[derive(Serialize)]
struct Record<'a> {
    v: u8,
    at: f64,
    run_id: &'a str,
    call_id: &'a str,
    op: &'a str,
    path: &'a str,
    added: usize,
    removed: usize,
    diff: &'a str,
    truncated: bool,
    created: bool,
    deleted: bool,
}

struct EditRecorder<'a> {
    records: &'a EditRecords,
    request: &'a RequestContext,
    run_id: Option<&'a str>,
    edits: Vec<TextChange>,
}

struct TextChange {
    path: PathBuf,
    diff: Diff,
    was_absent: bool,
    was_empty: bool,
    is_deleted: bool,
}

impl RequestObserver for EditRecorder<'_> {
    fn saves_originals(&self) -> bool {
        false
    }

    fn prepare(&mut self, changes: &[PlannedChange]) -> Result<(), Error> {
        let is_response_diff_needed = self.request.metadata.includes_diff
            && matches!(changes, [change] if change.existing.is_some() && !matches!(change.effect, Effect::Remove));
        if is_response_diff_needed || self.run_id.is_some() || logging::is_diff_enabled() {
            let mut entries = EntryCache::default();
            self.edits.extend(changes.iter().filter_map(|change| compute_text_change(change, &mut entries)));
        }
        Ok(())
    }

    fn commit(&mut self, response: &mut MutationResponse) {
        let mut edits = std::mem::take(&mut self.edits);
        for edit in &edits {
            if let Err(error) = self.write_record(edit) {
                log::warn!("{error}");
            }
            logging::log_diff(&edit.diff.text);
        }
        // The client knows a text that it created, and does not need one that it deleted.
        if edits.len() == 1
            && let Some(edit) = edits.pop_if(|edit| !edit.was_absent && !edit.is_deleted)
        {
            response.diff = Some(edit.diff.into_display_text());
        }
    }

    fn abort(&mut self) {
        self.edits.clear();
    }
}

impl EditRecorder<'_> {
    fn write_record(&self, edit: &TextChange) -> Result<(), Error> {
        let RequestContext { scope, metadata, .. } = self.request;
        let (Some(run_id), Some(kiwi_home)) = (self.run_id, &scope.home().kiwi) else { return Ok(()) };
        let record = Record {
            v: 1,
            at: self.records.allocate_timestamp(),
            run_id,
            call_id: metadata.call_id.as_deref().unwrap_or_default(),
            op: metadata.operation,
            path: &edit.path.strip_prefix(scope.workspace()).unwrap_or(&edit.path).to_string_lossy(),
            added: edit.diff.added,
            removed: edit.diff.removed,
            diff: &edit.diff.text,
            truncated: edit.diff.truncated,
            created: edit.was_empty,
            deleted: edit.is_deleted,
        };
        let sanitize = |character: char| {
            if character.is_ascii_alphanumeric() || "_.-".contains(character) { character } else { '_' }
        };
        let stem: String = run_id.chars().take(MAX_FILE_NAME_CHARS).map(sanitize).collect();
        let path = kiwi_home.join("edits").join(stem + ".jsonl");
        append_line(&path, to_json(&record) + "\n").with_path_context("add an edit record to", &path)
    }
}

/// Returns `None` if there is no difference, or if either version is large or not text.
fn compute_text_change(change: &PlannedChange, entries: &mut EntryCache) -> Option<TextChange> {
    let codec = change.codec?;
    let (before, after) = change.read_contents(MAX_RECORDED_BYTES, entries)?;
    let was_absent = !change.existing.as_ref().is_some_and(is_regular_file);
    let (old_text, new_text) = (codec.decode_file(&before).ok()?.0, codec.decode_file(&after).ok()?.0);
    let diff = Some(Diff::between(&old_text, &new_text)).filter(|diff| !diff.text.is_empty())?;
    let is_deleted = matches!(change.effect, Effect::Remove);
    Some(TextChange { path: change.path.clone(), diff, was_absent, was_empty: old_text.is_empty(), is_deleted })
}

fn append_line(path: &Path, line: String) -> io::Result<()> {
    let open = || private_file_options().append(true).open(path);
    let mut file = open().or_else(|_| path.parent().map_or(Ok(()), create_private_directory).and_then(|()| open()))?;
    let size = file.metadata()?.len();
    // A partial line would corrupt the next record too.
    file.write_all(line.as_bytes()).inspect_err(|_| _ = file.set_len(size))?;
    if size + line.len() as u64 > MAX_RECORD_FILE_BYTES {
        let content = std::fs::read(path)?;
        if let Some(end) = memchr::memrchr_iter(b'\n', &content).nth(KEPT_RECORD_COUNT) {
            replace_private_file(path, &content[end + 1..], Flush::No)?;
        }
    }
    Ok(())
}
