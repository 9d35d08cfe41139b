//! Determines which definition a `get_references` request means. Runs on the analysis pool.

use std::path::PathBuf;
use std::rc::Rc;

use crate::analysis::context::AnalysisContext;
use crate::analysis::facts::{Access, ParseExtent, Position, Role, Usage, split_path};
use crate::analysis::handlers::target::{MAX_LISTED_CANDIDATES, get_unqualified_name};
use crate::analysis::languages::Language;
use crate::analysis::loader::{load_facts, open_source};
use crate::analysis::resolver::{Resolver, Site, SourceUnit, SymbolRef};
use crate::analysis::word_filter::WordFilter;
use crate::bail;
use crate::error::{Error, ErrorKind};
use crate::protocol::analysis::GetReferences;
use crate::util::format::truncate_for_message;
use crate::workspace::CheckedPath;

/// What the request asks for the references to.
pub enum Subject {
    Symbol(SymbolRef),
    /// A local variable or a parameter of the definition file.
    Local {
        declared_at: Position,
    },
    /// There is no definition, or none that a lookup can return. Every usage of the name is then unconfirmed.
    Unresolvable {
        is_key: bool,
    },
}

pub struct Location {
    pub subject: Subject,
    /// The file and the line of the definition.
    pub definition: Option<(PathBuf, u32)>,
    pub language: Option<&'static Language>,
}

/// Returns `name` as its usages spell it: `==` for `operator==`, and `size` for Ruby's setter `size=`.
pub fn normalize_name(name: &str) -> &str {
    let is_word_character = |character: char| character.is_alphanumeric() || character == '_';
    let operator = name.strip_prefix("operator").map(str::trim_start);
    let operator = operator.filter(|operator| operator.starts_with(|first| !is_word_character(first)));
    operator.or(name.strip_suffix('=').filter(|getter| getter.ends_with(is_word_character))).unwrap_or(name)
}

/// Finds the definition of `name` at the requested line of `file`, or else the only one in that file.
pub fn locate_definition(
    context: &AnalysisContext,
    resolver: &Resolver<'_>,
    file: &CheckedPath,
    request: &GetReferences,
    name: &str,
) -> Result<Location, Error> {
    let mut location = Location { subject: Subject::Unresolvable { is_key: false }, definition: None, language: None };
    let (source, dialect) = match open_source(file) {
        Ok(Some(opened)) => opened,
        Ok(None) => return Ok(location),
        Err(error) if error.kind == ErrorKind::NotFound => return Ok(location),
        Err(error) => return Err(error),
    };
    location.language = Some(dialect.language);
    if !WordFilter::new([name]).may_match(&source.bytes) {
        return Ok(location);
    }
    let facts = load_facts(context, &source, dialect, ParseExtent::Whole)?;
    resolver.project().insert_declarations(file.as_ref(), &facts.declarations);
    let Some(unit) = resolver.load_unit(file.as_ref()) else { return Ok(location) };
    let usages: Vec<_> = facts.usages.iter().filter(|usage| usage.name == name).collect();
    let symbols = list_matching_symbols(&unit, request.symbol.trim(), name);

    let candidate = match find_at_line(&symbols, &usages, request.definition_line) {
        Some(candidate) => Some(candidate),
        None => find_only_definition(&symbols, &usages, request, file)?,
    };
    // The file may only import or use the name.
    let resolve_usage = |usage: &Usage<&str>| {
        resolver.resolve_usage(Site::new(&unit, usage.position, usage.line), usage)?.into_symbol()
    };
    let is_at_line = |usage: &&Usage<&str>| u64::from(usage.line) == request.definition_line;
    let find_imported = || {
        usages
            .iter()
            .filter(is_at_line)
            .chain(usages.iter().filter(|usage| usage.role == Role::Import))
            .find_map(resolve_usage)
    };
    match candidate
        .or_else(|| find_imported().filter(|symbol| normalize_name(symbol.name()) == name).map(Candidate::Symbol))
    {
        Some(Candidate::Symbol(symbol)) => {
            location.definition = Some((symbol.unit.file.clone(), symbol.symbol().line));
            location.subject = Subject::Symbol(symbol);
        }
        Some(Candidate::Usage(usage)) => {
            location.definition = Some((unit.file.clone(), usage.line));
            location.subject = match usage.access {
                Access::Local => Subject::Local { declared_at: usage.declared_at },
                access => Subject::Unresolvable { is_key: access == Access::Key },
            };
        }
        None => {}
    }
    Ok(location)
}

