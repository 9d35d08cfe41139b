//! Resolves the grant tables, the scope and the flags to a [`FilesystemPolicy`]. Runs on the thread that starts a
//! command, at the first one and whenever a source of the policy has changed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::change_detector::get_file_id;
use super::environment::list_url_secrets;
use super::policy::{Access, FilesystemPolicy};
use super::private_temp::PrivateTemp;
use super::tool_variables::add_tool_variables;
use super::{SandboxOptions, grants, tool_paths};
use crate::fs::canonicalize::{FinalSymlink, resolve, resolve_from};
use crate::util::private_file::{create_private_directory, private_file_options};
use crate::workspace::Scope;
use crate::workspace::git::protection::{self as git, GitLayout};

/// Configuration files can include each other in a cycle.
const MAX_CONFIGURATION_FILES: usize = 64;

pub struct PolicyInputs<'a> {
    pub scope: &'a Scope,
    pub options: &'a SandboxOptions,
    pub variables: &'a [(OsString, OsString)],
    /// `None` without a mount namespace.
    pub private_temp: Option<&'a PrivateTemp>,
}

impl PolicyInputs<'_> {
    pub fn expand_patterns(&self, patterns: &[&str]) -> Vec<PathBuf> {
        patterns
            .iter()
            .filter_map(|pattern| grants::expand_pattern(pattern, self.scope.home(), self.variables))
            .collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// The workspace or `--allow`. File requests can use all of it, so nothing in it is denied.
    Scope,
    /// Another flag. It can include the home directory.
    Flag,
    /// A table, or a rule such as that for the enclosing repository.
    Default,
}

struct GrantCandidate {
    real_path: PathBuf,
    symlinks: Vec<PathBuf>,
    access: Access,
    origin: Origin,
}

struct Builder<'a> {
    inputs: &'a PolicyInputs<'a>,
    policy: FilesystemPolicy,
    credentials: BTreeSet<PathBuf>,
}

pub fn build_policy(inputs: &PolicyInputs<'_>) -> FilesystemPolicy {
    create_missing_caches(inputs);
    let mut builder = Builder { inputs, policy: FilesystemPolicy::default(), credentials: BTreeSet::new() };
    builder.find_credentials();
    let repositories = builder.find_repositories();
    builder.add_writable_grants(&repositories);
    builder.add_readable_grants(&repositories);
    builder.add_configuration_grants();
    add_tool_variables(inputs, &mut builder.policy);
    builder.policy
}

