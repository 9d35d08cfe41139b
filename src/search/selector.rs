//! Applies the file selection parameters of `search_in_files` to one entry. Does no I/O, and runs on search threads.

use std::ffi::OsStr;
use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::counters::CountedEvent;
use crate::error::Error;
use crate::fs::walk::is_hidden_name;
use crate::protocol::search::{PruneReason, SearchInFiles, SkipReason, source_globs};
use crate::util::format::truncate_for_message;
use crate::workspace::TreeWalk;

/// An entry as the selector sees it.
#[derive(Clone, Copy)]
pub struct SelectorEntry<'a> {
    /// Relative to the root of the search.
    path: &'a Path,
    name: &'a OsStr,
    is_ignored: bool,
}

impl<'a> SelectorEntry<'a> {
    pub fn new(walk: &'a TreeWalk) -> Self {
        Self { path: walk.path(), name: walk.name(), is_ignored: walk.is_ignored() }
    }
}

pub struct Selector {
    include: Globs,
    exclude: Globs,
    uses_default_globs: bool,
    includes_hidden: bool,
    excluded_directory_names: Vec<String>,
}

impl Selector {
    pub fn new(request: &SearchInFiles) -> Result<Self, Error> {
        Ok(Self {
            include: Globs::new("include_globs", &request.include_globs)?,
            exclude: Globs::new("exclude_globs", &request.exclude_globs)?,
            uses_default_globs: request.include_globs == source_globs(),
            includes_hidden: request.include_hidden,
            excluded_directory_names: request.exclude_dir_names.clone(),
        })
    }

    /// Returns whether to search an entry that is no directory. If not, may pass the reason to `record`.
    pub fn select_file(&self, entry: SelectorEntry<'_>, record: impl FnOnce(CountedEvent<'_>)) -> bool {
        if !self.includes_hidden && is_hidden_name(entry.name) {
            record(CountedEvent::SkippedFile(SkipReason::Hidden));
        } else if !self.include.matches(entry) {
            if self.uses_default_globs
                && let Some(extension) = Path::new(entry.name).extension()
            {
                record(CountedEvent::UnmatchedExtension(&extension.to_string_lossy()));
            }
        } else if entry.is_ignored || self.exclude.matches(entry) {
            record(CountedEvent::SkippedFile(SkipReason::Excluded));
        } else {
            return true;
        }
        false
    }

    /// Returns why the search would not enter `entry` as a directory.
    pub fn find_prune_reason(&self, entry: SelectorEntry<'_>) -> Option<PruneReason> {
        if !self.includes_hidden && is_hidden_name(entry.name) {
            return Some(PruneReason::Hidden);
        }
        if self.excluded_directory_names.iter().any(|name| entry.name == name.as_str()) {
            return Some(PruneReason::ExcludedDirNames);
        }
        entry.is_ignored.then_some(PruneReason::Gitignore)
    }
}

/// A glob with a slash applies to the relative path, and any other to the name.
struct Globs {
    name_globs: GlobSet,
    path_globs: GlobSet,
    matches_all: bool,
}

impl Globs {
    fn new(parameter: &str, globs: &[String]) -> Result<Self, Error> {
        let to_error = |error| describe_glob_error(parameter, &error);
        let matches_all = globs.iter().any(|glob| glob == "*");
        let (mut name_globs, mut path_globs) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        for text in globs.iter().filter(|_| !matches_all) {
            let builder = if text.contains('/') { &mut path_globs } else { &mut name_globs };
            builder.add(create_glob_builder(text).build().map_err(to_error)?);
        }
        let (name_globs, path_globs) = (name_globs.build().map_err(to_error)?, path_globs.build().map_err(to_error)?);
        Ok(Self { name_globs, path_globs, matches_all })
    }

    fn matches(&self, entry: SelectorEntry<'_>) -> bool {
        self.matches_all
            || !self.name_globs.is_empty() && self.name_globs.is_match(entry.name)
            || !self.path_globs.is_empty() && self.path_globs.is_match(entry.path)
    }
}

/// Returns a builder for the glob syntax of all requests.
pub fn create_glob_builder(glob: &str) -> GlobBuilder<'_> {
    let mut builder = GlobBuilder::new(glob.trim_prefix("./"));
    builder.empty_alternates(true).allow_unclosed_class(true);
    builder
}

pub fn describe_glob_error(parameter: &str, error: &globset::Error) -> Error {
    Error::new(format!("Invalid glob in `{parameter}`: {}.", truncate_for_message(&error.to_string())))
}
