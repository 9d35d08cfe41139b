//! The resource usage of an idle runtime.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use crate::environment::TempHome;
use crate::{Result, process};

/// Allowed memory growth, equal to the outbox capacity. An allocator retains each thread's peak usage.
const MEMORY_ALLOWANCE_KB: u64 = 32 << 10;

pub struct ResourceUsage {
    threads: usize,
    descriptors: usize,
    children: usize,
    temporary_files: usize,
    memory_kb: u64,
}

impl ResourceUsage {
    pub fn measure(pid: Pid, home: &TempHome, workspace: &Path) -> Result<Self> {
        Ok(Self {
            threads: process::list_proc_entries(pid, "task").len(),
            descriptors: process::list_proc_entries(pid, "fd").len(),
            children: process::list_command_processes(pid).len(),
            temporary_files: list_temporary_files(home, workspace).len(),
            memory_kb: process::read_proc_value(process::proc_path(pid, "status"), "RssAnon")?,
        })
    }

    pub fn has_no_children(&self) -> bool {
        self.children == 0
    }

    pub fn has_same_counts(&self, other: &Self) -> bool {
        let counts = |resource_usage: &Self| {
            [
                resource_usage.threads,
                resource_usage.descriptors,
                resource_usage.children,
                resource_usage.temporary_files,
            ]
        };
        counts(self) == counts(other)
    }

    pub fn is_within(&self, start: &Self) -> bool {
        self.threads <= start.threads
            && self.descriptors <= start.descriptors
            && self.children <= start.children
            && self.temporary_files <= start.temporary_files
            && self.memory_kb <= start.memory_kb + MEMORY_ALLOWANCE_KB
    }
}

impl Display for ResourceUsage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { threads, descriptors, children, temporary_files, memory_kb } = self;
        write!(
            formatter,
            "{threads} threads, {descriptors} descriptors, {children} children, {temporary_files} temporary files, {:.1} MB",
            *memory_kb as f64 / 1024.0
        )
    }
}

/// Lists all files in the temporary directories, and the hidden files in the workspace, where the soak test creates
/// none.
pub fn list_temporary_files(home: &TempHome, workspace: &Path) -> Vec<PathBuf> {
    let is_hidden = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let hidden_files = list_files_recursively(workspace.into()).into_iter().filter(is_hidden);
    ["tmp", ".kiwi/tmp"]
        .into_iter()
        .flat_map(|name| list_files_recursively(home.path(name)))
        .chain(hidden_files)
        .collect()
}

fn list_files_recursively(directory: PathBuf) -> Vec<PathBuf> {
    let paths = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { list_files_recursively(path) } else { vec![path] }).collect()
}