enum Candidate<'f> {
    Symbol(SymbolRef),
    /// A definition that is not a symbol.
    Usage(Usage<&'f str>),
}

/// Returns the symbols called `name`, in source order. If some match the qualifier or the exact spelling of
/// `requested_symbol`, it returns only those.
fn list_matching_symbols(unit: &Rc<SourceUnit>, requested_symbol: &str, name: &str) -> Vec<SymbolRef> {
    let ids =
        (0..unit.declarations.symbols.len() as u32).filter(|&id| normalize_name(unit.declarations.name(id)) == name);
    let mut symbols: Vec<_> = unit.to_symbol_refs(ids).filter(|symbol| !symbol.is_anonymous()).collect();
    let exact_name = get_unqualified_name(requested_symbol);
    let qualifier = requested_symbol
        .strip_suffix(exact_name)
        .and_then(|prefix| split_path(prefix.trim_end_matches('#')).next_back());
    let mut narrow = |predicate: &dyn Fn(&SymbolRef) -> bool| {
        if symbols.iter().any(predicate) {
            symbols.retain(predicate);
        }
    };
    narrow(&|symbol| symbol.name() == exact_name);
    narrow(&|symbol| qualifier.is_some() && symbol.parent() == qualifier);
    symbols
}

fn find_at_line<'f>(symbols: &[SymbolRef], usages: &[Usage<&'f str>], line: u64) -> Option<Candidate<'f>> {
    if let Some(symbol) = symbols.iter().find(|symbol| u64::from(symbol.symbol().line) == line) {
        return Some(Candidate::Symbol(symbol.clone()));
    }
    if let Some(&usage) = usages.iter().find(|usage| usage.role == Role::Definition && u64::from(usage.line) == line) {
        return Some(Candidate::Usage(usage));
    }
    symbols.iter().rfind(|symbol| symbol.symbol().contains_line(line)).cloned().map(Candidate::Symbol)
}

/// Returns the file's only definition of the name, if it has any. Local variables count only if nothing else does.
fn find_only_definition<'f>(
    symbols: &[SymbolRef],
    usages: &[Usage<&'f str>],
    request: &GetReferences,
    file: &CheckedPath,
) -> Result<Option<Candidate<'f>>, Error> {
    let mut descriptions = Vec::new();
    if let [first, others @ ..] = symbols {
        let is_same = |other: &SymbolRef| {
            let is_overload = other.symbol().arity.is_some() && other.is_prototype() == first.is_prototype();
            other.qualified_name() == first.qualified_name()
                && other.symbol().block == first.symbol().block
                && !is_overload
                && other.shares_namespace_with(first)
        };
        if others.iter().all(is_same) {
            return Ok(symbols.iter().min_by_key(|symbol| symbol.is_prototype()).cloned().map(Candidate::Symbol));
        }
        for symbol in symbols.iter().take(MAX_LISTED_CANDIDATES) {
            descriptions.push(format!(
                "{} at line {}",
                truncate_for_message(&symbol.qualified_name().join(".")),
                symbol.symbol().line
            ));
        }
    } else {
        let definitions: Vec<_> = usages.iter().filter(|usage| usage.role == Role::Definition).collect();
        let is_imported = usages.iter().any(|usage| usage.role == Role::Import);
        if definitions.len() <= 1 || is_imported {
            return Ok(definitions.first().filter(|_| !is_imported).map(|&&usage| Candidate::Usage(usage)));
        }
        descriptions.extend(definitions.iter().take(MAX_LISTED_CANDIDATES).map(|usage| format!("line {}", usage.line)));
    }
    bail!(
        "{file} has several definitions of {}, and `definition_line` {} is none of them: {}. Pass one of these lines.",
        truncate_for_message(&request.symbol),
        request.definition_line,
        descriptions.join(", ")
    )
}
