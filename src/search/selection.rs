//! Walks the tree of `search_in_files` in path order, and yields the files to open. A file or a directory in which the
//! index rules out a match is counted as if it had been searched. Runs on one search thread at a time.

use std::sync::Arc;

use rustix::fs::FileType;

use super::counters::{CountedEvent, SearchCounters};
use super::index::{Block, GramQuery, IndexedFile, IndexedWalk, SearchIndex};
use super::selector::{Selector, SelectorEntry};
use super::summaries::{SubtreeContents, Summaries, Summary, SummaryKey};
use super::symlink::SymlinkTarget;
use crate::error::Error;
use crate::fs::{EntryRef, ignore_unless_fd_exhausted};
use crate::protocol::search::{PruneReason, SearchInFiles, SkipReason};
use crate::workspace::{CheckedPath, RequestContext, TableEntry, WalkStep};

/// A file to open, and the counters of the entries between the previous such file and this one.
pub struct SelectionStep {
    pub counters: SearchCounters,
    /// `None` in the last step.
    pub file: Option<SelectedFile>,
}

pub struct SelectedFile {
    pub entry: EntryRef,
    /// The regular file to open, if `entry` is a symlink.
    pub symlink_target: Option<CheckedPath>,
    /// The blocks that contain every match, if the index narrows the file down.
    pub candidate_blocks: Option<(IndexedFile, Vec<Block>)>,
}

pub struct Selection {
    context: RequestContext,
    walk: IndexedWalk,
    selector: Selector,
    /// `None` if the index cannot narrow this search.
    summaries: Option<Arc<Summaries>>,
    recorder: Recorder,
    max_file_size_bytes: u64,
    /// Lower bounds on what `max_files` and `max_total_bytes` still allow. A file that may exceed one is opened, so
    /// that the limits are applied in one place.
    remaining_files: u64,
    remaining_bytes: u64,
    is_finished: bool,
}

struct Recorder {
    max_pruned_dirs: usize,
    /// The counters for the next step.
    pending: SearchCounters,
    /// One for each open directory of the table below the root.
    open_summaries: Vec<OpenSummary>,
}

enum OpenSummary {
    Building {
        slot: usize,
        revision: u64,
        contents: Box<SubtreeContents>,
    },
    Cached(Arc<Summary>),
    /// The subtree has an entry whose outcome the index does not know.
    Unavailable,
}

impl Selection {
    pub fn new(
        request: &SearchInFiles,
        root: &CheckedPath,
        query: Option<&GramQuery>,
        index: &'static SearchIndex,
        context: &RequestContext,
    ) -> Result<Self, Error> {
        let walk = IndexedWalk::new(root, request.respect_gitignore, query, index, context)?;
        let uses_index = query.is_some() && walk.is_in_table();
        let get_summaries = || index.summaries.get_summaries(SummaryKey::new(request, root.as_ref().to_owned()));
        Ok(Self {
            context: context.clone(),
            walk,
            selector: Selector::new(request)?,
            summaries: uses_index.then(get_summaries),
            recorder: Recorder {
                max_pruned_dirs: request.max_pruned_dirs as usize,
                pending: SearchCounters::default(),
                open_summaries: Vec::new(),
            },
            max_file_size_bytes: request.max_file_size_bytes,
            remaining_files: request.max_files,
            remaining_bytes: request.max_total_bytes,
            is_finished: false,
        })
    }

    fn find_next_file(&mut self) -> Result<Option<SelectedFile>, Error> {
        loop {
            match self.walk.advance()? {
                WalkStep::Finished => return Ok(None),
                WalkStep::LeftTableDirectory => self.finish_summary(),
                WalkStep::Entry => {
                    if let Some(warning) = self.walk.take_warning() {
                        self.recorder.record(CountedEvent::Warning(&warning));
                    }
                    let selected = match self.walk.kind() {
                        FileType::Directory => {
                            self.visit_directory()?;
                            continue;
                        }
                        FileType::Symlink => self.visit_symlink()?,
                        kind => self.visit_file(kind)?,
                    };
                    if selected.is_some() {
                        return Ok(selected);
                    }
                }
            }
        }
    }

