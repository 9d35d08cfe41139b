//! The `unsafe` code and the Linux-specific calls. It imports nothing from the crate and contains no policy. Runs on
//! the calling thread.

#![allow(unsafe_code)]

pub mod allocator;
pub mod channel;
pub mod file_events;
pub mod host_memory;
pub mod landlock;
#[cfg(all(target_arch = "x86_64", any(target_env = "musl", test)))]
mod memory;
pub mod mounts;
pub mod namespaces;
#[cfg(feature = "analysis-core")]
pub mod parser_allocator;
pub mod procfs;
mod real_path;
#[cfg(any(feature = "python", feature = "ruby"))]
pub mod scanner_guard;
pub mod seccomp;
pub mod seccomp_listener;
pub mod socket_diag;
mod spawn;
mod startup;
pub mod terminal_io;

use std::ffi::{CStr, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, ptr};

pub use real_path::{create_real_directory, open_below, open_real_path};
pub use spawn::{Exec, OomAdjustment, Program, spawn};
pub use startup::{redact_argv_value, release_executable_pages, seal_inherited_descriptors, take_env_var};

fn build_signal_set(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a zeroed set is valid, and empty.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Returns a descriptor that becomes readable when a child exits. Call it before any thread starts, so that every
/// thread inherits the blocked SIGCHLD.
pub fn open_child_exit_fd() -> io::Result<OwnedFd> {
    let set = build_signal_set(&[libc::SIGCHLD]);
    // SAFETY: the set is valid, and a descriptor that signalfd returns has no other owner.
    unsafe {
        // A parent that ignored SIGCHLD would have the kernel discard our children's statuses.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
        match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}

/// Ignores `signal`, and returns whether it was ignored before.
pub fn ignore_signal(signal: rustix::process::Signal) -> bool {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_IGN) == libc::SIG_IGN }
}

/// Keeps at most `bytes` of unsent data in the kernel, so that an urgent message can overtake the
/// rest in our own queue. Linux before 3.12 rejects the option, and only that ordering is lost.
pub fn limit_unsent_bytes(socket: BorrowedFd<'_>, bytes: c_int) {
    let (value, size) = ((&raw const bytes).cast(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the option takes an int, and is given one.
    unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, value, size) };
}

/// Returns the number of minor page faults of this process.
pub fn get_page_fault_count() -> u64 {
    // SAFETY: a zeroed `rusage` is valid, and the call only fills it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_minflt as u64
    }
}

/// Returns the C library's description of `errno`, such as "Permission denied".
pub fn describe_errno(errno: rustix::io::Errno) -> String {
    let mut buffer = [0u8; 128];
    // SAFETY: the pointer and the length describe `buffer`, whose last byte stays NUL.
    unsafe { libc::strerror_r(errno.raw_os_error(), buffer.as_mut_ptr().cast(), buffer.len() - 1) };
    CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned()
}
