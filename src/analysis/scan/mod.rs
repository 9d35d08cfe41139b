//! Analyzes the source files below a root in parallel, and yields the results in path order.
//!
//! The thread that serves the request consumes the results. Idle threads of the search pool help to produce them, one
//! file at a time, and leave as soon as a search is queued. Results are produced in batches, which bounds their memory.

mod selector;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kiwi_threads::Sink;
use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags};
pub use selector::SourceFilter;
use selector::{SelectedEntry, Selector, Task};

use super::context::AnalysisContext;
use super::facts::{Facts, ParseExtent};
use super::file_types::{FileClass, classify_interpreter};
use super::languages::parse_shebang;
use super::loader::{load_versioned_facts, unwrap_outcome};
use super::source::{Source, display_path, read_head};
use super::walk::SourceWalk;
use super::word_filter::WordFilter;
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::canonicalize::strip_root;
use crate::fs::{get_file_type, ignore_unless_fd_exhausted};
use crate::protocol::analysis::{AnalysisGaps, Gap};
use crate::util::memory;
use crate::workspace::CheckedPath;

const MAX_BATCH_ENTRIES: usize = 4096;
/// Of the source files that have facts.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// A directory or a regular file, or a symlink to one within the scope.
pub struct ScannedEntry {
    pub path: PathBuf,
    pub depth: usize,
    pub is_directory: bool,
    /// `None` unless the filter selects the file and it can be parsed.
    pub facts: Option<Arc<Facts>>,
    /// The content from which `facts` came. It is always present if the filter has words.
    pub source: Option<Source>,
}

type Extractor<R> = Box<dyn Fn(ScannedEntry, &AnalysisContext) -> Result<Option<R>, Error> + Send + Sync>;

pub struct Scan<R> {
    shared: Arc<SharedScan<R>>,
    root: CheckedPath,
    batch: std::vec::IntoIter<R>,
    is_finished: bool,
    gaps: AnalysisGaps,
}

struct SharedScan<R> {
    context: AnalysisContext,
    selector: Mutex<Selector>,
    filter: SourceFilter,
    extract: Extractor<R>,
    /// Whether `extract` is also called for the entries without facts.
    extracts_all_entries: bool,
    batch_bytes: AtomicUsize,
}

struct EntryOutcome<R> {
    result: Option<R>,
    gap: Option<(PathBuf, Gap)>,
}

struct Batch<R> {
    results: Vec<R>,
    gaps: Vec<(PathBuf, Gap)>,
    entry_count: usize,
    error: Option<Error>,
}

impl<R> Sink<Result<EntryOutcome<R>, Error>> for Batch<R> {
    const KEEPS_ALL: bool = true;

    fn accept(&mut self, outcome: Result<EntryOutcome<R>, Error>) -> ControlFlow<()> {
        match outcome {
            Ok(EntryOutcome { result, gap }) => {
                self.results.extend(result);
                self.gaps.extend(gap);
                self.entry_count += 1;
                ControlFlow::Continue(())
            }
            Err(error) => {
                self.error = Some(error);
                ControlFlow::Break(())
            }
        }
    }
}

