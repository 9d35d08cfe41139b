//! The handler of `get_test_coverage`. Runs on the analysis pool.
//!
//! A test file counts if its name pairs it with the source file, or if one of its usages resolves to that file.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::response_budget::ResponseBudget;
use super::target::get_file_gaps;
use super::test_files::{find_paired_tests, is_test_path, split_words};
use crate::analysis::cache::FactCache;
use crate::analysis::context::AnalysisContext;
use crate::analysis::facts::{
    Access, DEFAULT_EXPORT, DeclarationKind, Declarations, Facts, ParseExtent, Position, Role, Symbol, Usage,
};
use crate::analysis::loader::{load_file_facts, open_project};
use crate::analysis::resolver::{Resolver, Site, SourceUnit, Target};
use crate::analysis::scan::{Scan, SourceFilter, display_relative_path, to_gap};
use crate::analysis::walk::check_root;
use crate::analysis::word_filter::WordFilter;
use crate::error::Error;
use crate::protocol::analysis::{AnalysisGaps, Coverage, GetTestCoverage, TestCoverage};
use crate::search::SearchIndex;
use crate::workspace::{CheckedPath, RequestContext};

const WHOLE_FILE: Range<Position> = 0..Position::MAX;

pub fn get_test_coverage(
    request: GetTestCoverage,
    context: &RequestContext,
    cache: &'static FactCache,
    index: &'static SearchIndex,
) -> Result<TestCoverage, Error> {
    let context = &AnalysisContext::new(context, cache, index);
    let (root, file) =
        (context.scope.check_readable(&request.root_path)?, context.scope.check_readable(&request.source_file)?);
    check_root(&root)?;
    let facts = load_file_facts(context, &file)?;
    let declarations = &facts.declarations;
    let project = open_project(context, &root);
    project.insert_declarations(file.as_ref(), declarations);
    let mut resolver = Resolver::new(&project);

    let get_name = |symbol: &Symbol| &declarations.strings[symbol.name];
    let is_subject = |symbol: &&Symbol| {
        !symbol.is_test
            && symbol.declaration_kind != DeclarationKind::Namespace
            && !get_name(symbol).starts_with(['_', '#'])
    };
    let subjects: Vec<_> = declarations.listed_symbols().map(|(_, symbol)| symbol).filter(is_subject).collect();
    let mut evidence = Evidence {
        source: declarations,
        subject_names: subjects.iter().map(|symbol| get_name(symbol)).collect(),
        normalized_names: subjects.iter().map(|symbol| split_words(get_name(symbol)).concat()).collect(),
        used_names: HashSet::default(),
        titled_names: HashSet::default(),
        test_files: BTreeSet::new(),
    };
    let source = resolver.load_unit(file.as_ref());
    let mut gaps = get_file_gaps(declarations, &file);
    if let Some(source) = &source {
        let paired_tests = find_paired_tests(source, &resolver);
        resolver.index_names(std::slice::from_ref(source), false, |_| true);
        gaps = evidence.add_resolving_tests(context, &root, source, &resolver)?;
        let own_test_spans = list_test_spans(&facts, |symbol| symbol.is_test);
        if !own_test_spans.is_empty() {
            evidence.add_paired_test(&facts, &own_test_spans);
            evidence.test_files.insert(display_relative_path(file.as_ref(), &root));
        }
        for test in paired_tests {
            let name = display_relative_path(&test, &root);
            match context.scope.check_readable(&test).and_then(|test| load_file_facts(context, &test)) {
                Ok(test_facts) => evidence.add_paired_test(&test_facts, &[WHOLE_FILE]),
                Err(error) => gaps.add(&name, to_gap(context, error)?),
            }
            evidence.test_files.insert(name);
        }
    }
    project.check()?;

    let constructor = source.and_then(|source| source.language.constructor);
    let covered: HashSet<_> =
        subjects.iter().filter(|symbol| evidence.covers(symbol, constructor)).map(|symbol| get_name(symbol)).collect();
    let coverage = match covered.len() {
        0 => Coverage::None,
        count if count == evidence.subject_names.len() => Coverage::Full,
        _ => Coverage::Partial,
    };
    let (mut listed_names, mut budget) = (HashSet::default(), ResponseBudget::new(context));
    let names = subjects
        .iter()
        .map(|symbol| get_name(symbol))
        .filter(|&name| listed_names.insert(name) && budget.try_add(&name));
    let (covered_symbols, uncovered_symbols) =
        names.map(str::to_owned).partition(|name| covered.contains(name.as_str()));
    Ok(TestCoverage {
        source_file: display_relative_path(file.as_ref(), &root),
        test_files: evidence.test_files.into_iter().take_while(|file| budget.try_add(file)).collect(),
        covered_symbols,
        uncovered_symbols,
        coverage,
        gaps: AnalysisGaps { truncation: budget.truncation, ..gaps },
    })
}

