//! Enters new namespaces and gives up privileges. Runs in the spawner process.

use std::os::fd::BorrowedFd;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::{CapabilitySet, UnshareFlags};

/// The capabilities with which root could bypass a mount, Landlock or seccomp, read kernel memory or change the host.
const DROPPED_CAPABILITIES: CapabilitySet = CapabilitySet::DAC_READ_SEARCH
    .union(CapabilitySet::LINUX_IMMUTABLE)
    .union(CapabilitySet::SYS_MODULE)
    .union(CapabilitySet::SYS_RAWIO)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::SYS_PTRACE)
    .union(CapabilitySet::SYS_PACCT)
    .union(CapabilitySet::SYS_ADMIN)
    .union(CapabilitySet::SYS_BOOT)
    .union(CapabilitySet::SYS_TIME)
    .union(CapabilitySet::SYS_TTY_CONFIG)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::AUDIT_CONTROL)
    .union(CapabilitySet::MAC_OVERRIDE)
    .union(CapabilitySet::MAC_ADMIN)
    .union(CapabilitySet::SYSLOG)
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::BPF)
    .union(CapabilitySet::CHECKPOINT_RESTORE);

/// Returns the child's pid in the parent, and `None` in the child.
///
/// # Safety
///
/// No other thread may exist: the child would inherit the locks that it holds.
pub unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the caller guarantees that the process has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Moves this process to new mount and IPC namespaces, and its next child to a new PID namespace. Without CAP_SYS_ADMIN
/// it also enters a user namespace, in which it keeps its user and group ids.
pub fn unshare_namespaces() -> io::Result<()> {
    let flags = UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    // SAFETY: the descriptor table stays shared.
    match unsafe { rustix::thread::unshare_unsafe(flags) } {
        Err(Errno::PERM) => {}
        result => return Ok(result?),
    }
    let (user_id, group_id) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: as above.
    unsafe { rustix::thread::unshare_unsafe(flags | UnshareFlags::NEWUSER) }?;
    // Linux before 3.19 has no such file, and does not require it.
    let _ = fs::write("/proc/self/setgroups", "deny");
    fs::write("/proc/self/uid_map", format!("{user_id} {user_id} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group_id} {group_id} 1"))
}

/// Changes the root directory of the calling thread, and of no other.
pub fn change_thread_root(root: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the descriptor table stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?;
    rustix::process::fchdir(root)?;
    Ok(rustix::process::chroot(".")?)
}

/// Ensures that no program that the calling thread executes gains privileges or has [`DROPPED_CAPABILITIES`]. The
/// thread keeps them if it can, which prevents those programs from tracing it.
pub fn restrict_child_privileges() -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let mut sets = rustix::thread::capabilities(None)?;
    sets.inheritable -= DROPPED_CAPABILITIES;
    for capability in DROPPED_CAPABILITIES.iter() {
        // It fails without CAP_SETPCAP. With `no_new_privs`, the permitted set is a bound too.
        if rustix::thread::remove_capability_from_bounding_set(capability).is_err() {
            sets.permitted -= capability;
            sets.effective -= capability;
        }
    }
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

/// Whether Yama lets this process read the memory of its descendants.
pub fn can_trace_descendants() -> bool {
    match super::procfs::read_sysctl("kernel.yama.ptrace_scope") {
        None | Some(0 | 1) => true,
        Some(2) => {
            rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE))
        }
        Some(_) => false,
    }
}
