//! A mock backend on loopback that accepts WebSocket connections and uploads, each on its own thread.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Message, Utf8Bytes, WebSocket};

use crate::environment::TempHome;
use crate::response::Response;
use crate::{Result, ensure};

const TIMEOUT: Duration = Duration::from_secs(120);

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// Spawns a thread for each accepted connection, until it is dropped.
pub struct Listener {
    pub address: SocketAddr,
    socket: Arc<TcpListener>,
}

impl Listener {
    pub fn start(serve: impl Fn(usize, TcpStream) -> Result + Send + Sync + 'static) -> io::Result<Self> {
        let (socket, serve) = (Arc::new(TcpListener::bind("127.0.0.1:0")?), Arc::new(serve));
        let listener = Self { address: socket.local_addr()?, socket: socket.clone() };
        thread::spawn(move || {
            for (number, stream) in socket.incoming().map_while(io::Result::ok).enumerate() {
                let serve = serve.clone();
                // Errors are ignored, because the runtime reconnects.
                thread::spawn(move || stream.set_nodelay(true).map(|()| serve(number, stream)));
            }
        });
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&*self.socket, rustix::net::Shutdown::Both);
    }
}

pub struct Backend {
    pub listener: Listener,
    /// The CA certificate as PEM, if the backend serves TLS.
    ca_certificate: Option<String>,
    connections: Receiver<Connection>,
}

impl Backend {
    pub fn start(uses_tls: bool) -> Result<Self> {
        let (ca_certificate, config) = uses_tls.then(create_tls_config).transpose()?.unzip();
        let (sender, connections) = channel();
        let listener = Listener::start(move |_, tcp| serve(tcp, config.clone(), &sender))?;
        Ok(Self { listener, ca_certificate, connections })
    }

    /// Configures `command` to connect to `address`, which is this backend or a proxy in front of it.
    pub fn add_connect_arguments(&self, command: &mut Command, address: SocketAddr, home: &TempHome) -> io::Result<()> {
        let scheme = if self.ca_certificate.is_some() { "https" } else { "http" };
        command.args(["connect", "--server", &format!("{scheme}://{address}"), "--token", "bench-token-0123456789"]);
        if let Some(ca_certificate) = &self.ca_certificate {
            std::fs::write(home.path("authority.pem"), ca_certificate)?;
            command.env("SSL_CERT_FILE", home.path("authority.pem"));
        }
        Ok(())
    }

    /// Returns the next connection that has sent `auth`. The caller sends the response.
    pub fn accept(&self, timeout: Duration) -> Option<Connection> {
        self.connections.recv_timeout(timeout).ok()
    }
}

fn create_tls_config() -> Result<(String, Arc<ServerConfig>)> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "kiwi-bench");
    let (ca_certificate, key) = (CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, KeyPair::generate()?);
    let chain = vec![CertificateParams::new(["127.0.0.1".into()])?.signed_by(&key, &ca_certificate)?.into()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[expect(deprecated, reason = "ring is the provider that the runtime is built with")]
    let server = ServerConfig::builder();
    Ok((ca_certificate.pem(), Arc::new(server.with_no_client_auth().with_single_cert(chain, key)?)))
}

fn serve(tcp: TcpStream, tls: Option<Arc<ServerConfig>>, connections: &Sender<Connection>) -> Result {
    tcp.set_read_timeout(Some(TIMEOUT))?;
    tcp.set_write_timeout(Some(TIMEOUT))?;
    let mut stream: BufReader<Box<dyn Stream>> = BufReader::new(match tls {
        Some(config) => Box::new(StreamOwned::new(ServerConnection::new(config)?, tcp.try_clone()?)),
        None => Box::new(tcp.try_clone()?),
    });
    let head: Vec<_> = (&mut stream).lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(':'));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    };
    let Some(key) = header("sec-websocket-key") else { return serve_upload(stream, header("content-length")) };
    let (mut stream, accept_key) = (stream.into_inner(), tungstenite::handshake::derive_accept_key(key.as_bytes()));
    let upgrade = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
    stream.write_all(format!("{upgrade}\r\nSec-WebSocket-Accept: {accept_key}\r\n\r\n").as_bytes())?;
    let config = WebSocketConfig::default().max_message_size(None).max_frame_size(None);
    let socket = WebSocket::from_raw_socket(stream, Role::Server, Some(config));
    let mut connection = Connection { socket, tcp, timeout: TIMEOUT, auth: Response::default() };
    connection.auth = Response::parse(&connection.receive(TIMEOUT)?.ok_or("timed out waiting for auth")?)?;
    Ok(connections.send(connection).map_err(|_| "the backend has stopped")?)
}

fn serve_upload(mut stream: BufReader<Box<dyn Stream>>, length: Option<&str>) -> Result {
    let discard = |stream: &mut BufReader<_>, bytes| -> Result {
        ensure!(io::copy(&mut stream.take(bytes), &mut io::sink())? == bytes, "the upload is truncated");
        Ok(())
    };
    match length {
        Some(length) => discard(&mut stream, length.parse()?)?,
        None => loop {
            let bytes =
                u64::from_str_radix(&(&mut stream).lines().next().ok_or("the upload has no chunk header")??, 16)?;
            discard(&mut stream, bytes + 2)?;
            if bytes == 0 {
                break;
            }
        },
    }
    let body = r#"[{"url":"https://files.invalid/uploaded"}]"#;
    let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json";
    stream.get_mut().write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    Ok(stream.get_mut().flush()?)
}

pub struct Connection {
    socket: WebSocket<Box<dyn Stream>>,
    tcp: TcpStream,
    timeout: Duration,
    pub auth: Response,
}

impl Connection {
    pub const AUTH_OK: &str = r#"{"type":"auth_ok","user_id":"user","agent_id":"agent"}"#;

    pub fn send(&mut self, messages: impl IntoIterator<Item = String>) -> Result {
        for message in messages {
            self.socket.write(Message::text(message))?;
        }
        Ok(self.socket.flush()?)
    }

    /// Returns `None` if no message arrives within `timeout`.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Utf8Bytes>> {
        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            self.tcp.set_read_timeout(Some(timeout))?;
        }
        loop {
            match self.socket.read() {
                Ok(Message::Text(text)) => return Ok(Some(text)),
                Ok(_) => {}
                Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::Interrupted => {}
                Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
