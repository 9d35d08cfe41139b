//! Locates git repositories, and the files in them that make git run a program. Runs on pool threads and the reaper.
//!
//! Git runs such a program later, for the user and outside the sandbox, so restricted scope protects these files. It
//! rejects file requests here; `sandbox::git_guard` reverts the changes of commands.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::settings::{Setting, parse_settings};
use crate::bail;
use crate::error::Error;
use crate::protocol::handshake::ScopeMode;
use crate::sys::open_real_path;
use crate::workspace::Scope;

/// The limit on a configuration file, a hook or a pointer file that is read.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
pub const CONFIG_NAMES: [&str; 2] = ["config", "config.worktree"];
/// Includes can form a cycle.
const MAX_INCLUDE_COUNT: usize = 64;

/// The prefixes of the hook names in githooks(5).
#[rustfmt::skip]
const HOOK_PREFIXES: &[&str] = &[
    "applypatch-msg", "commit-msg", "fsmonitor-watchman", "p4-", "post-applypatch", "post-checkout", "post-commit",
    "post-index-change", "post-merge", "post-receive", "post-rewrite", "post-update", "pre-applypatch", "pre-auto-gc",
    "pre-commit", "pre-merge-commit", "pre-push", "pre-rebase", "pre-receive", "prepare-commit-msg", "proc-receive",
    "push-to-checkout", "reference-transaction", "sendemail-validate",
];

/// The directories of a checkout. All paths are real.
pub struct GitLayout {
    pub checkout: PathBuf,
    pub git_directory: PathBuf,
    /// Differs from `git_directory` in a linked worktree.
    pub common_directory: PathBuf,
}

/// The files that a repository's configuration names, and that can make git run a program.
#[derive(Default)]
pub struct ConfiguredPaths {
    pub includes: Vec<PathBuf>,
    /// The values of `core.hooksPath`.
    pub hook_directories: Vec<PathBuf>,
}

impl GitLayout {
    /// Follows `.git` and `commondir` as git does. A command can have written either.
    pub fn open(checkout: &Path) -> Option<Self> {
        let mut git_directory = resolve_entry(&checkout.join(".git"))?;
        if let Some(pointer) = read_text(&git_directory) {
            git_directory = checkout.join(pointer.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
        }
        let pointer_path = resolve_entry(&git_directory.join("commondir"));
        let common_directory = match pointer_path.and_then(|path| read_text(&path)) {
            Some(pointer) => git_directory.join(pointer.trim_end_matches(['\r', '\n'])).canonicalize().ok()?,
            None => git_directory.clone(),
        };
        Some(Self { checkout: checkout.to_owned(), git_directory, common_directory })
    }

    /// Finds the repository that contains `directory`, unless it also contains the home directory, or its git directory
    /// is elsewhere and does not point back to it. The result is safe to derive grants from.
    pub fn find_enclosing(directory: &Path, scope: &Scope) -> Option<Self> {
        let checkout = directory.ancestors().find(|ancestor| fs::symlink_metadata(ancestor.join(".git")).is_ok())?;
        if scope.home().user.as_ref().is_some_and(|home| home.starts_with(checkout)) {
            return None;
        }
        Self::open(checkout).filter(Self::is_authentic)
    }

    fn is_authentic(&self) -> bool {
        let dot_git = self.checkout.join(".git");
        let resolves_to = |path: &str, target: &Path| {
            self.git_directory.join(path.trim()).canonicalize().is_ok_and(|real_path| real_path == target)
        };
        let points_back = if self.git_directory != self.common_directory {
            self.git_directory.parent() == Some(&self.common_directory.join("worktrees"))
                && read_text(&self.git_directory.join("gitdir")).is_some_and(|path| resolves_to(&path, &dot_git))
        } else if self.git_directory != dot_git {
            let settings = read_settings(&self.git_directory.join("config"));
            settings.iter().any(|setting| setting.is("core", "worktree") && resolves_to(&setting.value, &self.checkout))
        } else {
            true
        };
        points_back && self.common_directory.join("HEAD").is_file() && self.common_directory.join("objects").is_dir()
    }

    pub fn list_configured_paths(&self, scope: &Scope) -> ConfiguredPaths {
        let mut paths = ConfiguredPaths::default();
        let mut pending = vec![self.common_directory.join("config"), self.git_directory.join("config.worktree")];
        pending.extend(
            ["~/.gitconfig", "~/.config/git/config"].iter().filter_map(|path| scope.home().expand(path.as_ref())),
        );
        while let Some(config_path) = pending.pop() {
            let Some(real_path) = resolve_entry(&config_path) else { continue };
            for setting in read_settings(&real_path) {
                if !setting.is("core", "hookspath") && !setting.is_include() {
                    continue;
                }
                let Some(path) = scope.home().expand(setting.value.as_ref()) else { continue };
                if setting.is("core", "hookspath") {
                    let directory = resolve_missing(&self.checkout.join(path));
                    // The hooks that husky generates in `_` run those of the same name in its parent.
                    paths
                        .hook_directories
                        .extend(directory.parent().filter(|_| directory.ends_with("_")).map(Into::into));
                    paths.hook_directories.push(directory);
                } else if paths.includes.len() < MAX_INCLUDE_COUNT {
                    let include = config_path.with_file_name("").join(path);
                    paths.includes.push(resolve_missing(&include));
                    pending.extend(
                        include.file_name().map(|name| resolve_missing(&include.with_file_name("")).join(name)),
                    );
                }
            }
        }
        paths
    }
}

/// Whether `name` is that of a hook, or of a file that a hook manager runs with it, such as `pre-commit.legacy`.
pub fn is_hook_name(name: &OsStr) -> bool {
    name == "update" || HOOK_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// Whether `--allow` names the protected `real_path`, its directory, or a git directory that contains it.
pub fn is_protection_lifted(scope: &Scope, real_path: &Path) -> bool {
    scope.allowed()[1..].iter().any(|allowed| {
        let is_git_path = allowed.iter().any(|name| name.as_encoded_bytes().ends_with(b".git"));
        let is_hook_directory = real_path.parent() == Some(allowed) && real_path.file_name().is_some_and(is_hook_name);
        real_path.starts_with(allowed) && (is_git_path || is_hook_directory || real_path == allowed)
    })
}

/// What a file request does to a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MutationKind {
    /// Creates or changes one file or directory.
    Entry,
    /// Puts a directory tree or a symlink there, and so can create paths below it.
    Tree,
    Removal,
}

/// Checks the paths of one file request. It reads the configuration of each repository once.
pub struct MutationChecker<'a> {
    scope: &'a Scope,
    /// By directory. `None` if it is not a checkout.
    protected_paths: HashMap<PathBuf, Option<ConfiguredPaths>>,
}

