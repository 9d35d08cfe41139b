//! Starts a runtime, and sends it requests over one of its transports.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use serde::Deserialize;
use serde_json::{Value, json};
use tungstenite::Utf8Bytes;

use crate::backend::{Backend, Connection};
use crate::environment::TempHome;
use crate::process::Process;
use crate::response::Response;
use crate::{Result, ensure};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    WebSocket,
    /// The WebSocket, over TLS.
    Tls,
    /// The WebSocket, with the log in a pipe that nobody reads.
    StalledLog,
    /// The WebSocket, as under the terminal UI.
    Managed,
    Stdio,
    Mcp,
}

/// A program with its first arguments, and the flags that follow the subcommand.
pub struct RuntimeCommand {
    pub program: Vec<String>,
    pub flags: Vec<String>,
}

enum Channel {
    Socket(Box<Connection>, Backend),
    Pipes(ChildStdin, BufReader<ChildStdout>),
}

pub struct RuntimeClient {
    // Dropped first, so that the runtime's shutdown does not wait for this end.
    channel: Channel,
    pub process: Process,
    pub home: TempHome,
    pub transport: Transport,
    /// The time from process start to the first message.
    pub startup_time: Duration,
    last_id: u64,
}

#[derive(Deserialize)]
struct RpcResponse {
    result: Option<ToolResult>,
}

#[derive(Deserialize)]
struct ToolResult {
    #[serde(default, rename = "isError")]
    is_error: bool,
}

