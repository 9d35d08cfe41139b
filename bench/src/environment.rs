//! The temporary directories in which a runtime is started.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Result;

/// Creates a directory in `TMPDIR` or `/var/tmp`. `/tmp` is often a tmpfs, where `fsync` is free.
pub fn create_temp_directory() -> io::Result<TempDir> {
    let parent = std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
    TempDir::with_prefix_in("kiwi-bench-", fs::canonicalize(parent)?)
}

/// Makes a program path absolute, so that it is valid in the workspace. A bare name is looked up in `PATH`.
pub fn resolve_program_path(name: &str) -> io::Result<String> {
    let is_path = name.contains('/') || Path::new(name).is_file();
    Ok(if is_path { std::path::absolute(name)?.to_string_lossy().into() } else { name.into() })
}

pub fn write_file(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> io::Result<()> {
    if let Some(parent) = path.as_ref().parent() {
        fs::create_dir_all(parent)?;
    }
    fs::write(path, content)
}

/// The home directory of one runtime, which also contains its `TMPDIR` and its log.
pub struct TempHome(TempDir);

impl TempHome {
    pub fn new() -> io::Result<Self> {
        let home = Self(create_temp_directory()?);
        for name in [".kiwi", "tmp"] {
            fs::create_dir(home.path(name))?;
        }
        Ok(home)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn build_command(&self, program: &[String], workspace: &Path) -> io::Result<Command> {
        let (mut command, log) = (Command::new(&program[0]), File::create(self.path("log"))?);
        command.args(&program[1..]).current_dir(workspace).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        command.env_clear().env("HOME", self.0.path()).env("TMPDIR", self.path("tmp"));
        command.envs([("PATH", "/usr/local/bin:/usr/bin:/bin"), ("LANG", "C.UTF-8"), ("TERM", "xterm")]);
        Ok(command)
    }

    /// Opens a checkpoint, as the terminal UI does for a prompt. Returns the message that makes its run current.
    pub fn open_checkpoint(&self) -> Result<Value> {
        let entry = json!({"id": 1, "datetime": "2027-01-01T00:00:00+00:00", "user_prompt": "edit", "files": []});
        write_file(
            self.path(".kiwi/runs/run/rewind.json"),
            json!({"schema_version": 1, "entries": [entry]}).to_string(),
        )?;
        write_file(self.path(".kiwi/runs/run/active_checkpoint.json"), json!({"entry_id": 1}).to_string())?;
        Ok(json!({"type": "paired", "consumer_id": "run", "action_run_name": "bench"}))
    }
}
