//! Resolves the argument of `source` to a file. Runs on the thread that serves the request.

use crate::analysis::facts::{Import, ImportStyle};
use crate::analysis::languages::script_paths::{resolve_absolute, resolve_with_unknown_base};
use crate::analysis::languages::{Importer, Resolution};

pub fn resolve(importer: &Importer<'_>, import: &Import) -> Resolution {
    let path = import.module.replace(['"', '\''], "");
    if ["~", "$HOME/", "${HOME}/"].iter().any(|home| path.starts_with(home)) {
        return Resolution::ThirdParty;
    }
    // Bats's `load` adds an extension.
    let find_file = |path: &str| {
        let with_extension = (import.style == ImportStyle::Relative).then(|| format!("{path}.bash"));
        with_extension.as_deref().into_iter().chain([path]).find_map(|path| resolve_with_unknown_base(importer, path))
    };
    if let Some(expansion_end) = path.rfind(['$', '`', ')', '}']) {
        let literal_suffix = path[expansion_end..].split_once('/').map(|(_, suffix)| suffix);
        return literal_suffix.and_then(find_file).unwrap_or(Resolution::Unresolved);
    }
    if path.starts_with('/') {
        return resolve_absolute(importer, &path);
    }
    // A name without a slash is also searched in `PATH`.
    find_file(&path).unwrap_or(if path.contains('/') { Resolution::Relative } else { Resolution::ThirdParty })
}
