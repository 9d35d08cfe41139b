//! Finds and terminates the descendants of a child. It reads `/proc`, so it does not run on the poll thread.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group};

use crate::sandbox::git_guard::Activity;
use crate::sys::procfs::{ProcFs, list_processes, read_process_info};

/// The default time between [`TERMINATION_SIGNALS`] and SIGKILL.
pub const GRACE_PERIOD: Duration = Duration::from_secs(3);
/// An interactive shell ignores SIGTERM, and a stopped job handles no signal before SIGCONT.
pub const TERMINATION_SIGNALS: &[Signal] = &[Signal::HUP, Signal::TERM, Signal::CONT];
pub const KILL: &[Signal] = &[Signal::KILL];
/// A process that survives SIGKILL for this long is blocked in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);
const SHELL_NAMES: [&str; 9] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "busybox"];

/// Sends `signals` to the process group of `leader`, and to the other groups of its session, which are a shell's jobs.
pub fn signal_session(leader: Pid, signals: &[Signal]) {
    let mut groups = HashSet::from([leader]);
    for process in list_processes() {
        if process.session_id == leader.as_raw_pid() {
            groups.extend(Pid::from_raw(process.group_id));
        }
    }
    for group in groups {
        for &signal in signals {
            let _ = kill_process_group(group, signal);
        }
    }
}

/// Lists the processes in the group of `leader`, except `leader` itself.
pub fn list_group_members(leader: Pid) -> impl Iterator<Item = Pid> {
    list_processes()
        .into_iter()
        .filter(move |process| process.group_id == leader.as_raw_pid() && process.pid != leader)
        .map(|process| process.pid)
}

/// Sends [`TERMINATION_SIGNALS`] to each process that `list_targets` returns, and SIGKILL after `grace_period`.
/// Returns when the list is empty.
pub(super) fn terminate_processes(grace_period: Duration, mut list_targets: impl FnMut() -> Vec<Pid>) {
    let kill_at = Instant::now() + grace_period;
    let mut signaled = HashSet::new();
    while Instant::now() < kill_at + KILL_TIMEOUT {
        let targets = list_targets();
        if targets.is_empty() {
            return;
        }
        for pid in targets {
            if Instant::now() >= kill_at {
                let _ = kill_process(pid, Signal::KILL);
            } else if signaled.insert(pid) {
                for &signal in TERMINATION_SIGNALS {
                    let _ = kill_process(pid, signal);
                }
            }
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// Lists the descendants of this process, except `spawner_pid`. Every child has its own session, so a child in our
/// session was started by the program that executed us, and is excluded with its descendants.
pub(super) fn list_descendants(spawner_pid: Option<Pid>) -> Vec<Pid> {
    let own_session_id = read_process_info(getpid()).map(|process| process.session_id);
    let mut excluded_ids = Vec::new();
    let mut descendants = Vec::new();
    for process in ProcFs::HOST.list_descendants(getpid()) {
        if Some(process.session_id) == own_session_id || excluded_ids.contains(&process.parent_id) {
            excluded_ids.push(process.pid.as_raw_pid());
        } else if Some(process.pid) != spawner_pid {
            descendants.push(process.pid);
        }
    }
    descendants
}

/// Reaps one child that has exited. Returns its pid, and its exit status or negated signal number.
pub(super) fn reap_child() -> Option<(Pid, i32)> {
    let (pid, status) = rustix::process::wait(WaitOptions::NOHANG).ok()??;
    Some((pid, status.exit_status().unwrap_or_else(|| -status.terminating_signal().unwrap_or(1))))
}

/// Inspects the descendants of `parent`, whose children in `session_leaders` have a terminal.
pub(super) fn read_activity(parent: Pid, session_leaders: &[Pid]) -> Activity {
    let procfs = ProcFs::HOST;
    let mut activity = Activity::default();
    let mut pending = procfs.list_children(parent);
    activity.has_jobs = pending.extract_if(.., |child| !session_leaders.contains(child)).count() > 0;
    while let Some(pid) = pending.pop() {
        let name = std::fs::read_to_string(procfs.get_path(pid, "comm")).unwrap_or_default();
        let Some(process) = procfs.read_process_info(pid).filter(|_| SHELL_NAMES.contains(&name.trim_end())) else {
            activity.has_jobs = true;
            continue;
        };
        let written_bytes = procfs.read_fields(pid, "io").get_number("write_bytes", 10).unwrap_or(0);
        activity.shell_counters.insert(pid.as_raw_pid(), [process.child_fault_count, written_bytes]);
        pending.extend(procfs.list_children(pid));
    }
    activity
}
