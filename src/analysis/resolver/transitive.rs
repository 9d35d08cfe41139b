//! Resolves the names that a file sees without importing them individually: those of its package, and the global
//! names of C, C++ and Ruby. Runs on the thread that serves the request.

use std::cmp::Reverse;
use std::path::Path;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::{Expectation, ResolutionState, Resolver, SourceUnit, SymbolRef, UnitList};
use crate::analysis::facts::split_path;
use crate::analysis::languages::{Module, Visibility};
use crate::analysis::project::{get_path_distance, get_path_window};

/// Besides the members of the enclosing types, at most this many symbols of one name in one file are candidates.
const MAX_DISTANT_CANDIDATES: usize = 32;

/// With a name index, a traversal of imports visits at most this many, which keeps a request over a tree linear.
const MAX_INDEXED_TRAVERSAL: usize = 256;

/// The files that define each name, in path order. It replaces most traversals of imports.
pub(super) struct NameIndex {
    units_by_name: HashMap<Box<str>, Vec<Rc<SourceUnit>>>,
    /// Whether a name that is not in the index is defined nowhere.
    is_complete: bool,
    /// Whether imports are traversed to choose among definitions. That parses the files that are not indexed.
    allows_traversal: bool,
}

/// Orders the candidates for a path. The least is the best.
type Rank = (bool, Reverse<Option<usize>>);

