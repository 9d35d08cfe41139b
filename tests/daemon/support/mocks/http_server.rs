//! A mock HTTP server. Runs each connection on a thread of its own.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Cursor, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::WEBSOCKET_ROUTE;
use crate::support::{TEST_TIMEOUT, Transport};

/// A longer body is counted and not kept.
const MAX_STORED_BODY_BYTES: u64 = 8 << 20;

pub enum MockResponse {
    Json(u16, Value),
    Redirect(String),
    /// A status, and the value of `Retry-After`.
    RetryAfter(u16, &'static str),
    /// Sends no response, and keeps the connection open.
    Hang,
}

#[derive(Clone)]
pub struct HttpRequest {
    /// The path and query.
    pub target: String,
    head: String,
    pub body: Vec<u8>,
    pub body_length: u64,
    /// The client's port, which identifies the connection.
    pub connection: u16,
}

impl HttpRequest {
    pub fn header(&self, name: &str) -> &str {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }

    pub fn token(&self) -> &str {
        self.header("authorization").trim_start_matches("Bearer ")
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// Reads the request line and headers. Returns `None` at the end of the stream.
    pub fn read_head(stream: &mut impl Read) -> Option<Self> {
        let (mut head, mut byte) = (Vec::new(), [0]);
        while !head.ends_with(b"\r\n\r\n") {
            stream.read_exact(&mut byte).ok()?;
            head.push(byte[0]);
        }
        let head = String::from_utf8(head).ok()?;
        Some(Self { target: head.split(' ').nth(1)?.into(), head, body: Vec::new(), body_length: 0, connection: 0 })
    }

    fn route(&self) -> &str {
        self.target.split('?').next().unwrap()
    }
}

type Handler = Arc<dyn Fn(&HttpRequest) -> MockResponse + Send + Sync>;
type Upgrade = (Box<dyn Transport>, TcpStream);

#[derive(Default)]
struct State {
    routes: HashMap<&'static str, Handler>,
    requests: Vec<HttpRequest>,
    upgrades: VecDeque<Upgrade>,
    token_rejected_before_body: Option<&'static str>,
}

/// An HTTP server on loopback. It queues WebSocket upgrade requests for [`MockHttpServer::take_upgrade`].
pub struct MockHttpServer {
    pub port: u16,
    uses_tls: bool,
    state: Arc<Mutex<State>>,
}

impl MockHttpServer {
    pub fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let http_server =
            Self { port: listener.local_addr().unwrap().port(), uses_tls: tls.is_some(), state: Arc::default() };
        let state = http_server.state.clone();
        thread::spawn(move || {
            for tcp in listener.incoming().flatten() {
                let (state, tls) = (state.clone(), tls.clone());
                thread::spawn(move || serve_connection(tcp, tls, &state));
            }
        });
        http_server
    }

    pub fn url(&self, host: &str) -> String {
        format!("{}://{host}:{}", if self.uses_tls { "https" } else { "http" }, self.port)
    }

    pub fn set_route(
        &self,
        route: &'static str,
        handler: impl Fn(&HttpRequest) -> MockResponse + Send + Sync + 'static,
    ) {
        self.state.lock().routes.insert(route, Arc::new(handler));
    }

    /// A request with this token gets 401 and a closed connection, before its body is read.
    pub fn reject_before_body(&self, token: &'static str) {
        self.state.lock().token_rejected_before_body = Some(token);
    }

    pub fn received_requests(&self, route: &str) -> Vec<HttpRequest> {
        self.state.lock().requests.iter().filter(|request| request.route() == route).cloned().collect()
    }

    pub fn take_upgrade(&self) -> Option<Upgrade> {
        self.state.lock().upgrades.pop_front()
    }
}

fn serve_connection(tcp: TcpStream, tls: Option<Arc<ServerConfig>>, state: &Mutex<State>) -> Option<()> {
    tcp.set_nodelay(true).ok()?;
    let tcp_clone = tcp.try_clone().ok()?;
    let mut stream: Box<dyn Transport> = match tls {
        Some(config) => Box::new(StreamOwned::new(ServerConnection::new(config).ok()?, tcp_clone)),
        None => Box::new(tcp_clone),
    };
    loop {
        let mut request = HttpRequest::read_head(&mut stream)?;
        if request.route() == WEBSOCKET_ROUTE && !state.lock().routes.contains_key(WEBSOCKET_ROUTE) {
            state.lock().requests.push(request.clone());
            tcp.set_read_timeout(Some(TEST_TIMEOUT)).ok()?;
            state.lock().upgrades.push_back((Box::new(ReplayStream(Cursor::new(request.head), stream)), tcp));
            return Some(());
        }
        let length = request.header("content-length").parse().unwrap_or(0);
        if request.route().contains("files") && state.lock().token_rejected_before_body == Some(request.token()) {
            return stream
                .write_all(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                .ok();
        }
        let mut body = (&mut stream).take(length);
        request.body_length = match length {
            ..=MAX_STORED_BODY_BYTES => body.read_to_end(&mut request.body).ok()? as u64,
            _ => io::copy(&mut io::BufReader::with_capacity(1 << 20, body), &mut io::sink()).ok()?,
        };
        request.connection = tcp.peer_addr().ok()?.port();
        state.lock().requests.push(request.clone());
        let handler = state.lock().routes.get(request.route()).cloned();
        let (status, header, body) = match handler.map(|handler| handler(&request)) {
            None => (404, String::new(), json!({"detail": "Not Found"}).to_string()),
            Some(MockResponse::Json(status, body)) => (status, String::new(), body.to_string()),
            Some(MockResponse::Redirect(location)) => (307, format!("Location: {location}\r\n"), String::new()),
            Some(MockResponse::RetryAfter(status, value)) => {
                (status, format!("Retry-After: {value}\r\n"), String::new())
            }
            Some(MockResponse::Hang) => continue,
        };
        let response = format!("HTTP/1.1 {status} Mock\r\n{header}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(response.as_bytes()).and_then(|()| stream.flush()).ok()?;
    }
}

/// A stream that first replays the request head that was already read from it.
struct ReplayStream(Cursor<String>, Box<dyn Transport>);

impl Read for ReplayStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).chain(&mut self.1).read(buffer)
    }
}

impl Write for ReplayStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
