//! Resolves a usage, and evaluates the [expressions](expression) that describe its receiver. Runs on the thread that
//! serves the request.

use super::{Expectation, MAX_HOPS, ResolutionState, Resolver, Site, SymbolRef, Target};
use crate::analysis::facts::{Access, DeclarationKind, Role, Usage, expression, split_path};
use crate::analysis::languages::Visibility;

impl Resolver<'_> {
    /// Resolves `usage`, which is at `site`. Returns `None` for a local variable.
    pub fn resolve_usage(&self, site: Site<'_>, usage: &Usage<&str>) -> Option<Target> {
        let expectation = match usage.role {
            _ if usage.is_type => Expectation::PreferType,
            Role::Import => Expectation::PreferValue,
            role => Expectation::for_value(site.unit.language, role == Role::Call),
        };
        let state = &mut ResolutionState::new(site, expectation);
        let target = match usage.access {
            Access::Local => return None,
            _ if usage.role == Role::Import => self.resolve_import_usage(usage, state)?,
            Access::Bare => self.resolve_bare_usage(usage, state)?,
            Access::Member | Access::OnValue | Access::Key => self.resolve_member_usage(usage, state)?,
        };
        if let (Target::Symbol(method), Some(argument_count)) = (&target, usage.argument_count)
            && site.unit.language.visibility == Visibility::Qualified
        {
            return self.select_overload(method, argument_count).map(Target::Symbol);
        }
        // The class of a keyword argument may have been called through `cls` or a variable.
        if usage.access == Access::Key
            && site.unit.language.has_class_body_scope
            && let Target::Symbol(field) = &target
            && self.find_owner(field).is_some_and(|owner| self.has_parameters(&owner))
        {
            return None;
        }
        Some(self.resolve_default_export(target.clone(), state).unwrap_or(target))
    }

    fn resolve_import_usage(&self, usage: &Usage<&str>, state: &mut ResolutionState<'_>) -> Option<Target> {
        let unit = state.site.unit;
        let mut is_in_module_path = false;
        for (index, import) in unit.declarations.find_imports_at(usage.position) {
            let resolution = unit.resolution(self.project, index);
            let by_name = import.names.iter().find(|imported| *imported.name == *usage.name);
            if let Some(imported) = by_name.or_else(|| import.names.iter().find(|name| name.local_name() == usage.name))
            {
                return self.resolve_imported(resolution, Some(&imported.name), state);
            }
            if import.binding.as_deref() == Some(usage.name)
                || split_path(&import.module).next_back() == Some(usage.name)
            {
                return self.resolve_imported(resolution, None, state).or(Some(Target::Module(Vec::new())));
            }
            // As the `Outer` of Java's `import shop.Outer.Inner`.
            if unit.language.visibility == Visibility::Qualified
                && let Some(index) = split_path(&import.module).position(|segment| segment == usage.name)
            {
                let path: Vec<_> = split_path(&import.module).take(index + 1).collect();
                let is_package = index == 0 || !usage.name.starts_with(char::is_uppercase);
                return if is_package { Some(Target::Module(Vec::new())) } else { self.resolve_path(&path, state) };
            }
            is_in_module_path |= split_path(&import.module).any(|segment| segment == usage.name);
        }
        // Only in Rust can a module's path contain a symbol.
        if is_in_module_path {
            return (unit.language.visibility != Visibility::Path).then(|| Target::Module(Vec::new()));
        }
        self.resolve_name_path(&[usage.name], state)
    }

    fn resolve_bare_usage(&self, usage: &Usage<&str>, state: &mut ResolutionState<'_>) -> Option<Target> {
        let site = state.site;
        let language = site.unit.language;
        if usage.role == Role::Call && language.super_names.contains(&usage.name) {
            return self.resolve_bases(site.unit, &self.find_self_type(site)?).into_iter().next().map(Target::Symbol);
        }
        if usage.role == Role::Call && language.self_names.contains(&usage.name) {
            return self.find_self_type(site).map(Target::Symbol);
        }
        // A name after Java's `case` may be a constant of the subject's enum.
        if let Some(constant @ Target::Symbol(_)) = self.resolve_member_usage(usage, state) {
            return Some(constant);
        }
        // The path of a bare call is `::name`, which skips the enclosing type, or `name!`.
        if usage.path.is_some() {
            return self.resolve_path(&[usage.name], state);
        }
        self.resolve_name_path(&[usage.name], state)
    }

    fn resolve_member_usage(&self, usage: &Usage<&str>, state: &mut ResolutionState<'_>) -> Option<Target> {
        let (site, receiver) = (state.site, usage.receiver?);
        let mut path: Vec<_> = split_path(receiver).collect();
        if self.is_self(site, receiver) && path.len() == 1 {
            return self.find_self_member(site, usage.name, state.expectation).map(Target::Symbol);
        }
        let is_static = !path.iter().any(|segment| expression::is_operator(segment)) && !self.is_self(site, receiver);
        if is_static && usage.access == Access::Member {
            let qualifier = path.last().copied();
            path.push(usage.name);
            match self.resolve_name_path(&path, state) {
                Some(Target::External) if path.len() > 2 && !receiver.contains("::") => return Some(Target::Opaque),
                Some(target) => return Some(target),
                // The members of an object or a type that the file does not define.
                None if path.len() == 2
                    && site.unit.language.visibility != Visibility::Qualified
                    && let Some(member) = site.unit.find_member(qualifier?, usage.name) =>
                {
                    return Some(Target::Symbol(member));
                }
                None => {}
            }
        }
        let owner = match self.evaluate(site, receiver)? {
            // A keyword argument names a parameter, unless the constructor is generated from the fields.
            Target::Symbol(callee) if usage.access == Access::Key && self.has_parameters(&callee) => return None,
            Target::Symbol(owner)
                if owner.has_value()
                    && let Some(value) = self.evaluate_symbol(&owner) =>
            {
                owner.unit.find_member(owner.name(), usage.name).map_or(value, |_| Target::Symbol(owner))
            }
            owner => owner,
        };
        match owner {
            Target::ExternalInstance | Target::Array(_) => Some(Target::External),
            Target::External => Some(Target::Opaque),
            owner => self.resolve_member(owner, usage.name, &mut ResolutionState::new(site, state.expectation)),
        }
    }

    /// Whether `callee` is a function, or a type that defines or inherits a constructor.
    fn has_parameters(&self, callee: &SymbolRef) -> bool {
        let find_constructor = |name| self.find_inherited_member(&callee.unit, vec![callee.clone()], name);
        callee.symbol().is_function() || callee.unit.language.constructor.and_then(find_constructor).is_some()
    }

    /// Like [`Resolver::resolve_path`], and also considers the members of the enclosing type and the built-in names.
    fn resolve_name_path(&self, path: &[&str], state: &mut ResolutionState<'_>) -> Option<Target> {
        let (site, first) = (state.site, *path.first()?);
        if site.unit.language.has_implicit_self
            && site.unit.language.visibility != Visibility::Qualified
            && let Some(member) = self.find_implicit_member(site, first)
            && (path.len() == 1 || member.symbol().is_variable())
            && !(state.expectation == Expectation::PreferType && state.is_unexpected(&member))
        {
            return path[1..]
                .iter()
                .try_fold(Target::Symbol(member), |owner, name| self.resolve_member(owner, name, state));
        }
        if let Some(target) = self.resolve_path(path, state) {
            return Some(target);
        }
        let declarations = &site.unit.declarations;
        let is_declared =
            declarations.find_bindings(first).next().is_some() || declarations.find_by_name(first).next().is_some();
        (site.unit.language.builtins.contains(first) && !is_declared).then_some(Target::External)
    }

    /// Whether the expression `text` starts with a name of the enclosing type or its instance.
    fn is_self(&self, site: Site<'_>, text: &str) -> bool {
        !text.starts_with("self::")
            && split_path(text).next().is_some_and(|first| site.unit.language.self_names.contains(&first))
    }

    fn evaluate(&self, site: Site<'_>, text: &str) -> Option<Target> {
        let segments: Vec<_> = split_path(text).collect();
        let (mut value, prefix_length) = self.evaluate_prefix(site, text, &segments)?;
        // The value of which `value` is a member.
        let mut receiver = None;
        for (index, &segment) in segments.iter().enumerate().skip(prefix_length) {
            if !expression::is_operator(segment) {
                let owner = self.read_value(value.clone()).unwrap_or(value.clone());
                let state = &mut ResolutionState::new(site, get_expectation(site, segments.get(index + 1)));
                value = self.resolve_member(value, segment, state)?;
                receiver = Some(owner);
                continue;
            }
            let is_capitalized = segments[index - 1].starts_with(char::is_uppercase);
            let state = &mut ResolutionState::new(site, get_expectation(site, Some(&segment)));
            let operand = self.resolve_default_export(value, state)?;
            value = match (segment, operand) {
                (expression::ARRAY, element) => Target::Array(Box::new(element)),
                (expression::ELEMENT, collection) => match self.read_value(collection)? {
                    Target::Array(element) => *element,
                    _ => return None,
                },
                (expression::INSTANCE, Target::External) => Target::ExternalInstance,
                // Java has no type aliases.
                (expression::GENERIC_INSTANCE, Target::External)
                    if site.unit.language.visibility == Visibility::Qualified =>
                {
                    Target::ExternalInstance
                }
                (expression::CALL, Target::External) if is_capitalized => Target::ExternalInstance,
                // The accessor of a record's component.
                (expression::CALL, Target::Symbol(callee))
                    if callee.symbol().is_variable() && callee.symbol().declaration_kind == DeclarationKind::Getter =>
                {
                    self.evaluate_symbol(&callee)?
                }
                (expression::CALL, Target::Symbol(callee)) if callee.symbol().is_function() => {
                    self.evaluate_call(&callee, receiver.take())?
                }
                // `cls()` calls the enclosing type, which is not distinguished from its instance.
                (expression::CALL | expression::INSTANCE, Target::Instance(types)) if index == 1 => {
                    Target::Instance(types)
                }
                (_, Target::Symbol(class)) => self.instantiate(class)?,
                _ => return None,
            };
        }
        Some(value)
    }

    /// Resolves the leading names of the expression `text`, and returns their number too.
    fn evaluate_prefix(&self, site: Site<'_>, text: &str, segments: &[&str]) -> Option<(Target, usize)> {
        let (language, first) = (site.unit.language, *segments.first()?);
        if let [expression::FIXTURE, name, ..] = segments {
            return Some((self.resolve_fixture(site, name)?, 2));
        }
        if expression::is_operator(first) {
            return (first == expression::BUILTIN).then_some((Target::ExternalInstance, 1));
        }
        if self.is_self(site, text) {
            return Some((Target::Instance(vec![self.find_self_type(site)?]), 1));
        }
        if language.super_names.contains(&first) {
            return Some((Target::Instance(self.resolve_bases(site.unit, &self.find_self_type(site)?)), 1));
        }
        // Where modules and types use `::`, a dot follows a value.
        let static_text = if language.rules.dot_follows_values { text.split('.').next()? } else { text };
        let length = split_path(static_text).take_while(|segment| !expression::is_operator(segment)).count();
        let state = &mut ResolutionState::new(site, get_expectation(site, segments.get(length)));
        Some((self.resolve_name_path(&segments[..length], state)?, length))
    }

    fn evaluate_call(&self, callee: &SymbolRef, receiver: Option<Target>) -> Option<Target> {
        if callee.symbol().declaration_kind == DeclarationKind::Getter {
            return None;
        }
        let returns_self = callee.value().is_some_and(|value| callee.unit.language.self_names.contains(&value));
        match receiver {
            Some(receiver @ Target::Instance(_)) if returns_self => Some(receiver),
            _ => self.evaluate_symbol(callee),
        }
    }

    /// Returns an instance of the type that `class` is, or that it is an alias of.
    fn instantiate(&self, class: SymbolRef) -> Option<Target> {
        if class.symbol().is_variable() {
            // As after `Alias = Class`.
            return match self.evaluate_symbol(&class)? {
                Target::Symbol(aliased) if aliased.symbol().is_type() => Some(Target::Instance(vec![aliased])),
                _ => None,
            };
        }
        if class.has_value() { self.evaluate_symbol(&class) } else { Some(Target::Instance(vec![class])) }
    }

    /// Replaces a variable or a getter with its value.
    fn read_value(&self, target: Target) -> Option<Target> {
        match target {
            Target::Symbol(symbol) if symbol.has_value() => self.evaluate_symbol(&symbol),
            _ => Some(target),
        }
    }

    /// Evaluates the value of a variable, the result of a function, or an instance of an alias. The result is never a
    /// symbol that has a value itself.
    pub(super) fn evaluate_symbol(&self, symbol_ref: &SymbolRef) -> Option<Target> {
        let (text, depth) = (symbol_ref.value()?, self.evaluation_depth.get());
        if let Some(cached) = self.symbol_values.borrow().get(&symbol_ref.key()) {
            return cached.clone();
        }
        if depth == MAX_HOPS {
            return None;
        }
        // The placeholder ends a cycle of definitions.
        self.symbol_values.borrow_mut().insert(symbol_ref.key(), None);
        self.evaluation_depth.set(depth + 1);
        let site = Site::new(&symbol_ref.unit, symbol_ref.symbol().span.start, symbol_ref.symbol().line);
        let value = self.evaluate(site, text).and_then(|value| self.read_value(value));
        self.evaluation_depth.set(depth);
        self.symbol_values.borrow_mut().insert(symbol_ref.key(), value.clone());
        value
    }
}

/// Returns the expectation for a name that `next_segment` follows.
fn get_expectation(site: Site<'_>, next_segment: Option<&&str>) -> Expectation {
    match next_segment {
        Some(&(expression::INSTANCE | expression::GENERIC_INSTANCE)) => Expectation::PreferType,
        _ => Expectation::for_value(site.unit.language, next_segment == Some(&expression::CALL)),
    }
}