/// Returns the sorted, disjoint spans of the symbols that `is_test` accepts.
fn list_test_spans(facts: &Facts, is_test: impl Fn(&Symbol) -> bool) -> Vec<Range<Position>> {
    let mut spans: Vec<Range<Position>> = Vec::new();
    for symbol in facts.declarations.symbols.iter().filter(|symbol| is_test(symbol)) {
        if spans.last().is_none_or(|last| last.end <= symbol.span.start) {
            spans.push(symbol.span.clone());
        }
    }
    spans
}

/// Returns the spans of the tests in the file at `relative_path`. It is empty unless the file contains tests.
fn find_test_spans(relative_path: &Path, facts: &Facts) -> Vec<Range<Position>> {
    if is_test_path(relative_path) || !facts.test_titles.is_empty() {
        return vec![WHOLE_FILE];
    }
    let declarations = &facts.declarations;
    let has_test_name = |symbol: &Symbol| {
        let words = split_words(&declarations.strings[symbol.name]);
        let is_marker = |word: Option<&String>| word.is_some_and(|word| matches!(word.as_str(), "test" | "tests"));
        is_marker(words.first()) || (symbol.is_type() && is_marker(words.last()))
    };
    // A method such as `test_connection` is a test only in a class that is named like one, or that extends a `TestCase`.
    let extends_test_case = declarations.bases.iter().any(|base| declarations.strings[base.path].contains("TestCase"));
    list_test_spans(facts, |symbol| {
        symbol.is_test
            || (!symbol.is_variable() && has_test_name(symbol) && (symbol.parent.is_none() || extends_test_case))
    })
}

fn list_usages_in<'f>(facts: &'f Facts, spans: &[Range<Position>]) -> impl Iterator<Item = Usage<&'f str>> {
    facts.usages.iter().filter(|usage| {
        let span = spans.get(spans.partition_point(|span| span.end <= usage.position));
        span.is_some_and(|span| span.contains(&usage.position))
            && usage.role != Role::Definition
            && !matches!(usage.access, Access::Local | Access::Key)
    })
}

/// What the tests say about the symbols of the source file.
struct Evidence<'d> {
    source: &'d Declarations,
    subject_names: HashSet<&'d str>,
    /// `subject_names` in lower case and without separators.
    normalized_names: HashSet<String>,
    used_names: HashSet<String>,
    /// The normalized names that tests are named after.
    titled_names: HashSet<String>,
    test_files: BTreeSet<String>,
}

