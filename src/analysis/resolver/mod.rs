//! Resolves a name to its definition, through scopes, imports and the types that the source declares. Runs on the
//! thread that serves the request.
//!
//! There is no type checker. Every lookup returns `None` where it cannot tell, and bounds its own work.

mod fixtures;
mod members;
mod paths;
mod qualified;
mod transitive;
mod unit;
mod values;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
pub use members::Ancestry;
use transitive::NameIndex;
pub use unit::{SourceUnit, SymbolKey, SymbolRef};

use super::facts::{Base, DeclarationKind, Position, Subtype, SymbolId};
use super::languages::Language;
use super::project::{DirectoryId, Project};

/// The maximum number of consecutive re-exports, of enclosing scopes, and of nested evaluations that a lookup follows.
const MAX_HOPS: usize = 24;

pub struct Resolver<'p> {
    project: &'p Project,
    units: RefCell<HashMap<PathBuf, Option<Rc<SourceUnit>>>>,
    /// The last result of [`Resolver::list_visible_units`]. Its first unit is the argument.
    last_visible_units: RefCell<UnitList>,
    direct_imports: RefCell<HashMap<*const SourceUnit, UnitList>>,
    /// The files of each package, by its directory and by whether its tests are included.
    packages: RefCell<HashMap<(DirectoryId, bool), UnitList>>,
    name_index: Option<NameIndex>,
    /// The evaluated [`super::facts::Symbol::value`] of each symbol.
    symbol_values: RefCell<HashMap<SymbolKey, Option<Target>>>,
    evaluation_depth: Cell<usize>,
    is_searching_inherited_type: Cell<bool>,
    /// Set when a lookup chooses among several definitions by the distance of their files.
    has_guessed: Cell<bool>,
}

type UnitList = Rc<[Rc<SourceUnit>]>;

/// What a name or an expression refers to.
#[derive(Clone)]
pub enum Target {
    Symbol(SymbolRef),
    Module(Vec<Rc<SourceUnit>>),
    /// A value whose members are those of these types. There are several only for `super`.
    Instance(Vec<SymbolRef>),
    /// A built-in collection of the given elements.
    Array(Box<Target>),
    /// A name that is built in, or defined outside the project.
    External,
    /// An instance of an external type.
    ExternalInstance,
    /// A member of an external name, which may be a module or a variable that holds an object of the project.
    Opaque,
}

impl Target {
    pub fn into_symbol(self) -> Option<SymbolRef> {
        if let Self::Symbol(symbol) = self { Some(symbol) } else { None }
    }
}

/// The location in the source from which a lookup starts.
#[derive(Clone, Copy)]
pub struct Site<'u> {
    pub unit: &'u Rc<SourceUnit>,
    pub scope: Option<SymbolId>,
    /// The position and the line of the name, if they are known.
    location: Option<(Position, u32)>,
}

impl<'u> Site<'u> {
    pub fn new(unit: &'u Rc<SourceUnit>, position: Position, line: u32) -> Self {
        Self { unit, scope: unit.declarations.find_scope_at(position), location: Some((position, line)) }
    }

    pub fn for_base(unit: &'u Rc<SourceUnit>, base: &Base) -> Self {
        let location = match base.subtype {
            Subtype::Symbol(id) => Some((unit.declarations.symbol(id).span.start, unit.declarations.symbol(id).line)),
            Subtype::Path(_) => None,
        };
        Self { unit, scope: base.scope, location }
    }

    pub fn for_scope(unit: &'u Rc<SourceUnit>, scope: Option<SymbolId>) -> Self {
        Self { unit, scope, location: None }
    }
}

/// Which symbols a lookup wants, where a type and a value have the same name.
#[derive(Clone, Copy, PartialEq)]
enum Expectation {
    PreferValue,
    PreferType,
    OnlyType,
    /// A function or a type, in a language with [`Language::has_function_namespace`].
    Callable,
    /// A variable or a type, in such a language.
    NotCallable,
}

