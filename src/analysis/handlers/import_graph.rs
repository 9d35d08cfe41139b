//! The handler of `get_import_graph`. Runs on the analysis pool.
//!
//! Each file's imports are resolved and then dropped. Once the response is full, they are only counted, so that the
//! statistics cover the whole tree.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use super::response_budget::ResponseBudget;
use crate::analysis::cache::FactCache;
use crate::analysis::context::AnalysisContext;
use crate::analysis::facts::{Declarations, ParseExtent};
use crate::analysis::languages::{Dialect, Importer, Resolution, Visibility};
use crate::analysis::loader::open_project;
use crate::analysis::project::Project;
use crate::analysis::scan::{Scan, SourceFilter, display_relative_path, strip_root_for_display};
use crate::analysis::source::display_path;
use crate::error::Error;

use crate::protocol::analysis::{
    AnalysisGaps, GetImportGraph, ImportGraph, ImportKind, ImportStats, ImportedBy, ResolvedImport,
};
use crate::search::SearchIndex;
use crate::workspace::{CheckedPath, RequestContext};

const RANKING_LENGTH: usize = 10;

pub fn get_import_graph(
    request: GetImportGraph,
    context: &RequestContext,
    cache: &'static FactCache,
    index: &'static SearchIndex,
) -> Result<ImportGraph, Error> {
    let context = &AnalysisContext::new(context, cache, index);
    let root = context.scope.check_readable(&request.root_path)?;
    let project = open_project(context, &root);
    let mut scan = Scan::start(context, &root, SourceFilter::for_all_files(ParseExtent::Imports), |entry, _| {
        Ok(entry.facts.map(|facts| (entry.path, facts.declarations.clone())))
    })?;
    let mut budget = ResponseBudget::new(context);
    let orphan_budget = budget.split_off(8);
    let mut builder = GraphBuilder {
        project: &project,
        root: &root,
        graph: ImportGraph { root_path: root.to_string(), ..ImportGraph::default() },
        counts: BTreeMap::new(),
        budget,
    };
    while let Some((file, declarations)) = scan.next_result()? {
        // Only Rust's imports are resolved through the declarations of other files.
        if Dialect::from_extension(declarations.dialect_name)
            .is_some_and(|dialect| dialect.language.visibility == Visibility::Path)
        {
            project.insert_declarations(&file, &declarations);
        }
        builder.add_file(&file, &declarations)?;
    }
    project.check()?;
    Ok(builder.finish(orphan_budget, scan.into_gaps()))
}

#[derive(Default)]
struct FileCounts {
    /// `None` for an imported file that was not analyzed.
    import_count: Option<usize>,
    importer_count: usize,
}

struct GraphBuilder<'a> {
    project: &'a Project,
    root: &'a CheckedPath,
    graph: ImportGraph,
    counts: BTreeMap<String, FileCounts>,
    budget: ResponseBudget,
}

impl GraphBuilder<'_> {
    fn add_file(&mut self, file: &Path, declarations: &Declarations) -> Result<(), Error> {
        let Some(dialect) = Dialect::from_extension(declarations.dialect_name) else { return Ok(()) };
        let importer = Importer { file, directory: self.project.get_parent_directory(file), declarations };
        let name = display_relative_path(file, self.root);
        let is_listed = self.budget.try_add(&(&name, ()));
        let mut resolved_imports = Vec::new();
        for import in &declarations.imports {
            self.project.check()?;
            let (resolution, line) = ((dialect.language.resolve)(&importer, import), import.line);
            let (kind, mut resolved_path) = (count_import(&mut self.graph.stats, &resolution), None);
            if let Resolution::Local(module) = &resolution {
                resolved_path = module.main_file(import);
                let other_files = module.all_files().filter(|target| target.as_os_str() != file.as_os_str());
                for target in other_files.filter_map(|target| strip_root_for_display(target, self.root)) {
                    if self.budget.truncation.is_none() {
                        self.add_importer(
                            &target,
                            ImportedBy { importer: name.clone(), names: import.display_names(), line },
                        );
                    }
                    self.counts.entry(target).or_default().importer_count += 1;
                }
            }
            if self.budget.truncation.is_none() {
                let (imported, resolved_path) = (import.module.to_string(), resolved_path.map(display_path));
                let entry = ResolvedImport { imported, resolved_path, names: import.display_names(), kind, line };
                if self.budget.try_add(&entry) {
                    resolved_imports.push(entry);
                }
            }
        }
        if is_listed {
            resolved_imports.shrink_to_fit();
            self.graph.imports.insert(name.clone(), resolved_imports);
        }
        self.project.charge_memory(name.len() + size_of::<(String, FileCounts)>() * 2);
        self.counts.entry(name).or_default().import_count = Some(declarations.imports.len());
        self.graph.stats.total_files += 1;
        Ok(())
    }

    fn add_importer(&mut self, target: &str, entry: ImportedBy) {
        let has_key = self.graph.imported_by.contains_key(target) || self.budget.try_add(&(target, ()));
        if has_key && self.budget.try_add(&entry) {
            self.graph.imported_by.entry(target.to_owned()).or_default().push(entry);
        }
    }

    fn finish(mut self, mut orphan_budget: ResponseBudget, gaps: AnalysisGaps) -> ImportGraph {
        let stats = &mut self.graph.stats;
        stats.most_imported = rank_files(&self.counts, |counts| Some(counts.importer_count).filter(|&count| count > 0));
        stats.most_imports = rank_files(&self.counts, |counts| counts.import_count);

        let orphans = self.counts.into_iter().filter(|(_, counts)| counts.importer_count == 0).map(|(file, _)| file);
        stats.orphan_files = orphans.take_while(|file| orphan_budget.try_add(file)).collect();
        let truncation = self.budget.truncation.or(orphan_budget.truncation);
        ImportGraph { gaps: AnalysisGaps { truncation, ..gaps }, ..self.graph }
    }
}

/// Adds `resolution` to `stats`, and returns its kind.
fn count_import(stats: &mut ImportStats, resolution: &Resolution) -> ImportKind {
    let (kind, count) = match resolution {
        Resolution::Local(_) => (ImportKind::Local, &mut stats.local),
        Resolution::Stdlib => (ImportKind::Stdlib, &mut stats.stdlib),
        Resolution::ThirdParty => (ImportKind::ThirdParty, &mut stats.third_party),
        Resolution::Relative => (ImportKind::Relative, &mut stats.relative),
        Resolution::Unresolved => (ImportKind::Unresolved, &mut stats.unresolved),
    };
    *count += 1;
    stats.total_imports += 1;
    kind
}

fn rank_files(
    files: &BTreeMap<String, FileCounts>,
    get_count: fn(&FileCounts) -> Option<usize>,
) -> Vec<(String, usize)> {
    let mut ranking: Vec<_> = files.iter().filter_map(|(file, counts)| Some((file, get_count(counts)?))).collect();
    ranking.sort_by_key(|&(_, count)| Reverse(count));
    ranking.into_iter().take(RANKING_LENGTH).map(|(file, count)| (file.clone(), count)).collect()
}