impl Evidence<'_> {
    /// Adds the test files below `root` in which a usage resolves to `source`.
    fn add_resolving_tests(
        &mut self,
        context: &AnalysisContext,
        root: &CheckedPath,
        source: &Rc<SourceUnit>,
        resolver: &Resolver<'_>,
    ) -> Result<AnalysisGaps, Error> {
        // A default export can be imported under any name, but its specifier contains the stem.
        let stem = source.file.file_prefix().and_then(|stem| stem.to_str());
        let exported_names = self.source.exports.iter().map(|&(exported, _)| &self.source.strings[exported]);
        let known_names: HashSet<_> = self.subject_names.iter().copied().chain(exported_names).collect();
        let words = WordFilter::new(known_names.iter().copied().chain(stem));
        let filter = SourceFilter { language: Some(source.language), words: Some(words), extent: ParseExtent::Whole };
        let scan_root = root.as_ref().parent().unwrap_or(root.as_ref()).to_owned();
        let mut scan = Scan::start(context, root, filter, move |entry, _| {
            let Some(facts) = entry.facts else { return Ok(None) };
            let spans = find_test_spans(entry.path.strip_prefix(&scan_root).unwrap_or(&entry.path), &facts);
            Ok((!spans.is_empty()).then_some((entry.path, facts, spans)))
        })?;
        while let Some((file, facts, spans)) = scan.next_result()? {
            if file == source.file {
                continue;
            }
            resolver.project().insert_declarations(&file, &facts.declarations);
            let Some(unit) = resolver.load_unit(&file) else { continue };
            let mut names = known_names.clone();
            for import in &facts.declarations.imports {
                names.extend(
                    import
                        .names
                        .iter()
                        .filter_map(|imported| imported.alias.as_deref())
                        .chain(import.binding.as_deref()),
                );
            }
            let usages = list_usages_in(&facts, &spans).filter(|usage| names.contains(usage.name));
            if self.add_resolved_usages(usages, &unit, source, resolver)? {
                self.test_files.insert(display_relative_path(&file, root));
            }
        }
        Ok(scan.into_gaps())
    }

    /// Returns whether one of `usages`, which are in `unit`, resolves to `source`. If so, its member usages of unknown
    /// receivers count too.
    fn add_resolved_usages<'f>(
        &mut self,
        usages: impl Iterator<Item = Usage<&'f str>>,
        unit: &Rc<SourceUnit>,
        source: &Rc<SourceUnit>,
        resolver: &Resolver<'_>,
    ) -> Result<bool, Error> {
        let (mut refers_to_source, mut unresolved_members, mut targets) =
            (false, HashSet::default(), HashMap::default());
        for usage in usages {
            resolver.project().check()?;
            let site = Site::new(unit, usage.position, usage.line);
            let cache_key = (usage.name, usage.role, usage.access, usage.receiver, site.scope);
            match targets.entry(cache_key).or_insert_with(|| resolver.resolve_usage(site, &usage)) {
                Some(Target::Symbol(symbol)) if Rc::ptr_eq(&symbol.unit, source) => {
                    refers_to_source = true;
                    if usage.role != Role::Import {
                        self.used_names.insert(symbol.name().to_owned());
                    }
                }
                None if usage.access != Access::Bare => {
                    unresolved_members.insert(usage.name);
                }
                _ => {}
            }
        }
        if refers_to_source {
            let is_member =
                |name: &&str| self.source.find_by_name(name).any(|id| self.source.symbol(id).parent.is_some());
            let members: Vec<_> = unresolved_members.into_iter().filter(is_member).map(str::to_owned).collect();
            self.used_names.extend(members);
        }
        Ok(refers_to_source)
    }

    /// Adds the names that the tests in `spans` use or are named after, without resolving them.
    fn add_paired_test(&mut self, facts: &Facts, spans: &[Range<Position>]) {
        let declarations = &facts.declarations;
        let usages = list_usages_in(facts, spans).filter(|usage| usage.role != Role::Import);
        let used_names: HashSet<_> = usages.map(|usage| usage.name).collect();
        for import in &declarations.imports {
            let names = import.names.iter().map(|imported| (&*imported.name, imported.local_name()));
            let module = import.binding.as_deref().map(|binding| (DEFAULT_EXPORT, binding));
            for (name, _) in names.chain(module).filter(|(_, local_name)| used_names.contains(local_name)) {
                self.used_names.insert(self.source.find_export(name).unwrap_or(name).to_owned());
            }
        }
        self.used_names.extend(used_names.into_iter().map(str::to_owned));

        for (id, test) in declarations.listed_symbols().filter(|(_, symbol)| symbol.is_test || spans == [WHOLE_FILE]) {
            let words = split_words(declarations.name(id));
            let is_marker = |word: Option<&String>| word.is_some_and(|word| matches!(word.as_str(), "test" | "tests"));
            if is_marker(words.first()) {
                self.match_test_name(&words[1..]);
            } else if test.is_test || is_marker(words.last()) {
                self.match_test_name(&words);
            }
        }
        for title in &facts.test_titles {
            self.match_test_name(&split_words(title));
        }
    }

    /// Repeatedly matches the longest symbol that `words` starts with: `run_all_twice` is named after `run_all` and not
    /// after `run`, and `Shape_area` after both `Shape` and `area`.
    fn match_test_name(&mut self, mut words: &[String]) {
        while let Some(length) =
            (1..=words.len()).rfind(|&length| self.normalized_names.contains(&words[..length].concat()))
        {
            self.titled_names.insert(words[..length].concat());
            words = &words[length..];
        }
    }

    fn covers(&self, symbol: &Symbol, constructor: Option<&str>) -> bool {
        let name = &self.source.strings[symbol.name];
        let constructed_type = self.source.strings.get(symbol.parent).filter(|_| Some(name) == constructor);
        [Some(name.trim_end_matches('=')), constructed_type]
            .into_iter()
            .flatten()
            .any(|name| self.used_names.contains(name))
            || self.titled_names.contains(&split_words(name).concat())
    }
}
