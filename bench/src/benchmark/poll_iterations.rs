//! Measures the longest event loop iteration of a runtime's main thread: its CPU time between two `epoll` waits.
//!
//! A tracer thread stops the main thread at each system call, where the kernel's CPU time accounting is exact. Sampling
//! would miss iterations, because a busy thread polls without sleeping. Each stop adds overhead. The minimum observed
//! overhead is subtracted per stop, so the result is an upper bound.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};

use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use rustix::process::Pid;

use super::client::RuntimeClient;
use crate::{Result, process};

const EPOLL_WAIT_SYSCALLS: &[libc::c_long] = &[
    libc::SYS_epoll_pwait,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
];

/// Returns the longest iteration during `workload`, in milliseconds.
pub fn measure_longest_iteration(
    client: &mut RuntimeClient,
    workload: impl FnOnce(&mut RuntimeClient) -> Result,
) -> Result<f64> {
    let (pid, is_finished, (attached, has_attached)) = (client.process.pid(), &AtomicBool::new(false), channel());
    std::thread::scope(|scope| {
        let tracer = scope.spawn(move || trace_syscalls(pid, is_finished, attached));
        let workload_result = if has_attached.recv().is_ok() { workload(client) } else { Ok(()) };
        // The first ping ends the workload's last iteration. The second makes the tracer observe the flag.
        let ping_result = client.ping().and_then(|()| {
            is_finished.store(true, Ordering::SeqCst);
            client.ping()
        });
        if ping_result.is_err() {
            client.process.0.kill()?;
        }
        let longest = tracer.join().map_err(|_| "the tracer panicked")?;
        workload_result.and(ping_result).and(longest)
    })
}

fn trace_syscalls(runtime_pid: Pid, is_finished: &AtomicBool, attached: Sender<()>) -> Result<f64> {
    let open = |name| File::open(process::proc_path(runtime_pid, &format!("task/{}/{name}", runtime_pid.as_raw_pid())));
    let (syscall_file, schedstat_file, pid) =
        (open("syscall")?, open("schedstat")?, nix::unistd::Pid::from_raw(runtime_pid.as_raw_pid()));
    ptrace::seize(pid, Options::PTRACE_O_TRACESYSGOOD).map_err(|error| format!("cannot trace the runtime: {error}"))?;
    ptrace::interrupt(pid)?;
    // For each stop: whether it is an `epoll` wait, and the thread's cumulative CPU time.
    let mut stops = Vec::new();
    loop {
        let signal = match waitpid(pid, Some(WaitPidFlag::__WALL))? {
            WaitStatus::PtraceSyscall(_) => {
                // Reading the system call number also waits until the thread is descheduled.
                let is_wait = EPOLL_WAIT_SYSCALLS.contains(&(read_first_number(&syscall_file)? as libc::c_long));
                stops.push((is_wait, read_first_number(&schedstat_file)?));
                if is_wait && is_finished.load(Ordering::SeqCst) {
                    ptrace::detach(pid, None)?;
                    return Ok(find_longest_iteration(&stops).ok_or("the runtime made no epoll wait")? as f64 / 1e6);
                }
                None
            }
            WaitStatus::PtraceEvent(..) => {
                let _ = attached.send(());
                None
            }
            WaitStatus::Stopped(_, signal) => Some(signal),
            other => return Err(format!("the runtime exited: {other:?}").into()),
        };
        ptrace::syscall(pid, signal)?;
    }
}

/// Returns the longest iteration in nanoseconds.
fn find_longest_iteration(stops: &[(bool, i64)]) -> Option<i64> {
    let stop_overhead = stops.windows(2).map(|pair| pair[1].1 - pair[0].1).min()?;
    let net_times = (0..).zip(stops).map(|(count, &(is_wait, time))| is_wait.then_some(time - count * stop_overhead));
    let at_waits: Vec<_> = net_times.flatten().collect();
    at_waits.windows(2).map(|pair| pair[1] - pair[0]).max()
}

fn read_first_number(file: &File) -> Result<i64> {
    let mut buffer = [0; 256];
    let length = file.read_at(&mut buffer, 0)?;
    Ok(str::from_utf8(&buffer[..length])?.split_whitespace().next().unwrap_or_default().parse()?)
}
