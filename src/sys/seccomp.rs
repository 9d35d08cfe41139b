//! Compiles seccomp filters and installs them on the calling thread. Runs in the spawner process.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_ulong, sock_filter};
use rustix::io::Errno;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syscall {
    Connect,
    /// The multiplexer of socket calls on i386.
    Socketcall,
    Kill,
    Tkill,
    Tgkill,
    SigQueueInfo,
    TgSigQueueInfo,
    PidfdSendSignal,
    Fcntl,
    Ioctl,
    Prctl,
    Prlimit,
    Open,
    Openat,
    Openat2,
    Truncate,
    IoUringSetup,
}

use Syscall::*;

/// An `AUDIT_ARCH_*` value, and the numbers of its system calls.
type Architecture = (u32, &'static [(Syscall, u32)]);

/// These have the same number on every architecture.
const COMMON_NUMBERS: &[(Syscall, u32)] = &[(PidfdSendSignal, 424), (IoUringSetup, 425), (Openat2, 437)];

/// The native architecture, and the 32-bit one whose programs it also runs.
#[rustfmt::skip]
const ARCHITECTURES: &[Architecture] = if cfg!(target_arch = "x86_64") {
    &[
        (0xc000_003e, &[
            (Open, 2), (Ioctl, 16), (Connect, 42), (Kill, 62), (Fcntl, 72), (Truncate, 76), (SigQueueInfo, 129),
            (Prctl, 157), (Tkill, 200), (Tgkill, 234), (Openat, 257), (TgSigQueueInfo, 297), (Prlimit, 302),
        ]),
        (0x4000_0003, &[
            (Open, 5), (Kill, 37), (Ioctl, 54), (Fcntl, 55), (Truncate, 92), (Socketcall, 102), (Prctl, 172),
            (SigQueueInfo, 178), (Truncate, 193), (Fcntl, 221), (Tkill, 238), (Tgkill, 270), (Openat, 295),
            (TgSigQueueInfo, 335), (Prlimit, 340), (Connect, 362),
        ]),
    ]
} else if cfg!(target_arch = "aarch64") {
    &[
        (0xc000_00b7, &[
            (Fcntl, 25), (Ioctl, 29), (Truncate, 45), (Openat, 56), (Kill, 129), (Tkill, 130), (Tgkill, 131),
            (SigQueueInfo, 138), (Prctl, 167), (Connect, 203), (TgSigQueueInfo, 240), (Prlimit, 261),
        ]),
        (0x4000_0028, &[
            (Open, 5), (Kill, 37), (Ioctl, 54), (Fcntl, 55), (Truncate, 92), (Prctl, 172), (SigQueueInfo, 178),
            (Truncate, 193), (Fcntl, 221), (Tkill, 238), (Tgkill, 268), (Connect, 283), (Openat, 322),
            (TgSigQueueInfo, 363), (Prlimit, 369),
        ]),
    ]
} else {
    &[]
};

/// The bit that marks a call of the x32 ABI, which has other numbers under the architecture value of x86_64.
const X32_BIT: u32 = 0x4000_0000;
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

/// A test of 32 bits of an argument.
#[derive(Clone, Copy)]
pub struct Condition {
    offset: u32,
    mask: u32,
    value: u32,
}

impl Condition {
    pub fn equals(argument_index: u32, value: u32) -> Self {
        Self::masked_equals(argument_index, u32::MAX, value)
    }

    pub fn masked_equals(argument_index: u32, mask: u32, value: u32) -> Self {
        Self { offset: ARGUMENTS_OFFSET + 8 * argument_index, mask, value }
    }

    pub fn is_null(argument_index: u32) -> [Self; 2] {
        let low = Self::equals(argument_index, 0);
        [low, Self { offset: low.offset + 4, ..low }]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allow,
    Fail(Errno),
    /// Returns 0 without making the call.
    Skip,
    /// Suspends the caller until the listener responds.
    Notify,
}

/// A list of rules, of which the first that matches applies. Calls that match none are allowed.
#[derive(Default)]
pub struct Filter(Vec<(Syscall, Vec<Condition>, Action)>);

impl Filter {
    pub fn add_rule(&mut self, syscall: Syscall, conditions: &[Condition], action: Action) {
        self.0.push((syscall, conditions.to_vec(), action));
    }

    /// Installs the filter on the calling thread. Returns the listener, if a rule has [`Action::Notify`].
    pub fn install(&self) -> io::Result<Option<OwnedFd>> {
        if ARCHITECTURES.is_empty() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut instructions = self.compile();
        let program = libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
        let has_listener = self.0.iter().any(|(_, _, action)| *action == Action::Notify);
        // Without this flag, Linux 4.17 to 5.15 slow down a filtered process with speculation mitigations.
        let mut flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        if has_listener {
            flags |= libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            // With this flag, a signal does not interrupt a call that the listener has received.
            if supports_flags(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
                flags |= libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
            }
        }
        // SAFETY: the kernel copies `program` during the call, and a descriptor that it returns has no other owner.
        unsafe {
            let result = match has_listener || supports_flags(flags) {
                true => libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) as i32,
                false => libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program),
            };
            if result < 0 {
                return Err(io::Error::last_os_error());
            }
            Ok(has_listener.then(|| OwnedFd::from_raw_fd(result)))
        }
    }

    fn compile(&self) -> Vec<sock_filter> {
        let missing_call = encode_action(Action::Fail(Errno::NOSYS));
        let mut program = vec![encode_load(ARCHITECTURE_OFFSET)];
        for &(architecture, numbers) in ARCHITECTURES {
            let mut body = vec![encode_load(NUMBER_OFFSET), encode(BPF_JMP | BPF_JGE, X32_BIT, 0, 1), missing_call];
            for (syscall, conditions, action) in &self.0 {
                for &(_, number) in numbers.iter().chain(COMMON_NUMBERS).filter(|(known, _)| known == syscall) {
                    let remaining = |tested_count: usize| 3 * (conditions.len() - tested_count) as u8 + 1;
                    body.extend([encode_load(NUMBER_OFFSET), encode(BPF_JMP | BPF_JEQ, number, 0, remaining(0))]);
                    for (index, condition) in conditions.iter().enumerate() {
                        body.push(encode_load(condition.offset));
                        body.push(encode(BPF_ALU | BPF_AND, condition.mask, 0, 0));
                        body.push(encode(BPF_JMP | BPF_JEQ, condition.value, 0, remaining(index + 1)));
                    }
                    body.push(encode_action(*action));
                }
            }
            body.push(encode_action(Action::Allow));
            program.push(encode(BPF_JMP | BPF_JEQ, architecture, 1, 0));
            program.push(encode(BPF_JMP | libc::BPF_JA, body.len() as u32, 0, 0));
            program.extend(body);
        }
        program.push(missing_call);
        program
    }
}

