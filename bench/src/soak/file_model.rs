//! The expected content of a few files, given that each mutation runs once and in order.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::response::Response;
use crate::{Result, ensure};

const FILE_COUNT: usize = 6;
const MAX_UPLOADS: usize = 3;
/// A line that occurs at most once per file, for the edits that match text.
const ANCHOR: &str = "anchor";

/// Generated independently of the files' state, because earlier mutations may be lost. Some must therefore fail.
#[derive(Debug)]
pub struct Mutation {
    file: usize,
    /// Unique to this mutation.
    line: String,
    action: Action,
}

#[derive(Debug)]
enum Action {
    Write {
        lines: usize,
    },
    Append,
    Insert {
        before: usize,
    },
    ReplaceLines {
        first: usize,
        last: usize,
    },
    ReplaceText,
    Diff,
    Move {
        to: usize,
    },
    Copy {
        to: usize,
    },
    Delete,
    Start,
    Chunk {
        upload: String,
    },
    Finish {
        upload: String,
    },
    Abort {
        upload: String,
    },
    /// Followed by a read of the file, which no later mutation can precede.
    Batch(Vec<Mutation>),
}

#[derive(Default)]
pub struct FileModel {
    lines: [Option<Vec<String>>; FILE_COUNT],
    uploads: BTreeMap<String, (usize, Vec<String>)>,
}

fn format_path(file: usize) -> String {
    format!("model/{file}.txt")
}