    fn visit_directory(&mut self) -> Result<(), Error> {
        self.context.cancel.check()?;
        if let Some(reason) = self.selector.find_prune_reason(SelectorEntry::new(&self.walk)) {
            self.recorder.record(CountedEvent::PrunedDirectory(self.walk.path(), reason));
            return Ok(());
        }
        let mut open_summary = None;
        if let Some(summaries) = &self.summaries
            && let Some(entry) = self.walk.table_entry()
            && let Some(directory) = entry.local_directory()
        {
            let (slot, revision) = (entry.slot(), directory.revision());
            open_summary =
                Some(match summaries.find(slot, revision, self.walk.get_table_revision(), self.walk.generations()) {
                    None => OpenSummary::Building { slot, revision, contents: Box::default() },
                    Some(summary) => {
                        let SearchCounters { files_scanned, total_bytes_read, .. } = summary.contents.counters;
                        let may_match = [slot]
                            .iter()
                            .chain(&summary.contents.target_slots)
                            .any(|&slot| self.walk.is_candidate(slot));
                        if !may_match && self.try_charge(files_scanned, total_bytes_read) {
                            self.recorder.pending.append(&summary.contents.counters, self.recorder.max_pruned_dirs);
                            self.recorder.append_to_summary(&summary.contents);
                            return Ok(());
                        }
                        OpenSummary::Cached(summary)
                    }
                });
        }
        match open_summary {
            Some(open_summary) => self.recorder.open_summaries.push(open_summary),
            None => self.recorder.abandon_summary(),
        }
        if ignore_unless_fd_exhausted(self.walk.enter())?.is_none() {
            self.recorder.record(CountedEvent::PrunedDirectory(self.walk.path(), PruneReason::ReadFailed));
        }
        Ok(())
    }

    fn finish_summary(&mut self) {
        let (Some(summaries), Some(open_summary)) = (&self.summaries, self.recorder.open_summaries.pop()) else {
            return;
        };
        match open_summary {
            OpenSummary::Building { slot, revision, contents } => {
                self.recorder.append_to_summary(&contents);
                let generation = self.walk.generations().end.saturating_sub(1);
                summaries.insert(slot, Arc::new(Summary { revision, generation, contents: *contents }));
            }
            OpenSummary::Cached(summary) => self.recorder.append_to_summary(&summary.contents),
            OpenSummary::Unavailable => self.recorder.abandon_summary(),
        }
    }

    fn visit_file(&mut self, kind: FileType) -> Result<Option<SelectedFile>, Error> {
        if !self.select_file() || kind != FileType::RegularFile {
            return Ok(None);
        }
        let indexed_file = self.walk.get_indexed_file();
        match indexed_file {
            Some(file) if self.try_count_without_opening(file) => return Ok(None),
            Some(file) => self.recorder.record_in_summary(CountedEvent::ScannedFile(file.size, file.content)),
            None => self.recorder.abandon_summary(),
        }
        let Some(entry) = self.open_entry()? else { return Ok(None) };
        let mut candidate_blocks = None;
        if let Some(table_entry) = self.walk.table_entry() {
            candidate_blocks = indexed_file.zip(self.walk.get_candidate_blocks(table_entry));
            self.charge_opened_file(table_entry.size());
        } else if self.summaries.is_some() {
            self.charge_opened_file(entry.stat().map_or(0, |stat| stat.st_size as u64));
        }
        Ok(Some(SelectedFile { entry, symlink_target: None, candidate_blocks }))
    }

