//! A temporary home directory and workspace for one test.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::wait_until;

pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

thread_local! {
    /// The roots of the environments that this test has created.
    static ROOTS: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
}

/// Whether the process of `proc_directory` runs in an environment of this test. A zombie does not.
pub(super) fn is_test_process(proc_directory: &Path) -> bool {
    let variables = String::from_utf8_lossy_owned(fs::read(proc_directory.join("environ")).unwrap_or_default());
    let working_directory = fs::read_link(proc_directory.join("cwd")).unwrap_or_default();
    let is_in_root = |root: &PathBuf| working_directory.starts_with(root) || variables.contains(root.to_str().unwrap());
    ROOTS.with_borrow(|roots| roots.iter().any(is_in_root))
}

/// A temporary home directory and workspace, and the settings with which the binary starts in them.
pub struct TestEnvironment {
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// A directory outside the restricted scope.
    pub outside: PathBuf,
    pub env_vars: BTreeMap<&'static str, OsString>,
    /// Shell code to run before the shell execs the binary, such as `ulimit -n 64`.
    pub shell_prelude: Option<String>,
    _temp_directory: TempDir,
}

impl TestEnvironment {
    pub fn new() -> Self {
        let mut parent = fs::canonicalize(env!("CARGO_TARGET_TMPDIR")).unwrap();
        // The sandbox gives commands these directories, so a test below one would have no path outside the scope.
        if parent.starts_with("/tmp") || parent.starts_with("/var/tmp") {
            let base =
                if rustix::process::geteuid().is_root() { "/var/lib".into() } else { std::env::home_dir().unwrap() };
            parent = base.join(".kiwi-runtime-tests");
            fs::create_dir_all(&parent).unwrap();
        }
        Self::new_in(&parent)
    }

    pub fn new_in(parent: &Path) -> Self {
        let directory = TempDir::new_in(parent).unwrap();
        let root = directory.path().canonicalize().unwrap();
        ROOTS.with_borrow_mut(|roots| roots.push(root.clone()));
        let [home, workspace, outside] = ["home", "work", "home/outside"].map(|name| root.join(name));
        for path in [&home.join(".kiwi"), &workspace, &outside] {
            fs::create_dir_all(path).unwrap();
        }
        let env_vars = [("HOME", home.as_os_str()), ("PATH", PATH.as_ref()), ("LANG", "C.UTF-8".as_ref())];
        let env_vars = env_vars.map(|(name, value)| (name, value.to_owned())).into();
        Self { root, home, workspace, outside, env_vars, shell_prelude: None, _temp_directory: directory }
    }

    /// `KIWI_TEST_BINARY` names another build to test, such as the static one.
    pub fn binary_path() -> PathBuf {
        std::env::var_os("KIWI_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_kiwi-runtime").into()).into()
    }

    /// Builds a command that runs the binary with exactly `arguments`, in the workspace.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command =
            Command::new(if self.shell_prelude.is_some() { "/bin/sh".into() } else { Self::binary_path() });
        if let Some(shell_prelude) = &self.shell_prelude {
            command.args(["-c", &format!("{shell_prelude}\nexec \"$0\" \"$@\"")]).arg(Self::binary_path());
        }
        command.args(arguments).current_dir(&self.workspace).env_clear().envs(&self.env_vars).stdin(Stdio::null());
        command
    }

    /// Builds a command for a subcommand that serves requests.
    pub fn build_server_command(&self, subcommand: &str, flags: &[&str]) -> Command {
        self.build_command(&[&[subcommand], flags].concat())
    }

    /// Writes a file below the workspace, or at an absolute path.
    pub fn write_file(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn write_file_with_mode(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> PathBuf {
        let path = self.write_file(name, content);
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        path
    }

    #[track_caller]
    pub fn read_file(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.workspace.join(name)).unwrap()
    }

    /// Waits until a command has written a whole line to this file.
    pub fn wait_for_line(&self, name: &str) -> String {
        wait_until(name, || fs::read_to_string(self.workspace.join(name)).ok().filter(|text| text.ends_with('\n')))
    }

    /// Returns the content of every file in the workspace by relative path. A symlink's content is its target.
    pub fn read_all_files(&self) -> BTreeMap<String, Vec<u8>> {
        let (mut files, mut pending) = (BTreeMap::new(), vec![self.workspace.clone()]);
        while let Some(path) = pending.pop() {
            let name = path.strip_prefix(&self.workspace).unwrap().to_string_lossy().into_owned();
            if let Ok(target) = path.read_link() {
                files.insert(name, target.into_os_string().into_encoded_bytes());
            } else if path.is_dir() {
                pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            } else {
                files.insert(name, fs::read(path).unwrap());
            }
        }
        files
    }
}
