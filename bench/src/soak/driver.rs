//! The soak test of one runtime: a warm-up, a fault injection phase, and final consistency checks.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tempfile::TempDir;

use super::proxy::Proxy;
use super::requests::Requests;
use super::resource_usage::{ResourceUsage, list_temporary_files};
use super::send_log::SendLog;
use super::sessions::Sessions;
use super::{SoakStats, workspace};
use crate::backend::{Backend, Connection};
use crate::environment::{TempHome, create_temp_directory};
use crate::process::Process;
use crate::response::Response;
use crate::{Result, ensure};

/// The timeout of every wait. It is the only time limit, and far exceeds what a loaded machine needs.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long resource counts must be stable. A closed session is released shortly after its shell exits, and free memory
/// within 5 s.
const STABLE_PERIOD: Duration = Duration::from_secs(6);
const WARM_UP_REQUESTS: usize = 1_000;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(60);

pub struct Driver {
    name: String,
    process: Process,
    home: TempHome,
    workspace: TempDir,
    backend: Backend,
    proxy: Proxy,
    connection: Option<Connection>,
    last_received_at: Instant,
    rng: Rng,
    send_log: SendLog,
    requests: Requests,
    sessions: Sessions,
}

impl Driver {
    pub fn start(name: String, program: &[String], flags: &[String], mut rng: Rng) -> Result<Self> {
        let (home, workspace, backend) = (TempHome::new()?, create_temp_directory()?, Backend::start(true)?);
        workspace::populate(workspace.path())?;
        let proxy = Proxy::start(backend.listener.address, rng.u64(..))?;
        let mut command = home.build_command(program, workspace.path())?;
        backend.add_connect_arguments(&mut command, proxy.listener.address, &home)?;
        let process = Process::start(command.args(flags))?;
        let (send_log, requests, sessions) = Default::default();
        let (connection, last_received_at) = (None, Instant::now());
        Ok(Self {
            name,
            process,
            home,
            workspace,
            backend,
            proxy,
            connection,
            last_received_at,
            rng,
            send_log,
            requests,
            sessions,
        })
    }

    pub fn run(mut self, fault_duration: Duration) -> Result<SoakStats> {
        self.soak(fault_duration).map_err(|violation| {
            let log = fs::read(self.home.path("log")).unwrap_or_default();
            let end = String::from_utf8_lossy(&log[log.len().saturating_sub(1500)..]);
            format!("{}: {violation}\nEnd of its log:\n{end}", self.name).into()
        })
    }

    fn soak(&mut self, fault_duration: Duration) -> Result<SoakStats> {
        self.wait_for(|driver| Ok(driver.connection.is_none().then(|| "a connection".into())))?;
        self.send_log.enqueue(&self.home.open_checkpoint()?);
        self.requests.send_rare_requests(&mut self.send_log);
        while self.requests.completed_count() < WARM_UP_REQUESTS || self.sessions.completed_commands.is_empty() {
            self.generate_load()?;
        }
        let start = self.wait_until_idle(ResourceUsage::has_no_children)?;
        println!("{} at the start: {start}", self.name);

        self.proxy.set_faults_enabled(true);
        let (started_at, mut progress_at) = (Instant::now(), PROGRESS_INTERVAL);
        while started_at.elapsed() < fault_duration {
            self.generate_load()?;
            if started_at.elapsed() >= progress_at && progress_at < fault_duration {
                let (seconds, completed) = (progress_at.as_secs(), self.requests.completed_count());
                println!(
                    "{} under load after {seconds} s and {completed} requests: {}",
                    self.name,
                    self.measure_usage()?
                );
                progress_at += PROGRESS_INTERVAL;
            }
        }
        self.proxy.set_faults_enabled(false);
        let end = self.wait_until_idle(|end| end.is_within(&start))?;
        println!("{} at the end:   {end}", self.name);

        let status = self.process.stop(TIMEOUT)?;
        ensure!(status.is_some_and(|status| status.success()), "shutdown exited with {status:?}");
        let leftover_files = list_temporary_files(&self.home, self.workspace.path());
        ensure!(leftover_files.is_empty(), "shutdown left {leftover_files:?}");
        Ok(SoakStats {
            requests: self.requests.completed_count() + self.sessions.completed_commands.len(),
            reconnects: self.send_log.reconnect_count(),
            lost: self.requests.lost_count(),
            retransmissions: self.requests.retransmissions,
            kills: self.sessions.kills,
            gaps: self.sessions.gaps,
        })
    }

    fn measure_usage(&self) -> Result<ResourceUsage> {
        ResourceUsage::measure(self.process.pid(), &self.home, self.workspace.path())
    }

    /// Sends more requests, and receives one message.
    fn generate_load(&mut self) -> Result {
        ensure!(self.last_received_at.elapsed() < TIMEOUT, "no message received for {} s", TIMEOUT.as_secs());
        if self.connection.is_some() {
            self.requests.fill_window(&mut self.send_log, &mut self.rng);
            match self.rng.u8(..40) {
                0 => self.sessions.perform_random_action(&mut self.send_log, &mut self.rng, self.process.pid()),
                1..4 => _ = workspace::modify_churn_file(self.workspace.path(), &mut self.rng),
                _ => {}
            }
        }
        self.exchange().map(drop)
    }

