//! Confines commands in restricted scope: one policy, enforced by every mechanism that the host offers.
//!
//! | part | modules | runs in |
//! | --- | --- | --- |
//! | the policy | `grants`, `tool_paths`, `tool_variables`, `policy_builder`, `policy`, `environment` | the runtime's pool threads |
//! | namespaces | `mount_plan`, `private_temp` | the runtime plans, the spawner process mounts |
//! | Landlock | `landlock_rules`, `confine` | the runtime builds, the spawner process and each child apply |
//! | seccomp | `syscall_filter`, `supervisor` | the spawner process |
//! | git | `git_guard`, `git_snapshot`, `checkout_finder` | the runtime's pool threads and reaper |
//!
//! It starts no process: `process` does.

pub mod agent_relay;
pub mod change_detector;
mod checkout_finder;
pub mod confine;
pub mod environment;
pub mod git_guard;
mod git_snapshot;
mod grants;
mod hint;
pub mod landlock_rules;
pub mod mechanisms;
pub mod mount_plan;
pub mod policy;
mod policy_builder;
mod private_temp;
pub mod supervisor;
mod syscall_filter;
mod tool_paths;
mod tool_variables;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::confine::ConfinementConfig;
use self::environment::{get_variable, is_withheld_variable, list_url_secrets};
use self::git_guard::GitGuard;
use self::mechanisms::{Mechanisms, describe_namespace_remedy};
use self::policy::FilesystemPolicy;
use self::policy_builder::{PolicyInputs, build_policy};
use self::private_temp::PrivateTemp;
use crate::bail;
use crate::error::{Error, IoContext};
use crate::fs::canonicalize::{FinalSymlink, resolve_from};
use crate::protocol::handshake::ScopeMode;
use crate::util::home::Home;
use crate::workspace::{ReadPolicy, Scope, canonicalize_existing};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SandboxKind {
    /// Use every mechanism that the kernel offers
    #[default]
    Auto,
    /// Use namespaces and seccomp, and do not start without namespaces
    Namespaces,
    /// Use Landlock and seccomp, and do not start without Landlock
    Landlock,
    /// Reject a command whose words name a path outside the scope. Catches accidents, not intent
    Text,
}

impl SandboxKind {
    /// Fails if `mechanisms` cannot confine a command as `self` requires.
    pub fn check_mechanisms(self, mechanisms: &Mechanisms) -> Result<(), Error> {
        let Err(reason) = &mechanisms.namespaces else { return Ok(()) };
        if mechanisms.confines_files() {
            return Ok(());
        }
        let remedy = describe_namespace_remedy();
        let cause = match self {
            Self::Landlock => "Landlock is missing or disabled. Use --sandbox auto".into(),
            Self::Namespaces => format!("namespaces are not available ({reason}). To enable them, {remedy}"),
            _ => format!("it has no Landlock, and namespaces are not available ({reason}). To enable them, {remedy}"),
        };
        bail!(
            Unsupported,
            "This host cannot confine commands: {cause}. Otherwise, restart the runtime with --sandbox text, which \
             confines file requests and catches accidents in commands, or with --scope full, which confines nothing."
        )
    }
}

/// A path from the command line.
pub struct NamedPath {
    /// Absolute, with its symlinks.
    pub spelled: PathBuf,
    pub real: PathBuf,
}

impl NamedPath {
    pub fn resolve_all(paths: &[PathBuf], home: &Home) -> Result<Vec<Self>, Error> {
        let resolve = |path: &PathBuf| {
            let spelled =
                std::path::absolute(home.expand(path).unwrap_or(path.clone())).with_path_context("use", path)?;
            Ok(Self { spelled, real: canonicalize_existing(path, home)? })
        };
        paths.iter().map(resolve).collect()
    }
}

#[derive(Default)]
pub struct SandboxOptions {
    pub kind: SandboxKind,
    pub writable_paths: Vec<NamedPath>,
    pub readable_paths: Vec<NamedPath>,
    pub allowed_sockets: Vec<NamedPath>,
    pub allowed_variables: Vec<OsString>,
}