impl Builder<'_> {
    fn find_credentials(&mut self) {
        let mut paths = self.inputs.expand_patterns(grants::CREDENTIALS);
        if rustix::process::geteuid().is_root() {
            self.policy.sources.watch_content("/etc".as_ref());
            paths.extend(list_restricted_files("/etc".as_ref()));
        }
        for path in paths {
            let Ok(real_path) = resolve(&path, FinalSymlink::Follow) else { continue };
            self.watch(&real_path);
            // A file that the user cannot read needs no rule.
            if rustix::fs::access(&real_path, rustix::fs::Access::READ_OK).is_ok() {
                self.credentials.insert(real_path);
            }
        }
    }

    fn find_repositories(&mut self) -> Vec<GitLayout> {
        let scope = self.inputs.scope;
        let mut repositories = Vec::new();
        for directory in scope.allowed() {
            self.policy.sources.watch_identity(directory);
            self.policy.sources.watch_identity(&directory.join(".git"));
            // Only the workspace extends to the repository around it.
            let is_in_reach =
                |repository: &GitLayout| directory == scope.workspace() || repository.checkout == *directory;
            repositories.extend(GitLayout::find_enclosing(directory, scope).filter(is_in_reach));
        }
        repositories
    }

    fn add_writable_grants(&mut self, repositories: &[GitLayout]) {
        let inputs = self.inputs;
        let mut candidates = self.resolve_all(inputs.scope.allowed().to_vec(), Access::Write, Origin::Scope);
        let mut paths = self.select_shared_temp_directories();
        paths.extend(inputs.expand_patterns(grants::DEVICES));
        for (_, patterns) in grants::CACHES {
            paths.extend(inputs.expand_patterns(patterns));
        }
        for repository in repositories {
            paths.push(repository.common_directory.clone());
            paths.extend(tool_paths::list_cargo_outputs(inputs, &repository.checkout));
        }
        candidates.extend(self.resolve_all(paths, Access::Write, Origin::Default));

        // Whether a command could have created a symlink depends on the grants, so a first pass accepts all of them.
        for candidate in &candidates {
            self.add_grant(candidate);
        }
        candidates.retain(|candidate| self.is_trusted(candidate));
        self.policy.grants.clear();
        self.policy.symlinks.clear();
        self.policy.split_directories.clear();
        for candidate in &candidates {
            self.add_grant(candidate);
        }

        if inputs.private_temp.is_some() {
            for repository in repositories {
                let hooks = repository.common_directory.join("hooks");
                self.policy.sources.watch_identity(&hooks);
                let is_allowed = git::is_protection_lifted(inputs.scope, &hooks)
                    || inputs.scope.allowed().iter().any(|allowed| allowed.starts_with(&hooks));
                if !is_allowed && hooks.is_dir() && !hooks.is_symlink() && self.policy.permits(&hooks, Access::Write) {
                    self.policy.mounts.read_only_directories.insert(hooks.clone(), get_file_id(&hooks));
                }
            }
        }
    }

    /// Makes the temporary directories private where possible, and returns the others.
    fn select_shared_temp_directories(&mut self) -> Vec<PathBuf> {
        let PolicyInputs { scope, options, private_temp, .. } = *self.inputs;
        let paths = self.inputs.expand_patterns(grants::TEMP_DIRECTORIES);
        let Some(private_temp) = private_temp else { return paths };
        let homes: Vec<_> = scope.kiwi_homes().iter().chain(&scope.home().user).collect();
        let mut shared_paths = Vec::new();
        for candidate in self.resolve_all(paths, Access::Write, Origin::Default) {
            let path = &candidate.real_path;
            let mut named_paths = scope.allowed().iter().chain(options.readable_paths.iter().map(|named| &named.real));
            if named_paths.any(|named| path.starts_with(named)) {
                shared_paths.push(path.clone());
            } else if let Some(host_path) = self.policy.to_host_path(path) {
                let _ = crate::sys::create_real_directory(&host_path);
            } else if !homes.contains(&path) && path.parent().is_some() {
                self.add_symlinks(&candidate.symlinks);
                self.policy
                    .mounts
                    .private_directories
                    .insert(path.clone(), private_temp.create_backing_directory(path));
                // Otherwise a write to the home directory would appear to succeed.
                let covered_homes = homes.iter().filter(|home| home.starts_with(path) && home.is_dir());
                self.policy.mounts.hidden_paths.extend(covered_homes.map(|home| home.to_path_buf()));
            }
        }
        shared_paths
    }

    fn add_readable_grants(&mut self, repositories: &[GitLayout]) {
        let inputs = self.inputs;
        let mut paths =
            inputs.expand_patterns(&[grants::SYSTEM, grants::TOOLCHAINS, grants::SHELL_CONFIGURATION].concat());
        paths.extend(tool_paths::list_toolchains_on_path(inputs));
        for repository in repositories {
            paths.push(repository.checkout.clone());
            // Tools in a linked worktree below the main checkout also read the manifests of that checkout.
            let main_checkout =
                repository.common_directory.parent().filter(|main| repository.checkout.starts_with(main));
            paths.extend(main_checkout.filter(|main| !self.contains_user_home(main)).map(Into::into));
        }
        if inputs.private_temp.is_some() {
            paths.extend(inputs.expand_patterns(grants::NAME_SERVICES));
            paths.extend(inputs.expand_patterns(&["$SSH_AUTH_SOCK"]).into_iter().filter(|path| !path.is_dir()));
            paths.extend(inputs.options.allowed_sockets.iter().map(|socket| socket.spelled.clone()));
        }
        let named_paths = inputs.options.readable_paths.iter().map(|named| named.real.clone()).collect();
        let mut candidates = self.resolve_all(named_paths, Access::Read, Origin::Flag);
        candidates.extend(self.resolve_all(paths, Access::Read, Origin::Default));
        // The ancestors change too often to be watched, so only existing manifests are.
        for directory in inputs.scope.workspace().ancestors().skip(1) {
            for path in grants::ANCESTOR_FILES.iter().map(|name| directory.join(name)).filter(|path| path.is_file()) {
                self.policy.sources.watch_identity(&path);
                candidates.extend(resolve_candidate(&path, Access::Read, Origin::Default));
            }
        }
        for candidate in candidates {
            if self.is_trusted(&candidate) {
                self.add_grant(&candidate);
            }
        }
        // The spellings by which the user and the shell know the granted directories.
        let named_paths = inputs.options.readable_paths.iter().chain(&inputs.options.writable_paths);
        for path in named_paths.map(|named| named.spelled.clone()).chain(inputs.expand_patterns(&["$HOME", "$PWD"])) {
            if let Some(candidate) = resolve_candidate(&path, Access::Read, Origin::Flag) {
                self.add_symlinks(&candidate.symlinks);
            }
        }
    }

    fn add_configuration_grants(&mut self) {
        let inputs = self.inputs;
        let tool_files = self.add_configuration(inputs.expand_patterns(grants::TOOL_CONFIGURATION), |_, _| Vec::new());
        for text in tool_files.iter().filter_map(|path| git::read_text(path)) {
            self.policy.passwords.extend(list_url_secrets(&text, false));
        }
        self.add_configuration(inputs.expand_patterns(grants::GIT_CONFIGURATION), |path, real_path| {
            tool_paths::list_git_references(inputs.scope, path, real_path)
        });
        self.add_configuration(tool_paths::list_public_keys(inputs.scope), |_, _| Vec::new());
        for path in inputs.expand_patterns(grants::SSH_CONFIGURATION) {
            let base_directory = path.with_file_name("");
            let files = self.add_configuration(vec![path], |_, real_path| {
                tool_paths::list_ssh_includes(inputs.scope, &base_directory, real_path)
            });
            if inputs.private_temp.is_some() && !rustix::process::geteuid().is_root() {
                let is_owned_by_root = |path: &PathBuf| path.metadata().is_ok_and(|metadata| metadata.uid() == 0);
                self.policy.mounts.copied_files.extend(files.into_iter().filter(is_owned_by_root));
            }
        }
    }

    /// Grants the files in `pending`, and those that `list_references` finds in them. Returns their real paths.
    fn add_configuration(
        &mut self,
        mut pending: Vec<PathBuf>,
        list_references: impl Fn(&Path, &Path) -> Vec<PathBuf>,
    ) -> Vec<PathBuf> {
        let mut real_paths = Vec::new();
        while real_paths.len() < MAX_CONFIGURATION_FILES
            && let Some(path) = pending.pop()
        {
            let Some(candidate) = self.resolve_all(vec![path.clone()], Access::Read, Origin::Default).pop() else {
                continue;
            };
            // A command could have added a reference to a file that it can write.
            if self.is_trusted(&candidate) && !self.policy.permits(&candidate.real_path, Access::Write) {
                self.policy.sources.watch_content(&candidate.real_path);
                pending.extend(list_references(&path, &candidate.real_path));
                self.add_grant(&candidate);
                real_paths.push(candidate.real_path);
            }
        }
        real_paths
    }

    fn resolve_all(&mut self, paths: Vec<PathBuf>, access: Access, origin: Origin) -> Vec<GrantCandidate> {
        let mut candidates = Vec::new();
        for candidate in paths.iter().filter_map(|path| resolve_candidate(path, access, origin)) {
            for path in candidate.symlinks.iter().chain([&candidate.real_path]) {
                match origin {
                    Origin::Default => self.watch(path),
                    Origin::Scope | Origin::Flag => self.policy.sources.watch_identity(path),
                }
            }
            if candidate.real_path.exists() {
                candidates.push(candidate);
            }
        }
        candidates
    }

    fn watch(&mut self, path: &Path) {
        let PolicyInputs { scope, .. } = *self.inputs;
        let is_in_scope = scope.allowed().iter().any(|allowed| path.starts_with(allowed));
        if is_in_scope || tool_paths::is_system_path(path) {
            return;
        }
        // `/tmp`, `/run` and the parent of the workspace change with unrelated activity.
        let is_in_home = scope.home().user.as_ref().is_some_and(|home| path.starts_with(home) && path != home);
        if is_in_home || path.starts_with("/etc") {
            self.policy.sources.watch_through_parent(path);
        } else if path.components().count() > 2 && (path.exists() || !path.starts_with("/var")) {
            self.policy.sources.watch_identity(path);
        }
    }

    /// Whether no command could have created a symlink on the way to `candidate`.
    fn is_trusted(&self, candidate: &GrantCandidate) -> bool {
        !candidate.symlinks.iter().any(|symlink| self.policy.permits(symlink, Access::Write))
    }

    fn contains_user_home(&self, path: &Path) -> bool {
        self.inputs.scope.home().user.as_ref().is_some_and(|home| home.starts_with(path))
    }

    fn add_symlinks(&mut self, symlinks: &[PathBuf]) {
        for path in symlinks {
            if let Ok(target) = path.read_link() {
                self.policy.symlinks.insert(path.clone(), target);
            }
        }
    }

    /// Grants `candidate`. If it contains a denied path, grants the siblings of that path and of its ancestors instead.
    fn add_grant(&mut self, candidate: &GrantCandidate) {
        let PolicyInputs { scope, private_temp, .. } = *self.inputs;
        let GrantCandidate { real_path: root, access, origin, .. } = candidate;
        if *origin == Origin::Default && scope.is_in_kiwi_home(root) {
            return;
        }
        self.add_symlinks(&candidate.symlinks);
        let user_home = scope.home().user.iter().filter(|_| *origin == Origin::Default);
        let homes: Vec<_> = scope.kiwi_homes().iter().chain(user_home).filter(|home| home.starts_with(root)).collect();
        let is_inside = |path: &&PathBuf| *origin != Origin::Scope && path.starts_with(root) && *path != root;
        let credentials: Vec<_> = self.credentials.iter().filter(is_inside).cloned().collect();
        let can_hide = private_temp.is_some() && *access == Access::Write;

        let mut pending = vec![root.clone()];
        while let Some(path) = pending.pop() {
            if homes.contains(&&path) || credentials.contains(&path) || self.policy.permits(&path, *access) {
                continue;
            }
            // The mount namespace has its own `/proc` and `/dev/pts`, which a mount of their parent would cover.
            let contains_home = homes.iter().any(|home| home.starts_with(&path));
            let is_fixed_parent = private_temp.is_some() && (path == Path::new("/") || path == Path::new("/dev"));
            let denied_paths: Vec<_> = credentials.iter().filter(|denied| denied.starts_with(&path)).collect();
            if !contains_home && !is_fixed_parent && (can_hide || denied_paths.is_empty()) {
                for denied in denied_paths {
                    let ancestors = denied.ancestors().skip(1).take_while(|ancestor| *ancestor != path);
                    self.policy.mounts.pinned_directories.extend(ancestors.map(Into::into));
                    self.policy.mounts.hidden_paths.insert(denied.clone());
                }
                self.policy.grants.insert(path, *access);
                continue;
            }
            self.policy.sources.watch_content(&path);
            for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
                match entry.file_type() {
                    Ok(file_type) if file_type.is_symlink() => self.add_symlinks(&[entry.path()]),
                    _ => pending.push(entry.path()),
                }
            }
            if !contains_home {
                self.policy.split_directories.insert(path);
            }
        }
    }
}

