//! Resolves a path of names through scopes and imports. Runs on the thread that serves the request.

use std::cmp::Reverse;
use std::rc::Rc;

use super::{Expectation, MAX_HOPS, ResolutionState, Resolver, Site, SourceUnit, SymbolRef, Target};
use crate::analysis::facts::{DEFAULT_EXPORT, DeclarationKind, Import, ImportedName, SymbolId, split_path};
use crate::analysis::languages::{Module, Resolution, Visibility};

/// At most this many symbols of one name in one scope are compared.
const MAX_CANDIDATES: usize = 1024;

/// From where a scope is searched.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Viewpoint {
    Inside,
    Importer,
}

impl Resolver<'_> {
    /// Resolves `path` to a type other than `subtype`.
    pub fn resolve_type(&self, site: Site<'_>, path: &str, subtype: Option<&SymbolRef>) -> Option<Target> {
        let path: Vec<_> = split_path(path).collect();
        let mut state = ResolutionState::new(site, Expectation::OnlyType);
        state.subtype = subtype.map(SymbolRef::key);
        let target = self.resolve_path(&path, &mut state)?;
        self.resolve_default_export(target, &mut state)
    }

    /// A module that is called or extended is equivalent to its default export.
    pub(super) fn resolve_default_export(&self, target: Target, state: &mut ResolutionState<'_>) -> Option<Target> {
        match target {
            Target::Module(_) => self.resolve_member(target, DEFAULT_EXPORT, state),
            _ => Some(target),
        }
    }

    pub(super) fn resolve_path(&self, path: &[&str], state: &mut ResolutionState<'_>) -> Option<Target> {
        if state.site.unit.language.visibility == Visibility::Transitive {
            return self.resolve_global_path(path, state).map(Target::Symbol);
        }
        if state.site.unit.language.visibility == Visibility::Qualified {
            return self.resolve_qualified_path(path, state);
        }
        let (mut target, consumed_count) = self.resolve_path_prefix(path, state)?;
        for name in &path[consumed_count..] {
            target = self.resolve_member(target, name, state)?;
        }
        Some(target)
    }

    /// Resolves the first segments of `path`, and returns their number too.
    fn resolve_path_prefix(&self, path: &[&str], state: &mut ResolutionState<'_>) -> Option<(Target, usize)> {
        let Site { unit, scope, .. } = state.site;
        let (first, declarations) = (*path.first()?, &unit.declarations);
        let package_import = unit.find_package_import(self.project, path).map(|index| (index, 1));
        let find_dotted_import = || unit.find_import(self.project, scope, path).filter(|&(_, length)| length > 1);
        if let Some((index, length)) = package_import.or_else(find_dotted_import) {
            return Some((self.resolve_imported(unit.resolution(self.project, index), None, state)?, length));
        }
        for id in declarations.enclosing_symbols(scope).take(MAX_HOPS) {
            // The members of a type are not in scope within its methods.
            if (Some(id) == scope || !declarations.symbol(id).is_type())
                && let Some(target) = self.resolve_in_scope(unit, Some(id), first, Viewpoint::Inside, state)
            {
                return Some((target, 1));
            }
        }
        if let Some(target) = self.resolve_in_scope(unit, None, first, Viewpoint::Inside, state) {
            return Some((target, 1));
        }
        match (unit.language.visibility, path) {
            (Visibility::Package, _) => {
                let symbol =
                    self.list_visible_units(unit).iter().find_map(|unit| find_defined(unit, None, first, state));
                Some((Target::Symbol(symbol?), 1))
            }
            (Visibility::Path, [module @ .., name]) if !module.is_empty() => {
                let names = vec![ImportedName::new(name, None)];
                let import = Import { names, enclosing: scope, ..Import::new(&module.join("::")) };
                Some((self.resolve_imported(&unit.resolve(self.project, &import), Some(name), state)?, path.len()))
            }
            _ => None,
        }
    }

    /// Resolves `name` among the definitions and imports that are directly in `scope`.
    pub(super) fn resolve_in_scope(
        &self,
        unit: &Rc<SourceUnit>,
        scope: Option<SymbolId>,
        name: &str,
        viewpoint: Viewpoint,
        state: &mut ResolutionState<'_>,
    ) -> Option<Target> {
        let defined = find_defined(unit, scope, name, state);
        let is_hidden = viewpoint == Viewpoint::Importer
            && defined.as_ref().is_some_and(|defined| defined.symbol().is_private && !defined.has_export());
        // An import takes precedence over a variable, which is commonly its fallback.
        let is_variable = defined.as_ref().is_some_and(|defined| defined.symbol().is_variable());
        if defined.is_some() && !is_hidden && !is_variable {
            return defined.map(Target::Symbol);
        }
        let may_follow_imports =
            state.hop_count < MAX_HOPS && state.visited.insert((Rc::as_ptr(unit), scope, name.to_owned()));
        let mut imported = None;
        if may_follow_imports {
            state.hop_count += 1;
            imported = self.resolve_binding(unit, scope, name, viewpoint, state);
            if imported.is_none() && (defined.is_none() || is_hidden) {
                imported = self.resolve_in_globs(unit, scope, name, viewpoint, state);
            }
            state.hop_count -= 1;
        }
        imported.or(defined.filter(|_| !(is_hidden && state.is_in_glob)).map(Target::Symbol))
    }

    fn resolve_binding(
        &self,
        unit: &Rc<SourceUnit>,
        scope: Option<SymbolId>,
        name: &str,
        viewpoint: Viewpoint,
        state: &mut ResolutionState<'_>,
    ) -> Option<Target> {
        let mut bindings: Vec<_> = unit.declarations.find_bindings_in_scope(scope, name).take(MAX_HOPS).collect();
        bindings.retain(|binding| {
            (binding.name.is_some() || binding.import.binding.as_deref() == Some(name))
                && (viewpoint == Viewpoint::Importer || !binding.import.is_reexport)
        });
        // A name takes precedence over a module of the same name, as after `mod parse; pub use parse::parse;`.
        bindings.sort_by_key(|binding| (!binding.import.is_reexport, binding.name.is_none()));
        let was_in_glob = std::mem::take(&mut state.is_in_glob);
        let target = bindings.into_iter().find_map(|binding| {
            let imported_name = binding.name.map(|imported| &*imported.name);
            self.resolve_imported(unit.resolution(self.project, binding.index), imported_name, state)
        });
        state.is_in_glob = was_in_glob;
        target
    }

    fn resolve_in_globs(
        &self,
        unit: &Rc<SourceUnit>,
        scope: Option<SymbolId>,
        name: &str,
        viewpoint: Viewpoint,
        state: &mut ResolutionState<'_>,
    ) -> Option<Target> {
        let was_in_glob = std::mem::replace(&mut state.is_in_glob, true);
        let mut globs = unit.declarations.find_globs_in_scope(scope);
        let target = globs.find_map(|index| {
            if viewpoint == Viewpoint::Inside && unit.declarations.imports[index].is_reexport {
                return None;
            }
            // Nothing shows whether an external module has the name.
            let Resolution::Local(_) = unit.resolution(self.project, index) else { return None };
            self.resolve_imported(unit.resolution(self.project, index), Some(name), state)
        });
        state.is_in_glob = was_in_glob;
        target
    }

    /// Returns the module of `resolution`, or its member `name`.
    pub(super) fn resolve_imported(
        &self,
        resolution: &Resolution,
        name: Option<&str>,
        state: &mut ResolutionState<'_>,
    ) -> Option<Target> {
        let Module { files, inner, submodules } = match resolution {
            Resolution::Local(module) => module,
            Resolution::Stdlib | Resolution::ThirdParty => return Some(Target::External),
            Resolution::Relative | Resolution::Unresolved => return None,
        };
        let module = Target::Module(files.iter().filter_map(|file| self.load_unit(file)).collect());
        let mut names = inner.iter().map(String::as_str).chain(name);
        if let Some(target) = names.try_fold(module.clone(), |target, name| self.resolve_member(target, name, state)) {
            return Some(target);
        }
        if let Some((_, file)) = submodules.iter().find(|(submodule, _)| Some(&**submodule) == name) {
            return Some(Target::Module(vec![self.load_unit(file)?]));
        }
        // The default import of a module without a default export is the module.
        (name == Some(DEFAULT_EXPORT) && !state.is_in_glob).then_some(module)
    }

    pub(super) fn resolve_member(&self, owner: Target, name: &str, state: &mut ResolutionState<'_>) -> Option<Target> {
        let requester = state.site.unit;
        match owner {
            Target::External | Target::Opaque => Some(owner),
            Target::ExternalInstance | Target::Array(_) => None,
            Target::Module(units) if units.first()?.language.visibility == Visibility::Package => {
                units.iter().find_map(|unit| find_defined(unit, None, name, state)).map(Target::Symbol)
            }
            Target::Module(units) => self.resolve_export(units.first()?, name, state),
            Target::Instance(types) => {
                self.find_expected_member(requester, types, name, state.expectation).map(Target::Symbol)
            }
            Target::Symbol(owner) if owner.symbol().declaration_kind == DeclarationKind::Namespace => {
                self.resolve_in_scope(&owner.unit, Some(owner.id), name, Viewpoint::Importer, state)
            }
            // Bases are not searched for a type, because resolving them is itself a search for a type.
            Target::Symbol(owner) if state.expectation == Expectation::OnlyType => {
                find_defined(&owner.unit, Some(owner.id), name, state).map(Target::Symbol)
            }
            Target::Symbol(owner) if owner.has_value() => match owner.unit.find_member(owner.name(), name) {
                // The variable is an object literal, or has the name of a type.
                Some(member) if owner.symbol().is_variable() && member.symbol().enclosing.is_none() => {
                    Some(Target::Symbol(member))
                }
                _ => self.resolve_member(self.evaluate_symbol(&owner)?, name, state),
            },
            Target::Symbol(owner) => {
                self.find_expected_member(requester, vec![owner], name, state.expectation).map(Target::Symbol)
            }
        }
    }

    fn resolve_export(&self, unit: &Rc<SourceUnit>, name: &str, state: &mut ResolutionState<'_>) -> Option<Target> {
        let local_name = unit.declarations.find_export(name).unwrap_or(name);
        if let Some(target) = self.resolve_in_scope(unit, None, local_name, Viewpoint::Importer, state) {
            return Some(target);
        }
        // As after `module.exports = Class`.
        if let Some(default_name) = unit.declarations.find_export(DEFAULT_EXPORT) {
            return unit.find_member(default_name, name).map(Target::Symbol);
        }
        // A submodule is an attribute of its Python package.
        let find_submodule = unit.language.find_submodule?;
        let file = find_submodule(&self.project.get_parent_directory(&unit.file), &unit.file, name)?;
        let unit = self.load_unit(&file)?;
        (!state.is_in_glob).then(|| Target::Module(vec![unit]))
    }
}

