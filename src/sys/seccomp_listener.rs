//! Receives the system calls that a seccomp filter suspends, and responds to them. Runs in the spawner process.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::seccomp::{Syscall, identify_syscall};

/// The kernel's ERESTARTSYS. A thread with a pending signal restarts the call or gets EINTR, as its handler specifies.
pub const RESTART_CALL: Errno = Errno::from_raw_os_error(512);

pub struct Listener(pub OwnedFd);

#[derive(Clone, Copy)]
pub struct Notification {
    id: u64,
    pub thread_id: Pid,
    pub syscall: Syscall,
    pub arguments: [u64; 6],
}

pub enum Verdict {
    /// The kernel makes the call. It reads pointer arguments again, so they can differ from what was checked.
    Continue,
    Return(i32),
    Fail(Errno),
}

impl Listener {
    /// Call it when the descriptor is readable. Returns `None` if the caller has been interrupted since.
    pub fn receive(&self) -> Option<Notification> {
        // SAFETY: a zeroed `seccomp_notif` is valid, and is the argument of this request.
        let notification = unsafe {
            let mut notification: libc::seccomp_notif = std::mem::zeroed();
            self.call_ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification).ok()?;
            notification
        };
        Some(Notification {
            id: notification.id,
            thread_id: Pid::from_raw(notification.pid as i32)?,
            syscall: identify_syscall(notification.data.arch, notification.data.nr as u32)?,
            arguments: notification.data.args,
        })
    }

    /// Whether the caller still waits, which proves that its thread id has not been reused.
    pub fn is_pending(&self, notification: &Notification) -> bool {
        // SAFETY: the request takes a `u64`.
        unsafe { self.call_ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { notification.id }).is_ok() }
    }

    pub fn respond(&self, notification: &Notification, verdict: Verdict) {
        let mut response = libc::seccomp_notif_resp { id: notification.id, val: 0, error: 0, flags: 0 };
        match verdict {
            Verdict::Continue => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Verdict::Return(value) => response.val = value.into(),
            Verdict::Fail(errno) => response.error = -errno.raw_os_error(),
        }
        // SAFETY: the request takes a `seccomp_notif_resp`. It fails only if the caller no longer waits.
        let _ = unsafe { self.call_ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// Duplicates `fd` into the caller, and returns its number there.
    pub fn inject_fd(&self, notification: &Notification, fd: BorrowedFd<'_>, is_cloexec: bool) -> Result<i32, Errno> {
        let mut request = libc::seccomp_notif_addfd {
            id: notification.id,
            flags: 0,
            srcfd: fd.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if is_cloexec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request takes a `seccomp_notif_addfd`.
        unsafe { self.call_ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }

    /// # Safety
    ///
    /// `T` must be the argument type of `request`.
    unsafe fn call_ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32, Errno> {
        // SAFETY: guaranteed by the caller.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
            -1 => Err(get_last_errno()),
            value => Ok(value),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Duplicates the descriptor `fd` of the process `pid`. Docker's default profile denies this.
pub fn duplicate_remote_fd(pid: Pid, fd: i32) -> Result<OwnedFd, Errno> {
    if fd < 0 {
        return Err(Errno::BADF);
    }
    rustix::process::pidfd_getfd(rustix::process::pidfd_open(pid, PidfdFlags::empty())?, fd, PidfdGetfdFlags::empty())
}

/// Calls `connect` with the bytes of a `sockaddr` of any family.
pub fn connect_to_raw_address(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel copies `address.len()` bytes, whatever their alignment.
    match unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as libc::socklen_t) } {
        -1 => Err(get_last_errno()),
        _ => Ok(()),
    }
}

fn get_last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}