fn join_lines(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

impl Mutation {
    /// Generates a mutation that a batch may contain.
    fn random_batchable(rng: &mut Rng, line: String) -> Self {
        let (number, to) = (rng.usize(1..8), rng.usize(..FILE_COUNT));
        let action = match rng.u8(..16) {
            0 | 1 => Action::Write { lines: if rng.u8(..100) == 0 { 20_000 } else { number } },
            2..6 => Action::Append,
            6 | 7 => Action::Insert { before: number },
            8 => Action::ReplaceLines { first: number, last: number + rng.usize(..3) },
            9 | 10 => Action::ReplaceText,
            11 | 12 => Action::Diff,
            13 => Action::Move { to },
            14 => Action::Copy { to },
            _ => Action::Delete,
        };
        Self { file: rng.usize(..FILE_COUNT), line, action }
    }

    fn build_lines(&self, lines: usize) -> Vec<String> {
        std::iter::repeat_n(self.line.clone(), lines).chain([ANCHOR.into()]).collect()
    }

    pub fn to_request(&self) -> Value {
        let (path, line, terminated_line) = (format_path(self.file), &self.line, format!("{}\n", self.line));
        let build_transfer =
            |kind, to| json!({"type": kind, "src_path": path, "dst_path": format_path(to), "overwrite": true});
        match &self.action {
            &Action::Write { lines } => {
                json!({"type": "write_file", "path": path, "content": join_lines(&self.build_lines(lines))})
            }
            Action::Append => json!({"type": "append_file", "path": path, "content": terminated_line}),
            Action::Insert { before } => {
                json!({"type": "insert_at_line", "path": path, "line_number": before, "lines": [line]})
            }
            Action::ReplaceLines { first, last } => {
                json!({"type": "replace_line_range", "path": path, "start_line": first, "end_line": last, "new_lines": [line]})
            }
            Action::ReplaceText => {
                json!({"type": "replace_in_file", "path": path, "old_text": ANCHOR, "new_text": terminated_line + ANCHOR})
            }
            Action::Diff => {
                json!({"type": "apply_unified_diff", "path": path, "diff_text": format!("@@ -1 +1,2 @@\n+{terminated_line} {ANCHOR}\n")})
            }
            &Action::Move { to } => build_transfer("move_path", to),
            &Action::Copy { to } => build_transfer("copy_path", to),
            Action::Delete => json!({"type": "delete_path", "path": path}),
            Action::Start => json!({"type": "file_write_start", "path": path}),
            Action::Chunk { upload } => {
                json!({"type": "file_write_chunk", "upload_id": upload, "chunk": terminated_line})
            }
            Action::Finish { upload } => json!({"type": "file_write_finish", "upload_id": upload}),
            Action::Abort { upload } => json!({"type": "file_write_abort", "upload_id": upload}),
            Action::Batch(mutations) => {
                let read = json!({"type": "read_file", "path": path, "line_numbers": false, "max_chars": 1_000_000});
                let ops = mutations.iter().map(Self::to_request).chain([read]);
                let ops: Vec<_> = ops.map(|op| json!({"operation": op["type"], "payload": op})).collect();
                json!({"type": "batch", "ops": ops, "stop_on_error": false, "allow_destructive": true})
            }
        }
    }
}

impl FileModel {
    pub fn generate_mutation(&self, rng: &mut Rng, number: u64) -> Mutation {
        let mut mutation = Mutation::random_batchable(rng, format!("é {number}"));
        match (rng.u8(..20), rng.choice(self.uploads.keys()).cloned()) {
            (0..5, _) => {
                let ops = (0..rng.u8(1..3)).map(|index| Mutation::random_batchable(rng, format!("é {number}.{index}")));
                mutation.action = Action::Batch(ops.collect());
            }
            (5, _) if self.uploads.len() < MAX_UPLOADS => mutation.action = Action::Start,
            (6 | 7, Some(upload)) => mutation.action = Action::Chunk { upload },
            (8, Some(upload)) if rng.u8(..4) == 0 => mutation.action = Action::Abort { upload },
            (8, Some(upload)) => mutation.action = Action::Finish { upload },
            _ => {}
        }
        mutation
    }

    pub fn build_upload_abort(&self) -> Option<Mutation> {
        let upload = self.uploads.keys().next()?.clone();
        Some(Mutation { file: 0, line: String::new(), action: Action::Abort { upload } })
    }

    /// Must be called in the order in which the mutations were sent.
    pub fn on_response(&mut self, mutation: &Mutation, response: &Response) -> Result {
        let Action::Batch(mutations) = &mutation.action else {
            return self.apply_and_check(mutation, response.succeeded(), response);
        };
        ensure!(response.results.len() == mutations.len() + 1, "a batch did not run every op");
        for (mutation, result) in mutations.iter().zip(&response.results) {
            self.apply_and_check(mutation, result.success, &result.data)?;
        }
        let read = &response.results[mutations.len()];
        self.compare(mutation.file, read.success.then_some(&read.data.content))
    }

    pub fn compare_with_disk(&self, workspace: &Path) -> Result {
        let read = |file| std::fs::read_to_string(workspace.join(format_path(file))).ok();
        for file in 0..FILE_COUNT {
            self.compare(file, read(file).as_ref())?;
        }
        Ok(())
    }

    fn compare(&self, file: usize, actual: Option<&String>) -> Result {
        let expected = self.lines[file].as_deref().map(join_lines);
        let [actual_excerpt, expected_excerpt] =
            [actual, expected.as_ref()].map(|text| text.map(|text| format!("{text:.400}")));
        ensure!(
            actual == expected.as_ref(),
            "{} contains {actual_excerpt:?}, but the model expects {expected_excerpt:?}",
            format_path(file)
        );
        Ok(())
    }

    fn apply_and_check(&mut self, mutation: &Mutation, succeeded: bool, response: &Response) -> Result {
        let should_succeed = self.apply(mutation, response).is_some();
        ensure!(
            succeeded == should_succeed,
            "{mutation:?} should have {}",
            if should_succeed { "succeeded" } else { "failed" }
        );
        Ok(())
    }

    /// Applies `mutation` to the model. Returns `None` if the runtime must reject it.
    fn apply(&mut self, mutation: &Mutation, response: &Response) -> Option<()> {
        let (file, line) = (&mut self.lines[mutation.file], mutation.line.clone());
        match &mutation.action {
            &Action::Write { lines } => *file = Some(mutation.build_lines(lines)),
            Action::Append => file.get_or_insert_default().push(line),
            &Action::Insert { before } => {
                file.as_mut().filter(|lines| before <= lines.len() + 1)?.insert(before - 1, line);
            }
            &Action::ReplaceLines { first, last } => {
                let lines = file.as_mut().filter(|lines| first <= lines.len() + 1)?;
                lines.splice(first - 1..last.min(lines.len()), [line]);
            }
            Action::ReplaceText | Action::Diff => {
                let lines = file.as_mut()?;
                lines.insert(lines.iter().position(|line| line == ANCHOR)?, line);
            }
            &(Action::Move { to } | Action::Copy { to }) if to == mutation.file => return None,
            &Action::Move { to } => self.lines[to] = Some(file.take()?),
            &Action::Copy { to } => self.lines[to] = Some(file.clone()?),
            Action::Delete => drop(file.take()?),
            Action::Start => drop(self.uploads.insert(response.upload_id.clone(), (mutation.file, Vec::new()))),
            Action::Chunk { upload } => self.uploads.get_mut(upload)?.1.push(line),
            Action::Finish { upload } => {
                let (target, lines) = self.uploads.remove(upload)?;
                self.lines[target] = Some(lines);
            }
            Action::Abort { upload } => drop(self.uploads.remove(upload)),
            Action::Batch(_) => unreachable!("a batch is followed op by op"),
        }
        Some(())
    }
}
