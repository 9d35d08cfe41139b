//! The client's side of the handshake with a daemon.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::bail;
use crate::error::Error;
use crate::frontend::daemon::messages::{DaemonRequest, DaemonResponse, Hello};
use crate::protocol::to_json;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends `request`, and returns the response, or `None` if the daemon closed the connection because it is exiting.
pub fn exchange_hello(
    stream: &UnixStream,
    token: String,
    request: DaemonRequest,
) -> Result<Option<DaemonResponse>, Error> {
    let line = match exchange_line(stream, to_json(&Hello { token, request })) {
        Ok(line) if line.is_empty() => return Ok(None),
        Ok(line) => line,
        Err(error) => match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => return Ok(None),
            io::ErrorKind::WouldBlock => bail!(TimedOut, "The daemon did not respond within {RESPONSE_TIMEOUT:?}."),
            _ => return Err(Error::io("reach the daemon", error)),
        },
    };
    match serde_json::from_str(&line) {
        Ok(DaemonResponse::Rejected { reason }) => bail!(OutOfScope, "The daemon rejected the connection: {reason}."),
        Ok(response) => Ok(Some(response)),
        Err(error) => bail!("Invalid response from the daemon: {error}."),
    }
}

/// The daemon sends nothing after its response until it receives more, so the buffer discards no data.
fn exchange_line(mut stream: &UnixStream, request: String) -> io::Result<String> {
    stream.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
    stream.write_all((request + "\n").as_bytes())?;
    let mut response = String::new();
    BufReader::new(stream).read_line(&mut response)?;
    stream.set_read_timeout(None)?;
    Ok(response)
}