impl Resolver<'_> {
    /// Indexes the symbols of `units`, which must be in path order, that `is_indexed` accepts by name. `is_complete`
    /// says that no other file defines a name that will be looked up.
    pub fn index_names(
        &mut self,
        units: &[Rc<SourceUnit>],
        is_complete: bool,
        is_indexed: impl Fn(&SymbolRef) -> bool,
    ) {
        let mut units_by_name: HashMap<Box<str>, Vec<Rc<SourceUnit>>> = HashMap::default();
        for unit in
            units.iter().filter(|unit| matches!(unit.language.visibility, Visibility::Transitive | Visibility::Path))
        {
            for symbol in unit.to_symbol_refs(0..unit.declarations.symbols.len() as u32).filter(&is_indexed) {
                let defining_units = units_by_name.entry(symbol.name().into()).or_default();
                if defining_units.last().is_none_or(|last| !Rc::ptr_eq(last, unit)) {
                    defining_units.push(unit.clone());
                }
            }
        }
        const MAX_TRAVERSING_UNITS: usize = 64;
        let allows_traversal = is_complete || units.len() <= MAX_TRAVERSING_UNITS;
        self.name_index = Some(NameIndex { units_by_name, is_complete, allows_traversal });
    }

    /// Returns the indexed files around `unit` that define `name`, or `None` if the index does not cover it.
    pub(super) fn list_indexed_units(&self, unit: &SourceUnit, name: &str) -> Option<Vec<Rc<SourceUnit>>> {
        let index = self.name_index.as_ref()?;
        let Some(units) = index.units_by_name.get(name) else { return index.is_complete.then(Vec::new) };
        let window = get_path_window(units, |other| &other.file, &unit.file);
        Some(window.iter().filter(|other| other.language.interoperates_with(unit.language)).cloned().collect())
    }

    /// Returns `unit`, followed by the other files whose names it sees.
    pub(super) fn list_visible_units(&self, unit: &Rc<SourceUnit>) -> UnitList {
        if self.last_visible_units.borrow().first().is_none_or(|last| !Rc::ptr_eq(last, unit)) {
            let visible_units = match unit.language.visibility {
                Visibility::File | Visibility::Path => vec![unit.clone()],
                Visibility::Package => self.list_package_units(unit),
                Visibility::Transitive | Visibility::Qualified => self.list_transitive_units(unit),
            };
            self.last_visible_units.replace(visible_units.into());
        }
        self.last_visible_units.borrow().clone()
    }

    fn list_package_units(&self, unit: &Rc<SourceUnit>) -> Vec<Rc<SourceUnit>> {
        let directory = self.project.get_parent_directory(&unit.file);
        let is_test = |file: &Path| file.file_stem().is_some_and(|stem| stem.as_encoded_bytes().ends_with(b"_test"));
        let includes_tests = is_test(&unit.file);
        let mut packages = self.packages.borrow_mut();
        let package = packages.entry((directory.id, includes_tests)).or_insert_with(|| {
            let suffixes = unit.language.extensions().map(|extension| format!(".{extension}"));
            let files = suffixes.flat_map(|suffix| directory.list_files_with_suffix(&suffix));
            files.filter(|file| includes_tests || !is_test(file)).filter_map(|file| self.load_unit(&file)).collect()
        });
        std::iter::once(unit).chain(package.iter().filter(|other| !Rc::ptr_eq(other, unit))).cloned().collect()
    }

    /// Traverses the imports of `unit` breadth first.
    fn list_transitive_units(&self, unit: &Rc<SourceUnit>) -> Vec<Rc<SourceUnit>> {
        let mut remaining_count = if self.name_index.is_some() { MAX_INDEXED_TRAVERSAL } else { usize::MAX };
        let (mut units, mut visited) = (vec![unit.clone()], HashSet::from_iter([Rc::as_ptr(unit)]));
        let (mut direct_imports, mut next_index) = (self.direct_imports.borrow_mut(), 0);
        while let Some(current) = units.get(next_index).filter(|_| remaining_count > 0) {
            let imported = direct_imports.entry(Rc::as_ptr(current)).or_insert_with(|| {
                let files = current.local_modules(self.project).flat_map(Module::all_files);
                files.filter_map(|file| self.load_unit(file)).collect()
            });
            let imported = &imported[..imported.len().min(remaining_count)];
            remaining_count -= imported.len();
            units.extend(imported.iter().filter(|unit| visited.insert(Rc::as_ptr(unit))).cloned());
            next_index += 1;
        }
        units
    }

    /// Any file can add to a namespace here, so `path` is matched against qualified names. The match that shares the
    /// most enclosing scopes with the site wins.
    pub(super) fn resolve_global_path(&self, path: &[&str], state: &ResolutionState<'_>) -> Option<SymbolRef> {
        let (name, qualifier) = path.split_last()?;
        let unit = state.site.unit;
        let matched = match self.list_indexed_units(unit, name) {
            Some(indexed_units) => self.select_indexed_match(indexed_units, path, state),
            None => list_best_matches(&self.list_visible_units(unit), path, state)
                .into_iter()
                .min_by_key(SymbolRef::is_prototype),
        };
        if matched.is_some() || qualifier.is_empty() || state.expectation == Expectation::OnlyType {
            return matched;
        }
        let owner = self.resolve_type(state.site, &qualifier.join("::"), None)?.into_symbol()?;
        if *name == "new" { Some(owner) } else { self.find_inherited_member(unit, vec![owner], name) }
    }

    /// Traverses imports only if several definitions match equally well.
    fn select_indexed_match(
        &self,
        mut units: Vec<Rc<SourceUnit>>,
        path: &[&str],
        state: &ResolutionState<'_>,
    ) -> Option<SymbolRef> {
        let unit = state.site.unit;
        units.retain(|other| !Rc::ptr_eq(other, unit));
        units.insert(0, unit.clone());
        let mut matches = list_best_matches(&units, path, state);
        // A file shares its private symbols with those that include it. A header is assumed to be included.
        let is_hidden = |symbol: &SymbolRef| {
            symbol.symbol().is_private && !Rc::ptr_eq(&symbol.unit, unit) && !symbol.unit.is_header()
        };
        let hidden: Vec<_> = matches.extract_if(.., |symbol| is_hidden(symbol)).collect();
        if matches.is_empty() && !hidden.is_empty() {
            let visible_units = self.list_visible_units(unit);
            return hidden
                .into_iter()
                .find(|symbol| visible_units.iter().any(|visible| Rc::ptr_eq(visible, &symbol.unit)));
        }
        let is_own = |symbol: &&SymbolRef| Rc::ptr_eq(&symbol.unit, unit) && !symbol.is_prototype();
        if let Some(own) = matches.iter().find(is_own) {
            return Some(own.clone());
        }
        let defining_units: HashSet<_> =
            matches.iter().filter(|symbol| !symbol.is_declaration()).map(|symbol| Rc::as_ptr(&symbol.unit)).collect();
        if defining_units.len() <= 1 && matches.iter().all(|symbol| symbol.parent() == matches[0].parent()) {
            return matches.into_iter().min_by_key(SymbolRef::is_declaration);
        }
        let included = matches.iter().filter(|symbol| unit.names_in_import(&symbol.unit));
        if let Some(symbol) = included.min_by_key(|symbol| get_path_distance(&symbol.unit.file, &unit.file)) {
            return Some(symbol.clone());
        }
        if self.name_index.as_ref().is_some_and(|index| index.allows_traversal) {
            for visible_unit in self.list_visible_units(unit).iter() {
                if let Some(symbol) = matches.iter().find(|symbol| Rc::ptr_eq(&symbol.unit, visible_unit)) {
                    return Some(symbol.clone());
                }
            }
        }
        self.has_guessed.set(true);
        matches
            .into_iter()
            .min_by_key(|symbol| (symbol.is_prototype(), get_path_distance(&symbol.unit.file, &unit.file)))
    }

    /// For a prototype in a header, returns the definition in the nearest source file with the header's stem.
    pub fn find_definition(&self, symbol: SymbolRef) -> SymbolRef {
        let header = &symbol.unit;
        if !symbol.is_prototype() || header.language.visibility != Visibility::Transitive {
            return symbol;
        }
        let names = header.language.extensions().map(|extension| header.file.with_extension(extension));
        let mut files: Vec<_> =
            names.flat_map(|file| self.project.find_files_by_name(file.file_name().unwrap_or_default())).collect();
        files.sort_by_key(|file| get_path_distance(file, &header.file));
        let definition = files.into_iter().find_map(|file| {
            let unit = self.load_unit(file)?;
            let mut candidates = unit.to_symbol_refs(unit.declarations.find_by_parent(symbol.parent(), symbol.name()));
            candidates.find(|other| !other.is_prototype())
        });
        definition.unwrap_or(symbol)
    }
}

