//! Reads the state of processes from `/proc`. Listing them takes milliseconds, so it is not for the poll thread.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

#[derive(Clone, Copy)]
pub struct ProcessInfo {
    pub pid: Pid,
    pub parent_id: i32,
    pub group_id: i32,
    pub session_id: i32,
    pub is_zombie: bool,
    /// The minor page faults of the children that the process has reaped. It grows with every such child.
    pub child_fault_count: u64,
}

/// A mount of procfs. Its pids are those of one PID namespace.
#[derive(Clone, Copy)]
pub struct ProcFs(pub &'static str);

impl ProcFs {
    pub const HOST: Self = Self("/proc");

    pub fn get_path(self, pid: Pid, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("{}/{pid}", self.0)).join(name)
    }

    /// `pid` can also be a thread id, or that of a zombie.
    pub fn read_process_info(self, pid: Pid) -> Option<ProcessInfo> {
        let stat = fs::read(self.get_path(pid, "stat")).ok()?;
        // The second field is the program's name, in parentheses, and can contain any byte.
        let after_name = &stat[memchr::memrchr(b')', &stat)? + 1..];
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().take(18).collect();
        Some(ProcessInfo {
            pid,
            // A thread group leader that exits before its other threads is also in state Z.
            is_zombie: *fields.first()? == "Z" && matches!(*fields.get(17)?, "0" | "1"),
            parent_id: fields.get(1)?.parse().ok()?,
            group_id: fields.get(2)?.parse().ok()?,
            session_id: fields.get(3)?.parse().ok()?,
            child_fault_count: fields.get(8)?.parse().ok()?,
        })
    }

    /// Lists every process that is not a zombie. The list is empty if procfs is not mounted.
    pub fn list_processes(self) -> Vec<ProcessInfo> {
        let processes = list_numeric_entries(self.0).filter_map(|pid| self.read_process_info(Pid::from_raw(pid)?));
        processes.filter(|process| !process.is_zombie).collect()
    }

    pub fn list_descendants(self, ancestor: Pid) -> Vec<ProcessInfo> {
        let mut candidates = self.list_processes();
        let mut descendants = Vec::new();
        let mut parent_ids = vec![ancestor.as_raw_pid()];
        while let Some(parent_id) = parent_ids.pop() {
            for child in candidates.extract_if(.., |process| process.parent_id == parent_id) {
                parent_ids.push(child.pid.as_raw_pid());
                descendants.push(child);
            }
        }
        descendants
    }

    pub fn list_children(self, parent: Pid) -> Vec<Pid> {
        let mut children = Vec::new();
        for thread_id in list_numeric_entries(self.get_path(parent, "task")) {
            let Ok(list) = fs::read_to_string(self.get_path(parent, format!("task/{thread_id}/children"))) else {
                // The kernel was built without CONFIG_PROC_CHILDREN.
                let processes = self.list_processes().into_iter();
                return processes
                    .filter(|child| child.parent_id == parent.as_raw_pid())
                    .map(|child| child.pid)
                    .collect();
            };
            children.extend(list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)));
        }
        children
    }

    /// Reads a file of `name: value` lines, such as `status`, `io` or `fdinfo/3`.
    pub fn read_fields(self, pid: Pid, file_name: &str) -> Fields {
        Fields(String::from_utf8_lossy_owned(fs::read(self.get_path(pid, file_name)).unwrap_or_default()))
    }

    pub fn read_memory(self, pid: Pid, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        fs::File::open(self.get_path(pid, "mem"))?.read_exact_at(buffer, address)
    }

    /// Lists the inode numbers of the sockets that the process has open.
    pub fn list_socket_inodes(self, pid: Pid) -> Vec<u32> {
        let parse_inode = |entry: io::Result<fs::DirEntry>| {
            let target = fs::read_link(entry.ok()?.path()).ok()?;
            target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
        };
        fs::read_dir(self.get_path(pid, "fd")).into_iter().flatten().filter_map(parse_inode).collect()
    }
}

pub struct Fields(String);

impl Fields {
    pub fn get_number(&self, name: &str, radix: u32) -> Option<u64> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        u64::from_str_radix(value.trim(), radix).ok()
    }
}

/// Returns `None` if the process does not exist or is a zombie.
pub fn read_process_info(pid: Pid) -> Option<ProcessInfo> {
    ProcFs::HOST.read_process_info(pid).filter(|process| !process.is_zombie)
}

pub fn list_processes() -> Vec<ProcessInfo> {
    ProcFs::HOST.list_processes()
}

pub fn get_working_directory(pid: Pid) -> Option<PathBuf> {
    fs::read_link(ProcFs::HOST.get_path(pid, "cwd")).ok()
}

/// Returns a path that resolves to exactly the file that `fd` refers to, for calls that take no descriptor.
pub fn get_fd_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Reads an integer sysctl, such as `user.max_user_namespaces`.
pub fn read_sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))).ok()?.trim().parse().ok()
}

/// Lists the entries of `directory` whose names are numbers: process ids, thread ids or descriptors.
pub(super) fn list_numeric_entries(directory: impl AsRef<Path>) -> impl Iterator<Item = i32> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
