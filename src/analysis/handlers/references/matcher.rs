//! Decides whether a usage refers to the requested definition, the target. Runs on the analysis pool.

use std::rc::Rc;

use foldhash::HashMap;

use super::definition::{Subject, normalize_name};
use crate::analysis::facts::{Access, DeclarationKind, Role, Usage, expression, split_path};
use crate::analysis::languages::{Module, Resolution, Visibility};
use crate::analysis::resolver::{Ancestry, Resolver, Site, SourceUnit, SymbolKey, SymbolRef, Target};
use crate::error::Error;
use crate::protocol::analysis::SymbolKind;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Confirmed,
    /// The usage cannot be resolved, or resolves to a method that the target overrides or is overridden by.
    Unconfirmed,
    Unrelated,
}

impl Verdict {
    fn unconfirmed_if(may_refer_to_target: bool) -> Self {
        if may_refer_to_target { Self::Unconfirmed } else { Self::Unrelated }
    }
}

pub struct Matcher<'a> {
    resolver: &'a Resolver<'a>,
    subject: &'a Subject,
    name: &'a str,
    /// For a target that is a member of a known type.
    owner_ancestry: Option<Ancestry>,
    /// Whether each member of another type is related to the target by inheritance.
    related_members: HashMap<SymbolKey, bool>,
}

impl<'a> Matcher<'a> {
    pub fn new(resolver: &'a Resolver<'a>, subject: &'a Subject, name: &'a str) -> Self {
        let mut owner_ancestry = None;
        if let Subject::Symbol(target) = subject
            && target.is_member()
        {
            owner_ancestry = resolver.find_owner(target).map(|owner| resolver.list_ancestors(&target.unit, owner));
        }
        Self { resolver, subject, name, owner_ancestry, related_members: HashMap::default() }
    }

    pub fn classify_usage(&mut self, unit: &Rc<SourceUnit>, usage: &Usage<&str>) -> Result<Verdict, Error> {
        self.resolver.project().check()?;
        Ok(match (self.subject, usage.access) {
            (&Subject::Local { declared_at }, Access::Local) if usage.declared_at == declared_at => Verdict::Confirmed,
            (&Subject::Local { declared_at }, Access::Bare) => self.classify_captured_usage(unit, usage, declared_at),
            (Subject::Local { .. }, _) | (_, Access::Local) => Verdict::Unrelated,
            (&Subject::Unresolvable { is_key }, access) => Verdict::unconfirmed_if(is_key || access != Access::Key),
            (Subject::Symbol(target), _) if usage.role == Role::Definition => {
                self.classify_definition(target, unit, usage)
            }
            (Subject::Symbol(target), _) => self.classify_symbol_usage(target, unit, usage),
        })
    }

    /// A closure can use a local variable that is declared after it.
    fn classify_captured_usage(&self, unit: &Rc<SourceUnit>, usage: &Usage<&str>, declared_at: u32) -> Verdict {
        let (site, function) =
            (Site::new(unit, usage.position, usage.line), unit.declarations.find_scope_at(declared_at));
        let is_in_function = function.is_none_or(|id| unit.declarations.symbol(id).span.contains(&usage.position));
        let is_candidate = is_in_function && usage.position < declared_at && usage.role != Role::Definition;
        Verdict::unconfirmed_if(is_candidate && self.resolver.resolve_usage(site, usage).is_none())
    }

    /// Accepts the other declarations of the target, and the members that override it or that it overrides.
    fn classify_definition(&mut self, target: &SymbolRef, unit: &Rc<SourceUnit>, usage: &Usage<&str>) -> Verdict {
        let symbols = unit.to_symbol_refs(unit.declarations.find_by_name(target.name()));
        let Some(symbol) = symbols.take(4096).find(|symbol| symbol.symbol().line == usage.line) else {
            return Verdict::unconfirmed_if(usage.access == Access::Key && self.accepts_unresolved_key(target));
        };
        if !symbol.shares_namespace_with(target) {
            return Verdict::Unrelated;
        }
        if self.is_same_definition(&symbol, target) {
            if is_in_other_namespace(&symbol, target) {
                return Verdict::Unrelated;
            }
            let is_other_overload =
                symbol.symbol().arity.map(|arity| arity.max) != target.symbol().arity.map(|arity| arity.max);
            return if is_other_overload && symbol.symbol().is_function() == target.symbol().is_function() {
                Verdict::Unrelated
            } else {
                Verdict::Confirmed
            };
        }
        if self.is_related_member(&symbol, target) {
            return Verdict::Confirmed;
        }
        // A method of an object literal may implement an interface.
        let may_implement = |member: &SymbolRef, declaration: &SymbolRef| {
            member.is_member()
                && self.resolver.find_owner(member).is_none()
                && self
                    .resolver
                    .find_owner(declaration)
                    .is_some_and(|owner| owner.is_only_type() || declaration.is_prototype())
        };
        let is_structural = unit.language.has_structural_interfaces
            && (may_implement(&symbol, target) || may_implement(target, &symbol));
        Verdict::unconfirmed_if(is_structural || may_be_merged(&symbol, target))
    }

