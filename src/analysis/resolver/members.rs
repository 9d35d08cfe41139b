//! Finds the members of a type and of its bases. Runs on the thread that serves the request.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashSet;

use super::{Expectation, MAX_HOPS, Resolver, Site, SourceUnit, SymbolRef, Target};
use crate::analysis::facts::Subtype;
use crate::analysis::languages::Visibility;

/// A traversal of bases visits at most this many types.
const MAX_ANCESTORS: usize = 64;

/// A type and its transitive bases.
pub struct Ancestry {
    pub types: Vec<SymbolRef>,
    /// Whether some base is not defined in the project, or could not be resolved.
    pub has_unknown_base: bool,
}

impl Resolver<'_> {
    /// Returns the type that `self` refers to at `site`.
    pub fn find_self_type(&self, site: Site<'_>) -> Option<SymbolRef> {
        let scope = SymbolRef { unit: site.unit.clone(), id: site.scope? };
        if scope.symbol().is_type() { Some(scope) } else { self.find_owner(&scope) }
    }

    /// Returns the type whose name is the `parent` of `member`.
    pub fn find_owner(&self, member: &SymbolRef) -> Option<SymbolRef> {
        let (declarations, owner_name) = (&member.unit.declarations, member.parent()?);
        let enclosing = member.symbol().enclosing;
        let mut candidates = declarations.enclosing_symbols(enclosing).take(MAX_HOPS);
        match candidates.find(|&id| declarations.symbol(id).is_type() && declarations.name(id) == owner_name) {
            Some(id) => Some(SymbolRef { unit: member.unit.clone(), id }),
            None => self.resolve_type(Site::for_scope(&member.unit, enclosing), owner_name, None)?.into_symbol(),
        }
    }

    pub(super) fn find_self_member(&self, site: Site<'_>, name: &str, expectation: Expectation) -> Option<SymbolRef> {
        if let Some(self_type) = self.find_self_type(site) {
            return self.find_expected_member(site.unit, vec![self_type], name, expectation);
        }
        let declarations = &site.unit.declarations;
        site.unit.find_member(declarations.strings.get(declarations.symbol(site.scope?).parent)?, name)
    }

    /// Finds `name` among the members of the types that enclose `site`, innermost first.
    pub(super) fn find_implicit_member(&self, site: Site<'_>, name: &str) -> Option<SymbolRef> {
        if let Some(member) = self.find_self_member(site, name, Expectation::PreferValue) {
            return Some(member);
        }
        let declarations = &site.unit.declarations;
        // A Ruby method cannot call the methods of an outer class.
        let outer_count = if site.unit.language.reopens_types { 0 } else { MAX_HOPS };
        let types = declarations
            .enclosing_symbols(site.scope)
            .take(outer_count)
            .filter(|&id| declarations.symbol(id).is_type());
        site.unit
            .to_symbol_refs(types)
            .skip(1)
            .find_map(|outer| self.find_inherited_member(site.unit, vec![outer], name))
    }

    /// Finds the member `name` in `types` and their bases, breadth first. `requester` may add members and bases.
    pub fn find_inherited_member(
        &self,
        requester: &Rc<SourceUnit>,
        types: Vec<SymbolRef>,
        name: &str,
    ) -> Option<SymbolRef> {
        self.find_expected_member(requester, types, name, Expectation::PreferValue)
    }

    /// Like [`Resolver::find_inherited_member`], for the members that `expectation` admits.
    pub(super) fn find_expected_member(
        &self,
        requester: &Rc<SourceUnit>,
        types: Vec<SymbolRef>,
        name: &str,
        expectation: Expectation,
    ) -> Option<SymbolRef> {
        let (mut pending, mut visited) = (VecDeque::from(types), HashSet::default());
        // An assignment to `self.name` declares a field only if no base declares the name.
        let mut assigned_field = None;
        while visited.len() < MAX_ANCESTORS
            && let Some(owner) = pending.pop_front()
        {
            if !visited.insert(owner.key()) {
                continue;
            }
            match self.find_direct_member(requester, &owner, name, expectation) {
                Some(member) if member.is_assigned_field() => assigned_field = assigned_field.or(Some(member)),
                Some(member) => return Some(member),
                None => {}
            }
            pending.extend(self.resolve_bases(requester, &owner));
        }
        assigned_field
    }

    fn find_direct_member(
        &self,
        requester: &Rc<SourceUnit>,
        owner: &SymbolRef,
        name: &str,
        expectation: Expectation,
    ) -> Option<SymbolRef> {
        let belongs_to_owner = |member: &SymbolRef| {
            let declarations = &member.unit.declarations;
            match member.symbol().enclosing.filter(|&id| declarations.symbol(id).is_type()) {
                Some(id) => {
                    owner.unit.language.reopens_types
                        || owner.is_merged_with(&SymbolRef { unit: member.unit.clone(), id })
                }
                // A method outside the type's body names its type.
                None => {
                    Rc::ptr_eq(&member.unit, &owner.unit)
                        || self.find_owner(member).is_none_or(|named| named.is_merged_with(owner))
                }
            }
        };
        let find_in = |units: &[Rc<SourceUnit>]| {
            let members = units.iter().flat_map(|unit| unit.find_members(owner.name(), name));
            members
                .filter(|member| expectation.admits(member) && belongs_to_owner(member))
                .min_by_key(|member| (member.is_assigned_field(), member.is_prototype()))
        };
        let nearby = find_in(&[owner.unit.clone(), requester.clone()]);
        if nearby.as_ref().is_some_and(|member| !member.is_prototype()) {
            return nearby;
        }
        let distant = match owner.unit.language.visibility {
            Visibility::File | Visibility::Qualified => None,
            Visibility::Package => find_in(&self.list_visible_units(&owner.unit)),
            Visibility::Path | Visibility::Transitive => match self.list_indexed_units(&owner.unit, name) {
                Some(units) => find_in(&units),
                None if self.name_index.is_some() => None,
                None => find_in(&self.list_visible_units(&owner.unit))
                    .or_else(|| find_in(&self.list_visible_units(requester))),
            },
        };
        distant.filter(|member| nearby.is_none() || !member.is_prototype()).or(nearby)
    }

    /// Returns the bases of `subtype` that the project defines, as its own file and `requester` declare them.
    pub(super) fn resolve_bases(&self, requester: &Rc<SourceUnit>, subtype: &SymbolRef) -> Vec<SymbolRef> {
        self.resolve_declared_bases(requester, subtype).into_iter().flatten().collect()
    }

    /// Returns an element for each declared base: `None` if the project does not define it.
    fn resolve_declared_bases(&self, requester: &Rc<SourceUnit>, subtype: &SymbolRef) -> Vec<Option<SymbolRef>> {
        let mut bases = Vec::new();
        let other_unit = Some(requester).filter(|requester| !Rc::ptr_eq(requester, &subtype.unit));
        for unit in std::iter::once(&subtype.unit).chain(other_unit) {
            for base in unit.declarations.find_bases(subtype.name()) {
                if let Subtype::Symbol(id) = base.subtype
                    && !subtype.is_merged_with(&SymbolRef { unit: unit.clone(), id })
                {
                    continue;
                }
                let target =
                    self.resolve_type(Site::for_base(unit, base), &unit.declarations.strings[base.path], Some(subtype));
                bases.push(target.and_then(Target::into_symbol));
            }
        }
        bases
    }

    /// Returns `subtype` and its transitive bases. `requester` may declare additional bases.
    pub fn list_ancestors(&self, requester: &Rc<SourceUnit>, subtype: SymbolRef) -> Ancestry {
        let mut ancestry = Ancestry { types: vec![subtype], has_unknown_base: false };
        let mut next_index = 0;
        while let Some(current) = ancestry.types.get(next_index).filter(|_| next_index < MAX_ANCESTORS) {
            for base in self.resolve_declared_bases(requester, current) {
                match base {
                    Some(base) if ancestry.types.iter().any(|known| known.key() == base.key()) => {}
                    Some(base) => ancestry.types.push(base),
                    None => ancestry.has_unknown_base = true,
                }
            }
            next_index += 1;
        }
        ancestry
    }
}
