//! The one place where a command's process starts. Runs on the calling pool thread.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::process::Pid;

use super::Spawner;
use super::manager::Child;
use super::spawner_process::client::SpawnerClient;
use crate::bail;
use crate::error::Error;
use crate::sandbox::environment::get_variable;
use crate::sandbox::policy::FilesystemPolicy;
use crate::sys::{self, Exec, Program};

pub const POSIX_SHELL: &[&str] = &["/bin/sh", "-c", "--"];

/// The kernel limits one argument to 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 100 << 10;
/// Runs a longer script, which is passed as standard input.
const RUN_FROM_INPUT: &str = r#"eval "exec </dev/null; $(command -p cat)""#;

pub struct SpawnOptions<'a> {
    /// The arguments before `script`, such as [`POSIX_SHELL`]. The first is an absolute path.
    pub interpreter: &'a [&'a str],
    pub script: &'a str,
    pub working_directory: &'a Path,
    /// Replaces the runtime's own environment. In restricted scope, its credentials are withheld in the same way.
    pub base_environment: Option<&'a [(OsString, OsString)]>,
    /// These override the base environment, and are never withheld.
    pub variables: &'a [(&'a str, &'a OsStr)],
    pub streams: Streams<'a>,
    /// A directory of the runtime's that the child may read.
    pub private_directory: Option<&'a Path>,
}

#[derive(Clone, Copy)]
pub enum Streams<'a> {
    Pipes { stdout: BorrowedFd<'a>, stderr: BorrowedFd<'a> },
    Terminal(BorrowedFd<'a>),
}

/// Starts a child in a new session, confined as the scope requires, and returns its pid on the host. The reaper thread
/// calls `on_exit` with the exit status, or the negated signal number.
///
/// Call [`Spawner::begin_command`] first, unless the child is a session's shell.
pub fn spawn(
    spawner: &Spawner,
    options: &SpawnOptions<'_>,
    on_exit: impl FnOnce(i32) + Send + 'static,
) -> Result<Pid, Error> {
    if options.script.contains('\0') {
        bail!("`command` contains a NUL character, which a shell cannot receive. Remove it.");
    }
    let convert_error = |error| {
        let action = format_args!("start {} in {}", options.interpreter[0], options.working_directory.display());
        Error::from_spawn_error(action, error)
    };
    let has_terminal = matches!(options.streams, Streams::Terminal(_));
    let _shell_start = has_terminal.then(|| spawner.begin_command());
    let is_script_in_input = options.script.len() > MAX_ARGUMENT_BYTES && !has_terminal;
    let input;
    let stdio = match options.streams {
        Streams::Terminal(terminal) => [terminal; 3],
        Streams::Pipes { stdout, stderr } => {
            let opened =
                if is_script_in_input { write_script_file(spawner, options.script) } else { File::open("/dev/null") };
            input = opened.map_err(convert_error)?;
            [input.as_fd(), stdout, stderr]
        }
    };
    let script = if is_script_in_input { RUN_FROM_INPUT } else { options.script };
    let client = spawner.processes.connect_spawner()?;
    let start = || -> io::Result<(i32, Pid)> {
        let Some(client) = &client else {
            let program = build_program(spawner, options, script, &[])?;
            let oom_adjustment = spawner.processes.oom_adjustment.as_ref();
            let pid = sys::spawn(&Exec { program: &program, stdio, landlock_ruleset: None, oom_adjustment })?;
            return Ok((pid.as_raw_pid(), pid));
        };
        let policy = client.enforce_policy(|| spawner.sandbox.get_policy(), options.private_directory)?;
        let base_environment = options.base_environment.unwrap_or(spawner.sandbox.own_variables());
        let sandbox_variables = list_sandbox_variables(spawner, client, &policy, base_environment);
        let program = build_program(spawner, options, script, &sandbox_variables)?;
        client.spawn(&policy, program, stdio, options.private_directory)
    };
    spawner.processes.register_child(|| {
        let (pid, host_pid) = start().map_err(convert_error)?;
        Ok((pid, Child { host_pid, has_terminal, on_exit: Box::new(on_exit) }))
    })
}

/// Lists the variables that replace those of `base_environment` for a confined child.
fn list_sandbox_variables(
    spawner: &Spawner,
    client: &SpawnerClient,
    policy: &FilesystemPolicy,
    base_environment: &[(OsString, OsString)],
) -> Vec<(&'static str, OsString)> {
    let mut variables = policy.variables.clone();
    let temp_directory = get_variable(base_environment, "TMPDIR").unwrap_or("/tmp".as_ref());
    if !policy.is_writable_directory(temp_directory.as_ref()) {
        let writable =
            ["/tmp", "/var/tmp", "/dev/shm"].into_iter().find(|path| policy.is_writable_directory(path.as_ref()));
        variables.extend(writable.map(|path| ("TMPDIR", path.into())));
    }
    if let Some(agent_path) = spawner.sandbox.find_agent_socket(base_environment) {
        let is_spelled_differently = get_variable(base_environment, "SSH_AUTH_SOCK")
            != get_variable(spawner.sandbox.own_variables(), "SSH_AUTH_SOCK");
        match client.relay_agent(policy, &agent_path) {
            Ok(Some(relay_path)) => variables.push(("SSH_AUTH_SOCK", relay_path.into())),
            // The mount view has only the symlinks of the runtime's own spelling.
            Ok(None) if is_spelled_differently => variables.push(("SSH_AUTH_SOCK", agent_path.into())),
            Ok(None) => {}
            Err(error) => log::warn!("Commands cannot use the ssh agent at {}: {error}.", agent_path.display()),
        }
    }
    variables
}

fn build_program(
    spawner: &Spawner,
    options: &SpawnOptions<'_>,
    script: &str,
    sandbox_variables: &[(&str, OsString)],
) -> io::Result<Program> {
    let mut overrides = options.variables.to_vec();
    for (name, value) in sandbox_variables {
        if !options.variables.iter().any(|(given_name, _)| given_name == name) {
            overrides.push((name, value));
        }
    }
    let encode = |name: &OsStr, value: &OsStr| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat());
    let mut environment = Vec::new();
    for (name, value) in options.base_environment.unwrap_or(spawner.sandbox.own_variables()) {
        if !spawner.sandbox.withholds_variable(name, value)
            && !overrides.iter().any(|(overridden, _)| name == overridden)
        {
            environment.extend(encode(name, value));
        }
    }
    for (name, value) in overrides {
        environment.push(encode(name.as_ref(), value)?);
    }
    let arguments = options.interpreter.iter().copied().chain([script]);
    Ok(Program {
        arguments: arguments.map(CString::new).collect::<Result<_, _>>()?,
        environment,
        working_directory: CString::new(options.working_directory.as_os_str().as_bytes())?,
        has_terminal: matches!(options.streams, Streams::Terminal(_)),
    })
}

fn write_script_file(spawner: &Spawner, script: &str) -> io::Result<File> {
    let mut file = spawner.temp_directory.create_unnamed_file()?;
    file.write_all(script.as_bytes())?;
    file.rewind()?;
    Ok(file)
}
