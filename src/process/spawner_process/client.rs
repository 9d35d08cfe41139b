//! The runtime's connection to the spawner process. Its calls block, on the thread that starts a command.

use std::collections::VecDeque;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions};

use super::ARGUMENT;
use super::messages::{ControlRequest, ControlResponse, Exit, Greeting, SpawnRequest, SpawnResponse};
use crate::sandbox::agent_relay::MAX_RELAY_COUNT;
use crate::sandbox::change_detector::{FileId, get_file_id};
use crate::sandbox::confine::ConfinementConfig;
use crate::sandbox::landlock_rules::{build_host_ruleset, build_view_ruleset};
use crate::sandbox::mechanisms::Mechanisms;
use crate::sandbox::mount_plan::MountPlan;
use crate::sandbox::policy::{Access, FilesystemPolicy};
use crate::sys::channel::{Channel, Received};
use crate::sys::{self, Exec, Program};
use crate::util::ids::random_name;

/// Deleting large private temporary directories takes longer, and continues after the runtime has exited.
const STOP_TIMEOUT: Duration = Duration::from_millis(250);

pub struct SpawnerClient {
    pub mechanisms: Mechanisms,
    pub pid: Pid,
    /// The root of the mount view, if there are namespaces.
    view_root: Option<OwnedFd>,
    spawn_channel: Mutex<Channel>,
    exit_channel: Channel,
    control: Mutex<Control>,
}

/// The control channel, and the state that was sent over it.
struct Control {
    channel: Channel,
    policy: Option<Arc<FilesystemPolicy>>,
    plan: MountPlan,
    session_directories: Vec<PathBuf>,
    /// For the children that need no rule of their own.
    shared_ruleset: Option<Arc<OwnedFd>>,
    /// The agent socket that is granted directly.
    own_agent: Option<(PathBuf, Option<FileId>)>,
    relays: VecDeque<AgentRelay>,
}

struct AgentRelay {
    agent_path: PathBuf,
    agent_id: FileId,
    relay_path: PathBuf,
}

/// Starts a spawner process only to learn which mechanisms work. Call it while no reaper runs.
pub fn probe_mechanisms(config: &ConfinementConfig) -> io::Result<Mechanisms> {
    let mechanisms = SpawnerClient::start(config)?.mechanisms;
    let _ = rustix::process::wait(WaitOptions::empty());
    Ok(mechanisms)
}

impl SpawnerClient {
    pub fn start(config: &ConfinementConfig) -> io::Result<Self> {
        let (channel, remote_end) = Channel::create_pair()?;
        let null_device = File::options().write(true).open("/dev/null")?;
        // A dynamically linked build can need the library path.
        let library_path =
            std::env::var_os("LD_LIBRARY_PATH").map(|path| [b"LD_LIBRARY_PATH=", path.as_bytes()].concat());
        let program = Program {
            // This path works even if the binary has been replaced or deleted.
            arguments: vec![c"/proc/self/exe".into(), CString::new(ARGUMENT)?],
            environment: library_path.into_iter().map(CString::new).collect::<Result<_, _>>()?,
            working_directory: c"/".into(),
            has_terminal: false,
        };
        let stdio = [remote_end.as_fd(), null_device.as_fd(), null_device.as_fd()];
        sys::spawn(&Exec { program: &program, stdio, landlock_ruleset: None, oom_adjustment: None })?;
        drop(remote_end);
        channel.send(config, &[], None)?;

        let Received { message, fds, pid } = channel.receive::<Greeting>()?;
        let mechanisms = message.map_err(io::Error::other)?;
        let mut fds = fds.into_iter();
        let mut take_fd = || fds.next().ok_or(Errno::MFILE);
        let own_agent = config.agent_socket.as_ref().map(|path| (path.into(), get_file_id(path.as_ref())));
        let control = Control {
            channel,
            policy: None,
            plan: MountPlan::default(),
            session_directories: Vec::new(),
            shared_ruleset: None,
            own_agent,
            relays: VecDeque::new(),
        };
        Ok(Self {
            spawn_channel: Mutex::new(take_fd()?.into()),
            exit_channel: take_fd()?.into(),
            view_root: mechanisms.has_namespaces().then(take_fd).transpose()?,
            pid: pid.ok_or(Errno::SRCH)?,
            control: Mutex::new(control),
            mechanisms,
        })
    }

