//! `search_in_files`. All idle search threads search files in parallel, and the limits are applied in path order, so
//! that the response does not depend on scheduling.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kiwi_threads::Sink;
use rustix::fs::OFlags;

use super::Pattern;
use super::block_search::search_blocks;
use super::counters::SearchCounters;
use super::index::SearchIndex;
use super::lines::{ContentKind, FileSearchResult, LineSearch, OnMatchLimit, estimate_match_bytes};
use super::selection::{SelectedFile, Selection, SelectionStep};
use crate::cancel::CancellationToken;
use crate::error::{Error, IoContext};
use crate::fs::canonicalize::strip_root;
use crate::fs::ignore_unless_fd_exhausted;
use crate::fs::walk::into_batches;
use crate::protocol::json_len;
use crate::protocol::reads::Limit;
use crate::protocol::search::{SearchInFiles, SkipReason, TreeMatch, TreeMatches, source_globs};
use crate::text::{Codec, ScanLimits, TextError, TextReader};
use crate::workspace::RequestContext;

const FILES_PER_UNIT: usize = 8;

/// The state that the threads of one search share.
struct TreeSearch {
    request: SearchInFiles,
    cancel: CancellationToken,
    codec: Codec,
    root: PathBuf,
    max_payload_bytes: usize,
    /// The totals of all threads. Once either exceeds its limit, the units that have started contain the response.
    match_count: AtomicUsize,
    match_bytes: AtomicUsize,
}

enum FileOutcome {
    Skipped(SkipReason),
    /// The file was opened, and reading it failed.
    ReadFailed {
        size: u64,
    },
    NoMatch {
        size: u64,
        content: ContentKind,
    },
    Matches {
        size: u64,
        path: PathBuf,
        result: FileSearchResult,
    },
}

/// The result of a [`SelectionStep`].
type StepResult = Result<(SearchCounters, Option<FileOutcome>), Error>;

pub fn search_in_files(
    mut request: SearchInFiles,
    context: &RequestContext,
    index: &'static SearchIndex,
) -> Result<TreeMatches, Error> {
    if request.include_globs.is_empty() {
        request.include_globs = source_globs();
    }
    let root = context.scope.check_listable(&request.root_path)?;
    let pattern = Arc::new(Pattern::new(&request.query, request.is_regex, request.case_sensitive)?);
    let codec = Codec::from_label(&request.encoding)?;
    // The index has read the files as UTF-8.
    let index_query = if codec == Codec::UTF_8 { pattern.plan_index_query() } else { None };
    let selection = Selection::new(&request, &root, index_query.as_ref(), index, context)?;
    let response = TreeMatches {
        root_path: root.to_string(),
        query: request.query.clone(),
        is_regex: request.is_regex,
        case_sensitive: request.case_sensitive,
        include_globs: request.include_globs.clone(),
        exclude_globs: request.exclude_globs.clone(),
        include_hidden: request.include_hidden,
        exclude_dir_names: request.exclude_dir_names.clone(),
        ..TreeMatches::default()
    };
    let search = Arc::new(TreeSearch {
        codec,
        request,
        cancel: context.cancel.clone(),
        root: root.as_ref().to_owned(),
        max_payload_bytes: context.get_max_payload_bytes(),
        match_count: 0.into(),
        match_bytes: 0.into(),
    });
    let units = into_batches(selection, FILES_PER_UNIT, |step| Some(&step.as_ref().ok()?.file.as_ref()?.entry));
    let units = units.take_while({
        let search = search.clone();
        move |_| search.needs_more_files()
    });
    let create_worker = {
        let (search, pattern) = (search.clone(), pattern.clone());
        move || {
            let (search, pattern) = (search.clone(), Pattern::clone(&pattern));
            move |unit| search.search_unit(unit, &pattern)
        }
    };
    let collector = Collector { search, response, counters: SearchCounters::default(), response_bytes: 0, error: None };
    let Collector { mut response, counters, error, .. } = context.pool.fan_out(units, create_worker, collector);
    context.cancel.check()?;
    if let Some(error) = error {
        return Err(error);
    }
    counters.write_to(&mut response, || pattern.depends_on_encoding());
    response.notes.pattern_hint = pattern.get_hint(response.total_matches);
    Ok(response)
}

impl TreeSearch {
    fn needs_more_files(&self) -> bool {
        !self.exceeds_limits(self.match_count.load(Ordering::Relaxed), self.match_bytes.load(Ordering::Relaxed))
    }

    fn exceeds_limits(&self, match_count: usize, match_bytes: usize) -> bool {
        match_count as u64 > self.request.max_matches || match_bytes > self.max_payload_bytes
    }

    fn search_unit(&self, unit: Vec<Result<SelectionStep, Error>>, pattern: &Pattern) -> Vec<StepResult> {
        let (mut match_count, mut match_bytes, mut results) = (0, 0, Vec::with_capacity(unit.len()));
        for step in unit {
            if let Ok((_, Some(FileOutcome::Matches { result, .. }))) = results.push_mut(self.run_step(step, pattern)) {
                match_count += result.matches.len();
                match_bytes += result.matches.iter().map(estimate_match_bytes).sum::<usize>();
            }
            if self.exceeds_limits(match_count, match_bytes) {
                break;
            }
        }
        self.match_count.fetch_add(match_count, Ordering::Relaxed);
        self.match_bytes.fetch_add(match_bytes, Ordering::Relaxed);
        results
    }

