//! `--worktree`: creates or reuses a git worktree as the workspace, and removes a new one if startup fails. Runs git
//! unsandboxed, on the main thread.

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::bail;
use crate::error::{Error, IoContext};
use crate::util::clock::local_now;
use crate::util::ids::{encode_hex, random_bytes};

const WORKTREES_DIRECTORY: &str = ".kiwi/worktrees";
const ORIGIN_HEAD: &str = "refs/remotes/origin/HEAD";
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Worktree {
    /// The canonical path.
    pub path: PathBuf,
    /// `None` if the worktree existed already.
    rollback: Option<Rollback>,
}

/// What this process created for a worktree.
struct Rollback {
    repository: PathBuf,
    /// `None` if the branch existed already.
    new_branch: Option<String>,
    /// The directories that did not exist, innermost first.
    new_directories: Vec<PathBuf>,
    /// The output of [`read_status`] directly after the checkout.
    initial_status: Vec<u8>,
}

impl Worktree {
    /// Opens or creates the worktree `name` of the repository that contains `start_directory`.
    pub fn open(start_directory: &Path, name: Option<&str>) -> Result<Self, Error> {
        let name = name.map_or_else(generate_name, str::to_owned);
        let git = Git(start_directory);
        let checkout = git.query_path(&["rev-parse", "--show-toplevel"]).map_err(|error| {
            error.with_prefix(format_args!("--worktree needs a git repository at {}.", start_directory.display()))
        })?;
        let branch_ref = format!("refs/heads/{name}");
        // A valid branch name has no `..` and no leading slash, so the path stays inside the directory.
        if name.starts_with('-') || name == "HEAD" || git.run(&["check-ref-format", &branch_ref]).is_err() {
            bail!("Invalid worktree name {name:?}: it must be a valid branch name.");
        }
        let common_directory = git.get_common_directory()?;
        // When started inside another worktree, the repository is still the main checkout.
        let repository = common_directory.parent().filter(|_| common_directory.ends_with(".git")).unwrap_or(&checkout);
        let path = repository.join(WORKTREES_DIRECTORY).join(&name);
        for ancestor in path.ancestors().take_while(|ancestor| *ancestor != repository) {
            if ancestor.is_symlink() {
                bail!(
                    "{} is a symbolic link, which would put the worktree outside {WORKTREES_DIRECTORY}.",
                    ancestor.display()
                );
            }
        }
        if path.exists() {
            check_reusable(&path, &common_directory, &branch_ref)?;
            return Ok(Self { path, rollback: None });
        }
        let rollback = create_worktree(&git, repository, &path, &name)?;
        add_exclude_rule(&common_directory);
        Ok(Self { path, rollback: Some(rollback) })
    }

    /// Removes the worktree and its branch if this process created them, and nothing in them has changed since.
    pub fn remove_if_unused(self) {
        if let Some(rollback) = self.rollback
            && !rollback.initial_status.is_empty()
            && rollback.initial_status == read_status(&self.path)
        {
            rollback.apply(&self.path);
        }
    }
}

impl Rollback {
    fn apply(&self, path: &Path) {
        let git = Git(&self.repository);
        if path.exists() {
            git.read_stdout(&["worktree".as_ref(), "remove".as_ref(), "--force".as_ref(), path.as_os_str()]);
        }
        // Git does not delete a branch that is still checked out.
        if let Some(branch) = &self.new_branch {
            git.read_stdout(&["branch", "-D", branch]);
        }
        for directory in &self.new_directories {
            let _ = fs::remove_dir(directory);
        }
    }
}

fn create_worktree(git: &Git<'_>, repository: &Path, path: &Path, name: &str) -> Result<Rollback, Error> {
    // A worktree whose directory was deleted manually is still registered.
    let _ = git.run(&["worktree".as_ref(), "remove".as_ref(), path.as_os_str()]);
    let (options, start_point) = git.select_start_point(name)?;
    let mut rollback = Rollback {
        repository: repository.into(),
        new_branch: (!git.has_commit(&format!("refs/heads/{name}"))).then(|| name.into()),
        new_directories: path.ancestors().take_while(|directory| !directory.exists()).map(Into::into).collect(),
        initial_status: Vec::new(),
    };
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent).with_path_context("create", parent)?;
    }
    // This fails if a concurrent start created the directory, so a rollback never removes another process's worktree.
    fs::create_dir(path).with_path_context("create", path)?;
    let mut arguments: Vec<_> = ["worktree", "add"].into_iter().chain(options).map(OsStr::new).collect();
    arguments.extend([path.as_os_str(), start_point.as_ref()]);
    if let Err(error) = git.run(&arguments) {
        // Git leaves the branch after a failed checkout, and also the worktree after a failed hook.
        rollback.apply(path);
        return Err(error.with_prefix(format_args!("Cannot create the worktree {name}.")));
    }
    rollback.initial_status = read_status(path);
    Ok(rollback)
}

/// Returns a listing of the branch, its commit, and every modified, untracked or ignored file. Empty on failure.
fn read_status(worktree: &Path) -> Vec<u8> {
    let arguments = ["status", "--porcelain=v2", "--branch", "--ignored", "--untracked-files=all"];
    Git(worktree).read_stdout(&arguments)
}

fn generate_name() -> String {
    format!("kiwi-{}-{}", local_now().strftime("%m%d"), encode_hex(&random_bytes::<3>()))
}

