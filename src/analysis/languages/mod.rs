//! The supported languages. Each has a directory with its visitors and its import resolver, and an entry in
//! `LANGUAGES`. Immutable; used on any thread.

#[cfg(feature = "bash")]
mod bash;
#[cfg(feature = "cpp")]
mod cpp;
#[cfg(feature = "go")]
mod go;
#[cfg(feature = "java")]
mod java;
#[cfg(any(feature = "javascript", feature = "typescript"))]
mod javascript;
mod name_index;
#[cfg(feature = "php")]
mod php;
#[cfg(feature = "python")]
mod python;
#[cfg(feature = "ruby")]
mod ruby;
#[cfg(feature = "rust")]
mod rust;
mod script_paths;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use foldhash::HashSet;

use super::collect::{CompiledGrammar, Grammar, Rules};
use super::facts::{Declarations, Import};
use super::project::Directory;
use crate::text::strip_bom_bytes;

static LANGUAGES: &[&Language] = &[
    #[cfg(feature = "python")]
    &python::PYTHON,
    #[cfg(feature = "javascript")]
    &javascript::JAVASCRIPT,
    #[cfg(feature = "typescript")]
    &javascript::TYPESCRIPT,
    #[cfg(feature = "go")]
    &go::GO,
    #[cfg(feature = "rust")]
    &rust::RUST,
    #[cfg(feature = "cpp")]
    &cpp::CPP,
    #[cfg(feature = "ruby")]
    &ruby::RUBY,
    #[cfg(feature = "java")]
    &java::JAVA,
    #[cfg(feature = "php")]
    &php::PHP,
    #[cfg(feature = "bash")]
    &bash::BASH,
];

type FindSubmodule = fn(&Directory<'_>, &Path, &str) -> Option<PathBuf>;

pub struct Language {
    pub name: &'static str,
    pub grammars: &'static [Grammar],
    /// The programs that a shebang line names, without a version number.
    pub interpreters: &'static [&'static str],
    pub rules: &'static Rules,
    pub resolve: fn(&Importer<'_>, &Import) -> Resolution,
    /// Reduces a text to its import statements, each on its original line, so that the import graph parses only those.
    /// Only for a language whose import resolver reads no declarations.
    pub extract_imports: Option<fn(&str) -> String>,
    /// Returns the name in a requested symbol, if that is not simply what follows the last `.` or `::`.
    pub strip_qualifier: Option<fn(&str) -> &str>,
    /// Given a module's directory and file, returns the file of its submodule that needs no import.
    pub find_submodule: Option<FindSubmodule>,
    pub visibility: Visibility,
    /// The names by which a method refers to its own type or instance.
    pub self_names: &'static [&'static str],
    /// The names by which a method refers to the bases of its type.
    pub super_names: &'static [&'static str],
    /// The method that runs when its type is called.
    pub constructor: Option<&'static str>,
    /// Whether the members of the enclosing types are in scope within a method.
    pub has_implicit_self: bool,
    /// Whether the statements of a class body see the members that precede them.
    pub has_class_body_scope: bool,
    /// Whether a module exports only the names that it marks or lists.
    pub has_explicit_exports: bool,
    /// Whether a type can implement an interface without naming it.
    pub has_structural_interfaces: bool,
    /// Whether a function and a variable or field can have the same name, so that only a call refers to the function.
    pub has_function_namespace: bool,
    /// Whether a second definition of a type adds to the first.
    pub reopens_types: bool,
    /// The stems of files that represent their directory.
    pub index_stems: &'static [&'static str],
    /// The names that need no import.
    pub builtins: &'static WordSet,
}

/// Where a name is looked up if the file neither defines it nor imports it by name.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    /// Nowhere.
    File,
    /// In any module, by its full path.
    Path,
    /// In the other files of the directory.
    Package,
    /// In every file that the file imports, directly or transitively.
    Transitive,
    /// In the file that defines its qualified name, which [`Language::resolve`] finds for an implicit import.
    Qualified,
}

/// A language, and the grammar that parses a given file of it.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub language: &'static Language,
    grammar: &'static Grammar,
}

impl Dialect {
    /// Selects the dialect by the extension of `file`, in any case.
    pub fn from_path(file: &Path) -> Option<Self> {
        Self::from_extension(file.extension()?.to_str()?)
    }

    pub fn from_extension(extension: &str) -> Option<Self> {
        LANGUAGES.iter().find_map(|&language| {
            let is_match =
                |grammar: &&Grammar| grammar.extensions.iter().any(|own| own.eq_ignore_ascii_case(extension));
            Some(Self { language, grammar: language.grammars.iter().find(is_match)? })
        })
    }