pub struct Sandbox {
    scope: &'static Scope,
    options: SandboxOptions,
    /// The runtime's own environment.
    variables: Vec<(OsString, OsString)>,
    /// Set by the first attempt to start the spawner process.
    initial_mechanisms: OnceLock<Mechanisms>,
    state: Mutex<PolicyState>,
    private_temp: PrivateTemp,
    pub git_guard: GitGuard,
}

#[derive(Default)]
struct PolicyState {
    has_mount_view: bool,
    policy: Option<Arc<FilesystemPolicy>>,
}

impl Sandbox {
    pub fn new(scope: &'static Scope, options: SandboxOptions) -> Result<Self, Error> {
        for NamedPath { real, .. } in &options.allowed_sockets {
            if let Some(kiwi_home) =
                scope.kiwi_homes().iter().find(|home| home.starts_with(real) || real.starts_with(home))
            {
                bail!(
                    OutOfScope,
                    "Cannot allow the socket path {}: it overlaps {}, which contains the sockets of runtimes. Name the \
                     socket itself with --allow-socket.",
                    real.display(),
                    kiwi_home.display()
                );
            }
        }
        Ok(Self {
            scope,
            options,
            variables: std::env::vars_os().collect(),
            initial_mechanisms: OnceLock::new(),
            state: Mutex::default(),
            private_temp: PrivateTemp::default(),
            git_guard: GitGuard::new(scope),
        })
    }

    /// `None` in full scope.
    pub fn kind(&self) -> Option<SandboxKind> {
        (self.scope.mode() == ScopeMode::Restricted).then_some(self.options.kind)
    }

    /// Whether the kernel confines commands, so that they start from the spawner process.
    pub fn uses_kernel(&self) -> bool {
        self.kind().is_some_and(|kind| kind != SandboxKind::Text)
    }

    pub fn build_confinement_config(&self) -> ConfinementConfig {
        let mut config = ConfinementConfig::new(self.options.kind);
        config.allowed_sockets.extend(self.options.allowed_sockets.iter().map(|socket| socket.real.clone().into()));
        config.agent_socket = self.find_agent_socket(&self.variables).map(Into::into);
        config
    }

    /// Returns the real path of `$SSH_AUTH_SOCK`, unless a command could have redirected it with a symlink.
    pub fn find_agent_socket(&self, variables: &[(OsString, OsString)]) -> Option<PathBuf> {
        let path = Path::new(get_variable(variables, "SSH_AUTH_SOCK")?);
        let policy = self.state.lock().policy.clone();
        let mut is_trusted = path.is_absolute();
        let real_path = resolve_from("/".as_ref(), path, FinalSymlink::Follow, |symlink| {
            is_trusted &= !policy.as_ref().is_some_and(|policy| policy.permits(symlink, policy::Access::Write));
        });
        real_path.ok().filter(|real_path| is_trusted && !self.scope.is_in_kiwi_home(real_path))
    }

    /// Records the mechanisms of a new spawner process.
    pub fn set_mechanisms(&self, mechanisms: &Mechanisms) {
        *self.state.lock() = PolicyState { has_mount_view: mechanisms.has_namespaces(), policy: None };
        self.initial_mechanisms.get_or_init(|| mechanisms.clone());
    }

    /// Waits until the spawner process has tried the mechanisms. Returns `None` unless [`Self::uses_kernel`].
    pub fn wait_for_mechanisms(&self) -> Option<&Mechanisms> {
        self.uses_kernel().then(|| self.initial_mechanisms.wait())
    }

    /// Returns the policy, after rebuilding it if one of its sources has changed.
    pub fn refresh_policy(&self) -> Arc<FilesystemPolicy> {
        self.wait_for_mechanisms();
        let mut state = self.state.lock();
        if let Some(policy) = state.policy.as_ref().filter(|policy| !policy.sources.has_changed()) {
            return policy.clone();
        }
        let private_temp = state.has_mount_view.then_some(&self.private_temp);
        let inputs =
            PolicyInputs { scope: self.scope, options: &self.options, variables: &self.variables, private_temp };
        state.policy.insert(Arc::new(build_policy(&inputs))).clone()
    }

