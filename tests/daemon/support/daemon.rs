//! Runs `kiwi-runtime connect` against a mock WebSocket backend on loopback.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::{Deref, DerefMut};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;

use rustix::process::{Pid, Signal};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket};

use super::{ResponseExt, TEST_TIMEOUT, TOKEN, TestEnvironment, tls, wait_until};

pub trait Transport: Read + Write + Send {}
impl<T: Read + Write + Send> Transport for T {}

/// A `kiwi-runtime connect` process in a [`TestEnvironment`], and the mock backend that it connects to.
pub struct Daemon {
    environment: TestEnvironment,
    pub listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    process: Option<Child>,
    connection: Option<(WebSocket<Box<dyn Transport>>, TcpStream)>,
    pub auth: Value,
    /// Received messages that no wait has consumed yet.
    pub pending_messages: VecDeque<Value>,
    last_id: u64,
}

impl Daemon {
    /// Binds the backend's socket. Does not start the process.
    pub fn from_environment(environment: TestEnvironment) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self {
            environment,
            listener,
            tls: None,
            process: None,
            connection: None,
            auth: Value::Null,
            pending_messages: VecDeque::new(),
            last_id: 0,
        }
    }

    pub fn new() -> Self {
        Self::from_environment(TestEnvironment::new())
    }

    pub fn start() -> Self {
        Self::new().connect(&[])
    }

    /// Serves `wss://`, with a certificate that the runtime trusts through `SSL_CERT_FILE`.
    pub fn with_tls(mut self) -> Self {
        let (authority, config) = tls::create_private_ca();
        let file = self.write_file(self.root.join("authority.pem"), authority);
        self.env_vars.insert("SSL_CERT_FILE", file.into());
        self.tls = Some(config);
        self
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.listener.local_addr().unwrap())
    }

    /// Builds a `connect` command for this backend that logs to a file. Passes no token.
    pub fn build_connect_command(&self, flags: &[&str]) -> Command {
        let log = File::options().create(true).append(true).open(self.root.join("log")).unwrap();
        let mut command = self.build_server_command("connect", &[&["--server", &self.url()], flags].concat());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        command
    }

    pub fn spawn(&mut self, command: &mut Command) {
        self.process = Some(command.spawn().unwrap());
    }

    pub fn launch(mut self, flags: &[&str]) -> Self {
        self.spawn(self.build_connect_command(flags).args(["--token", TOKEN]));
        self
    }

    pub fn connect(self, flags: &[&str]) -> Self {
        let mut daemon = self.launch(flags);
        daemon.accept();
        daemon
    }

    pub fn accept(&mut self) {
        self.accept_with(json!({"type": "auth_ok", "user_id": "user", "agent_id": "agent"}));
    }

    /// Accepts the next connection, and sends `response` to its `auth` message.
    pub fn accept_with(&mut self, response: Value) {
        let (tcp, _) = wait_until("a connection", || {
            self.assert_running();
            self.listener.accept().ok()
        });
        tcp.set_nodelay(true).unwrap();
        tcp.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        let tcp_clone = tcp.try_clone().unwrap();
        let transport: Box<dyn Transport> = match self.tls.clone() {
            Some(config) => Box::new(StreamOwned::new(ServerConnection::new(config).unwrap(), tcp_clone)),
            None => Box::new(tcp_clone),
        };
        self.upgrade(transport, tcp, response);
    }

    /// Performs the WebSocket handshake on an accepted connection, and sends `response` to its `auth` message.
    pub fn upgrade(&mut self, transport: Box<dyn Transport>, tcp: TcpStream, response: Value) {
        self.connection = Some((tungstenite::accept(transport).map_err(|error| error.to_string()).unwrap(), tcp));
        self.auth = self.receive();
        self.send(response);
    }

    /// Shuts down the TCP connection without a close frame. Unread messages are lost.
    pub fn drop_connection(&mut self) {
        let _ = self.connection.take().unwrap().1.shutdown(Shutdown::Both);
    }

    pub fn socket(&mut self) -> &mut WebSocket<Box<dyn Transport>> {
        &mut self.connection.as_mut().unwrap().0
    }

    pub fn send(&mut self, message: Value) {
        self.send_text(message.to_string());
    }

    pub fn send_text(&mut self, text: impl Into<String>) {
        self.socket().send(Message::text(text.into())).unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        // Each ping resets the socket's read timeout, so a separate deadline is needed.
        let deadline = std::time::Instant::now() + TEST_TIMEOUT;
        loop {
            match self.socket().read() {
                Ok(Message::Text(text)) => {
                    assert!(text.len() <= 10 << 20, "a message of {} bytes", text.len());
                    return serde_json::from_str(&text).unwrap();
                }
                Ok(_) if std::time::Instant::now() < deadline => {}
                other => {
                    panic!(
                        "{other:?}\npending messages: {:.2000}\nlog: {:.4000}",
                        json!(self.pending_messages).to_string(),
                        self.read_log()
                    )
                }
            }
        }
    }

    /// Returns the first message that has all the fields of `expected`.
    #[track_caller]
    pub fn wait_for_message(&mut self, expected: Value) -> Value {
        let is_match =
            |message: &Value| expected.as_object().unwrap().iter().all(|(name, value)| message[name] == *value);
        if let Some(index) = self.pending_messages.iter().position(is_match) {
            return self.pending_messages.remove(index).unwrap();
        }
        loop {
            match self.receive() {
                message if is_match(&message) => return message,
                other => self.pending_messages.push_back(other),
            }
        }
    }

    fn new_id(&mut self) -> String {
        self.last_id += 1;
        format!("id-{}", self.last_id)
    }

    /// Sends a request, and returns the pattern to pass to [`Daemon::wait_for_message`].
    pub fn send_request(&mut self, kind: &str, mut fields: Value) -> Value {
        let id = self.new_id();
        fields["type"] = json!(kind);
        fields["request_id"] = json!(id);
        self.send(fields);
        json!({"request_id": id})
    }

    #[track_caller]
    pub fn request(&mut self, kind: &str, fields: Value) -> Value {
        let pattern = self.send_request(kind, fields);
        self.wait_for_message(pattern)
    }

    #[track_caller]
    pub fn run_command(&mut self, command: &str) -> Value {
        self.request("command", json!({"command": command}))
    }

    #[track_caller]
    pub fn ping(&mut self) {
        self.send(json!({"type": "ping"}));
        self.wait_for_message(json!({"type": "pong"}));
    }

    #[track_caller]
    pub fn open_session(&mut self, command: &str) -> String {
        let session = self.new_id();
        self.send(json!({"type": "pty_start", "session_id": session, "command": command}));
        self.wait_for_message(json!({"type": "pty_started", "session_id": session}));
        session
    }

    /// Sends `pty_interrupt`, `pty_restart` or `pty_close`.
    pub fn send_session_control(&mut self, kind: &str, session: &str) {
        self.send(json!({"type": kind, "session_id": session}));
    }

    pub fn send_input(&mut self, session: &str, input: &str) {
        self.send(json!({"type": "pty_input", "session_id": session, "data": input}));
    }

    /// Starts a tracked command, and returns the pattern to pass to [`Daemon::wait_for_message`].
    pub fn start_in_session(&mut self, session: &str, command: &str) -> Value {
        let id = self.new_id();
        self.send(json!({"type": "pty_input", "session_id": session, "data": command, "command_id": id}));
        json!({"type": "pty_command_done", "command_id": id})
    }

    /// Runs a tracked command, and returns its output and exit code.
    #[track_caller]
    pub fn run_in_session(&mut self, session: &str, command: &str) -> (String, i64) {
        let done = self.start_in_session(session, command);
        let status = self.wait_for_message(done)["exit_code"].as_i64().unwrap();
        (self.take_output(session), status)
    }

    /// Returns the session output received since the last call, with CRLF converted to LF.
    pub fn take_output(&mut self, session: &str) -> String {
        let is_session_output = |message: &Value| message["type"] == "pty_output" && message["session_id"] == session;
        let (matching, others): (VecDeque<_>, _) =
            std::mem::take(&mut self.pending_messages).into_iter().partition(is_session_output);
        self.pending_messages = others;
        matching.iter().map(|message| message.get_str("data")).collect::<String>().replace("\r\n", "\n")
    }

    /// Collects session output until it contains `expected`.
    #[track_caller]
    pub fn wait_for_output(&mut self, session: &str, expected: &str) -> String {
        let mut output = self.take_output(session);
        while !output.contains(expected) {
            output += &self
                .wait_for_message(json!({"type": "pty_output", "session_id": session}))
                .get_str("data")
                .replace("\r\n", "\n");
        }
        output
    }

    pub fn read_log(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(self.root.join("log")).unwrap_or_default())
    }

    /// Waits until the log contains `expected`, and returns the log.
    #[track_caller]
    pub fn wait_for_log(&self, expected: &str) -> String {
        wait_until(expected, || Some(self.read_log()).filter(|log| log.contains(expected)))
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    /// Returns a numeric field of `/proc/PID/status`, such as `Threads`, or `VmHWM` in kB.
    pub fn read_proc_status(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
        value.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn send_signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    pub fn assert_running(&mut self) {
        let exit = self.process.as_mut().and_then(|process| process.try_wait().unwrap());
        assert!(exit.is_none(), "the runtime exited: {}", self.read_log());
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the runtime's exit", || self.process.as_mut().unwrap().try_wait().unwrap())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.connection = None;
        if self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None))) {
            // The second signal skips the grace period. The runtime kills its child processes in both cases.
            for signal in [Signal::TERM, Signal::INT] {
                self.send_signal(signal);
            }
            let _ = self.process.take().unwrap().wait();
        }
    }
}

impl Deref for Daemon {
    type Target = TestEnvironment;

    fn deref(&self) -> &TestEnvironment {
        &self.environment
    }
}

impl DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut TestEnvironment {
        &mut self.environment
    }
}
