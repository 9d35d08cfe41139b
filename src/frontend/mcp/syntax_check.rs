//! Reports the syntax errors that an edit introduces, in the tool's result. The edit is made regardless. This observer
//! runs on the mutation thread.

use std::time::{Duration, Instant};

use crate::analysis::find_syntax_error_lines;
use crate::error::Error;
use crate::fs::EntryCache;
use crate::mutation::{ChangeObserver, Effect, PlannedChange, RequestObserver};
use crate::protocol::changes::*;
use crate::server::registry::Request;
use crate::text::{Codec, normalize_line_endings};
use crate::util::format::truncate_for_message;
use crate::workspace::RequestContext;

/// For all the files of a request. The parser notices it late, and the check may add 20 ms in all.
const TIMEOUT: Duration = Duration::from_millis(17);
/// No larger file parses within the timeout.
const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_REPORTED_FILES: usize = 5;
const EDIT_OPERATIONS: [&str; 7] = [
    WriteFile::SPEC.name,
    AppendFile::SPEC.name,
    ReplaceInFile::SPEC.name,
    ReplaceLineRange::SPEC.name,
    InsertAtLine::SPEC.name,
    ApplyUnifiedDiff::SPEC.name,
    ApplyPatch::SPEC.name,
];

pub struct SyntaxCheck;

impl ChangeObserver for SyntaxCheck {
    fn begin_request<'a>(
        &'a self,
        request: &'a RequestContext,
    ) -> Result<Option<Box<dyn RequestObserver + 'a>>, Error> {
        // Only MCP results include diffs.
        if !request.metadata.includes_diff || !EDIT_OPERATIONS.contains(&request.metadata.operation) {
            return Ok(None);
        }
        Ok(Some(Box::new(SyntaxNotices(Vec::new()))))
    }
}

struct SyntaxNotices(Vec<String>);

impl RequestObserver for SyntaxNotices {
    fn saves_originals(&self) -> bool {
        false
    }

    fn prepare(&mut self, changes: &[PlannedChange]) -> Result<(), Error> {
        let deadline = Instant::now() + TIMEOUT;
        let mut entries = EntryCache::default();
        for change in changes.iter().filter(|change| !matches!(change.effect, Effect::Remove)) {
            if self.0.len() == MAX_REPORTED_FILES || Instant::now() >= deadline {
                break;
            }
            self.0.extend(describe_new_error(change, &mut entries, deadline));
        }
        Ok(())
    }

    fn commit(&mut self, response: &mut MutationResponse) {
        for notice in self.0.drain(..) {
            response.message.push('\n');
            response.message.push_str(&notice);
        }
    }

    fn abort(&mut self) {
        self.0.clear();
    }
}

/// An error is new if the file has more errors than before, and no line with the same text had one.
fn describe_new_error(change: &PlannedChange, entries: &mut EntryCache, deadline: Instant) -> Option<String> {
    let codec = change.codec?;
    let (old_bytes, new_bytes) = change.read_contents(MAX_FILE_BYTES, entries)?;
    let new_errors = find_error_lines(change, &new_bytes, codec, deadline)?;
    if new_errors.is_empty() {
        return None;
    }
    let old_errors = find_error_lines(change, &old_bytes, codec, deadline)?;
    if new_errors.len() <= old_errors.len() {
        return None;
    }
    let is_new = |(_, text): &&(u32, String)| old_errors.iter().all(|(_, old_text)| old_text != text);
    let (line_number, text) = new_errors.iter().find(is_new)?;
    Some(format!("Warning: {} now has a syntax error at line {line_number}: {text}", change.path.display()))
}

/// Returns the number and the text of each line that has an error.
fn find_error_lines(
    change: &PlannedChange,
    bytes: &[u8],
    codec: Codec,
    deadline: Instant,
) -> Option<Vec<(u32, String)>> {
    let text = normalize_line_endings(codec.decode_file(bytes).ok()?.0);
    let line_numbers = find_syntax_error_lines(&change.path, text.as_bytes(), deadline)?;
    let lines: Vec<_> = if line_numbers.is_empty() { Vec::new() } else { text.lines().collect() };
    let mut errors = Vec::new();
    for line_number in line_numbers {
        let line = lines.get((line_number as usize).saturating_sub(1)).unwrap_or(&"");
        errors.push((line_number, truncate_for_message(line.trim())));
    }
    Some(errors)
}
