//! The import statements of a file, before they are resolved. Plain data, shared between threads.

use std::ops::Range;

use super::{Position, SymbolId, get_string_heap_size};

/// The name of a module's default export.
pub const DEFAULT_EXPORT: &str = "default";

/// The export whose value is the name of the file's package.
pub const PACKAGE_NAME: &str = "package";

#[derive(Default)]
pub struct Import {
    pub module: Box<str>,
    pub line: u32,
    /// The nodes of the statement.
    pub span: Range<Position>,
    pub style: ImportStyle,
    pub names: Vec<ImportedName>,
    /// The name that refers to the module itself in the importing file.
    pub binding: Option<Box<str>>,
    /// Whether `binding` is derived from the module's path, and the module may declare a different name.
    pub is_binding_guessed: bool,
    /// Whether all names of the module come into scope.
    pub is_glob: bool,
    /// Whether the names are only exported, and do not come into scope in the file.
    pub is_reexport: bool,
    /// Whether `binding` is the namespace of the module, and never its default export.
    pub is_namespace: bool,
    pub enclosing: Option<SymbolId>,
}

#[derive(Default, PartialEq)]
pub enum ImportStyle {
    /// Resolved through the language's search path.
    #[default]
    Searched,
    /// Relative to the importing file: a quoted include, `require_relative`, `#[path]`.
    Relative,
    /// The declaration of a Rust submodule, or the import of a C++ module by its name.
    Submodule,
    /// The declaration of a submodule that contains tests.
    TestSubmodule,
    /// The module is an expression that is evaluated at run time.
    Computed,
    /// Not a statement: the dotted path that the file uses at `span` without defining or importing its first name.
    Implicit,
}

pub struct ImportedName {
    pub name: Box<str>,
    pub alias: Option<Box<str>>,
}

impl ImportedName {
    pub fn new(name: &str, alias: Option<&str>) -> Self {
        Self { name: name.into(), alias: alias.map(Into::into) }
    }

    /// The name within the importing file.
    pub fn local_name(&self) -> &str {
        self.alias.as_deref().unwrap_or(&self.name)
    }

    /// The name in responses.
    pub fn display_name(&self) -> &str {
        if &*self.name == DEFAULT_EXPORT { self.local_name() } else { &self.name }
    }
}

impl Import {
    pub fn new(module: &str) -> Self {
        Self { module: module.into(), ..Self::default() }
    }

    pub fn display_names(&self) -> Vec<String> {
        self.names.iter().map(|name| name.display_name().to_owned()).collect()
    }

    /// Adds the `*` of `from module import *`.
    pub fn add_wildcard(&mut self) {
        self.names.push(ImportedName::new("*", None));
        self.is_glob = true;
    }

    pub(super) fn heap_size(&self) -> usize {
        let names = self.names.iter().flat_map(|name| [Some(&name.name), name.alias.as_ref()]);
        let strings = names.chain([Some(&self.module), self.binding.as_ref()]).flatten();
        size_of::<Self>()
            + self.names.capacity() * size_of::<ImportedName>()
            + strings.map(|text| get_string_heap_size(text)).sum::<usize>()
    }
}
