//! Reads the limits on this process's memory. Runs at start-up.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// Returns the least of the physical memory and the limits of this process's cgroup and its ancestors, in bytes.
pub fn get_resident_memory_limit() -> u64 {
    let info = rustix::system::sysinfo();
    let mut limit = (info.totalram as u64).saturating_mul(info.mem_unit.into());
    // Each line is `ID:CONTROLLERS:PATH`. The unified hierarchy has no controller list.
    for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        let mut columns = line.splitn(3, ':').skip(1);
        let (Some(controllers), Some(cgroup)) = (columns.next(), columns.next()) else { continue };
        let (mount_point, file_names): (_, &[_]) = match controllers {
            "" => ("/sys/fs/cgroup", &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", &["memory.limit_in_bytes"])
            }
            _ => continue,
        };
        // A container mounts its own cgroup at the mount point, which is the last ancestor.
        for ancestor in Path::new(cgroup.trim_start_matches('/')).ancestors() {
            for file_name in file_names {
                let text = fs::read_to_string(Path::new(mount_point).join(ancestor).join(file_name));
                if let Ok(Ok(bytes)) = text.map(|text| text.trim().parse()) {
                    limit = limit.min(bytes);
                }
            }
        }
    }
    limit
}

/// Returns the lesser of `RLIMIT_DATA` and `RLIMIT_AS`, in bytes. Both count mapped memory, used or not.
pub fn get_mapped_memory_limit() -> Option<u64> {
    [Resource::Data, Resource::As].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}