    fn run_step(&self, step: Result<SelectionStep, Error>, pattern: &Pattern) -> StepResult {
        let SelectionStep { counters, file } = step?;
        let Some(file) = file else { return Ok((counters, None)) };
        Ok((counters, Some(self.search_file(&file, pattern)?)))
    }

    fn search_file(&self, selected: &SelectedFile, pattern: &Pattern) -> Result<FileOutcome, Error> {
        let opened = match &selected.symlink_target {
            Some(target) => target.open_file(),
            None => match selected.entry.open_file(OFlags::RDONLY) {
                Ok(opened) => Ok(opened),
                Err(error) => Err(error).with_path_context("read", selected.entry.path()),
            },
        };
        let Some((file, stat)) = ignore_unless_fd_exhausted(opened)? else {
            return Ok(FileOutcome::Skipped(SkipReason::ReadFailed));
        };
        let size = stat.st_size as u64;
        if size > self.request.max_file_size_bytes {
            return Ok(FileOutcome::Skipped(SkipReason::TooLarge));
        }
        let search = LineSearch {
            pattern,
            lines_before: self.request.context_lines as usize,
            lines_after: self.request.context_lines as usize,
            max_matches: self.request.max_matches_per_file.min(self.request.max_matches + 1) as usize,
            max_bytes: self.max_payload_bytes,
            on_match_limit: OnMatchLimit::ClassifyContent,
            limits: ScanLimits::default(),
            cancel: &self.cancel,
        };
        let run_search = || {
            if let Some((indexed_file, blocks)) = &selected.candidate_blocks
                && indexed_file.size == size
                && let Some(result) = search_blocks(&search, &file, blocks)?
            {
                return Ok(FileSearchResult { content: indexed_file.content, ..result });
            }
            search.run(TextReader::new(&file, size, self.codec)?)
        };
        Ok(match run_search() {
            Ok(result) if result.match_count == 0 => FileOutcome::NoMatch { size, content: result.content },
            Ok(result) => FileOutcome::Matches { size, path: selected.entry.path(), result },
            Err(TextError::HasNul | TextError::Undecodable(_)) => {
                FileOutcome::NoMatch { size, content: ContentKind::for_file_with_nul(&file) }
            }
            Err(TextError::Io(_)) => FileOutcome::ReadFailed { size },
            Err(TextError::Stopped(error)) => return Err(error),
        })
    }
}

/// Receives the results in path order, and applies the limits.
struct Collector {
    search: Arc<TreeSearch>,
    response: TreeMatches,
    counters: SearchCounters,
    response_bytes: usize,
    error: Option<Error>,
}

impl Sink<Vec<StepResult>> for Collector {
    fn accept(&mut self, results: Vec<StepResult>) -> ControlFlow<()> {
        for result in results {
            match result {
                Ok((counters, outcome)) => {
                    self.counters.append(&counters, self.search.request.max_pruned_dirs as usize);
                    if let Some(outcome) = outcome {
                        self.add_file(outcome)?;
                    }
                }
                Err(error) => {
                    self.error = Some(error);
                    return ControlFlow::Break(());
                }
            }
        }
        ControlFlow::Continue(())
    }
}

impl Collector {
    /// Marks the response as truncated. Only the limit per file lets the search continue.
    fn truncate(&mut self, limit: Limit) -> ControlFlow<()> {
        self.response.truncated = true;
        self.response.truncation_reason = Some(limit);
        if limit == Limit::MatchesPerFile { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn add_file(&mut self, outcome: FileOutcome) -> ControlFlow<()> {
        match outcome {
            FileOutcome::Skipped(reason) => self.counters.add_skipped_file(reason),
            FileOutcome::ReadFailed { size } => {
                self.count_scanned_file(size, ContentKind::Text)?;
                self.counters.add_skipped_file(SkipReason::ReadFailed);
            }
            FileOutcome::NoMatch { size, content } => self.count_scanned_file(size, content)?,
            FileOutcome::Matches { size, path, result } => {
                self.count_scanned_file(size, result.content)?;
                self.add_matches(&path, result)?;
            }
        }
        ControlFlow::Continue(())
    }

    fn count_scanned_file(&mut self, size: u64, content: ContentKind) -> ControlFlow<()> {
        if self.counters.files_scanned >= self.search.request.max_files {
            return self.truncate(Limit::Files);
        }
        if self.counters.total_bytes_read + size > self.search.request.max_total_bytes {
            return self.truncate(Limit::TotalBytes);
        }
        self.counters.add_scanned_file(size, content);
        ControlFlow::Continue(())
    }

    fn add_matches(&mut self, path: &Path, result: FileSearchResult) -> ControlFlow<()> {
        let relative_path = strip_root(path, &self.search.root).unwrap_or(path).to_string_lossy();
        let path = path.to_string_lossy();
        let is_truncated = result.is_truncated();
        let is_at_file_limit = result.matches.len() as u64 == self.search.request.max_matches_per_file;
        let path_bytes = 2 * json_len(&path);
        for line_match in result.matches {
            self.response_bytes += path_bytes + estimate_match_bytes(&line_match);
            if self.response.total_matches == self.search.request.max_matches
                || self.response_bytes > self.search.max_payload_bytes
            {
                return self.truncate(Limit::Matches);
            }
            self.response.total_matches += 1;
            let (path, rel_path) = (path.to_string(), relative_path.to_string());
            self.response.matches.push(TreeMatch { path, rel_path, line_match });
        }
        if is_truncated {
            return self.truncate(if is_at_file_limit { Limit::MatchesPerFile } else { Limit::Matches });
        }
        ControlFlow::Continue(())
    }
}
