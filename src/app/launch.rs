//! `launch`: runs the terminal UI so that it starts this binary in place of its own runtime. Runs on the main thread.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::parser::ValueSource;
use clap::{Args, CommandFactory};

use super::bootstrap::create_sandbox;
use super::cli::{Cli, Launch, ServerArgs};
use super::doctor::try_mechanisms;
use crate::bail;
use crate::error::{Error, IoContext};
use crate::protocol::handshake::ScopeMode;
use crate::sandbox::SandboxKind;
use crate::util::home::Home;
use crate::util::private_file::{Flush, create_private_directory, replace_private_file};

const HOOK: &str = include_str!("sitecustomize.py");

/// Replaces this process with the UI, so it returns only an error.
pub fn launch(mut args: Launch, workspace: &Path, home: &Home) -> Result<(), Error> {
    let options = list_server_options()?;
    // The UI has its own `--scope`, which it passes to the runtime.
    let ui_arguments = args.command.join(OsStr::new("="));
    let has_own_scope = options.iter().any(|option| option.as_encoded_bytes().starts_with(b"--scope="));
    if !has_own_scope && ui_arguments.to_string_lossy().contains("=--scope=full") {
        args.server_args.scope = ScopeMode::Full;
    }
    check_startup(&args.server_args, workspace, home)?;

    let mut search_path = install_hook(home)?;
    let program = &args.command[0];
    let mut command = Command::new(program);
    if let Some(user_path) = std::env::var_os("PYTHONPATH") {
        if !user_path.is_empty() {
            search_path.extend([":".as_ref(), user_path.as_os_str()]);
        }
        command.env("KIWI_LAUNCH_PYTHONPATH", user_path);
    }
    for (index, option) in options.iter().enumerate() {
        command.env(format!("KIWI_LAUNCH_OPTION_{index}"), option);
    }
    let binary = std::env::current_exe().map_err(|error| Error::io("find the path of this executable", error))?;
    command.args(&args.command[1..]).current_dir(workspace);
    command.env("PYTHONPATH", search_path).env("KIWI_LAUNCH_BINARY", binary);
    Err(command.exec()).with_path_context("run", program)
}

/// Reports what would stop the runtime, or make it reject commands. The UI would only show that it did not connect.
fn check_startup(args: &ServerArgs, workspace: &Path, home: &Home) -> Result<(), Error> {
    let (_, sandbox) = create_sandbox(args, workspace.to_owned(), None, home)?;
    if sandbox.uses_kernel() {
        match try_mechanisms(args.sandbox).and_then(|mechanisms| args.sandbox.check_mechanisms(&mechanisms)) {
            Err(error) if args.sandbox == SandboxKind::Auto => {
                eprintln!("kiwi-runtime: Commands will be rejected. {error}")
            }
            result => result?,
        }
    }
    Ok(())
}

/// Returns the serving options on the command line, each as `--name=value`, with absolute paths.
fn list_server_options() -> Result<Vec<OsString>, Error> {
    let matches = Cli::command().get_matches_from(Cli::list_process_arguments());
    let Some(matches) = matches.subcommand_matches("launch") else { return Ok(Vec::new()) };
    let mut options = Vec::new();
    for argument in ServerArgs::augment_args(clap::Command::new("")).get_arguments() {
        let (id, name) = (argument.get_id().as_str(), argument.get_long().unwrap_or_default());
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if !argument.get_action().takes_values() {
            options.push(format!("--{name}").into());
            continue;
        }
        let is_path = matches.try_get_many::<PathBuf>(id).is_ok();
        for value in matches.get_raw(id).into_iter().flatten() {
            let mut option = OsString::from(format!("--{name}="));
            match is_path && !Path::new(value).starts_with("~") {
                true => option.push(std::path::absolute(value).with_path_context("use", value)?),
                false => option.push(value),
            }
            options.push(option);
        }
    }
    Ok(options)
}

/// Writes the hook, and returns its directory as an element of `PYTHONPATH`.
fn install_hook(home: &Home) -> Result<OsString, Error> {
    // The UI runs the hook, so it must be where no confined command can write.
    let Some(directory) = home.kiwi.as_ref().map(|kiwi| kiwi.join("tmp/launch")) else {
        bail!(NotFound, "The terminal UI needs a home directory. Set HOME.");
    };
    let hook_path = directory.join("sitecustomize.py");
    if !std::fs::read(&hook_path).is_ok_and(|content| content == HOOK.as_bytes()) {
        create_private_directory(&directory)
            .and_then(|()| replace_private_file(&hook_path, HOOK.as_bytes(), Flush::No))
            .with_path_context("write", &hook_path)?;
    }
    let Ok(search_path) = std::env::join_paths([&directory]) else {
        bail!("{} contains a colon, so it cannot be on PYTHONPATH. Set KIWI_HOME_DIR.", directory.display());
    };
    Ok(search_path)
}