    fn classify_symbol_usage(&mut self, target: &SymbolRef, unit: &Rc<SourceUnit>, usage: &Usage<&str>) -> Verdict {
        if usage.access == Access::Key && !self.can_be_key(target) {
            return Verdict::Unrelated;
        }
        if !has_matching_form(usage, target) {
            return Verdict::Unrelated;
        }
        let site = Site::new(unit, usage.position, usage.line);
        self.resolver.take_has_guessed();
        let resolved = self.resolver.resolve_usage(site, usage);
        let has_guessed = self.resolver.take_has_guessed();
        let verdict = match resolved {
            Some(Target::Symbol(_)) if has_guessed => Verdict::Unconfirmed,
            Some(Target::Symbol(symbol)) => self.compare_symbols(&symbol, target, usage),
            Some(Target::External | Target::Opaque) if usage.access == Access::Key => {
                Verdict::unconfirmed_if(self.accepts_unresolved_key(target))
            }
            Some(Target::External) => Verdict::unconfirmed_if(self.may_be_misresolved(target, site, usage)),
            Some(Target::Opaque) => {
                Verdict::unconfirmed_if(target.is_member() || self.may_be_misresolved(target, site, usage))
            }
            Some(_) => Verdict::Unrelated,
            None => Verdict::unconfirmed_if(self.is_reachable(target, unit, usage)),
        };
        // A fixture is bound by convention, and a plugin or a parametrization can replace it.
        if verdict == Verdict::Confirmed
            && usage.receiver.is_some_and(|receiver| receiver.starts_with(expression::FIXTURE))
        {
            return Verdict::Unconfirmed;
        }
        // An alias from another file, or the name of a default import, is no evidence by itself.
        let has_target_name =
            usage.name == self.name || unit.declarations.find_aliases(self.name).any(|alias| alias == usage.name);
        if verdict == Verdict::Unconfirmed && !has_target_name { Verdict::Unrelated } else { verdict }
    }

    fn compare_symbols(&mut self, symbol: &SymbolRef, target: &SymbolRef, usage: &Usage<&str>) -> Verdict {
        // Java's `new Type()` resolves to the type.
        if target.is_named_constructor() && target.unit.language.has_function_namespace {
            let is_owner = self.resolver.find_owner(target).is_some_and(|owner| owner.key() == symbol.key());
            return if is_owner { select_overload(target, target, usage.argument_count) } else { Verdict::Unrelated };
        }
        if !self.is_same_definition(symbol, target) {
            // A shell script shares its variables with those that it sources.
            if target.unit.language.has_function_namespace
                && [symbol, target].iter().all(|variable| variable.symbol().is_variable() && !variable.is_member())
            {
                let is_linked = self.imports_directly(&symbol.unit, &target.unit)
                    || self.imports_directly(&target.unit, &symbol.unit);
                return Verdict::unconfirmed_if(is_linked);
            }
            let is_interface_member =
                |member: &SymbolRef| self.resolver.find_owner(member).is_some_and(|owner| owner.is_only_type());
            let may_implement = target.unit.language.has_structural_interfaces
                && [symbol, target].iter().all(|member| {
                    member.symbol().kind == SymbolKind::Method || (member.is_member() && is_interface_member(member))
                })
                && [symbol, target].iter().any(|member| member.symbol().kind == SymbolKind::Method)
                && (is_interface_member(symbol) || is_interface_member(target));
            return Verdict::unconfirmed_if(
                may_implement || may_be_merged(symbol, target) || self.is_related_member(symbol, target),
            );
        }
        if is_in_other_namespace(symbol, target) && usage.role != Role::Import {
            return Verdict::Unrelated;
        }
        // A TypeScript namespace can have the name of a function or a class, and only a call or a type tells them apart.
        let is_namespace = |side: &SymbolRef| side.symbol().declaration_kind == DeclarationKind::Namespace;
        let mut siblings = target
            .unit
            .to_symbol_refs(target.unit.declarations.find_in_scope(target.symbol().enclosing, target.name()));
        if target.unit.language.has_explicit_exports
            && usage.role != Role::Import
            && siblings.any(|sibling| is_namespace(&sibling) != is_namespace(target))
        {
            match (usage.role == Role::Call || usage.is_type, is_namespace(target)) {
                (true, true) => return Verdict::Unrelated,
                (true, false) => {}
                (false, _) => return Verdict::Unconfirmed,
            }
        }
        if symbol.is_declaration()
            && !Rc::ptr_eq(&symbol.unit, &target.unit)
            && !target.is_declaration()
            && !self.imports_directly(&target.unit, &symbol.unit)
        {
            return Verdict::Unconfirmed;
        }
        select_overload(symbol, target, usage.argument_count)
    }

