//! Mocks of the backend's HTTP routes, an HTTP proxy and a user's terminal.

mod http_server;
mod proxy;
mod terminal;

use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

pub use self::http_server::{HttpRequest, MockHttpServer, MockResponse};
pub use self::proxy::MockProxy;
pub use self::terminal::MockTerminal;
use crate::support::*;

pub const LOGIN_ROUTE: &str = "/v1/auth/";
pub const REFRESH_ROUTE: &str = "/v1/auth/session/refresh";
pub const WEBSOCKET_ROUTE: &str = "/v1/terminal/ws/connect";
pub const UPLOAD_ROUTE: &str = "/v1/files/public/";
/// Token expiry times, in seconds since the Unix epoch.
pub const PAST_EXPIRY: u64 = 1;
pub const FUTURE_EXPIRY: u64 = 4_000_000_000;

pub fn session_response(access_token: &str, refresh_token: &str) -> MockResponse {
    let session = json!({"access_token": access_token, "refresh_token": refresh_token, "expires_in": 3600});
    MockResponse::Json(200, json!({"session": session}))
}

pub fn error_response(status: u16, detail: &str) -> MockResponse {
    MockResponse::Json(status, json!({"detail": detail}))
}

/// A [`Daemon`] whose backend serves HTTP routes as well as the WebSocket.
pub struct AccountFixture {
    daemon: Daemon,
    pub http_server: MockHttpServer,
    /// The value of `--server`.
    pub url: String,
}

impl AccountFixture {
    pub fn new() -> Self {
        Self::from_http_server(MockHttpServer::start(None))
    }

    pub fn from_http_server(http_server: MockHttpServer) -> Self {
        Self { daemon: Daemon::new(), url: http_server.url("127.0.0.1"), http_server }
    }

    /// Starts the runtime with `--token`, and accepts its connection.
    pub fn start() -> Self {
        let mut fixture = Self::new();
        fixture.launch(&["--token", TOKEN]).accept();
        fixture
    }

    /// Builds a `connect` command for `url` that logs to a file.
    pub fn build_connect_command(&self, flags: &[&str]) -> Command {
        let log = File::options().create(true).append(true).open(self.root.join("log")).unwrap();
        let mut command = self.build_server_command("connect", &[&["--server", &self.url], flags].concat());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        command
    }

    pub fn launch(&mut self, flags: &[&str]) -> &mut Self {
        let mut command = self.build_connect_command(flags);
        self.spawn(&mut command);
        self
    }

    /// Starts `connect`, `login` or `logout` on a new terminal.
    pub fn spawn_on_terminal(&mut self, subcommand: &str, flags: &[&str]) -> MockTerminal {
        let flags = [&["--server", &self.url], flags].concat();
        let mut command = match subcommand {
            "connect" => self.build_server_command(subcommand, &flags),
            _ => self.build_command(&[&[subcommand], &flags[..]].concat()),
        };
        let terminal = MockTerminal::for_command(&mut command);
        self.spawn(&mut command);
        terminal
    }

    /// Accepts the next connection, and returns the token of its `auth` message.
    pub fn accept(&mut self) -> String {
        self.respond_to_auth(json!({"type": "auth_ok", "user_id": "user", "agent_id": "agent"}))
    }

    pub fn reject(&mut self) -> String {
        self.respond_to_auth(json!({"type": "error", "message": "Invalid token"}))
    }

    pub fn respond_to_auth(&mut self, response: Value) -> String {
        let (transport, tcp) = wait_until("a WebSocket", || {
            self.daemon.assert_running();
            self.http_server.take_upgrade()
        });
        self.upgrade(transport, tcp, response);
        self.auth.get_str("token").into()
    }

    pub fn credentials_path(&self) -> PathBuf {
        let authority = self.url.split_once("://").unwrap().1;
        self.home.join(format!(".kiwi/tokens-{}.json", authority.replace(':', "-")))
    }

    pub fn write_credentials(&self, access_token: &str, expires_at: impl Into<Value>) {
        let credentials =
            json!({"access_token": access_token, "refresh_token": "refresh-1", "expires_at": expires_at.into()});
        self.write_file(self.credentials_path(), credentials.to_string());
    }

    pub fn read_credentials(&self) -> Value {
        serde_json::from_slice(&fs::read(self.credentials_path()).unwrap()).unwrap()
    }

    /// Locks the credentials file as another process would, until the returned file is dropped.
    pub fn lock_credentials(&self) -> File {
        let lock = File::create(self.credentials_path().with_extension("lock")).unwrap();
        lock.lock().unwrap();
        lock
    }

    pub fn request_upload(&mut self, paths: &[&str]) -> Value {
        self.request("read_files", json!({"paths": paths}))
    }
}

impl Deref for AccountFixture {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

impl DerefMut for AccountFixture {
    fn deref_mut(&mut self) -> &mut Daemon {
        &mut self.daemon
    }
}
