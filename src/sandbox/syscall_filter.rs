//! The seccomp rules. They close the gaps that the other mechanisms of a host leave. Runs in the spawner process.

use rustix::io::Errno;
use rustix::process::Pid;

use super::mechanisms::{Mechanisms, SocketSupervision};
use crate::sys::landlock::{SCOPE_ABI, TRUNCATE_ABI};
use crate::sys::seccomp::arguments::*;
use crate::sys::seccomp::{Action, Condition, Filter, Syscall};

const SIGNAL_CALLS: [Syscall; 5] =
    [Syscall::Kill, Syscall::Tkill, Syscall::Tgkill, Syscall::SigQueueInfo, Syscall::TgSigQueueInfo];
const DENY: Action = Action::Fail(Errno::PERM);
/// Programs fall back to an older call, which has a rule.
const HIDE: Action = Action::Fail(Errno::NOSYS);

/// `spawner_ids` are the process id of the spawner and the id of its thread that shares the commands' Landlock domain.
pub fn build_filter(mechanisms: &Mechanisms, spawner_ids: [Pid; 2]) -> Filter {
    let mut filter = Filter::default();
    // These insert input into a terminal.
    for request in [TIOCSTI, TIOCLINUX] {
        filter.add_rule(Syscall::Ioctl, &[Condition::equals(1, request)], DENY);
    }
    if mechanisms.socket_supervision != SocketSupervision::Off {
        filter.add_rule(Syscall::Connect, &[], Action::Notify);
        filter.add_rule(Syscall::Socketcall, &[Condition::equals(0, SOCKETCALL_CONNECT)], Action::Notify);
        filter.add_rule(Syscall::IoUringSetup, &[], HIDE);
    }
    if mechanisms.has_namespaces() {
        return filter;
    }

    // A lower limit on CPU time kills a process.
    filter.add_rule(Syscall::Prlimit, &[Condition::equals(0, 0)], Action::Allow);
    filter.add_rule(Syscall::Prlimit, &Condition::is_null(2), Action::Allow);
    filter.add_rule(Syscall::Prlimit, &[], DENY);
    if mechanisms.landlock_abi < TRUNCATE_ABI {
        let truncates_read_only = |index| Condition::masked_equals(index, O_WRONLY | O_RDWR | O_TRUNC, O_TRUNC);
        let truncates_without_access =
            |index| Condition::masked_equals(index, O_WRONLY | O_RDWR | O_TRUNC, O_WRONLY | O_RDWR | O_TRUNC);
        for (syscall, index) in [(Syscall::Open, 1), (Syscall::Openat, 2)] {
            filter.add_rule(syscall, &[truncates_read_only(index)], Action::Fail(Errno::ACCESS));
            filter.add_rule(syscall, &[truncates_without_access(index)], Action::Fail(Errno::ACCESS));
        }
        filter.add_rule(Syscall::Truncate, &[], Action::Fail(Errno::ACCESS));
        filter.add_rule(Syscall::Openat2, &[], HIDE);
        filter.add_rule(Syscall::IoUringSetup, &[], HIDE);
    }
    for id in spawner_ids {
        for syscall in SIGNAL_CALLS {
            filter.add_rule(syscall, &[Condition::equals(0, id.as_raw_pid() as u32)], DENY);
        }
    }
    if !mechanisms.has_supervisor {
        return filter;
    }

    // Landlock cannot grant a terminal that does not exist yet, and all of `/dev/pts` would include the user's own.
    filter.add_rule(Syscall::Ioctl, &[Condition::equals(1, TIOCGPTPEER)], Action::Notify);
    if mechanisms.socket_supervision != SocketSupervision::Off {
        // The supervisor could not inspect a process that is not dumpable, such as ssh-agent.
        filter.add_rule(Syscall::Prctl, &[Condition::equals(0, PR_SET_DUMPABLE)], Action::Skip);
    }
    if mechanisms.landlock_abi < SCOPE_ABI {
        filter.add_rule(Syscall::Kill, &[Condition::equals(0, 0)], Action::Allow);
        for syscall in SIGNAL_CALLS {
            filter.add_rule(syscall, &[], Action::Notify);
        }
        filter.add_rule(Syscall::PidfdSendSignal, &[], HIDE);
        // The owner of a descriptor receives SIGIO. The calls that pass it by pointer cannot be checked.
        filter.add_rule(Syscall::Fcntl, &[Condition::equals(1, F_SETOWN)], Action::Notify);
        filter.add_rule(Syscall::Fcntl, &[Condition::equals(1, F_SETOWN_EX)], DENY);
        for request in [FIOSETOWN, SIOCSPGRP] {
            filter.add_rule(Syscall::Ioctl, &[Condition::equals(1, request)], DENY);
        }
    }
    filter
}
