//! A file with its resolved imports, and references to its symbols. Used on the thread that serves the request.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use crate::analysis::facts::{
    Binding, DeclarationKind, Declarations, Import, PACKAGE_NAME, Symbol, SymbolId, split_path,
};
use crate::analysis::languages::{Dialect, Importer, Language, Module, Resolution, Visibility};
use crate::analysis::project::Project;
use crate::protocol::analysis::SymbolKind;

/// A lookup follows at most this many enclosing scopes.
const MAX_NESTING: usize = 24;

pub struct SourceUnit {
    pub file: PathBuf,
    pub language: &'static Language,
    pub declarations: Arc<Declarations>,
    /// Indexed like [`Declarations::imports`].
    resolutions: Vec<OnceCell<Resolution>>,
}

/// A symbol of some file.
#[derive(Clone)]
pub struct SymbolRef {
    pub unit: Rc<SourceUnit>,
    pub id: SymbolId,
}

/// Identifies a symbol among those of all files of a request.
pub type SymbolKey = (*const SourceUnit, SymbolId);

impl SourceUnit {
    pub(super) fn load(project: &Project, file: &Path) -> Option<Self> {
        let declarations = project.load_declarations(file)?;
        let language = Dialect::from_extension(declarations.dialect_name)?.language;
        let resolutions = declarations.imports.iter().map(|_| OnceCell::new()).collect();
        Some(Self { file: file.to_owned(), language, declarations, resolutions })
    }

    pub(super) fn resolve(&self, project: &Project, import: &Import) -> Resolution {
        let directory = project.get_parent_directory(&self.file);
        (self.language.resolve)(&Importer { file: &self.file, directory, declarations: &self.declarations }, import)
    }

    /// The resolution of the import at `index`.
    pub fn resolution(&self, project: &Project, index: usize) -> &Resolution {
        self.resolutions[index].get_or_init(|| self.resolve(project, &self.declarations.imports[index]))
    }

    /// The modules of the project that this file imports.
    pub fn local_modules(&self, project: &Project) -> impl Iterator<Item = &Module> {
        (0..self.resolutions.len()).filter_map(|index| match self.resolution(project, index) {
            Resolution::Local(module) => Some(module),
            _ => None,
        })
    }

    /// Whether one of the first imports spells a suffix of the path of `other`. It needs no search path and no I/O.
    pub fn names_in_import(&self, other: &Self) -> bool {
        const MAX_IMPORTS: usize = 256;
        let mut imports = self.declarations.imports.iter().take(MAX_IMPORTS);
        imports.any(|import| !import.module.is_empty() && other.file.ends_with(&*import.module))
    }

    pub fn is_header(&self) -> bool {
        self.file.extension().is_some_and(|extension| extension.as_encoded_bytes().starts_with(b"h"))
    }

    pub fn to_symbol_refs(self: &Rc<Self>, ids: impl Iterator<Item = SymbolId>) -> impl Iterator<Item = SymbolRef> {
        ids.map(|id| SymbolRef { unit: self.clone(), id })
    }

    /// Returns the members called `name` of every type or object called `owner`.
    pub(super) fn find_members<'a>(
        self: &'a Rc<Self>,
        owner: &'a str,
        name: &'a str,
    ) -> impl Iterator<Item = SymbolRef> {
        let members = self.to_symbol_refs(self.declarations.find_by_parent(Some(owner), name));
        members.filter(|member| member.symbol().kind != SymbolKind::Function)
    }

    pub(super) fn find_member(self: &Rc<Self>, owner: &str, name: &str) -> Option<SymbolRef> {
        self.find_members(owner, name).min_by_key(SymbolRef::is_prototype)
    }

    /// Returns the index of the import of a local package whose declared name is the first segment of `path`.
    pub(super) fn find_package_import(&self, project: &Project, path: &[&str]) -> Option<usize> {
        const MAX_IMPORTS: usize = 256;
        let ([name, _, ..], Visibility::Package) = (path, self.language.visibility) else { return None };
        // A generator in the package's directory is in the package `main`, which cannot be imported.
        let declares_name = |file: &PathBuf| {
            let declarations = project.load_declarations(file)?;
            let declared_name = declarations.find_export(PACKAGE_NAME).filter(|&declared| declared != "main")?;
            Some(declared_name == *name)
        };
        (0..self.resolutions.len().min(MAX_IMPORTS)).find(|&index| {
            if !self.declarations.imports[index].is_binding_guessed {
                return false;
            }
            let Resolution::Local(module) = self.resolution(project, index) else { return false };
            module.files.iter().find_map(declares_name) == Some(true)
        })
    }

    /// Returns the index of the import that binds a prefix of `path` in `scope`, and the length of that prefix.
    pub fn find_import(&self, project: &Project, scope: Option<SymbolId>, path: &[&str]) -> Option<(usize, usize)> {
        if let Some(index) = self.find_package_import(project, path) {
            return Some((index, 1));
        }
        let (declarations, first) = (&self.declarations, path.first()?);
        let match_prefix = |Binding { index, import, name }| {
            let Some(binding) = import.binding.as_deref().filter(|_| name.is_none()) else { return Some((index, 1)) };
            let length = split_path(binding).count();
            split_path(binding).eq(path.get(..length)?.iter().copied()).then_some((index, length))
        };
        let scopes = declarations.enclosing_symbols(scope).take(MAX_NESTING).map(Some).chain([None]);
        let bindings = scopes.flat_map(|scope| declarations.find_bindings_in_scope(scope, first));
        bindings.filter_map(match_prefix).max_by_key(|&(index, length)| (length, index))
    }
}

