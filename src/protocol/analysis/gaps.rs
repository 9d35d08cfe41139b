//! What an analysis response omits. Plain data, used on any thread.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;

use serde::{Serialize, Serializer};

use crate::util::format::{format_count, truncate_for_message};

/// A response names at most this many files of each list, and this many file types. The counts are exact.
const MAX_NAMED: usize = 32;
const MAX_NAMED_IN_MESSAGE: usize = 5;

/// Why a source file is missing from a response, in whole or in part.
pub enum Gap {
    /// The file's type, such as `.hs`, is not a supported language.
    Unsupported(String),
    /// The file could not be analyzed, for the given reason.
    Skipped(&'static str),
    SyntaxErrors,
}

/// The limit at which a response was truncated.
#[derive(Clone, Copy)]
pub enum Truncation {
    MessageSize,
    Memory,
}

/// Its fields are part of every analysis response, and are omitted when empty.
#[derive(Default, Serialize)]
pub struct AnalysisGaps {
    /// The number of source files in unsupported languages, by extension.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unsupported_files: BTreeMap<String, u64>,
    /// The number of files in supported languages that could not be analyzed, by extension.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub skipped_files: BTreeMap<String, u64>,
    /// The first skipped files, each with the reason.
    #[serde(skip)]
    pub skip_reasons: BTreeMap<String, &'static str>,
    /// The first files with syntax errors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partially_parsed_files: Vec<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub partially_parsed_count: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub unreadable_directory_count: u64,
    #[serde(rename = "truncated", skip_serializing_if = "Option::is_none", serialize_with = "serialize_as_true")]
    pub truncation: Option<Truncation>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn serialize_as_true<S: Serializer>(_: &Option<Truncation>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(true)
}

impl AnalysisGaps {
    /// Records the gap of `file`. A file that is named already is not counted again.
    pub fn add(&mut self, file: &str, gap: Gap) {
        match gap {
            Gap::Unsupported(file_type) => self.add_unsupported(&file_type, 1),
            Gap::Skipped(_) if self.skip_reasons.contains_key(file) => {}
            Gap::Skipped(reason) => {
                let extension = Path::new(file).extension().map(|extension| extension.to_string_lossy().to_lowercase());
                count_file_type(
                    &mut self.skipped_files,
                    &extension.map_or("script".into(), |name| format!(".{name}")),
                    1,
                );
                if self.skip_reasons.len() < MAX_NAMED {
                    self.skip_reasons.insert(file.to_owned(), reason);
                }
            }
            Gap::SyntaxErrors if self.partially_parsed_files.iter().any(|named| named == file) => {}
            Gap::SyntaxErrors => {
                self.partially_parsed_count += 1;
                if self.partially_parsed_files.len() < MAX_NAMED {
                    self.partially_parsed_files.push(truncate_for_message(file));
                }
            }
        }
    }

    pub fn add_unsupported(&mut self, file_type: &str, count: u64) {
        count_file_type(&mut self.unsupported_files, file_type, count);
    }

    /// Adds the files that `other` names, which comes from another scan of the same tree.
    pub fn add_named_files(&mut self, other: Self) {
        for (file, reason) in other.skip_reasons {
            self.add(&file, Gap::Skipped(reason));
        }
        for file in other.partially_parsed_files {
            self.add(&file, Gap::SyntaxErrors);
        }
    }
}

fn count_file_type(counts: &mut BTreeMap<String, u64>, file_type: &str, count: u64) {
    let has_capacity = counts.len() < MAX_NAMED || counts.contains_key(file_type);
    *counts.entry(if has_capacity { truncate_for_message(file_type) } else { "other".into() }).or_default() += count;
}

fn format_counts(counts: &BTreeMap<String, u64>) -> String {
    counts.iter().map(|(file_type, count)| format!("{count} {file_type}")).collect::<Vec<_>>().join(", ")
}

fn format_examples(examples: impl Iterator<Item = String>, total_count: u64) -> String {
    let examples: Vec<_> = examples.take(MAX_NAMED_IN_MESSAGE).collect();
    let ellipsis = if total_count > examples.len() as u64 { ", …" } else { "" };
    examples.join(", ") + ellipsis
}

/// Sentences to append to a response's message, each with a leading space.
impl Display for AnalysisGaps {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.unsupported_files.is_empty() {
            let files = format_count(self.unsupported_files.values().sum::<u64>(), "file");
            write!(
                formatter,
                " Did not analyze {files} in unsupported languages: {}.",
                format_counts(&self.unsupported_files)
            )?;
        }
        if !self.skipped_files.is_empty() {
            let count = self.skipped_files.values().sum();
            let reasons =
                self.skip_reasons.iter().map(|(file, reason)| format!("{} ({reason})", truncate_for_message(file)));
            let (files, extensions) = (format_count(count, "file"), format_counts(&self.skipped_files));
            write!(formatter, " Skipped {files} ({extensions}): {}.", format_examples(reasons, count))?;
        }
        if self.partially_parsed_count > 0 {
            let names = self.partially_parsed_files.iter().map(|file| truncate_for_message(file));
            let (files, examples) = (
                format_count(self.partially_parsed_count, "file"),
                format_examples(names, self.partially_parsed_count),
            );
            write!(formatter, " Parsed {files} only in part, around syntax errors: {examples}.")?;
        }
        if self.unreadable_directory_count > 0 {
            write!(formatter, " Could not read {}.", format_count(self.unreadable_directory_count, "directory"))?;
        }
        match self.truncation {
            Some(Truncation::MessageSize) => formatter.write_str(" The response is truncated at its size limit."),
            Some(Truncation::Memory) => {
                formatter.write_str(" The response is truncated by the memory budget, --max-memory-mb.")
            }
            None => Ok(()),
        }
    }
}
