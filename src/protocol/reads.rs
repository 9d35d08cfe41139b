//! Requests that read files and directories.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::search::SearchNotes;
use super::{Response, default_encoding, default_number, default_true};
use crate::util::format::format_count;

pub const DEFAULT_CHUNK_BYTES: u64 = 8192;

/// Read a text file: all of it, a line range, its head or tail, a byte range, or the lines that match a pattern.
#[derive(Deserialize, JsonSchema)]
pub struct ReadFile {
    /// The file: absolute, relative to the workspace, or starting with `~`.
    pub path: String,
    /// Which part to read.
    #[serde(default)]
    pub mode: ReadMode,
    /// A BOM overrides it.
    #[serde(default = "default_encoding")]
    pub encoding: String,
    /// Prefix each line with its number.
    #[serde(default = "default_true")]
    pub line_numbers: bool,
    /// Maximum characters to return, up to 1,000,000.
    #[serde(default = "default_number::<200_000>")]
    pub max_chars: u64,
    /// Maximum bytes to scan. `full` mode rejects a larger file.
    pub max_bytes_limit: Option<u64>,
    /// `range` and `grep`: maximum lines to scan.
    pub max_lines_limit: Option<u64>,
    /// `range`: the first line, 1-based.
    #[serde(default = "default_number::<1>")]
    pub start_line: u64,
    /// `range`: the last line. Default: end of file.
    pub end_line: Option<u64>,
    /// `head` and `tail`: the line count.
    pub num_lines: Option<u64>,
    /// `chunk`: the offset of the first byte.
    #[serde(default)]
    pub start_byte: u64,
    /// `chunk`: the byte count.
    #[serde(default = "default_number::<DEFAULT_CHUNK_BYTES>")]
    pub max_bytes: u64,
    /// `grep`: the text to find within a line.
    pub pattern: Option<String>,
    /// `grep`: `pattern` is a Python regex.
    #[serde(default = "default_true")]
    pub is_regex: bool,
    /// `grep`: match case.
    #[serde(default = "default_true")]
    pub case_sensitive: bool,
    /// `grep`: context lines before each match.
    #[serde(default = "default_number::<2>")]
    pub context_lines_before: u64,
    /// `grep`: context lines after each match.
    #[serde(default = "default_number::<2>")]
    pub context_lines_after: u64,
    /// `grep`: maximum matches to return.
    #[serde(default = "default_number::<100>")]
    pub max_matches: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReadMode {
    #[default]
    Full,
    Range,
    Head,
    Tail,
    Chunk,
    Grep,
}

/// The limit that truncated a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Limit {
    #[serde(rename = "max_bytes_limit_exceeded")]
    Bytes,
    #[serde(rename = "max_lines_limit_exceeded")]
    Lines,
    #[serde(rename = "max_matches_exceeded")]
    Matches,
    #[serde(rename = "max_chars_exceeded")]
    Chars,
    #[serde(rename = "max_files_exceeded")]
    Files,
    #[serde(rename = "max_total_bytes_exceeded")]
    TotalBytes,
    #[serde(rename = "max_matches_per_file_exceeded")]
    MatchesPerFile,
}

impl Limit {
    /// The request field that sets this limit.
    pub fn field(self) -> &'static str {
        match self {
            Self::Bytes => "max_bytes_limit",
            Self::Lines => "max_lines_limit",
            Self::Matches => "max_matches",
            Self::Chars => "max_chars",
            Self::Files => "max_files",
            Self::TotalBytes => "max_total_bytes",
            Self::MatchesPerFile => "max_matches_per_file",
        }
    }

    /// Returns the message suffix for a result that `limit` truncated, or an empty string for `None`.
    pub fn format_truncation_notice(limit: Option<Self>) -> String {
        limit.map_or_else(String::new, |limit| format!(" Truncated by {}.", limit.field()))
    }
}

#[derive(Serialize)]
pub struct FileText {
    pub path: String,
    pub encoding: String,
    pub mode: ReadMode,
    pub is_binary: bool,
    pub size_bytes: u64,
    pub truncated: bool,
    pub truncation_reason: Option<Limit>,
    #[serde(flatten)]
    pub view: View,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum View {
    Lines {
        #[serde(flatten)]
        lines: Lines,
        #[serde(flatten)]
        extent: Extent,
    },
    Chunk(Chunk),
    Grep(Grep),
}

#[derive(Serialize)]
pub struct Lines {
    pub total_lines: Option<u64>,
    pub returned_start_line: Option<u64>,
    pub returned_end_line: Option<u64>,
    pub out_of_range: bool,
    pub content: String,
}

/// The additional response fields of each mode that returns lines.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Extent {
    Full {
        /// The file has no LF, so each CR in `content` ends a line.
        #[serde(skip)]
        has_cr_line_endings: bool,
    },
    Range {
        requested_start_line: u64,
        requested_end_line: Option<u64>,
        #[serde(flatten)]
        scan: Scan,
    },
    Head {
        num_lines: u64,
        #[serde(flatten)]
        scan: Scan,
    },
    Tail {
        num_lines: u64,
        bytes_read: u64,
        line_numbers_applied: bool,
    },
}