    /// Waits for all requests, verifies the files on disk, and waits for stable resource usage that `is_acceptable`.
    fn wait_until_idle(&mut self, is_acceptable: impl Fn(&ResourceUsage) -> bool) -> Result<ResourceUsage> {
        self.drain()?;
        self.sessions.close_all(&mut self.send_log);
        // A disconnect at the end of fault injection may drop an abort request.
        while let Some(abort) = self.requests.file_model.build_upload_abort() {
            self.requests.send_mutation(&mut self.send_log, abort);
            self.drain()?;
        }
        self.drain()?;
        self.requests.file_model.compare_with_disk(self.workspace.path())?;
        self.wait_for(Self::check_ledger)?;
        let (mut resource_usage, mut changed_at) = (self.measure_usage()?, Instant::now());
        self.wait_for(|driver| {
            let previous = std::mem::replace(&mut resource_usage, driver.measure_usage()?);
            if !previous.has_same_counts(&resource_usage) {
                changed_at = Instant::now();
            }
            let is_done = is_acceptable(&resource_usage) && changed_at.elapsed() >= STABLE_PERIOD;
            Ok((!is_done).then(|| format!("the runtime to release some of its {resource_usage}")))
        })?;
        Ok(resource_usage)
    }

    /// Waits until every delivered request has a response.
    fn drain(&mut self) -> Result {
        let mut barrier_connection = None;
        self.wait_for(|driver| {
            if driver.connection.is_none() {
                return Ok(Some("a connection".into()));
            }
            if barrier_connection.replace(driver.send_log.reconnect_count()) != Some(driver.send_log.reconnect_count())
            {
                driver.requests.send_barrier(&mut driver.send_log);
            }
            let request = driver.requests.find_pending(&driver.send_log);
            Ok(request.map(|number| format!("the response to request {number}")).or(driver.sessions.find_pending()))
        })
    }

    /// Checks the file `ledger`, to which each command appends its number. Returns a description of a command that ran
    /// but has no response yet.
    fn check_ledger(&mut self) -> Result<Option<String>> {
        let mut executed = BTreeSet::new();
        for line in fs::read_to_string(self.workspace.path().join("ledger"))?.lines() {
            ensure!(executed.insert(line.parse::<u64>()?), "command {line} ran twice");
        }
        let reported = &self.requests.completed_commands | &self.sessions.completed_commands;
        ensure!(reported.is_subset(&executed), "commands {:?} have a response but never ran", &reported - &executed);
        let mut unreported =
            executed.difference(&reported).filter(|number| !self.sessions.aborted_commands.contains(number));
        Ok(unreported.next().map(|number| format!("the response to command {number}, which ran")))
    }

    /// Receives messages until `describe_pending` returns `None`.
    fn wait_for(&mut self, mut describe_pending: impl FnMut(&mut Self) -> Result<Option<String>>) -> Result {
        let deadline = Instant::now() + TIMEOUT;
        while let Some(description) = describe_pending(self)? {
            ensure!(Instant::now() < deadline, "waited {} s for {description}", TIMEOUT.as_secs());
            while self.exchange()? && Instant::now() < deadline {}
        }
        Ok(())
    }

    /// Sends the queued messages, and returns whether a message was received.
    fn exchange(&mut self) -> Result<bool> {
        let Some(connection) = &mut self.connection else {
            self.accept()?;
            return Ok(false);
        };
        let text =
            match connection.send(self.send_log.unsent.drain(..)).and_then(|()| connection.receive(POLL_INTERVAL)) {
                Ok(Some(text)) => text,
                Ok(None) => return Ok(false),
                Err(_) => {
                    self.connection = None;
                    return Ok(false);
                }
            };
        self.last_received_at = Instant::now();
        let response = Response::parse(&text)?;
        let result = match (&response.request_id, response.kind.as_str()) {
            (Some(id), _) => self.requests.on_response(&mut self.send_log, id.parse()?, &response, &text),
            (None, "pong") => Ok(()),
            (None, kind) if kind.starts_with("pty_") => self.sessions.on_message(&mut self.send_log, &response),
            _ => Err("unknown message type".into()),
        };
        result.map(|()| true).map_err(|violation| format!("{violation}. The message: {text:.600}").into())
    }

    fn accept(&mut self) -> Result {
        if let Some(status) = self.process.0.try_wait()? {
            return Err(format!("the runtime exited unexpectedly with {status}").into());
        }
        let Some(connection) = self.backend.accept(POLL_INTERVAL) else { return Ok(()) };
        self.send_log.on_connected();
        self.send_log.unsent.push(Connection::AUTH_OK.into());
        self.sessions.on_connected(&mut self.send_log, &connection.auth.pty_sessions)?;
        self.connection = Some(connection);
        Ok(())
    }
}
