//! The paths that requests and commands may access. Used on pool threads.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::CheckedPath;
use super::checked_path::Root;
use super::read_access::{ReadAccess, ReadPolicy};
use crate::bail;
use crate::error::{Error, ErrorKind, IoContext};
use crate::fs::canonicalize::{FinalSymlink, resolve, resolve_from, strip_root};
use crate::protocol::handshake::ScopeMode;
use crate::util::format::truncate_for_message;
use crate::util::home::Home;

const MAX_PATH_BYTES: usize = 4096;

/// The directories that file requests may use. All are real paths.
pub struct Scope {
    mode: ScopeMode,
    /// The workspace comes first.
    allowed: Vec<PathBuf>,
    roots: Vec<Arc<Root>>,
    home: Home,
    kiwi_homes: Vec<PathBuf>,
    read_access: ReadAccess,
}

impl Scope {
    /// `additional_paths` must exist.
    pub fn new(mode: ScopeMode, workspace: PathBuf, additional_paths: &[PathBuf], home: &Home) -> Result<Self, Error> {
        let mut allowed = vec![workspace];
        for path in additional_paths {
            let real = canonicalize_existing(path, home)?;
            if !allowed.contains(&real) {
                allowed.push(real);
            }
        }
        let canonicalize = |path: &Option<PathBuf>| {
            path.as_ref().map(|path| resolve(path, FinalSymlink::Follow).unwrap_or(path.clone()))
        };
        let home = Home {
            user: canonicalize(&home.user),
            dot_kiwi: canonicalize(&home.dot_kiwi),
            kiwi: canonicalize(&home.kiwi),
        };
        let kiwi_homes: Vec<_> = home.dot_kiwi.iter().chain(&home.kiwi).cloned().collect();
        if mode == ScopeMode::Restricted {
            for directory in &allowed {
                if let Some(kiwi_home) = kiwi_homes.iter().find(|kiwi_home| kiwi_home.starts_with(directory)) {
                    bail!(
                        "Restricted scope cannot allow {}: it contains {}, which stores logins and checkpoints. \
                         Start in a project's directory, or choose --scope full.",
                        directory.display(),
                        kiwi_home.display()
                    );
                }
            }
        }
        let file_system_root = (mode == ScopeMode::Full).then(|| PathBuf::from("/"));
        let roots = allowed.iter().cloned().chain(file_system_root).map(Root::new).collect();
        Ok(Self { mode, allowed, roots, home, kiwi_homes, read_access: ReadAccess::default() })
    }

    pub fn mode(&self) -> ScopeMode {
        self.mode
    }

    pub fn workspace(&self) -> &Path {
        &self.allowed[0]
    }

    /// The workspace, then the other directories from the command line.
    pub fn allowed(&self) -> &[PathBuf] {
        &self.allowed
    }

    /// The allowed directories as reported to the backend: none in full scope.
    pub fn allowed_dirs(&self) -> Vec<String> {
        let listed = self.allowed.iter().filter(|_| self.mode == ScopeMode::Restricted);
        listed.map(|path| path.to_string_lossy().into_owned()).collect()
    }

    /// The user's directories, as real paths.
    pub fn home(&self) -> &Home {
        &self.home
    }

    /// `~/.kiwi` and `$KIWI_HOME_DIR`, as real paths.
    pub fn kiwi_homes(&self) -> &[PathBuf] {
        &self.kiwi_homes
    }

    /// Checks a path from a request. Follows a final symlink.
    pub fn check(&self, path: &str) -> Result<CheckedPath, Error> {
        self.check_path(path.as_ref(), FinalSymlink::Follow)
    }

    /// Checks a path without following a final symlink.
    pub fn check_unfollowed(&self, path: impl AsRef<Path>) -> Result<CheckedPath, Error> {
        self.check_path(path.as_ref(), FinalSymlink::Keep)
    }

    /// Checks the target of a symlink that a walk encountered.
    pub fn check_symlink_target(&self, symlink: &Path) -> Result<CheckedPath, Error> {
        self.check_path(symlink, FinalSymlink::Follow)
    }

    /// Lets requests read what `policy` lets commands read. Called once, at start-up.
    pub fn set_read_policy(&self, policy: Box<dyn ReadPolicy>) {
        self.read_access.set_policy(policy);
    }

    /// Lets requests read below `real_path`, even inside the Kiwi home.
    pub fn add_readable_directory(&self, real_path: PathBuf) {
        self.read_access.add_directory(real_path);
    }

    /// Like [`Scope::check`], for a request that only reads. It also accepts a file or a whole tree that commands can
    /// read.
    pub fn check_readable(&self, path: impl AsRef<Path>) -> Result<CheckedPath, Error> {
        self.check_read_access(path.as_ref(), FinalSymlink::Follow, ReadAccess::can_read)
    }

    /// Like [`Scope::check_readable`], without following a final symlink.
    pub fn check_readable_unfollowed(&self, path: impl AsRef<Path>) -> Result<CheckedPath, Error> {
        self.check_read_access(path.as_ref(), FinalSymlink::Keep, ReadAccess::can_read)
    }

