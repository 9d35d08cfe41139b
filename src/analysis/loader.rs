//! Provides the facts of a file, from the cache or from the parser. Runs on the thread that needs them.

use std::path::Path;
use std::sync::Arc;

use super::cache::{CacheKey, ParseOutcome};
use super::context::AnalysisContext;
use super::facts::{Facts, ParseExtent};
use super::languages::Dialect;
use super::parser::{PARSE_TIMEOUT, parse};
use super::project::Project;
use super::source::{Source, read_head};
use crate::bail;
use crate::error::Error;
use crate::workspace::{CheckedPath, FileVersion};

pub fn load_facts(
    context: &AnalysisContext,
    source: &Source,
    dialect: Dialect,
    extent: ParseExtent,
) -> Result<Arc<Facts>, Error> {
    load_versioned_facts(context, source, None, dialect, extent)
}

/// Like [`load_facts`]. With the `version` of `source`, later scans find the facts without reading the file.
pub fn load_versioned_facts(
    context: &AnalysisContext,
    source: &Source,
    version: Option<FileVersion>,
    dialect: Dialect,
    extent: ParseExtent,
) -> Result<Arc<Facts>, Error> {
    let content_hash = xxhash_rust::xxh3::xxh3_128(&source.bytes);
    if let Some(version) = version {
        context.fact_cache.set_content_hash(version, content_hash);
    }
    let key = create_cache_key(dialect, extent, content_hash);
    if let Some(outcome) = context.fact_cache.get(key) {
        return unwrap_outcome(outcome, &source.path);
    }
    let text = source.decode()?;
    let extract_imports = dialect.language.extract_imports.filter(|_| extent == ParseExtent::Imports);
    let imports_text = extract_imports.map(|extract| extract(&text));
    let outcome = parse(context, dialect, &source.path, imports_text.as_deref().unwrap_or(&text))?;
    context.fact_cache.insert(key, outcome.clone());
    unwrap_outcome(outcome, &source.path)
}

pub fn create_cache_key(dialect: Dialect, extent: ParseExtent, content_hash: u128) -> CacheKey {
    let extent = if dialect.language.extract_imports.is_some() { extent } else { ParseExtent::Whole };
    CacheKey::new(dialect.name(), extent, content_hash)
}

pub fn unwrap_outcome(outcome: ParseOutcome, path: &Path) -> Result<Arc<Facts>, Error> {
    match outcome {
        ParseOutcome::Facts(facts) => Ok(facts),
        ParseOutcome::TimedOut => {
            bail!(TimedOut, "{} takes over {} s to parse. Search it instead.", path.display(), PARSE_TIMEOUT.as_secs())
        }
    }
}

/// Reads the file at `path`. Returns `None`, without reading all of it, if its language is unsupported.
pub fn open_source(path: &CheckedPath) -> Result<Option<(Source, Dialect)>, Error> {
    let (file, stat) = path.open_file()?;
    let dialect = match Dialect::from_path(path.as_ref()) {
        Some(dialect) => dialect,
        None if let Some(dialect) = Dialect::from_shebang(&read_head(&file, path.as_ref())?) => dialect,
        None => return Ok(None),
    };
    Ok(Some((Source::read((file, stat), path.as_ref().to_owned())?, dialect)))
}

/// Returns the facts of the file at `path`. They are empty if its language is unsupported.
pub fn load_file_facts(context: &AnalysisContext, path: &CheckedPath) -> Result<Arc<Facts>, Error> {
    match open_source(path)? {
        Some((source, dialect)) => load_facts(context, &source, dialect, ParseExtent::Whole),
        None => Ok(Arc::default()),
    }
}

pub fn open_project(context: &AnalysisContext, root: &CheckedPath) -> Project {
    Project::new(context, root, load_file_facts)
}
