//! The sorted indices through which a file's declarations are found by name or by position. The first thread that needs
//! them builds them.

use super::{Base, DeclarationKind, Declarations, Import, ImportedName, Position, Subtype, SymbolId, split_path};

/// Lists of indices into [`Declarations`], each sorted by its key and then in source order.
pub struct Index {
    /// The symbols that are not variables, in source order.
    scopes: Vec<SymbolId>,
    /// The namespaces, in source order.
    namespaces: Vec<SymbolId>,
    by_scope: Vec<SymbolId>,
    by_parent: Vec<SymbolId>,
    bindings: Vec<BindingRef>,
    exports: Vec<u32>,
    bases: Vec<u32>,
}

/// The index of an import, and which of its bindings is meant.
type BindingRef = (u32, BindingKind);

#[derive(Clone, Copy)]
enum BindingKind {
    Name(u32),
    Module,
    Glob,
}

/// A name that an import brings into scope: one of its imported names, or the module if `name` is `None`.
pub struct Binding<'d> {
    /// The index into [`Declarations::imports`].
    pub index: usize,
    pub import: &'d Import,
    pub name: Option<&'d ImportedName>,
}

fn sort_by_key<T: Copy, K: Ord>(items: impl Iterator<Item = T>, key: impl Fn(T) -> K) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_by_cached_key(|&item| key(item));
    items.shrink_to_fit();
    items
}

fn find_equal_range<T: Copy, K: Ord>(sorted: &[T], target: K, key: impl Fn(T) -> K) -> impl Iterator<Item = T> {
    let rest = &sorted[sorted.partition_point(|&item| key(item) < target)..];
    rest.iter().copied().take_while(move |&item| key(item) == target)
}

