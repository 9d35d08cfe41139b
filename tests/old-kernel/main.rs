//! Runs a program as if on Linux 3.10: every newer system call fails with ENOSYS, also in its children.

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

/// The highest system call number in Linux 3.10. Every architecture assigns the numbers chronologically.
const LAST_SUPPORTED_SYSCALL: u32 = libc::SYS_finit_module as u32;

fn main() -> std::io::Result<()> {
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JGT, LAST_SUPPORTED_SYSCALL, 1),
        instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the program during the call.
    let is_installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program) == 0
    };
    if !is_installed {
        return Err(std::io::Error::last_os_error());
    }
    let mut arguments = std::env::args_os().skip(1);
    let Some(executable) = arguments.next() else {
        return Err(std::io::Error::other("usage: old-kernel PROGRAM [ARGUMENT...]"));
    };
    Err(Command::new(executable).args(arguments).exec())
}
