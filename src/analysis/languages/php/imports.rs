//! Resolves PHP's `use`, `require` and qualified names to files. Runs on the thread that serves the request.

use std::path::{Path, PathBuf};

use super::{BUILTINS, EXTENSIONS, composer};
use crate::analysis::facts::{DeclarationKind, Declarations, Import, ImportStyle, Position};
use crate::analysis::languages::name_index::DefinedNameIndex;
use crate::analysis::languages::script_paths::{resolve_absolute, resolve_with_unknown_base};
use crate::analysis::languages::{Importer, Module, Resolution};

/// At most this many files that define one qualified name are compared.
const MAX_DEFINING_FILES: usize = 16;

pub fn resolve(importer: &Importer<'_>, import: &Import) -> Resolution {
    if import.style == ImportStyle::Implicit {
        return resolve_name(importer, import);
    }
    if import.names.is_empty() {
        return resolve_include(importer, import);
    }
    let name = &*import.module;
    let files = find_defining_files(importer, name);
    let candidates = composer::list_candidates(&importer.directory, name);
    // A namespace has no file.
    if !files.is_empty() || candidates.iter().any(composer::Candidate::is_directory) {
        return Resolution::Local(Module { files: files.into_iter().take(1).collect(), ..Module::default() });
    }
    classify_undefined(importer, name)
}

fn classify_undefined(importer: &Importer<'_>, name: &str) -> Resolution {
    if BUILTINS.contains(name) {
        Resolution::Stdlib
    } else if composer::list_candidates(&importer.directory, name).iter().any(composer::Candidate::is_expected) {
        Resolution::Unresolved
    } else {
        Resolution::ThirdParty
    }
}

fn resolve_include(importer: &Importer<'_>, import: &Import) -> Resolution {
    let path = &*import.module;
    let (resolution, missing) = match import.style {
        ImportStyle::Relative => (importer.directory.find_file(path).map(Resolution::from_file), Resolution::Relative),
        // The literal at the end of an expression such as `ROOT . '/lib/db.php'`.
        ImportStyle::Computed => {
            let literal = path.strip_suffix(['\'', '"']).and_then(|text| text.rsplit(['\'', '"', '}']).next());
            let suffix =
                literal.and_then(|text| if text.starts_with('$') { Some(text.split_once('/')?.1) } else { Some(text) });
            (suffix.and_then(|suffix| resolve_with_unknown_base(importer, suffix)), Resolution::Unresolved)
        }
        _ if path.starts_with('/') => return resolve_absolute(importer, path),
        // A path without a leading dot is also searched in `include_path`.
        _ => {
            let missing = if path.starts_with('.') { Resolution::Relative } else { Resolution::ThirdParty };
            (resolve_with_unknown_base(importer, path), missing)
        }
    };
    if path.contains("vendor/") { Resolution::ThirdParty } else { resolution.unwrap_or(missing) }
}

/// Returns the namespace that is in effect at `position`.
fn find_namespace(declarations: &Declarations, position: Position) -> &str {
    let namespace = declarations.find_last_namespace(position);
    namespace.map_or("", |id| declarations.name(id).trim_start_matches('\\'))
}

/// Resolves the first name in `import.module`, which the file uses at `import.span`.
fn resolve_name(importer: &Importer<'_>, import: &Import) -> Resolution {
    let mut segments = import.module.split('.');
    let written_name = segments.next().unwrap_or_default();
    let namespace = find_namespace(importer.declarations, import.span.start);
    let qualify = |name: &str| format!("{namespace}\\{name}").trim_start_matches('\\').to_owned();
    let qualified_names = match written_name.split_once('\\') {
        // A function or a constant falls back to the global namespace.
        None if !namespace.is_empty() => vec![qualify(written_name), written_name.to_owned()],
        None => vec![written_name.to_owned()],
        Some(("", rest)) => vec![rest.to_owned()],
        Some(("namespace", rest)) => vec![qualify(rest)],
        Some((first, rest)) => match importer.declarations.find_bindings(first).next() {
            Some(binding) => vec![format!("{}\\{rest}", binding.import.module)],
            None => vec![qualify(written_name)],
        },
    };
    let mut defining_files = qualified_names.iter().map(|name| find_defining_files(importer, name));
    if let Some(files) = defining_files.find(|files| !files.is_empty()) {
        let simple_name = written_name.rsplit('\\').next();
        let inner = simple_name.into_iter().chain(segments).map(str::to_owned).collect();
        return Resolution::Local(Module { files, inner, ..Module::default() });
    }
    match classify_undefined(importer, qualified_names.last().map_or("", String::as_str)) {
        // It may be a global variable, or be defined in a file that the request does not read.
        Resolution::ThirdParty if !written_name.contains('\\') => Resolution::Unresolved,
        resolution => resolution,
    }
}

/// Returns the files that define the fully qualified `name`, nearest first.
fn find_defining_files(importer: &Importer<'_>, name: &str) -> Vec<PathBuf> {
    struct GlobalNames(DefinedNameIndex);
    let project = importer.directory.project;
    let (namespace, simple_name) = name.rsplit_once('\\').unwrap_or(("", name));
    let defines_name = |declarations: &Declarations| {
        let mut symbols = declarations.find_in_scope(None, simple_name).map(|id| declarations.symbol(id));
        symbols.any(|symbol| {
            // `define` ignores the current namespace.
            symbol.declaration_kind != DeclarationKind::Namespace
                && (find_namespace(declarations, symbol.span.start) == namespace
                    || (symbol.is_variable() && namespace.is_empty()))
        })
    };
    if defines_name(importer.declarations) {
        return vec![importer.file.to_owned()];
    }
    let candidates = composer::list_candidates(&importer.directory, name);
    if let Some(file) = candidates.iter().find_map(composer::Candidate::find_file) {
        return vec![file];
    }
    // Class maps, functions, constants, and projects without Composer.
    let index = project.root().memoize(|| {
        GlobalNames(DefinedNameIndex::build(project, project.list_files_by_extension(EXTENSIONS), is_defining_keyword))
    });
    let files = index.0.find_files(simple_name, importer.file).into_iter();
    let defining = files.filter(|file| project.load_declarations(file).is_some_and(|other| defines_name(&other)));
    defining.take(MAX_DEFINING_FILES).map(Path::to_owned).collect()
}

fn is_defining_keyword(word: &str, previous_word: &str) -> bool {
    match word {
        "class" | "interface" | "trait" | "enum" | "define" => true,
        "function" | "const" => !matches!(previous_word, "public" | "protected" | "private" | "static" | "use"),
        _ => false,
    }
}
