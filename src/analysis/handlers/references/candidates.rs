//! Extracts from a file the usages that may refer to the definition. Runs on the thread that scans the file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashSet;

use super::aliases::SearchNames;
use crate::analysis::facts::{Access, DEFAULT_EXPORT, Declarations, Usage};
use crate::analysis::scan::ScannedEntry;
use crate::error::Error;
use crate::search::lines::truncate_around_match;

pub struct CandidateFile {
    pub usages: Vec<Usage<Box<str>>>,
    /// The trimmed text of each line that has one of `usages`.
    pub contexts: BTreeMap<u32, String>,
}

impl CandidateFile {
    /// Returns `None` if the file has no candidate, and re-exports none of `names`.
    pub fn extract(
        entry: ScannedEntry,
        names: &SearchNames,
    ) -> Result<Option<(PathBuf, Arc<Declarations>, Self)>, Error> {
        let (Some(facts), Some(source)) = (entry.facts, entry.source) else { return Ok(None) };
        let mut local_aliases = HashSet::default();
        for import in &facts.declarations.imports {
            let may_be_default = names.may_import_as_default(import);
            for imported in &import.names {
                if names.names.contains(&*imported.name) || (may_be_default && &*imported.name == DEFAULT_EXPORT) {
                    local_aliases.insert(imported.local_name());
                }
            }
            local_aliases.extend(import.binding.as_deref().filter(|_| may_be_default && !import.is_namespace));
        }
        let is_candidate = |usage: &Usage<&str>| {
            names.names.contains(usage.name) || (usage.access == Access::Bare && local_aliases.contains(usage.name))
        };
        let mut usages: Vec<_> = facts.usages.iter().filter(is_candidate).collect();
        if usages.is_empty() && local_aliases.is_empty() {
            return Ok(None);
        }
        usages.sort_by_key(|usage| usage.line);
        let (text, mut contexts) = (source.decode()?, BTreeMap::new());
        let mut lines = (1..).zip(text.lines());
        for usage in &usages {
            if !contexts.contains_key(&usage.line)
                && let Some((_, line)) = lines.find(|&(number, _)| number == usage.line)
            {
                contexts.insert(usage.line, get_context(line, usage.name));
            }
        }
        let usages = usages.iter().map(|usage| usage.map_strings(|&text| text.into())).collect();
        Ok(Some((entry.path, facts.declarations.clone(), Self { usages, contexts })))
    }

    pub fn heap_size(&self) -> usize {
        const STRING_BYTES_PER_USAGE: usize = 64;
        let context_bytes: usize = self.contexts.values().map(|context| context.len() + 2 * size_of::<String>()).sum();
        size_of_val(&self.usages[..]) + self.usages.len() * STRING_BYTES_PER_USAGE + context_bytes
    }
}

/// Trims `line`, and truncates it around `name` if it is long.
pub fn get_context(line: &str, name: &str) -> String {
    let line = line.trim();
    truncate_around_match(line, line.find(name).map_or(0..0, |start| start..start + name.len()))
}