    fn visit_symlink(&mut self) -> Result<Option<SelectedFile>, Error> {
        let table_target = self.walk.resolve_symlink();
        let indexed_file = table_target.and_then(|target| self.walk.look_up(target));
        let is_directory = table_target.is_some_and(|target| target.kind() == FileType::Directory);
        if indexed_file.is_some() || is_directory {
            let target_slots = table_target.filter(|_| !is_directory).map(TableEntry::slot).into_iter().collect();
            let table_revision = self.walk.get_table_revision();
            self.recorder.append_to_summary(&SubtreeContents { table_revision, target_slots, ..Default::default() });
        } else {
            self.recorder.abandon_summary();
        }
        let mut target = None;
        if indexed_file.is_none() {
            let target = target.insert(SymlinkTarget::resolve(&self.walk, table_target, self.context.scope)?);
            let is_pruned = self.selector.find_prune_reason(SelectorEntry::new(&self.walk)).is_some();
            if matches!(target, SymlinkTarget::Directory) && !is_pruned {
                self.recorder.record(CountedEvent::DirectorySymlink(self.walk.path()));
                return Ok(None);
            }
        }
        if !self.select_file() || indexed_file.is_some_and(|file| self.try_count_without_opening(file)) {
            return Ok(None);
        }
        if let Some(file) = indexed_file {
            self.recorder.record_in_summary(CountedEvent::ScannedFile(file.size, file.content));
        }
        match target.map_or_else(|| SymlinkTarget::resolve(&self.walk, None, self.context.scope), Ok)? {
            SymlinkTarget::File { path, size } => {
                self.charge_opened_file(size);
                let Some(entry) = self.open_entry()? else { return Ok(None) };
                return Ok(Some(SelectedFile { entry, symlink_target: Some(path), candidate_blocks: None }));
            }
            SymlinkTarget::OutOfScope => self.recorder.record(CountedEvent::SkippedFile(SkipReason::OutsideAllowed)),
            SymlinkTarget::Missing => self.recorder.record(CountedEvent::SkippedFile(SkipReason::StatFailed)),
            SymlinkTarget::Directory | SymlinkTarget::SpecialFile => {}
        }
        Ok(None)
    }

    fn select_file(&mut self) -> bool {
        self.selector.select_file(SelectorEntry::new(&self.walk), |event| self.recorder.record(event))
    }

    fn open_entry(&mut self) -> Result<Option<EntryRef>, Error> {
        let entry = ignore_unless_fd_exhausted(self.walk.open_entry())?;
        if entry.is_none() {
            self.recorder.pending.record(CountedEvent::SkippedFile(SkipReason::ReadFailed), 0);
        }
        Ok(entry)
    }

    fn try_count_without_opening(&mut self, file: IndexedFile) -> bool {
        if file.size > self.max_file_size_bytes {
            self.recorder.record(CountedEvent::SkippedFile(SkipReason::TooLarge));
            return true;
        }
        let is_counted = !file.may_match && self.try_charge(1, file.size);
        if is_counted {
            self.recorder.record(CountedEvent::ScannedFile(file.size, file.content));
        }
        is_counted
    }

    fn try_charge(&mut self, file_count: u64, size_bytes: u64) -> bool {
        let fits = file_count <= self.remaining_files && size_bytes <= self.remaining_bytes;
        if fits {
            self.remaining_files -= file_count;
            self.remaining_bytes -= size_bytes;
        }
        fits
    }

    fn charge_opened_file(&mut self, size: u64) {
        if size <= self.max_file_size_bytes && !self.try_charge(1, size) {
            self.remaining_files = 0;
        }
    }
}

impl Recorder {
    fn record(&mut self, event: CountedEvent<'_>) {
        self.pending.record(event, self.max_pruned_dirs);
        self.record_in_summary(event);
    }

    fn record_in_summary(&mut self, event: CountedEvent<'_>) {
        if let Some(OpenSummary::Building { contents, .. }) = self.open_summaries.last_mut() {
            contents.counters.record(event, self.max_pruned_dirs);
        }
    }

    fn append_to_summary(&mut self, later: &SubtreeContents) {
        if let Some(OpenSummary::Building { contents, .. }) = self.open_summaries.last_mut() {
            contents.counters.append(&later.counters, self.max_pruned_dirs);
            contents.table_revision = contents.table_revision.or(later.table_revision);
            contents.target_slots.extend(&later.target_slots);
        }
    }

    fn abandon_summary(&mut self) {
        if let Some(open_summary) = self.open_summaries.last_mut() {
            *open_summary = OpenSummary::Unavailable;
        }
    }
}

impl Iterator for Selection {
    type Item = Result<SelectionStep, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_finished {
            return None;
        }
        let result = self.context.cancel.check().and_then(|()| self.find_next_file());
        self.is_finished = !matches!(result, Ok(Some(_)));
        Some(result.map(|file| SelectionStep { counters: std::mem::take(&mut self.recorder.pending), file }))
    }
}