    /// Like [`Scope::check_readable`], but also accepts a directory that has denied descendants. Only
    /// [`FilteredWalk`](super::FilteredWalk), which omits those, may walk the result.
    pub fn check_listable(&self, path: impl AsRef<Path>) -> Result<CheckedPath, Error> {
        self.check_read_access(path.as_ref(), FinalSymlink::Follow, ReadAccess::can_list)
    }

    /// Whether requests may read `real_path` and all its descendants.
    pub fn is_tree_readable(&self, real_path: &Path) -> bool {
        self.roots.iter().any(|root| real_path.starts_with(root.path())) || self.read_access.can_read(real_path)
    }

    pub(super) fn is_listable(&self, real_path: &Path) -> bool {
        self.is_tree_readable(real_path) || self.read_access.can_list(real_path)
    }

    fn check_read_access(
        &self,
        path: &Path,
        final_symlink: FinalSymlink,
        is_permitted: fn(&ReadAccess, &Path) -> bool,
    ) -> Result<CheckedPath, Error> {
        let scope_error = match self.check_path(path, final_symlink) {
            Err(error) if error.kind == ErrorKind::OutOfScope => error,
            result => return result,
        };
        let absolute_path = self.workspace().join(self.home.expand(path).unwrap_or(path.to_owned()));
        let check_candidate = |candidate: &Path| {
            let real_path = resolve(candidate, final_symlink).ok()?;
            is_permitted(&self.read_access, &real_path)
                .then(|| CheckedPath::new(real_path, Root::new("/".into()), false))
        };
        let Some(host_path) = self.read_access.to_host_path(&absolute_path) else {
            return check_candidate(&absolute_path).ok_or(scope_error);
        };
        // Responses contain host paths, so a request may name either.
        for candidate in [&absolute_path, &host_path] {
            if let Some(checked_path) = check_candidate(candidate)
                && checked_path.stat()?.is_some()
            {
                return Ok(checked_path);
            }
        }
        Err(scope_error.with_hint("Commands have a private temporary directory, which has no such file."))
    }

    /// Whether `path` is in the Kiwi home, which checkpoints do not cover.
    pub fn is_in_kiwi_home(&self, path: &Path) -> bool {
        self.kiwi_homes.iter().any(|kiwi_home| path.starts_with(kiwi_home))
            && !self
                .allowed
                .iter()
                .any(|directory| self.is_project_in_kiwi_home(directory) && path.starts_with(directory))
    }

    /// Rejects the removal of the workspace, an allowed directory, the home directory or a parent of one.
    pub fn check_removable(&self, path: &CheckedPath) -> Result<(), Error> {
        match self.allowed.iter().chain(&self.home.user).find(|protected| protected.starts_with(path)) {
            Some(protected) if protected == path.as_ref() => {
                bail!(
                    OutOfScope,
                    "Cannot delete or move {path}: it is the workspace, an allowed directory or the home directory."
                )
            }
            Some(protected) => bail!(
                OutOfScope,
                "Cannot delete or move {path}: it contains the protected directory {}.",
                protected.display()
            ),
            None => Ok(()),
        }
    }

    fn is_project_in_kiwi_home(&self, directory: &Path) -> bool {
        self.kiwi_homes.iter().any(|kiwi_home| directory != kiwi_home && directory.starts_with(kiwi_home))
    }

    fn check_path(&self, path: &Path, final_symlink: FinalSymlink) -> Result<CheckedPath, Error> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.is_empty() {
            bail!("The path is empty. Use \".\" for the workspace.");
        }
        if bytes.len() > MAX_PATH_BYTES || bytes.contains(&0) {
            bail!(
                "The path {:?} has a NUL or more than {MAX_PATH_BYTES} bytes.",
                truncate_for_message(&path.to_string_lossy())
            );
        }
        let Some(expanded) = self.home.expand(path) else {
            bail!("Cannot expand {}: HOME is not set.", path.display());
        };
        let below_workspace = expanded.strip_prefix(self.workspace()).unwrap_or(&expanded);
        let real = resolve_from(self.workspace(), below_workspace, final_symlink, |_| ())
            .with_path_context("resolve", path)?;
        match self
            .roots
            .iter()
            .filter(|root| strip_root(&real, root.path()).is_some())
            .max_by_key(|root| root.path().as_os_str().len())
        {
            Some(root) => Ok(CheckedPath::new(real, root.clone(), bytes.ends_with(b"/") || bytes.ends_with(b"/."))),
            None => bail!(
                OutOfScope,
                "{} is outside the allowed directories ({}). The user can add a directory with --allow.",
                if real == expanded {
                    path.display().to_string()
                } else {
                    format!("{} resolves to a path that", path.display())
                },
                self.allowed_dirs().join(", ")
            ),
        }
    }
}

/// Returns the real path for a command-line argument.
pub fn canonicalize_existing(path: &Path, home: &Home) -> Result<PathBuf, Error> {
    home.expand(path).unwrap_or(path.to_owned()).canonicalize().with_path_context("use", path)
}
