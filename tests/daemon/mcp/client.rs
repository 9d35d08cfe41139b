//! A minimal Model Context Protocol client.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use serde_json::{Value, json};

use crate::support::{ResponseExt, TEST_TIMEOUT, TestEnvironment, wait_until};

pub const MAX_RESULT_BYTES: usize = 38_000;

pub struct McpClient {
    pub server: Child,
    stdin: Option<ChildStdin>,
    stdout_lines: Receiver<String>,
    /// Responses received while waiting for another id.
    pending_responses: Vec<Value>,
    last_id: u64,
}

impl McpClient {
    /// Starts the server without the `initialize` handshake.
    pub fn spawn(environment: &TestEnvironment, flags: &[&str]) -> Self {
        let mut command = environment.build_server_command("mcp", flags);
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (lines, (sender, stdout_lines)) = (BufReader::new(server.stdout.take().unwrap()).lines(), channel());
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { stdin: server.stdin.take(), server, stdout_lines, pending_responses: Vec::new(), last_id: 0 }
    }

    pub fn start(environment: &TestEnvironment, flags: &[&str]) -> Self {
        let mut client = Self::spawn(environment, flags);
        client.initialize("2025-11-25");
        client
    }

    pub fn initialize(&mut self, revision: &str) -> Value {
        let client = json!({"name": "test", "version": "1"});
        let response =
            self.request("initialize", json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client}));
        self.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string());
        response["result"].clone()
    }

    pub fn send(&mut self, line: impl AsRef<[u8]>) {
        self.stdin.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    /// Returns the next line as JSON, or `None` at the end of stdout.
    #[track_caller]
    pub fn receive(&mut self) -> Option<Value> {
        match self.stdout_lines.recv_timeout(TEST_TIMEOUT) {
            Ok(line) => Some(serde_json::from_str(&line).unwrap()),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("no response within {TEST_TIMEOUT:?}"),
        }
    }

    pub fn send_request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}).to_string());
        self.last_id
    }

    #[track_caller]
    pub fn wait_for_response(&mut self, id: u64) -> Value {
        loop {
            if let Some(index) = self.pending_responses.iter().position(|response| response["id"] == id) {
                return self.pending_responses.remove(index);
            }
            let response = self.receive().expect("the server closed stdout");
            self.pending_responses.push(response);
        }
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send_request(method, params);
        self.wait_for_response(id)
    }

    pub fn list_tools(&mut self) -> Vec<Value> {
        self.request("tools/list", json!({}))["result"].get_array("tools").to_vec()
    }

    pub fn start_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send_request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    pub fn cancel(&mut self, id: u64) {
        self.send(
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}).to_string(),
        );
    }

    /// Waits for the result of tool call `id`. Returns its text, as `Err` if `isError` is set.
    #[track_caller]
    pub fn wait_for_result(&mut self, id: u64) -> Result<String, String> {
        let response = self.wait_for_response(id);
        let text = response["result"].get_array("content")[0].get_str("text").to_owned();
        assert!(text.len() <= MAX_RESULT_BYTES);
        if response["result"]["isError"] == true { Err(text) } else { Ok(text) }
    }

    #[track_caller]
    pub fn call_ok(&mut self, tool: &str, arguments: Value) -> String {
        let id = self.start_call(tool, arguments);
        self.wait_for_result(id).unwrap()
    }

    #[track_caller]
    pub fn call_err(&mut self, tool: &str, arguments: Value) -> String {
        let id = self.start_call(tool, arguments);
        self.wait_for_result(id).unwrap_err()
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// Closes stdin, and returns the exit status and the unconsumed responses.
    pub fn finish(mut self) -> (ExitStatus, Vec<Value>) {
        self.close_stdin();
        let mut remaining = std::mem::take(&mut self.pending_responses);
        remaining.extend(std::iter::from_fn(|| self.receive()));
        (wait_until("the server's exit", || self.server.try_wait().unwrap()), remaining)
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        // EOF lets the server terminate its child processes. If it hangs, it is killed.
        self.close_stdin();
        while self.stdout_lines.recv_timeout(TEST_TIMEOUT).is_ok() {}
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in {text:.2000}");
}