impl Declarations {
    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let symbols = || 0..self.symbols.len() as SymbolId;
            let bindings = (0..).zip(&self.imports).flat_map(|(index, import)| {
                let others =
                    [import.binding.as_ref().map(|_| BindingKind::Module), import.is_glob.then_some(BindingKind::Glob)];
                let names = (0..import.names.len() as u32).map(BindingKind::Name);
                names.chain(others.into_iter().flatten()).map(move |kind| (index, kind))
            });
            Index {
                scopes: sort_by_key(symbols().filter(|&id| !self.symbol(id).is_variable()), |id| {
                    self.symbol(id).span.start
                }),
                namespaces: symbols()
                    .filter(|&id| self.symbol(id).declaration_kind == DeclarationKind::Namespace)
                    .collect(),
                by_scope: sort_by_key(symbols(), |id| self.get_scope_key(id)),
                by_parent: sort_by_key(symbols(), |id| self.get_parent_key(id)),
                bindings: sort_by_key(bindings, |binding_ref| self.get_binding_key(binding_ref)),
                exports: sort_by_key(0..self.exports.len() as u32, |index| self.get_export_key(index)),
                bases: sort_by_key(0..self.bases.len() as u32, |index| self.get_base_key(index)),
            }
        })
    }

    /// An upper bound on the size of the index, whether or not it is built yet.
    pub(super) fn index_heap_size(&self) -> usize {
        let bindings: usize = self.imports.iter().map(|import| import.names.len() + 2).sum();
        size_of::<u32>() * (4 * self.symbols.len() + self.exports.len() + self.bases.len())
            + size_of::<BindingRef>() * bindings
    }

    fn get_scope_key(&self, id: SymbolId) -> (&str, Option<SymbolId>) {
        (self.name(id), self.symbol(id).enclosing)
    }

    fn get_parent_key(&self, id: SymbolId) -> (&str, Option<&str>) {
        (self.name(id), self.strings.get(self.symbol(id).parent))
    }

    fn get_binding_key(&self, (index, kind): BindingRef) -> (Option<&str>, Option<SymbolId>) {
        let import = &self.imports[index as usize];
        let name = match kind {
            BindingKind::Name(name) => Some(import.names[name as usize].local_name()),
            BindingKind::Module => {
                import.binding.as_deref().map(|binding| split_path(binding).next().unwrap_or(binding))
            }
            BindingKind::Glob => None,
        };
        (name, import.enclosing)
    }

    fn get_export_key(&self, index: u32) -> &str {
        &self.strings[self.exports[index as usize].0]
    }

    fn get_base_key(&self, index: u32) -> &str {
        match self.bases[index as usize].subtype {
            Subtype::Symbol(id) => self.name(id),
            Subtype::Path(path) => split_path(&self.strings[path]).next_back().unwrap_or_default(),
        }
    }

    fn get_binding(&self, (index, kind): BindingRef) -> Binding<'_> {
        let import = &self.imports[index as usize];
        let name = if let BindingKind::Name(name) = kind { Some(&import.names[name as usize]) } else { None };
        Binding { index: index as usize, import, name }
    }

    /// Returns the symbols called `name`, top-level symbols first.
    pub fn find_by_name<'a>(&'a self, name: &'a str) -> impl Iterator<Item = SymbolId> {
        find_equal_range(&self.index().by_scope, name, |id| self.name(id))
    }

    /// Returns the symbols called `name` that are directly in `scope`.
    pub fn find_in_scope<'a>(&'a self, scope: Option<SymbolId>, name: &'a str) -> impl Iterator<Item = SymbolId> {
        find_equal_range(&self.index().by_scope, (name, scope), |id| self.get_scope_key(id))
    }

    /// Returns the symbols called `name` whose enclosing type or receiver is called `parent`.
    pub fn find_by_parent<'a>(&'a self, parent: Option<&'a str>, name: &'a str) -> impl Iterator<Item = SymbolId> {
        find_equal_range(&self.index().by_parent, (name, parent), |id| self.get_parent_key(id))
    }

    /// Returns the imports that bind `name`, or a path that starts with `name`.
    pub fn find_bindings<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Binding<'a>> {
        find_equal_range(&self.index().bindings, Some(name), |binding_ref| self.get_binding_key(binding_ref).0)
            .map(|binding_ref| self.get_binding(binding_ref))
    }

    /// Like [`Declarations::find_bindings`], for the imports that are directly in `scope`.
    pub fn find_bindings_in_scope<'a>(
        &'a self,
        scope: Option<SymbolId>,
        name: &'a str,
    ) -> impl Iterator<Item = Binding<'a>> {
        let range = find_equal_range(&self.index().bindings, (Some(name), scope), |binding_ref| {
            self.get_binding_key(binding_ref)
        });
        range.map(|binding_ref| self.get_binding(binding_ref))
    }

    /// Returns the indices of the glob imports that are directly in `scope`.
    pub fn find_globs_in_scope(&self, scope: Option<SymbolId>) -> impl Iterator<Item = usize> {
        find_equal_range(&self.index().bindings, (None, scope), |binding_ref| self.get_binding_key(binding_ref))
            .map(|(index, _)| index as usize)
    }

    /// Returns the local name of the export `name`.
    pub fn find_export(&self, name: &str) -> Option<&str> {
        let index = find_equal_range(&self.index().exports, name, |index| self.get_export_key(index)).next()?;
        Some(&self.strings[self.exports[index as usize].1])
    }

    /// Returns the bases of the types called `subtype`.
    pub fn find_bases<'a>(&'a self, subtype: &'a str) -> impl Iterator<Item = &'a Base> {
        find_equal_range(&self.index().bases, subtype, |index| self.get_base_key(index))
            .map(|index| &self.bases[index as usize])
    }

    /// Returns the innermost symbol that encloses the node at `position`.
    pub fn find_scope_at(&self, position: Position) -> Option<SymbolId> {
        const MAX_NESTING: usize = 256;
        let scopes = &self.index().scopes;
        let started_count = scopes.partition_point(|&id| self.symbol(id).span.start <= position);
        let mut candidates = self.enclosing_symbols(scopes[..started_count].last().copied()).take(MAX_NESTING);
        candidates.find(|&id| self.symbol(id).span.contains(&position))
    }

    /// Returns the last namespace that starts before `position`.
    pub fn find_last_namespace(&self, position: Position) -> Option<SymbolId> {
        let namespaces = &self.index().namespaces;
        namespaces[..namespaces.partition_point(|&id| self.symbol(id).span.start <= position)].last().copied()
    }

    /// Returns the imports of the statement that contains the node at `position`, with their indices.
    pub fn find_imports_at(&self, position: Position) -> impl Iterator<Item = (usize, &Import)> {
        let started_count = self.imports.partition_point(|import| import.span.start <= position);
        let started = self.imports[..started_count].iter().enumerate().rev();
        started.take_while(move |(_, import)| import.span.contains(&position))
    }
}
