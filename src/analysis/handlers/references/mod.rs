//! The handler of `get_references`. Runs on the analysis pool.
//!
//! It locates the definition, scans for the files that contain its name, and resolves each usage of that name. If a
//! file exports the definition under another name, it scans again for that name.

mod aliases;
mod candidates;
mod definition;
mod matcher;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use aliases::SearchNames;
use candidates::{CandidateFile, get_context};
use definition::{Subject, locate_definition, normalize_name};
use matcher::{Matcher, Verdict};

use super::response_budget::ResponseBudget;
use super::target::{check_symbol_length, get_unqualified_name};
use crate::analysis::cache::FactCache;
use crate::analysis::context::AnalysisContext;
use crate::analysis::facts::{Access, ParseExtent, Role, Usage};
use crate::analysis::loader::{open_project, open_source};
use crate::analysis::resolver::{Resolver, SourceUnit, SymbolRef};
use crate::analysis::scan::{Scan, SourceFilter};
use crate::analysis::source::{Source, display_path};
use crate::analysis::walk::check_root;
use crate::analysis::word_filter::WordFilter;
use crate::bail;
use crate::error::Error;
use crate::protocol::MAX_PAYLOAD_BYTES;
use crate::protocol::analysis::{AnalysisGaps, GetReferences, Reference, ReferenceKind, References, Truncation};
use crate::search::SearchIndex;
use crate::util::memory::{self, Reservation};
use crate::workspace::{CheckedPath, RequestContext};

/// The first scan, and those for aliases of aliases.
const MAX_SCAN_COUNT: usize = 4;
/// Of candidates, most of which may turn out to refer to other definitions.
const MAX_CANDIDATE_BYTES: usize = 8 * MAX_PAYLOAD_BYTES;

pub fn get_references(
    request: GetReferences,
    context: &RequestContext,
    cache: &'static FactCache,
    index: &'static SearchIndex,
) -> Result<References, Error> {
    let context = &AnalysisContext::new(context, cache, index);
    check_symbol_length(&request.symbol)?;
    let root = context.scope.check_readable(&request.root_path)?;
    let file = context.scope.check_readable(&request.definition_file)?;
    let strip_qualifier = open_source(&file).ok().flatten().and_then(|(_, dialect)| dialect.language.strip_qualifier);
    let name = normalize_name(strip_qualifier.unwrap_or(get_unqualified_name)(request.symbol.trim()));
    if name.is_empty() {
        bail!("`symbol` is empty. Pass the name of a function, a type or a variable.");
    }
    let project = open_project(context, &root);
    let mut resolver = Resolver::new(&project);
    let location = locate_definition(context, &resolver, &file, &request, name)?;

    let mut search = Search {
        context,
        root: &root,
        files: BTreeMap::new(),
        gaps: AnalysisGaps::default(),
        retained_bytes: 0,
        reservation: Reservation::default(),
    };
    let mut names = SearchNames::new(name);
    match &location.subject {
        Subject::Local { .. } => {
            check_root(&root)?;
            if file.as_ref().starts_with(&root) {
                search.root = &file;
                search.add_files(&resolver, &names, &location)?;
            }
        }
        Subject::Unresolvable { .. } => search.add_files(&resolver, &names, &location)?,
        Subject::Symbol(target) => {
            names.add_exports(&target.unit, target.name(), target);
            for _ in 0..MAX_SCAN_COUNT {
                search.add_files(&resolver, &names, &location)?;
                search.index_names(&mut resolver, target);
                let units = search.files.keys().filter_map(|file| resolver.load_unit(file));
                if !names.add_aliases(&resolver, units, target)? {
                    break;
                }
            }
        }
    }

    let mut response =
        References { symbol: request.symbol.clone(), requested_line: request.definition_line, ..References::default() };
    if let Some((definition_file, line)) = &location.definition {
        let source = Source::open(&context.scope.check_readable(definition_file)?)?;
        let text = source.decode()?;
        let context = get_context(text.lines().nth(*line as usize - 1).unwrap_or_default(), name);
        let (file, kind) = (display_path(definition_file), ReferenceKind::Definition);
        response.definition = Some(Reference { file, line: *line, context, kind, unconfirmed: false });
    }
    let mut budget = ResponseBudget::new(context);
    let mut matcher = Matcher::new(&resolver, &location.subject, name);
    for (path, candidates) in &search.files {
        let Some(unit) = resolver.load_unit(path) else { continue };
        let definition_line = location.definition.as_ref().filter(|(file, _)| file == path).map(|&(_, line)| line);
        for (line, (is_confirmed, kind)) in classify_lines(&mut matcher, &unit, candidates)? {
            let context = candidates.contexts.get(&line).cloned().unwrap_or_default();
            let reference = Reference { file: display_path(path), line, context, kind, unconfirmed: !is_confirmed };
            if Some(line) == definition_line || !budget.try_add(&reference) {
                continue;
            }
            if kind == ReferenceKind::Definition {
                response.related_definitions.push(reference)
            } else {
                response.references.push(reference)
            }
        }
        if budget.truncation.is_some() {
            break;
        }
    }
    project.check()?;
    response.count = response.references.len();
    response.gaps = AnalysisGaps { truncation: budget.truncation.or(search.gaps.truncation), ..search.gaps };
    Ok(response)
}