/// How far a file was scanned.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Scan {
    pub processed_lines: u64,
    pub bytes_read: u64,
    /// The scan reached the end of the file before the requested range was complete.
    pub hit_eof: bool,
}

#[derive(Serialize)]
pub struct Chunk {
    pub start_byte: u64,
    pub end_byte: u64,
    pub returned_bytes: u64,
    /// The size of the content, which for a compressed file is not `size_bytes`.
    #[serde(skip)]
    pub total_bytes: u64,
    pub out_of_range: bool,
    pub content: String,
}

#[derive(Serialize)]
pub struct Grep {
    pub pattern: String,
    pub is_regex: bool,
    pub case_sensitive: bool,
    pub context_lines_before: u64,
    pub context_lines_after: u64,
    pub max_matches: u64,
    pub total_matches: u64,
    pub total_lines: Option<u64>,
    #[serde(flatten)]
    pub scan: Scan,
    pub matches: Vec<GrepMatch>,
    #[serde(skip)]
    pub notes: SearchNotes,
}

#[derive(Serialize)]
pub struct GrepMatch {
    pub line_number: u64,
    pub line_content: String,
    pub context_before: Vec<String>,
    pub context_after: Vec<String>,
}

impl Response for FileText {
    fn message(&self) -> String {
        let part = match &self.view {
            View::Lines { lines, .. } => {
                match (lines.returned_start_line, lines.returned_end_line, lines.total_lines) {
                    (Some(first), Some(last), _) if first <= last => format!("Read lines {first} to {last} of"),
                    (None, _, Some(total)) => {
                        format!("Read nothing: there are only {} in", format_count(total, "line"))
                    }
                    _ if lines.content.is_empty() => "Read no lines of".into(),
                    _ => "Read the last lines of".into(),
                }
            }
            View::Chunk(chunk) => format!("Read bytes {} to {} of", chunk.start_byte, chunk.end_byte),
            View::Grep(grep) => format!("Found {} in", format_count(grep.total_matches, "match")),
        };
        let notes = if let View::Grep(grep) = &self.view { &grep.notes } else { &SearchNotes::default() };
        format!("{part} {}.{}{notes}", self.path, Limit::format_truncation_notice(self.truncation_reason))
    }
}

/// Get a path's existence, type, size and timestamps.
#[derive(Deserialize, JsonSchema)]
pub struct StatFile {
    /// The file or directory. A symlink is followed.
    pub path: String,
}

#[derive(Default, Serialize)]
pub struct FileMetadata {
    pub path: String,
    pub exists: bool,
    pub is_file: bool,
    pub is_dir: bool,
    pub size: Option<u64>,
    pub mtime: Option<f64>,
    pub ctime: Option<f64>,
    /// Names a look-alike of a path that does not exist.
    #[serde(skip)]
    pub hint: Option<String>,
}

impl Response for FileMetadata {
    fn message(&self) -> String {
        match self.size {
            None if let Some(hint) = &self.hint => format!("{} does not exist. {hint}", self.path),
            None => format!("{} does not exist.", self.path),
            Some(_) if self.is_dir => format!("{} is a directory.", self.path),
            Some(size) if self.is_file => format!("{} is a file of {}.", self.path, format_count(size, "byte")),
            Some(_) => format!("{} is a pipe, socket or device.", self.path),
        }
    }
}

/// List a directory's entries, sorted by name.
#[derive(Deserialize, JsonSchema)]
pub struct ListDir {
    /// The directory.
    pub path: String,
    /// Also list subdirectories. Symlinks are not followed.
    #[serde(default)]
    pub recursive: bool,
    /// Maximum entries to return.
    #[serde(default = "default_number::<1000>")]
    pub max_entries: u64,
    /// Also list names that start with a dot.
    #[serde(default)]
    pub include_hidden: bool,
    /// Do not recurse into `.git` or directories that git ignores.
    #[serde(default)]
    pub respect_gitignore: bool,
}

#[derive(Serialize)]
pub struct Listing {
    pub path: String,
    pub truncated: bool,
    pub entries: Vec<ListEntry>,
}

#[derive(Serialize)]
pub struct ListEntry {
    pub path: String,
    pub name: String,
    pub is_file: bool,
    pub is_dir: bool,
    pub size: Option<u64>,
    /// Set only in a recursive listing with `respect_gitignore`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_ignored: bool,
    #[serde(skip)]
    pub is_symlink: bool,
}

impl Response for Listing {
    fn message(&self) -> String {
        let note = if self.truncated { " Truncated: raise max_entries, or list a subdirectory." } else { "" };
        format!("Listed {} of {}.{note}", format_count(self.entries.len(), "entry"), self.path)
    }
}
