//! Injects faults with seccomp: one of the runtime's system calls fails or blocks, as on a failing disk.

use std::io;
use std::os::unix::process::CommandExt;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter, sock_fprog};

use crate::support::*;

#[derive(Clone, Copy)]
pub enum Fault {
    Fail(i32),
    Hang,
}

/// Connects a runtime in which `syscall` has `fault`. `argument_filter` limits the fault to calls with a given argument
/// index and value. Returns `None` if the kernel lacks seccomp support.
pub fn connect_with_fault(syscall: c_long, argument_filter: Option<(u32, u32)>, fault: Fault) -> Option<Daemon> {
    connect_with_fault_and_flags(syscall, argument_filter, fault, &[])
}

pub fn connect_with_fault_and_flags(
    syscall: c_long,
    argument_filter: Option<(u32, u32)>,
    fault: Fault,
    runtime_flags: &[&str],
) -> Option<Daemon> {
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let (load, jump_unless_equal) = (BPF_LD | BPF_W | BPF_ABS, BPF_JMP | BPF_JEQ);
    let (action, flags) = match fault {
        Fault::Fail(errno) => (libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        // The call waits for a reply on the notification descriptor, which the runtime inherits and never reads.
        Fault::Hang => (libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER),
    };
    let (index, value) = argument_filter.unwrap_or_default();
    let filter = [
        instruction(load, 0, 0),
        instruction(jump_unless_equal, syscall as u32, 3),
        instruction(load, 16 + 8 * index, 0),
        instruction(jump_unless_equal, value, argument_filter.is_some().into()),
        instruction(BPF_RET, action, 0),
        instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    // SAFETY: the kernel only reads `action`.
    if unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &(action & !0xffff)) } != 0 {
        report_skip("this kernel cannot intercept system calls");
        return None;
    }
    let install_filter = move || {
        let program = sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        // SAFETY: these are plain system calls, and the program outlives them.
        unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
            match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) {
                -1 => return Err(io::Error::last_os_error()),
                listener => libc::fcntl(listener as i32, libc::F_SETFD, 0),
            };
        }
        Ok(())
    };
    let mut daemon = Daemon::new();
    let mut command = daemon.build_connect_command(&[&["--token", TOKEN], runtime_flags].concat());
    // SAFETY: `install_filter` neither allocates nor locks.
    daemon.spawn(unsafe { command.pre_exec(install_filter) });
    daemon.accept();
    Some(daemon)
}

/// Waits until one of the runtime's threads is inside `syscall`.
pub fn wait_for_blocked_syscall(daemon: &Daemon, syscall: c_long) {
    let is_in_syscall = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("syscall"))
            .is_ok_and(|state| state.starts_with(&format!("{syscall} ")))
    };
    let list_threads = || std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap().flatten();
    wait_until("a blocked system call", || list_threads().any(is_in_syscall).then_some(()));
}

/// Makes each of `syscalls` fail with ENOSYS for `command` and its descendants.
pub fn fail_syscalls(command: &mut std::process::Command, syscalls: &[c_long]) {
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &syscall in syscalls {
        filter.push(instruction(BPF_JMP | BPF_JEQ, syscall as u32, 1));
        filter.push(instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0));
    }
    filter.push(instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let install_filter = move || {
        let program = sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        // SAFETY: these are plain system calls, and the program outlives them.
        let is_installed = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program) == 0
        };
        if is_installed { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: `install_filter` neither allocates nor locks.
    unsafe { command.pre_exec(install_filter) };
}