fn check_reusable(path: &Path, common_directory: &Path, branch_ref: &str) -> Result<(), Error> {
    let git = Git(path);
    let is_registered = git.query_path(&["rev-parse", "--show-toplevel"]).is_ok_and(|top_level| top_level == path)
        && git.get_common_directory().is_ok_and(|directory| directory == common_directory);
    let path = path.display();
    if !is_registered {
        bail!(Conflict, "{path} exists, but is not a worktree of this repository. Move it, or choose another name.");
    }
    let head_ref =
        git.run(&["symbolic-ref", "-q", "HEAD"]).map_or("a detached HEAD".into(), String::from_utf8_lossy_owned);
    if head_ref != branch_ref {
        let [actual, expected] = [head_ref.as_str(), branch_ref].map(|name| name.trim_start_matches("refs/heads/"));
        bail!(
            Conflict,
            "The worktree {path} is on {actual}, not on the branch {expected}. Switch it back, or choose another name."
        );
    }
    Ok(())
}

/// Prevents `git add -A` in the main checkout from adding the worktree as an embedded repository.
fn add_exclude_rule(common_directory: &Path) {
    let path = common_directory.join("info/exclude");
    let rule = format!("/{WORKTREES_DIRECTORY}/");
    if String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).lines().any(|line| line == rule) {
        return;
    }
    let _ = fs::create_dir_all(common_directory.join("info"));
    if let Ok(mut file) = fs::File::options().create(true).append(true).open(path) {
        let _ = writeln!(file, "\n{rule}");
    }
}

/// Runs git in a directory.
struct Git<'a>(&'a Path);

impl Git<'_> {
    /// Returns the `git worktree add` options and the start point for the branch `name`.
    fn select_start_point<'n>(&self, name: &'n str) -> Result<(Vec<&'n str>, String), Error> {
        let local_ref = format!("refs/heads/{name}");
        if self.has_commit(&local_ref) {
            if let Some(checkout) = self.find_checkout(&local_ref) {
                bail!(
                    Conflict,
                    "The branch {name} is already checked out in {checkout}. Start there, or choose another name."
                );
            }
            return Ok((Vec::new(), name.into()));
        }
        let remote_ref = format!("refs/remotes/origin/{name}");
        let has_fetched = !self.has_commit(&remote_ref) && self.fetch_origin();
        if self.has_commit(&remote_ref) {
            return Ok((vec!["--track", "-b", name], remote_ref));
        }
        let start_point = if has_fetched && self.has_commit(ORIGIN_HEAD) { ORIGIN_HEAD } else { "HEAD" };
        if !self.has_commit(start_point) {
            bail!("The repository has no commit from which to create a worktree. Commit something first.");
        }
        Ok((vec!["--no-track", "-b", name], start_point.into()))
    }

    fn has_commit(&self, reference: &str) -> bool {
        self.run(&["rev-parse", "-q", "--verify", &format!("{reference}^{{commit}}")]).is_ok()
    }

    /// Returns the path of the worktree in which `branch_ref` is checked out.
    fn find_checkout(&self, branch_ref: &str) -> Option<String> {
        let listing = String::from_utf8_lossy_owned(self.run(&["worktree", "list", "--porcelain"]).ok()?);
        for entry in listing.split("\n\n") {
            if entry.lines().any(|line| line.strip_prefix("branch ") == Some(branch_ref)) {
                return Some(entry.lines().next()?.strip_prefix("worktree ")?.to_owned());
            }
        }
        None
    }

    /// Returns whether the fetch succeeded within [`FETCH_TIMEOUT`].
    fn fetch_origin(&self) -> bool {
        let mut command = self.build_command(&["fetch", "--quiet", "origin"]);
        command.env("GIT_TERMINAL_PROMPT", "0").stdout(Stdio::null()).stderr(Stdio::null());
        let Ok(mut child) = command.spawn() else { return false };
        let deadline = Instant::now() + FETCH_TIMEOUT;
        while matches!(child.try_wait(), Ok(None)) {
            if Instant::now() >= deadline {
                // SIGTERM lets git remove its lock files.
                let _ = rustix::process::kill_process(Pid::from_child(&child), Signal::TERM);
                return false;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        child.wait().is_ok_and(|status| status.success())
    }

    fn get_common_directory(&self) -> Result<PathBuf, Error> {
        self.query_path(&["rev-parse", "--git-common-dir"])
    }

    /// Runs a command that prints a path, and returns that path in canonical form.
    fn query_path(&self, arguments: &[&str]) -> Result<PathBuf, Error> {
        let path = self.0.join(OsStr::from_bytes(&self.run(arguments)?));
        path.canonicalize().with_path_context("resolve", &path)
    }

    /// Returns stdout without its final newline, or an error with stderr.
    fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>, Error> {
        let mut output = self.build_command(arguments).output().with_path_context("run", "git")?;
        if !output.status.success() {
            bail!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
        output.stdout.pop_if(|last| *last == b'\n');
        Ok(output.stdout)
    }

    /// Like [`Git::run`], but ignores the exit status, which the reaper thread consumes once it has started.
    fn read_stdout(&self, arguments: &[impl AsRef<OsStr>]) -> Vec<u8> {
        let mut output = Vec::new();
        if let Ok(mut child) = self.build_command(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn() {
            if let Some(stdout) = &mut child.stdout {
                let _ = stdout.read_to_end(&mut output);
            }
            let _ = child.wait();
        }
        output
    }

    fn build_command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new("git");
        command.args(arguments).current_dir(self.0).stdin(Stdio::null()).env_remove("KIWI_AUTH_TOKEN");
        command
    }
}
