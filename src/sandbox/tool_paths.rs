//! Finds the paths that tools need and that no table can list: those on `PATH`, and those that configuration files
//! name. Runs on the thread that builds the policy.

use std::fs;
use std::path::{Path, PathBuf};

use super::environment::get_variable;
use super::grants;
use super::policy_builder::PolicyInputs;
use crate::workspace::Scope;
use crate::workspace::git::protection as git;

/// Whether `path` changes only when software is installed.
pub fn is_system_path(path: &Path) -> bool {
    ["/usr", "/dev", "/var/lib/snapd"].iter().any(|directory| path.starts_with(directory))
}

fn list_path_directories(inputs: &PolicyInputs<'_>) -> Vec<PathBuf> {
    let search_path = get_variable(inputs.variables, "PATH").unwrap_or_default();
    std::env::split_paths(search_path).filter(|directory| directory.is_absolute()).collect()
}

pub fn is_on_path(inputs: &PolicyInputs<'_>, program: &str) -> bool {
    list_path_directories(inputs).iter().any(|directory| directory.join(program).exists())
}

pub fn list_toolchains_on_path(inputs: &PolicyInputs<'_>) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for directory in list_path_directories(inputs) {
        if directory.ends_with("bin") && !is_system_path(&directory) {
            paths.extend(grants::BESIDE_BIN.iter().map(|name| directory.with_file_name(name)));
        }
        paths.push(directory);
    }
    paths
}

/// If the workspace is a member of a Cargo workspace further up in `checkout`, returns that one's `target` directory
/// and lock file. Creates the directory, as the first build would.
pub fn list_cargo_outputs(inputs: &PolicyInputs<'_>, checkout: &Path) -> Vec<PathBuf> {
    let workspace = inputs.scope.workspace();
    let declares_workspace = |directory: &&Path| {
        let manifest = git::read_text(&directory.join("Cargo.toml")).unwrap_or_default();
        manifest.lines().any(|line| line.trim_start().starts_with("[workspace"))
    };
    let mut directories = workspace.ancestors().take_while(|directory| directory.starts_with(checkout));
    match directories.find(declares_workspace) {
        Some(root) if root != workspace && is_on_path(inputs, "cargo") => {
            let _ = fs::create_dir(root.join("target"));
            // A checked-out symlink could lead anywhere.
            ["target", "Cargo.lock"].iter().map(|name| root.join(name)).filter(|path| !path.is_symlink()).collect()
        }
        _ => Vec::new(),
    }
}

/// Lists the files that the git configuration at `path` names.
pub fn list_git_references(scope: &Scope, path: &Path, real_path: &Path) -> Vec<PathBuf> {
    let mut references = Vec::new();
    for setting in git::read_settings(real_path) {
        let is_public_key = setting.is("user", "signingkey") && setting.value.ends_with(".pub");
        if (is_public_key || grants::GIT_PATH_KEYS.contains(&setting.name.as_str())) && !setting.value.is_empty() {
            references
                .extend(scope.home().expand(setting.value.as_ref()).map(|named| path.with_file_name("").join(named)));
        }
    }
    references
}

/// Lists the files that the `Include` lines of an ssh configuration match.
pub fn list_ssh_includes(scope: &Scope, base_directory: &Path, real_path: &Path) -> Vec<PathBuf> {
    let mut includes = Vec::new();
    for line in git::read_text(real_path).unwrap_or_default().lines() {
        let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
        if words.next().is_some_and(|keyword| keyword.eq_ignore_ascii_case("include")) {
            for pattern in words.filter_map(|word| scope.home().expand(word.as_ref())) {
                includes.extend(expand_glob(&base_directory.join(pattern)));
            }
        }
    }
    includes
}

/// With these, ssh can select a key in the agent for `IdentitiesOnly` and for signing.
pub fn list_public_keys(scope: &Scope) -> Vec<PathBuf> {
    scope.home().expand("~/.ssh/*.pub".as_ref()).map(|pattern| expand_glob(&pattern)).unwrap_or_default()
}

/// Lists the files that match `pattern`, which can have wildcards in its last component.
fn expand_glob(pattern: &Path) -> Vec<PathBuf> {
    let glob = pattern.file_name().and_then(|name| globset::Glob::new(name.to_str()?).ok());
    let (Some(glob), Ok(entries)) = (glob, fs::read_dir(pattern.with_file_name(""))) else { return Vec::new() };
    let matcher = glob.compile_matcher();
    let matches = entries.flatten().filter(|entry| matcher.is_match(entry.file_name())).map(|entry| entry.path());
    matches.filter(|path| path.is_file()).collect()
}
