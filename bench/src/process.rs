//! A runtime's process, and its statistics from `/proc`.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::Result;

pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(command.spawn().map_err(|error| format!("cannot start {:?}: {error}", command.get_program()))?))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    /// Sends SIGTERM and waits. After `timeout`, kills the process tree and returns `None`.
    pub fn stop(&mut self, timeout: Duration) -> Result<Option<ExitStatus>> {
        if self.0.try_wait()?.is_none() {
            kill_process(self.pid(), Signal::TERM)?;
        }
        let deadline = Instant::now() + timeout;
        while Instant::now() < deadline {
            match self.0.try_wait()? {
                None => std::thread::sleep(Duration::from_millis(2)),
                status => return Ok(status),
            }
        }
        for pid in list_process_tree(self.pid()) {
            let _ = kill_process(pid, Signal::KILL);
        }
        self.0.wait()?;
        Ok(None)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.stop(Duration::from_secs(2));
    }
}

pub fn proc_path(pid: Pid, name: &str) -> PathBuf {
    format!("/proc/{}/{name}", pid.as_raw_pid()).into()
}

/// Lists a directory in `/proc/PID`, such as `task` or `fd`.
pub fn list_proc_entries(pid: Pid, directory: &str) -> Vec<PathBuf> {
    fs::read_dir(proc_path(pid, directory)).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Reads the numeric field `name` from a file such as `/proc/PID/status` or `/proc/PID/io`.
pub fn read_proc_value(file: PathBuf, name: &str) -> Result<u64> {
    let text = fs::read_to_string(&file)?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    Ok(value.ok_or_else(|| format!("{} has no {name}", file.display()))?.parse()?)
}

/// Lists the child processes, including zombies.
pub fn list_children(pid: Pid) -> Vec<Pid> {
    let lists = list_proc_entries(pid, "task").into_iter().flat_map(|task| fs::read_to_string(task.join("children")));
    lists.collect::<String>().split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?)).collect()
}

/// Lists the children of the runtime, with those of its sandbox's spawner process in place of that.
pub fn list_command_processes(runtime: Pid) -> Vec<Pid> {
    let is_spawner = |pid| fs::read_to_string(proc_path(pid, "comm")).is_ok_and(|name| name == "kiwi-spawner\n");
    let children = list_children(runtime).into_iter();
    children.flat_map(|child| if is_spawner(child) { list_children(child) } else { vec![child] }).collect()
}

/// Lists `pid` and its descendants.
pub fn list_process_tree(pid: Pid) -> Vec<Pid> {
    [pid].into_iter().chain(list_children(pid).into_iter().flat_map(list_process_tree)).collect()
}