impl<R: Send + 'static> Scan<R> {
    /// Calls `extract`, on any thread, for each file below `root` that `filter` selects.
    pub fn start(
        context: &AnalysisContext,
        root: &CheckedPath,
        filter: SourceFilter,
        extract: impl Fn(ScannedEntry, &AnalysisContext) -> Result<Option<R>, Error> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let query = filter.words.as_ref().and_then(WordFilter::plan_query);
        Ok(Self::new(context, root, SourceWalk::new(context, root, query.as_ref())?, filter, Box::new(extract), false))
    }

    /// Like [`Scan::start`], for every visible entry down to `max_depth`, whether or not it is a source file.
    pub fn start_listing(
        context: &AnalysisContext,
        root: &CheckedPath,
        max_depth: usize,
        extract: impl Fn(ScannedEntry, &AnalysisContext) -> Result<Option<R>, Error> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (walk, filter) =
            (SourceWalk::with_max_depth(context, root, max_depth)?, SourceFilter::for_all_files(ParseExtent::Whole));
        Ok(Self::new(context, root, walk, filter, Box::new(extract), true))
    }

    fn new(
        context: &AnalysisContext,
        root: &CheckedPath,
        walk: SourceWalk,
        filter: SourceFilter,
        extract: Extractor<R>,
        extracts_all_entries: bool,
    ) -> Self {
        let selector = Mutex::new(Selector::new(walk, extracts_all_entries));
        let (context, batch_bytes) = (context.clone(), AtomicUsize::new(0));
        Self {
            shared: Arc::new(SharedScan { context, selector, filter, extract, extracts_all_entries, batch_bytes }),
            root: root.clone(),
            batch: Vec::new().into_iter(),
            is_finished: false,
            gaps: AnalysisGaps::default(),
        }
    }

    pub fn next_result(&mut self) -> Result<Option<R>, Error> {
        self.shared.context.check_deadline()?;
        while self.batch.as_slice().is_empty() && !self.is_finished {
            self.produce_batch()?;
        }
        Ok(self.batch.next())
    }

    fn produce_batch(&mut self) -> Result<(), Error> {
        let max_bytes = MAX_BATCH_BYTES.min(memory::get_limit() / 32);
        let shared = self.shared.clone();
        shared.batch_bytes.store(0, Ordering::Relaxed);
        let entries = std::iter::from_fn(move || {
            if shared.batch_bytes.load(Ordering::Relaxed) > max_bytes {
                return None;
            }
            shared.selector.lock().next_entry(&shared.context, &shared.filter).transpose()
        });
        let shared = self.shared.clone();
        let create_worker = move || {
            let shared = shared.clone();
            move |entry: Result<SelectedEntry, Error>| shared.process_entry(entry?)
        };
        let empty_batch = Batch { results: Vec::new(), gaps: Vec::new(), entry_count: 0, error: None };
        let batch = self.shared.context.pool.fan_out(entries.take(MAX_BATCH_ENTRIES), create_worker, empty_batch);
        if let Some(error) = batch.error {
            return Err(error);
        }
        for (path, gap) in batch.gaps {
            self.gaps.add(&display_relative_path(&path, &self.root), gap);
        }
        self.is_finished = batch.entry_count == 0;
        self.batch = batch.results.into_iter();
        Ok(())
    }

    /// Returns what the scan could not analyze so far.
    pub fn into_gaps(mut self) -> AnalysisGaps {
        let selector = self.shared.selector.lock();
        for (file_type, &count) in &selector.unsupported_counts {
            self.gaps.add_unsupported(file_type, count);
        }
        AnalysisGaps { unreadable_directory_count: selector.walk.unreadable_directory_count, ..self.gaps }
    }
}

impl<R> SharedScan<R> {
    fn process_entry(&self, entry: SelectedEntry) -> Result<EntryOutcome<R>, Error> {
        self.context.check_deadline()?;
        let SelectedEntry { path, depth, kind, task } = entry;
        let mut outcome = EntryOutcome { result: None, gap: None };
        let target_kind = if kind == FileType::Symlink { self.get_target_type(&path)? } else { kind };
        if !matches!(target_kind, FileType::Directory | FileType::RegularFile) {
            return Ok(outcome);
        }
        let is_directory = target_kind == FileType::Directory;
        let mut scanned = ScannedEntry { path, depth, is_directory, facts: None, source: None };
        let mut gap = None;
        if !is_directory {
            gap = self.run_task(task, kind, &mut scanned).or_else(|error| to_gap(&self.context, error).map(Some))?;
        }
        if let Some(facts) = &scanned.facts {
            let source_bytes = scanned.source.as_ref().map_or(0, |source| source.bytes.len());
            self.batch_bytes.fetch_add(source_bytes.max(facts.heap_size()), Ordering::Relaxed);
            gap = facts.declarations.has_syntax_errors.then_some(Gap::SyntaxErrors);
        }
        outcome.gap = gap.map(|gap| (scanned.path.clone(), gap));
        if scanned.facts.is_some() || self.extracts_all_entries {
            outcome.result = (self.extract)(scanned, &self.context)?;
        }
        Ok(outcome)
    }

