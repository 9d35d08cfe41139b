//! Decides on the calls that the seccomp filter suspends: connections, signals, and opening a new terminal. Runs on the
//! main thread of the spawner process, which is not confined, and never blocks.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::AddressFamily;
use rustix::net::sockopt::{Timeout, socket_timeout};
use rustix::process::{Pid, getpid};

use super::change_detector::{FileId, get_file_id};
use super::mechanisms::{Mechanisms, SocketSupervision};
use crate::sys::mounts::SANDBOX_PROCFS;
use crate::sys::procfs::{ProcFs, get_fd_path};
use crate::sys::seccomp::Syscall;
use crate::sys::seccomp_listener::{
    Listener, Notification, RESTART_CALL, Verdict, connect_to_raw_address, duplicate_remote_fd,
};
use crate::sys::socket_diag::{BoundSocket, SocketFile, list_bound_sockets};

/// How often a blocked connection is checked for a signal, and retried if the listener's backlog was full.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
const MAX_ADDRESS_BYTES: usize = 128;

/// The sockets of outside processes that commands may connect to.
pub struct AllowedSockets {
    /// Real paths of sockets, or of directories that contain them.
    pub paths: Vec<PathBuf>,
    /// The ssh agent is identified by its inode, because it is often in `/tmp`, where a command could replace it.
    pub agent_id: Option<FileId>,
}

pub struct Supervisor {
    listener: Listener,
    procfs: ProcFs,
    has_mount_view: bool,
    makes_connections: bool,
    allowed_sockets: AllowedSockets,
    /// The inodes of bound sockets that were found open in the sandbox.
    own_sockets: HashSet<u32>,
    blocked_connections: Vec<Connection>,
}

/// A `connect` call that the supervisor makes for a command.
struct Connection {
    notification: Notification,
    socket: OwnedFd,
    address: Vec<u8>,
    /// The socket file that `address` names through its descriptor.
    target: Option<OwnedFd>,
    started_at: Instant,
}

impl Supervisor {
    pub fn new(listener: OwnedFd, mechanisms: &Mechanisms, allowed_sockets: AllowedSockets) -> Self {
        Self {
            listener: Listener(listener),
            procfs: if mechanisms.has_namespaces() { SANDBOX_PROCFS } else { ProcFs::HOST },
            has_mount_view: mechanisms.has_namespaces(),
            makes_connections: mechanisms.socket_supervision == SocketSupervision::Exact,
            allowed_sockets,
            own_sockets: HashSet::new(),
            blocked_connections: Vec::new(),
        }
    }

    pub fn listener(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Adds the descriptors that [`Self::retry_connections`] waits for, and returns the timeout of that wait.
    pub fn add_poll_fds<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) -> Option<Duration> {
        // An unconnected Unix socket is always writable.
        let in_progress = self.blocked_connections.iter().filter(|connection| !is_unix_address(&connection.address));
        fds.extend(in_progress.map(|connection| PollFd::new(&connection.socket, PollFlags::OUT)));
        (!self.blocked_connections.is_empty()).then_some(RETRY_INTERVAL)
    }

    /// Call it when the listener is readable.
    pub fn handle_notification(&mut self) {
        let Some(notification) = self.listener.receive() else { return };
        let verdict = match notification.syscall {
            Syscall::Connect | Syscall::Socketcall => self.start_connection(notification),
            Syscall::Ioctl => self.open_terminal_peer(&notification).map(Some),
            Syscall::Fcntl => self.check_signal_target(notification.arguments[2] as i32).map(Some),
            _ => self.check_signal_target(notification.arguments[0] as i32).map(Some),
        };
        if let Some(verdict) = verdict.unwrap_or_else(|errno| Some(Verdict::Fail(errno))) {
            self.listener.respond(&notification, verdict);
        }
    }

    pub fn retry_connections(&mut self) {
        for connection in std::mem::take(&mut self.blocked_connections) {
            if !self.listener.is_pending(&connection.notification) {
                continue;
            }
            match connection.attempt().or_else(|| self.check_interruption(&connection)) {
                Some(verdict) => self.listener.respond(&connection.notification, verdict),
                None => self.blocked_connections.push(connection),
            }
        }
    }

