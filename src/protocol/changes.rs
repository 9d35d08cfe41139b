//! Requests that modify files, and batches.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Response, default_encoding, default_number, default_true};
use crate::util::format::format_count;

/// The response to a mutation, which has no field except `message`.
#[derive(Serialize)]
pub struct MutationResponse {
    #[serde(skip)]
    pub message: String,
    /// The unified diff of a text edit, if the frontend requested diffs.
    #[serde(skip)]
    pub diff: Option<String>,
}

impl MutationResponse {
    /// Appends a sentence to the message.
    pub fn add_notice(&mut self, notice: impl std::fmt::Display) {
        self.message = format!("{} {notice}", self.message);
    }
}

impl From<String> for MutationResponse {
    fn from(message: String) -> Self {
        Self { message, diff: None }
    }
}

impl Response for MutationResponse {
    fn message(&self) -> String {
        self.message.clone()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WriteMode {
    #[default]
    Overwrite,
    CreateOnly,
}

/// Create a file, or replace all its content.
#[derive(Deserialize, JsonSchema)]
pub struct WriteFile {
    /// The file.
    pub path: String,
    /// The text, written exactly as given.
    pub content: String,
    /// Default: what the existing file's BOM names, else utf-8.
    pub encoding: Option<String>,
    /// `create_only` fails if the file exists.
    #[serde(default)]
    pub mode: WriteMode,
    /// Create missing parents.
    #[serde(default = "default_true")]
    pub make_parents: bool,
}

/// Append text to a file, using the file's line endings.
#[derive(Deserialize, JsonSchema)]
pub struct AppendFile {
    /// The file.
    pub path: String,
    /// The text to append.
    pub content: String,
    /// A BOM overrides it.
    #[serde(default = "default_encoding")]
    pub encoding: String,
    /// Create the file and its parents if missing.
    #[serde(default = "default_true")]
    pub create_if_missing: bool,
}

/// Replace text in a file. It must occur exactly once, unless `replace_all` is set.
#[derive(Deserialize, JsonSchema)]
pub struct ReplaceInFile {
    /// The file.
    pub path: String,
    /// The exact text, including indentation. LF also matches CRLF.
    pub old_text: String,
    /// The replacement.
    pub new_text: String,
    /// Replace every occurrence.
    #[serde(default)]
    pub replace_all: bool,
    /// Fail unless the text occurs this many times.
    pub expected_replacements: Option<u64>,
    /// A BOM overrides it.
    #[serde(default = "default_encoding")]
    pub encoding: String,
}

/// Replace or delete a range of lines.
#[derive(Deserialize, JsonSchema)]
pub struct ReplaceLineRange {
    /// The file.
    pub path: String,
    /// The first line, 1-based.
    pub start_line: u64,
    /// The last line. May exceed the line count.
    pub end_line: u64,
    /// The new lines, without line endings. An empty list deletes the range.
    pub new_lines: Vec<String>,
    /// A BOM overrides it.
    #[serde(default = "default_encoding")]
    pub encoding: String,
}

/// Insert lines before a line.
#[derive(Deserialize, JsonSchema)]
pub struct InsertAtLine {
    /// The file.
    pub path: String,
    /// The line to insert before, 1-based. The line count + 1 appends.
    pub line_number: u64,
    /// The new lines, without line endings.
    pub lines: Vec<String>,
    /// A BOM overrides it.
    #[serde(default = "default_encoding")]
    pub encoding: String,
}

/// Apply a unified diff to one file. Tolerates wrong line counts, and wrong offsets if the hunk matches uniquely.
#[derive(Deserialize, JsonSchema)]
pub struct ApplyUnifiedDiff {
    /// The file.
    pub path: String,
    /// The diff, with or without its file header.
    pub diff_text: String,
    /// A BOM overrides it.
    #[serde(default = "default_encoding")]
    pub encoding: String,
}

/// Change several files, all or none, as one undo step.
#[derive(Deserialize, JsonSchema)]
pub struct ApplyPatch {
    /// A git diff, or Codex's `*** Begin Patch` format. Paths are relative to the workspace.
    pub patch_text: String,
    /// Only check that it applies.
    #[serde(default)]
    pub dry_run: bool,
}

/// Start a chunked write, for a file that is too large for one message.
#[derive(Deserialize, JsonSchema)]
pub struct FileWriteStart {
    /// The file.
    pub path: String,
    /// Default: what the existing file's BOM names, else utf-8.
    pub encoding: Option<String>,
    /// `create_only` fails if the file exists.
    #[serde(default)]
    pub mode: WriteMode,
    /// Create missing parents.
    #[serde(default = "default_true")]
    pub make_parents: bool,
}

#[derive(Serialize)]
pub struct WriteStarted {
    pub upload_id: String,
    pub path: String,
}

impl Response for WriteStarted {
    fn message(&self) -> String {
        format!("Started a chunked write to {}.", self.path)
    }
}

/// Append text to a chunked write. The target file is not modified yet.
#[derive(Deserialize, JsonSchema)]
pub struct FileWriteChunk {
    /// From `file_write_start`.
    pub upload_id: String,
    /// The next chunk of text.
    pub chunk: String,
}

/// Commit a chunked write to its target file.
#[derive(Deserialize, JsonSchema)]
pub struct FileWriteFinish {
    /// From `file_write_start`.
    pub upload_id: String,
}

/// Discard a chunked write.
#[derive(Deserialize, JsonSchema)]
pub struct FileWriteAbort {
    /// From `file_write_start`. An unknown id succeeds.
    pub upload_id: String,
}

/// Create a directory.
#[derive(Deserialize, JsonSchema)]
pub struct Mkdir {
    /// The directory.
    pub path: String,
    /// Create missing parents.
    #[serde(default = "default_true")]
    pub parents: bool,
    /// Succeed if the directory exists.
    #[serde(default = "default_true")]
    pub exist_ok: bool,
}

/// Move or rename a file, symlink or directory.
#[derive(Deserialize, JsonSchema)]
pub struct MovePath {
    /// The source.
    pub src_path: String,
    /// The full destination path, not its parent.
    pub dst_path: String,
    /// Replace an existing `dst_path`.
    #[serde(default)]
    pub overwrite: bool,
    /// Create missing parents.
    #[serde(default = "default_true")]
    pub make_parents: bool,
}

/// Copy a file, symlink or directory, with modes and times.
#[derive(Deserialize, JsonSchema)]
pub struct CopyPath {
    /// The source.
    pub src_path: String,
    /// The full destination path, not its parent.
    pub dst_path: String,
    /// Replace an existing `dst_path`.
    #[serde(default)]
    pub overwrite: bool,
    /// Create missing parents.
    #[serde(default = "default_true")]
    pub make_parents: bool,
    /// Allow a directory as the source.
    #[serde(default = "default_true")]
    pub recursive: bool,
    /// Copy symlink targets. Rejected in restricted scope.
    #[serde(default)]
    pub follow_symlinks: bool,
}

/// Delete a file, symlink or directory.
#[derive(Deserialize, JsonSchema)]
pub struct DeletePath {
    /// The path. A symlink is not followed.
    pub path: String,
    /// Delete a directory and its contents.
    #[serde(default)]
    pub recursive: bool,
    /// Succeed if the path does not exist.
    #[serde(default)]
    pub missing_ok: bool,
}

pub const MAX_BATCH_OPS: u64 = 50;

/// Run several file requests sequentially.
#[derive(Deserialize, JsonSchema)]
pub struct Batch {
    /// The requests, each as `{operation, payload}`.
    pub ops: Vec<Box<RawValue>>,
    /// Skip the remaining ops after an error.
    #[serde(default = "default_true")]
    pub stop_on_error: bool,
    /// Allow `delete_path`, `move_path`, and `copy_path` with `overwrite`.
    #[serde(default)]
    pub allow_destructive: bool,
    /// Maximum number of ops, at most 50.
    #[serde(default = "default_number::<MAX_BATCH_OPS>")]
    pub max_ops: u64,
}

#[derive(Deserialize)]
pub struct BatchOp {
    pub operation: String,
}

#[derive(Serialize)]
pub struct BatchResults {
    pub stop_on_error: bool,
    pub allow_destructive: bool,
    pub total_ops: usize,
    pub executed_ops: usize,
    pub failed_index: Option<usize>,
    pub stopped_early: bool,
    pub results: Vec<OpResult>,
}

#[derive(Serialize)]
pub struct OpResult {
    pub index: usize,
    pub operation: Option<String>,
    pub success: bool,
    pub message: String,
    pub data: Box<RawValue>,
}

impl Response for BatchResults {
    fn message(&self) -> String {
        let summary = format!("Ran {} of {}.", self.executed_ops, format_count(self.total_ops, "op"));
        match self.failed_index.and_then(|index| self.results.get(index)) {
            Some(failed) => format!("{summary} Op {} failed: {}", failed.index, failed.message),
            None => summary,
        }
    }

    fn succeeded(&self) -> bool {
        self.failed_index.is_none()
    }
}
