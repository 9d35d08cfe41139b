//! The handler of `get_type_hierarchy`. Runs on the analysis pool.

use std::path::Path;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::response_budget::ResponseBudget;
use crate::analysis::cache::FactCache;
use crate::analysis::context::AnalysisContext;
use crate::analysis::facts::{Base, DeclarationKind, ParseExtent, Subtype, Symbol, split_path};
use crate::analysis::loader::open_project;
use crate::analysis::project::find_nearest;
use crate::analysis::resolver::{Resolver, Site, SourceUnit, SymbolKey, SymbolRef, Target};
use crate::analysis::scan::{Scan, SourceFilter, display_relative_path};
use crate::error::Error;

use crate::protocol::analysis::{AnalysisGaps, GetTypeHierarchy, SymbolKind, Truncation, TypeEntry, TypeHierarchy};
use crate::search::SearchIndex;
use crate::util::memory;
use crate::workspace::RequestContext;

pub fn get_type_hierarchy(
    request: GetTypeHierarchy,
    context: &RequestContext,
    cache: &'static FactCache,
    index: &'static SearchIndex,
) -> Result<TypeHierarchy, Error> {
    let context = &AnalysisContext::new(context, cache, index);
    let root = context.scope.check_readable(&request.root_path)?;
    let project = open_project(context, &root);
    let mut resolver = Resolver::new(&project);
    let mut scan = Scan::start(context, &root, SourceFilter::for_all_files(ParseExtent::Whole), |entry, _| {
        let declarations = entry.facts.map(|facts| facts.declarations.clone());
        let has_types = |symbols: &[Symbol]| symbols.iter().any(Symbol::is_type);
        Ok(declarations
            .filter(|file| has_types(&file.symbols) || !file.bases.is_empty())
            .map(|file| (entry.path, file)))
    })?;

    let (mut graph, mut units) = (TypeGraph::default(), Vec::new());
    let mut budget = ResponseBudget::new(context);
    // For the names in `bases` and `subclasses`.
    let mut edge_budget = budget.split_off(4);
    let mut retained_bytes = 0;
    while budget.truncation.is_none()
        && let Some((file, declarations)) = scan.next_result()?
    {
        retained_bytes += declarations.heap_size();
        if retained_bytes > memory::get_limit() / 3 {
            budget.truncation = Some(Truncation::Memory);
            break;
        }
        project.insert_declarations(&file, &declarations);
        if let Some(unit) = resolver.load_unit(&file) {
            graph.add_types(&unit, &display_relative_path(&file, &root), &mut budget);
            units.push(unit);
        }
    }
    resolver.index_names(&units, true, |symbol| symbol.symbol().is_type());

    for unit in &units {
        for base in &unit.declarations.bases {
            project.check()?;
            graph.add_edge(&resolver, unit, base, &mut edge_budget);
        }
    }
    project.check()?;
    let roots = graph.types.iter().filter(|node| !node.has_base_in_project).map(|node| node.key.clone()).collect();
    Ok(TypeHierarchy {
        root_path: root.to_string(),
        count: graph.types.len(),
        types: graph.types.into_iter().map(|node| (node.key, node.entry)).collect(),
        roots,
        gaps: AnalysisGaps { truncation: budget.truncation.or(edge_budget.truncation), ..scan.into_gaps() },
    })
}

struct TypeNode {
    /// The key in the response's `types`.
    key: String,
    symbol: SymbolRef,
    entry: TypeEntry,
    has_base_in_project: bool,
}

/// Each `usize` is an index into `types`.
#[derive(Default)]
struct TypeGraph {
    types: Vec<TypeNode>,
    keys: HashSet<String>,
    /// In path order.
    by_name: HashMap<String, Vec<(Rc<SourceUnit>, usize)>>,
    /// By their names and the names of their parents.
    modules: HashMap<(String, Option<String>), usize>,
    by_symbol: HashMap<SymbolKey, usize>,
    edges: HashSet<(usize, String)>,
}

