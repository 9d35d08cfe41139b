//! The environment variables that make tools work where the policy cannot grant what they expect. Runs on the thread
//! that builds the policy.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::environment::get_variable;
use super::grants;
use super::policy::{Access, FilesystemPolicy};
use super::policy_builder::PolicyInputs;
use super::tool_paths::is_on_path;
use crate::util::private_file::create_private_directory;

/// The directory in the cache home for what tools would write where commands must not.
const SANDBOX_CACHE_NAME: &str = "kiwi-runtime-commands";

pub fn add_tool_variables(inputs: &PolicyInputs<'_>, policy: &mut FilesystemPolicy) {
    let expand = |pattern| inputs.expand_patterns(&[pattern]).pop();
    let is_unset = |name| get_variable(inputs.variables, name).is_none();
    // A hard link cannot cross a mount point, and uv would warn about that at every installation.
    if inputs.private_temp.is_some() && is_unset("UV_LINK_MODE") {
        policy.variables.push(("UV_LINK_MODE", "copy".into()));
    }
    let Some(cache_home) = expand(grants::CACHE_HOME).and_then(|path| path.canonicalize().ok()) else { return };
    let sandbox_cache = cache_home.join(SANDBOX_CACHE_NAME);
    // Landlock cannot let a command create entries beside a denied one.
    if policy.split_directories.contains(&cache_home) && mirror_cache(&cache_home, &sandbox_cache) {
        policy.grants.insert(sandbox_cache.clone(), Access::Write);
        policy.variables.push(("XDG_CACHE_HOME", sandbox_cache.clone().into()));
    }

    // uvx and a pinned pnpm write beside the tools that the user has installed, which a command must not change.
    if !expand(grants::UV_TOOL_DIRECTORY).is_some_and(|path| policy.is_writable_directory(&path)) {
        policy.variables.push(("UV_TOOL_DIR", sandbox_cache.join("uv-tools").into()));
    }
    let Some(store) = expand(grants::PNPM_STORE).filter(|_| is_on_path(inputs, "pnpm")) else { return };
    if !store.parent().is_some_and(|pnpm_home| policy.is_writable_directory(pnpm_home)) {
        policy.variables.push(("PNPM_HOME", sandbox_cache.join("pnpm-home").into()));
    }
    // pnpm would create a store in the workspace, since it cannot link from its own. Before version 11 it reads npm's
    // variable, about which npm warns.
    if is_unset("pnpm_config_store_dir") && is_unset("npm_config_store_dir") {
        policy.variables.push(("pnpm_config_store_dir", store.clone().into()));
        if !inputs.scope.workspace().join("package-lock.json").exists() {
            policy.variables.push(("npm_config_store_dir", store.into()));
        }
    }
}

/// Creates `mirror` with a symlink to each entry of `cache_home`. Returns false if it cannot be used.
fn mirror_cache(cache_home: &Path, mirror: &Path) -> bool {
    if create_private_directory(mirror).is_err() || mirror.is_symlink() {
        return false;
    }
    for entry in fs::read_dir(cache_home).into_iter().flatten().flatten() {
        if entry.file_name() != SANDBOX_CACHE_NAME {
            let _ = symlink(entry.path(), mirror.join(entry.file_name()));
        }
    }
    true
}
