//! The processes behind `mcp --linger`: the relay, the daemon that it starts, and the subcommands that control daemons.

mod connection;
pub mod control;
mod directory;
pub mod relay;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::Duration;

use self::directory::{DaemonDirectory, compute_daemon_name};
use super::Fatal;
use super::bootstrap::{ServerBootstrap, convert_start_error};
use super::cli::Mcp;
use crate::frontend::daemon::DaemonListener;
use crate::logging::Destination;
use crate::util::home::Home;

/// Runs the daemon. The relay has passed the listening socket as standard input, and the log as standard error.
pub fn serve_daemon(args: &Mcp, workspace: PathBuf, home: &Home) -> Result<(), Fatal> {
    // In its own session, the daemon gets no SIGHUP from the relay's terminal or process group.
    rustix::process::setsid().map_err(|errno| convert_start_error(errno.into()))?;
    let directory = DaemonDirectory::open(home)?;
    let token = directory.read_token()?;
    let name = compute_daemon_name(&args.server_args, &workspace, home)?;
    let socket = take_listening_socket().map_err(convert_start_error)?;
    let bootstrap = ServerBootstrap::start(&args.server_args, workspace, None, home, Destination::BoundedStderr)?;
    // While this duplicate is open, no relay takes the socket file for a stale one and replaces it.
    let socket_guard = socket.try_clone().map_err(convert_start_error)?;
    let linger = Duration::from_secs(args.get_linger_seconds().into());
    let listener = DaemonListener::new(socket, token, args.get_options(), linger, &bootstrap.poller)
        .map_err(convert_start_error)?;
    bootstrap.serve(|mut event_loop| {
        event_loop.set_listener(Box::new(listener));
        let result = event_loop.run();
        directory.remove_socket(&name);
        drop(socket_guard);
        result
    })
}

/// Moves the socket off standard input, so that no helper process inherits it.
fn take_listening_socket() -> io::Result<UnixListener> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(socket.into())
}
