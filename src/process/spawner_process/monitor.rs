//! The main thread of the spawner process. It is not confined, so it does what the confined thread cannot: it updates
//! mounts, supervises system calls, relays agents, reaps children, and cleans up at the end.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::messages::{ControlRequest, ControlResponse, Exit};
use super::server::AWAITED_CHILDREN;
use crate::process::tree::{reap_child, terminate_processes};
use crate::sandbox::agent_relay::AgentRelays;
use crate::sandbox::mount_plan::MountView;
use crate::sandbox::supervisor::Supervisor;
use crate::sys::channel::{Channel, Received};
use crate::sys::mounts::SANDBOX_PROCFS;
use crate::sys::procfs::ProcFs;

pub struct Monitor<'a> {
    control: &'a Channel,
    exit_channel: Channel,
    child_exits: OwnedFd,
    view: Option<MountView>,
    supervisor: Option<Supervisor>,
    relays: AgentRelays,
}

impl<'a> Monitor<'a> {
    pub fn new(
        control: &'a Channel,
        exit_channel: Channel,
        child_exits: OwnedFd,
        view: Option<MountView>,
        supervisor: Option<Supervisor>,
    ) -> Self {
        Self { control, exit_channel, child_exits, view, supervisor, relays: AgentRelays::default() }
    }

    /// Returns after the runtime has exited or requested a stop, and every command has been killed.
    pub fn run(mut self) {
        while let Ok(true) = self.handle_events() {}
        let procfs = if self.view.is_some() { SANDBOX_PROCFS } else { ProcFs::HOST };
        // The lock keeps the confined thread from starting another child.
        std::mem::forget(AWAITED_CHILDREN.lock());
        terminate_processes(Duration::ZERO, || {
            procfs.list_descendants(rustix::process::getpid()).iter().map(|process| process.pid).collect()
        });
        drop(self.relays);
        if let Some(view) = &mut self.view {
            view.remove_private_directories();
        }
        let _ = self.control.send(&ControlResponse::Ok(Vec::new()), &[], None);
    }

    /// Returns false if the runtime has requested a stop.
    fn handle_events(&mut self) -> io::Result<bool> {
        let mut fds = vec![PollFd::new(self.control, PollFlags::IN), PollFd::new(&self.child_exits, PollFlags::IN)];
        let mut timeout = None;
        if let Some(supervisor) = &self.supervisor {
            fds.push(PollFd::from_borrowed_fd(supervisor.listener(), PollFlags::IN));
            timeout = supervisor.add_poll_fds(&mut fds).and_then(|timeout| Timespec::try_from(timeout).ok());
        }
        self.relays.add_poll_fds(&mut fds);
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))?;
        let [has_request, has_exit, has_notification] =
            [0, 1, 2].map(|index| fds.get(index).is_some_and(|fd| !fd.revents().is_empty()));

        if has_exit {
            self.report_exits()?;
        }
        if let Some(supervisor) = &mut self.supervisor {
            supervisor.retry_connections();
            if has_notification {
                supervisor.handle_notification();
            }
        }
        self.relays.transfer();
        if has_request { self.handle_request() } else { Ok(true) }
    }

    fn report_exits(&self) -> io::Result<()> {
        let _ = rustix::io::read(&self.child_exits, &mut [0; 512]);
        loop {
            let mut awaited_children = AWAITED_CHILDREN.lock();
            let Some((pid, code)) = reap_child() else { return Ok(()) };
            let is_awaited = awaited_children.get_or_insert_default().remove(&pid);
            drop(awaited_children);
            if is_awaited {
                self.exit_channel.send(&Exit { pid: pid.as_raw_pid(), code }, &[], None)?;
            }
        }
    }

    fn handle_request(&mut self) -> io::Result<bool> {
        let Received { message, fds, .. } = self.control.receive()?;
        let response: ControlResponse = match (message, &mut self.view, <[OwnedFd; 2]>::try_from(fds)) {
            (ControlRequest::Stop, ..) => return Ok(false),
            (ControlRequest::Mount(plan), Some(view), _) => view.apply(plan),
            (ControlRequest::RelayAgent { path }, view, Ok([listener, agent])) => {
                // The working directory is the root of the view.
                let path = Path::new(&path);
                let own_path = path.strip_prefix("/").ok().filter(|_| view.is_some()).unwrap_or(path);
                self.relays
                    .add(listener, own_path.into(), agent)
                    .map(|()| Vec::new())
                    .map_err(|error| error.to_string())
            }
            _ => Err("the spawner process has too many open files".into()),
        };
        self.control.send(&response, &[], None)?;
        Ok(true)
    }
}