    /// `target` is a process or thread id, or a negated process group id.
    fn check_signal_target(&self, target: i32) -> Result<Verdict, Errno> {
        let Some(id) = target.checked_abs().and_then(Pid::from_raw) else { return Ok(Verdict::Continue) };
        let mut member = self.procfs.read_process_info(id).filter(|process| target > 0 || process.group_id == -target);
        if target == -1 {
            return Err(Errno::PERM);
        }
        if target < 0 && member.is_none() {
            // A group never spans sessions, so any member decides.
            member = self.procfs.list_processes().into_iter().find(|process| process.group_id == -target);
        }
        let mut process = member.ok_or(Errno::SRCH)?;
        while process.parent_id != getpid().as_raw_pid() {
            let parent = Pid::from_raw(process.parent_id).ok_or(Errno::PERM)?;
            // If the parent has just exited, the process has a new one.
            let next = self.procfs.read_process_info(parent).or_else(|| {
                self.procfs.read_process_info(process.pid).filter(|current| current.parent_id != process.parent_id)
            });
            process = next.ok_or(Errno::PERM)?;
        }
        Ok(Verdict::Continue)
    }

    /// Performs `ioctl(master, TIOCGPTPEER, flags)`, through which `openpty` opens the other side of a new terminal.
    fn open_terminal_peer(&self, notification: &Notification) -> Result<Verdict, Errno> {
        let [master_fd, _, flags, ..] = notification.arguments;
        let fd_info = self.procfs.read_fields(notification.thread_id, &format!("fdinfo/{}", master_fd as i32));
        let Some(terminal_index) = fd_info.get_number("tty-index", 10) else { return Ok(Verdict::Continue) };
        let flags = OFlags::from_bits_retain(flags as u32);
        let own_flags = flags & (OFlags::ACCMODE | OFlags::NONBLOCK) | OFlags::NOCTTY | OFlags::CLOEXEC;
        let peer = rustix::fs::open(format!("/dev/pts/{terminal_index}"), own_flags, Mode::empty())?;
        self.listener.inject_fd(notification, peer.as_fd(), flags.contains(OFlags::CLOEXEC)).map(Verdict::Return)
    }

    /// Returns `None` if the call blocks.
    fn start_connection(&mut self, notification: Notification) -> Result<Option<Verdict>, Errno> {
        let thread_id = notification.thread_id;
        let read_memory =
            |pointer, buffer: &mut [u8]| self.procfs.read_memory(thread_id, pointer, buffer).or(Err(Errno::FAULT));
        let [mut fd, mut pointer, mut length, ..] = notification.arguments;
        if notification.syscall == Syscall::Socketcall {
            let mut words = [[0; 4]; 3];
            read_memory(pointer, words.as_flattened_mut())?;
            [fd, pointer, length] = words.map(|word| u32::from_ne_bytes(word).into());
        }
        if length as u32 as usize > MAX_ADDRESS_BYTES {
            return Err(Errno::INVAL);
        }
        let mut address = vec![0; length as u32 as usize];
        read_memory(pointer, &mut address)?;

        let mut target = None;
        if is_unix_address(&address) {
            match &address[2..] {
                [] => return Err(Errno::INVAL),
                name @ [0, ..] => self.check_owner(|socket| socket.name == name)?,
                name => target = Some(self.open_allowed_socket(thread_id, name)?),
            }
        }
        if !self.makes_connections {
            return Ok(Some(Verdict::Continue));
        }
        // The command can change its memory and its files after the check, so the call uses what was checked.
        if let Some(target) = &target {
            address.splice(2.., get_fd_path(target).into_os_string().into_encoded_bytes());
        }
        let process_id = self.procfs.read_fields(thread_id, "status").get_number("Tgid", 10);
        let socket =
            duplicate_remote_fd(process_id.and_then(|id| Pid::from_raw(id as i32)).ok_or(Errno::SRCH)?, fd as i32)?;
        if !self.listener.is_pending(&notification) {
            return Err(Errno::SRCH);
        }
        let connection = Connection { notification, socket, address, target, started_at: Instant::now() };
        let verdict = connection.attempt();
        if verdict.is_none() {
            self.blocked_connections.push(connection);
        }
        Ok(verdict)
    }

