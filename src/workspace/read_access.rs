//! The paths outside the allowed directories that requests may read: those that commands can read. Used on pool
//! threads.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;

/// Their files describe the runtime's own process or a device, not what a confined command would see.
const KERNEL_DIRECTORIES: [&str; 3] = ["/proc", "/sys", "/dev"];

/// The read rules of the commands' sandbox. Paths are canonical.
pub trait ReadPolicy: Send + Sync {
    /// For a directory, this is true only if its whole subtree is readable.
    fn can_read(&self, host_path: &Path) -> bool;

    /// This is also true for a directory that has both readable and denied descendants.
    fn can_list(&self, host_path: &Path) -> bool;

    /// Maps an absolute path in a private temporary directory of commands to the path that the runtime sees.
    fn to_host_path(&self, command_path: &Path) -> Option<PathBuf>;
}

#[derive(Default)]
pub(super) struct ReadAccess {
    policy: OnceLock<Box<dyn ReadPolicy>>,
    /// Directories of the runtime's own files that are meant for the client, such as saved command output.
    directories: Mutex<Vec<PathBuf>>,
}

impl ReadAccess {
    pub fn set_policy(&self, policy: Box<dyn ReadPolicy>) {
        let _ = self.policy.set(policy);
    }

    pub fn add_directory(&self, real_path: PathBuf) {
        self.directories.lock().push(real_path);
    }

    pub fn can_read(&self, real_path: &Path) -> bool {
        if self.directories.lock().iter().any(|directory| real_path.starts_with(directory)) {
            return true;
        }
        real_path != "/" && self.get_policy_for(real_path).is_some_and(|policy| policy.can_read(real_path))
    }

    pub fn can_list(&self, real_path: &Path) -> bool {
        self.can_read(real_path) || self.get_policy_for(real_path).is_some_and(|policy| policy.can_list(real_path))
    }

    pub fn to_host_path(&self, command_path: &Path) -> Option<PathBuf> {
        self.policy.get()?.to_host_path(command_path)
    }

    fn get_policy_for(&self, real_path: &Path) -> Option<&dyn ReadPolicy> {
        if KERNEL_DIRECTORIES.iter().any(|directory| real_path.starts_with(directory)) {
            return None;
        }
        Some(&**self.policy.get()?)
    }
}
