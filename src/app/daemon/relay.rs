//! The relay: connects to the workspace's daemon, starts it if necessary, and copies bytes between it and the standard
//! streams. It parses nothing. One thread copies in each direction.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::connection::exchange_hello;
use super::directory::{DaemonDirectory, compute_daemon_name};
use crate::app::cli::Mcp;
use crate::error::{Error, IoContext};
use crate::frontend::daemon::messages::DaemonRequest;
use crate::frontend::line_io::BlockingFile;
use crate::util::home::Home;
use crate::util::private_file::private_file_options;
use crate::{bail, sys};

/// A daemon can exit between `connect` and the handshake.
const MAX_ATTACH_ATTEMPTS: usize = 3;
const BUFFER_BYTES: usize = 64 << 10;

/// Returns a connection that carries MCP.
pub fn attach_to_daemon(args: &Mcp, workspace: &Path, home: &Home) -> Result<UnixStream, Error> {
    let directory = DaemonDirectory::open(home)?;
    let name = compute_daemon_name(&args.server_args, workspace, home)?;
    for _ in 0..MAX_ATTACH_ATTEMPTS {
        let lock = directory.lock()?;
        let token = directory.read_token()?;
        let mut stream = directory.connect(&name)?;
        if stream.is_none() {
            // The socket listens before the daemon exists, so a second relay finds it as soon as it has the lock.
            let listener = directory.bind(&name)?;
            stream = directory.connect(&name)?;
            spawn_daemon(listener, &directory.get_log_path(&name), workspace)?;
            directory.remove_old_logs();
        }
        drop(lock);
        let request = DaemonRequest::Attach {
            read_only: args.read_only,
            linger_seconds: args.get_linger_seconds(),
            environment: std::env::vars_os().collect(),
        };
        if let Some(stream) = stream
            && exchange_hello(&stream, token, request)?.is_some()
        {
            return Ok(stream);
        }
    }
    bail!(Io, "The daemon exited at start-up. Its log is {}.", directory.get_log_path(&name).display())
}

/// Runs this program again, with the same arguments.
fn spawn_daemon(listener: UnixListener, log_path: &Path, workspace: &Path) -> Result<(), Error> {
    let log = private_file_options().read(true).append(true).open(log_path).with_path_context("open", log_path)?;
    let mut workspace_argument = OsString::from("--daemon-workspace=");
    workspace_argument.push(workspace);
    // sshd waits for every process that inherits its pipes.
    sys::seal_inherited_descriptors();
    let spawned = std::env::current_exe().and_then(|program| {
        let mut command = Command::new(program);
        command.args(std::env::args_os().skip(1)).arg(workspace_argument);
        command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(log).spawn()
    });
    spawned.map(drop).map_err(|error| Error::from_spawn_error("start the daemon", error))
}

/// Returns when the daemon has closed the connection after the end of input, or when standard output is closed.
pub fn relay_streams(stream: UnixStream) -> Result<(), Error> {
    let convert_error = |error| Error::from_spawn_error("relay the standard streams", error);
    let stdin = BlockingFile::duplicate(io::stdin().as_fd()).map_err(convert_error)?;
    let stdout = BlockingFile::duplicate(io::stdout().as_fd()).map_err(convert_error)?;
    let shared = Arc::new((stream, AtomicBool::new(false)));
    let thread_shared = shared.clone();
    let relay_input = move || {
        let (stream, has_input_ended) = &*thread_shared;
        if copy_until_end(&stdin, stream).is_ok() {
            has_input_ended.store(true, Ordering::SeqCst);
            let _ = stream.shutdown(Shutdown::Write);
        }
    };
    thread::Builder::new().name("stdin".into()).spawn(relay_input).map_err(convert_error)?;
    let (stream, has_input_ended) = &*shared;
    if copy_until_end(stream, &stdout).is_ok() && !has_input_ended.load(Ordering::SeqCst) {
        bail!(Io, "The daemon has stopped. Start the server again.");
    }
    Ok(())
}

/// Treats a read error as the end of `reader`, so an error is always `writer`'s.
fn copy_until_end(mut reader: impl Read, mut writer: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(length @ 1..) = reader.read(&mut buffer) {
        writer.write_all(&buffer[..length])?;
    }
    Ok(())
}