    /// Resolves `sun_path` as the calling thread would, and checks the socket that it names.
    fn open_allowed_socket(&mut self, thread_id: Pid, sun_path: &[u8]) -> Result<OwnedFd, Errno> {
        let path = Path::new(OsStr::from_bytes(sun_path.split(|&byte| byte == 0).next().unwrap_or_default()));
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let open_in_process =
            |relative: &Path| rustix::fs::open(self.procfs.get_path(thread_id, relative), flags, Mode::empty());
        let file = if let Ok(relative) = path.strip_prefix("/proc/self") {
            open_in_process(relative)?
        } else if path.is_relative() {
            open_in_process(&Path::new("cwd").join(path))?
        } else if self.has_mount_view {
            rustix::fs::openat2(open_in_process("root".as_ref())?, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?
        } else {
            rustix::fs::open(path, flags, Mode::empty())?
        };
        let stat = rustix::fs::fstat(&file)?;
        let id = Some((stat.st_dev, stat.st_ino));
        // In a nested mount namespace, another socket can appear under an allowed path.
        let is_allowed_path = get_fd_path(&file).read_link().is_ok_and(|real_path| {
            self.allowed_sockets.paths.iter().any(|allowed| real_path.starts_with(allowed))
                && get_file_id(&real_path) == id
        });
        if !is_allowed_path && self.allowed_sockets.agent_id != id {
            let socket_file = SocketFile::from_fd(file.as_fd())?;
            self.check_owner(|socket| socket.is_bound_to(socket_file))?;
        }
        Ok(file)
    }

    /// Checks that the sandbox has every socket open that `is_target` selects.
    fn check_owner(&mut self, is_target: impl Fn(&BoundSocket) -> bool) -> Result<(), Errno> {
        let sockets = list_bound_sockets().or(Err(Errno::ACCESS))?;
        let mut targets: Vec<_> =
            sockets.iter().filter(|socket| is_target(socket)).map(|socket| socket.inode).collect();
        if targets.is_empty() {
            return Err(Errno::CONNREFUSED);
        }
        self.own_sockets.retain(|&inode| sockets.iter().any(|socket| socket.inode == inode));
        targets.retain(|inode| !self.own_sockets.contains(inode));
        if targets.is_empty() {
            return Ok(());
        }
        // The spawner process itself has the sockets of its agent relays.
        let descendants = self.procfs.list_descendants(getpid());
        for pid in descendants.iter().map(|process| process.pid).chain([getpid()]) {
            let open_inodes = self.procfs.list_socket_inodes(pid);
            self.own_sockets.extend(targets.extract_if(.., |inode| open_inodes.contains(inode)));
            if targets.is_empty() {
                return Ok(());
            }
        }
        Err(Errno::ACCESS)
    }

    /// A suspended thread handles no signal, so the supervisor ends the call as the kernel would.
    fn check_interruption(&self, connection: &Connection) -> Option<Verdict> {
        let timeout = socket_timeout(&connection.socket, Timeout::Send).ok().flatten();
        if timeout.is_some_and(|timeout| connection.started_at.elapsed() >= timeout) {
            return Some(Verdict::Fail(if connection.target.is_some() { Errno::AGAIN } else { Errno::INPROGRESS }));
        }
        let status = self.procfs.read_fields(connection.notification.thread_id, "status");
        let unblocked = !status.get_number("SigBlk", 16)?;
        let has_thread_signal = status.get_number("SigPnd", 16)? & unblocked != 0;
        let has_process_signal = status.get_number("ShdPnd", 16)? & unblocked != 0;
        if has_thread_signal || has_process_signal && status.get_number("Threads", 10) == Some(1) {
            return Some(Verdict::Fail(RESTART_CALL));
        }
        // The kernel delivers a signal for the process to its main thread, unless that blocks it.
        let is_main_thread = status.get_number("Tgid", 10) == status.get_number("Pid", 10);
        (has_process_signal && is_main_thread).then_some(Verdict::Fail(Errno::INTR))
    }
}

impl Connection {
    /// Calls `connect` without blocking. Returns `None` if the command's own call would still block.
    fn attempt(&self) -> Option<Verdict> {
        let is_blocking = rustix::fs::fcntl_getfl(&self.socket).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK));
        let _ = rustix::io::ioctl_fionbio(&self.socket, true);
        let result = connect_to_raw_address(self.socket.as_fd(), &self.address);
        let _ = rustix::io::ioctl_fionbio(&self.socket, !is_blocking);
        match result {
            Ok(()) => Some(Verdict::Return(0)),
            Err(Errno::INPROGRESS | Errno::ALREADY) if is_blocking => None,
            Err(Errno::AGAIN) if is_blocking && is_unix_address(&self.address) => None,
            Err(errno) => Some(Verdict::Fail(errno)),
        }
    }
}

fn is_unix_address(address: &[u8]) -> bool {
    address.starts_with(&AddressFamily::UNIX.as_raw().to_ne_bytes())
}
