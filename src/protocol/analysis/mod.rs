//! The requests and responses of code analysis. Plain data, used on any thread.

mod gaps;

use std::collections::BTreeMap;

pub use gaps::{AnalysisGaps, Gap, Truncation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Response, default_number};
use crate::util::format::{format_count, truncate_for_message};

fn get_default_root() -> String {
    ".".into()
}

/// List a source file's functions, types and imports, with lines and signatures.
#[derive(Deserialize, JsonSchema)]
pub struct GetSymbols {
    /// The source file.
    pub path: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SymbolKind {
    Function,
    Method,
    Class,
    Interface,
    Type,
    Module,
    /// A constant, a field, or a variable outside any function. It is resolved, but no response lists it.
    Variable,
}

#[derive(Serialize)]
pub struct SymbolEntry {
    pub name: String,
    pub kind: SymbolKind,
    pub line: u32,
    pub signature: Option<String>,
    pub docstring: Option<String>,
    pub parent: Option<String>,
    /// Whether no function or type encloses it.
    #[serde(skip)]
    pub is_top_level: bool,
    #[serde(skip)]
    pub is_test: bool,
}

#[derive(Serialize)]
pub struct ImportEntry {
    pub module: String,
    pub names: Vec<String>,
    pub line: u32,
}

#[derive(Serialize)]
pub struct Symbols {
    pub path: String,
    pub language: &'static str,
    pub symbols: Vec<SymbolEntry>,
    pub imports: Vec<ImportEntry>,
    pub count: usize,
    #[serde(flatten)]
    pub gaps: AnalysisGaps,
}

impl Response for Symbols {
    fn message(&self) -> String {
        format!(
            "Found {} in {} (language: {}).{}",
            format_count(self.count, "symbol"),
            self.path,
            self.language,
            self.gaps
        )
    }
}

/// List the directories and source files below `root_path`, with their top-level symbols.
#[derive(Deserialize, JsonSchema)]
pub struct GetOutline {
    /// The directory.
    #[serde(default = "get_default_root")]
    pub root_path: String,
    /// Directory levels to list.
    #[serde(default = "default_number::<3>")]
    pub max_depth: u64,
}

#[derive(Serialize)]
pub struct OutlineNode {
    pub name: String,
    pub path: String,
    pub is_dir: bool,
    pub children: Vec<OutlineNode>,
    pub symbols: Option<Vec<SymbolEntry>>,
    /// Whether its path below the root marks it as a test file.
    #[serde(skip)]
    pub is_test: bool,
}

#[derive(Serialize)]
pub struct Outline {
    pub root_path: String,
    pub outline: OutlineNode,
    #[serde(flatten)]
    pub gaps: AnalysisGaps,
}

impl Response for Outline {
    fn message(&self) -> String {
        format!("Outlined {}.{}", self.root_path, self.gaps)
    }
}

/// Find the uses of one definition, and the declarations to rename with it. Check those marked unconfirmed.
#[derive(Deserialize, JsonSchema)]
pub struct GetReferences {
    /// The name.
    pub symbol: String,
    /// Its file.
    pub definition_file: String,
    /// Its line, if the file has several.
    #[serde(default)]
    pub definition_line: u64,
    /// The directory.
    #[serde(default = "get_default_root")]
    pub root_path: String,
}

/// A line with several usages has the greatest of their kinds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReferenceKind {
    Attribute,
    Call,
    Import,
    Definition,
}

#[derive(Serialize)]
pub struct Reference {
    pub file: String,
    pub line: u32,
    pub context: String,
    pub kind: ReferenceKind,
    /// Whether the line may refer to another definition of the name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
}

#[derive(Default, Serialize)]
pub struct References {
    pub symbol: String,
    pub definition: Option<Reference>,
    pub references: Vec<Reference>,
    /// The prototypes, overloads and overrides that a rename must change too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub related_definitions: Vec<Reference>,
    #[serde(skip)]
    pub requested_line: u64,
    pub count: usize,
    #[serde(flatten)]
    pub gaps: AnalysisGaps,
}

impl Response for References {
    fn message(&self) -> String {
        let symbol = truncate_for_message(&self.symbol);
        let mut message = format!("Found {} to {symbol}", format_count(self.count, "reference"));
        match self.references.iter().filter(|reference| reference.unconfirmed).count() {
            0 => message += ".",
            count => message += &format!(", of which {count} unconfirmed."),
        }
        match &self.definition {
            None => {
                message += &format!(" `definition_file` has no definition of {symbol}, so these match by name only.")
            }
            Some(Reference { file, line, .. }) if ![0, u64::from(*line)].contains(&self.requested_line) => {
                message += &format!(" Used the definition at {file}:{line}.");
            }
            Some(_) => {}
        }
        format!("{message}{}", self.gaps)
    }
}