impl<'a> MutationChecker<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        Self { scope, protected_paths: HashMap::new() }
    }

    /// Rejects the creation or change of a hook, a git configuration file or a git directory.
    pub fn check_path(&mut self, real_path: &Path, kind: MutationKind) -> Result<(), Error> {
        let removes_repository = kind == MutationKind::Removal && real_path.ends_with(".git");
        if self.scope.mode() == ScopeMode::Full || removes_repository || is_protection_lifted(self.scope, real_path) {
            return Ok(());
        }
        if is_protected_metadata(real_path) || kind != MutationKind::Removal && self.is_configured_path(real_path, kind)
        {
            bail!(
                OutOfScope,
                "Cannot change {}: git hooks and git configuration can run programs outside the sandbox, so restricted \
                 scope protects them. Run `git config` for other settings. The user can lift this with --allow PATH.",
                real_path.display()
            );
        }
        Ok(())
    }

    fn is_configured_path(&mut self, real_path: &Path, kind: MutationKind) -> bool {
        for directory in real_path.ancestors().skip(1) {
            let scope = self.scope;
            let entry = self.protected_paths.entry(directory.to_owned());
            let Some(paths) = entry.or_insert_with(|| list_protected_paths(scope, directory)) else { continue };
            let is_replaced =
                |path: &PathBuf| path == real_path || kind == MutationKind::Tree && path.starts_with(real_path);
            if paths.includes.iter().any(is_replaced) {
                return true;
            }
            for hook_directory in &paths.hook_directories {
                let first_name =
                    real_path.strip_prefix(hook_directory).ok().and_then(|relative| relative.iter().next());
                if first_name.is_some_and(is_hook_name) || kind == MutationKind::Tree && is_replaced(hook_directory) {
                    return true;
                }
            }
        }
        false
    }
}

/// Includes the repository's own files, because its git directory can have any name.
fn list_protected_paths(scope: &Scope, checkout: &Path) -> Option<ConfiguredPaths> {
    let layout = GitLayout::open(checkout)?;
    let mut paths = layout.list_configured_paths(scope);
    paths.includes.extend([layout.common_directory.join("config"), layout.git_directory.join("config.worktree")]);
    paths.includes.push(layout.git_directory.join("commondir"));
    paths.hook_directories.extend(resolve_entry(&layout.common_directory.join("hooks")));
    Some(paths)
}

/// Compares names in lower case, because the file system can be case-insensitive.
fn is_protected_metadata(real_path: &Path) -> bool {
    let path = real_path.to_string_lossy().to_lowercase();
    let names: Vec<_> = path.split('/').skip_while(|name| *name != ".git").collect();
    match names[..] {
        [] => false,
        // The name of a submodule can have any number of components, so each path could be a git directory.
        [_] | [_, "hooks" | "modules" | "worktrees", ..] => true,
        [_, name] => CONFIG_NAMES.contains(&name) || name == "commondir",
        _ => false,
    }
}

/// Resolves the last component of `path`, whose parent is a real path. Returns `None` if it does not exist.
fn resolve_entry(path: &Path) -> Option<PathBuf> {
    if fs::symlink_metadata(path).ok()?.is_symlink() { path.canonicalize().ok() } else { Some(path.to_owned()) }
}

fn resolve_missing(path: &Path) -> PathBuf {
    crate::fs::canonicalize::resolve(path, crate::fs::canonicalize::FinalSymlink::Follow).unwrap_or(path.to_owned())
}

/// Returns no settings if the file is missing or malformed.
pub fn read_settings(real_path: &Path) -> Vec<Setting> {
    read_file(real_path).and_then(|content| parse_settings(&content)).unwrap_or_default()
}

pub fn read_text(real_path: &Path) -> Option<String> {
    read_file(real_path).map(String::from_utf8_lossy_owned)
}

/// Reads a regular file of at most [`MAX_FILE_BYTES`]. Follows no symlink, and does not block on a FIFO.
pub fn read_file(real_path: &Path) -> Option<Vec<u8>> {
    if !fs::symlink_metadata(real_path).ok()?.is_file() {
        return None;
    }
    let file = File::from(open_real_path(real_path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY).ok()?);
    let mut content = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content).ok()?;
    (content.len() as u64 <= MAX_FILE_BYTES).then_some(content)
}