/// Returns the symbols of `units` that match `path` best, in the order of `units`.
fn list_best_matches(units: &[Rc<SourceUnit>], path: &[&str], state: &ResolutionState<'_>) -> Vec<SymbolRef> {
    let Some((name, qualifier)) = path.split_last() else { return Vec::new() };
    let scope = state.site.scope.map(|id| SymbolRef { unit: state.site.unit.clone(), id });
    let scope_path = scope.as_ref().map_or_default(SymbolRef::qualified_name);
    let (mut matches, mut best_rank): (_, Option<Rank>) = (Vec::new(), None);
    for unit in units.iter().filter(|unit| unit.declarations.find_by_name(name).next().is_some()) {
        let parents = scope_path.iter().chain(qualifier).copied().map(Some).chain([None]);
        let nearby =
            parents.flat_map(|parent| unit.declarations.find_by_parent(parent, name).take(MAX_DISTANT_CANDIDATES));
        let ids = nearby.chain(unit.declarations.find_by_name(name).take(MAX_DISTANT_CANDIDATES));
        for candidate in unit.to_symbol_refs(ids).filter(|candidate| state.accepts(candidate)) {
            let Some(rank) = rank_match(&candidate, path, &scope_path, state) else { continue };
            if best_rank.is_none_or(|best| rank < best) {
                best_rank = Some(rank);
                matches.clear();
            }
            if best_rank == Some(rank) {
                matches.push(candidate);
            }
        }
    }
    matches
}

fn rank_match(candidate: &SymbolRef, path: &[&str], scope_path: &[&str], state: &ResolutionState<'_>) -> Option<Rank> {
    let qualified_name = candidate.qualified_name();
    let omitted_prefix = qualified_name.strip_suffix(path)?;
    let common_depth = scope_path.starts_with(omitted_prefix).then_some(omitted_prefix.len());
    // `using namespace` can bring a distant name into scope, but not a member.
    let is_reachable = common_depth.is_some() || path.len() > 1 || !candidate.is_member();
    let is_unexpected = state.expectation == Expectation::PreferType && state.is_unexpected(candidate);
    is_reachable.then_some((is_unexpected, Reverse(common_depth)))
}

impl SymbolRef {
    /// The names of the enclosing namespaces and types, followed by the symbol's own.
    pub fn qualified_name(&self) -> Vec<&str> {
        let (declarations, mut names) = (&self.unit.declarations, Vec::new());
        for id in declarations.enclosing_symbols(Some(self.id)).take(super::MAX_HOPS) {
            let symbol = declarations.symbol(id);
            // The name of a shell function may contain separators.
            if symbol.is_function() {
                names.push(declarations.name(id));
            } else {
                names.extend(split_path(declarations.name(id)).rev());
            }
            let outer = symbol.enclosing.map(|outer| declarations.symbol(outer));
            let inherited_parent =
                outer.and_then(|outer| if outer.is_type() { Some(outer.name) } else { outer.parent });
            // The `Type` of `void Type::method() {}` is not an enclosing symbol.
            names.extend(declarations.strings.get(symbol.parent.filter(|&parent| inherited_parent != Some(parent))));
        }
        names.reverse();
        names
    }
}
