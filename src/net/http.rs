//! Runs ureq over [`Stream`], and parses `Retry-After`. Every connection goes to the configured server, whatever the
//! request's URL. Calls block the calling thread.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use ureq::config::Config;
use ureq::http::{HeaderMap, Uri, header};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport};
use ureq::{Agent, Error};

use super::proxy::read_http_status;
use super::{ConnectError, Network, Stream};

pub const USER_AGENT: &str = concat!("kiwi-runtime/", env!("CARGO_PKG_VERSION"));
/// Caps `Retry-After`, so that a misconfigured server cannot suspend retries indefinitely.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout for writing one buffer of a request.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The upper bound for one read. Each call sets a shorter timeout.
const READ_TIMEOUT: Duration = Duration::from_secs(3600);
const BUFFER_BYTES: usize = 128 << 10;

/// Builds an agent that leaves redirects and error statuses to the caller. It reports a connection failure as
/// [`Error::Other`].
pub fn build_http_agent(network: Arc<Network>) -> Agent {
    let config =
        Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false).user_agent(USER_AGENT);
    Agent::with_parts(config.build(), NetworkConnector(network), NoResolver)
}

/// Returns the delay that a `Retry-After` header requests, as seconds or as an HTTP date.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let get_value = |name| headers.get(name)?.to_str().ok();
    let parse_date = |text| DateTimeParser::new().parse_timestamp(text).ok();
    let value = get_value(header::RETRY_AFTER)?.trim();
    let seconds = match value.parse::<u64>() {
        Ok(seconds) => seconds,
        Err(_) => {
            // Relative to the server's clock, since the local clock may be wrong.
            let now = get_value(header::DATE).and_then(parse_date).unwrap_or_else(Timestamp::now);
            (parse_date(value)?.as_second() - now.as_second()).max(0) as u64
        }
    };
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}

fn compute_deadline(timeout: NextTimeout, max_timeout: Duration) -> Instant {
    Instant::now() + max_timeout.min(*timeout.after)
}

/// Resolves nothing: [`Network::connect`] or the proxy resolves the host name.
#[derive(Debug)]
struct NoResolver;

impl Resolver for NoResolver {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        Ok(self.empty())
    }
}

struct NetworkConnector(Arc<Network>);

impl Connector for NetworkConnector {
    type Out = StreamTransport;

    fn connect(&self, details: &ConnectionDetails<'_>, _: Option<()>) -> Result<Option<StreamTransport>, Error> {
        match self.0.connect(compute_deadline(details.timeout, CONNECT_TIMEOUT)) {
            Ok(stream) => Ok(Some(StreamTransport { stream, buffers: LazyBuffers::new(BUFFER_BYTES, BUFFER_BYTES) })),
            Err(ConnectError::Unreachable(message) | ConnectError::Failed(message)) => {
                Err(Error::Other(message.into()))
            }
        }
    }
}

struct StreamTransport {
    stream: Stream,
    buffers: LazyBuffers,
}

impl Transport for StreamTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.set_deadline(compute_deadline(timeout, WRITE_TIMEOUT));
        self.stream.write_all(&self.buffers.output()[..amount]).and_then(|()| self.stream.flush()).map_err(|error| {
            // A server may reject a large request and close the connection without reading the body.
            self.stream.set_nonblocking();
            read_http_status(&mut self.stream)
                .ok()
                .filter(|&status| status >= 400)
                .map_or(error.into(), Error::StatusCode)
        })
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.set_deadline(compute_deadline(timeout, READ_TIMEOUT));
        let length = match self.stream.read(self.buffers.input_append_buf()) {
            // Many servers close without a TLS `close_notify`. A truncated body is detected as invalid JSON.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            other => other?,
        };
        self.buffers.input_appended(length);
        Ok(length > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.set_nonblocking();
        self.stream.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    fn is_tls(&self) -> bool {
        self.stream.uses_tls()
    }
}

impl fmt::Debug for NetworkConnector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("NetworkConnector")
    }
}

impl fmt::Debug for StreamTransport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("StreamTransport")
    }
}