impl RuntimeClient {
    pub fn start(runtime: &RuntimeCommand, transport: Transport, workspace: &Path) -> Result<Self> {
        let home = TempHome::new()?;
        let mut command = home.build_command(&runtime.program, workspace)?;
        let backend = (!matches!(transport, Transport::Stdio | Transport::Mcp))
            .then(|| Backend::start(transport == Transport::Tls))
            .transpose()?;
        if let Some(backend) = &backend {
            backend.add_connect_arguments(&mut command, backend.listener.address, &home)?;
        }
        match transport {
            Transport::WebSocket | Transport::Tls => &mut command,
            Transport::StalledLog => command.stdout(Stdio::piped()),
            Transport::Managed => {
                command.env("KIWI_TUI_MANAGED", "1").env("KIWI_RUNTIME_CONTROL_DIR", home.path("control"))
            }
            Transport::Stdio => command.arg("stdio").stdin(Stdio::piped()).stdout(Stdio::piped()),
            Transport::Mcp => command.arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()),
        };
        let started_at = Instant::now();
        let mut process = Process::start(command.args(&runtime.flags))?;
        let with_log =
            |cause| format!("{cause}: {:.300}", std::fs::read_to_string(home.path("log")).unwrap_or_default());
        let channel = match backend {
            Some(backend) => {
                let connection = loop {
                    if let Some(connection) = backend.accept(Duration::from_millis(100)) {
                        break connection;
                    }
                    if started_at.elapsed() >= TIMEOUT || process.0.try_wait()?.is_some() {
                        return Err(with_log("the runtime did not connect").into());
                    }
                };
                Channel::Socket(Box::new(connection), backend)
            }
            None => {
                let (input, output) =
                    process.0.stdin.take().zip(process.0.stdout.take()).ok_or("the runtime has no stdio pipes")?;
                Channel::Pipes(input, BufReader::with_capacity(1 << 20, output))
            }
        };
        let mut client = Self { channel, process, home, transport, startup_time: started_at.elapsed(), last_id: 0 };
        client.perform_handshake(started_at)?;
        Ok(client)
    }

    fn perform_handshake(&mut self, started_at: Instant) -> Result {
        if self.transport == Transport::Mcp {
            let client = json!({"name": "kiwi-bench", "version": env!("CARGO_PKG_VERSION")});
            let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
            self.send_json(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}))?;
            self.receive()?;
            self.startup_time = started_at.elapsed();
            return self.send_json(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        }
        if self.transport == Transport::Stdio {
            self.ping()?;
            self.startup_time = started_at.elapsed();
        } else {
            self.send(vec![Connection::AUTH_OK.into()])?;
        }
        self.send_json(self.home.open_checkpoint()?)?;
        self.ping()
    }

    pub fn port(&self) -> Option<u16> {
        if let Channel::Socket(_, backend) = &self.channel { Some(backend.listener.address.port()) } else { None }
    }

    pub fn new_id(&mut self) -> String {
        self.last_id += 1;
        format!("id{}", self.last_id)
    }

    /// Serializes a request for the current transport.
    pub fn encode(&mut self, kind: &str, fields: &Value) -> String {
        let (id, mut fields) = (self.new_id(), fields.clone());
        if self.transport == Transport::Mcp {
            let params = json!({"name": kind, "arguments": fields});
            return json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).to_string();
        }
        fields["type"] = kind.into();
        fields["request_id"] = id.into();
        fields.to_string()
    }

    pub fn send_requests(&mut self, kind: &str, fields: &Value, request_count: usize) -> Result {
        let messages = (0..request_count).map(|_| self.encode(kind, fields)).collect();
        self.send(messages)
    }

    pub fn send_json(&mut self, message: Value) -> Result {
        self.send(vec![message.to_string()])
    }

    pub fn send(&mut self, messages: Vec<String>) -> Result {
        match &mut self.channel {
            Channel::Socket(connection, _) => connection.send(messages),
            Channel::Pipes(input, _) => Ok(input.write_all((messages.join("\n") + "\n").as_bytes())?),
        }
    }

    /// Returns `None` if no message arrives within `timeout`.
    pub fn receive_within(&mut self, timeout: Duration) -> Result<Option<Utf8Bytes>> {
        let output = match &mut self.channel {
            Channel::Socket(connection, _) => return connection.receive(timeout),
            Channel::Pipes(_, output) => output,
        };
        if output.buffer().is_empty()
            && poll(&mut [PollFd::new(output.get_ref(), PollFlags::IN)], Some(&timeout.try_into()?))? == 0
        {
            return Ok(None);
        }
        let mut line = String::new();
        ensure!(output.read_line(&mut line)? > 0, "the runtime closed stdout");
        Ok(Some(line.into()))
    }

    pub fn receive(&mut self) -> Result<Utf8Bytes> {
        Ok(self.receive_within(TIMEOUT)?.ok_or_else(|| format!("no response within {} s", TIMEOUT.as_secs()))?)
    }

    /// Returns the next message that contains `substring`, and discards the others.
    pub fn receive_containing(&mut self, substring: &str) -> Result<Utf8Bytes> {
        loop {
            let message = self.receive()?;
            if message.contains(substring) {
                return Ok(message);
            }
        }
    }

    pub fn ping(&mut self) -> Result {
        self.send_json(json!({"type": "ping"}))?;
        self.receive_containing("\"pong\"").map(drop)
    }

    /// Sends `messages` at once. Returns the milliseconds until all responses have arrived, and the last response.
    /// Parsing is not timed.
    pub fn time_messages(&mut self, messages: Vec<String>) -> Result<(f64, Utf8Bytes)> {
        let (count, started_at) = (messages.len(), Instant::now());
        self.send(messages)?;
        let mut responses = (0..count).map(|_| self.receive()).collect::<Result<Vec<_>>>()?;
        let elapsed = to_milliseconds(started_at.elapsed());
        for response in &responses {
            self.check_success(response)?;
        }
        Ok((elapsed, responses.pop().unwrap_or_default()))
    }

    pub fn time_requests(&mut self, kind: &str, fields: &Value, request_count: usize) -> Result<(f64, Utf8Bytes)> {
        let messages = (0..request_count).map(|_| self.encode(kind, fields)).collect();
        self.time_messages(messages)
    }

    pub fn check_success(&self, response: &str) -> Result {
        let succeeded = match self.transport {
            Transport::Mcp => {
                serde_json::from_str::<RpcResponse>(response)?.result.is_some_and(|result| !result.is_error)
            }
            _ => Response::parse(response)?.succeeded(),
        };
        ensure!(succeeded, "a request failed: {:.300}", response.trim());
        Ok(())
    }
}

pub fn to_milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
