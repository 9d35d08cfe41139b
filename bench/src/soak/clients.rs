//! The soak test of one `mcp --linger` daemon: concurrent clients start jobs and are dropped, and their successors
//! must receive all of the output.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdout, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use serde_json::{Value, json};

use super::resource_usage::ResourceUsage;
use crate::environment::{TempHome, create_temp_directory};
use crate::process::Process;
use crate::{Result, ensure};

const WORKER_COUNT: u64 = 4;
const LINE_COUNT: usize = 200;
const TIMEOUT: Duration = Duration::from_secs(120);

struct Host<'a> {
    program: &'a [String],
    flags: &'a [String],
    home: TempHome,
    workspace: &'a Path,
}

struct Relay {
    process: Process,
    stdout: BufReader<ChildStdout>,
}

#[derive(Deserialize)]
struct RpcResponse {
    result: ToolResult,
}

#[derive(Deserialize)]
struct ToolResult {
    content: [TextContent; 1],
}

#[derive(Deserialize)]
struct TextContent {
    text: String,
}

/// Returns the number of dropped clients.
pub fn soak_daemon(program: &[String], flags: &[String], duration: Duration, seed: u64) -> Result<usize> {
    let workspace = create_temp_directory()?;
    let host = Host { program, flags, home: TempHome::new()?, workspace: workspace.path() };
    let result = host.run_phases(duration, seed);
    let status = host.run_subcommand("status")?;
    host.run_subcommand("stop")?;
    result.map_err(|violation| {
        let log = status.split("log: ").nth(1).and_then(|path| std::fs::read(path.trim_end()).ok()).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().filter(|line| !line.contains("│ line")).collect();
        format!("{violation}\nEnd of the daemon's log:\n{}", lines[lines.len().saturating_sub(40)..].join("\n")).into()
    })
}

impl Host<'_> {
    fn run_phases(&self, duration: Duration, seed: u64) -> Result<usize> {
        // This client keeps the daemon alive between the phases.
        let mut anchor = self.start_relay()?;
        anchor.call_tool("list_dir", json!({}))?;
        let status = self.run_subcommand("status")?;
        let pid = status.split(": pid ").nth(1).and_then(|rest| Pid::from_raw(rest.split(',').next()?.parse().ok()?));
        let pid = pid.ok_or_else(|| format!("no daemon is running: {status}"))?;
        let measure_usage = || ResourceUsage::measure(pid, &self.home, self.workspace);

        self.run_workers(Duration::ZERO, !seed)?;
        let start = measure_usage()?;
        println!("daemon at the start: {start}");
        let dropped_count = self.run_workers(duration, seed)?;
        wait_until("the daemon to release its resources", || Ok(measure_usage()?.is_within(&start)))?;
        println!("daemon at the end:   {}", measure_usage()?);
        Ok(dropped_count)
    }

    fn run_workers(&self, duration: Duration, seed: u64) -> Result<usize> {
        let deadline = Instant::now() + duration;
        let has_failed = AtomicBool::new(false);
        let run_worker = |index: u64| -> Result<usize> {
            let mut rng = Rng::with_seed(seed.wrapping_add(index));
            let mut dropped_count = 0;
            while dropped_count == 0 || Instant::now() < deadline && !has_failed.load(Ordering::Relaxed) {
                self.drop_and_reattach(&format!("job{index}"), &mut rng)
                    .inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?;
                dropped_count += 1;
            }
            Ok(dropped_count)
        };
        thread::scope(|scope| {
            let workers: Vec<_> = (0..WORKER_COUNT).map(|index| scope.spawn(move || run_worker(index))).collect();
            workers.into_iter().map(|worker| worker.join().map_err(|_| "a worker panicked")?).sum()
        })
    }

    fn drop_and_reattach(&self, session_id: &str, rng: &mut Rng) -> Result {
        let (marker, exit_code) = (format!("marker{}", rng.u64(..)), rng.u8(1..100));
        let command = format!(
            "echo {marker} > {session_id}; seq -f line%g {LINE_COUNT}; until [ -e {session_id}.proceed ]; do sleep 0.01; done; (exit {exit_code})"
        );
        let proceed_path = self.workspace.join(format!("{session_id}.proceed"));
        let _ = std::fs::remove_file(&proceed_path);
        let mut first = self.start_relay()?;
        first.send_call("session_run", json!({"session_id": session_id, "command": command}))?;
        let marker_path = self.workspace.join(session_id);
        wait_until("the job's start", || {
            Ok(std::fs::read_to_string(&marker_path).is_ok_and(|text| text.contains(&marker)))
        })?;
        let mut is_half_open = false;
        match rng.u8(..4) {
            0 => drop(first.process.0.stdin.take()),
            1 => kill_process(first.process.pid(), Signal::HUP)?,
            2 => kill_process(first.process.pid(), Signal::KILL)?,
            _ => is_half_open = true,
        }
        if !is_half_open {
            first.process.0.wait()?;
        }
        std::fs::write(&proceed_path, "")?;

        let mut second = self.start_relay()?;
        let output =
            second.call_tool("session_read", json!({"session_id": session_id, "wait_sec": TIMEOUT.as_secs()}))?;
        let line_numbers = output.lines().filter_map(|line| line.strip_prefix("line")?.parse::<usize>().ok());
        let is_complete = line_numbers.eq(1..=LINE_COUNT) && output.contains(&format!("exit {exit_code}"));
        ensure!(is_complete, "the output of {session_id} is incomplete: {output:.600}");
        let matches = second.call_tool("search_in_files", json!({"query": marker}))?;
        ensure!(matches.contains(&format!("{session_id}:1")), "a search missed the job's write: {matches:.300}");
        second.call_tool("session_close", json!({"session_id": session_id})).map(drop)
    }

    fn start_relay(&self) -> Result<Relay> {
        let mut command = self.home.build_command(self.program, self.workspace)?;
        command.args(["mcp", "--linger", "600"]).args(self.flags).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::start(&mut command)?;
        let stdout = BufReader::new(process.0.stdout.take().ok_or("the relay has no standard output")?);
        Ok(Relay { process, stdout })
    }

    fn run_subcommand(&self, name: &str) -> Result<String> {
        let output =
            self.home.build_command(self.program, self.workspace)?.arg(name).stdout(Stdio::piped()).output()?;
        Ok(String::from_utf8(output.stdout)?)
    }
}

impl Relay {
    fn send_call(&mut self, tool: &str, arguments: Value) -> Result {
        let params = json!({"name": tool, "arguments": arguments});
        let line = format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}));
        Ok(self.process.0.stdin.as_mut().ok_or("the relay's input is closed")?.write_all(line.as_bytes())?)
    }

    fn call_tool(&mut self, tool: &str, arguments: Value) -> Result<String> {
        self.send_call(tool, arguments)?;
        let mut line = String::new();
        self.stdout.read_line(&mut line)?;
        let response: RpcResponse =
            serde_json::from_str(&line).map_err(|error| format!("{tool}: {error} in {line:.300}"))?;
        let [content] = response.result.content;
        Ok(content.text)
    }
}

fn wait_until(description: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result {
    let deadline = Instant::now() + TIMEOUT;
    while !is_done()? {
        ensure!(Instant::now() < deadline, "waited {} s for {description}", TIMEOUT.as_secs());
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