/// List what each source file imports, and what imports it.
#[derive(Deserialize, JsonSchema)]
pub struct GetImportGraph {
    /// The directory.
    #[serde(default = "get_default_root")]
    pub root_path: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ImportKind {
    Local,
    Stdlib,
    ThirdParty,
    Relative,
    Unresolved,
}

#[derive(Serialize)]
pub struct ResolvedImport {
    pub imported: String,
    pub resolved_path: Option<String>,
    pub names: Vec<String>,
    pub kind: ImportKind,
    pub line: u32,
}

#[derive(Serialize)]
pub struct ImportedBy {
    pub importer: String,
    pub names: Vec<String>,
    pub line: u32,
}

#[derive(Default, Serialize)]
pub struct ImportStats {
    pub total_files: usize,
    pub total_imports: usize,
    pub local: usize,
    pub stdlib: usize,
    pub third_party: usize,
    pub relative: usize,
    pub unresolved: usize,
    pub most_imported: Vec<(String, usize)>,
    pub most_imports: Vec<(String, usize)>,
    pub orphan_files: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct ImportGraph {
    pub root_path: String,
    pub imports: BTreeMap<String, Vec<ResolvedImport>>,
    pub imported_by: BTreeMap<String, Vec<ImportedBy>>,
    pub stats: ImportStats,
    #[serde(flatten)]
    pub gaps: AnalysisGaps,
}

impl Response for ImportGraph {
    fn message(&self) -> String {
        let (imports, files) =
            (format_count(self.stats.total_imports, "import"), format_count(self.stats.total_files, "file"));
        format!("Found {imports} in {files}.{}", self.gaps)
    }
}

/// List the calls in one function or type, and where each callee is defined.
#[derive(Deserialize, JsonSchema)]
pub struct GetCallGraph {
    /// The name.
    pub symbol: String,
    /// Its file.
    pub file_path: String,
    /// Its line.
    pub definition_line: u64,
}

#[derive(Serialize)]
pub struct Call {
    pub name: String,
    pub line: u32,
    pub resolved_file: Option<String>,
    pub resolved_line: Option<u32>,
    pub resolved_kind: Option<SymbolKind>,
    pub module_hint: Option<String>,
}

#[derive(Serialize)]
pub struct CallGraph {
    pub symbol: String,
    pub file: String,
    pub line: u32,
    pub kind: SymbolKind,
    pub callees: Vec<Call>,
    pub unresolved: Vec<Call>,
    pub count: usize,
    #[serde(flatten)]
    pub gaps: AnalysisGaps,
}

impl Response for CallGraph {
    fn message(&self) -> String {
        let calls = format_count(self.count + self.unresolved.len(), "call");
        format!(
            "Found {calls} in {}, and the definition for {}.{}",
            truncate_for_message(&self.symbol),
            self.count,
            self.gaps
        )
    }
}

/// Find a source file's tests, and the symbols that they use. Runs nothing.
#[derive(Deserialize, JsonSchema)]
pub struct GetTestCoverage {
    /// The source file.
    pub source_file: String,
    /// Where to look for tests.
    #[serde(default = "get_default_root")]
    pub root_path: String,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    Full,
    Partial,
    None,
}

#[derive(Serialize)]
pub struct TestCoverage {
    pub source_file: String,
    pub test_files: Vec<String>,
    pub covered_symbols: Vec<String>,
    pub uncovered_symbols: Vec<String>,
    pub coverage: Coverage,
    #[serde(flatten)]
    pub gaps: AnalysisGaps,
}

impl Response for TestCoverage {
    fn message(&self) -> String {
        let covered = self.covered_symbols.len();
        let all = format_count(covered + self.uncovered_symbols.len(), "symbol");
        format!("Found {}, covering {covered} of {all}.{}", format_count(self.test_files.len(), "test file"), self.gaps)
    }
}

/// List types with their bases and subclasses.
#[derive(Deserialize, JsonSchema)]
pub struct GetTypeHierarchy {
    /// The directory.
    #[serde(default = "get_default_root")]
    pub root_path: String,
}

#[derive(Serialize)]
pub struct TypeEntry {
    pub name: String,
    pub file: String,
    pub line: u32,
    pub bases: Vec<String>,
    pub subclasses: Vec<String>,
    pub is_abstract: bool,
}

#[derive(Serialize)]
pub struct TypeHierarchy {
    pub root_path: String,
    pub types: BTreeMap<String, TypeEntry>,
    pub roots: Vec<String>,
    pub count: usize,
    #[serde(flatten)]
    pub gaps: AnalysisGaps,
}

impl Response for TypeHierarchy {
    fn message(&self) -> String {
        format!("Found {} in {}.{}", format_count(self.count, "type"), self.root_path, self.gaps)
    }
}

/// Find functions with a structure like that of one function.
#[derive(Deserialize, JsonSchema)]
pub struct FindSimilar {
    /// The name.
    pub symbol: String,
    /// Its file.
    pub file_path: String,
    /// Its line.
    pub definition_line: u64,
    /// The directory.
    #[serde(default = "get_default_root")]
    pub root_path: String,
    /// Result limit.
    #[serde(default = "default_number::<10>")]
    pub max_results: u64,
}

#[derive(Serialize)]
pub struct SimilarFunction {
    pub name: String,
    pub file: String,
    pub line: u32,
    pub kind: SymbolKind,
    pub signature: Option<String>,
    pub similarity: f64,
}

#[derive(Serialize)]
pub struct Similar {
    pub query_symbol: String,
    pub query_file: String,
    pub query_line: u32,
    pub results: Vec<SimilarFunction>,
    pub count: usize,
    #[serde(flatten)]
    pub gaps: AnalysisGaps,
}

impl Response for Similar {
    fn message(&self) -> String {
        format!(
            "Found {} like {}.{}",
            format_count(self.count, "function"),
            truncate_for_message(&self.query_symbol),
            self.gaps
        )
    }
}