    fn imports_directly(&self, importer: &SourceUnit, imported: &SourceUnit) -> bool {
        let mut files = importer.local_modules(self.resolver.project()).flat_map(Module::all_files);
        importer.file.file_prefix() == imported.file.file_prefix()
            || importer.names_in_import(imported)
            || files.any(|file| file == imported.file)
    }

    fn is_same_definition(&self, symbol: &SymbolRef, target: &SymbolRef) -> bool {
        let (language, is_same_file) = (target.unit.language, Rc::ptr_eq(&symbol.unit, &target.unit));
        // In C++ and Java a constructor has the name of its class.
        if target.symbol().is_type() && symbol.symbol().is_function() && symbol.parent() == Some(symbol.name()) {
            return self.resolver.find_owner(symbol).is_some_and(|owner| owner.is_merged_with(target));
        }
        if language.visibility != Visibility::Transitive {
            // `a.pyi` and `a.d.ts` declare the symbols of the file with the same stem.
            let is_stub = |unit: &SourceUnit| {
                [".pyi", ".d.ts", ".d.mts", ".d.cts"]
                    .iter()
                    .any(|suffix| unit.file.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes()))
            };
            let is_stub_pair = is_stub(&symbol.unit) != is_stub(&target.unit)
                && (symbol.unit.file.parent(), symbol.unit.file.file_prefix())
                    == (target.unit.file.parent(), target.unit.file.file_prefix());
            return symbol.is_merged_with(target)
                || (is_stub_pair && symbol.qualified_name() == target.qualified_name());
        }
        let (mut symbol_path, mut target_path) = (symbol.qualified_name(), target.qualified_name());
        let has_same_name = symbol_path.pop().map(normalize_name) == target_path.pop().map(normalize_name);
        let has_same_kind = symbol.symbol().is_type() == target.symbol().is_type();
        let is_linked = !symbol.symbol().is_private
            && !target.symbol().is_private
            && (symbol.is_declaration()
                || target.is_declaration()
                || language.reopens_types
                || symbol.symbol().kind == SymbolKind::Module);
        // A definition outside its class does not record the namespaces that qualify the class.
        let has_same_scope = symbol_path == target_path
            || (symbol.is_member()
                && target.is_member()
                && (symbol_path.ends_with(&target_path) || target_path.ends_with(&symbol_path))
                && [symbol, target].iter().any(|member| {
                    member.symbol().enclosing.is_none_or(|id| !member.unit.declarations.symbol(id).is_type())
                }));
        has_same_name
            && has_same_scope
            && has_same_kind
            && symbol.symbol().block == target.symbol().block
            && (is_same_file || is_linked)
    }

    /// Whether the types of `symbol` and `target` have a common ancestor, possibly one of them, that has the member.
    fn is_related_member(&mut self, symbol: &SymbolRef, target: &SymbolRef) -> bool {
        let (resolver, Some(target_ancestry)) = (self.resolver, &self.owner_ancestry) else { return false };
        *self.related_members.entry(symbol.key()).or_insert_with(|| {
            let Some(owner) = resolver.find_owner(symbol).filter(|_| symbol.is_member()) else { return false };
            resolver.list_ancestors(&symbol.unit, owner).types.into_iter().any(|ancestor| {
                target_ancestry.types.iter().any(|other| other.is_merged_with(&ancestor))
                    && resolver.find_inherited_member(&target.unit, vec![ancestor], target.name()).is_some()
            })
        })
    }

    /// Whether a usage that resolves to something external may refer to `target` nevertheless.
    fn may_be_misresolved(&self, target: &SymbolRef, site: Site<'_>, usage: &Usage<&str>) -> bool {
        // The receiver may have the type of an external base, or the target may extend an external type.
        if target.is_member() && usage.receiver.is_some_and(|receiver| !receiver.starts_with(expression::BUILTIN)) {
            let is_trait =
                |ancestry: &Ancestry| ancestry.types.iter().any(|owner| owner.symbol().kind == SymbolKind::Type);
            let is_on_instance =
                usage.receiver.is_some_and(|receiver| split_path(receiver).any(expression::is_operator));
            return is_on_instance
                && self.owner_ancestry.as_ref().is_none_or(|ancestry| ancestry.has_unknown_base || is_trait(ancestry));
        }
        // A build can map a package name to the target's directory in a way that the resolver does not know.
        let path: Vec<_> = usage.receiver.map_or_else(|| vec![usage.name], |receiver| split_path(receiver).collect());
        let project = self.resolver.project();
        let statement = site.unit.declarations.find_imports_at(usage.position).next().map(|(index, _)| index);
        let Some(index) = statement.or_else(|| Some(site.unit.find_import(project, site.scope, &path)?.0)) else {
            return false;
        };
        let module = &site.unit.declarations.imports[index].module;
        let last_segment = module.rsplit(['/', '.', ':']).next().unwrap_or_default();
        let root = project.root();
        let target_path = target.unit.file.strip_prefix(root.path()).unwrap_or(&target.unit.file).with_extension("");
        matches!(site.unit.resolution(project, index), Resolution::ThirdParty)
            && target_path.iter().rev().take(3).any(|component| component == last_segment)
    }

    /// Whether `target` is a field, or a method that an object literal can implement or is part of.
    fn can_be_key(&self, target: &SymbolRef) -> bool {
        let is_in_object = target.unit.language.has_explicit_exports && self.owner_ancestry.is_none();
        target.is_member() && (target.symbol().is_variable() || target.is_prototype() || is_in_object)
    }

    fn accepts_unresolved_key(&self, target: &SymbolRef) -> bool {
        let language = target.unit.language;
        self.can_be_key(target) && (language.has_structural_interfaces || language.rules.dot_follows_values)
    }

    /// Whether the language allows `usage`, which cannot be resolved, to refer to `target`.
    fn is_reachable(&self, target: &SymbolRef, unit: &Rc<SourceUnit>, usage: &Usage<&str>) -> bool {
        let (language, symbol) = (unit.language, target.symbol());
        let is_same_file = Rc::ptr_eq(unit, &target.unit);
        if usage.access == Access::Key {
            return self.accepts_unresolved_key(target);
        }
        if symbol.is_private && !is_same_file && language.visibility == Visibility::Qualified {
            return false;
        }
        if target.is_member() {
            let is_variant = symbol.is_variable() && language.visibility != Visibility::File;
            let is_in_class_body = is_same_file && language.has_class_body_scope;
            return usage.access != Access::Bare || language.has_implicit_self || is_variant || is_in_class_body;
        }
        if symbol.block.is_some() {
            return is_same_file
                && usage.access == Access::Bare
                && language.has_explicit_exports
                && symbol.is_function();
        }
        // A C file can be included, along a search path that is unknown.
        let may_be_included =
            language.visibility == Visibility::Transitive && symbol.is_function() && usage.role == Role::Call;
        if target.is_file_local() && !((is_same_file || may_be_included) && usage.access == Access::Bare) {
            return false;
        }
        let is_on_self = usage.receiver.is_some_and(|receiver| language.self_names.contains(&receiver));
        let is_on_value = match usage.receiver {
            Some(receiver) => usage.access == Access::OnValue || split_path(receiver).any(expression::is_operator),
            None => {
                usage.access == Access::OnValue
                    || (usage.access == Access::Member && language.visibility == Visibility::Package)
            }
        };
        let is_operator = usage.name.starts_with(|first: char| first.is_ascii_punctuation() && first != '_');
        // A module can be a value in Python and JavaScript, and a top-level Ruby method is a method of every object.
        let can_be_member = (language.visibility == Visibility::File && !is_on_self)
            || language.reopens_types
            || symbol.parent.is_some();
        !(is_on_value || is_on_self) || can_be_member || is_operator
    }
}