    /// Returns [`FileType::Unknown`] if the target of the symlink `path` is missing or outside the scope.
    fn get_target_type(&self, path: &Path) -> Result<FileType, Error> {
        let stat = self.context.scope.check_readable(path).and_then(|target| target.stat());
        Ok(ignore_unless_fd_exhausted(stat)?.flatten().map_or(FileType::Unknown, |stat| get_file_type(&stat)))
    }

    /// Stores the facts and the source of a file in `scanned`, if the filter selects it.
    fn run_task(&self, task: Task, kind: FileType, scanned: &mut ScannedEntry) -> Result<Option<Gap>, Error> {
        let path = &scanned.path;
        let (entry, mut class, version) = match task {
            Task::List => return Ok(None),
            Task::Reuse(outcome) => {
                scanned.facts = Some(unwrap_outcome(outcome, path)?);
                return Ok(None);
            }
            Task::Read { class: FileClass::Unsupported(file_type), .. } => {
                return Ok(Some(Gap::Unsupported(file_type.to_string())));
            }
            Task::Read { entry, class, version } => (entry, class, version),
        };
        let opened = match kind {
            FileType::Symlink => self.context.scope.check_readable(path).and_then(|target| target.open_file()),
            _ => entry.and_then(|entry| entry.open_file(OFlags::RDONLY).with_path_context("read", path)),
        };
        let (file, stat) = if let FileClass::PossibleScript = class {
            // An unreadable file without an extension is not known to be a source file.
            let Some(opened) = ignore_unless_fd_exhausted(opened)? else { return Ok(None) };
            let head = read_head(&opened.0, path)?;
            class = classify_interpreter(parse_shebang(&head));
            if let Some(version) = version {
                self.context.fact_cache.set_interpreter(version, parse_shebang(&head));
            }
            opened
        } else {
            opened?
        };
        let dialect = match class {
            FileClass::Supported(dialect) if self.filter.accepts(dialect) => dialect,
            FileClass::Unsupported(file_type) => return Ok(Some(Gap::Unsupported(file_type.to_string()))),
            _ => return Ok(None),
        };
        // A file that is too large to parse is no gap if it lacks the words.
        if let Some(words) = &self.filter.words
            && Source::is_too_large(&stat)
            && !words.may_match_file(&file, &self.context)?
        {
            return Ok(None);
        }
        let source = Source::read((file, stat), path.clone())?;
        if self.filter.words.as_ref().is_none_or(|words| words.may_match(&source.bytes)) {
            scanned.facts = Some(load_versioned_facts(&self.context, &source, version, dialect, self.filter.extent)?);
            scanned.source = Some(source);
        }
        Ok(None)
    }
}

/// Converts the error of one file to a gap, unless it must end the request.
pub fn to_gap(context: &AnalysisContext, error: Error) -> Result<Gap, Error> {
    context.check_deadline()?;
    Ok(Gap::Skipped(match error.kind {
        ErrorKind::FdExhausted => return Err(error),
        ErrorKind::LimitExceeded if error.detail.is_some() => "too large",
        ErrorKind::LimitExceeded => "needs more memory than --max-memory-mb allows",
        ErrorKind::TimedOut => "too slow to parse",
        ErrorKind::NotText => "binary",
        _ => "unreadable",
    }))
}

/// Returns `file` relative to `root`, or `None` if it is outside. A root that is a file is displayed by its name.
pub fn strip_root_for_display(file: &Path, root: &CheckedPath) -> Option<String> {
    let relative_path = strip_root(file, root.as_ref())?;
    Some(display_path(if relative_path.as_os_str().is_empty() { file.file_name()?.as_ref() } else { relative_path }))
}

/// Like [`strip_root_for_display`], but a file outside `root` keeps its absolute path.
pub fn display_relative_path(file: &Path, root: &CheckedPath) -> String {
    strip_root_for_display(file, root).unwrap_or_else(|| display_path(file))
}
