//! Runs a one-off command, on a thread of the command pool.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::CommandServices;
use super::capture::{create_excerpt_pair, get_excerpt_limit};
use super::environment::{CommandEnvironment, get_interpreter};
use super::hooks::RunningCommand;
use super::pipes::{OutputPipe, drain_pipes, read_ready_pipes};
use super::preflight::{check_command_text, reject_non_terminating_command};
use super::sinks::{OutputSink, RawSink, RenderingSink};
use crate::bail;
use crate::error::{Error, ErrorDetail, ErrorKind, IoContext};
use crate::process::tree::{KILL, signal_session};
use crate::process::{ExitWatcher, SpawnOptions, Spawner, Streams, spawn};
use crate::protocol::commands::{Command, CommandResult, append_line};
use crate::workspace::RequestContext;

/// The exit code of a command that timed out or did not start.
const NO_EXIT_CODE: i32 = -1;

/// The result of [`run_rendered_command`].
pub struct RenderedResult {
    pub result: CommandResult,
    /// Why the command has no exit status of its own.
    pub error: Option<Error>,
    pub notices: Vec<String>,
}

struct Completion {
    exit_code: Result<i32, Error>,
    working_directory: PathBuf,
    notices: Vec<String>,
}

/// Returns both ends of each stream, unmodified except for the masking of every `env` value.
pub fn run_command(
    request: Command,
    context: &RequestContext,
    spawner: &'static Spawner,
    services: &'static CommandServices,
) -> Result<CommandResult, Error> {
    let mut environment = CommandEnvironment::from_credentials(&request.env, &context.metadata, spawner.sandbox);
    let [mut stdout, mut stderr] = [RawSink::default(), RawSink::default()];
    let mut completion = execute(&request, &mut environment, [&mut stdout, &mut stderr], context, spawner, services)?;
    let [stdout, mut stderr] = [stdout, stderr].map(|sink| environment.redactor.mask_across_colors(sink.into_text()));
    completion.explain_denial(&stdout, &stderr, spawner);
    for notice in completion.notices {
        append_line(&mut stderr, &format!("[kiwi-runtime: {notice}]\n"));
    }
    match completion.exit_code {
        Ok(exit_code) => Ok(CommandResult { stdout, stderr, exit_code }),
        Err(error) => Err(error.with_detail(ErrorDetail::CommandOutput { stdout, stderr })),
    }
}

/// Returns short excerpts of the streams as plain text, which name files with the whole output. Masks only credentials.
pub fn run_rendered_command(
    request: Command,
    context: &RequestContext,
    spawner: &'static Spawner,
    services: &'static CommandServices,
) -> Result<RenderedResult, Error> {
    let mut environment = CommandEnvironment::from_variables(&request.env, &context.metadata, spawner.sandbox)?;
    let [mut stdout, mut stderr] = [(); 2].map(|()| RenderingSink::new(&services.output_store, &environment.redactor));
    let mut completion = execute(&request, &mut environment, [&mut stdout, &mut stderr], context, spawner, services)?;
    let exit_code = *completion.exit_code.as_ref().unwrap_or(&NO_EXIT_CODE);
    let [stdout, stderr] =
        create_excerpt_pair(stdout.into_capture(), stderr.into_capture(), get_excerpt_limit(exit_code != 0));
    completion.explain_denial(&stdout, &stderr, spawner);
    let result = CommandResult { stdout, stderr, exit_code };
    Ok(RenderedResult { result, error: completion.exit_code.err(), notices: completion.notices })
}

/// Fails if the command is rejected or cancelled.
fn execute(
    request: &Command,
    environment: &mut CommandEnvironment<'_>,
    sinks: [&mut dyn OutputSink; 2],
    context: &RequestContext,
    spawner: &'static Spawner,
    services: &'static CommandServices,
) -> Result<Completion, Error> {
    log::info!("$ {}", request.command);
    let working_directory = resolve_working_directory(request, context)?;
    reject_non_terminating_command(&request.command)?;
    check_command_text(spawner, &request.command, &working_directory)?;
    environment.disable_editors();
    let masked_command = environment.redactor.mask(&request.command);
    let running = RunningCommand::begin(services, spawner, &masked_command, &context.metadata);
    let exit_code = spawn_and_wait(request, environment, &working_directory, sinks, context, spawner);
    let notices = running.finish();
    if exit_code.is_err() {
        context.cancel.check()?;
    }
    Ok(Completion { exit_code, working_directory, notices })
}

fn resolve_working_directory(request: &Command, context: &RequestContext) -> Result<PathBuf, Error> {
    let Some(cwd) = request.cwd.as_deref().filter(|cwd| !cwd.is_empty()) else {
        return Ok(context.scope.workspace().to_owned());
    };
    let checked_path = context.scope.check(cwd).map_err(|error| error.with_prefix("Invalid `cwd`."))?;
    let path: &Path = checked_path.as_ref();
    if !path.metadata().with_path_context("use `cwd`", path)?.is_dir() {
        bail!("`cwd` is {}, which is not a directory.", path.display());
    }
    Ok(path.to_owned())
}

/// Fails if the command does not start, or is killed at its timeout or on cancellation.
fn spawn_and_wait(
    request: &Command,
    environment: &CommandEnvironment<'_>,
    working_directory: &Path,
    [stdout_sink, stderr_sink]: [&mut dyn OutputSink; 2],
    context: &RequestContext,
    spawner: &Spawner,
) -> Result<i32, Error> {
    let convert_error = |error: io::Error| Error::io("start the command", error);
    let (stdout, stdout_writer) = OutputPipe::open(&environment.redactor, stdout_sink).map_err(convert_error)?;
    let (stderr, stderr_writer) = OutputPipe::open(&environment.redactor, stderr_sink).map_err(convert_error)?;
    let exit = ExitWatcher::new().map_err(convert_error)?;
    let options = SpawnOptions {
        interpreter: &get_interpreter(),
        script: &request.command,
        working_directory,
        base_environment: environment.base,
        variables: &environment.list_variables(),
        streams: Streams::Pipes { stdout: stdout_writer.as_fd(), stderr: stderr_writer.as_fd() },
        private_directory: None,
    };
    let pid = spawn(spawner, &options, exit.reporter())?;
    drop((stdout_writer, stderr_writer));
    let waker = exit.clone();
    context.cancel.on_cancel(move || waker.wake());

    let mut pipes = [stdout, stderr];
    let deadline = Instant::now() + request.timeout();
    while exit.code().is_none() && !context.cancel.is_cancelled() && Instant::now() < deadline {
        read_ready_pipes(&mut pipes, Some(&exit), deadline.saturating_duration_since(Instant::now()));
    }
    let exit_code = exit.code();
    if exit_code.is_none() {
        signal_session(pid, KILL);
    }
    drain_pipes(pipes, spawner.processes);
    exit_code.ok_or_else(|| {
        let seconds = request.timeout().as_secs_f64();
        let message =
            format!("The command timed out after {seconds} s, and was killed. Raise timeout_sec if it needs longer.");
        Error::from_kind(ErrorKind::TimedOut, message)
    })
}

impl Completion {
    /// Adds a notice if the output suggests that the sandbox denied an access.
    fn explain_denial(&mut self, stdout: &str, stderr: &str, spawner: &Spawner) {
        let has_failed = !matches!(self.exit_code, Ok(0));
        self.notices.extend(spawner.sandbox.explain_denial(stdout, stderr, has_failed, &self.working_directory));
    }
}
