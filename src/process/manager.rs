//! Tracks the children and the spawner process, and runs the reaper thread, which delivers every exit status.
//!
//! The reaper waits for all children, so once it runs, `std::process::Command` cannot wait for one.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::{Mutex, RwLock};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, getpid, kill_process_group};

use super::background_output::BackgroundOutput;
use super::spawner_process::client::SpawnerClient;
use super::tree;
use crate::bail;
use crate::error::Error;
use crate::sandbox::git_guard::Activity;
use crate::sandbox::mechanisms::Mechanisms;
use crate::sandbox::{Sandbox, SandboxKind};
use crate::sys::OomAdjustment;

pub struct ProcessManager {
    sandbox: &'static Sandbox,
    /// By the pid that their parent sees, which is the spawner process if there is one.
    children: Mutex<HashMap<i32, Child>>,
    /// False once the runtime stops. It is read-locked from the start of a child until that is in `children`.
    may_start: RwLock<bool>,
    /// `None` if commands are not confined, or the spawner process has to be started.
    spawner: Mutex<Option<Arc<SpawnerClient>>>,
    /// For the children of the runtime itself.
    pub(super) oom_adjustment: Option<OomAdjustment>,
    new_background_pipes: Mutex<Vec<OwnedFd>>,
    reaper_waker: OwnedFd,
}

pub(super) struct Child {
    pub host_pid: Pid,
    pub has_terminal: bool,
    pub on_exit: Box<dyn FnOnce(i32) + Send>,
}