    pub fn view_root(&self) -> Option<BorrowedFd<'_>> {
        self.view_root.as_ref().map(AsFd::as_fd)
    }

    /// Brings the mounts and the shared rule set up to date with the result of `get_policy`, and returns that. Makes
    /// `session_directory` readable while it exists.
    pub fn enforce_policy(
        &self,
        get_policy: impl FnOnce() -> Arc<FilesystemPolicy>,
        session_directory: Option<&Path>,
    ) -> io::Result<Arc<FilesystemPolicy>> {
        let mut control = self.control.lock();
        let policy = get_policy();
        let is_current = control.policy.as_ref().is_some_and(|enforced| Arc::ptr_eq(enforced, &policy));
        if self.view_root.is_some() && (!is_current || session_directory.is_some()) {
            control.session_directories.retain(|directory| directory.exists());
            control.session_directories.extend(session_directory.map(Into::into));
            let plan = MountPlan::new(&policy, &control.session_directories);
            if plan != control.plan {
                (control.policy, control.plan) = (None, MountPlan::default());
                control.request(&ControlRequest::Mount(&plan), &[])?;
                control.plan = plan;
            }
        }
        if !is_current && self.mechanisms.landlock_abi > 0 {
            let ruleset = match self.view_root() {
                Some(root) => build_view_ruleset(&policy, root)?,
                None => build_host_ruleset(&policy, None, None)?,
            };
            control.shared_ruleset = Some(Arc::new(ruleset));
        }
        Ok(control.policy.insert(policy).clone())
    }

    /// Returns the path at which commands reach the agent at `real_path`, or `None` if they reach it directly.
    pub fn relay_agent(&self, policy: &FilesystemPolicy, real_path: &Path) -> io::Result<Option<PathBuf>> {
        let mut control = self.control.lock();
        // A command could have moved another socket to a path that it can write, so the first one there counts.
        let is_pinned = policy.permits(real_path, Access::Write);
        let current_id = get_file_id(real_path);
        if current_id.is_none()
            || control
                .own_agent
                .as_ref()
                .is_some_and(|(path, id)| path == real_path && (is_pinned || *id == current_id))
        {
            return Ok(None);
        }
        let is_match =
            |relay: &&AgentRelay| relay.agent_path == real_path && (is_pinned || Some(relay.agent_id) == current_id);
        if let Some(relay) = control.relays.iter().find(is_match) {
            return Ok(Some(relay.relay_path.clone()));
        }
        let agent = sys::open_real_path(real_path, OFlags::PATH)?;
        let stat = rustix::fs::fstat(&agent)?;
        if !FileType::from_raw_mode(stat.st_mode).is_socket() {
            return Ok(None);
        }
        let listener = self.request_spawner(&SpawnRequest::CreateSocket, &[])?.fds.pop().ok_or(Errno::MFILE)?;
        let relay_path = PathBuf::from(format!("/tmp/kiwi-agent-{}", random_name()));
        control.request(
            &ControlRequest::RelayAgent { path: relay_path.clone().into() },
            &[listener.as_fd(), agent.as_fd()],
        )?;
        let agent_id = (stat.st_dev, stat.st_ino);
        control.relays.push_front(AgentRelay {
            agent_path: real_path.into(),
            agent_id,
            relay_path: relay_path.clone(),
        });
        control.relays.truncate(MAX_RELAY_COUNT);
        Ok(Some(relay_path))
    }

    /// Starts a child under `policy`, which must have been enforced. Returns its pid in the spawner's namespace, and
    /// on the host.
    pub fn spawn(
        &self,
        policy: &FilesystemPolicy,
        program: Program,
        stdio: [BorrowedFd<'_>; 3],
        private_directory: Option<&Path>,
    ) -> io::Result<(i32, Pid)> {
        let terminal = program.has_terminal.then_some(stdio[0]);
        let ruleset = match self.view_root.is_none() && (terminal.is_some() || private_directory.is_some()) {
            true => Some(Arc::new(build_host_ruleset(policy, terminal, private_directory)?)),
            false => self.control.lock().shared_ruleset.clone(),
        };
        let mut fds = stdio.to_vec();
        fds.extend(ruleset.as_ref().map(|ruleset| ruleset.as_fd()));
        let response = self.request_spawner(&SpawnRequest::Spawn { program, has_ruleset: ruleset.is_some() }, &fds)?;
        let host_pid = if self.view_root.is_some() { response.pid } else { Pid::from_raw(response.message) };
        Ok((response.message, host_pid.ok_or(Errno::SRCH)?))
    }

    fn request_spawner(&self, request: &SpawnRequest, fds: &[BorrowedFd<'_>]) -> io::Result<Received<i32>> {
        let channel = self.spawn_channel.lock();
        channel.send(request, fds, None)?;
        let Received { message, fds, pid } = channel.receive::<SpawnResponse>()?;
        Ok(Received { message: message.map_err(io::Error::from_raw_os_error)?, fds, pid })
    }

    /// Readable when [`Self::receive_exit`] does not block.
    pub fn exit_fd(&self) -> BorrowedFd<'_> {
        self.exit_channel.as_fd()
    }

    /// Returns a child's pid in the spawner's namespace, and its exit code. Fails if the spawner process has exited.
    pub fn receive_exit(&self) -> io::Result<(i32, i32)> {
        let Exit { pid, code } = self.exit_channel.receive()?.message;
        Ok((pid, code))
    }

    /// Makes the spawner process kill the remaining commands, remove its files and exit.
    pub fn stop(&self) {
        if let Some(control) = self.control.try_lock_for(STOP_TIMEOUT) {
            let _ = control.channel.set_read_timeout(STOP_TIMEOUT);
            let _ = control.request(&ControlRequest::Stop, &[]);
        }
    }
}

impl Control {
    fn request(&self, request: &ControlRequest<&MountPlan>, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.channel.send(request, fds, None)?;
        for warning in self.channel.receive::<ControlResponse>()?.message.map_err(io::Error::other)? {
            log::warn!("{warning}");
        }
        Ok(())
    }
}
