//! Parses server URLs and addresses. Does no I/O.

use std::fmt;

use ureq::http::uri::Authority;

use crate::bail;
use crate::error::Error;

/// A host and port.
#[derive(Clone)]
pub struct Address {
    /// In lower case, and without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        if text.contains('@') {
            return None;
        }
        let authority: Authority = text.parse().ok()?;
        let port = if text == authority.host() { default_port } else { authority.port_u16()? };
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        (!host.is_empty()).then_some(Self { host, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

/// The URL to which a server's routes are appended. It is displayed with the scheme `http` or `https`.
#[derive(Clone)]
pub struct BaseUrl {
    pub uses_tls: bool,
    pub address: Address,
    /// The host and optional port as written, in lower case.
    pub authority: String,
    /// Without a trailing slash.
    path: String,
}

impl BaseUrl {
    /// Parses an `http`, `https`, `ws` or `wss` URL, or a bare host, which implies `https`.
    pub fn parse(url: &str) -> Result<Self, Error> {
        let (scheme, location) = url.split_once("://").unwrap_or(("https", url));
        let (authority, path) = location.split_at(location.find('/').unwrap_or(location.len()));
        if authority.contains('@') {
            bail!("The server URL must not contain a user or password. Use `kiwi-runtime login` or --token.");
        }
        let uses_tls = match scheme.to_ascii_lowercase().as_str() {
            "https" | "wss" => true,
            "http" | "ws" => false,
            _ => bail!("Invalid server {url:?}: expected a preset, a host, or an http, https, ws or wss URL."),
        };
        let Some(address) = Address::parse(authority, if uses_tls { 443 } else { 80 }) else {
            bail!("Invalid server {url:?}: the host or port is malformed.");
        };
        if path.contains(|character: char| !character.is_ascii_graphic() || matches!(character, '?' | '#')) {
            bail!("Invalid server {url:?}: the path must not contain a query, a fragment or unescaped characters.");
        }
        Ok(Self { uses_tls, address, authority: authority.to_lowercase(), path: path.trim_end_matches('/').into() })
    }

    /// The scheme, host and port.
    pub fn origin(&self) -> String {
        format!("{}://{}", if self.uses_tls { "https" } else { "http" }, self.authority)
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.origin(), self.path)
    }
}
