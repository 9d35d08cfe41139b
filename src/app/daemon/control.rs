//! The subcommands `status` and `stop`.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::connection::exchange_hello;
use super::directory::{DaemonDirectory, compute_name_prefix};
use crate::error::Error;
use crate::frontend::daemon::messages::{DaemonRequest, DaemonResponse, DaemonStatus};
use crate::text::ansi::push_escaped;
use crate::util::format::format_count;
use crate::util::home::Home;
use crate::{bail, sys};

/// Exceeds the time that a daemon gives its children and the change in progress.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

/// Describes this user's daemons on this host, with their sessions.
pub fn describe_daemons(home: &Home) -> Result<String, Error> {
    let mut text = String::new();
    for (log_path, response) in query_daemons(home, "", || DaemonRequest::Status)? {
        match response {
            Ok(DaemonResponse::Status(status)) => append_status(&mut text, &status),
            Ok(_) => continue,
            Err(error) => append_line(&mut text, &error.message),
        }
        append_line(&mut text, &format!("  log: {log_path}"));
    }
    Ok(if text.is_empty() { "No daemon is running.\n".into() } else { text })
}

/// Stops the daemons of `workspace`, and waits until they and their children have exited.
pub fn stop_daemons(workspace: &Path, home: &Home) -> Result<String, Error> {
    let mut text = String::new();
    let deadline = Instant::now() + EXIT_TIMEOUT;
    for (_, response) in query_daemons(home, &compute_name_prefix(workspace), || DaemonRequest::Stop)? {
        let DaemonResponse::Stopping { pid } = response? else { continue };
        while Pid::from_raw(pid.cast_signed()).and_then(sys::procfs::read_process_info).is_some() {
            if Instant::now() >= deadline {
                bail!(TimedOut, "The daemon with pid {pid} has not exited within {EXIT_TIMEOUT:?}.");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = writeln!(text, "Stopped the daemon with pid {pid}.");
    }
    Ok(if text.is_empty() { format!("No daemon is running for {}.\n", workspace.display()) } else { text })
}

type QueryResult = (String, Result<DaemonResponse, Error>);

/// Sends a request to each live daemon whose name starts with `prefix`. Returns its log's path and its response.
fn query_daemons(home: &Home, prefix: &str, create_request: fn() -> DaemonRequest) -> Result<Vec<QueryResult>, Error> {
    let mut results = Vec::new();
    if !DaemonDirectory::get_path(home).is_some_and(|path| path.exists()) {
        return Ok(results);
    }
    let directory = DaemonDirectory::open(home)?;
    for name in directory.list_daemon_names() {
        if name.starts_with(prefix)
            && let Some(stream) = directory.connect(&name)?
            && let Some(response) = exchange_hello(&stream, directory.read_token()?, create_request()).transpose()
        {
            results.push((directory.get_log_path(&name).display().to_string(), response));
        }
    }
    Ok(results)
}

fn append_status(text: &mut String, status: &DaemonStatus) {
    let DaemonStatus { pid, version, workspace, .. } = status;
    let scope = if status.is_restricted { "restricted" } else { "full" };
    let clients = format_count(status.client_count, "client");
    append_line(text, &format!("{workspace}: pid {pid}, version {version}, {scope} scope, {clients}"));
    for session in &status.sessions {
        append_line(text, &format!("  {session}"));
    }
}

/// Session names and commands come from an agent, and must not control the user's terminal.
fn append_line(text: &mut String, line: &str) {
    push_escaped(text, line.chars());
    text.push('\n');
}
