//! Search requests.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reads::Limit;
use super::{Response, default_encoding, default_number, default_true};
use crate::util::format::{format_count, truncate_for_message};

/// Find lines of one file that match a literal or a regex.
#[derive(Deserialize, JsonSchema)]
pub struct SearchInFile {
    /// The file.
    pub path: String,
    /// Matched within one line.
    pub query: String,
    /// `query` is a Python regex.
    #[serde(default)]
    pub is_regex: bool,
    /// Match case.
    #[serde(default)]
    pub case_sensitive: bool,
    /// Maximum matches.
    #[serde(default = "default_number::<200>")]
    pub max_matches: u64,
    /// Lines around a match.
    #[serde(default)]
    pub context_lines: u64,
    /// Unless it has a BOM.
    #[serde(default = "default_encoding")]
    pub encoding: String,
}

#[derive(Serialize)]
pub struct LineMatch {
    pub line_number: u64,
    pub line: String,
    pub before: Vec<String>,
    pub after: Vec<String>,
}

#[derive(Serialize)]
pub struct FileMatches {
    pub path: String,
    pub total_matches: u64,
    pub truncated: bool,
    pub matches: Vec<LineMatch>,
    #[serde(skip)]
    pub notes: SearchNotes,
}

impl Response for FileMatches {
    fn message(&self) -> String {
        let note = Limit::format_truncation_notice(self.truncated.then_some(Limit::Matches));
        format!("Found {} in {}.{note}{}", format_count(self.total_matches, "match"), self.path, self.notes)
    }
}

/// Find lines that match a literal or a regex in a directory tree.
#[derive(Deserialize, JsonSchema)]
pub struct SearchInFiles {
    /// The directory.
    pub root_path: String,
    /// Matched within one line.
    pub query: String,
    /// `query` is a Python regex.
    #[serde(default)]
    pub is_regex: bool,
    /// Match case.
    #[serde(default)]
    pub case_sensitive: bool,
    /// For files without a BOM.
    #[serde(default = "default_encoding")]
    pub encoding: String,
    /// Files to search, by name or, with a `/`, by relative path.
    #[serde(default = "source_globs")]
    pub include_globs: Vec<String>,
    /// Files to skip.
    #[serde(default)]
    pub exclude_globs: Vec<String>,
    /// Include dotfiles.
    #[serde(default)]
    pub include_hidden: bool,
    /// Directories to skip.
    #[serde(default = "default_excluded_directories")]
    pub exclude_dir_names: Vec<String>,
    /// Skip what git ignores.
    #[serde(default)]
    pub respect_gitignore: bool,
    /// Lines around a match.
    #[serde(default = "default_number::<2>")]
    pub context_lines: u64,
    /// Maximum matches.
    #[serde(default = "default_number::<200>")]
    pub max_matches: u64,
    /// Maximum per file.
    #[serde(default = "default_number::<50>")]
    pub max_matches_per_file: u64,
    /// Maximum files.
    #[serde(default = "default_number::<2_000>")]
    pub max_files: u64,
    /// Skip larger files.
    #[serde(default = "default_number::<2_000_000>")]
    pub max_file_size_bytes: u64,
    /// Maximum bytes read.
    #[serde(default = "default_number::<50_000_000>")]
    pub max_total_bytes: u64,
    /// Skipped directories to name.
    #[serde(default = "default_number::<200>")]
    pub max_pruned_dirs: u64,
}

pub fn source_globs() -> Vec<String> {
    "py ts js md rs go c h cpp cc cxx hpp hh hxx".split(' ').map(|extension| format!("*.{extension}")).collect()
}

fn default_excluded_directories() -> Vec<String> {
    let names =
        ".git .venv __pycache__ node_modules dist build out target coverage .pytest_cache .mypy_cache .ruff_cache .tox";
    names.split(' ').map(String::from).collect()
}

#[derive(Default, Serialize)]
pub struct TreeMatches {
    pub root_path: String,
    pub query: String,
    pub is_regex: bool,
    pub case_sensitive: bool,
    pub include_globs: Vec<String>,
    pub exclude_globs: Vec<String>,
    pub include_hidden: bool,
    pub exclude_dir_names: Vec<String>,
    pub total_matches: u64,
    pub files_scanned: u64,
    pub total_bytes_read: u64,
    pub files_skipped: u64,
    pub skip_reasons: BTreeMap<SkipReason, u64>,
    pub pruned_dirs: Vec<PrunedDir>,
    pub pruned_dirs_total: u64,
    pub pruned_dirs_truncated: bool,
    pub truncated: bool,
    pub truncation_reason: Option<Limit>,
    pub matches: Vec<TreeMatch>,
    #[serde(skip)]
    pub notes: SearchNotes,
}