/// Returns the symbol `name` that is defined directly in `scope` and can be named without a receiver.
pub(super) fn find_defined(
    unit: &Rc<SourceUnit>,
    scope: Option<SymbolId>,
    name: &str,
    state: &ResolutionState<'_>,
) -> Option<SymbolRef> {
    let is_in_type = scope.is_some_and(|id| unit.declarations.symbol(id).is_type());
    let is_in_scope = |candidate: &SymbolRef| {
        let symbol = candidate.symbol();
        if !candidate.is_member() {
            return scope.is_some() || symbol.parent.is_none();
        }
        // A Python class body sees the members that it has defined so far.
        is_in_type
            && unit.language.has_class_body_scope
            && state.site.location.is_some_and(|(position, line)| symbol.span.end <= position && symbol.line < line)
    };
    let candidates = unit.to_symbol_refs(unit.declarations.find_in_scope(scope, name).take(MAX_CANDIDATES));
    candidates.filter(|candidate| is_in_scope(candidate) && state.accepts(candidate)).min_by_key(|candidate| {
        let symbol = candidate.symbol();
        let block_start = symbol.block.as_ref().map(|block| block.start);
        (Reverse(block_start), state.is_unexpected(candidate), symbol.is_variable(), candidate.is_prototype())
    })
}