/// Whether a listener can let a call continue. That has no probe, so this tests a flag that is two releases newer.
pub fn supports_listener() -> bool {
    supports_flags(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH)
}

pub(super) fn identify_syscall(architecture: u32, number: u32) -> Option<Syscall> {
    let (_, numbers) = ARCHITECTURES.iter().find(|(known, _)| *known == architecture)?;
    numbers.iter().find(|(_, known)| *known == number).map(|(syscall, _)| *syscall)
}

fn supports_flags(flags: c_ulong) -> bool {
    // SAFETY: the kernel validates `flags`, and then fails with EFAULT on the null program.
    unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, 0usize) };
    io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT)
}

fn encode(code: u32, operand: u32, jump_if_true: u8, jump_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: jump_if_true, jf: jump_if_false, k: operand }
}

fn encode_load(offset: u32) -> sock_filter {
    encode(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

fn encode_action(action: Action) -> sock_filter {
    let value = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno.raw_os_error() as u32,
        Action::Skip => libc::SECCOMP_RET_ERRNO,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
    };
    encode(BPF_RET, value, 0, 0)
}

/// The values of the arguments that filters test. They are the same on all of the architectures above.
pub mod arguments {
    pub const TIOCSTI: u32 = 0x5412;
    pub const TIOCLINUX: u32 = 0x541c;
    pub const TIOCGPTPEER: u32 = 0x5441;
    pub const FIOSETOWN: u32 = 0x8901;
    pub const SIOCSPGRP: u32 = 0x8902;
    pub const F_SETOWN: u32 = 8;
    pub const F_SETOWN_EX: u32 = 15;
    pub const PR_SET_DUMPABLE: u32 = 4;
    pub const SOCKETCALL_CONNECT: u32 = 3;
    pub const O_WRONLY: u32 = 1;
    pub const O_RDWR: u32 = 2;
    pub const O_TRUNC: u32 = 0o1000;
}
