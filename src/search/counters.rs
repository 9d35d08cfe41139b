//! What a tree search reports besides its matches. Used on search threads.
//!
//! Appending the counters of consecutive parts of a walk gives the counters of the whole walk, wherever it is split.

use std::collections::BTreeMap;
use std::path::Path;

use super::lines::ContentKind;
use crate::protocol::search::{PruneReason, PrunedDir, SkipReason, TreeMatches};

const MAX_EXTENSIONS: usize = 256;
pub const MAX_NAMED_SYMLINKS: usize = 5;

#[derive(Clone, Default)]
pub struct SearchCounters {
    pub files_scanned: u64,
    pub total_bytes_read: u64,
    skip_reasons: BTreeMap<SkipReason, u64>,
    pruned_directories: Vec<PrunedDir>,
    pruned_directory_count: u64,
    /// The file counts for the extensions that the default globs do not match. They are sorted by length and then
    /// bytewise, so that the shortest are kept at the bound.
    unmatched_extensions: Vec<(String, u64)>,
    directory_symlinks: Vec<String>,
    directory_symlink_count: u64,
    invalid_text_count: u64,
    unmarked_utf16_count: u64,
    warning: Option<String>,
}

#[derive(Clone, Copy)]
pub enum CountedEvent<'a> {
    ScannedFile(u64, ContentKind),
    SkippedFile(SkipReason),
    /// A file that the default globs do not match.
    UnmatchedExtension(&'a str),
    PrunedDirectory(&'a Path, PruneReason),
    DirectorySymlink(&'a Path),
    Warning(&'a str),
}

impl SearchCounters {
    pub fn record(&mut self, event: CountedEvent<'_>, max_pruned_dirs: usize) {
        match event {
            CountedEvent::ScannedFile(size, content) => self.add_scanned_file(size, content),
            CountedEvent::SkippedFile(reason) => self.add_skipped_file(reason),
            CountedEvent::UnmatchedExtension(extension) => self.add_unmatched_extension(extension, 1),
            CountedEvent::PrunedDirectory(path, reason) => {
                self.pruned_directory_count += 1;
                if self.pruned_directories.len() < max_pruned_dirs {
                    self.pruned_directories.push(PrunedDir { rel_path: path.to_string_lossy().into(), reason });
                }
            }
            CountedEvent::DirectorySymlink(path) => {
                self.directory_symlink_count += 1;
                if self.directory_symlinks.len() < MAX_NAMED_SYMLINKS {
                    self.directory_symlinks.push(path.to_string_lossy().into());
                }
            }
            CountedEvent::Warning(warning) => _ = self.warning.get_or_insert_with(|| warning.into()),
        }
    }

    pub fn add_scanned_file(&mut self, size: u64, content: ContentKind) {
        self.files_scanned += 1;
        self.total_bytes_read += size;
        self.invalid_text_count += u64::from(content == ContentKind::InvalidText);
        self.unmarked_utf16_count += u64::from(content == ContentKind::UnmarkedUtf16);
        match content {
            ContentKind::Binary | ContentKind::UnmarkedUtf16 => self.add_skipped_file(SkipReason::Binary),
            ContentKind::Text | ContentKind::InvalidText => {}
        }
    }

    pub fn add_skipped_file(&mut self, reason: SkipReason) {
        *self.skip_reasons.entry(reason).or_default() += 1;
    }

    fn add_unmatched_extension(&mut self, extension: &str, file_count: u64) {
        let counts = &mut self.unmatched_extensions;
        match counts.binary_search_by_key(&(extension.len(), extension), |(other, _)| (other.len(), other)) {
            Ok(index) => counts[index].1 += file_count,
            Err(index) => counts.insert(index, (extension.into(), file_count)),
        }
        counts.truncate(MAX_EXTENSIONS);
    }

    pub fn estimate_heap_bytes(&self) -> usize {
        const BYTES_PER_ITEM: usize = 96;
        let item_count = self.skip_reasons.len() + self.pruned_directories.len() + self.unmatched_extensions.len();
        (1 + item_count + self.directory_symlinks.len()) * BYTES_PER_ITEM
    }

    pub fn append(&mut self, later: &Self, max_pruned_dirs: usize) {
        self.files_scanned += later.files_scanned;
        self.total_bytes_read += later.total_bytes_read;
        self.pruned_directory_count += later.pruned_directory_count;
        self.directory_symlink_count += later.directory_symlink_count;
        self.invalid_text_count += later.invalid_text_count;
        self.unmarked_utf16_count += later.unmarked_utf16_count;
        for (&reason, file_count) in &later.skip_reasons {
            *self.skip_reasons.entry(reason).or_default() += file_count;
        }
        for (extension, file_count) in &later.unmatched_extensions {
            self.add_unmatched_extension(extension, *file_count);
        }
        extend_bounded(&mut self.pruned_directories, &later.pruned_directories, max_pruned_dirs);
        extend_bounded(&mut self.directory_symlinks, &later.directory_symlinks, MAX_NAMED_SYMLINKS);
        if self.warning.is_none() {
            self.warning.clone_from(&later.warning);
        }
    }

    /// `depends_on_encoding` is called only if a file has invalid bytes. It returns whether they could hide a match.
    pub fn write_to(self, response: &mut TreeMatches, depends_on_encoding: impl FnOnce() -> bool) {
        response.files_scanned = self.files_scanned;
        response.total_bytes_read = self.total_bytes_read;
        response.files_skipped = self.skip_reasons.values().sum();
        response.skip_reasons = self.skip_reasons;
        response.pruned_dirs_total = self.pruned_directory_count;
        response.pruned_dirs_truncated = self.pruned_directory_count > self.pruned_directories.len() as u64;
        response.pruned_dirs = self.pruned_directories;
        let notes = &mut response.notes;
        notes.unmatched_extensions = self.unmatched_extensions;
        notes.directory_symlinks = self.directory_symlinks;
        notes.directory_symlink_count = self.directory_symlink_count;
        notes.warning = self.warning;
        notes.undecoded_file_count = self.unmarked_utf16_count;
        if self.invalid_text_count > 0 && depends_on_encoding() {
            notes.undecoded_file_count += self.invalid_text_count;
        }
    }
}

fn extend_bounded<T: Clone>(items: &mut Vec<T>, later_items: &[T], max_length: usize) {
    items.extend(later_items.iter().take(max_length.saturating_sub(items.len())).cloned());
}