#[derive(Serialize)]
pub struct TreeMatch {
    pub path: String,
    pub rel_path: String,
    #[serde(flatten)]
    pub line_match: LineMatch,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipReason {
    Hidden,
    Excluded,
    OutsideAllowed,
    StatFailed,
    TooLarge,
    ReadFailed,
    Binary,
}

#[derive(Clone, Serialize)]
pub struct PrunedDir {
    pub rel_path: String,
    pub reason: PruneReason,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PruneReason {
    Hidden,
    ExcludedDirNames,
    Gitignore,
    ReadFailed,
}

impl Response for TreeMatches {
    fn message(&self) -> String {
        format!(
            "Found {} for \"{}\" in {} below {}.{}{}",
            format_count(self.total_matches, "match"),
            truncate_for_message(&self.query),
            format_count(self.files_scanned, "file"),
            self.root_path,
            Limit::format_truncation_notice(self.truncation_reason),
            self.notes,
        )
    }
}

/// Find files by glob.
#[derive(Deserialize, JsonSchema)]
pub struct FindFiles {
    /// For names (`*.rs`), or paths if it has a `/` (`src/**/*.ts`).
    pub pattern: String,
    /// The directory.
    #[serde(default = "get_workspace_path")]
    pub root_path: String,
    /// Maximum paths.
    #[serde(default = "default_number::<200>")]
    pub max_results: u64,
    /// Skip what git ignores.
    #[serde(default = "default_true")]
    pub respect_gitignore: bool,
}

fn get_workspace_path() -> String {
    ".".into()
}

#[derive(Default, Serialize)]
pub struct FoundFiles {
    pub root_path: String,
    pub pattern: String,
    pub paths: Vec<String>,
    pub truncated: bool,
    #[serde(skip)]
    pub ignored_match_count: u64,
    #[serde(skip)]
    pub ignored_directory_count: u64,
    #[serde(skip)]
    pub unreadable_directory_count: u64,
    #[serde(skip)]
    pub notes: SearchNotes,
}

impl Response for FoundFiles {
    fn message(&self) -> String {
        let (files, pattern) = (format_count(self.paths.len(), "file"), truncate_for_message(&self.pattern));
        let mut message = format!("Found {files} for \"{pattern}\" below {}.", self.root_path);
        if self.truncated {
            message += " Truncated: narrow the pattern, or raise max_results.";
        }
        if self.unreadable_directory_count > 0 {
            message += &format!(" Skipped {}.", format_count(self.unreadable_directory_count, "unreadable directory"));
        }
        if self.paths.is_empty() && self.ignored_match_count + self.ignored_directory_count > 0 {
            message += &format!(
                " Git ignores {} and {}: set respect_gitignore to false to include them.",
                format_count(self.ignored_match_count, "matching file"),
                format_count(self.ignored_directory_count, "directory"),
            );
        }
        format!("{message}{}", self.notes)
    }
}

/// The reasons why a search may have missed a match. They are displayed as sentences to append to its message.
#[derive(Default)]
pub struct SearchNotes {
    pub pattern_hint: Option<&'static str>,
    /// The number of files whose undecodable bytes could hide a match.
    pub undecoded_file_count: u64,
    /// The number of files that the default globs do not match, by extension.
    pub unmatched_extensions: Vec<(String, u64)>,
    /// The first few symlinks to directories, which are not followed.
    pub directory_symlinks: Vec<String>,
    pub directory_symlink_count: u64,
    pub warning: Option<String>,
}

impl fmt::Display for SearchNotes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for sentence in self.pattern_hint.into_iter().chain(self.warning.as_deref()) {
            write!(formatter, " {sentence}")?;
        }
        if self.undecoded_file_count > 0 {
            let files = format_count(self.undecoded_file_count, "file");
            write!(
                formatter,
                " {files} did not decode and could hide a match: set `encoding`, such as latin-1, shift_jis or utf-16le."
            )?;
        }
        if self.directory_symlink_count > 0 {
            let names: Vec<_> = self.directory_symlinks.iter().map(|path| format!("{path:?}")).collect();
            let ellipsis = if self.directory_symlink_count > names.len() as u64 { ", …" } else { "" };
            let directories = format_count(self.directory_symlink_count, "symlinked directory");
            write!(formatter, " Skipped {directories} ({}{ellipsis}): pass one as root_path.", names.join(", "))?;
        }
        if !self.unmatched_extensions.is_empty() {
            let mut by_frequency: Vec<_> = self.unmatched_extensions.iter().collect();
            by_frequency.sort_by_key(|(extension, file_count)| (Reverse(file_count), extension));
            let globs: Vec<_> =
                by_frequency.iter().take(5).map(|(extension, count)| format!("*.{extension} ({count})")).collect();
            write!(formatter, " Not searched, since include_globs does not match them: {}.", globs.join(", "))?;
        }
        Ok(())
    }
}
