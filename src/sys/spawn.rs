//! Starts a child process. Runs on the calling thread, which it suspends until the child has called `exec`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{fs, io, ptr};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::build_signal_set;

/// The parameters of a child that are not descriptors.
#[derive(Serialize, Deserialize)]
pub struct Program {
    /// The first is the absolute path of the executable.
    pub arguments: Vec<CString>,
    /// Each has the form `NAME=value`.
    pub environment: Vec<CString>,
    pub working_directory: CString,
    /// Whether standard input becomes the controlling terminal.
    pub has_terminal: bool,
}

pub struct Exec<'a> {
    pub program: &'a Program,
    pub stdio: [BorrowedFd<'a>; 3],
    pub landlock_ruleset: Option<BorrowedFd<'a>>,
    pub oom_adjustment: Option<&'a OomAdjustment>,
}

/// Makes the OOM killer prefer a child, and its descendants, to this process.
pub struct OomAdjustment {
    procfs: OwnedFd,
    value: String,
}

impl OomAdjustment {
    /// Returns `None` if `/proc` is not mounted.
    pub fn new() -> Option<Self> {
        let own_value: i32 = fs::read_to_string("/proc/self/oom_score_adj").ok()?.trim().parse().ok()?;
        // The unit is a thousandth of the available memory.
        let value = (own_value.max(0) + 500).min(1000).to_string();
        Some(Self { procfs: fs::File::open("/proc").ok()?.into(), value })
    }
}

struct ChildArgs<'a> {
    exec: &'a Exec<'a>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    errno: AtomicI32,
}

/// Starts a child in a new session, with default signal handling.
///
/// `Command` would fork to apply Landlock, and a fork costs more than starting the shell. As in `posix_spawn`, this
/// child shares the parent's memory until it calls `exec`.
pub fn spawn(exec: &Exec<'_>) -> io::Result<Pid> {
    #[repr(align(16))]
    struct Stack([u8; 32 << 10]);

    let to_pointers = |strings: &[CString]| strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
    let child_args = ChildArgs {
        exec,
        arguments: to_pointers(&exec.program.arguments),
        environment: to_pointers(&exec.program.environment),
        errno: 0.into(),
    };
    let mut stack = MaybeUninit::<Stack>::uninit();
    let mut previous_mask = build_signal_set(&[]);
    // SAFETY: CLONE_VFORK suspends this thread until the child has called exec or exited, so `stack` and `child_args`
    // outlive its use of them. All signals are blocked, so no handler of the parent runs in it.
    let (pid, clone_error) = unsafe {
        let mut all_signals = build_signal_set(&[]);
        libc::sigfillset(&mut all_signals);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all_signals, &mut previous_mask);
        let stack_top = (&raw mut (*stack.as_mut_ptr()).0).add(1).cast();
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let pid = libc::clone(run_child, stack_top, flags, (&raw const child_args).cast_mut().cast());
        let clone_error = io::Error::last_os_error();
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous_mask, ptr::null_mut());
        set_huge_pages_allowed(false);
        (pid, clone_error)
    };
    match child_args.errno.load(Ordering::SeqCst) {
        0 => Pid::from_raw(pid.max(0)).ok_or(clone_error),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// Runs in the child, in the parent's memory, so it may only make system calls.
extern "C" fn run_child(child_args: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a live `ChildArgs`.
    let ChildArgs { exec, arguments, environment, errno } = unsafe { &*child_args.cast::<ChildArgs<'_>>() };
    // SAFETY: these calls neither allocate nor lock, and both lists end in a null pointer.
    unsafe {
        for signal in 1..=64 {
            libc::signal(signal, libc::SIG_DFL);
        }
        set_huge_pages_allowed(true);
        if let Some(OomAdjustment { procfs, value }) = exec.oom_adjustment {
            let fd = libc::openat(procfs.as_raw_fd(), c"self/oom_score_adj".as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
            libc::write(fd, value.as_ptr().cast(), value.len());
        }
        let is_prepared = libc::setsid() >= 0
            && (0..).zip(exec.stdio).all(|(target, source)| libc::dup2(source.as_raw_fd(), target) >= 0)
            && (!exec.program.has_terminal || libc::ioctl(0, libc::TIOCSCTTY, 0) == 0)
            && libc::chdir(exec.program.working_directory.as_ptr()) == 0
            && exec
                .landlock_ruleset
                .is_none_or(|fd| libc::syscall(libc::SYS_landlock_restrict_self, fd.as_raw_fd(), 0) == 0)
            && libc::sigprocmask(libc::SIG_SETMASK, &build_signal_set(&[]), ptr::null_mut()) == 0;
        if is_prepared {
            libc::execve(arguments[0], arguments.as_ptr(), environment.as_ptr());
        }
        errno.store(*libc::__errno_location(), Ordering::SeqCst);
        libc::_exit(127)
    }
}

/// mimalloc disables transparent huge pages for this process, and the user's programs would inherit that.
fn set_huge_pages_allowed(is_allowed: bool) {
    if cfg!(target_env = "musl") {
        // SAFETY: it only sets a flag of this address space. Linux before 3.15 rejects the option.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, usize::from(!is_allowed), 0usize, 0usize, 0usize) };
    }
}