impl TypeGraph {
    fn add_types(&mut self, unit: &Rc<SourceUnit>, file: &str, budget: &mut ResponseBudget) {
        for (id, definition) in unit.declarations.listed_symbols() {
            if !definition.is_type() || definition.declaration_kind == DeclarationKind::Alias {
                continue;
            }
            let symbol = SymbolRef { unit: unit.clone(), id };
            let (name, line, index) = (symbol.name().to_owned(), definition.line, self.types.len());
            // Every file of a Ruby library reopens its module.
            let module_key =
                (definition.kind == SymbolKind::Module).then(|| (name.clone(), symbol.parent().map(str::to_owned)));
            if let Some(&first_index) = module_key.as_ref().and_then(|key| self.modules.get(key)) {
                self.by_symbol.insert(symbol.key(), first_index);
                continue;
            }
            let mut keys = [name.clone(), format!("{name} ({file})"), format!("{name} ({file}:{line})")].into_iter();
            let key =
                keys.find(|key| !self.keys.contains(key)).unwrap_or_else(|| format!("{name} ({file}:{line}:{id})"));
            let (bases, subclasses, is_abstract) = (Vec::new(), Vec::new(), definition.is_abstract);
            let entry = TypeEntry { name: name.clone(), file: file.to_owned(), line, bases, subclasses, is_abstract };
            // The key may also be in `roots`.
            if !budget.try_add(&(&key, &key, &entry)) {
                return;
            }
            self.modules.extend(module_key.map(|module_key| (module_key, index)));
            self.by_name.entry(name).or_default().push((unit.clone(), index));
            self.by_symbol.insert(symbol.key(), index);
            self.keys.insert(key.clone());
            self.types.push(TypeNode { key, symbol, entry, has_base_in_project: false });
        }
    }

    fn add_edge(&mut self, resolver: &Resolver<'_>, unit: &Rc<SourceUnit>, base: &Base, budget: &mut ResponseBudget) {
        let (strings, site) = (&unit.declarations.strings, Site::for_base(unit, base));
        let (subtype_index, subtype_symbol) = match base.subtype {
            Subtype::Symbol(id) => {
                (self.by_symbol.get(&(Rc::as_ptr(unit), id)).copied(), Some(SymbolRef { unit: unit.clone(), id }))
            }
            Subtype::Path(path) => (self.find_type(resolver, site, &strings[path], None), None),
        };
        let Some(subtype_index) = subtype_index else { return };
        let base_index = self
            .find_type(resolver, site, &strings[base.path], subtype_symbol.as_ref())
            .filter(|&index| index != subtype_index);
        let base_key = base_index.map_or(&strings[base.path], |index| &self.types[index].key).to_owned();
        let subtype_key = self.types[subtype_index].key.clone();
        self.types[subtype_index].has_base_in_project |= base_index.is_some();
        if !self.edges.insert((subtype_index, base_key.clone())) || !budget.try_add(&(&base_key, &subtype_key)) {
            return;
        }
        self.types[subtype_index].entry.bases.push(base_key);
        if let Some(base_index) = base_index {
            self.types[base_index].entry.subclasses.push(subtype_key);
        }
    }

    fn find_type(
        &self,
        resolver: &Resolver<'_>,
        site: Site<'_>,
        path: &str,
        subtype: Option<&SymbolRef>,
    ) -> Option<usize> {
        match resolver.resolve_type(site, path, subtype) {
            Some(Target::Symbol(symbol)) => self.by_symbol.get(&symbol.key()).copied(),
            Some(_) => None,
            None => self.guess_type(site.unit, path, subtype.map(SymbolRef::key)),
        }
    }

    /// Returns the nearest type that matches `path`, for a name that no import resolves.
    fn guess_type(&self, unit: &SourceUnit, path: &str, excluded: Option<SymbolKey>) -> Option<usize> {
        let mut segments = split_path(path).rev();
        let (name, qualifier) = (segments.next()?, segments.next());
        if unit.language.builtins.contains(name) && qualifier.is_none() {
            return None;
        }
        let is_candidate = |(defining_unit, index): &(Rc<SourceUnit>, usize)| {
            let node = &self.types[*index];
            defining_unit.language.interoperates_with(unit.language)
                && Some(node.symbol.key()) != excluded
                && qualifier.is_none_or(|qualifier| node.matches_qualifier(qualifier))
        };
        let candidates = self.by_name.get(name)?;
        find_nearest(candidates, |(defining_unit, _)| &defining_unit.file, &unit.file, is_candidate)
            .map(|&(_, index)| index)
    }
}

impl TypeNode {
    /// Whether `qualifier` is the name of the type's parent, of its namespace, or of a component of its path.
    fn matches_qualifier(&self, qualifier: &str) -> bool {
        let enclosing_name = self.symbol.symbol().enclosing.map(|id| self.symbol.unit.declarations.name(id));
        self.symbol.parent() == Some(qualifier)
            || enclosing_name.is_some_and(|name| split_path(name).next_back() == Some(qualifier))
            || Path::new(&self.entry.file).with_extension("").iter().any(|component| component == qualifier)
    }
}