impl SymbolRef {
    pub fn symbol(&self) -> &Symbol {
        self.unit.declarations.symbol(self.id)
    }

    pub fn name(&self) -> &str {
        self.unit.declarations.name(self.id)
    }

    pub fn parent(&self) -> Option<&str> {
        self.unit.declarations.strings.get(self.symbol().parent)
    }

    pub fn value(&self) -> Option<&str> {
        self.unit.declarations.strings.get(self.symbol().value)
    }

    pub fn key(&self) -> SymbolKey {
        (Rc::as_ptr(&self.unit), self.id)
    }

    /// Whether a name can refer to both. In Java, PHP and Bash, a function and a variable are unrelated.
    pub fn shares_namespace_with(&self, other: &Self) -> bool {
        let is_getter = |symbol: &Symbol| symbol.declaration_kind == DeclarationKind::Getter;
        !self.unit.language.has_function_namespace
            || self.symbol().is_variable() == other.symbol().is_variable()
            || is_getter(self.symbol())
            || is_getter(other.symbol())
    }

    pub fn is_anonymous(&self) -> bool {
        self.symbol().declaration_kind == DeclarationKind::Anonymous
    }

    pub fn is_prototype(&self) -> bool {
        matches!(self.symbol().declaration_kind, DeclarationKind::Prototype | DeclarationKind::Forward)
    }

    /// Whether it is a method with the name of its type, as the constructors of Java and C++ are.
    pub fn is_named_constructor(&self) -> bool {
        self.symbol().kind == SymbolKind::Method && self.symbol().arity.is_some() && self.parent() == Some(self.name())
    }

    /// Whether it is a method or a field.
    pub fn is_member(&self) -> bool {
        self.symbol().kind == SymbolKind::Method || (self.symbol().is_variable() && self.symbol().parent.is_some())
    }

    /// Whether it is a type that cannot be used as a value.
    pub fn is_only_type(&self) -> bool {
        self.symbol().kind == SymbolKind::Interface || self.symbol().declaration_kind == DeclarationKind::Alias
    }

    /// Whether its members are those of [`Symbol::value`], as for a variable, a getter, and an alias of a named type.
    pub(super) fn has_value(&self) -> bool {
        let symbol = self.symbol();
        symbol.is_variable()
            || symbol.declaration_kind == DeclarationKind::Getter
            || (symbol.declaration_kind == DeclarationKind::Alias && symbol.value.is_some())
    }

    /// Whether it is a field that a method declares by assigning to it.
    pub fn is_assigned_field(&self) -> bool {
        let symbol = self.symbol();
        symbol.is_variable() && self.unit.declarations.find_scope_at(symbol.span.start) != symbol.enclosing
    }

    /// Whether an export statement other than its own declaration exports it.
    pub(super) fn has_export(&self) -> bool {
        let declarations = &self.unit.declarations;
        declarations.exports.iter().any(|&(_, local_name)| declarations.strings[local_name] == *self.name())
    }

    pub fn signature(&self) -> Option<&str> {
        self.unit.declarations.strings.get(self.symbol().signature)
    }

    /// Whether it only declares a symbol that another file may define: a prototype, or a global variable in a header.
    pub fn is_declaration(&self) -> bool {
        let is_global_variable = self.symbol().is_variable() && !self.is_member();
        self.unit.language.visibility == Visibility::Transitive
            && (self.is_prototype() || (is_global_variable && self.unit.is_header()))
    }

    /// Whether no other file can refer to it.
    pub fn is_file_local(&self) -> bool {
        // The top-level names of a JavaScript file without imports or exports are global.
        let declarations = &self.unit.declarations;
        let is_script = self.unit.language.has_explicit_exports
            && declarations.imports.is_empty()
            && declarations.exports.is_empty()
            && declarations
                .symbols
                .iter()
                .all(|symbol| symbol.is_private || symbol.enclosing.is_some() || !symbol.is_function());
        self.symbol().is_private && !self.has_export() && !self.unit.is_header() && !is_script
    }

    /// Whether both have the same name in the same scope of one file, as overloads and merged declarations do.
    pub fn is_merged_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.unit, &other.unit)
            && self.name() == other.name()
            && self.parent() == other.parent()
            && self.symbol().enclosing == other.symbol().enclosing
            && self.symbol().block == other.symbol().block
            && (self.id == other.id || ![self, other].iter().any(|symbol| symbol.is_anonymous()))
    }
}
