//! Resolves the path that a Bash or PHP script includes. Runs on the thread that serves the request.

use super::{Importer, Resolution};

/// Resolves a `path` whose base directory is known only at run time: the working directory or the value of a variable.
/// It is assumed to be the importer's directory or an ancestor, and otherwise the nearest that has such a file.
pub fn resolve_with_unknown_base(importer: &Importer<'_>, path: &str) -> Option<Resolution> {
    let directory = &importer.directory;
    let mut in_ancestors = directory.ancestors_in_project().filter_map(|ancestor| ancestor.find_file(path));
    let suffix = path.trim_start_matches(['.', '/']);
    let file = in_ancestors.find(|file| file != importer.file).or_else(|| {
        let suffix = &path[path[..path.len() - suffix.len()].rfind('/').map_or(0, |index| index + 1)..];
        directory.project.find_nearest_by_suffix(suffix, importer.file, |file| file != importer.file)
    });
    file.map(Resolution::from_file)
}

/// Resolves an absolute `path`, which belongs to the project only if it is within the scope.
pub fn resolve_absolute(importer: &Importer<'_>, path: &str) -> Resolution {
    let Some((directory, name)) = path.rsplit_once('/') else { return Resolution::ThirdParty };
    let file = importer.directory.project.get_directory(directory.as_ref()).find_file(name);
    file.map_or(Resolution::ThirdParty, Resolution::from_file)
}