fn resolve_candidate(path: &Path, access: Access, origin: Origin) -> Option<GrantCandidate> {
    let mut symlinks = Vec::new();
    let real_path =
        resolve_from("/".as_ref(), path, FinalSymlink::Follow, |link| symlinks.push(link.to_owned())).ok()?;
    Some(GrantCandidate { real_path, symlinks, access, origin })
}

/// Lists the files and directories below `root` that have content and are not readable by everyone.
fn list_restricted_files(root: &Path) -> Vec<PathBuf> {
    let mut restricted_paths = Vec::new();
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|file_type| file_type.is_symlink()) {
                continue;
            }
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.mode() & 0o004 == 0 && metadata.len() > 0 {
                restricted_paths.push(entry.path());
            } else if metadata.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    restricted_paths
}

fn create_missing_caches(inputs: &PolicyInputs<'_>) {
    if !inputs.scope.home().user.as_ref().is_some_and(|home| home.is_dir()) {
        return;
    }
    for (tool, patterns) in grants::CACHES {
        for pattern in *patterns {
            let Some(path) = inputs.expand_patterns(&[pattern]).pop() else { continue };
            if fs::symlink_metadata(&path).is_ok() || !tool_paths::is_on_path(inputs, tool) {
                continue;
            }
            // If this fails, the tool could not create its cache either.
            let _ = match pattern.ends_with('/') {
                true => create_private_directory(&path),
                false => private_file_options().create_new(true).open(path).map(drop),
            };
        }
    }
}

#[cfg(test)]
#[path = "policy_tests.rs"]
mod tests;
