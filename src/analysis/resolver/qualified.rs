//! Resolves the names of Java and PHP, whose definitions are global under qualified names and need no import. Runs on
//! the thread that serves the request.

use std::rc::Rc;

use super::paths::{Viewpoint, find_defined};
use super::{Expectation, MAX_HOPS, ResolutionState, Resolver, SourceUnit, SymbolRef, Target};
use crate::analysis::facts::{Import, ImportStyle};
use crate::analysis::languages::Resolution;
use crate::analysis::tokens::{is_word, tokenize};

impl Resolver<'_> {
    pub(super) fn resolve_qualified_path(&self, path: &[&str], state: &mut ResolutionState<'_>) -> Option<Target> {
        // PHP's `Shop\Cart` is the member `Cart` of the prefix `Shop\`.
        if let [prefix, name, members @ ..] = path
            && prefix.ends_with('\\')
        {
            let qualified_name = [*prefix, name].concat();
            return self.resolve_qualified_path(&[&[&*qualified_name], members].concat(), state);
        }
        let last_expectation = state.expectation;
        let get_expectation = |remaining_count: usize| match last_expectation {
            Expectation::Callable | Expectation::PreferValue if remaining_count > 0 => Expectation::NotCallable,
            _ => last_expectation,
        };
        state.expectation = get_expectation(path.len().checked_sub(1)?);
        let start = match self.resolve_lexical_name(path[0], state) {
            Some(target) => Some((target, path.len() - 1)),
            None => self.resolve_global_name(path, state, get_expectation),
        };
        let target = start.and_then(|(mut target, member_count)| {
            for index in path.len() - member_count..path.len() {
                state.expectation = get_expectation(path.len() - index - 1);
                target = self.resolve_member(target, path[index], state)?;
            }
            Some(target)
        });
        state.expectation = last_expectation;
        target
    }

    /// Resolves `name` in the enclosing scopes, innermost first, and then among the file's definitions and imports.
    fn resolve_lexical_name(&self, name: &str, state: &mut ResolutionState<'_>) -> Option<Target> {
        let unit = state.site.unit;
        for scope in unit.to_symbol_refs(unit.declarations.enclosing_symbols(state.site.scope).take(MAX_HOPS)) {
            let symbol = if !scope.symbol().is_type() {
                find_defined(unit, Some(scope.id), name, state)
            } else if unit.language.has_implicit_self {
                self.find_member_in_scope(scope, name, state)
            } else {
                None
            };
            if symbol.is_some() {
                return symbol.map(Target::Symbol);
            }
        }
        self.resolve_in_scope(unit, None, name, Viewpoint::Inside, state)
    }

    /// Finds `name` among the declared and inherited members of the enclosing type `owner`.
    fn find_member_in_scope(&self, owner: SymbolRef, name: &str, state: &ResolutionState<'_>) -> Option<SymbolRef> {
        let unit = state.site.unit;
        if state.expectation != Expectation::OnlyType {
            return self.find_expected_member(unit, vec![owner], name, state.expectation);
        }
        let declared = find_defined(unit, Some(owner.id), name, state);
        // Resolving the bases of `owner` is itself a search for a type, which must not recurse again.
        if declared.is_some() || self.is_searching_inherited_type.replace(true) {
            return declared;
        }
        let inherited = self.find_expected_member(unit, self.resolve_bases(unit, &owner), name, state.expectation);
        self.is_searching_inherited_type.set(false);
        inherited
    }

    /// Resolves the leading segments of `path` in other files. Also returns the number of remaining segments.
    fn resolve_global_name(
        &self,
        path: &[&str],
        state: &mut ResolutionState<'_>,
        get_expectation: impl Fn(usize) -> Expectation,
    ) -> Option<(Target, usize)> {
        let (unit, position) = (state.site.unit, state.site.location.map_or(u32::MAX, |(position, _)| position));
        let import = Import { style: ImportStyle::Implicit, span: position..position, ..Import::new(&path.join(".")) };
        let module = match unit.resolve(self.project, &import) {
            Resolution::Local(module) => module,
            Resolution::Stdlib | Resolution::ThirdParty => return Some((Target::External, 0)),
            Resolution::Relative | Resolution::Unresolved => return None,
        };
        let (name, members) = module.inner.split_first()?;
        state.expectation = get_expectation(members.len());
        let units = module.files.iter().filter_map(|file| self.load_unit(file));
        let definitions: Vec<_> = units.filter_map(|other| find_defined(&other, None, name, state)).collect();
        Some((Target::Symbol(self.select_definition(unit, definitions)?), members.len()))
    }

    /// Returns `method`, or else its nearest declared or inherited overload that accepts `argument_count` arguments.
    pub(super) fn select_overload(&self, method: &SymbolRef, argument_count: u8) -> Option<SymbolRef> {
        let Some(owner) = method.symbol().arity.and_then(|_| self.find_owner(method)) else {
            return Some(method.clone());
        };
        let ancestry = self.list_ancestors(&method.unit, owner);
        let mut overloads = ancestry.types.iter().filter_map(|owner| {
            let members = owner.unit.declarations.find_in_scope(Some(owner.id), method.name());
            let mut members = owner.unit.to_symbol_refs(members);
            members.find(|member| member.symbol().arity.is_some_and(|arity| arity.accepts(argument_count)))
        });
        let nearest = overloads.next()?;
        // Only the types of the arguments decide between it and an inherited overload.
        if overloads.any(|inherited| !may_override(&nearest, &inherited)) {
            self.has_guessed.set(true);
        }
        Some(nearest)
    }

    /// Among the `definitions` of one name, nearest first, prefers one in a file that `unit` includes.
    fn select_definition(&self, unit: &Rc<SourceUnit>, definitions: Vec<SymbolRef>) -> Option<SymbolRef> {
        if definitions.len() > 1 {
            for included in self.list_visible_units(unit).iter() {
                if let Some(symbol) = definitions.iter().find(|symbol| Rc::ptr_eq(&symbol.unit, included)) {
                    return Some(symbol.clone());
                }
            }
            self.has_guessed.set(true);
        }
        definitions.into_iter().next()
    }
}

/// Whether the parameters of `method` have the types of those of `inherited`, apart from its type variables.
fn may_override(method: &SymbolRef, inherited: &SymbolRef) -> bool {
    let is_type_variable = |name: &str| name.len() <= 2 && name.starts_with(char::is_uppercase);
    let mut pairs = list_parameter_types(method).into_iter().zip(list_parameter_types(inherited));
    pairs.all(|(own, other)| own == other || is_type_variable(other))
}

/// Returns the unqualified name of each parameter's type, without type arguments.
fn list_parameter_types(method: &SymbolRef) -> Vec<&str> {
    let signature = method.unit.declarations.strings.get(method.symbol().signature).unwrap_or_default();
    let (mut types, mut last_words, mut depth) = (Vec::new(), ["", ""], 0);
    for token in tokenize(signature.as_bytes()).filter_map(|token| signature.get(token)) {
        match token {
            "," | ")" if depth == 1 => types.push(last_words[0]),
            "(" | "<" => depth += 1,
            ")" | ">" => depth -= 1,
            _ if depth == 1 && is_word(token.as_bytes()) => last_words = [last_words[1], token],
            _ => {}
        }
    }
    types
}
