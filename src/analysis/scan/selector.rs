//! Decides for each entry of a walk, without reading it, whether a scan has work to do. Runs on whichever thread of the
//! scan takes the next entry.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use foldhash::HashMap;
use rustix::fs::FileType;

use crate::analysis::cache::ParseOutcome;
use crate::analysis::context::AnalysisContext;
use crate::analysis::facts::ParseExtent;
use crate::analysis::file_types::{FileClass, classify_interpreter, classify_path};
use crate::analysis::languages::{Dialect, Language};
use crate::analysis::loader::create_cache_key;
use crate::analysis::walk::SourceWalk;
use crate::analysis::word_filter::WordFilter;
use crate::error::Error;
use crate::fs::EntryRef;
use crate::search::lines::ContentKind;
use crate::workspace::FileVersion;

/// Selects the files to parse.
pub struct SourceFilter {
    /// Only the languages that interoperate with this one.
    pub language: Option<&'static Language>,
    /// Only the files that contain one of these words.
    pub words: Option<WordFilter>,
    pub extent: ParseExtent,
}

impl SourceFilter {
    pub fn for_all_files(extent: ParseExtent) -> Self {
        Self { language: None, words: None, extent }
    }

    pub(super) fn accepts(&self, dialect: Dialect) -> bool {
        self.language.is_none_or(|language| language.interoperates_with(dialect.language))
    }
}

pub(super) struct SelectedEntry {
    pub path: PathBuf,
    pub depth: usize,
    pub kind: FileType,
    pub task: Task,
}

pub(super) enum Task {
    /// The entry is only listed.
    List,
    /// The file is unchanged since it was parsed.
    Reuse(ParseOutcome),
    Read {
        entry: Result<EntryRef, Error>,
        class: FileClass,
        version: Option<FileVersion>,
    },
}

pub(super) struct Selector {
    pub walk: SourceWalk,
    /// Whether entries other than the selected source files are listed.
    lists_all_entries: bool,
    /// The number of regular files of each unsupported type.
    pub unsupported_counts: BTreeMap<String, u64>,
    /// The class of each short extension that has occurred, which is several times faster than classifying it again.
    classes_by_extension: HashMap<u64, FileClass>,
}

impl Selector {
    pub fn new(walk: SourceWalk, lists_all_entries: bool) -> Self {
        Self { walk, lists_all_entries, unsupported_counts: BTreeMap::new(), classes_by_extension: HashMap::default() }
    }

    pub fn next_entry(
        &mut self,
        context: &AnalysisContext,
        filter: &SourceFilter,
    ) -> Result<Option<SelectedEntry>, Error> {
        const ENTRIES_PER_DEADLINE_CHECK: usize = 1024;
        let mut entry_count = 0usize;
        while self.walk.advance()? {
            entry_count += 1;
            if entry_count.is_multiple_of(ENTRIES_PER_DEADLINE_CHECK) {
                context.check_deadline()?;
            }
            let kind = self.walk.kind();
            let task = match kind {
                FileType::RegularFile | FileType::Symlink => self.select_task(context, filter),
                _ => Task::List,
            };
            if self.lists_all_entries || !matches!(task, Task::List) {
                return Ok(Some(SelectedEntry {
                    path: self.walk.absolute_path(),
                    depth: self.walk.depth(),
                    kind,
                    task,
                }));
            }
        }
        Ok(None)
    }

    fn select_task(&mut self, context: &AnalysisContext, filter: &SourceFilter) -> Task {
        let mut class = self.classify_name();
        if matches!(class, FileClass::Other) {
            return Task::List;
        }
        let indexed = self.walk.get_indexed_file();
        let version = indexed.map(|indexed| indexed.version);
        if let FileClass::PossibleScript = class
            && let Some(interpreter) = version.and_then(|version| context.fact_cache.get_interpreter(version))
        {
            class = classify_interpreter(interpreter.as_deref());
        }
        match &class {
            FileClass::Other => return Task::List,
            FileClass::Unsupported(file_type) if self.walk.kind() == FileType::RegularFile => {
                *self.unsupported_counts.entry(file_type.to_string()).or_default() += 1;
                return Task::List;
            }
            &FileClass::Supported(dialect) => {
                // The index has no words for a binary file.
                let lacks_words = indexed.is_some_and(|file| {
                    !file.may_match && matches!(file.content, ContentKind::Text | ContentKind::InvalidText)
                });
                if lacks_words || !filter.accepts(dialect) {
                    return Task::List;
                }
                if filter.words.is_none()
                    && let Some(content_hash) = version.and_then(|version| context.fact_cache.get_content_hash(version))
                    && let Some(outcome) =
                        context.fact_cache.get(create_cache_key(dialect, filter.extent, content_hash))
                {
                    return Task::Reuse(outcome);
                }
            }
            FileClass::Unsupported(_) | FileClass::PossibleScript => {}
        }
        Task::Read { entry: self.walk.open_entry(), class, version }
    }

    fn classify_name(&mut self) -> FileClass {
        const MAX_CACHED_EXTENSIONS: usize = 1024;
        let name = self.walk.name();
        let Some(dot_index) = name.as_bytes().iter().rposition(|&byte| byte == b'.').filter(|&index| index > 0) else {
            return FileClass::PossibleScript;
        };
        let extension = &name.as_bytes()[dot_index + 1..];
        if extension.len() > size_of::<u64>() || self.classes_by_extension.len() == MAX_CACHED_EXTENSIONS {
            return classify_path(name.as_ref());
        }
        let key = extension.iter().fold(0, |key, &byte| key << 8 | u64::from(byte));
        self.classes_by_extension.entry(key).or_insert_with(|| classify_path(name.as_ref())).clone()
    }
}
