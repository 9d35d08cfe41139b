//! Selects an HTTP proxy from the environment, and opens `CONNECT` tunnels. Runs on the connecting thread.

use std::io::{self, Read, Write};
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use super::url::{Address, BaseUrl};
use super::{Stream, describe_io_error};
use crate::bail;
use crate::error::Error;

const MAX_HEAD_BYTES: usize = 16 << 10;

pub struct Proxy {
    pub address: Address,
    /// The environment variable that configured this proxy.
    pub variable: String,
    /// `user:password`, still percent-encoded.
    credentials: Option<String>,
}

/// Returns the actual name and the value of a non-empty variable. Lower case takes precedence, as in curl.
fn read_env_var(name: &str) -> Option<(String, String)> {
    for name in [name.to_lowercase(), name.into()] {
        if let Ok(value) = std::env::var(&name)
            && !value.trim().is_empty()
        {
            return Some((name, value.trim().into()));
        }
    }
    None
}

impl Proxy {
    /// Returns the proxy that the environment selects for `server`, if any.
    pub fn for_server(server: &BaseUrl) -> Result<Option<Self>, Error> {
        let scheme_variable = if server.uses_tls { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let Some((variable, url)) = read_env_var(scheme_variable).or_else(|| read_env_var("ALL_PROXY")) else {
            return Ok(None);
        };
        if read_env_var("NO_PROXY").is_some_and(|(_, list)| matches_no_proxy(&list, &server.address)) {
            return Ok(None);
        }
        let proxy = Self::parse(variable, &url);
        // A remote proxy cannot reach this host's loopback interface.
        if is_loopback(&server.address) && !proxy.as_ref().is_ok_and(|proxy| is_loopback(&proxy.address)) {
            return Ok(None);
        }
        proxy.map(Some)
    }

    /// Errors do not quote `url`, which may contain a password.
    fn parse(variable: String, url: &str) -> Result<Self, Error> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        if !scheme.eq_ignore_ascii_case("http") {
            bail!(
                "{variable} must name an http:// proxy: SOCKS and TLS to the proxy are not supported. To connect directly, list the server in NO_PROXY."
            );
        }
        let (credentials, location) = rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let Some(address) = Address::parse(location.split('/').next().unwrap_or_default(), 80) else {
            bail!("{variable} has no valid host and port. Write it as http://[user:password@]host:port.");
        };
        let with_colon = |text: &str| if text.contains(':') { text.into() } else { format!("{text}:") };
        Ok(Self { address, variable, credentials: credentials.map(with_colon) })
    }

    /// Returns the password, both percent-encoded and decoded, for redaction.
    pub fn list_secrets(&self) -> Vec<String> {
        let Some((_, password)) = self.credentials.as_ref().and_then(|credentials| credentials.split_once(':')) else {
            return Vec::new();
        };
        vec![password.into(), percent_decode_str(password).decode_utf8_lossy().into()]
    }

    /// Sends `CONNECT target`. The error is a complete message with a remedy.
    pub fn open_tunnel(&self, stream: &mut Stream, target: &Address) -> Result<(), String> {
        let Self { address, variable, credentials } = self;
        let authorization = credentials.as_ref().map_or(String::new(), |credentials| {
            let encoded = BASE64_STANDARD.encode(percent_decode_str(credentials).collect::<Vec<_>>());
            format!("Proxy-Authorization: Basic {encoded}\r\n")
        });
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n");
        let cause = match stream.write_all(request.as_bytes()).and_then(|()| read_http_status(stream)) {
            Ok(200..300) => return Ok(()),
            Ok(407) if credentials.is_some() => format!("rejected the user and password. Check them in {variable}"),
            Ok(407) => {
                format!("requires authentication. Add the credentials to {variable}: http://user:password@{address}")
            }
            Ok(status) => {
                format!("returned HTTP {status} for CONNECT {target}. Check --server, or list the server in NO_PROXY")
            }
            Err(error) => format!("did not open a tunnel: {}. Check {variable}", describe_io_error(&error)),
        };
        Err(format!("The proxy {address} {cause}."))
    }
}

/// Reads exactly the head of an HTTP response, and returns its status code.
pub fn read_http_status(stream: &mut Stream) -> io::Result<u16> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_HEAD_BYTES {
        stream.read_exact(&mut byte).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the peer closed the connection"),
            _ => error,
        })?;
        head.push(byte[0]);
    }
    let head = String::from_utf8_lossy(&head);
    let status = head.strip_prefix("HTTP/").and_then(|rest| rest.split_whitespace().nth(1)?.parse().ok());
    status.ok_or_else(|| io::Error::other("the response is not HTTP"))
}

fn is_loopback(Address { host, .. }: &Address) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Returns whether a `NO_PROXY` list contains `*`, the host, a parent domain, or a network that contains the host.
fn matches_no_proxy(list: &str, server: &Address) -> bool {
    list.split([',', ' ']).any(|entry| match (entry.split_once('/'), entry.parse::<IpAddr>()) {
        _ if entry == "*" => true,
        (Some((network, bits)), _) => is_in_network(&server.host, network, bits) == Some(true),
        (None, Ok(address)) => server.host.parse() == Ok(address),
        (None, Err(_)) => Address::parse(entry.trim_start_matches(['*', '.']), server.port).is_some_and(|listed| {
            let subdomain = server.host.strip_suffix(&listed.host);
            listed.port == server.port && subdomain.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }),
    })
}

fn is_in_network(host: &str, network: &str, bits: &str) -> Option<bool> {
    let shared_bits = match (host.parse().ok()?, network.parse().ok()?) {
        (IpAddr::V4(host), IpAddr::V4(network)) => (host.to_bits() ^ network.to_bits()).leading_zeros(),
        (IpAddr::V6(host), IpAddr::V6(network)) => (host.to_bits() ^ network.to_bits()).leading_zeros(),
        _ => return None,
    };
    Some(shared_bits >= bits.parse().ok()?)
}

/// Unit tests, because an integration test would have to connect to these hosts.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_matches_domains_ports_and_networks() {
        for (list, host, is_listed) in [
            ("*", "api.corp.test", true),
            ("other.test, Corp.test", "api.corp.test", true),
            (".corp.test", "corp.test", true),
            ("*.corp.test:443", "api.corp.test", true),
            ("corp.test:80", "api.corp.test", false),
            ("corp.test,,", "notcorp.test", false),
            ("10.0.0.0/8", "10.9.8.7", true),
            ("10.0.0.0/16", "10.9.8.7", false),
            ("fd00::/8", "[fd12::1]", true),
            ("::1", "[::1]", true),
        ] {
            assert_eq!(matches_no_proxy(list, &Address::parse(host, 443).unwrap()), is_listed, "{list} {host}");
        }
    }
}