    /// Selects the dialect by the interpreter in the shebang line that `content` starts with.
    pub fn from_shebang(content: &[u8]) -> Option<Self> {
        let interpreter = parse_shebang(content)?;
        let language = LANGUAGES.iter().find(|language| language.interpreters.contains(&interpreter))?;
        Some(Self { language, grammar: language.grammars.first()? })
    }

    /// The first extension, from which [`Dialect::from_extension`] returns this dialect.
    pub fn name(self) -> &'static str {
        self.grammar.extensions[0]
    }

    pub fn compile(self) -> &'static CompiledGrammar {
        self.grammar.compile(self.language.rules, self.language.grammars)
    }
}

/// Returns the program in a shebang line, without its directory, its version number and a preceding `env`.
pub fn parse_shebang(content: &[u8]) -> Option<&str> {
    let line = strip_bom_bytes(content).strip_prefix(b"#!")?.split(|byte| matches!(byte, b'\n' | b'\r')).next()?;
    let mut programs = str::from_utf8(line).ok()?.split_whitespace().filter_map(|word| word.rsplit('/').next());
    let program = programs.find(|word| *word != "env" && !word.starts_with('-') && !word.contains('='))?;
    Some(program.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.'))
}

impl Language {
    /// Whether code in one language can refer to code in the other, as with JavaScript and TypeScript.
    pub fn interoperates_with(&self, other: &Self) -> bool {
        std::ptr::eq(self.rules, other.rules)
    }

    /// The extensions of this language and of those that interoperate with it.
    pub fn extensions(&self) -> impl Iterator<Item = &'static str> {
        let family = LANGUAGES.iter().filter(|other| self.interoperates_with(other));
        family.flat_map(|language| language.grammars).flat_map(|grammar| grammar.extensions).copied()
    }
}

/// The file whose imports are being resolved.
pub struct Importer<'a> {
    pub file: &'a Path,
    pub directory: Directory<'a>,
    pub declarations: &'a Declarations,
}

pub enum Resolution {
    Local(Module),
    Stdlib,
    ThirdParty,
    /// The path is relative to the importer, and does not exist.
    Relative,
    Unresolved,
}

/// The target of an import within the project. Only a Python namespace package has neither files nor submodules.
#[derive(Default)]
pub struct Module {
    /// The first file represents the module.
    pub files: Vec<PathBuf>,
    /// The remaining segments of the module's path, which are resolved within the file.
    pub inner: Vec<String>,
    /// The imported names that are modules with their own files.
    pub submodules: Vec<(Box<str>, PathBuf)>,
}

impl Resolution {
    pub fn from_file(file: PathBuf) -> Self {
        Self::Local(Module { files: vec![file], ..Module::default() })
    }
}

impl Module {
    /// Returns the most specific file that `import` refers to.
    pub fn main_file(&self, import: &Import) -> Option<&Path> {
        let submodule = self.submodules.first().map(|(_, file)| file);
        let only_submodules = submodule.filter(|_| self.submodules.len() == import.names.len());
        only_submodules.or(self.files.first()).or(submodule).map(PathBuf::as_path)
    }

    pub fn all_files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().chain(self.submodules.iter().map(|(_, file)| file)).map(PathBuf::as_path)
    }
}

/// Returns the sorted ranges `parts` of `text`, each on its original line and followed by `terminator`.
fn retain_ranges(text: &str, parts: impl IntoIterator<Item = Range<usize>>, terminator: &str) -> String {
    let (mut retained, mut copied_end) = (String::new(), 0);
    for part in parts {
        let Some((gap, statement)) = text.get(copied_end..part.start).zip(text.get(part.clone())) else { continue };
        retained.extend(memchr::memchr_iter(b'\n', gap.as_bytes()).map(|_| '\n'));
        retained.extend([statement, terminator]);
        copied_end = part.end;
    }
    retained + "\n"
}

/// A whitespace-separated list of words, which is indexed on first use.
pub struct WordSet {
    list: &'static str,
    set: OnceLock<HashSet<&'static str>>,
}

impl WordSet {
    const fn new(list: &'static str) -> Self {
        Self { list, set: OnceLock::new() }
    }

    pub fn contains(&self, word: &str) -> bool {
        self.set.get_or_init(|| self.list.split_whitespace().collect()).contains(word)
    }
}
