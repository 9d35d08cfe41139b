//! Discovers the other names under which files export the definition. Runs on the analysis pool.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use crate::analysis::facts::{Access, DEFAULT_EXPORT, Import, Role, Usage};
use crate::analysis::resolver::{Resolver, Site, SourceUnit, SymbolRef};
use crate::error::Error;

#[derive(Clone)]
pub struct SearchNames {
    /// The definition's own name, and the names under which it can be imported.
    pub names: BTreeSet<String>,
    /// Words of which a specifier contains one, if its module has the definition as its default export.
    module_words: BTreeSet<String>,
    /// The words that no scan has searched for yet.
    pub new_words: Vec<String>,
}

impl SearchNames {
    pub fn new(name: &str) -> Self {
        Self {
            names: BTreeSet::from([name.to_owned()]),
            module_words: BTreeSet::new(),
            new_words: vec![name.to_owned()],
        }
    }

    /// Whether the default export of the module of `import` may be the definition.
    pub fn may_import_as_default(&self, import: &Import) -> bool {
        let is_directory = matches!(import.module.rsplit('/').next(), Some("" | "." | ".."));
        !self.module_words.is_empty()
            && (is_directory || self.module_words.iter().any(|word| import.module.contains(word)))
    }

    /// Adds the names under which `unit` exports its top-level name `local_name`, which refers to `target`.
    pub fn add_exports(&mut self, unit: &SourceUnit, local_name: &str, target: &SymbolRef) {
        if target.is_member() || target.symbol().block.is_some() {
            return;
        }
        let strings = &unit.declarations.strings;
        for &(exported, _) in unit.declarations.exports.iter().filter(|&&(_, local)| strings[local] == *local_name) {
            self.add_name(unit, &strings[exported]);
        }
    }

    fn add_name(&mut self, unit: &SourceUnit, name: &str) {
        if name != DEFAULT_EXPORT {
            if self.names.insert(name.to_owned()) {
                self.new_words.push(name.to_owned());
            }
            return;
        }
        // An index file is imported by its directory, by its package, or by a path of dots.
        let stem = get_stem(&unit.file);
        let mut words = vec![stem];
        if unit.language.index_stems.contains(&stem) {
            words.extend(unit.file.ancestors().skip(1).take(2).map(get_stem));
            words.extend([".'", ".\"", "./'", "./\""]);
        }
        for word in words {
            if !word.is_empty() && self.module_words.insert(word.to_owned()) {
                self.new_words.push(word.to_owned());
            }
        }
    }

    /// Adds the names under which `units` re-export `target`. Returns whether there are new words to scan for.
    pub fn add_aliases(
        &mut self,
        resolver: &Resolver<'_>,
        units: impl Iterator<Item = Rc<SourceUnit>>,
        target: &SymbolRef,
    ) -> Result<bool, Error> {
        self.new_words.clear();
        for unit in units {
            resolver.project().check()?;
            // JavaScript exports only what it lists. The other languages can export any import.
            let exports_all_imports = !unit.language.has_explicit_exports;
            for import in unit.declarations.imports.iter().filter(|import| import.enclosing.is_none()) {
                let named = import.names.iter().map(|imported| (&*imported.name, imported.local_name()));
                for (name, local_name) in named.chain(
                    import.binding.as_deref().filter(|_| !import.is_namespace).map(|binding| (DEFAULT_EXPORT, binding)),
                ) {
                    let is_default = name == DEFAULT_EXPORT;
                    if !(if is_default { self.may_import_as_default(import) } else { self.names.contains(name) }) {
                        continue;
                    }
                    let is_exported = import.is_reexport || exports_all_imports;
                    if (is_exported && name == local_name && !is_default)
                        || (!is_exported && unit.declarations.exports.is_empty())
                    {
                        continue;
                    }
                    let usage = Usage::new(local_name, import.span.start, import.line, Role::Import, Access::Bare);
                    let resolved = resolver.resolve_usage(Site::new(&unit, usage.position, usage.line), &usage);
                    if !resolved
                        .and_then(|resolved| resolved.into_symbol())
                        .is_some_and(|symbol| symbol.is_merged_with(target))
                    {
                        continue;
                    }
                    if is_exported {
                        self.add_name(&unit, local_name);
                    }
                    self.add_exports(&unit, local_name, target);
                }
            }
        }
        Ok(!self.new_words.is_empty())
    }
}

fn get_stem(path: &Path) -> &str {
    path.file_prefix().and_then(|stem| stem.to_str()).unwrap_or_default()
}