/// Returns, for each line of a file that may refer to the subject, whether that is confirmed and its kind.
fn classify_lines(
    matcher: &mut Matcher<'_>,
    unit: &Rc<SourceUnit>,
    candidates: &CandidateFile,
) -> Result<BTreeMap<u32, (bool, ReferenceKind)>, Error> {
    let (mut references, mut definitions) = (BTreeMap::new(), Vec::new());
    for candidate in &candidates.usages {
        let usage: Usage<&str> = candidate.map_strings(|text| &**text);
        let verdict = matcher.classify_usage(unit, &usage)?;
        if verdict == Verdict::Unrelated {
            continue;
        }
        let kind = match usage.role {
            Role::Definition if usage.access != Access::Local => {
                definitions.push((usage.line, (verdict == Verdict::Confirmed, ReferenceKind::Definition)));
                continue;
            }
            Role::Import => ReferenceKind::Import,
            Role::Call => ReferenceKind::Call,
            Role::Read | Role::Definition => ReferenceKind::Attribute,
        };
        let classification = (verdict == Verdict::Confirmed, kind);
        let best = references.entry(usage.line).or_insert(classification);
        *best = classification.max(*best);
    }
    for (line, classification) in definitions {
        references.entry(line).or_insert(classification);
    }
    Ok(references)
}

/// The files below the root that contain a candidate.
struct Search<'a> {
    context: &'a AnalysisContext,
    root: &'a CheckedPath,
    files: BTreeMap<PathBuf, CandidateFile>,
    gaps: AnalysisGaps,
    /// The size of the candidates and of their files' declarations.
    retained_bytes: usize,
    /// For the candidates. Declarations reserve their own memory.
    reservation: Reservation,
}

impl Search<'_> {
    /// Scans for the files that contain one of the new words in `names`, and replaces their candidates.
    fn add_files(
        &mut self,
        resolver: &Resolver<'_>,
        names: &SearchNames,
        location: &definition::Location,
    ) -> Result<(), Error> {
        let words = WordFilter::new(names.new_words.iter().map(String::as_str));
        let filter = SourceFilter { language: location.language, words: Some(words), extent: ParseExtent::Whole };
        let names = Arc::new(names.clone());
        let mut scan =
            Scan::start(self.context, self.root, filter, move |entry, _| CandidateFile::extract(entry, &names))?;
        let (is_first_scan, mut truncation) = (self.files.is_empty(), self.gaps.truncation);
        let mut candidate_bytes: usize = self.files.values().map(CandidateFile::heap_size).sum();
        while truncation.is_none()
            && let Some((path, declarations, candidates)) = scan.next_result()?
        {
            candidate_bytes += candidates.heap_size();
            self.retained_bytes += candidates.heap_size() + declarations.heap_size();
            if candidate_bytes > MAX_CANDIDATE_BYTES {
                truncation = Some(Truncation::MessageSize);
            } else if self.retained_bytes > memory::get_limit() / 3 || !self.reservation.try_resize(candidate_bytes) {
                truncation = Some(Truncation::Memory);
            }
            resolver.project().insert_declarations(&path, &declarations);
            self.files.insert(path, candidates);
        }
        let gaps = scan.into_gaps();
        if is_first_scan {
            self.gaps = gaps
        } else {
            self.gaps.add_named_files(gaps)
        }
        self.gaps.truncation = truncation;
        Ok(())
    }

    /// Lets `resolver` find global names in the files that contain a candidate, without traversing their includes.
    fn index_names(&self, resolver: &mut Resolver<'_>, target: &SymbolRef) {
        let mut units: Vec<_> = self.files.keys().filter_map(|file| resolver.load_unit(file)).collect();
        if let Err(index) = units.binary_search_by(|unit| unit.file.cmp(&target.unit.file)) {
            units.insert(index, target.unit.clone());
        }
        resolver.index_names(&units, false, |symbol| symbol.symbol().is_type() || symbol.name() == target.name());
    }
}