/// In a language with a namespace of functions, returns false if the syntax of `usage` rules out `target`.
fn has_matching_form(usage: &Usage<&str>, target: &SymbolRef) -> bool {
    let symbol = target.symbol();
    if !target.unit.language.has_function_namespace || symbol.declaration_kind == DeclarationKind::Getter {
        return true;
    }
    let is_constructor = target.is_named_constructor();
    match usage.role {
        Role::Call if symbol.is_function() => {
            let accepts_arguments =
                symbol.arity.zip(usage.argument_count).is_none_or(|(arity, count)| arity.accepts(count));
            accepts_arguments && (is_constructor || !usage.is_type)
        }
        Role::Call => !symbol.is_variable(),
        // A shell argument or a PHP string may name a function.
        Role::Read if symbol.is_function() => {
            symbol.arity.is_none() && usage.access == Access::Member && usage.receiver.is_none()
        }
        Role::Read => symbol.is_type() || !usage.is_type,
        Role::Import | Role::Definition => !is_constructor,
    }
}

/// Decides by `argument_count` between `target` and its overloads in its own file and in that of `symbol`.
fn select_overload(symbol: &SymbolRef, target: &SymbolRef, argument_count: Option<u8>) -> Verdict {
    const MAX_OVERLOADS: usize = 256;
    let Some(mut own_arity) = target.symbol().arity else { return Verdict::Confirmed };
    let mut other_arities = Vec::new();
    let other_unit = Some(&symbol.unit).filter(|unit| !Rc::ptr_eq(unit, &target.unit));
    for unit in std::iter::once(&target.unit).chain(other_unit) {
        for overload in
            unit.to_symbol_refs(unit.declarations.find_by_parent(target.parent(), target.name()).take(MAX_OVERLOADS))
        {
            let Some(arity) = overload.symbol().arity else { continue };
            // A prototype may omit or rename parameters, and only it has the default arguments.
            let is_counterpart = overload.is_prototype() != target.is_prototype() && arity.max == own_arity.max;
            if is_counterpart || overload.signature() == target.signature() {
                own_arity.min = own_arity.min.min(arity.min);
            } else {
                other_arities.push(arity);
            }
        }
    }
    let Some(count) = argument_count.filter(|_| !other_arities.is_empty()) else {
        return if other_arities.is_empty() { Verdict::Confirmed } else { Verdict::Unconfirmed };
    };
    match (own_arity.accepts(count), other_arities.iter().any(|arity| arity.accepts(count))) {
        (true, false) => Verdict::Confirmed,
        (false, true) => Verdict::Unrelated,
        _ => Verdict::Unconfirmed,
    }
}

/// TypeScript has separate namespaces for types and values. A class is in both.
fn is_in_other_namespace(symbol: &SymbolRef, target: &SymbolRef) -> bool {
    symbol.is_only_type() != target.is_only_type()
        && [symbol, target].iter().all(|side| side.symbol().kind != SymbolKind::Class)
}

/// Whether `declare module` or `declare global` may merge two TypeScript interfaces of different files.
fn may_be_merged(symbol: &SymbolRef, target: &SymbolRef) -> bool {
    let is_in_module_block = |side: &&SymbolRef| {
        side.symbol().enclosing.is_some_and(|id| side.unit.declarations.symbol(id).kind == SymbolKind::Module)
    };
    target.unit.language.has_explicit_exports
        && symbol.name() == target.name()
        && [symbol, target].iter().all(|side| side.symbol().kind == SymbolKind::Interface)
        && [symbol, target].iter().any(is_in_module_block)
}