impl ProcessManager {
    /// `child_exits` comes from [`crate::sys::open_child_exit_fd`]. The spawner process starts in the background.
    pub fn start(child_exits: OwnedFd, sandbox: &'static Sandbox) -> io::Result<&'static Self> {
        // Orphans become children of this process instead of init, so that a stop can find them.
        let _ = rustix::process::set_child_subreaper(Some(getpid()));
        let manager = &*Box::leak(Box::new(Self {
            sandbox,
            children: Mutex::default(),
            may_start: RwLock::new(true),
            spawner: Mutex::new(None),
            oom_adjustment: if sandbox.uses_kernel() { None } else { OomAdjustment::new() },
            new_background_pipes: Mutex::default(),
            reaper_waker: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        }));
        thread::Builder::new().name("reaper".into()).spawn(move || manager.run_reaper(&child_exits))?;
        Ok(manager)
    }

    /// Keeps reading a pipe that a background job has open, so that the job can keep writing.
    pub fn discard_output(&self, pipe: OwnedFd) {
        self.new_background_pipes.lock().push(pipe);
        self.wake_reaper();
    }

    /// False once the runtime stops.
    pub fn may_start(&self) -> bool {
        *self.may_start.read()
    }

    /// Prevents the start of further children.
    pub fn close(&self) {
        *self.may_start.write() = false;
    }

    /// Terminates every descendant. One that ignores SIGTERM is killed after `grace_period`.
    pub fn terminate_all(&self, grace_period: Duration) {
        self.close();
        // Without `/proc`, only these groups can be found.
        for child in self.children.lock().values() {
            let _ = kill_process_group(child.host_pid, Signal::HUP);
        }
        let spawner = self.spawner.lock().clone();
        let spawner_pid = spawner.as_ref().map(|spawner| spawner.pid);
        tree::terminate_processes(grace_period, || tree::list_descendants(spawner_pid));
        if self.sandbox.kind().is_some() {
            self.sandbox.git_guard.run_full_scan(true, Activity::default);
        }
        match spawner {
            Some(spawner) => spawner.stop(),
            None => self.sandbox.remove_private_directories(),
        }
    }

    /// Returns the spawner process, and starts it if it does not run. Returns `None` if commands are not confined.
    pub(super) fn connect_spawner(&self) -> Result<Option<Arc<SpawnerClient>>, Error> {
        let Some(kind) = self.sandbox.kind().filter(|_| self.sandbox.uses_kernel()) else { return Ok(None) };
        let mut spawner = self.spawner.lock();
        if spawner.is_none() {
            let result = SpawnerClient::start(&self.sandbox.build_confinement_config());
            let mechanisms = match &result {
                Ok(client) => client.mechanisms.clone(),
                Err(error) => Mechanisms::none(error.to_string()),
            };
            self.sandbox.set_mechanisms(&mechanisms);
            let client = result.map_err(|error| {
                Error::from_spawn_error("start the sandbox's spawner process from /proc/self/exe", error)
                    .with_hint("Without it, commands need --sandbox text or --scope full.")
            })?;
            kind.check_mechanisms(&mechanisms)?;
            log_mechanisms(&mechanisms);
            *spawner = Some(Arc::new(client));
            self.wake_reaper();
        }
        Ok(spawner.clone())
    }

    /// Calls `start`, which returns a child and the pid that its parent sees, unless the runtime is stopping.
    pub(super) fn register_child(&self, start: impl FnOnce() -> Result<(i32, Child), Error>) -> Result<Pid, Error> {
        let may_start = self.may_start.read();
        if !*may_start {
            bail!(Cancelled, "The command was not started: the runtime is stopping.");
        }
        let (pid, child) = start()?;
        let host_pid = child.host_pid;
        self.children.lock().insert(pid, child);
        Ok(host_pid)
    }

    /// Whether a descendant runs that is neither the spawner process nor the idle shell of a session. It reads `/proc`.
    pub fn has_jobs(&self) -> bool {
        self.read_activity().has_jobs
    }

    pub(super) fn read_activity(&self) -> Activity {
        let parent = self.spawner.lock().as_ref().map_or_else(getpid, |spawner| spawner.pid);
        let children = self.children.lock();
        let session_leaders: Vec<_> =
            children.values().filter(|child| child.has_terminal).map(|child| child.host_pid).collect();
        drop(children);
        tree::read_activity(parent, &session_leaders)
    }

    pub(super) fn wake_reaper(&self) {
        let _ = rustix::io::write(&self.reaper_waker, &1u64.to_ne_bytes());
    }

    fn run_reaper(&self, child_exits: &OwnedFd) {
        // With another kind, the runtime exits with this error.
        if let Err(error) = self.connect_spawner()
            && self.sandbox.kind() == Some(SandboxKind::Auto)
        {
            log::warn!("Commands will be rejected. {error}");
        }
        let mut background_output = BackgroundOutput::new();
        loop {
            let spawner = self.spawner.lock().clone();
            let mut fds = vec![PollFd::new(&self.reaper_waker, PollFlags::IN), PollFd::new(child_exits, PollFlags::IN)];
            fds.extend(spawner.as_ref().map(|spawner| PollFd::from_borrowed_fd(spawner.exit_fd(), PollFlags::IN)));
            let first_pipe_index = fds.len();
            let scan_at = self.sandbox.git_guard.get_full_scan_deadline();
            let deadline = background_output.add_poll_fds(&mut fds).into_iter().chain(scan_at).min();
            let timeout = deadline
                .and_then(|deadline| Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok());
            let _ = rustix::event::poll(&mut fds, timeout.as_ref());
            let events: Vec<_> = fds.iter().map(PollFd::revents).collect();

            if let Some(spawner) = spawner.filter(|_| !events[2].is_empty()) {
                match spawner.receive_exit() {
                    Ok((pid, code)) => self.report_exit(pid, code),
                    Err(_) => self.handle_spawner_exit(),
                }
            }
            if !events[1].is_empty() {
                let _ = rustix::io::read(child_exits, &mut [0; 512]);
                while let Some((pid, code)) = tree::reap_child() {
                    if !self.sandbox.uses_kernel() {
                        self.report_exit(pid.as_raw_pid(), code);
                    }
                }
            }
            background_output.drain(&events[first_pipe_index..]);
            if !events[0].is_empty() {
                let _ = rustix::io::read(&self.reaper_waker, &mut [0; 8]);
                for pipe in self.new_background_pipes.lock().drain(..) {
                    background_output.add_pipe(pipe);
                }
            }
            if scan_at.is_some_and(|deadline| deadline <= Instant::now()) {
                self.sandbox.git_guard.run_full_scan(false, || self.read_activity());
            }
        }
    }

    fn report_exit(&self, pid: i32, code: i32) {
        let mut child = self.children.lock().remove(&pid);
        if child.is_none() {
            // It is an orphan, or it exited before the thread that started it could register it.
            drop(self.may_start.write());
            child = self.children.lock().remove(&pid);
        }
        if let Some(child) = child {
            (child.on_exit)(code);
        }
    }

    /// Kills the commands of a spawner process that has exited. The next command starts a new one.
    fn handle_spawner_exit(&self) {
        let may_start = self.may_start.write();
        let mut spawner = self.spawner.lock();
        if *may_start {
            log::warn!("The sandbox's spawner process has exited, so all commands were killed.");
        }
        *spawner = None;
        tree::terminate_processes(Duration::ZERO, || tree::list_descendants(None));
        let children = std::mem::take(&mut *self.children.lock());
        drop((spawner, may_start));
        for child in children.into_values() {
            (child.on_exit)(-Signal::KILL.as_raw());
        }
    }
}

fn log_mechanisms(mechanisms: &Mechanisms) {
    let gap_count = mechanisms.list_guarantees().iter().filter(|guarantee| guarantee.enforcement.is_err()).count();
    match gap_count {
        0 => log::info!("Sandbox: {}.", mechanisms.format_names()),
        _ => log::info!(
            "Sandbox: {}. `kiwi-runtime doctor` lists what this host cannot enforce.",
            mechanisms.format_names()
        ),
    }
}