impl Expectation {
    fn for_value(language: &Language, is_called: bool) -> Self {
        match (language.has_function_namespace, is_called) {
            (false, _) => Self::PreferValue,
            (true, true) => Self::Callable,
            (true, false) => Self::NotCallable,
        }
    }

    /// Whether `candidate` is in the expected namespace, and can be named at all.
    fn admits(self, candidate: &SymbolRef) -> bool {
        let symbol = candidate.symbol();
        if !candidate.unit.language.has_function_namespace {
            return true;
        }
        match (self, symbol.declaration_kind) {
            (_, DeclarationKind::Anonymous | DeclarationKind::Namespace) => false,
            _ if candidate.is_named_constructor() => false,
            (Self::PreferType | Self::OnlyType, _) => symbol.is_type(),
            (Self::PreferValue, _) | (_, DeclarationKind::Getter) => true,
            (Self::Callable, _) => !symbol.is_variable(),
            (Self::NotCallable, _) => !symbol.is_function(),
        }
    }
}

/// The state of one lookup.
struct ResolutionState<'u> {
    site: Site<'u>,
    expectation: Expectation,
    /// When a base is looked up, the type that has it, which cannot be its own base.
    subtype: Option<SymbolKey>,
    /// Breaks cycles of imports.
    visited: HashSet<(*const SourceUnit, Option<SymbolId>, String)>,
    hop_count: usize,
    /// Whether the lookup is following a glob import, which omits private symbols.
    is_in_glob: bool,
}

impl<'u> ResolutionState<'u> {
    fn new(site: Site<'u>, expectation: Expectation) -> Self {
        Self { site, expectation, subtype: None, visited: HashSet::default(), hop_count: 0, is_in_glob: false }
    }

    fn accepts(&self, candidate: &SymbolRef) -> bool {
        let symbol = candidate.symbol();
        let is_value = symbol.is_function() || symbol.is_variable();
        if self.subtype == Some(candidate.key()) || (is_value && self.expectation == Expectation::OnlyType) {
            return false;
        }
        if !self.expectation.admits(candidate) {
            return false;
        }
        let Some(block) = &symbol.block else { return true };
        Rc::ptr_eq(&candidate.unit, self.site.unit)
            && self.site.location.is_none_or(|(position, _)| block.contains(&position))
    }

    /// Whether `candidate` is a type where a value is preferred, or the reverse.
    fn is_unexpected(&self, candidate: &SymbolRef) -> bool {
        match self.expectation {
            Expectation::PreferValue => candidate.is_only_type(),
            Expectation::Callable | Expectation::NotCallable => false,
            Expectation::PreferType | Expectation::OnlyType => !candidate.symbol().is_type(),
        }
    }
}

impl<'p> Resolver<'p> {
    pub fn new(project: &'p Project) -> Self {
        Self {
            project,
            units: RefCell::default(),
            last_visible_units: RefCell::default(),
            direct_imports: RefCell::default(),
            packages: RefCell::default(),
            name_index: None,
            symbol_values: RefCell::default(),
            evaluation_depth: Cell::new(0),
            is_searching_inherited_type: Cell::new(false),
            has_guessed: Cell::new(false),
        }
    }

    pub fn project(&self) -> &'p Project {
        self.project
    }

    /// Returns `None` if `file` cannot be analyzed.
    pub fn load_unit(&self, file: &Path) -> Option<Rc<SourceUnit>> {
        if let Some(cached) = self.units.borrow().get(file) {
            return cached.clone();
        }
        let unit = SourceUnit::load(self.project, file).map(Rc::new);
        self.units.borrow_mut().insert(file.to_owned(), unit.clone());
        unit
    }

    /// Returns whether a lookup since the last call has guessed among several definitions.
    pub fn take_has_guessed(&self) -> bool {
        self.has_guessed.take()
    }
}
