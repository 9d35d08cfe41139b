//! Outgoing connections for the WebSocket and HTTP: DNS, TCP, proxy and TLS.
//!
//! Connecting blocks, so it runs on the dialer or upload thread, or on the main thread before the others start. A
//! [`Stream`] without a deadline never blocks, and can move to the poll thread.

mod http;
mod proxy;
mod stream;
mod tls;
mod url;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

use rustls::ClientConfig;

pub use self::http::{USER_AGENT, build_http_agent, parse_retry_after};
use self::proxy::Proxy;
pub use self::stream::Stream;
use self::url::Address;
pub use self::url::BaseUrl;
use crate::error::Error;

/// Each variant contains a complete message with a remedy.
pub enum ConnectError {
    /// DNS failed, there is no route, or the connection was refused.
    Unreachable(String),
    Failed(String),
}

/// Opens connections to one server.
pub struct Network {
    server: BaseUrl,
    pub proxy: Option<Proxy>,
    /// Built on first use, because loading the certificates takes several milliseconds.
    tls: OnceLock<Arc<ClientConfig>>,
}

impl Network {
    pub fn new(server: BaseUrl) -> Result<Self, Error> {
        Ok(Self { proxy: Proxy::for_server(&server)?, server, tls: OnceLock::new() })
    }

    /// Connects by `deadline`, which also applies to later reads and writes on the stream.
    pub fn connect(&self, deadline: Instant) -> Result<Stream, ConnectError> {
        let mut stream = self.connect_first_hop(deadline)?;
        if let Some(proxy) = &self.proxy {
            proxy.open_tunnel(&mut stream, &self.server.address).map_err(ConnectError::Failed)?;
        }
        if self.server.uses_tls {
            tls::perform_handshake(&mut stream, self.tls.get_or_init(tls::build_config), &self.server.address.host)
                .map_err(|error| ConnectError::Failed(self.describe_error(&error)))?;
        }
        Ok(stream)
    }

    /// Formats an error of an established connection.
    pub fn describe_error(&self, error: &io::Error) -> String {
        let cause = tls::describe_error(error).unwrap_or_else(|| match error.kind() {
            io::ErrorKind::TimedOut => "timed out.".into(),
            _ => format!("{}.", describe_io_error(error)),
        });
        format!("The connection to {} failed: {cause}", self.server)
    }

    fn connect_first_hop(&self, deadline: Instant) -> Result<Stream, ConnectError> {
        let (address, name, setting) = match &self.proxy {
            Some(proxy) => (&proxy.address, format!("the proxy {}", proxy.address), proxy.variable.as_str()),
            None => (&self.server.address, self.server.to_string(), "--server"),
        };
        let proxy_hint = match (&self.proxy, self.server.uses_tls) {
            (None, true) => " If this network has a proxy, set HTTPS_PROXY.",
            _ => "",
        };
        let format_message =
            |cause: &str, check: &str| format!("Cannot reach {name}: {cause}. Check {check}.{proxy_hint}");
        let addresses = resolve(address, deadline).map_err(|error| {
            let cause = format!("cannot resolve {} ({})", address.host, describe_io_error(&error));
            ConnectError::Unreachable(format_message(&cause, &format!("the name in {setting}, and this machine's DNS")))
        })?;
        connect_tcp(&addresses, deadline).and_then(|tcp| Stream::new(tcp, deadline)).map_err(|error| {
            let message =
                format_message(&describe_io_error(&error), &format!("{setting}, the network and its firewall"));
            match error.kind() {
                io::ErrorKind::TimedOut => ConnectError::Failed(message),
                _ => ConnectError::Unreachable(message),
            }
        })
    }
}

/// Formats `error` without its number, and without the prefix that std adds to resolver errors.
fn describe_io_error(error: &io::Error) -> String {
    let text = error.to_string();
    let text = text.split(" (os error").next().unwrap_or_default();
    text.trim_start_matches("failed to lookup address information: ").to_lowercase()
}

/// Resolves `address` on a short-lived thread, because `getaddrinfo` has no timeout.
fn resolve(address: &Address, deadline: Instant) -> io::Result<Vec<SocketAddr>> {
    if let Ok(literal) = address.host.parse::<IpAddr>() {
        return Ok(vec![(literal, address.port).into()]);
    }
    let (sender, receiver) = crossbeam_channel::bounded(1);
    let name = (address.host.clone(), address.port);
    thread::Builder::new().name("resolver".into()).spawn(move || sender.send(name.to_socket_addrs()))?;
    Ok(receiver.recv_deadline(deadline).map_err(|_| io::ErrorKind::TimedOut)??.collect())
}

/// Tries each address with an equal share of the remaining time, so that an unreachable one cannot use all of it.
fn connect_tcp(addresses: &[SocketAddr], deadline: Instant) -> io::Result<TcpStream> {
    let mut last_error = io::Error::other("the host name has no address");
    for (index, address) in addresses.iter().enumerate() {
        let remaining = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        match TcpStream::connect_timeout(address, remaining / (addresses.len() - index) as u32) {
            Ok(socket) => return Ok(socket),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}