    /// Returns the policy as it was last built.
    pub fn get_policy(&self) -> Arc<FilesystemPolicy> {
        let cached_policy = self.state.lock().policy.clone();
        cached_policy.unwrap_or_else(|| self.refresh_policy())
    }

    pub fn own_variables(&self) -> &[(OsString, OsString)] {
        &self.variables
    }

    /// Whether commands do not inherit the variable `name`.
    pub fn withholds_variable(&self, name: &OsStr, value: &OsStr) -> bool {
        self.kind().is_some()
            && is_withheld_variable(name, value)
            && !self.options.allowed_variables.iter().any(|allowed| allowed == name)
    }

    pub fn list_withheld_variables(&self) -> Vec<String> {
        let names = self.variables.iter().filter(|(name, value)| self.withholds_variable(name, value));
        names.map(|(name, _)| name.to_string_lossy().into_owned()).collect()
    }

    /// Lists the passwords that commands need, and that their output must not reveal: those in the URLs of proxies,
    /// databases and package indexes.
    pub fn list_masked_texts(&self, base_environment: Option<&[(OsString, OsString)]>) -> Vec<String> {
        if self.kind().is_none() {
            return Vec::new();
        }
        let mut passwords = self.get_policy().passwords.clone();
        for (name, value) in base_environment.unwrap_or(&self.variables) {
            if value.as_encoded_bytes().contains(&b'@') && !self.options.allowed_variables.contains(name) {
                let is_proxy = name.as_encoded_bytes().to_ascii_lowercase().ends_with(b"_proxy");
                passwords.extend(list_url_secrets(&value.to_string_lossy(), is_proxy));
            }
        }
        passwords
    }

    /// Returns a notice for the end of a command's output, if that shows what could be a denial by the sandbox.
    pub fn explain_denial(
        &self,
        stdout: &str,
        stderr: &str,
        has_failed: bool,
        working_directory: &Path,
    ) -> Option<String> {
        if !self.uses_kernel() {
            return None;
        }
        let policy = self.state.lock().policy.clone()?;
        let hint = hint::find_hint(&policy, &hint::CommandOutput { stdout, stderr, has_failed, working_directory })?;
        Some(format!("the restricted scope may be the cause: {hint}."))
    }

    /// With `--sandbox text`, rejects the first path of `list_paths` that exists and is not granted.
    pub fn check_command_paths(
        &self,
        scope: &Scope,
        working_directory: &Path,
        list_paths: impl FnOnce() -> Vec<PathBuf>,
    ) -> Result<(), Error> {
        // These name the child's own descriptors, and would resolve to those of the runtime.
        const OWN_STREAMS: [&str; 5] = ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
        if self.kind() != Some(SandboxKind::Text) {
            return Ok(());
        }
        let policy = self.refresh_policy();
        for path in list_paths() {
            let real_path = resolve_from(working_directory, &path, FinalSymlink::Follow, |_| ());
            let is_denied = real_path.is_ok_and(|real_path| real_path.exists() && !policy.can_list(&real_path));
            if is_denied && !OWN_STREAMS.iter().any(|stream| path.starts_with(stream)) {
                bail!(
                    OutOfScope,
                    "Command rejected: it names {}, which is outside the allowed directories ({}). The user can add a \
                     directory with --allow.",
                    path.display(),
                    scope.allowed_dirs().join(", ")
                );
            }
        }
        Ok(())
    }

    /// Call it after every command has exited.
    pub fn remove_private_directories(&self) {
        self.private_temp.remove_all();
    }
}

impl ReadPolicy for &'static Sandbox {
    fn can_read(&self, host_path: &Path) -> bool {
        self.refresh_policy().can_read_subtree(host_path)
    }

    fn can_list(&self, host_path: &Path) -> bool {
        self.refresh_policy().can_list(host_path)
    }

    fn to_host_path(&self, command_path: &Path) -> Option<PathBuf> {
        self.refresh_policy().to_host_path(command_path)
    }
}
